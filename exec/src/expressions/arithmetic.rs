//! `+ - * / %`. Ints, decimals and times never wrap, and dividing by zero gives null.

use weir_planner::{Arithmetic, Type};
use weir_values::{POWERS_OF_TEN, TIME_RANGE};

use super::{Outcome, Value};
use crate::data::column::{Builder, Cells};

/// Why there is no value.
enum Missing {
    ZeroDivisor,
    Overflow,
}

/// The planner has given both sides of a decimal sum or remainder one scale.
pub fn apply(op: Arithmetic, left: &Value, right: &Value, rows: usize, ty: &Type) -> Outcome {
    let (a, b) = (Cells::new(&left.array), Cells::new(&right.array));
    let (a_mask, b_mask) = (left.mask(), right.mask());
    let range = match ty {
        Type::Decimal(precision, _) => {
            1 - POWERS_OF_TEN[usize::from(*precision)]..=POWERS_OF_TEN[usize::from(*precision)] - 1
        }
        Type::Timestamp => i128::from(*TIME_RANGE.start())..=i128::from(*TIME_RANGE.end()),
        _ => i128::from(i64::MIN)..=i128::from(i64::MAX),
    };
    let (mut out, mut failures, is_float) = (Builder::new(ty, rows), Vec::new(), *ty == Type::Float);
    for row in 0..rows {
        let (i, j) = (row & a_mask, row & b_mask);
        if a.is_null(i) || b.is_null(j) {
            out.push_null();
            continue;
        }
        let pushed = match is_float {
            true => floats(op, a.floats()[i], b.floats()[j]).map(|value| out.push_float(value)),
            false => match exact(op, a.ordinal(i), b.ordinal(j)) {
                Ok(value) if !range.contains(&value) => Err(Missing::Overflow),
                value => value.map(|value| out.push_ordinal(value)),
            },
        };
        if let Err(missing) = pushed {
            out.push_null();
            if let Missing::Overflow = missing {
                failures.push((row, format!("{} {} {} overflows {ty}", a.shown(i), op.symbol(), b.shown(j))));
            }
        }
    }
    (out.finish(), failures)
}

#[inline]
fn floats(op: Arithmetic, a: f64, b: f64) -> Result<f64, Missing> {
    Ok(match op {
        Arithmetic::Add => a + b,
        Arithmetic::Subtract => a - b,
        Arithmetic::Multiply => a * b,
        _ if b == 0.0 => return Err(Missing::ZeroDivisor),
        Arithmetic::Divide => a / b,
        Arithmetic::Remainder => a % b,
    })
}

#[inline]
fn exact(op: Arithmetic, a: i128, b: i128) -> Result<i128, Missing> {
    let value = match (op, i64::try_from(a), i64::try_from(b)) {
        (Arithmetic::Add, ..) => a.checked_add(b),
        (Arithmetic::Subtract, ..) => a.checked_sub(b),
        (Arithmetic::Multiply, Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        (Arithmetic::Multiply, ..) => a.checked_mul(b),
        _ if b == 0 => return Err(Missing::ZeroDivisor),
        (_, Ok(a), Ok(b)) => Some(a.wrapping_rem(b).into()),
        _ => a.checked_rem(b),
    };
    value.ok_or(Missing::Overflow)
}
