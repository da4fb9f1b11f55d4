//! Reads each source on a thread of its own, one delivery ahead of the engine.
//!
//! A source's thread hands over each delivery through a channel with no buffer, which is all the backpressure there is.
//! Because the source runs ahead, the engine cannot ask it for its position at a checkpoint. Positions travel with the
//! deliveries instead, so the position that is stored always matches the rows that the engine has processed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, SendTimeoutError, Sender, bounded};
use serde_json::Value as Json;
use weir_planner::physical::{Node, Op, Plan};

use super::held_open::HeldOpen;
use super::monitoring::{DeliveryStatus, LagGauge};
use super::reading_order::{ReadingOrder, SourceStatus};
use crate::nodes::{InputPort, input_ports};
use crate::operators::{Environment, Progress};
use crate::parallel::task_times;
use crate::{Delivery, Error, Limits, Monitor, Result, Source, spawn};

/// A position can be costly to compute. A source is asked again only after this many times as long as its last answer
/// took, unless a checkpoint is waiting for it.
const POSITION_PAUSE_FACTOR: u32 = 50;
/// How long the end of a run waits for the sources to close their connections.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a source's lag is measured while its delivery waits for the engine.
const LAG_INTERVAL: Duration = Duration::from_millis(500);
/// A live source that has brought no rows for this long holds no other back, even if it has not caught up.
const MAX_STALL: Duration = Duration::from_secs(1);
/// A join stores each row, so a larger batch saves it no work. It only leaves more rows waiting to be dropped, and fits
/// the processor's caches less well.
const MAX_JOIN_BATCH_ROWS: usize = 1 << 18;
/// A batch waits for all of its calls to a service, and meanwhile the run can neither take a checkpoint nor stop.
const MAX_LOOKUP_BATCH_ROWS: usize = 1 << 16;
/// A flow that has a `limit` too may want only a few answers, and each call beyond those is wasted.
const MAX_LIMITED_LOOKUP_BATCH_ROWS: usize = 1 << 9;

/// The limits for one delivery, when `source_count` sources share the memory that is budgeted for a batch.
pub(crate) fn delivery_limits(plan: &Plan, env: &Environment, source_count: usize) -> Limits {
    // A stage that reads a table's changes may get two for each row: the old row, and the new one.
    let reads_changes = |node: &Node| input_ports(plan, node).iter().any(InputPort::brings_changes);
    let doubles_rows = plan.nodes.iter().any(|node| !matches!(node.op, Op::Sink(_)) && reads_changes(node));
    let mut max_rows = env.memory.batch_rows() / if doubles_rows { 2 } else { 1 };
    if plan.nodes.iter().any(|node| matches!(node.op, Op::StreamJoin(_))) {
        max_rows = max_rows.min(MAX_JOIN_BATCH_ROWS);
    }
    if plan.nodes.iter().any(|node| matches!(node.op, Op::ServiceLookup(_))) {
        max_rows = max_rows.min(if plan.has_limit() { MAX_LIMITED_LOOKUP_BATCH_ROWS } else { MAX_LOOKUP_BATCH_ROWS });
    }
    Limits {
        rows: env.settings.batch_rows.min(max_rows),
        bytes: env.memory.batch / source_count,
        latency: Duration::from_micros(env.settings.batch_latency as u64),
    }
}

/// A source that has not been read yet.
pub(crate) struct OpenedSource {
    /// The index of its node in the plan.
    pub node: usize,
    pub is_bounded: bool,
    /// Whether the engine is not told of the source's end, so that it leaves its windows open for a later run.
    pub stays_open: bool,
    pub source: Box<dyn Source>,
}

/// A delivery, as the main loop gets it.
pub(crate) struct ReceivedDelivery {
    /// The index in the plan of the source's node.
    pub node: usize,
    pub delivery: Delivery,
    /// When the source began to gather the delivery. A batch's latency is counted from here.
    pub poll_started_at: Instant,
}

/// What a source's thread sends to the engine's thread after one poll.
struct PolledDelivery {
    delivery: Delivery,
    /// The source's position just after the delivery, if it was asked for one.
    position: Option<Json>,
    poll_started_at: Instant,
    /// Whether more input was waiting to be read. Without a monitor this is not measured, and is always false.
    has_backlog: bool,
    /// Whether the source has been read up to where it was first known to end.
    has_reached_first_end: bool,
}

/// The engine's end of one source's thread.
struct SourceHandle {
    node: usize,
    is_bounded: bool,
    stays_open: bool,
    deliveries: Receiver<Result<PolledDelivery>>,
    /// The position just after all the rows that the engine has received. It is `None` if rows have come since the last
    /// known position.
    position: Option<Json>,
    has_ended: bool,
    has_backlog: bool,
    has_caught_up: bool,
    /// When the source last brought rows, or was opened. It is `None` while the source has nothing to read.
    last_busy: Option<Instant>,
    fraction_read: Option<f64>,
}

