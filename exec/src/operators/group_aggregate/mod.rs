//! Hash aggregation by key, like SQL's `GROUP BY`. A top-N and "the latest row of each key" are aggregates here too.
//!
//! Each key, or *group*, has one slot in a set of accumulators. A window is simply part of the key. The output is one
//! of these:
//!
//! - A table. Each batch gives the net change of every group that it touched, if a later node wants changes
//!   (`demand.live`). The final rows come at the end of the input, if one wants those (`demand.snapshot`).
//! - A log, which gets a window's rows when the window closes.
//!
//! The input may itself be a table, whose retractions are taken back out of the accumulators. A top-N, `min` or
//! `max` keeps only a group's best few rows. If retractions use those up, the group is *refilled* from a copy of the
//! input table, the [`RankedRowStore`].

mod late_windows;
mod partial_updates;
mod ranked_rows;

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Aggregate, AggregateFunction, Lifetime, Node};

use super::keyed::lifetime::{LogOrTable, due_until};
use super::keyed::results::{NO_ROWS, ResultRows, ResultSchema, WrittenRows};
use super::keyed::{
    AggregateInput, Combining, Exchange, InputRun, KeyedDriver, KeyedLogic, Routed, ShardRows, TimeTracking,
    TimerFiring, preaggregate,
};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::aggregates::{Accumulators, RetractionMode};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::nodes::{PerPort, Port};
use crate::state::{DistinctSlots, Shard, SlotValues};
use crate::{Result, StageStats, parallel};
use late_windows::LateWindowFilter;
use partial_updates::PartialUpdateResolver;
use ranked_rows::RankedRowStore;

/// The operator of a hash aggregation.
pub(crate) struct GroupAggregate<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, AggregateGroups<'a>>,
    /// Present if the aggregation ranks the rows of a table that may retract them.
    ranked_rows: Option<RankedRowStore<'a>>,
    /// Present if a `union` may bring rows of windows that have closed here.
    late_windows: Option<LateWindowFilter<'a>>,
    /// Present if this is the table of a keyed source whose rows may be incomplete, such as an upsert that leaves some
    /// columns to the row that it replaces.
    partial_updates: Option<PartialUpdateResolver<'a>>,
}

/// Adds rows to the accumulators of their keys.
struct AggregateGroups<'a> {
    node: &'a Node,
    lifetime: Lifetime,
    /// The plan's aggregates. If the input retracts, a hidden count of rows follows them.
    aggregates: Vec<Aggregate>,
    /// Accumulators without slots, from which others of the same kind are made.
    prototype: Accumulators,
    schema: Arc<ResultSchema>,
    /// Whether the input has retractions, so that a group may lose all its rows.
    input_retracts: bool,
    /// Whether a group may run out of ranked rows, and have to be refilled from the [`RankedRowStore`].
    may_need_refill: bool,
    /// Whether only a key's best rows count. Most rows then lose at once, and are worth leaving out first, since their
    /// keys need no comparing and no checkpoint.
    is_selective: bool,
}

/// What one task gathers from its shards.
struct GroupOutput {
    results: ResultRows,
    to_refill: Vec<GroupToRefill>,
}

/// A group whose new rows are not known until it has been refilled.
struct GroupToRefill {
    shard: usize,
    slot: u32,
    old_rows: WrittenRows,
}

