//! Passes on what a worker prints, a line at a time, and keeps the end of it for the message if the worker fails.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use weir_exec::lock;

use crate::format::printable;

const KEPT_LINES: usize = 20;
/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: u64 = 8 << 10;
/// The longest wait for the last lines of a worker that has ended. A process that it started may hold the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// How the lines of a printed stack start that say nothing of the user's code: weir's own frames, and a list of
/// modules.
const NOISE: [&str; 3] = ["  File \"<weir ", "  File \"<string>\", line 1 in <module>", "Extension modules: "];

static LOG_LINE: OnceLock<fn(&str)> = OnceLock::new();

/// Gives each line that Python code prints to `log_line`, in place of standard error. Only the first call has an
/// effect.
#[doc(hidden)]
pub fn redirect_python_output(log_line: fn(&str)) {
    _ = LOG_LINE.set(log_line);
}

/// Reads one worker's output on a thread of its own, so that the worker never waits for a full pipe.
pub(super) struct PrintedOutput {
    last_lines: Arc<Mutex<VecDeque<String>>>,
    /// Nothing is sent on this channel. It is closed when the thread ends.
    ended: Receiver<()>,
}

impl PrintedOutput {
    pub(super) fn follow(pipe: PipeReader) -> io::Result<PrintedOutput> {
        let last_lines = Arc::new(Mutex::new(VecDeque::new()));
        let kept = Arc::clone(&last_lines);
        let (running, ended) = bounded(0);
        std::thread::Builder::new().name("weir-python".into()).spawn(move || {
            pass_lines_on(BufReader::new(pipe), &kept);
            drop(running);
        })?;
        Ok(PrintedOutput { last_lines, ended })
    }

    /// Waits for the output to end, and returns its last lines.
    pub(super) fn finish(&self) -> String {
        _ = self.ended.recv_timeout(DRAIN_TIMEOUT);
        lock(&self.last_lines).make_contiguous().join("\n")
    }
}

fn pass_lines_on(mut pipe: impl BufRead, kept: &Mutex<VecDeque<String>>) {
    let mut bytes = Vec::new();
    while pipe.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).is_ok_and(|length| length > 0) {
        let line = String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned();
        bytes.clear();
        if NOISE.iter().any(|start| line.starts_with(start)) {
            continue;
        }
        match LOG_LINE.get() {
            Some(log_line) => log_line(&line),
            None => _ = writeln!(io::stderr(), "python: {}", printable(&line)),
        }

        let mut kept = lock(kept);
        if kept.len() == KEPT_LINES {
            kept.pop_front();
        }
        kept.push_back(line);
    }
}
