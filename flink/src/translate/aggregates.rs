//! Translates aggregate functions, for a `GROUP BY` or for an `OVER` clause.
//!
//! Flink has no `MAX_BY`. To take a value from the best row, the jar's `weir_ranked` puts it behind text that sorts as
//! its row does, `MIN` finds the first such text, and `weir_unranked` takes the value out again. That can be retracted,
//! merged and windowed like any aggregate of Flink's own.

use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{Column, Ranking, Type};

use super::diagnostics::{KEEP_ON_WEIR, Result, as_written};
use super::expr::flink_orders_differently;
use super::query::Query;
use super::translator::Translator;
use crate::sql::{self, operand};

/// The most digits that a summed decimal may have. Past 38 digits, Flink's `SUM` gives null and starts again. Ten
/// billion values of this many digits cannot get there.
const MAX_SUMMED_DIGITS: u8 = 28;

/// The rows that an aggregate sees.
pub(super) enum AggregateFrame {
    /// All rows of a group of a `GROUP BY`.
    Group,
    /// All rows of the `OVER` clause `over`.
    Running { over: String },
    /// Those rows of the clause `over` whose `time` is less than `duration` before that of the current row.
    Recent { over: String, time: String, duration: i64 },
    /// The last `rows` rows of the clause `over`, with the current one.
    LastRows { over: String, rows: usize },
}

impl AggregateFrame {
    /// Writes a call of an aggregate over these rows, whose result has the type `ty`. `function` is the name by which
    /// the jar's `weir_recent` and `weir_last_rows` know it.
    fn apply(&self, function: &str, value: &str, ty: &Type) -> String {
        let call = match function {
            "count_distinct" => format!("COUNT(DISTINCT {value})"),
            "stddev" | "sum_floats" | "variance" => format!("weir_{function}({value})"),
            _ => format!("{}({value})", function.to_uppercase()),
        };
        let text = format!("weir_cast({}, 'STRING')", if value == "*" { "TRUE" } else { value });
        let ty = sql::type_literal(ty);
        match self {
            AggregateFrame::Group => call,
            AggregateFrame::Running { over } => format!("{call} {over}"),
            AggregateFrame::Recent { over, time, duration } => {
                let duration = sql::cast(&duration.to_string(), &Type::Duration);
                format!("weir_cast(weir_recent('{function}', {text}, {time}, {duration}) {over}, {ty})")
            }
            AggregateFrame::LastRows { over, rows } => {
                format!("weir_cast(weir_last_rows('{function}', {text}, {rows}) {over}, {ty})")
            }
        }
    }

    /// Whether rows leave the frame again. The jar then holds their values as text.
    fn slides(&self) -> bool {
        matches!(self, AggregateFrame::Recent { .. } | AggregateFrame::LastRows { .. })
    }

    /// Writes `value` of the row that sorts first by `terms`, among the rows in which `guard` is not null.
    ///
    /// `directions` has a letter for each term: `a` for ascending, `d` for descending, or `r` for descending with nulls
    /// first.
    fn value_of_best_row(
        &self,
        value: &str,
        ty: &Type,
        directions: &str,
        terms: &[String],
        guard: Option<&str>,
    ) -> String {
        let terms: String = terms.iter().map(|term| format!(", {term}")).collect();
        let mut ranked = format!("weir_ranked({value}, '{directions}'{terms})");
        if let Some(guard) = guard {
            ranked = format!("CASE WHEN {} IS NOT NULL THEN {ranked} END", operand(guard));
        }
        format!("weir_unranked({}, {})", self.apply("min", &ranked, &Type::String), sql::type_literal(ty))
    }
}

/// Whether Flink would group or sort stored values of this type differently from weir. A NaN upsets its sorting, and
/// with that every operator that sorts in order to group.
pub(super) fn needs_sort_key(ty: &Type) -> bool {
    *ty == Type::Float || ty.is_nested()
}

/// Returns SQL that Flink compares and sorts as weir does `value`. A string needs no change, since Flink too sorts
/// stored strings by their bytes.
pub(super) fn comparable(value: &str, ty: &Type) -> String {
    if needs_sort_key(ty) {
        format!("CASE WHEN {} IS NOT NULL THEN weir_sort_key('a', {value}) END", operand(value))
    } else {
        value.to_string()
    }
}

