//! Runs a plan: the operators, their state, and the checkpoints that carry it from one run to the next.
//!
//! To run a flow, plan it with `weir_planner` and call [`run`]. The engine opens no source or sink and prints nothing
//! by itself. The caller supplies a [`Host`], for the clock, warnings and the signal to stop, and [`Connectors`], which
//! opens each [`Source`] and [`Destination`]. Other threads can watch a run through a [`Monitor`].
//!
//! # Modules
//!
//! Each module imports only those above it in this table, and `checksum`, `error` and `parallel`.
//!
//! | Module | What it holds |
//! | --- | --- |
//! | `data` | Columns, chunks and batches of rows, and their encoding as bytes |
//! | `expressions` | The evaluation of expressions over columns |
//! | `state` | Keyed state, in memory and spilled to RocksDB |
//! | `aggregates` | The accumulators of aggregate functions |
//! | `nodes` | What is known of a plan's node before it runs: its input ports, its properties and its state id |
//! | `observation` | The statistics and metrics that other threads can read |
//! | `interfaces` | The traits for the host program, for sources and for sinks |
//! | `rejects` | The rows that are set aside |
//! | `operators` | The running code of each kind of node |
//! | `conversion` | The conversion of stored state to other aggregates, columns and types |
//! | `checkpoint` | Writing and committing checkpoints, and matching stored state to a changed flow |
//! | `runtime` | The threads and the loop that take batches from the sources through the operators |
//! | `inspect` | The tools behind `weir test`, `weir diff` and `weir state` |
//! | `released` | The entry points of the first release |

mod aggregates;
mod checkpoint;
mod checksum;
mod conversion;
mod data;
mod error;
mod expressions;
mod inspect;
mod interfaces;
mod nodes;
mod observation;
mod operators;
mod parallel;
mod rejects;
mod released;
mod runtime;
mod state;
#[cfg(test)]
mod testing;

pub use data::chunk::Provenance;
pub use data::codec::put_range;
pub use data::column;
pub use error::{Error, Result};
pub use inspect::{Difference, Output, compare_outputs, list_state};
pub use interfaces::{
    Acknowledger, Connectors, Delivery, Destination, Encoder, Extent, Host, Limits, Opening, Partition, Publisher,
    RowSink, Rows, Slice, Source, encode,
};
pub use observation::{
    Histogram, HotKey, Monitor, NodeReadings, Phase, Readings, RecentReject, StageStats, Stats, TablePage, TableQuery,
};
pub use parallel::{lock, spawn, threads};
pub use released::{Run, check_state, outputs, run, run_test, stage_rows};

// These are exported only for weir's own crates. They are no promise, and may change or go in any release.
#[doc(hidden)]
pub use checksum::crc_of;
#[doc(hidden)]
pub use data::chunk::Inheritance;
#[doc(hidden)]
pub use expressions::EarlyFilter;
#[doc(hidden)]
pub use interfaces::{Past, Service};
#[doc(hidden)]
pub use parallel::run_tasks;
#[doc(hidden)]
pub use runtime::size_text;
#[doc(hidden)]
pub use state::memory_budget;
#[doc(hidden)]
pub use weir_planner::catch_panic;

/// The entry points for any plan. Those of the same names above take only what the first release could plan.
#[doc(hidden)]
pub mod internal {
    pub use crate::checkpoint::{StateCheck, check_state};
    pub use crate::inspect::{copy_state, outputs, run_test, stage_rows};
    pub use crate::runtime::{Run, run};
}
