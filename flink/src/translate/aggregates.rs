//! Aggregates as SQL, for a GROUP BY or an OVER.
//!
//! Flink has no `MAX_BY`. Where whole rows are not picked, a value is put behind text that sorts as its row does, and
//! `MIN` finds the best: that can be retracted, merged and windowed like any aggregate of Flink's own.

use weir_planner::{Aggregate, AggregateFunction, Column, Ranking, Type};

use super::expr::orders_otherwise;
use super::query::Query;
use super::{KEEP_ON_WEIR, Result, Translator};
use crate::sql::{self, operand};

/// Flink's SUM gives null past 38 digits, and starts again. Ten billion values of so many digits cannot get there.
const SUMMED_DIGITS: u8 = 28;

/// The rows that an aggregate sees.
pub enum Frame {
    Group,
    /// An OVER clause.
    SoFar(String),
    /// Of the rows of that clause, those less than `over` before the current one's `time`.
    Recent {
        clause: String,
        time: String,
        over: i64,
    },
}

impl Frame {
    /// `function` is as `weir_recent` knows it.
    fn apply(&self, function: &str, value: &str, ty: &Type) -> String {
        let call = match function {
            "count_distinct" => format!("COUNT(DISTINCT {value})"),
            "stddev" | "sum_floats" => format!("weir_{function}({value})"),
            _ => format!("{}({value})", function.to_uppercase()),
        };
        match self {
            Frame::Group => call,
            Frame::SoFar(clause) => format!("{call} {clause}"),
            Frame::Recent { clause, time, over } => {
                let text = format!("weir_cast({}, 'STRING')", if value == "*" { "TRUE" } else { value });
                let over = sql::cast(&over.to_string(), &Type::Duration);
                format!("weir_cast(weir_recent('{function}', {text}, {time}, {over}) {clause}, {})", sql::type_text(ty))
            }
        }
    }

    /// `value` of the row that sorts first by `terms`, among those where `guard` is not null.
    fn best(&self, value: &str, ty: &Type, directions: &str, terms: &[String], guard: Option<&str>) -> String {
        let mut ranked = format!(
            "weir_ranked({value}, '{directions}'{})",
            terms.iter().map(|term| format!(", {term}")).collect::<String>()
        );
        if let Some(guard) = guard {
            ranked = format!("CASE WHEN {} IS NOT NULL THEN {ranked} END", operand(guard));
        }
        format!("weir_unranked({}, {})", self.apply("min", &ranked, &Type::String), sql::type_text(ty))
    }
}

/// Whether Flink would group or sort a stored value otherwise than weir: a NaN upsets its sorting, and with it all
/// that sorts in order to group.
pub fn needs_sort_key(ty: &Type) -> bool {
    *ty == Type::Float || ty.is_nested()
}

/// What Flink compares and sorts as weir does `value`. Stored strings go by their bytes there too.
pub fn comparable(value: &str, ty: &Type) -> String {
    match needs_sort_key(ty) {
        true => format!("CASE WHEN {} IS NOT NULL THEN weir_sort_key('a', {value}) END", operand(value)),
        false => value.to_string(),
    }
}

impl Translator<'_> {
    /// One expression for each column that `aggregate` gives.
    pub(super) fn aggregate(
        &mut self,
        aggregate: &Aggregate,
        query: &Query,
        input: &[Column],
        frame: &Frame,
    ) -> Result<Vec<String>> {
        use AggregateFunction::*;
        let (value, ty) =
            aggregate.input.map_or(("*", &Type::Null), |column| (&query.columns[column], &input[column].ty));
        Ok(vec![match &aggregate.function {
            Count => frame.apply("count", value, &Type::Int),
            CountDistinct => frame.apply("count_distinct", &comparable(value, ty), &Type::Int),
            Sum => match *ty {
                Type::Int => frame.apply("sum", &sql::cast(value, &Type::Decimal(19, 0)), &Type::Decimal(38, 0)),
                Type::Decimal(_, scale) if scale > SUMMED_DIGITS => {
                    return self
                        .refuse("a sum with so many decimal places could overflow unseen", "round the value first");
                }
                Type::Decimal(precision, scale) => {
                    let small = self.cast(value, ty, &Type::Decimal(precision.min(SUMMED_DIGITS), scale), false)?;
                    frame.apply("sum", &small, &Type::Decimal(38, scale))
                }
                _ => frame.apply("sum_floats", value, &Type::Float),
            },
            Stddev => frame.apply("stddev", value, &Type::Float),
            Min | Max => {
                let (function, direction) = if matches!(aggregate.function, Min) { ("min", "a") } else { ("max", "d") };
                match orders_otherwise(ty) || matches!(frame, Frame::Recent { .. }) {
                    true => frame.best(value, ty, direction, &[value.to_string()], Some(value)),
                    false => frame.apply(function, value, ty),
                }
            }
            Best(ranking) => return Ok(self.best(ranking, aggregate.input.map(|_| value), query, input, frame)),
            ApproxDistinct => {
                return self.refuse("`approx_distinct` would estimate otherwise", "use `count_distinct`");
            }
            Percentile(_) => return self.refuse("`approx_percentile` would estimate otherwise", KEEP_ON_WEIR),
            LastN(_) => return self.refuse("Flink SQL has nothing like `last_n`", KEEP_ON_WEIR),
            Lag => return self.refuse("`lag` cannot be limited by `over`", "give `lag` a `running` of its own"),
            Top { .. } => return self.refuse("Flink SQL cannot rank the rows of a live session", KEEP_ON_WEIR),
        }])
    }

    fn best(
        &mut self,
        ranking: &Ranking,
        guard: Option<&str>,
        query: &Query,
        input: &[Column],
        frame: &Frame,
    ) -> Vec<String> {
        self.rely_on_order(query);
        let terms = ranking
            .terms
            .iter()
            .map(|(column, _)| &query.columns[*column])
            .chain(&query.order)
            .cloned()
            .collect::<Vec<_>>();
        let directions: String =
            ranking.terms.iter().map(|(_, ascending)| if *ascending { 'a' } else { 'd' }).collect();
        let directions = directions + &if ranking.prefers_later { "r" } else { "a" }.repeat(query.order.len());
        let pick = |column: &usize| frame.best(&query.columns[*column], &input[*column].ty, &directions, &terms, guard);
        ranking.payload.iter().map(pick).collect()
    }
}
