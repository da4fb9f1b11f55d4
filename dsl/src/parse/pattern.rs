//! Builds the pattern of a `match` from the grammar's match.

use super::expr::primary;
use super::{Children, Pair, Result, Rule, name, span};
use crate::syntax::{Pattern, PatternKind, RepeatCount};

/// Converts a match of the rule `pattern`, or of any rule within it. A group of one part is that part.
pub(super) fn pattern(pair: Pair) -> Result<Pattern> {
    let span = span(&pair);
    let kind = match pair.as_rule() {
        Rule::name => PatternKind::Step(name(pair)),
        Rule::absent_step => {
            let mut children = Children::of(pair);
            children.required();
            PatternKind::Not(name(children.required()))
        }
        Rule::repeated => {
            let mut children = Children::of(pair);
            let part = pattern(children.required())?;
            let Some(mut quantifier) = children.optional(Rule::quantifier).map(Children::of) else { return Ok(part) };
            let count = repeat_count(quantifier.required())?;
            PatternKind::Repeat { pattern: Box::new(part), count, is_greedy: quantifier.optional(Rule::lazy).is_none() }
        }
        rule => {
            let mut parts = Children::of(pair).rest(pattern)?;
            match rule {
                _ if parts.len() == 1 => return Ok(parts.remove(0)),
                Rule::sequence => PatternKind::Sequence(parts),
                _ => PatternKind::Alternatives(parts),
            }
        }
    };
    Ok(Pattern { kind, span })
}

fn repeat_count(pair: Pair) -> Result<RepeatCount> {
    let rule = pair.as_rule();
    let sign = pair.as_str();
    let mut children = Children::of(pair);
    let mut count = |rule: Rule| {
        children.optional(rule).map(|count| primary(Children::of(count).required()).map(Box::new)).transpose()
    };
    Ok(match (rule, sign) {
        (Rule::repeat_sign, "?") => RepeatCount::AtMostOnce,
        (Rule::repeat_sign, "*") => RepeatCount::Any,
        (Rule::repeat_sign, _) => RepeatCount::AtLeastOnce,
        (Rule::exact_count, _) => {
            let exact = count(Rule::least)?;
            RepeatCount::Between(exact.clone(), exact)
        }
        _ => RepeatCount::Between(count(Rule::least)?, count(Rule::most)?),
    })
}
