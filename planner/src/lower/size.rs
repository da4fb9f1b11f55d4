//! Measures the physical plan before it is made, so that a flow which would be too large is refused quickly.

use super::helpers;
use crate::Column;
use crate::budget::Size;
use crate::logical::{LogicalNode, LogicalOp, LogicalPlan};

/// What a node takes before it holds anything.
const PARTS_IN_NODE: usize = 10;

/// The size, in the budget's parts, of each physical node that `node` will become. `input` has the columns of its first
/// input. What the operator itself holds is left out, since that is counted as it is bound.
pub(crate) fn lowered_sizes(node: &LogicalNode, input: &[Column]) -> Vec<usize> {
    let without_columns = PARTS_IN_NODE + node.stage.text.parts();
    let mut sizes = Vec::new();
    let mut helper_columns = input.parts();
    for helper in helpers(node, input) {
        helper_columns += helper.appends.parts();
        sizes.push(without_columns + helper_columns);
    }
    let has_gate = node.op.grouping().is_some_and(|grouping| grouping.trigger.is_some());
    let main_nodes = 1 + usize::from(has_gate);
    sizes.extend(std::iter::repeat_n(without_columns + node.columns.parts(), main_nodes));
    sizes
}

/// The size of a whole copy of the plan, as a lookup or a test has one.
impl Size for LogicalPlan {
    fn parts(&self) -> usize {
        let mut parts = 0;
        for node in &self.nodes {
            parts += lowered_sizes(node, self.input_columns(node)).iter().sum::<usize>();
            parts += node.op.properties().expressions.iter().map(|expr| expr.parts()).sum::<usize>();
            if let LogicalOp::Source(source) = &node.op {
                parts += source.options.parts();
            }
            if let LogicalOp::LookupJoin(join) = &node.op {
                parts += join.lookup.parts();
            }
        }
        parts
    }
}
