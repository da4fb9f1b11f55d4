//! Turns the grammar's failure into a diagnostic.
//!
//! pest reports the furthest offset that it reached, and the rules that it tried there. The message puts those rules
//! into the user's words. The hint is a guess at what the user meant, made from the text around that offset.

use pest::error::{Error, ErrorVariant, InputLocation};

use super::stage::STAGES;
use super::{Rule, is_word_char, sql_hints};
use crate::{Diagnostic, Span, mistyped_characters};

/// Returns the text of a rule that matches punctuation or a keyword, and `None` for any other rule.
///
/// A keyword's text is taken from its rule's name, so `kw_key_by` gives `key_by`. No message shows such a keyword.
pub(super) fn fixed_text(rule: Rule) -> Option<String> {
    let punctuation = match rule {
        Rule::pipe => "|",
        Rule::comma => ",",
        Rule::colon => ":",
        Rule::equals => "=",
        Rule::arrow => "=>",
        Rule::returns => "->",
        Rule::open => "(",
        Rule::close => ")",
        _ => return format!("{rule:?}").strip_prefix("kw_").map(str::to_string),
    };
    Some(punctuation.to_string())
}

/// Returns the words by which a message says that `rule` was expected. Most rules are not mentioned, and give `None`.
fn describe_rule(rule: Rule) -> Option<String> {
    let words = match rule {
        Rule::expr | Rule::item | Rule::argument | Rule::sort_term | Rule::bound | Rule::negate => "an expression",
        Rule::compare => "an operator",
        Rule::name | Rule::dotted | Rule::field | Rule::entry | Rule::renaming | Rule::parameter => "a name",
        Rule::number => "a number",
        Rule::stage => "a stage",
        Rule::call => "a name with `(…)`",
        Rule::type_expr => "a type",
        Rule::record => "`{ … }`",
        Rule::parameters => "`(`",
        Rule::sequence | Rule::pattern => "a step's name",
        Rule::least | Rule::most => "a number",
        Rule::lambda => "`(a, b) => { … }`",
        Rule::pipeline => "`source` or a stream's name",
        Rule::kw_by | Rule::kw_on | Rule::kw_then | Rule::kw_else | Rule::kw_as | Rule::kw_and | Rule::kw_null => {
            return fixed_text(rule).map(|word| format!("`{word}`"));
        }
        _ => {
            return fixed_text(rule)
                .filter(|punctuation| !punctuation.starts_with(char::is_alphabetic))
                .map(|punctuation| format!("`{punctuation}`"));
        }
    };
    Some(words.to_string())
}

/// Makes the diagnostic for `error`. `original` is the flow as it was written, and `joined` is what the grammar saw.
pub(super) fn describe(error: &Error<Rule>, original: &str, joined: &str) -> Diagnostic {
    let (InputLocation::Pos(start) | InputLocation::Span((start, _))) = error.location;
    let before = &joined[..start];
    let rest = &joined[start..];
    if let Some(error) = character_error(original, start, rest) {
        return error;
    }

    let token = first_token(rest);
    let found = if token.is_empty() { "the end of the statement".to_string() } else { format!("`{token}`") };
    let message = match expected_alternatives(error).split_last() {
        None => format!("did not expect {found} here"),
        Some((only, [])) => format!("expected {only}, found {found}"),
        Some((last, others)) => format!("expected {} or {last}, found {found}", others.join(", ")),
    };

    // At the end of a statement, the error points just after the last token and not after a comment that follows it.
    let start = if token.is_empty() { before.trim_end().len() } else { start };
    Span { start, end: start + token.len() }.error(message, hint(&joined[..start], rest))
}

/// Returns an error if the grammar stopped because of a character that the user cannot see to be wrong. It stopped at
/// the offset `start`, where `rest` begins.
fn character_error(original: &str, start: usize, rest: &str) -> Option<Diagnostic> {
    let next = rest.chars().next().filter(|c| *c != '\n')?;
    if let Some(before) = original.get(..start)
        && let Some(line) = before.trim_end_matches([' ', '\t']).strip_suffix('\r')
    {
        return Some(mistyped_characters::lone_carriage_return_error(line.len()));
    }
    mistyped_characters::mistyped_character_error(next, start)
}

