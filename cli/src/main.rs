//! The `weir` command.

mod allocator;
mod arguments;
mod flow;
mod host;
mod meter;

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use weir_connectors::Builtin;
use weir_exec::{Error, Run, Stats};

use arguments::{Arguments, Command, RunArguments};
use flow::Flow;
use host::Process;

/// Flows are parsed, checked and run by recursion. Only what is used of it takes memory.
const STACK: usize = 256 << 20;
const FAILED: u8 = 1;
const WRONG_USE: u8 = 2;

/// The end of a command that did not do its work. The message is ready to be shown.
struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    fn new(code: u8, message: impl std::fmt::Display) -> Failure {
        Failure { code, message: format!("error: {message}") }
    }
}

/// A closed standard error is no reason to stop.
fn say(message: &str) {
    _ = writeln!(std::io::stderr(), "{}", message.trim_end());
}

fn main() -> ExitCode {
    // A thread that dies alone would leave the others waiting.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(101);
    }));
    let command = Arguments::parse().command;
    let outcome = match std::thread::Builder::new().name("engine".into()).stack_size(STACK).spawn(|| execute(command)) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(Failure::new(FAILED, format!("cannot start a thread: {error}"))),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { code, message }) => {
            say(&message);
            ExitCode::from(code)
        }
    }
}

fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::Run(arguments) => run(&arguments),
        Command::Check { flow, state } => {
            let flow = Flow::load(&flow)?;
            let Some(folder) = state else { return Ok(()) };
            print(&flow, &weir_exec::check_state(&flow.plan, &folder).map_err(|error| failure(&flow, &error))?)
        }
        Command::Explain(flow) => {
            let flow = Flow::load(&flow)?;
            print(&flow, &weir_planner::explain(&flow.plan))
        }
        Command::Fmt(_) => Err(not_built("weir fmt")),
        Command::Test(_) => Err(not_built("weir test")),
        Command::State(_) => Err(not_built("weir state")),
        Command::Diff(_) => Err(not_built("weir diff")),
        Command::Compile(_) => Err(not_built("weir compile")),
        Command::Submit(_) => Err(not_built("weir submit")),
    }
}

fn not_built(name: &str) -> Failure {
    Failure::new(
        WRONG_USE,
        format!("`{name}` is not built into this version of weir\nhint: `weir --help` lists what is"),
    )
}

fn failure(flow: &Flow, error: &Error) -> Failure {
    let code = if matches!(error, Error::WouldLoseState { .. }) { WRONG_USE } else { FAILED };
    Failure::new(code, flow.secrets.redact(&error.to_string()))
}

fn print(flow: &Flow, text: &str) -> Result<(), Failure> {
    match std::io::stdout().write_all(flow.secrets.redact(text).as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(FAILED, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

fn run(arguments: &RunArguments) -> Result<(), Failure> {
    if arguments.listen.is_some() {
        return Err(not_built("--listen"));
    }
    let flow = Flow::load(&arguments.flow)?;
    if flow.plan.settings.checkpoint_to.is_some() && arguments.state.is_none() {
        return Err(Failure::new(WRONG_USE, "`checkpoint.to` needs a state folder\nhint: add --state DIR"));
    }
    let process = Arc::new(Process::new(&flow)?);
    let outcome = weir_exec::run(&Run {
        plan: &flow.plan,
        connectors: &Builtin,
        host: process.clone(),
        state: arguments.state.as_deref(),
        accept_state_loss: arguments.accept_state_loss,
    });
    process.meter.finish(outcome.as_ref().ok());
    match outcome {
        Ok(stats) => arguments.stats.iter().try_for_each(|path| write_stats(path, stats.clone(), &flow)),
        Err(Error::OutputClosed) => Ok(()),
        Err(error) => Err(failure(&flow, &error)),
    }
}

fn write_stats(path: &Path, mut stats: Stats, flow: &Flow) -> Result<(), Failure> {
    for hot in stats.stages.iter_mut().flat_map(|stage| &mut stage.hot_keys) {
        hot.key = flow.secrets.redact(&hot.key);
    }
    let write = || std::fs::write(path, serde_json::to_string_pretty(&stats)? + "\n");
    write().map_err(|error| Failure::new(FAILED, format!("cannot write {}: {error}", path.display())))
}
