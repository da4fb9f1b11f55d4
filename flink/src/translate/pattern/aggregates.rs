//! Translates the aggregates of a `match`, for Flink's `DEFINE` and `MEASURES` clauses.
//!
//! An aggregate there is over the rows of one variable, or over all rows that Flink has taken. If weir's rows are
//! neither, it is computed for each of their variables, and those results are combined.

use datafusion_common::ScalarValue;
use weir_planner::logical::MatchAggregates;
use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{Column, Expr, ExprKind, Type};

use super::MatchRows;
use super::variables::{Role, Variable};
use crate::sql;
use crate::translate::aggregates::AggregateFrame;
use crate::translate::diagnostics::{KEEP_ON_WEIR, Result};
use crate::translate::query::Query;
use crate::translate::translator::Translator;

/// The most values that [`last_values`] may take, which is enough for any `lag`. Java's regular expressions need stack
/// for each.
const MAX_LAST_VALUES: usize = 1001;

/// The clause that an aggregate stands in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clause {
    Define,
    Measures,
}

/// One output column of an aggregate.
pub(super) struct MatchValue {
    pub sql: String,
    /// The step whose rows it is computed from. `None` stands for all rows of the match.
    pub step: Option<usize>,
}

/// Returns the step that `expr` tests for, if it is a comparison of the column `step_column`.
fn tested_step(expr: &Expr, step_column: usize) -> Option<usize> {
    match (&expr.kind, &expr.args[..]) {
        (ExprKind::Compare(_), [column, Expr { kind: ExprKind::Literal(ScalarValue::Int64(step)), .. }])
            if column.as_column() == Some(step_column) =>
        {
            usize::try_from((*step)?).ok()
        }
        _ => None,
    }
}

/// Returns the step outside of which the argument `expr` is null, if there is one.
fn step_of(expr: &Expr, step_column: usize) -> Option<usize> {
    tested_step(expr, step_column).or_else(|| expr.args.iter().find_map(|arg| step_of(arg, step_column)))
}

/// Returns what the argument `expr` is in the rows of its own step.
fn without_step_test(expr: &Expr, step_column: usize) -> Expr {
    match (&expr.kind, &expr.args[..]) {
        (ExprKind::If | ExprKind::And, [test, rest, ..]) if tested_step(test, step_column).is_some() => rest.clone(),
        (kind, args) => Expr {
            kind: kind.clone(),
            args: args.iter().map(|arg| without_step_test(arg, step_column)).collect(),
            ty: expr.ty.clone(),
        },
    }
}

/// Writes the list of the last `count` values that are not null, from which `lag` is computed. It has the type `ty`.
///
/// `LAST(x, 1)` would not skip nulls, and Flink fails if a condition has `ARRAY_REMOVE` twice. So the values are
/// written as JSON, each on a new line, and the last lines are read as a list.
fn last_values(value: &str, count: usize, ty: &Type) -> String {
    let json = format!("REGEXP_REPLACE(weir_ranked(ARRAY[{value}], ''), '^:.|.$', '')");
    let lines = format!("LISTAGG(CASE WHEN {} IS NOT NULL THEN CHR(10) || {json} END)", sql::operand(value));
    format!(
        r"weir_unranked(':[' || REGEXP_EXTRACT({lines}, '(\n[^\n]*){{1,{count}}}\z', 0) || ']', {})",
        sql::type_literal(ty)
    )
}

/// An aggregate over the rows of one variable, or over all rows that Flink has taken.
struct PartialAggregate {
    values: Vec<String>,
    /// The number of rows that it does not skip.
    count: String,
}

