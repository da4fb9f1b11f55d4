//! `date_bin(length, ts)`, and the same with an origin.
//!
//! A bin is the `tumble` window of that length, so that the two agree when the clocks change. A length in months is
//! counted on the calendar.

use arrow::array::TimestampMicrosecondArray;
use arrow::datatypes::IntervalMonthDayNano;
use chrono::{DateTime, Datelike, Months};
use datafusion_common::{Result, ScalarValue, exec_datafusion_err, exec_err};
use datafusion_expr::ColumnarValue;

use crate::Windows;
use weir_values::{DAY, TIME_RANGE, Zone};

pub fn starts(
    length: &ColumnarValue,
    times: &TimestampMicrosecondArray,
    origin: Option<&ColumnarValue>,
    zone: &Zone,
) -> Result<TimestampMicrosecondArray> {
    let ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(length)) = length else {
        return exec_err!("its length must be a literal");
    };
    let origin = match origin {
        None => 0,
        Some(ColumnarValue::Scalar(ScalarValue::TimestampMicrosecond(Some(origin), _))) => *origin,
        Some(_) => return exec_err!("its origin must be a literal, such as \"2026-01-05T06:00:00Z\""),
    };
    let Some(length) = *length else {
        return Ok(TimestampMicrosecondArray::new_null(times.len()));
    };
    if let IntervalMonthDayNano { months: months @ 1.., days: 0, nanoseconds: 0 } = length {
        return times.try_unary(|time| {
            let start = start_in_months(months.into(), zone.local(time), origin);
            start.map(|start| zone.reaching(start)).ok_or_else(|| exec_datafusion_err!("the bin starts too early"))
        });
    }
    let Some(length) = in_microseconds(length) else {
        return exec_err!("its length must be above zero, and either in months or in days and less");
    };
    let windows = Windows::new(length, length, false, origin, zone);
    Ok(times.unary_opt(|time| Some(windows.pane_start(windows.pane_at(time)))))
}

/// None unless the length is above zero and has no months.
fn in_microseconds(length: IntervalMonthDayNano) -> Option<i64> {
    let micros = i64::from(length.days).checked_mul(DAY)?.checked_add(length.nanoseconds / 1_000)?;
    (length.months == 0 && (1..=*TIME_RANGE.end()).contains(&micros)).then_some(micros)
}

/// The last time up to `time` that is a multiple of `length` months from `origin`. All three are on one clock.
fn start_in_months(length: i64, time: i64, origin: i64) -> Option<i64> {
    let date = DateTime::from_timestamp_micros(time)?;
    let origin = DateTime::from_timestamp_micros(origin)?;
    let after = |months: i64| {
        let distance = Months::new(months.unsigned_abs().try_into().ok()?);
        let moved = if months < 0 { origin.checked_sub_months(distance) } else { origin.checked_add_months(distance) };
        Some(moved?.timestamp_micros())
    };
    let elapsed = i64::from(date.year() - origin.year()) * 12 + i64::from(date.month()) - i64::from(origin.month());
    let whole = elapsed - elapsed.rem_euclid(length);
    after(whole).filter(|start| *start <= time).or_else(|| after(whole - length))
}
