//! Which nodes the rows of a node have come through.

use std::collections::BTreeSet;

use weir_planner::physical::Plan;

/// The indexes of `node` and of all that its rows have come through, in ascending order.
pub(crate) fn upstream_nodes(plan: &Plan, node: usize) -> Vec<usize> {
    let mut is_upstream = vec![false; node + 1];
    is_upstream[node] = true;
    for index in (0..=node).rev() {
        for input in &plan.nodes[index].inputs {
            is_upstream[*input] |= is_upstream[index];
        }
    }
    (0..=node).filter(|index| is_upstream[*index]).collect()
}

/// For each node, the nodes without inputs that its rows come from.
pub(crate) fn sources_of_each_node(plan: &Plan) -> Vec<BTreeSet<usize>> {
    let mut sources: Vec<BTreeSet<usize>> = Vec::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        let mut own: BTreeSet<usize> = node.inputs.iter().flat_map(|input| &sources[*input]).copied().collect();
        if node.inputs.is_empty() {
            own.insert(index);
        }
        sources.push(own);
    }
    sources
}
