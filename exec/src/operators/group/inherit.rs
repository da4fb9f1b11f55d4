//! Completes the rows of a keyed source that depend on an earlier row: an upsert that takes some columns from the row
//! that it replaces, and a delete whose key can be read in two ways.
//!
//! The table of such a source is a grouping that keeps each key's latest row, so that row is looked up here just before
//! a batch is added. It is the key's last one earlier in the batch, or else the stored one. Nothing else is kept, so the
//! result cannot depend on where batches end, on what has moved to disk or on restarts.
//!
//! A table shows only the net change of a batch. So an incomplete row is built only if it is its key's last in the
//! batch, and a large value is copied once, however many updates inherit it.

use std::slice;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringArray};
use arrow::compute::interleave;
use weir_planner::{Column, Node, Op};

use super::AggregateGroups;
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::decode_rows;
use crate::data::column::{Builder, Cells};
use crate::data::keys::Keys;
use crate::nodes::Port;
use crate::operators::keyed::{KeyedDriver, Routed};
use crate::operators::{Setup, types_at};
use crate::rejects::{Origin, Reason, Reject, Rejects};
use crate::state::KeyIndex;
use crate::{Inheritance, Result};

/// How many completed rows go in one chunk. Each may hold megabytes, and a column's text must stay under 2GiB.
const ROWS_PER_CHUNK: usize = 128;

/// The place of a chunk, among those of the batch and then those of stored rows, and a row's place in it.
type Place = (usize, usize);

/// A key's latest row so far.
enum Latest {
    Absent,
    Whole(Place),
    /// Where each column's value is.
    Completed(Vec<Place>),
}

impl Latest {
    fn place_of(&self, column: usize) -> Option<Place> {
        match self {
            Latest::Absent => None,
            Latest::Whole(place) => Some(*place),
            Latest::Completed(places) => Some(places[column]),
        }
    }
}

/// An incomplete row, and the number of the key that it inherits from.
struct Heir<'a> {
    row: usize,
    key: usize,
    inheritance: &'a Inheritance,
}

pub struct Inheriting<'a> {
    node: &'a Node,
    rejects: &'a Rejects,
    /// The source's columns. The last one marks the rows that delete their key.
    columns: &'a [Column],
    keys: Vec<usize>,
    /// The other columns, which the table keeps for each key.
    payload: Vec<usize>,
}

impl<'a> Inheriting<'a> {
    /// None unless the grouping is the table of a source with tombstones.
    pub fn new(setup: &Setup<'a>, plan: &weir_planner::Group) -> Option<Self> {
        let input = &setup.plan.nodes[setup.inputs[Port::FIRST].producer];
        if !matches!(&input.op, Op::Source(source) if source.tombstones) {
            return None;
        }
        Some(Inheriting {
            node: setup.node,
            rejects: &setup.env.rejects,
            columns: setup.columns(Port::FIRST),
            keys: plan.keyed.keys.clone(),
            payload: plan.aggregates.first()?.ranking()?.payload.clone(),
        })
    }

    /// A batch of whole rows that changes `table` as `batch` means to.
    pub fn complete(&self, batch: Batch, table: &KeyedDriver<AggregateGroups>) -> Result<Batch> {
        let inheritances = |chunk: &Chunk| chunk.source.as_ref().map_or(0, |(_, source)| source.inheritances().len());
        if batch.chunks.iter().all(|chunk| inheritances(chunk) == 0) {
            return Ok(batch);
        }
        let keys: Vec<Keys> = batch.chunks.iter().map(|chunk| Keys::of(&chunk.cells(&self.keys), chunk.rows)).collect();
        let mut wanted = KeyIndex::default();
        let heirs: Vec<Vec<Heir>> =
            batch.chunks.iter().zip(&keys).map(|(chunk, keys)| find_heirs(chunk, keys, &mut wanted)).collect();

        let mut chunks = batch.chunks.clone();
        let mut latest: Vec<Latest> = (0..wanted.len()).map(|_| Latest::Absent).collect();
        for (stored, numbers) in self.stored_rows(wanted.keys(), table)? {
            for (row, key) in numbers.into_iter().enumerate() {
                latest[key as usize] = Latest::Whole((chunks.len(), row));
            }
            chunks.push(stored);
        }

        let mut whole = Vec::new();
        for (place, (keys, heirs)) in keys.iter().zip(&heirs).enumerate() {
            let mut heirs = heirs.iter().peekable();
            let mut stays = BooleanBufferBuilder::new(keys.len());
            for row in 0..keys.len() {
                let heir = heirs.next_if(|heir| heir.row == row);
                let is_whole = !heir.is_some_and(|heir| self.settle(heir, place, &chunks, &mut latest));
                if is_whole && let Some(key) = wanted.find(keys, row) {
                    latest[key as usize] = Latest::Whole((place, row));
                }
                stays.append(is_whole);
            }
            whole.push(chunks[place].clone().filter(stays.finish())?);
        }
        whole.extend(self.completed_rows(&chunks, &latest)?);
        Ok(Batch::new(whole, batch.kind))
    }

