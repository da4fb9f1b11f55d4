//! The rows of a table that a grouping ranks. A group keeps only its best few, and comes here when deletes use them up.

use std::sync::Arc;

use smallvec::SmallVec;
use weir_planner::{Aggregate, Lifetime, Type};

use crate::aggregates::{Accumulators, Inputs, Positions};
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::data::codec::{Reader, Records, decode_rows, encode_row, put_int};
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch;
use crate::operators::{Setup, lifetime, types_at};
use crate::skew::{Routed, in_tasks};
use crate::state::{Found, KeyIndex, PerKey, Shard, Table};
use crate::{Result, parallel};

/// By row key: the group's key with its length, then the ranked columns.
type Rows = PerKey<SmallVec<[u8; 32]>>;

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
            let (row_keys, added) = (chunk.encoded_row_keys(), chunk.added());
            // An update's old row need not be removed, as the new one replaces it.
            let is_replaced =
                |row: usize| row + 1 < chunk.rows && !added.get(row) && row_keys.same(row, &row_keys, row + 1);
            let rows: Vec<u32> = (0..chunk.rows).filter(|row| !is_replaced(*row)).map(|row| row as u32).collect();
            let routed = Routed::new(&row_keys, rows.iter().copied());
            Ok((routed, Keys::of(&chunk.cells(&self.keys), chunk.rows), chunk.cells(&self.columns), added))
        })?;
        let update = |index: usize, shard: &mut Shard<Rows>| {
            let (mut found, mut bytes, mut has_deletes) = (Found::default(), Vec::new(), false);
            for (routed, groups, cells, added) in &parts {
                let first = found.slots.len();
                shard.find(routed.keys(index), &mut found)?;
                found.slots[first..].iter().for_each(|slot| prefetch(shard.values.get(*slot)));
                for (row, slot) in routed.rows(index).iter().map(|row| *row as usize).zip(&found.slots[first..]) {
                    bytes.clear();
                    if added.get(row) {
                        put_int(groups.get(row).len() as i64, &mut bytes);
                        groups.write(row, &mut bytes);
                        encode_row(cells, row, &mut bytes);
                    }
                    has_deletes |= bytes.is_empty();
                    shard.values.replace(*slot, SmallVec::from_slice(&bytes));
                    if let Lifetime::Window { lateness } = self.lifetime {
                        shard.set_due(*slot, lifetime::window_end(groups.get(row)) + lateness);
                    }
                }
            }
            for slot in if has_deletes { shard.distinct(&found).0 } else { Vec::new() } {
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
                row_keys.push(|key| shard.write_key(*slot, key));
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
