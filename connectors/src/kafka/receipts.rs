//! Finds out whether an epoch's transaction was committed.
//!
//! The transaction leaves two receipts. The marker is an offset, committed for a group of our own, whose value is the
//! epoch: it is quick to read, but brokers drop it after a week or so. The stamp is a header on every message, and so
//! lasts for as long as there is a message that could be doubled. Both can be trusted only after fencing.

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
use super::trouble::{Attempt, Code, Trouble};

pub const STAMP_HEADER: &str = "weir";
const C_STAMP_HEADER: &CStr = c"weir";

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

    pub fn stamp(&self, epoch: u64) -> String {
        format!("{}{epoch}", self.stamp_prefix)
    }

    pub fn marker(&self, epoch: u64) -> Attempt<(TopicPartitionList, ConsumerGroupMetadata)> {
        let offsets = offsets::list(self.link.topic(), [(0, Offset::Offset(epoch as i64))])?;
        Ok((offsets, self.consumer.group_metadata().ok_or_else(|| Trouble::from(Code::InvalidGroupId))?))
    }

    /// Notes that no epoch is in doubt. If the broker does not answer, a later search only starts earlier.
    pub fn settle(&mut self) {
        if let Ok(ends) = offsets::latest_of_all(&self.consumer, self.link.topic()) {
            self.settled = ends;
        }
    }

    /// Whether the last epoch that was committed is among `epochs`.
    pub fn found(&self, epochs: &RangeInclusive<u64>) -> Result<bool> {
        if let Some(marked) = self.link.persist(|| self.read_marker())? {
            return Ok(epochs.contains(&marked));
        }
        // Another producer's open transaction can hide ours, so the search must reach the very end.
        let unfiltered = self.link.consumer(self.config.clone().set("isolation.level", "read_uncommitted"))?;
        let ends = self.link.persist(|| Ok(offsets::latest_of_all(&unfiltered, self.link.topic())?))?;
        self.link.persist(|| self.search(epochs, &ends))
    }

    fn read_marker(&self) -> Attempt<Option<u64>> {
        serve_events(&self.consumer);
        let question = offsets::list(self.link.topic(), [(0, Offset::Invalid)])?;
        let answer = self.consumer.committed_offsets(question, REQUEST_TIMEOUT).and_then(|answer| {
            answer
                .find_partition(self.link.topic(), 0)
                .map_or(Ok(Offset::Invalid), |at| at.error().map(|()| at.offset()))
        });
        match answer.map_err(Trouble::from) {
            Ok(Offset::Offset(epoch)) => Ok(Some(epoch as u64)),
            Err(trouble) if trouble.code != Code::GroupIdNotFound => Err(trouble.into()),
            _ => Ok(None),
        }
    }

    fn search(&self, epochs: &RangeInclusive<u64>, ends: &[i64]) -> Attempt<bool> {
        let firsts = offsets::earliest(&self.consumer, self.link.topic(), ends.len())?;
        let fetcher = Fetcher::new(Arc::new(self.link.consumer(&self.config)?), self.link.topic())?;
        let (mut unread, mut purged) = (BTreeMap::new(), false);
        for (partition, (&first, &end)) in firsts.iter().zip(ends).enumerate() {
            // An offset past the end is of a topic that has since been made anew.
            let settled = self.settled.get(partition).copied().filter(|settled| *settled <= end).unwrap_or(0);
            purged |= settled < first;
            if settled.max(first) < end {
                fetcher.start(partition, settled.max(first))?;
                unread.insert(partition, end);
            }
        }

        let mut moved = Instant::now();
        while !unread.is_empty() {
            for fetched in fetcher.take(usize::MAX, RETRY_PAUSE) {
                let reached = match fetched.event() {
                    Event::Message if self.is_stamp_of(fetched.header(C_STAMP_HEADER), epochs) => return Ok(true),
                    Event::Message => fetched.offset() + 1,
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
        Ok(false)
    }

    fn is_stamp_of(&self, header: Option<&[u8]>, epochs: &RangeInclusive<u64>) -> bool {
        let digits = header.and_then(|stamp| str::from_utf8(stamp).ok()?.strip_prefix(self.stamp_prefix.as_str()));
        digits.and_then(|digits| digits.parse::<u64>().ok()).is_some_and(|epoch| epochs.contains(&epoch))
    }
}
