//! Binds a join's condition, and takes it apart into the key and the rest.
//!
//! An expression over both sides numbers the first side's columns first, and then the other side's.

use weir_dsl::Span;
use weir_dsl::ast::{self, BinaryOp, Comparison, ExprKind as Syntax};

use super::WrittenJoin;
use crate::bind::NameScope;
use crate::build::PlanBuilder;
use crate::build::stream::Stream;
use crate::{Expr, ExprKind, Result, Type};

/// One equality of the key. Each value is computed from its own side's columns, and both have the same type.
#[derive(Clone)]
pub(super) struct KeyEquality {
    pub first: Expr,
    pub second: Expr,
    /// The column of each side that stands alone in the equality, if one does.
    pub columns: [Option<usize>; 2],
    pub span: Span,
}

pub(super) struct BoundCondition {
    pub key: Vec<KeyEquality>,
    /// The other parts, which must all be true. Each is an expression over both sides.
    pub rest: Vec<Expr>,
}

/// An equality between a value of the other side and one that is not, before they are given one type.
struct Equality {
    first: Expr,
    second: Expr,
    span: Span,
}

impl Equality {
    fn into_key(self) -> Result<KeyEquality> {
        let Equality { first, second, span } = self;
        let ty = first.ty.unify(&second.ty).ok_or_else(|| {
            let message = format!("cannot match {} with {}", first.ty, second.ty);
            span.error(message, "convert one with `cast(x as type)`, or declare both alike")
        })?;
        let columns = [first.as_column(), second.as_column()];
        Ok(KeyEquality { first: first.cast(&ty), second: second.cast(&ty), columns, span })
    }
}

impl KeyEquality {
    /// Whether this fixes the value of the other side's `column`. Several exact numbers can equal one float.
    pub(super) fn determines(&self, column: usize) -> bool {
        self.columns[1] == Some(column) && (self.second.as_column().is_some() || self.second.ty.digits().is_some())
    }

    /// The equality as an expression over both sides, of which the first has `first_width` columns.
    pub(super) fn over_both_sides(&self, first_width: usize) -> Expr {
        let second = self.second.renumber(|column| column + first_width);
        Expr::predicate(ExprKind::Compare(Comparison::Equal), vec![self.first.clone(), second])
    }
}

/// Whether `key` fixes every column of the key of `other`.
pub(super) fn covers_key(key: &[KeyEquality], other: &Stream) -> bool {
    other.key().is_some_and(|own| own.iter().all(|column| key.iter().any(|equality| equality.determines(*column))))
}

impl BoundCondition {
    pub(super) fn is_volatile(&self) -> bool {
        let values = self.key.iter().flat_map(|equality| [&equality.first, &equality.second]);
        values.chain(&self.rest).any(Expr::is_volatile)
    }

    /// Removes the parts that read only the side `index`, and gives them as one condition over that side's columns.
    pub(super) fn take_parts_of_side(&mut self, index: usize, first_width: usize) -> Option<Expr> {
        let parts = self.parts_of_side(index, first_width);
        self.rest.retain(|part| !reads_only_side(part, index, first_width));
        parts
    }

    fn parts_of_side(&self, index: usize, first_width: usize) -> Option<Expr> {
        let parts = self.rest.iter().filter(|part| reads_only_side(part, index, first_width)).cloned().collect();
        all_of(parts).map(|filter| filter.renumber(|column| column - index * first_width))
    }

    /// The values of the key on the side `index`. With `is_guarded`, one that may fail is computed only for the rows that
    /// meet that side's own parts of the condition, as in `d != 0 and n / d == other.q`. The others have no match anyway.
    pub(super) fn key_values(&self, index: usize, first_width: usize, is_guarded: bool) -> Vec<Expr> {
        let guard = self.parts_of_side(index, first_width).filter(|_| is_guarded);
        let values = self.key.iter().map(|equality| [&equality.first, &equality.second][index].clone());
        values
            .map(|value| match &guard {
                Some(guard) if value.may_fail() => value.null_unless(guard.clone()),
                _ => value,
            })
            .collect()
    }

    /// The rest as one expression, for when the first side has grown from `old_width` columns to `new_width`.
    pub(super) fn rest_as_one(&self, old_width: usize, new_width: usize) -> Option<Expr> {
        let moved = |column: usize| if column < old_width { column } else { column - old_width + new_width };
        all_of(self.rest.clone()).map(|rest| rest.renumber(moved))
    }
}

