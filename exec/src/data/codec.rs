//! Values as bytes, for keys, sort orders and stored state. `docs/state.md` fixes this format.
//!
//! Bytes compare as their values do, with null last, and no value's bytes begin another's. So rows are just their
//! values one after another, and inverting the bytes reverses the order.

use std::ops::Range;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::buffer::OffsetBuffer;
use weir_planner::Type;

use crate::data::column::{Builder, Cells, Kind, elements};

pub const NULL: u8 = 0xFF;
const END: u8 = 0;
const MORE: u8 = 1;
const ZERO: u8 = 0x80;
const ONES: u64 = u64::MAX / 0xFF;

/// A tag for the sign and the length, then the significant bytes.
#[inline(always)]
pub fn put_int(value: i64, out: &mut Vec<u8>) {
    let length = (71 - (value ^ (value >> 63)).leading_zeros()) / 8;
    let tag = (ZERO + length as u8) ^ (value >> 63) as u8;
    let bits = u128::from(tag) | u128::from(value.wrapping_shl(64 - 8 * length).swap_bytes() as u64) << 8;
    put_short(&bits.to_le_bytes(), 1 + length as usize, out);
}

/// Appends the first `length` bytes. Copying a fixed number and cutting back spares a call to `memcpy`.
#[inline(always)]
pub fn put_short(bytes: &[u8; 16], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// Appends `bytes[range]`.
#[inline(always)]
pub fn put_range(bytes: &[u8], range: Range<usize>, out: &mut Vec<u8>) {
    match bytes[range.start..].first_chunk() {
        Some(window) if range.len() <= 16 => put_short(window, range.len(), out),
        _ => out.extend_from_slice(&bytes[range]),
    }
}

/// UTF-8 has no byte above 0xF4, so adding one frees zero to end the text.
#[inline(always)]
fn put_text(text: &StringArray, row: usize, out: &mut Vec<u8>) {
    let (start, end) = (text.value_offsets()[row] as usize, text.value_offsets()[row + 1] as usize);
    match text.value_data()[start..].first_chunk::<16>() {
        Some(window) if end - start <= 16 => put_short(&window.map(|byte| byte.wrapping_add(1)), end - start, out),
        _ => put_long_text(text.value(row), out),
    }
    out.push(END);
}

#[inline(never)]
fn put_long_text(text: &str, out: &mut Vec<u8>) {
    out.extend(text.bytes().map(|byte| byte + 1));
}

/// The same bytes as [`put_int`], where the value fits both.
#[inline(always)]
pub fn put_wide(value: i128, out: &mut Vec<u8>) {
    i64::try_from(value).map(|small| put_int(small, out)).unwrap_or_else(|_| put_huge(value, out));
}

#[cold]
fn put_huge(value: i128, out: &mut Vec<u8>) {
    let length = (135 - (value ^ (value >> 127)).leading_zeros()) / 8;
    out.push((ZERO + length as u8) ^ (value >> 127) as u8);
    out.extend_from_slice(&value.to_be_bytes()[16 - length as usize..]);
}

/// With their length. These do not sort.
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_int(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

pub fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

#[inline(always)]
pub fn encode_row(columns: &[Cells], row: usize, out: &mut Vec<u8>) {
    for cells in columns {
        cells.encode(row, out);
    }
}

impl Cells {
    #[inline(always)]
    pub(crate) fn encode(&self, row: usize, out: &mut Vec<u8>) {
        match &self.kind {
            _ if self.is_null(row) => out.push(NULL),
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => put_int(values[row], out),
            Kind::Text(values) => put_text(values, row, out),
            Kind::List(..) | Kind::Record(_) => self.encode_nested(row, out),
            _ => put_wide(self.ordinal(row), out),
        }
    }

    #[inline(never)]
    fn encode_nested(&self, row: usize, out: &mut Vec<u8>) {
        if let Kind::List(offsets, cells) = &self.kind {
            for element in elements(offsets, row) {
                out.push(MORE);
                cells.encode(element, out);
            }
            out.push(END);
        } else if let Kind::Record(fields) = &self.kind {
            out.push(MORE);
            fields.iter().for_each(|(_, cells)| cells.encode(row, out));
        }
    }
}

/// Reads what this module wrote. Checksums keep damaged bytes from getting here.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    #[inline(always)]
    pub fn wide(&mut self) -> i128 {
        let tag = self.take(1)[0];
        // All ones for a negative value, whose bytes are inverted.
        let sign = i64::from(!tag as i8 >> 7);
        let length = usize::from((tag ^ sign as u8) - ZERO);
        let value = match self.0.first_chunk() {
            Some(word) if length <= 8 => {
                ((u128::from(u64::from_be_bytes(*word) ^ sign as u64) << (8 * length)) >> 64) as i128
            }
            _ => self.0[..length].iter().fold(0, |value, byte| value << 8 | i128::from(byte ^ sign as u8)),
        };
        self.take(length);
        value ^ i128::from(sign)
    }

    /// Eight bytes at a time, for as long as there are eight.
    #[inline(always)]
    fn text(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        while let Some(word) = self.0.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
            let lowered = word.wrapping_sub(ONES);
            let length = ((lowered & !word & (ONES << 7)).trailing_zeros() / 8) as usize;
            out.extend_from_slice(&lowered.to_le_bytes());
            if length < 8 {
                out.truncate(out.len() - 8 + length);
                self.take(length + 1);
                return;
            }
            self.take(8);
            if out.len() - start > 16 {
                return self.long_text(out);
            }
        }
        while let byte @ 1.. = self.take(1)[0] {
            out.push(byte - 1);
        }
    }

    #[inline(never)]
    fn long_text(&mut self, out: &mut Vec<u8>) {
        let length = memchr::memchr(END, self.0).unwrap_or(0);
        out.extend(self.take(length + 1)[..length].iter().map(|byte| byte - 1));
    }

    #[inline]
    pub fn int(&mut self) -> i64 {
        self.wide() as i64
    }

    pub fn size(&mut self) -> usize {
        self.int() as usize
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let length = self.size();
        self.take(length)
    }

    #[inline(always)]
    pub fn value(&mut self, out: &mut Builder) {
        match out.ty() {
            _ if self.0[0] == NULL => {
                self.take(1);
                out.push_null();
            }
            Type::String => out.push_written(|bytes| self.text(bytes)),
            Type::List(_) | Type::Record(_) => self.nested(out),
            _ => out.push_ordinal(self.wide()),
        }
    }

    #[inline(never)]
    fn nested(&mut self, out: &mut Builder) {
        if matches!(out.ty(), Type::List(_)) {
            while self.take(1) == [MORE] {
                self.value(&mut out.children()[0]);
            }
        } else {
            self.take(1);
            self.row(out.children());
        }
        out.close();
    }

    #[inline]
    pub fn row(&mut self, out: &mut [Builder]) {
        for builder in out {
            self.value(builder);
        }
    }
}

