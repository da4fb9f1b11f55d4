//! Holds consecutive messages of one partition, copied out of librdkafka so that any thread can decode them.
//!
//! A message's index among them is the locator of its row, by which a reject finds the message's offset and bytes.

use std::sync::Arc;

use weir_exec::Provenance;

use crate::format::message::{KeyValue, MessageBatch};

/// This limit and the next are small enough for one batch to keep every core busy, and for the bytes to stay in a
/// core's cache.
const MAX_MESSAGES: usize = 8192;
const MAX_BYTES: usize = 512 << 10;
/// How much of an oversized message's key and value is kept, to show in `rejects`.
const SHOWN_BYTES: usize = 1000;

/// One message, borrowed from librdkafka or from a [`PartitionMessages`].
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub offset: i64,
    /// The message's timestamp, in milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// The value is None for a tombstone.
    pub value: Option<&'a [u8]>,
}

impl Message<'_> {
    /// The number of bytes in the key and the value.
    pub(crate) fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }

    /// Roughly how much memory the message takes in a batch: its bytes, in a buffer that grows by doubling, and its
    /// row.
    pub(crate) fn footprint(&self) -> usize {
        3 * self.size() + 2 * (size_of::<MessageMetadata>() + MessageBatch::BYTES_PER_MESSAGE)
    }
}

/// What is kept of a message beside its key and value.
struct MessageMetadata {
    offset: i64,
    timestamp: Option<i64>,
}

/// Consecutive messages of one partition. They are decoded together, by one thread.
pub(crate) struct PartitionMessages {
    pub partition: u32,
    /// The partition's name, as `topic/partition`.
    name: Arc<str>,
    metadata: Vec<MessageMetadata>,
    /// The keys and values, in the order of `metadata`.
    pub batch: MessageBatch,
    /// If this is set, there is only one message here, and it is rejected unread for this reason.
    pub refusal: Option<String>,
}

impl PartitionMessages {
    pub(crate) fn new(partition: usize, name: &Arc<str>) -> PartitionMessages {
        PartitionMessages {
            partition: partition as u32,
            name: Arc::clone(name),
            metadata: Vec::new(),
            batch: MessageBatch::default(),
            refusal: None,
        }
    }

    /// Stands for a message that is larger than `limit`. Only its start is kept, to show in the reject.
    #[cold]
    pub(crate) fn oversized(partition: usize, name: &Arc<str>, message: Message, limit: usize) -> PartitionMessages {
        let mut messages = PartitionMessages::new(partition, name);
        let [key, value] = [message.key, message.value].map(|part| part.map(|all| &all[..all.len().min(SHOWN_BYTES)]));
        messages.push(Message { key, value, ..message });
        messages.refusal = Some(format!(
            "the message has {} bytes, and the limit is {limit}; `message.max.bytes` in `options:` raises it",
            message.size()
        ));
        messages
    }

    pub(crate) fn push(&mut self, message: Message) {
        self.batch.push(KeyValue { key: message.key, value: message.value });
        self.metadata.push(MessageMetadata { offset: message.offset, timestamp: message.timestamp });
    }

    pub(crate) fn count(&self) -> u32 {
        self.batch.count()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.metadata.len() >= MAX_MESSAGES || self.batch.byte_count() >= MAX_BYTES
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> Message<'_> {
        let metadata = &self.metadata[index as usize];
        let KeyValue { key, value } = self.batch.get(index);
        Message { offset: metadata.offset, timestamp: metadata.timestamp, key, value }
    }
}

impl Provenance for PartitionMessages {
    fn describe(&self, locator: u32) -> (String, String) {
        let message = self.get(locator);
        let raw = String::from_utf8_lossy(message.value.or(message.key).unwrap_or_default());
        (format!("{}/{}", self.name, message.offset), raw.into_owned())
    }
}
