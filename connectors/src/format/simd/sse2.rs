//! The searches with SSE2, which every x86-64 processor has. A block is two registers.

use std::arch::x86_64::*;

use super::{Block, Vectors};

#[derive(Clone, Copy)]
pub(crate) struct Sse2;

#[inline(always)]
fn halves(block: &Block) -> [__m128i; 2] {
    // SAFETY: both types are 32 bytes, of which any are valid.
    unsafe { std::mem::transmute(*block) }
}

/// The mask of the bytes whose top bit is set.
#[inline(always)]
fn mask([low, high]: [__m128i; 2]) -> u32 {
    // SAFETY: every x86-64 processor has SSE2.
    unsafe { _mm_movemask_epi8(low) as u32 | (_mm_movemask_epi8(high) as u32) << 16 }
}

impl Vectors for Sse2 {
    #[inline(always)]
    fn equal(self, block: &Block, other: &Block) -> u32 {
        let ([low, high], [other_low, other_high]) = (halves(block), halves(other));
        // SAFETY: every x86-64 processor has SSE2.
        mask(unsafe { [_mm_cmpeq_epi8(low, other_low), _mm_cmpeq_epi8(high, other_high)] })
    }

    #[inline(always)]
    fn string_stops(self, block: &Block) -> u32 {
        // SAFETY: every x86-64 processor has SSE2.
        mask(halves(block).map(|bytes| unsafe {
            let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
            let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
            let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1F)));
            _mm_or_si128(_mm_or_si128(quotes, backslashes), controls)
        }))
    }

    #[inline(always)]
    fn digits(self, block: &Block) -> u32 {
        // SAFETY: every x86-64 processor has SSE2.
        mask(halves(block).map(|bytes| unsafe {
            let values = _mm_sub_epi8(bytes, _mm_set1_epi8(b'0' as i8));
            _mm_cmpeq_epi8(values, _mm_min_epu8(values, _mm_set1_epi8(9)))
        }))
    }
}
