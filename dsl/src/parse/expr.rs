//! Builds expressions from the grammar's matches.
//!
//! The grammar matches an expression as a flat list of operands and operators, and a Pratt parser here applies their
//! precedence. Every node is made by [`new_expr`], so no tree is deeper than [`MAX_DEPTH`].

use std::sync::LazyLock;

use pest::pratt_parser::{Assoc, Op, PrattParser};

use super::{Children, Pair, Result, Rule, call, item, name, span, type_expr};
use crate::ast::{Expr, ExprKind, Literal, OPERATORS};
use crate::syntax::parse_months;
use crate::{Span, literal};

/// Later passes recurse over expressions, and this limit keeps them within their stack.
const MAX_DEPTH: usize = 500;

/// The operators, from the one that binds most loosely to the one that binds most tightly.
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

/// Converts a match of `expr`, or of a `bound` of `between`.
pub(super) fn expr(pair: Pair) -> Result<Expr> {
    PRECEDENCE
        .map_primary(primary)
        .map_prefix(|op, operand| {
            let operand = Box::new(operand?);
            let whole = span(&op).to(operand.span);
            let kind = if op.as_rule() == Rule::not { ExprKind::Not(operand) } else { ExprKind::Negate(operand) };
            new_expr(kind, whole)
        })
        .map_infix(|left, op, right| {
            let left = Box::new(left?);
            let right = Box::new(right?);
            let whole = left.span.to(right.span);
            let (_, op) = OPERATORS.iter().find(|(symbol, _)| *symbol == op.as_str()).expect("the grammar's operators");
            new_expr(ExprKind::Binary(*op, left, right), whole)
        })
        .map_postfix(|operand, op| postfix(Box::new(operand?), op))
        .parse(Children::of(pair).remaining)
}

/// Makes a node, unless the tree would then be too deep.
fn new_expr(kind: ExprKind, span: Span) -> Result<Expr> {
    let mut expr = Expr { kind, span, depth: 0 };
    expr.measure()?;
    Ok(expr)
}

impl Expr {
    /// Sets the node's depth from that of its children, and fails if that is too great.
    pub(crate) fn measure(&mut self) -> Result<()> {
        self.depth = 1 + self.kind.children().iter().map(|child| child.depth).max().unwrap_or(0);
        if self.depth > MAX_DEPTH {
            let message = format!("this expression is more than {MAX_DEPTH} deep");
            return Err(self.span.error(message, "split it up with `derive`"));
        }
        Ok(())
    }
}

fn boxed_expr(pair: Pair) -> Result<Box<Expr>> {
    expr(pair).map(Box::new)
}

/// Applies `.field`, `[index]`, `is null`, `in` or `between` to `operand`.
fn postfix(operand: Box<Expr>, op: Pair) -> Result<Expr> {
    let rule = op.as_rule();
    let whole = operand.span.to(span(&op));
    let mut children = Children::of(op);
    let negated = children.optional(Rule::negated).is_some();
    let kind = match rule {
        Rule::access => ExprKind::Field(operand, name(children.required())),
        Rule::index => ExprKind::Index(operand, boxed_expr(children.required())?),
        Rule::is_null => ExprKind::IsNull(operand),
        Rule::in_list => ExprKind::In(operand, children.rest(expr)?),
        _ => ExprKind::Between(operand, boxed_expr(children.required())?, boxed_expr(children.required())?),
    };
    let plain = new_expr(kind, whole)?;
    if negated { new_expr(ExprKind::Not(Box::new(plain)), whole) } else { Ok(plain) }
}

/// Converts an operand without its prefix and postfix operators.
pub(super) fn primary(pair: Pair) -> Result<Expr> {
    let whole = span(&pair);
    let text = pair.as_str();
    let mut children = Children::of(pair.clone());
    let kind = match pair.as_rule() {
        Rule::number if parse_months(text).is_some() => ExprKind::Name(text.into()),
        Rule::number => ExprKind::Literal(literal::number(text, whole)?),
        Rule::string => ExprKind::Literal(Literal::String(literal::string(text, whole)?)),
        Rule::null => ExprKind::Literal(Literal::Null),
        Rule::boolean => ExprKind::Literal(Literal::Bool(text == "true")),
        Rule::name => ExprKind::Name(name(pair).text),
        Rule::param => ExprKind::Param(name(children.required()).text),
        Rule::condition => ExprKind::If(
            boxed_expr(children.required())?,
            boxed_expr(children.required())?,
            boxed_expr(children.required())?,
        ),
        Rule::cast => {
            let or_null = children.optional(Rule::try_cast).is_some();
            ExprKind::Cast { value: boxed_expr(children.required())?, to: type_expr(children.required())?, or_null }
        }
        Rule::function => {
            let call = call(children.required())?;
            let condition = children.optional(Rule::expr).map(boxed_expr).transpose()?;
            ExprKind::Call(call, condition)
        }
        Rule::list => ExprKind::List(children.rest(expr)?),
        Rule::record => ExprKind::Record(children.rest(item)?),
        // The only other operand is an expression in round brackets.
        _ => return expr(pair),
    };
    new_expr(kind, whole)
}