impl SourceHandle {
    fn status(&self) -> SourceStatus {
        let has_more = self.is_bounded || self.last_busy.is_some_and(|busy| busy.elapsed() < MAX_STALL);
        SourceStatus { has_ended: self.has_ended, has_caught_up: self.has_caught_up, has_more }
    }
}

/// The threads that read a plan's sources. Dropping this stops them.
pub(crate) struct SourceReaders {
    /// These are in the order of their nodes.
    sources: Vec<SourceHandle>,
    order: ReadingOrder,
    /// While this is set, every source sends a position with each delivery.
    wants_positions: Arc<AtomicBool>,
    /// Nothing is sent on this channel. Dropping the sender tells the threads that the run is over.
    keep_open: Option<Sender<()>>,
    /// Nothing is sent on this channel either. It disconnects when every thread has dropped its source.
    all_closed: Receiver<()>,
    monitor: Option<Arc<Monitor>>,
    /// When the engine began to wait for the next delivery. One wait may span several calls of `receive`.
    waiting_since: Option<Instant>,
}

/// The loop of a source's thread. It returns when the source ends or fails, or when the engine has gone.
fn poll_until_end(
    source: &mut dyn Source,
    limits: Limits,
    wants_position: &AtomicBool,
    deliveries: &Sender<Result<PolledDelivery>>,
    mut lag_gauge: Option<LagGauge>,
) {
    let mut position_due_at = Instant::now();
    loop {
        let poll_started_at = Instant::now();
        let mut message = source.poll(limits).map(|delivery| {
            let polled_at = Instant::now();
            let mut position = None;
            if delivery.ended || wants_position.load(Relaxed) || polled_at >= position_due_at {
                position = Some(source.position());
                position_due_at = polled_at + polled_at.elapsed() * POSITION_PAUSE_FACTOR;
            }
            let has_backlog = lag_gauge
                .as_mut()
                .is_some_and(|gauge| gauge.observe(source.extent(), &delivery, DeliveryStatus::JustRead));
            let has_reached_first_end = source.has_reached_first_end();
            PolledDelivery { delivery, position, poll_started_at, has_backlog, has_reached_first_end }
        });
        let is_last = message.as_ref().map_or(true, |polled| polled.delivery.ended);

        // The lag grows while the engine is stuck, so it is measured again for as long as the delivery waits.
        loop {
            message = match deliveries.send_timeout(message, LAG_INTERVAL) {
                Ok(()) => break,
                Err(SendTimeoutError::Timeout(message)) => message,
                Err(SendTimeoutError::Disconnected(_)) => return,
            };
            if let (Some(gauge), Ok(polled)) = (&mut lag_gauge, &message) {
                gauge.observe(source.extent(), &polled.delivery, DeliveryStatus::WaitingForEngine);
            }
        }
        if is_last {
            return;
        }
    }
}

impl SourceReaders {
    /// Starts a thread for each source. Any other source of the plan counts as ended.
    pub(crate) fn start(
        opened: Vec<OpenedSource>,
        plan: &Plan,
        env: &Environment,
        monitor: Option<Arc<Monitor>>,
    ) -> Result<SourceReaders> {
        let limits = delivery_limits(plan, env, opened.len().max(1));
        let wants_positions = Arc::new(AtomicBool::new(false));
        let (keep_open, run_is_over) = bounded(0);
        let (still_open, all_closed) = bounded::<()>(0);

        let mut sources = Vec::new();
        for OpenedSource { node, is_bounded, stays_open, source } in opened {
            let mut source = if stays_open { Box::new(HeldOpen::new(source)) } else { source };
            let (sender, deliveries) = bounded(0);
            sources.push(SourceHandle {
                node,
                is_bounded,
                stays_open,
                deliveries,
                position: Some(source.position()),
                has_ended: false,
                has_backlog: false,
                has_caught_up: false,
                last_busy: Some(Instant::now()),
                fraction_read: None,
            });

            let wants_position = wants_positions.clone();
            let run_is_over = run_is_over.clone();
            let still_open = still_open.clone();
            let lag_gauge = monitor.clone().map(|monitor| LagGauge::new(monitor, node));
            spawn("source", move || {
                poll_until_end(&mut *source, limits, &wants_position, &sender, lag_gauge);
                task_times::record_thread("source");
                // A source that has ended stays open, because the last checkpoint is still to be acknowledged to it.
                _ = run_is_over.recv();
                drop(source);
                drop(still_open);
            })?;
        }
        Ok(SourceReaders {
            sources,
            order: ReadingOrder::new(plan),
            wants_positions,
            keep_open: Some(keep_open),
            all_closed,
            monitor,
            waiting_since: None,
        })
    }

    /// Whether the engine has been told of the end of every source.
    pub(crate) fn have_ended(&self) -> bool {
        self.sources.iter().all(|source| source.has_ended && !source.stays_open)
    }

