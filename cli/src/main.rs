//! The `weir` command. This file only starts the program, and `command_line` leads to each subcommand.

mod allocator;
mod arguments;
mod command_line;
mod commands;
mod console;
mod failure;
mod flow;
mod help;
mod host;
mod listen;
mod log;
mod monitoring;
mod peeking;
mod printable;
mod progress_meter;
mod python_output;
mod stdout;

use std::process::ExitCode;

use command_line::CommandLine;
use failure::{FAILED, Failure};
use log::log_message;

/// The exit code that Rust gives a program whose main thread panics.
const PANICKED: i32 = 101;

fn main() -> ExitCode {
    exit_on_uncaught_panics();
    let CommandLine { command, log_format } = CommandLine::parse_or_exit();

    // The main thread's stack is too small for a long flow.
    let work = move || log::start(log_format).and_then(|()| command.execute());
    let outcome = match weir::internal::engine_thread().spawn(work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(Failure::new(FAILED, format!("cannot start a thread: {error}"))),
    };

    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { code, message }) => {
            log_message(&message);
            ExitCode::from(code)
        }
    }
}

/// Makes a panic on any thread end the process, since a thread that died alone would leave the others waiting.
///
/// A panic that weir is about to catch is passed over. It will be reported as an error of the input that caused it.
fn exit_on_uncaught_panics() {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !weir_planner::is_catching_panics() {
            report_panic(panic);
            std::process::exit(PANICKED);
        }
    }));
}
