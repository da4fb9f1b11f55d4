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
//! `max` keeps only a group's best few rows. If retractions use those up, the group is *refilled* from an ordered
//! index (`rank_index.rs`) over a copy of the input table, the [`RankedRowStore`].
//!
//! This file has the operator. `groups.rs` has what rows and timers do to the groups of one shard.

mod groups;
mod late_windows;
mod long_rankings;
mod losing_updates;
mod partial_updates;
mod rank_index;
mod ranked_rows;

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::Lifetime;
use weir_planner::physical::{Aggregate, AggregateFunction};

use super::keyed::lifetime::{LogOrTable, due_until};
use super::keyed::results::{ResultRows, ResultSchema};
use super::keyed::{AggregateInput, Exchange, KeyedDriver, Routed, WorkerRange, preaggregate, shard_runs};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::aggregates::{Accumulators, Overflow, RetractionMode};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::state::sorter::Sorter;
use crate::state::{FoundSlots, Shard};
use crate::{EarlyFilter, Result, StageStats, parallel};
use groups::{AggregateGroups, GroupOutput};
use late_windows::LateWindowFilter;
use losing_updates::without_losing_updates;
use partial_updates::PartialUpdateResolver;
use rank_index::RankIndex;
use ranked_rows::RankedRowStore;

/// A result with fewer rows or list elements than this is too small to need a limit on how many are built at once.
const MIN_LIMITED_RESULT_LENGTH: usize = 8;
/// Building a row of a change takes at least this much memory, with the row that it replaces.
const MIN_CHANGE_BYTES: usize = 64;

/// The operator of a hash aggregation.
pub(crate) struct GroupAggregate<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, AggregateGroups<'a>>,
    /// Present if the aggregation ranks the rows of a table that may retract them.
    ranked_rows: Option<RankedRowStore<'a>>,
    /// Whether such a table is ranked as one group, in one way, and nothing else is computed of it.
    is_one_ranking: bool,
    /// Present if a `union` may bring rows of windows that have closed here.
    late_windows: Option<LateWindowFilter<'a>>,
    /// Present if this is the table of a keyed source whose rows may be incomplete, such as an upsert that leaves some
    /// columns to the row that it replaces.
    partial_updates: Option<PartialUpdateResolver<'a>>,
    /// About how much memory the changes may take that are built at once.
    batch_bytes: usize,
}

