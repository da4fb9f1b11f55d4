//! Spells the dates and times of Kafka Connect and Debezium as JSON strings.
//!
//! PostgreSQL's `infinity` and `-infinity` become the last and the first time that the language has. They are the same
//! instants in every zone, since a zone's offset would take them out of range.

use weir_planner::{Field, Type};
use weir_values::{DAY, TIME_RANGE, write_date, write_timestamp};

use super::parse;
use crate::format::Outcome;

/// The counts that PostgreSQL's JDBC driver gives for `infinity` and `-infinity`. Debezium passes them on in any unit.
const INFINITE_COUNTS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];
/// The days that Debezium gives for them. Both are negative, because they have overflowed.
const INFINITE_DAYS: [i32; 2] = [-2_147_472_692, -2_147_472_691];
/// How those counts and days start once they are ISO text, and the words themselves.
const INFINITE_TEXTS: [[&str; 4]; 2] = [
    ["infinity\"", "+294247-01-10T", "+292278994-08-16T", "-5877611-06-21"],
    ["-infinity\"", "-290308-12-21T", "-292275055-05-16T", "-5877611-06-22"],
];

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

#[derive(Clone, Copy)]
pub enum Infinity {
    Future,
    Past,
}

impl Infinity {
    /// In the order of the constants above.
    const BOTH: [Infinity; 2] = [Infinity::Future, Infinity::Past];

    /// `json` is a string.
    pub fn of_text(json: &[u8]) -> Option<Infinity> {
        let starts_with_any = |starts: &[&str; 4]| starts.iter().any(|start| json[1..].starts_with(start.as_bytes()));
        INFINITE_TEXTS.iter().position(starts_with_any).map(|place| Infinity::BOTH[place])
    }

    /// `unit` is None if nothing says what the count is of.
    pub fn of_count(count: i64, unit: Option<Unit>) -> Option<Infinity> {
        let is_spelt_by =
            |infinite: &i64| count == *infinite || (unit == Some(Unit::Millis) && count == infinite / 1000);
        let is_infinite = matches!(count, i64::MIN | i64::MAX) || INFINITE_COUNTS.iter().any(is_spelt_by);
        is_infinite.then_some(if count > 0 { Infinity::Future } else { Infinity::Past })
    }

    fn of_days(days: i32) -> Option<Infinity> {
        INFINITE_DAYS.iter().position(|infinite| *infinite == days).map(|place| Infinity::BOTH[place])
    }

    /// Writes the nearest value that `field` can hold.
    pub fn write(self, field: &Field, out: &mut Vec<u8>) {
        let (word, micros) = match self {
            Infinity::Future => ("infinity", *TIME_RANGE.end()),
            Infinity::Past => ("-infinity", *TIME_RANGE.start()),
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

/// `json` counts the days since 1970.
pub fn write_days(json: &[u8], field: &Field, out: &mut Vec<u8>) -> Outcome<()> {
    let days = parse(json, "a number of days")?;
    if let Some(infinity) = Infinity::of_days(days) {
        infinity.write(field, out);
        return Ok(());
    }
    out.push(b'"');
    write_date(days, out);
    out.push(b'"');
    Ok(())
}

/// `json` counts from 1970. A time that `is_local` gets no zone, and so is read on the wall clock of its column.
pub fn write_count(json: &[u8], unit: Unit, is_local: bool, field: &Field, out: &mut Vec<u8>) -> Outcome<()> {
    let count: i64 = parse(json, "a whole number")?;
    if let Some(infinity) = Infinity::of_count(count, Some(unit)) {
        infinity.write(field, out);
        return Ok(());
    }
    let micros = match unit {
        Unit::Millis => count.saturating_mul(1000),
        Unit::Micros => count,
        Unit::Nanos => count.div_euclid(1000),
    };
    if !TIME_RANGE.contains(&micros) {
        return Err(format!("{count} lies outside the years 0000 to 9999"));
    }
    out.push(b'"');
    write_timestamp(micros, out);
    out.pop_if(|zone| is_local && *zone == b'Z');
    out.push(b'"');
    Ok(())
}

/// `json` is a string with the wall clock of a column that has no zone, to which Debezium has added a `Z`.
pub fn write_without_zone(json: &[u8], out: &mut Vec<u8>) {
    match json.strip_suffix(b"Z\"") {
        Some(local) => {
            out.extend_from_slice(local);
            out.push(b'"');
        }
        None => out.extend_from_slice(json),
    }
}