pub fn decode_rows<'a>(rows: impl Iterator<Item = &'a [u8]>, types: &[Type]) -> Vec<ArrayRef> {
    let mut builders = Builder::all(types, rows.size_hint().0);
    rows.for_each(|row| Reader(row).row(&mut builders));
    Builder::finish_all(builders)
}

/// Writes a record that sorts by `key`, and whose two parts [`split_keyed`] finds again.
pub fn put_keyed(key: &[u8], value: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
    out.extend_from_slice(key);
    value(out);
    out.extend_from_slice(&(key.len() as u32).to_le_bytes());
}

pub fn split_keyed(record: &[u8]) -> (&[u8], &[u8]) {
    record
        .split_last_chunk()
        .map_or((record, &[]), |(record, length)| record.split_at(u32::from_le_bytes(*length) as usize))
}

/// Byte strings, one after another in one buffer.
#[derive(Default)]
pub struct Records {
    data: Vec<u8>,
    ends: Vec<u32>,
}

impl Records {
    pub fn with_capacity(records: usize, bytes: usize) -> Records {
        Records { data: Vec::with_capacity(bytes), ends: Vec::with_capacity(records) }
    }

    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.data);
        self.ends.push(self.data.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.data.capacity() + self.ends.capacity() * 4
    }

    #[inline(always)]
    fn range(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[index] as usize
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.data[self.range(index)]
    }

    /// The record and all that follows it, which lets a [`Reader`] take whole words.
    #[inline]
    pub fn onwards(&self, index: usize) -> &[u8] {
        &self.data[self.range(index).start..]
    }

    /// Appends the record to `out`.
    #[inline(always)]
    pub fn write(&self, index: usize, out: &mut Vec<u8>) {
        put_range(&self.data, self.range(index), out);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn into_array(self) -> BinaryArray {
        let offsets = std::iter::once(0).chain(self.ends.iter().map(|end| *end as i32)).collect();
        BinaryArray::new(OffsetBuffer::new(offsets), self.data.into(), None)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Float64Array;
    use proptest::prelude::*;

    use super::*;

    fn encoded(array: &ArrayRef, row: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        Cells::new(array).encode(row, &mut bytes);
        bytes
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ints_keep_their_order_and_value(a: i128, b: i128, a_shift in 0..128u32, b_shift in 0..128u32) {
            let (a, b, mut x, mut y) = (a >> a_shift, b >> b_shift, Vec::new(), Vec::new());
            put_wide(a, &mut x);
            put_wide(b, &mut y);
            prop_assert_eq!(x.cmp(&y), a.cmp(&b));
            prop_assert_eq!(Reader(&x).wide(), a);
            let both = [x, y].concat();
            let mut reader = Reader(&both);
            prop_assert_eq!([reader.wide(), reader.wide()], [a, b]);
        }

        #[test]
        fn texts_keep_their_order_and_value(a in "[\0a\u{10FFFF}]{0,12}", b in "[\0a\u{10FFFF}]{0,3}") {
            let array: ArrayRef = Arc::new(StringArray::from(vec![Some(a.as_str()), Some(&b), None]));
            let rows = [0, 1, 2].map(|row| encoded(&array, row));
            prop_assert_eq!(rows[0].cmp(&rows[1]), a.cmp(&b));
            prop_assert!(rows[0] < rows[2]);
            prop_assert_eq!(&decode_rows(rows.iter().map(Vec::as_slice), &[Type::String])[0], &array);
        }
    }

    #[test]
    fn floats_order_as_the_language_says() {
        let array: ArrayRef =
            Arc::new(Float64Array::from(vec![f64::NEG_INFINITY, -1.5, -0.0, 0.0, 2.0, f64::INFINITY, -f64::NAN]));
        let rows: Vec<_> = (0..array.len()).map(|row| encoded(&array, row)).collect();
        assert!(rows.is_sorted());
        assert_eq!(rows[2], rows[3]);
        assert_eq!(Cells::new(&decode_rows([rows[1].as_slice()].into_iter(), &[Type::Float])[0]).floats(), [-1.5]);
    }
}
