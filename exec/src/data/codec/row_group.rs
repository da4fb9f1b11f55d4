//! Encodes a group of short rows one column at a time.
//!
//! Encoding row by row looks at each cell's type again, and makes each value wait for the length of the one before.
//! Here every row has a slot of its own, so the loop over a column is short and its turns are independent.

use std::ops::Range;

use arrow::array::StringArray;

use super::encode::{int_bytes, shifted};
use super::{NULL, TERMINATOR};
use crate::data::column::{Cells, Kind};

pub(crate) const MAX_GROUP_ROWS: usize = 256;
/// Longer rows gain nothing from this, and their slots would not fit the processor's cache.
const MAX_ROW_BYTES: usize = 112;
/// A value is written as this many bytes at a time, of which the next value overwrites the excess.
const WORD_BYTES: usize = 16;
/// The longest encodings of a number of 64 bits, and of one of 128.
const MAX_INT_BYTES: usize = 9;
const MAX_INT128_BYTES: usize = 17;

/// The encoded rows of the last group.
pub(crate) struct RowGroup {
    /// The slots, one after another, and then some padding.
    bytes: Vec<u8>,
    slot_bytes: usize,
    /// Where each row ends in `bytes`.
    ends: [u32; MAX_GROUP_ROWS],
}

/// The length of the longest of these `rows` of `text`.
#[inline]
fn longest_text(text: &StringArray, rows: &Range<usize>) -> usize {
    let offsets = &text.value_offsets()[rows.start..=rows.end];
    offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start).max().unwrap_or(0) as usize
}

/// The most bytes that one of these `rows` takes, or `None` if they are lists or records.
fn max_bytes(cells: &Cells, rows: &Range<usize>) -> Option<usize> {
    match &cells.kind {
        Kind::Text(text) => Some(longest_text(text, rows) + 1),
        Kind::List(..) | Kind::Record(_) => None,
        Kind::Decimal(..) => Some(MAX_INT128_BYTES),
        _ => Some(MAX_INT_BYTES),
    }
}

impl RowGroup {
    pub(crate) fn new() -> RowGroup {
        RowGroup { bytes: Vec::new(), slot_bytes: 0, ends: [0; MAX_GROUP_ROWS] }
    }

    /// Encodes up to [`MAX_GROUP_ROWS`] `rows` of `columns`. Returns false, and encodes nothing, if they may be too long.
    pub(crate) fn encode(&mut self, columns: &[Cells], rows: Range<usize>) -> bool {
        let row_bytes: Option<usize> = columns.iter().map(|cells| max_bytes(cells, &rows)).sum();
        let Some(row_bytes) = row_bytes.filter(|bytes| *bytes <= MAX_ROW_BYTES) else { return false };
        self.slot_bytes = row_bytes + WORD_BYTES;
        self.bytes.resize(self.bytes.len().max(rows.len() * self.slot_bytes + 2 * WORD_BYTES), 0);
        for (index, end) in self.ends[..rows.len()].iter_mut().enumerate() {
            *end = (index * self.slot_bytes) as u32;
        }
        for cells in columns {
            self.put_column(cells, rows.clone());
        }
        true
    }

    /// The bytes in which [`RowGroup::range`] lies. At least 32 follow the start of any row.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where the row with this index in the group lies.
    #[inline(always)]
    pub(crate) fn range(&self, index: usize) -> Range<usize> {
        index * self.slot_bytes..self.ends[index] as usize
    }

    fn put_column(&mut self, cells: &Cells, rows: Range<usize>) {
        let put_word = |out: &mut [u8], (word, length): ([u8; WORD_BYTES], usize)| {
            out[..WORD_BYTES].copy_from_slice(&word);
            length
        };
        match &cells.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => {
                let values: &[i64] = values;
                let first = values[rows.start];
                // A window's bounds are mostly the same for a whole group.
                if values[rows.clone()].iter().fold(0, |differences, value| differences | (value ^ first)) == 0 {
                    let encoded = int_bytes(first);
                    self.put_each(cells, rows, |_, out| put_word(out, encoded));
                } else {
                    self.put_each(cells, rows, |row, out| put_word(out, int_bytes(values[row])));
                }
            }
            Kind::Text(text) => {
                let (offsets, data) = (text.value_offsets(), text.value_data());
                self.put_each(cells, rows, |row, out| {
                    put_text(data, offsets[row] as usize..offsets[row + 1] as usize, out)
                });
            }
            _ => {
                let mut encoded = Vec::new();
                self.put_each(cells, rows, |row, out| match i64::try_from(cells.sortable_int(row)) {
                    Ok(narrow) => put_word(out, int_bytes(narrow)),
                    Err(_) => {
                        encoded.clear();
                        cells.encode(row, &mut encoded);
                        out[..encoded.len()].copy_from_slice(&encoded);
                        encoded.len()
                    }
                });
            }
        }
    }

    /// Has `put` write each value that is not null at the start of the slice that it is given, and return its length.
    #[inline(always)]
    fn put_each(&mut self, cells: &Cells, rows: Range<usize>, mut put: impl FnMut(usize, &mut [u8]) -> usize) {
        let (bytes, has_nulls) = (&mut self.bytes[..], cells.has_nulls());
        for (row, end) in rows.zip(&mut self.ends) {
            let out = &mut bytes[*end as usize..];
            if has_nulls && cells.is_null(row) {
                out[0] = NULL;
                *end += 1;
            } else {
                *end += put(row, out) as u32;
            }
        }
    }
}

/// Writes the string `data[range]` at the start of `out`, and returns its encoded length.
#[inline(always)]
fn put_text(data: &[u8], range: Range<usize>, out: &mut [u8]) -> usize {
    let length = range.len();
    match data[range.start..].first_chunk::<WORD_BYTES>() {
        Some(word) if length <= WORD_BYTES => out[..WORD_BYTES].copy_from_slice(&shifted(word)),
        _ => out.iter_mut().zip(&data[range]).for_each(|(encoded, byte)| *encoded = byte + 1),
    }
    out[length] = TERMINATOR;
    length + 1
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array};
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::data::codec::encode_row;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn gives_the_bytes_that_encoding_row_by_row_does(
            rows in vec((option::of(any::<i64>()), option::of("[aé]{0,20}"), option::of(any::<i128>()), 0..128u32), 2..40),
            constant: i64,
        ) {
            let columns: [ArrayRef; 5] = [
                Arc::new(rows.iter().map(|row| row.0.map(|int| int >> (row.3 / 2))).collect::<Int64Array>()),
                Arc::new(rows.iter().map(|row| row.1.clone()).collect::<StringArray>()),
                Arc::new(rows.iter().map(|row| row.2.map(|decimal| decimal >> row.3)).collect::<Decimal128Array>()),
                Arc::new(Int64Array::from_value(constant, rows.len())),
                Arc::new(rows.iter().map(|row| row.0.map(|int| int as f64)).collect::<Float64Array>()),
            ];
            let cells = Cells::all(&columns);
            let mut group = RowGroup::new();
            prop_assert!(group.encode(&cells, 1..rows.len()));
            for row in 1..rows.len() {
                let mut expected = Vec::new();
                encode_row(&cells, row, &mut expected);
                prop_assert_eq!(&group.bytes()[group.range(row - 1)], expected);
            }
        }
    }
}
