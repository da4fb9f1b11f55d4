//! A copy of the input table, for an aggregation that ranks that table's rows, such as a top-N or a `min`.
//!
//! A group's accumulators keep only its best few rows. When retractions use those up, the group is *refilled* from this
//! copy. The copy is keyed by row and not by group, so a refill scans all of it, once for all the groups that need it.

use smallvec::SmallVec;
use weir_planner::{Aggregate, Lifetime, Type};

use super::{AggregateGroups, GroupToRefill};
use crate::Result;
use crate::aggregates::{KernelInputs, SequenceNumbers};
use crate::data::chunk::{Batch, ChangeKinds, Chunk, Tag};
use crate::data::codec::{Records, ValueReader, decode_rows, encode_row, put_int};
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch;
use crate::nodes::Port;
use crate::operators::changes::is_replaced;
use crate::operators::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, lifetime, route_chunks};
use crate::operators::{OperatorSetup, column_types_at};
use crate::state::{KeyIndex, PerKey, Shard};

/// The copy of each row, under the row's own key. A copy is the length of its group's key, that key, and then the
/// columns that the ranking aggregates read. An empty value marks a row that has just been deleted.
type RowCopies = PerKey<SmallVec<[u8; 32]>>;

/// Applies the table's changes to the copies.
struct CopyRows {
    lifetime: Lifetime,
}

/// One chunk of the table's changes.
struct RankedChanges {
    /// The key of each row's group.
    group_keys: Keys,
    /// The columns that the ranking aggregates read.
    ranked: Vec<Cells>,
    kinds: ChangeKinds,
}

impl KeyedLogic for CopyRows {
    type State = RowCopies;
    type Input = RankedChanges;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<RowCopies>, rows: ShardRows<RankedChanges>, _: &mut ()) -> Result<()> {
        let mut bytes = Vec::new();
        let mut has_deletes = false;
        for run in rows.runs() {
            let RankedChanges { group_keys, ranked, kinds } = run.input;
            for slot in run.slots {
                prefetch(shard.values.get(*slot));
            }
            for (row, slot) in run.iter() {
                bytes.clear();
                if kinds.is_insert(row) {
                    put_int(group_keys.get(row).len() as i64, &mut bytes);
                    group_keys.write(row, &mut bytes);
                    encode_row(ranked, row, &mut bytes);
                }
                has_deletes |= bytes.is_empty();
                shard.values.replace(slot, SmallVec::from_slice(&bytes));
                if let Lifetime::Window { lateness } = self.lifetime {
                    shard.set_timer(slot, lifetime::window_end(group_keys.get(row)) + lateness);
                }
            }
        }
        if has_deletes {
            rows.remove_keys(shard, |copies, slot| copies.get(slot).is_empty());
        }
        Ok(())
    }
}

/// The aggregation's second state table, which holds the copies.
pub(crate) struct RankedRowStore<'a> {
    driver: KeyedDriver<'a, CopyRows>,
    /// The indexes of the input's columns that make up a group's key.
    group_key_columns: Vec<usize>,
    /// The indexes of the input's columns that the ranking aggregates read.
    ranked_columns: Vec<usize>,
    ranked_types: Vec<Type>,
    input_column_count: usize,
}

/// A stored row that belongs to one of the groups that are being refilled. Such rows sort by group.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RefillRow {
    /// The index of its group among those groups.
    group: u32,
    slot: u32,
}

