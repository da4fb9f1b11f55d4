//! The reasons why text cannot be parsed as a value.
//!
//! A [`Misfit`] is a plain code, so that a parser can fail without allocating. The message is built only when it is
//! needed.

/// Why some text is not a value of the wanted type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    /// The text is in no form that the type accepts.
    Syntax,
    /// The number has more decimal places than the type holds.
    Fraction,
    /// The value is too large or too small for the type.
    OutOfRange,
    /// The number contains a comma, which could be a decimal mark or a thousands separator.
    Comma,
    /// A timestamp is given as a number, and its column declares no unit.
    NoUnit,
    /// A date starts with a number that could be the day or the month, as in `01/02/2026`.
    DayOrMonth,
    /// The text does not match the declared strftime pattern.
    Format,
    /// The pattern has `%Y`, and the year has fewer than four digits.
    ShortYear,
    /// The clocks of the time zone skipped this local time, as they do when summer time starts.
    NoSuchLocalTime,
}
