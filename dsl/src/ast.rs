//! The syntax tree. Every node knows where it stands in the text.

use crate::Span;

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Let(Name, Pipeline),
    Param(Name, Expr),
    Set(Name, Expr),
    Pipeline(Pipeline),
    /// A `test` block, which a run passes over.
    Test(Test),
}

#[derive(Clone, Debug)]
pub struct Test {
    pub name: Name,
    pub steps: Vec<TestStep>,
}

/// `word`, `word "text"` or `word stream = [rows]`.
#[derive(Clone, Debug)]
pub struct TestStep {
    pub word: Name,
    pub stream: Option<Name>,
    pub value: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Pipeline {
    pub head: Head,
    pub stages: Vec<Stage>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Head {
    Source(Call, Option<Vec<FieldDecl>>),
    Stream(Name),
}

#[derive(Clone, Debug)]
pub struct FieldDecl {
    pub name: Name,
    pub ty: TypeExpr,
    pub not_null: bool,
}

#[derive(Clone, Debug)]
pub enum TypeExpr {
    Named(Call),
    Record(Vec<FieldDecl>),
    List(Box<TypeExpr>),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: Name,
    pub args: Vec<Item>,
    pub span: Span,
}

/// `value`, `name = value` or `name: value`.
#[derive(Clone, Debug)]
pub struct Item {
    pub name: Option<Name>,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub kind: StageKind,
    /// What `with (…)` holds.
    pub options: Vec<Item>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum StageKind {
    Filter(Expr),
    Derive(Vec<Item>),
    Select(Vec<Item>),
    KeyBy(Vec<Item>),
    Reduce(Vec<Item>),
    CustomReduce(Lambda),
    Fold(Vec<Item>, Lambda),
    Running(Vec<Item>),
    Reorder,
    MaxBy(Expr),
    MinBy(Expr),
    Dedup(Name),
    TopN(Expr, Vec<SortTerm>),
    Join { left: bool, other: Name, on: Expr },
    Unnest(Name),
    Union(Name),
    Watermark(Expr),
    Window(Call),
    Sink(Call),
}

/// `(state, row) => { column: expr, … }`
#[derive(Clone, Debug)]
pub struct Lambda {
    pub state: Name,
    pub row: Name,
    pub body: Vec<Item>,
}

#[derive(Clone, Debug)]
pub struct SortTerm {
    pub expr: Expr,
    pub ascending: bool,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    pub(crate) depth: usize,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Literal),
    Name(String),
    Param(String),
    /// A function or aggregate, with its `where` condition.
    Call(Call, Option<Box<Expr>>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    IsNull(Box<Expr>),
    In(Box<Expr>, Vec<Expr>),
    Between(Box<Expr>, Box<Expr>, Box<Expr>),
    If(Box<Expr>, Box<Expr>, Box<Expr>),
    Cast {
        value: Box<Expr>,
        to: TypeExpr,
        or_null: bool,
    },
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
    List(Vec<Expr>),
    Record(Vec<Item>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    /// Wider than an int, so that the smallest int can be written.
    Integer(i128),
    Decimal {
        unscaled: i128,
        scale: u8,
    },
    Float(f64),
    String(String),
    /// Microseconds.
    Duration(i64),
    /// Bytes.
    Size(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Or,
    And,
    Compare(Comparison),
    Arithmetic(Arithmetic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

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
    pub fn symbol(self) -> &'static str {
        OPERATORS.iter().find(|(_, op)| *op == self).map_or("", |(symbol, _)| symbol)
    }
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        BinaryOp::Arithmetic(self).symbol()
    }
}

impl ExprKind {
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
