//! Handles characters that are not what they seem: invisible ones, and the look-alikes of ASCII that input methods and
//! word processors produce.
//!
//! Such a character gets an error that names it, because the user cannot see what is wrong. It is also escaped in what
//! weir prints, so that a flow or its data cannot send commands to a terminal.

use std::fmt::{Display, Write};

use crate::{Diagnostic, Span};

pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// Whether a terminal would treat `c` as a command, or show nothing for it.
pub fn is_invisible(c: char) -> bool {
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
pub fn to_half_width(c: char) -> char {
    if matches!(c, '！'..='～') { char::from((u32::from(c) - 0xfee0) as u8) } else { c }
}

/// Returns an error if `c` is invisible or a look-alike of an ASCII character. `offset` is where `c` starts in the
/// flow.
///
/// Call this only where punctuation or a digit is expected, since names and strings may contain such characters.
pub fn mistyped_character_error(c: char, offset: usize) -> Option<Diagnostic> {
    let span = Span { start: offset, end: offset + c.len_utf8() };
    if is_invisible(c) {
        return Some(span.error(format!("there is an invisible character here, U+{:04X}", u32::from(c)), "delete it"));
    }
    let (kind, plain): (&str, String) = match c {
        '“' | '”' | '„' => ("curly", "\"".into()),
        '‘' | '’' | '‚' => ("curly", "'".into()),
        '«' | '»' => ("typographic", "\"".into()),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => ("typographic", "-".into()),
        '×' => ("typographic", "*".into()),
        '÷' => ("typographic", "/".into()),
        '≤' => ("typographic", "<=".into()),
        '≥' => ("typographic", ">=".into()),
        '≠' => ("typographic", "!=".into()),
        '⇒' => ("typographic", "=>".into()),
        '「' | '」' | '『' | '』' => ("full-width", "\"".into()),
        '。' => ("full-width", ".".into()),
        '、' => ("full-width", ",".into()),
        '【' => ("full-width", "[".into()),
        '】' => ("full-width", "]".into()),
        '《' => ("full-width", "<".into()),
        '》' => ("full-width", ">".into()),
        '￥' => ("full-width", "$".into()),
        '！'..='～' => ("full-width", to_half_width(c).to_string()),
        _ => return None,
    };
    Some(span.error(format!("`{c}` is a {kind} character"), format!("type the plain `{plain}`")))
}

/// Returns the error for a carriage return without a line feed. An editor may show a line break there, but the parser
/// sees none.
pub fn lone_carriage_return_error(offset: usize) -> Diagnostic {
    let span = Span { start: offset, end: offset + 1 };
    span.error("this line ends in a carriage return alone", "save the file with LF or CRLF line endings")
}
