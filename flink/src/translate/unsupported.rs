//! Refuses, by name, the stages, types and functions that have no translation.
//!
//! This check runs before anything else looks at the plan, since the rest of the translator would take most of these
//! for something that it knows. It would read a window of months as one of microseconds, a map as a list, and a Python
//! function as the built-in one of the same name.

use weir_dsl::Diagnostic;
use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan, WindowKind};
use weir_planner::{BoundFunction, Expr, ExprKind, Type};

use super::diagnostics::{KEEP_ON_WEIR, Result, as_written, refusal};

pub(super) const LATEST_WINDOW: &str = "`keep: latest`";
pub(super) const SERVICE_LOOKUP: &str = "`lookup`";

/// Refuses the first node of `plan` that has such a part. `streaming` says whether the job runs in streaming mode.
pub(super) fn check(plan: &LogicalPlan, streaming: bool) -> Result<()> {
    for node in &plan.nodes {
        if let LogicalOp::LookupJoin(join) = &node.op {
            check(&join.lookup, streaming)?;
        }
        if streaming && let Some(stage) = stage_for_batches_only(node) {
            return Err(refusal(node.span(), &format!("{stage} runs there only in a bounded flow"), KEEP_ON_WEIR));
        }
        let in_expressions = || expressions(&node.op).into_iter().find_map(|expr| in_expression(expr, node));
        let in_columns = || node.columns.iter().find_map(|column| in_type(&column.ty));
        if let Some(part) = in_operator(&node.op).map(String::from).or_else(in_expressions).or_else(in_columns) {
            return Err(no_translation(node, &part));
        }
    }
    Ok(())
}

pub(super) fn no_translation(node: &LogicalNode, part: &str) -> Diagnostic {
    refusal(node.span(), &format!("{part} has no translation"), KEEP_ON_WEIR)
}

/// These stages go by the order of all rows, which a streaming job does not have.
fn stage_for_batches_only(node: &LogicalNode) -> Option<&'static str> {
    // Over a table, `sort` and `limit` are each planned as a top-N.
    match (&node.op, node.stage.keyword()) {
        (LogicalOp::Sort(_), _) | (LogicalOp::TopN(_), "sort") => Some("`sort`"),
        (LogicalOp::Limit(_), _) | (LogicalOp::TopN(_), "limit") => Some("`limit`"),
        (LogicalOp::Union, _) if node.is_table => Some("a `union` with a table"),
        _ => None,
    }
}

fn in_operator(op: &LogicalOp) -> Option<&'static str> {
    let is_in_months = |kind: &WindowKind| matches!(kind, WindowKind::Aligned(windows) if windows.is_in_months());
    match op {
        LogicalOp::ServiceLookup(_) => Some(SERVICE_LOOKUP),
        LogicalOp::LatestWindow(_) => Some(LATEST_WINDOW),
        _ if op.grouping().is_some_and(|grouping| grouping.row_count.is_some()) => Some("`window count`"),
        _ if op.window().is_some_and(|window| is_in_months(&window.kind)) => Some("a window of months"),
        _ => None,
    }
}

/// Looks at the arguments first, so that a value is blamed on the call that makes it and not on one that is given it.
fn in_expression(expr: &Expr, node: &LogicalNode) -> Option<String> {
    if let Some(part) = expr.args.iter().find_map(|arg| in_expression(arg, node)) {
        return Some(part);
    }
    let ExprKind::Call(function) = &expr.kind else { return in_type(&expr.ty) };
    match function.bound() {
        Some(bound) => Some(name_of_call(bound, &expr.ty, node)),
        None => expr.ty.has_map_or_bytes().then(|| format!("`{}`", function.udf.name())),
    }
}

/// Says what the flow has written for a call of one of weir's own functions, or of one in Python.
fn name_of_call(function: &BoundFunction, result: &Type, node: &LogicalNode) -> String {
    match function.name.as_str() {
        name if function.identity.starts_with("python:") => format!("the Python function `{name}`"),
        "cast" if result.is_bytes() => "a cast to `bytes`".into(),
        "cast" if result.is_nested() => "a cast of JSON".into(),
        "in list" => "`in` with a list that is not written out".into(),
        "array_sum" => as_written(&node.stage, &["array_sum", "array_avg"]),
        name => format!("`{name}`"),
    }
}

fn in_type(ty: &Type) -> Option<String> {
    let name = if ty.contains(&Type::is_bytes) { "bytes" } else { "map" };
    ty.has_map_or_bytes().then(|| format!("the type `{name}`"))
}

/// Returns every expression that `op` evaluates.
fn expressions(op: &LogicalOp) -> Vec<&Expr> {
    match op {
        LogicalOp::Filter(condition) => vec![condition],
        LogicalOp::Project(exprs) => exprs.iter().map(|(expr, _)| expr).collect(),
        LogicalOp::Join(join) => join.condition.iter().collect(),
        LogicalOp::Match(pattern) => {
            let arguments = pattern.remembered.inputs.iter().chain(&pattern.measures.inputs).map(|(expr, _)| expr);
            arguments.chain(pattern.steps.iter().filter_map(|step| step.condition.as_ref())).collect()
        }
        LogicalOp::Fold(fold) => fold.start.iter().chain(fold.step.iter().map(|(expr, _)| expr)).collect(),
        LogicalOp::Source(_)
        | LogicalOp::Rejects
        | LogicalOp::Unnest(_)
        | LogicalOp::LookupJoin(_)
        | LogicalOp::Union
        | LogicalOp::Watermark(_)
        | LogicalOp::RejectLate { .. }
        | LogicalOp::Window(_)
        | LogicalOp::Aggregate(_)
        | LogicalOp::TopN(_)
        | LogicalOp::Deduplicate(_)
        | LogicalOp::Running(_)
        | LogicalOp::Reorder
        | LogicalOp::LatestWindow(_)
        | LogicalOp::Sort(_)
        | LogicalOp::Limit(_)
        | LogicalOp::ServiceLookup(_)
        | LogicalOp::Sink(_) => Vec::new(),
    }
}
