//! What the engine gets from the process: the clock, signals and standard error.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use signal_hook::consts::{SIGINT, SIGKILL, SIGTERM};
use weir_exec::{Host, Monitor, Stats};
use weir_planner::Secrets;

use crate::flow::Flow;
use crate::meter::Meter;
use crate::{FAILED, Failure, WRONG_USE};

/// For testing recovery: `STEP:N` kills the process when it has passed that step of a checkpoint N times.
const CRASH_AT: &str = "WEIR_CRASH_AT";
/// A `batch.latency` under this many microseconds puts latency before throughput.
const PROMPT: i64 = 50_000;

pub struct Process {
    secrets: Arc<Secrets>,
    stop: Arc<AtomicBool>,
    crash: Option<(String, AtomicU64)>,
    monitor: Option<Arc<Monitor>>,
    pub meter: Meter,
}

impl Process {
    pub fn new(flow: &Flow) -> Result<Process, Failure> {
        if flow.plan.settings.batch_latency < PROMPT {
            crate::allocator::forgo_huge_pages();
        }
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // A second signal ends the process at once.
            signal_hook::flag::register_conditional_default(signal, stop.clone())
                .and_then(|_| signal_hook::flag::register(signal, stop.clone()))
                .map_err(|error| Failure::new(FAILED, format!("cannot listen for signals: {error}")))?;
        }
        let crash = std::env::var(CRASH_AT).ok().map(|point| {
            let parsed =
                point.split_once(':').and_then(|(step, nth)| Some((step.into(), nth.parse::<u64>().ok()?.into())));
            parsed.ok_or_else(|| Failure::new(WRONG_USE, format!("{CRASH_AT} must look like committed:2")))
        });
        Ok(Process {
            secrets: flow.secrets.clone(),
            stop,
            crash: crash.transpose()?,
            monitor: None,
            meter: Meter::new(&flow.plan),
        })
    }

    pub fn reporting_to(self, monitor: &Arc<Monitor>) -> Process {
        Process { monitor: Some(monitor.clone()), ..self }
    }
}

/// In microseconds since 1970.
pub fn wall_clock() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

impl Host for Process {
    fn now(&self) -> i64 {
        wall_clock()
    }

    fn warn(&self, message: &str) {
        self.meter.aside(|| tracing::warn!("{}", self.secrets.redact(message)));
    }

    fn diagnose(&self, kind: &str, message: &str) {
        self.meter.aside(|| tracing::warn!(diagnosis = kind, "{}", self.secrets.redact(message)));
    }

    fn monitor(&self) -> Option<Arc<Monitor>> {
        self.monitor.clone()
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Relaxed)
    }

    fn progress(&self, stats: &Stats, done: Option<f64>) {
        self.meter.update(stats, done);
    }

    fn economize(&self) {
        crate::allocator::economize();
    }

    fn committing(&self, step: &str, _epoch: u64) {
        if self.crash.as_ref().is_some_and(|(fatal, left)| fatal == step && left.fetch_sub(1, Relaxed) == 1) {
            _ = signal_hook::low_level::raise(SIGKILL);
        }
    }
}