    /// Completes or rejects a row of the chunk at `place`. Gives false if it does neither: the row stands as it is.
    fn settle(&self, heir: &Heir, place: usize, chunks: &[Chunk], latest: &mut [Latest]) -> bool {
        let (inherited, refusal) = match heir.inheritance {
            Inheritance::UnchangedColumns { columns, refusal, .. } => (columns.as_slice(), Some(refusal)),
            Inheritance::AmbiguousKey { column, unreadable, .. } => (slice::from_ref(column), unreadable.as_ref()),
        };
        let earlier = &latest[heir.key];
        let deleted = self.columns.len() - 1;
        let is_live = earlier.place_of(deleted).is_some_and(|(chunk, row)| {
            let flags = chunks[chunk].columns[deleted].as_boolean();
            flags.is_valid(row) && !flags.value(row)
        });
        if is_live {
            let mut places = vec![(place, heir.row); self.columns.len()];
            for column in inherited {
                places[*column] = earlier.place_of(*column).unwrap_or(places[*column]);
            }
            latest[heir.key] = Latest::Completed(places);
            return true;
        }
        let Some(message) = refusal.cloned() else { return false };
        let origin = Origin::of(&chunks[place], heir.row, self.node, self.columns);
        self.rejects.add(Reject { reason: Reason::Malformed, origin, message });
        true
    }

    /// The table's rows for `keys`, each chunk with the numbers of its keys. A key that it lacks gives nulls.
    fn stored_rows(&self, keys: &Keys, table: &KeyedDriver<AggregateGroups>) -> Result<Vec<(Chunk, Vec<u32>)>> {
        let (key_types, payload_types) = (types_at(self.columns, &self.keys), types_at(self.columns, &self.payload));
        let places = [self.keys.as_slice(), self.payload.as_slice()].concat();
        table.look_up(&Routed::all(keys), |shard, numbers, slots| {
            let mut columns = decode_rows(numbers.iter().map(|number| keys.get(*number as usize)), &key_types);
            let mut payloads = Builder::all(&payload_types, slots.len());
            shard.values.write(slots, &mut payloads);
            columns.extend(Builder::finish_all(payloads));
            (Chunk::sparse(self.columns.len(), &places, columns, numbers.len()), numbers.to_vec())
        })
    }

    /// The rows that have been completed, and that no later row has replaced.
    fn completed_rows(&self, chunks: &[Chunk], latest: &[Latest]) -> Result<Vec<Chunk>> {
        let rows: Vec<&Latest> = latest.iter().filter(|latest| matches!(latest, Latest::Completed(_))).collect();
        let mut completed = Vec::new();
        for rows in rows.chunks(ROWS_PER_CHUNK) {
            let mut columns = Vec::new();
            for column in 0..self.columns.len() {
                let arrays: Vec<&dyn Array> = chunks.iter().map(|chunk| chunk.columns[column].as_ref()).collect();
                let places: Vec<Place> = rows.iter().filter_map(|row| row.place_of(column)).collect();
                columns.push(interleave(&arrays, &places)?);
            }
            completed.push(Chunk::new(columns, rows.len()));
        }
        Ok(completed)
    }
}

/// The incomplete rows of a chunk whose own keys are `keys`. The keys that they inherit from are added to `wanted`.
fn find_heirs<'c>(chunk: &'c Chunk, keys: &Keys, wanted: &mut KeyIndex) -> Vec<Heir<'c>> {
    let Some((_, source)) = &chunk.source else { return Vec::new() };
    let (inheritances, mut heirs) = (source.inheritances(), Vec::new());
    for (row, locator) in chunk.locators().iter().enumerate() {
        let Ok(found) = inheritances.binary_search_by_key(locator, Inheritance::locator) else { continue };
        let inheritance = &inheritances[found];
        let (key, _) = match inheritance {
            Inheritance::UnchangedColumns { .. } => wanted.intern(keys, row),
            Inheritance::AmbiguousKey { literal, .. } => {
                let other: ArrayRef = Arc::new(StringArray::from(vec![literal.as_str()]));
                wanted.intern(&Keys::of(&[Cells::new(&other)], 1), 0)
            }
        };
        heirs.push(Heir { row, key: key as usize, inheritance });
    }
    heirs
}
