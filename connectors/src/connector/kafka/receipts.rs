//! Finds out how much of an epoch's output was committed.
//!
//! A transaction leaves two receipts. The marker is an offset, committed for a group of our own, whose value is the
//! epoch: it is quick to read, but brokers drop it after a week or so. The stamp is a header on every message, and so
//! lasts for as long as there is a message that could be doubled. Both can be trusted only after fencing.
//!
//! A transaction that does not reach the end of its outbox also says how many of the outbox's bytes have been sent: in
//! the marker's metadata, and after a slash in the stamp.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use weir_exec::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::fetcher::{Event, Fetcher};
use super::link::{Consumer, Link, REQUEST_TIMEOUT, RETRY_PAUSE, serve_events};
use super::offsets;
use super::position::Bookmark;
use super::trouble::{Attempt, Code, Trouble};

pub const STAMP_HEADER: &str = "weir";
const C_STAMP_HEADER: &CStr = c"weir";

/// Stands for all the bytes of an outbox, however many those are.
pub const WHOLE: u64 = u64::MAX;

/// Says that the first `bytes` of an epoch's outbox have been sent.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub epoch: u64,
    pub bytes: u64,
}

impl Receipt {
    /// `bytes` is empty for a whole outbox.
    fn new(epoch: u64, bytes: &str) -> Receipt {
        Receipt { epoch, bytes: bytes.parse().unwrap_or(WHOLE) }
    }

    /// How much of the first of `epochs` this shows to have been sent. A later epoch follows the whole of it.
    fn bytes_sent(self, epochs: &RangeInclusive<u64>) -> u64 {
        match self.epoch {
            epoch if epoch == *epochs.start() => self.bytes,
            epoch if epochs.contains(&epoch) => WHOLE,
            _ => 0,
        }
    }
}

pub struct Receipts {
    link: Arc<Link>,
    config: ClientConfig,
    consumer: Consumer,
    /// Tells this sink's stamps from those of others on the same topic.
    stamp_prefix: String,
    /// No epoch that is in doubt has a message before these offsets. A partition that is not listed starts at 0.
    pub settled: Vec<i64>,
}

impl Receipts {
    pub fn new(link: &Arc<Link>, name: &str, memory: usize, settled: Vec<i64>) -> Result<Receipts> {
        let config = link.endpoint.consumer_config(&format!("{name}-epoch"), memory);
        let consumer = link.consumer(&config)?;
        let stamp_prefix = format!("{:016x}/", xxh3_64(name.as_bytes()));
        Ok(Receipts { link: Arc::clone(link), config, consumer, stamp_prefix, settled })
    }

    /// Forgets what it knew of a topic that has been replaced.
    pub fn start_afresh(&mut self) -> Result<()> {
        self.settled.clear();
        self.consumer = self.link.consumer(&self.config)?;
        Ok(())
    }

    pub fn stamp(&self, Receipt { epoch, bytes }: Receipt) -> String {
        match bytes {
            WHOLE => format!("{}{epoch}", self.stamp_prefix),
            _ => format!("{}{epoch}/{bytes}", self.stamp_prefix),
        }
    }

    pub fn marker(&self, Receipt { epoch, bytes }: Receipt) -> Attempt<(TopicPartitionList, ConsumerGroupMetadata)> {
        let mut offsets = TopicPartitionList::new();
        let mut marker = offsets.add_partition(self.link.topic(), 0);
        marker.set_offset(Offset::Offset(epoch as i64))?;
        if bytes != WHOLE {
            marker.set_metadata(bytes.to_string());
        }
        Ok((offsets, self.consumer.group_metadata().ok_or_else(|| Trouble::from(Code::InvalidGroupId))?))
    }

    /// Notes that no epoch is in doubt. If the broker does not answer, a later search only starts earlier.
    pub fn settle(&mut self) {
        if let Ok(ends) = offsets::latest_of_all(&self.consumer, self.link.topic()) {
            self.settled = ends;
        }
    }

