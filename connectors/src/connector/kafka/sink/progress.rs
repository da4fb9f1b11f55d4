//! Records in Kafka how much of an epoch's output has been committed, and reads that back after a failure.
//!
//! An epoch's output is one file of frames in the checkpoint, its outbox. Each transaction records its progress through
//! the outbox in two ways. The progress offset is committed for a consumer group of our own, and its value is the
//! epoch. It is quick to read, but brokers drop it after a week or so. The progress header is on every message, and so
//! lasts for as long as there is a message that could be duplicated. Both can be trusted only after the earlier
//! producer has been fenced.
//!
//! A transaction that does not reach the end of its outbox also says how many of the outbox's bytes have been sent: in
//! the offset's metadata, and after a slash in the header.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use rdkafka::consumer::Consumer as _;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use weir_exec::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::producer::GroupOffsets;
use crate::connector::kafka::client::connection::{
    Consumer, REQUEST_TIMEOUT, RETRY_PAUSE, TopicConnection, serve_events,
};
use crate::connector::kafka::client::error::{ClientError, ErrorCode, KafkaAttempt};
use crate::connector::kafka::client::fetcher::{FetchEvent, Fetcher};
use crate::connector::kafka::client::offsets;
use crate::connector::kafka::position::PartitionPosition;

/// The name of the progress header. The next constant is the same name, for the C interface.
pub(crate) const PROGRESS_HEADER: &str = "weir";
const C_PROGRESS_HEADER: &CStr = c"weir";

/// Stands for all the bytes of an outbox, however many those are.
pub(crate) const WHOLE_OUTBOX: u64 = u64::MAX;

/// Says that the first `bytes` of an epoch's outbox have been sent.
#[derive(Clone, Copy)]
pub(crate) struct OutboxProgress {
    pub epoch: u64,
    pub bytes: u64,
}

impl OutboxProgress {
    /// Parses the count of `bytes`, which is empty for a whole outbox.
    fn new(epoch: u64, bytes: &str) -> OutboxProgress {
        OutboxProgress { epoch, bytes: bytes.parse().unwrap_or(WHOLE_OUTBOX) }
    }

    /// How many bytes of the first of `epochs` this shows to have been sent. A later epoch is begun only once all of
    /// the first has been sent.
    fn bytes_sent(self, epochs: &RangeInclusive<u64>) -> u64 {
        match self.epoch {
            epoch if epoch == *epochs.start() => self.bytes,
            epoch if epochs.contains(&epoch) => WHOLE_OUTBOX,
            _ => 0,
        }
    }
}

/// Writes and finds the progress records of one sink.
pub(crate) struct ProgressTracker {
    connection: Arc<TopicConnection>,
    config: ClientConfig,
    /// A consumer in the group that holds the progress offset.
    consumer: Consumer,
    /// Starts the value of every progress header, to tell this sink's from those of other sinks on the same topic.
    header_prefix: String,
    /// An epoch is in doubt while it is unknown how much of it was committed. No such epoch has a message before these
    /// offsets. A partition that is not listed starts at 0.
    pub settled: Vec<i64>,
}

impl ProgressTracker {
    /// `name` is the sink's transactional id, and `settled` comes from its saved position.
    pub(crate) fn new(
        connection: &Arc<TopicConnection>,
        name: &str,
        memory: usize,
        settled: Vec<i64>,
    ) -> Result<ProgressTracker> {
        let config = connection.endpoint.consumer_config(&format!("{name}-epoch"), memory);
        let consumer = connection.consumer(&config)?;
        let header_prefix = format!("{:016x}/", xxh3_64(name.as_bytes()));
        Ok(ProgressTracker { connection: Arc::clone(connection), config, consumer, header_prefix, settled })
    }

    /// Forgets all that is known of the topic, because it has been replaced.
    pub(crate) fn start_afresh(&mut self) -> Result<()> {
        self.settled.clear();
        self.consumer = self.connection.consumer(&self.config)?;
        Ok(())
    }

    /// The value of the progress header for a transaction's messages.
    pub(crate) fn header_value(&self, OutboxProgress { epoch, bytes }: OutboxProgress) -> String {
        match bytes {
            WHOLE_OUTBOX => format!("{}{epoch}", self.header_prefix),
            _ => format!("{}{epoch}/{bytes}", self.header_prefix),
        }
    }

    /// The progress offset that a transaction commits, and the group for which it does so.
    pub(crate) fn progress_offset(
        &self,
        OutboxProgress { epoch, bytes }: OutboxProgress,
    ) -> KafkaAttempt<GroupOffsets> {
        let mut offsets = TopicPartitionList::new();
        let mut element = offsets.add_partition(self.connection.topic(), 0);
        element.set_offset(Offset::Offset(epoch as i64))?;
        if bytes != WHOLE_OUTBOX {
            element.set_metadata(bytes.to_string());
        }
        let group = self.consumer.group_metadata().ok_or_else(|| ClientError::from(ErrorCode::InvalidGroupId))?;
        Ok(GroupOffsets { offsets, group })
    }

