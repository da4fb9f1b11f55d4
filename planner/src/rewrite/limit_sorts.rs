//! Tells a sort how many of its rows are wanted, if only a `limit` reads them. It then need not hold the others.

use crate::logical::{LogicalOp, LogicalPlan};

pub(super) fn apply(plan: &mut LogicalPlan) {
    for index in 0..plan.nodes.len() {
        if !matches!(plan.nodes[index].op, LogicalOp::Sort(_)) {
            continue;
        }
        let wanted_rows = limit_after(plan, index);
        if let LogicalOp::Sort(sort) = &mut plan.nodes[index].op {
            sort.wanted_rows = wanted_rows;
        }
    }
}

/// The `limit` that all rows of `node` come to, with nothing before it that could drop one.
fn limit_after(plan: &LogicalPlan, mut node: usize) -> Option<u64> {
    loop {
        let readers = (node + 1..plan.nodes.len()).filter(|reader| plan.nodes[*reader].inputs.contains(&node));
        let [reader] = readers.collect::<Vec<_>>()[..] else { return None };
        match &plan.nodes[reader].op {
            LogicalOp::Limit(rows) => return Some(*rows),
            LogicalOp::Project(exprs) if exprs.iter().all(|(expr, _)| !expr.may_fail()) => node = reader,
            _ => return None,
        }
    }
}
