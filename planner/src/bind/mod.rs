//! The binder, which turns an expression of the syntax tree into a typed [`Expr`].
//!
//! Binding resolves each name to a column's index, works out each node's type, and inserts a cast wherever a value is
//! converted. A type error is reported here with its span, so the engine only meets expressions whose operands fit.
//! Every node that is made or copied is charged to the budget that limits the size of a plan.

mod aggregates;
mod arguments;
mod casts;
mod collections;
mod declarations;
mod functions;
mod operators;
mod pattern;
mod schema;
mod sort_key;
mod text_functions;
mod times;
mod unknown_function;

use datafusion_common::ScalarValue;
use weir_dsl::ast::{self, BinaryOp, Comparison, ExprKind as Syntax, Literal};
use weir_dsl::syntax::parse_months;
use weir_dsl::{Diagnostic, Span};

pub(crate) use aggregates::{AGGREGATES, Aggregation};
pub(crate) use casts::as_text;
pub(crate) use declarations::{Declarations, PythonFunction};
pub use functions::function_names;
pub(crate) use pattern::PatternScope;
pub(crate) use schema::{bind_schema, declared_type};
pub(crate) use sort_key::{SortDirection, SortKey, TieBreak};

use crate::budget::PlanSize;
use crate::options::{ConstantEvaluator, signed_literal};
use crate::{Column, Constant, Expr, ExprKind, Result, Settings, Type, Value};

/// The limit on the nesting of lists and records. Values are read and written by recursion, and the parser's limits are
/// not enough, because each stage can wrap a column once more.
const MAX_TYPE_DEPTH: usize = 128;
/// The limit on the depth of a stage's earlier result, which is copied into each later result that names it. The parser
/// allows no single expression this deep, so only a chain of results can reach it.
const MAX_RESULT_DEPTH: usize = 2_000;

/// The hint for a string literal in a position where a column was more likely meant.
pub(crate) const BACK_QUOTES_HINT: &str = "if you mean a column, put its name in `back quotes`";

/// The columns that the names in an expression can refer to.
#[derive(Clone, Copy)]
pub(crate) enum NameScope<'a> {
    /// A bare name is one of these columns.
    Row(&'a [Column]),
    /// The body of `(state, row) => …`, where a column is written `state.name` or `row.name`. In the bound expression,
    /// the row's columns are numbered first and the state's columns follow them.
    Lambda {
        names: &'a ast::Lambda,
        row: &'a [Column],
        state: &'a [Column],
    },
    /// A join's condition, where a bare name is a column of the first side, and one of the other side is written
    /// `other_name.name`. In the bound expression, the first side's columns are numbered first.
    Join {
        first: &'a [Column],
        other_name: &'a str,
        other: &'a [Column],
    },
    Pattern(PatternScope<'a>),
}

/// Binds expressions in one scope.
pub(crate) struct Binder<'a> {
    /// Evaluates params and `env(…)`, and holds the plan's budget.
    pub constants: &'a ConstantEvaluator<'a>,
    pub settings: &'a Settings,
    pub declarations: &'a Declarations<'a>,
    pub scope: NameScope<'a>,
    /// Collects the aggregates that are met. It is `None` where aggregates are not allowed.
    pub aggregation: Option<&'a mut Aggregation>,
}

/// Returns the index of the column called `name`, or an error at `span` that suggests a similar name.
pub(crate) fn find_column(columns: &[Column], name: &str, span: Span) -> Result<usize> {
    let names = || columns.iter().map(|column| column.name.as_str());
    names().position(|candidate| candidate == name).ok_or_else(|| match parse_months(name) {
        Some(_) => span.error(
            "months have no fixed length",
            r#"use them for a `window`, or write `30d` or `date_trunc("month", ts)`"#,
        ),
        None => Diagnostic::unknown(span, "column", name, names()),
    })
}

/// The type that holds the values of both types.
fn common_type(a: &Type, b: &Type, span: Span) -> Result<Type> {
    a.unify(b).ok_or_else(|| span.error(format!("cannot mix {a} and {b}"), "convert one with `cast(x as type)`"))
}

