//! Proves that two conditions are never both true, from their form alone.
//!
//! A repetition whose condition excludes that of each step after it can end in only one place, so it does not matter
//! that Flink never gives a row back. A proof that is not found costs a refusal, and never a wrong answer.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use datafusion_common::ScalarValue;
use weir_planner::{Comparison, Expr, ExprKind};

use crate::translate::diagnostics::Result;
use crate::translate::translator::Translator;

/// What is known of a row for which a condition is true. Values are held as their SQL, so equal texts are equal values.
pub(super) enum Claim {
    All(Vec<Claim>),
    Any(Vec<Claim>),
    Is { value: String, truth: bool },
    Compares(Compared),
}

pub(super) struct Compared {
    left: String,
    right: String,
    /// The value of `right`, if it is a literal.
    bound: Option<ScalarValue>,
    /// How `left` may compare with `right`.
    outcomes: Vec<Ordering>,
}

impl Compared {
    fn excludes(&self, other: &Compared) -> bool {
        if self.left == other.right && self.right == other.left {
            return !self.outcomes.iter().any(|outcome| other.outcomes.contains(&outcome.reverse()));
        }
        let bounds = match (&self.bound, &other.bound) {
            _ if self.left != other.left => None,
            _ if self.right == other.right => Some(Equal),
            // Unlike that of `ScalarValue`, this order has the two zeros equal.
            (Some(ScalarValue::Float64(Some(own))), Some(ScalarValue::Float64(Some(others)))) => {
                own.partial_cmp(others)
            }
            (Some(own), Some(others)) => own.partial_cmp(others),
            _ => None,
        };
        match bounds {
            Some(Equal) => !self.outcomes.iter().any(|outcome| other.outcomes.contains(outcome)),
            // Neither may reach towards the other's bound.
            Some(side) => !self.outcomes.contains(&side.reverse()) && !other.outcomes.contains(&side),
            None => false,
        }
    }
}

impl Claim {
    /// Takes the parts of an `All` among `parts` as its own, which keeps the search for a proof short.
    fn all(parts: Vec<Claim>) -> Claim {
        let own_parts = |part: Claim| if let Claim::All(inner) = part { inner } else { vec![part] };
        Claim::All(parts.into_iter().flat_map(own_parts).collect())
    }

    pub(super) fn excludes(&self, other: &Claim) -> bool {
        match (self, other) {
            (Claim::Any(parts), rest) | (rest, Claim::Any(parts)) => parts.iter().all(|part| part.excludes(rest)),
            (Claim::All(own), Claim::All(others)) => {
                own.iter().any(|part| part.excludes(other)) || others.iter().any(|part| part.excludes(self))
            }
            (Claim::All(parts), rest) | (rest, Claim::All(parts)) => parts.iter().any(|part| part.excludes(rest)),
            (Claim::Is { value, truth }, Claim::Is { value: other_value, truth: other_truth }) => {
                value == other_value && truth != other_truth
            }
            (Claim::Compares(one), Claim::Compares(other)) => one.excludes(other),
            (Claim::Is { .. }, Claim::Compares(_)) | (Claim::Compares(_), Claim::Is { .. }) => false,
        }
    }
}

fn holds(op: Comparison, outcome: Ordering) -> bool {
    match op {
        Comparison::Equal => outcome.is_eq(),
        Comparison::NotEqual => outcome.is_ne(),
        Comparison::Less => outcome.is_lt(),
        Comparison::LessOrEqual => outcome.is_le(),
        Comparison::Greater => outcome.is_gt(),
        Comparison::GreaterOrEqual => outcome.is_ge(),
    }
}

impl Translator<'_> {
    /// Returns what is known of a row in which `expr` has the value `truth`, and so is not null.
    pub(super) fn claim(&mut self, expr: &Expr, truth: bool, columns: &[String]) -> Result<Claim> {
        let combined = |needs_all: bool, parts| if needs_all { Claim::all(parts) } else { Claim::Any(parts) };
        Ok(match (&expr.kind, &expr.args[..]) {
            (ExprKind::Not, [only]) => self.claim(only, !truth, columns)?,
            (ExprKind::And | ExprKind::Or, parts) => {
                let parts = parts.iter().map(|part| self.claim(part, truth, columns)).collect::<Result<_>>()?;
                combined(matches!(expr.kind, ExprKind::And) == truth, parts)
            }
            (ExprKind::In, [value, candidates @ ..]) => {
                let equality = |candidate| self.compared(Comparison::Equal, [value, candidate], truth, columns);
                combined(!truth, candidates.iter().map(equality).collect::<Result<_>>()?)
            }
            (ExprKind::Compare(op), [left, right]) => self.compared(*op, [left, right], truth, columns)?,
            _ => Claim::Is { value: self.expr(expr, columns)?, truth },
        })
    }

    fn compared(
        &mut self,
        op: Comparison,
        [left, right]: [&Expr; 2],
        truth: bool,
        columns: &[String],
    ) -> Result<Claim> {
        Ok(Claim::Compares(Compared {
            left: self.expr(left, columns)?,
            right: self.expr(right, columns)?,
            bound: if let ExprKind::Literal(value) = &right.kind { Some(value.clone()) } else { None },
            outcomes: [Less, Equal, Greater].into_iter().filter(|outcome| holds(op, *outcome) == truth).collect(),
        }))
    }
}
