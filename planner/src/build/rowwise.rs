//! The stages that look at one row at a time.

use weir_dsl::ast::{self, ExprKind as Syntax, Item, Name};
use weir_dsl::{Diagnostic, Span};

use super::PlanBuilder;
use super::stream::{ColumnTraits, Stream, set_column};
use crate::bind::{BACK_QUOTES_HINT, NameScope, find_column};
use crate::budget::PlanSize;
use crate::definitions::NamedExpr;
use crate::logical::LogicalOp;
use crate::{Column, Expr, Result, Type};

/// The name that an item is given, or else the name of the column or field that it copies.
fn item_name(item: &Item) -> Result<Name> {
    let span = item.value.span;
    match (&item.name, &item.value.kind) {
        (Some(name), _) | (None, Syntax::Field(_, name)) => Ok(name.clone()),
        (None, Syntax::Name(text)) => Ok(Name { text: text.clone(), span }),
        (None, Syntax::Literal(ast::Literal::String(_))) => {
            Err(span.error("this needs a name", format!("{BACK_QUOTES_HINT}; otherwise, write `name = …` before it")))
        }
        _ => Err(span.error("this needs a name", "write `name = …` before it")),
    }
}

/// The name of each item. No two may be the same.
pub(super) fn item_names(items: &[Item]) -> Result<Vec<Name>> {
    let names: Vec<Name> = items.iter().map(item_name).collect::<Result<_>>()?;
    for (index, name) in names.iter().enumerate() {
        if names[..index].iter().any(|earlier| earlier.text == name.text) {
            return Err(name.span.error(format!("`{}` is named twice", name.text), "rename or remove one"));
        }
    }
    Ok(names)
}

/// For a stage over a table whose result would depend on a volatile value.
pub(super) fn volatile_error(span: Span) -> Diagnostic {
    span.error(
        "over a table, this cannot depend on `now()` or on chance: a row's delete would not match its insert",
        "compute that value before the stage that makes the table",
    )
}

impl PlanBuilder<'_> {
    /// Types an expression over the columns of `stream`.
    pub(super) fn bind(&self, stream: &Stream, expr: &ast::Expr) -> Result<Expr> {
        self.binder(NameScope::Row(&stream.columns)).bind(expr)
    }

    /// Adds a projection, unless it would change nothing.
    pub(super) fn project(&mut self, stream: Stream, exprs: Vec<NamedExpr>) -> Stream {
        let traits_of = |expr: &Expr| match expr.as_column() {
            Some(column) => stream.traits[column],
            None => ColumnTraits { is_volatile: stream.is_volatile(expr), ..ColumnTraits::default() },
        };
        let traits = exprs.iter().map(|(expr, _)| traits_of(expr)).collect();
        let columns: Vec<Column> = exprs.iter().map(|(expr, name)| Column::new(name, expr.ty.clone())).collect();
        self.constants.budget.spend_unchecked(columns.plan_size());

        let copies_in_order = exprs.iter().enumerate().all(|(index, (expr, _))| expr.as_column() == Some(index));
        if copies_in_order && columns == stream.columns {
            return stream;
        }
        self.chain_node(LogicalOp::Project(exprs), Stream { columns, traits, ..stream })
    }

    pub(super) fn filter(&mut self, stream: Stream, condition: &ast::Expr) -> Result<Stream> {
        let bound = self.binder(NameScope::Row(&stream.columns)).bind_condition(condition)?;
        if stream.is_volatile(&bound) {
            return Err(volatile_error(condition.span));
        }
        Ok(self.chain_node(LogicalOp::Filter(bound), stream))
    }

    /// Each item is a projection of its own, so that it can use the items before it.
    pub(super) fn derive(&mut self, mut stream: Stream, items: &[Item]) -> Result<Stream> {
        for item in items {
            let value = self.bind(&stream, &item.value)?;
            let mut exprs = stream.all_columns();
            set_column(&mut exprs, &item_name(item)?.text, value);
            stream = self.project(stream, exprs);
            self.check_size()?;
        }
        Ok(stream)
    }

    pub(super) fn select(&mut self, stream: Stream, items: &[Item]) -> Result<Stream> {
        let values: Vec<Expr> = items.iter().map(|item| self.bind(&stream, &item.value)).collect::<Result<_>>()?;
        let exprs = values.into_iter().zip(item_names(items)?).map(|(value, name)| (value, name.text)).collect();
        Ok(self.project(stream, exprs))
    }

    /// `keyBy` only computes its columns. The next keyed stage groups by them.
    pub(super) fn key_by(&mut self, stream: Stream, items: &[Item]) -> Result<Stream> {
        self.warn_of_unused_keys(&stream);
        let stream = self.derive(stream, items)?;
        Ok(Stream { pending_keys: Some(item_names(items)?), ..stream })
    }

    pub(super) fn warn_of_unused_keys(&mut self, stream: &Stream) {
        if let Some([first, ..]) = stream.pending_keys.as_deref() {
            self.warnings.push(first.span.error(
                "no stage uses this `keyBy`",
                "follow it with `reduce`, `topN` or the like; a sink takes its key as `key: […]`",
            ));
        }
    }

    pub(super) fn unnest(&mut self, mut stream: Stream, name: &Name) -> Result<Stream> {
        let list = find_column(&stream.columns, &name.text, name.span)?;
        let Type::List(element) = stream.columns[list].ty.clone() else {
            let message = format!("`unnest` needs a list, and `{}` is {}", name.text, stream.columns[list].ty);
            return Err(name.span.error(message, "declare the column as `[type]`"));
        };
        if stream.traits[list].is_volatile {
            return Err(volatile_error(name.span));
        }
        stream.columns[list].ty = *element;
        stream.traits[list] = ColumnTraits::default();
        // One row becomes several, so the key no longer identifies a row.
        stream.key_width = None;
        Ok(self.chain_node(LogicalOp::Unnest(list), stream))
    }
}
