//! The searches without vector instructions, from arithmetic on 64-bit words. They run on any processor.

use super::{Block, Vectors};

const ONES: u64 = u64::MAX / 0xFF;
const LOW_BITS: u64 = ONES * 0x7F;

#[derive(Clone, Copy)]
pub(crate) struct Portable;

#[inline(always)]
fn word(block: &Block, index: usize) -> u64 {
    u64::from_le_bytes(block.as_chunks::<8>().0[index])
}

/// Sets the top bit of each byte of `word` that is less than `limit`, and no other bit. The limit is at most 128.
#[inline(always)]
fn less_than(word: u64, limit: u8) -> u64 {
    !(((word & LOW_BITS) + ONES * u64::from(0x80 - limit)) | word | LOW_BITS)
}

/// Sets the top bit of each byte of `word` that equals `byte`, and no other bit.
#[inline(always)]
fn equal_to(word: u64, byte: u8) -> u64 {
    less_than(word ^ (ONES * u64::from(byte)), 1)
}

/// Gathers the bits that `top_bits` sets for each of a block's four words into one bit for each byte.
#[inline(always)]
fn mask(top_bits: impl Fn(usize) -> u64) -> u32 {
    let gather = |index: usize| ((top_bits(index) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
    gather(0) | gather(1) << 8 | gather(2) << 16 | gather(3) << 24
}

impl Vectors for Portable {
    #[inline(always)]
    fn equal(self, block: &Block, other: &Block) -> u32 {
        mask(|index| less_than(word(block, index) ^ word(other, index), 1))
    }

    #[inline(always)]
    fn string_stops(self, block: &Block) -> u32 {
        mask(|index| {
            let word = word(block, index);
            equal_to(word, b'"') | equal_to(word, b'\\') | less_than(word, 0x20)
        })
    }

    #[inline(always)]
    fn digits(self, block: &Block) -> u32 {
        mask(|index| less_than(word(block, index) ^ (ONES * u64::from(b'0')), 10))
    }
}
