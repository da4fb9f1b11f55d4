//! Writes values in the codec's format. Each `put_` function appends to the vector that it is given.
//!
//! Most values are only a few bytes long, so a call to `memcpy` would cost more than the copy. Where 16 or 32 bytes can
//! be read, these functions copy them all and then cut the output back.

use std::ops::Range;

use arrow::array::StringArray;

use super::{NULL, PRESENT, TERMINATOR, ZERO_TAG};
use crate::data::column::{Cells, Kind, element_range};

/// Appends a number: a tag for its sign and length, and then its significant bytes.
#[inline(always)]
pub(crate) fn put_int(value: i64, out: &mut Vec<u8>) {
    let (bytes, length) = int_bytes(value);
    put_short(&bytes, length, out);
}

/// The encoding of a number, and how many of these bytes belong to it.
#[inline(always)]
pub(super) fn int_bytes(value: i64) -> ([u8; 16], usize) {
    // The mask is all ones for a negative value, and zero for any other.
    let sign_mask = value >> 63;
    let length = (i64::BITS + 7 - (value ^ sign_mask).leading_zeros()) / 8;
    let tag = (ZERO_TAG + length as u8) ^ sign_mask as u8;
    let significant_bytes = value.wrapping_shl(64 - 8 * length).swap_bytes() as u64;
    let bits = u128::from(tag) | u128::from(significant_bytes) << 8;
    (bits.to_le_bytes(), 1 + length as usize)
}

/// Appends a 128-bit number. A value that also fits 64 bits gets the same bytes as from [`put_int`].
#[inline(always)]
pub(crate) fn put_int128(value: i128, out: &mut Vec<u8>) {
    match i64::try_from(value) {
        Ok(narrow) => put_int(narrow, out),
        Err(_) => put_beyond_i64(value, out),
    }
}

#[cold]
fn put_beyond_i64(value: i128, out: &mut Vec<u8>) {
    let sign_mask = value >> 127;
    let length = (i128::BITS + 7 - (value ^ sign_mask).leading_zeros()) / 8;
    out.push((ZERO_TAG + length as u8) ^ sign_mask as u8);
    out.extend_from_slice(&value.to_be_bytes()[16 - length as usize..]);
}

/// Appends the first `length` of the bytes, without a call to `memcpy`.
#[inline(always)]
pub(crate) fn put_short<const N: usize>(bytes: &[u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// Appends `bytes[range]` to `out`. For a range of up to 32 bytes this is faster than `extend_from_slice`.
#[inline(always)]
pub fn put_range(bytes: &[u8], range: Range<usize>, out: &mut Vec<u8>) {
    match bytes[range.start..].first_chunk::<32>() {
        Some(window) if range.len() <= 32 => put_short(window, range.len(), out),
        _ => out.extend_from_slice(&bytes[range]),
    }
}

/// Appends a string. UTF-8 has no byte above 0xF4, so adding one to each byte leaves zero free to end the string.
#[inline(always)]
fn put_text(text: &StringArray, row: usize, out: &mut Vec<u8>) {
    let start = text.value_offsets()[row] as usize;
    let end = text.value_offsets()[row + 1] as usize;
    let data = text.value_data();
    let encoded_end = out.len() + (end - start);
    // The last word reaches past the string, and so must not be the last of the column.
    if let Some(words) = data.get(start..start + ((end - start) | 31) + 1) {
        out.reserve(words.len() + 1);
        for word in words.as_chunks::<32>().0 {
            out.extend_from_slice(&shifted(word));
        }
        out.truncate(encoded_end);
    } else {
        put_last_text(&data[start..end], out);
    }
    out.push(TERMINATOR);
}

#[inline(never)]
fn put_last_text(text: &[u8], out: &mut Vec<u8>) {
    out.extend(text.iter().map(|byte| byte + 1));
}

/// Adds one to each byte.
#[inline(always)]
pub(super) fn shifted<const N: usize>(word: &[u8; N]) -> [u8; N] {
    std::array::from_fn(|index| word[index].wrapping_add(1))
}

/// Appends the length of `bytes` and then the bytes. Unlike the other encodings, this one does not preserve order.
pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_int(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Inverts encoded values in place, so that they sort in descending order. Inverting again restores them.
#[inline]
pub(crate) fn invert(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = !*byte;
    }
}

/// Appends a cell as bytes that are smaller if it sorts earlier in the given direction. A null comes last in either.
#[inline]
pub(crate) fn put_sort_term(cells: &Cells, row: usize, ascending: bool, out: &mut Vec<u8>) {
    out.push(cells.is_null(row).into());
    let start = out.len();
    cells.encode(row, out);
    if !ascending {
        invert(&mut out[start..]);
    }
}

/// Appends the value that each of `columns` has at `row`.
#[inline(always)]
pub(crate) fn encode_row(columns: &[Cells], row: usize, out: &mut Vec<u8>) {
    for cells in columns {
        cells.encode(row, out);
    }
}

impl Cells {
    /// Appends the value at `row` in the codec's format.
    #[inline(always)]
    pub(crate) fn encode(&self, row: usize, out: &mut Vec<u8>) {
        match &self.kind {
            _ if self.is_null(row) => out.push(NULL),
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => put_int(values[row], out),
            Kind::Text(values) => put_text(values, row, out),
            Kind::List(..) | Kind::Record(_) => self.encode_nested(row, out),
            _ => put_int128(self.sortable_int(row), out),
        }
    }

    /// Lists and records recurse, so they are kept out of line to let [`Cells::encode`] be inlined.
    #[inline(never)]
    fn encode_nested(&self, row: usize, out: &mut Vec<u8>) {
        if let Kind::List(offsets, cells) = &self.kind {
            for element in element_range(offsets, row) {
                out.push(PRESENT);
                cells.encode(element, out);
            }
            out.push(TERMINATOR);
        } else if let Kind::Record(fields) = &self.kind {
            out.push(PRESENT);
            for (_, cells) in fields {
                cells.encode(row, out);
            }
        }
    }
}
