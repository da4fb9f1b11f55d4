//! `cast` and `try_cast`.
//!
//! A number is truncated towards zero when it becomes an int, and rounded half away from zero when it becomes a
//! decimal. Text is trimmed, and then parsed as a source would parse it. The planner has refused the casts that make no
//! sense.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Decimal128Type, Int64Type};
use weir_planner::Type;
use weir_values::{DAY, Misfit, POWERS_OF_TEN, TimeFormat, Zone, parse_decimal};

use super::operand::{Evaluated, FailedValue};
use crate::data::column::{Builder, Cells, Kind, element_range};

/// What a sum gives when even 128 bits cannot hold it.
const OVERFLOWED_SUM: i128 = i128::MAX;
/// A duration counts microseconds and is cast as seconds, so it is like a decimal of this scale.
const DURATION_SCALE: u8 = 6;
const MAX_DECIMAL_DIGITS: u8 = 38;

/// What becomes of a value that the new type cannot hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnCastFailure {
    /// The row fails, as with `cast`.
    FailRow,
    /// The value becomes null, as with `try_cast`.
    GiveNull,
}

/// Casts each value of `array` to the type `to`. Dates, and times without an offset, are taken to be in `zone`.
pub(crate) fn apply(array: &ArrayRef, to: &Type, on_failure: OnCastFailure, zone: &Zone) -> Evaluated {
    if let Some(narrowed) = narrow_decimals(array, to) {
        return Evaluated::without_failures(narrowed);
    }

    let cells = Cells::new(array);
    let time = TimeFormat { zone: zone.clone(), ..TimeFormat::default() };
    let mut out = Builder::new(to, array.len());
    let mut failures = Vec::new();
    for row in 0..array.len() {
        if let Err(misfit) = convert(&cells, row, &time, &mut out) {
            // Part of a list or record may have been pushed already.
            out.truncate(row);
            out.push_null();
            if on_failure == OnCastFailure::FailRow {
                let cause = match &cells.kind {
                    Kind::Text(text) => misfit.describe(text.value(row), to),
                    Kind::Decimal(values, _) if values[row] == OVERFLOWED_SUM => format!("the sum overflows {to}"),
                    _ => format!("{} overflows {to}", cells.shown(row)),
                };
                failures.push(FailedValue { row, cause });
            }
        }
    }
    Evaluated { array: out.finish(), failures }
}

/// A fast path for decimals that keep their scale and all fit the new type. Returns `None` in any other case.
///
/// Every sum of ints or decimals is cast in this way to the type of its result, and nearly always fits.
fn narrow_decimals(array: &ArrayRef, to: &Type) -> Option<ArrayRef> {
    let decimals = array.as_primitive_opt::<Decimal128Type>()?;
    // Unlike `all`, the fold has no branch in its loop.
    let all_below =
        |limit: i128| decimals.values().iter().fold(true, |fits, value| fits & (value.unsigned_abs() < limit as u128));
    match *to {
        Type::Decimal(precision, scale) if decimals.scale() == scale as i8 && all_below(power_of_ten(precision)) => {
            Some(Arc::new(decimals.clone().with_data_type(to.arrow())))
        }
        Type::Int if decimals.scale() == 0 && all_below(i64::MAX.into()) => {
            Some(Arc::new(decimals.unary::<_, Int64Type>(|value| value as i64)))
        }
        _ => None,
    }
}

/// Converts one value to the type of `out`, and appends it.
#[inline]
fn convert(cells: &Cells, row: usize, time: &TimeFormat, out: &mut Builder) -> Result<(), Misfit> {
    match (&cells.kind, out.ty()) {
        _ if cells.is_null(row) => out.push_null(),
        (_, Type::String) => out.push_written(|text| cells.write_text(row, text)),
        (Kind::Text(text), _) => out.push_parsed(text.value(row).trim().as_bytes(), time)?,
        (Kind::Int(values), Type::Bool) => out.push_int((values[row] != 0).into()),
        (Kind::Int(values), Type::Float) => out.push_float(values[row] as f64),
        (Kind::Int(values), _) => convert_decimal(values[row].into(), 0, out)?,
        (Kind::Duration(values), Type::Int | Type::Float) => convert_decimal(values[row].into(), DURATION_SCALE, out)?,
        (Kind::Decimal(values, scale), _) => convert_decimal(values[row], *scale, out)?,
        (Kind::Float(values), Type::Int | Type::Decimal(..)) => convert_float(values[row], out)?,
        (Kind::Date(days), Type::Timestamp) => out.push_int(time.zone.reaching(i64::from(days[row]) * DAY)),
        (Kind::Timestamp(values), Type::Date) => out.push_int(time.zone.local(values[row]).div_euclid(DAY)),
        (Kind::List(..) | Kind::Record(_), _) => convert_nested(cells, row, time, out)?,
        _ => out.push_sortable_int(cells.sortable_int(row)),
    }
    Ok(())
}

