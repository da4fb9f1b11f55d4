//! Remembers which column each key belongs to.

use std::ops::Range;

/// The table has 2 to the power of this many buckets.
const BUCKET_BITS: u32 = 9;
const BUCKETS: usize = 1 << BUCKET_BITS;
/// Later keys are not remembered. That keeps the table sparse, even where objects serve as maps.
const MAX_KEYS: usize = BUCKETS / 4 * 3;
const HEAD_BYTES: usize = 16;

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// The key's first bytes, padded with zeros. No key holds a zero, so an empty bucket is all zeros.
    head: [u64; 2],
    /// The key's index in [`KeyTable::texts`].
    text: u16,
    column: u16,
}

/// A hash table with linear probing. A key is given as a range of a text, so that its start can be read as whole words.
/// The empty key is never found.
pub(super) struct KeyTable {
    buckets: Box<[Bucket; BUCKETS]>,
    texts: Vec<Box<[u8]>>,
}

#[inline(always)]
fn head_of(text: &[u8], key: Range<usize>) -> [u64; 2] {
    const MASKS: [u128; HEAD_BYTES + 1] = {
        let mut masks = [u128::MAX; HEAD_BYTES + 1];
        let mut length = 0;
        while length < HEAD_BYTES {
            masks[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        masks
    };
    let head = match text.get(key.start..key.start + HEAD_BYTES).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u128::from_le_bytes(*bytes) & MASKS[(key.end - key.start).min(HEAD_BYTES)],
        None => text[key].iter().rev().fold(0, |head, byte| head << 8 | u128::from(*byte)),
    };
    [head as u64, (head >> 64) as u64]
}

#[inline(always)]
fn home_bucket([low, high]: [u64; 2]) -> usize {
    ((low ^ high.rotate_left(29)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - BUCKET_BITS)) as usize
}

impl KeyTable {
    pub(super) fn new() -> KeyTable {
        KeyTable { buckets: Box::new([Bucket::default(); BUCKETS]), texts: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn get(&self, text: &[u8], key: Range<usize>) -> Option<u16> {
        let head = head_of(text, key.clone());
        let mut index = home_bucket(head);
        loop {
            let bucket = &self.buckets[index];
            if bucket.head[0] == 0 {
                return None;
            }
            // The head of a short key tells its length too.
            let is_whole =
                || key.end - key.start < HEAD_BYTES || *self.texts[usize::from(bucket.text)] == text[key.clone()];
            if bucket.head[0] == head[0] && bucket.head[1] == head[1] && is_whole() {
                return Some(bucket.column);
            }
            index = (index + 1) % BUCKETS;
        }
    }

    /// Adds a key that the table lacks, if there is room.
    pub(super) fn insert(&mut self, text: &[u8], key: Range<usize>, column: u16) {
        if self.texts.len() == MAX_KEYS || key.is_empty() {
            return;
        }
        let head = head_of(text, key.clone());
        let mut index = home_bucket(head);
        while self.buckets[index].head[0] != 0 {
            index = (index + 1) % BUCKETS;
        }
        self.buckets[index] = Bucket { head, text: self.texts.len() as u16, column };
        self.texts.push(text[key].into());
    }
}
