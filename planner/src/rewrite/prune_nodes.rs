//! Drops the nodes that no sink needs, such as those of an unused `let`, and puts the rest in the order that they run.

use crate::logical::{LogicalOp, LogicalPlan};

/// A copy of the `roots` and of all nodes that their rows come from.
pub(super) fn needed_by(all: &LogicalPlan, roots: &[usize]) -> LogicalPlan {
    let mut is_needed = vec![false; all.nodes.len()];
    for root in roots {
        is_needed[*root] = true;
    }
    for (index, node) in all.nodes.iter().enumerate().rev() {
        for input in &node.inputs {
            is_needed[*input] |= is_needed[index];
        }
    }

    // Whatever reads `rejects` runs last, once the other nodes have rejected their rows.
    let reads_rejects = all.downstream_of(|node| matches!(node.op, LogicalOp::Rejects));
    let mut order: Vec<usize> = (0..all.nodes.len()).filter(|index| is_needed[*index]).collect();
    order.sort_by_key(|index| reads_rejects[*index]);

    let mut plan = LogicalPlan::default();
    let mut new_index = vec![0; all.nodes.len()];
    for old_index in order {
        let mut node = all.nodes[old_index].clone();
        for input in &mut node.inputs {
            *input = new_index[*input];
        }
        new_index[old_index] = plan.nodes.len();
        plan.nodes.push(node);
    }
    plan
}
