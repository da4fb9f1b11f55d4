//! Dates, instants and durations as text, and time zones. Instants are microseconds since 1970.

use std::io::Write;
use std::ops::RangeInclusive;

use arrow::array::timezone::Tz;
use chrono::format::{Item, Numeric, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone};

use super::{Misfit, POWERS_OF_TEN, parse_decimal};

const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The years 0000 to 9999, which RFC 3339 can write.
pub const TIME_RANGE: RangeInclusive<i64> = -719_528 * DAY..=2_932_897 * DAY - 1;

#[derive(Clone, Debug)]
pub struct Zone {
    name: String,
    rules: Tz,
    is_utc: bool,
    /// Whether a column names it with `tz:`, and does not just follow the `timezone` setting.
    is_declared: bool,
}

impl Default for Zone {
    fn default() -> Self {
        Zone::named("UTC").expect("UTC is a zone")
    }
}

impl Zone {
    /// An IANA name, or an offset such as `+08:00`.
    pub fn named(name: &str) -> Option<Zone> {
        let name = if name == "UTC" { crate::UTC } else { name };
        Some(Zone { name: name.to_string(), rules: name.parse().ok()?, is_utc: name == crate::UTC, is_declared: false })
    }

    pub fn declared(self) -> Zone {
        Zone { is_declared: true, ..self }
    }

