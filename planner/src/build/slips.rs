//! Likely mistakes in a stage as it is written. They give warnings and better hints, and never change a plan.

use std::collections::HashSet;

use weir_dsl::ast::{BinaryOp, Call, Expr, ExprKind as Syntax, Item, Literal, StageKind};
use weir_dsl::{Diagnostic, Span};

use super::Builder;
use super::stream::Stream;
use crate::bind::{AGGREGATES, BACK_QUOTES};
use weir_values::as_strftime;

/// For one stage. Showing a warning takes a pass over the flow's text.
const MAX_WARNINGS: usize = 10;
/// What `to_char` takes for a duration, in place of a pattern.
const DURATION_STYLES: [&str; 2] = ["pretty", "ISO8601"];

/// What may explain an error in a stage.
#[derive(Default)]
pub struct Suspects<'a> {
    /// Strings that are a column's name.
    quoted: Vec<(Span, &'a str)>,
    /// For each `stream.column`, where the stream's name is, and the column.
    qualified: Vec<(Span, &'a str)>,
}

impl Suspects<'_> {
    pub fn explain(&self, mut error: Diagnostic) -> Diagnostic {
        let Some(at) = error.span else { return error };
        if let Some((_, column)) = self.qualified.iter().find(|(span, _)| *span == at) {
            error.hint = format!("write `{column}` alone: only the other side of a `join`'s `on` names its stream");
        } else if let Some((span, column)) = self.quoted.iter().find(|(span, _)| at.to(*span) == at) {
            let hint = for_the_column(column);
            error.hint = if *span == at { hint } else { format!("{hint}; otherwise, {}", error.hint) };
        }
        error
    }
}

impl Builder<'_> {
    pub(super) fn look_for_slips<'s>(&mut self, stream: &Stream, stage: &'s StageKind) -> Suspects<'s> {
        let columns: HashSet<&str> = stream.columns.iter().map(|column| column.name.as_str()).collect();
        let is_column = |expr: &Expr| string(expr).is_some_and(|text| columns.contains(text));
        let constant = |expr: &Expr| {
            let text = string(expr)?;
            let hint = if columns.contains(text) { for_the_column(text) } else { BACK_QUOTES.to_string() };
            Some(expr.span.error("this is text, the same for every row, and not a column", hint))
        };
        let (mut suspects, mut warnings) = (Suspects::default(), Vec::<Diagnostic>::new());
        let mut pending = expressions(stage);
        if matches!(stage, StageKind::MaxBy(_) | StageKind::MinBy(_) | StageKind::TopN(..)) {
            warnings.extend(pending.iter().copied().filter_map(constant));
        }
        pending.reverse();
        while let Some(expr) = pending.pop() {
            match &expr.kind {
                Syntax::Literal(Literal::String(text)) if is_column(expr) => {
                    suspects.quoted.push((expr.span, text.as_str()));
                }
                Syntax::Field(owner, column) => {
                    if let Syntax::Name(name) = &owner.kind
                        && self.streams.contains_key(name)
                        && !columns.contains(name.as_str())
                    {
                        suspects.qualified.push((owner.span, column.text.as_str()));
                    }
                }
                Syntax::Binary(BinaryOp::Compare(_), a, b) if is_column(a) && string(b).is_some() => {
                    warnings.extend(constant(a));
                }
                Syntax::Call(call, _) if AGGREGATES.iter().any(|(name, _)| *name == call.name.text) => {
                    warnings.extend(values(&call.args).filter_map(constant));
                }
                Syntax::Call(call, _) => warnings.extend(time_patterns(call).filter_map(without_fields)),
                _ => {}
            }
            pending.extend(expr.kind.children().into_iter().rev());
        }
        self.warnings.extend(warnings.into_iter().take(MAX_WARNINGS));
        suspects
    }
}

fn for_the_column(name: &str) -> String {
    format!("for the column, use back quotes: `{name}`")
}

fn string(expr: &Expr) -> Option<&str> {
    if let Syntax::Literal(Literal::String(text)) = &expr.kind { Some(text.as_str()) } else { None }
}

fn values(items: &[Item]) -> impl Iterator<Item = &Expr> {
    items.iter().map(|item| &item.value)
}

fn expressions(stage: &StageKind) -> Vec<&Expr> {
    use StageKind::*;
    match stage {
        Filter(expr) | MaxBy(expr) | MinBy(expr) | Watermark(expr) | Join { on: expr, .. } => vec![expr],
        Derive(items) | Select(items) | KeyBy(items) | Reduce(items) | Running(items) => values(items).collect(),
        CustomReduce(lambda) | Fold(_, lambda) => values(&lambda.body).collect(),
        TopN(_, terms) => terms.iter().map(|term| &term.expr).collect(),
        Window(call) => values(&call.args).collect(),
        Reorder | Dedup(_) | Unnest(_) | Union(_) | Sink(_) => Vec::new(),
    }
}

fn time_patterns(call: &Call) -> impl Iterator<Item = &Expr> {
    let name = call.name.text.as_str();
    let takes_patterns =
        matches!(name, "to_char" | "date_format" | "to_date" | "to_unixtime") || name.starts_with("to_time");
    values(&call.args).skip(1).filter(move |_| takes_patterns)
}

fn without_fields(pattern: &Expr) -> Option<Diagnostic> {
    let text = string(pattern).filter(|text| !text.contains('%') && !DURATION_STYLES.contains(text))?;
    let hint = match as_strftime(text) {
        Some(ours) => format!("write it as a strftime pattern: {ours:?}"),
        None => r#"write a strftime pattern, such as "%Y-%m-%d %H:%M:%S""#.to_string(),
    };
    Some(pattern.span.error("this pattern has no `%` field, so it stands for just this text", hint))
}
