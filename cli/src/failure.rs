//! How a command ends when it has not done its work: with a message and an exit code.

use std::fmt::Display;

/// The exit code for work that was tried and failed, and for a check that found a difference.
pub(crate) const FAILED: u8 = 1;
/// The exit code for a wrong flow or command line. Running the same command again will not help.
pub(crate) const WRONG_USE: u8 = 2;

/// The end of a command that did not do its work.
pub(crate) struct Failure {
    /// The exit code of the process.
    pub code: u8,
    /// The text to log. It has been redacted, and starts with `error: ` if it is to be logged as an error.
    pub message: String,
}

impl Failure {
    /// A failure that is logged as an error.
    pub(crate) fn new(code: u8, message: impl Display) -> Failure {
        Failure { code, message: format!("error: {message}") }
    }

    /// The failure for a mistake in a flow. A rendered diagnostic starts with `error: ` already.
    pub(crate) fn wrong_flow(rendered: String) -> Failure {
        Failure { code: WRONG_USE, message: rendered }
    }
}
