//! Decides how each union and join must order its rows, and which sources must number theirs for that.
//!
//! A batch goes through one side of such a node and then through the other. So if both sides come from one source, the
//! order of the output would depend on where batches end, unless the rows are put back in that source's order. That copies
//! each row, so it is left out where no later node depends on the order, as when only sums and counts follow.

use std::collections::BTreeSet;

use weir_planner::logical::JoinMethod;
use weir_planner::physical::{Op, Plan};

use super::{JoinOrder, NodeStart};
use crate::nodes::{InputOrder, OpProperties, sources_of_each_node};

/// Sets `merges_sides` for each union that must merge, `join_order` for each join, and `assigns_ordinals` for each source
/// whose order such a node restores.
pub(super) fn decide_orders(plan: &Plan, starts: &mut [NodeStart]) {
    let output_order_matters = where_output_order_matters(plan);
    let sources = sources_of_each_node(plan);
    let are_several_files = |sources: &BTreeSet<usize>| {
        sources.len() > 1
            && sources.iter().all(|node| matches!(&plan.nodes[*node].op, Op::Source(source) if source.bounded))
    };

    for (index, node) in plan.nodes.iter().enumerate() {
        // By ordinals the engine knows which rows came after the last that a `limit` wanted.
        if let Op::Limit(_) = node.op {
            sources[index].iter().for_each(|source| starts[*source].assigns_ordinals = true);
        }
        let &[first, second] = node.inputs.as_slice() else { continue };
        if let Op::StreamJoin(join) = &node.op {
            // In `latest`, the order of the input decides which rows meet.
            let matters = join.method == JoinMethod::Latest || (output_order_matters[index] && !node.is_table);
            starts[index].join_order = match matters {
                false => JoinOrder::Irrelevant,
                true if join.is_time_join() && are_several_files(&sources[index]) => JoinOrder::OfTime,
                true => JoinOrder::OfArrival,
            };
            if starts[index].join_order != JoinOrder::OfArrival {
                continue;
            }
        } else if node.is_table || !output_order_matters[index] {
            continue;
        }
        for shared in sources[first].intersection(&sources[second]) {
            starts[*shared].assigns_ordinals = true;
            starts[index].merges_sides = !matches!(node.op, Op::StreamJoin(_));
        }
    }

    // A join whose own sides share no source must still pass on the ordinals that a later node needs.
    for (index, sources) in sources.iter().enumerate() {
        let has_ordinals = sources.iter().any(|source| starts[*source].assigns_ordinals);
        if has_ordinals && starts[index].join_order == JoinOrder::OfArrival {
            starts[index].join_order = JoinOrder::OfSource;
        }
    }
}

/// Returns, for each node, whether some later node depends on the order of its output.
fn where_output_order_matters(plan: &Plan) -> Vec<bool> {
    let mut output_order_matters = vec![false; plan.nodes.len()];
    for (index, node) in plan.nodes.iter().enumerate().rev() {
        let input_order_matters = match OpProperties::of(&node.op).input_order {
            InputOrder::Matters => true,
            InputOrder::MattersIfOutputOrderDoes => output_order_matters[index],
            // A table knows the rows of a log by their arrival.
            InputOrder::MattersUnlessOutputIsUnorderedLog => output_order_matters[index] || node.is_table,
            InputOrder::Irrelevant => false,
        };
        for input in &node.inputs {
            output_order_matters[*input] |= input_order_matters;
        }
    }
    output_order_matters
}
