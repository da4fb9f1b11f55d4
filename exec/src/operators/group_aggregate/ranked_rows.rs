//! A copy of the input table, for an aggregation that ranks that table's rows, such as a top-N or a `min`.
//!
//! A group's accumulators keep only its best few rows. When retractions use those up, the group is *refilled* with its
//! next rows. Those are read from the [`RankIndex`], which is built from this copy when a refill first needs it.
//!
//! The copy is keyed by row, so a change costs one hash lookup, and one large group is spread over all workers. Keeping
//! the index costs several times as much, and many tables, such as counts that only rise, never need a refill. So the
//! index is dropped once it has gone unused for so many changes that building it again costs less than they did.

use smallvec::SmallVec;
use weir_planner::physical::Aggregate;
use weir_planner::{Lifetime, Type};

use super::rank_index::RankIndex;
use crate::Result;
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::data::codec::{Records, ValueReader, decode_rows, encode_row, put_int};
use crate::data::keys::Keys;
use crate::nodes::Port;
use crate::operators::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, lifetime, route_chunks};
use crate::operators::{OperatorSetup, column_types_at};
use crate::state::{PerKey, Shard};

/// The index is dropped after this many changes for each of its rows, if no refill has come between them.
const UNUSED_CHANGES_PER_ROW: u64 = 4;

/// The copy of each row, under the row's own key. A copy is the length of its group's key, that key, and then the
/// columns that the ranking aggregates read. An empty value marks a row that has just been deleted.
type RowCopies = PerKey<SmallVec<[u8; 32]>>;

/// Applies the table's changes to the copies.
struct CopyRows {
    lifetime: Lifetime,
}

impl KeyedLogic for CopyRows {
    type State = RowCopies;
    /// The new copy of each row that has changed.
    type Input = Records;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<RowCopies>, rows: ShardRows<Records>, _: &mut ()) -> Result<()> {
        rows.store_records(&mut shard.values);
        let mut has_deletes = false;
        for run in rows.runs() {
            for (row, slot) in run.iter() {
                let copy = run.input.get(row);
                if copy.is_empty() {
                    has_deletes = true;
                } else if let Lifetime::Window { lateness } = self.lifetime {
                    shard.set_timer(slot, lifetime::window_end(ValueReader::new(copy).bytes()) + lateness);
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
    index: RankIndex,
    changes_since_refill: u64,
    /// The indexes of the input's columns that make up a group's key.
    group_key_columns: Vec<usize>,
    /// The indexes of the input's columns that the ranking aggregates read.
    ranked_columns: Vec<usize>,
    ranked_types: Vec<Type>,
    input_column_count: usize,
}

impl<'a> RankedRowStore<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &weir_planner::physical::Group, index: RankIndex) -> Self {
        let input = setup.columns(Port::FIRST);
        let ranking_aggregates = plan.aggregates.iter().filter(|aggregate| aggregate.orders_rows());
        let ranked_columns: Vec<usize> = ranking_aggregates.flat_map(Aggregate::reads).collect();
        RankedRowStore {
            driver: setup.keyed(1, &RowCopies::default(), CopyRows { lifetime: plan.keyed.lifetime }),
            index,
            changes_since_refill: 0,
            group_key_columns: plan.keyed.keys.clone(),
            ranked_types: column_types_at(input, &ranked_columns),
            ranked_columns,
            input_column_count: input.len(),
        }
    }

    /// Applies a batch of the table's changes.
    pub(crate) fn update(&mut self, batch: &Batch) -> Result<()> {
        let indexed_rows = self.index.len();
        if indexed_rows > 0 {
            if self.changes_since_refill > indexed_rows * UNUSED_CHANGES_PER_ROW {
                self.index.clear();
            } else {
                self.changes_since_refill += batch.rows() as u64;
                self.index.update(&batch.chunks, &self.group_key_columns)?;
            }
        }

        let routed = route_chunks(&batch.chunks, |chunk| {
            // An update's old row need not be removed, as the new one replaces it.
            let rows: Vec<u32> = (!&chunk.replaced_rows()).set_indices_u32().collect();
            let (kinds, ranked) = (chunk.change_kinds(), chunk.cells(&self.ranked_columns));
            let group_keys = Keys::encode(&chunk.cells(&self.group_key_columns), chunk.rows);
            let write_copy = |row: usize, out: &mut Vec<u8>| {
                if kinds.is_insert(row) {
                    put_int(group_keys.get(row).len() as i64, out);
                    group_keys.write(row, out);
                    encode_row(&ranked, row, out);
                }
            };
            Ok(Routed::new(&chunk.encoded_row_keys(), rows.iter().copied()).with_records(&ranked, write_copy))
        })?;
        self.driver.apply(&routed)
    }

    /// Returns the index for some refills, and builds it if need be.
    pub(crate) fn index_for_refills(&mut self) -> Result<&RankIndex> {
        self.changes_since_refill = 0;
        if self.index.len() == 0 {
            let add_to_index = |copies: &Shard<RowCopies>, slots: &[u32]| {
                let group_keys = slots.iter().map(|slot| ValueReader::new(copies.values.get(*slot)).bytes());
                self.index.insert_all(&self.decode(copies, slots), &Keys::from_bytes(group_keys));
                Ok(())
            };
            self.driver.scan(add_to_index, |_| Ok(()))?;
        }
        Ok(&self.index)
    }

    /// Makes a chunk of the rows at `slots`. It has the input's layout, but values only in the ranked columns.
    fn decode(&self, copies: &Shard<RowCopies>, slots: &[u32]) -> Chunk {
        let mut row_keys = Records::default();
        let encoded_rows = slots.iter().map(|slot| {
            row_keys.push(|key| copies.write_key(*slot, key));
            let mut reader = ValueReader::new(copies.values.get(*slot));
            let _group_key = reader.bytes();
            reader.remaining()
        });
        let columns = decode_rows(encoded_rows, &self.ranked_types);
        let chunk = Chunk::sparse(self.input_column_count, &self.ranked_columns, columns, slots.len());
        chunk.with_tag(Tag::RowKey, row_keys.into_array())
    }

    /// Removes the rows of the windows that can no longer change at the time `until`.
    pub(crate) fn remove_closed_windows(&mut self, until: i64) -> Result<()> {
        if let Lifetime::Window { lateness } = self.driver.logic.lifetime
            && self.driver.has_timers_due(until)
        {
            self.driver.fire_timers(until)?;
            self.index.remove_windows(until.saturating_sub(lateness));
        }
        Ok(())
    }
}
