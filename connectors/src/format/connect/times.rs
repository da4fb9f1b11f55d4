//! Rewrites the dates and times of Kafka Connect and Debezium as JSON strings.
//!
//! PostgreSQL's `infinity` and `-infinity` become the last and the first time that the language has. They are the same
//! instants in every zone, since a zone's offset would take them out of range.

use weir_planner::{Field, Type};
use weir_values::{DAY, TIME_RANGE, write_date, write_timestamp};

use super::parse;
use crate::format::DecodeResult;

/// The counts that PostgreSQL's JDBC driver gives for `infinity` and `-infinity`. Debezium passes them on in any unit.
const INFINITE_COUNTS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];
/// The day numbers that Debezium gives for `infinity` and `-infinity`. Both are negative, because they have overflowed.
const INFINITE_DAYS: [i32; 2] = [-2_147_472_692, -2_147_472_691];
/// How `infinity` and `-infinity` start as strings, after the opening quote: as the word itself, or as one of the
/// counts and days above in ISO form.
const INFINITE_TEXTS: [[&str; 4]; 2] = [
    ["infinity\"", "+294247-01-10T", "+292278994-08-16T", "-5877611-06-21"],
    ["-infinity\"", "-290308-12-21T", "-292275055-05-16T", "-5877611-06-22"],
];

/// The unit of a count of time since 1970.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EpochUnit {
    Millis,
    Micros,
    Nanos,
}

/// PostgreSQL's `infinity` or `-infinity`.
#[derive(Clone, Copy)]
pub(crate) enum InfiniteTime {
    Future,
    Past,
}

impl InfiniteTime {
    /// The variants in the order of the `INFINITE_` constants.
    const BOTH: [InfiniteTime; 2] = [InfiniteTime::Future, InfiniteTime::Past];

    /// Recognises an infinite time in `json`, which is a string with its quotes.
    pub(crate) fn of_text(json: &[u8]) -> Option<InfiniteTime> {
        let starts_with_any = |starts: &[&str; 4]| starts.iter().any(|start| json[1..].starts_with(start.as_bytes()));
        INFINITE_TEXTS.iter().position(starts_with_any).map(|index| InfiniteTime::BOTH[index])
    }

    /// Recognises an infinite time in a count since 1970. `unit` is None if the count's unit is not known.
    pub(crate) fn of_count(count: i64, unit: Option<EpochUnit>) -> Option<InfiniteTime> {
        let matches_count =
            |infinite: &i64| count == *infinite || (unit == Some(EpochUnit::Millis) && count == infinite / 1000);
        let is_infinite = matches!(count, i64::MIN | i64::MAX) || INFINITE_COUNTS.iter().any(matches_count);
        is_infinite.then_some(if count > 0 { InfiniteTime::Future } else { InfiniteTime::Past })
    }

    fn of_days(days: i32) -> Option<InfiniteTime> {
        INFINITE_DAYS.iter().position(|infinite| *infinite == days).map(|index| InfiniteTime::BOTH[index])
    }

    /// Writes the nearest value that `field` can hold.
    pub(crate) fn write(self, field: &Field, out: &mut Vec<u8>) {
        let (word, micros) = match self {
            InfiniteTime::Future => ("infinity", *TIME_RANGE.end()),
            InfiniteTime::Past => ("-infinity", *TIME_RANGE.start()),
        };
        out.push(b'"');
        match field.ty {
            Type::String => out.extend_from_slice(word.as_bytes()),
            Type::Date => write_date(micros.div_euclid(DAY) as i32, out),
            _ => write_timestamp(micros, out),
        }
        out.push(b'"');
    }
}

/// Writes the date for `json`, a number of days since 1970.
pub(crate) fn write_days(json: &[u8], field: &Field, out: &mut Vec<u8>) -> DecodeResult<()> {
    let days = parse(json, "a number of days")?;
    if let Some(infinity) = InfiniteTime::of_days(days) {
        infinity.write(field, out);
        return Ok(());
    }
    out.push(b'"');
    write_date(days, out);
    out.push(b'"');
    Ok(())
}

/// What a count of time since 1970 stands for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TimeBasis {
    /// An instant. It is written with a `Z`.
    Utc,
    /// A local time. It is written with no zone, and so is read in the zone of its column.
    WallClock,
}

/// Writes the timestamp for `json`, a count of `unit` since 1970.
pub(crate) fn write_epoch_count(
    json: &[u8],
    unit: EpochUnit,
    basis: TimeBasis,
    field: &Field,
    out: &mut Vec<u8>,
) -> DecodeResult<()> {
    let count: i64 = parse(json, "a whole number")?;
    if let Some(infinity) = InfiniteTime::of_count(count, Some(unit)) {
        infinity.write(field, out);
        return Ok(());
    }
    let micros = match unit {
        EpochUnit::Millis => count.saturating_mul(1000),
        EpochUnit::Micros => count,
        EpochUnit::Nanos => count.div_euclid(1000),
    };
    if !TIME_RANGE.contains(&micros) {
        return Err(format!("{count} lies outside the years 0000 to 9999"));
    }
    out.push(b'"');
    write_timestamp(micros, out);
    out.pop_if(|zone| basis == TimeBasis::WallClock && *zone == b'Z');
    out.push(b'"');
    Ok(())
}

/// Copies the string `json` without the `Z` that Debezium adds to the local time of a column that has no zone.
pub(crate) fn write_without_zone(json: &[u8], out: &mut Vec<u8>) {
    match json.strip_suffix(b"Z\"") {
        Some(local) => {
            out.extend_from_slice(local);
            out.push(b'"');
        }
        None => out.extend_from_slice(json),
    }
}
