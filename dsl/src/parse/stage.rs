//! Builds one stage of a pipeline from the grammar's match.
//!
//! Every stage of `flow.pest` has an arm in [`stage_kind`] and its keyword in [`STAGES`], from which errors take their
//! suggestions and examples.

use super::expr::{expr, primary};
use super::pattern::pattern;
use super::{Children, Pair, Result, Rule, call, item, items, name, schema, span, sql_hints};
use crate::Diagnostic;
use crate::ast::{Lambda, Name, SortTerm};
use crate::syntax::{Join, Lookup, Match, Renaming, Stage, StageKind};

/// What error messages need to know about a stage.
pub(super) struct StageSyntax {
    pub keyword: &'static str,
    /// A correct use of the stage, which is shown when the user's does not parse.
    pub example: &'static str,
}

/// Every stage, in the order in which a hint lists them.
pub(super) const STAGES: &[StageSyntax] = &[
    StageSyntax { keyword: "filter", example: "filter amount > 0" },
    StageSyntax { keyword: "derive", example: "derive total = price * quantity" },
    StageSyntax { keyword: "select", example: "select user, total = price * quantity" },
    StageSyntax { keyword: "drop", example: "drop note, raw" },
    StageSyntax { keyword: "rename", example: "rename new_name = old_name" },
    StageSyntax { keyword: "keyBy", example: "keyBy user, day = date_trunc(\"day\", ts)" },
    StageSyntax { keyword: "reduce", example: "reduce n = count(), total = sum(amount)" },
    StageSyntax { keyword: "fold", example: "fold { n: 0 } (s, row) => { n: s.n + 1 }" },
    StageSyntax { keyword: "running", example: "running total = sum(amount)" },
    StageSyntax { keyword: "reorder", example: "reorder" },
    StageSyntax { keyword: "maxBy", example: "maxBy amount" },
    StageSyntax { keyword: "minBy", example: "minBy amount" },
    StageSyntax { keyword: "dedup", example: "dedup first" },
    StageSyntax { keyword: "topN", example: "topN 10 by total" },
    StageSyntax { keyword: "sort", example: "sort by total, name asc" },
    StageSyntax { keyword: "limit", example: "limit 10" },
    StageSyntax { keyword: "lookup", example: "lookup geo = http(concat(\"https://host/\", ip)) { country: string }" },
    StageSyntax { keyword: "join", example: "join users on user == users.id" },
    StageSyntax { keyword: "match", example: "match (bad+ good) { bad: not ok, good: ok } => { tries: count(bad) }" },
    StageSyntax { keyword: "unnest", example: "unnest tags" },
    StageSyntax { keyword: "union", example: "union refunds" },
    StageSyntax { keyword: "watermark", example: "watermark ts - 5s" },
    StageSyntax { keyword: "window", example: "window tumble(ts, 1h)" },
    StageSyntax { keyword: "sink", example: "sink stdout()" },
];

/// Converts a match of the rule `stage`, including the `with (…)` that may follow it.
pub(super) fn stage(pair: Pair) -> Result<Stage> {
    let span = span(&pair);
    let mut children = Children::of(pair);
    let kind = stage_kind(children.required())?;
    let options = children.optional(Rule::options).map(items).transpose()?.unwrap_or_default();
    Ok(Stage { kind, options, span })
}

/// Converts the match of one stage's own rule, such as `filter`.
fn stage_kind(pair: Pair) -> Result<StageKind> {
    let rule = pair.as_rule();
    let text = pair.as_str();
    let mut children = Children::of(pair);
    Ok(match rule {
        Rule::filter => StageKind::Filter(expr(children.required())?),
        Rule::derive => StageKind::Derive(children.rest(item)?),
        Rule::select => StageKind::Select(children.rest(item)?),
        Rule::key_by => StageKind::KeyBy(children.rest(item)?),
        Rule::reduce => StageKind::Reduce(children.rest(item)?),
        Rule::custom_reduce => StageKind::CustomReduce(lambda(children.required())?),
        Rule::fold => StageKind::Fold(items(children.required())?, lambda(children.required())?),
        Rule::running => StageKind::Running(children.rest(item)?),
        Rule::reorder => StageKind::Reorder,
        Rule::max_by => StageKind::MaxBy(expr(children.required())?),
        Rule::min_by => StageKind::MinBy(expr(children.required())?),
        Rule::dedup => StageKind::Dedup(name(children.required())),
        Rule::top_n => StageKind::TopN(primary(children.required())?, children.rest(sort_term)?),
        Rule::join => StageKind::Join(Join {
            join_type: children.optional(Rule::join_type).map(name),
            timing: children.optional(Rule::join_timing).map(name),
            other: name(children.required()),
            alias: children.optional(Rule::name).map(name),
            on: expr(children.required())?,
        }),
        Rule::match_stage => StageKind::Match(Match {
            pattern: pattern(children.required())?,
            conditions: match children.optional(Rule::conditions) {
                Some(conditions) => items(Children::of(conditions).required())?,
                None => Vec::new(),
            },
            results: items(children.required())?,
        }),
        Rule::unnest => StageKind::Unnest(name(children.required())),
        Rule::union => StageKind::Union(name(children.required())),
        Rule::watermark => StageKind::Watermark(expr(children.required())?),
        Rule::window => StageKind::Window(call(children.required())?),
        Rule::sink => StageKind::Sink(call(children.required())?),
        Rule::drop => StageKind::Drop(children.rest(|column| Ok(name(column)))?),
        Rule::rename => StageKind::Rename(children.rest(|renaming| {
            let mut names = Children::of(renaming);
            Ok(Renaming { new: name(names.required()), old: name(names.required()) })
        })?),
        Rule::sort => StageKind::Sort(children.rest(sort_term)?),
        Rule::limit => StageKind::Limit(primary(children.required())?),
        Rule::lookup => StageKind::Lookup(Lookup {
            name: name(children.required()),
            service: call(children.required())?,
            schema: schema(children.required())?,
        }),
        // The only other alternative is `unknown_stage`.
        _ => return Err(unknown_stage_error(&name(children.required()), text)),
    })
}

/// Reports a stage that starts with an unknown `word`. If its `text` is a clause of SQL, the hint says what to write.
fn unknown_stage_error(word: &Name, text: &str) -> Diagnostic {
    let mut error = Diagnostic::unknown(word.span, "stage", &word.text, STAGES.iter().map(|stage| stage.keyword));
    if let Some(hint) = sql_hints::for_clause(text) {
        error.hint = hint.to_string();
    }
    error
}

fn lambda(pair: Pair) -> Result<Lambda> {
    let mut children = Children::of(pair);
    Ok(Lambda { state: name(children.required()), row: name(children.required()), body: items(children.required())? })
}

fn sort_term(pair: Pair) -> Result<SortTerm> {
    let mut children = Children::of(pair);
    Ok(SortTerm { expr: expr(children.required())?, ascending: children.optional(Rule::ascending).is_some() })
}
