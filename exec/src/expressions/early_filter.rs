//! Tells which rows a later filter will drop, before the work of decoding or sorting them is spent.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use weir_planner::physical::{self, Plan};
use weir_values::Zone;

use super::{Evaluator, true_rows};
use crate::Result;

/// A filter that makes more text than this at once is left to run in its place, where its chunks can be halved.
const MAX_TEXT_BYTES: usize = 4 << 20;

/// A copy of a filter, in terms of the columns of an earlier node. The filter itself still runs in its place.
#[doc(hidden)]
pub struct EarlyFilter {
    plan: physical::EarlyFilter,
    zone: Zone,
    /// How many rows the earlier node has dropped since the metrics were last told.
    dropped_rows: AtomicU64,
}

impl EarlyFilter {
    /// The filter that follows `node`, if there is one.
    pub(crate) fn after(plan: &Plan, node: usize) -> Option<EarlyFilter> {
        let zone = plan.settings.timezone.clone();
        Some(EarlyFilter { plan: plan.early_filter(node)?, zone, dropped_rows: AtomicU64::new(0) })
    }

    /// The indexes of the columns that [`EarlyFilter::rows_that_matter`] reads, in ascending order.
    pub fn columns(&self) -> Vec<usize> {
        self.plan.columns()
    }

    /// The rows that pass the filter or are rejected on the way. Nothing will read the other columns of any other row.
    pub fn rows_that_matter(&self, columns: &[ArrayRef], rows: usize) -> BooleanBuffer {
        let evaluate = || -> Result<BooleanBuffer> {
            // No expression here reads the clock.
            let mut evaluator = Evaluator::new(columns, rows, 0, &self.zone);
            evaluator.text_budget = MAX_TEXT_BYTES;
            for expr in &self.plan.needed {
                evaluator.evaluate_column(expr, "")?;
            }
            let passes = true_rows(&evaluator.evaluate_column(&self.plan.condition, "")?);
            Ok(if evaluator.failures.is_empty() { passes } else { &passes | &!&evaluator.succeeded_rows() })
        };
        // The filter itself will meet the same error, and deal with it.
        evaluate().unwrap_or_else(|_| BooleanBuffer::new_set(rows))
    }

    pub(crate) fn count_dropped(&self, rows: usize) {
        self.dropped_rows.fetch_add(rows as u64, Relaxed);
    }

    /// How many rows have been dropped since the last call, and the nodes that they would have come into.
    pub(crate) fn take_dropped(&self) -> (u64, &[usize]) {
        (self.dropped_rows.swap(0, Relaxed), &self.plan.path)
    }
}
