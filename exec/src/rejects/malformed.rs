//! Enforces `rejects.limit`: the share of a source's recent rows that may be malformed.

use std::collections::VecDeque;

use crate::{Error, Result, Slice};

/// Over how many consecutive rows `rejects.limit` is judged.
const JUDGED_ROWS: u64 = 10_000;

/// Stops a source that gives little but malformed rows.
#[derive(Clone, Default)]
pub struct MalformedShare {
    rows: u64,
    /// The numbers of the recent malformed rows.
    recent: VecDeque<u64>,
}

impl MalformedShare {
    pub fn check(&mut self, slice: &Slice, limit: f64) -> Result<()> {
        for (earlier, (locator, message)) in slice.malformed.iter().enumerate() {
            let number = self.rows + (earlier + slice.locators.partition_point(|good| good < locator)) as u64;
            self.recent.push_back(number);
            while self.recent.pop_front_if(|oldest| *oldest + JUDGED_ROWS <= number).is_some() {}
            if self.recent.len() as f64 > limit * JUDGED_ROWS as f64 {
                return Err(Error::MostlyMalformed {
                    malformed: self.recent.len(),
                    among: JUDGED_ROWS.min(number + 1) as usize,
                    origin: slice.provenance.describe(*locator).0,
                    message: message.clone(),
                });
            }
        }
        self.rows += (slice.locators.len() + slice.malformed.len()) as u64;
        Ok(())
    }
}
