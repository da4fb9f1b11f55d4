//! Turns an aggregate that only picks each group's best row into a top-N, so that later code sees one form for both.
//!
//! `reduce (a, b) => { price: b.price }` is such an aggregate. It means the same as `dedup last`.

use crate::logical::{LogicalOp, LogicalPlan};

pub(super) fn apply(plan: &mut LogicalPlan) {
    for node in &mut plan.nodes {
        if let LogicalOp::Aggregate(aggregate) = &node.op
            && let Some(top) = aggregate.as_top_n()
        {
            node.op = LogicalOp::TopN(top);
        }
    }
}