/// Returns the word or the single character that `text` starts with. It is empty at the end of a statement.
fn first_token(text: &str) -> &str {
    let length = match text.chars().next() {
        Some(c) if is_word_char(c) => text.find(|c| !is_word_char(c)).unwrap_or(text.len()),
        Some('\n') | None => 0,
        Some(c) => c.len_utf8(),
    };
    &text[..length]
}

/// Describes what the grammar would have accepted, in sorted order and without duplicates.
fn expected_alternatives(error: &Error<Rule>) -> Vec<String> {
    let mut expected: Vec<String> = Vec::new();
    if let ErrorVariant::ParsingError { positives, .. } = &error.variant {
        expected.extend(positives.iter().filter_map(|rule| describe_rule(*rule)));
    }
    // "An expression" covers the more specific forms.
    if expected.iter().any(|words| words == "an expression") {
        expected.retain(|words| words != "a name" && words != "a number" && !words.contains('…'));
    }
    expected.sort();
    expected.dedup();
    expected
}

/// Chooses the hint. `before` is all text before the error, and `rest` is all text from the error on.
fn hint(before: &str, rest: &str) -> String {
    // This is the part of the current stage or statement that the grammar accepted.
    let parsed = before.rsplit(['|', '\n']).next().unwrap_or(before);
    match sql_hints::for_syntax_error(parsed, rest) {
        Some(hint) => hint.into(),
        None if may_be_unquoted_name(parsed, rest) => {
            format!(
                "a name with spaces or signs goes in back quotes: `unit price`; otherwise, {}",
                usage_hint(before, parsed, rest)
            )
        }
        None => usage_hint(before, parsed, rest),
    }
}

/// Whether the user seems to have meant a name that needs back quotes. Either the grammar stopped within a name such as
/// `Betrag €`, or a schema has a column's name in the quotes of a string.
fn may_be_unquoted_name(parsed: &str, rest: &str) -> bool {
    let parsed = parsed.trim();
    if rest.starts_with(['"', '\'']) {
        return parsed.contains('{') && parsed.ends_with(['{', ',']);
    }

    let last_word = parsed.rsplit(|c| !is_word_char(c)).next().unwrap_or(parsed);
    let next_word = rest.split(|c| !is_word_char(c)).next().unwrap_or(rest);
    let name_continues = rest.starts_with(|c: char| is_word_char(c) || !c.is_ascii());
    // A stage's keyword may be the last word of a name, as in `credit limit`.
    let ends_name = rest[next_word.len()..].trim_start().starts_with([')', ',']);
    let stage_follows = STAGES.iter().any(|stage| stage.keyword == next_word) && !ends_name;
    name_continues && last_word.starts_with(char::is_alphabetic) && last_word != parsed && !stage_follows
}

/// Names a common mistake if one fits, and otherwise shows an example of the current stage or of a whole pipeline.
fn usage_hint(before: &str, parsed: &str, rest: &str) -> String {
    if rest.starts_with("&&") {
        return "write `and` and `or`".into();
    }
    if rest.starts_with("||") || (rest.starts_with('|') && before.ends_with('|')) {
        return "join text with `concat(a, b)`, and conditions with `or`".into();
    }

    let first_word = parsed.split_whitespace().next();
    match STAGES.iter().find(|stage| Some(stage.keyword) == first_word) {
        Some(stage) if matches!(stage.keyword, "filter" | "join") && rest.starts_with('=') => {
            "compare with `==`".into()
        }
        Some(stage) => format!("`{}` is written like this: {}", stage.keyword, stage.example),
        None if first_word == Some("fn") => "a function is written like this: fn taxed(x) = x * 1.2".into(),
        None if first_word == Some("import") => r#"an import is written like this: import "lib.flow""#.into(),
        None if STAGES.iter().any(|stage| rest.starts_with(stage.keyword)) => "put `|` before each stage".into(),
        None => {
            r#"a pipeline looks like this: source file("sales.csv") { user: string } | keyBy user | reduce n = count()"#
                .into()
        }
    }
}
