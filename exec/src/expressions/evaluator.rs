//! Walks an expression, and computes each subexpression for all rows of a chunk at once.
//!
//! `if`, `and`, `or` and `coalesce` are lazy in the language, but here every branch is computed for all rows. The
//! result is the same because a failure counts only in the rows where its branch is *active*, that is, where a lazy
//! evaluation would have reached it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, interleave, is_null, not, nullif, or_kleene, take};
use weir_planner::{Expr, ExprKind, Type, UTC};
use weir_values::Zone;

use super::cast::OnCastFailure;
use super::operand::{ActiveRows, Evaluated, FailedValue, Operand};
use super::{Repeats, arithmetic, call, cast, compare};
use crate::data::column::{Cells, element_range};
use crate::{Error, Result};

/// How many bytes of text a function may make by default. Arrow's string arrays hold less than twice this.
const DEFAULT_TEXT_BUDGET: usize = 1 << 30;

/// Evaluates any number of expressions on the same rows, and collects the rows that fail.
pub(crate) struct Evaluator<'a> {
    columns: &'a [ArrayRef],
    rows: usize,
    /// The wall clock at the start of the batch, in microseconds.
    now: i64,
    /// The flow's time zone, which casts use.
    zone: &'a Zone,
    /// The name that failures give to the expression being evaluated.
    label: &'a str,
    /// How many bytes of text one function may make for all rows together. A call that would make more gives
    /// [`Error::TooMuchText`], and the caller can try again with fewer rows.
    pub text_budget: usize,
    /// The message of each failed row's first failure, by the row's index.
    pub failures: BTreeMap<usize, String>,
    /// The subexpressions that are worth computing only once, if they are known.
    pub repeats: Option<&'a Repeats>,
    /// The values of those that have been computed for all rows, by their numbers.
    remembered: HashMap<usize, Operand>,
}

/// The rows where a condition is true: neither false nor null.
pub(crate) fn true_rows(condition: &dyn Array) -> BooleanBuffer {
    let values = condition.as_boolean().values();
    match condition.nulls() {
        Some(valid) => values & valid.inner(),
        None => values.clone(),
    }
}

