//! Parses timestamps and dates from text.
//!
//! A column that declares a strftime pattern is parsed by that pattern. Otherwise the usual form of ISO 8601 takes a
//! fast path, and a list of other unambiguous forms is tried with chrono. Text that could mean two different dates is
//! refused, and so is a number whose unit is not declared.

use chrono::NaiveTime;
use chrono::format::{Item, Numeric, Parsed, StrftimeItems};

use super::{DAY, SECOND, TIME_RANGE};
use crate::{Misfit, POWERS_OF_TEN, Zone, parse_decimal};

/// The length of `2026-01-02T03:04`.
const MINUTE_BYTES: usize = 16;

/// How the text of a timestamp or date column is parsed.
#[derive(Clone, Debug, Default)]
pub struct TimeFormat {
    /// The zone of text that has no offset of its own.
    pub zone: Zone,
    /// The unit of a time that is given as a number, as the power of ten that converts it to nanoseconds: 9 for
    /// seconds, 6 for milliseconds, and so on.
    pub unit_places: Option<u8>,
    /// The strftime pattern that the column declares with `format:`.
    pub pattern: Option<String>,
}

/// Parses a timestamp, and returns it in microseconds since 1970. Digits finer than a microsecond are dropped.
#[inline]
pub fn parse_timestamp(text: &[u8], format: &TimeFormat) -> Result<i64, Misfit> {
    let reading = match parse_iso(text).filter(|_| format.pattern.is_none()) {
        Some(reading) => reading,
        None => parse_other_form(text, format)?,
    };
    instant_of(reading, &format.zone)
}

/// Parses one timestamp after another, in the usual form of ISO 8601 alone. A stream has many rows in each minute, so it
/// remembers the last minute that it has read.
#[doc(hidden)]
pub struct TimestampReader<'a> {
    format: &'a TimeFormat,
    /// The text of the last minute, and its local time in microseconds since 1970.
    minute: Option<([u8; MINUTE_BYTES], i64)>,
}

impl<'a> TimestampReader<'a> {
    #[inline]
    pub fn new(format: &'a TimeFormat) -> Self {
        TimestampReader { format, minute: None }
    }

    /// Gives what [`parse_timestamp`] would, or `None` if that must decide.
    #[inline(always)]
    pub fn read(&mut self, text: &[u8]) -> Option<i64> {
        let (head, rest) = text.split_first_chunk().filter(|_| self.format.pattern.is_none())?;
        let minute = match self.minute {
            Some((known, minute)) if known == *head => minute,
            _ => self.minute.insert((*head, parse_iso_minute(head)?)).1,
        };
        instant_of(parse_iso_seconds(minute, rest)?, &self.format.zone).ok()
    }
}

/// Parses a timestamp by a strftime pattern. Text without an offset is a local time in `zone`.
pub fn parse_timestamp_as(text: &str, pattern: &str, zone: &Zone) -> Result<i64, Misfit> {
    instant_of(parse_by_pattern(text, pattern)?, zone)
}

/// Converts a reading to an instant by its own offset, or by `zone` if it has none.
#[inline(always)]
fn instant_of(ClockReading { local, offset }: ClockReading, zone: &Zone) -> Result<i64, Misfit> {
    let instant = match offset {
        Some(offset) => local - offset,
        None => zone.instant(local).ok_or(Misfit::NoSuchLocalTime)?,
    };
    if TIME_RANGE.contains(&instant) { Ok(instant) } else { Err(Misfit::OutOfRange) }
}

/// Parses a date, and returns it in days since 1970. A time of day is refused unless it is midnight.
pub fn parse_date(text: &[u8], format: &TimeFormat) -> Result<i32, Misfit> {
    let reading = match parse_iso(text).filter(|_| format.pattern.is_none()) {
        Some(reading) => Ok(reading),
        None => parse_other_form(text, format),
    };
    match reading {
        Ok(ClockReading { local, .. }) if !TIME_RANGE.contains(&local) => Err(Misfit::OutOfRange),
        Ok(ClockReading { local, .. }) if local % DAY == 0 => Ok((local / DAY) as i32),
        Ok(_) | Err(Misfit::NoUnit) => Err(Misfit::Syntax),
        Err(misfit) => Err(misfit),
    }
}

/// A time as the text gives it, before any zone is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
struct ClockReading {
    /// The local time, in microseconds since 1970.
    local: i64,
    /// How many microseconds the clock is ahead of UTC, if the text says so.
    offset: Option<i64>,
}

impl ClockReading {
    #[inline(always)]
    fn in_utc(local: i64) -> Self {
        ClockReading { local, offset: Some(0) }
    }
}

