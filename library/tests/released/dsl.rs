//! The exports of `weir_dsl` in release 0.1.0.
//!
//! Never edit this file to make a change pass: it stands for callers whose code we cannot edit. See `main.rs`.

use weir_dsl::ast::{
    Arithmetic, BinaryOp, Call, Comparison, Expr, ExprKind, FieldDecl, Head, Item, Lambda, Literal, Name, Pipeline,
    SortTerm, Stage, StageKind, Statement, Test, TestStep, TypeExpr,
};
use weir_dsl::{
    Diagnostic, MAX_FLOW_BYTES, Span, closest, format, hide_passwords, line_and_column, parse, printable, respell,
    written_name,
};

use crate::{CloneAndDebug, SendAndSync};

const _: usize = MAX_FLOW_BYTES;
const _: fn(&str) -> Result<Vec<Statement>, Diagnostic> = parse;
const _: fn(&str) -> Result<String, Diagnostic> = format;
const _: fn(&str) -> String = printable;
const _: fn(&str) -> String = hide_passwords;
const _: fn(&str) -> Option<String> = written_name;
const _: fn(&str, usize) -> (usize, usize) = line_and_column;
const _: fn(&str, fn(char) -> Option<u8>) -> String = respell;
const _: for<'a> fn(&str, Vec<&'a str>) -> Option<&'a str> = |name, known| closest(name, known);

all_fields!(Span { start: usize, end: usize });
const _: fn(Span, Span) -> Span = Span::to;
const _: fn(Span, String, &'static str) -> Diagnostic = Span::error;
const _: fn(Span, &'static str, String) -> Diagnostic = Span::error;

all_fields!(Diagnostic { span: Option<Span>, message: String, hint: String });
const _: fn(String, &'static str) -> Diagnostic = Diagnostic::without_span;
const _: fn(&'static str, String) -> Diagnostic = Diagnostic::without_span;
const _: fn(Span, &str, &str, Vec<&'static str>) -> Diagnostic = Diagnostic::unknown;
const _: fn(&Diagnostic, &str, &str, &str) -> String = Diagnostic::render;

// The module `ast`.

all_fields!(Name { text: String, span: Span });
all_fields!(Test { name: Name, steps: Vec<TestStep> });
all_fields!(TestStep { word: Name, stream: Option<Name>, value: Option<Expr> });
all_fields!(Pipeline { head: Head, stages: Vec<Stage>, span: Span });
all_fields!(FieldDecl { name: Name, ty: TypeExpr, not_null: bool });
all_fields!(Call { name: Name, args: Vec<Item>, span: Span });
all_fields!(Item { name: Option<Name>, value: Expr });
all_fields!(Stage { kind: StageKind, options: Vec<Item>, span: Span });
all_fields!(Lambda { state: Name, row: Name, body: Vec<Item> });
all_fields!(SortTerm { expr: Expr, ascending: bool });
public_fields!(Expr { kind: ExprKind, span: Span });

all_variants!(Statement { Let(Name, Pipeline), Param(Name, Expr), Set(Name, Expr), Pipeline(Pipeline), Test(Test) });
all_variants!(Head { Source(Call, Option<Vec<FieldDecl>>), Stream(Name) });
all_variants!(TypeExpr { Named(Call), Record(Vec<FieldDecl>), List(Box<TypeExpr>) });
all_variants!(StageKind {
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
});
all_variants!(ExprKind {
    Literal(Literal),
    Name(String),
    Param(String),
    Call(Call, Option<Box<Expr>>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    IsNull(Box<Expr>),
    In(Box<Expr>, Vec<Expr>),
    Between(Box<Expr>, Box<Expr>, Box<Expr>),
    If(Box<Expr>, Box<Expr>, Box<Expr>),
    Cast { value: Box<Expr>, to: TypeExpr, or_null: bool },
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
    List(Vec<Expr>),
    Record(Vec<Item>),
});
all_variants!(Literal {
    Null,
    Bool(bool),
    Integer(i128),
    Decimal { unscaled: i128, scale: u8 },
    Float(f64),
    String(String),
    Duration(i64),
    Size(u64),
});
all_variants!(BinaryOp { Or, And, Compare(Comparison), Arithmetic(Arithmetic) });
all_variants!(Comparison { Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual });
all_variants!(Arithmetic { Add, Subtract, Multiply, Divide, Remainder });

const _: fn(BinaryOp) -> &'static str = BinaryOp::symbol;
const _: fn(Arithmetic) -> &'static str = Arithmetic::symbol;
const _: fn(&ExprKind) -> Vec<&Expr> = ExprKind::children;

implemented!(CloneAndDebug: Span, Diagnostic, Name, Statement, Test, TestStep, Pipeline, Head, FieldDecl, TypeExpr);
implemented!(CloneAndDebug: Call, Item, Stage, StageKind, Lambda, SortTerm, Expr, ExprKind, Literal);
implemented!(CloneAndDebug: BinaryOp, Comparison, Arithmetic);
implemented!(Copy: Span, BinaryOp, Comparison, Arithmetic);
implemented!(Eq: Span, BinaryOp, Comparison, Arithmetic);
implemented!(PartialEq: Diagnostic, Literal);
implemented!(Default: Span);
implemented!(std::error::Error: Diagnostic);
implemented!(SendAndSync: Statement, Diagnostic);
