//! Gives up on a server that has never answered, for a connector that makes no request just to test it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Reply;
use crate::net::{Attempt, Failure};

/// How long a server that has never answered is tried.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(10);

/// Remembers whether a server has ever replied, with any status.
#[derive(Default)]
pub(crate) struct FirstContact {
    first_tried: OnceLock<Instant>,
    has_answered: AtomicBool,
}

impl FirstContact {
    /// Is called before each request.
    pub(crate) fn begin(&self) {
        self.first_tried.get_or_init(Instant::now);
    }

    /// Passes a request's outcome on, but makes a failure permanent once the server has had its time.
    pub(crate) fn judge(&self, outcome: Attempt<Reply>) -> Attempt<Reply> {
        let has_answered = self.has_answered.fetch_or(outcome.is_ok(), Ordering::Relaxed);
        let is_overdue = || self.first_tried.get().is_some_and(|first| first.elapsed() >= FIRST_CONTACT_TIMEOUT);
        match outcome {
            Err(Failure::Transient { why, .. }) if !has_answered && is_overdue() => {
                let hint = "check the URL, and that the server is running";
                Err(Failure::permanent(format!("cannot reach the server: {why}"), hint))
            }
            outcome => outcome,
        }
    }
}
