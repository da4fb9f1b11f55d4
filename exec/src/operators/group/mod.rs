//! Aggregates by key. It gives a table, or a log of windows as they close.

mod inherit;
mod rows;
mod stragglers;

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Aggregate, AggregateFunction, Lifetime, Node};

use super::keyed::results::{NOTHING, ResultRows, ResultSchema, Written};
use super::keyed::{
    AggregateInput, Combining, DistinctSlots, Exchange, Firing, KeyedDriver, KeyedLogic, Marks, Routed, RowGroup,
    ShardRows, lifetime, preaggregate,
};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::aggregates::{Accumulators, Retraction};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::nodes::{PerPort, Port};
use crate::state::{Shard, Values};
use crate::{Result, StageStats, parallel};
use inherit::Inheriting;
use rows::InputRows;
use stragglers::Stragglers;

pub struct Group<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, AggregateGroups<'a>>,
    /// For a grouping that ranks the rows of a table.
    input_rows: Option<InputRows<'a>>,
    stragglers: Option<Stragglers<'a>>,
    /// For the table of a source whose rows may be incomplete.
    inheriting: Option<Inheriting<'a>>,
}

/// Adds rows to the accumulators of their keys.
struct AggregateGroups<'a> {
    node: &'a Node,
    lifetime: Lifetime,
    aggregates: Vec<Aggregate>,
    like: Accumulators,
    schema: Arc<ResultSchema>,
    /// Whether rows are taken back, so that a group may go.
    retracts: bool,
    /// Whether a group may run out of ranked rows, and have to be refilled from [`InputRows`].
    refills: bool,
    /// Whether only a key's best rows count. Most rows then lose at once, and are worth leaving out first, since their
    /// keys need no comparing and no checkpoint.
    is_selective: bool,
}

/// What one task gathers from its shards.
struct GroupOutput {
    results: ResultRows,
    starving: Vec<Starving>,
}

/// A group whose new rows cannot be told until it has been refilled.
struct Starving {
    shard: usize,
    slot: u32,
    old: Written,
}

impl<'a> Group<'a> {
    pub fn new(setup: &Setup<'a>, plan: &weir_planner::Group) -> Result<Self> {
        let input = setup.inputs[Port::FIRST];
        let retracts = input.brings_changes();
        let mut aggregates = plan.aggregates.clone();
        if retracts {
            aggregates.push(Aggregate { function: AggregateFunction::Count, input: None });
        }
        let mut like = if input.is_table {
            Accumulators::of_table(&aggregates, input.columns, retracts)
        } else {
            Accumulators::new(&aggregates, input.columns, Retraction::Never)
        };
        if retracts {
            like.hide_last();
        }

        let refills = retracts && aggregates.iter().any(Aggregate::orders_rows);
        let logic = AggregateGroups {
            node: setup.node,
            lifetime: plan.keyed.lifetime,
            schema: Arc::new(ResultSchema::new(&setup.node.columns, plan.keyed.keys.len(), &aggregates)),
            is_selective: like.is_selective() && !matches!(plan.keyed.lifetime, Lifetime::Ttl { .. }),
            aggregates,
            like,
            retracts,
            refills,
        };
        Ok(Group {
            driver: setup.keyed(0, &logic.like.fresh(), logic),
            input_rows: refills.then(|| InputRows::new(setup, plan)),
            stragglers: Stragglers::new(setup, plan),
            exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), plan.keyed.lifetime)?,
            inheriting: Inheriting::new(setup, plan),
        })
    }

    /// Adds the rows to their groups, and returns the table's changes.
    fn change(&self, routed: &[Routed<AggregateInput>]) -> Result<Vec<Chunk>> {
        let start = || GroupOutput { results: ResultRows::new(&self.driver.logic.schema), starving: Vec::new() };
        let tasks = self.driver.process(routed, start, Ok)?;

        let starving: Vec<&Starving> = tasks.iter().flat_map(|task| &task.starving).collect();
        if let Some(input_rows) = self.input_rows.as_ref().filter(|_| !starving.is_empty()) {
            input_rows.refill(&self.driver, &starving)?;
        }

        let rows = tasks.iter().map(|task| task.results.written()).sum();
        parallel::map(tasks, rows, |GroupOutput { mut results, starving }| {
            for Starving { shard, slot, old } in starving {
                self.driver.revisit(shard, |shard| write(shard, &[slot], [old], &mut results))?;
            }
            results.into_chunk()
        })
    }

    fn scan(&self, kind: BatchKind, out: Out) -> Result<()> {
        let read = |shard: &Shard<Accumulators>, slots: &[u32]| self.driver.logic.present(shard, slots).into_chunk();
        self.driver.scan(read, |chunks| out(Batch::new(chunks, kind)))
    }
}

/// How far apart the times of a batch's rows lie.
fn time_span(batch: &Batch) -> i64 {
    let widen = |(least, most): (i64, i64), time: &i64| (least.min(*time), most.max(*time));
    let (least, most) =
        batch.chunks.iter().fold((i64::MAX, i64::MIN), |span, chunk| chunk.times(None).iter().fold(span, widen));
    most.saturating_sub(least)
}

