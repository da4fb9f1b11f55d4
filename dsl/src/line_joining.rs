//! Decides where statements end, before the grammar sees the text.
//!
//! A line break ends a statement unless it is inside brackets, follows `,`, `|`, `=` or `=>`, or comes before a `|` or
//! a `=>`. All other line breaks become spaces, as do comments and other whitespace. Each byte is replaced by exactly one byte, so
//! an offset in the result is also an offset in the flow.
//!
//! This pass also checks that brackets and quotes are balanced, and limits nesting so that the recursive parser stays
//! within its stack.

use crate::characters::BYTE_ORDER_MARK;
use crate::mistyped_characters::{lone_carriage_return_error, mistyped_character_error};
use crate::{Diagnostic, Span};

/// The size of the longest flow that is accepted.
pub const MAX_FLOW_BYTES: usize = 1 << 20;
const MAX_BRACKET_DEPTH: usize = 64;
/// `if` and `where` can nest without brackets, so they are counted separately. This limit only protects the grammar's
/// stack. The limit on an expression's depth, which is checked later, is lower.
const MAX_CONDITION_DEPTH: usize = 2000;

/// A bracket that has been opened and not yet closed.
struct OpenBracket {
    symbol: char,
    span: Span,
    /// An upper bound on the number of `if`s and `where`s that enclose the bracket.
    condition_depth: usize,
}

/// Returns `text` with each statement on one line and without comments. The result has the same length in bytes.
pub(crate) fn join_lines(text: &str) -> Result<String, Diagnostic> {
    if text.len() > MAX_FLOW_BYTES {
        return Err(Diagnostic::without_span(
            "the flow is longer than 1 MiB",
            "move lists of values into a file to `join`",
        ));
    }

    let mut out = String::with_capacity(text.len());
    let mut open: Vec<OpenBracket> = Vec::new();
    // Offsets of the line breaks since the last token. The first ends the statement, unless the next token is `|` or `=>`.
    let mut pending_breaks: Vec<usize> = Vec::new();
    // The last character that was not whitespace. For quoted text, this is the opening quote.
    let mut previous = ' ';
    let mut follows_arrow = false;
    let mut condition_depth = 0;
    // A comment or quoted text is handled in one go, and the characters before this offset are then skipped.
    let mut token_end = 0;
    for (at, c) in text.char_indices() {
        if at < token_end {
            continue;
        }
        let span = Span { start: at, end: at + c.len_utf8() };
        token_end = match c {
            '#' => end_of_comment(text, at)?,
            '"' | '\'' | '`' => end_of_quotes(text, span, c)?,
            _ => span.end,
        };

        if c == '#' || c == BYTE_ORDER_MARK || c.is_whitespace() {
            if c == '\n' && open.is_empty() && !matches!(previous, ',' | '|' | '=') && !follows_arrow {
                pending_breaks.push(at);
            }
            out.extend(std::iter::repeat_n(' ', token_end - at));
            continue;
        }

        if c != '|'
            && !text[at..].starts_with("=>")
            && let Some(&end) = pending_breaks.first()
        {
            out.replace_range(end..=end, "\n");
            condition_depth = 0;
        }
        pending_breaks.clear();

        match c {
            '(' | '[' | '{' => open.push(OpenBracket { symbol: c, span, condition_depth }),
            ')' | ']' | '}' => condition_depth = match_bracket(open.pop(), c, span)?.condition_depth,
            ',' | '|' => condition_depth = open.last().map_or(0, |bracket| bracket.condition_depth),
            // Full-width letters and digits may be part of a name, so they are not reported as mistyped.
            _ if c.is_alphanumeric() => condition_depth += usize::from(starts_condition(text, at)),
            _ => {
                if let Some(error) = mistyped_character_error(c, at) {
                    return Err(error);
                }
            }
        }
        if open.len() > MAX_BRACKET_DEPTH {
            let message = format!("brackets are nested more than {MAX_BRACKET_DEPTH} deep here");
            return Err(span.error(message, "split it up with `derive`"));
        }
        if condition_depth > MAX_CONDITION_DEPTH {
            return Err(span.error("this is nested too deeply", "split it up with `derive`"));
        }

        out.push_str(&text[at..token_end]);
        follows_arrow = c == '>' && text[..at].ends_with('=');
        previous = c;
    }

    match open.pop() {
        Some(OpenBracket { symbol, span, .. }) => {
            Err(span
                .error(format!("this `{symbol}` is never closed"), format!("add `{}`", closing_bracket_for(symbol))))
        }
        None => Ok(out),
    }
}

/// Whether the whole word `if` or `where` starts at the offset `at`.
fn starts_condition(text: &str, at: usize) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_here = |word: &str| text[at..].strip_prefix(word).is_some_and(|rest| !rest.starts_with(in_word));
    (is_here("if") || is_here("where")) && !text[..at].ends_with(in_word)
}

fn closing_bracket_for(opener: char) -> char {
    match opener {
        '(' => ')',
        '[' => ']',
        _ => '}',
    }
}

/// Checks that the closing bracket `c` matches the innermost open bracket, and returns that bracket.
fn match_bracket(opened: Option<OpenBracket>, c: char, span: Span) -> Result<OpenBracket, Diagnostic> {
    match opened {
        Some(bracket) if closing_bracket_for(bracket.symbol) == c => Ok(bracket),
        Some(OpenBracket { symbol, span: at, .. }) => Err(at.error(
            format!("this `{symbol}` is closed by `{c}`"),
            format!("close it with `{}`", closing_bracket_for(symbol)),
        )),
        None => Err(span.error(format!("this `{c}` closes nothing"), "remove it, or add the opening bracket")),
    }
}

/// Returns the offset of the end of the line on which a comment starts.
fn end_of_comment(text: &str, start: usize) -> Result<usize, Diagnostic> {
    let end = text[start..].find('\n').map_or(text.len(), |length| start + length);
    // An editor may show the text after a lone carriage return as a new line of code, although it is part of the
    // comment.
    match text[start..end].trim_end().find('\r') {
        Some(at) => Err(lone_carriage_return_error(start + at)),
        None => Ok(end),
    }
}

/// Returns the offset just after the closing quote, which must be on the same line. If it is missing and the line has a
/// look-alike of it, the error points at the look-alike.
fn end_of_quotes(text: &str, opening: Span, quote: char) -> Result<usize, Diagnostic> {
    let mut chars = text[opening.end..].char_indices().take_while(|(_, c)| *c != '\n');
    let mut lookalike = None;
    while let Some((at, c)) = chars.next() {
        if c == quote {
            return Ok(opening.end + at + 1);
        }
        if c == '\\' && quote == '"' {
            chars.next();
        }
        if matches!((quote, c), ('"', '“' | '”' | '＂') | ('\'', '‘' | '’' | '＇') | ('`', '｀')) {
            lookalike = mistyped_character_error(c, opening.end + at);
        }
    }
    let unclosed = || opening.error("these quotes are not closed on their line", format!("add the closing {quote}"));
    Err(lookalike.unwrap_or_else(unclosed))
}
