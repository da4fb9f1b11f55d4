//! Nets the changes in some chunks, so that none is left that another undoes. Those that stay keep their order.

use arrow::buffer::BooleanBuffer;

use super::NetChange;
use crate::data::chunk::{ChangeKind, ChangeKinds, Chunk, Tag};
use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::state::KeyIndex;
use crate::{Result, parallel};

/// How an update is written in consolidated changes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UpdateEncoding {
    /// An update is the retraction of the old row and the insert of the new one.
    WithOldRow,
    /// An update is the insert alone, which implies the retraction of the row that had its key.
    AsUpserts,
}

/// Nets a chunk in which each of a table's rows changes at most once, as is so within one batch. The old and the new
/// row of an update are then neighbours, so no hash table is needed.
pub(crate) fn consolidate_adjacent(chunk: Chunk, encoding: UpdateEncoding) -> Result<Chunk> {
    if chunk.tag(Tag::ChangeKind).is_none() {
        return Ok(chunk);
    }

    let cells = Cells::all(&chunk.columns);
    let is_same = |old: &usize, new: &usize| cells.iter().all(|cells| cells.equal_at(*old, cells, *new));
    let mut keep = vec![true; chunk.rows];
    for old in chunk.replaced_rows().set_indices() {
        keep[old] = false;
        keep[old + 1] = false;
        let update = NetChange { old: Some(old), new: Some(old + 1) };
        update.emit(is_same, |kind, row| keep[row] = kind.is_insert() || encoding == UpdateEncoding::WithOldRow);
    }
    chunk.filter(keep.into())
}

/// Whether each of a table's rows changes at most once in all these chunks, as [`consolidate_adjacent`] needs.
pub(crate) fn changes_rows_once(chunks: &[Chunk]) -> bool {
    let mut changed = KeyIndex::default();
    chunks.iter().all(|chunk| {
        let (keys, is_last) = (chunk.encoded_row_keys(), !&chunk.replaced_rows());
        let expected = changed.len() + is_last.count_set_bits();
        for row in is_last.set_indices() {
            changed.intern(&keys, row);
        }
        changed.len() == expected
    })
}

/// The keys by which one chunk's changes are netted.
struct EncodedChunk {
    /// Each row's key.
    keys: Keys,
    /// Each row's key, followed by all its columns.
    whole_rows: Keys,
}

/// What is known of one distinct row.
#[derive(Clone, Copy, Default)]
struct RowCount {
    /// How often the row was inserted, less how often it was retracted.
    net: i64,
    /// The index of the chunk in which the row was last seen.
    chunk: usize,
    /// The row's index in that chunk.
    row: usize,
}

/// Nets changes that may come in any order. Each row that is left stands where it was last seen.
///
/// Rows are identified by the columns `key`, or else by the table's own row key. Several rows may share `key`, so whole
/// rows are counted, where a [`NetChange`] would hold only one row for a key.
pub(crate) fn consolidate(chunks: Vec<Chunk>, key: Option<&[usize]>, encoding: UpdateEncoding) -> Result<Vec<Chunk>> {
    let rows = chunks.iter().map(|chunk| chunk.rows).sum();
    let encoded = parallel::map(chunks.iter().collect(), rows, |chunk: &Chunk| Ok(encode_chunk(chunk, key)))?;

    let mut distinct = KeyIndex::default();
    let mut counts = Vec::<RowCount>::new();
    for (index, (chunk, encoded)) in chunks.iter().zip(&encoded).enumerate() {
        let kinds = chunk.change_kinds();
        for row in 0..chunk.rows {
            let number = distinct.intern(&encoded.whole_rows, row).slot;
            let number = number as usize;
            counts.resize(distinct.len(), RowCount::default());
            counts[number] = RowCount { net: counts[number].net + kinds.sign(row), chunk: index, row };
        }
    }

    // An upsert implies the retraction of its key's old row, so retractions of these keys are left out.
    let mut upserted = KeyIndex::default();
    if encoding == UpdateEncoding::AsUpserts {
        for count in counts.iter().filter(|count| count.net > 0) {
            upserted.intern(&encoded[count.chunk].keys, count.row);
        }
    }

    // A row's net count goes where the row was last seen. Every other change gets 0, and is left out.
    let mut nets: Vec<Vec<i64>> = chunks.iter().map(|chunk| vec![0; chunk.rows]).collect();
    for RowCount { net, chunk, row } in counts {
        if net > 0 || upserted.find(&encoded[chunk].keys, row).is_none() {
            nets[chunk][row] = net;
        }
    }

    let keep_net_changes = |(chunk, nets): (Chunk, Vec<i64>)| {
        let kind_of = |row: usize| if nets[row] > 0 { ChangeKind::Insert } else { ChangeKind::Retraction };
        let keep = BooleanBuffer::collect_bool(nets.len(), |row| nets[row] != 0);
        chunk.with_change_kinds(ChangeKinds::from_fn(nets.len(), kind_of)).filter(keep)
    };
    chunks.into_iter().zip(nets).map(keep_net_changes).collect()
}

fn encode_chunk(chunk: &Chunk, key: Option<&[usize]>) -> EncodedChunk {
    let keys = match key {
        Some(key) => Keys::encode(&chunk.cells(key), chunk.rows),
        None => chunk.encoded_row_keys(),
    };
    let cells = Cells::all(&chunk.columns);
    let mut whole_rows = Keys::default();
    for (row, key) in keys.iter().enumerate() {
        whole_rows.push_with(|out| {
            out.extend_from_slice(key);
            encode_row(&cells, row, out);
        });
    }
    EncodedChunk { keys, whole_rows }
}

