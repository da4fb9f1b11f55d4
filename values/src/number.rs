//! Parses numbers and booleans from text, and writes decimals as text.
//!
//! A decimal is held as an unscaled integer, which is its value times 10^scale. Ints and decimals are parsed exactly or
//! not at all. These functions run once for each value that is read, so the usual short numbers take a path that does
//! not allocate.

use crate::Misfit;

/// The element at index `n` is 10^`n`, up to the largest power that an `i128` holds.
pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut i = 1;
    while i < powers.len() {
        powers[i] = powers[i - 1] * 10;
        i += 1;
    }
    powers
};

/// A number with this many digits cannot overflow an `i64`.
const MAX_FAST_DIGITS: usize = 18;

/// Accepts `true`, `yes` and `1`, or `false`, `no` and `0`, in any case.
pub fn parse_bool(text: &[u8]) -> Result<bool, Misfit> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    if is_one_of(["true", "yes", "1"]) {
        Ok(true)
    } else if is_one_of(["false", "no", "0"]) {
        Ok(false)
    } else {
        Err(Misfit::Syntax)
    }
}

/// Parses the nearest float. `inf` is accepted, but a number that overflows to infinity is out of range.
pub fn parse_float(text: &[u8]) -> Result<f64, Misfit> {
    let value: f64 = fast_float2::parse(text).map_err(|_| syntax_error(text))?;
    if value.is_infinite() && text.last().is_some_and(u8::is_ascii_digit) { Err(Misfit::OutOfRange) } else { Ok(value) }
}

/// Parses an int. Any notation of a whole number is accepted, such as `7.0` or `1e3`.
#[inline]
pub fn parse_int(text: &[u8]) -> Result<i64, Misfit> {
    parse_decimal(text, 19, 0)?.try_into().map_err(|_| Misfit::OutOfRange)
}

/// Parses a decimal of at most `precision` digits, and returns its value times 10^`scale`.
///
/// The text may have an exponent, and may have more than `scale` decimal places if the extra ones are zeros.
#[inline]
pub fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Result<i128, Misfit> {
    let (negative, digits) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    let unscaled = match parse_short_decimal(digits, scale.into()) {
        Some(unscaled) => unscaled,
        None => parse_any_decimal(digits, scale.into())?,
    };
    if unscaled >= POWERS_OF_TEN[usize::from(precision)] {
        return Err(Misfit::OutOfRange);
    }
    Ok(if negative { -unscaled } else { unscaled })
}

/// The fast path, for a few digits with an optional point and no sign. `None` means that the slow path must decide.
#[inline]
fn parse_short_decimal(digits: &[u8], scale: usize) -> Option<i128> {
    if digits.len() > MAX_FAST_DIGITS || scale > MAX_FAST_DIGITS || !digits.first()?.is_ascii_digit() {
        return None;
    }

    let mut value = 0u64;
    // This stays at `usize::MAX` if there is no decimal point.
    let mut point_index = usize::MAX;
    for (at, &byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + u64::from(digit),
            _ if byte == b'.' && point_index == usize::MAX => point_index = at,
            _ => return None,
        }
    }
    let fraction_digits = (digits.len() - 1).saturating_sub(point_index);
    let multiplier = POWERS_OF_TEN[scale.checked_sub(fraction_digits)?] as u64;
    Some((u128::from(value) * u128::from(multiplier)) as i128)
}

/// The slow path, for any number without a sign. It also works out why a text is refused.
#[cold]
fn parse_any_decimal(text: &[u8], scale: i64) -> Result<i128, Misfit> {
    let number = std::str::from_utf8(text).map_err(|_| Misfit::Syntax)?;
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(syntax_error(text));
    }
    let exponent: i32 = exponent.parse().map_err(|_| Misfit::Syntax)?;

    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Ok(0);
    }
    // The result is `significant` times 10^`shift`. A negative shift would drop a digit that is not zero.
    let shift = scale + i64::from(exponent) - fraction.len() as i64 + (digits.len() - significant.len()) as i64;
    let shift = usize::try_from(shift).map_err(|_| Misfit::Fraction)?;
    let value = significant.parse::<i128>().ok().zip(POWERS_OF_TEN.get(shift));
    value.and_then(|(value, power)| value.checked_mul(*power)).ok_or(Misfit::OutOfRange)
}

/// Chooses the error for text that is not a number. If it looks like a number with a comma, the error says so.
fn syntax_error(text: &[u8]) -> Misfit {
    let numeric = text.iter().all(|byte| byte.is_ascii_digit() || b"+-,.".contains(byte));
    if numeric && text.contains(&b',') { Misfit::Comma } else { Misfit::Syntax }
}

/// Appends `unscaled` / 10^`scale` to `out`, with exactly `scale` decimal places.
pub fn write_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    // A `u64` is faster to format than a `u128`.
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale.into()));
    if unscaled < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_or_refused() {
        for (text, want) in [
            ("1.5", Ok(150)),
            ("-.5", Ok(-50)),
            ("1.500", Ok(150)),
            ("+7.", Ok(700)),
            ("15e-1", Ok(150)),
            ("0e99", Ok(0)),
            ("1.005", Err(Misfit::Fraction)),
            ("10000000000", Err(Misfit::OutOfRange)),
            ("1e999", Err(Misfit::OutOfRange)),
            ("1,234", Err(Misfit::Comma)),
            ("1.2.3", Err(Misfit::Syntax)),
            ("-", Err(Misfit::Syntax)),
            ("", Err(Misfit::Syntax)),
        ] {
            assert_eq!(parse_decimal(text.as_bytes(), 12, 2), want, "{text}");
        }
    }

    #[test]
    fn ints_reach_both_ends_and_no_further() {
        assert_eq!(parse_int(b"-9223372036854775808"), Ok(i64::MIN));
        assert_eq!(parse_int(b"9223372036854775808"), Err(Misfit::OutOfRange));
        assert_eq!(parse_int(b"1.9"), Err(Misfit::Fraction));
    }

    #[test]
    fn written_decimals_read_back() {
        for unscaled in [0, 5, -5, 100, -12345, POWERS_OF_TEN[38] - 1] {
            for scale in [0, 2, 38] {
                let mut text = Vec::new();
                write_decimal(unscaled, scale, &mut text);
                assert_eq!(parse_decimal(&text, 38, scale), Ok(unscaled));
            }
        }
    }
}
