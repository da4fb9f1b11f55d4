//! Classifies one value of a string column by what it could be read as, given the right declaration or option.
//!
//! This is more lenient than type inference, which takes only what cannot be misread.

use weir_planner::Type;
use weir_values::{TimeFormat, parse_timestamp};

use crate::format::infer::ObservedType;
use crate::format::numbers::NumberStyle;

/// What a value could be read as.
pub(crate) enum ValueClass {
    /// A number that inference recognises.
    Number(ObservedType),
    /// A number with a Unicode minus sign or spaces between thousands, which only a declared column reads.
    Typeset(ObservedType),
    /// A number, if `decimal:` names one of these decimal marks.
    Separated(Vec<&'static str>),
    /// Digits that are meant as text, such as `007`.
    Code,
    /// A date or a timestamp that inference recognises.
    Time,
    /// A date or a timestamp that is read only if the column is declared with this type.
    DeclaredTime(String),
    /// Any other text.
    Word,
}

impl ValueClass {
    pub(crate) fn of(text: &str, numbers: NumberStyle) -> ValueClass {
        let bytes = text.as_bytes();
        if !bytes.iter().any(u8::is_ascii_digit) {
            return ValueClass::Word;
        }
        let number = |style: NumberStyle| style.to_plain(bytes).ok().and_then(|plain| ObservedType::of_number(&plain));
        if let Some(observed) = number(numbers) {
            return if observed.ty() == Type::String { ValueClass::Code } else { ValueClass::Number(observed) };
        }
        // Four groups between points are an IP address.
        let is_address = text.matches('.').count() == 3 && !text.contains(',');
        let styles = [(".", NumberStyle::Point), (",", NumberStyle::Comma)].into_iter();
        let marks: Vec<&str> = styles.filter(|(_, style)| number(*style).is_some()).map(|(mark, _)| mark).collect();
        if !marks.is_empty() && !is_address {
            return ValueClass::Separated(marks);
        }
        if text.parse::<f64>().is_ok() {
            return ValueClass::Code;
        }
        if numbers != NumberStyle::Plain
            && let Some(observed) =
                numbers.typeset_to_plain(bytes).ok().and_then(|plain| ObservedType::of_number(&plain))
        {
            return ValueClass::Typeset(observed);
        }
        if matches!(ObservedType::of_text(bytes), ObservedType::Date | ObservedType::Timestamp) {
            return ValueClass::Time;
        }
        if parse_timestamp(bytes, &TimeFormat::default()).is_ok() {
            return ValueClass::DeclaredTime(if text.contains([':', 'T']) { "timestamp" } else { "date" }.to_string());
        }
        day_month_declaration(text).map_or(ValueClass::Word, ValueClass::DeclaredTime)
    }

    pub(crate) fn is_number(&self) -> bool {
        matches!(self, ValueClass::Number(_) | ValueClass::Typeset(_) | ValueClass::Separated(_))
    }

    pub(crate) fn is_time(&self) -> bool {
        matches!(self, ValueClass::Time | ValueClass::DeclaredTime(_))
    }
}

/// The declaration that reads a date such as `03/04/2026`. The day is taken to come first, unless it cannot.
fn day_month_declaration(text: &str) -> Option<String> {
    let (date, time) = text.split_once(' ').unwrap_or((text, ""));
    let mark = date.chars().find(|character| matches!(character, '/' | '.' | '-'))?;
    let parts: Vec<u16> = date.split(mark).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (first, second, year) = match parts[..] {
        [first, second, 1000..=9999] => (first, second, "%Y"),
        [first, second, 0..=99] if date.len() == 8 => (first, second, "%y"),
        _ => return None,
    };
    let pattern = match (first, second) {
        (1..=31, 1..=12) => format!("%d{mark}%m{mark}{year}"),
        (1..=12, 13..=31) => format!("%m{mark}%d{mark}{year}"),
        _ => return None,
    };
    let seconds = if time.matches(':').count() > 1 { ":%S" } else { "" };
    Some(match time {
        "" => format!("date(format: \"{pattern}\")"),
        _ if time.ends_with(['M', 'm']) => format!("timestamp(format: \"{pattern} %I:%M{seconds} %p\")"),
        _ => format!("timestamp(format: \"{pattern} %H:%M{seconds}\")"),
    })
}
