//! Reads the values of literals: numbers, durations, sizes and quoted strings.
//!
//! Only floats are rounded. Any other literal that cannot be held exactly is an error.

use crate::ast::Literal;
use crate::{Diagnostic, Span, mistyped_characters};

/// Each unit of duration, with its length in microseconds.
const DURATION_UNITS: [(&str, i128); 6] =
    [("us", 1), ("ms", 1_000), ("s", 1_000_000), ("m", 60_000_000), ("h", 3_600_000_000), ("d", 86_400_000_000)];
/// Each unit of size, with its number of bytes.
const SIZE_UNITS: [(&str, i128); 9] = [
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("KB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
];
/// A thousand years in microseconds. With this limit, the sum of a time and a few durations is far from overflowing.
const MAX_DURATION: i128 = 365_250 * 86_400_000_000;
/// The precision of the widest decimal type.
const MAX_DIGITS: usize = 38;

/// The number `unscaled` / 10^`scale`.
struct ExactNumber {
    unscaled: i128,
    scale: u8,
}

/// Reads a duration such as `250ms`, `5s`, `10m`, `1h` or `7d`, and returns it in microseconds.
fn parse_duration(text: &str) -> Option<i64> {
    parse_quantity(text, &DURATION_UNITS).filter(|micros| *micros <= MAX_DURATION).map(|micros| micros as i64)
}

/// Reads a size such as `512MiB` or `2GiB`, and returns it in bytes.
fn parse_size(text: &str) -> Option<u64> {
    parse_quantity(text, &SIZE_UNITS)?.try_into().ok()
}

/// Reads a number that is followed by one of `units`, and multiplies the two. The product must be a whole number.
fn parse_quantity(text: &str, units: &[(&str, i128)]) -> Option<i128> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let ExactNumber { unscaled, scale } = parse_exact_number(number)?;
    let (_, multiplier) = units.iter().find(|(name, _)| *name == unit)?;
    let scaled = unscaled.checked_mul(*multiplier)?;
    let divisor = 10i128.pow(scale.into());
    (scaled % divisor == 0).then_some(scaled / divisor)
}

/// Reads digits with an optional decimal point. Returns `None` for other text, or if there are too many digits.
fn parse_exact_number(number: &str) -> Option<ExactNumber> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let all = format!("{whole}{fraction}");
    let fits = all.trim_start_matches('0').len() <= MAX_DIGITS && fraction.len() <= MAX_DIGITS;
    if !fits || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(ExactNumber { unscaled: all.parse().ok()?, scale: fraction.len() as u8 })
}

/// Reads a token that starts with a digit. Without letters it is an integer or a decimal. With an exponent it is a
/// float, and with a unit it is a duration or a size.
pub(crate) fn number(text: &str, span: Span) -> Result<Literal, Diagnostic> {
    if let Some(error) =
        text.char_indices().find_map(|(at, c)| mistyped_characters::mistyped_character_error(c, span.start + at))
    {
        return Err(error);
    }

    let plain = text.replace('_', "");
    let literal = if !plain.contains(char::is_alphabetic) {
        parse_exact_number(&plain).map(|ExactNumber { unscaled, scale }| {
            if scale == 0 { Literal::Integer(unscaled) } else { Literal::Decimal { unscaled, scale } }
        })
    } else {
        let float = plain.parse().ok().filter(|x: &f64| x.is_finite()).map(Literal::Float);
        float.or(parse_duration(&plain).map(Literal::Duration)).or(parse_size(&plain).map(Literal::Size))
    };
    literal.ok_or_else(|| {
        span.error(
            format!("`{text}` is not a number, duration or size that weir can hold"),
            "numbers have up to 38 digits; durations look like 250ms 5s 10m 1h 7d, and sizes like 512MiB 2GiB",
        )
    })
}

/// Reads a string that still has its quotes. Double quotes allow JSON's escape sequences, and single quotes have none.
pub(crate) fn string(quoted: &str, span: Span) -> Result<String, Diagnostic> {
    let inner = &quoted[1..quoted.len() - 1];
    if !quoted.starts_with('"') {
        return Ok(inner.to_string());
    }
    // A flow's string may contain a bare tab, which JSON does not allow.
    serde_json::from_str(&quoted.replace('\t', "\\t")).map_err(|_| {
        span.error(
            "this string has an unknown escape or a control character",
            r#"the escapes are \n \r \t \" \\ and \uXXXX; write patterns and Windows paths in '…', which has none"#,
        )
    })
}