fn reads_only_side(part: &Expr, index: usize, first_width: usize) -> bool {
    let columns = part.columns();
    !columns.is_empty() && columns.iter().all(|column| usize::from(*column >= first_width) == index)
}

fn all_of(parts: Vec<Expr>) -> Option<Expr> {
    parts.into_iter().reduce(|all, part| Expr::predicate(ExprKind::And, vec![all, part]))
}

/// The parts of `condition` that `and` stands between.
fn written_parts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    match &condition.kind {
        Syntax::Binary(BinaryOp::And, a, b) => [written_parts(a), written_parts(b)].concat(),
        _ => vec![condition],
    }
}

/// Appends the parts of `condition` that `and` stands between, as it does in a `between`.
fn push_bound_parts(condition: Expr, parts: &mut Vec<Expr>) {
    match &condition.kind {
        ExprKind::And => {
            for part in condition.args {
                push_bound_parts(part, parts);
            }
        }
        ExprKind::Literal(value) if *value == true.into() => {}
        _ => parts.push(condition),
    }
}

fn scope_of<'a>(join: &'a WrittenJoin) -> NameScope<'a> {
    let [first, other] = &join.sides;
    NameScope::Join { first: &first.columns, other_name: &join.other_name().text, other: &other.columns }
}

impl PlanBuilder<'_> {
    /// The key of a lookup, or `None` if the condition has more than equalities. A constant may be part of this key.
    pub(super) fn bind_equalities_alone(&self, join: &WrittenJoin) -> Result<Option<Vec<KeyEquality>>> {
        let mut equalities = Vec::new();
        for part in written_parts(&join.syntax.on) {
            let Some(equality) = self.bind_equality(join, part)? else { return Ok(None) };
            equalities.push(equality);
        }
        equalities.into_iter().map(Equality::into_key).collect::<Result<_>>().map(Some)
    }

    pub(super) fn bind_join_condition(&self, join: &WrittenJoin) -> Result<BoundCondition> {
        let mut condition = BoundCondition { key: Vec::new(), rest: Vec::new() };
        for part in written_parts(&join.syntax.on) {
            match self.bind_equality(join, part)? {
                Some(equality) if !equality.first.columns().is_empty() => condition.key.push(equality.into_key()?),
                _ => push_bound_parts(self.binder(scope_of(join)).bind_condition(part)?, &mut condition.rest),
            }
        }
        Ok(condition)
    }

    /// Gives `None` unless `part` is an equality of which one value reads only the other side, and the other does not.
    fn bind_equality(&self, join: &WrittenJoin, part: &ast::Expr) -> Result<Option<Equality>> {
        let Syntax::Binary(BinaryOp::Compare(Comparison::Equal), a, b) = &part.kind else { return Ok(None) };
        let first_side = &join.sides[0];
        let first_width = first_side.columns.len();
        let other_name = &join.other_name().text;
        let span = a.span.to(b.span);
        if let (Syntax::Name(a), Syntax::Name(b)) = (&a.kind, &b.kind)
            && a == b
        {
            let hint = format!("write the other side's as `{other_name}.column`: {a} == {other_name}.{a}");
            return Err(span.error("this compares a column of the first side with itself", hint));
        }

        for (of_first, of_other) in [(a, b), (b, a)] {
            // The first side may have a record with the other side's name. Opposite a column of the other side, the
            // name then stands for that record.
            let is_column_of_other = matches!(&of_other.kind, Syntax::Field(owner, _)
                if matches!(&owner.kind, Syntax::Name(name) if name == other_name));
            let has_such_record = first_side
                .index_of(other_name)
                .is_some_and(|column| matches!(first_side.columns[column].ty, Type::Record(_)));
            if is_column_of_other
                && has_such_record
                && let Ok(first) = self.bind(first_side, of_first)
            {
                let second = self.binder(scope_of(join)).bind(of_other)?.renumber(|column| column - first_width);
                return Ok(Some(Equality { first, second, span }));
            }
        }

        let a = self.binder(scope_of(join)).bind(a)?;
        let b = self.binder(scope_of(join)).bind(b)?;
        let reads_other = |value: &Expr| value.columns().iter().any(|column| *column >= first_width);
        let (first, second) = if reads_other(&a) { (b, a) } else { (a, b) };
        if reads_other(&first) || !reads_other(&second) || second.columns().iter().any(|column| *column < first_width) {
            return Ok(None);
        }
        Ok(Some(Equality { first, second: second.renumber(|column| column - first_width), span }))
    }
}
