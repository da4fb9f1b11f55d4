//! Says which stages of a state of version 1 cannot go on as they are, although the flow has not changed.
//!
//! The weir that wrote it gave other results for some functions and aggregates. A stage that reads a table is sent each
//! row's old values when the row changes, and they are computed afresh. If they differ from those that it was first
//! given, it takes back what it never had. So such a stage is filled again from the table, which is always safe.

use weir_planner::{AggregateFunction, Expr, ExprKind, Node, Op, Plan, Type};

use super::carry::Carry;
use super::manifest::Role;
use crate::nodes::{OpProperties, Port, input_ports};

/// How the names of the functions start that were wrong in some time zones, or failed for the year 9999.
const CORRECTED_FUNCTIONS: [&str; 6] = ["date_trunc", "date_bin", "to_timestamp", "to_char", "to_unixtime", "timezone"];

/// How far the values of a table may be from those that version 1 was written with.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Correction {
    None,
    /// In a float's last bits, or for extreme values. A sink need not hear of it.
    Slight,
    /// For everyday values too.
    Visible,
}

/// Whether `node`, which reads a table, must be given all its rows again.
pub fn needs_table_again(carry: &Carry, node: usize) -> bool {
    let outline = &carry.outlines[node];
    let least = if outline.role == Some(Role::Sink) { Correction::Visible } else { Correction::Slight };
    // The fingerprints of version 1 miss some edits, such as columns that swap names, but the stage's text shows them.
    let was_edited = |parent: &usize| {
        let label = format!("`{}` on line ", carry.plan.nodes[*parent].stage.text);
        carry.seats[*parent].stored.is_some_and(|stage| !stage.label.starts_with(&label))
    };
    outline.rebuildable && (correction_at(carry.plan, node) >= least || outline.parents.iter().any(was_edited))
}

/// The stages that should be filled again and cannot be, since their table has forgotten its closed windows.
pub fn kept_with_old_results(carry: &Carry) -> Vec<usize> {
    let is_affected = |node: &usize| {
        let outline = &carry.outlines[*node];
        outline.role == Some(Role::Derived)
            && !outline.rebuildable
            && !OpProperties::of(&carry.plan.nodes[*node].op).only_holds_back()
            && carry.seats[*node].stored.is_some()
            && correction_of_inputs(carry.plan, &carry.plan.nodes[*node]) == Correction::Visible
    };
    (0..carry.plan.nodes.len()).filter(is_affected).collect()
}

/// The largest correction from the stage that makes the first table up to `node`.
fn correction_at(plan: &Plan, node: usize) -> Correction {
    let node = &plan.nodes[node];
    correction_of(plan, node).max(correction_of_inputs(plan, node))
}

/// The largest correction in any of the tables that `node` reads.
fn correction_of_inputs(plan: &Plan, node: &Node) -> Correction {
    let inputs = input_ports(plan, node);
    let tables = inputs.iter().filter(|input| input.is_table);
    tables.map(|input| correction_at(plan, input.producer)).max().unwrap_or(Correction::None)
}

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
        | Op::Union
        | Op::Watermark(_)
        | Op::Assign(_)
        | Op::FirstSeen(_)
        | Op::Running(_)
        | Op::Fold(_)
        | Op::Reorder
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
