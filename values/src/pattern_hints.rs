//! Works out strftime patterns to suggest in a hint, either from a date that the user has or from a pattern in another
//! notation.
//!
//! The results only appear in messages. No value is ever parsed by a guessed pattern.

use crate::{TimeFormat, parse_timestamp};

/// A longer text cannot be a date with a time and an offset, so no pattern is tried on it.
const MAX_TIMESTAMP_BYTES: usize = 60;
/// The patterns that are tried for what follows the date.
const TIME_OF_DAY_PATTERNS: [&str; 8] =
    ["", "%H:%M", "%H:%M:%S", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p", "%H.%M", "%H.%M.%S"];

/// The fields of Java's, SQL's and spreadsheets' patterns in lower case, each with its strftime specifier. The first
/// match wins, so a field comes before any field that is a prefix of it.
const FOREIGN_FIELDS: [(&str, &str); 16] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("mmmm", "%B"),
    ("month", "%B"),
    ("mmm", "%b"),
    ("mon", "%b"),
    ("mm", "%m"),
    ("dd", "%d"),
    ("eeee", "%A"),
    ("eee", "%a"),
    ("hh24", "%H"),
    ("hh", "%H"),
    ("mi", "%M"),
    ("sss", "%3f"),
    ("ss", "%S"),
    ("'t'", "T"),
];

/// Finds a pattern that parses `text`, such as `01.03.2026 10:30`, on the assumption that it starts with the specifiers
/// `first` and `second` and then has the year.
pub(crate) fn pattern_for(text: &str, first: &str, second: &str) -> Option<String> {
    if text.len() > MAX_TIMESTAMP_BYTES {
        return None;
    }

    let is_digit = |c: char| c.is_ascii_digit();
    let separator = text.chars().find(|c| !is_digit(*c))?;
    let from_year = text.splitn(3, separator).nth(2)?;
    let after_year = from_year.trim_start_matches(is_digit);
    let year = if from_year.len() - after_year.len() == 2 { "%y" } else { "%Y" };
    let gap: String = after_year.chars().take_while(|c| " ,.:-_T".contains(*c)).collect();
    let date = format!("{first}{separator}{second}{separator}{year}{gap}");

    let mut patterns =
        TIME_OF_DAY_PATTERNS.iter().flat_map(|time| ["", "%#z"].map(|offset| format!("{date}{time}{offset}")));
    patterns.find(|pattern| {
        let format = TimeFormat { pattern: Some(pattern.clone()), ..TimeFormat::default() };
        parse_timestamp(text.as_bytes(), &format).is_ok()
    })
}

/// Translates a pattern such as `yyyy-MM-dd` to strftime's `%Y-%m-%d`. Returns `None` if the pattern has no field, or
/// has a letter or digit that belongs to no known field.
pub fn as_strftime(pattern: &str) -> Option<String> {
    let lower = pattern.to_ascii_lowercase();
    let mut rest = lower.as_str();
    let mut out = String::new();
    let mut previous = "";
    while let Some(c) = rest.chars().next() {
        if let Some(&(foreign, specifier)) = FOREIGN_FIELDS.iter().find(|(foreign, _)| rest.starts_with(*foreign)) {
            rest = &rest[foreign.len()..];
            // Notations disagree on whether `mm` or `MM` is the month. It is taken for the minute if it follows the
            // hour or comes before the seconds.
            previous =
                if specifier == "%m" && (previous == "%H" || rest.starts_with(":ss")) { "%M" } else { specifier };
            out.push_str(previous);
        } else if c.is_ascii_alphanumeric() && c != 't' {
            return None;
        } else {
            rest = &rest[c.len_utf8()..];
            out.push(c.to_ascii_uppercase());
        }
    }
    out.contains('%').then_some(out)
}
