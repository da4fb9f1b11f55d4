//! The host of the commands that only look at flows. They have nothing to save, so a signal ends them at once.

use std::io::{BufWriter, ErrorKind, Write};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use weir_exec::{Host, Stats};
use weir_planner::Secrets;

use crate::{FAILED, Failure, say};

/// Hides the secrets of each flow in all that it shows.
#[derive(Clone)]
pub struct Console(pub Vec<Arc<Secrets>>);

impl Console {
    pub fn host(&self) -> Arc<dyn Host> {
        Arc::new(self.clone())
    }

    fn redact(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secrets| secrets.redact(&text))
    }

    pub fn failure(&self, code: u8, message: impl std::fmt::Display) -> Failure {
        Failure::new(code, self.redact(message.to_string()))
    }

    /// Ends each of `texts` with one line break.
    pub fn print(&self, texts: impl IntoIterator<Item = String>) -> Result<(), Failure> {
        let mut out = BufWriter::new(std::io::stdout().lock());
        let written = texts.into_iter().try_for_each(|text| writeln!(out, "{}", self.redact(text).trim_end()));
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Failure::new(FAILED, format!("cannot write to standard output: {error}")))
            }
            _ => Ok(()),
        }
    }
}

impl Host for Console {
    fn now(&self) -> i64 {
        UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
    }

    fn warn(&self, message: &str) {
        say(&self.redact(format!("warning: {message}")));
    }

    fn should_stop(&self) -> bool {
        false
    }

    fn progress(&self, _: &Stats, _: Option<f64>) {}

    fn committing(&self, _: &str, _: u64) {}
}
