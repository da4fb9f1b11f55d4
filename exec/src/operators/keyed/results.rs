//! Turns accumulators into output rows: a table's changes, its final rows, or the rows of closed windows.
//!
//! An operator writes a key's rows before it changes the key's accumulators and again afterwards, and then records the
//! two as a change. Only rows that differ come out. A key has one row, except in a top-N, where it has one for each
//! rank.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use weir_planner::Type;
use weir_planner::physical::{Aggregate, AggregateFunction};

use crate::aggregates::Accumulators;
use crate::data::chunk::{Batch, BatchKind, ChangeKinds, Chunk, Tag};
use crate::data::codec::{Records, ValueReader, decode_rows, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::data::prefetch::prefetch;
use crate::operators::changes::NetChange;
use crate::operators::{OperatorSetup, OutputCollector, column_types};
use crate::state::sorter::Sorter;
use crate::{EarlyFilter, Result};

/// Sorted records lie scattered in memory, so decoding prefetches the record that is this far ahead.
const PREFETCH_DISTANCE: usize = 16;

/// The indexes, within a [`ResultRows`], of the rows that were written for one key.
pub(crate) type WrittenRows = Range<u32>;
pub(crate) const NO_ROWS: WrittenRows = 0..0;

/// The columns of an aggregation's output: first the key's, and then the aggregates'.
pub(crate) struct ResultSchema {
    key_types: Vec<Type>,
    value_types: Vec<Type>,
    /// Whether a key has several rows, told apart by their ranks.
    is_ranked: bool,
    /// A filter that the rows of closed windows reach next. Those that it would drop are not worth sorting.
    pub early_filter: Option<EarlyFilter>,
}

impl ResultSchema {
    /// The first `key_columns` columns of the node's output are the key.
    pub(crate) fn new(setup: &OperatorSetup, key_columns: usize, aggregates: &[Aggregate]) -> Self {
        let (keys, values) = setup.node.columns.split_at(key_columns);
        let early_filter = setup.filter_of_values(key_columns);
        let is_ranked = aggregates.iter().any(|aggregate| matches!(aggregate.function, AggregateFunction::Top { .. }));
        ResultSchema { key_types: column_types(keys), value_types: column_types(values), is_ranked, early_filter }
    }

    /// Of the rows that have these `values`, those that the early filter keeps. It is `None` if there is no such filter.
    fn rows_that_matter(&self, values: &[ArrayRef], rows: usize) -> Option<BooleanBuffer> {
        let filter = self.early_filter.as_ref()?;
        let key_columns = self.key_types.len();
        let indexes: Vec<usize> = (key_columns..key_columns + values.len()).collect();
        let chunk = Chunk::sparse(key_columns + values.len(), &indexes, values.to_vec(), rows);
        let matter = filter.rows_that_matter(&chunk.columns, rows);
        filter.count_dropped(rows - matter.count_set_bits());
        Some(matter)
    }

    /// Appends what identifies an output row: the key at `index` of `keys`, and in a top-N the row's rank.
    #[inline(always)]
    fn put_row_key(&self, keys: &Records, index: usize, rank: usize, out: &mut Vec<u8>) {
        keys.write(index, out);
        if self.is_ranked {
            put_int(rank as i64, out);
        }
    }

    /// Gives out, in key order, the rows that `sorter` has got from [`ResultRows::into_records`]. They are the rows
    /// of a log if `kind` is [`BatchKind::Rows`], retractions if it is [`BatchKind::Expiry`], and else a table's rows.
    pub(crate) fn emit_sorted(&self, sorter: Sorter, kind: BatchKind, out: OutputCollector) -> Result<()> {
        let decode = |records: &[&[u8]]| match kind {
            BatchKind::Rows => self.decode(records, false),
            BatchKind::Expiry => self.decode(records, true).with_change_kinds(ChangeKinds::retractions(records.len())),
            BatchKind::Snapshot | BatchKind::Dump => self.decode(records, true),
        };
        sorter.drain_chunks(decode, |chunks| out(Batch::new(chunks, kind)))
    }

    /// Makes a chunk of records like those of [`ResultRows::into_records`].
    pub(crate) fn decode(&self, records: &[&[u8]], with_row_keys: bool) -> Chunk {
        let mut keys = Builder::all(&self.key_types, records.len());
        let mut values = Builder::all(&self.value_types, records.len());
        let mut row_keys = Records::default();
        for (index, record) in records.iter().enumerate() {
            if let Some(later) = records.get(index + PREFETCH_DISTANCE) {
                prefetch(later.as_ptr());
            }
            let mut reader = ValueReader::new(record);
            reader.row(&mut keys);
            if self.is_ranked {
                let _rank = reader.int();
            }
            if with_row_keys {
                let row_key = &record[..record.len() - reader.remaining().len()];
                row_keys.push(|out| out.extend_from_slice(row_key));
            }
            reader.row(&mut values);
        }

        let mut builders = keys;
        builders.extend(values);
        let chunk = Chunk::new(Builder::finish_all(builders), records.len());
        if with_row_keys { chunk.with_tag(Tag::RowKey, row_keys.into_array()) } else { chunk }
    }
}

/// The rows that have been written from accumulators, and which of them are the old and the new rows of which key.
pub(crate) struct ResultRows {
    schema: Arc<ResultSchema>,
    /// The aggregates' columns of every row that has been written.
    builders: Vec<Builder>,
    row_count: u32,
    /// The key of each of `changes`.
    keys: Records,
    changes: Vec<OldAndNewRows>,
}

struct OldAndNewRows {
    old: WrittenRows,
    new: WrittenRows,
}

impl ResultRows {
    pub(crate) fn new(schema: &Arc<ResultSchema>) -> Self {
        ResultRows {
            schema: schema.clone(),
            builders: Builder::all(&schema.value_types, 0),
            row_count: 0,
            keys: Records::default(),
            changes: Vec::new(),
        }
    }

    /// Returns all that has been gathered, and starts again with nothing.
    pub(crate) fn take(&mut self) -> Self {
        let empty = ResultRows::new(&self.schema);
        std::mem::replace(self, empty)
    }

    /// How many rows have been written, old and new.
    pub(crate) fn row_count(&self) -> usize {
        self.row_count as usize
    }

    /// Writes the present result of each of `slots`, and returns where the rows of each are.
    pub(crate) fn write(&mut self, accumulators: &Accumulators, slots: &[u32]) -> Vec<WrittenRows> {
        accumulators.write(slots, &mut self.builders);
        let rows_of = |slot: &u32| {
            let start = self.row_count;
            self.row_count += if self.schema.is_ranked { accumulators.output_rows(*slot) as u32 } else { 1 };
            start..self.row_count
        };
        slots.iter().map(rows_of).collect()
    }

    /// Records that the key which `put_key` appends had the rows `old`, and now has the rows `new`.
    #[inline]
    pub(crate) fn add_change(&mut self, put_key: impl FnOnce(&mut Vec<u8>), old: WrittenRows, new: WrittenRows) {
        self.keys.push(put_key);
        self.changes.push(OldAndNewRows { old, new });
    }

    /// The changes to the table. The retraction of an old row comes just before the insert of the row that replaces it.
    pub(crate) fn into_chunk(self) -> Result<Chunk> {
        let schema = &*self.schema;
        let values = Builder::finish_all(self.builders);
        let cells = Cells::all(&values);
        let is_same =
            |old: &u32, new: &u32| cells.iter().all(|cells| cells.equal_at(*old as usize, cells, *new as usize));

        // Each of these gets an element for each output row.
        let max_rows = self.row_count as usize;
        let mut value_rows = Vec::with_capacity(max_rows);
        let mut key_rows = Vec::with_capacity(max_rows);
        let mut row_keys = Records::with_capacity(max_rows, max_rows * 16);
        let mut inserts = BooleanBufferBuilder::new(max_rows);
        // This gets the index of each key that has an output row. `key_rows` has indexes into it.
        let mut changed_keys = Vec::with_capacity(self.changes.len());
        for (key_index, OldAndNewRows { old, new }) in self.changes.into_iter().enumerate() {
            let rows_before = value_rows.len();
            for rank in 0..old.len().max(new.len()) {
                let net = NetChange { old: old.clone().nth(rank), new: new.clone().nth(rank) };
                net.emit(is_same, |kind, row| {
                    value_rows.push(row);
                    inserts.append(kind.is_insert());
                    key_rows.push(changed_keys.len() as u32);
                    row_keys.push(|out| schema.put_row_key(&self.keys, key_index, rank, out));
                });
            }
            if value_rows.len() > rows_before {
                changed_keys.push(key_index);
            }
        }

        let rows = value_rows.len();
        // A key is decoded once, however many rows it has.
        let keys = changed_keys.iter().map(|index| self.keys.get_with_tail(*index));
        let mut columns = Chunk::new(decode_rows(keys, &schema.key_types), changed_keys.len()).take(key_rows)?.columns;
        columns.extend(Chunk::new(values, self.row_count as usize).take(value_rows)?.columns);

        let chunk = Chunk::new(columns, rows).with_tag(Tag::RowKey, row_keys.into_array());
        let inserts = inserts.finish();
        if inserts.count_set_bits() == rows {
            return Ok(chunk);
        }
        Ok(chunk.with_change_kinds(ChangeKinds::from_inserts(Some(inserts))))
    }

    /// The new rows, as bytes that sort by key and rank.
    pub(crate) fn into_records(self) -> Records {
        let values = Builder::finish_all(self.builders);
        let matter = self.schema.rows_that_matter(&values, self.row_count as usize);
        let cells = Cells::all(&values);
        let mut records = match matter {
            Some(_) => Records::default(),
            None => Records::with_capacity(self.row_count as usize, self.keys.bytes()),
        };
        let matters = |(_, row): &(usize, u32)| matter.as_ref().is_none_or(|matter| matter.value(*row as usize));
        for (key_index, change) in self.changes.into_iter().enumerate() {
            for (rank, row) in change.new.enumerate().filter(matters) {
                records.push(|out| {
                    self.schema.put_row_key(&self.keys, key_index, rank, out);
                    encode_row(&cells, row as usize, out);
                });
            }
        }
        records
    }
}
