//! The metrics of a run, as of one instant.
//!
//! Counts and times are totals since the run began, so a rate is the difference between two readings.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{StageStats, Stats};

/// Which part of its life a run is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The run is loading lookups, opening connectors or restoring its state.
    Starting,
    /// The run is processing input. Table queries are answered only in this phase.
    Running,
    /// The run reads no more input. It is writing its final rows or its last checkpoint, or has done so.
    Ending,
}

/// A copy of a run's metrics, from [`Monitor::read`](super::Monitor::read).
#[derive(Clone)]
#[non_exhaustive]
pub struct Readings {
    /// When the copy was taken.
    pub at: Instant,
    pub phase: Phase,
    /// The totals of the run. [`Stats::stages`] and [`Stats::checkpoints`] are not filled in here; see
    /// [`NodeReadings::exchange`] and `checkpoint_time`.
    pub totals: Stats,
    /// The metrics of each node, in the order of the plan's nodes.
    pub nodes: Vec<NodeReadings>,
    /// How long the engine took over each delivery that had rows.
    pub batch_time: Histogram,
    /// For each delivery that had rows, the time from when its source began to gather it until the sinks had it. The
    /// wait for a checkpoint is not included.
    pub batch_latency: Histogram,
    /// For each checkpoint, the time from its start until its output was published.
    pub checkpoint_time: Histogram,
    /// When the stored state was last known to be current. It is `None` in a run without checkpoints.
    pub checkpoint_at: Option<Instant>,
    /// A sample of the latest rejects, newest first. It is empty unless the monitor was made to keep them.
    pub rejects: VecDeque<RecentReject>,
}

impl Readings {
    pub(super) fn new(nodes: usize) -> Readings {
        Readings {
            at: Instant::now(),
            phase: Phase::Starting,
            totals: Stats::default(),
            nodes: vec![NodeReadings::default(); nodes],
            batch_time: Histogram::default(),
            batch_latency: Histogram::default(),
            checkpoint_time: Histogram::default(),
            checkpoint_at: None,
            rejects: VecDeque::new(),
        }
    }
}

/// The metrics of one node. A field that does not apply to the node keeps its default.
///
/// The fields that come from the operators and the state store are refreshed between batches, about ten times a second
/// at most, so they may trail the counts of rows.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct NodeReadings {
    /// How many rows the node has taken. An update of a table counts as two, the old row and the new. A source's count
    /// includes malformed rows.
    pub rows_in: u64,
    /// How many rows the node has given out, or for a sink, written.
    pub rows_out: u64,
    /// The engine's time in this node alone. For a source, it is the time that the engine waited for rows that were
    /// there to be read.
    pub busy: Duration,

    /// For a source that knows its [`Extent`](crate::Extent): how many rows are yet to be read.
    pub lag_rows: Option<u64>,
    /// For a source that is behind: since when its oldest unread row is known to have waited.
    pub behind_since: Option<Instant>,

    /// For a watermark node, once it has a value: the watermark, in microseconds since 1970.
    pub watermark: Option<i64>,
    /// For a watermark or a union: the name of the partition whose silence has held it back the longest, and the length
    /// of that silence.
    pub silent: Option<(String, Duration)>,
    /// For a node that rejects late rows: how many rows it has checked.
    pub judged_rows: u64,
    /// How many of the `judged_rows` were late.
    pub late_rows: u64,
    /// An estimate of how far the late rows were behind the watermark, in seconds, summed over all of them.
    pub late_seconds: f64,

    /// For a keyed node that spreads its rows over the workers: how they were spread.
    pub exchange: Option<StageStats>,
    /// For a keyed node: how many keys it holds, in memory or spilled.
    pub state_keys: u64,
    /// For a keyed node: how much memory its state takes.
    pub state_bytes: u64,
    /// For a keyed node: how many lookups of a key were answered from memory.
    pub cache_hits: u64,
    /// For a keyed node: how many lookups of a key went to RocksDB.
    pub cache_misses: u64,

    /// For a sink: the time spent waiting for it, which includes publishing after checkpoints.
    pub blocked: Duration,
    /// For a sink: how many attempts have failed and been made again.
    pub retries: u64,
}

/// A row that was set aside. Apart from `time`, its fields are the columns of the `rejects` stream.
#[derive(Clone)]
#[non_exhaustive]
pub struct RecentReject {
    /// When the reject was sampled, in microseconds since 1970.
    pub time: i64,
    /// One of `malformed`, `error` and `late`.
    pub reason: &'static str,
    /// Where the row is from, such as `file:line`, or the stage that rejected a computed row.
    pub origin: String,
    /// What was wrong with the row.
    pub message: String,
    /// The row's text.
    pub raw: String,
}

/// The inclusive upper bound of each of a histogram's buckets, in seconds.
const BUCKET_BOUNDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

/// A histogram of durations with cumulative buckets, as Prometheus has them.
#[derive(Clone, Default)]
pub struct Histogram {
    /// For each of [`BUCKET_BOUNDS`], how many durations were no longer than that.
    counts: [u64; BUCKET_BOUNDS.len()],
    /// How many durations have been recorded, including those beyond the last bucket.
    pub count: u64,
    /// The sum of all the recorded durations.
    pub sum: Duration,
}

impl Histogram {
    pub(crate) fn record(&mut self, time: Duration) {
        for (count, bound) in self.counts.iter_mut().zip(BUCKET_BOUNDS) {
            if time.as_secs_f64() <= bound {
                *count += 1;
            }
        }
        self.count += 1;
        self.sum += time;
    }

    /// Gives each bucket's upper bound in seconds, in increasing order, with the number of durations that were no
    /// longer than that.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BUCKET_BOUNDS.into_iter().zip(self.counts)
    }
}
