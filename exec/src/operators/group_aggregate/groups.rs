//! What rows and timers do to the groups of one shard of a hash aggregation.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;
use weir_planner::Lifetime;
use weir_planner::physical::{Aggregate, Node};

use super::long_rankings::{self, RankedRowKind};
use crate::Result;
use crate::aggregates::Accumulators;
use crate::data::chunk::Batch;
use crate::data::column::Cells;
use crate::operators::keyed::results::{NO_ROWS, ResultRows, ResultSchema, WrittenRows};
use crate::operators::keyed::{AggregateInput, Combining, InputRun, KeyedLogic, ShardRows, TimeTracking, TimerFiring};
use crate::state::sorter::Sorter;
use crate::state::{DistinctSlots, Shard, SlotValues};

/// Adds rows to the accumulators of their keys.
pub(crate) struct AggregateGroups<'a> {
    pub node: &'a Node,
    pub lifetime: Lifetime,
    /// The plan's aggregates. If the input retracts, a hidden count of rows follows them.
    pub aggregates: Vec<Aggregate>,
    /// Accumulators without slots, from which those of partial results are made.
    pub prototype: Accumulators,
    pub schema: Arc<ResultSchema>,
    /// Whether the input has retractions, so that a group may lose all its rows.
    pub input_retracts: bool,
    /// Whether a group may run out of ranked rows, and have to be refilled from the copy of the input.
    pub may_need_refill: bool,
    /// Whether only a key's best rows count. Most rows then lose at once, and are worth leaving out first, since their
    /// keys need no comparing and no checkpoint.
    pub is_selective: bool,
    /// Present if this is a top-N whose result may be too long for memory. It takes the rows of a batch's changes.
    pub long_ranking: Option<Sorter>,
}

/// What one task gathers from its shards.
pub(crate) struct GroupOutput {
    pub results: ResultRows,
    pub to_refill: Vec<GroupToRefill>,
}

/// A group whose new rows are not known until it has been refilled.
pub(crate) struct GroupToRefill {
    pub shard: usize,
    pub key: Vec<u8>,
    pub before: GroupBefore,
}

/// What is noted of a group before a batch's rows are added to it, so that its changes can be told afterwards.
#[derive(Clone, Default)]
pub(crate) struct GroupBefore {
    /// Its old rows, unless it is a long ranking.
    rows: WrittenRows,
    /// In a long ranking, the sort key before which the batch changes no row.
    first_change: Box<[u8]>,
}

/// The distance between the smallest and the largest event time in a batch.
fn event_time_range(batch: &Batch) -> i64 {
    let mut min = i64::MAX;
    let mut max = i64::MIN;
    for chunk in &batch.chunks {
        for time in chunk.times(None).iter() {
            min = min.min(*time);
            max = max.max(*time);
        }
    }
    max.saturating_sub(min)
}

