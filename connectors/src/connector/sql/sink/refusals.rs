//! Handles a row that cannot be written: it ends the run with a hint or, under `refused: skip`, is skipped.
//!
//! Warnings are held back until the transaction commits, so a retry does not report a row twice.

use super::changes::{ChangeHeader, EncodedChange};
use crate::connector::sql::connection::StatementResult;
use crate::net::{Failure, RefusedRowSource, Retrier, refusal_hint};

/// How many skipped rows of one transaction get a warning each. The rest are only counted.
const MAX_DESCRIBED_ROWS: usize = 20;

/// The advice for a value that no table could hold, such as a null key, when editing the flow still helps.
const EDIT_FLOW_HINT: &str =
    "`filter` or `coalesce` it before the sink, or add `refused: skip` to the sink to go on without such rows";
/// The advice for such a value in a checkpoint.
const SKIP_ONLY_HINT: &str = "the row waits in the checkpoint, where a change to the flow's stages does not reach it; \
                              add `refused: skip` to the sink to go on without such rows, and run again";

/// The rows that one transaction could not write.
pub(crate) struct RefusedRows {
    skips_refused: bool,
    row_source: RefusedRowSource,
    /// A description of each of the first skipped rows, with the reason.
    described: Vec<String>,
    /// How many rows were skipped beyond those described.
    undescribed: usize,
}

impl RefusedRows {
    pub(crate) fn new(skips_refused: bool, row_source: RefusedRowSource) -> RefusedRows {
        RefusedRows { skips_refused, row_source, described: Vec::new(), undescribed: 0 }
    }

    /// Records that `change` is skipped for the reason `why`, or fails if the sink does not skip rows.
    pub(crate) fn add(&mut self, header: &ChangeHeader, change: &EncodedChange, why: &str) -> StatementResult {
        let row = format!("{}: {why}", change.describe(header));
        if !self.skips_refused {
            let hint = if change.problem.is_empty() {
                refusal_hint(self.row_source)
            } else if self.row_source == RefusedRowSource::Checkpoint {
                SKIP_ONLY_HINT
            } else {
                EDIT_FLOW_HINT
            };
            return Err(Failure::permanent(format!("cannot write {row}"), hint).into());
        }
        if self.described.len() < MAX_DESCRIBED_ROWS {
            self.described.push(row);
        } else {
            self.undescribed += 1;
        }
        Ok(())
    }

    /// Warns of the skipped rows. It is called once their transaction is committed.
    pub(crate) fn warn(&self, retrier: &Retrier) {
        for row in &self.described {
            retrier.warn(&format!("skipped {row}"));
        }
        if self.undescribed > 0 {
            retrier.warn(&format!("skipped {} more refused row(s)", self.undescribed));
        }
    }
}
