//! Values as bytes, for keys, sort orders and stored state. `docs/state.md` fixes this format.
//!
//! Bytes compare as their values do, with null last, and no value's bytes begin another's. So rows are just their
//! values one after another, and inverting the bytes reverses the order.

use arrow::array::{ArrayRef, BinaryArray};
use arrow::buffer::OffsetBuffer;
use weir_planner::Type;

use crate::column::{Builder, Cells, Kind, elements};

pub const NULL: u8 = 0xFF;
const END: u8 = 0;
const MORE: u8 = 1;
const ZERO: u8 = 0x80;

/// A tag for the sign and the length, then the significant bytes.
#[inline]
pub fn put_int(value: i64, out: &mut Vec<u8>) {
    let length = (71 - (value ^ (value >> 63)).leading_zeros()) / 8;
    let mut bytes = [(ZERO + length as u8) ^ (value >> 63) as u8; 9];
    bytes[1..].copy_from_slice(&value.wrapping_shl(64 - 8 * length).to_be_bytes());
    out.extend_from_slice(&bytes);
    out.truncate(out.len() - 8 + length as usize);
}

/// The same bytes as [`put_int`], where the value fits both.
#[inline]
pub fn put_wide(value: i128, out: &mut Vec<u8>) {
    if let Ok(small) = i64::try_from(value) {
        return put_int(small, out);
    }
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

pub fn encode_row(columns: &[Cells], row: usize, out: &mut Vec<u8>) {
    columns.iter().for_each(|cells| cells.encode(row, out));
}

impl Cells {
    #[inline]
    pub(crate) fn encode(&self, row: usize, out: &mut Vec<u8>) {
        match &self.kind {
            _ if self.is_null(row) => out.push(NULL),
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => put_int(values[row], out),
            Kind::Text(values) => {
                // UTF-8 has no byte above 0xF4, so adding one frees zero to end the text.
                out.extend(values.value(row).bytes().map(|byte| byte + 1));
                out.push(END);
            }
            Kind::List(..) | Kind::Record(_) => self.encode_nested(row, out),
            _ => put_wide(self.ordinal(row), out),
        }
    }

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

    #[inline]
    pub fn wide(&mut self) -> i128 {
        let tag = self.take(1)[0];
        let (length, sign) = if tag >= ZERO { (tag - ZERO, 0) } else { (!tag - ZERO, -1) };
        self.take(length.into()).iter().fold(sign, |value: i128, byte| value << 8 | i128::from(*byte))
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

    #[inline]
    pub fn value(&mut self, out: &mut Builder) {
        match out.ty() {
            _ if self.0[0] == NULL => {
                self.take(1);
                out.push_null();
            }
            Type::String => {
                let length = self.0.iter().position(|byte| *byte == END).unwrap_or(0);
                let text = &self.take(length + 1)[..length];
                out.push_written(|bytes| bytes.extend(text.iter().map(|byte| byte - 1)));
            }
            Type::List(_) | Type::Record(_) => self.nested(out),
            _ => out.push_ordinal(self.wide()),
        }
    }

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
        out.iter_mut().for_each(|builder| self.value(builder));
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

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.data[start as usize..self.ends[index] as usize]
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

    use arrow::array::{Float64Array, StringArray};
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
        }

        #[test]
        fn texts_keep_their_order_and_value(a in "[\0a\u{10FFFF}]{0,3}", b in "[\0a\u{10FFFF}]{0,3}") {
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
