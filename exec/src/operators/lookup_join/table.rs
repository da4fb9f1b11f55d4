//! The build side of a lookup join: a bounded stream that is run to its end, and held in memory with a hash index.
//!
//! A key's matches come in the order in which they were read. A key that has a null in it matches nothing.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use xxhash_rust::xxh3::Xxh3;

use crate::data::chunk::Chunk;
use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::operators::Environment;
use crate::operators::flat_map::{Expansion, FlatMapFunction, OutputIndexes};
use crate::parallel::lock;
use crate::rejects::{Reject, Rejects};
use crate::state::{KeyIndex, SpillStore, StateStore};
use crate::{Error, Result, RowSink, Rows};

pub(crate) struct LookupTable {
    index: KeyIndex,
    /// The indexes of the table's rows, grouped by key. The items of an [`Expansion`] are indexes into this.
    rows_by_key: Vec<u32>,
    /// The matches of each key, by the number that `index` gives it.
    matches: Vec<Expansion>,
    /// What a row without a match makes. In an inner join it has no item. In a left join it has one, which lies past
    /// the end of `rows_by_key` and so stands for nulls.
    no_match: Expansion,
    /// The indexes of the key's columns in the join's input.
    input_key: Vec<usize>,
    /// The table's columns that are appended to the input's rows.
    added_columns: Vec<ArrayRef>,
    /// A hash of all that was read, the rejected rows included.
    pub fingerprint: u64,
    /// The rows that were rejected while the table was loaded, until they are reported.
    rejects: Vec<Reject>,
}

impl LookupTable {
    pub(crate) fn load(join: &weir_planner::Join, node_name: &str, env: &Environment) -> Result<LookupTable> {
        let LookupOutput { chunk, rejects } = run_lookup_plan(join, node_name, env)?;
        let (input_key, table_key): (Vec<usize>, Vec<usize>) = join.on.iter().copied().unzip();

        let key_cells = chunk.cells(&table_key);
        let has_key = |row: &u32| key_cells.iter().all(|cells| !cells.is_null(*row as usize));
        let mut rows_by_key: Vec<u32> = (0..chunk.rows as u32).filter(has_key).collect();
        let mut index = KeyIndex::default();
        let mut key_numbers = Vec::new();
        let keys = Keys::encode(&key_cells, chunk.rows);
        index.intern_all(&keys, rows_by_key.iter().copied(), &mut key_numbers, &mut Vec::new());
        drop(keys);

        let mut keys_and_rows: Vec<(u32, u32)> = key_numbers.into_iter().zip(rows_by_key.drain(..)).collect();
        keys_and_rows.sort_unstable();

        let added_cells = chunk.cells(&join.added);
        let added_bytes = |row: usize| added_cells.iter().map(|cells| cells.bytes(row..row + 1)).sum::<usize>();
        let mut matches = Vec::new();
        for same_key in keys_and_rows.chunk_by(|(key, _), (next_key, _)| key == next_key) {
            let start = rows_by_key.len() as u32;
            rows_by_key.extend(same_key.iter().map(|(_, row)| *row));
            let bytes_per_row = same_key.iter().map(|(_, row)| added_bytes(*row as usize)).max().unwrap_or(0);
            matches.push(Expansion { items: start..rows_by_key.len() as u32, bytes_per_row });
        }
        let end = rows_by_key.len() as u32;
        let no_match = Expansion { items: end..end + u32::from(join.left), bytes_per_row: 8 * join.added.len() };

        Ok(LookupTable {
            index,
            rows_by_key,
            matches,
            no_match,
            input_key,
            added_columns: join.added.iter().map(|column| chunk.columns[*column].clone()).collect(),
            fingerprint: fingerprint_of(&chunk, &rejects),
            rejects,
        })
    }

    /// Whether a row can have more than one match.
    pub(crate) fn has_duplicate_keys(&self) -> bool {
        self.matches.len() < self.rows_by_key.len()
    }

    /// Adds the table's rejected rows to the run's `rejects`, unless the table that was loaded before this one had the
    /// same contents, and so has reported them.
    pub(crate) fn report_rejects(&mut self, previous_fingerprint: Option<u64>, rejects: &Rejects) {
        let own_rejects = std::mem::take(&mut self.rejects);
        if previous_fingerprint != Some(self.fingerprint) {
            for reject in own_rejects {
                rejects.add(reject);
            }
        }
    }
}

