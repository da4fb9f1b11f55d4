//! The typing rules of arithmetic.
//!
//! Each rule checks the operands' types, converts the operands as the engine's kernel expects them, and gives the
//! result's type. Ints and decimals stay exact, except that a division always gives a float.

use datafusion_common::ScalarValue;
use weir_dsl::Span;
use weir_dsl::ast::{Arithmetic, BinaryOp};
use weir_values::{MAX_PRECISION, excerpt, parse_date, parse_timestamp};

use crate::{Expr, ExprKind, Result, Settings, Type, UTC};

/// Converts an int to a decimal, and leaves any other type as it is. A literal gets only the digits that it needs,
/// which keeps the type of a result narrow.
pub(super) fn as_decimal(expr: Expr) -> Expr {
    match &expr.kind {
        ExprKind::Literal(ScalarValue::Int64(Some(value))) => {
            let digits = value.unsigned_abs().to_string().len() as u8;
            Expr::literal(ScalarValue::Decimal128(Some((*value).into()), digits, 0), Type::Decimal(digits, 0))
        }
        _ if expr.ty == Type::Int => expr.cast(&Type::Decimal(19, 0)),
        _ => expr,
    }
}

/// Builds `left op right`, or reports that the operator does not apply to these types.
pub(super) fn arithmetic(op: Arithmetic, left: Expr, right: Expr, span: Span) -> Result<Expr> {
    use {Arithmetic::*, Type::*};
    let apply = |left, right, ty| Ok(Expr::new(ExprKind::Arithmetic(op), vec![left, right], ty));
    match (left.ty.clone(), op, right.ty.clone()) {
        (Null, _, ty) | (ty, _, Null) => Ok(Expr::null(if op == Divide { &Float } else { &ty })),
        (a, _, b) if a.is_number() && b.is_number() && (op == Divide || a == Float || b == Float) => {
            apply(left.cast(&Float), right.cast(&Float), Float)
        }
        (Int, _, Int) => apply(left, right, Int),
        (a, _, b) if a.is_number() && b.is_number() => {
            let left = as_decimal(left);
            let right = as_decimal(right);
            let (a_whole, a_scale) = left.ty.digits().unwrap_or_default();
            let (b_whole, b_scale) = right.ty.digits().unwrap_or_default();
            if op != Multiply {
                // The extra digit is for a carry.
                let ty = Type::decimal(a_whole.max(b_whole) + 1, a_scale.max(b_scale));
                return apply(left.cast(&ty), right.cast(&ty), ty);
            }
            if a_scale + b_scale > MAX_PRECISION {
                return Err(
                    span.error("this product has more than 38 decimal places", "round a side, or `cast(x as float)`")
                );
            }
            apply(left, right, Type::decimal(a_whole + b_whole, a_scale + b_scale))
        }
        (Timestamp | Date, Add | Subtract, Duration) => apply(left.cast(&Timestamp), right, Timestamp),
        (Duration, Add, Timestamp | Date) => apply(right.cast(&Timestamp), left, Timestamp),
        (Timestamp | Date, Subtract, Timestamp | Date) => {
            apply(left.cast(&Timestamp), right.cast(&Timestamp), Duration)
        }
        (Duration, Add | Subtract | Remainder, Duration) | (Duration, Multiply, Int) | (Int, Multiply, Duration) => {
            apply(left, right, Duration)
        }
        (Duration, Divide, Duration) => apply(left.cast(&Float), right.cast(&Float), Float),
        (a, _, b) => {
            let hint = match (&a, &b) {
                (String, String) if op == Add => "join text with `concat(a, b)`",
                (Timestamp | Date | Duration, _) => "a duration needs its unit, such as `5s` or `1d`",
                _ => "convert one side with `cast(x as type)`",
            };
            Err(span.error(format!("cannot compute {a} {} {b}", BinaryOp::Arithmetic(op).symbol()), hint))
        }
    }
}

/// Builds `-operand` as a multiplication by -1.
pub(super) fn negate(operand: Expr, span: Span) -> Result<Expr> {
    if !(operand.ty.is_number() || matches!(operand.ty, Type::Duration | Type::Null)) {
        return Err(
            span.error(format!("cannot negate {}", operand.ty), "to sort the other way, write `asc` after the term")
        );
    }
    arithmetic(Arithmetic::Multiply, operand, Expr::int(-1), span)
}

/// Parses a string literal as a date or a timestamp, whichever `ty` is. Text without an offset is in the flow's zone.
pub(super) fn parse_time_literal(text: &str, ty: &Type, settings: &Settings, span: Span) -> Result<Expr> {
    let format = settings.time_format();
    let value = match ty {
        Type::Date => parse_date(text.as_bytes(), &format).map(|days| ScalarValue::Date32(Some(days))),
        _ => parse_timestamp(text.as_bytes(), &format)
            .map(|at| ScalarValue::TimestampMicrosecond(Some(at), Some(UTC.into()))),
    };
    let not_a_time = |_| {
        span.error(
            format!("{} is not a {ty}", excerpt(text)),
            r#"write it like "2026-01-31" or "2026-01-31T10:00:00Z""#,
        )
    };
    Ok(Expr::literal(value.map_err(not_a_time)?, ty.clone()))
}