impl Translator<'_> {
    /// Returns each output column of `all`.
    pub(super) fn match_values(
        &mut self,
        all: &MatchAggregates,
        clause: Clause,
        rows: &MatchRows,
        variables: &[Variable],
    ) -> Result<Vec<MatchValue>> {
        // A row that stops the pattern comes after every condition, or stands in for a row of the last step.
        let has_other_rows =
            variables.iter().any(|it| it.role == Role::Gap || (it.role == Role::Stop && clause == Clause::Measures));
        let mut values = Vec::new();
        for aggregate in &all.aggregates {
            let step = aggregate.input.and_then(|input| step_of(&all.inputs[input].0, rows.columns.len()));
            let mut parts = Vec::new();
            if step.is_none() && !has_other_rows {
                parts.push(self.partial_aggregate(aggregate, all, rows, None)?);
            } else {
                let is_read = |it: &&Variable| it.role == Role::Step && step.is_none_or(|step| step == it.step);
                for variable in variables.iter().filter(is_read) {
                    parts.push(self.partial_aggregate(aggregate, all, rows, Some(variable))?);
                }
            }
            values.extend(self.combine(aggregate, all, parts)?.into_iter().map(|sql| MatchValue { sql, step }));
        }
        Ok(values)
    }

    fn partial_aggregate(
        &mut self,
        aggregate: &Aggregate,
        all: &MatchAggregates,
        rows: &MatchRows,
        variable: Option<&Variable>,
    ) -> Result<PartialAggregate> {
        let step_column = rows.columns.len();
        let row = rows.columns_of(variable);
        let position = MatchRows::column_of(&rows.position, variable);
        let mut arguments = vec![String::new(); all.inputs.len()];
        let mut skips_no_row = true;
        for input in aggregate.reads() {
            let expr = without_step_test(&all.inputs[input].0, step_column);
            let value = self.exactly_typed_expr(&expr, &row)?;
            skips_no_row &= aggregate.input != Some(input) || value == "TRUE";
            // Flink tells the variable of an aggregate by the columns in its argument.
            arguments[input] = if expr.columns().is_empty() {
                format!("CASE WHEN {position} IS NOT NULL THEN {value} END")
            } else {
                value
            };
        }
        let counted = aggregate.input.filter(|_| !skips_no_row).map_or(&position, |input| &arguments[input]).clone();
        let count = format!("COUNT({counted})");

        let input: Vec<Column> = all.inputs.iter().map(|(expr, name)| Column::new(name, expr.ty.clone())).collect();
        let output = aggregate.output(&input);
        let values = match &aggregate.function {
            AggregateFunction::Count => vec![count.clone()],
            AggregateFunction::Best(ranking) if ranking.terms.is_empty() && ranking.prefers_later && skips_no_row => {
                ranking.payload.iter().map(|column| format!("LAST({})", arguments[*column])).collect()
            }
            AggregateFunction::LastN(count @ ..=MAX_LAST_VALUES) => {
                Vec::from_iter(aggregate.input.map(|column| last_values(&arguments[column], *count, &output[0])))
            }
            AggregateFunction::CountDistinct => {
                return self.refuse("a `match` there has no `count_distinct`", KEEP_ON_WEIR);
            }
            _ => {
                let query = Query { columns: arguments, order: vec![position], ..Query::default() };
                self.aggregate(aggregate, &query, &input, &AggregateFrame::Group)?
            }
        };
        // Flink takes two bare aggregates in one `CASE` or `IN` to be nested in each other, and refuses them.
        let values = values.iter().zip(&output).map(|(value, ty)| sql::cast(value, ty)).collect();
        Ok(PartialAggregate { values, count })
    }

    /// Combines the `parts` of `aggregate`, which are in the order of their rows.
    fn combine(
        &self,
        aggregate: &Aggregate,
        all: &MatchAggregates,
        mut parts: Vec<PartialAggregate>,
    ) -> Result<Vec<String>> {
        if parts.len() == 1 {
            return Ok(parts.remove(0).values);
        }
        let count = parts.iter().map(|part| part.count.as_str()).collect::<Vec<_>>().join(" + ");
        let values: Vec<&str> = parts.iter().map(|part| part.values[0].as_str()).collect();
        let is_float = aggregate.input.is_some_and(|input| all.inputs[input].0.ty == Type::Float);
        Ok(match &aggregate.function {
            AggregateFunction::Count => vec![format!("({count})")],
            AggregateFunction::Min => vec![format!("weir_least({})", sql::comma_separated(values))],
            AggregateFunction::Max => vec![format!("weir_greatest({})", sql::comma_separated(values))],
            AggregateFunction::Sum if !is_float => {
                let terms = values.iter().map(|value| format!("COALESCE({value}, 0)"));
                let sum = terms.reduce(|sum, term| format!("weir_exact({sum}, '+', {term})")).unwrap_or_default();
                vec![format!("CASE WHEN {count} > 0 THEN {sum} END")]
            }
            AggregateFunction::Best(ranking) if ranking.terms.is_empty() => {
                if ranking.prefers_later {
                    parts.reverse();
                }
                let of_first_part_with_rows = |column: usize| {
                    let case =
                        |part: &PartialAggregate| format!("WHEN {} > 0 THEN {} ", part.count, part.values[column]);
                    format!("CASE {}END", parts.iter().map(case).collect::<String>())
                };
                (0..ranking.payload.len()).map(of_first_part_with_rows).collect()
            }
            _ => {
                return self.refuse(
                    "one of these aggregates is over several parts of the pattern, and cannot be put together there",
                    "take `lag`, `max_by`, `min_by`, `stddev`, `variance` or a sum of floats over one step that \
                     stands once",
                );
            }
        })
    }
}
