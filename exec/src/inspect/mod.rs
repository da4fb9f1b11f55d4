//! Looks at a flow without running its sinks: its tests, how it differs from another, and what it has stored.

mod collector;
mod diff;
mod listing;
mod rig;
mod stage_rows;
mod stored;
mod trial;
mod written;

use std::fmt;

pub use diff::{Output, compare_outputs, outputs};
pub use listing::list_state;
pub use stage_rows::stage_rows;
pub use trial::run_test;

/// The rows that only one of two results has.
pub struct Difference {
    title: String,
    /// JSON, each with `-` if only the first result has it, and `+` if only the second.
    rows: Vec<(char, String)>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.title)?;
        self.rows.iter().try_for_each(|(sign, row)| writeln!(f, "{sign} {row}"))
    }
}