/// Leaves out the old rows of updates. Each must stand just before the new row with its `key`.
pub(crate) fn without_replaced(chunk: Chunk, key: &[usize]) -> Result<Chunk> {
    let replaced = replaced_by_key(&chunk, key);
    chunk.filter(!&replaced)
}

/// Leaves out the deletes, which are the retractions that are no part of an update.
/// An update's two rows must be neighbours.
pub(crate) fn without_deletes(chunk: Chunk, key: &[usize]) -> Result<Chunk> {
    let keep = &chunk.change_kinds().into_inserts(chunk.rows) | &replaced_by_key(&chunk, key);
    chunk.filter(keep)
}

/// Returns a set bit for each retraction whose `key` the next row has too.
fn replaced_by_key(chunk: &Chunk, key: &[usize]) -> BooleanBuffer {
    let kinds = chunk.change_kinds();
    let cells = chunk.cells(key);
    BooleanBuffer::collect_bool(chunk.rows, |row| {
        row + 1 < chunk.rows && !kinds.is_insert(row) && cells.iter().all(|cells| cells.equal_at(row, cells, row + 1))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BinaryArray, Int64Array};
    use proptest::prelude::*;

    use super::*;

    /// A change to a table of two columns, of which the first is the key.
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct TestChange {
        kind: ChangeKind,
        key: i64,
        value: i64,
    }

    /// Each key's value.
    type TestTable = BTreeMap<i64, i64>;

    fn tables() -> impl Strategy<Value = TestTable> {
        prop::collection::btree_map(0..5i64, 0..3i64, 0..5)
    }

    /// One batch that turns `before` into `after`. It also updates the rows that stay the same, as a projection may.
    fn batch_between(before: &TestTable, after: &TestTable) -> Vec<TestChange> {
        let mut changes = Vec::new();
        for key in 0..5 {
            for (kind, table) in [(ChangeKind::Retraction, before), (ChangeKind::Insert, after)] {
                changes.extend(table.get(&key).map(|value| TestChange { kind, key, value: *value }));
            }
        }
        changes
    }

    /// The model: the changes that are needed to turn `before` into `after`, by key.
    fn needed_between(before: &TestTable, after: &TestTable, encoding: UpdateEncoding) -> Vec<TestChange> {
        let mut changes = batch_between(before, after);
        changes.retain(|change| before.get(&change.key) != after.get(&change.key));
        if encoding == UpdateEncoding::AsUpserts {
            changes.retain(|change| change.kind.is_insert() || !after.contains_key(&change.key));
        }
        changes
    }

    fn to_chunk(changes: &[TestChange]) -> Chunk {
        let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(changes.iter().map(|change| change.key)));
        let values: ArrayRef = Arc::new(Int64Array::from_iter_values(changes.iter().map(|change| change.value)));
        let row_keys = BinaryArray::from_iter_values(changes.iter().map(|change| change.key.to_be_bytes()));
        Chunk::new(vec![keys, values], changes.len())
            .with_tag(Tag::RowKey, row_keys)
            .with_change_kinds(ChangeKinds::from_fn(changes.len(), |row| changes[row].kind))
    }

    fn from_chunk(chunk: &Chunk) -> Vec<TestChange> {
        let kinds = chunk.change_kinds();
        let change = |row| TestChange { kind: kinds.kind(row), key: chunk.ints(0)[row], value: chunk.ints(1)[row] };
        (0..chunk.rows).map(change).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn one_batch_nets_to_the_difference_in_order(before in tables(), after in tables()) {
            let chunk = to_chunk(&batch_between(&before, &after));
            for encoding in [UpdateEncoding::WithOldRow, UpdateEncoding::AsUpserts] {
                let netted = consolidate_adjacent(chunk.clone(), encoding).unwrap();
                prop_assert_eq!(from_chunk(&netted), needed_between(&before, &after, encoding));
            }

            let mut changes = needed_between(&before, &after, UpdateEncoding::WithOldRow);
            let upserts = without_replaced(to_chunk(&changes), &[0]).unwrap();
            prop_assert_eq!(from_chunk(&upserts), needed_between(&before, &after, UpdateEncoding::AsUpserts));

            let kept = without_deletes(to_chunk(&changes), &[0]).unwrap();
            changes.retain(|change| after.contains_key(&change.key));
            prop_assert_eq!(from_chunk(&kept), changes);
        }

        #[test]
        fn many_batches_net_to_the_difference(history in prop::collection::vec(tables(), 1..6)) {
            let chunks: Vec<Chunk> =
                history.windows(2).map(|step| to_chunk(&batch_between(&step[0], &step[1]))).collect();
            for key in [None, Some([0].as_slice())] {
                for encoding in [UpdateEncoding::WithOldRow, UpdateEncoding::AsUpserts] {
                    let netted = consolidate(chunks.clone(), key, encoding).unwrap();
                    let mut changes: Vec<TestChange> = netted.iter().flat_map(from_chunk).collect();
                    changes.sort_by_key(|change| (change.key, change.kind.is_insert()));
                    prop_assert_eq!(changes, needed_between(&history[0], &history[history.len() - 1], encoding));
                }
            }
        }
    }
}
