//! Pairs each key's old row with its new one, for a sink that must be told both, such as one that writes Debezium.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use weir_planner::Type;

use super::change_builder::ChangeBuilder;
use crate::data::chunk::Chunk;
use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::operators::{Setup, lifetime, types};
use crate::skew::{Routed, in_tasks};
use crate::state::{Found, PerKey, Shard, Table};
use crate::{Result, parallel};

/// By the sink's key: the row that the sink was last sent, and the present one.
type OldAndNew = PerKey<(Option<Vec<u8>>, Option<Vec<u8>>)>;

/// The keys that have changed since the sink was last written to.
pub struct PendingUpdates<'a> {
    table: Arc<Table<OldAndNew>>,
    key: &'a [usize],
    types: Vec<Type>,
}

impl<'a> PendingUpdates<'a> {
    pub fn new(setup: &Setup<'a>, key: &'a [usize]) -> Self {
        PendingUpdates { table: setup.scratch_table(&OldAndNew::default()), key, types: types(setup.input()) }
    }

    /// Takes net changes with their old rows: for each key at most one delete and one upsert, in either order.
    pub fn add(&self, chunks: Vec<Chunk>) -> Result<()> {
        let (mut deletes, mut upserts) = (Vec::new(), Vec::new());
        for chunk in chunks {
            let added = chunk.added();
            let is_added = BooleanBuffer::collect_bool(chunk.rows, |row| added.get(row));
            deletes.push(chunk.clone().filter(!&is_added)?);
            upserts.push(chunk.filter(is_added)?);
        }
        self.record(deletes, false)?;
        self.record(upserts, true)
    }

    fn record(&self, chunks: Vec<Chunk>, are_added: bool) -> Result<()> {
        let rows = chunks.iter().map(|chunk| chunk.rows).sum();
        let parts = parallel::map(chunks, rows, |chunk| {
            Ok((Routed::all(Keys::of(&chunk.cells(self.key), chunk.rows)), Cells::all(&chunk.columns)))
        })?;
        let record = |index: usize, shard: &mut Shard<OldAndNew>| {
            for (routed, cells) in &parts {
                let mut found = Found::default();
                shard.find(routed.keys(index), &mut found)?;
                for (row, slot) in routed.rows(index).iter().zip(found.slots) {
                    let mut bytes = Vec::new();
                    encode_row(cells, *row as usize, &mut bytes);
                    shard.values.update(slot, |(old, new)| {
                        if are_added {
                            *new = Some(bytes);
                        } else if new.take().is_none() {
                            // This is the key's first change, so the sink has the row that it deletes.
                            *old = Some(bytes);
                        }
                    });
                    lifetime::mark_for_clearing(shard, slot);
                }
            }
            Ok(())
        };
        let each = |shards: &[usize]| {
            shards.iter().try_for_each(|index| self.table.with(*index, |shard| record(*index, shard)))
        };
        in_tasks(parts.iter().map(|part| &part.0), each).map(drop)
    }

    pub fn drain(&self, take: impl FnMut(Vec<Chunk>) -> Result<()>) -> Result<()> {
        let pair = |shard: &Shard<OldAndNew>, slots: &[u32]| {
            let mut changes = ChangeBuilder::default();
            for (old, new) in slots.iter().map(|slot| shard.values.get(*slot)) {
                changes.add(old.as_deref(), new.as_deref());
            }
            Ok(changes.into_chunk(&self.types))
        };
        self.table.scan(pair, take)?;
        lifetime::clear(&self.table)
    }
}
