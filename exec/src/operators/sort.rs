//! The `sort` operator: it holds a log's rows until the log ends, and then gives them in order.
//!
//! A row's *sort key* is its terms and then its sequence number, so equal rows keep their arrival order. A *record* is
//! that key with the row's encoded columns. The records wait in a sorter, or in an ordered table if they must outlast a
//! crash.

use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::UInt32Array;
use serde_json::Value as Json;
use weir_planner::physical::Sort;
use weir_planner::{Lifetime, Type};

use super::keyed::Exchange;
use super::{
    AFTER_ALL_ROWS, Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress, column_types,
};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Records, decode_rows, encode_row, put_int, put_keyed, put_sort_term, split_keyed};
use crate::data::column::Cells;
use crate::nodes::{PerPort, Port};
use crate::state::sorter::{Sorter, SorterFeed};
use crate::state::{KeyRange, OrderedTable};
use crate::{Result, StageStats, parallel};

/// The stored rows are spread over this many shards, so that several workers can store them. This is part of the stored
/// format.
const USED_SHARDS: usize = 16;
/// If a `limit` wants at most this many rows, their sort keys are kept in memory, and worse rows are dropped at once.
const MAX_TRACKED_KEYS: u64 = 100_000;

pub(crate) struct SortOperator<'a> {
    plan: &'a Sort,
    types: Vec<Type>,
    stored: Arc<OrderedTable>,
    /// Whether rows go to `stored`, and not straight to `sorter`.
    is_durable: bool,
    sorter: Sorter,
    /// The least sort keys of this run, as many as are wanted. It stays empty unless those are few.
    best_keys: BinaryHeap<Vec<u8>>,
    /// Only numbers the rows and keeps the statistics.
    exchange: Exchange,
}

impl<'a> SortOperator<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a Sort) -> Result<Self> {
        Ok(SortOperator {
            plan,
            types: column_types(setup.columns(Port::FIRST)),
            stored: setup.ordered(0),
            is_durable: setup.env.has_checkpoints,
            sorter: Sorter::new(&setup.env.store),
            best_keys: BinaryHeap::new(),
            exchange: setup.exchange(Port::FIRST, Vec::new(), Lifetime::Forever)?,
        })
    }

    fn tracked_keys(&self) -> Option<usize> {
        self.plan.wanted_rows.filter(|rows| *rows <= MAX_TRACKED_KEYS).map(|rows| rows as usize)
    }

    /// Gives a record for each row of `chunk` that may be wanted.
    fn encode(&self, chunk: &Chunk, first_sequence_number: i64) -> Records {
        let cutoff = self.best_keys.peek().filter(|_| Some(self.best_keys.len()) == self.tracked_keys());
        let cells = Cells::all(&chunk.columns);
        let mut records = Records::default();
        let mut key = Vec::new();
        for row in 0..chunk.rows {
            key.clear();
            for (column, ascending) in &self.plan.terms {
                put_sort_term(&cells[*column], row, *ascending, &mut key);
            }
            put_int(first_sequence_number + row as i64, &mut key);
            if cutoff.is_none_or(|cutoff| key < *cutoff) {
                records.push(|out| put_keyed(&key, |out| encode_row(&cells, row, out), out));
            }
        }
        records
    }

    /// Keeps those of `records` that are among the `wanted` best so far.
    fn keep_best(&mut self, records: &Records, wanted: usize) -> Records {
        let mut kept = Records::default();
        for record in records.iter() {
            let (key, _) = split_keyed(record);
            if self.best_keys.len() < wanted || self.best_keys.peek().is_some_and(|worst| key < worst.as_slice()) {
                self.best_keys.push(key.to_vec());
                kept.push(|out| out.extend_from_slice(record));
            }
            if self.best_keys.len() > wanted {
                self.best_keys.pop();
            }
        }
        kept
    }

    fn hold(&self, shard: usize, records: Records) -> Result<()> {
        if !self.is_durable {
            return self.sorter.add(records);
        }
        for (key, row) in records.iter().map(split_keyed) {
            self.stored.insert(shard % USED_SHARDS, key, row);
        }
        Ok(())
    }

    fn move_stored_rows_to_sorter(&self) -> Result<()> {
        parallel::map((0..USED_SHARDS).collect(), self.stored.len() as usize, |shard| {
            let mut records = SorterFeed::new(&self.sorter);
            // A sort key starts with a 0, or with a 1 for a null.
            self.stored.drain(KeyRange { shard, from: Vec::new(), end: vec![2] }, |key, row| {
                records.push(|out| put_keyed(key, |out| out.extend_from_slice(row), out));
            });
            records.finish()
        })?;
        Ok(())
    }
}

impl Operator for SortOperator<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, _: OutputCollector) -> Result<()> {
        let rows = batch.rows();
        let numbered = batch.chunks.into_iter().map(|chunk| (self.exchange.number_rows(chunk.rows), chunk)).collect();
        let mut records = parallel::map(numbered, rows, |(first, chunk)| Ok(self.encode(&chunk, first)))?;
        if let Some(wanted) = self.tracked_keys() {
            records = records.iter().map(|records| self.keep_best(records, wanted)).collect();
        }
        parallel::map(records.into_iter().enumerate().collect(), rows, |(shard, records)| self.hold(shard, records))?;
        Ok(())
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: OutputCollector) -> Result<Progress> {
        let input = inputs[Port::FIRST];
        if input.ended {
            self.move_stored_rows_to_sorter()?;
            let types = &self.types;
            let decode = |records: &[&[u8]]| {
                let columns = decode_rows(records.iter().map(|record| split_keyed(record).1), types);
                let ordinals = UInt32Array::from_value(AFTER_ALL_ROWS, records.len());
                Chunk::new(columns, records.len()).with_tag(Tag::Ordinal, ordinals)
            };
            self.sorter.take().drain_chunks(decode, |chunks| out(Batch::new(chunks, BatchKind::Rows)))?;
        }
        Ok(Progress { ended: input.ended, ..Progress::default() })
    }
}

impl Checkpointed for SortOperator<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for SortOperator<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.stored.len()))
    }
}
