//! Dates, timestamps and durations.
//!
//! An *instant* is a number of microseconds since the start of 1970 in UTC. A *local time* is what a zone's wall clock
//! shows, as microseconds since the start of 1970 on that clock. A date is a number of days since 1970.

pub(crate) mod parse;
pub(crate) mod write;
pub(crate) mod zone;

use std::ops::RangeInclusive;

/// One second in microseconds.
const SECOND: i64 = 1_000_000;
/// One day of 24 hours in microseconds.
pub const DAY: i64 = 86_400 * SECOND;
/// The instants that a timestamp may hold: the years 0000 to 9999, which RFC 3339 can write.
pub const TIME_RANGE: RangeInclusive<i64> = -719_528 * DAY..=2_932_897 * DAY - 1;
