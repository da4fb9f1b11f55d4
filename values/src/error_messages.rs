//! Says in words why some text is not a value of its type, and what to declare if that would help.

use crate::{Misfit, Type, pattern_hints};

impl Misfit {
    /// Returns the message that says why `text` is not a value of type `wanted`, and what to declare if that would
    /// help.
    pub fn describe(self, text: &str, wanted: &Type) -> String {
        let whole = text;
        let text = excerpt(whole);
        match self {
            Misfit::Syntax if matches!(wanted, Type::Timestamp | Type::Date) => {
                format!("{text} is not a {wanted}; for another spelling, declare it with `format: \"…\"`")
            }
            Misfit::Syntax => format!("{text} is not of type {wanted}"),
            Misfit::Fraction => format!("{text} has more decimal places than {wanted} holds, and nothing is rounded"),
            Misfit::OutOfRange => format!("{text} overflows {wanted}"),
            Misfit::Comma => format!(
                "{text} is not of type {wanted}: its separators are ambiguous; set `decimal: \",\"` or \
                 `decimal: \".\"` on the source to name the decimal mark"
            ),
            Misfit::NoUnit => format!("{text} is a number with no unit; declare `timestamp(unit: s|ms|us|ns)`"),
            Misfit::DayOrMonth => {
                // This gives the declaration that would parse the text if it starts with these two fields.
                let declaration = |first: &str, second: &str| {
                    let pattern = pattern_hints::pattern_for(whole.trim(), first, second)?;
                    let ty = if pattern.contains("%M") { &Type::Timestamp } else { wanted };
                    Some(format!("`{ty}(format: \"{pattern}\")`"))
                };
                match (declaration("%d", "%m"), declaration("%m", "%d")) {
                    (Some(day), Some(month)) => {
                        format!("{text} may start with the day or the month; declare {day} or {month}")
                    }
                    (Some(day), None) => format!("{text} seems to start with the day; declare {day}"),
                    (None, Some(month)) => format!("{text} seems to start with the month; declare {month}"),
                    (None, None) => Misfit::Syntax.describe(whole, wanted),
                }
            }
            Misfit::ShortYear => format!("{text} has too short a year for `%Y`; for two digits, put `%y` in `format:`"),
            Misfit::Format => format!("{text} does not match the column's `format:`"),
            Misfit::NoSuchLocalTime => format!("{text} does not exist in the time zone: the clocks skipped it"),
        }
    }
}

/// Prepares a user's text for a message: it is quoted, cut short, and has its control characters escaped.
pub fn excerpt(text: &str) -> String {
    const MAX_SHOWN_CHARS: usize = 60;
    let cut = text.char_indices().nth(MAX_SHOWN_CHARS).map_or(text.len(), |(at, _)| at);
    format!("{:?}{}", &text[..cut], if cut < text.len() { "…" } else { "" })
}
