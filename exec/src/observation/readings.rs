//! What has been measured of a run, up to one instant.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{StageStats, Stats};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Starting,
    Running,
    Ending,
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Readings {
    pub at: Instant,
    pub phase: Phase,
    /// Without the stages.
    pub totals: Stats,
    /// One for each of the plan's nodes.
    pub nodes: Vec<NodeReadings>,
    pub batch_time: Histogram,
    pub batch_latency: Histogram,
    pub checkpoint_time: Histogram,
    /// When the stored state was last known to be current. None without one.
    pub checkpoint_at: Option<Instant>,
    /// Newest first.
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

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct NodeReadings {
    pub rows_in: u64,
    pub rows_out: u64,
    /// The engine's time in this node alone; for a source, the time that it waited for rows that were there to read.
    pub busy: Duration,

    /// Of a source that can tell.
    pub lag_rows: Option<u64>,
    /// Of a source: since when its oldest unread row is known to have waited.
    pub behind_since: Option<Instant>,

    /// Of a watermark, once it has a value.
    pub watermark: Option<i64>,
    /// Of a watermark: the partition that has held it back the longest by its silence.
    pub silent: Option<(String, Duration)>,
    /// Of a node that judges rows' times: how many it has seen, and how many of those were late.
    pub judged_rows: u64,
    pub late_rows: u64,
    /// About how far the late rows were behind the watermark, in seconds, all added up.
    pub late_seconds: f64,

    /// Of a keyed node.
    pub exchange: Option<StageStats>,
    pub state_keys: u64,
    pub state_bytes: u64,
    pub cache_hits: u64,
    pub cache_misses: u64,

    /// Of a sink.
    pub blocked: Duration,
    pub retries: u64,
}

#[derive(Clone)]
#[non_exhaustive]
pub struct RecentReject {
    /// Microseconds since 1970.
    pub time: i64,
    pub reason: &'static str,
    pub origin: String,
    pub message: String,
    pub raw: String,
}

const BOUNDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

#[derive(Clone, Default)]
pub struct Histogram {
    counts: [u64; BOUNDS.len()],
    pub count: u64,
    pub sum: Duration,
}

impl Histogram {
    pub(crate) fn record(&mut self, time: Duration) {
        let within = self.counts.iter_mut().zip(BOUNDS).filter(|(_, bound)| time.as_secs_f64() <= *bound);
        within.for_each(|(count, _)| *count += 1);
        self.count += 1;
        self.sum += time;
    }

    /// Each bound in seconds, and how many were no longer than that.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.into_iter().zip(self.counts)
    }
}
