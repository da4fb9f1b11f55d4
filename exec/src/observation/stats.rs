//! The totals of one run. They start from zero even when the run resumes from a checkpoint.
//!
//! These types are serialised as the output of `--stats`, so their field names are a public format.

use serde::Serialize;

/// What a run has done so far.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// How many rows the sources have delivered. Malformed rows count, and the rows of lookups do not.
    pub rows_in: u64,
    /// How many rows the sinks have been given.
    pub rows_out: u64,
    /// How many rows came too late for their window or watermark.
    pub late_rows: u64,
    /// How many rows were malformed or failed an expression. Late rows are not among them.
    pub rejected_rows: u64,
    /// How many rows were stamped beyond a watermark's `max_ahead`, and so did not move it.
    pub ahead_rows: u64,
    /// How many checkpoints were taken. This is zero until the run ends.
    pub checkpoints: u64,
    /// An entry for each node that exchanges rows by key; one stage of the flow may have several. This is empty until
    /// the run ends.
    pub stages: Vec<StageStats>,
}

/// How one keyed node's rows were spread over the workers.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StageStats {
    /// What messages call the node, such as `reduce on line 4`.
    pub name: String,
    /// How many rows the node has received.
    pub rows_in: u64,
    /// How many rows were left to exchange after pre-aggregation.
    pub rows_exchanged: u64,
    /// For each worker, how many of the exchanged rows it merged.
    pub worker_rows: Vec<u64>,
    /// Up to 10 keys that each have about 2% or more of the recent rows, hottest first. They are found from a sample.
    pub hot_keys: Vec<HotKey>,
    /// How many keys the node holds, including those from earlier runs.
    pub keys: u64,
}

/// A key that has a large share of a node's recent rows.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// The values of the key's columns, as text with commas between them.
    pub key: String,
    /// Its estimated share of the recent rows, from 0 to 1.
    pub share: f64,
}
