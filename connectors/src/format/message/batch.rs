//! The keys and values of consecutive messages, copied into one buffer so that any thread can decode them.

use std::ops::Range;

/// The bytes of one message.
#[derive(Clone, Copy)]
pub(crate) struct KeyValue<'a> {
    pub key: Option<&'a [u8]>,
    /// None for a tombstone.
    pub value: Option<&'a [u8]>,
}

/// Where one message's key and value lie in the buffer.
struct ByteRanges {
    key: Option<Range<u32>>,
    value: Option<Range<u32>>,
}

/// Messages that are decoded together. A message is identified by its index here.
#[derive(Default)]
pub(crate) struct MessageBatch {
    ranges: Vec<ByteRanges>,
    bytes: Vec<u8>,
}

impl MessageBatch {
    /// The memory that a message takes here, beside its own bytes.
    pub(crate) const BYTES_PER_MESSAGE: usize = size_of::<ByteRanges>();

    #[inline]
    pub(crate) fn push(&mut self, message: KeyValue) {
        let mut copy = |bytes: &[u8]| {
            let start = self.bytes.len() as u32;
            self.bytes.extend_from_slice(bytes);
            start..self.bytes.len() as u32
        };
        let key = message.key.map(&mut copy);
        let value = message.value.map(&mut copy);
        self.ranges.push(ByteRanges { key, value });
    }

    pub(crate) fn count(&self) -> u32 {
        self.ranges.len() as u32
    }

    /// The length of all keys and values together.
    pub(crate) fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> KeyValue<'_> {
        let ranges = &self.ranges[index as usize];
        KeyValue { key: self.bytes_in(ranges.key.as_ref()), value: self.bytes_in(ranges.value.as_ref()) }
    }

    #[inline]
    fn bytes_in(&self, range: Option<&Range<u32>>) -> Option<&[u8]> {
        range.map(|range| &self.bytes[range.start as usize..range.end as usize])
    }
}
