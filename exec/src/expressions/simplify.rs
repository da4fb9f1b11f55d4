//! Prepares a stage's expressions once, so that each chunk costs less: folds constants, and finds what is repeated.
//!
//! This comes after the plan's fingerprints have been taken, and so never parts a stage from its stored state. It
//! changes no row's value, and no row's failure.

use std::collections::HashMap;

use datafusion_common::ScalarValue;
use weir_planner::{Expr, ExprKind};
use weir_values::Zone;

use super::Evaluator;

/// A longer constant is computed for each chunk instead, where it counts against the limit on text.
const MAX_CONSTANT_BYTES: usize = 1 << 10;

/// Replaces each part of `expr` that is the same for every row with its value, and drops the branches that no row takes.
pub(crate) fn fold_constants(expr: &Expr, zone: &Zone) -> Expr {
    let fold_argument = |arg: &Expr| {
        let folded = fold_constants(arg, zone);
        // Some of DataFusion's functions take or refuse a scalar where they would not a column of the same value.
        let changes_form = matches!(expr.kind, ExprKind::Call(_)) && is_scalar(&folded, zone) && !is_scalar(arg, zone);
        if changes_form { arg.clone() } else { folded }
    };
    let mut args: Vec<Expr> = expr.args.iter().map(fold_argument).collect();
    let literal = |arg: &Expr| if let ExprKind::Literal(value) = &arg.kind { Some(value.clone()) } else { None };
    match (&expr.kind, args.first().and_then(literal)) {
        (ExprKind::If, Some(ScalarValue::Boolean(Some(true))))
        | (ExprKind::And, Some(ScalarValue::Boolean(Some(true))))
        | (ExprKind::Or, Some(ScalarValue::Boolean(Some(false)))) => return args.swap_remove(1),
        (ExprKind::If, Some(_)) => return args.swap_remove(2),
        (ExprKind::And | ExprKind::Or, Some(ScalarValue::Boolean(Some(_)))) => return args.swap_remove(0),
        _ => {}
    }

    let folded = Expr { kind: expr.kind.clone(), args, ty: expr.ty.clone() };
    let has_only_literals = !folded.args.is_empty() && folded.args.iter().all(|arg| literal(arg).is_some());
    if !has_only_literals || folded.ty.is_nested() || folded.is_volatile() || folded.calls_bound_function() {
        return folded;
    }
    match value_of(&folded, zone) {
        Some(value) => Expr { kind: ExprKind::Literal(value), args: Vec::new(), ty: folded.ty },
        None => folded,
    }
}

fn evaluator_of_constants(zone: &Zone) -> Evaluator<'_> {
    let mut evaluator = Evaluator::new(&[], 1, 0, zone);
    evaluator.text_budget = MAX_CONSTANT_BYTES;
    evaluator
}

/// Whether the evaluator gives one value for all rows.
fn is_scalar(expr: &Expr, zone: &Zone) -> bool {
    expr.columns().is_empty()
        && !expr.calls_bound_function()
        && evaluator_of_constants(zone).evaluate(expr, None).is_ok_and(|value| value.is_scalar)
}

/// The value of an expression that reads no column. It is `None` if that fails, since only a row can be rejected.
fn value_of(expr: &Expr, zone: &Zone) -> Option<ScalarValue> {
    let mut evaluator = evaluator_of_constants(zone);
    let array = evaluator.evaluate_column(expr, "").ok().filter(|_| evaluator.failures.is_empty())?;
    ScalarValue::try_from_array(&array, 0).ok().filter(|value| value.size() <= MAX_CONSTANT_BYTES)
}

/// The subexpressions that occur more than once among some expressions, each with a number that its equals share.
///
/// They are known by their addresses, so the expressions must neither move nor change while this is in use.
#[derive(Default)]
pub(crate) struct Repeats {
    numbers: HashMap<usize, usize>,
}

impl Repeats {
    pub(crate) fn among<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> Repeats {
        let mut seen = SeenExpressions::default();
        for expr in exprs {
            seen.number(expr);
        }
        let repeated = seen.addresses.into_iter().enumerate().filter(|(_, addresses)| addresses.len() > 1);
        let pairs = repeated.flat_map(|(number, addresses)| addresses.into_iter().map(move |it| (it, number)));
        Repeats { numbers: pairs.collect() }
    }

    /// The number of `expr`, if it is repeated.
    pub(super) fn number_of(&self, expr: &Expr) -> Option<usize> {
        self.numbers.get(&std::ptr::from_ref(expr).addr()).copied()
    }
}

/// Gives equal expressions the same number.
#[derive(Default)]
struct SeenExpressions {
    /// The number of each node, by its own text and the numbers of its arguments.
    numbers: HashMap<(String, Vec<usize>), usize>,
    /// For each number, the expressions that have it and are worth remembering.
    addresses: Vec<Vec<usize>>,
}

impl SeenExpressions {
    fn number(&mut self, expr: &Expr) -> usize {
        let args = expr.args.iter().map(|arg| self.number(arg)).collect();
        let address = std::ptr::from_ref(expr).addr();
        let node = Expr { kind: expr.kind.clone(), args: Vec::new(), ty: expr.ty.clone() };
        // Each call of `random()` is a value of its own, and so is whatever is made of it.
        let text =
            if node.is_volatile() { address.to_string() } else { node.signature(&|column| format!("#{column}")) };

        let next = self.addresses.len();
        let number = *self.numbers.entry((format!("{text} {}", expr.ty), args)).or_insert(next);
        self.addresses.resize_with(self.numbers.len(), Vec::new);
        if !expr.args.is_empty() {
            self.addresses[number].push(address);
        }
        number
    }
}