impl Binder<'_> {
    /// Binds `expr` and all expressions within it.
    pub(crate) fn bind(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let bound = self.bind_node(expr)?;
        if bound.ty.depth() > MAX_TYPE_DEPTH {
            let message = format!("this value has lists or records more than {MAX_TYPE_DEPTH} deep");
            return Err(expr.span.error(message, "keep its parts in columns of their own"));
        }
        // Arguments were charged when they were bound, so a node that has any is charged only for its own type.
        let size = if bound.args.is_empty() { bound.plan_size() } else { bound.ty.plan_size() };
        self.constants.budget.spend(size, expr.span)?;
        Ok(bound)
    }

    /// Copies an expression that is used a second time, and charges the copy to the budget.
    fn clone_within_budget(&self, expr: &Expr, span: Span) -> Result<Expr> {
        self.constants.budget.spend(expr.plan_size(), span)?;
        Ok(expr.clone())
    }

    /// Binds one node by its kind. Its children go through [`Self::bind`], which checks the limits.
    fn bind_node(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let span = expr.span;
        // A negative number is bound as one literal, and not as the negation of a positive one.
        if let Some(value) = signed_literal(expr) {
            return bind_literal(&value, span);
        }
        Ok(match &expr.kind {
            Syntax::Literal(value) => bind_literal(value, span)?,
            Syntax::Name(name) => self.bind_name(name, span)?,
            Syntax::Param(_) => self.bind_constant(&self.constants.value(expr)?)?,
            Syntax::Call(call, None) if call.name.text == "env" => self.bind_constant(&self.constants.value(expr)?)?,
            Syntax::Call(call, condition) => self.bind_call(call, condition.as_deref())?,
            Syntax::Not(operand) => Expr::predicate(ExprKind::Not, vec![self.bind_condition(operand)?]),
            Syntax::Negate(operand) => operators::negate(self.bind(operand)?, span)?,
            Syntax::Binary(BinaryOp::And, a, b) => {
                Expr::predicate(ExprKind::And, vec![self.bind_condition(a)?, self.bind_condition(b)?])
            }
            Syntax::Binary(BinaryOp::Or, a, b) => {
                Expr::predicate(ExprKind::Or, vec![self.bind_condition(a)?, self.bind_condition(b)?])
            }
            Syntax::Binary(BinaryOp::Compare(op), a, b) => self.bind_comparison(*op, a, b)?,
            Syntax::Binary(BinaryOp::Arithmetic(op), a, b) => {
                operators::arithmetic(*op, self.bind(a)?, self.bind(b)?, span)?
            }
            Syntax::IsNull(operand) => Expr::predicate(ExprKind::IsNull, vec![self.bind(operand)?]),
            Syntax::In(value, candidates) => self.bind_in(value, candidates, span)?,
            Syntax::Between(value, low, high) => {
                let above_low = self.bind_comparison(Comparison::GreaterOrEqual, value, low)?;
                let below_high = self.bind_comparison(Comparison::LessOrEqual, value, high)?;
                Expr::predicate(ExprKind::And, vec![above_low, below_high])
            }
            Syntax::If(condition, then, otherwise) => {
                let condition = self.bind_condition(condition)?;
                let branches = vec![self.bind(then)?, self.bind(otherwise)?];
                let mut args = self.unify(branches, span)?;
                args.insert(0, condition);
                let ty = args[1].ty.clone();
                Expr::new(ExprKind::If, args, ty)
            }
            Syntax::Cast { value, to, or_null } => {
                let to = schema::cast_target(to, self.constants, self.settings)?;
                let value = self.bind(value)?;
                self.bind_cast(value, &to, *or_null, span)?
            }
            Syntax::Field(record, name) => self.bind_field(record, name)?,
            Syntax::Index(list, index) => collections::index(self.bind(list)?, self.bind(index)?, span)?,
            Syntax::List(items) => {
                let items = self.bind_all(items)?;
                make_list(self.unify(items, span)?)
            }
            Syntax::Record(items) if items.is_empty() => {
                return Err(span.error("this record is empty", "write { name: value }"));
            }
            Syntax::Record(items) => {
                let args: Vec<Expr> = items.iter().map(|item| self.bind(&item.value)).collect::<Result<_>>()?;
                let names = items.iter().filter_map(|item| item.name.as_ref());
                let columns = names.zip(&args).map(|(name, arg)| Column::new(&name.text, arg.ty.clone())).collect();
                Expr::new(ExprKind::Record, args, Type::Record(columns))
            }
        })
    }

    fn bind_all(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.bind(expr)).collect()
    }

    /// Binds an expression that must be a bool. A bare `null` counts as one.
    pub(crate) fn bind_condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let bound = self.bind(expr)?;
        if !matches!(bound.ty, Type::Bool | Type::Null) {
            let message = format!("expected a condition, found {}", bound.ty);
            return Err(expr.span.error(message, "compare it: `… > 0`, or `… is not null`"));
        }
        Ok(bound.cast(&Type::Bool))
    }

    /// Binds `value in (candidates)`. A list among them stands for its elements, unless the value is a list too.
    fn bind_in(&mut self, value: &ast::Expr, candidates: &[ast::Expr], span: Span) -> Result<Expr> {
        let value = self.bind(value)?;
        let is_scalar = !matches!(value.ty, Type::List(_));
        let mut operands = Vec::new();
        let mut tests = Vec::new();
        for candidate in self.bind_all(candidates)? {
            if is_scalar && matches!(candidate.kind, ExprKind::List) {
                operands.extend(candidate.args);
            } else if is_scalar && matches!(candidate.ty, Type::List(_)) && value.ty != Type::Null {
                tests.push(self.is_in_list(self.clone_within_budget(&value, span)?, candidate, span)?);
            } else {
                operands.push(candidate);
            }
        }

        if let ([_], []) = (&tests[..], &operands[..]) {
            return Ok(tests.remove(0));
        }
        operands.insert(0, value);
        let among_operands = Expr::predicate(ExprKind::In, self.unify(operands, span)?);
        if tests.is_empty() {
            return Ok(among_operands);
        }
        // One of the tests is true exactly if `true` is in the list of their results.
        tests.insert(0, Expr::literal(true.into(), Type::Bool));
        tests.push(among_operands);
        Ok(Expr::predicate(ExprKind::In, tests))
    }

    /// Binds a bare name. In a stage with aggregates, an earlier result of the stage hides a column of the same name.
    fn bind_name(&mut self, name: &str, span: Span) -> Result<Expr> {
        if let Some(earlier) = self.aggregation.as_ref().and_then(|aggregation| aggregation.earlier_result(name)) {
            if earlier.depth() > MAX_RESULT_DEPTH {
                let message = format!("with the results that it uses, `{name}` is more than {MAX_RESULT_DEPTH} deep");
                return Err(span.error(message, "compute the rest in a `derive` after this stage"));
            }
            return self.clone_within_budget(earlier, span);
        }
        match self.scope {
            NameScope::Pattern(scope) => self.bind_pattern_column(scope, None, name, span),
            NameScope::Join { first, other_name, other } => {
                let index = find_column(first, name, span).map_err(|mut error| {
                    if other.iter().any(|column| column.name == name) {
                        error.hint = format!("it is a column of the other side: write `{other_name}.{name}`");
                    } else if name == other_name {
                        error.hint = format!("name one of its columns: `{other_name}.column`");
                    }
                    error
                })?;
                Ok(Expr::column(index, &first[index].ty))
            }
            NameScope::Row(columns) => {
                let index = find_column(columns, name, span)?;
                match &self.aggregation {
                    Some(aggregation) => aggregation.column_outside_aggregate(index, &columns[index], span),
                    None => Ok(Expr::column(index, &columns[index].ty)),
                }
            }
            NameScope::Lambda { names, .. } => {
                let state = &names.state.text;
                let row = &names.row.text;
                let column = if name == state || name == row { "column" } else { name };
                Err(span.error(
                    format!("`{name}` cannot stand alone here"),
                    format!("write `{state}.{column}` or `{row}.{column}`"),
                ))
            }
        }
    }

    /// Binds `record.name`. `record` may also be a lambda's parameter, a join's other side or a pattern's step.
    fn bind_field(&mut self, record: &ast::Expr, name: &ast::Name) -> Result<Expr> {
        if let NameScope::Lambda { names, row, state } = self.scope
            && let Syntax::Name(parameter) = &record.kind
        {
            let (columns, first_index) = if *parameter == names.row.text {
                (row, 0)
            } else if *parameter == names.state.text {
                (state, row.len())
            } else {
                let parameters = [names.state.text.as_str(), names.row.text.as_str()];
                return Err(Diagnostic::unknown(record.span, "name", parameter, parameters));
            };
            let index = find_column(columns, &name.text, name.span)?;
            return Ok(Expr::column(first_index + index, &columns[index].ty));
        }

        if let NameScope::Join { first, other_name, other } = self.scope
            && let Syntax::Name(owner) = &record.kind
        {
            if owner == other_name {
                let index = find_column(other, &name.text, name.span)?;
                return Ok(Expr::column(first.len() + index, &other[index].ty));
            }
            if first.iter().all(|column| column.name != *owner) {
                let hint =
                    format!("here the other side is called `{other_name}`, and the first side's columns stand alone");
                return Err(record.span.error(format!("unknown column `{owner}`"), hint));
            }
        }
        if let NameScope::Pattern(scope) = self.scope
            && let Some(step) = scope.step_named_by(record)
        {
            return self.bind_pattern_column(scope, Some(step), &name.text, name.span);
        }

        let bound = self.bind(record)?;
        let Some(columns) = bound.ty.as_record() else {
            let hint = match &bound.ty {
                ty if ty.as_map().is_some() => format!("read a map by its key: m[{:?}]", name.text),
                _ => "a column with a dot in its name goes in `back quotes`".into(),
            };
            return Err(name.span.error(format!("{} has no field `{}`", bound.ty, name.text), hint));
        };
        let index = find_column(columns, &name.text, name.span)?;
        let ty = columns[index].ty.clone();
        Ok(Expr::new(ExprKind::Field(index), vec![bound], ty))
    }

    fn bind_comparison(&mut self, op: Comparison, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let span = left.span.to(right.span);
        if [left, right].iter().any(|side| matches!(side.kind, Syntax::Literal(Literal::Null))) {
            return Err(span.error("a comparison with null is never true", "write `is null` or `is not null`"));
        }
        let mut sides = vec![self.bind(left)?, self.bind(right)?];
        if sides[0].ty != sides[1].ty && sides.iter().all(|side| side.ty.digits().is_some()) {
            // There may be no decimal type that holds both sides, so each keeps its own precision and scale.
            sides = sides.into_iter().map(operators::as_decimal).collect();
        } else {
            sides = self.unify(sides, span)?;
        }
        Ok(Expr::predicate(ExprKind::Compare(op), sides))
    }

    /// Casts all expressions to their common type. If one of them is a timestamp or a date, the string literals among
    /// them are first parsed as that type.
    fn unify(&self, mut exprs: Vec<Expr>, span: Span) -> Result<Vec<Expr>> {
        let has_type = |ty: &Type| exprs.iter().any(|expr| expr.ty == *ty);
        if let Some(time_type) = [Type::Timestamp, Type::Date].into_iter().find(has_type) {
            for expr in &mut exprs {
                if let ExprKind::Literal(ScalarValue::Utf8(Some(text))) = &expr.kind {
                    *expr = operators::parse_time_literal(text, &time_type, self.settings, span)?;
                }
            }
        }

        let mut common = Type::Null;
        for expr in &exprs {
            common = common_type(&common, &expr.ty, span)?;
        }
        self.cast_all(exprs, &common, span)
    }

    /// Casts all expressions to `to`, and charges the casts to the budget.
    fn cast_all(&self, exprs: Vec<Expr>, to: &Type, span: Span) -> Result<Vec<Expr>> {
        self.constants.budget.spend(exprs.len() * to.plan_size(), span)?;
        Ok(exprs.into_iter().map(|expr| expr.cast(to)).collect())
    }

    /// Binds the value of a param or of `env(…)` as a literal, or as a list of literals.
    fn bind_constant(&self, value: &Value) -> Result<Expr> {
        match &value.constant {
            Constant::Literal(constant) => bind_literal(constant, value.span),
            Constant::Word(word) => bind_literal(&Literal::String(word.clone()), value.span),
            Constant::List(values) => {
                let items: Vec<Expr> = values.iter().map(|item| self.bind_constant(item)).collect::<Result<_>>()?;
                let common = items.iter().try_fold(Type::Null, |common, item| common.unify(&item.ty));
                let common = common.ok_or_else(|| value.wrong("a list of one type", "[1, 2]"))?;
                Ok(make_list(self.cast_all(items, &common, value.span)?))
            }
            Constant::Record(_) => Err(value.wrong("a literal or a list", "10")),
        }
    }
}

