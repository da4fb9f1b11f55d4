//! Implements `date_bin(length, ts)` and `date_bin(length, ts, origin)`.
//!
//! A bin is computed as the `tumble` window of the same length, so that bins and windows agree even when the clocks
//! change. A length in months is counted on the calendar.

use arrow::array::TimestampMicrosecondArray;
use arrow::datatypes::IntervalMonthDayNano;
use chrono::{DateTime, Datelike, Months};
use datafusion_common::{Result, ScalarValue, exec_datafusion_err, exec_err};
use datafusion_expr::ColumnarValue;
use weir_values::{DAY, TIME_RANGE, Zone};

use crate::windows::{WindowStepping, Windows};

/// Returns the start of the bin that each of `times` lies in. `length` and `origin` must be scalars.
pub(super) fn bin_starts(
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
            let start = month_bin_start(months.into(), zone.local(time), origin);
            start.map(|start| zone.reaching(start)).ok_or_else(|| exec_datafusion_err!("the bin starts too early"))
        });
    }
    let Some(length) = fixed_length_micros(length) else {
        return exec_err!("its length must be above zero, and either in months or in days and less");
    };
    let windows = Windows::new(length, length, WindowStepping::Slide, origin, zone);
    Ok(times.unary_opt(|time| Some(windows.pane_start(windows.pane_at(time)))))
}

/// Converts a length to microseconds. Returns `None` if it has months, is not above zero, or is longer than the range
/// of timestamps.
fn fixed_length_micros(length: IntervalMonthDayNano) -> Option<i64> {
    let micros = i64::from(length.days).checked_mul(DAY)?.checked_add(length.nanoseconds / 1_000)?;
    (length.months == 0 && (1..=*TIME_RANGE.end()).contains(&micros)).then_some(micros)
}

/// Returns the latest time, at or before `time`, that is a multiple of `length` months from `origin`. Both arguments
/// and the result are local times on the same clock.
fn month_bin_start(length: i64, time: i64, origin: i64) -> Option<i64> {
    let date = DateTime::from_timestamp_micros(time)?;
    let origin = DateTime::from_timestamp_micros(origin)?;
    let origin_plus = |months: i64| {
        let distance = Months::new(months.unsigned_abs().try_into().ok()?);
        let moved = if months < 0 { origin.checked_sub_months(distance) } else { origin.checked_add_months(distance) };
        Some(moved?.timestamp_micros())
    };
    let elapsed_months =
        i64::from(date.year() - origin.year()) * 12 + i64::from(date.month()) - i64::from(origin.month());
    let whole_bins_in_months = elapsed_months - elapsed_months.rem_euclid(length);
    // The bin that starts in the month of `time` may start after it. `time` is then in the bin before.
    origin_plus(whole_bins_in_months)
        .filter(|start| *start <= time)
        .or_else(|| origin_plus(whole_bins_in_months - length))
}
