//! The rows of an aggregation's input table, in the order in which each ranking aggregate ranks them within a group.
//!
//! A row's key here is its group's key, the index of the aggregate, and then the row as that aggregate buffers it. So a
//! group's next best rows are one range. The index has either all the rows of the table or none.

use std::sync::Arc;

use weir_planner::physical::Aggregate;

use crate::aggregates::{Accumulators, KernelInputs, SequenceNumbers, write_ranked_row};
use crate::data::chunk::Chunk;
use crate::data::codec::put_int;
use crate::data::keys::{Keys, SHARDS};
use crate::operators::keyed::{Routed, route_chunks};
use crate::state::{KeyRange, OrderedTable};
use crate::{Result, parallel};

pub(super) struct RankIndex {
    table: Arc<OrderedTable>,
    aggregates: Vec<Aggregate>,
    /// The keys before this one belong to windows that have been removed.
    first_open_key: Vec<u8>,
}

/// The rows of one chunk, with the key of each row's group.
struct GroupedRows {
    inputs: KernelInputs,
    group_keys: Keys,
}

impl RankIndex {
    pub(super) fn new(table: Arc<OrderedTable>, aggregates: &[Aggregate]) -> Self {
        RankIndex { table, aggregates: aggregates.to_vec(), first_open_key: Vec::new() }
    }

    pub(super) fn len(&self) -> u64 {
        self.table.len()
    }

    pub(super) fn clear(&self) {
        self.table.clear();
    }

    fn inputs(&self, chunk: &Chunk) -> KernelInputs {
        // A table's row keys break its ties, so the sequence numbers are not read.
        KernelInputs::new(&self.aggregates, chunk, SequenceNumbers::StartingAt(0))
    }

    /// Applies a batch of the table's changes. A group's key is made of the columns at `group_key_columns`.
    pub(super) fn update(&self, chunks: &[Chunk], group_key_columns: &[usize]) -> Result<()> {
        let routed = route_chunks(chunks, |chunk| {
            let group_keys = Keys::encode(&chunk.cells(group_key_columns), chunk.rows);
            Ok(Routed::all(&group_keys).with_input(GroupedRows { inputs: self.inputs(chunk), group_keys }))
        })?;
        parallel::map((0..SHARDS).collect(), chunks.iter().map(|chunk| chunk.rows).sum(), |shard| {
            for routed in &routed {
                let rows = routed.rows(shard).iter().map(|row| *row as usize);
                self.apply(&routed.input.inputs, &routed.input.group_keys, rows);
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Adds the rows of `chunk`, whose groups have these keys.
    pub(super) fn insert_all(&self, chunk: &Chunk, group_keys: &Keys) {
        self.apply(&self.inputs(chunk), group_keys, 0..chunk.rows);
    }

    /// Inserts or retracts each of `rows`, in order.
    fn apply(&self, inputs: &KernelInputs, group_keys: &Keys, rows: impl Iterator<Item = usize>) {
        let mut key = Vec::new();
        for row in rows {
            for (aggregate, input) in inputs.iter().enumerate().filter(|(_, it)| it.is_ranked && !it.skips(row)) {
                key.clear();
                group_keys.write(row, &mut key);
                put_int(aggregate as i64, &mut key);
                write_ranked_row(input, row, &mut key);
                if input.change_kinds.is_insert(row) {
                    self.table.insert(group_keys.shard(row), &key, &[]);
                } else {
                    self.table.remove(group_keys.shard(row), &key);
                }
            }
        }
    }

    /// Refills the group at `slot` of `accumulators`, whose key belongs to `shard`.
    pub(super) fn refill(&self, accumulators: &mut Accumulators, slot: u32, shard: usize, group_key: &[u8]) {
        accumulators.refill(slot, |aggregate, from, visit| {
            let mut prefix = group_key.to_vec();
            put_int(aggregate as i64, &mut prefix);
            self.table.for_each(KeyRange::with_prefix(shard, &prefix, from), |key, _| visit(&key[prefix.len()..]));
        });
    }

    /// Removes the rows of the windows that end by `until`. A group's key must start with its window's end.
    pub(super) fn remove_windows(&mut self, until: i64) {
        let mut end = Vec::new();
        put_int(until.saturating_add(1), &mut end);
        if self.len() > 0 {
            for shard in 0..SHARDS {
                self.table.drain(KeyRange { shard, from: self.first_open_key.clone(), end: end.clone() }, |_, _| {});
            }
        }
        self.first_open_key = end;
    }
}
