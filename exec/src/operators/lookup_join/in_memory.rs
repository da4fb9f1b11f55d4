//! A lookup's rows as columns in memory, with a hash index.

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};

use crate::Result;
use crate::data::chunk::Chunk;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::operators::flat_map::{Expansion, FlatMapFunction, OutputIndexes};
use crate::state::KeyIndex;

/// About how much memory a row takes beside its columns and a copy of its key, while the index is built.
pub(super) const INDEX_BYTES_PER_ROW: usize = 80;

pub(super) struct LookupInMemory {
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
}

impl LookupInMemory {
    /// Indexes the `chunks` that the lookup's plan has given.
    pub(super) fn new(join: &weir_planner::physical::Join, chunks: Vec<Chunk>) -> Result<Self> {
        let chunk = concatenate(join, chunks)?;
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

        Ok(LookupInMemory {
            index,
            rows_by_key,
            matches,
            no_match,
            input_key,
            added_columns: join.added.iter().map(|column| chunk.columns[*column].clone()).collect(),
        })
    }

    /// Whether a row can have more than one match.
    pub(super) fn has_duplicate_keys(&self) -> bool {
        self.matches.len() < self.rows_by_key.len()
    }

    pub(super) fn bytes(&self) -> usize {
        let column_bytes: usize = self.added_columns.iter().map(|column| column.get_array_memory_size()).sum();
        let index_bytes = self.index.bytes() + self.rows_by_key.capacity() * size_of::<u32>();
        column_bytes + index_bytes + self.matches.capacity() * size_of::<Expansion>()
    }
}

impl FlatMapFunction for LookupInMemory {
    fn expansions(&self, chunk: &Chunk) -> Result<Vec<Expansion>> {
        let keys = Keys::encode(&chunk.cells(&self.input_key), chunk.rows);
        let matches_of =
            |row: usize| self.index.find(&keys, row).map_or(&self.no_match, |key| &self.matches[key as usize]);
        Ok((0..chunk.rows).map(matches_of).cloned().collect())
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

fn concatenate(join: &weir_planner::physical::Join, chunks: Vec<Chunk>) -> Result<Chunk> {
    let mut columns = Vec::new();
    if let Some(sink) = join.lookup.nodes.last() {
        for (index, column) in sink.columns.iter().enumerate() {
            // Arrow needs at least one array to concatenate, and the plan may have given no rows.
            let empty = new_empty_array(&column.ty.arrow());
            let arrays: Vec<&dyn Array> = chunks.iter().map(|chunk| &*chunk.columns[index]).chain([&*empty]).collect();
            columns.push(concat(&arrays)?);
        }
    }
    let rows = columns.first().map_or(0, |column| column.len());
    Ok(Chunk::new(columns, rows))
}
