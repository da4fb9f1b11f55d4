//! Says which state of format version 1 cannot go on as it is, although the flow has not changed.
//!
//! The weir that wrote it gave other results for some functions and aggregates. When a table's row changes, a node that
//! reads the table is sent a retraction of the old row, whose values are computed afresh. If they differ from those
//! that the node was first given, it retracts a row that it never had. So such a node drops its stored state and is
//! rebuilt from the table, which is always safe.

use weir_planner::physical::{AggregateFunction, Node, Op, Plan};
use weir_planner::{Expr, ExprKind, Type};

use super::StateMatching;
use crate::checkpoint::manifest::StateRole;
use crate::nodes::{OpProperties, Port, input_ports};

/// The prefixes of the names of the functions that were wrong in some time zones, or failed for the year 9999.
const CORRECTED_FUNCTIONS: [&str; 6] = ["date_trunc", "date_bin", "to_timestamp", "to_char", "to_unixtime", "timezone"];

/// How much the values of a table may differ from those that the weir of format version 1 computed.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Correction {
    None,
    /// They may differ in a float's last bits, or for extreme values. A sink need not be sent its table again for that.
    Slight,
    /// Everyday values may differ too.
    Visible,
}

/// Whether `node` reads a table, and must be given all of its rows again.
pub(crate) fn must_be_rebuilt(matching: &StateMatching, node: usize) -> bool {
    let dependencies = &matching.dependencies[node];
    let threshold = if dependencies.role == Some(StateRole::Sink) { Correction::Visible } else { Correction::Slight };
    // The fingerprints of version 1 miss some edits, such as columns that swap names, but the stage's text shows them.
    let was_edited = |table: &usize| {
        let label_prefix = format!("`{}` on line ", matching.plan.nodes[*table].stage.text);
        matching.stored_for(*table).is_some_and(|stored| !stored.label.starts_with(&label_prefix))
    };
    dependencies.is_rebuildable
        && (correction_up_to(matching.plan, node) >= threshold || dependencies.upstream_tables.iter().any(was_edited))
}

/// Gives the nodes that should be rebuilt and cannot be, since their input table has dropped its closed windows.
pub(crate) fn nodes_kept_with_old_results(matching: &StateMatching) -> Vec<usize> {
    let plan = matching.plan;
    let is_affected = |node: &usize| {
        let dependencies = &matching.dependencies[*node];
        dependencies.role == Some(StateRole::KeyedFromTable)
            && !dependencies.is_rebuildable
            && !OpProperties::of(&plan.nodes[*node].op).is_gate()
            && matching.stored_for(*node).is_some()
            && correction_of_inputs(plan, &plan.nodes[*node]) == Correction::Visible
    };
    (0..plan.nodes.len()).filter(is_affected).collect()
}

/// The largest correction in any node from the one that makes a table of a log, up to and including `node`.
fn correction_up_to(plan: &Plan, node: usize) -> Correction {
    let node = &plan.nodes[node];
    correction_of(plan, node).max(correction_of_inputs(plan, node))
}

/// The largest correction in any of the tables that `node` reads.
fn correction_of_inputs(plan: &Plan, node: &Node) -> Correction {
    let inputs = input_ports(plan, node);
    let tables = inputs.iter().filter(|input| input.is_table);
    tables.map(|input| correction_up_to(plan, input.producer)).max().unwrap_or(Correction::None)
}

/// The largest correction in what `node` itself computes.
fn correction_of(plan: &Plan, node: &Node) -> Correction {
    let aggregates = match &node.op {
        Op::Filter(condition) => return correction_of_expr(condition),
        Op::Project(exprs) => {
            return exprs.iter().map(|(expr, _)| correction_of_expr(expr)).max().unwrap_or(Correction::None);
        }
        Op::Group(group) => &group.aggregates,
        Op::Spans(spans) => &spans.aggregates,
        Op::Source(_)
        | Op::Rejects
        | Op::Unnest(_)
        | Op::Join(_)
        | Op::StreamJoin(_)
        | Op::Match(_)
        | Op::Union
        | Op::Watermark(_)
        | Op::Assign(_)
        | Op::FirstSeen(_)
        | Op::Running(_)
        | Op::Fold(_)
        | Op::Reorder
        | Op::CountWindows(_)
        | Op::LatestWindow(_)
        | Op::Sort(_)
        | Op::Limit(_)
        | Op::ServiceLookup(_)
        | Op::Gate { .. }
        | Op::Sink(_) => return Correction::None,
    };
    let input = input_ports(plan, node)[Port::FIRST].columns;
    let corrections = aggregates.iter().map(|aggregate| match aggregate.function {
        AggregateFunction::Percentile(_) => Correction::Visible,
        AggregateFunction::Stddev => Correction::Slight,
        AggregateFunction::Sum if aggregate.output(input) == [Type::Float] => Correction::Slight,
        _ => Correction::None,
    });
    corrections.max().unwrap_or(Correction::None)
}

fn correction_of_expr(expr: &Expr) -> Correction {
    let own = match &expr.kind {
        ExprKind::Call(function) if CORRECTED_FUNCTIONS.iter().any(|name| function.udf.name().starts_with(name)) => {
            Correction::Visible
        }
        ExprKind::Call(_) => Correction::Slight,
        _ => Correction::None,
    };
    expr.args.iter().map(correction_of_expr).fold(own, Correction::max)
}
