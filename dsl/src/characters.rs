//! Recognises characters that are not what they seem: invisible ones, and the full-width forms of ASCII.
//!
//! An invisible character is escaped in what weir prints, so that no flow or data can send commands to a terminal.

use std::fmt::{Display, Write};

pub(crate) const BYTE_ORDER_MARK: char = '\u{feff}';

/// Whether a terminal would treat `c` as a command, or show nothing for it.
pub(crate) fn is_invisible(c: char) -> bool {
    let is_direction_mark = matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_direction_mark || matches!(c, '\u{ad}' | '\u{200b}' | '\u{2060}')
}

/// Returns `text` with an escape sequence in place of each invisible character. Line feeds and tabs are kept.
pub fn printable(text: &str) -> String {
    respell(text, |c| (is_invisible(c) && !matches!(c, '\n' | '\t')).then(|| c.escape_default()))
}

/// Returns `text` with each character replaced by what `replacement_for` gives for it. If that is `None`, the character
/// is kept.
pub fn respell<T: Display>(text: &str, replacement_for: impl Fn(char) -> Option<T>) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match replacement_for(c) {
            Some(replacement) => _ = write!(out, "{replacement}"),
            None => out.push(c),
        }
    }
    out
}

/// Returns the ASCII character of which `c` is the full-width form. Any other character is returned unchanged.
pub(crate) fn to_half_width(c: char) -> char {
    if matches!(c, '！'..='～') { char::from((u32::from(c) - 0xfee0) as u8) } else { c }
}
