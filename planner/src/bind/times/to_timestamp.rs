//! Converts numbers, text and dates to timestamps, for the `to_timestamp` functions, `to_unixtime` and `timezone`.
//!
//! A null gives a null. A value that cannot be converted gives an error.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use datafusion_common::{Result, exec_datafusion_err, exec_err};
use datafusion_expr::ColumnarValue;
use weir_values::{DAY, Misfit, POWERS_OF_TEN, Zone, excerpt, parse_timestamp_as};

use super::{SECOND, zone_named};
use crate::Type;

/// Multiplies each number by 10^`exponent` to give microseconds, and drops any finer digits. A column of timestamps is
/// returned unchanged.
pub(super) fn from_numbers(values: &ArrayRef, exponent: i32) -> Result<TimestampMicrosecondArray> {
    let checked = |micros: Option<i64>| micros.ok_or_else(|| exec_datafusion_err!("its result overflows timestamp"));
    match values.data_type() {
        DataType::Int64 => {
            values.as_primitive::<Int64Type>().try_unary(|int| checked(scale_to_micros(int.into(), exponent)))
        }
        DataType::Decimal128(_, scale) => {
            let exponent = exponent - i32::from(*scale);
            values.as_primitive::<Decimal128Type>().try_unary(|unscaled| checked(scale_to_micros(unscaled, exponent)))
        }
        DataType::Float64 => values.as_primitive::<Float64Type>().try_unary(|float| {
            if !float.is_finite() {
                checked(None)
            } else if exponent > 0 {
                checked(float_seconds_to_micros(float))
            } else {
                checked(scale_to_micros(float as i128, exponent))
            }
        }),
        DataType::Timestamp(..) => Ok(values.as_primitive::<TimestampMicrosecondType>().clone()),
        _ => Ok(TimestampMicrosecondArray::new_null(values.len())),
    }
}

/// Returns `value` times 10^`exponent`, rounded towards zero, or `None` if that overflows.
#[inline]
fn scale_to_micros(value: i128, exponent: i32) -> Option<i64> {
    let micros = match POWERS_OF_TEN.get(exponent.unsigned_abs() as usize) {
        Some(power) if exponent >= 0 => value.checked_mul(*power)?,
        Some(power) => value / power,
        None => 0,
    };
    micros.try_into().ok()
}

fn float_seconds_to_micros(seconds: f64) -> Option<i64> {
    let nanos = seconds * 1e9;
    if nanos.abs() < i64::MAX as f64 {
        return Some(nanos as i64 / 1_000);
    }
    // The rounding error of so large a product is over a microsecond, and would move even a whole second. The whole
    // seconds and the fraction are therefore converted separately.
    (seconds as i64).checked_mul(SECOND)?.checked_add((seconds.fract() * 1e6).round() as i64)
}

/// Parses timestamps from text. `args` are the text and any patterns, which are tried in order until one matches. Text
/// without an offset is a local time in `zone`.
pub(super) fn from_text(args: &[ColumnarValue], rows: usize, zone: &Zone) -> Result<TimestampMicrosecondArray> {
    let texts = args[0].to_array(rows)?;
    let texts = texts.as_string::<i32>().iter();
    if args.len() == 1 {
        let rules: Tz = zone.name().parse()?;
        let read = |text: &str| -> Result<i64> { Ok(string_to_datetime(&rules, text)?.timestamp_micros()) };
        return texts.map(|text| text.map(read).transpose()).collect();
    }

    // A pattern that is the same for all rows becomes a column of one row.
    let patterns: Vec<ArrayRef> = args[1..].iter().map(|pattern| pattern.to_array(1)).collect::<Result<_>>()?;
    let read = |(row, text): (usize, Option<&str>)| -> Result<Option<i64>> {
        let mut outcome = Ok(None);
        for column in &patterns {
            let index = row.min(column.len() - 1);
            if let Some(text) = text.filter(|_| column.is_valid(index)) {
                outcome = parse_with_pattern(text, column.as_string::<i32>().value(index), zone).map(Some);
                if outcome.is_ok() {
                    break;
                }
            }
        }
        outcome
    };
    texts.enumerate().map(read).collect()
}

/// Parses `text` by one pattern. If the pattern ends in ` %Z`, the text's last word names the zone to use in place of
/// `zone`.
fn parse_with_pattern(text: &str, pattern: &str, zone: &Zone) -> Result<i64> {
    let outcome = match pattern.trim_end().strip_suffix(" %Z").zip(text.trim_end().rsplit_once(' ')) {
        Some((pattern, (text, name))) => parse_timestamp_as(text, pattern, &zone_named(name)?),
        // Anywhere else, chrono would skip the zone's name, and the time would be read in the wrong zone.
        None if pattern.contains("%Z") => return exec_err!("`%Z` reads only a zone's name at the end, after a space"),
        None => parse_timestamp_as(text, pattern, zone),
    };
    outcome.map_err(|misfit| match misfit {
        Misfit::Format => exec_datafusion_err!("{} does not match the pattern {}", excerpt(text), excerpt(pattern)),
        Misfit::ShortYear => {
            exec_datafusion_err!("{} has too short a year for `%Y`; `%y` reads two digits", excerpt(text))
        }
        _ => exec_datafusion_err!("{}", misfit.describe(text, &Type::Timestamp)),
    })
}

/// Returns the instants that text or dates stand for as local times in `zone`. A date stands for the start of its day.
pub(super) fn in_zone(value: &ColumnarValue, rows: usize, zone: &Zone) -> Result<TimestampMicrosecondArray> {
    if value.data_type() != DataType::Date32 {
        return from_text(std::slice::from_ref(value), rows, zone);
    }
    let dates = value.to_array(rows)?;
    Ok(dates.as_primitive::<Date32Type>().unary_opt(|days| Some(zone.reaching(i64::from(days) * DAY))))
}
