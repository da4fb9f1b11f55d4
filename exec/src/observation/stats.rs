//! What one run has done. The field names are those of `--stats`.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Malformed rows too, but not those of lookups.
    pub rows_in: u64,
    pub rows_out: u64,
    pub late_rows: u64,
    /// Malformed rows and failed expressions.
    pub rejected_rows: u64,
    /// Rows stamped too far in the future to move a watermark.
    pub ahead_rows: u64,
    pub checkpoints: u64,
    /// Empty until the run ends.
    pub stages: Vec<StageStats>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StageStats {
    pub name: String,
    pub rows_in: u64,
    pub rows_exchanged: u64,
    pub worker_rows: Vec<u64>,
    pub hot_keys: Vec<HotKey>,
    /// How many it holds at the end.
    pub keys: u64,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    pub key: String,
    pub share: f64,
}
