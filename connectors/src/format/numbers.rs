//! Numbers as people write them: with a comma for the decimal mark, or with their thousands set apart.

use weir_exec::column::Builder;
use weir_planner::Field;
use weir_values::Misfit;

#[derive(Clone, Copy, PartialEq)]
pub enum NumberStyle {
    /// `1234.5`
    Plain,
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
    /// What semicolons between cells suggest: `1,5` and `1.5` are both clear, and `1.234` is not.
    LikelyComma,
}

impl NumberStyle {
    /// Pushes the value of any type that `text` spells.
    #[inline(always)]
    pub fn push(self, text: &[u8], field: &Field, builder: &mut Builder) -> Result<(), Misfit> {
        if self == NumberStyle::Plain || !field.ty.is_number() {
            return builder.push_parsed(text, &field.time);
        }
        self.push_number(text, field, builder)
    }

    fn push_number(self, text: &[u8], field: &Field, builder: &mut Builder) -> Result<(), Misfit> {
        let is_typeset = text.iter().any(|byte| !byte.is_ascii_graphic());
        let plain = if is_typeset { self.plain_of_typeset(text)? } else { self.plain(text)? };
        builder.push_parsed(&plain, &field.time)
    }

    /// Some locales write a true minus sign, or a space between thousands.
    pub fn plain_of_typeset(self, text: &[u8]) -> Result<Vec<u8>, Misfit> {
        const SPACES: [char; 3] = [' ', '\u{A0}', '\u{202F}'];
        let text = String::from_utf8_lossy(text).replace('\u{2212}', "-");
        let (style, separator) = if self == NumberStyle::Point { (self, ",") } else { (NumberStyle::Comma, ".") };
        match (text.contains(SPACES), text.contains(separator)) {
            (false, _) => self.plain(text.as_bytes()),
            (true, false) => style.plain(text.replace(SPACES, separator).as_bytes()),
            (true, true) => Err(Misfit::Syntax),
        }
    }

    /// `text` in the plain style.
    pub fn plain(self, text: &[u8]) -> Result<Vec<u8>, Misfit> {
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
        if let [_, places @ ..] = fraction {
            plain.push(b'.');
            plain.extend_from_slice(places);
        }
        Ok(plain)
    }
}

fn is_in_thousands(whole: &[u8], separator: u8) -> bool {
    let digits = whole.strip_prefix(b"-").or(whole.strip_prefix(b"+")).unwrap_or(whole);
    digits.split(|byte| *byte == separator).enumerate().all(|(place, group)| {
        let fits = if place == 0 { (1..=3).contains(&group.len()) && group[0] != b'0' } else { group.len() == 3 };
        fits && group.iter().all(u8::is_ascii_digit)
    })
}
