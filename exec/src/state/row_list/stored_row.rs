//! One row of a [`RowList`](super::RowList), as bytes. This layout is part of the stored format.
//!
//! | Bytes | Hold |
//! | --- | --- |
//! | 4 | The length of the whole row, little-endian |
//! | 4 | A count that the operator may change, little-endian |
//! | 16 | The row's [`Position`], big-endian, so that positions sort as bytes |
//! | The rest | For a table's row, its key with the length before it. Then the encoded values. |

use crate::data::codec::{ValueReader, put_bytes};

const COUNT_OFFSET: usize = 4;
const POSITION_OFFSET: usize = 8;
const HEADER_BYTES: usize = 24;
/// Flipping the sign bit makes signed numbers sort as unsigned ones do.
const SIGN_BIT: u64 = 1 << 63;

/// Where a log's row stands among those of its key: by its time, and then by its sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(u128);

impl Position {
    pub(crate) const FIRST: Position = Position(0);
    pub(crate) const LAST: Position = Position(u128::MAX);

    #[inline]
    pub(crate) fn new(time: i64, sequence_number: i64) -> Position {
        Position(u128::from(time as u64 ^ SIGN_BIT) << 64 | u128::from(sequence_number as u64))
    }

    /// The position after every row with this time.
    #[inline]
    pub(crate) fn end_of(time: i64) -> Position {
        Position::new(time, i64::MAX)
    }

    #[inline]
    pub(super) fn time(self) -> i64 {
        ((self.0 >> 64) as u64 ^ SIGN_BIT) as i64
    }

    pub(super) fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

/// What the rows of a list are sorted by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowOrder {
    ByPosition,
    /// The rows are a table's, and each has its key there.
    ByRowKey,
}

#[derive(Clone, Copy)]
pub(crate) struct StoredRow<'a>(&'a [u8]);

impl<'a> StoredRow<'a> {
    /// Appends a row, whose values are what `put_values` appends. `row_key` is given for a table's row.
    #[inline(always)]
    pub(crate) fn put(
        position: Position,
        count: i32,
        row_key: Option<&[u8]>,
        put_values: impl FnOnce(&mut Vec<u8>),
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        let mut header = [0; HEADER_BYTES];
        header[COUNT_OFFSET..POSITION_OFFSET].copy_from_slice(&count.to_le_bytes());
        header[POSITION_OFFSET..].copy_from_slice(&position.to_bytes());
        out.extend_from_slice(&header);
        if let Some(row_key) = row_key {
            put_bytes(row_key, out);
        }
        put_values(out);
        let length = (out.len() - start) as u32;
        out[start..start + COUNT_OFFSET].copy_from_slice(&length.to_le_bytes());
    }

    /// The row that `bytes` starts with.
    #[inline(always)]
    pub(crate) fn first_in(bytes: &'a [u8]) -> StoredRow<'a> {
        StoredRow(&bytes[..u32::from_le_bytes(field(bytes, 0)) as usize])
    }

    /// The rows that stand one after another in `bytes`.
    #[inline]
    pub(crate) fn all_in(mut bytes: &'a [u8]) -> impl Iterator<Item = StoredRow<'a>> {
        std::iter::from_fn(move || {
            let row = (!bytes.is_empty()).then(|| StoredRow::first_in(bytes))?;
            bytes = &bytes[row.0.len()..];
            Some(row)
        })
    }

    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub(crate) fn count(self) -> i32 {
        i32::from_le_bytes(field(self.0, COUNT_OFFSET))
    }

    /// Appends a copy of the row that has another count.
    pub(crate) fn put_with_count(self, count: i32, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.0);
        out[start + COUNT_OFFSET..start + POSITION_OFFSET].copy_from_slice(&count.to_le_bytes());
    }

    #[inline]
    pub(crate) fn position(self) -> Position {
        Position(u128::from_be_bytes(field(self.0, POSITION_OFFSET)))
    }

    #[inline]
    pub(crate) fn time(self) -> i64 {
        self.position().time()
    }

    #[inline]
    pub(crate) fn sequence_number(self) -> i64 {
        self.position().0 as i64
    }

    /// The row's key if it is a table's, and a reader of its values.
    #[inline]
    pub(crate) fn body(self, order: RowOrder) -> (Option<&'a [u8]>, ValueReader<'a>) {
        let mut reader = ValueReader::new(&self.0[HEADER_BYTES..]);
        ((order == RowOrder::ByRowKey).then(|| reader.bytes()), reader)
    }

    /// The bytes by which the row is sorted. No two rows of a list have the same, and none is a prefix of another.
    #[inline]
    pub(crate) fn sort_key(self, order: RowOrder) -> &'a [u8] {
        self.body(order).0.unwrap_or(&self.0[POSITION_OFFSET..HEADER_BYTES])
    }

    #[inline]
    pub(crate) fn compare(self, other: StoredRow, order: RowOrder) -> std::cmp::Ordering {
        match order {
            RowOrder::ByPosition => self.position().cmp(&other.position()),
            RowOrder::ByRowKey => self.sort_key(order).cmp(other.sort_key(order)),
        }
    }
}

#[inline(always)]
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("a stored row has a whole header")
}
