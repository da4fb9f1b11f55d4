//! Writes dates, timestamps and durations as text.
//!
//! Timestamps are always written in UTC, whatever the `timezone` setting is.

use std::io::Write;

use chrono::{Datelike, NaiveDate};

use super::{DAY, SECOND};
use crate::POWERS_OF_TEN;

/// Appends the last `width` digits of `value`, with leading zeros.
fn write_padded(value: u32, width: usize, out: &mut Vec<u8>) {
    out.extend((0..width).rev().map(|exponent| b'0' + (value / POWERS_OF_TEN[exponent] as u32 % 10) as u8));
}

/// Appends the date that is `days` after 1 January 1970, as `YYYY-MM-DD`. A year outside 0000 to 9999 is written with a
/// sign.
pub fn write_date(days: i32, out: &mut Vec<u8>) {
    let date = NaiveDate::from_epoch_days(days).unwrap_or(if days < 0 { NaiveDate::MIN } else { NaiveDate::MAX });
    if !(0..=9999).contains(&date.year()) {
        let _ = write!(out, "{date}");
        return;
    }
    write_padded(date.year() as u32, 4, out);
    for part in [date.month(), date.day()] {
        out.push(b'-');
        write_padded(part, 2, out);
    }
}

/// Appends `instant` in the form of RFC 3339, in UTC, with 0, 3 or 6 decimal places.
pub fn write_timestamp(instant: i64, out: &mut Vec<u8>) {
    write_date(instant.div_euclid(DAY) as i32, out);
    let seconds = (instant.rem_euclid(DAY) / SECOND) as u32;
    let micros = instant.rem_euclid(SECOND) as u32;
    for (separator, part) in [(b'T', seconds / 3600), (b':', seconds / 60 % 60), (b':', seconds % 60)] {
        out.push(separator);
        write_padded(part, 2, out);
    }
    if micros > 0 {
        out.push(b'.');
        if micros.is_multiple_of(1000) { write_padded(micros / 1000, 3, out) } else { write_padded(micros, 6, out) }
    }
    out.push(b'Z');
}

/// Returns a duration as a flow would write it, in the largest unit that divides it. Zero is `0s`.
pub fn duration_text(micros: i64) -> String {
    let units = [("d", DAY), ("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1000)];
    let fits = |(_, unit): &(&str, i64)| micros % unit == 0 && (micros != 0 || *unit == SECOND);
    let (name, unit) = units.into_iter().find(fits).unwrap_or(("us", 1));
    format!("{}{name}", micros / unit)
}
