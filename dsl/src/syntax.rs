//! The upper levels of the syntax tree: statements, pipelines and stages. Their parts are in [`crate::ast`].
//!
//! This module is shared between weir's own crates. It is not part of the stable interface, and will gain stages.

use crate::ast::{Call, Expr, ExprKind, FieldDecl, Head, Item, Lambda, Name, SortTerm, Test, TypeExpr};
use crate::{Diagnostic, Span};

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
    Function(FunctionDefinition),
    /// `import "path"` takes the functions of another file.
    Import(Name),
}

/// `fn name(parameters) [-> type] = body`
#[derive(Clone, Debug)]
pub struct FunctionDefinition {
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub result: Option<TypeExpr>,
    pub body: Expr,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Name,
    pub ty: Option<TypeExpr>,
}

impl FunctionDefinition {
    /// The body, if it is `python(…)`.
    pub fn python_call(&self) -> Option<&Call> {
        match &self.body.kind {
            ExprKind::Call(call, None) if call.name.text == "python" => Some(call),
            _ => None,
        }
    }

    /// Fails unless `call` has a value for each parameter, and no more.
    pub fn check_arity(&self, call: &Call) -> Result<(), Diagnostic> {
        if call.args.len() == self.parameters.len() {
            return Ok(());
        }
        let name = &self.name.text;
        let parameters: Vec<&str> = self.parameters.iter().map(|parameter| parameter.name.text.as_str()).collect();
        let message = format!("`{name}` cannot take {} value(s)", call.args.len());
        Err(call.span.error(message, format!("write {name}({})", parameters.join(", "))))
    }
}

/// [`TypeExpr`] is a released enum, so `map(key, value)` is held as a record with these fields. No name that a schema
/// declares has a back quote.
pub(crate) const MAP_TYPE_FIELDS: [&str; 2] = ["`key", "`value"];

impl TypeExpr {
    /// The key's and the value's type, if this is a map. Their names have the span of those types.
    #[doc(hidden)]
    pub fn as_map(&self) -> Option<[&FieldDecl; 2]> {
        let TypeExpr::Record(fields) = self else { return None };
        let [key, value] = &fields[..] else { return None };
        (key.name.text == MAP_TYPE_FIELDS[0]).then_some([key, value])
    }
}

/// Reads a number of calendar months, such as `3mo`. They have no fixed length, and so are no literal, but a word.
pub fn parse_months(word: &str) -> Option<u32> {
    word.strip_suffix("mo").filter(|digits| !digits.starts_with('+'))?.parse().ok()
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
    Drop(Vec<Name>),
    Rename(Vec<Renaming>),
    Sort(Vec<SortTerm>),
    Limit(Expr),
    Lookup(Lookup),
}

/// `new = old`
#[derive(Clone, Debug)]
pub struct Renaming {
    pub new: Name,
    pub old: Name,
}

/// `lookup name = service(…) { schema }`
#[derive(Clone, Debug)]
pub struct Lookup {
    pub name: Name,
    pub service: Call,
    pub schema: Vec<FieldDecl>,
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