impl AggregateGroups<'_> {
    /// Whether each batch gives out the changes that it makes to the table.
    pub(super) fn emits_changes(&self) -> bool {
        self.node.is_table && self.node.demand.live
    }

    /// Whether a group's rows are given out when its timer fires: as a closed window of a log, or as the retraction of
    /// a row that has outlived its TTL. A closed window of a table stays in that table, so only its state goes.
    fn emits_on_timer(&self) -> bool {
        match self.lifetime {
            Lifetime::Forever => false,
            Lifetime::Window { .. } => !self.node.is_table,
            Lifetime::Ttl { .. } => self.emits_changes(),
        }
    }

    pub(super) fn time_tracking(&self, now: i64) -> TimeTracking {
        match self.lifetime {
            Lifetime::Ttl { by_event_time, .. } => {
                TimeTracking::Ttl { processing_time: (!by_event_time).then_some(now) }
            }
            Lifetime::Forever | Lifetime::Window { .. } => TimeTracking::None,
        }
    }

    /// Whether rows of this batch may be combined before they go to their shards.
    pub(super) fn combining(&self, batch: &Batch) -> Combining {
        // The planner allows a TTL only over a log, so a group with one never needs a refill.
        let can_preaggregate = match self.lifetime {
            // A partial result would hold most of its rows, and hide which ranks they can change.
            _ if self.long_ranking.is_some() => false,
            Lifetime::Ttl { by_event_time: false, .. } => true,
            // A key must not expire amid a partial result. In a batch no longer than the TTL, only a key's first row
            // can find it expired.
            Lifetime::Ttl { ttl, .. } => event_time_range(batch) <= ttl,
            // A partial ranking cannot retract a row that it never had.
            Lifetime::Forever | Lifetime::Window { .. } => !self.may_need_refill,
        };
        if can_preaggregate { Combining::for_aggregates(&self.aggregates) } else { Combining::Never }
    }

    /// Adds rows to their accumulators. A row that finds its key expired resets the key first.
    fn accumulate(&self, shard: &mut Shard<Accumulators>, run: &InputRun<AggregateInput>) {
        let InputRun { input, rows, slots, .. } = *run;
        // The rows before this index have been added. They are added in runs, which only a reset interrupts.
        let mut added = 0;
        if let Lifetime::Ttl { ttl, .. } = self.lifetime {
            for (index, (row, slot)) in run.iter().enumerate() {
                let has_expired = shard.renew_ttl(slot, input.times.first_time[row], ttl);
                if has_expired {
                    input.add_to(&mut shard.values, &rows[added..index], &slots[added..index]);
                    shard.values.discard(slot);
                    added = index;
                }
                shard.renew_ttl(slot, input.times.last_time[row], ttl);
            }
        }
        input.add_to(&mut shard.values, &rows[added..], &slots[added..]);
    }

    /// The present rows of the groups at `slots`, as inserts.
    pub(super) fn present_rows(&self, shard: &Shard<Accumulators>, slots: &[u32]) -> ResultRows {
        let mut results = ResultRows::new(&self.schema);
        write_rows(shard, slots, std::iter::repeat(NO_ROWS), &mut results);
        results
    }

    /// Gives `sorter` the present rows of the groups at `slots`, for [`ResultSchema::emit_sorted`].
    pub(super) fn sort_present_rows(&self, shard: &Shard<Accumulators>, slots: &[u32], sorter: &Sorter) -> Result<()> {
        if self.long_ranking.is_some() {
            long_rankings::add_rows(shard, slots.iter().map(|slot| (*slot, &[][..])), RankedRowKind::Present, sorter)
        } else {
            sorter.add(self.present_rows(shard, slots).into_records())
        }
    }

    /// Writes the old rows of the `touched` groups, which `rows` are about to change.
    fn write_old_rows(
        &self,
        shard: &Shard<Accumulators>,
        rows: &ShardRows<AggregateInput>,
        touched: &DistinctSlots,
        results: &mut ResultRows,
    ) -> Result<Vec<GroupBefore>> {
        let existing = &touched.slots[..touched.existing];
        let mut before = vec![GroupBefore::default(); touched.slots.len()];
        let Some(sorter) = &self.long_ranking else {
            for (group, rows) in before.iter_mut().zip(results.write(&shard.values, existing)) {
                group.rows = rows;
            }
            return Ok(before);
        };

        // Under a TTL, any row may empty its group.
        if !existing.is_empty() && !matches!(self.lifetime, Lifetime::Ttl { .. }) {
            let mut first_changes = best_sort_keys(rows);
            for (group, slot) in before.iter_mut().zip(existing) {
                group.first_change = first_changes.remove(slot).unwrap_or_default().into();
            }
        }
        let groups = existing.iter().zip(&before).map(|(slot, group)| (*slot, &*group.first_change));
        long_rankings::add_rows(shard, groups, RankedRowKind::Old, sorter)?;
        Ok(before)
    }

    /// Writes the present rows of each of `slots`, and records that they replace the rows that it had `before`.
    pub(super) fn write_changes<'b>(
        &self,
        shard: &Shard<Accumulators>,
        slots: &[u32],
        before: impl Iterator<Item = &'b GroupBefore>,
        results: &mut ResultRows,
    ) -> Result<()> {
        let Some(sorter) = &self.long_ranking else {
            write_rows(shard, slots, before.map(|group| group.rows.clone()), results);
            return Ok(());
        };
        let groups = slots.iter().zip(before).map(|(slot, group)| (*slot, &*group.first_change));
        long_rankings::add_rows(shard, groups, RankedRowKind::New, sorter)
    }
}