/// Checks eight bytes of text against `template`, in which `0` stands for any digit, using arithmetic on one word. If
/// they match, returns for each byte the two-digit number that starts there.
#[inline(always)]
fn digit_pairs(word: u64, template: &[u8; 8]) -> Option<[u32; 8]> {
    // If the text matches, each digit becomes its value and each separator becomes zero.
    let digits = word ^ u64::from_le_bytes(*template);
    // Adding this sets the top bit of any byte that is above 9 where a digit belongs, or above 0 elsewhere.
    let to_overflow = u64::from_le_bytes(template.map(|byte| if byte == b'0' { 0x7F - 9 } else { 0x7F }));
    let fits = (digits | digits.wrapping_add(to_overflow)) & 0x8080_8080_8080_8080 == 0;
    fits.then(|| (digits * 10 + (digits >> 8)).to_le_bytes().map(u32::from))
}

/// Returns the days since 1970, if there is such a date. Calling chrono for this took half of the time to parse a
/// timestamp.
#[inline(always)]
fn epoch_days(year: u32, month: u32, day: u32) -> Option<i64> {
    const DAYS_BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let days_before =
        |month: u32| Some(DAYS_BEFORE_MONTH.get(month.checked_sub(1)? as usize)? + u32::from(is_leap && month > 2));
    let ordinal = days_before(month)? + day.checked_sub(1)?;
    let earlier_leap_days = year.div_ceil(4) - year.div_ceil(100) + year.div_ceil(400);
    if ordinal >= days_before(month + 1)? {
        return None;
    }
    let days_since_year_zero = year * 365 + earlier_leap_days + ordinal;
    Some(i64::from(days_since_year_zero) + TIME_RANGE.start() / DAY)
}

/// The fast path, for `2026-01-02T03:04:05[.678][Z|+08:00]`, which is the form of nearly all real data. `None` means
/// that the slow path must decide.
#[inline(always)]
fn parse_iso(text: &[u8]) -> Option<ClockReading> {
    let (head, rest) = text.split_first_chunk()?;
    parse_iso_seconds(parse_iso_minute(head)?, rest)
}

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

/// Parses the fast path's form up to its minute, and returns that in microseconds since 1970.
#[inline(always)]
fn parse_iso_minute(text: &[u8; MINUTE_BYTES]) -> Option<i64> {
    let [first, second] = [0, 1].map(|index| u64::from_le_bytes(text.as_chunks::<8>().0[index]));
    let date = digit_pairs(first, b"0000-00-")?;
    let time = digit_pairs(second, if text[10] == b' ' { b"00 00:00" } else { b"00T00:00" })?;
    let days = epoch_days(date[0] * 100 + date[2], date[5], time[0])?;
    let (hour, minute) = (time[3], time[6]);
    (hour < 24 && minute < 60).then(|| days * DAY + i64::from(hour * 60 + minute) * 60 * SECOND)
}

/// Parses what follows the `minute` in the fast path's form.
#[inline(always)]
fn parse_iso_seconds(minute: i64, text: &[u8]) -> Option<ClockReading> {
    let [b':', tens, ones, rest @ ..] = text else { return None };
    let mut rest = rest;
    let mut local = minute + i64::from(two_digits(*tens, *ones).filter(|second| *second < 60)?) * SECOND;

    // A fraction of exactly three digits has a branch of its own, which needs no search for the fraction's end.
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
        [] => Some(ClockReading { local, offset: None }),
        [b'Z'] => Some(ClockReading::in_utc(local)),
        [sign @ (b'+' | b'-'), h0, h1, b':', m0, m1] => {
            let hours = two_digits(h0, h1).filter(|hours| *hours < 24)?;
            let minutes = two_digits(m0, m1).filter(|minutes| *minutes < 60)?;
            let offset = i64::from(hours * 60 + minutes) * 60 * SECOND;
            Some(ClockReading { local, offset: Some(if sign == b'-' { -offset } else { offset }) })
        }
        _ => None,
    }
}

/// The forms of a date that need no declaration. Each starts with the year or names the month, so it has one meaning.
const DATE_PATTERNS: [&str; 11] = [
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
/// The forms of the time of day that may follow such a date, in the order in which they are tried.
const TIME_PATTERNS: [&str; 6] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H%M%S%.f", ""];

/// The slow path, for a number in the declared unit, text in the declared pattern, or one of the built-in forms.
fn parse_other_form(bytes: &[u8], format: &TimeFormat) -> Result<ClockReading, Misfit> {
    if let Some(places) = format.unit_places {
        match parse_decimal(bytes, 38, places) {
            Ok(nanos) => {
                let micros = nanos.div_euclid(1000).try_into().map_err(|_| Misfit::OutOfRange)?;
                return Ok(ClockReading::in_utc(micros));
            }
            Err(misfit @ (Misfit::Fraction | Misfit::OutOfRange)) => return Err(misfit),
            Err(_) => {}
        }
    }

    let text = std::str::from_utf8(bytes).map_err(|_| Misfit::Syntax)?;
    if let Some(pattern) = &format.pattern {
        return parse_by_pattern(text, pattern);
    }
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(Misfit::NoUnit);
    }
    let digits = leading_digits(text);
    if matches!(digits, 1 | 2) && matches!(bytes.get(digits..digits + 2), Some([b'/' | b'.' | b'-', b'0'..=b'9'])) {
        return Err(Misfit::DayOrMonth);
    }
    DATE_PATTERNS.iter().find_map(|date_pattern| parse_built_in_form(text, date_pattern)).ok_or(Misfit::Syntax)
}

