//! Measures the physical plan before it is made, so that a flow which would be too large is refused quickly.

use super::helpers;
use crate::Column;
use crate::budget::PlanSize;
use crate::logical::{LogicalNode, LogicalOp, LogicalPlan};

/// What a node takes before it holds anything.
const EMPTY_NODE_SIZE: usize = 10;

/// The size, in the budget's units, of each physical node that `node` will become. `input` has the columns of its first
/// input. What the operator itself holds is left out, since that is counted as it is bound.
pub(crate) fn lowered_sizes(node: &LogicalNode, input: &[Column]) -> Vec<usize> {
    let without_columns = EMPTY_NODE_SIZE + node.stage.text.plan_size();
    let mut sizes = Vec::new();
    let mut helper_columns = input.plan_size();
    for helper in helpers(node, input) {
        helper_columns += helper.appends.plan_size();
        sizes.push(without_columns + helper_columns);
    }
    let has_gate = node.op.grouping().is_some_and(|grouping| grouping.trigger.is_some());
    let main_nodes = 1 + usize::from(has_gate);
    sizes.extend(std::iter::repeat_n(without_columns + node.columns.plan_size(), main_nodes));
    sizes
}

/// The size of a whole copy of the plan, as a lookup or a test has one.
impl PlanSize for LogicalPlan {
    fn plan_size(&self) -> usize {
        let mut size = 0;
        for node in &self.nodes {
            size += lowered_sizes(node, self.input_columns(node)).iter().sum::<usize>();
            size += node.op.properties().expressions.iter().map(|expr| expr.plan_size()).sum::<usize>();
            if let LogicalOp::Source(source) = &node.op {
                size += source.options.plan_size();
            }
            if let LogicalOp::LookupJoin(join) = &node.op {
                size += join.lookup.plan_size();
            }
        }
        size
    }
}