impl Translator<'_> {
    /// Returns the SQL for each column that `aggregate` gives. It reads `query`, whose columns are `input`.
    pub(super) fn aggregate(
        &mut self,
        aggregate: &Aggregate,
        query: &Query,
        input: &[Column],
        frame: &AggregateFrame,
    ) -> Result<Vec<String>> {
        use AggregateFunction::*;
        let (value, ty) =
            aggregate.input.map_or(("*", &Type::Null), |column| (&query.columns[column], &input[column].ty));
        Ok(vec![match &aggregate.function {
            Count => frame.apply("count", value, &Type::Int),
            CountDistinct => frame.apply("count_distinct", &comparable(value, ty), &Type::Int),
            Sum => match *ty {
                Type::Int => frame.apply("sum", &sql::cast(value, &Type::Decimal(19, 0)), &Type::Decimal(38, 0)),
                Type::Decimal(_, scale) if scale > MAX_SUMMED_DIGITS => {
                    return self
                        .refuse("a sum with so many decimal places could overflow unseen", "round the value first");
                }
                Type::Decimal(precision, scale) => {
                    let narrowed =
                        self.cast(value, ty, &Type::Decimal(precision.min(MAX_SUMMED_DIGITS), scale), false)?;
                    frame.apply("sum", &narrowed, &Type::Decimal(38, scale))
                }
                _ => frame.apply("sum_floats", value, &Type::Float),
            },
            Stddev => frame.apply("stddev", value, &Type::Float),
            Variance => frame.apply("variance", value, &Type::Float),
            Min | Max => {
                let (function, direction) = if matches!(aggregate.function, Min) { ("min", "a") } else { ("max", "d") };
                if flink_orders_differently(ty) || frame.slides() {
                    frame.value_of_best_row(value, ty, direction, &[value.to_string()], Some(value))
                } else {
                    frame.apply(function, value, ty)
                }
            }
            Best(ranking) => {
                return Ok(self.payload_of_best_row(ranking, aggregate.input.map(|_| value), query, input, frame));
            }
            ApproxDistinct => {
                return self.refuse("`approx_distinct` would estimate otherwise", "use `count_distinct`");
            }
            Percentile(_) => return self.refuse("`approx_percentile` would estimate otherwise", KEEP_ON_WEIR),
            Correlation => return self.refuse("`corr` has no translation", KEEP_ON_WEIR),
            ExactPercentile(share) => {
                let names: &[&str] = if *share == 0.5 { &["median", "percentile"] } else { &["percentile"] };
                return self.refuse(&format!("{} has no translation", as_written(&self.stage, names)), KEEP_ON_WEIR);
            }
            LastN(_) => {
                let name = as_written(&self.stage, &["last_n", "collect", "string_agg"]);
                return self.refuse(&format!("{name} has no translation"), KEEP_ON_WEIR);
            }
            LagBy(distance) if let AggregateFrame::Running { over } = frame => {
                let text = format!("CASE WHEN {} IS NOT NULL THEN weir_ranked({value}, '') END", operand(value));
                format!("weir_unranked(weir_lag({text}, {distance}) {over}, {})", sql::type_literal(ty))
            }
            Lag | LagBy(_) => {
                return self.refuse("`lag` cannot be limited by `over`", "give `lag` a `running` of its own");
            }
            Top { .. } => return self.refuse("Flink SQL cannot rank the rows of a live session", KEEP_ON_WEIR),
        }])
    }

    /// Returns the SQL for each payload column of the best row by `ranking`. Rows with a null `guard` are ignored.
    fn payload_of_best_row(
        &mut self,
        ranking: &Ranking,
        guard: Option<&str>,
        query: &Query,
        input: &[Column],
        frame: &AggregateFrame,
    ) -> Vec<String> {
        self.warn_of_arrival_order(query.order_caveat);

        let mut terms = Vec::new();
        let mut directions = String::new();
        for &(column, ascending) in &ranking.terms {
            terms.push(query.columns[column].clone());
            directions.push(if ascending { 'a' } else { 'd' });
        }
        // The query's own order breaks ties.
        for column in &query.order {
            terms.push(column.clone());
            directions.push(if ranking.prefers_later { 'r' } else { 'a' });
        }

        let best_value = |column: &usize| {
            frame.value_of_best_row(&query.columns[*column], &input[*column].ty, &directions, &terms, guard)
        };
        ranking.payload.iter().map(best_value).collect()
    }
}
