//! Decides where statements end, before the grammar sees the text.
//!
//! Comments and the line breaks that continue a statement become spaces, so offsets do not move. This pass also
//! bounds nesting, which keeps the recursive parser within its stack.

use crate::{Diagnostic, Span};

const MAX_BYTES: usize = 1 << 20;
const MAX_BRACKETS: usize = 64;
const MAX_IFS: usize = 2000;

pub fn join_lines(text: &str) -> Result<String, Diagnostic> {
    if text.len() > MAX_BYTES {
        return Err(Diagnostic::without_span(
            "the flow is longer than 1 MiB",
            "move lists of values into a file to `join`",
        ));
    }
    let mut out = String::with_capacity(text.len());
    let mut open: Vec<(char, Span)> = Vec::new();
    let mut breaks: Vec<usize> = Vec::new();
    let (mut last, mut ifs, mut resume) = (' ', 0, 0);
    for (at, c) in text.char_indices() {
        if at < resume {
            continue;
        }
        let span = Span { start: at, end: at + c.len_utf8() };
        resume = match c {
            '#' => text[at..].find('\n').map_or(text.len(), |end| at + end),
            '"' | '\'' | '`' => end_of_quotes(text, span, c)?,
            _ => span.end,
        };
        if c == '#' || c == '\u{feff}' || c.is_whitespace() {
            if c == '\n' && open.is_empty() && !matches!(last, ',' | '|' | '=') {
                breaks.push(at);
            }
            out.extend(std::iter::repeat_n(' ', resume - at));
            continue;
        }
        if let Some(end) = breaks.first().filter(|_| c != '|') {
            out.replace_range(end..=end, "\n");
            ifs = 0;
        }
        breaks.clear();
        ifs += usize::from(text[at..].starts_with("if") && !last.is_alphanumeric() || text[at..].starts_with("else"));
        match c {
            '(' | '[' | '{' => open.push((c, span)),
            ')' | ']' | '}' => close(open.pop(), c, span)?,
            _ => refuse_lookalike(c, span)?,
        }
        if open.len() > MAX_BRACKETS || ifs > MAX_IFS {
            return Err(span.error("this is nested too deeply", "split it up with `derive`"));
        }
        out.push_str(&text[at..resume]);
        last = c;
    }
    match open.pop() {
        Some((c, span)) => Err(span.error(format!("this `{c}` is never closed"), format!("add `{}`", closer(c)))),
        None => Ok(out),
    }
}

fn closer(opener: char) -> char {
    match opener {
        '(' => ')',
        '[' => ']',
        _ => '}',
    }
}

fn close(opened: Option<(char, Span)>, c: char, span: Span) -> Result<(), Diagnostic> {
    match opened {
        Some((opener, _)) if closer(opener) == c => Ok(()),
        Some((opener, at)) => {
            Err(at.error(format!("this `{opener}` is closed by `{c}`"), format!("close it with `{}`", closer(opener))))
        }
        None => Err(span.error(format!("this `{c}` closes nothing"), "remove it, or add the opening bracket")),
    }
}

fn end_of_quotes(text: &str, opening: Span, quote: char) -> Result<usize, Diagnostic> {
    let mut chars = text[opening.end..].char_indices().take_while(|(_, c)| *c != '\n');
    while let Some((at, c)) = chars.next() {
        if c == quote {
            return Ok(opening.end + at + 1);
        }
        if c == '\\' && quote == '"' {
            chars.next();
        }
    }
    Err(opening.error("these quotes are not closed on their line", format!("add the closing {quote}")))
}

/// Input methods and word processors put these in place of the ASCII marks.
fn refuse_lookalike(c: char, span: Span) -> Result<(), Diagnostic> {
    let (kind, plain) = match c {
        '“' | '”' => ("curly", '"'),
        '‘' | '’' => ("curly", '\''),
        '。' => ("full-width", '.'),
        '、' => ("full-width", ','),
        '【' => ("full-width", '['),
        '】' => ("full-width", ']'),
        '！'..='～' if !c.is_alphanumeric() => ("full-width", char::from((c as u32 - 0xfee0) as u8)),
        _ => return Ok(()),
    };
    Err(span.error(format!("`{c}` is a {kind} character"), format!("type the plain `{plain}`")))
}
