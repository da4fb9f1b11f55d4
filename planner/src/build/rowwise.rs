//! The stages that look at one row at a time.

use weir_dsl::ast::{self, ExprKind as Syntax, Item, Name};
use weir_dsl::syntax::Renaming;
use weir_dsl::{Diagnostic, Span};

use super::PlanBuilder;
use super::stream::{ColumnTraits, Stream, set_column};
use crate::bind::{BACK_QUOTES_HINT, NameScope, find_column};
use crate::budget::PlanSize;
use crate::definitions::NamedExpr;
use crate::logical::LogicalOp;
use crate::{Column, Expr, ExprKind, Result, Type};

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

/// The indices of the columns with these `names`, of which no two may be the same.
fn distinct_columns<'n>(stream: &Stream, names: impl Iterator<Item = &'n Name>) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for Name { text, span } in names {
        let column = find_column(&stream.columns, text, *span)?;
        if columns.contains(&column) {
            return Err(span.error(format!("`{text}` is named twice"), "remove one"));
        }
        columns.push(column);
    }
    Ok(columns)
}

/// For a stage over a table whose result would depend on a volatile value.
pub(super) fn volatile_error(span: Span) -> Diagnostic {
    span.error(
        "over a table, this cannot depend on `now()`, on chance or on a `lookup`: a row's delete would not match its insert",
        "compute that value before the stage that makes the table, or after the last stage that picks or groups its rows",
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

    pub(super) fn drop_columns(&mut self, stream: Stream, names: &[Name]) -> Result<Stream> {
        let dropped = distinct_columns(&stream, names.iter())?;
        let kept: Vec<NamedExpr> =
            (0..stream.columns.len()).filter(|it| !dropped.contains(it)).map(|it| stream.named_column(it)).collect();
        if kept.is_empty() {
            return Err(self.stage_error("this would drop every column", "keep one, or add one first with `derive`"));
        }
        Ok(self.project(stream, kept))
    }

    /// All names change at once, so two columns can swap theirs.
    pub(super) fn rename(&mut self, mut stream: Stream, renamings: &[Renaming]) -> Result<Stream> {
        let mut columns = stream.all_columns();
        for (column, Renaming { new, .. }) in
            distinct_columns(&stream, renamings.iter().map(|it| &it.old))?.into_iter().zip(renamings)
        {
            columns[column].1.clone_from(&new.text);
        }
        for Renaming { new, .. } in renamings {
            if columns.iter().filter(|(_, name)| *name == new.text).count() > 1 {
                let message = format!("two columns would be called `{}`", new.text);
                return Err(new.span.error(message, "choose another name, or `drop` the other first"));
            }
        }

        // A `keyBy` or a `window` that waits for its stage goes on meaning the same columns.
        let time_column = stream.pending_window.as_mut().and_then(|window| window.time_column.as_mut());
        for name in stream.pending_keys.iter_mut().flatten().chain(time_column) {
            if let Some(Renaming { new, .. }) = renamings.iter().find(|it| it.old.text == name.text) {
                name.text.clone_from(&new.text);
            }
        }
        Ok(self.project(stream, columns))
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
            let message = format!("`unnest` needs a list or a map, and `{}` is {}", name.text, stream.columns[list].ty);
            return Err(name.span.error(message, "declare the column as `[type]`"));
        };
        if stream.traits[list].is_volatile {
            return Err(volatile_error(name.span));
        }
        let entry =
            stream.columns[list].ty.as_map().map(|(key, value)| [("key", key.clone()), ("value", value.clone())]);
        stream.columns[list].ty = *element;
        stream.traits[list] = ColumnTraits::default();
        // One row becomes several, so the key no longer identifies a row.
        stream.key_width = None;
        let stream = self.chain_node(LogicalOp::Unnest(list), stream);
        let Some(entry) = entry else { return Ok(stream) };

        // A map's entries become plain records.
        let part = |index: usize| Expr::new(ExprKind::Field(index), vec![stream.column(list)], entry[index].1.clone());
        let parts = vec![part(0), part(1)];
        let ty = Type::Record(entry.map(|(name, ty)| Column::new(name, ty)).to_vec());
        let mut columns = stream.all_columns();
        columns[list].0 = Expr::new(ExprKind::Record, parts, ty);
        Ok(self.project(stream, columns))
    }
}
