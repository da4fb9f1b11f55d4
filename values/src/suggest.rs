//! strftime patterns to offer in a hint, made from what the user has.

use super::{TimeFormat, parse_timestamp};

/// No date with a time and an offset is longer.
const LONGEST_TIME: usize = 60;
const CLOCKS: [&str; 8] = ["", "%H:%M", "%H:%M:%S", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p", "%H.%M", "%H.%M.%S"];

/// The fields of Java's, SQL's and spreadsheets' patterns. Each stands before those that it starts with.
const FIELDS: [(&str, &str); 16] = [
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

/// The pattern that reads `text`, such as `01.03.2026 10:30`, if it starts with the fields `first` and `second`.
pub fn pattern_for(text: &str, first: &str, second: &str) -> Option<String> {
    if text.len() > LONGEST_TIME {
        return None;
    }
    let is_digit = |c: char| c.is_ascii_digit();
    let mark = text.chars().find(|c| !is_digit(*c))?;
    let from_year = text.splitn(3, mark).nth(2)?;
    let after_year = from_year.trim_start_matches(is_digit);
    let year = if from_year.len() - after_year.len() == 2 { "%y" } else { "%Y" };
    let gap: String = after_year.chars().take_while(|c| " ,.:-_T".contains(*c)).collect();
    let date = format!("{first}{mark}{second}{mark}{year}{gap}");
    let mut patterns = CLOCKS.iter().flat_map(|clock| ["", "%#z"].map(|offset| format!("{date}{clock}{offset}")));
    patterns.find(|pattern| {
        let format = TimeFormat { pattern: Some(pattern.clone()), ..TimeFormat::default() };
        parse_timestamp(text.as_bytes(), &format).is_ok()
    })
}

/// `%Y-%m-%d` for `yyyy-MM-dd`. None if it has a letter of no known field.
pub fn as_strftime(pattern: &str) -> Option<String> {
    let lower = pattern.to_ascii_lowercase();
    let (mut rest, mut out, mut previous) = (lower.as_str(), String::new(), "");
    while let Some(c) = rest.chars().next() {
        if let Some(&(theirs, ours)) = FIELDS.iter().find(|(theirs, _)| rest.starts_with(*theirs)) {
            rest = &rest[theirs.len()..];
            // Its case does not tell whether `mm` is the month or the minute, since conventions differ.
            previous = if ours == "%m" && (previous == "%H" || rest.starts_with(":ss")) { "%M" } else { ours };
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
