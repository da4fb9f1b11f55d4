//! Statements and stages as the first release exported them.
//!
//! Callers match on these types exhaustively, so they cannot gain a variant. They are made from those of
//! [`crate::syntax`], and a stage that they cannot hold is refused.

use crate::ast::{Call, Expr, Head, Item, Lambda, Name, SortTerm, Test};
use crate::{Diagnostic, Span, syntax};

/// One top-level statement of a flow.
#[derive(Clone, Debug)]
pub enum Statement {
    /// `let name = pipeline` names a stream, so that other pipelines can read it.
    Let(Name, Pipeline),
    /// `param name = value` declares a parameter with its default value.
    Param(Name, Expr),
    /// `set name = value` changes a setting. The name may contain dots.
    Set(Name, Expr),
    /// A pipeline whose result has no name.
    Pipeline(Pipeline),
    /// A `test` block. Only `weir test` runs it.
    Test(Test),
}

/// An input, and the stages that its rows pass through: `head | stage | stage`.
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub head: Head,
    pub stages: Vec<Stage>,
    pub span: Span,
}

/// One step of a pipeline, which follows a `|`.
#[derive(Clone, Debug)]
pub struct Stage {
    pub kind: StageKind,
    /// The arguments of the `with (…)` that follows the stage. The list is empty if there is none.
    pub options: Vec<Item>,
    pub span: Span,
}

/// Which stage was written, with its operands. `docs/language.md` says what each stage does.
#[derive(Clone, Debug)]
pub enum StageKind {
    Filter(Expr),
    Derive(Vec<Item>),
    Select(Vec<Item>),
    KeyBy(Vec<Item>),
    Reduce(Vec<Item>),
    /// `reduce (state, row) => { … }`
    CustomReduce(Lambda),
    /// `fold { initial state } (state, row) => { … }`
    Fold(Vec<Item>, Lambda),
    Running(Vec<Item>),
    Reorder,
    MaxBy(Expr),
    MinBy(Expr),
    /// `dedup first` or `dedup last`. The planner checks the word.
    Dedup(Name),
    /// `topN count by terms`
    TopN(Expr, Vec<SortTerm>),
    /// `join [left] other on condition`
    Join {
        left: bool,
        other: Name,
        on: Expr,
    },
    Unnest(Name),
    Union(Name),
    Watermark(Expr),
    Window(Call),
    Sink(Call),
}

/// Parses a whole flow. The error describes the first mistake that was found.
///
/// The tree holds only the stages of the first release. Any other is an error here.
pub fn parse(text: &str) -> Result<Vec<Statement>, Diagnostic> {
    syntax::parse(text)?.into_iter().map(statement).collect()
}

fn statement(statement: syntax::Statement) -> Result<Statement, Diagnostic> {
    Ok(match statement {
        syntax::Statement::Let(name, named) => Statement::Let(name, pipeline(named)?),
        syntax::Statement::Param(name, value) => Statement::Param(name, value),
        syntax::Statement::Set(name, value) => Statement::Set(name, value),
        syntax::Statement::Pipeline(unnamed) => Statement::Pipeline(pipeline(unnamed)?),
        syntax::Statement::Test(test) => Statement::Test(test),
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
        Join(_) | Match(_) => {
            return Err(span.error("`weir_dsl::ast` cannot hold this stage", "use the flow through the crate `weir`"));
        }
    };
    Ok(Stage { kind, options, span })
}
