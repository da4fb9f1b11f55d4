//! Finds the stages and types that have no translation, so that they are refused by name.

use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan, WindowKind};

/// What a refusal calls the part of `node` that has no translation, if it has one.
pub(super) fn in_node(plan: &LogicalPlan, node: &LogicalNode) -> Option<&'static str> {
    let in_months = |kind: &WindowKind| matches!(kind, WindowKind::Aligned(windows) if windows.is_in_months());
    Some(match &node.op {
        LogicalOp::Sort(_) => "`sort by`",
        LogicalOp::TopN(_) if node.stage.keyword() == "sort" => "`sort by`",
        LogicalOp::Limit(_) => "`limit`",
        LogicalOp::TopN(_) if node.stage.keyword() == "limit" => "`limit`",
        LogicalOp::ServiceLookup(_) => "`lookup`",
        LogicalOp::LatestWindow(_) => "`keep: latest`",
        LogicalOp::Running(running) if running.rows.is_some() => "`rows:`",
        _ if node.stage.keyword() == "union" && (node.is_table || plan.reads_table(node)) => "a `union` of tables",
        op if op.grouping().is_some_and(|grouping| grouping.row_count.is_some()) => "`window count`",
        op if op.window().is_some_and(|window| in_months(&window.kind)) => "a window of months",
        _ if node.columns.iter().any(|column| column.ty.has_map_or_bytes()) => "a map or `bytes`",
        _ => return None,
    })
}
