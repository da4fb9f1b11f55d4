//! The formatter behind `weir fmt`.
//!
//! Only the whitespace between tokens changes. The author's line breaks stay, since they group what belongs together.
//! More are added where a pipeline is too long for one line, and where a pipeline or a pair of braces is broken in some
//! places and not in others. The result is parsed again and compared with the input, so a bug here cannot change a
//! flow.

use unicode_width::UnicodeWidthStr;

use crate::Diagnostic;
use crate::parse::tokens::{Token, Tokens, comment_in};

const MAX_LINE_WIDTH: usize = 120;
/// The number of spaces for each level of indentation.
const INDENT: usize = 2;

/// Returns the flow in the standard layout.
///
/// Fails if `text` does not parse, or if the result would not parse to the same flow with the same comments.
pub fn format(text: &str) -> Result<String, Diagnostic> {
    crate::parse_syntax(text)?;
    let mut tokens = Tokens::parse(text)?;
    for statement in tokens.list.chunk_by_mut(|_, next| !next.starts_statement) {
        break_braces(statement);
        break_stages(statement);
    }

    let formatted = render(&tokens);
    if !Tokens::parse(&formatted).is_ok_and(|again| again.is_equivalent_to(&tokens)) {
        return Err(Diagnostic::without_span(
            "once formatted, this flow would not be read in the same way",
            "if it is near the limit of 1 MiB, shorten it; otherwise this is a bug in weir",
        ));
    }
    Ok(formatted)
}

fn starts_line(token: &Token) -> bool {
    token.gap.contains('\n')
}

/// Makes `token` start a line, unless it already does.
fn break_before(token: &mut Token) {
    if !starts_line(token) {
        token.gap.push('\n');
    }
}

fn is_opening_bracket(text: &str) -> bool {
    matches!(text, "(" | "[" | "{")
}

fn is_closing_bracket(text: &str) -> bool {
    matches!(text, ")" | "]" | "}")
}

/// Puts each step of a `test` block on its own line. If a pair of braces has a line break directly inside it, also adds
/// one after the `{` and one before the `}`.
fn break_braces(statement: &mut [Token]) {
    struct OpenBracket {
        /// The bracket's index in `statement`.
        index: usize,
        has_line_break: bool,
    }

    let mut open: Vec<OpenBracket> = Vec::new();
    for index in 0..statement.len() {
        if statement[index].starts_test_step {
            break_before(&mut statement[index]);
        }
        if let Some(innermost) = open.last_mut() {
            innermost.has_line_break |= starts_line(&statement[index]);
        }

        let text = statement[index].text;
        if is_opening_bracket(text) {
            open.push(OpenBracket { index, has_line_break: false });
        } else if is_closing_bracket(text)
            && let Some(opener) = open.pop()
            && opener.has_line_break
            && text == "}"
        {
            break_before(&mut statement[opener.index + 1]);
            break_before(&mut statement[index]);
        }
    }
}

/// Makes each stage start a line with its `|`, unless the whole statement is on one line and fits there.
fn break_stages(statement: &mut [Token]) {
    let width: usize = statement.iter().map(|token| token.text.width() + usize::from(!token.is_attached)).sum();
    // The width includes a space before the first token, which is not written.
    if width <= MAX_LINE_WIDTH + 1 && !statement.iter().skip(1).any(starts_line) {
        return;
    }
    for index in 1..statement.len() {
        if statement[index - 1].is_pipe {
            // Comments and line breaks that follow the `|` move in front of it.
            let after = std::mem::take(&mut statement[index].gap);
            statement[index - 1].gap.push_str(&after);
            break_before(&mut statement[index - 1]);
        }
    }
}

/// Writes the tokens with their indentation, spaces and comments.
fn render(tokens: &Tokens) -> String {
    let mut out = String::new();
    // The columns at which the text of the current line and of the current stage start, not counting a leading `| `.
    let mut line_indent = 0;
    let mut stage_indent = 0;
    // For each open bracket, the indentation of the line that it is on.
    let mut bracket_indents: Vec<usize> = Vec::new();
    let mut previous = "";

    for token in &tokens.list {
        let is_pipe = token.is_pipe;
        let is_outermost = is_pipe || token.starts_statement;
        let content_indent =
            if is_outermost { 0 } else { bracket_indents.last().copied().unwrap_or(stage_indent) + INDENT };
        // A closing bracket lines up with the line that opened it.
        let opener_indent = bracket_indents.pop_if(|_| is_closing_bracket(token.text));

        if starts_line(token) || out.is_empty() {
            let allowed = AllowedBlankLines {
                before_comments: !is_pipe && !is_opening_bracket(previous),
                before_token: !is_pipe && opener_indent.is_none(),
            };
            end_line(&mut out, &token.gap, content_indent, allowed);
            line_indent = opener_indent.unwrap_or(content_indent);
            out.push_str(&" ".repeat(line_indent));
            if is_outermost {
                stage_indent = if is_pipe { "| ".len() } else { 0 };
                line_indent = stage_indent;
            }
        } else if !token.is_attached {
            out.push(' ');
        }

        out.push_str(token.text);
        if is_opening_bracket(token.text) {
            bracket_indents.push(line_indent);
        }
        previous = token.text;
    }

    let allowed = AllowedBlankLines { before_comments: true, before_token: false };
    end_line(&mut out, &format!("{}\n", tokens.tail()), 0, allowed);
    out
}

/// Where in the gap between two tokens the author's blank lines are kept. A gap without comments keeps one only if both
/// are set.
struct AllowedBlankLines {
    /// At the start of the gap, before any comment that has a line to itself.
    before_comments: bool,
    /// At the end of the gap, just before the next token.
    before_token: bool,
}

/// Ends the current line and writes the comments in `gap`, so that `out` is left at the start of a line. Consecutive
/// blank lines become one.
fn end_line(out: &mut String, gap: &str, indent: usize, allowed: AllowedBlankLines) {
    let mut lines = gap.split('\n');
    // The last line of the gap is only the next token's old indentation.
    lines.next_back();
    if !out.is_empty() {
        if let Some(trailing) = lines.next().and_then(comment_in) {
            out.push_str("  ");
            out.push_str(trailing);
        }
        out.push('\n');
    }

    let mut may_keep_blank = allowed.before_comments && !out.is_empty();
    let mut has_pending_blank = false;
    for line in lines {
        let Some(comment) = comment_in(line) else {
            has_pending_blank = may_keep_blank;
            continue;
        };
        if has_pending_blank {
            out.push('\n');
        }
        out.push_str(&format!("{}{comment}\n", " ".repeat(indent)));
        may_keep_blank = true;
        has_pending_blank = false;
    }
    if has_pending_blank && allowed.before_token {
        out.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_meaning_or_of_comments_is_noticed() {
        let text = "a | filter (x + y) * z > 0  # why";
        let is_same =
            |other: &'static str| Tokens::parse(text).unwrap().is_equivalent_to(&Tokens::parse(other).unwrap());
        assert!(is_same("a\n| filter(x+y)*z>0\n# why\n"));
        assert!(!is_same("a | filter x + (y * z) > 0  # why"));
        assert!(!is_same("a | filter (x + y) * z > 1  # why"));
        assert!(!is_same("a | filter (x + y) * z > 0"));
    }
}
