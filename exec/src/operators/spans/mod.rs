//! Aggregates in windows that are put together from parts: sessions, and the panes of overlapping windows.

mod list;
mod panes;
mod sessions;

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Lifetime, Node, Placement};

use super::changes::{Changes, Layout};
use super::{Operator, Out, Progress, Setup, Step};
use crate::aggregates::{Accumulators, Retraction};
use crate::data::chunk::{Batch, BatchKind};
use crate::data::codec::put_int;
use crate::skew::{Exchange, Marks, Part, in_tasks, preaggregate};
use crate::state::sorter::Sorter;
use crate::state::{Found, Shard, Store, Table};
use crate::{Result, StageStats};
use list::SpanLists;
use sessions::Sessions;

/// Finding the oldest open session reads every key. With more keys than this, it is done only now and then.
const KEYS_READ_EACH_BATCH: u64 = 10_000;
const READ_EVERY: i64 = 5_000_000;

pub struct Spans<'a> {
    exchange: Exchange,
    parts: Parts<'a>,
    open_start: i64,
    /// The watermark, the clock and the exchange's position when `open_start` was found.
    found_at: (i64, i64, i64),
}

struct Parts<'a> {
    plan: &'a weir_planner::Spans,
    node: &'a Node,
    store: &'a Store,
    like: Accumulators,
    layout: Layout,
    table: Arc<Table<SpanLists>>,
}

fn window_key(start: i64, end: i64, key: &[u8]) -> impl FnOnce(&mut Vec<u8>) {
    move |out| {
        put_int(end, out);
        put_int(start, out);
        out.extend_from_slice(key);
    }
}

impl<'a> Spans<'a> {
    pub fn new(setup: &Setup<'a>, plan: &'a weir_planner::Spans) -> Result<Self> {
        let like = Accumulators::new(&plan.aggregates, setup.input(), Retraction::Never);
        let layout = Layout::new(&setup.node.columns, plan.keys.len() + 2, &plan.aggregates);
        let parts = Parts {
            plan,
            node: setup.node,
            store: &setup.env.store,
            table: setup.table(0, &SpanLists::new(&like)),
            like,
            layout,
        };
        let exchange = setup.exchange(plan.keys.clone(), Lifetime::Forever)?;
        Ok(Spans { found_at: (i64::MIN, i64::MIN, exchange.position), exchange, parts, open_start: i64::MIN })
    }

    fn find_open_start(&mut self, sessions: Sessions, progress: &Progress, now: i64) -> Result<i64> {
        let (keys, (watermark, time, position)) = (self.parts.table.entries(), self.found_at);
        let is_affordable = keys <= KEYS_READ_EACH_BATCH
            || (self.exchange.position - position) as u64 >= keys
            || now - READ_EVERY >= time;
        if progress.watermark > watermark && (is_affordable || progress.ended) {
            let mut oldest = progress.open_start;
            self.parts.table.scan(
                |shard, slots| Ok(sessions.oldest_open(shard, slots, progress.watermark)),
                |starts| {
                    oldest = starts.into_iter().flatten().fold(oldest, i64::min);
                    Ok(())
                },
            )?;
            (self.open_start, self.found_at) = (oldest, (progress.watermark, now, self.exchange.position));
        }
        Ok(self.open_start)
    }
}

