//! Tracks which columns have the same value in every row.
//!
//! Flink's optimiser may drop such a column from a key, and it runs a stage that is left without keys in a single task.
//! The translator must therefore know which keys may vanish. The analysis errs towards calling too many columns
//! constant.

use std::collections::HashSet;

use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan};
use weir_planner::{Comparison, Expr, ExprKind};

use super::query::Query;

/// Returns the names of the constant columns in the output of `node`. `inputs` are the translations of its inputs.
pub(super) fn in_output_of(plan: &LogicalPlan, node: &LogicalNode, inputs: &[Query]) -> HashSet<String> {
    // A column is constant in the input only if it is constant in each of the node's inputs.
    let constants_by_input = inputs.iter().map(|input| input.constant_columns.clone());
    let mut constants = constants_by_input.reduce(|one, other| &one & &other).unwrap_or_default();
    let input = plan.input_columns(node);
    let is_constant = |expr: &Expr| expr.columns().iter().all(|column| constants.contains(&input[*column].name));
    match &node.op {
        LogicalOp::Project(exprs) => {
            let kept = exprs.iter().zip(&node.columns).filter(|((expr, _), _)| is_constant(expr));
            kept.map(|(_, column)| column.name.clone()).collect()
        }
        LogicalOp::Filter(condition) => {
            let fixed = columns_fixed_by(condition, &is_constant);
            constants.extend(fixed.into_iter().map(|column| input[column].name.clone()));
            constants
        }
        LogicalOp::Join(join) => {
            let mut constants: HashSet<String> = inputs.iter().flat_map(|side| side.constant_columns.clone()).collect();
            // A column of the key has one value if the column that it equals has.
            let name = |port: usize, column: usize| plan.nodes[node.inputs[port]].columns[column].name.clone();
            for (first, second) in join.sides[0].key.iter().zip(&join.sides[1].key) {
                let names = [name(0, *first), name(1, *second)];
                if names.iter().any(|name| constants.contains(name)) {
                    constants.extend(names);
                }
            }
            constants
        }
        // These keep the name of each column that they pass on.
        LogicalOp::Source(_)
        | LogicalOp::Rejects
        | LogicalOp::Unnest(_)
        | LogicalOp::LookupJoin(_)
        | LogicalOp::Match(_)
        | LogicalOp::Union
        | LogicalOp::Watermark(_)
        | LogicalOp::RejectLate { .. }
        | LogicalOp::Window(_)
        | LogicalOp::Aggregate(_)
        | LogicalOp::TopN(_)
        | LogicalOp::Deduplicate(_)
        | LogicalOp::Running(_)
        | LogicalOp::Fold(_)
        | LogicalOp::LatestWindow(_)
        | LogicalOp::Sort(_)
        | LogicalOp::Limit(_)
        | LogicalOp::ServiceLookup(_)
        | LogicalOp::Reorder
        | LogicalOp::Sink(_) => constants,
    }
}

/// Returns the indices of the columns that can have only one value in the rows that pass `condition`.
fn columns_fixed_by(condition: &Expr, is_constant: &impl Fn(&Expr) -> bool) -> Vec<usize> {
    match (&condition.kind, &condition.args[..]) {
        (ExprKind::Column(column), _) => vec![*column],
        (ExprKind::And, parts) => parts.iter().flat_map(|part| columns_fixed_by(part, is_constant)).collect(),
        (ExprKind::Not | ExprKind::IsNull, [only]) => Vec::from_iter(only.as_column()),
        (ExprKind::Compare(Comparison::Equal) | ExprKind::In, [value, other])
        | (ExprKind::Compare(Comparison::Equal), [other, value])
            if is_constant(other) =>
        {
            Vec::from_iter(value.as_column())
        }
        _ => Vec::new(),
    }
}
