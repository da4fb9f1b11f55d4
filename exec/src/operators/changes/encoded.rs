//! Changes as bytes, for the operators that keep them in state or sort them.
//!
//! An encoded change is one byte for its kind, and then the encoded row. A retraction sorts before an insert.

use weir_planner::Type;

use super::NetChange;
use crate::data::chunk::{ChangeKind, ChangeKinds, Chunk};
use crate::data::codec::{Records, decode_rows, encode_row};
use crate::data::column::Cells;

/// Appends the encoded change of a `row` that is encoded already.
#[inline]
pub(crate) fn put_change(kind: ChangeKind, row: &[u8], out: &mut Vec<u8>) {
    out.push(kind.is_insert().into());
    out.extend_from_slice(row);
}

/// Decodes `count` changes into a chunk. `change_at` gives the encoded change at an index.
pub(crate) fn decode_changes<'a>(count: usize, change_at: impl Fn(usize) -> &'a [u8], types: &[Type]) -> Chunk {
    let columns = decode_rows((0..count).map(|index| &change_at(index)[1..]), types);
    let kind_of = |index: usize| if change_at(index)[0] == 1 { ChangeKind::Insert } else { ChangeKind::Retraction };
    Chunk::new(columns, count).with_change_kinds(ChangeKinds::from_fn(count, kind_of))
}

/// The changes of one chunk, ready to be encoded one at a time.
pub(crate) struct ChangedRows {
    pub cells: Vec<Cells>,
    pub kinds: ChangeKinds,
}

impl ChangedRows {
    pub(crate) fn of(chunk: &Chunk) -> Self {
        ChangedRows { cells: Cells::all(&chunk.columns), kinds: chunk.change_kinds() }
    }

    /// Appends the encoded row, without its kind.
    #[inline]
    pub(crate) fn put_row(&self, row: usize, out: &mut Vec<u8>) {
        encode_row(&self.cells, row, out);
    }

    /// Appends the encoded change.
    #[inline]
    pub(crate) fn put_change(&self, row: usize, out: &mut Vec<u8>) {
        out.push(self.kinds.is_insert(row).into());
        self.put_row(row, out);
    }

    /// Adds the change at `row` to the net change of its key.
    #[inline]
    pub(crate) fn apply_to(&self, row: usize, net: &mut NetChange<Vec<u8>>) {
        let mut bytes = Vec::new();
        self.put_row(row, &mut bytes);
        net.apply(self.kinds.kind(row), bytes);
    }
}

/// Gathers the net changes of encoded rows into a chunk.
#[derive(Default)]
pub(crate) struct ChangeBuilder {
    changes: Records,
}

impl ChangeBuilder {
    /// Appends the changes that `net` comes to. There are none if its old and new rows are equal.
    pub(crate) fn add(&mut self, net: NetChange<&[u8]>) {
        net.emit(PartialEq::eq, |kind, row| self.changes.push(|out| put_change(kind, row, out)));
    }

    pub(crate) fn into_chunk(self, types: &[Type]) -> Chunk {
        decode_changes(self.changes.len(), |index| self.changes.get(index), types)
    }
}
