//! Typed expressions, as the binder makes them and the engine evaluates them.
//!
//! Columns are referred to by index, and every node has its type. A conversion between types is an explicit cast, so
//! the operands of an operator already fit it. The exception is a call of a DataFusion function, whose arguments are
//! converted to [`Function::parameters`] when it runs.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion_common::ScalarValue;
use datafusion_common::config::ConfigOptions;
use datafusion_expr::{ScalarUDF, Volatility};
use weir_dsl::ast::{Arithmetic, BinaryOp, Comparison};

use crate::Type;

/// One node of a typed expression.
#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    /// The operands, in the order that the node's kind describes.
    pub args: Vec<Expr>,
    /// The type of the result.
    pub ty: Type,
}

/// What a node computes from its operands.
#[derive(Clone, Debug)]
pub enum ExprKind {
    /// The input column with this index.
    Column(usize),
    Literal(ScalarValue),
    Not,
    /// For both `And` and `Or`, the second operand matters only in rows where the first does not decide the result.
    And,
    Or,
    IsNull,
    /// The two operands have the same type, or are decimals of any precision and scale.
    Compare(Comparison),
    /// Whether the first operand equals one of the others.
    In,
    Arithmetic(Arithmetic),
    /// The operands are the condition, the `then` branch and the `else` branch.
    If,
    /// The first operand that is not null.
    Coalesce,
    /// Converts the operand to the node's type. With `or_null`, a value that does not fit gives null and does not fail.
    Cast {
        or_null: bool,
    },
    /// The field with this index, of an operand that is a record.
    Field(usize),
    /// An element of a list. The operands are the list and the element's number, which counts from 1, or
    /// from the end if it is negative.
    Index,
    /// A list of the operands.
    List,
    /// A record of the operands. The names of its fields are in the node's type.
    Record,
    /// The wall clock at the start of the batch.
    Now,
    /// A call of a scalar function, with the operands as its arguments.
    Call(Arc<Function>),
}

/// One of DataFusion's scalar functions, bound to the Arrow types that it takes and returns in one call.
#[derive(Debug)]
pub struct Function {
    pub udf: Arc<ScalarUDF>,
    /// The Arrow type to which each argument is converted before the call.
    pub parameters: Vec<FieldRef>,
    pub result: FieldRef,
    /// DataFusion's configuration for the call, which carries the flow's time zone.
    pub config: Arc<ConfigOptions>,
}

impl Expr {
    pub(crate) fn new(kind: ExprKind, args: Vec<Expr>, ty: Type) -> Expr {
        Expr { kind, args, ty }
    }

    pub fn column(index: usize, ty: &Type) -> Expr {
        Expr::new(ExprKind::Column(index), Vec::new(), ty.clone())
    }

    pub(crate) fn literal(value: ScalarValue, ty: Type) -> Expr {
        Expr::new(ExprKind::Literal(value), Vec::new(), ty)
    }

    pub(crate) fn int(value: i64) -> Expr {
        Expr::literal(value.into(), Type::Int)
    }

    pub(crate) fn null(ty: &Type) -> Expr {
        Expr::literal(ScalarValue::try_from(ty.arrow()).expect("each type has a null"), ty.clone())
    }

    /// Converts this to the type `to`. No node is added if it already has that type, or is a null literal.
    pub(crate) fn cast(self, to: &Type) -> Expr {
        match &self.kind {
            _ if self.ty == *to => self,
            ExprKind::Literal(value) if value.is_null() => Expr::null(to),
            _ => Expr::new(ExprKind::Cast { or_null: false }, vec![self], to.clone()),
        }
    }

    /// Makes a node whose result is a bool.
    pub(crate) fn predicate(kind: ExprKind, args: Vec<Expr>) -> Expr {
        Expr::new(kind, args, Type::Bool)
    }

