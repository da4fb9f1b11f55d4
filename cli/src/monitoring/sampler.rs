//! Reads a run's monitor once a second, keeps a bounded history, and logs the diagnoses that become active.
//!
//! Sampling has a thread of its own, since a stuck engine is one of the things that it must report.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use weir_exec::{Host, Monitor, Readings};
use weir_planner::logical::LogicalPlan;

use super::diagnoses::{Diagnosis, DiagnosisId, RunProgress, SILENT_PARTITION, StageDiagnoser};
use super::interval::SampleInterval;
use super::stages::{MonitoredStage, stages};
use crate::failure::{FAILED, Failure};

const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// Current rates are averaged over this many samples.
const RECENT_SAMPLES: usize = 5;
/// The page's plots show this many samples.
const HISTORY_SAMPLES: usize = 300;
/// A diagnosis that comes and goes is logged no more often than this.
const MIN_TIME_BETWEEN_LOGS: Duration = Duration::from_secs(300);

/// The figures of the whole flow at one moment. The fields' names are keys of `history` in `/status.json`.
#[derive(Clone, Serialize)]
pub(crate) struct FlowSample {
    /// The wall clock, in seconds since 1970.
    pub time: f64,
    pub rows_in_per_second: f64,
    pub rows_out_per_second: f64,
    /// The unread rows of all the sources that can tell.
    pub lag_rows: Option<u64>,
    /// The lag of the source that is furthest behind.
    pub lag_seconds: Option<f64>,
    /// How far the slowest watermark is behind the wall clock.
    pub watermark_delay_seconds: Option<f64>,
}

/// All that has been kept of the samples so far. Both queues have their oldest entry first.
#[derive(Clone, Default)]
pub(crate) struct SampleHistory {
    /// The monitor's full readings at the last few samples.
    pub recent_readings: VecDeque<Arc<Readings>>,
    pub samples: VecDeque<FlowSample>,
    /// The diagnoses that held at the latest sample.
    pub active_diagnoses: Vec<Diagnosis>,
}

/// Samples one run. The HTTP server's threads read it while the sampling thread writes it.
pub(crate) struct Sampler {
    pub monitor: Arc<Monitor>,
    pub stages: Vec<MonitoredStage>,
    pub started: Instant,
    history: Mutex<SampleHistory>,
}

impl Sampler {
    /// `monitor` must have been made for the physical plan that `plan` was lowered to.
    pub(crate) fn new(plan: &LogicalPlan, monitor: Arc<Monitor>) -> Sampler {
        let recent_readings = VecDeque::from([Arc::new(monitor.read())]);
        let history = Mutex::new(SampleHistory { recent_readings, ..SampleHistory::default() });
        Sampler { monitor, stages: stages(plan), started: Instant::now(), history }
    }

    /// Returns a copy, so that a slow reader does not hold up the sampling.
    pub(crate) fn history(&self) -> SampleHistory {
        self.lock_history().clone()
    }

    fn lock_history(&self) -> MutexGuard<'_, SampleHistory> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The flow's rates over `interval`, and its lags at the end of it. `now` is the wall clock, in microseconds.
    pub(crate) fn summarize(&self, interval: SampleInterval, now: i64) -> FlowSample {
        let latest = interval.to;
        let stages = || self.stages.iter();
        FlowSample {
            time: (now / 1000) as f64 / 1e3,
            rows_in_per_second: interval.rate(|readings| readings.totals.rows_in),
            rows_out_per_second: interval.rate(|readings| readings.totals.rows_out),
            lag_rows: stages()
                .filter_map(|stage| stage.first_node_readings(latest).lag_rows)
                .reduce(u64::saturating_add),
            lag_seconds: stages().filter_map(|stage| stage.lag_seconds(latest)).reduce(f64::max),
            watermark_delay_seconds: stages()
                .filter_map(|stage| stage.watermark_lag_seconds(latest, now))
                .reduce(f64::max),
        }
    }

    /// Samples on another thread while `work` runs on this one, and takes a last sample after it.
    pub(crate) fn sample_during<T>(&self, host: &dyn Host, work: impl FnOnce() -> T) -> Result<T, Failure> {
        // Nothing is ever sent. Dropping the sender tells the sampling thread that the work has ended.
        let (running, ended) = channel::<()>();
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .name("watch".into())
                .spawn_scoped(scope, move || self.sample_until(&ended, host))
                .map_err(|error| Failure::new(FAILED, format!("cannot start a thread: {error}")))?;
            let outcome = work();
            drop(running);
            Ok(outcome)
        })
    }

    /// The loop of the sampling thread.
    fn sample_until(&self, ended: &Receiver<()>, host: &dyn Host) {
        let mut diagnosers = vec![StageDiagnoser::default(); self.stages.len()];
        let mut last_logged: BTreeMap<DiagnosisId, Instant> = BTreeMap::new();
        let mut progress = RunProgress::Running;
        while progress == RunProgress::Running {
            if ended.recv_timeout(SAMPLE_PERIOD) != Err(RecvTimeoutError::Timeout) {
                progress = RunProgress::Ended;
            }
            for diagnosis in self.take_sample(&mut diagnosers, host.now(), progress) {
                // The engine has logged a silent partition already.
                if diagnosis.id.kind == SILENT_PARTITION {
                    continue;
                }
                if last_logged.get(&diagnosis.id).is_none_or(|logged| logged.elapsed() >= MIN_TIME_BETWEEN_LOGS) {
                    last_logged.insert(diagnosis.id, Instant::now());
                    host.diagnose(diagnosis.id.kind, &diagnosis.message);
                }
            }
        }
    }

    /// Adds a sample to the history, and returns the diagnoses that were not active at the sample before.
    fn take_sample(&self, diagnosers: &mut [StageDiagnoser], now: i64, progress: RunProgress) -> Vec<Diagnosis> {
        let readings = Arc::new(self.monitor.read());
        let mut history = self.lock_history();

        let previous = history.recent_readings.back().unwrap_or(&readings);
        let sample = self.summarize(SampleInterval { from: previous, to: &readings }, now);

        let oldest = history.recent_readings.front().unwrap_or(&readings);
        let recent = SampleInterval { from: oldest, to: &readings };
        let mut active = Vec::new();
        for (diagnoser, stage) in diagnosers.iter_mut().zip(&self.stages) {
            active.extend(diagnoser.diagnose(stage, recent, progress));
        }
        let was_active = |id: DiagnosisId| history.active_diagnoses.iter().any(|earlier| earlier.id == id);
        let newly_active = active.iter().filter(|diagnosis| !was_active(diagnosis.id)).cloned().collect();

        history.active_diagnoses = active;
        push_bounded(&mut history.samples, sample, HISTORY_SAMPLES);
        push_bounded(&mut history.recent_readings, readings, RECENT_SAMPLES);
        newly_active
    }
}

/// Appends `item`, and first drops the oldest item if the queue is full.
fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, capacity: usize) {
    if queue.len() == capacity {
        queue.pop_front();
    }
    queue.push_back(item);
}
