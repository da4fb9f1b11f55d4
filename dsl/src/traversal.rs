//! Reaches the expressions of a syntax tree, in order to change them.

use crate::Span;
use crate::ast::{Call, Expr, ExprKind, Head, Item, Name, SortTerm, TypeExpr};
use crate::syntax::{FunctionDefinition, Pipeline, Stage, StageKind, Statement};

fn values_of(items: &mut [Item]) -> Vec<&mut Expr> {
    items.iter_mut().map(|item| &mut item.value).collect()
}

fn expressions_of(terms: &mut [SortTerm]) -> Vec<&mut Expr> {
    terms.iter_mut().map(|term| &mut term.expr).collect()
}

impl Statement {
    /// The outermost expressions of the statement. Those of a function's definition are not among them.
    pub(crate) fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Statement::Let(_, Pipeline { head, stages, .. }) | Statement::Pipeline(Pipeline { head, stages, .. }) => {
                let mut exprs = if let Head::Source(call, _) = head { values_of(&mut call.args) } else { Vec::new() };
                exprs.extend(stages.iter_mut().flat_map(Stage::expressions_mut));
                exprs
            }
            Statement::Param(_, value) | Statement::Set(_, value) => vec![value],
            Statement::Test(test) => test.steps.iter_mut().filter_map(|step| step.value.as_mut()).collect(),
            Statement::Function(_) | Statement::Import(_) => Vec::new(),
        }
    }
}

impl Stage {
    fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        use StageKind::*;
        let mut exprs = match &mut self.kind {
            Filter(expr) | MaxBy(expr) | MinBy(expr) | Watermark(expr) | Limit(expr) => vec![expr],
            Derive(items) | Select(items) | KeyBy(items) | Reduce(items) | Running(items) => values_of(items),
            CustomReduce(lambda) => values_of(&mut lambda.body),
            Fold(start, lambda) => values_of(start).into_iter().chain(values_of(&mut lambda.body)).collect(),
            TopN(_, terms) | Sort(terms) => expressions_of(terms),
            Join(join) => vec![&mut join.on],
            Match(stage) => values_of(&mut stage.conditions).into_iter().chain(values_of(&mut stage.results)).collect(),
            Lookup(lookup) => values_of(&mut lookup.service.args),
            Window(call) | Sink(call) => values_of(&mut call.args),
            Reorder | Dedup(_) | Unnest(_) | Union(_) | Drop(_) | Rename(_) => Vec::new(),
        };
        exprs.extend(values_of(&mut self.options));
        exprs
    }
}

impl ExprKind {
    /// As [`ExprKind::children`].
    pub(crate) fn children_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Literal(_) | Self::Name(_) | Self::Param(_) => vec![],
            Self::Call(call, condition) => {
                values_of(&mut call.args).into_iter().chain(condition.as_deref_mut()).collect()
            }
            Self::Not(a) | Self::Negate(a) | Self::IsNull(a) | Self::Field(a, _) | Self::Cast { value: a, .. } => {
                vec![a]
            }
            Self::Binary(_, a, b) | Self::Index(a, b) => vec![a, b],
            Self::Between(a, b, c) | Self::If(a, b, c) => vec![a, b, c],
            Self::In(a, list) => std::iter::once(&mut **a).chain(list).collect(),
            Self::List(list) => list.iter_mut().collect(),
            Self::Record(items) => values_of(items),
        }
    }
}

fn move_names(items: &mut [Item], to: Span) {
    for Name { span, .. } in items.iter_mut().filter_map(|item| item.name.as_mut()) {
        *span = to;
    }
}

fn move_call(call: &mut Call, to: Span) {
    (call.span, call.name.span) = (to, to);
    move_names(&mut call.args, to);
}

fn move_type(ty: &mut TypeExpr, to: Span) {
    match ty {
        TypeExpr::Named(call) => {
            move_call(call, to);
            values_of(&mut call.args).into_iter().for_each(|value| value.move_to(to));
        }
        TypeExpr::List(element) => move_type(element, to),
        TypeExpr::Record(fields) => {
            for field in fields {
                field.name.span = to;
                move_type(&mut field.ty, to);
            }
        }
    }
}

impl Expr {
    /// Makes every span in the expression `to`.
    pub(crate) fn move_to(&mut self, to: Span) {
        self.span = to;
        match &mut self.kind {
            ExprKind::Call(call, _) => move_call(call, to),
            ExprKind::Field(_, name) => name.span = to,
            ExprKind::Record(items) => move_names(items, to),
            ExprKind::Cast { to: ty, .. } => move_type(ty, to),
            _ => {}
        }
        self.kind.children_mut().into_iter().for_each(|child| child.move_to(to));
    }
}

impl FunctionDefinition {
    /// Makes every span in the definition `to`. That is for one from another file, whose own spans mean nothing here.
    pub fn move_to(&mut self, to: Span) {
        self.name.span = to;
        for parameter in &mut self.parameters {
            parameter.name.span = to;
        }
        let types = self.parameters.iter_mut().filter_map(|parameter| parameter.ty.as_mut());
        types.chain(&mut self.result).for_each(|ty| move_type(ty, to));
        self.body.move_to(to);
    }
}