impl KeyedLogic for AggregateGroups<'_> {
    type State = Accumulators;
    type Input = AggregateInput;
    type Output = GroupOutput;

    fn on_rows(
        &self,
        shard: &mut Shard<Accumulators>,
        mut rows: ShardRows<AggregateInput>,
        GroupOutput { results, to_refill }: &mut GroupOutput,
    ) -> Result<()> {
        rows.prefetch_inputs();
        rows.set_window_timers(shard, self.lifetime);
        if self.is_selective {
            rows.retain(|run, flags| run.input.flag_candidates(&shard.values, run.rows, run.slots, flags));
        }
        shard.mark_changed(rows.slots());

        // A change needs the group's old rows, so those are written before any row is added.
        let touched = if self.emits_changes() { rows.distinct_slots(shard) } else { DistinctSlots::default() };
        let mut all_before = self.write_old_rows(shard, &rows, &touched, results)?;

        let runs: SmallVec<[_; 32]> = rows.runs().collect();
        for (index, run) in runs.iter().enumerate() {
            if self.is_selective {
                prefetch_payloads(runs.get(index + 2), runs.get(index + 1));
            }
            self.accumulate(shard, run);
        }

        let mut ready_slots = touched.slots;
        if self.input_retracts {
            for (slot, before) in std::mem::take(&mut ready_slots).into_iter().zip(std::mem::take(&mut all_before)) {
                if shard.values.has_no_rows(slot) {
                    results.add_change(|key| shard.write_key(slot, key), before.rows, NO_ROWS);
                    shard.remove(slot);
                } else if self.may_need_refill && shard.values.needs_refill(slot) {
                    to_refill.push(GroupToRefill { shard: rows.shard(), key: shard.key(slot).to_vec(), before });
                } else {
                    ready_slots.push(slot);
                    all_before.push(before);
                }
            }
        }
        self.write_changes(shard, &ready_slots, all_before.iter(), results)
    }

    fn on_timer(&self, shard: &mut Shard<Accumulators>, slots: &[u32], firing: &TimerFiring) -> Result<()> {
        if self.emits_on_timer() {
            self.sort_present_rows(shard, slots, firing.output)?;
        }
        shard.remove_all(slots);
        Ok(())
    }

    /// `on_rows` itself marks the keys that a checkpoint must write, after it has left out the rows that lose.
    fn changes_every_key(&self) -> bool {
        false
    }

    /// A TTL needs each key's timer, and a long ranking would keep the rows of every partial result.
    fn defers_reads(&self) -> bool {
        let has_ttl = matches!(self.lifetime, Lifetime::Ttl { .. });
        !self.emits_changes() && !self.input_retracts && !has_ttl && self.long_ranking.is_none()
    }
}

/// Asks the processor to fetch the cells that the rows of the run `far` would store, and the strings among those of `near`.
fn prefetch_payloads(far: Option<&InputRun<AggregateInput>>, near: Option<&InputRun<AggregateInput>>) {
    if let Some((inputs, rows)) = far.and_then(|run| Some((run.input.as_rows()?, run.rows))) {
        inputs.for_each_payload_cell(rows, Cells::prefetch_cell);
    }
    if let Some((inputs, rows)) = near.and_then(|run| Some((run.input.as_rows()?, run.rows))) {
        inputs.for_each_payload_cell(rows, Cells::prefetch_text);
    }
}

/// The smallest sort key among the rows of each slot, in a top-N.
fn best_sort_keys(rows: &ShardRows<AggregateInput>) -> HashMap<u32, Vec<u8>> {
    let mut best = HashMap::<u32, Vec<u8>>::new();
    let mut sort_key = Vec::new();
    for run in rows.runs() {
        let top_n = run.input.as_rows().and_then(|inputs| inputs.iter().next());
        for (row, slot) in run.iter() {
            // A partial result may change any rank, which the empty key stands for.
            sort_key.clear();
            if let Some(top_n) = top_n {
                top_n.write_sort_key(row, &mut sort_key);
            }
            if best.get(&slot).is_none_or(|best| sort_key < *best) {
                best.insert(slot, sort_key.clone());
            }
        }
    }
    best
}

/// Writes the present rows of each of `slots`, and records that they replace the corresponding `old_rows`.
fn write_rows(
    shard: &Shard<Accumulators>,
    slots: &[u32],
    old_rows: impl IntoIterator<Item = WrittenRows>,
    results: &mut ResultRows,
) {
    let new_rows = results.write(&shard.values, slots);
    for ((slot, new), old) in slots.iter().zip(new_rows).zip(old_rows) {
        results.add_change(|key| shard.write_key(*slot, key), old, new);
    }
}