/// The rows among `rows` that are also active.
fn intersect(active: ActiveRows, rows: &BooleanBuffer) -> BooleanBuffer {
    match active {
        Some(active) => active & rows,
        None => rows.clone(),
    }
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(columns: &'a [ArrayRef], rows: usize, now: i64, zone: &'a Zone) -> Self {
        Evaluator {
            columns,
            rows,
            now,
            zone,
            label: "",
            text_budget: DEFAULT_TEXT_BUDGET,
            failures: BTreeMap::new(),
            repeats: None,
            remembered: HashMap::new(),
        }
    }

    /// Evaluates `expr` for every row. The rows that fail are added to `failures`, with messages that name `label`.
    pub(crate) fn evaluate_column(&mut self, expr: &Expr, label: &'a str) -> Result<ArrayRef> {
        self.label = label;
        self.evaluate_to_array(expr, None)
    }

    /// The rows for which no expression has failed so far.
    pub(crate) fn succeeded_rows(&self) -> BooleanBuffer {
        let mut rows = BooleanBufferBuilder::new(self.rows);
        rows.append_n(self.rows, true);
        for row in self.failures.keys() {
            rows.set_bit(*row, false);
        }
        rows.finish()
    }

    fn evaluate_to_array(&mut self, expr: &Expr, active: ActiveRows) -> Result<ArrayRef> {
        let operand = self.evaluate(expr, active)?;
        operand.broadcast(self.rows)
    }

    fn evaluate_to_arrays(&mut self, exprs: &[Expr], active: ActiveRows) -> Result<Vec<ArrayRef>> {
        exprs.iter().map(|expr| self.evaluate_to_array(expr, active)).collect()
    }

    pub(super) fn evaluate(&mut self, expr: &Expr, active: ActiveRows) -> Result<Operand> {
        let number = self.repeats.and_then(|repeats| repeats.number_of(expr));
        if let Some(value) = number.and_then(|number| self.remembered.get(&number)) {
            return Ok(value.clone());
        }
        let value = self.compute(expr, active)?;
        // Under a condition, some rows may have been left out, and their failures with them.
        if let (Some(number), None) = (number, active) {
            self.remembered.insert(number, value.clone());
        }
        Ok(value)
    }

    fn compute(&mut self, expr: &Expr, active: ActiveRows) -> Result<Operand> {
        let args = &expr.args;
        let array: ArrayRef = match &expr.kind {
            ExprKind::Column(index) => self.columns[*index].clone(),
            ExprKind::Literal(value) => {
                let array = value.to_array().map_err(|error| Error::Internal(error.to_string()))?;
                return Ok(Operand::scalar(array));
            }
            ExprKind::Now => {
                let array = TimestampMicrosecondArray::from_value(self.now, 1).with_timezone(UTC);
                return Ok(Operand::scalar(Arc::new(array)));
            }
            ExprKind::Not => Arc::new(not(self.evaluate_to_array(&args[0], active)?.as_boolean())?),
            ExprKind::IsNull => Arc::new(is_null(&self.evaluate_to_array(&args[0], active)?)?),
            ExprKind::And => {
                let left = self.evaluate_to_array(&args[0], active)?;
                let is_false = true_rows(&not(left.as_boolean())?);
                let right = self.evaluate_to_array(&args[1], Some(&intersect(active, &!&is_false)))?;
                Arc::new(and_kleene(left.as_boolean(), right.as_boolean())?)
            }
            ExprKind::Or => {
                let left = self.evaluate_to_array(&args[0], active)?;
                let is_true = true_rows(&left);
                let right = self.evaluate_to_array(&args[1], Some(&intersect(active, &!&is_true)))?;
                Arc::new(or_kleene(left.as_boolean(), right.as_boolean())?)
            }
            ExprKind::If => {
                let is_true = true_rows(&self.evaluate_to_array(&args[0], active)?);
                let then = self.evaluate(&args[1], Some(&intersect(active, &is_true)))?;
                let otherwise = self.evaluate(&args[2], Some(&intersect(active, &!&is_true)))?;
                self.choose(is_true, then, otherwise)?
            }
            ExprKind::Coalesce => {
                let mut found = self.evaluate_to_array(&args[0], active)?;
                for arg in &args[1..] {
                    let missing = true_rows(&is_null(&found)?);
                    let next = self.evaluate(arg, Some(&intersect(active, &missing)))?;
                    found = self.choose(missing, next, Operand::column(found))?;
                }
                found
            }
            ExprKind::Field(index) => {
                let record = self.evaluate_to_array(&args[0], active)?;
                let field = Operand::column(record.as_struct().column(*index).clone());
                // Arrow lets the fields of a null record hold any values.
                self.null_where(true_rows(&is_null(&record)?), field)?
            }
            ExprKind::Index | ExprKind::List | ExprKind::Record => {
                let args = self.evaluate_to_arrays(args, active)?;
                match (&expr.kind, &expr.ty) {
                    (ExprKind::Record, Type::Record(columns)) => {
                        Arc::new(StructArray::try_new(Type::arrow_fields(columns), args, None)?)
                    }
                    (ExprKind::List, Type::List(element)) => self.make_lists(element, &args)?,
                    _ => self.index_lists(&args[0], &args[1])?,
                }
            }
            ExprKind::Arithmetic(_)
            | ExprKind::Cast { .. }
            | ExprKind::Compare(_)
            | ExprKind::Call(_)
            | ExprKind::In => {
                return self.evaluate_strict(expr, active);
            }
        };
        Ok(Operand::column(array))
    }

    /// Takes each row from `then` where `condition` is set, and from `otherwise` where it is not.
    fn choose(&self, condition: BooleanBuffer, then: Operand, otherwise: Operand) -> Result<ArrayRef> {
        let true_count = condition.count_set_bits();
        if true_count == 0 {
            otherwise.broadcast(self.rows)
        } else if true_count == self.rows {
            then.broadcast(self.rows)
        } else if otherwise.is_scalar && otherwise.array.logical_null_count() > 0 {
            // The other branch is a null, so a new null mask is enough.
            self.null_where(!&condition, then)
        } else {
            Ok(zip(&BooleanArray::new(condition, None), &then, &otherwise)?)
        }
    }

    /// Gives the values of `operand`, with nulls in the rows that are set in `rows`.
    fn null_where(&self, rows: BooleanBuffer, operand: Operand) -> Result<ArrayRef> {
        Ok(nullif(&operand.broadcast(self.rows)?, &BooleanArray::new(rows, None))?)
    }

    /// Computes `[a, b, …]`: a list for each row, with one element from each of `items`.
    fn make_lists(&self, element: &Type, items: &[ArrayRef]) -> Result<ArrayRef> {
        let values = if items.is_empty() {
            new_empty_array(&element.arrow())
        } else {
            let arrays: Vec<&dyn Array> = items.iter().map(|item| item.as_ref()).collect();
            let order: Vec<_> = (0..self.rows).flat_map(|row| (0..items.len()).map(move |item| (item, row))).collect();
            interleave(&arrays, &order)?
        };
        let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(items.len(), self.rows));
        Ok(Arc::new(ListArray::try_new(element.arrow_element(), offsets, values, None)?))
    }

    /// Computes `list[index]`, which counts from 1, or back from -1. It is null if either is null, or if there is no
    /// such element.
    fn index_lists(&self, lists: &ArrayRef, indexes: &ArrayRef) -> Result<ArrayRef> {
        let lists = lists.as_list::<i32>();
        let indexes = Cells::new(indexes);
        let element_of = |row: usize| {
            let index = indexes.ints()[row];
            let skipped = usize::try_from(index.unsigned_abs()).ok()?.checked_sub(1)?;
            let mut elements = element_range(lists.offsets(), row);
            let element = if index > 0 { elements.nth(skipped) } else { elements.nth_back(skipped) }?;
            (lists.is_valid(row) && !indexes.is_null(row)).then_some(element as u32)
        };
        let picked: UInt32Array = (0..self.rows).map(element_of).collect();
        Ok(take(lists.values(), &picked, None)?)
    }

    /// Evaluates arithmetic, a cast, a comparison, a call or `in`, which need all their arguments in every active row.
    ///
    /// If the arguments are all scalars, the result is computed once and is a scalar too. A function without arguments
    /// is still called for every row, since it may be random.
    fn evaluate_strict(&mut self, expr: &Expr, active: ActiveRows) -> Result<Operand> {
        let args: Vec<Operand> = expr.args.iter().map(|arg| self.evaluate(arg, active)).collect::<Result<_>>()?;
        let is_scalar = !args.is_empty() && args.iter().all(|arg| arg.is_scalar);
        let rows = if is_scalar { 1 } else { self.rows };

        let Evaluated { array, failures } = match &expr.kind {
            ExprKind::Arithmetic(op) => arithmetic::apply(*op, &args[0], &args[1], rows, &expr.ty),
            ExprKind::Cast { or_null } => {
                let on_failure = if *or_null { OnCastFailure::GiveNull } else { OnCastFailure::FailRow };
                cast::apply(&args[0].array, &expr.ty, on_failure, self.zone)
            }
            ExprKind::Compare(op) => {
                Evaluated::without_failures(Arc::new(compare::apply(*op, &args[0], &args[1], rows)?))
            }
            // A Python function must not be called, and so perhaps end the run, if no row needs it.
            ExprKind::Call(_) if is_scalar && active.is_some_and(|active| active.count_set_bits() == 0) => {
                Evaluated::without_failures(new_null_array(&expr.ty.arrow(), 1))
            }
            ExprKind::Call(function) if is_scalar => {
                // A scalar may yet be copied to every row, so it gets only one row's share of the budget.
                call::apply(function, &args, rows, &expr.ty, None, self.text_budget / self.rows.max(1))?
            }
            ExprKind::Call(function) => call::apply(function, &args, rows, &expr.ty, active, self.text_budget)?,
            // Only `in` is left.
            _ => Evaluated::without_failures(Arc::new(compare::is_in(&args[0], &args[1..], rows)?)),
        };

        for FailedValue { row, cause } in failures {
            let affected = if is_scalar { 0..self.rows } else { row..row + 1 };
            for row in affected.filter(|row| active.is_none_or(|active| active.value(*row))) {
                self.failures.entry(row).or_insert_with(|| format!("in `{}`, {cause}", self.label));
            }
        }
        Ok(Operand { array, is_scalar })
    }
}
