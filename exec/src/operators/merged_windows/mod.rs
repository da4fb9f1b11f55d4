//! Aggregation in windows that are merged from parts: sessions, and overlapping windows that are made of panes.
//!
//! In `group_aggregate`, the window is part of the key. Here the key is the user's alone, and its state is a list of
//! partial windows, so that those can be merged. A window's row is given out when the watermark reaches the window's
//! end. Sessions can instead give a table, which also shows those that are still open.

mod panes;
mod partial_windows;
mod sessions;
mod sliding_window;

use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::physical::Node;
use weir_planner::{Lifetime, Placement};

use super::keyed::lifetime::WINDOW_KEY_COLUMNS;
use super::keyed::results::{ResultRows, ResultSchema};
use super::keyed::{
    AggregateInput, Combining, Exchange, KeyedDriver, KeyedLogic, ShardRows, TimeTracking, TimerFiring, WorkerRange,
    preaggregate,
};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress, ProgressStep};
use crate::aggregates::{Accumulators, Overflow, RetractionMode};
use crate::data::chunk::{Batch, BatchKind};
use crate::data::codec::put_int;
use crate::nodes::{PerPort, Port};
use crate::state::Shard;
use crate::{EarlyFilter, Result, StageStats};
pub(crate) use panes::drain_windows_of_key;
pub(crate) use partial_windows::{PartialWindow, PartialWindows, Role};
use sessions::{Sessions, TouchedTimes};

/// Finding the oldest open session reads every key. With up to this many keys, that is done after every batch.
const MAX_KEYS_SCANNED_EVERY_BATCH: u64 = 10_000;
/// With more keys, it is done once as many rows have come as there are keys, or else after this long.
const SCAN_INTERVAL_MICROS: i64 = 5_000_000;

/// The operator that aggregates in sessions or in overlapping windows.
pub(crate) struct MergedWindowAggregate<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, AggregateWindows<'a>>,
    last_scan: OpenSessionScan,
}

/// The result of a search for the oldest open session, and how things stood when it was made.
struct OpenSessionScan {
    /// No session that can still change starts earlier.
    oldest_open_start: i64,
    watermark: i64,
    wall_clock: i64,
    next_sequence_number: i64,
}

/// Adds rows to the partial windows of their keys, and gives out each window when its timer fires.
struct AggregateWindows<'a> {
    plan: &'a weir_planner::physical::Spans,
    node: &'a Node,
    /// Accumulators without slots, from which those of partial results are made.
    prototype: Accumulators,
    schema: Arc<ResultSchema>,
}

/// Returns a function that appends the key of an output row: the window's end, its start, and the user's `key`.
fn window_key(start: i64, end: i64, key: &[u8]) -> impl FnOnce(&mut Vec<u8>) {
    move |out| {
        put_int(end, out);
        put_int(start, out);
        out.extend_from_slice(key);
    }
}

impl<'a> MergedWindowAggregate<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a weir_planner::physical::Spans) -> Result<Self> {
        let new_accumulators = |overflow: &Overflow| {
            Accumulators::for_log(&plan.aggregates, setup.columns(Port::FIRST), RetractionMode::Never, overflow)
        };
        let overflow = Overflow::new(setup.ordered(Overflow::TABLE));
        let prototype = new_accumulators(&overflow.for_partials());
        let key_columns = WINDOW_KEY_COLUMNS + plan.keys.len();
        let schema = Arc::new(ResultSchema::new(setup, key_columns, &plan.aggregates));
        let state = PartialWindows::new(&new_accumulators(&overflow));
        let driver = setup.keyed(0, &state, AggregateWindows { plan, node: setup.node, prototype, schema });

        let exchange = setup.exchange(Port::FIRST, plan.keys.clone(), Lifetime::Forever)?;
        let last_scan = OpenSessionScan {
            oldest_open_start: i64::MIN,
            watermark: i64::MIN,
            wall_clock: i64::MIN,
            next_sequence_number: exchange.next_sequence_number(),
        };
        Ok(MergedWindowAggregate { exchange, driver, last_scan })
    }

    /// Returns a time before which no open session starts. It is that of the last scan, if another would cost too much.
    fn find_open_start(&mut self, sessions: Sessions, progress: &Progress, now: i64) -> Result<i64> {
        let key_count = self.driver.key_count();
        let next_sequence_number = self.exchange.next_sequence_number();
        let rows_since_scan = (next_sequence_number - self.last_scan.next_sequence_number) as u64;
        let is_affordable = key_count <= MAX_KEYS_SCANNED_EVERY_BATCH
            || rows_since_scan >= key_count
            || now - SCAN_INTERVAL_MICROS >= self.last_scan.wall_clock;

        let watermark = progress.watermark;
        if watermark > self.last_scan.watermark && (is_affordable || progress.ended) {
            let mut oldest_open_start = progress.oldest_open_start;
            self.driver.scan(
                |shard, slots| Ok(sessions.oldest_open_start(shard, slots, watermark)),
                |starts| {
                    oldest_open_start = starts.into_iter().flatten().fold(oldest_open_start, i64::min);
                    Ok(())
                },
            )?;
            self.last_scan = OpenSessionScan { oldest_open_start, watermark, wall_clock: now, next_sequence_number };
        }
        Ok(self.last_scan.oldest_open_start)
    }

    /// Gives out every session that is in the state, in batches of this `kind`. Overlapping windows give no table.
    fn emit_table(&self, kind: BatchKind, out: OutputCollector) -> Result<()> {
        let Some(sessions) = self.driver.logic.sessions() else { return Ok(()) };
        let read = |shard: &Shard<PartialWindows>, slots: &[u32]| {
            let mut results = ResultRows::new(&self.driver.logic.schema);
            let present = sessions.write_touched(shard, slots, &TouchedTimes::default(), &mut results);
            sessions.add_changes(shard, Vec::new(), present, &mut results);
            results.into_chunk()
        };
        self.driver.scan(read, |chunks| out(Batch::new(chunks, kind)))
    }
}

