//! Bounds the size of a plan, and so the memory and time that planning takes.
//!
//! A short flow can stand for a huge plan, since a param, a result or a lookup is written out wherever it is used. So
//! all that is made or copied is counted as it happens, in *parts* of about a hundred bytes.

use std::cell::Cell;

use weir_dsl::Span;

use crate::{Column, Expr, Result, Type};

const MAX_PARTS: usize = 2_000_000;
const BYTES_IN_PART: usize = 100;

#[derive(Default)]
pub struct Budget {
    spent: Cell<usize>,
}

impl Budget {
    /// For work that cannot fail: the next `spend` or `check` refuses it.
    pub fn note(&self, parts: usize) {
        self.spent.set(self.spent.get().saturating_add(parts));
    }

    pub fn spend(&self, parts: usize, span: Span) -> Result<()> {
        self.note(parts);
        self.check(span)
    }

    pub fn check(&self, span: Span) -> Result<()> {
        if self.spent.get() <= MAX_PARTS {
            return Ok(());
        }
        Err(span.error(
            format!("the plan is too large: by here it has more than {MAX_PARTS} parts"),
            "`select` fewer columns early on, and look for a value or a `join` that doubles with each step",
        ))
    }
}

pub trait Size {
    fn parts(&self) -> usize;
}

impl Size for str {
    fn parts(&self) -> usize {
        self.len() / BYTES_IN_PART
    }
}

impl<T: Size> Size for [T] {
    fn parts(&self) -> usize {
        self.iter().map(T::parts).sum()
    }
}

impl Size for Type {
    fn parts(&self) -> usize {
        1 + match self {
            Type::Record(columns) => columns.parts(),
            Type::List(element) => element.parts(),
            _ => 0,
        }
    }
}

impl Size for Column {
    fn parts(&self) -> usize {
        self.name.parts() + self.ty.parts()
    }
}

impl Size for Expr {
    fn parts(&self) -> usize {
        let text = match &self.kind {
            crate::ExprKind::Literal(value) => value.try_as_str().flatten().map_or(0, str::parts),
            _ => 0,
        };
        text + self.ty.parts() + self.args.parts()
    }
}
