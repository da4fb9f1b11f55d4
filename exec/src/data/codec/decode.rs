//! Reads values in the codec's format, one at a time or into Arrow columns.
//!
//! The bytes are trusted, and malformed ones may cause a panic. They were either written by this process or have
//! passed a checksum.

use arrow::array::ArrayRef;
use weir_planner::Type;

use super::{NULL, PRESENT, TERMINATOR, ZERO_TAG, put_short};
use crate::data::column::Builder;

/// The index of the first byte that is zero, as a string's terminator is, or else 16.
#[inline(always)]
fn first_zero(word: &[u8; 16]) -> usize {
    const ONE_IN_EACH_BYTE: u128 = u128::from_le_bytes([1; 16]);
    let bits = u128::from_le_bytes(*word);
    // The first byte that wraps in the subtraction is the first zero.
    ((bits.wrapping_sub(ONE_IN_EACH_BYTE) & !bits & (ONE_IN_EACH_BYTE << 7)).trailing_zeros() / 8) as usize
}

/// A cursor over encoded values.
///
/// Reading is fastest if the slice goes on for 16 bytes past the value, since whole words can then be loaded.
pub(crate) struct ValueReader<'a> {
    remaining: &'a [u8],
}

impl<'a> ValueReader<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        ValueReader { remaining: bytes }
    }

    /// The bytes that have not been read yet.
    #[inline]
    pub(crate) fn remaining(&self) -> &'a [u8] {
        self.remaining
    }

    /// Whether every byte has been read.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Reads the next `length` bytes as they are.
    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.remaining.split_at(length);
        self.remaining = rest;
        taken
    }

    /// Reads a number of up to 128 bits.
    #[inline(always)]
    pub(crate) fn int128(&mut self) -> i128 {
        let tag = self.take(1)[0];
        // The mask is all ones for a negative value, whose bytes are inverted, and zero for any other.
        let sign_mask = i64::from(!tag as i8 >> 7);
        let length = usize::from((tag ^ sign_mask as u8) - ZERO_TAG);
        let magnitude = match self.remaining.first_chunk() {
            Some(word) if length <= 8 => {
                let word = u64::from_be_bytes(*word) ^ sign_mask as u64;
                // The shifts keep the word's first `length` bytes, and need no branch for a length of zero.
                ((u128::from(word) << (8 * length)) >> 64) as i128
            }
            _ => self.remaining[..length].iter().fold(0, |value, byte| value << 8 | i128::from(byte ^ sign_mask as u8)),
        };
        self.take(length);
        magnitude ^ i128::from(sign_mask)
    }

    /// Reads a number that fits 64 bits.
    #[inline]
    pub(crate) fn int(&mut self) -> i64 {
        self.int128() as i64
    }

    /// Reads the next number if it is `marker`, and returns whether it was.
    pub(crate) fn skip_if(&mut self, marker: i64) -> bool {
        let mut ahead = ValueReader::new(self.remaining);
        let is_marker = ahead.int() == marker;
        if is_marker {
            *self = ahead;
        }
        is_marker
    }

    /// Reads a number that is a length, a count or an index.
    pub(crate) fn size(&mut self) -> usize {
        self.int() as usize
    }

    /// Reads what [`put_bytes`](super::put_bytes) wrote.
    pub(crate) fn bytes(&mut self) -> &'a [u8] {
        let length = self.size();
        self.take(length)
    }

    /// Reads a string, and appends its UTF-8 to `out`. A short one is copied as one word.
    #[inline(always)]
    fn text(&mut self, out: &mut Vec<u8>) {
        if let Some(word) = self.remaining.first_chunk::<16>()
            && let length @ ..16 = first_zero(word)
        {
            let decoded: [u8; 16] = std::array::from_fn(|index| word[index].wrapping_sub(1));
            put_short(&decoded, length, out);
            self.take(length + 1);
            return;
        }
        let length = memchr::memchr(TERMINATOR, self.remaining).unwrap_or(self.remaining.len());
        out.extend(self.take(length + 1)[..length].iter().map(|byte| byte.wrapping_sub(1)));
    }

    /// Reads one value of the builder's type, and pushes it.
    #[inline(always)]
    pub(crate) fn value(&mut self, out: &mut Builder) {
        match out.ty() {
            _ if self.remaining[0] == NULL => {
                self.take(1);
                out.push_null();
            }
            Type::String => out.push_written(|bytes| self.text(bytes)),
            Type::List(_) | Type::Record(_) => self.nested_value(out),
            _ => out.push_sortable_int(self.int128()),
        }
    }

    /// Lists and records recurse, so they are kept out of line to let [`ValueReader::value`] be inlined.
    #[inline(never)]
    fn nested_value(&mut self, out: &mut Builder) {
        if matches!(out.ty(), Type::List(_)) {
            while self.take(1) == [PRESENT] {
                self.value(&mut out.children()[0]);
            }
        } else {
            // A record's fields follow one byte that says that it is not null.
            self.take(1);
            self.row(out.children());
        }
        out.close();
    }

    /// Reads one value into each of the builders.
    #[inline]
    pub(crate) fn row(&mut self, out: &mut [Builder]) {
        for builder in out {
            self.value(builder);
        }
    }
}

/// Decodes rows into one column for each of `types`. Any bytes after a row's last value are ignored.
pub(crate) fn decode_rows<'a>(rows: impl Iterator<Item = &'a [u8]>, types: &[Type]) -> Vec<ArrayRef> {
    let mut builders = Builder::all(types, rows.size_hint().0);
    for row in rows {
        ValueReader::new(row).row(&mut builders);
    }
    Builder::finish_all(builders)
}