/// Makes a list of items that already have one type.
fn make_list(items: Vec<Expr>) -> Expr {
    let element = items.first().map_or(Type::Null, |first| first.ty.clone());
    Expr::new(ExprKind::List, items, Type::List(Box::new(element)))
}

/// Gives a literal its type. A decimal gets the smallest precision that holds it, and an integer that is too large for
/// an int becomes a decimal.
fn bind_literal(value: &Literal, span: Span) -> Result<Expr> {
    let decimal = |unscaled: i128, scale: u8| {
        let precision = (unscaled.unsigned_abs().to_string().len() as u8).max(scale);
        Expr::literal(ScalarValue::Decimal128(Some(unscaled), precision, scale as i8), Type::Decimal(precision, scale))
    };
    Ok(match value {
        Literal::Null => Expr::null(&Type::Null),
        Literal::Bool(value) => Expr::literal((*value).into(), Type::Bool),
        Literal::Integer(value) => i64::try_from(*value).map_or_else(|_| decimal(*value, 0), Expr::int),
        Literal::Decimal { unscaled, scale } => decimal(*unscaled, *scale),
        Literal::Float(value) => Expr::literal((*value).into(), Type::Float),
        Literal::String(value) => Expr::literal(value.as_str().into(), Type::String),
        Literal::Duration(micros) => Expr::literal(ScalarValue::DurationMicrosecond(Some(*micros)), Type::Duration),
        Literal::Size(bytes) => {
            Expr::int((*bytes).try_into().map_err(|_| span.error("this size overflows int", "use a smaller one"))?)
        }
    })
}