/// Converts each element of a list, or each field of a record.
fn convert_nested(cells: &Cells, row: usize, time: &TimeFormat, out: &mut Builder) -> Result<(), Misfit> {
    match &cells.kind {
        Kind::List(offsets, items) => {
            for element in element_range(offsets, row) {
                convert(items, element, time, &mut out.children()[0])?;
            }
        }
        Kind::Record(fields) => {
            for ((_, field), field_out) in fields.iter().zip(out.children()) {
                convert(field, row, time, field_out)?;
            }
        }
        _ => {}
    }
    out.close();
    Ok(())
}

#[inline]
fn power_of_ten(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

/// Converts the number `unscaled` × 10^-`scale` to an int, a decimal or a float, as `out` needs, and appends it.
#[inline]
fn convert_decimal(unscaled: i128, scale: u8, out: &mut Builder) -> Result<(), Misfit> {
    match *out.ty() {
        Type::Int => {
            let whole = if scale == 0 { unscaled } else { unscaled / power_of_ten(scale) };
            out.push_int(whole.try_into().map_err(|_| Misfit::OutOfRange)?);
        }
        Type::Decimal(precision, new_scale) => match rescale(unscaled, scale, new_scale) {
            Some(value) if value.unsigned_abs() < power_of_ten(precision) as u128 => out.push_decimal(value),
            _ => return Err(Misfit::OutOfRange),
        },
        // The cases from here on give a float.
        _ if unscaled == OVERFLOWED_SUM => return Err(Misfit::OutOfRange),
        // The number and the power of ten are both exact as floats, so their quotient is the nearest float.
        _ if unscaled.unsigned_abs() < 1 << 53 && scale <= 18 => {
            out.push_float(unscaled as i64 as f64 / power_of_ten(scale) as i64 as f64)
        }
        // Parsing the digits gives the nearest float for any number.
        _ => out.push_float(format!("{unscaled}e-{scale}").parse().map_err(|_| Misfit::OutOfRange)?),
    }
    Ok(())
}

/// Changes a decimal's scale, and rounds half away from zero. Returns `None` if that overflows 128 bits.
#[inline]
fn rescale(unscaled: i128, scale: u8, new_scale: u8) -> Option<i128> {
    match new_scale.cmp(&scale) {
        Ordering::Equal => Some(unscaled),
        Ordering::Greater => unscaled.checked_mul(power_of_ten(new_scale - scale)),
        Ordering::Less => {
            let divisor = power_of_ten(scale - new_scale);
            Some(unscaled.checked_add(unscaled.signum() * (divisor / 2))? / divisor)
        }
    }
}

/// Converts a float to an int or a decimal, as `out` needs, and appends it.
///
/// A decimal is made from the float's shortest text. So 1.005e0 rounds to 1.01, as it reads, although the float lies
/// just below 1.005.
fn convert_float(value: f64, out: &mut Builder) -> Result<(), Misfit> {
    if !value.is_finite() {
        return Err(Misfit::OutOfRange);
    }
    let Type::Decimal(_, scale) = *out.ty() else { return convert_decimal(value as i128, 0, out) };

    // One digit beyond the scale is enough to decide the rounding.
    let text = value.to_string();
    let fraction_digits = text.find('.').map_or(0, |point| text.len() - point - 1);
    let kept_digits = fraction_digits.min(usize::from(scale) + 1).min(MAX_DECIMAL_DIGITS.into());
    let kept_text = &text.as_bytes()[..text.len() - (fraction_digits - kept_digits)];
    let unscaled = parse_decimal(kept_text, MAX_DECIMAL_DIGITS, kept_digits as u8)?;
    convert_decimal(unscaled, kept_digits as u8, out)
}
