//! Prints a command's result. A reader that has gone away, as `head` does, is not a failure.

use std::io::{self, ErrorKind, Write};

use crate::failure::{FAILED, Failure};

/// Prints `text` as it is. The caller must have redacted any secrets.
pub(crate) fn print_unredacted(text: &str) -> Result<(), Failure> {
    check_write(io::stdout().write_all(text.as_bytes()))
}

/// Turns the outcome of a write to standard output into the outcome of the command.
pub(crate) fn check_write(outcome: io::Result<()>) -> Result<(), Failure> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(FAILED, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
