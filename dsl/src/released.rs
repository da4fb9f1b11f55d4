//! Parses a flow into the statements and stages of the first release. They are made from those of [`crate::syntax`],
//! and a stage that they cannot hold is refused.

use crate::ast::{Pipeline, Stage, StageKind, Statement};
use crate::{Diagnostic, parse_syntax, syntax};

const HINT: &str = "use the flow through the crate `weir`";

/// Parses a whole flow. The error describes the first mistake that was found.
///
/// The tree holds only the stages of the first release. Any other is an error here.
pub fn parse(text: &str) -> Result<Vec<Statement>, Diagnostic> {
    parse_syntax(text)?.into_iter().map(statement).collect()
}

fn statement(statement: syntax::Statement) -> Result<Statement, Diagnostic> {
    Ok(match statement {
        syntax::Statement::Let(name, named) => Statement::Let(name, pipeline(named)?),
        syntax::Statement::Param(name, value) => Statement::Param(name, value),
        syntax::Statement::Set(name, value) => Statement::Set(name, value),
        syntax::Statement::Pipeline(unnamed) => Statement::Pipeline(pipeline(unnamed)?),
        syntax::Statement::Test(test) => Statement::Test(test),
        syntax::Statement::Function(syntax::FunctionDefinition { name, .. }) | syntax::Statement::Import(name) => {
            return Err(name.span.error("`weir_dsl::ast` cannot hold this statement", HINT));
        }
    })
}

fn pipeline(syntax::Pipeline { head, stages, span }: syntax::Pipeline) -> Result<Pipeline, Diagnostic> {
    Ok(Pipeline { head, stages: stages.into_iter().map(stage).collect::<Result<_, _>>()?, span })
}

fn stage(syntax::Stage { kind, options, span }: syntax::Stage) -> Result<Stage, Diagnostic> {
    use syntax::StageKind::*;
    let kind = match kind {
        Filter(condition) => StageKind::Filter(condition),
        Derive(items) => StageKind::Derive(items),
        Select(items) => StageKind::Select(items),
        KeyBy(items) => StageKind::KeyBy(items),
        Reduce(items) => StageKind::Reduce(items),
        CustomReduce(lambda) => StageKind::CustomReduce(lambda),
        Fold(start, lambda) => StageKind::Fold(start, lambda),
        Running(items) => StageKind::Running(items),
        Reorder => StageKind::Reorder,
        MaxBy(by) => StageKind::MaxBy(by),
        MinBy(by) => StageKind::MinBy(by),
        Dedup(which) => StageKind::Dedup(which),
        TopN(count, terms) => StageKind::TopN(count, terms),
        Unnest(column) => StageKind::Unnest(column),
        Union(other) => StageKind::Union(other),
        Watermark(time) => StageKind::Watermark(time),
        Window(call) => StageKind::Window(call),
        Sink(call) => StageKind::Sink(call),
        Join(syntax::Join { join_type, timing: None, other, alias: None, on })
            if join_type.as_ref().is_none_or(|word| word.text == "left") =>
        {
            StageKind::Join { left: join_type.is_some(), other, on }
        }
        Join(_) | Match(_) | Drop(_) | Rename(_) | Sort(_) | Limit(_) | Lookup(_) => {
            return Err(span.error("`weir_dsl::ast` cannot hold this stage", HINT));
        }
    };
    Ok(Stage { kind, options, span })
}