impl<'a> GroupAggregate<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &weir_planner::Group) -> Result<Self> {
        let input = setup.inputs[Port::FIRST];
        let input_retracts = input.brings_changes();
        let mut aggregates = plan.aggregates.clone();
        if input_retracts {
            aggregates.push(Aggregate { function: AggregateFunction::Count, input: None });
        }
        let mut prototype = if input.is_table {
            let retraction = if input_retracts { RetractionMode::Refilled } else { RetractionMode::Never };
            Accumulators::for_table(&aggregates, input.columns, retraction)
        } else {
            Accumulators::for_log(&aggregates, input.columns, RetractionMode::Never)
        };
        if input_retracts {
            prototype.hide_row_count();
        }

        let may_need_refill = input_retracts && aggregates.iter().any(Aggregate::orders_rows);
        let logic = AggregateGroups {
            node: setup.node,
            lifetime: plan.keyed.lifetime,
            schema: Arc::new(ResultSchema::new(&setup.node.columns, plan.keyed.keys.len(), &aggregates)),
            // Under a TTL, a row that loses must still renew its key.
            is_selective: prototype.is_selective() && !matches!(plan.keyed.lifetime, Lifetime::Ttl { .. }),
            aggregates,
            prototype,
            input_retracts,
            may_need_refill,
        };
        Ok(GroupAggregate {
            driver: setup.keyed(0, &logic.prototype.empty_like(), logic),
            ranked_rows: may_need_refill.then(|| RankedRowStore::new(setup, plan)),
            late_windows: LateWindowFilter::new(setup, plan),
            exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), plan.keyed.lifetime)?,
            partial_updates: PartialUpdateResolver::new(setup, plan),
        })
    }

    /// Adds the rows to their groups, and returns the table's changes.
    fn update_groups(&self, routed: &[Routed<AggregateInput>]) -> Result<Vec<Chunk>> {
        let start = || GroupOutput { results: ResultRows::new(&self.driver.logic.schema), to_refill: Vec::new() };
        let tasks = self.driver.process(routed, start, Ok)?;

        let to_refill: Vec<&GroupToRefill> = tasks.iter().flat_map(|task| &task.to_refill).collect();
        if let Some(ranked_rows) = &self.ranked_rows
            && !to_refill.is_empty()
        {
            ranked_rows.refill(&self.driver, &to_refill)?;
        }

        let rows = tasks.iter().map(|task| task.results.row_count()).sum();
        parallel::map(tasks, rows, |GroupOutput { mut results, to_refill }| {
            for GroupToRefill { shard, slot, old_rows } in to_refill {
                self.driver.with_shard(shard, |shard| write_changes(shard, &[slot], [old_rows], &mut results))?;
            }
            results.into_chunk()
        })
    }

    /// Gives out the present rows of every group, in batches of this `kind`.
    fn emit_table(&self, kind: BatchKind, out: OutputCollector) -> Result<()> {
        let logic = &self.driver.logic;
        let read = |shard: &Shard<Accumulators>, slots: &[u32]| logic.present_rows(shard, slots).into_chunk();
        self.driver.scan(read, |chunks| out(Batch::new(chunks, kind)))
    }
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
    fn emits_changes(&self) -> bool {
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

    fn time_tracking(&self, now: i64) -> TimeTracking {
        match self.lifetime {
            Lifetime::Ttl { by_event_time, .. } => {
                TimeTracking::Ttl { processing_time: (!by_event_time).then_some(now) }
            }
            Lifetime::Forever | Lifetime::Window { .. } => TimeTracking::None,
        }
    }

    /// Whether rows of this batch may be combined before they go to their shards.
    fn combining(&self, batch: &Batch) -> Combining {
        // The planner allows a TTL only over a log, so a group with one never needs a refill.
        let can_preaggregate = match self.lifetime {
            Lifetime::Ttl { by_event_time: false, .. } => true,
            // A key must not expire amid a partial result. In a batch no longer than the TTL, only a key's first row
            // can find it expired.
            Lifetime::Ttl { ttl, .. } => event_time_range(batch) <= ttl,
            // A partial ranking cannot retract a row that it never had.
            Lifetime::Forever | Lifetime::Window { .. } => !self.may_need_refill,
        };
        if can_preaggregate { Combining::Preaggregate } else { Combining::Never }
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
                    shard.values.reset(slot);
                    added = index;
                }
                shard.renew_ttl(slot, input.times.last_time[row], ttl);
            }
        }
        input.add_to(&mut shard.values, &rows[added..], &slots[added..]);
    }

    /// The present rows of the groups at `slots`, as inserts.
    fn present_rows(&self, shard: &Shard<Accumulators>, slots: &[u32]) -> ResultRows {
        let mut results = ResultRows::new(&self.schema);
        write_changes(shard, slots, std::iter::repeat(NO_ROWS), &mut results);
        results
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
        rows.set_window_timers(shard, self.lifetime);
        if self.is_selective {
            rows.retain(|run, flags| run.input.flag_candidates(&shard.values, run.rows, run.slots, flags));
        }
        shard.mark_changed(rows.slots());

        // A change needs the group's old rows, so those are written before any row is added.
        let touched = if self.emits_changes() { rows.distinct_slots(shard) } else { DistinctSlots::default() };
        let mut all_old_rows = results.write(&shard.values, &touched.slots[..touched.existing]);
        all_old_rows.resize(touched.slots.len(), NO_ROWS);

        for run in rows.runs() {
            self.accumulate(shard, &run);
        }

        let mut ready_slots = Vec::new();
        let mut ready_old_rows = Vec::new();
        for (slot, old_rows) in touched.slots.into_iter().zip(all_old_rows) {
            if self.input_retracts && shard.values.has_no_rows(slot) {
                results.add_change(|key| shard.write_key(slot, key), old_rows, NO_ROWS);
                shard.remove(slot);
            } else if self.may_need_refill && shard.values.clear_if_needs_refill(slot) {
                to_refill.push(GroupToRefill { shard: rows.shard(), slot, old_rows });
            } else {
                ready_slots.push(slot);
                ready_old_rows.push(old_rows);
            }
        }
        write_changes(shard, &ready_slots, ready_old_rows, results);
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<Accumulators>, slots: &[u32], firing: &TimerFiring) -> Result<()> {
        if self.emits_on_timer() {
            firing.output.add(self.present_rows(shard, slots).into_records())?;
        }
        for slot in slots {
            shard.remove(*slot);
        }
        Ok(())
    }

    /// `on_rows` itself marks the keys that a checkpoint must write, after it has left out the rows that lose.
    fn changes_every_key(&self) -> bool {
        false
    }
}

