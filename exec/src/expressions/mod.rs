//! Evaluates expressions on whole columns.
//!
//! A row whose value cannot be computed gets a null and a note, and its neighbours go on. Laziness is kept row by row
//! in the same way: every branch is computed for all rows, and a failure counts only where the branch is *active*.

mod arithmetic;
mod call;
mod cast;
mod compare;
mod corrections;
#[cfg(test)]
mod extreme_tests;
mod lengths;
mod repeats;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, interleave, is_null, not, nullif, or_kleene, take};
use weir_planner::{Comparison, Expr, ExprKind, Type, UTC};
use weir_values::Zone;

use crate::data::column::{Cells, elements};
use crate::{Error, Result};
pub use lengths::MOST_TEXT;

/// Arrow's columns hold less than twice this.
const MOST_COLUMN_TEXT: usize = 1 << 30;

pub struct Evaluator<'a> {
    columns: &'a [ArrayRef],
    rows: usize,
    now: i64,
    zone: &'a Zone,
    label: &'a str,
    /// A function that would make more bytes of text than this, for all rows together, gives [`Error::TooMuchText`].
    pub room: usize,
    /// Each failed row's first failure.
    pub failures: BTreeMap<usize, String>,
}

/// A column, or one value that stands for a column.
#[derive(Clone)]
struct Value {
    array: ArrayRef,
    is_scalar: bool,
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_scalar)
    }
}

impl Value {
    fn column(array: ArrayRef) -> Value {
        Value { array, is_scalar: false }
    }

    /// What a row's number is masked with to index the array.
    fn mask(&self) -> usize {
        if self.is_scalar { 0 } else { usize::MAX }
    }
}

/// None is every row.
type Active<'a> = Option<&'a BooleanBuffer>;
/// The result, with nulls where it failed, and why each of those did.
type Outcome = (ArrayRef, Vec<(usize, String)>);

/// The rows where a condition is true: neither false nor null.
pub fn holds(condition: &dyn Array) -> BooleanBuffer {
    let values = condition.as_boolean().values();
    condition.nulls().map_or_else(|| values.clone(), |valid| values & valid.inner())
}

fn within(active: Active, rows: BooleanBuffer) -> BooleanBuffer {
    active.map_or_else(|| rows.clone(), |active| active & &rows)
}

impl<'a> Evaluator<'a> {
    pub fn new(columns: &'a [ArrayRef], rows: usize, now: i64, zone: &'a Zone) -> Self {
        Evaluator { columns, rows, now, zone, label: "", room: MOST_COLUMN_TEXT, failures: BTreeMap::new() }
    }

    /// `label` names the result in failures.
    pub fn column(&mut self, expr: &Expr, label: &'a str) -> Result<ArrayRef> {
        self.label = label;
        self.array(expr, None)
    }

    pub fn succeeded(&self) -> BooleanBuffer {
        let mut rows = BooleanBufferBuilder::new(self.rows);
        rows.append_n(self.rows, true);
        self.failures.keys().for_each(|row| rows.set_bit(*row, false));
        rows.finish()
    }

    fn array(&mut self, expr: &Expr, active: Active) -> Result<ArrayRef> {
        let value = self.value(expr, active)?;
        self.spread(value)
    }

    fn spread(&self, value: Value) -> Result<ArrayRef> {
        match value.is_scalar && self.rows != 1 {
            true => Ok(take(&value.array, &UInt32Array::from_value(0, self.rows), None)?),
            false => Ok(value.array),
        }
    }

    fn value(&mut self, expr: &Expr, active: Active) -> Result<Value> {
        let scalar = |array| Value { array, is_scalar: true };
        let args = &expr.args;
        Ok(Value::column(match &expr.kind {
            ExprKind::Column(index) => self.columns[*index].clone(),
            ExprKind::Literal(value) => {
                return Ok(scalar(value.to_array().map_err(|error| Error::Internal(error.to_string()))?));
            }
            ExprKind::Now => {
                return Ok(scalar(Arc::new(TimestampMicrosecondArray::from_value(self.now, 1).with_timezone(UTC))));
            }
            ExprKind::Not => Arc::new(not(self.array(&args[0], active)?.as_boolean())?),
            ExprKind::IsNull => Arc::new(is_null(&self.array(&args[0], active)?)?),
            ExprKind::And | ExprKind::Or => {
                let (left, is_and) = (self.array(&args[0], active)?, matches!(expr.kind, ExprKind::And));
                let settled = if is_and { holds(&not(left.as_boolean())?) } else { holds(&left) };
                let right = self.array(&args[1], Some(&within(active, !&settled)))?;
                Arc::new(if is_and { and_kleene } else { or_kleene }(left.as_boolean(), right.as_boolean())?)
            }
            ExprKind::If => {
                let chosen = holds(&self.array(&args[0], active)?);
                let then = self.value(&args[1], Some(&within(active, chosen.clone())))?;
                let otherwise = self.value(&args[2], Some(&within(active, !&chosen)))?;
                self.choose(chosen, then, otherwise)?
            }
            ExprKind::Coalesce => {
                let mut found = self.array(&args[0], active)?;
                for arg in &args[1..] {
                    let missing = holds(&is_null(&found)?);
                    let next = self.value(arg, Some(&within(active, missing.clone())))?;
                    found = self.choose(missing, next, Value::column(found))?;
                }
                found
            }
            ExprKind::Field(index) => {
                let record = self.array(&args[0], active)?;
                let field = Value::column(record.as_struct().column(*index).clone());
                self.null_where(holds(&is_null(&record)?), field)?
            }
            ExprKind::Index | ExprKind::List | ExprKind::Record => {
                let args: Vec<ArrayRef> = args.iter().map(|arg| self.array(arg, active)).collect::<Result<_>>()?;
                self.nested(expr, args)?
            }
            _ => return self.strict(expr, active),
        }))
    }

