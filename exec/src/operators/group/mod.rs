//! Aggregates by key. It gives a table, or a log of windows as they close.

mod contenders;
mod inherit;
mod rows;
mod stragglers;

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Aggregate, AggregateFunction, Lifetime, Node};

use super::changes::{Changes, Layout, NOTHING, Written};
use super::{Operator, Out, Progress, Setup, lifetime};
use crate::aggregates::{Accumulators, Retraction};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::skew::{Exchange, Marks, Part, in_tasks, preaggregate};
use crate::state::sorter::Sorter;
use crate::state::{Found, Shard, Store, Table, Values};
use crate::{Result, StageStats, parallel};
use contenders::Contenders;
use inherit::Inheriting;
use rows::InputRows;
use stragglers::Stragglers;

pub struct Group<'a> {
    exchange: Exchange,
    groups: Groups<'a>,
    /// For the table of a source whose rows may be incomplete.
    inheriting: Option<Inheriting<'a>>,
}

struct Groups<'a> {
    node: &'a Node,
    store: &'a Store,
    lifetime: Lifetime,
    aggregates: Vec<Aggregate>,
    like: Accumulators,
    layout: Layout,
    table: Arc<Table<Accumulators>>,
    /// Whether rows are taken back, so that a group may go.
    retracts: bool,
    /// Whether rows that change nothing are worth picking out first.
    is_selective: bool,
    input_rows: Option<InputRows>,
    stragglers: Option<Stragglers<'a>>,
}

/// A group whose new rows cannot be told until it has been refilled.
struct Starving {
    shard: usize,
    slot: u32,
    old: Written,
}

impl<'a> Group<'a> {
    pub fn new(setup: &Setup<'a>, plan: &weir_planner::Group) -> Result<Self> {
        let (retracts, mut aggregates) = (setup.reads_changes(), plan.aggregates.clone());
        aggregates.extend(retracts.then_some(Aggregate { function: AggregateFunction::Count, input: None }));
        let mut like = match setup.reads_table() {
            true => Accumulators::of_table(&aggregates, setup.input(), retracts),
            false => Accumulators::new(&aggregates, setup.input(), Retraction::Never),
        };
        if retracts {
            like.hide_last();
        }
        let groups = Groups {
            node: setup.node,
            store: &setup.env.store,
            lifetime: plan.keyed.lifetime,
            layout: Layout::new(&setup.node.columns, plan.keyed.keys.len(), &aggregates),
            table: setup.table(0, &like),
            input_rows: (retracts && aggregates.iter().any(Aggregate::orders_rows))
                .then(|| InputRows::new(setup, plan)),
            stragglers: Stragglers::new(setup, plan),
            is_selective: like.is_selective() && !matches!(plan.keyed.lifetime, Lifetime::Ttl { .. }),
            aggregates,
            like,
            retracts,
        };
        let exchange = setup.exchange(plan.keyed.keys.clone(), plan.keyed.lifetime)?;
        Ok(Group { exchange, groups, inheriting: Inheriting::new(setup, plan) })
    }
}

/// How far apart the times of a batch's rows lie.
fn time_span(batch: &Batch) -> i64 {
    let widen = |(least, most): (i64, i64), time: &i64| (least.min(*time), most.max(*time));
    let (least, most) =
        batch.chunks.iter().fold((i64::MAX, i64::MIN), |span, chunk| chunk.times(None).iter().fold(span, widen));
    most.saturating_sub(least)
}