impl Parts<'_> {
    fn sessions(&self) -> Option<Sessions> {
        if let Placement::Session { gap } = self.plan.placement { Some(Sessions { gap }) } else { None }
    }

    fn merge(&self, shard: &mut Shard<SpanLists>, index: usize, parts: &[Part], changes: &mut Changes) -> Result<()> {
        let mut found = Found::default();
        parts.iter().try_for_each(|part| shard.find(part.routed.keys(index), &mut found))?;
        let shown = self.sessions().filter(|_| self.node.is_table && self.node.demand.live);
        let before = shown.map(|sessions| {
            let touched = shard.distinct(&found).0;
            (sessions, sessions.write(shard, &touched, changes), touched)
        });
        let mut slots = found.slots.as_slice();
        for part in parts {
            let rows = part.routed.rows(index);
            let slots = slots.split_off(..rows.len()).unwrap_or_default();
            match (&self.plan.placement, self.sessions()) {
                (Placement::Panes(windows), _) => panes::add(windows, shard, part, rows, slots),
                (_, sessions) => sessions.iter().for_each(|sessions| sessions.add(shard, part, rows, slots)),
            }
        }
        if let Some((sessions, before, touched)) = before {
            sessions.pair(shard, before, sessions.write(shard, &touched, changes), changes);
        }
        Ok(())
    }

    fn close(&self, until: i64, out: Out) -> Result<()> {
        let sorter = Sorter::new(self.store);
        self.table.fire(until, |shard, slots| {
            let mut closed = Changes::new(&self.layout);
            match (&self.plan.placement, self.sessions()) {
                (Placement::Panes(windows), _) => panes::close(windows, shard, slots, until, &mut closed, &sorter)?,
                (_, sessions) => sessions.iter().for_each(|sessions| sessions.close(shard, slots, until, &mut closed)),
            }
            if self.node.is_table { Ok(()) } else { sorter.add(closed.into_records()) }
        })?;
        self.layout.drain(sorter, BatchKind::Rows, out)
    }

    fn scan(&self, kind: BatchKind, out: Out) -> Result<()> {
        let Some(sessions) = self.sessions() else { return Ok(()) };
        let read = |shard: &Shard<SpanLists>, slots: &[u32]| {
            let mut changes = Changes::new(&self.layout);
            sessions.pair(shard, Vec::new(), sessions.write(shard, slots, &mut changes), &mut changes);
            changes.into_chunk()
        };
        self.table.scan(read, |chunks| out(Batch::new(chunks, kind)))
    }
}

impl Operator for Spans<'_> {
    fn push(&mut self, batch: Batch, _: i64, out: Out) -> Result<()> {
        let spans = &self.parts;
        let marks = spans.sessions().map_or(Marks::Panes, |Sessions { gap }| Marks::Session { gap });
        let ranges = self.exchange.ranges(batch, true)?;
        let parts = preaggregate(&mut self.exchange, ranges, &spans.plan.aggregates, &spans.like, marks)?;
        let chunks = in_tasks(parts.iter().map(|part| &part.routed), |shards| {
            let mut changes = Changes::new(&spans.layout);
            shards.iter().try_for_each(|index| {
                spans.table.with(*index, |shard| spans.merge(shard, *index, &parts, &mut changes))
            })?;
            changes.into_chunk()
        })?;
        drop(parts);
        out(Batch::new(chunks, BatchKind::Rows))
    }

    fn advance(&mut self, progress: Progress, now: i64, out: Out) -> Result<Progress> {
        // Closed sessions stay where the final rows need them.
        if !self.parts.node.demand.snapshot {
            self.parts.close(progress.watermark, &mut |batch| out(progress.tag_closed_windows(batch)))?;
        }
        let open_start = match self.parts.sessions() {
            Some(sessions) if self.parts.plan.reports_start => self.find_open_start(sessions, &progress, now)?,
            Some(_) => i64::MIN,
            None => progress.open_start,
        };
        // The oldest open session is looked for only between batches.
        let within_batch = |step: &Step| Step { open_start: i64::MIN, ..*step };
        let steps = match self.parts.sessions() {
            Some(_) => progress.steps.iter().map(within_batch).collect(),
            None => progress.steps.clone(),
        };
        Ok(Progress { open_start, steps, ..progress })
    }

    fn conclude(&mut self, out: Out) -> Result<()> {
        if self.parts.node.demand.snapshot { self.parts.scan(BatchKind::Snapshot, out) } else { Ok(()) }
    }

    fn replay(&mut self, out: Out) -> Result<()> {
        self.parts.scan(BatchKind::Replay, out)
    }

    fn memo(&self) -> Json {
        self.exchange.position.into()
    }

    fn stage(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.parts.table.entries()))
    }
}
