//! Turns aggregate states into rows: a table's changes, its final rows, or windows in the order in which they close.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanBufferBuilder, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use weir_planner::{Aggregate, AggregateFunction, Column, Type};

use super::{Out, types};
use crate::Result;
use crate::aggregates::Accumulators;
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Reader, Records, decode_rows, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::data::prefetch::prefetch;
use crate::state::sorter::Sorter;

/// The rows that were written for one state.
pub type Written = Range<u32>;
pub const NOTHING: Written = 0..0;

/// The columns of a grouping's output.
pub struct Layout {
    keys: Vec<Type>,
    values: Vec<Type>,
    /// Whether a key has several rows, told apart by their ranks.
    is_ranked: bool,
}

impl Layout {
    pub fn new(output: &[Column], key_width: usize, aggregates: &[Aggregate]) -> Self {
        let is_ranked = aggregates.iter().any(|aggregate| matches!(aggregate.function, AggregateFunction::Top { .. }));
        Layout { keys: types(&output[..key_width]), values: types(&output[key_width..]), is_ranked }
    }

    #[inline(always)]
    fn row_key(&self, keys: &Records, key: usize, place: usize, out: &mut Vec<u8>) {
        keys.write(key, out);
        if self.is_ranked {
            put_int(place as i64, out);
        }
    }

    /// Gives out the rows of [`Changes::into_records`] in key order: as a log, or as a table's deletes.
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
                BatchKind::Expiry => {
                    chunk.with(Tag::RowKey, row_keys.into_array()).with_added(BooleanBuffer::new_unset(records.len()))
                }
                _ => chunk,
            }
        };
        sorter.drain_chunks(decode, |chunks| out(Batch::new(chunks, kind)))
    }
}

pub struct Changes<'a> {
    layout: &'a Layout,
    builders: Vec<Builder>,
    written: u32,
    keys: Records,
    /// For each key, its old rows and its new ones.
    pairs: Vec<(Written, Written)>,
}

impl<'a> Changes<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Changes {
            layout,
            builders: Builder::all(&layout.values, 0),
            written: 0,
            keys: Records::default(),
            pairs: Vec::new(),
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Changes::new(self.layout))
    }

    pub fn written(&self) -> usize {
        self.written as usize
    }

    pub fn write(&mut self, states: &Accumulators, slots: &[u32]) -> Vec<Written> {
        states.write(slots, &mut self.builders);
        let rows = |slot: &u32| {
            let start = self.written;
            self.written += if self.layout.is_ranked { states.rows(*slot) as u32 } else { 1 };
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
        let mut added = BooleanBufferBuilder::new(self.written as usize);
        for (key, (old, new)) in self.pairs.into_iter().enumerate() {
            for place in 0..old.len().max(new.len()) {
                let (old, new) = (old.clone().nth(place), new.clone().nth(place));
                if old
                    .zip(new)
                    .is_some_and(|(old, new)| cells.iter().all(|cells| cells.same(old as usize, cells, new as usize)))
                {
                    continue;
                }
                for (row, is_new) in [(old, false), (new, true)] {
                    let Some(row) = row else { continue };
                    order.push(row);
                    added.append(is_new);
                    keys.push(key as u32);
                    row_keys.push(|out| self.layout.row_key(&self.keys, key, place, out));
                }
            }
        }
        let (rows, added) = (order.len(), added.finish());
        let mut columns = decode_rows(keys.iter().map(|key| self.keys.onwards(*key as usize)), &self.layout.keys);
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
        Ok(if added.count_set_bits() == rows { chunk } else { chunk.with_added(added) })
    }

    /// The new rows, as bytes that sort by key and rank.
    pub fn into_records(self) -> Records {
        let cells = Cells::all(&Builder::finish_all(self.builders));
        let mut records = Records::with_capacity(self.written as usize, self.keys.bytes());
        for (key, (_, new)) in self.pairs.into_iter().enumerate() {
            for (place, row) in new.enumerate() {
                records.push(|out| {
                    self.layout.row_key(&self.keys, key, place, out);
                    encode_row(&cells, row as usize, out);
                });
            }
        }
        records
    }
}
