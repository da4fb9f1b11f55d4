//! What becomes of a row that cannot be written: it stops the run with advice, or it is skipped with a warning.

use super::changes::{Change, Shape};
use crate::connector::sql::connection::Outcome;
use crate::net::{Failure, Link, refusal_hint};

const MOST_NAMED: usize = 20;

/// The advice for a value that no table could hold, such as a null key, when editing the flow still helps.
const EDIT_THE_FLOW: &str =
    "`filter` or `coalesce` it before the sink, or add `refused: skip` to the sink to go on without such rows";
/// The advice for such a value in a checkpoint.
const ONLY_SKIP: &str = "the row waits in the checkpoint, where a change to the flow's stages does not reach it; add \
                         `refused: skip` to the sink to go on without such rows, and run again";

/// The refusals of one transaction.
pub struct Refusals {
    skips: bool,
    /// Whether the rows come from a checkpoint.
    waits: bool,
    named: Vec<String>,
    more: usize,
}

impl Refusals {
    pub fn new(skips: bool, waits: bool) -> Refusals {
        Refusals { skips, waits, named: Vec::new(), more: 0 }
    }

    pub fn add(&mut self, shape: &Shape, change: &Change, why: &str) -> Outcome {
        let row = format!("{}: {why}", change.named(shape));
        if !self.skips {
            let hint = match (change.problem.is_empty(), self.waits) {
                (true, waits) => refusal_hint(waits),
                (false, true) => ONLY_SKIP,
                (false, false) => EDIT_THE_FLOW,
            };
            return Err(Failure::lasting(format!("cannot write {row}"), hint).into());
        }
        if self.named.len() < MOST_NAMED {
            self.named.push(row);
        } else {
            self.more += 1;
        }
        Ok(())
    }

    /// Tells of the skipped rows, once their transaction is committed.
    pub fn warn(&self, link: &Link) {
        for row in &self.named {
            link.warn(&format!("skipped {row}"));
        }
        if self.more > 0 {
            link.warn(&format!("skipped {} more refused row(s)", self.more));
        }
    }
}
