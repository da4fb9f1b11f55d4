//! The rows of a table that a grouping ranks. A group keeps only its best few, and comes here when deletes use them up.

use smallvec::SmallVec;
use weir_planner::{Aggregate, Lifetime, Type};

use super::{AggregateGroups, Starving};
use crate::Result;
use crate::aggregates::{Inputs, Positions};
use crate::data::chunk::{Batch, ChangeKinds, Chunk, Tag};
use crate::data::codec::{Reader, Records, decode_rows, encode_row, put_int};
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch;
use crate::nodes::Port;
use crate::operators::changes::is_replaced;
use crate::operators::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, lifetime, route_chunks};
use crate::operators::{Setup, types_at};
use crate::state::{KeyIndex, PerKey, Shard};

/// By row key: the group's key with its length, then the ranked columns.
type Rows = PerKey<SmallVec<[u8; 32]>>;

/// Keeps a copy of each of the table's rows.
struct CopyRows {
    lifetime: Lifetime,
}

/// One chunk of the table's changes.
struct RankedChanges {
    /// The key of each row's group.
    groups: Keys,
    ranked: Vec<Cells>,
    kinds: ChangeKinds,
}

impl KeyedLogic for CopyRows {
    type State = Rows;
    type Input = RankedChanges;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<Rows>, rows: ShardRows<RankedChanges>, _: &mut ()) -> Result<()> {
        let mut bytes = Vec::new();
        let mut has_deletes = false;
        for group in rows.groups() {
            let RankedChanges { groups, ranked, kinds } = group.input;
            for slot in group.slots {
                prefetch(shard.values.get(*slot));
            }
            for (row, slot) in group.iter() {
                bytes.clear();
                if kinds.is_insert(row) {
                    put_int(groups.get(row).len() as i64, &mut bytes);
                    groups.write(row, &mut bytes);
                    encode_row(ranked, row, &mut bytes);
                }
                has_deletes |= bytes.is_empty();
                shard.values.replace(slot, SmallVec::from_slice(&bytes));
                if let Lifetime::Window { lateness } = self.lifetime {
                    shard.set_due(slot, lifetime::window_end(groups.get(row)) + lateness);
                }
            }
        }
        if has_deletes {
            rows.remove_keys(shard, |copies, slot| copies.get(slot).is_empty());
        }
        Ok(())
    }
}

pub struct InputRows<'a> {
    driver: KeyedDriver<'a, CopyRows>,
    keys: Vec<usize>,
    columns: Vec<usize>,
    types: Vec<Type>,
    width: usize,
}

impl<'a> InputRows<'a> {
    pub fn new(setup: &Setup<'a>, plan: &weir_planner::Group) -> Self {
        let input = setup.columns(Port::FIRST);
        let columns: Vec<usize> =
            plan.aggregates.iter().filter(|a| a.orders_rows()).flat_map(Aggregate::reads).collect();
        InputRows {
            driver: setup.keyed(1, &Rows::default(), CopyRows { lifetime: plan.keyed.lifetime }),
            keys: plan.keyed.keys.clone(),
            types: types_at(input, &columns),
            columns,
            width: input.len(),
        }
    }

    pub fn update(&self, batch: &Batch) -> Result<()> {
        let routed = route_chunks(&batch.chunks, |chunk| {
            let row_keys = chunk.encoded_row_keys();
            let kinds = chunk.change_kinds();
            // An update's old row need not be removed, as the new one replaces it.
            let is_needed =
                |row: &usize| !is_replaced(&kinds, chunk.rows, *row, || row_keys.same(*row, &row_keys, row + 1));
            let rows: Vec<u32> = (0..chunk.rows).filter(is_needed).map(|row| row as u32).collect();
            let groups = Keys::of(&chunk.cells(&self.keys), chunk.rows);
            let input = RankedChanges { groups, ranked: chunk.cells(&self.columns), kinds };
            Ok(Routed::new(&row_keys, rows.iter().copied()).with_input(input))
        })?;
        self.driver.apply(&routed)
    }

    /// Gives each of the `starving` groups all its rows again.
    pub fn refill(&self, groups: &KeyedDriver<AggregateGroups>, starving: &[&Starving]) -> Result<()> {
        let aggregates = &groups.logic.aggregates;
        let mut wanted = KeyIndex::default();
        for group in starving {
            groups.revisit(group.shard, |shard| wanted.intern(&Keys::from_bytes([shard.key(group.slot)]), 0))?;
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
                let group = starving[run[0].0 as usize];
                let rows: Vec<u32> = (first..).take(run.len()).collect();
                groups
                    .revisit(group.shard, |shard| shard.values.refill(&inputs, &rows, &vec![group.slot; rows.len()]))?;
                first += run.len() as u32;
            }
            Ok(())
        };
        self.driver.scan(refill, |_| Ok(()))
    }

    pub fn forget(&self, until: i64) -> Result<()> {
        self.driver.fire_timers(until).map(drop)
    }
}
