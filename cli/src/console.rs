//! The output and the engine's host for `weir test`, `diff`, `state` and `submit`.
//!
//! These commands have no checkpoint to take, so they handle no signal, and one ends them at once. All that they show
//! through a console is redacted.

use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use weir::internal::wall_clock;
use weir_exec::{Host, Stats};
use weir_planner::Secrets;

use crate::failure::Failure;
use crate::log::log_message;
use crate::printable::printable;
use crate::stdout::check_write;

/// Shows results, warnings and failures without the secrets of the flows that a command works on.
#[derive(Clone)]
pub(crate) struct Console {
    /// The secrets of each of those flows.
    secrets: Vec<Arc<Secrets>>,
}

impl Console {
    pub(crate) fn hiding(secrets: Vec<Arc<Secrets>>) -> Console {
        Console { secrets }
    }

    pub(crate) fn host(&self) -> Arc<dyn Host> {
        Arc::new(self.clone())
    }

    fn redact(&self, mut text: String) -> String {
        for secrets in &self.secrets {
            text = secrets.redact(&text);
        }
        text
    }

    pub(crate) fn failure(&self, code: u8, message: impl Display) -> Failure {
        Failure::new(code, self.redact(message.to_string()))
    }

    /// Prints each of `texts` with exactly one line break at its end. Other control characters are escaped.
    pub(crate) fn print(&self, texts: impl IntoIterator<Item = String>) -> Result<(), Failure> {
        let mut out = BufWriter::new(std::io::stdout().lock());
        let write_all = || {
            for text in texts {
                writeln!(out, "{}", printable(self.redact(text).trim_end()))?;
            }
            out.flush()
        };
        check_write(write_all())
    }
}

impl Host for Console {
    fn now(&self) -> i64 {
        wall_clock()
    }

    fn warn(&self, message: &str) {
        log_message(&self.redact(format!("warning: {message}")));
    }

    fn should_stop(&self) -> bool {
        false
    }

    fn progress(&self, _: &Stats, _: Option<f64>) {}

    fn committing(&self, _: &str, _: u64) {}
}
