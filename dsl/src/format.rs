//! Lays a flow out in the one usual way.
//!
//! Only the space between tokens changes. The author's line breaks stay, since they group what belongs together; more
//! are added where a pipeline or a pair of braces is broken in some places and not in others.

use unicode_width::UnicodeWidthStr;

use crate::Diagnostic;
use crate::parse::tokens::{Token, Tokens, comment};

const WIDTH: usize = 120;
const INDENT: usize = 2;

/// Fails if `text` does not parse, or if the result would not parse to the same flow with the same comments.
pub fn format(text: &str) -> Result<String, Diagnostic> {
    crate::parse(text)?;
    let mut tokens = Tokens::of(text)?;
    tokens.list.chunk_by_mut(|_, next| !next.starts_statement).for_each(|statement| {
        break_braces(statement);
        break_stages(statement);
    });
    let formatted = write(&tokens);
    if !Tokens::of(&formatted).is_ok_and(|again| again.says_the_same(&tokens)) {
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

fn break_before(token: &mut Token) {
    if !starts_line(token) {
        token.gap.push('\n');
    }
}

fn opens(text: &str) -> bool {
    matches!(text, "(" | "[" | "{")
}

fn closes(text: &str) -> bool {
    matches!(text, ")" | "]" | "}")
}

/// Braces with a line break directly inside have what they hold on lines of its own.
fn break_braces(statement: &mut [Token]) {
    let mut open: Vec<(usize, bool)> = Vec::new();
    for index in 0..statement.len() {
        if statement[index].starts_test_step {
            break_before(&mut statement[index]);
        }
        if let Some((_, is_broken)) = open.last_mut() {
            *is_broken |= starts_line(&statement[index]);
        }
        let text = statement[index].text;
        let closed = open.pop_if(|_| closes(text));
        if let (Some((opener, true)), "}") = (closed, text) {
            break_before(&mut statement[opener + 1]);
            break_before(&mut statement[index]);
        }
        open.extend(opens(text).then_some((index, false)));
    }
}

/// A pipeline is one line that fits, or else each stage starts a line with its `|`.
fn break_stages(statement: &mut [Token]) {
    let width: usize = statement.iter().map(|token| token.text.width() + usize::from(!token.is_tight)).sum();
    // The first token was counted with a space.
    if width <= WIDTH + 1 && !statement.iter().skip(1).any(starts_line) {
        return;
    }
    for index in 1..statement.len() {
        if statement[index - 1].text == "|" {
            let after = std::mem::take(&mut statement[index].gap);
            statement[index - 1].gap.push_str(&after);
            break_before(&mut statement[index - 1]);
        }
    }
}

fn write(tokens: &Tokens) -> String {
    let mut out = String::new();
    // How far in the text starts: on this line, in this stage, and on the line of each open bracket.
    let (mut line, mut stage, mut open) = (0, 0, Vec::<usize>::new());
    let mut previous = "";
    for token in &tokens.list {
        let is_pipe = token.text == "|";
        let is_outermost = is_pipe || token.starts_statement;
        let inner = if is_outermost { 0 } else { open.last().copied().unwrap_or(stage) + INDENT };
        let closed = open.pop_if(|_| closes(token.text));
        if starts_line(token) || out.is_empty() {
            let blanks = Blanks { first: !is_pipe && !opens(previous), last: !is_pipe && closed.is_none() };
            end_line(&mut out, &token.gap, inner, blanks);
            line = closed.unwrap_or(inner);
            out.push_str(&" ".repeat(line));
            if is_outermost {
                stage = if is_pipe { "| ".len() } else { 0 };
                line = stage;
            }
        } else if !token.is_tight {
            out.push(' ');
        }
        out.push_str(token.text);
        open.extend(opens(token.text).then_some(line));
        previous = token.text;
    }
    end_line(&mut out, &format!("{}\n", tokens.tail()), 0, Blanks { first: true, last: false });
    out
}

/// Whether an empty line may stay before a gap's comments, and after them.
struct Blanks {
    first: bool,
    last: bool,
}

/// Writes the comments in `gap`, and leaves `out` at the start of a line.
fn end_line(out: &mut String, gap: &str, indent: usize, blanks: Blanks) {
    let mut lines = gap.split('\n');
    // This is only the old indentation.
    lines.next_back();
    if !out.is_empty() {
        if let Some(trailing) = lines.next().and_then(comment) {
            out.push_str("  ");
            out.push_str(trailing);
        }
        out.push('\n');
    }
    let (mut may_be_blank, mut is_blank) = (blanks.first && !out.is_empty(), false);
    for line in lines {
        let Some(text) = comment(line) else {
            is_blank = may_be_blank;
            continue;
        };
        out.extend(is_blank.then_some('\n'));
        out.push_str(&format!("{}{text}\n", " ".repeat(indent)));
        (may_be_blank, is_blank) = (true, false);
    }
    out.extend((is_blank && blanks.last).then_some('\n'));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_meaning_or_of_comments_is_noticed() {
        let text = "a | filter (x + y) * z > 0  # why";
        let is_same = |other: &'static str| Tokens::of(text).unwrap().says_the_same(&Tokens::of(other).unwrap());
        assert!(is_same("a\n| filter(x+y)*z>0\n# why\n"));
        assert!(!is_same("a | filter x + (y * z) > 0  # why"));
        assert!(!is_same("a | filter (x + y) * z > 1  # why"));
        assert!(!is_same("a | filter (x + y) * z > 0"));
    }
}
