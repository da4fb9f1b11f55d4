//! Implements `date_trunc(unit, ts)`.
//!
//! A day or a longer unit starts when the zone's clock first reaches its first midnight, as a window does. Each date
//! therefore has one start, even if its midnight occurs twice or never. An hour that the clocks repeat counts as two
//! separate hours.

use arrow::array::TimestampMicrosecondArray;
use arrow::compute::DatePart;
use chrono::{Datelike, NaiveDate, Weekday};
use datafusion_common::{Result, exec_datafusion_err, exec_err};
use weir_values::{DAY, Zone, excerpt};

use super::{MILLISECOND, SECOND};

const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
/// The start of 1973. Since then every zone has been a whole number of minutes from UTC, so a later time can be
/// truncated to the minute without looking at the zone.
const WHOLE_MINUTES_SINCE: i64 = 1_096 * DAY;

/// Returns the start of the `unit` that each of `times` lies in, by the clock and calendar of `zone`.
pub(super) fn truncate(
    unit: &str,
    times: &TimestampMicrosecondArray,
    zone: &Zone,
) -> Result<TimestampMicrosecondArray> {
    let in_utc = |length: i64| Ok(times.unary(|time| time.wrapping_sub(time.rem_euclid(length))));
    // `first_day` maps a date to the first day of its week, month or other unit.
    let on_calendar = |first_day: fn(NaiveDate) -> Option<NaiveDate>| {
        times.try_unary(|time| {
            let date = NaiveDate::from_epoch_days(zone.local(time).div_euclid(DAY) as i32);
            let first = date.and_then(first_day).ok_or_else(|| exec_datafusion_err!("the time is out of range"))?;
            Ok(zone.reaching(i64::from(first.to_epoch_days()) * DAY))
        })
    };
    match unit.parse::<DatePart>() {
        Ok(DatePart::Microsecond) => Ok(times.clone()),
        Ok(DatePart::Millisecond) => in_utc(MILLISECOND),
        Ok(DatePart::Second) => in_utc(SECOND),
        Ok(DatePart::Minute) if zone.is_utc() || times.values().iter().all(|time| *time >= WHOLE_MINUTES_SINCE) => {
            in_utc(MINUTE)
        }
        Ok(DatePart::Minute) => Ok(times.unary_opt(|time| Some(truncate_on_wall_clock(MINUTE, time, zone)))),
        Ok(DatePart::Hour) if zone.is_utc() => in_utc(HOUR),
        Ok(DatePart::Hour) => Ok(times.unary_opt(|time| Some(truncate_on_wall_clock(HOUR, time, zone)))),
        Ok(DatePart::Day) if zone.is_utc() => in_utc(DAY),
        Ok(DatePart::Day) => on_calendar(Some),
        Ok(DatePart::Week) => on_calendar(|date| date.week(Weekday::Mon).checked_first_day()),
        Ok(DatePart::Month) => on_calendar(|date| date.with_day(1)),
        Ok(DatePart::Quarter) => on_calendar(|date| date.with_day(1)?.with_month0(date.month0() / 3 * 3)),
        Ok(DatePart::Year) => on_calendar(|date| date.with_ordinal(1)),
        _ => exec_err!(
            "{} is not one of year, quarter, month, week, day, hour, minute, second, millisecond and microsecond",
            excerpt(unit)
        ),
    }
}

/// Returns the instant at which the current minute or hour began on the zone's clock. `length` is that of the unit.
fn truncate_on_wall_clock(length: i64, time: i64, zone: &Zone) -> i64 {
    let local = zone.local(time);
    let elapsed = local.rem_euclid(length);
    let clocks_changed = zone.local(time - elapsed) != local - elapsed;
    if clocks_changed { zone.reaching(local - elapsed) } else { time - elapsed }
}
