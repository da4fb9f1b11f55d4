//! Why a flow did not run to its end.
//!
//! An error holds only text that has been redacted. It keeps no inner error as its source, since that could hold a
//! secret.

use std::fmt;

/// A flow that is wrong, or a run that failed.
///
/// It is displayed as the `weir` command shows it, without the leading `error:`. That is a message, the line of the
/// flow with the mistake marked if there is one, and usually a hint. The wording may change between versions.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What an [`Error`] is about, which tells whether trying again can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The flow cannot be read, or it, a param or a setting is wrong. Nothing has been run.
    WrongFlow,
    /// The flow has changed, and cannot take over all of the stored state. See [`crate::Flow::accept_state_loss`].
    WouldLoseState,
    /// The run failed because of its input, its state folder, or a system that it reads or writes.
    RunFailed,
    /// The run failed because of a fault in weir.
    Internal,
}

impl Error {
    /// Secrets must have been redacted from `message` already.
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
