//! Consecutive messages of one partition, copied out of librdkafka so that any thread can decode them.

use std::sync::Arc;

use weir_exec::Provenance;

use crate::format::message::{KeyValue, MessageBatch};

/// Small enough for a batch to keep every core busy, and for the bytes to stay in its cache.
const FULL_COUNT: usize = 8192;
const FULL_BYTES: usize = 512 << 10;
/// How much of an oversized message's key and value is kept, to show in `rejects`.
const SHOWN_BYTES: usize = 1000;

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub offset: i64,
    /// In milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// None for a tombstone.
    pub value: Option<&'a [u8]>,
}

impl Message<'_> {
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }

    /// About what it takes in a delivery: its bytes in a buffer that grows by doubling, and then its row.
    pub fn footprint(&self) -> usize {
        3 * self.size() + 2 * (size_of::<Entry>() + MessageBatch::BYTES_PER_MESSAGE)
    }
}

struct Entry {
    offset: i64,
    timestamp: Option<i64>,
}

pub struct Messages {
    pub partition: u32,
    /// `topic/partition`.
    name: Arc<str>,
    entries: Vec<Entry>,
    /// The keys and values, in the order of `entries`.
    pub batch: MessageBatch,
    /// Why the only message here is not to be read.
    pub refusal: Option<String>,
}

impl Messages {
    pub fn new(partition: usize, name: &Arc<str>) -> Messages {
        Messages {
            partition: partition as u32,
            name: Arc::clone(name),
            entries: Vec::new(),
            batch: MessageBatch::default(),
            refusal: None,
        }
    }

    /// Holds only the start of a message that is larger than `limit`.
    #[cold]
    pub fn oversized(partition: usize, name: &Arc<str>, message: Message, limit: usize) -> Messages {
        let mut messages = Messages::new(partition, name);
        let [key, value] = [message.key, message.value].map(|part| part.map(|all| &all[..all.len().min(SHOWN_BYTES)]));
        messages.push(Message { key, value, ..message });
        messages.refusal = Some(format!(
            "the message has {} bytes, and the limit is {limit}; `message.max.bytes` in `options:` raises it",
            message.size()
        ));
        messages
    }

    pub fn push(&mut self, message: Message) {
        self.batch.push(KeyValue { key: message.key, value: message.value });
        self.entries.push(Entry { offset: message.offset, timestamp: message.timestamp });
    }

    pub fn count(&self) -> u32 {
        self.batch.count()
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= FULL_COUNT || self.batch.byte_count() >= FULL_BYTES
    }

    #[inline]
    pub fn get(&self, index: u32) -> Message<'_> {
        let entry = &self.entries[index as usize];
        let KeyValue { key, value } = self.batch.get(index);
        Message { offset: entry.offset, timestamp: entry.timestamp, key, value }
    }
}

impl Provenance for Messages {
    fn describe(&self, locator: u32) -> (String, String) {
        let message = self.get(locator);
        let raw = String::from_utf8_lossy(message.value.or(message.key).unwrap_or_default());
        (format!("{}/{}", self.name, message.offset), raw.into_owned())
    }
}
