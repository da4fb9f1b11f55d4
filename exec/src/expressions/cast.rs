//! `cast` and `try_cast`. To an int a number is cut towards zero, and to a decimal it is rounded half away from zero.
//! Text is read as a source would read it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Decimal128Type, Int64Type};
use weir_planner::Type;
use weir_values::{DAY, Misfit, POWERS_OF_TEN, TimeFormat, Zone, parse_decimal};

use super::Outcome;
use crate::data::column::{Builder, Cells, Kind, elements};

pub fn apply(array: &ArrayRef, to: &Type, or_null: bool, zone: &Zone) -> Outcome {
    let (cells, time) = (Cells::new(array), TimeFormat { zone: zone.clone(), ..TimeFormat::default() });
    if let Some(cast) = narrowed(array, to) {
        return (cast, Vec::new());
    }
    let (mut out, mut failures) = (Builder::new(to, array.len()), Vec::new());
    for row in 0..array.len() {
        if let Err(misfit) = convert(&cells, row, &time, &mut out) {
            out.truncate(row);
            out.push_null();
            match &cells.kind {
                _ if or_null => {}
                Kind::Text(text) => failures.push((row, misfit.describe(text.value(row), to))),
                Kind::Decimal(values, _) if values[row] == i128::MAX => {
                    failures.push((row, format!("the sum overflows {to}")))
                }
                _ => failures.push((row, format!("{} overflows {to}", cells.shown(row)))),
            }
        }
    }
    (out.finish(), failures)
}

/// Every exact sum is cast to its type, which keeps its digits, and nearly always fits.
fn narrowed(array: &ArrayRef, to: &Type) -> Option<ArrayRef> {
    let decimals = array.as_primitive_opt::<Decimal128Type>()?;
    let fits =
        |limit: i128| decimals.values().iter().fold(true, |fits, value| fits & (value.unsigned_abs() < limit as u128));
    match *to {
        Type::Decimal(precision, scale)
            if decimals.scale() == scale as i8 && fits(POWERS_OF_TEN[usize::from(precision)]) =>
        {
            Some(Arc::new(decimals.clone().with_data_type(to.arrow())))
        }
        Type::Int if decimals.scale() == 0 && fits(i64::MAX.into()) => {
            Some(Arc::new(decimals.unary::<_, Int64Type>(|value| value as i64)))
        }
        _ => None,
    }
}

#[inline]
fn convert(cells: &Cells, row: usize, time: &TimeFormat, out: &mut Builder) -> Result<(), Misfit> {
    match (&cells.kind, out.ty()) {
        _ if cells.is_null(row) => out.push_null(),
        (_, Type::String) => out.push_written(|text| cells.write_text(row, text)),
        (Kind::Text(text), _) => out.push_parsed(text.value(row).trim().as_bytes(), time)?,
        (Kind::Int(values), Type::Bool) => out.push_int((values[row] != 0).into()),
        (Kind::Int(values), Type::Float) => out.push_float(values[row] as f64),
        (Kind::Int(values), _) => push_exact(values[row].into(), 0, out)?,
        (Kind::Duration(values), Type::Int | Type::Float) => push_exact(values[row].into(), 6, out)?,
        (Kind::Decimal(values, scale), _) => push_exact(values[row], *scale, out)?,
        (Kind::Float(values), Type::Int | Type::Decimal(..)) => push_float_as_exact(values[row], out)?,
        (Kind::Date(days), Type::Timestamp) => out.push_int(time.zone.reaching(i64::from(days[row]) * DAY)),
        (Kind::Timestamp(values), Type::Date) => out.push_int(time.zone.local(values[row]).div_euclid(DAY)),
        (Kind::List(..) | Kind::Record(_), _) => convert_nested(cells, row, time, out)?,
        _ => out.push_ordinal(cells.ordinal(row)),
    }
    Ok(())
}

fn convert_nested(cells: &Cells, row: usize, time: &TimeFormat, out: &mut Builder) -> Result<(), Misfit> {
    match &cells.kind {
        Kind::List(offsets, inner) => {
            elements(offsets, row).try_for_each(|element| convert(inner, element, time, &mut out.children()[0]))?
        }
        Kind::Record(fields) => {
            fields.iter().zip(out.children()).try_for_each(|((_, field), out)| convert(field, row, time, out))?
        }
        _ => {}
    }
    out.close();
    Ok(())
}

#[inline]
fn push_exact(unscaled: i128, scale: u8, out: &mut Builder) -> Result<(), Misfit> {
    let power = |places: u8| POWERS_OF_TEN[usize::from(places)];
    match *out.ty() {
        Type::Int => out.push_int(
            (if scale == 0 { unscaled } else { unscaled / power(scale) }).try_into().map_err(|_| Misfit::OutOfRange)?,
        ),
        Type::Decimal(precision, to) => {
            let value = match to.cmp(&scale) {
                std::cmp::Ordering::Equal => Some(unscaled),
                std::cmp::Ordering::Greater => unscaled.checked_mul(power(to - scale)),
                std::cmp::Ordering::Less => unscaled
                    .checked_add(unscaled.signum() * (power(scale - to) / 2))
                    .map(|half_up| half_up / power(scale - to)),
            };
            out.push_decimal(
                value.filter(|value| value.unsigned_abs() < power(precision) as u128).ok_or(Misfit::OutOfRange)?,
            );
        }
        // What a sum gives when even 128 bits cannot hold it.
        _ if unscaled == i128::MAX => return Err(Misfit::OutOfRange),
        // Both are exact as floats, so the quotient is the nearest float.
        _ if unscaled.unsigned_abs() < 1 << 53 && scale <= 18 => {
            out.push_float(unscaled as i64 as f64 / power(scale) as i64 as f64)
        }
        _ => out.push_float(format!("{unscaled}e-{scale}").parse().map_err(|_| Misfit::OutOfRange)?),
    }
    Ok(())
}

/// Goes by the float's shortest spelling, so that 1.005e0 rounds as it reads.
fn push_float_as_exact(value: f64, out: &mut Builder) -> Result<(), Misfit> {
    if !value.is_finite() {
        return Err(Misfit::OutOfRange);
    }
    let Type::Decimal(_, scale) = *out.ty() else { return push_exact(value as i128, 0, out) };
    let text = value.to_string();
    let places = text.find('.').map_or(0, |point| text.len() - point - 1);
    let kept = places.min(usize::from(scale) + 1).min(38);
    push_exact(parse_decimal(&text.as_bytes()[..text.len() - (places - kept)], 38, kept as u8)?, kept as u8, out)
}
