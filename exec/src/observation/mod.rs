//! What can be seen of a run from outside: its totals, the readings of each node, and the rows of its tables.
//!
//! This module only holds measurements and hands them out. The runtime takes them, so nothing here knows the engine.

mod monitor;
mod readings;
mod stats;
mod table_query;

pub use monitor::Monitor;
pub use readings::{Histogram, NodeReadings, Phase, Readings, RecentReject};
pub use stats::{HotKey, StageStats, Stats};
pub(crate) use table_query::PendingQuery;
pub use table_query::{TablePage, TableQuery};
