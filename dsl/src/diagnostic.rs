//! Describes a mistake in a flow, and renders it for a terminal.
//!
//! Every diagnostic has a message that gives the cause and a hint that says what to do. The rendered form quotes the
//! line of the flow, with URL passwords hidden and invisible characters replaced.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use crate::characters::{BYTE_ORDER_MARK, is_invisible, printable, to_half_width};

/// A range of bytes in the flow's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// Returns the smallest span that covers both spans.
    pub fn to(self, other: Span) -> Span {
        Span { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Makes a diagnostic that points at this span.
    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
        Diagnostic { span: Some(self), message: message.into(), hint: hint.into() }
    }
}

/// An error or a warning about a flow.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    /// The part of the flow that is at fault. It is `None` if there is no such part, as for a mistake on the command
    /// line.
    pub span: Option<Span>,
    /// What is wrong.
    pub message: String,
    /// What the user can do about it.
    pub hint: String,
}

/// How many characters of a long line are shown on each side of the start of the mistake.
const CONTEXT_CHARS: usize = 100;
/// A longer name gets no suggestion, because comparing two names takes time and memory in proportion to the product of
/// their lengths.
const MAX_SUGGESTED_NAME_CHARS: usize = 200;

impl Diagnostic {
    pub fn without_span(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Diagnostic { span: None, message: message.into(), hint: hint.into() }
    }

    /// Reports that `name` is not a known `kind`, such as "column". The hint suggests the closest of the `known` names,
    /// or lists them all if none is close.
    pub fn unknown<'a>(span: Span, kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let hint = match closest(name, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if known.is_empty() => format!("there is no {kind} here"),
            None => format!("choose one of: {}", known.join(", ")),
        };
        span.error(format!("unknown {kind} `{name}`"), hint)
    }

    /// Renders the diagnostic with the line of `text` that it points at. The result has no character that could send a
    /// command to a terminal.
    pub fn render(&self, severity: &str, file: &str, text: &str) -> String {
        let mut out = format!("{severity}: {}\n", self.message);
        if let Some(span) = self.span {
            let (line, column) = line_and_column(text, span.start);
            let MarkedLine { shown, carets } = marked_line(text, span);
            let gutter = " ".repeat(line.to_string().len());
            let _ = write!(out, "{gutter}--> {file}:{line}:{column}\n{line} | {shown}\n{gutter} | {carets}\n");
        }
        let _ = writeln!(out, "hint: {}", self.hint);
        printable(&out)
    }
}

/// A line of the flow as it is quoted in a diagnostic.
struct MarkedLine {
    shown: String,
    /// The line to print underneath, which has `^` under the mistake.
    carets: String,
}

/// Quotes the line on which `span` starts.
fn marked_line(text: &str, span: Span) -> MarkedLine {
    let line_start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = text[span.start..].find('\n').map_or(text.len(), |at| span.start + at);
    // Passwords are hidden before the line is shortened, because shortening could separate a password from the start of
    // its URL.
    let line = crate::hide_passwords(&text[line_start..line_end]);
    let (before, rest) = line.split_at(span.start - line_start);
    let rest = rest.split('\r').next().unwrap_or(rest);

    let marked = displayable(&rest[..rest.len().min(span.end - span.start)], 0);
    let before = displayable(before, before.chars().count().saturating_sub(CONTEXT_CHARS));
    let carets = " ".repeat(before.width()) + &"^".repeat(marked.width().max(1));
    MarkedLine { shown: format!("{before}{}", displayable(rest, 0)), carets }
}

/// Returns up to `CONTEXT_CHARS` characters of `part`, after the first `skip`. Each invisible character becomes one
/// that is one column wide, so that a caret can point at it.
fn displayable(part: &str, skip: usize) -> String {
    let shown = |c: char| match c {
        BYTE_ORDER_MARK => None,
        '\t' => Some(' '),
        _ if is_invisible(c) => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(c),
    };
    part.chars().skip(skip).take(CONTEXT_CHARS).filter_map(shown).collect()
}

/// Returns the line and the column of a byte offset in `text`. Both count from 1, and the column counts characters.
pub fn line_and_column(text: &str, offset: usize) -> (usize, usize) {
    let before = text[..offset].trim_start_matches(BYTE_ORDER_MARK);
    let line = before.rsplit('\n').next().unwrap_or("");
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}

/// Returns the known name of which `name` is most likely a misspelling, if any is close enough.
///
/// Case and full-width forms are ignored. One edit is allowed for every three characters, but never so many that the
/// whole name could change. Of equally close names, the first wins.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let normalize = |name: &str| name.chars().map(to_half_width).collect::<String>().to_lowercase();
    let name = normalize(name);
    let length = name.chars().count();
    let max_edits = length.div_ceil(3).min(length.saturating_sub(1));
    if length > MAX_SUGGESTED_NAME_CHARS {
        return None;
    }

    known
        .into_iter()
        .filter(|candidate| candidate.chars().count() <= length + max_edits)
        .map(|candidate| (strsim::damerau_levenshtein(&name, &normalize(candidate)), candidate))
        .filter(|(edits, _)| *edits <= max_edits)
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, candidate)| candidate)
}
