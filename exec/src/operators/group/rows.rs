//! The rows of a table that a grouping ranks. A group keeps only its best few, and comes here when deletes use them up.

use std::sync::Arc;

use weir_planner::{Aggregate, Lifetime, Type};

use crate::aggregate::{Accumulators, Inputs, Positions};
use crate::chunk::{Batch, Chunk, Tag};
use crate::codec::{Reader, Records, decode_rows, encode_row, put_bytes};
use crate::operators::{Setup, lifetime, types_at};
use crate::skew::{Routed, in_tasks};
use crate::state::{Found, KeyIndex, Keys, PerKey, Shard, Table};
use crate::{Result, parallel};

/// By row key: the group's key with its length, then the ranked columns.
type Rows = PerKey<Vec<u8>>;

pub struct InputRows {
    table: Arc<Table<Rows>>,
    keys: Vec<usize>,
    columns: Vec<usize>,
    types: Vec<Type>,
    width: usize,
    lifetime: Lifetime,
}

impl InputRows {
    pub fn new(setup: &Setup, plan: &weir_planner::Group) -> Self {
        let columns: Vec<usize> =
            plan.aggregates.iter().filter(|a| a.orders_rows()).flat_map(Aggregate::reads).collect();
        InputRows {
            table: setup.table(1, &Rows::default()),
            keys: plan.keyed.keys.clone(),
            types: types_at(setup.input(), &columns),
            columns,
            width: setup.input().len(),
            lifetime: plan.keyed.lifetime,
        }
    }

    pub fn update(&self, batch: &Batch) -> Result<()> {
        let parts = parallel::map(batch.chunks.iter().collect(), batch.rows(), |chunk: &Chunk| {
            let routed = Routed::all(Keys::from_bytes(chunk.row_keys().into_iter().flatten().flatten()));
            Ok((routed, Keys::of(&chunk.cells(&self.keys), chunk.rows), chunk.cells(&self.columns), chunk.added()))
        })?;
        let update = |index: usize, shard: &mut Shard<Rows>| {
            let mut found = Found::default();
            for (routed, groups, cells, added) in &parts {
                let first = found.slots.len();
                shard.find(&routed.keys, routed.rows(index), &mut found)?;
                for (row, slot) in routed.rows(index).iter().map(|row| *row as usize).zip(&found.slots[first..]) {
                    shard.values.update(*slot, |bytes| {
                        bytes.clear();
                        if added.get(row) {
                            put_bytes(groups.get(row), bytes);
                            encode_row(cells, row, bytes);
                        }
                    });
                    if let Lifetime::Window { lateness } = self.lifetime {
                        shard.set_due(*slot, lifetime::window_end(groups.get(row)) + lateness);
                    }
                }
            }
            for slot in shard.distinct(&found).0 {
                if shard.values.get(slot).is_empty() {
                    shard.remove(slot);
                }
            }
            Ok(())
        };
        let each = |shards: &[usize]| {
            shards.iter().try_for_each(|index| self.table.with(*index, |shard| update(*index, shard)))
        };
        in_tasks(parts.iter().map(|part| &part.0), each).map(drop)
    }

    /// Gives each of the `starving` groups, a shard and a slot of `groups`, all its rows again.
    pub fn refill(
        &self,
        groups: &Table<Accumulators>,
        aggregates: &[Aggregate],
        starving: &[(usize, u32)],
    ) -> Result<()> {
        let mut wanted = KeyIndex::default();
        for (shard, slot) in starving {
            groups.with(*shard, |shard| Ok(wanted.intern(&Keys::from_bytes([shard.key(*slot)]), 0)))?;
        }
        let refill = |shard: &Shard<Rows>, slots: &[u32]| {
            let keys = Keys::from_bytes(slots.iter().map(|slot| Reader(shard.values.get(*slot)).bytes()));
            let mut found: Vec<(u32, u32)> =
                (0..slots.len()).filter_map(|row| Some((wanted.find(&keys, row)?, slots[row]))).collect();
            found.sort_unstable();
            let mut row_keys = Records::default();
            let rows = found.iter().map(|(_, slot)| {
                row_keys.push(|key| key.extend_from_slice(shard.key(*slot)));
                let mut row = Reader(shard.values.get(*slot));
                row.bytes();
                row.0
            });
            let chunk = Chunk::sparse(self.width, &self.columns, decode_rows(rows, &self.types), found.len());
            let inputs = Inputs::new(aggregates, &chunk.with(Tag::RowKey, row_keys.into_array()), Positions::From(0));
            let mut first = 0;
            for run in found.chunk_by(|a, b| a.0 == b.0) {
                let ((shard, slot), rows) =
                    (starving[run[0].0 as usize], (first..).take(run.len()).collect::<Vec<u32>>());
                groups.with(shard, |shard| {
                    shard.values.refill(&inputs, &rows, &vec![slot; rows.len()]);
                    Ok(())
                })?;
                first += run.len() as u32;
            }
            Ok(())
        };
        self.table.scan(refill, |_| Ok(()))
    }

    pub fn forget(&self, until: i64) -> Result<()> {
        lifetime::forget(&self.table, until)
    }
}
