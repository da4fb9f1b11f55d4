//! Turns the grammar's matches into expressions, by precedence.

use std::sync::LazyLock;

use pest::pratt_parser::{Assoc, Op, PrattParser};

use super::{Pair, Parts, Result, Rule, call, item, name, span, type_expr};
use crate::ast::{Expr, ExprKind, Literal, OPERATORS};
use crate::{Span, literal};

/// Later passes recurse over expressions.
const MAX_DEPTH: usize = 500;

static PRECEDENCE: LazyLock<PrattParser<Rule>> = LazyLock::new(|| {
    let infix = |rule| Op::infix(rule, Assoc::Left);
    PrattParser::new()
        .op(infix(Rule::or))
        .op(infix(Rule::and))
        .op(Op::prefix(Rule::not))
        .op(infix(Rule::compare) | Op::postfix(Rule::is_null) | Op::postfix(Rule::in_list) | Op::postfix(Rule::between))
        .op(infix(Rule::add))
        .op(infix(Rule::multiply))
        .op(Op::prefix(Rule::negate))
        .op(Op::postfix(Rule::access) | Op::postfix(Rule::index))
});

pub fn expr(pair: Pair) -> Result<Expr> {
    PRECEDENCE
        .map_primary(primary)
        .map_prefix(|op, operand| {
            let operand = Box::new(operand?);
            let whole = span(&op).to(operand.span);
            node(if op.as_rule() == Rule::not { ExprKind::Not(operand) } else { ExprKind::Negate(operand) }, whole)
        })
        .map_infix(|left, op, right| {
            let (left, right) = (Box::new(left?), Box::new(right?));
            let whole = left.span.to(right.span);
            let (_, op) = OPERATORS.iter().find(|(symbol, _)| *symbol == op.as_str()).expect("the grammar's operators");
            node(ExprKind::Binary(*op, left, right), whole)
        })
        .map_postfix(|operand, op| postfix(Box::new(operand?), op))
        .parse(Parts::of(pair).0)
}

fn node(kind: ExprKind, span: Span) -> Result<Expr> {
    let depth = 1 + kind.children().iter().map(|child| child.depth).max().unwrap_or(0);
    if depth > MAX_DEPTH {
        return Err(span.error(format!("this expression is more than {MAX_DEPTH} deep"), "split it up with `derive`"));
    }
    Ok(Expr { kind, span, depth })
}

fn boxed(pair: Pair) -> Result<Box<Expr>> {
    expr(pair).map(Box::new)
}

fn postfix(operand: Box<Expr>, op: Pair) -> Result<Expr> {
    let (rule, whole) = (op.as_rule(), operand.span.to(span(&op)));
    let mut parts = Parts::of(op);
    let negated = parts.optional(Rule::negated).is_some();
    let kind = match rule {
        Rule::access => ExprKind::Field(operand, name(parts.one())),
        Rule::index => ExprKind::Index(operand, boxed(parts.one())?),
        Rule::is_null => ExprKind::IsNull(operand),
        Rule::in_list => ExprKind::In(operand, parts.rest(expr)?),
        _ => ExprKind::Between(operand, boxed(parts.one())?, boxed(parts.one())?),
    };
    let plain = node(kind, whole)?;
    if negated { node(ExprKind::Not(Box::new(plain)), whole) } else { Ok(plain) }
}

pub fn primary(pair: Pair) -> Result<Expr> {
    let (whole, text) = (span(&pair), pair.as_str());
    let mut parts = Parts::of(pair.clone());
    let kind = match pair.as_rule() {
        Rule::number => ExprKind::Literal(literal::number(text, whole)?),
        Rule::string => ExprKind::Literal(Literal::String(literal::string(text, whole)?)),
        Rule::null => ExprKind::Literal(Literal::Null),
        Rule::boolean => ExprKind::Literal(Literal::Bool(text == "true")),
        Rule::name => ExprKind::Name(name(pair).text),
        Rule::param => ExprKind::Param(name(parts.one()).text),
        Rule::condition => ExprKind::If(boxed(parts.one())?, boxed(parts.one())?, boxed(parts.one())?),
        Rule::cast => {
            let or_null = parts.optional(Rule::try_cast).is_some();
            ExprKind::Cast { value: boxed(parts.one())?, to: type_expr(parts.one())?, or_null }
        }
        Rule::function => ExprKind::Call(call(parts.one())?, parts.optional(Rule::expr).map(boxed).transpose()?),
        Rule::list => ExprKind::List(parts.rest(expr)?),
        Rule::record => ExprKind::Record(parts.rest(item)?),
        _ => return expr(pair),
    };
    node(kind, whole)
}
