//! Nets the changes of a join's table, so that in each batch a row changes at most once and an update's two rows are
//! neighbours. Later nodes rely on that.
//!
//! A join that forgets rows cannot make its final table from what it still has. If that table is wanted, every row of it is
//! therefore kept here too.

use std::sync::Arc;

use weir_planner::Type;
use weir_planner::logical::StreamJoin;

use super::CHUNK_ROWS;
use crate::data::chunk::{Batch, BatchKind, Chunk, RowAddress, Tag, gather_rows};
use crate::data::codec::{Records, decode_rows, encode_row};
use crate::data::column::Cells;
use crate::data::keys::SHARDS;
use crate::operators::OperatorSetup;
use crate::operators::changes::NetChange;
use crate::state::{KeyIndex, KeyRange, OrderedTable, RowValue};
use crate::{Result, parallel};

/// The keys of the kept rows start with this. They share their table with pages, whose keys start with a small length.
const KEPT_ROW_PREFIX: u8 = 0xF0;

pub(super) struct TableChanges {
    /// Compact rows, in the order in which they were made.
    pending: Vec<Chunk>,
    pending_bytes: usize,
    max_pending_bytes: usize,
    are_changes_wanted: bool,
    pub kept: Option<KeptRows>,
}

impl TableChanges {
    /// `types` are those of a compact row.
    pub(super) fn new(setup: &OperatorSetup, plan: &StreamJoin, types: Vec<Type>, pages: Arc<OrderedTable>) -> Self {
        let demand = setup.node.demand;
        let kept = KeptRows { table: pages, types, max_chunk_bytes: setup.env.memory.batch };
        TableChanges {
            pending: Vec::new(),
            pending_bytes: 0,
            max_pending_bytes: setup.env.memory.batch,
            are_changes_wanted: demand.live,
            kept: (plan.forgets_rows() && demand.snapshot).then_some(kept),
        }
    }

    /// Returns whether so many changes are pending that they must be taken now.
    pub(super) fn add(&mut self, chunks: Vec<Chunk>) -> bool {
        if self.are_changes_wanted || self.kept.is_some() {
            let batch = Batch::new(chunks, BatchKind::Rows);
            let key_bytes =
                |chunk: &Chunk| chunk.row_keys().map_or(0, |keys| keys.value_data().len() + 32 * chunk.rows);
            self.pending_bytes += batch.bytes() + batch.chunks.iter().map(key_bytes).sum::<usize>();
            self.pending.extend(batch.chunks);
        }
        self.pending_bytes > self.max_pending_bytes
    }

    /// The net effect of the pending changes.
    pub(super) fn take(&mut self) -> Result<Vec<Chunk>> {
        self.pending_bytes = 0;
        let mut chunks = std::mem::take(&mut self.pending);
        if chunks.iter().any(|chunk| chunk.change_kinds().into_inserts(chunk.rows).count_set_bits() < chunk.rows) {
            chunks = net_by_row_key(chunks)?;
        }
        if let Some(kept) = &self.kept {
            let rows = chunks.iter().map(|chunk| chunk.rows).sum();
            parallel::map(chunks.iter().collect(), rows, |chunk| {
                kept.apply(chunk);
                Ok(())
            })?;
        }
        Ok(chunks)
    }
}

/// Every row of a table, by its row key.
#[derive(Clone)]
pub(super) struct KeptRows {
    table: Arc<OrderedTable>,
    /// The types of a compact row.
    types: Vec<Type>,
    max_chunk_bytes: usize,
}

impl KeptRows {
    fn apply(&self, changes: &Chunk) {
        let (row_keys, kinds, cells) =
            (changes.encoded_row_keys(), changes.change_kinds(), Cells::all(&changes.columns));
        let mut encoded = Vec::new();
        for (row, row_key) in row_keys.iter().enumerate() {
            encoded.clear();
            encode_row(&cells, row, &mut encoded);
            let key = [&[KEPT_ROW_PREFIX], row_key].concat();
            self.table
                .update(row_keys.shard(row), &key, |_| kinds.is_insert(row).then(|| RowValue::from_slice(&encoded)));
        }
    }

    /// Gives `emit` all the rows, in compact chunks.
    pub(super) fn read(&self, mut emit: impl FnMut(Chunk) -> Result<()>) -> Result<()> {
        let mut emit_rows = |row_keys: Records, rows: Records| {
            let chunk = Chunk::new(decode_rows(rows.iter(), &self.types), rows.len());
            emit(chunk.with_tag(Tag::RowKey, row_keys.into_array()))
        };
        let (mut row_keys, mut rows) = (Records::default(), Records::default());
        let mut outcome = Ok(());
        for shard in 0..SHARDS {
            self.table.for_each(KeyRange::with_prefix(shard, &[KEPT_ROW_PREFIX], &[]), |key, row| {
                row_keys.push(|out| out.extend_from_slice(&key[1..]));
                rows.push(|out| out.extend_from_slice(row));
                if outcome.is_ok() && (rows.len() == CHUNK_ROWS || rows.bytes() > self.max_chunk_bytes) {
                    outcome = emit_rows(std::mem::take(&mut row_keys), std::mem::take(&mut rows));
                }
                outcome.is_ok()
            });
        }
        outcome.and_then(|()| emit_rows(row_keys, rows))
    }
}

fn net_by_row_key(chunks: Vec<Chunk>) -> Result<Vec<Chunk>> {
    // Rows can be gathered only with the tags that all their chunks have.
    let with_kinds = |chunk: Chunk| {
        let kinds = chunk.change_kinds();
        chunk.with_change_kinds(kinds)
    };
    let chunks: Vec<Chunk> = chunks.into_iter().map(with_kinds).collect();
    let rows = chunks.iter().map(|chunk| chunk.rows).sum();
    let row_keys = parallel::map(chunks.iter().collect(), rows, |chunk: &Chunk| Ok(chunk.encoded_row_keys()))?;

    let mut distinct = KeyIndex::default();
    let mut changes: Vec<NetChange<RowAddress>> = Vec::new();
    for (index, (chunk, row_keys)) in chunks.iter().zip(&row_keys).enumerate() {
        let mut numbers = Vec::new();
        distinct.intern_all(row_keys, 0..chunk.rows as u32, &mut numbers, &mut Vec::new());
        changes.resize_with(distinct.len(), NetChange::default);
        let kinds = chunk.change_kinds();
        for (row, number) in numbers.into_iter().enumerate() {
            changes[number as usize].apply(kinds.kind(row), (index, row));
        }
    }

    let cells: Vec<Vec<Cells>> = chunks.iter().map(|chunk| Cells::all(&chunk.columns)).collect();
    let is_same = |old: &RowAddress, new: &RowAddress| {
        cells[old.0].iter().zip(&cells[new.0]).all(|(of_old, of_new)| of_old.equal_at(old.1, of_new, new.1))
    };
    let netted =
        parallel::map(changes.chunks_mut(CHUNK_ROWS).collect(), rows, |changes: &mut [NetChange<RowAddress>]| {
            let mut addresses = Vec::new();
            for change in changes {
                std::mem::take(change).emit(is_same, |_, address| addresses.push(address));
            }
            (!addresses.is_empty()).then(|| gather_rows(&chunks, &addresses)).transpose()
        })?;
    Ok(netted.into_iter().flatten().collect())
}
