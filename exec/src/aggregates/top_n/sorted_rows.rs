//! The rows of one top-N buffer, best first. A few lie in the buffer itself, and more in an ordered table.

use std::collections::BTreeSet;
use std::ops::Bound;

use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::state::{OrderedRows, OrderedTable, StateValue};

/// The memory that a row takes beyond its bytes: its share of the B-tree, and the overhead of its allocation.
const ROW_OVERHEAD_BYTES: usize = 40;
/// The memory of the B-tree's first node, which is allocated whole for even one row.
const FIRST_NODE_BYTES: usize = 192;
/// Marks stored rows that are in the ordered table. Any others start with their number, which is never negative.
const HAS_OVERFLOWED: i64 = -1;

/// A set of byte strings. Each method that takes a table must be given the same one.
pub(super) enum SortedRows {
    Inline {
        rows: BTreeSet<Box<[u8]>>,
        /// The memory that `rows` takes, apart from its first node.
        heap_bytes: usize,
    },
    Overflowed(Box<OverflowedRows>),
}

/// Rows that are the keys of an ordered table's rows. There is always at least one.
pub(super) struct OverflowedRows {
    rows: OrderedRows,
    /// A copy of the first row. Reading starts from it, and so need not pass the traces of better rows on disk.
    first: Vec<u8>,
}

impl Default for SortedRows {
    fn default() -> Self {
        SortedRows::Inline { rows: BTreeSet::new(), heap_bytes: 0 }
    }
}

impl SortedRows {
    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            SortedRows::Inline { rows, .. } => rows.len(),
            SortedRows::Overflowed(overflowed) => overflowed.rows.len(),
        }
    }

    #[inline]
    pub(super) fn is_inline(&self) -> bool {
        matches!(self, SortedRows::Inline { .. })
    }

    pub(super) fn first(&self) -> Option<&[u8]> {
        match self {
            SortedRows::Inline { rows, .. } => rows.first().map(AsRef::as_ref),
            SortedRows::Overflowed(overflowed) => Some(&overflowed.first),
        }
    }

    /// The rows in order, unless they have overflowed.
    pub(super) fn inline_rows(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        let rows = match self {
            SortedRows::Inline { rows, .. } => rows.iter(),
            SortedRows::Overflowed(_) => Default::default(),
        };
        rows.map(AsRef::as_ref)
    }

    /// Gives `visit` each row that is `from` or more, in order, until it returns false.
    #[inline]
    pub(super) fn for_each(&self, table: &OrderedTable, from: &[u8], mut visit: impl FnMut(&[u8]) -> bool) {
        match self {
            SortedRows::Inline { rows, .. } if from.is_empty() => _ = rows.iter().all(|row| visit(row)),
            SortedRows::Inline { rows, .. } => {
                rows.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)).all(|row| visit(row));
            }
            SortedRows::Overflowed(overflowed) => {
                overflowed.rows.for_each(table, from.max(&overflowed.first), |row, _| visit(row));
            }
        }
    }

    /// Gives `read` the row at `index`, counted from 0, if there are that many.
    pub(super) fn nth<T>(&self, table: &OrderedTable, index: usize, read: impl Fn(&[u8]) -> T) -> Option<T> {
        let mut found = None;
        if index < self.len() {
            let mut indexes = 0..index;
            self.for_each(table, &[], |row| {
                found = indexes.next().is_none().then(|| read(row));
                found.is_none()
            });
        }
        found
    }

    /// Adds a row that is not there yet.
    #[inline]
    pub(super) fn insert(&mut self, table: &OrderedTable, row: &[u8]) {
        match self {
            SortedRows::Inline { rows, heap_bytes } => {
                *heap_bytes += row.len() + ROW_OVERHEAD_BYTES;
                rows.insert(row.into());
            }
            SortedRows::Overflowed(overflowed) => {
                overflowed.rows.insert(table, row, &[]);
                if row < overflowed.first.as_slice() {
                    row.clone_into(&mut overflowed.first);
                }
            }
        }
    }

    /// Removes a row, if it is there.
    #[inline]
    pub(super) fn remove(&mut self, table: &OrderedTable, row: &[u8]) {
        match self {
            SortedRows::Inline { rows, heap_bytes } => {
                if rows.remove(row) {
                    *heap_bytes -= row.len() + ROW_OVERHEAD_BYTES;
                }
            }
            SortedRows::Overflowed(overflowed) => {
                overflowed.rows.remove(table, row);
                if row == overflowed.first {
                    match overflowed.rows.first_from(table, row) {
                        Some((next, _)) => overflowed.first = next,
                        None => *self = SortedRows::default(),
                    }
                }
            }
        }
    }

    /// Removes each row that is `from` or more.
    pub(super) fn truncate(&mut self, table: &OrderedTable, from: &[u8]) {
        match self {
            SortedRows::Inline { rows, heap_bytes } => {
                while rows.last().is_some_and(|last| **last >= *from) {
                    *heap_bytes -= rows.pop_last().map_or(0, |last| last.len() + ROW_OVERHEAD_BYTES);
                }
            }
            SortedRows::Overflowed(overflowed) => {
                overflowed.rows.truncate(table, from.max(&overflowed.first));
                if overflowed.rows.len() == 0 {
                    *self = SortedRows::default();
                }
            }
        }
    }

    /// Moves the rows to the table, unless they are there already or there are none.
    pub(super) fn overflow(&mut self, table: &OrderedTable) {
        if let SortedRows::Inline { rows: inline, .. } = self
            && let Some(first) = inline.first()
        {
            let mut rows = OrderedRows::create(table);
            for row in inline.iter() {
                rows.insert(table, row, &[]);
            }
            *self = SortedRows::Overflowed(Box::new(OverflowedRows { rows, first: first.to_vec() }));
        }
    }
}

impl StateValue for SortedRows {
    fn save(&self, out: &mut Vec<u8>) {
        match self {
            SortedRows::Inline { rows, .. } => {
                put_int(rows.len() as i64, out);
                for row in rows {
                    put_bytes(row, out);
                }
            }
            SortedRows::Overflowed(overflowed) => {
                put_int(HAS_OVERFLOWED, out);
                overflowed.rows.save(out);
                overflowed.first.save(out);
            }
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        if bytes.skip_if(HAS_OVERFLOWED) {
            let rows = OrderedRows::load(bytes);
            return SortedRows::Overflowed(Box::new(OverflowedRows { rows, first: StateValue::load(bytes) }));
        }
        let mut rows = BTreeSet::new();
        let mut heap_bytes = 0;
        for _ in 0..bytes.size() {
            let row = bytes.bytes();
            heap_bytes += row.len() + ROW_OVERHEAD_BYTES;
            rows.insert(row.into());
        }
        SortedRows::Inline { rows, heap_bytes }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        match self {
            SortedRows::Inline { heap_bytes: 0, .. } => 0,
            SortedRows::Inline { heap_bytes, .. } => heap_bytes + FIRST_NODE_BYTES,
            SortedRows::Overflowed(overflowed) => size_of::<OverflowedRows>() + overflowed.first.heap_bytes(),
        }
    }
}
