//! Proves a custom `reduce` associative, by rewriting each column's rule as built-in aggregates with the same result.
//!
//! In a rule, the row's columns come first and the state's after them. Nulls count: a rule that a null would make
//! depend on grouping is not rewritten.

use super::stream::Stream;
use crate::bind::Aggregation;
use crate::{AggregateFunction, Arithmetic, Comparison, Expr, ExprKind, Type};

#[derive(Clone, Copy, PartialEq)]
enum Side {
    State,
    Row,
}

/// `if … then … else …` that keeps whichever side is better by one column.
#[derive(Clone, Copy, PartialEq)]
struct Contest {
    by: usize,
    ascending: bool,
    prefers_later: bool,
    /// The side that is kept when the comparison is null.
    fallback: Side,
}

struct Rules<'a> {
    stream: &'a Stream,
    steps: &'a [Expr],
}

/// Each column's result, or why there is none.
pub fn as_aggregates(
    stream: &Stream,
    keys: &[usize],
    steps: &[Expr],
    aggregation: &mut Aggregation,
) -> Result<Vec<(Expr, String)>, String> {
    let (rules, mut columns) = (Rules { stream, steps }, stream.all_columns());
    for (column, (value, name)) in columns.iter_mut().enumerate().filter(|(column, _)| !keys.contains(column)) {
        *value = rules
            .rewrite(column, aggregation)
            .map_err(|reason| format!("the rule for `{name}` {reason}"))?
            .cast(&steps[column].ty);
    }
    Ok(columns)
}

/// Looks through casts that only give a decimal more digits.
fn bare(expr: &Expr) -> &Expr {
    match (&expr.kind, &expr.ty, expr.args.first().map(|arg| &arg.ty)) {
        (ExprKind::Cast { .. }, Type::Decimal(to, scale), Some(Type::Decimal(from, same)))
            if scale == same && to >= from =>
        {
            bare(&expr.args[0])
        }
        _ => expr,
    }
}

impl Rules<'_> {
    fn side(&self, expr: &Expr) -> Option<(Side, usize)> {
        let column = bare(expr).as_column()?;
        Some(column.checked_sub(self.steps.len()).map_or((Side::Row, column), |index| (Side::State, index)))
    }

    /// The first one's side, and their column, if these are one column's two sides.
    fn pair(&self, exprs: &[Expr]) -> Option<(Side, usize)> {
        let [first, second] = exprs else { return None };
        let (first, second) = (self.side(first)?, self.side(second)?);
        (first.0 != second.0 && first.1 == second.1).then_some(first)
    }

    /// Whether the column's rule is `least`, if it is that or `greatest`.
    fn extreme(&self, column: usize) -> Option<bool> {
        let step = bare(&self.steps[column]);
        let ExprKind::Call(function) = &step.kind else { return None };
        let name = function.udf.name();
        (matches!(name, "least" | "greatest") && self.pair(&step.args)?.1 == column).then_some(name == "least")
    }

    fn contest(&self, column: usize) -> Option<Contest> {
        use Comparison::*;
        let step = bare(&self.steps[column]);
        let (ExprKind::If, [condition, branches @ ..]) = (&step.kind, &step.args[..]) else { return None };
        let ExprKind::Compare(op @ (Less | LessOrEqual | Greater | GreaterOrEqual)) = condition.kind else {
            return None;
        };
        let ((left, by), (winner, _)) =
            (self.pair(&condition.args)?, self.pair(branches).filter(|pair| pair.1 == column)?);
        let fallback = if winner == Side::Row { Side::State } else { Side::Row };
        let on_ties = if matches!(op, Less | Greater) { fallback } else { winner };
        Some(Contest {
            by,
            ascending: matches!(op, Less | LessOrEqual) == (left == winner),
            prefers_later: on_ties == Side::Row,
            fallback,
        })
    }

    fn rewrite(&self, column: usize, aggregation: &mut Aggregation) -> Result<Expr, String> {
        let (step, value) = (bare(&self.steps[column]), self.stream.column(column));
        if let Some((side, _)) = self.side(step).filter(|(_, same)| *same == column) {
            return Ok(aggregation.pick(value, None, side == Side::Row, None));
        }
        if let Some(least) = self.extreme(column) {
            return Ok(aggregation.of(if least { AggregateFunction::Min } else { AggregateFunction::Max }, value));
        }
        if let Some(contest) = self.contest(column) {
            return self.winner(value, contest, aggregation);
        }
        match (&step.kind, self.pair(&step.args).filter(|pair| pair.1 == column)) {
            (ExprKind::Coalesce, Some((first, _))) => {
                Ok(aggregation.pick(value.clone(), None, first == Side::Row, Some(value)))
            }
            (ExprKind::Arithmetic(Arithmetic::Add), Some(_)) if value.ty.digits().is_some() => {
                let counts = vec![aggregation.of(AggregateFunction::Count, value.clone()), aggregation.count_rows()];
                Ok(aggregation.sum(value).only_where(Expr::test(ExprKind::Compare(Comparison::Equal), counts)))
            }
            (ExprKind::Arithmetic(Arithmetic::Add), Some(_)) if value.ty == Type::Float => {
                Err("adds floats, whose rounding depends on the order".into())
            }
            _ => Err("is not one of the forms known to be associative".into()),
        }
    }

    fn winner(&self, value: Expr, contest: Contest, aggregation: &mut Aggregation) -> Result<Expr, String> {
        let Contest { by, ascending, prefers_later, fallback } = contest;
        let (name, not_null) = (&self.stream.columns[by].name, self.stream.traits[by].is_not_null);
        let own = self.contest(by).filter(|own| own.by == by && own.ascending == ascending);
        if own.is_none() && self.extreme(by) != Some(ascending) {
            return Err(format!("compares `{name}`, whose own rule does not keep the winner"));
        }
        let by = self.stream.column(by);
        let best = aggregation.pick(value.clone(), Some((by.clone(), ascending)), prefers_later, None);
        if not_null {
            return Ok(best);
        }
        if fallback == Side::Row || own.is_none_or(|own| own.fallback == Side::Row) {
            return Err(format!("compares `{name}`, which may be null; declare it `not null` to pre-aggregate"));
        }
        // A first row with a null is never replaced.
        let stuck = Expr::test(ExprKind::IsNull, vec![aggregation.pick(by, None, false, None)]);
        Ok(Expr::choose(stuck, aggregation.pick(value, None, false, None), best))
    }
}