impl<'a> RankedRowStore<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &weir_planner::Group) -> Self {
        let input = setup.columns(Port::FIRST);
        let ranking_aggregates = plan.aggregates.iter().filter(|aggregate| aggregate.orders_rows());
        let ranked_columns: Vec<usize> = ranking_aggregates.flat_map(Aggregate::reads).collect();
        RankedRowStore {
            driver: setup.keyed(1, &RowCopies::default(), CopyRows { lifetime: plan.keyed.lifetime }),
            group_key_columns: plan.keyed.keys.clone(),
            ranked_types: column_types_at(input, &ranked_columns),
            ranked_columns,
            input_column_count: input.len(),
        }
    }

    /// Applies a batch of the table's changes.
    pub(crate) fn update(&self, batch: &Batch) -> Result<()> {
        let routed = route_chunks(&batch.chunks, |chunk| {
            let row_keys = chunk.encoded_row_keys();
            let kinds = chunk.change_kinds();
            // An update's old row need not be removed, as the new one replaces it.
            let is_needed =
                |row: &usize| !is_replaced(&kinds, chunk.rows, *row, || row_keys.equal_at(*row, &row_keys, row + 1));
            let rows: Vec<u32> = (0..chunk.rows).filter(is_needed).map(|row| row as u32).collect();

            let group_keys = Keys::encode(&chunk.cells(&self.group_key_columns), chunk.rows);
            let input = RankedChanges { group_keys, ranked: chunk.cells(&self.ranked_columns), kinds };
            Ok(Routed::new(&row_keys, rows.iter().copied()).with_input(input))
        })?;
        self.driver.apply(&routed)
    }

    /// Gives each group in `to_refill` all its rows again. `groups` holds the accumulators of the groups.
    pub(crate) fn refill(&self, groups: &KeyedDriver<AggregateGroups>, to_refill: &[&GroupToRefill]) -> Result<()> {
        // The groups are distinct, so each key's number is its index in `to_refill`.
        let mut wanted_keys = KeyIndex::default();
        for group in to_refill {
            groups
                .with_shard(group.shard, |shard| wanted_keys.intern(&Keys::from_bytes([shard.key(group.slot)]), 0))?;
        }

        let refill_from = |copies: &Shard<RowCopies>, slots: &[u32]| {
            let group_keys =
                Keys::from_bytes(slots.iter().map(|slot| ValueReader::new(copies.values.get(*slot)).bytes()));
            let mut found = Vec::new();
            for (index, slot) in slots.iter().enumerate() {
                if let Some(group) = wanted_keys.find(&group_keys, index) {
                    found.push(RefillRow { group, slot: *slot });
                }
            }
            found.sort_unstable();
            let inputs = KernelInputs::new(
                &groups.logic.aggregates,
                &self.decode(copies, &found),
                SequenceNumbers::StartingAt(0),
            );

            let mut first_row = 0;
            for rows_of_group in found.chunk_by(|a, b| a.group == b.group) {
                let group = to_refill[rows_of_group[0].group as usize];
                let rows: Vec<u32> = (first_row..).take(rows_of_group.len()).collect();
                let slots = vec![group.slot; rows.len()];
                groups.with_shard(group.shard, |shard| shard.values.refill(&inputs, &rows, &slots))?;
                first_row += rows.len() as u32;
            }
            Ok(())
        };
        self.driver.scan(refill_from, |_| Ok(()))
    }

    /// Makes a chunk of the stored `rows`. It has the input's layout, but values only in the ranked columns.
    fn decode(&self, copies: &Shard<RowCopies>, rows: &[RefillRow]) -> Chunk {
        let mut row_keys = Records::default();
        let encoded_rows = rows.iter().map(|row| {
            row_keys.push(|key| copies.write_key(row.slot, key));
            let mut reader = ValueReader::new(copies.values.get(row.slot));
            let _group_key = reader.bytes();
            reader.remaining()
        });
        let columns = decode_rows(encoded_rows, &self.ranked_types);
        let chunk = Chunk::sparse(self.input_column_count, &self.ranked_columns, columns, rows.len());
        chunk.with_tag(Tag::RowKey, row_keys.into_array())
    }

    /// Removes the rows of the windows that can no longer change at the time `until`.
    pub(crate) fn remove_closed_windows(&self, until: i64) -> Result<()> {
        self.driver.fire_timers(until).map(drop)
    }
}
