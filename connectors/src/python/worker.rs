//! Talks to one worker, and says in the user's terms why it has failed. A worker that has failed is not used again.

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use arrow::buffer::Buffer;
use serde_json::Value as Json;
use weir_planner::{ColumnResults, FunctionFault};
use weir_values::duration_text;

use super::declaration::Definition;
use super::process::Process;
use super::protocol::{self, Reply};

/// The least time that the interpreter gets to start and import pyarrow, however short the function's `timeout:` is.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(60);
const INTERPRETER_HINT: &str = "install Python 3.10 or later with pyarrow, or name it with `--set python=PATH`";

/// What a worker is doing.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Starting,
    Importing,
    Calling,
}

pub(super) struct Worker {
    process: Process,
    step: Step,
}

impl Worker {
    /// Starts the interpreter, and waits until it has loaded the function.
    pub(super) fn start(definition: &Definition) -> Result<Worker, FunctionFault> {
        let setup = protocol::setup(definition)?;
        let process = Process::spawn(&definition.interpreter, &definition.file).map_err(|error| {
            let message = format!("cannot start the interpreter `{}`: {error}", definition.interpreter.display());
            fault(definition, &message, "", INTERPRETER_HINT)
        })?;

        let mut worker = Worker { process, step: Step::Starting };
        worker.process.time_left = worker.time_limit(definition);
        protocol::skip_to_greeting(&mut worker.process).map_err(|error| worker.explain(definition, &error))?;
        worker.exchange(definition, &setup, &definition.source)?;
        worker.step = Step::Calling;
        Ok(worker)
    }

    /// Calls the function on the encoded `arguments`. The results have the standard Arrow type.
    pub(super) fn call(
        &mut self,
        definition: &Definition,
        arguments: &[u8],
        rows: usize,
    ) -> Result<ColumnResults, FunctionFault> {
        let (failures, body) = self.exchange(definition, &Json::Null, arguments)?;
        let values = protocol::decode_results(body, rows).map_err(|error| {
            let message = format!("returned results that are not valid Arrow: {error}");
            fault(definition, &message, "", "check them in Python, with `validate(full=True)`")
        })?;
        Ok(ColumnResults { values, failures })
    }

    fn time_limit(&self, definition: &Definition) -> Duration {
        if self.step == Step::Starting { definition.timeout.max(MIN_START_TIMEOUT) } else { definition.timeout }
    }

    /// Sends a message, and returns the failed rows and the body of the reply.
    fn exchange(
        &mut self,
        definition: &Definition,
        header: &Json,
        body: &[u8],
    ) -> Result<(Vec<(usize, String)>, Buffer), FunctionFault> {
        self.process.time_left = self.time_limit(definition);
        protocol::send(&mut self.process, header, body).map_err(|error| self.explain(definition, &error))?;
        loop {
            let (reply, body) =
                protocol::receive(&mut self.process).map_err(|error| self.explain(definition, &error))?;
            match reply {
                Reply::Working => {
                    if self.step == Step::Starting {
                        self.step = Step::Importing;
                    }
                    self.process.time_left = self.time_limit(definition);
                }
                Reply::Ready => return Ok((Vec::new(), body)),
                Reply::Results { failures } => return Ok((failures, body)),
                Reply::Fault { message, hint, traceback } => {
                    return Err(fault(definition, &message, &traceback, &hint));
                }
            }
        }
    }

    /// Ends the worker after an `error` on its pipes, and says what has happened to it.
    fn explain(&mut self, definition: &Definition, error: &io::Error) -> FunctionFault {
        let during = match self.step {
            Step::Starting => format!("while `{}` was starting", definition.interpreter.display()),
            Step::Importing => "while its file was being imported".to_string(),
            Step::Calling => "in a call".to_string(),
        };
        let (message, hint) = match error.kind() {
            ErrorKind::TimedOut => {
                self.process.request_stack();
                let limit = duration_text(self.time_limit(definition).as_micros() as i64);
                let hint = "if it needs that long, raise the limit, as in `python(…, timeout: 10m)`";
                (format!("did not answer within {limit} {during}"), hint)
            }
            ErrorKind::InvalidData => {
                (format!("sent a reply that cannot be used: {error}"), "if results are large, lower `batch.rows`")
            }
            _ => {
                let (how, hint) = self.describe_exit();
                (format!("lost its worker, which {how} {during}"), hint)
            }
        };

        let printed = self.process.kill();
        let detail = if printed.is_empty() { printed } else { format!("the worker's output ended with:\n{printed}") };
        fault(definition, &message, &detail, if self.step == Step::Starting { INTERPRETER_HINT } else { hint })
    }

    /// Says how the worker has ended, and gives a hint.
    fn describe_exit(&mut self) -> (String, &'static str) {
        let status = self.process.exit_status();
        match (status.and_then(|status| status.code()), status.and_then(|status| status.signal())) {
            (Some(code), _) => (format!("exited with code {code}"), "to fail a row, raise an exception instead"),
            (_, Some(libc::SIGKILL)) => (
                "was killed by SIGKILL".into(),
                "the system may be out of memory; each thread has a worker, so try fewer `threads`",
            ),
            (_, Some(signal)) => {
                (format!("was killed by {}", signal_name(signal)), "look for the crash in the libraries that it calls")
            }
            _ => ("closed its pipes".into(), "do not close file descriptors that the function has not opened"),
        }
    }
}

fn signal_name(signal: libc::c_int) -> String {
    match signal {
        libc::SIGABRT => "SIGABRT".into(),
        libc::SIGBUS => "SIGBUS".into(),
        libc::SIGFPE => "SIGFPE".into(),
        libc::SIGILL => "SIGILL".into(),
        libc::SIGSEGV => "SIGSEGV".into(),
        other => format!("signal {other}"),
    }
}

/// `message` follows the function's name. `detail` goes on the lines below, and may be empty.
fn fault(definition: &Definition, message: &str, detail: &str, hint: &str) -> FunctionFault {
    let message = format!("the Python function `{}` {message}\n{detail}", definition.name);
    FunctionFault { message: message.trim_end().to_string(), hint: hint.to_string() }
}
