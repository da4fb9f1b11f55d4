//! Binds the names in the conditions and results of a `match`.
//!
//! Whatever looks back at earlier rows becomes an aggregate over the rows of the match. Those rows have a hidden column
//! with the index of the step that took each, so an aggregate over one step is one with a `where` on that column.

use weir_dsl::Span;
use weir_dsl::ast::{self, Comparison, ExprKind as Syntax};

use super::{Binder, TieBreak, find_column};
use crate::{Column, Expr, ExprKind, Result, Type};

/// What the names in a `match` can refer to.
#[derive(Clone, Copy)]
pub(crate) struct PatternScope<'a> {
    /// The input's columns. The step's index is the column after them.
    pub row: &'a [Column],
    pub steps: &'a [String],
    pub keys: &'a [usize],
    /// The step whose condition is being bound. It is None in a result.
    pub tested_step: Option<usize>,
}

impl PatternScope<'_> {
    pub(crate) fn step_called(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|step| step == name)
    }

    /// The step that `expr` is the bare name of.
    pub(super) fn step_named_by(&self, expr: &ast::Expr) -> Option<usize> {
        if let Syntax::Name(name) = &expr.kind { self.step_called(name) } else { None }
    }

    /// The condition that a row has been taken by `step`.
    pub(super) fn is_in_step(&self, step: usize) -> Expr {
        let operands = vec![Expr::column(self.row.len(), &Type::Int), Expr::int(step as i64)];
        Expr::predicate(ExprKind::Compare(Comparison::Equal), operands)
    }

    /// The step whose rows an aggregate is over, which is the one that its arguments name. None stands for all rows.
    pub(super) fn step_of_aggregate(&self, call: &ast::Call, condition: Option<&ast::Expr>) -> Result<Option<usize>> {
        let mut found = self.counted_step(call);
        let mut unvisited: Vec<&ast::Expr> = call.args.iter().map(|arg| &arg.value).chain(condition).collect();
        while let Some(expr) = unvisited.pop() {
            if let Syntax::Field(owner, _) = &expr.kind
                && let Some(step) = self.step_named_by(owner)
                && *found.get_or_insert(step) != step
            {
                let hint = "aggregate each step by itself, and combine the results";
                return Err(call.span.error("an aggregate is over the rows of one step, and this names two", hint));
            }
            unvisited.extend(expr.kind.children());
        }
        Ok(found)
    }

    /// The step in `count(step)`.
    pub(super) fn counted_step(&self, call: &ast::Call) -> Option<usize> {
        match &call.args[..] {
            [only] if call.name.text == "count" => self.step_named_by(&only.value),
            _ => None,
        }
    }
}

impl Binder<'_> {
    /// Binds a column of the latest row of `step`, or of the whole match if that is None.
    pub(super) fn bind_pattern_column(
        &mut self,
        scope: PatternScope,
        step: Option<usize>,
        name: &str,
        span: Span,
    ) -> Result<Expr> {
        let index = find_column(scope.row, name, span).map_err(|mut error| {
            if step.is_none() && scope.step_called(name).is_some() {
                error.hint = format!("`{name}` is a step: write `{name}.column`, or `count({name})`");
            }
            error
        })?;
        let value = Expr::column(index, &scope.row[index].ty);

        // Within an aggregate, each row is read in its turn.
        let Some(aggregation) = &mut self.aggregation else { return Ok(value) };
        let is_at_hand = match step {
            Some(_) => step == scope.tested_step,
            None => scope.tested_step.is_some() || scope.keys.contains(&index),
        };
        if is_at_hand {
            return Ok(value);
        }
        let guard = step.map(|step| Expr::literal(true.into(), Type::Bool).null_unless(scope.is_in_step(step)));
        Ok(aggregation.value_of_best_row(value, None, TieBreak::Later, guard))
    }
}

/// Given a list of the latest value and of `distance` before it, returns the earliest. It is null until the list is
/// full.
pub(super) fn value_before_latest(latest: Expr, distance: i64, ty: &Type) -> Expr {
    let element = |number: i64| Expr::new(ExprKind::Index, vec![latest.clone(), Expr::int(number)], ty.clone());
    Expr::choose(Expr::predicate(ExprKind::IsNull, vec![element(distance + 1)]), Expr::null(ty), element(1))
}
