//! The engine's host for a real run: it gives the clock, turns signals into a stop, and logs redacted warnings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use signal_hook::consts::{SIGINT, SIGKILL, SIGTERM};
use weir::internal::wall_clock;
use weir_exec::{Host, Monitor, Stats};
use weir_planner::DataLocation;
use weir_planner::Secrets;
use weir_planner::physical::{Node, Op, Plan};

use crate::allocator;
use crate::failure::{FAILED, Failure, WRONG_USE};
use crate::flow::PlannedFlow;
use crate::progress_meter::ProgressMeter;

/// The environment variable with which tests of recovery set a [`CrashPoint`], as `STEP:N`.
const CRASH_VARIABLE: &str = "WEIR_CRASH_AT";
/// A flow whose `batch.latency` is below this is taken to want low latency more than throughput.
const LOW_LATENCY_MICROS: i64 = 50_000;

/// The host of `weir run` and of `weir explain --analyze`.
pub(crate) struct ProcessHost {
    secrets: Arc<Secrets>,
    /// Set by the first SIGINT or SIGTERM.
    stop_requested: Arc<AtomicBool>,
    crash_point: Option<CrashPoint>,
    monitor: Option<Arc<Monitor>>,
    /// The progress bar, which shares standard error with the logs.
    pub meter: ProgressMeter,
}

impl ProcessHost {
    /// Also prepares the process for the run: installs the signal handlers, and tunes the allocator.
    pub(crate) fn new(flow: &PlannedFlow) -> Result<ProcessHost, Failure> {
        if wants_low_latency(&flow.plan.physical) {
            allocator::disable_huge_pages();
        }
        Ok(ProcessHost {
            secrets: flow.secrets.clone(),
            stop_requested: install_signal_handlers()?,
            crash_point: CrashPoint::from_environment()?,
            monitor: None,
            meter: ProgressMeter::new(&flow.plan.physical),
        })
    }

    /// Makes the engine record its measurements in `monitor`.
    pub(crate) fn reporting_to(self, monitor: &Arc<Monitor>) -> ProcessHost {
        ProcessHost { monitor: Some(monitor.clone()), ..self }
    }
}

/// Whether the flow asks for short batches, or reads a pipe or a terminal, whose rows are taken as soon as they come.
fn wants_low_latency(plan: &Plan) -> bool {
    let reads_stdin = |node: &Node| match &node.op {
        Op::Source(source) => source.options.connector().location == DataLocation::StandardStream,
        _ => false,
    };
    plan.settings.batch_latency < LOW_LATENCY_MICROS || (plan.nodes.iter().any(reads_stdin) && !stdin_is_file())
}

fn stdin_is_file() -> bool {
    std::fs::metadata("/dev/stdin").is_ok_and(|metadata| metadata.is_file())
}

/// Returns a flag that the first SIGINT or SIGTERM sets. A second signal ends the process at once.
fn install_signal_handlers() -> Result<Arc<AtomicBool>, Failure> {
    let stop_requested = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // The order matters: the handler that ends the process must test the flag before the other one sets it.
        signal_hook::flag::register_conditional_default(signal, stop_requested.clone())
            .and_then(|_| signal_hook::flag::register(signal, stop_requested.clone()))
            .map_err(|error| Failure::new(FAILED, format!("cannot listen for signals: {error}")))?;
    }
    Ok(stop_requested)
}

/// The moment at which a test wants the process killed: when it has passed one step of a commit for the Nth time.
struct CrashPoint {
    step: String,
    passes_left: AtomicU64,
}

impl CrashPoint {
    fn from_environment() -> Result<Option<CrashPoint>, Failure> {
        let Ok(text) = std::env::var(CRASH_VARIABLE) else { return Ok(None) };
        let malformed = || Failure::new(WRONG_USE, format!("{CRASH_VARIABLE} must look like committed:2"));
        let (step, passes) = text.split_once(':').ok_or_else(malformed)?;
        let passes = passes.parse().map_err(|_| malformed())?;
        Ok(Some(CrashPoint { step: step.to_string(), passes_left: AtomicU64::new(passes) }))
    }

    /// Counts one pass of `step`, and kills the process if that was the last.
    fn pass(&self, step: &str) {
        if self.step == step && self.passes_left.fetch_sub(1, Relaxed) == 1 {
            _ = signal_hook::low_level::raise(SIGKILL);
        }
    }
}

impl Host for ProcessHost {
    fn now(&self) -> i64 {
        wall_clock()
    }

    fn warn(&self, message: &str) {
        self.meter.suspend_while(|| tracing::warn!("{}", self.secrets.redact(message)));
    }

    fn diagnose(&self, kind: &str, message: &str) {
        self.meter.suspend_while(|| tracing::warn!(diagnosis = kind, "{}", self.secrets.redact(message)));
    }

    fn inform(&self, message: &str) {
        self.meter.suspend_while(|| tracing::info!("{}", self.secrets.redact(message)));
    }

    fn redact(&self, message: &str) -> String {
        self.secrets.redact(message)
    }

    fn monitor(&self) -> Option<Arc<Monitor>> {
        self.monitor.clone()
    }

    fn should_stop(&self) -> bool {
        self.stop_requested.load(Relaxed)
    }

    fn progress(&self, stats: &Stats, done: Option<f64>) {
        self.meter.update(stats, done);
    }

    fn economize(&self) {
        allocator::minimize_footprint();
    }

    fn committing(&self, step: &str, _epoch: u64) {
        if let Some(crash_point) = &self.crash_point {
            crash_point.pass(step);
        }
    }
}
