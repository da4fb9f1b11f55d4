//! What the engine asks of the program around it: the clock, a place for warnings, and when to stop.

use std::sync::Arc;

use crate::observation::{Monitor, Stats};

/// The program that runs a flow.
pub trait Host: Send + Sync {
    /// The wall clock, in microseconds since 1970.
    fn now(&self) -> i64;
    fn warn(&self, message: &str);
    /// A warning that says why there is no output.
    fn diagnose(&self, _kind: &str, message: &str) {
        self.warn(message);
    }
    /// Called by a connector each time an attempt has failed and will be made again.
    fn retrying(&self) {}
    /// Where the run's measurements go. It must have been made for the same plan.
    fn monitor(&self) -> Option<Arc<Monitor>> {
        None
    }
    /// Whether the run should checkpoint and end, leaving its windows open.
    fn should_stop(&self) -> bool;
    /// Called after each batch. `done` is the share of a bounded input that has been read, if that is known.
    fn progress(&self, stats: &Stats, done: Option<f64>);
    /// Called when memory gets tight: from now on, what is freed should go back to the system at once.
    fn economize(&self) {}
    /// Called after each step of committing a checkpoint.
    fn committing(&self, step: &str, epoch: u64);
}
