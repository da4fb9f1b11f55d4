//! For each kind of stage: the method that builds it, the options that its `with` takes, and its expressions.

use weir_dsl::ast::{self, Item};
use weir_dsl::syntax::{self, StageKind, StageKind::*};

use super::PlanBuilder;
use super::stream::Stream;
use crate::bind::SortDirection;
use crate::{Options, Result};

impl PlanBuilder<'_> {
    pub(super) fn add_stage(&mut self, stream: Stream, stage: &syntax::Stage) -> Result<Stream> {
        let with = &self.stage_options(stage)?;
        // The `id:` of a `window` names the state of the keyed stage after it.
        if let Some(id) = with.get("id").filter(|_| !matches!(stage.kind, Window(_))) {
            self.name_state(id)?;
        }
        match &stage.kind {
            Filter(condition) => self.filter(stream, condition),
            Derive(items) => self.derive(stream, items),
            Select(items) => self.select(stream, items),
            Drop(names) => self.drop_columns(stream, names),
            Rename(renamings) => self.rename(stream, renamings),
            Lookup(lookup) => self.lookup(stream, lookup, with),
            Sort(terms) => self.sort(stream, terms),
            Limit(n) => self.limit(stream, n),
            KeyBy(items) => self.key_by(stream, items),
            Unnest(column) => self.unnest(stream, column),
            Union(other) => self.union(stream, other),
            Join(join) => self.join(stream, join, with),
            Match(pattern) => self.match_pattern(stream, pattern, with),
            Watermark(expr) => self.watermark(stream, expr, with),
            Window(call) => self.window(stream, call, with),
            Reorder => self.reorder(stream),
            Reduce(items) => self.reduce(stream, items, with),
            MaxBy(by) => self.best_row(stream, by, SortDirection::Descending, with),
            MinBy(by) => self.best_row(stream, by, SortDirection::Ascending, with),
            Dedup(which) => self.dedup(stream, which, with),
            TopN(n, terms) => self.top_n(stream, n, terms, with),
            Running(items) => self.running(stream, items, with),
            CustomReduce(lambda) => self.custom_reduce(stream, lambda, with),
            Fold(start, lambda) => self.fold(stream, start, lambda, with),
            Sink(_) => Err(stage.span.error(
                "a sink stands last, in a pipeline that has no name",
                "name the stream with `let`, then start a pipeline from that name for each sink",
            )),
        }
    }

    /// Reads a stage's `with (…)`, and refuses any option that its kind does not take.
    pub(super) fn stage_options(&self, stage: &syntax::Stage) -> Result<Options> {
        let allowed: &[&str] = match &stage.kind {
            Reduce(_) | CustomReduce(_) | Dedup(_) => &["ttl", "id"],
            Fold(..) => &["ttl", "emit", "id"],
            Running(_) => &["ttl", "over", "rows", "id"],
            MaxBy(_) | MinBy(_) | TopN(..) => &["ttl", "ties", "id"],
            Join(_) => &["refresh", "ttl", "id"],
            Match(_) => &["within", "gaps", "overlap", "id"],
            Watermark(_) => &["idle", "advance", "max_ahead"],
            Window(_) => &["lateness", "early", "keep", "id"],
            Lookup(_) => &["concurrency", "cache", "timeout"],
            Reorder | Sort(_) | Limit(_) => &["id"],
            Filter(_) | Derive(_) | Select(_) | Drop(_) | Rename(_) | KeyBy(_) | Unnest(_) | Union(_) | Sink(_) => &[],
        };
        let options = self.constants.options("with", stage.span, &stage.options)?;
        options.expect(0, allowed, "with (ttl: 1h)")?;
        Ok(options)
    }
}

/// The expressions of a stage that can refer to columns, in the order in which they are written.
pub(super) fn expressions_of(stage: &StageKind) -> Vec<&ast::Expr> {
    match stage {
        Filter(expr) | MaxBy(expr) | MinBy(expr) | Watermark(expr) => vec![expr],
        Join(join) => vec![&join.on],
        Match(pattern) => values_of(&pattern.conditions).chain(values_of(&pattern.results)).collect(),
        Derive(items) | Select(items) | KeyBy(items) | Reduce(items) | Running(items) => values_of(items).collect(),
        CustomReduce(lambda) | Fold(_, lambda) => values_of(&lambda.body).collect(),
        TopN(_, terms) | Sort(terms) => terms.iter().map(|term| &term.expr).collect(),
        Window(call) => values_of(&call.args).collect(),
        Reorder | Dedup(_) | Unnest(_) | Union(_) | Sink(_) | Drop(_) | Rename(_) | Limit(_) | Lookup(_) => Vec::new(),
    }
}

pub(super) fn values_of(items: &[Item]) -> impl Iterator<Item = &ast::Expr> {
    items.iter().map(|item| &item.value)
}
