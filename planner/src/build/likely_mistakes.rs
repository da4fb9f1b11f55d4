//! Finds likely mistakes in a stage as it is written, such as a column's name in the quotes of a string.
//!
//! What is found here gives a warning, or a better hint for an error. It never changes the plan.

use std::collections::HashSet;

use weir_dsl::ast::{BinaryOp, Call, Expr, ExprKind as Syntax, Literal};
use weir_dsl::syntax::StageKind;
use weir_dsl::{Diagnostic, Span};
use weir_values::as_strftime;

use super::PlanBuilder;
use super::stages::{expressions_of, values_of};
use super::stream::Stream;
use crate::bind::{AGGREGATES, BACK_QUOTES_HINT};

/// Showing a warning takes a pass over the flow's text, so one stage may give only this many.
const MAX_WARNINGS: usize = 10;
/// The words that `to_char` takes for a duration, in place of a pattern.
const DURATION_STYLES: [&str; 2] = ["pretty", "ISO8601"];

/// Text that the flow's author probably meant to be this column.
struct MeantColumn<'a> {
    span: Span,
    column: &'a str,
}

/// What may be the cause, if the stage turns out to have an error.
#[derive(Default)]
pub(super) struct ErrorHints<'a> {
    /// The strings whose text is a column's name.
    quoted: Vec<MeantColumn<'a>>,
    /// The columns that are written as `stream.column`. The span is that of the stream's name.
    qualified: Vec<MeantColumn<'a>>,
}

impl ErrorHints<'_> {
    /// Gives `error` a better hint, if it points at one of the likely mistakes.
    pub(super) fn improve(&self, mut error: Diagnostic) -> Diagnostic {
        let Some(at) = error.span else { return error };
        if let Some(MeantColumn { column, .. }) = self.qualified.iter().find(|meant| meant.span == at) {
            error.hint = format!("write `{column}` alone: only the other side of a `join`'s `on` names its stream");
        } else if let Some(meant) = self.quoted.iter().find(|meant| at.to(meant.span) == at) {
            let hint = back_quotes_hint(meant.column);
            error.hint = if meant.span == at { hint } else { format!("{hint}; otherwise, {}", error.hint) };
        }
        error
    }
}

impl PlanBuilder<'_> {
    /// Also gives what is needed to improve the stage's error, should it have one.
    pub(super) fn warn_of_likely_mistakes<'s>(&mut self, stream: &Stream, stage: &'s StageKind) -> ErrorHints<'s> {
        let columns: HashSet<&str> = stream.columns.iter().map(|column| column.name.as_str()).collect();
        let is_quoted_column = |expr: &Expr| string_literal(expr).is_some_and(|text| columns.contains(text));
        // For an expression where a column belongs, and where a string would make no sense.
        let warn_if_string = |expr: &Expr| {
            let text = string_literal(expr)?;
            let hint = if columns.contains(text) { back_quotes_hint(text) } else { BACK_QUOTES_HINT.to_string() };
            Some(expr.span.error("this is text, the same for every row, and not a column", hint))
        };

        let mut hints = ErrorHints::default();
        let mut warnings: Vec<Diagnostic> = Vec::new();
        let mut unvisited = expressions_of(stage);
        if matches!(stage, StageKind::MaxBy(_) | StageKind::MinBy(_) | StageKind::TopN(..) | StageKind::Sort(_)) {
            warnings.extend(unvisited.iter().copied().filter_map(warn_if_string));
        }
        // The stack is kept in reverse, so that the warnings come in the order of the text.
        unvisited.reverse();
        while let Some(expr) = unvisited.pop() {
            match &expr.kind {
                Syntax::Literal(Literal::String(text)) if is_quoted_column(expr) => {
                    hints.quoted.push(MeantColumn { span: expr.span, column: text });
                }
                Syntax::Field(owner, column) => {
                    if let Syntax::Name(name) = &owner.kind
                        && self.streams.contains_key(name)
                        && !columns.contains(name.as_str())
                        && !matches!(stage, StageKind::Join(join) if join.other.text == *name)
                    {
                        hints.qualified.push(MeantColumn { span: owner.span, column: &column.text });
                    }
                }
                Syntax::Binary(BinaryOp::Compare(_), a, b) if is_quoted_column(a) && string_literal(b).is_some() => {
                    warnings.extend(warn_if_string(a));
                }
                Syntax::Call(call, _) if AGGREGATES.iter().any(|known| known.name == call.name.text) => {
                    // The second value of `string_agg` is its separator.
                    let values = if call.name.text == "string_agg" { 1 } else { usize::MAX };
                    warnings.extend(values_of(&call.args).take(values).filter_map(warn_if_string));
                }
                Syntax::Call(call, _) => warnings.extend(time_patterns(call).filter_map(warn_if_pattern_has_no_field)),
                _ => {}
            }
            unvisited.extend(expr.kind.children().into_iter().rev());
        }
        self.warnings.extend(warnings.into_iter().take(MAX_WARNINGS));
        hints
    }
}

fn back_quotes_hint(column: &str) -> String {
    format!("for the column, use back quotes: `{column}`")
}

fn string_literal(expr: &Expr) -> Option<&str> {
    if let Syntax::Literal(Literal::String(text)) = &expr.kind { Some(text.as_str()) } else { None }
}

/// The arguments of `call` that are strftime patterns.
fn time_patterns(call: &Call) -> impl Iterator<Item = &Expr> {
    let name = call.name.text.as_str();
    let takes_patterns =
        matches!(name, "to_char" | "date_format" | "to_date" | "to_unixtime") || name.starts_with("to_time");
    values_of(&call.args).skip(1).filter(move |_| takes_patterns)
}

/// A pattern without a `%` is most likely one of Java's or SQL's, such as `yyyy-MM-dd`.
fn warn_if_pattern_has_no_field(pattern: &Expr) -> Option<Diagnostic> {
    let text = string_literal(pattern).filter(|text| !text.contains('%') && !DURATION_STYLES.contains(text))?;
    let hint = match as_strftime(text) {
        Some(translated) => format!("write it as a strftime pattern: {translated:?}"),
        None => r#"write a strftime pattern, such as "%Y-%m-%d %H:%M:%S""#.to_string(),
    };
    Some(pattern.span.error("this pattern has no `%` field, so it stands for just this text", hint))
}