    /// Counts each source as ended for whose node `is_wanted` does not hold. One whose position is not known is read on
    /// until it is, since the last checkpoint needs that.
    pub(crate) fn abandon_unless(&mut self, is_wanted: impl Fn(usize) -> bool) {
        for source in self.sources.iter_mut().filter(|source| !is_wanted(source.node)) {
            if source.position.is_some() {
                (source.has_ended, source.has_caught_up, source.stays_open) = (true, true, false);
            } else {
                self.wants_positions.store(true, Relaxed);
            }
        }
    }

    /// Whether every bounded source has been read to its end, and every other as far as it went when the run began.
    pub(crate) fn have_caught_up(&self) -> bool {
        self.sources.iter().all(|source| source.has_caught_up)
    }

    /// Whether any source has input that is waiting to be read.
    pub(crate) fn have_backlog(&self) -> bool {
        self.sources.iter().any(|source| source.has_backlog && !source.has_ended)
    }

    /// Waits for the next delivery of any source that may be read now, and returns `None` if there is none within
    /// `timeout`. `progress` has that of each node's output.
    pub(crate) fn receive(&mut self, timeout: Duration, progress: &[Progress]) -> Result<Option<ReceivedDelivery>> {
        let waiting_since = *self.waiting_since.get_or_insert_with(Instant::now);

        let status_of = |node: usize| match self.sources.binary_search_by_key(&node, |source| source.node) {
            Ok(index) => self.sources[index].status(),
            Err(_) => SourceStatus { has_ended: true, has_caught_up: true, has_more: false },
        };
        let readable = self.order.readable(status_of, progress);
        let wants_positions = self.wants_positions.load(Relaxed);
        let mut select = Select::new();
        let mut candidates = Vec::new();
        for (index, source) in self.sources.iter().enumerate() {
            // A checkpoint cannot wait for the position of a source that is held back.
            if readable.contains(&source.node) || (wants_positions && source.position.is_none() && !source.has_ended) {
                select.recv(&source.deliveries);
                candidates.push(index);
            }
        }
        let Ok(ready) = select.select_timeout(timeout) else { return Ok(None) };
        let index = candidates[ready.index()];
        let PolledDelivery { mut delivery, position, poll_started_at, has_backlog, has_reached_first_end } = ready
            .recv(&self.sources[index].deliveries)
            .map_err(|_| Error::Internal("a source stopped without a word".into()))??;
        self.waiting_since = None;

        let source = &mut self.sources[index];
        if let Some(monitor) = &self.monitor {
            monitor.update(|readings| {
                let readings = &mut readings.nodes[source.node];
                readings.rows_in += delivery.rows() as u64;
                // The wait is the source's doing only if there were rows to read.
                if has_backlog {
                    readings.busy += waiting_since.elapsed();
                }
                if delivery.ended {
                    readings.behind_since = None;
                }
            });
        }

        // A delivery with no rows leaves the last known position valid.
        if position.is_some() || !delivery.slices.is_empty() {
            source.position = position;
        }
        source.has_backlog = has_backlog;
        source.has_ended = delivery.ended;
        let is_at_end = !source.is_bounded && delivery.partitions.iter().all(|partition| partition.caught_up);
        source.has_caught_up |= delivery.ended || is_at_end || (has_reached_first_end && !source.is_bounded);
        if is_at_end || delivery.rows() > 0 {
            source.last_busy = (!is_at_end).then(Instant::now);
        }
        source.fraction_read = if delivery.ended { Some(1.0) } else { delivery.done };
        delivery.ended &= !source.stays_open;
        Ok(Some(ReceivedDelivery { node: source.node, delivery, poll_started_at }))
    }

    /// Each source's position, by the index of its node. If a position is not known, this returns `None` and asks the
    /// sources to send theirs with their next deliveries.
    pub(crate) fn positions(&self) -> Option<BTreeMap<usize, Json>> {
        let positions: Option<BTreeMap<_, _>> =
            self.sources.iter().map(|source| Some((source.node, source.position.clone()?))).collect();
        self.wants_positions.store(positions.is_none(), Relaxed);
        positions
    }

    /// The fraction of the input that has been read, if all sources are bounded and at least one can tell. Every source
    /// has the same weight, whatever its size.
    pub(crate) fn fraction_read(&self) -> Option<f64> {
        let is_known = self.sources.iter().all(|source| source.is_bounded)
            && self.sources.iter().any(|source| source.fraction_read.is_some());
        let sum: f64 = self.sources.iter().filter_map(|source| source.fraction_read).sum();
        is_known.then(|| sum / self.sources.len() as f64)
    }
}

impl Drop for SourceReaders {
    fn drop(&mut self) {
        // Dropping the receivers wakes the threads that are waiting to hand over a delivery.
        self.sources.clear();
        self.keep_open = None;
        _ = self.all_closed.recv_timeout(CLOSE_TIMEOUT);
    }
}
