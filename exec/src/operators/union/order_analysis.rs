//! Finds the unions that must put their rows back in the order of a source that both sides come from.
//!
//! A batch goes through one side of a union and then through the other, so without a merge the order of the output
//! would depend on where batches end. A merge copies each row, so it is left out where no later node depends on the
//! order, as when only sums and counts follow.

use std::collections::BTreeSet;

use weir_planner::{Op, Plan};

use crate::nodes::{InputOrder, OpProperties};
use crate::operators::NodeStart;

/// Sets `merges_sides` for each union that must merge, and `assigns_ordinals` for each source that both its sides have.
pub(crate) fn mark_ordered_unions(plan: &Plan, starts: &mut [NodeStart]) {
    let output_order_matters = where_output_order_matters(plan);

    // For each node so far, this has the nodes without inputs that its rows come from.
    let mut sources: Vec<BTreeSet<usize>> = Vec::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        if let (Op::Union, &[first, second]) = (&node.op, node.inputs.as_slice())
            && output_order_matters[index]
        {
            for shared in sources[first].intersection(&sources[second]) {
                starts[*shared].assigns_ordinals = true;
                starts[index].merges_sides = true;
            }
        }

        let mut own_sources: BTreeSet<usize> = node.inputs.iter().flat_map(|input| &sources[*input]).copied().collect();
        if node.inputs.is_empty() {
            own_sources.insert(index);
        }
        sources.push(own_sources);
    }
}

/// Returns, for each node, whether some later node depends on the order of its output.
fn where_output_order_matters(plan: &Plan) -> Vec<bool> {
    let mut output_order_matters = vec![false; plan.nodes.len()];
    for (index, node) in plan.nodes.iter().enumerate().rev() {
        let input_order_matters = match OpProperties::of(&node.op).input_order {
            InputOrder::Matters => true,
            InputOrder::MattersIfOutputOrderDoes => output_order_matters[index],
            InputOrder::Irrelevant => false,
        };
        for input in &node.inputs {
            output_order_matters[*input] |= input_order_matters;
        }
    }
    output_order_matters
}