/// Writes the present rows of each of `slots`, and records that they replace the corresponding `old_rows`.
fn write_changes(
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

impl Operator for GroupAggregate<'_> {
    fn push(&mut self, _: Port, mut batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let logic = &self.driver.logic;
        if let Some(partial_updates) = &self.partial_updates {
            batch = partial_updates.complete(batch, &self.driver)?;
        }
        let combining = logic.combining(&batch);
        if let Some(late_windows) = &self.late_windows {
            batch = late_windows.reject_late_rows(batch)?;
        }
        if let Some(ranked_rows) = &self.ranked_rows {
            ranked_rows.update(&batch)?;
        }

        let tracking = logic.time_tracking(now);
        let route_range = |range| preaggregate(range, &logic.aggregates, &logic.prototype, tracking);
        let routed = self.exchange.route(batch, combining, route_range)?;
        let chunks = self.update_groups(&routed)?;
        // The input is freed before the later operators run.
        drop(routed);
        out(Batch::new(chunks, BatchKind::Rows))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, out: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        if let Some(late_windows) = &mut self.late_windows {
            late_windows.closed_until = progress.watermark;
        }

        let logic = &self.driver.logic;
        let until = due_until(logic.lifetime, progress, now, LogOrTable::of(logic.node));
        match logic.lifetime {
            Lifetime::Forever => {}
            // The final rows of a table need its closed windows.
            Lifetime::Window { .. } if logic.node.is_table && logic.node.demand.snapshot => {}
            Lifetime::Window { .. } => {
                let closed = self.driver.fire_timers(until)?;
                // The tag says which input row closed the window. A `union` merges its branches by that.
                let mut tag_and_emit = |batch| out(progress.tag_closed_windows(batch));
                logic.schema.emit_sorted(closed, BatchKind::Rows, &mut tag_and_emit)?;
            }
            Lifetime::Ttl { .. } => {
                let expired = self.driver.fire_timers(until)?;
                logic.schema.emit_sorted(expired, BatchKind::Expiry, out)?;
            }
        }

        if let Some(ranked_rows) = &self.ranked_rows {
            ranked_rows.remove_closed_windows(until)?;
        }
        Ok(progress.clone())
    }

    fn conclude(&mut self, out: OutputCollector) -> Result<()> {
        if self.driver.logic.node.demand.snapshot { self.emit_table(BatchKind::Snapshot, out) } else { Ok(()) }
    }
}

impl Checkpointed for GroupAggregate<'_> {
    fn replay(&mut self, out: OutputCollector) -> Result<()> {
        self.emit_table(BatchKind::Replay, out)
    }

    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for GroupAggregate<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
