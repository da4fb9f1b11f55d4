//! The upper levels of the syntax tree: statements, pipelines and stages. Their parts are in [`crate::ast`].
//!
//! This module is shared between weir's own crates. It is not part of the stable interface, and will gain stages.

use crate::Span;
use crate::ast::{Call, Expr, Head, Item, Lambda, Name, SortTerm, Test};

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
    Join(Join),
    Match(Match),
    Unnest(Name),
    Union(Name),
    Watermark(Expr),
    Window(Call),
    Sink(Call),
}

/// `join [type] [timing] other [as alias] on condition`
#[derive(Clone, Debug)]
pub struct Join {
    /// `left`, `right`, `full`, `semi` or `anti`.
    pub join_type: Option<Name>,
    /// `asof` or `latest`.
    pub timing: Option<Name>,
    pub other: Name,
    pub alias: Option<Name>,
    pub on: Expr,
}

/// `match (pattern) { step: condition, … } => { name: result, … }`
#[derive(Clone, Debug)]
pub struct Match {
    pub pattern: Pattern,
    pub conditions: Vec<Item>,
    pub results: Vec<Item>,
}

/// A regular expression over the steps of a `match`.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum PatternKind {
    Step(Name),
    /// `not step`. The planner checks that it stands last.
    Not(Name),
    Sequence(Vec<Pattern>),
    Alternatives(Vec<Pattern>),
    Repeat {
        pattern: Box<Pattern>,
        count: RepeatCount,
        is_greedy: bool,
    },
}

/// How often a part of a pattern is repeated.
#[derive(Clone, Debug)]
pub enum RepeatCount {
    /// `?`
    AtMostOnce,
    /// `*`
    Any,
    /// `+`
    AtLeastOnce,
    /// `{min,max}`, where either may be left out. `{n}` has the same number for both.
    Between(Option<Box<Expr>>, Option<Box<Expr>>),
}