impl Groups<'_> {
    fn is_live(&self) -> bool {
        self.node.is_table && self.node.demand.live
    }

    fn add(&self, shard: &mut Shard<Accumulators>, part: &Part, rows: &[u32], slots: &[u32]) {
        let mut from = 0;
        if let Lifetime::Ttl { ttl, .. } = self.lifetime {
            for (place, (row, slot)) in rows.iter().zip(slots).enumerate() {
                if shard.renew(*slot, part.marks[0][*row as usize], ttl) {
                    part.add_to(&mut shard.values, &rows[from..place], &slots[from..place]);
                    shard.values.reset(*slot);
                    from = place;
                }
                shard.renew(*slot, part.marks[1][*row as usize], ttl);
            }
        }
        part.add_to(&mut shard.values, &rows[from..], &slots[from..]);
    }

    fn merge(&self, index: usize, parts: &[Part], changes: &mut Changes, starving: &mut Vec<Starving>) -> Result<()> {
        self.table.with(index, |shard| {
            let mut found = Found::default();
            parts.iter().try_for_each(|part| shard.find_or_create(part.routed.keys(index), &mut found))?;
            lifetime::time_windows(self.lifetime, shard, &found);
            let contenders = self.is_selective.then(|| Contenders::pick(&shard.values, index, parts, &mut found));
            shard.mark_changed(&found.slots);
            let (touched, existing) = if self.is_live() { shard.distinct(&found) } else { (Vec::new(), 0) };
            let mut old = changes.write(&shard.values, &touched[..existing]);
            old.resize(touched.len(), NOTHING);
            let mut slots = found.slots.as_slice();
            for (place, part) in parts.iter().enumerate() {
                let rows = contenders.as_ref().map_or(part.routed.rows(index), |contenders| contenders.rows(place));
                self.add(shard, part, rows, slots.split_off(..rows.len()).unwrap_or_default());
            }
            let mut settled = (Vec::new(), Vec::new());
            for (slot, old) in touched.into_iter().zip(old) {
                if self.retracts && shard.values.is_gone(slot) {
                    changes.pair(|key| shard.write_key(slot, key), old, NOTHING);
                    shard.remove(slot);
                } else if self.input_rows.is_some() && shard.values.reopen_if_starving(slot) {
                    starving.push(Starving { shard: index, slot, old });
                } else {
                    settled.extend([(slot, old)]);
                }
            }
            write(shard, &settled.0, settled.1, changes);
            Ok(())
        })
    }

    fn change(&self, parts: &[Part]) -> Result<Vec<Chunk>> {
        let tasks = in_tasks(parts.iter().map(|part| &part.routed), |shards| {
            let (mut changes, mut starving) = (Changes::new(&self.layout), Vec::new());
            shards.iter().try_for_each(|shard| self.merge(*shard, parts, &mut changes, &mut starving))?;
            Ok((changes, starving))
        })?;
        let starving: Vec<(usize, u32)> =
            tasks.iter().flat_map(|task| &task.1).map(|group| (group.shard, group.slot)).collect();
        if let Some(input_rows) = self.input_rows.as_ref().filter(|_| !starving.is_empty()) {
            input_rows.refill(&self.table, &self.aggregates, &starving)?;
        }
        let rows = tasks.iter().map(|(changes, _)| changes.written()).sum();
        parallel::map(tasks, rows, |(mut changes, starving)| {
            for Starving { shard, slot, old } in starving {
                self.table.with(shard, |shard| {
                    write(shard, &[slot], [old], &mut changes);
                    Ok(())
                })?;
            }
            changes.into_chunk()
        })
    }

    fn present(&self, shard: &Shard<Accumulators>, slots: &[u32]) -> Changes<'_> {
        let mut changes = Changes::new(&self.layout);
        write(shard, slots, std::iter::repeat(NOTHING), &mut changes);
        changes
    }

    fn scan(&self, kind: BatchKind, out: Out) -> Result<()> {
        self.table.scan(|shard, slots| self.present(shard, slots).into_chunk(), |chunks| out(Batch::new(chunks, kind)))
    }

    /// Removes the groups that are due, and gives out their rows.
    fn close(&self, until: i64, kind: BatchKind, out: Out) -> Result<()> {
        let sorter = Sorter::new(self.store);
        self.table.fire(until, |shard, slots| {
            sorter.add(self.present(shard, slots).into_records())?;
            slots.iter().for_each(|slot| shard.remove(*slot));
            Ok(())
        })?;
        self.layout.drain(sorter, kind, out)
    }
}

fn write(shard: &Shard<Accumulators>, slots: &[u32], old: impl IntoIterator<Item = Written>, changes: &mut Changes) {
    for ((slot, new), old) in slots.iter().zip(changes.write(&shard.values, slots)).zip(old) {
        changes.pair(|key| shard.write_key(*slot, key), old, new);
    }
}

impl Operator for Group<'_> {
    fn push(&mut self, batch: Batch, now: i64, out: Out) -> Result<()> {
        let groups = &self.groups;
        let batch = match &self.inheriting {
            Some(inheriting) => inheriting.complete(batch, &groups.table)?,
            None => batch,
        };
        let (marks, combines) = match groups.lifetime {
            Lifetime::Ttl { by_event_time: false, .. } => (Marks::Ttl { now: Some(now) }, true),
            // Then only a key's first row in the batch can start it afresh.
            Lifetime::Ttl { ttl, .. } => (Marks::Ttl { now: None }, time_span(&batch) <= ttl),
            // A partial result cannot take back a row that it never had.
            _ => (Marks::None, groups.input_rows.is_none()),
        };
        let batch = match &groups.stragglers {
            Some(stragglers) => stragglers.reject(batch)?,
            None => batch,
        };
        groups.input_rows.iter().try_for_each(|rows| rows.update(&batch))?;
        let ranges = self.exchange.ranges(batch, combines)?;
        let parts = preaggregate(&mut self.exchange, ranges, &groups.aggregates, &groups.like, marks)?;
        let chunks = groups.change(&parts)?;
        drop(parts);
        out(Batch::new(chunks, BatchKind::Rows))
    }

    fn advance(&mut self, progress: Progress, now: i64, out: Out) -> Result<Progress> {
        if let Some(stragglers) = &mut self.groups.stragglers {
            stragglers.closed_until = progress.watermark;
        }
        let (groups, node) = (&self.groups, self.groups.node);
        let until = lifetime::due_until(groups.lifetime, &progress, now, node.is_table);
        match groups.lifetime {
            Lifetime::Forever => {}
            Lifetime::Window { .. } if !node.is_table => {
                groups.close(until, BatchKind::Rows, &mut |batch| out(progress.tag_closed_windows(batch)))?;
            }
            // A closed window stays in the table, so its state is all that goes, unless the final rows need it.
            Lifetime::Window { .. } if node.demand.snapshot => {}
            Lifetime::Ttl { .. } if groups.is_live() => groups.close(until, BatchKind::Expiry, out)?,
            Lifetime::Window { .. } | Lifetime::Ttl { .. } => lifetime::forget(&groups.table, until)?,
        }
        groups.input_rows.iter().try_for_each(|rows| rows.forget(until))?;
        Ok(progress)
    }

    fn conclude(&mut self, out: Out) -> Result<()> {
        if self.groups.node.demand.snapshot { self.groups.scan(BatchKind::Snapshot, out) } else { Ok(()) }
    }

    fn replay(&mut self, out: Out) -> Result<()> {
        self.groups.scan(BatchKind::Replay, out)
    }

    fn memo(&self) -> Json {
        self.exchange.position.into()
    }

    fn stage(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.groups.table.entries()))
    }
}
