//! Reads values in the codec's format, one at a time or into Arrow columns.
//!
//! The bytes are trusted, and malformed ones may cause a panic. They were either written by this process or have
//! passed a checksum.

use arrow::array::ArrayRef;
use weir_planner::Type;

use super::{NULL, PRESENT, TERMINATOR, ZERO_TAG};
use crate::data::column::Builder;

const ONE_IN_EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BIT_OF_EACH_BYTE: u64 = ONE_IN_EACH_BYTE << 7;

/// A cursor over encoded values.
///
/// Reading is fastest if the slice goes on for eight bytes past the value, since whole words can then be loaded.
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

    /// Reads a string, and appends its UTF-8 to `out`. It goes eight bytes at a time for as long as eight are left.
    #[inline(always)]
    fn text(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        while let Some(word) = self.remaining.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
            // One subtraction decodes all eight bytes. It also finds the terminator, as the first byte that wraps.
            let decoded = word.wrapping_sub(ONE_IN_EACH_BYTE);
            let length = ((decoded & !word & HIGH_BIT_OF_EACH_BYTE).trailing_zeros() / 8) as usize;
            out.extend_from_slice(&decoded.to_le_bytes());
            if length < 8 {
                out.truncate(out.len() - 8 + length);
                self.take(length + 1);
                return;
            }
            self.take(8);
            if out.len() - start > 16 {
                return self.rest_of_long_text(out);
            }
        }
        while let byte @ 1.. = self.take(1)[0] {
            out.push(byte - 1);
        }
    }

    #[inline(never)]
    fn rest_of_long_text(&mut self, out: &mut Vec<u8>) {
        let length = memchr::memchr(TERMINATOR, self.remaining).unwrap_or(0);
        let encoded = &self.take(length + 1)[..length];
        out.extend(encoded.iter().map(|byte| byte - 1));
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