    pub fn is_declared(&self) -> bool {
        self.is_declared
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn is_utc(&self) -> bool {
        self.is_utc
    }

    /// The wall clock at `instant`, as microseconds since 1970 on that clock.
    pub fn local(&self, instant: i64) -> i64 {
        instant + i64::from(self.rules.offset_from_utc_datetime(&naive(instant)).fix().local_minus_utc()) * SECOND
    }

    /// The first instant at which the wall clock shows `local`; None if the clocks skipped it.
    #[inline]
    pub fn instant(&self, local: i64) -> Option<i64> {
        if self.is_utc {
            return Some(local);
        }
        let offset = self.rules.offset_from_local_datetime(&naive(local)).earliest()?;
        Some(local - i64::from(offset.fix().local_minus_utc()) * SECOND)
    }

    /// The first instant at which the wall clock shows `local` or later.
    pub fn reaching(&self, local: i64) -> i64 {
        self.instant(local).unwrap_or_else(|| self.end_of_gap(local))
    }

    /// The instant at which the clocks skipped `local`. That is always on a whole second, but not on a whole minute.
    fn end_of_gap(&self, local: i64) -> i64 {
        // No zone is a day away from UTC, and none has changed its clocks twice in two days.
        let mut before = (local - DAY).div_euclid(SECOND);
        let mut after = (local + DAY).div_euclid(SECOND);
        while after - before > 1 {
            let middle = before.midpoint(after);
            if self.local(middle * SECOND) < local { before = middle } else { after = middle }
        }
        after * SECOND
    }
}

fn naive(micros: i64) -> NaiveDateTime {
    let clamped = micros.clamp(TIME_RANGE.start() * 4, TIME_RANGE.end() * 4);
    DateTime::from_timestamp_micros(clamped).unwrap_or_default().naive_utc()
}

/// How a timestamp or date column is spelt.
#[derive(Clone, Debug, Default)]
pub struct TimeFormat {
    /// For text with no offset.
    pub zone: Zone,
    /// For numbers: the decimal places that make the unit nanoseconds.
    pub unit_places: Option<u8>,
    pub pattern: Option<String>,
}

#[inline]
pub fn parse_timestamp(text: &[u8], format: &TimeFormat) -> Result<i64, Misfit> {
    let reading = match iso(text).filter(|_| format.pattern.is_none()) {
        Some(reading) => reading,
        None => other_spelling(text, format)?,
    };
    instant_of(reading, &format.zone)
}

/// Reads `text` by a strftime pattern. It is on the clock of `zone` unless it has an offset.
pub fn parse_timestamp_as(text: &str, pattern: &str, zone: &Zone) -> Result<i64, Misfit> {
    instant_of(as_declared(text, pattern)?, zone)
}

#[inline(always)]
fn instant_of((local, offset): Reading, zone: &Zone) -> Result<i64, Misfit> {
    let instant = match offset {
        Some(offset) => local - offset,
        None => zone.instant(local).ok_or(Misfit::NoSuchLocalTime)?,
    };
    if TIME_RANGE.contains(&instant) { Ok(instant) } else { Err(Misfit::OutOfRange) }
}

/// Days since 1970. A time of day is refused unless it is midnight.
pub fn parse_date(text: &[u8], format: &TimeFormat) -> Result<i32, Misfit> {
    let reading = iso(text).filter(|_| format.pattern.is_none()).map_or_else(|| other_spelling(text, format), Ok);
    match reading {
        Ok((local, _)) if !TIME_RANGE.contains(&local) => Err(Misfit::OutOfRange),
        Ok((local, _)) if local % DAY == 0 => Ok((local / DAY) as i32),
        Ok(_) | Err(Misfit::NoUnit) => Err(Misfit::Syntax),
        Err(misfit) => Err(misfit),
    }
}

/// The wall clock, and its offset from UTC if the text gives one.
type Reading = (i64, Option<i64>);

/// For each byte of `word`, the two-digit number that starts there. In `shape`, `0` stands for any digit.
#[inline(always)]
fn digit_pairs(word: u64, shape: &[u8; 8]) -> Option<[u32; 8]> {
    let digits = word ^ u64::from_le_bytes(*shape);
    let to_overflow = u64::from_le_bytes(shape.map(|byte| if byte == b'0' { 0x7F - 9 } else { 0x7F }));
    let fits = (digits | digits.wrapping_add(to_overflow)) & 0x8080_8080_8080_8080 == 0;
    fits.then(|| (digits * 10 + (digits >> 8)).to_le_bytes().map(u32::from))
}

/// Days since 1970, if there is such a date. Asking chrono took half of the time to read a timestamp.
#[inline(always)]
fn epoch_days(year: u32, month: u32, day: u32) -> Option<i64> {
    const BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let before = |month: u32| Some(BEFORE_MONTH.get(month.checked_sub(1)? as usize)? + u32::from(is_leap && month > 2));
    let ordinal = before(month)? + day.checked_sub(1)?;
    let earlier_leap_days = year.div_ceil(4) - year.div_ceil(100) + year.div_ceil(400);
    (ordinal < before(month + 1)?)
        .then(|| i64::from(year * 365 + earlier_leap_days + ordinal) + TIME_RANGE.start() / DAY)
}

/// `2026-01-02T03:04:05[.678][Z|+08:00]`, which is nearly all real data.
#[inline(always)]
fn iso(text: &[u8]) -> Option<Reading> {
    let (head, mut rest) = text.split_first_chunk::<19>()?;
    let word = |at: usize| head[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let two = |tens: u8, ones: u8| {
        let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
        (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
    };
    let (date, time) = (digit_pairs(word(0), b"0000-00-")?, digit_pairs(word(11), b"00:00:00")?);
    let days = epoch_days(date[0] * 100 + date[2], date[5], two(head[8], head[9])?)?;
    let (hour, minute, second) = (time[0], time[3], time[6]);
    if !matches!(head[10], b'T' | b' ') || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let mut local = days * DAY + i64::from((hour * 60 + minute) * 60 + second) * SECOND;
    if let [b'.', a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', ref zone @ ..] = *rest
        && matches!(zone, [] | [b'Z'])
    {
        local += [a, b, c].iter().fold(0, |millis, digit| millis * 10 + i64::from(digit - b'0')) * 1000;
        rest = zone;
    } else if let [b'.' | b',', fraction @ ..] = rest {
        let length = fraction.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(fraction.len());
        let kept = &fraction[..length.min(6)];
        let value = kept.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
        local += value * POWERS_OF_TEN[6 - kept.len()] as i64;
        rest = &fraction[length..];
    }
    match *rest {
        [] => Some((local, None)),
        [b'Z'] => Some((local, Some(0))),
        [sign @ (b'+' | b'-'), h0, h1, b':', m0, m1] => {
            let offset =
                i64::from(two(h0, h1).filter(|h| *h < 24)? * 60 + two(m0, m1).filter(|m| *m < 60)?) * 60 * SECOND;
            Some((local, Some(if sign == b'-' { -offset } else { offset })))
        }
        _ => None,
    }
}

const DATES: [&str; 11] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d/%B/%Y:",
    "%B %d, %Y",
    "%B %d %Y",
    "%a, %d %B %Y",
    "%Y%m%dT",
];
const TIMES: [&str; 6] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H%M%S%.f", ""];

fn other_spelling(bytes: &[u8], format: &TimeFormat) -> Result<Reading, Misfit> {
    if let Some(places) = format.unit_places {
        match parse_decimal(bytes, 38, places) {
            Ok(nanos) => return Ok((nanos.div_euclid(1000).try_into().map_err(|_| Misfit::OutOfRange)?, Some(0))),
            Err(misfit @ (Misfit::Fraction | Misfit::OutOfRange)) => return Err(misfit),
            Err(_) => {}
        }
    }
    let text = std::str::from_utf8(bytes).map_err(|_| Misfit::Syntax)?;
    if let Some(pattern) = &format.pattern {
        return as_declared(text, pattern);
    }
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(Misfit::NoUnit);
    }
    let first_number = leading_digits(text);
    if let (1 | 2, Some([b'/' | b'.' | b'-', b'0'..=b'9'])) = (first_number, bytes.get(first_number..first_number + 2))
    {
        return Err(Misfit::DayOrMonth);
    }
    // A year below 100 is taken for one that lacks its century, unless all four of its digits start the text.
    let has_whole_year = |day: &Parsed| day.year() >= Some(100) || first_number == 4;
    let spelt = |date: &&str| {
        let (day, rest) = with_pattern(Parsed::new(), text, date).filter(|(day, _)| has_whole_year(day))?;
        let rest = rest.trim_start_matches(['T', 't', ' ', ',']);
        TIMES.iter().find_map(|time| {
            let (parsed, zone) = with_pattern(day.clone(), rest, time)?;
            match zone.trim_start() {
                "" => reading(&parsed),
                "UTC" | "GMT" => reading(&parsed).map(|(local, _)| (local, Some(0))),
                zone => reading(&with_pattern(parsed, zone, "%#z").filter(|(_, rest)| rest.is_empty())?.0),
            }
        })
    };
    DATES.iter().find_map(spelt).ok_or(Misfit::Syntax)
}

fn as_declared(text: &str, pattern: &str) -> Result<Reading, Misfit> {
    // chrono would read `261112` as 2 January 2611.
    if pattern.starts_with("%Y%m%d") && leading_digits(text) == 6 {
        return Err(Misfit::ShortYear);
    }
    let (parsed, _) =
        with_pattern(Parsed::new(), text, pattern).filter(|(_, rest)| rest.is_empty()).ok_or(Misfit::Format)?;
    if parsed.year().or(parsed.isoyear()).is_some_and(|year| year < 1000) && has_short_year(text, pattern) {
        return Err(Misfit::ShortYear);
    }
    reading(&parsed).ok_or(Misfit::Format)
}

/// Whether `%Y` meets fewer than four digits, which chrono takes as a year of the first millennium.
fn has_short_year(mut text: &str, pattern: &str) -> bool {
    for item in StrftimeItems::new(pattern) {
        if matches!(item, Item::Numeric(Numeric::Year | Numeric::IsoYear, _)) {
            return leading_digits(text.trim_start().trim_start_matches(['+', '-'])) < 4;
        }
        text = chrono::format::parse_and_remainder(&mut Parsed::new(), text, std::iter::once(item)).unwrap_or(text);
    }
    false
}

fn leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

fn with_pattern<'a>(mut parsed: Parsed, text: &'a str, pattern: &str) -> Option<(Parsed, &'a str)> {
    let rest = chrono::format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
    Some((parsed, rest))
}

fn reading(parsed: &Parsed) -> Option<Reading> {
    if let Some(seconds) = parsed.timestamp() {
        let fraction = i64::from(parsed.nanosecond().unwrap_or(0) / 1000);
        return Some((seconds.checked_mul(SECOND)?.checked_add(fraction)?, Some(0)));
    }
    let mut parsed = parsed.clone();
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let time = if parsed.hour_mod_12().is_some() { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
    let local = parsed.to_naive_date().ok()?.and_time(time).and_utc().timestamp_micros();
    Some((local, parsed.offset().map(|seconds| i64::from(seconds) * SECOND)))
}

fn write_padded(value: u32, width: usize, out: &mut Vec<u8>) {
    out.extend((0..width).rev().map(|place| b'0' + (value / POWERS_OF_TEN[place] as u32 % 10) as u8));
}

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

/// RFC 3339 in UTC, with 0, 3 or 6 decimal places.
pub fn write_timestamp(instant: i64, out: &mut Vec<u8>) {
    write_date(instant.div_euclid(DAY) as i32, out);
    let (seconds, micros) = ((instant.rem_euclid(DAY) / SECOND) as u32, instant.rem_euclid(SECOND) as u32);
    for (mark, part) in [(b'T', seconds / 3600), (b':', seconds / 60 % 60), (b':', seconds % 60)] {
        out.push(mark);
        write_padded(part, 2, out);
    }
    if micros > 0 {
        out.push(b'.');
        if micros.is_multiple_of(1000) { write_padded(micros / 1000, 3, out) } else { write_padded(micros, 6, out) }
    }
    out.push(b'Z');
}

/// As a flow would write it, in the largest unit that fits.
pub fn duration_text(micros: i64) -> String {
    let units = [("d", DAY), ("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1000)];
    let fits = |(_, unit): &(&str, i64)| micros % unit == 0 && (micros != 0 || *unit == SECOND);
    let (name, unit) = units.into_iter().find(fits).unwrap_or(("us", 1));
    format!("{}{name}", micros / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, format: &TimeFormat) -> Result<String, Misfit> {
        let mut out = Vec::new();
        write_timestamp(parse_timestamp(text.as_bytes(), format)?, &mut out);
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn usual_spellings_agree() {
        for text in [
            "2026-01-02T10:30:00Z",
            "2026-01-02 10:30",
            "2026/1/2 10:30:00",
            "2026-01-02 18:30+08:00",
            "2026-01-02T05:30:00.000-0500",
            "2026-01-02 12:30:00+02",
            "2026-01-02 10:30:00 UTC",
            "2 Jan 2026 10:30",
            "January 2, 2026 10:30 AM",
            "Fri, 02 Jan 2026 10:30:00 GMT",
            "02/Jan/2026:10:30:00 +0000",
            "20260102T103000Z",
        ] {
            assert_eq!(read(text, &TimeFormat::default()).as_deref(), Ok("2026-01-02T10:30:00Z"), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        let plain = TimeFormat::default();
        assert_eq!(read("01/02/2026 10:00", &plain), Err(Misfit::DayOrMonth));
        assert_eq!(read("1767225600000", &plain), Err(Misfit::NoUnit));
        assert_eq!(read("2026-02-30T00:00:00", &plain), Err(Misfit::Syntax));
        let new_york = TimeFormat { zone: Zone::named("America/New_York").unwrap(), ..plain };
        assert_eq!(read("2026-03-08 02:30:00", &new_york), Err(Misfit::NoSuchLocalTime));
        assert_eq!(read("2026-11-01 01:30:00", &new_york).as_deref(), Ok("2026-11-01T05:30:00Z"));
    }

    #[test]
    fn units_and_patterns() {
        let seconds = TimeFormat { unit_places: Some(9), ..TimeFormat::default() };
        assert_eq!(read("-0.5", &seconds).as_deref(), Ok("1969-12-31T23:59:59.500Z"));
        assert_eq!(read("1767225600000", &seconds), Err(Misfit::OutOfRange));
        let pattern = TimeFormat { pattern: Some("%d/%m/%Y".into()), ..TimeFormat::default() };
        assert_eq!(read("01/02/2026", &pattern).as_deref(), Ok("2026-02-01T00:00:00Z"));
    }

    #[test]
    fn the_short_cut_for_dates_agrees_with_chrono() {
        for year in [0, 1, 4, 100, 400, 1900, 1969, 1970, 2000, 2024, 2026, 2100, 9999] {
            for (month, day) in (0..14).flat_map(|month| (0..33).map(move |day| (month, day))) {
                let text = format!("{year:04}-{month:02}-{day:02}T00:00:01.250");
                let want = NaiveDate::from_ymd_opt(year, month, day).map(|date| i64::from(date.to_epoch_days()));
                assert_eq!(iso(text.as_bytes()), want.map(|days| (days * DAY + 1_250_000, None)), "{text}");
            }
        }
        assert_eq!(iso(b"2026-01-02T03:0::05"), None);
    }
}
