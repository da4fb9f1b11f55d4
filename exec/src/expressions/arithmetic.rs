//! The operators `+`, `-`, `*`, `/` and `%`.
//!
//! Ints, decimals and times never wrap: a result that its type cannot hold fails its row. Dividing by zero gives null,
//! for floats too, and is not a failure.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;
use weir_planner::{Arithmetic, Type};
use weir_values::{POWERS_OF_TEN, TIME_RANGE};

use super::operand::{Evaluated, FailedValue, Operand};
use crate::data::column::{Builder, Cells, Kind};

/// Why an operation has no result.
enum ArithmeticError {
    DivisionByZero,
    Overflow,
}

/// Computes `left op right` for each row, as values of the type `ty`.
///
/// Where decimals are added, subtracted or give a remainder, the planner has cast both sides to one scale.
pub(crate) fn apply(op: Arithmetic, left: &Operand, right: &Operand, rows: usize, ty: &Type) -> Evaluated {
    let left_cells = Cells::new(&left.array);
    let right_cells = Cells::new(&right.array);
    if let Some(array) = apply_to_all(op, [left, right], [&left_cells, &right_cells], rows, ty) {
        return Evaluated::without_failures(array);
    }
    let left_mask = left.row_mask();
    let right_mask = right.row_mask();
    let is_float = *ty == Type::Float;
    let range = range_of(ty);

    let mut out = Builder::new(ty, rows);
    let mut failures = Vec::new();
    for row in 0..rows {
        let left_row = row & left_mask;
        let right_row = row & right_mask;
        if left_cells.is_null(left_row) || right_cells.is_null(right_row) {
            out.push_null();
            continue;
        }

        let pushed = if is_float {
            let result = apply_to_floats(op, left_cells.floats()[left_row], right_cells.floats()[right_row]);
            result.map(|value| out.push_float(value))
        } else {
            match apply_to_integers(op, left_cells.sortable_int(left_row), right_cells.sortable_int(right_row)) {
                Ok(value) if !range.contains(&value) => Err(ArithmeticError::Overflow),
                result => result.map(|value| out.push_sortable_int(value)),
            }
        };
        if let Err(error) = pushed {
            out.push_null();
            if let ArithmeticError::Overflow = error {
                let left_value = left_cells.shown(left_row);
                let right_value = right_cells.shown(right_row);
                let cause = format!("{left_value} {} {right_value} overflows {ty}", op.symbol());
                failures.push(FailedValue { row, cause });
            }
        }
    }
    Evaluated { array: out.finish(), failures }
}

/// The fast path, with a loop for each type and operator. Returns `None` unless every row has a result, even a null one,
/// whose operands may be anything.
fn apply_to_all(
    op: Arithmetic,
    operands: [&Operand; 2],
    cells: [&Cells; 2],
    rows: usize,
    ty: &Type,
) -> Option<ArrayRef> {
    if operands.iter().any(|operand| operand.is_scalar && operand.array.logical_null_count() > 0) {
        return None;
    }
    let masks = operands.map(Operand::row_mask);
    let nulls = operands.map(|operand| operand.array.nulls().filter(|_| !operand.is_scalar));
    let nulls = NullBuffer::union(nulls[0], nulls[1]);
    Some(match (&cells[0].kind, &cells[1].kind, ty) {
        (Kind::Int(a), Kind::Int(b), Type::Int) => {
            let values = match op {
                Arithmetic::Add => each_row([a, b], masks, rows, i64::checked_add),
                Arithmetic::Subtract => each_row([a, b], masks, rows, i64::checked_sub),
                Arithmetic::Multiply => each_row([a, b], masks, rows, i64::checked_mul),
                _ => each_row([a, b], masks, rows, i64::checked_rem),
            };
            Arc::new(Int64Array::new(values?, nulls))
        }
        (Kind::Float(a), Kind::Float(b), Type::Float) => {
            Arc::new(Float64Array::new(each_row([a, b], masks, rows, |a, b| apply_to_floats(op, a, b).ok())?, nulls))
        }
        (Kind::Decimal(a, _), Kind::Decimal(b, _), Type::Decimal(..)) => {
            let range = range_of(ty);
            let exact = |a, b| apply_to_integers(op, a, b).ok().filter(|value| range.contains(value));
            Arc::new(Decimal128Array::new(each_row([a, b], masks, rows, exact)?, nulls).with_data_type(ty.arrow()))
        }
        _ => return None,
    })
}

/// What `compute` gives for each row, unless that is `None` for any. A row is indexed through each side's mask.
#[inline(always)]
fn each_row<T: ArrowNativeType>(
    [a, b]: [&[T]; 2],
    [a_mask, b_mask]: [usize; 2],
    rows: usize,
    compute: impl Fn(T, T) -> Option<T>,
) -> Option<ScalarBuffer<T>> {
    let mut has_failed = false;
    let value_at = |row: usize| {
        let value = compute(a[row & a_mask], b[row & b_mask]);
        has_failed |= value.is_none();
        value.unwrap_or_default()
    };
    let values: Vec<T> = (0..rows).map(value_at).collect();
    (!has_failed).then(|| values.into())
}

/// The integers that stand for the values of an exact type. For a decimal, those are its unscaled values.
#[inline]
fn range_of(ty: &Type) -> RangeInclusive<i128> {
    match ty {
        Type::Decimal(precision, _) => {
            let largest = POWERS_OF_TEN[usize::from(*precision)] - 1;
            -largest..=largest
        }
        Type::Timestamp => i128::from(*TIME_RANGE.start())..=i128::from(*TIME_RANGE.end()),
        _ => i128::from(i64::MIN)..=i128::from(i64::MAX),
    }
}

#[inline]
fn apply_to_floats(op: Arithmetic, a: f64, b: f64) -> Result<f64, ArithmeticError> {
    Ok(match op {
        Arithmetic::Add => a + b,
        Arithmetic::Subtract => a - b,
        Arithmetic::Multiply => a * b,
        _ if b == 0.0 => return Err(ArithmeticError::DivisionByZero),
        Arithmetic::Divide => a / b,
        Arithmetic::Remainder => a % b,
    })
}

/// `op` is never `/`, which the planner always computes in floats.
#[inline]
fn apply_to_integers(op: Arithmetic, a: i128, b: i128) -> Result<i128, ArithmeticError> {
    // Operands that fit in 64 bits avoid the slow checked multiplication and division of 128 bits.
    let value = match (op, i64::try_from(a), i64::try_from(b)) {
        (Arithmetic::Add, ..) => a.checked_add(b),
        (Arithmetic::Subtract, ..) => a.checked_sub(b),
        (Arithmetic::Multiply, Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        (Arithmetic::Multiply, ..) => a.checked_mul(b),
        _ if b == 0 => return Err(ArithmeticError::DivisionByZero),
        (_, Ok(a), Ok(b)) => Some(a.wrapping_rem(b).into()),
        _ => a.checked_rem(b),
    };
    value.ok_or(ArithmeticError::Overflow)
}
