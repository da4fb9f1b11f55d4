//! Limits the size of a plan, and so the memory and the time that planning takes.
//!
//! A short flow can stand for a huge plan, since a param, an aggregate's result or a lookup is copied to wherever it is
//! used. Everything that is made or copied is therefore charged to a [`Budget`] at once. Sizes are in units of about a
//! hundred bytes, which the error message calls parts.

use std::cell::Cell;

use weir_dsl::Span;

use crate::{Column, Expr, ExprKind, Result, Type};

const MAX_PLAN_SIZE: usize = 2_000_000;
const BYTES_PER_UNIT: usize = 100;

/// The total size of all that has been planned so far for one flow.
#[derive(Default)]
pub(crate) struct Budget {
    spent: Cell<usize>,
}

impl Budget {
    /// Adds `size` to the total, for a caller that cannot fail. The next `spend` or `check` reports any excess.
    pub(crate) fn spend_unchecked(&self, size: usize) {
        self.spent.set(self.spent.get().saturating_add(size));
    }

    /// Adds `size` to the total, and fails at `span` if the plan is then too large.
    pub(crate) fn spend(&self, size: usize, span: Span) -> Result<()> {
        self.spend_unchecked(size);
        self.check(span)
    }

    /// Fails at `span` if the plan is too large.
    pub(crate) fn check(&self, span: Span) -> Result<()> {
        if self.spent.get() <= MAX_PLAN_SIZE {
            return Ok(());
        }
        Err(span.error(
            format!("the plan is too large: by here it has more than {MAX_PLAN_SIZE} parts"),
            "`select` fewer columns early on, and look for a value or a `join` that doubles with each step",
        ))
    }
}

/// Something that takes room in a plan.
pub(crate) trait PlanSize {
    /// Returns what one copy costs, in the units of the [`Budget`].
    fn plan_size(&self) -> usize;
}

impl PlanSize for str {
    fn plan_size(&self) -> usize {
        self.len() / BYTES_PER_UNIT
    }
}

impl<T: PlanSize> PlanSize for [T] {
    fn plan_size(&self) -> usize {
        self.iter().map(T::plan_size).sum()
    }
}

impl PlanSize for Type {
    fn plan_size(&self) -> usize {
        1 + match self {
            Type::Record(columns) => columns.plan_size(),
            Type::List(element) => element.plan_size(),
            _ => 0,
        }
    }
}

impl PlanSize for Column {
    fn plan_size(&self) -> usize {
        self.name.plan_size() + self.ty.plan_size()
    }
}

impl PlanSize for Expr {
    fn plan_size(&self) -> usize {
        let text_size = match &self.kind {
            ExprKind::Literal(value) => value.try_as_str().flatten().map_or(0, str::plan_size),
            _ => 0,
        };
        text_size + self.ty.plan_size() + self.args.plan_size()
    }
}
