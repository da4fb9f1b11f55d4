//! A Bloom filter over the hashes of a run's keys, which spares most reads of a run that lacks a key.
//!
//! A hash picks one block of eight words, and one bit in each of those. So a test reads one cache line. How the bits
//! are picked is part of the stored format.

use std::ops::Range;

use crate::data::prefetch::prefetch;

/// With this many bits for each key, about one test in a hundred of an absent key passes.
const BITS_PER_KEY: usize = 11;
const BLOCK_BYTES: usize = 32;
/// A filter is held in pieces of this size. It outlives the vectors of many caches, and as one large allocation it
/// would keep the allocator from giving back the megabytes around it.
const PIECE_BYTES: usize = 4 << 10;

pub(super) struct Filter {
    pieces: Vec<Box<[u8]>>,
    blocks: usize,
}

impl Filter {
    pub(super) fn for_keys(keys: u64) -> Self {
        Filter::from_bytes(&vec![0; Filter::bytes_for(keys)])
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Filter { pieces: bytes.chunks(PIECE_BYTES).map(Box::from).collect(), blocks: bytes.len() / BLOCK_BYTES }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.pieces.concat()
    }

    /// The size of a filter for this many keys.
    pub(super) fn bytes_for(keys: u64) -> usize {
        (keys as usize * BITS_PER_KEY / 8 + 1).next_multiple_of(BLOCK_BYTES)
    }

    /// The piece that has the hash's block, and the block's bytes in it. Like a page, the block is picked by the high
    /// bits, so sorted hashes go through the blocks in order.
    #[inline]
    fn locate(&self, hash: u32) -> (usize, Range<usize>) {
        let offset = ((u64::from(hash) * self.blocks as u64) >> 32) as usize * BLOCK_BYTES;
        let start = offset % PIECE_BYTES;
        (offset / PIECE_BYTES, start..start + BLOCK_BYTES)
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u32) {
        let (piece, block) = self.locate(hash);
        let (words, _) = self.pieces[piece][block].as_chunks_mut();
        for (word, bit) in words.iter_mut().zip(bits_of(hash)) {
            *word = (u32::from_le_bytes(*word) | bit).to_le_bytes();
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u32) {
        let (piece, block) = self.locate(hash);
        prefetch(self.pieces[piece][block].as_ptr());
    }

    #[inline]
    pub(super) fn may_contain(&self, hash: u32) -> bool {
        let (piece, block) = self.locate(hash);
        let (words, _) = self.pieces[piece][block].as_chunks();
        words.iter().zip(bits_of(hash)).fold(0, |missing, (word, bit)| missing | bit & !u32::from_le_bytes(*word)) == 0
    }
}

/// The bit that a hash has in each word of its block.
#[inline]
fn bits_of(hash: u32) -> [u32; 8] {
    let mixed = u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    std::array::from_fn(|word| 1 << (mixed >> (24 + 5 * word) & 31))
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn passes_every_key_that_it_has_and_few_others() {
        let hash = |key: u32| xxh3_64(&key.to_le_bytes()) as u32;
        let mut filter = Filter::for_keys(10_000);
        for key in 0..10_000 {
            filter.insert(hash(key));
        }
        let filter = Filter::from_bytes(&filter.to_bytes());
        assert!((0..10_000).all(|key| filter.may_contain(hash(key))));
        assert!((10_000..110_000).filter(|key| filter.may_contain(hash(*key))).count() < 1500);
    }
}
