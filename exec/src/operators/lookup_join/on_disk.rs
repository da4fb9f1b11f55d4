//! A lookup that is too large for memory. Its rows are in RocksDB, and each chunk of input reads those that it needs.

use arrow::array::UInt32Array;
use arrow::compute::take;
use weir_planner::Type;

use crate::Result;
use crate::data::chunk::Chunk;
use crate::data::codec::{Records, decode_rows, encode_row};
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::operators::column_types_at;
use crate::operators::flat_map::{Expansion, FlatMapFunction, OutputIndexes};
use crate::state::sorter::Sorter;
use crate::state::{FrozenMultimap, SpillStore, ValueRange};

/// A decoded value takes at most about this much more memory than its encoded bytes.
const DECODED_OVERHEAD_BYTES: usize = 16;

pub(super) struct LookupOnDisk {
    /// The encoded columns that are appended to the input's rows, by key. The items of an [`Expansion`] are the numbers
    /// of its values, and the number after the last stands for nulls.
    rows: FrozenMultimap,
    is_left_join: bool,
    /// The indexes of the key's columns in the join's input.
    input_key: Vec<usize>,
    added_types: Vec<Type>,
}

impl LookupOnDisk {
    /// Encodes the rows of `chunk` for the sorter. Its first row is the lookup's row number `first_position`.
    pub(super) fn records(table_key: &[usize], added: &[usize], chunk: &Chunk, first_position: usize) -> Records {
        let key_cells = chunk.cells(table_key);
        let keys = Keys::encode(&key_cells, chunk.rows);
        let added_cells = chunk.cells(added);
        let mut records = Records::default();
        for row in (0..chunk.rows).filter(|row| key_cells.iter().all(|cells| !cells.is_null(*row))) {
            let write_value = |out: &mut Vec<u8>| encode_row(&added_cells, row, out);
            records
                .push(|out| FrozenMultimap::put_record(keys.get(row), (first_position + row) as i64, write_value, out));
        }
        records
    }

    /// Writes the [records](LookupOnDisk::records) in `sorter` to the unused database `spill`.
    pub(super) fn new(join: &weir_planner::physical::Join, sorter: Sorter, spill: SpillStore) -> Result<Self> {
        let columns = join.lookup.nodes.last().map_or(&[][..], |sink| &sink.columns);
        Ok(LookupOnDisk {
            rows: FrozenMultimap::build(sorter, spill)?,
            is_left_join: join.left,
            input_key: join.on.iter().map(|(input_column, _)| *input_column).collect(),
            added_types: column_types_at(columns, &join.added),
        })
    }

    pub(super) fn has_duplicate_keys(&self) -> bool {
        self.rows.key_count < self.rows.value_count
    }
}

impl FlatMapFunction for LookupOnDisk {
    fn expansions(&self, chunk: &Chunk) -> Result<Vec<Expansion>> {
        let keys = Keys::encode(&chunk.cells(&self.input_key), chunk.rows);
        let nulls = self.rows.value_count;
        let expansion = |ValueRange { numbers, max_length }| Expansion {
            items: if numbers.is_empty() { nulls..nulls + u32::from(self.is_left_join) } else { numbers },
            bytes_per_row: max_length + DECODED_OVERHEAD_BYTES * self.added_types.len(),
        };
        Ok(self.rows.find(&keys)?.into_iter().map(expansion).collect())
    }

    fn copied_columns(&self, chunk: &Chunk) -> Vec<Cells> {
        Cells::all(&chunk.columns)
    }

    fn build(&self, chunk: &Chunk, indexes: OutputIndexes) -> Result<Chunk> {
        let mut numbers = indexes.items.clone();
        numbers.retain(|number| *number < self.rows.value_count);
        numbers.sort_unstable();
        numbers.dedup();
        let columns = decode_rows(self.rows.values(&numbers)?.iter(), &self.added_types);

        let index_of = |item: &u32| numbers.binary_search(item).ok().map(|index| index as u32);
        let rows: UInt32Array = indexes.items.iter().map(index_of).collect();
        let added = columns.iter().map(|column| Ok(take(column, &rows, None)?));
        chunk.expand(indexes.input_rows, indexes.first_copy, added.collect::<Result<_>>()?)
    }
}
