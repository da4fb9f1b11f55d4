//! Enforces the setting `rejects.limit`, which is the share of a source's recent rows that may be malformed.
//!
//! The window slides row by row, so where a run stops does not depend on how the rows are cut into slices.

use std::collections::VecDeque;

use crate::{Error, Result, Slice};

/// The share of malformed rows is measured over this many consecutive rows.
const WINDOW_ROWS: u64 = 10_000;

/// Tracks the share of malformed rows among one source's recent rows.
#[derive(Clone, Default)]
pub(crate) struct MalformedShare {
    /// How many rows the source has given, the malformed ones included.
    rows: u64,
    /// The numbers, counted as `rows` is, of the malformed rows that are still in the sliding window.
    recent: VecDeque<u64>,
}

impl MalformedShare {
    /// Counts the rows of the source's next slice. It fails once the malformed share is above `limit`, a fraction.
    pub(crate) fn check(&mut self, slice: &Slice, limit: f64) -> Result<()> {
        for (malformed_before, (locator, message)) in slice.malformed.iter().enumerate() {
            let good_before = slice.locators.partition_point(|good| good < locator);
            let number = self.rows + (malformed_before + good_before) as u64;
            self.recent.push_back(number);
            while self.recent.pop_front_if(|oldest| *oldest + WINDOW_ROWS <= number).is_some() {}

            if self.recent.len() as f64 > limit * WINDOW_ROWS as f64 {
                let (origin, _) = slice.provenance.describe(*locator);
                return Err(Error::MostlyMalformed {
                    malformed: self.recent.len(),
                    among: WINDOW_ROWS.min(number + 1) as usize,
                    origin,
                    message: message.clone(),
                });
            }
        }
        self.rows += (slice.locators.len() + slice.malformed.len()) as u64;
        Ok(())
    }
}
