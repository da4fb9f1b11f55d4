//! Aggregates in windows that are put together from parts: sessions, and the panes of overlapping windows.

mod list;
mod panes;
mod sessions;

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Lifetime, Node, Placement};

use super::keyed::results::{ResultRows, ResultSchema};
use super::keyed::{
    AggregateInput, Combining, Exchange, Firing, KeyedDriver, KeyedLogic, Marks, ShardRows, preaggregate,
};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup, Step};
use crate::aggregates::{Accumulators, Retraction};
use crate::data::chunk::{Batch, BatchKind};
use crate::data::codec::put_int;
use crate::nodes::{PerPort, Port};
use crate::state::Shard;
use crate::{Result, StageStats};
use list::SpanLists;
use sessions::Sessions;

/// Finding the oldest open session reads every key. With more keys than this, it is done only now and then.
const KEYS_READ_EACH_BATCH: u64 = 10_000;
const READ_EVERY: i64 = 5_000_000;

pub struct Spans<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, AggregateSpans<'a>>,
    open_start: i64,
    /// The watermark, the clock and the exchange's position when `open_start` was found.
    found_at: (i64, i64, i64),
}

/// Adds rows to the spans of their keys, and gives out each window when its timer fires.
struct AggregateSpans<'a> {
    plan: &'a weir_planner::Spans,
    node: &'a Node,
    like: Accumulators,
    schema: Arc<ResultSchema>,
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
        let like = Accumulators::new(&plan.aggregates, setup.columns(Port::FIRST), Retraction::Never);
        let schema = Arc::new(ResultSchema::new(&setup.node.columns, plan.keys.len() + 2, &plan.aggregates));
        let driver = setup.keyed(0, &SpanLists::new(&like), AggregateSpans { plan, node: setup.node, like, schema });
        let exchange = setup.exchange(Port::FIRST, plan.keys.clone(), Lifetime::Forever)?;
        Ok(Spans { found_at: (i64::MIN, i64::MIN, exchange.position), exchange, driver, open_start: i64::MIN })
    }

    fn find_open_start(&mut self, sessions: Sessions, progress: &Progress, now: i64) -> Result<i64> {
        let (keys, (watermark, time, position)) = (self.driver.key_count(), self.found_at);
        let is_affordable = keys <= KEYS_READ_EACH_BATCH
            || (self.exchange.position - position) as u64 >= keys
            || now - READ_EVERY >= time;
        if progress.watermark > watermark && (is_affordable || progress.ended) {
            let mut oldest = progress.open_start;
            self.driver.scan(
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

    /// Gives out the sessions that are kept. Panes give no table.
    fn scan(&self, kind: BatchKind, out: Out) -> Result<()> {
        let Some(sessions) = self.driver.logic.sessions() else { return Ok(()) };
        let read = |shard: &Shard<SpanLists>, slots: &[u32]| {
            let mut results = ResultRows::new(&self.driver.logic.schema);
            sessions.pair(shard, Vec::new(), sessions.write(shard, slots, &mut results), &mut results);
            results.into_chunk()
        };
        self.driver.scan(read, |chunks| out(Batch::new(chunks, kind)))
    }
}

impl AggregateSpans<'_> {
    fn sessions(&self) -> Option<Sessions> {
        if let Placement::Session { gap } = self.plan.placement { Some(Sessions { gap }) } else { None }
    }
}

impl KeyedLogic for AggregateSpans<'_> {
    type State = SpanLists;
    type Input = AggregateInput;
    type Output = ResultRows;

    fn on_rows(
        &self,
        shard: &mut Shard<SpanLists>,
        rows: ShardRows<AggregateInput>,
        results: &mut ResultRows,
    ) -> Result<()> {
        let shown = self.sessions().filter(|_| self.node.is_table && self.node.demand.live);
        let before = shown.map(|sessions| {
            let touched = rows.distinct_slots(shard).slots;
            (sessions, sessions.write(shard, &touched, results), touched)
        });
        for group in rows.groups() {
            if let Placement::Panes(windows) = &self.plan.placement {
                panes::add(windows, shard, group.input, group.rows, group.slots);
            } else if let Some(sessions) = self.sessions() {
                sessions.add(shard, group.input, group.rows, group.slots);
            }
        }
        if let Some((sessions, before, touched)) = before {
            sessions.pair(shard, before, sessions.write(shard, &touched, results), results);
        }
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<SpanLists>, slots: &[u32], firing: &Firing) -> Result<()> {
        let mut closed = ResultRows::new(&self.schema);
        if let Placement::Panes(windows) = &self.plan.placement {
            panes::close(windows, shard, slots, firing.until, &mut closed, firing.output)?;
        } else if let Some(sessions) = self.sessions() {
            sessions.close(shard, slots, firing.until, &mut closed);
        }
        if self.node.is_table { Ok(()) } else { firing.output.add(closed.into_records()) }
    }
}

impl Operator for Spans<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: Out) -> Result<()> {
        let spans = &self.driver.logic;
        let marks = spans.sessions().map_or(Marks::Panes, |Sessions { gap }| Marks::Session { gap });
        let route_range = |range| preaggregate(range, &spans.plan.aggregates, &spans.like, marks);
        let routed = self.exchange.route(batch, Combining::Preaggregate, route_range)?;
        let chunks = self.driver.process(&routed, || ResultRows::new(&spans.schema), ResultRows::into_chunk)?;
        drop(routed);
        out(Batch::new(chunks, BatchKind::Rows))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, out: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        // Closed sessions stay where the final rows need them.
        if !self.driver.logic.node.demand.snapshot {
            let closed = self.driver.fire_timers(progress.watermark)?;
            self.driver
                .logic
                .schema
                .drain(closed, BatchKind::Rows, &mut |batch| out(progress.tag_closed_windows(batch)))?;
        }
        let open_start = match self.driver.logic.sessions() {
            Some(sessions) if self.driver.logic.plan.reports_start => self.find_open_start(sessions, progress, now)?,
            Some(_) => i64::MIN,
            None => progress.open_start,
        };
        // The oldest open session is looked for only between batches.
        let within_batch = |step: &Step| Step { open_start: i64::MIN, ..*step };
        let steps = match self.driver.logic.sessions() {
            Some(_) => progress.steps.iter().map(within_batch).collect(),
            None => progress.steps.clone(),
        };
        Ok(Progress { open_start, steps, ..progress.clone() })
    }

    fn conclude(&mut self, out: Out) -> Result<()> {
        if self.driver.logic.node.demand.snapshot { self.scan(BatchKind::Snapshot, out) } else { Ok(()) }
    }
}

impl Checkpointed for Spans<'_> {
    fn replay(&mut self, out: Out) -> Result<()> {
        self.scan(BatchKind::Replay, out)
    }

    fn operator_state(&self) -> Json {
        self.exchange.position.into()
    }
}

impl Inspected for Spans<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
