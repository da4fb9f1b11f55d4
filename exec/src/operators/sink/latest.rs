//! A sink that writes by key publishes a checkpoint's changes together, so it needs only each key's last one.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use smallvec::SmallVec;
use weir_planner::Type;

use crate::data::chunk::Chunk;
use crate::data::codec::{decode_rows, encode_row};
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::operators::{Setup, lifetime, types};
use crate::skew::{Routed, in_tasks};
use crate::state::{Found, PerKey, Shard, Table};
use crate::{Result, parallel};

/// Whether the change is an upsert, then its row.
type Changes = PerKey<SmallVec<[u8; 32]>>;

pub struct Latest<'a> {
    table: Arc<Table<Changes>>,
    key: &'a [usize],
    types: Vec<Type>,
}

impl<'a> Latest<'a> {
    pub fn new(setup: &Setup<'a>, key: &'a [usize]) -> Self {
        Latest { table: setup.scratch_table(&Changes::default()), key, types: types(setup.input()) }
    }

    pub fn add(&self, chunks: Vec<Chunk>) -> Result<()> {
        let rows = chunks.iter().map(|chunk| chunk.rows).sum();
        let parts = parallel::map(chunks, rows, |chunk| {
            Ok((Routed::all(Keys::of(&chunk.cells(self.key), chunk.rows)), Cells::all(&chunk.columns), chunk.added()))
        })?;
        let replace = |index: usize, shard: &mut Shard<Changes>| {
            let (mut found, mut bytes) = (Found::default(), Vec::new());
            for (routed, cells, added) in &parts {
                let first = found.slots.len();
                shard.find(routed.keys(index), &mut found)?;
                for (row, slot) in routed.rows(index).iter().zip(&found.slots[first..]) {
                    bytes.clear();
                    bytes.push(added.get(*row as usize).into());
                    encode_row(cells, *row as usize, &mut bytes);
                    shard.values.replace(*slot, SmallVec::from_slice(&bytes));
                }
            }
            found.created.iter().for_each(|place| lifetime::mark_for_clearing(shard, found.slots[*place as usize]));
            Ok(())
        };
        let each = |shards: &[usize]| {
            shards.iter().try_for_each(|index| self.table.with(*index, |shard| replace(*index, shard)))
        };
        in_tasks(parts.iter().map(|part| &part.0), each).map(drop)
    }

    pub fn drain(&self, take: impl FnMut(Vec<Chunk>) -> Result<()>) -> Result<()> {
        let decode = |shard: &Shard<Changes>, slots: &[u32]| {
            let rows = decode_rows(slots.iter().map(|slot| &shard.values.get(*slot)[1..]), &self.types);
            let upserts = BooleanBuffer::collect_bool(slots.len(), |place| shard.values.get(slots[place])[0] == 1);
            Ok(Chunk::new(rows, slots.len()).with_added(upserts))
        };
        self.table.scan(decode, take)?;
        lifetime::clear(&self.table)
    }
}