impl<'a> GroupAggregate<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &weir_planner::physical::Group) -> Result<Self> {
        let input = setup.inputs[Port::FIRST];
        let input_retracts = input.brings_changes();
        let mut aggregates = plan.aggregates.clone();
        if input_retracts {
            aggregates.push(Aggregate { function: AggregateFunction::Count, input: None });
        }
        let new_accumulators = |overflow: &Overflow| {
            let retraction = if input_retracts { RetractionMode::Refilled } else { RetractionMode::Never };
            let mut accumulators = if input.is_table {
                Accumulators::for_table(&aggregates, input.columns, retraction, overflow)
            } else {
                Accumulators::for_log(&aggregates, input.columns, retraction, overflow)
            };
            if input_retracts {
                accumulators.hide_row_count();
            }
            accumulators
        };
        let overflow = Overflow::new(setup.ordered(Overflow::TABLE));
        let stored_prototype = new_accumulators(&overflow);
        let prototype = new_accumulators(&overflow.for_partials());

        let may_need_refill = input_retracts && aggregates.iter().any(Aggregate::orders_rows);
        let logic = AggregateGroups {
            node: setup.node,
            lifetime: plan.keyed.lifetime,
            schema: Arc::new(ResultSchema::new(setup, plan.keyed.keys.len(), &aggregates)),
            // Under a TTL, a row that loses must still renew its key.
            is_selective: prototype.is_selective() && !matches!(plan.keyed.lifetime, Lifetime::Ttl { .. }),
            long_ranking: long_rankings::is_long_ranking(&aggregates).then(|| Sorter::new(&setup.env.store)),
            aggregates,
            prototype,
            input_retracts,
            may_need_refill,
        };
        let new_ranked_rows = || RankedRowStore::new(setup, plan, RankIndex::new(setup.ordered(3), &plan.aggregates));
        Ok(GroupAggregate {
            driver: setup.keyed(0, &stored_prototype, logic),
            ranked_rows: may_need_refill.then(new_ranked_rows),
            is_one_ranking: may_need_refill && plan.keyed.keys.is_empty() && plan.aggregates.len() == 1,
            late_windows: LateWindowFilter::new(setup, plan),
            exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), plan.keyed.lifetime)?,
            partial_updates: PartialUpdateResolver::new(setup, plan),
            batch_bytes: setup.env.memory.batch,
        })
    }

    /// How many of the batch's rows may be added before their changes are given out. One row can change all of a
    /// top-N or of a list, so the changes of a whole batch may be many times as large as the batch.
    fn max_rows_per_output(&self, batch: &Batch) -> usize {
        let logic = &self.driver.logic;
        let result_length = |aggregate: &Aggregate| match aggregate.function {
            AggregateFunction::Top { n, .. } | AggregateFunction::LastN(n) => n,
            _ => 0,
        };
        let length: usize = logic.aggregates.iter().map(result_length).sum();
        if !logic.emits_changes() || logic.long_ranking.is_some() || length < MIN_LIMITED_RESULT_LENGTH {
            return usize::MAX;
        }
        let change_bytes = MIN_CHANGE_BYTES.max(2 * batch.bytes() / batch.rows().max(1));
        self.batch_bytes / (length * change_bytes)
    }

    /// Adds the rows of some `shards` to their groups, and returns the table's changes. Those of a long ranking are
    /// left in its sorter.
    fn update_groups(&mut self, routed: &[Routed<AggregateInput>], shards: Range<usize>) -> Result<Vec<Chunk>> {
        let driver = &self.driver;
        let start = || GroupOutput { results: ResultRows::new(&driver.logic.schema), to_refill: Vec::new() };
        let tasks = driver.process_shards(routed, shards, start, Ok)?;

        let needs_refills = tasks.iter().any(|task| !task.to_refill.is_empty());
        let ranked_rows = self.ranked_rows.as_mut().filter(|_| needs_refills);
        let index = ranked_rows.map(RankedRowStore::index_for_refills).transpose()?;

        let rows = tasks.iter().map(|task| task.results.row_count()).sum();
        parallel::map(tasks, rows, |GroupOutput { mut results, to_refill }| {
            for groups in to_refill.chunk_by(|a, b| a.shard == b.shard) {
                let keys = Keys::from_bytes(groups.iter().map(|group| group.key.as_slice()));
                driver.revisit(groups[0].shard, &keys, |shard, slots| {
                    if let Some(index) = index {
                        for (group, slot) in groups.iter().zip(slots) {
                            index.refill(&mut shard.values, *slot, group.shard, &group.key);
                        }
                    }
                    let before = groups.iter().map(|group| &group.before);
                    driver.logic.write_changes(shard, slots, before, &mut results)
                })?;
            }
            results.into_chunk()
        })
    }

    /// Gives out the present rows of every group, in batches of this `kind`.
    fn emit_table(&self, kind: BatchKind, out: OutputCollector) -> Result<()> {
        let logic = &self.driver.logic;
        if logic.long_ranking.is_some() {
            let sorter = self.driver.new_sorter();
            self.driver.scan(|shard, slots| logic.sort_present_rows(shard, slots, &sorter), |_| Ok(()))?;
            return logic.schema.emit_sorted(sorter, kind, out);
        }
        let read = |shard: &Shard<Accumulators>, slots: &[u32]| logic.present_rows(shard, slots).into_chunk();
        self.driver.scan(read, |chunks| out(Batch::new(chunks, kind)))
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
        if let Some(ranked_rows) = &mut self.ranked_rows {
            ranked_rows.update(&batch)?;
        }
        if self.is_one_ranking {
            let rows = batch.rows();
            batch = without_losing_updates(batch, &self.driver)?;
            // The rows that were dropped have come in too.
            self.exchange.number_rows(rows - batch.rows());
        }

        let max_rows = self.max_rows_per_output(&batch);
        let tracking = logic.time_tracking(now);
        let route_range = |range: WorkerRange| preaggregate(range, &logic.aggregates, &logic.prototype, tracking);
        let routed = self.exchange.route(batch, combining, route_range)?;
        let mut chunks = Vec::new();
        for shards in shard_runs(&routed, max_rows) {
            if !chunks.is_empty() {
                out(Batch::new(chunks, BatchKind::Rows))?;
            }
            chunks = self.update_groups(&routed, shards)?;
        }
        // The input is freed before the later operators run.
        drop(routed);

        let logic = &self.driver.logic;
        match &logic.long_ranking {
            Some(sorter) => long_rankings::emit_changes(sorter.take(), &logic.schema, out),
            None => out(Batch::new(chunks, BatchKind::Rows)),
        }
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

        if let Some(ranked_rows) = &mut self.ranked_rows {
            ranked_rows.remove_closed_windows(until)?;
        }
        Ok(progress.clone())
    }

    fn conclude(&mut self, out: OutputCollector) -> Result<()> {
        if self.driver.logic.node.demand.snapshot { self.emit_table(BatchKind::Snapshot, out) } else { Ok(()) }
    }
}

impl Checkpointed for GroupAggregate<'_> {
    fn dump(&mut self, out: OutputCollector) -> Result<()> {
        self.emit_table(BatchKind::Dump, out)
    }

    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for GroupAggregate<'_> {
    fn early_filter(&self) -> Option<&EarlyFilter> {
        self.driver.logic.schema.early_filter.as_ref()
    }

    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }

    fn dump_keys(&self, keys: &Keys, out: OutputCollector) -> Result<()> {
        let logic = &self.driver.logic;
        let sorter = self.driver.new_sorter();
        let read = |shard: &Shard<Accumulators>, _: &[u32], found: &FoundSlots| {
            let is_stored = |index: &usize| !found.created.contains(&(*index as u32));
            let slots: Vec<u32> = (0..found.slots.len()).filter(is_stored).map(|index| found.slots[index]).collect();
            logic.sort_present_rows(shard, &slots, &sorter)
        };
        self.driver.look_up(&Routed::all(keys), read)?.into_iter().collect::<Result<()>>()?;
        logic.schema.emit_sorted(sorter, BatchKind::Dump, out)
    }
}
