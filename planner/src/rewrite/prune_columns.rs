//! Projection pushdown: marks the fields that each source must decode, and the columns that each join must store.
//!
//! The record that `join … as` adds counts field by field, so that reading one field does not store the others.

use std::collections::BTreeSet;

use crate::logical::{LogicalNode, LogicalOp, LogicalPlan, NamedExpr, PassesColumns, StreamJoin};
use crate::physical::Aggregate;
use crate::{Expr, ExprKind};

/// How much of a column later nodes read.
#[derive(Clone, PartialEq)]
enum Need {
    Nothing,
    /// These fields of a record. With none, only whether the record is null.
    Fields(BTreeSet<usize>),
    Whole,
}

/// What is needed of each column of one node's output.
#[derive(Clone)]
struct Needs(Vec<Need>);

impl Needs {
    fn nothing(columns: usize) -> Needs {
        Needs(vec![Need::Nothing; columns])
    }

    /// An index past the last column is ignored. It stands for a column that the reading node itself appends.
    fn add(&mut self, column: usize, more: &Need) {
        match (self.0.get_mut(column), more) {
            (None | Some(Need::Whole), _) | (_, Need::Nothing) => {}
            (Some(Need::Fields(fields)), Need::Fields(more)) => fields.extend(more),
            (Some(need), _) => *need = more.clone(),
        }
    }

    fn add_whole(&mut self, columns: impl IntoIterator<Item = usize>) {
        for column in columns {
            self.add(column, &Need::Whole);
        }
    }

    fn add_each(&mut self, needs: &[Need]) {
        for (column, need) in needs.iter().enumerate() {
            self.add(column, need);
        }
    }

    fn add_reads_of(&mut self, expr: &Expr) {
        match (&expr.kind, expr.args.first().and_then(Expr::as_column)) {
            (ExprKind::Column(column), _) => self.add(*column, &Need::Whole),
            (ExprKind::Field(field), Some(record)) => self.add(record, &Need::Fields([*field].into())),
            (ExprKind::IsNull, Some(column)) => self.add(column, &Need::Fields(BTreeSet::new())),
            _ => {
                for arg in &expr.args {
                    self.add_reads_of(arg);
                }
            }
        }
    }
}

pub(super) fn apply(plan: &mut LogicalPlan) {
    // Walking backwards sees all of a node's readers before the node.
    let mut needs: Vec<Needs> = plan.nodes.iter().map(|node| Needs::nothing(node.columns.len())).collect();
    for index in (0..plan.nodes.len()).rev() {
        let wanted = std::mem::take(&mut needs[index].0);
        let follows_join = plan.first_input(&plan.nodes[index]).is_some_and(|input| {
            matches!(input.op, LogicalOp::Join(_)) && input.stage_id == plan.nodes[index].stage_id
        });
        let node = &mut plan.nodes[index];
        match &mut node.op {
            LogicalOp::Source(source) => {
                // A null in a `not null` field rejects its row, so that field is decoded even if nothing wants it.
                let fields = source.fields.iter().zip(&wanted);
                source.used = fields.map(|(field, wanted)| *wanted != Need::Nothing || field.not_null).collect();
            }
            LogicalOp::Project(exprs) if follows_join => blank_unread_fields(exprs, &wanted),
            _ => {}
        }

        if let (LogicalOp::Join(join), &[first, second]) = (&mut node.op, &node.inputs[..]) {
            let widths = [first, second].map(|input| needs[input].0.len());
            for (input, of_side) in [first, second].into_iter().zip(prune_join(join, widths, &wanted)) {
                needs[input].add_each(&of_side.0);
            }
        } else {
            for input in &node.inputs {
                add_needs_of(node, &wanted, &mut needs[*input]);
            }
        }
    }
}

/// Adds to `input` what `node` needs of it, in order to give the columns that are `wanted`.
fn add_needs_of(node: &LogicalNode, wanted: &[Need], input: &mut Needs) {
    let properties = node.op.properties();
    input.add_whole(properties.columns);
    input.add_whole(node.op.keyed().map_or(Vec::new(), |keyed| keyed.keys));
    input.add_whole(properties.window.and_then(|window| window.time_column));
    input.add_whole(properties.aggregates.iter().flat_map(Aggregate::reads));

    for (index, expr) in properties.expressions.into_iter().enumerate() {
        match (&node.op, expr.as_column()) {
            (LogicalOp::Project(_), Some(copied)) => input.add(copied, &wanted[index]),
            // A computed column may reject its row, so it is computed even if no later stage wants it.
            _ => input.add_reads_of(expr),
        }
    }
    match properties.passes_columns {
        PassesColumns::All if properties.needs_whole_rows => input.add_whole(0..wanted.len()),
        PassesColumns::All => input.add_each(wanted),
        PassesColumns::None => {}
    }
}

/// Sets the columns that each side of `join` stores, and returns what is needed of each. The sides have these `widths`.
fn prune_join(join: &mut StreamJoin, widths: [usize; 2], wanted: &[Need]) -> [Needs; 2] {
    let mut of_pair = Needs::nothing(widths[0] + widths[1]);
    of_pair.add_each(wanted);
    if let Some(condition) = &join.condition {
        of_pair.add_reads_of(condition);
    }
    let of_second = Needs(of_pair.0.split_off(widths[0]));

    let mut of_sides = [of_pair, of_second];
    for (side, needs) in join.sides.iter_mut().zip(&mut of_sides) {
        needs.add_whole(side.is_deleted);
        side.stored = (0..needs.0.len()).filter(|column| needs.0[*column] != Need::Nothing).collect();
        needs.add_whole(side.key.iter().copied().chain(side.time.columns()));
    }
    of_sides
}

/// Puts a null in place of each field of a join's record that nothing reads.
fn blank_unread_fields(exprs: &mut [NamedExpr], wanted: &[Need]) {
    for ((expr, _name), need) in exprs.iter_mut().zip(wanted) {
        // A record that may be missing stands in the `then` branch of an `if`.
        let record = if matches!(expr.kind, ExprKind::If) { &mut expr.args[1] } else { expr };
        if !matches!(record.kind, ExprKind::Record) || *need == Need::Whole {
            continue;
        }
        for (field, value) in record.args.iter_mut().enumerate() {
            if !matches!(need, Need::Fields(read) if read.contains(&field)) {
                *value = Expr::null(&value.ty);
            }
        }
    }
}