    /// Makes `if condition then … else …`. Both branches must have the same type.
    pub fn choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        let ty = then.ty.clone();
        Expr::new(ExprKind::If, vec![condition, then, otherwise], ty)
    }

    /// Makes an expression that has this value in rows where `condition` is true, and is null in the others.
    pub(crate) fn null_unless(self, condition: Expr) -> Expr {
        let null = Expr::null(&self.ty);
        Expr::choose(condition, self, null)
    }

    /// Returns the column's index, if this expression is just a column.
    pub fn as_column(&self) -> Option<usize> {
        if let ExprKind::Column(index) = self.kind { Some(index) } else { None }
    }

    /// Calls `visitor` for this node and then for every node under it.
    pub(crate) fn visit(&self, visitor: &mut impl FnMut(&Expr)) {
        visitor(self);
        for arg in &self.args {
            arg.visit(visitor);
        }
    }

    /// Returns the number of nodes in the tree.
    pub(crate) fn size(&self) -> usize {
        1 + self.args.iter().map(Expr::size).sum::<usize>()
    }

    /// Returns the height of the tree, where a leaf counts as 1.
    pub(crate) fn depth(&self) -> usize {
        1 + self.args.iter().map(Expr::depth).max().unwrap_or(0)
    }

    /// Returns the indices of the columns that this reads. An index appears once for each use.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.visit(&mut |node| columns.extend(node.as_column()));
        columns
    }

    /// Returns a copy in which each column is replaced by the expression that `column` gives for its index.
    pub(crate) fn substitute(&self, column: &impl Fn(usize) -> Expr) -> Expr {
        if let Some(index) = self.as_column() {
            return column(index);
        }
        let args = self.args.iter().map(|arg| arg.substitute(column)).collect();
        Expr::new(self.kind.clone(), args, self.ty.clone())
    }

    /// Returns a copy that reads the column `new_index(i)` wherever this reads the column `i`.
    pub(crate) fn renumber(&self, new_index: impl Fn(usize) -> usize + Copy) -> Expr {
        if let Some(index) = self.as_column() {
            return Expr::column(new_index(index), &self.ty);
        }
        Expr::new(self.kind.clone(), self.args.iter().map(|arg| arg.renumber(new_index)).collect(), self.ty.clone())
    }

    /// Whether evaluating this again for the same row may give another value, as with `now()` and `random()`.
    #[doc(hidden)]
    pub fn is_volatile(&self) -> bool {
        let is_volatile_node = match &self.kind {
            ExprKind::Now => true,
            ExprKind::Call(function) => function.udf.signature().volatility == Volatility::Volatile,
            _ => false,
        };
        is_volatile_node || self.args.iter().any(Expr::is_volatile)
    }

    /// Whether this calls a function that is not DataFusion's. That may be one in Python, which starts a process and is
    /// costly, so it is neither evaluated ahead of the rows nor twice.
    #[doc(hidden)]
    pub fn calls_bound_function(&self) -> bool {
        matches!(&self.kind, ExprKind::Call(function) if function.bound().is_some())
            || self.args.iter().any(Expr::calls_bound_function)
    }

    /// Whether this might fail on some row, as by an overflow. It errs on the side of yes.
    pub(crate) fn may_fail(&self) -> bool {
        let may_node_fail = matches!(
            self.kind,
            ExprKind::Arithmetic(_) | ExprKind::Cast { or_null: false } | ExprKind::Index | ExprKind::Call(_)
        );
        may_node_fail || self.args.iter().any(Expr::may_fail)
    }

    /// Returns a canonical text of what this computes. `column` gives the text for the input column with an index.
    ///
    /// The text goes into the fingerprints by which stored state finds its node, so its form must never change.
    #[doc(hidden)]
    pub fn signature(&self, column: &impl Fn(usize) -> String) -> String {
        let name = match &self.kind {
            ExprKind::Column(index) => return column(*index),
            ExprKind::Literal(value) => return format!("{}:{}", self.ty, literal_signature(value)),
            ExprKind::Not => "not",
            ExprKind::And => "and",
            ExprKind::Or => "or",
            ExprKind::IsNull => "is null",
            ExprKind::Compare(op) => BinaryOp::Compare(*op).symbol(),
            ExprKind::In => "in",
            ExprKind::Arithmetic(op) => BinaryOp::Arithmetic(*op).symbol(),
            ExprKind::If => "if",
            ExprKind::Coalesce => "coalesce",
            ExprKind::Cast { or_null } => &format!("{}cast {}", if *or_null { "try_" } else { "" }, self.ty),
            ExprKind::Field(index) => &format!("field {index}"),
            ExprKind::Index => "index",
            ExprKind::List => "list",
            ExprKind::Record => "record",
            ExprKind::Now => "now",
            ExprKind::Call(function) => function.udf.name(),
        };
        format!("{name}({})", self.args.iter().map(|arg| arg.signature(column)).collect::<Vec<_>>().join(","))
    }
}

/// Returns a literal's part of a signature. A string has its length in front, so that its content cannot be taken for
/// the text around it.
pub(crate) fn literal_signature(value: &ScalarValue) -> String {
    use ScalarValue::*;
    match value {
        Boolean(Some(value)) => value.to_string(),
        Int64(Some(value)) | TimestampMicrosecond(Some(value), _) | DurationMicrosecond(Some(value)) => {
            value.to_string()
        }
        Date32(Some(value)) => value.to_string(),
        Decimal128(Some(value), ..) => value.to_string(),
        Float64(Some(value)) => value.to_bits().to_string(),
        Utf8(Some(value)) => format!("{}:{value}", value.len()),
        _ => "null".to_string(),
    }
}
