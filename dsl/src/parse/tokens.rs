//! Splits a flow into tokens for the formatter.
//!
//! The syntax tree drops comments, brackets and whitespace. The list of tokens loses nothing: each token with the gap
//! before it, followed by the tail, is the original text.

use std::ops::Range;

use pest::Parser;

use super::{Grammar, Pair, Result, Rule, match_statements};
use crate::line_joining;

/// One word, literal, operator or punctuation character of a flow.
pub(crate) struct Token<'a> {
    pub text: &'a str,
    /// The spaces, line breaks and comments between the previous token and this one.
    pub gap: String,
    /// Whether the formatter writes no space before this token, as for the opening bracket of a call.
    pub is_attached: bool,
    /// Whether this is the `|` before a stage, and not one within a pattern.
    pub is_pipe: bool,
    pub starts_statement: bool,
    pub starts_test_step: bool,
}

/// All tokens of a flow, with a record of how the grammar grouped them.
pub(crate) struct Tokens<'a> {
    pub list: Vec<Token<'a>>,
    text: &'a str,
    /// The offset in `text` at which the last token so far ends.
    end: usize,
    /// Whether the last token so far is a unary minus, to which the next token is attached.
    follows_minus_sign: bool,
    /// Every match of a rule, children before their parent.
    matches: Vec<RuleMatch>,
}

/// One match of a rule of the grammar, in a form that does not depend on whitespace.
#[derive(PartialEq)]
struct RuleMatch {
    rule: Rule,
    /// The indices of the tokens that the match covers.
    tokens: Range<usize>,
}

impl<'a> Tokens<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        let joined = line_joining::join_lines(text)?;
        let mut tokens = Tokens { list: Vec::new(), text, end: 0, follows_minus_sign: false, matches: Vec::new() };
        for statement in match_statements(text, &joined)? {
            tokens.add_match(statement, Rule::flow, &joined);
        }
        Ok(tokens)
    }

    /// Returns the whitespace and comments after the last token.
    pub(crate) fn tail(&self) -> &'a str {
        &self.text[self.end..]
    }

    /// Whether both flows have the same tokens, grouped by the grammar in the same way, and the same comments.
    pub(crate) fn is_equivalent_to(&self, other: &Self) -> bool {
        self.matches == other.matches
            && self.list.iter().map(|token| token.text).eq(other.list.iter().map(|token| token.text))
            && self.comments() == other.comments()
    }

    fn comments(&self) -> Vec<&str> {
        let gaps = self.list.iter().map(|token| token.gap.as_str()).chain([self.tail()]);
        gaps.flat_map(|gap| gap.split('\n')).filter_map(comment_in).collect()
    }

    /// Appends the tokens of `pair`, which is a child of a match of `parent`.
    fn add_match(&mut self, pair: Pair, parent: Rule, joined: &str) {
        let rule = pair.as_rule();
        let whole = pair.as_span();
        let first = self.list.len();
        let children = pair.into_inner();

        // An empty `{}` or `[]` has no children either, but it is two tokens.
        let is_single_token = children.peek().is_none() && !matches!(rule, Rule::schema | Rule::record | Rule::list);
        if is_single_token {
            self.push(whole.start()..whole.end(), parent);
            self.follows_minus_sign = rule == Rule::negate;
        } else {
            for child in children {
                self.add_punctuation(child.as_span().start(), rule, joined);
                self.add_match(child, rule, joined);
            }
            self.add_punctuation(whole.end(), rule, joined);
        }

        if rule == Rule::quantifier {
            for token in &mut self.list[first..] {
                token.is_attached = true;
            }
        }
        if let Some(token) = self.list.get_mut(first) {
            token.starts_statement |= parent == Rule::flow;
            token.starts_test_step |= parent == Rule::test_block && !matches!(rule, Rule::kw_test | Rule::string);
        }
        self.matches.push(RuleMatch { rule, tokens: first..self.list.len() });
    }

    /// Appends the punctuation between the last token and the offset `until`. Punctuation that has no rule of its own
    /// in the grammar is always one character long.
    fn add_punctuation(&mut self, until: usize, parent: Rule, joined: &str) {
        let from = self.end;
        for (at, character) in joined[from..until].char_indices().filter(|(_, c)| !c.is_whitespace()) {
            self.push(from + at..from + at + character.len_utf8(), parent);
        }
    }

    /// Appends the token that occupies `bytes` of the text, and decides whether a space belongs before it.
    fn push(&mut self, bytes: Range<usize>, parent: Rule) {
        let whole = self.text;
        let gap = whole[self.end..bytes.start].to_string();
        let text = &whole[bytes.start..bytes.end];
        let previous = self.list.last().map_or("", |token| token.text);
        let is_attached = match (previous, text) {
            ("(" | "[" | "." | "$", _) | (_, "," | ":" | "." | ")" | "]") | ("{", "}") => true,
            _ if self.follows_minus_sign => true,
            (_, "(") => matches!(parent, Rule::call | Rule::cast | Rule::map_type | Rule::parameters),
            (_, "[") => parent == Rule::index,
            _ => false,
        };
        let is_pipe = text == "|" && parent == Rule::pipeline;
        self.list.push(Token { text, gap, is_attached, is_pipe, starts_statement: false, starts_test_step: false });
        self.end = bytes.end;
        self.follows_minus_sign = false;
    }
}

/// Returns the comment in one line of a gap, with its `#`.
pub(crate) fn comment_in(line: &str) -> Option<&str> {
    line.find('#').map(|start| line[start..].trim_end())
}

/// Returns `name` as a schema would declare it, in back quotes if it needs them. Returns `None` if it cannot be written
/// even in back quotes.
pub fn written_name(name: &str) -> Option<String> {
    if name.is_empty() || name.contains(|c: char| c == '`' || c.is_control()) {
        return None;
    }
    let is_word = Grammar::parse(Rule::name, name).is_ok_and(|pairs| pairs.as_str() == name);
    Some(if is_word && line_joining::join_lines(name).is_ok() { name.to_string() } else { format!("`{name}`") })
}
