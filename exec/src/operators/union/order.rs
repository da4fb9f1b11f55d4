//! Finds the unions that must put their rows back in the order of a source that both sides come from.
//!
//! A batch goes through one side and then through the other, so without that the order would depend on where batches
//! end. It costs a copy of each row, so it is spared where only aggregates follow that take rows in any order.

use std::collections::BTreeSet;

use weir_planner::{Op, Plan};

use crate::nodes::{InputOrder, OpProperties};
use crate::operators::Start;

/// Marks each such union in `starts`, and each source that has to number its rows for one.
pub fn mark_ordered_unions(plan: &Plan, starts: &mut [Start]) {
    let mut order_matters = vec![false; plan.nodes.len()];
    for (index, node) in plan.nodes.iter().enumerate().rev() {
        let needs_order = match OpProperties::of(&node.op).input_order {
            InputOrder::Matters => true,
            InputOrder::MattersIfOutputOrderDoes => order_matters[index],
            InputOrder::Irrelevant => false,
        };
        for input in &node.inputs {
            order_matters[*input] |= needs_order;
        }
    }

    let mut sources: Vec<BTreeSet<usize>> = Vec::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        if let (Op::Union, &[first, second]) = (&node.op, node.inputs.as_slice())
            && order_matters[index]
        {
            for shared in sources[first].intersection(&sources[second]) {
                starts[*shared].numbers_rows = true;
                starts[index].merges_sides = true;
            }
        }
        let inherited = node.inputs.iter().flat_map(|input| &sources[*input]).copied();
        sources.push(inherited.chain(node.inputs.is_empty().then_some(index)).collect());
    }
}
