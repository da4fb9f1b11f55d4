//! Errors for invisible characters, and for the look-alikes of ASCII that input methods and word processors produce.
//!
//! Each error names its character, because the user cannot see what is wrong.

use crate::characters::{is_invisible, to_half_width};
use crate::{Diagnostic, Span};

/// Returns an error if `c` is invisible or a look-alike of an ASCII character. `offset` is where `c` starts in the
/// flow.
///
/// Call this only where punctuation or a digit is expected, since names and strings may contain such characters.
pub(crate) fn mistyped_character_error(c: char, offset: usize) -> Option<Diagnostic> {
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
pub(crate) fn lone_carriage_return_error(offset: usize) -> Diagnostic {
    let span = Span { start: offset, end: offset + 1 };
    span.error("this line ends in a carriage return alone", "save the file with LF or CRLF line endings")
}
