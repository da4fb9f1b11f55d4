//! Projection pushdown: marks the fields that each source must decode, so that it can skip the others.

use crate::logical::{LogicalOp, LogicalPlan};

pub(super) fn apply(plan: &mut LogicalPlan) {
    // For each node, which of its output columns a later node needs. Walking backwards sees all readers first.
    let mut needed: Vec<Vec<bool>> = plan.nodes.iter().map(|node| vec![false; node.columns.len()]).collect();
    for (index, node) in plan.nodes.iter_mut().enumerate().rev() {
        let wanted = std::mem::take(&mut needed[index]);
        if let LogicalOp::Source(source) = &mut node.op {
            // A null in a `not null` field rejects its row, so that field is decoded even if nothing wants it.
            source.used = source.fields.iter().zip(&wanted).map(|(field, wanted)| *wanted || field.not_null).collect();
        }
        for column in node.op.columns_needed(&wanted) {
            for input in &node.inputs {
                if let Some(is_needed) = needed[*input].get_mut(column) {
                    *is_needed = true;
                }
            }
        }
    }
}
