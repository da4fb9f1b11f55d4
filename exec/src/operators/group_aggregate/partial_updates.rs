//! Completes the rows of a keyed source that depend on an earlier row: an upsert that takes some columns from the row
//! that it replaces, and a delete whose key can be read in two ways.
//!
//! The table of such a source is an aggregation that keeps each key's latest row, so the earlier row is looked up here
//! just before a batch is added. It is the key's last one earlier in the batch, or else the stored one. Nothing else is
//! kept, so the result cannot depend on where batches end, on what has been spilled or on restarts.
//!
//! A table shows only the net change of a batch. So an incomplete row is built only if it is its key's last in the
//! batch, and a large value is copied once, however many updates leave it unchanged.

use std::slice;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringArray};
use arrow::compute::interleave;
use weir_planner::Column;
use weir_planner::physical::{Node, Op};

use super::groups::AggregateGroups;
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::decode_rows;
use crate::data::column::{Builder, Cells};
use crate::data::keys::Keys;
use crate::nodes::Port;
use crate::operators::keyed::{KeyedDriver, Routed};
use crate::operators::{OperatorSetup, column_types_at};
use crate::rejects::{Reject, RejectOrigin, RejectReason, Rejects};
use crate::state::KeyIndex;
use crate::{Inheritance, Result};

/// How many completed rows go in one chunk. Each may hold megabytes, and a column's text must stay under 2GiB.
const ROWS_PER_CHUNK: usize = 128;

/// Identifies a row among the batch's chunks, which are followed by chunks of stored rows.
#[derive(Clone, Copy)]
struct RowLocation {
    chunk: usize,
    row: usize,
}

/// A key's latest row so far.
enum LatestRow {
    Absent,
    /// A row that was stored, or that came with all its columns.
    Whole(RowLocation),
    /// A row that has been completed, given as the row that has the value of each column.
    Completed(Vec<RowLocation>),
}

impl LatestRow {
    /// The row that has this row's value of `column`.
    fn source_of(&self, column: usize) -> Option<RowLocation> {
        match self {
            LatestRow::Absent => None,
            LatestRow::Whole(location) => Some(*location),
            LatestRow::Completed(locations) => Some(locations[column]),
        }
    }
}

/// A row of a chunk that depends on an earlier row.
struct IncompleteRow<'a> {
    row: usize,
    /// The number of the earlier row's key, among the keys that the batch depends on.
    key_number: usize,
    inheritance: &'a Inheritance,
}

/// Rows that have been read from the table.
struct RowsFromState {
    chunk: Chunk,
    /// The number of each row's key, among the keys that the batch depends on.
    key_numbers: Vec<u32>,
}

/// Stands before the aggregation that keeps the table of a source.
pub(crate) struct PartialUpdateResolver<'a> {
    node: &'a Node,
    rejects: &'a Rejects,
    /// The source's columns. The last one marks the rows that delete their key.
    columns: &'a [Column],
    /// The indexes of the key's columns.
    key_columns: Vec<usize>,
    /// The indexes of the other columns, which the table keeps for each key.
    payload_columns: Vec<usize>,
}