/// Parses a date in `date_pattern`, which may be followed by a time of day and then by an offset.
fn parse_built_in_form(text: &str, date_pattern: &str) -> Option<ClockReading> {
    let (date, rest) = parse_prefix(Parsed::new(), text, date_pattern)?;
    // A year below 100 is taken to lack its century, unless the text starts with all four of its digits.
    let has_whole_year = date.year() >= Some(100) || leading_digits(text) == 4;
    if !has_whole_year {
        return None;
    }

    let rest = rest.trim_start_matches(['T', 't', ' ', ',']);
    TIME_PATTERNS.iter().find_map(|time_pattern| {
        let (parsed, zone) = parse_prefix(date.clone(), rest, time_pattern)?;
        match zone.trim_start() {
            "" => to_clock_reading(&parsed),
            "UTC" | "GMT" => Some(ClockReading::in_utc(to_clock_reading(&parsed)?.local)),
            offset => {
                let (parsed, _) = parse_prefix(parsed, offset, "%#z").filter(|(_, rest)| rest.is_empty())?;
                to_clock_reading(&parsed)
            }
        }
    })
}

/// Parses the whole of `text` by a strftime pattern that the user gave.
fn parse_by_pattern(text: &str, pattern: &str) -> Result<ClockReading, Misfit> {
    // chrono would read `261112` as 2 January 2611.
    if pattern.starts_with("%Y%m%d") && leading_digits(text) == 6 {
        return Err(Misfit::ShortYear);
    }
    let (parsed, _) =
        parse_prefix(Parsed::new(), text, pattern).filter(|(_, rest)| rest.is_empty()).ok_or(Misfit::Format)?;
    if parsed.year().or(parsed.isoyear()).is_some_and(|year| year < 1000) && has_short_year(text, pattern) {
        return Err(Misfit::ShortYear);
    }
    to_clock_reading(&parsed).ok_or(Misfit::Format)
}

/// Whether the text has fewer than four digits where the pattern has `%Y`. chrono would take them for a year of the
/// first millennium.
fn has_short_year(mut text: &str, pattern: &str) -> bool {
    for item in StrftimeItems::new(pattern) {
        if matches!(item, Item::Numeric(Numeric::Year | Numeric::IsoYear, _)) {
            return leading_digits(text.trim_start().trim_start_matches(['+', '-'])) < 4;
        }
        text = chrono::format::parse_and_remainder(&mut Parsed::new(), text, std::iter::once(item)).unwrap_or(text);
    }
    false
}

/// Counts the digits at the start of `text`.
fn leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// Parses the start of `text` by `pattern`. Returns `parsed` with the new fields added, and the text that is left.
fn parse_prefix<'a>(mut parsed: Parsed, text: &'a str, pattern: &str) -> Option<(Parsed, &'a str)> {
    let rest = chrono::format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
    Some((parsed, rest))
}

/// Combines the fields that chrono has parsed. A missing minute is zero, and a missing hour makes the time midnight.
fn to_clock_reading(parsed: &Parsed) -> Option<ClockReading> {
    if let Some(seconds) = parsed.timestamp() {
        let fraction = i64::from(parsed.nanosecond().unwrap_or(0) / 1000);
        return Some(ClockReading::in_utc(seconds.checked_mul(SECOND)?.checked_add(fraction)?));
    }
    let mut parsed = parsed.clone();
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let time = if parsed.hour_mod_12().is_some() { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
    let local = parsed.to_naive_date().ok()?.and_time(time).and_utc().timestamp_micros();
    Some(ClockReading { local, offset: parsed.offset().map(|seconds| i64::from(seconds) * SECOND) })
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

    use super::*;
    use crate::write_timestamp;

    fn read(text: &str, format: &TimeFormat) -> Result<String, Misfit> {
        let mut out = Vec::new();
        write_timestamp(parse_timestamp(text.as_bytes(), format)?, &mut out);
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn usual_forms_agree() {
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
    fn the_fast_path_agrees_with_chrono() {
        for year in [0, 1, 4, 100, 400, 1900, 1969, 1970, 2000, 2024, 2026, 2100, 9999] {
            for (month, day) in (0..14).flat_map(|month| (0..33).map(move |day| (month, day))) {
                let text = format!("{year:04}-{month:02}-{day:02}T00:00:01.250");
                let want = NaiveDate::from_ymd_opt(year, month, day).map(|date| i64::from(date.to_epoch_days()));
                let want = want.map(|days| ClockReading { local: days * DAY + 1_250_000, offset: None });
                assert_eq!(parse_iso(text.as_bytes()), want, "{text}");
            }
        }
        assert_eq!(parse_iso(b"2026-01-02T03:0::05"), None);
    }
}
