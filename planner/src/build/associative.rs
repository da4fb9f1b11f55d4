//! Proves that a `reduce (a, b) => …` is associative, by rewriting it as built-in aggregates with the same result.
//!
//! The lambda has a rule for each column: an expression that gives the column's next state. In a rule, the columns of
//! the new row are numbered first, and those of the state follow them. A rule is rewritten only if it has one of a few
//! known forms, and only if no null can make its result depend on how the rows are split up.

use super::stream::Stream;
use crate::bind::{Aggregation, SortDirection, SortKey, TieBreak};
use crate::definitions::NamedExpr;
use crate::physical::AggregateFunction;
use crate::{Arithmetic, Comparison, Expr, ExprKind, Type};

/// One of the lambda's two parameters.
#[derive(Clone, Copy, PartialEq)]
enum RuleOperand {
    /// The result so far, which stands for the earlier rows.
    State,
    /// The new row.
    Row,
}

impl RuleOperand {
    fn other(self) -> RuleOperand {
        match self {
            RuleOperand::State => RuleOperand::Row,
            RuleOperand::Row => RuleOperand::State,
        }
    }

    /// Returns the tie-break that always keeps this operand.
    fn as_tie_break(self) -> TieBreak {
        match self {
            RuleOperand::State => TieBreak::Earlier,
            RuleOperand::Row => TieBreak::Later,
        }
    }
}

/// A column of one operand, such as `a.price`.
#[derive(Clone, Copy)]
struct OperandColumn {
    operand: RuleOperand,
    column: usize,
}

/// A rule such as `if a.price < b.price then a.name else b.name`, which takes its value from the better operand.
#[derive(Clone, Copy)]
struct ChoiceRule {
    /// The column that the condition compares.
    by: usize,
    /// The operand that sorts first in this direction is kept.
    direction: SortDirection,
    tie_break: TieBreak,
    /// The operand of the `else` branch, which is kept if the comparison is null.
    kept_on_null: RuleOperand,
}

/// The lambda's rules, one for each column of the `stream` that it reduces.
struct Rules<'a> {
    stream: &'a Stream,
    rules: &'a [Expr],
}

/// Adds to `aggregation` the aggregates that replace `rules`, and returns each column as an expression over them. If a
/// rule cannot be replaced, returns the reason, which `explain` shows.
pub(super) fn as_aggregates(
    stream: &Stream,
    keys: &[usize],
    rules: &[Expr],
    aggregation: &mut Aggregation,
) -> Result<Vec<NamedExpr>, String> {
    let lambda = Rules { stream, rules };
    let mut columns = stream.all_columns();
    for (column, (value, name)) in columns.iter_mut().enumerate() {
        if keys.contains(&column) {
            continue;
        }
        let rewritten =
            lambda.rewrite(column, aggregation).map_err(|reason| format!("the rule for `{name}` {reason}"))?;
        *value = rewritten.cast(&rules[column].ty);
    }
    Ok(columns)
}

/// Looks through casts that only give a decimal more digits.
fn without_widening_casts(expr: &Expr) -> &Expr {
    match (&expr.kind, &expr.ty, expr.args.first().map(|arg| &arg.ty)) {
        (ExprKind::Cast { .. }, Type::Decimal(to_precision, to_scale), Some(Type::Decimal(precision, scale)))
            if to_scale == scale && to_precision >= precision =>
        {
            without_widening_casts(&expr.args[0])
        }
        _ => expr,
    }
}

