//! The stages that bring in another stream: `union`, and the `join` that looks rows up.

use weir_dsl::ast::{self, BinaryOp, Comparison, ExprKind as Syntax, Name};

use super::PlanBuilder;
use super::rowwise::volatile_error;
use super::stream::{ColumnTraits, Stream};
use crate::bind::find_column;
use crate::logical::{JoinKey, LogicalOp, LogicalPlan, LookupJoin};
use crate::{Emit, Expr, Options, Result, Sink};

/// A `let` that is united with itself doubles the rows with each step, while the plan hardly grows.
const MAX_UNITED_STREAMS: usize = 10_000;

impl PlanBuilder<'_> {
    pub(super) fn union(&mut self, left: Stream, name: &Name) -> Result<Stream> {
        let right = self.named_stream(name)?;
        check_union(&left, &right, name)?;

        // Both sides are given the left one's order of columns, and types that hold the values of either.
        let mut left_columns = Vec::new();
        let mut right_columns = Vec::new();
        for (index, column) in left.columns.iter().enumerate() {
            let other = right.column(find_column(&right.columns, &column.name, name.span)?);
            let Some(ty) = column.ty.unify(&other.ty) else {
                let message = format!("`{}` is {} on one side and {} on the other", column.name, column.ty, other.ty);
                return Err(name.span.error(message, "convert one with `cast(x as type)`"));
            };
            left_columns.push((left.column(index).cast(&ty), column.name.clone()));
            right_columns.push((other.cast(&ty), column.name.clone()));
        }
        let left = self.project(left, left_columns);
        let right = self.project(right, right_columns);

        // The output names only the left side's windows, but a later roll-up must wait for the right side's too.
        if let (Some(_), Some(right_windows)) = (left.window_origin, right.window_origin) {
            self.report_open_start(right_windows.node);
        }
        let united = Stream {
            traits: left.traits.iter().zip(&right.traits).map(|(left, right)| traits_of_both(left, right)).collect(),
            is_bounded: left.is_bounded && right.is_bounded,
            window_origin: left.window_origin.filter(|_| right.window_origin.is_some()),
            key_width: None,
            is_ranked: false,
            is_partitioned: false,
            united_streams: left.united_streams + right.united_streams,
            ..left
        };
        Ok(self.add_node(LogicalOp::Union, &[united.node, right.node], united))
    }

    pub(super) fn lookup_join(
        &mut self,
        left: Stream,
        is_left: bool,
        name: &Name,
        on: &ast::Expr,
        with: &Options,
    ) -> Result<Stream> {
        let right = self.named_stream(name)?;
        if !right.is_bounded || name.text == "rejects" {
            let hint = "`join` looks rows up in a file or another bounded stream; `with (refresh: 1m)` reloads it";
            return Err(name.span.error(format!("`{}` has no end, so it cannot be looked up", name.text), hint));
        }
        let refresh = with.read("refresh", |value| value.duration(1))?;
        if refresh.is_some() && left.is_table {
            let hint = "join before the stage that makes the table";
            return Err(self.stage_error("a `join` over a table cannot `refresh`", hint));
        }

        // Each side gets one more column for each equality: the value that is compared, in the type of both.
        let mut left_columns = left.all_columns();
        let mut right_columns = right.all_columns();
        let mut keys = Vec::new();
        let mut matched_columns = Vec::new();
        for Equality { value, column } in equalities(on, name)? {
            let left_value = self.bind(&left, value)?;
            let index = find_column(&right.columns, &column.text, column.span)?;
            if left.is_volatile(&left_value) {
                return Err(volatile_error(value.span));
            }
            let ty = left_value.ty.unify(&right.columns[index].ty).ok_or_else(|| {
                let message = format!("cannot match {} with {}", left_value.ty, right.columns[index].ty);
                value.span.to(column.span).error(message, "convert one with `cast(x as type)`, or declare both alike")
            })?;
            keys.push(JoinKey { left: left_columns.len(), right: right_columns.len() });
            left_columns.push((left_value.cast(&ty), column.text.clone()));
            right_columns.push((right.column(index).cast(&ty), column.text.clone()));
            matched_columns.push(index);
        }

        let added: Vec<usize> = (0..right.columns.len()).filter(|column| !matched_columns.contains(column)).collect();
        let mut added_names = added.iter().map(|column| &right.columns[*column].name);
        if let Some(clash) = added_names.find(|name| left.index_of(name).is_some()) {
            let hint = format!("rename or drop it in `{}` with `select`", name.text);
            return Err(name.span.error(format!("both sides of this `join` have a column `{clash}`"), hint));
        }

        let right = self.project(right, right_columns);
        let lookup = self.lookup_plan(right.clone(), name)?;

        // The compared values are dropped again after the join.
        let mut output_columns = left.all_columns();
        let mut joined = self.project(left, left_columns);
        for column in added.iter().map(|column| &right.columns[*column]) {
            let index = joined.append(&column.name, column.ty.clone());
            output_columns.push((Expr::column(index, &column.ty), column.name.clone()));
        }
        let join = LookupJoin { lookup, on: keys, added, is_left, refresh };
        let joined = self.chain_node(LogicalOp::LookupJoin(join), joined);
        Ok(self.project(joined, output_columns))
    }

    /// The plan that collects all rows of `stream`, which the flow calls `name`.
    fn lookup_plan(&mut self, stream: Stream, name: &Name) -> Result<LogicalPlan> {
        let emit = if stream.is_table { Emit::Final { ranked: true } } else { Emit::Log };
        let sink = self.chain_node(LogicalOp::Sink(Sink::collecting(emit, None)), stream);
        let plan = self.subplan(&[sink.node], name.span)?;
        if plan.nodes.iter().any(|node| matches!(node.op, LogicalOp::Rejects)) {
            let hint = "join with a stream that starts from a source";
            return Err(name.span.error("`rejects` cannot be looked up", hint));
        }
        Ok(plan)
    }
}

