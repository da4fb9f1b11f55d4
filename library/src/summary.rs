//! The counts that a run returns. They cover that run alone, and not the earlier runs of its state folder.

use weir_exec::Stats;

/// What one run has done. The counts are those of the same names in `weir run --stats`.
#[derive(Clone, Debug)]
pub struct Summary {
    rows_in: u64,
    rows_out: u64,
    late_rows: u64,
    rejected_rows: u64,
}

impl Summary {
    pub(crate) fn of(stats: &Stats) -> Summary {
        Summary {
            rows_in: stats.rows_in,
            rows_out: stats.rows_out,
            late_rows: stats.late_rows,
            rejected_rows: stats.rejected_rows,
        }
    }

    /// The rows read from sources. Malformed rows count, and the rows of a `join`'s lookup do not.
    pub fn rows_in(&self) -> u64 {
        self.rows_in
    }

    /// The rows given to sinks.
    pub fn rows_out(&self) -> u64 {
        self.rows_out
    }

    /// The rows that came too late for the watermark.
    pub fn late_rows(&self) -> u64 {
        self.late_rows
    }

    /// The rows that were malformed, or for which an expression failed.
    pub fn rejected_rows(&self) -> u64 {
        self.rejected_rows
    }
}
