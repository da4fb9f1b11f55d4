//! The work that the engine's thread does for the monitor between two batches: it records metrics and answers table
//! queries.
//!
//! That time is taken from the flow, so both are rationed. Costly readings are collected at an interval, and each read
//! of a whole table is followed by a cool-down in proportion to how long it took. A look-up by key needs none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::data::chunk::Chunk;
use crate::data::keys::Keys;
use crate::observation::{Monitor, PendingQuery, Phase, RecentReject};
use crate::operators::Environment;
use crate::parallel::lock;
use crate::rejects::RowDescription;
use crate::runtime::Engine;
use crate::{Error, Result, Stats};

/// How often the operators and the store are asked for their readings.
const COLLECT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_RECENT_REJECTS: usize = 20;
/// After a table has been read, it is not read again for this many times as long as that took.
const COOL_DOWN_FACTOR: u32 = 4;
/// Takes the place of [`COOL_DOWN_FACTOR`] while input is waiting to be read.
const COOL_DOWN_FACTOR_WITH_BACKLOG: u32 = 64;

/// The timing of one read of a table.
struct TableRead {
    finished_at: Instant,
    took: Duration,
}

/// Serves the monitor from the main loop.
pub(crate) struct MetricsRecorder<'a> {
    monitor: Arc<Monitor>,
    env: &'a Environment<'a>,
    collected_at: Instant,
    /// The latest read of each table that has been queried, by node.
    last_reads: BTreeMap<usize, TableRead>,
}

impl<'a> MetricsRecorder<'a> {
    /// Collects the first readings, and marks the run as running.
    pub(crate) fn start(monitor: Arc<Monitor>, env: &'a Environment<'a>, engine: &Engine) -> Self {
        let mut recorder = MetricsRecorder { monitor, env, collected_at: Instant::now(), last_reads: BTreeMap::new() };
        recorder.collect_readings(engine);
        recorder.monitor.update(|readings| readings.phase = Phase::Running);
        recorder
    }

    /// Records the timing of a delivery that the engine has just finished with.
    pub(crate) fn record_batch(&self, poll_started_at: Instant, received_at: Instant) {
        self.monitor.update(|readings| {
            readings.batch_time.record(received_at.elapsed());
            readings.batch_latency.record(poll_started_at.elapsed());
        });
    }

    /// Publishes the totals, collects the other readings if they are due, and answers the queries that look up a key
    /// or whose tables have cooled down. `has_backlog` says that input is waiting to be read.
    pub(crate) fn between_batches(&mut self, engine: &Engine, totals: Stats, has_backlog: bool) -> Result<()> {
        self.monitor.update(|readings| readings.totals = totals);
        if self.collected_at.elapsed() >= COLLECT_INTERVAL {
            self.collect_readings(engine);
        }

        let is_look_up = |pending: &mut PendingQuery| engine.keys_of_query(&pending.query).is_some();
        let look_ups: Vec<_> = lock(&self.monitor.pending_queries).extract_if(.., is_look_up).collect();
        for pending in look_ups {
            let keys = engine.keys_of_query(&pending.query);
            answer_queries(engine, pending.query.node, keys.as_ref(), vec![pending])?;
        }

        let factor = if has_backlog { COOL_DOWN_FACTOR_WITH_BACKLOG } else { COOL_DOWN_FACTOR };
        let has_cooled_down = |node: usize| {
            self.last_reads.get(&node).is_none_or(|read| read.finished_at.elapsed() >= read.took * factor)
        };
        let mut due_by_node = BTreeMap::<usize, Vec<PendingQuery>>::new();
        for pending in lock(&self.monitor.pending_queries).extract_if(.., |pending| has_cooled_down(pending.query.node))
        {
            if pending.deadline > Instant::now() {
                due_by_node.entry(pending.query.node).or_default().push(pending);
            }
        }
        for (node, queries) in due_by_node {
            let started_at = Instant::now();
            answer_queries(engine, node, None, queries)?;
            self.last_reads.insert(node, TableRead { finished_at: Instant::now(), took: started_at.elapsed() });
        }
        Ok(())
    }

    /// Marks the run as ending, and turns away the queries that are still waiting.
    pub(crate) fn begin_ending(&self) {
        self.monitor.update(|readings| readings.phase = Phase::Ending);
        let waiting = std::mem::take(&mut *lock(&self.monitor.pending_queries));
        for pending in waiting {
            pending.reply(Some("the flow is ending".into()));
        }
    }

    /// Takes the readings that cost too much to take after every batch.
    pub(crate) fn collect_readings(&mut self, engine: &Engine) {
        // Finding a reject's text takes time, so it is done before the monitor is locked.
        let sampled = if self.monitor.keeps_rejects { self.env.rejects.take_sample() } else { Vec::new() };
        let time = self.env.host.now();
        let mut rejects = Vec::new();
        for reject in sampled {
            let RowDescription { location: origin, raw } = reject.origin.describe();
            rejects.push(RecentReject { time, reason: reject.reason.name(), origin, message: reject.message, raw });
        }

        self.monitor.update(|readings| {
            readings.totals = engine.stats();
            engine.fill_readings(&mut readings.nodes);
            for reject in rejects {
                readings.rejects.push_front(reject);
            }
            readings.rejects.truncate(MAX_RECENT_REJECTS);
        });
        self.collected_at = Instant::now();
    }
}

/// Answers all the queries of one table with a single pass over its rows, or over those of some `keys`.
fn answer_queries(engine: &Engine, node: usize, keys: Option<&Keys>, mut queries: Vec<PendingQuery>) -> Result<()> {
    let columns = engine.columns(node);
    let mut visit = |chunk: &Chunk| {
        for pending in &mut queries {
            pending.add_rows(chunk, columns);
        }
    };
    let failure = match engine.read_table(node, keys, &mut visit) {
        Ok(()) => None,
        // Reading may move state to or from disk. If that fails the state can no longer be trusted, so the run stops.
        Err(error @ (Error::Spill(_) | Error::Io { .. } | Error::Internal(_))) => return Err(error),
        Err(error) => Some(error.to_string()),
    };

    for pending in queries {
        pending.reply(failure.clone());
    }
    Ok(())
}
