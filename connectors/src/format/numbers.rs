//! Reads numbers in local styles: with a comma for the decimal mark, or with separators between thousands.
//!
//! Such a number is rewritten in the plain style and then parsed as usual. One that could mean two values is an error.

use weir_exec::column::Builder;
use weir_planner::Field;
use weir_values::Misfit;

/// The decimal mark and the thousands separator of a source's numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NumberStyle {
    /// `1234.5`
    Plain,
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
    /// The style assumed when semicolons separate the cells. `1,5` and `1.5` are both accepted, and `1.234` is
    /// ambiguous.
    LikelyComma,
}

impl NumberStyle {
    /// Parses `text` as the field's type, whatever that is, and pushes the value. The style only affects numbers.
    #[inline(always)]
    pub(crate) fn push(self, text: &[u8], field: &Field, builder: &mut Builder) -> Result<(), Misfit> {
        if self == NumberStyle::Plain || !field.ty.is_number() {
            return builder.push_parsed(text, &field.time);
        }
        self.push_number(text, field, builder)
    }

    fn push_number(self, text: &[u8], field: &Field, builder: &mut Builder) -> Result<(), Misfit> {
        let is_typeset = text.iter().any(|byte| !byte.is_ascii_graphic());
        let plain = if is_typeset { self.typeset_to_plain(text)? } else { self.to_plain(text)? };
        builder.push_parsed(&plain, &field.time)
    }

    /// Like `to_plain`, but it also accepts a Unicode minus sign and spaces between thousands, as some locales write
    /// them.
    pub(crate) fn typeset_to_plain(self, text: &[u8]) -> Result<Vec<u8>, Misfit> {
        const SPACES: [char; 3] = [' ', '\u{A0}', '\u{202F}'];
        let text = String::from_utf8_lossy(text).replace('\u{2212}', "-");
        let (style, separator) = if self == NumberStyle::Point { (self, ",") } else { (NumberStyle::Comma, ".") };
        match (text.contains(SPACES), text.contains(separator)) {
            (false, _) => self.to_plain(text.as_bytes()),
            (true, false) => style.to_plain(text.replace(SPACES, separator).as_bytes()),
            (true, true) => Err(Misfit::Syntax),
        }
    }

    /// Rewrites `text` in the plain style. It checks only the separators, so the result need not be a number.
    pub(crate) fn to_plain(self, text: &[u8]) -> Result<Vec<u8>, Misfit> {
        let (mark, separator) = match self {
            NumberStyle::Plain => return Ok(text.to_vec()),
            NumberStyle::Point => (b'.', b','),
            NumberStyle::Comma | NumberStyle::LikelyComma => (b',', b'.'),
        };
        let (whole, fraction) = text.split_at(text.iter().position(|byte| *byte == mark).unwrap_or(text.len()));
        if whole.contains(&separator) {
            let may_be_point = self == NumberStyle::LikelyComma && fraction.is_empty();
            match (is_in_thousands(whole, separator), may_be_point) {
                (true, false) => {}
                (true, true) => return Err(Misfit::Comma),
                (false, true) => return Ok(text.to_vec()),
                (false, false) => return Err(Misfit::Syntax),
            }
        }
        let mut plain = Vec::with_capacity(text.len());
        plain.extend(whole.iter().filter(|byte| **byte != separator));
        if let [_, decimals @ ..] = fraction {
            plain.push(b'.');
            plain.extend_from_slice(decimals);
        }
        Ok(plain)
    }
}

/// Whether `separator` divides the digits of `whole` into groups of three, after a first group of one to three that has
/// no leading zero.
fn is_in_thousands(whole: &[u8], separator: u8) -> bool {
    let digits = whole.strip_prefix(b"-").or(whole.strip_prefix(b"+")).unwrap_or(whole);
    digits.split(|byte| *byte == separator).enumerate().all(|(index, group)| {
        let fits = if index == 0 { (1..=3).contains(&group.len()) && group[0] != b'0' } else { group.len() == 3 };
        fits && group.iter().all(u8::is_ascii_digit)
    })
}