impl AggregateGroups<'_> {
    fn is_live(&self) -> bool {
        self.node.is_table && self.node.demand.live
    }

    /// Whether a group's rows are given out when its timer fires: as a closed window of a log, or as the retraction of
    /// a row that has outlived its TTL. A closed window of a table stays in that table, so only its state goes.
    fn emits_on_timer(&self) -> bool {
        match self.lifetime {
            Lifetime::Forever => false,
            Lifetime::Window { .. } => !self.node.is_table,
            Lifetime::Ttl { .. } => self.is_live(),
        }
    }

    fn add(&self, shard: &mut Shard<Accumulators>, group: &RowGroup<AggregateInput>) {
        let RowGroup { input, rows, slots, .. } = *group;
        let mut from = 0;
        if let Lifetime::Ttl { ttl, .. } = self.lifetime {
            for (index, (row, slot)) in group.iter().enumerate() {
                if shard.renew(slot, input.marks[0][row], ttl) {
                    input.add_to(&mut shard.values, &rows[from..index], &slots[from..index]);
                    shard.values.reset(slot);
                    from = index;
                }
                shard.renew(slot, input.marks[1][row], ttl);
            }
        }
        input.add_to(&mut shard.values, &rows[from..], &slots[from..]);
    }

    fn present(&self, shard: &Shard<Accumulators>, slots: &[u32]) -> ResultRows {
        let mut results = ResultRows::new(&self.schema);
        write(shard, slots, std::iter::repeat(NOTHING), &mut results);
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
        GroupOutput { results, starving }: &mut GroupOutput,
    ) -> Result<()> {
        rows.set_window_timers(shard, self.lifetime);
        if self.is_selective {
            rows.retain(|group, flags| group.input.flag_contenders(&shard.values, group.rows, group.slots, flags));
        }
        shard.mark_changed(rows.slots());

        let touched = if self.is_live() { rows.distinct_slots(shard) } else { DistinctSlots::default() };
        let mut old = results.write(&shard.values, &touched.slots[..touched.existing]);
        old.resize(touched.slots.len(), NOTHING);
        for group in rows.groups() {
            self.add(shard, &group);
        }

        let mut settled_slots = Vec::new();
        let mut settled_old = Vec::new();
        for (slot, old) in touched.slots.into_iter().zip(old) {
            if self.retracts && shard.values.is_gone(slot) {
                results.pair(|key| shard.write_key(slot, key), old, NOTHING);
                shard.remove(slot);
            } else if self.refills && shard.values.reopen_if_starving(slot) {
                starving.push(Starving { shard: rows.shard(), slot, old });
            } else {
                settled_slots.push(slot);
                settled_old.push(old);
            }
        }
        write(shard, &settled_slots, settled_old, results);
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<Accumulators>, slots: &[u32], firing: &Firing) -> Result<()> {
        if self.emits_on_timer() {
            firing.output.add(self.present(shard, slots).into_records())?;
        }
        for slot in slots {
            shard.remove(*slot);
        }
        Ok(())
    }

    /// Keys are marked as changed only after the rows that lose have been left out.
    fn changes_every_key(&self) -> bool {
        false
    }
}

fn write(shard: &Shard<Accumulators>, slots: &[u32], old: impl IntoIterator<Item = Written>, changes: &mut ResultRows) {
    for ((slot, new), old) in slots.iter().zip(changes.write(&shard.values, slots)).zip(old) {
        changes.pair(|key| shard.write_key(*slot, key), old, new);
    }
}

impl Operator for Group<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        let groups = &self.driver.logic;
        let batch = match &self.inheriting {
            Some(inheriting) => inheriting.complete(batch, &self.driver)?,
            None => batch,
        };
        let (marks, combines) = match groups.lifetime {
            Lifetime::Ttl { by_event_time: false, .. } => (Marks::Ttl { now: Some(now) }, true),
            // Then only a key's first row in the batch can start it afresh.
            Lifetime::Ttl { ttl, .. } => (Marks::Ttl { now: None }, time_span(&batch) <= ttl),
            // A partial result cannot take back a row that it never had.
            _ => (Marks::None, !groups.refills),
        };
        let batch = match &self.stragglers {
            Some(stragglers) => stragglers.reject(batch)?,
            None => batch,
        };
        if let Some(input_rows) = &self.input_rows {
            input_rows.update(&batch)?;
        }
        let combining = if combines { Combining::Preaggregate } else { Combining::Never };
        let route_range = |range| preaggregate(range, &groups.aggregates, &groups.like, marks);
        let routed = self.exchange.route(batch, combining, route_range)?;
        let chunks = self.change(&routed)?;
        drop(routed);
        out(Batch::new(chunks, BatchKind::Rows))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, out: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        if let Some(stragglers) = &mut self.stragglers {
            stragglers.closed_until = progress.watermark;
        }
        let groups = &self.driver.logic;
        let until = lifetime::due_until(groups.lifetime, progress, now, groups.node.is_table);
        match groups.lifetime {
            Lifetime::Forever => {}
            // The final rows of a table need its closed windows.
            Lifetime::Window { .. } if groups.node.is_table && groups.node.demand.snapshot => {}
            Lifetime::Window { .. } => {
                let closed = self.driver.fire_timers(until)?;
                groups.schema.drain(closed, BatchKind::Rows, &mut |batch| out(progress.tag_closed_windows(batch)))?;
            }
            Lifetime::Ttl { .. } => groups.schema.drain(self.driver.fire_timers(until)?, BatchKind::Expiry, out)?,
        }
        if let Some(input_rows) = &self.input_rows {
            input_rows.forget(until)?;
        }
        Ok(progress.clone())
    }

    fn conclude(&mut self, out: Out) -> Result<()> {
        if self.driver.logic.node.demand.snapshot { self.scan(BatchKind::Snapshot, out) } else { Ok(()) }
    }
}

impl Checkpointed for Group<'_> {
    fn replay(&mut self, out: Out) -> Result<()> {
        self.scan(BatchKind::Replay, out)
    }

    fn operator_state(&self) -> Json {
        self.exchange.position.into()
    }
}

impl Inspected for Group<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
