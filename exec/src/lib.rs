//! Runs a plan: the operators, their state, and the checkpoints that carry it from one run to the next.

mod aggregates;
mod checkpoint;
#[cfg(test)]
mod clock_tests;
mod connector;
mod data;
mod driver;
mod engine;
mod error;
mod expressions;
mod feed;
mod immediate;
mod inspect;
mod monitor;
mod operators;
mod parallel;
mod rejects;
mod skew;
mod state;
mod stats;
#[cfg(test)]
mod testing;

pub use checkpoint::check_state;
pub use connector::*;
pub use data::codec::put_range;
pub use data::column;
pub use driver::{Run, run};
pub use error::{Error, Result};
pub use immediate::encode;
pub use inspect::*;
pub use monitor::{Histogram, Monitor, NodeReadings, Phase, Readings, RecentReject, TablePage, TableQuery};
pub use parallel::{lock, spawn};
pub use stats::{HotKey, StageStats, Stats};
pub use weir_planner::catch_panic;

/// How many threads a flow with these settings works with.
pub fn threads(settings: &weir_planner::Settings) -> usize {
    settings.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
}
