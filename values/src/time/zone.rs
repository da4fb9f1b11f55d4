//! Time zones, which convert between instants and local times.
//!
//! Every instant has one local time. When the clocks change, a local time may occur twice or never. One that occurs
//! twice always stands for the earlier instant.

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveDateTime, Offset, TimeZone};

use super::{DAY, SECOND, TIME_RANGE};

/// The zone in the Arrow type of every timestamp column. The `timezone` setting does not change it: functions and
/// windows apply that setting themselves.
pub const UTC: &str = "+00:00";

/// A time zone with its rules for summer time, or a fixed offset from UTC.
#[derive(Clone, Debug)]
pub struct Zone {
    name: String,
    rules: Tz,
    is_utc: bool,
    /// Whether a column names this zone with `tz:`, as opposed to following the `timezone` setting.
    is_declared: bool,
}

impl Default for Zone {
    fn default() -> Self {
        Zone::named("UTC").expect("UTC is a zone")
    }
}

impl Zone {
    /// Looks up a zone by its IANA name, or by an offset such as `+08:00`.
    pub fn named(name: &str) -> Option<Zone> {
        let name = if name == "UTC" { UTC } else { name };
        Some(Zone { name: name.to_string(), rules: name.parse().ok()?, is_utc: name == UTC, is_declared: false })
    }

    /// Marks the zone as one that a column names with `tz:`.
    #[doc(hidden)]
    pub fn declared(self) -> Zone {
        Zone { is_declared: true, ..self }
    }

    /// Whether a column names this zone with `tz:`, as opposed to following the `timezone` setting.
    #[doc(hidden)]
    pub fn is_declared(&self) -> bool {
        self.is_declared
    }

    /// Returns the name by which the zone was looked up, except that `UTC` is `+00:00`.
    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn is_utc(&self) -> bool {
        self.is_utc
    }

    /// Returns the local time at `instant`.
    pub fn local(&self, instant: i64) -> i64 {
        let offset = self.rules.offset_from_utc_datetime(&to_chrono(instant));
        instant + i64::from(offset.fix().local_minus_utc()) * SECOND
    }

    /// Returns the first instant at which the wall clock shows `local`, or `None` if the clocks skipped that time.
    #[inline]
    pub fn instant(&self, local: i64) -> Option<i64> {
        if self.is_utc {
            return Some(local);
        }
        let offset = self.rules.offset_from_local_datetime(&to_chrono(local)).earliest()?;
        Some(local - i64::from(offset.fix().local_minus_utc()) * SECOND)
    }

    /// Returns the first instant at which the wall clock shows `local` or a later time.
    pub fn reaching(&self, local: i64) -> i64 {
        self.instant(local).unwrap_or_else(|| self.end_of_gap(local))
    }

    /// Finds the instant at which the clocks skipped `local`, by a binary search over seconds. Clocks always change on
    /// a whole second, but not always on a whole minute.
    fn end_of_gap(&self, local: i64) -> i64 {
        // The search covers a day on each side. No zone is a day away from UTC, and none has changed its clocks twice
        // in two days.
        let mut before = (local - DAY).div_euclid(SECOND);
        let mut after = (local + DAY).div_euclid(SECOND);
        while after - before > 1 {
            let middle = before.midpoint(after);
            if self.local(middle * SECOND) < local { before = middle } else { after = middle }
        }
        after * SECOND
    }
}

/// Converts microseconds since 1970 to chrono's type. A value far outside `TIME_RANGE` is clamped to one that chrono
/// can hold.
fn to_chrono(micros: i64) -> NaiveDateTime {
    let clamped = micros.clamp(TIME_RANGE.start() * 4, TIME_RANGE.end() * 4);
    DateTime::from_timestamp_micros(clamped).unwrap_or_default().naive_utc()
}
