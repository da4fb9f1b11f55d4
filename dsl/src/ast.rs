//! The syntax tree of a flow.
//!
//! The tree records what was written, and nothing in it has been checked beyond the grammar. Names, expressions, calls,
//! stages and pipelines carry their span in the text, so that a later error can point at them.
//!
//! The statements and stages here are those of the first release. Callers match on them exhaustively, so they cannot
//! gain a variant. weir itself uses the ones in `syntax`.

use crate::Span;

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

/// An identifier without its back quotes, or a quoted string that serves as a name.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// A block of the form `test "name" { steps }`.
#[derive(Clone, Debug)]
pub struct Test {
    pub name: Name,
    pub steps: Vec<TestStep>,
}

/// One step of a `test` block, written as `word`, `word "text"` or `word stream = [rows]`.
#[derive(Clone, Debug)]
pub struct TestStep {
    /// The word that starts the step, such as `given` or `restart`. The planner checks that it is known.
    pub word: Name,
    pub stream: Option<Name>,
    /// The quoted text or the list of rows, if the step has one.
    pub value: Option<Expr>,
}

/// Where a pipeline's rows come from.
#[derive(Clone, Debug)]
pub enum Head {
    /// `source connector(…)`, with the schema in braces if one is declared.
    Source(Call, Option<Vec<FieldDecl>>),
    /// A stream that is referred to by its name.
    Stream(Name),
}

/// One column of a declared schema, or one field of a record type: `name: type [not null]`.
#[derive(Clone, Debug)]
pub struct FieldDecl {
    pub name: Name,
    pub ty: TypeExpr,
    pub not_null: bool,
}

/// A type as it is written.
#[derive(Clone, Debug)]
pub enum TypeExpr {
    /// A type's name with any arguments, such as `int` or `decimal(12, 2)`.
    Named(Call),
    /// `{ name: type, … }`
    Record(Vec<FieldDecl>),
    /// `[element]`
    List(Box<TypeExpr>),
}

/// `name(arguments)`. Functions, connectors, windows and types are all written in this form.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: Name,
    pub args: Vec<Item>,
    pub span: Span,
}

/// One element of a list of columns, arguments or record fields: `value`, `name = value` or `name: value`.
#[derive(Clone, Debug)]
pub struct Item {
    pub name: Option<Name>,
    pub value: Expr,
}

/// The step function of a `fold` or a custom `reduce`: `(state, row) => { column: expr, … }`.
#[derive(Clone, Debug)]
pub struct Lambda {
    pub state: Name,
    pub row: Name,
    pub body: Vec<Item>,
}

/// One term of a `topN`'s order. It is descending unless `asc` follows it.
#[derive(Clone, Debug)]
pub struct SortTerm {
    pub expr: Expr,
    pub ascending: bool,
}

/// An expression as it is written, before names are resolved and types are known.
#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// The height of the tree under this node, where a leaf counts as 1. The parser limits it.
    pub(crate) depth: usize,
}

/// The form of an expression. `is not null`, `not in` and `not between` become `Not` around the plain form.
#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Literal),
    Name(String),
    /// `$name`
    Param(String),
    /// A call of a scalar function or an aggregate, with its `where` condition if it has one.
    Call(Call, Option<Box<Expr>>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    IsNull(Box<Expr>),
    In(Box<Expr>, Vec<Expr>),
    /// The value, the lower bound and the upper bound.
    Between(Box<Expr>, Box<Expr>, Box<Expr>),
    /// The condition, the `then` branch and the `else` branch.
    If(Box<Expr>, Box<Expr>, Box<Expr>),
    /// `cast(value as to)`, or `try_cast(…)` if `or_null` is set.
    Cast {
        value: Box<Expr>,
        to: TypeExpr,
        or_null: bool,
    },
    /// `record.name`
    Field(Box<Expr>, Name),
    /// `list[index]`
    Index(Box<Expr>, Box<Expr>),
    List(Vec<Expr>),
    Record(Vec<Item>),
}

/// The value of a literal. The parser treats a minus sign as an operator, so the numbers that it gives are never
/// negative.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    /// This is wider than the type `int`, because the smallest `int` is written as the negation of a number that `int`
    /// cannot hold.
    Integer(i128),
    /// The number `unscaled` / 10^`scale`.
    Decimal {
        unscaled: i128,
        scale: u8,
    },
    Float(f64),
    String(String),
    /// A duration in microseconds.
    Duration(i64),
    /// A size in bytes.
    Size(u64),
}

/// An operator that stands between two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Or,
    And,
    Compare(Comparison),
    Arithmetic(Arithmetic),
}

/// An operator that compares two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// An operator that computes with two numbers, times or durations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Every binary operator, with the symbol by which a flow writes it.
pub(crate) const OPERATORS: [(&str, BinaryOp); 13] = [
    ("or", BinaryOp::Or),
    ("and", BinaryOp::And),
    ("==", BinaryOp::Compare(Comparison::Equal)),
    ("!=", BinaryOp::Compare(Comparison::NotEqual)),
    ("<", BinaryOp::Compare(Comparison::Less)),
    ("<=", BinaryOp::Compare(Comparison::LessOrEqual)),
    (">", BinaryOp::Compare(Comparison::Greater)),
    (">=", BinaryOp::Compare(Comparison::GreaterOrEqual)),
    ("+", BinaryOp::Arithmetic(Arithmetic::Add)),
    ("-", BinaryOp::Arithmetic(Arithmetic::Subtract)),
    ("*", BinaryOp::Arithmetic(Arithmetic::Multiply)),
    ("/", BinaryOp::Arithmetic(Arithmetic::Divide)),
    ("%", BinaryOp::Arithmetic(Arithmetic::Remainder)),
];

impl BinaryOp {
    /// Returns the operator as a flow writes it.
    pub fn symbol(self) -> &'static str {
        OPERATORS.iter().find(|(_, op)| *op == self).map_or("", |(symbol, _)| symbol)
    }
}

impl Arithmetic {
    /// Returns the operator as a flow writes it.
    pub fn symbol(self) -> &'static str {
        BinaryOp::Arithmetic(self).symbol()
    }
}

impl ExprKind {
    /// Returns the direct subexpressions in the order in which they are written. A cast's type is not among them.
    pub fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Literal(_) | Self::Name(_) | Self::Param(_) => vec![],
            Self::Call(call, condition) => call.args.iter().map(|arg| &arg.value).chain(condition.as_deref()).collect(),
            Self::Not(a) | Self::Negate(a) | Self::IsNull(a) | Self::Field(a, _) | Self::Cast { value: a, .. } => {
                vec![a]
            }
            Self::Binary(_, a, b) | Self::Index(a, b) => vec![a, b],
            Self::Between(a, b, c) | Self::If(a, b, c) => vec![a, b, c],
            Self::In(a, list) => std::iter::once(&**a).chain(list).collect(),
            Self::List(list) => list.iter().collect(),
            Self::Record(items) => items.iter().map(|item| &item.value).collect(),
        }
    }
}
