//! SIMD searches for the bytes that matter to the CSV and JSON decoders, sixteen bytes at a time.
//!
//! Bit `i` of a mask stands for byte `i`. x86-64 uses SSE2, and other processors get the same masks from 64-bit
//! arithmetic.

#[cfg(not(target_arch = "x86_64"))]
use portable as lanes;
#[cfg(target_arch = "x86_64")]
use sse2 as lanes;

/// A mask of the delimiters, newlines and quotes among the first 64 bytes.
#[inline(always)]
pub(crate) fn csv_structurals(bytes: &[u8], delimiter: u8) -> u64 {
    let Some(block) = bytes.first_chunk::<64>() else {
        return bytes
            .iter()
            .rev()
            .fold(0, |mask, byte| (mask << 1) | u64::from([delimiter, b'\n', b'"'].contains(byte)));
    };
    let lanes = block.as_chunks::<16>().0.iter().rev();
    lanes.fold(0, |mask, lane| (mask << 16) | u64::from(lanes::csv_structurals(lane, delimiter)))
}

/// The offset of the first quote, backslash or control character from `at` on, or else the length of `bytes`. The first
/// 32 bytes are tried 16 at a time, and the rest in wider steps.
#[inline(always)]
pub(crate) fn string_stop(bytes: &[u8], at: usize) -> usize {
    match bytes[at..].first_chunk().map_or(0, lanes::string_stops) {
        0 => match bytes[at..].get(16..).and_then(<[u8]>::first_chunk).map(lanes::string_stops) {
            None => last_string_stop(bytes, at),
            Some(0) => far_string_stop(bytes, at + 32),
            Some(mask) => at + 16 + mask.trailing_zeros() as usize,
        },
        mask => at + mask.trailing_zeros() as usize,
    }
}

/// Goes on through a long string 64 bytes at a time. The steps are wide because the processor cannot predict their
/// number.
#[inline(always)]
fn far_string_stop(bytes: &[u8], mut at: usize) -> usize {
    while let Some(block) = bytes[at..].first_chunk::<64>() {
        let lanes = block.as_chunks::<16>().0.iter().rev();
        match lanes.fold(0, |mask, lane| (mask << 16) | u64::from(lanes::string_stops(lane))) {
            0 => at += block.len(),
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    last_string_stop(bytes, at)
}

/// Searches the last bytes of the input, which are too few for a wide step.
fn last_string_stop(bytes: &[u8], mut at: usize) -> usize {
    while let Some(lane) = bytes[at..].first_chunk::<16>() {
        match lanes::string_stops(lane) {
            0 => at += lane.len(),
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    let stop = bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | 0..0x20));
    stop.map_or(bytes.len(), |stop| at + stop)
}

/// Returns how many digits `word` starts with, and their value. It does not branch on the count, which varies from row
/// to row.
#[inline(always)]
pub(crate) fn leading_digits(word: &[u8; 8]) -> (usize, u64) {
    const ONES: u64 = u64::MAX / 0xFF;
    // Each digit becomes its value, and any other byte becomes more than 9.
    let digits = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
    let count = ((digits | digits.wrapping_add(ONES * (0x7F - 9))) & (ONES << 7)).trailing_zeros() / 8;
    // The shift drops the bytes after the digits. Each multiplication then joins neighbouring groups of digits.
    let aligned = digits.unbounded_shl(64 - 8 * count);
    let pairs = (aligned.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (count as usize, fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64::*;

    #[inline(always)]
    pub(crate) fn csv_structurals(lane: &[u8; 16], delimiter: u8) -> u32 {
        // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads just the 16 bytes of `lane`.
        unsafe {
            let bytes = _mm_loadu_si128(lane.as_ptr().cast());
            let delimiters = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(delimiter as i8));
            let newlines = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\n' as i8));
            let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
            _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(delimiters, newlines), quotes)) as u32
        }
    }

    #[inline(always)]
    pub(crate) fn string_stops(lane: &[u8; 16]) -> u32 {
        // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads just the 16 bytes of `lane`.
        unsafe {
            let bytes = _mm_loadu_si128(lane.as_ptr().cast());
            let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
            let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
            let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1F)));
            _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls)) as u32
        }
    }
}

/// The same masks without SIMD instructions, from two 64-bit words.
#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    const ONES: u64 = u64::MAX / 0xFF;
    const LOW_BITS: u64 = ONES * 0x7F;

    /// Sets the top bit of each byte of `word` that equals `byte`, and no other bit.
    #[inline(always)]
    fn equal(word: u64, byte: u8) -> u64 {
        let difference = word ^ (ONES * u64::from(byte));
        !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS)
    }

    /// Gathers the bits that `top_bits` sets in each half of `lane` into one bit for each byte.
    #[inline(always)]
    fn mask(lane: &[u8; 16], top_bits: impl Fn(u64) -> u64) -> u32 {
        let gather = |word: u64| ((top_bits(word) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
        let both = u128::from_le_bytes(*lane);
        gather(both as u64) | (gather((both >> 64) as u64) << 8)
    }

    #[inline(always)]
    pub(crate) fn csv_structurals(lane: &[u8; 16], delimiter: u8) -> u32 {
        mask(lane, |word| equal(word, delimiter) | equal(word, b'\n') | equal(word, b'"'))
    }

    #[inline(always)]
    pub(crate) fn string_stops(lane: &[u8; 16]) -> u32 {
        mask(lane, |word| equal(word, b'"') | equal(word, b'\\') | equal(word & (ONES * 0xE0), 0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{lanes, leading_digits, portable, string_stop};
    use crate::fuzz::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn digits_and_strings_end_where_a_plain_loop_says(text in "[0-9]{0,9}[a/:é]{0,150}[\"\\\\]?.{8}") {
            let count = text.bytes().take(8).take_while(u8::is_ascii_digit).count();
            let value = text[..count].parse().unwrap_or(0);
            prop_assert_eq!(leading_digits(text.as_bytes().first_chunk().unwrap()), (count, value));
            let stop = text.bytes().position(|byte| byte < 0x20 || b"\"\\".contains(&byte));
            prop_assert_eq!(string_stop(text.as_bytes(), 0), stop.unwrap_or(text.len()));
        }

        #[test]
        fn masks_agree_with_a_plain_loop(lane in any::<[u8; 16]>()) {
            let plain = |hit: fn(u8) -> bool| {
                lane.iter().rev().fold(0, |mask, byte| (mask << 1) | u32::from(hit(*byte)))
            };
            let marks = plain(|byte| b";\n\"".contains(&byte));
            let stops = plain(|byte| byte < 0x20 || b"\"\\".contains(&byte));
            prop_assert_eq!(lanes::csv_structurals(&lane, b';'), marks);
            prop_assert_eq!(portable::csv_structurals(&lane, b';'), marks);
            prop_assert_eq!([lanes::string_stops(&lane), portable::string_stops(&lane)], [stops; 2]);
        }
    }
}