impl FlatMapFunction for LookupTable {
    fn expansions(&self, chunk: &Chunk) -> Vec<Expansion> {
        let keys = Keys::encode(&chunk.cells(&self.input_key), chunk.rows);
        let matches_of =
            |row: usize| self.index.find(&keys, row).map_or(&self.no_match, |key| &self.matches[key as usize]);
        (0..chunk.rows).map(matches_of).cloned().collect()
    }

    fn copied_columns(&self, chunk: &Chunk) -> Vec<Cells> {
        Cells::all(&chunk.columns)
    }

    fn build(&self, chunk: &Chunk, indexes: OutputIndexes) -> Result<Chunk> {
        let table_rows: UInt32Array =
            indexes.items.iter().map(|item| self.rows_by_key.get(*item as usize).copied()).collect();
        let added = self.added_columns.iter().map(|column| Ok(take(column, &table_rows, None)?));
        chunk.expand(indexes.input_rows, indexes.first_copy, added.collect::<Result<_>>()?)
    }
}

fn fingerprint_of(chunk: &Chunk, rejects: &[Reject]) -> u64 {
    let cells = Cells::all(&chunk.columns);
    let mut hasher = Xxh3::new();
    let mut bytes = Vec::new();
    for row in 0..chunk.rows {
        bytes.clear();
        encode_row(&cells, row, &mut bytes);
        hasher.update(&bytes);
    }
    for reject in rejects {
        hasher.update(reject.origin.describe().raw.as_bytes());
    }
    hasher.digest()
}

/// All the rows that a lookup's plan gave, and those that it rejected.
struct LookupOutput {
    chunk: Chunk,
    rejects: Vec<Reject>,
}

/// Runs the lookup's plan with a store and rejects of its own, and without checkpoints.
fn run_lookup_plan(join: &weir_planner::Join, node_name: &str, outer: &Environment) -> Result<LookupOutput> {
    let store = StateStore::new(outer.memory.state / 2, SpillStore::new(None, outer.memory.spill / 2));
    let env = Environment { store, rejects: Rejects::new(outer.rejects.is_read), has_checkpoints: false, ..*outer };
    let collected = Arc::default();
    let collector = LookupCollector {
        chunks: Arc::clone(&collected),
        bytes_left: outer.memory.lookup,
        node_name: node_name.into(),
    };
    (env.run_bounded_plan)(&join.lookup, &env, Box::new(collector))?;
    let rejects = env.rejects.take();
    // The plan's state is freed before its rows are copied.
    drop(env);

    let chunks = std::mem::take(&mut *lock(&collected));
    let mut columns = Vec::new();
    if let Some(sink) = join.lookup.nodes.last() {
        for (index, column) in sink.columns.iter().enumerate() {
            // Arrow needs at least one array to concatenate, and the plan may have given no rows.
            let empty = new_empty_array(&column.ty.arrow());
            let arrays: Vec<&dyn Array> = chunks.iter().map(|chunk| &*chunk[index]).chain([&*empty]).collect();
            columns.push(concat(&arrays)?);
        }
    }
    let rows = columns.first().map_or(0, |column| column.len());
    Ok(LookupOutput { chunk: Chunk::new(columns, rows), rejects })
}

/// The sink of a lookup's plan. It keeps every row, and fails once they outgrow the lookup's share of memory.
struct LookupCollector {
    /// The columns of each chunk that was written.
    chunks: Arc<Mutex<Vec<Vec<ArrayRef>>>>,
    bytes_left: usize,
    node_name: String,
}

impl RowSink for LookupCollector {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        let columns = rows.iter().flat_map(|rows| &rows.columns);
        let bytes: usize =
            columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0) + 8 * column.len()).sum();
        // While the chunks are concatenated, every row is in memory twice.
        self.bytes_left = self.bytes_left.checked_sub(bytes * 2).ok_or_else(|| {
            let hint = "`select` only the columns that you need in the stream that is looked up, or raise `memory`";
            Error::outside(format!("the lookup of {} takes more than half of `memory`", self.node_name), hint)
        })?;
        lock(&self.chunks).extend(rows.iter().map(|rows| rows.columns.clone()));
        Ok(())
    }
}
