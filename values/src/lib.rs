//! Values as text. Literals, casts and every decoder read them here, so that they all agree.
//!
//! Reading never rounds and never guesses: text that does not fit is a [`Misfit`] that says why.

mod number;
mod suggest;
mod time;
mod types;

pub use number::{POWERS_OF_TEN, parse_bool, parse_decimal, parse_float, parse_int, write_decimal};
pub use suggest::as_strftime;
pub use time::parse_timestamp_as;
pub use time::{
    DAY, TIME_RANGE, TimeFormat, Zone, duration_text, parse_date, parse_timestamp, write_date, write_timestamp,
};
pub use types::{Column, Field, MAX_PRECISION, Type, UTC};

/// Why some text is not a value of the wanted type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    Syntax,
    Fraction,
    OutOfRange,
    Comma,
    NoUnit,
    DayOrMonth,
    Format,
    ShortYear,
    NoSuchLocalTime,
}

impl Misfit {
    pub fn describe(self, text: &str, wanted: &crate::Type) -> String {
        let (whole, text) = (text, excerpt(text));
        match self {
            Misfit::Syntax if matches!(wanted, crate::Type::Timestamp | crate::Type::Date) => {
                format!("{text} is not a {wanted}; for another spelling, declare it with `format: \"…\"`")
            }
            Misfit::Syntax => format!("{text} is not of type {wanted}"),
            Misfit::Fraction => format!("{text} has more decimal places than {wanted} holds, and nothing is rounded"),
            Misfit::OutOfRange => format!("{text} overflows {wanted}"),
            Misfit::Comma => format!(
                "{text} is not of type {wanted}: its separators are ambiguous; set `decimal: \",\"` or `decimal: \".\"` \
                 on the source to name the decimal mark"
            ),
            Misfit::NoUnit => format!("{text} is a number with no unit; declare `timestamp(unit: s|ms|us|ns)`"),
            Misfit::DayOrMonth => {
                let declared = |first: &str, second: &str| {
                    let pattern = suggest::pattern_for(whole.trim(), first, second)?;
                    let ty = if pattern.contains("%M") { &crate::Type::Timestamp } else { wanted };
                    Some(format!("`{ty}(format: \"{pattern}\")`"))
                };
                match (declared("%d", "%m"), declared("%m", "%d")) {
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

/// Users' text for a message: quoted, short and free of control characters.
pub fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let cut = text.char_indices().nth(SHOWN).map_or(text.len(), |(at, _)| at);
    format!("{:?}{}", &text[..cut], if cut < text.len() { "…" } else { "" })
}