impl Rules<'_> {
    fn rule(&self, column: usize) -> &Expr {
        without_widening_casts(&self.rules[column])
    }

    fn as_operand_column(&self, expr: &Expr) -> Option<OperandColumn> {
        let index = without_widening_casts(expr).as_column()?;
        Some(match index.checked_sub(self.rules.len()) {
            Some(column) => OperandColumn { operand: RuleOperand::State, column },
            None => OperandColumn { operand: RuleOperand::Row, column: index },
        })
    }

    /// If `exprs` are the same column of both operands, as in `a.x, b.x`, returns the first of them.
    fn as_column_of_both(&self, exprs: &[Expr]) -> Option<OperandColumn> {
        let [first, second] = exprs else { return None };
        let first = self.as_operand_column(first)?;
        let second = self.as_operand_column(second)?;
        (first.operand != second.operand && first.column == second.column).then_some(first)
    }

    /// If the rule for column `x` is `least(a.x, b.x)` or `greatest(a.x, b.x)`, returns the direction in which the
    /// value that it keeps sorts first.
    fn as_least_or_greatest(&self, column: usize) -> Option<SortDirection> {
        let rule = self.rule(column);
        let ExprKind::Call(function) = &rule.kind else { return None };
        let direction = match function.udf.name() {
            "least" => SortDirection::Ascending,
            "greatest" => SortDirection::Descending,
            _ => return None,
        };
        (self.as_column_of_both(&rule.args)?.column == column).then_some(direction)
    }

    fn as_choice(&self, column: usize) -> Option<ChoiceRule> {
        use Comparison::*;
        let rule = self.rule(column);
        let (ExprKind::If, [condition, branches @ ..]) = (&rule.kind, &rule.args[..]) else { return None };
        let ExprKind::Compare(op @ (Less | LessOrEqual | Greater | GreaterOrEqual)) = condition.kind else {
            return None;
        };
        let left = self.as_column_of_both(&condition.args)?;
        let kept_if_true = self.as_column_of_both(branches).filter(|then| then.column == column)?.operand;
        let kept_otherwise = kept_if_true.other();

        let keeps_smaller = matches!(op, Less | LessOrEqual) == (left.operand == kept_if_true);
        let kept_on_tie = if matches!(op, Less | Greater) { kept_otherwise } else { kept_if_true };
        Some(ChoiceRule {
            by: left.column,
            direction: if keeps_smaller { SortDirection::Ascending } else { SortDirection::Descending },
            tie_break: kept_on_tie.as_tie_break(),
            kept_on_null: kept_otherwise,
        })
    }

    /// Rewrites the rule for `column`. An error is the rest of a sentence that starts with "the rule for `x`".
    fn rewrite(&self, column: usize, aggregation: &mut Aggregation) -> Result<Expr, String> {
        let rule = self.rule(column);
        let value = self.stream.column(column);

        // `a.x` keeps the first row's value, and `b.x` keeps the last row's.
        if let Some(kept) = self.as_operand_column(rule).filter(|kept| kept.column == column) {
            return Ok(aggregation.value_of_best_row(value, None, kept.operand.as_tie_break(), None));
        }
        if let Some(direction) = self.as_least_or_greatest(column) {
            let function = match direction {
                SortDirection::Ascending => AggregateFunction::Min,
                SortDirection::Descending => AggregateFunction::Max,
            };
            return Ok(aggregation.add_single(function, value));
        }
        if let Some(choice) = self.as_choice(column) {
            return self.rewrite_choice(value, choice, aggregation);
        }
        match (&rule.kind, self.as_column_of_both(&rule.args).filter(|first| first.column == column)) {
            // `coalesce` keeps the first or the last value that is not null.
            (ExprKind::Coalesce, Some(first)) => {
                Ok(aggregation.value_of_best_row(value.clone(), None, first.operand.as_tie_break(), Some(value)))
            }
            // One null makes `a.x + b.x` null for good, whereas `sum` would skip it.
            (ExprKind::Arithmetic(Arithmetic::Add), Some(_)) if value.ty.digits().is_some() => {
                let counts =
                    vec![aggregation.add_single(AggregateFunction::Count, value.clone()), aggregation.count_rows()];
                let has_no_nulls = Expr::predicate(ExprKind::Compare(Comparison::Equal), counts);
                Ok(aggregation.sum(value).null_unless(has_no_nulls))
            }
            (ExprKind::Arithmetic(Arithmetic::Add), Some(_)) if value.ty == Type::Float => {
                Err("adds floats, whose rounding depends on the order".into())
            }
            _ => Err("is not one of the forms known to be associative".into()),
        }
    }

    /// Rewrites a rule that takes `value` from the better operand as the `value` of the best row.
    fn rewrite_choice(&self, value: Expr, choice: ChoiceRule, aggregation: &mut Aggregation) -> Result<Expr, String> {
        let ChoiceRule { by, direction, tie_break, kept_on_null } = choice;
        let name = &self.stream.columns[by].name;

        // The state must hold the best value so far of the compared column, or later rows would be compared with
        // another.
        let own_choice = self.as_choice(by).filter(|own| own.by == by && own.direction == direction);
        if own_choice.is_none() && self.as_least_or_greatest(by) != Some(direction) {
            return Err(format!("compares `{name}`, whose own rule does not keep the winner"));
        }

        let compared = self.stream.column(by);
        let sort_key = SortKey { value: compared.clone(), direction };
        let best = aggregation.value_of_best_row(value.clone(), Some(sort_key), tie_break, None);
        if self.stream.traits[by].is_not_null {
            return Ok(best);
        }
        if kept_on_null == RuleOperand::Row || own_choice.is_none_or(|own| own.kept_on_null == RuleOperand::Row) {
            return Err(format!("compares `{name}`, which may be null; declare it `not null` to pre-aggregate"));
        }

        // Both rules keep the state if the comparison is null, so a first row with a null is never replaced.
        let first_compared = aggregation.value_of_best_row(compared, None, TieBreak::Earlier, None);
        let first_value = aggregation.value_of_best_row(value, None, TieBreak::Earlier, None);
        Ok(Expr::choose(Expr::predicate(ExprKind::IsNull, vec![first_compared]), first_value, best))
    }
}
