//! A mistake in a flow: where it is, its cause and a hint.

use std::fmt::Write;

/// A range of bytes in the flow's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
        Diagnostic { span: Some(self), message: message.into(), hint: hint.into() }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    /// None for a mistake on the command line.
    pub span: Option<Span>,
    pub message: String,
    pub hint: String,
}

/// How much of a long line is shown on each side of the mistake.
const CONTEXT_CHARS: usize = 100;

impl Diagnostic {
    pub fn without_span(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Diagnostic { span: None, message: message.into(), hint: hint.into() }
    }

    /// An unknown `name` of some `kind`, with the nearest known one or else all of them.
    pub fn unknown<'a>(span: Span, kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let hint = match closest(name, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if known.is_empty() => format!("there is no {kind} here"),
            None => format!("choose one of: {}", known.join(", ")),
        };
        span.error(format!("unknown {kind} `{name}`"), hint)
    }

    pub fn render(&self, severity: &str, file: &str, text: &str) -> String {
        let mut out = format!("{severity}: {}\n", self.message);
        if let Some(span) = self.span {
            let (line, column) = line_and_column(text, span.start);
            // Before the line is cut short, which could leave a password without its URL.
            let text = crate::hide_passwords(text);
            let line_start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
            let line_end = text[span.start..].find(['\n', '\r']).map_or(text.len(), |at| span.start + at);
            let visible = |part: &str, skip: usize| -> String {
                part.chars().skip(skip).take(CONTEXT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
            };
            let before = visible(&text[line_start..span.start], (column - 1).saturating_sub(CONTEXT_CHARS));
            let marked = visible(&text[span.start..span.end.min(line_end)], 0);
            let rest = visible(&text[span.start..line_end], 0);
            let width = unicode_width::UnicodeWidthStr::width;
            let gutter = " ".repeat(line.to_string().len());
            let (indent, carets) = (" ".repeat(width(before.as_str())), "^".repeat(width(marked.as_str()).max(1)));
            let _ = write!(
                out,
                "{gutter}--> {file}:{line}:{column}\n{line} | {before}{rest}\n{gutter} | {indent}{carets}\n"
            );
        }
        let _ = writeln!(out, "hint: {}", self.hint);
        out
    }
}

/// Both count from 1; the column is in characters.
pub fn line_and_column(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..offset];
    let line = before.rsplit('\n').next().unwrap_or("");
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}

/// The known name that `name` is most likely a slip for, if any is close.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = name.chars().count().div_ceil(3).min(name.chars().count().saturating_sub(1));
    let distances = known.into_iter().map(|known| (strsim::damerau_levenshtein(&name, &known.to_lowercase()), known));
    distances.filter(|(distance, _)| *distance <= allowed).min_by_key(|(distance, _)| *distance).map(|(_, known)| known)
}
