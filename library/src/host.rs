//! What the engine gets from an embedding program, and how its warnings reach that program.
//!
//! Any of the engine's threads may warn. Each warning is sent to the thread that called `Flow::run`, so the caller's
//! code runs on that thread alone. The channel is unbounded, so that a slow caller never holds up the engine.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rayon::Yield;
use weir_exec::{Host, Stats};
use weir_planner::Secrets;

use crate::error::Error;
use crate::internal::wall_clock;
use crate::stop::StopHandle;
use crate::summary::Summary;

/// How long a waiting rayon worker sleeps before it looks for the pool's work again.
const WORKER_SLEEP: Duration = Duration::from_millis(1);

/// A message from a run to its caller. Its text has been redacted.
pub(crate) enum RunEvent {
    Warning(String),
    /// The run is over. The channel may stay open, since a source's thread can outlive the run and hold the host.
    Ended(Result<Summary, Error>),
}

/// The host of a run that a Rust program has started.
pub(crate) struct EmbeddedHost {
    pub secrets: Arc<Secrets>,
    pub stop: StopHandle,
    pub events: Sender<RunEvent>,
}

impl EmbeddedHost {
    /// Redacts a message of the engine, and escapes the control characters that data may have brought into it.
    pub(crate) fn safe_to_show(&self, message: &str) -> String {
        weir_dsl::printable(self.secrets.redact(message).trim_end())
    }
}

impl Host for EmbeddedHost {
    fn now(&self) -> i64 {
        wall_clock()
    }

    fn warn(&self, message: &str) {
        // Sending fails only when the caller has stopped listening.
        _ = self.events.send(RunEvent::Warning(self.safe_to_show(message)));
    }

    fn redact(&self, message: &str) -> String {
        self.secrets.redact(message)
    }

    fn should_stop(&self) -> bool {
        self.stop.is_requested()
    }

    fn progress(&self, _: &Stats, _: Option<f64>) {}

    fn committing(&self, _: &str, _: u64) {}
}

/// Waits for the next event. Returns `None` if every sender has gone.
///
/// A caller that is a rayon worker does its pool's work while it waits. The engine needs the global pool, and would
/// wait for ever if all of the workers were blocked here.
pub(crate) fn next_event(events: &Receiver<RunEvent>) -> Option<RunEvent> {
    loop {
        let timeout = match rayon::yield_now() {
            None => return events.recv().ok(),
            Some(Yield::Executed) => Duration::ZERO,
            Some(Yield::Idle) => WORKER_SLEEP,
        };
        match events.recv_timeout(timeout) {
            Ok(event) => return Some(event),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }
}