    fn choose(&self, chosen: BooleanBuffer, then: Value, otherwise: Value) -> Result<ArrayRef> {
        match chosen.count_set_bits() {
            0 => self.spread(otherwise),
            count if count == self.rows => self.spread(then),
            _ if otherwise.is_scalar && otherwise.array.logical_null_count() > 0 => self.null_where(!&chosen, then),
            _ => Ok(zip(&BooleanArray::new(chosen, None), &then, &otherwise)?),
        }
    }

    fn null_where(&self, rows: BooleanBuffer, value: Value) -> Result<ArrayRef> {
        Ok(nullif(&self.spread(value)?, &BooleanArray::new(rows, None))?)
    }

    fn nested(&self, expr: &Expr, args: Vec<ArrayRef>) -> Result<ArrayRef> {
        Ok(match (&expr.kind, &expr.ty) {
            (ExprKind::Record, Type::Record(columns)) => {
                Arc::new(StructArray::try_new(Type::arrow_fields(columns), args, None)?)
            }
            (ExprKind::List, Type::List(element)) => {
                let order: Vec<_> = (0..self.rows).flat_map(|row| (0..args.len()).map(move |arg| (arg, row))).collect();
                let arrays: Vec<&dyn Array> = args.iter().map(|arg| arg.as_ref()).collect();
                let values =
                    if args.is_empty() { new_empty_array(&element.arrow()) } else { interleave(&arrays, &order)? };
                let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(args.len(), self.rows));
                Arc::new(ListArray::try_new(element.arrow_element(), offsets, values, None)?)
            }
            _ => {
                let (list, index) = (args[0].as_list::<i32>(), Cells::new(&args[1]));
                let place = |row: usize| {
                    let from_zero = usize::try_from(index.ints()[row]).ok()?.checked_sub(1)?;
                    elements(list.offsets(), row)
                        .nth(from_zero)
                        .filter(|_| list.is_valid(row) && !index.is_null(row))
                        .map(|at| at as u32)
                };
                take(list.values(), &(0..self.rows).map(place).collect::<UInt32Array>(), None)?
            }
        })
    }

    /// Operators that need all their arguments. Of scalars they make a scalar.
    fn strict(&mut self, expr: &Expr, active: Active) -> Result<Value> {
        let args: Vec<Value> = expr.args.iter().map(|arg| self.value(arg, active)).collect::<Result<_>>()?;
        let is_scalar = !args.is_empty() && args.iter().all(|arg| arg.is_scalar);
        let rows = if is_scalar { 1 } else { self.rows };
        let (array, failures): Outcome = match &expr.kind {
            ExprKind::Arithmetic(op) => arithmetic::apply(*op, &args[0], &args[1], rows, &expr.ty),
            ExprKind::Cast { or_null } => cast::apply(&args[0].array, &expr.ty, *or_null, self.zone),
            ExprKind::Compare(op) => (Arc::new(compare::apply(*op, &args[0], &args[1], rows)?), Vec::new()),
            ExprKind::Call(function) => {
                // A scalar may yet be copied to every row.
                let room = if is_scalar { self.room / self.rows.max(1) } else { self.room };
                call::apply(function, &args, rows, &expr.ty, active.filter(|_| !is_scalar), room)?
            }
            _ => {
                let mut found = BooleanArray::new(BooleanBuffer::new_unset(rows), None);
                for item in &args[1..] {
                    found = or_kleene(&found, &compare::apply(Comparison::Equal, &args[0], item, rows)?)?;
                }
                (Arc::new(found), Vec::new())
            }
        };
        for (row, cause) in failures {
            let affected = if is_scalar { 0..self.rows } else { row..row + 1 };
            for row in affected.filter(|row| active.is_none_or(|active| active.value(*row))) {
                self.failures.entry(row).or_insert_with(|| format!("in `{}`, {cause}", self.label));
            }
        }
        Ok(Value { array, is_scalar })
    }
}