/// Refuses two streams that cannot be united, whatever the types of their columns. `name` is that of `right`.
fn check_union(left: &Stream, right: &Stream, name: &Name) -> Result<()> {
    let refuse = |message: &str, hint: &str| Err(name.span.error(message, hint));
    if left.is_table || right.is_table {
        return refuse("`union` takes two logs, and one of these is a table", "unite the logs first, then reduce");
    }
    if left.has_watermark != right.has_watermark {
        return refuse("only one side of this `union` has a watermark", "put a `watermark` on both, or on neither");
    }
    if left.united_streams + right.united_streams > MAX_UNITED_STREAMS {
        let message = format!("this `union` merges more than {MAX_UNITED_STREAMS} streams");
        return refuse(&message, "a stream counts each time that it is united, through other `let`s too");
    }
    for (side, other) in [(left, right), (right, left)] {
        if let Some(column) = side.columns.iter().find(|column| other.index_of(&column.name).is_none()) {
            let hint = format!("`select` the same columns on both, or add it with `derive {} = null`", column.name);
            return refuse(&format!("only one side of this `union` has the column `{}`", column.name), &hint);
        }
    }
    Ok(())
}

/// The traits of a column of a union. The union has no key, and as a log it has no volatile column.
fn traits_of_both(left: &ColumnTraits, right: &ColumnTraits) -> ColumnTraits {
    ColumnTraits {
        is_not_null: left.is_not_null && right.is_not_null,
        is_event_time: left.is_event_time && right.is_event_time,
        is_window_start: left.is_window_start && right.is_window_start,
        is_window_end: left.is_window_end && right.is_window_end,
        ..ColumnTraits::default()
    }
}

/// One `value == other.column` of a join's condition.
#[derive(Clone)]
struct Equality<'a> {
    value: &'a ast::Expr,
    column: &'a Name,
}

/// The equalities that `on` joins with `and`. `other` is the stream that is looked up.
fn equalities<'a>(on: &'a ast::Expr, other: &Name) -> Result<Vec<Equality<'a>>> {
    let stream = &other.text;
    let column_of_other = |side: &'a ast::Expr| match &side.kind {
        Syntax::Field(owner, column) if matches!(&owner.kind, Syntax::Name(name) if name == stream) => Some(column),
        _ => None,
    };
    match &on.kind {
        Syntax::Binary(BinaryOp::And, a, b) => Ok([equalities(a, other)?, equalities(b, other)?].concat()),
        Syntax::Binary(BinaryOp::Compare(Comparison::Equal), a, b) => match (column_of_other(a), column_of_other(b)) {
            (_, Some(column)) => Ok(vec![Equality { value: a, column }]),
            (Some(column), None) => Ok(vec![Equality { value: b, column }]),
            (None, None) => Err(on.span.error(
                format!("one side of this `==` must be a plain column of `{stream}`"),
                format!("write it as `{stream}.column`; for a computed value, `derive` it in `let {stream}` first"),
            )),
        },
        _ => Err(on.span.error(
            "a `join` matches on equal values only",
            format!("write `on a == {stream}.b`, join several with `and`, and `filter` afterwards"),
        )),
    }
}
