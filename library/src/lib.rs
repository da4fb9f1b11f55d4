//! Runs a flow from a Rust program.
//!
//! Make a [`Flow`] from text or a file, give it params, settings and a state folder, and call [`Flow::run`]. That gives
//! a [`Summary`] or an [`Error`]. A [`StopHandle`] ends a run from another thread. `docs/library.md` has an example.
//!
//! In every warning and error, a value that the flow read with `env("NAME")` is replaced by `env("NAME")`.
//!
//! # What is process-wide
//!
//! This crate installs no signal handler, logger, allocator or panic hook. All runs in a process share these:
//!
//! - The worker threads are rayon's global pool. The first run builds it, so only that run's `threads` setting sizes
//!   it. A program that uses the pool earlier should build it with stacks of 64 MiB, as weir would.
//! - Standard input can be read by one source in the life of the process.
//! - A warning about the contents of an input file is given once, to the first run that meets it.
//! - A Redis sink makes aws-lc-rs the default cryptography provider of rustls, unless there is one already.
//!
//! # Panics
//!
//! A panic of the engine, a worker, a source or a checkpoint ends the run with [`ErrorKind::Internal`], and the program
//! goes on. weir also catches the panics of libraries that decode damaged input, and reports that input as faulty. The
//! program's panic hook sees both kinds first, and their text is not redacted. With `panic = "abort"`, or a hook that
//! exits, both end the process.
//!
//! A panic of a connector's helper thread, such as the one that reads text ahead of its decoder, ends the run with
//! [`ErrorKind::Internal`] when the connector next checks on that thread. It is never taken for the end of the input.
//! Only the hook sees the text of such a panic.

#![warn(missing_docs)]

mod error;
mod flow;
mod host;
#[doc(hidden)]
pub mod internal;
mod stop;
mod summary;

pub use error::{Error, ErrorKind};
pub use flow::Flow;
pub use stop::StopHandle;
pub use summary::Summary;
