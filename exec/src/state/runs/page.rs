//! A page: some records of a run, in the order of their hashes and then of their keys.
//!
//! Its bytes are the number of records, each record's hash, and the offset at which each record's data ends, all as
//! little-endian `u32`s. The data follows: for each record its key, preceded by its length, and then its entry.

use crate::data::codec::{ValueReader, put_bytes};

/// The bytes that a record takes in a page beside its key and its entry.
const RECORD_OVERHEAD_BYTES: usize = 10;

/// One key's stored entry, or the fact that it has been removed.
#[derive(Clone, Copy)]
pub(in crate::state) struct Record<'a> {
    /// The low 32 bits of the key's hash.
    pub hash: u32,
    pub key: &'a [u8],
    /// This is empty in a *tombstone*, which hides the key's entries in older runs. No entry is empty.
    pub entry: &'a [u8],
}

impl Record<'_> {
    pub(super) fn bytes(&self) -> usize {
        RECORD_OVERHEAD_BYTES + self.key.len() + self.entry.len()
    }
}

/// A view of a page's bytes. They are trusted, like all stored bytes that have passed a checksum.
#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    hashes: &'a [[u8; 4]],
    ends: &'a [[u8; 4]],
    data: &'a [u8],
}

impl<'a> Page<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let (words, _) = bytes.as_chunks();
        let count = u32::from_le_bytes(words[0]) as usize;
        Page { hashes: &words[1..][..count], ends: &words[1 + count..][..count], data: &bytes[4 + 8 * count..] }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.hashes.len()
    }

    #[inline]
    pub(super) fn hash(&self, index: usize) -> u32 {
        u32::from_le_bytes(self.hashes[index])
    }

    #[inline]
    pub(super) fn record(&self, index: usize) -> Record<'a> {
        let end_of = |index: usize| u32::from_le_bytes(self.ends[index]) as usize;
        let start = index.checked_sub(1).map_or(0, end_of);
        let mut data = ValueReader::new(&self.data[start..]);
        let key = data.bytes();
        let entry_start = self.data.len() - data.remaining().len();
        Record { hash: self.hash(index), key, entry: &self.data[entry_start..end_of(index)] }
    }

    /// The index of the first record whose hash is `hash` or more.
    #[inline]
    pub(super) fn first_from(&self, hash: u32) -> usize {
        self.hashes.partition_point(|other| u32::from_le_bytes(*other) < hash)
    }

    #[inline]
    pub(super) fn find(&self, hash: u32, key: &[u8]) -> Option<Record<'a>> {
        let with_hash = (self.first_from(hash)..self.len()).take_while(|index| self.hash(*index) == hash);
        with_hash.map(|index| self.record(index)).find(|record| record.key == key)
    }
}

/// Takes records in their order, and makes pages of them.
#[derive(Default)]
pub(in crate::state) struct PageBuilder {
    hashes: Vec<[u8; 4]>,
    ends: Vec<[u8; 4]>,
    data: Vec<u8>,
}

impl PageBuilder {
    /// Adds a record whose entry is what `write_entry` appends.
    #[inline]
    pub(in crate::state) fn push(&mut self, hash: u32, key: &[u8], write_entry: impl FnOnce(&mut Vec<u8>)) {
        put_bytes(key, &mut self.data);
        write_entry(&mut self.data);
        self.hashes.push(hash.to_le_bytes());
        self.ends.push((self.data.len() as u32).to_le_bytes());
    }

    pub(in crate::state) fn bytes(&self) -> usize {
        self.data.len() + 8 * self.hashes.len()
    }

    /// Replaces the contents of `page` with the records so far, and starts again with none.
    pub(in crate::state) fn finish_into(&mut self, page: &mut Vec<u8>) {
        page.clear();
        page.reserve(4 + self.bytes());
        page.extend_from_slice(&(self.hashes.len() as u32).to_le_bytes());
        page.extend_from_slice(self.hashes.as_flattened());
        page.extend_from_slice(self.ends.as_flattened());
        page.extend_from_slice(&self.data);
        self.hashes.clear();
        self.ends.clear();
        self.data.clear();
    }
}
