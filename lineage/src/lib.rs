//! Describes a flow in OpenLineage's terms: a job, the datasets that it reads and writes, and where each column that it
//! writes comes from.
//!
//! This crate serves the `weir` command. It is not part of the stable interface.

mod columns;
mod events;

#[doc(hidden)]
pub use events::{Job, RunEvents, job_event};