impl AggregateWindows<'_> {
    /// Returns `None` if the windows are made of panes.
    fn sessions(&self) -> Option<Sessions> {
        if let Placement::Session { gap } = self.plan.placement { Some(Sessions { gap }) } else { None }
    }

    fn accumulate(&self, shard: &mut Shard<PartialWindows>, rows: &ShardRows<AggregateInput>) {
        rows.prefetch_inputs();
        for run in rows.runs() {
            if let Placement::Panes(windows) = &self.plan.placement {
                panes::add_rows(windows, shard, &run);
            } else if let Some(sessions) = self.sessions() {
                sessions.add_rows(shard, &run);
            }
        }
    }
}

impl KeyedLogic for AggregateWindows<'_> {
    type State = PartialWindows;
    type Input = AggregateInput;
    type Output = ResultRows;

    fn on_rows(
        &self,
        shard: &mut Shard<PartialWindows>,
        rows: ShardRows<AggregateInput>,
        results: &mut ResultRows,
    ) -> Result<()> {
        let emits_changes = self.node.is_table && self.node.demand.live;
        if emits_changes && let Some(sessions) = self.sessions() {
            let touched = rows.distinct_slots(shard).slots;
            let times = TouchedTimes::of(shard, &rows);
            let before = sessions.write_touched(shard, &touched, &times, results);
            self.accumulate(shard, &rows);
            let after = sessions.write_touched(shard, &touched, &times, results);
            sessions.add_changes(shard, before, after, results);
        } else {
            self.accumulate(shard, &rows);
        }
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<PartialWindows>, slots: &[u32], firing: &TimerFiring) -> Result<()> {
        let mut closed = ResultRows::new(&self.schema);
        if let Placement::Panes(windows) = &self.plan.placement {
            panes::close_windows(windows, shard, slots, firing, &mut closed)?;
        } else if let Some(sessions) = self.sessions() {
            sessions.close(shard, slots, firing.until, &mut closed);
        }
        // A table already has the rows of its closed sessions.
        if self.node.is_table { Ok(()) } else { firing.output.add(closed.into_records()) }
    }
}

impl Operator for MergedWindowAggregate<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        let logic = &self.driver.logic;
        let tracking = match logic.sessions() {
            Some(Sessions { gap }) => TimeTracking::Session { gap },
            None => TimeTracking::Panes,
        };
        let route_range = |range: WorkerRange| preaggregate(range, &logic.plan.aggregates, &logic.prototype, tracking);
        let routed = self.exchange.route(batch, Combining::for_aggregates(&logic.plan.aggregates), route_range)?;
        let chunks = self.driver.process(&routed, || ResultRows::new(&logic.schema), ResultRows::into_chunk)?;
        // The input is freed before the later operators run.
        drop(routed);
        out(Batch::new(chunks, BatchKind::Rows))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, out: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let logic = &self.driver.logic;
        // The final rows of a table need its closed sessions, so those then stay in the state.
        if !logic.node.demand.snapshot {
            let closed = self.driver.fire_timers(progress.watermark)?;
            let mut tag_and_emit = |batch| out(progress.tag_closed_windows(batch));
            logic.schema.emit_sorted(closed, BatchKind::Rows, &mut tag_and_emit)?;
        }

        let Some(sessions) = logic.sessions() else { return Ok(progress.clone()) };
        let oldest_open_start =
            if logic.plan.reports_start { self.find_open_start(sessions, progress, now)? } else { i64::MIN };
        // The oldest open session is looked for only between batches, so nothing is known of it within one.
        let steps = progress.steps.iter().map(|step| ProgressStep { oldest_open_start: i64::MIN, ..*step }).collect();
        Ok(Progress { oldest_open_start, steps, ..progress.clone() })
    }

    fn conclude(&mut self, out: OutputCollector) -> Result<()> {
        if self.driver.logic.node.demand.snapshot { self.emit_table(BatchKind::Snapshot, out) } else { Ok(()) }
    }
}

impl Checkpointed for MergedWindowAggregate<'_> {
    fn dump(&mut self, out: OutputCollector) -> Result<()> {
        self.emit_table(BatchKind::Dump, out)
    }

    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for MergedWindowAggregate<'_> {
    fn early_filter(&self) -> Option<&EarlyFilter> {
        self.driver.logic.schema.early_filter.as_ref()
    }

    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