    /// How many bytes of the first of `epochs` were committed. The others are those that may have followed it.
    pub fn bytes_sent(&self, epochs: &RangeInclusive<u64>) -> Result<u64> {
        if let Some(marked) = self.link.persist(|| self.read_marker())? {
            return Ok(marked.bytes_sent(epochs));
        }
        // Another producer's open transaction can hide ours, so the search must reach the very end.
        let unfiltered = self.link.consumer(self.config.clone().set("isolation.level", "read_uncommitted"))?;
        let ends = self.link.persist(|| Ok(offsets::latest_of_all(&unfiltered, self.link.topic())?))?;
        self.link.persist(|| self.search(epochs, &ends))
    }

    fn read_marker(&self) -> Attempt<Option<Receipt>> {
        serve_events(&self.consumer);
        let question = offsets::list(self.link.topic(), [(0, Offset::Invalid)])?;
        let answer = self.consumer.committed_offsets(question, REQUEST_TIMEOUT).and_then(|answer| {
            let Some(marker) = answer.find_partition(self.link.topic(), 0) else { return Ok(None) };
            marker.error()?;
            Ok(match marker.offset() {
                Offset::Offset(epoch) => Some(Receipt::new(epoch as u64, marker.metadata())),
                _ => None,
            })
        });
        match answer.map_err(Trouble::from) {
            Err(trouble) if trouble.code == Code::GroupIdNotFound => Ok(None),
            answer => Ok(answer?),
        }
    }

    fn search(&self, epochs: &RangeInclusive<u64>, ends: &[i64]) -> Attempt<u64> {
        let firsts = offsets::earliest(&self.consumer, self.link.topic(), ends.len())?;
        let fetcher = Fetcher::new(Arc::new(self.link.consumer(&self.config)?), self.link.topic())?;
        let (mut unread, mut purged) = (BTreeMap::new(), false);
        for (partition, (&first, &end)) in firsts.iter().zip(ends).enumerate() {
            // An offset past the end is of a topic that has since been made anew.
            let settled = self.settled.get(partition).copied().filter(|settled| *settled <= end).unwrap_or(0);
            purged |= settled < first;
            if settled.max(first) < end {
                fetcher.start(partition, Bookmark::unread(settled.max(first), None))?;
                unread.insert(partition, end);
            }
        }

        let mut sent = 0;
        let mut moved = Instant::now();
        while !unread.is_empty() {
            for fetched in fetcher.take(usize::MAX, RETRY_PAUSE) {
                let reached = match fetched.event() {
                    Event::Message => {
                        let receipt = fetched.header(C_STAMP_HEADER).and_then(|stamp| self.read_stamp(stamp));
                        sent = sent.max(receipt.map_or(0, |receipt| receipt.bytes_sent(epochs)));
                        if sent == WHOLE {
                            return Ok(WHOLE);
                        }
                        fetched.offset() + 1
                    }
                    Event::End => fetched.offset(),
                    Event::Trouble(trouble) => return Err(trouble.into()),
                };
                let partition = fetched.partition();
                let Some(&end) = unread.get(&partition) else { continue };
                moved = Instant::now();
                if reached >= end {
                    unread.remove(&partition);
                    fetcher.pause(partition)?;
                }
            }
            serve_events(fetcher.consumer());
            self.link
                .endure(moved, "the search for the last run's output waits for the broker or an open transaction")?;
        }
        if purged {
            self.link.warn(
                "the broker no longer shows whether the last checkpoint's output arrived; it is sent again, so the \
                 topic holds it once, but a reader may have seen it before it was purged",
            );
        }
        Ok(sent)
    }

    /// None for the stamp of another sink.
    fn read_stamp(&self, stamp: &[u8]) -> Option<Receipt> {
        let numbers = str::from_utf8(stamp).ok()?.strip_prefix(self.stamp_prefix.as_str())?;
        let (epoch, bytes) = numbers.split_once('/').unwrap_or((numbers, ""));
        Some(Receipt::new(epoch.parse().ok()?, bytes))
    }
}
