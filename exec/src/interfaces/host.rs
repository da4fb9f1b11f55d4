//! What the engine asks of the program around it: the clock, a place for warnings, and when to stop.

use std::sync::Arc;

use crate::observation::{Monitor, Stats};

/// The program that runs a flow.
///
/// The engine's thread, the connectors' threads and the thread that commits checkpoints all call the host, perhaps at
/// the same time. The caller waits, so every method should return quickly. A minimal host reads the system's clock in
/// `now`, prints in `warn`, returns false from `should_stop`, and does nothing in `progress` and `committing`.
pub trait Host: Send + Sync {
    /// The wall clock, in microseconds since 1970. Processing time comes from here: `arrival_time()`, early results,
    /// the refresh of lookups and the interval between checkpoints. So a test can move it by hand.
    fn now(&self) -> i64;
    /// Reports a problem that does not stop the run. The message may quote a row or a connector's options, so a host
    /// that knows secrets should redact them.
    fn warn(&self, message: &str);
    /// Reports why the flow gives no output. `kind` is a fixed name for the cause, such as `silent_partition`. By
    /// default this is an ordinary warning.
    fn diagnose(&self, _kind: &str, message: &str) {
        self.warn(message);
    }
    /// Reports how a long piece of work is coming on, such as a replay.
    #[doc(hidden)]
    fn inform(&self, _message: &str) {}
    /// Hides the secrets in a message that is to become a row.
    #[doc(hidden)]
    fn redact(&self, message: &str) -> String {
        message.into()
    }
    /// Is called by a connector each time that an attempt has failed and will be made again.
    fn retrying(&self) {}
    /// The monitor that the run's measurements go to. With `None`, the default, none are taken. This is called many
    /// times, and must always return the same monitor, made by [`Monitor::new`] for the plan that is run.
    fn monitor(&self) -> Option<Arc<Monitor>> {
        None
    }
    /// Whether the run should end before its input does. It then takes a last checkpoint, if it has state, and leaves
    /// its windows open and its final tables unwritten.
    ///
    /// The engine asks between batches, and several times a second while there is no input. Connectors may ask too, to
    /// give up a wait. Once this has returned true it should go on doing so, since the engine may need a few more
    /// deliveries before it can stop.
    fn should_stop(&self) -> bool;
    /// Is called after each delivery, and now and then while there is none. `stats` has the totals so far, without
    /// [`Stats::stages`] and [`Stats::checkpoints`]. `done` is the fraction of the input that has been read, from 0 to
    /// 1, if all sources are bounded and that is known.
    fn progress(&self, stats: &Stats, done: Option<f64>);
    /// Is called once in a run, if memory gets tight. From then on, the allocator should give freed memory back to the
    /// system at once.
    fn economize(&self) {}
    /// Is called after each step in the commit of checkpoint number `epoch`, on the thread that commits it. The steps
    /// are `written`, `synced`, `committed`, `uploaded`, `published`, `settled` and `pruned`, in that order. Tests of
    /// recovery use this to crash between two steps; other hosts may do nothing.
    fn committing(&self, step: &str, epoch: u64);
}
