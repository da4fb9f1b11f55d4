//! Turns aggregate states into rows: a table's changes, its final rows, or windows in the order in which they close.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, UInt32Array};
use arrow::compute::take;
use weir_planner::{Aggregate, AggregateFunction, Column, Type};

use crate::Result;
use crate::aggregates::Accumulators;
use crate::data::chunk::{Batch, BatchKind, ChangeKinds, Chunk, Tag};
use crate::data::codec::{Reader, Records, decode_rows, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::data::prefetch::prefetch;
use crate::operators::changes::NetChange;
use crate::operators::{Out, types};
use crate::state::sorter::Sorter;

/// The rows that were written for one state.
pub type Written = Range<u32>;
pub const NOTHING: Written = 0..0;

/// The columns of a grouping's output.
pub struct ResultSchema {
    keys: Vec<Type>,
    values: Vec<Type>,
    /// Whether a key has several rows, told apart by their ranks.
    is_ranked: bool,
}

impl ResultSchema {
    pub fn new(output: &[Column], key_width: usize, aggregates: &[Aggregate]) -> Self {
        let is_ranked = aggregates.iter().any(|aggregate| matches!(aggregate.function, AggregateFunction::Top { .. }));
        ResultSchema { keys: types(&output[..key_width]), values: types(&output[key_width..]), is_ranked }
    }

    #[inline(always)]
    fn row_key(&self, keys: &Records, key: usize, place: usize, out: &mut Vec<u8>) {
        keys.write(key, out);
        if self.is_ranked {
            put_int(place as i64, out);
        }
    }

    /// Gives out the rows of [`ResultRows::into_records`] in key order: as a log, or as a table's deletes.
    pub fn drain(&self, sorter: Sorter, kind: BatchKind, out: Out) -> Result<()> {
        let decode = |records: &[&[u8]]| {
            let (mut keys, mut values) =
                (Builder::all(&self.keys, records.len()), Builder::all(&self.values, records.len()));
            let mut row_keys = Records::default();
            for (place, record) in records.iter().enumerate() {
                records.get(place + 16).into_iter().for_each(|later| prefetch(later.as_ptr()));
                let mut reader = Reader(record);
                reader.row(&mut keys);
                if self.is_ranked {
                    reader.int();
                }
                if kind == BatchKind::Expiry {
                    row_keys.push(|key| key.extend_from_slice(&record[..record.len() - reader.0.len()]));
                }
                reader.row(&mut values);
            }
            keys.extend(values);
            let chunk = Chunk::new(Builder::finish_all(keys), records.len());
            match kind {
                BatchKind::Expiry => chunk
                    .with(Tag::RowKey, row_keys.into_array())
                    .with_change_kinds(ChangeKinds::retractions(records.len())),
                _ => chunk,
            }
        };
        sorter.drain_chunks(decode, |chunks| out(Batch::new(chunks, kind)))
    }
}

/// The rows that have been written from accumulators, and which of them are the old and the new rows of which key.
pub struct ResultRows {
    schema: Arc<ResultSchema>,
    builders: Vec<Builder>,
    written: u32,
    keys: Records,
    /// For each key, its old rows and its new ones.
    pairs: Vec<(Written, Written)>,
}

impl ResultRows {
    pub fn new(schema: &Arc<ResultSchema>) -> Self {
        ResultRows {
            schema: schema.clone(),
            builders: Builder::all(&schema.values, 0),
            written: 0,
            keys: Records::default(),
            pairs: Vec::new(),
        }
    }

    pub fn take(&mut self) -> Self {
        let empty = ResultRows::new(&self.schema);
        std::mem::replace(self, empty)
    }

    pub fn written(&self) -> usize {
        self.written as usize
    }

    pub fn write(&mut self, states: &Accumulators, slots: &[u32]) -> Vec<Written> {
        states.write(slots, &mut self.builders);
        let rows = |slot: &u32| {
            let start = self.written;
            self.written += if self.schema.is_ranked { states.rows(*slot) as u32 } else { 1 };
            start..self.written
        };
        slots.iter().map(rows).collect()
    }

    #[inline]
    pub fn pair(&mut self, key: impl FnOnce(&mut Vec<u8>), old: Written, new: Written) {
        self.keys.push(key);
        self.pairs.push((old, new));
    }

    /// The rows that differ, each old one just before the new one that takes its place.
    pub fn into_chunk(self) -> Result<Chunk> {
        let values = Builder::finish_all(self.builders);
        let cells = Cells::all(&values);
        let most = self.written as usize;
        let (mut order, mut keys) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let mut row_keys = Records::with_capacity(most, most * 8);
        let mut inserts = BooleanBufferBuilder::new(self.written as usize);
        let schema = &*self.schema;
        let is_same = |old: &u32, new: &u32| cells.iter().all(|cells| cells.same(*old as usize, cells, *new as usize));
        for (key, (old, new)) in self.pairs.into_iter().enumerate() {
            for rank in 0..old.len().max(new.len()) {
                let net = NetChange { old: old.clone().nth(rank), new: new.clone().nth(rank) };
                net.emit(is_same, |kind, row| {
                    order.push(row);
                    inserts.append(kind.is_insert());
                    keys.push(key as u32);
                    row_keys.push(|out| schema.row_key(&self.keys, key, rank, out));
                });
            }
        }
        let (rows, inserts) = (order.len(), inserts.finish());
        let mut columns = decode_rows(keys.iter().map(|key| self.keys.onwards(*key as usize)), &self.schema.keys);
        if order.iter().copied().eq(0..self.written) {
            columns.extend(values);
        } else {
            let order = UInt32Array::from(order);
            columns.extend(
                values
                    .iter()
                    .map(|column| take(column, &order, None))
                    .collect::<std::result::Result<Vec<ArrayRef>, _>>()?,
            );
        }
        let chunk = Chunk::new(columns, rows).with(Tag::RowKey, row_keys.into_array());
        if inserts.count_set_bits() == rows {
            return Ok(chunk);
        }
        Ok(chunk.with_change_kinds(ChangeKinds::from_inserts(Some(inserts))))
    }

    /// The new rows, as bytes that sort by key and rank.
    pub fn into_records(self) -> Records {
        let cells = Cells::all(&Builder::finish_all(self.builders));
        let mut records = Records::with_capacity(self.written as usize, self.keys.bytes());
        for (key, (_, new)) in self.pairs.into_iter().enumerate() {
            for (place, row) in new.enumerate() {
                records.push(|out| {
                    self.schema.row_key(&self.keys, key, place, out);
                    encode_row(&cells, row as usize, out);
                });
            }
        }
        records
    }
}
