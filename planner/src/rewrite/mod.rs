//! Rules that improve a logical plan without changing any result.
//!
//! A new rule is a file here and a line in [`RULES`]. Stored state finds its node by a fingerprint of the physical
//! plan, so a rule that changes that plan must leave the fingerprints as they were. The golden tests notice if not.

mod best_row_as_top_n;
mod limit_sorts;
mod prune_columns;
mod prune_nodes;

use crate::logical::LogicalPlan;

/// Each rule runs once, in this order.
const RULES: [fn(&mut LogicalPlan); 3] = [best_row_as_top_n::apply, limit_sorts::apply, prune_columns::apply];

/// The rewritten plan of the nodes that are needed for the output of `roots`.
pub(crate) fn optimize(all: &LogicalPlan, roots: &[usize]) -> LogicalPlan {
    let mut plan = prune_nodes::needed_by(all, roots);
    for rule in RULES {
        rule(&mut plan);
    }
    plan
}