    /// Notes that no epoch is in doubt. If the broker does not answer, a later search only starts earlier.
    pub(crate) fn settle(&mut self) {
        if let Ok(ends) = offsets::latest_of_all(&self.consumer, self.connection.topic()) {
            self.settled = ends;
        }
    }

    /// How many bytes of the first of `epochs` were committed. The other epochs are those that may have followed it.
    pub(crate) fn bytes_sent(&self, epochs: &RangeInclusive<u64>) -> Result<u64> {
        if let Some(progress) = self.connection.retry(|| self.read_progress_offset())? {
            return Ok(progress.bytes_sent(epochs));
        }
        // Another producer's open transaction can hide ours, so the search must reach the very end.
        let unfiltered = self.connection.consumer(self.config.clone().set("isolation.level", "read_uncommitted"))?;
        let ends = self.connection.retry(|| Ok(offsets::latest_of_all(&unfiltered, self.connection.topic())?))?;
        self.connection.retry(|| self.search(epochs, &ends))
    }

    /// Reads the progress offset. It gives None if there has never been one, or the broker has dropped it.
    fn read_progress_offset(&self) -> KafkaAttempt<Option<OutboxProgress>> {
        serve_events(&self.consumer);
        let request = offsets::list(self.connection.topic(), [(0, Offset::Invalid)])?;
        let response = self.consumer.committed_offsets(request, REQUEST_TIMEOUT).and_then(|response| {
            let Some(element) = response.find_partition(self.connection.topic(), 0) else { return Ok(None) };
            element.error()?;
            Ok(match element.offset() {
                Offset::Offset(epoch) => Some(OutboxProgress::new(epoch as u64, element.metadata())),
                _ => None,
            })
        });
        match response.map_err(ClientError::from) {
            Err(error) if error.code == ErrorCode::GroupIdNotFound => Ok(None),
            response => Ok(response?),
        }
    }

    /// Reads the topic from the settled offsets up to `ends`, and returns the most bytes of the first of `epochs` that
    /// any progress header shows to have been sent.
    fn search(&self, epochs: &RangeInclusive<u64>, ends: &[i64]) -> KafkaAttempt<u64> {
        let firsts = offsets::earliest(&self.consumer, self.connection.topic(), ends.len())?;
        let fetcher = Fetcher::new(Arc::new(self.connection.consumer(&self.config)?), self.connection.topic())?;
        // This maps each partition that is still being searched to its end offset.
        let mut unread = BTreeMap::new();
        let mut purged = false;
        for (partition, (&first, &end)) in firsts.iter().zip(ends).enumerate() {
            // An offset past the end belongs to an earlier topic of the same name.
            let settled = self.settled.get(partition).copied().filter(|settled| *settled <= end).unwrap_or(0);
            purged |= settled < first;
            if settled.max(first) < end {
                fetcher.start(partition, PartitionPosition::unread(settled.max(first), None))?;
                unread.insert(partition, end);
            }
        }

        let mut sent = 0;
        let mut last_progress = Instant::now();
        while !unread.is_empty() {
            for fetched in fetcher.take(usize::MAX, RETRY_PAUSE) {
                let reached = match fetched.event() {
                    FetchEvent::Message => {
                        if let Some(progress) =
                            fetched.header(C_PROGRESS_HEADER).and_then(|value| self.parse_header(value))
                        {
                            sent = sent.max(progress.bytes_sent(epochs));
                        }
                        if sent == WHOLE_OUTBOX {
                            return Ok(WHOLE_OUTBOX);
                        }
                        fetched.offset() + 1
                    }
                    FetchEvent::End => fetched.offset(),
                    FetchEvent::Error(error) => return Err(error.into()),
                };
                let partition = fetched.partition();
                let Some(&end) = unread.get(&partition) else { continue };
                last_progress = Instant::now();
                if reached >= end {
                    unread.remove(&partition);
                    fetcher.pause(partition)?;
                }
            }
            serve_events(fetcher.consumer());
            self.connection.keep_waiting(
                last_progress,
                "the search for the last run's output waits for the broker or an open transaction",
            )?;
        }
        if purged {
            self.connection.warn(
                "the broker no longer shows whether the last checkpoint's output arrived; it is sent again, so the \
                 topic holds it once, but a reader may have seen it before it was purged",
            );
        }
        Ok(sent)
    }

    /// Parses the value of a progress header. It gives None for that of another sink.
    fn parse_header(&self, header_value: &[u8]) -> Option<OutboxProgress> {
        let numbers = str::from_utf8(header_value).ok()?.strip_prefix(self.header_prefix.as_str())?;
        let (epoch, bytes) = numbers.split_once('/').unwrap_or((numbers, ""));
        Some(OutboxProgress::new(epoch.parse().ok()?, bytes))
    }
}