impl<'a> PartialUpdateResolver<'a> {
    /// Returns `None` unless the aggregation is the table of a source with tombstones.
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &weir_planner::physical::Group) -> Option<Self> {
        let input = &setup.plan.nodes[setup.inputs[Port::FIRST].producer];
        if !matches!(&input.op, Op::Source(source) if source.tombstones) {
            return None;
        }
        Some(PartialUpdateResolver {
            node: setup.node,
            rejects: &setup.env.rejects,
            columns: setup.columns(Port::FIRST),
            key_columns: plan.keyed.keys.clone(),
            payload_columns: plan.aggregates.first()?.ranking()?.payload.clone(),
        })
    }

    /// Returns a batch of whole rows that changes `table` as `batch` means to.
    pub(crate) fn complete(&self, batch: Batch, table: &KeyedDriver<AggregateGroups>) -> Result<Batch> {
        let is_complete =
            |chunk: &Chunk| chunk.source.as_ref().is_none_or(|source| source.provenance.inheritances().is_empty());
        if batch.chunks.iter().all(is_complete) {
            return Ok(batch);
        }

        // Find the incomplete rows, and number the keys that they depend on.
        let encode_keys = |chunk: &Chunk| Keys::encode(&chunk.cells(&self.key_columns), chunk.rows);
        let keys_by_chunk: Vec<Keys> = batch.chunks.iter().map(encode_keys).collect();
        let mut wanted_keys = KeyIndex::default();
        let mut incomplete_by_chunk = Vec::new();
        for (chunk, keys) in batch.chunks.iter().zip(&keys_by_chunk) {
            incomplete_by_chunk.push(find_incomplete_rows(chunk, keys, &mut wanted_keys));
        }

        // Each of those keys starts with its stored row.
        let mut chunks = batch.chunks.clone();
        let mut latest: Vec<LatestRow> = (0..wanted_keys.len()).map(|_| LatestRow::Absent).collect();
        for stored in self.stored_rows(wanted_keys.keys(), table)? {
            for (row, key_number) in stored.key_numbers.into_iter().enumerate() {
                latest[key_number as usize] = LatestRow::Whole(RowLocation { chunk: chunks.len(), row });
            }
            chunks.push(stored.chunk);
        }

        // Go through the batch in order. The whole rows stay where they are, and the completed ones follow them all.
        let mut output = Vec::new();
        for (chunk, (keys, incomplete_rows)) in keys_by_chunk.iter().zip(&incomplete_by_chunk).enumerate() {
            let mut incomplete_rows = incomplete_rows.iter().peekable();
            let mut whole_rows = BooleanBufferBuilder::new(keys.len());
            for row in 0..keys.len() {
                let is_whole = match incomplete_rows.next_if(|incomplete| incomplete.row == row) {
                    Some(incomplete) => !self.complete_or_reject(incomplete, chunk, &chunks, &mut latest),
                    None => true,
                };
                if is_whole && let Some(key_number) = wanted_keys.find(keys, row) {
                    latest[key_number as usize] = LatestRow::Whole(RowLocation { chunk, row });
                }
                whole_rows.append(is_whole);
            }
            output.push(chunks[chunk].clone().filter(whole_rows.finish())?);
        }
        output.extend(self.build_completed_rows(&chunks, &latest)?);
        Ok(Batch::new(output, batch.kind))
    }

    /// Completes or rejects a row of the chunk at the index `chunk`. Returns false if it does neither, because the row
    /// stands as it is.
    fn complete_or_reject(
        &self,
        incomplete: &IncompleteRow,
        chunk: usize,
        chunks: &[Chunk],
        latest: &mut [LatestRow],
    ) -> bool {
        let (inherited_columns, reject_message) = match incomplete.inheritance {
            Inheritance::UnchangedColumns { columns, refusal, .. } => (columns.as_slice(), Some(refusal)),
            Inheritance::AmbiguousKey { column, unreadable, .. } => (slice::from_ref(column), unreadable.as_ref()),
        };

        let earlier = &latest[incomplete.key_number];
        let tombstone_column = self.columns.len() - 1;
        let key_has_row = earlier.source_of(tombstone_column).is_some_and(|location| {
            let tombstones = chunks[location.chunk].columns[tombstone_column].as_boolean();
            tombstones.is_valid(location.row) && !tombstones.value(location.row)
        });
        if key_has_row {
            let mut sources = vec![RowLocation { chunk, row: incomplete.row }; self.columns.len()];
            for column in inherited_columns {
                if let Some(location) = earlier.source_of(*column) {
                    sources[*column] = location;
                }
            }
            latest[incomplete.key_number] = LatestRow::Completed(sources);
            return true;
        }

        let Some(message) = reject_message.cloned() else { return false };
        let origin = RejectOrigin::of(&chunks[chunk], incomplete.row, self.node, self.columns);
        self.rejects.add(Reject { reason: RejectReason::Malformed, origin, message });
        true
    }

    /// Reads the table's rows for `keys`. A key that the table lacks gets nulls in its other columns.
    fn stored_rows(&self, keys: &Keys, table: &KeyedDriver<AggregateGroups>) -> Result<Vec<RowsFromState>> {
        let key_types = column_types_at(self.columns, &self.key_columns);
        let payload_types = column_types_at(self.columns, &self.payload_columns);
        let column_indexes = [self.key_columns.as_slice(), self.payload_columns.as_slice()].concat();
        table.look_up(&Routed::all(keys), |shard, key_numbers, found| {
            let slots = &found.slots;
            let mut columns = decode_rows(key_numbers.iter().map(|number| keys.get(*number as usize)), &key_types);
            let mut payloads = Builder::all(&payload_types, slots.len());
            shard.values.write(slots, &mut payloads);
            columns.extend(Builder::finish_all(payloads));

            let chunk = Chunk::sparse(self.columns.len(), &column_indexes, columns, key_numbers.len());
            RowsFromState { chunk, key_numbers: key_numbers.to_vec() }
        })
    }

    /// Copies together the rows that have been completed, and that no later row has replaced.
    fn build_completed_rows(&self, chunks: &[Chunk], latest: &[LatestRow]) -> Result<Vec<Chunk>> {
        let rows: Vec<&LatestRow> = latest.iter().filter(|row| matches!(row, LatestRow::Completed(_))).collect();
        let mut completed = Vec::new();
        for rows in rows.chunks(ROWS_PER_CHUNK) {
            let mut columns = Vec::new();
            for column in 0..self.columns.len() {
                let arrays: Vec<&dyn Array> = chunks.iter().map(|chunk| chunk.columns[column].as_ref()).collect();
                let sources = rows.iter().filter_map(|row| row.source_of(column));
                let indexes: Vec<_> = sources.map(|source| (source.chunk, source.row)).collect();
                columns.push(interleave(&arrays, &indexes)?);
            }
            completed.push(Chunk::new(columns, rows.len()));
        }
        Ok(completed)
    }
}

/// Lists the incomplete rows of a chunk whose own keys are `keys`. Adds the keys that they depend on to `wanted_keys`.
fn find_incomplete_rows<'c>(chunk: &'c Chunk, keys: &Keys, wanted_keys: &mut KeyIndex) -> Vec<IncompleteRow<'c>> {
    let Some(source) = &chunk.source else { return Vec::new() };
    let inheritances = source.provenance.inheritances();
    let mut incomplete_rows = Vec::new();
    for (row, locator) in chunk.locators().iter().enumerate() {
        let Ok(found) = inheritances.binary_search_by_key(locator, Inheritance::locator) else { continue };
        let inheritance = &inheritances[found];
        let key_number = match inheritance {
            Inheritance::UnchangedColumns { .. } => wanted_keys.intern(keys, row).slot,
            Inheritance::AmbiguousKey { literal, .. } => {
                let literal_key: ArrayRef = Arc::new(StringArray::from(vec![literal.as_str()]));
                wanted_keys.intern(&Keys::encode(&[Cells::new(&literal_key)], 1), 0).slot
            }
        };
        incomplete_rows.push(IncompleteRow { row, key_number: key_number as usize, inheritance });
    }
    incomplete_rows
}
