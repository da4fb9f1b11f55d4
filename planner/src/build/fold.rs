//! `fold` and `reduce (a, b) => …`: state machines, run in arrival order unless they are provably associative.

use weir_dsl::ast::{Item, Lambda};

use super::grouping::{Grouping, Windowing};
use super::keyed::{Pick, whole_rows};
use super::rowwise::item_names;
use super::stream::{Stream, WINDOW_END, WINDOW_START};
use super::{Builder, associative};
use crate::bind::{Aggregation, Scope, find_column};
use crate::{Column, Expr, Fold, Op, Options, Result, Type};
use weir_values::MAX_PRECISION;

/// A state whose decimal places still grow after so many steps is a float.
const WIDENING_STEPS: usize = 8;

/// Decimals get all their digits, since a state may grow with every row.
fn roomy(ty: Type) -> Type {
    if let Type::Decimal(_, scale) = ty { Type::Decimal(MAX_PRECISION, scale) } else { ty }
}

impl Builder<'_> {
    /// The next value of each of `state`'s columns, whose types widen until they fit.
    fn steps(&self, lambda: &Lambda, row: &[Column], state: &mut [Column]) -> Result<Vec<Expr>> {
        if lambda.state.text == lambda.row.text {
            return Err(lambda.row.span.error("the state and the row need different names", "write `(a, b) => …`"));
        }
        let names = item_names(&lambda.body)?;
        for round in 0.. {
            let mut steps: Vec<Expr> =
                state.iter().enumerate().map(|(i, c)| Expr::column(row.len() + i, &c.ty)).collect();
            let mut settled = true;
            for (item, name) in lambda.body.iter().zip(&names) {
                let index = find_column(state, &name.text, name.span)?;
                let value = self.binder(Scope::Lambda { names: lambda, row, state }).bind(&item.value)?;
                let growing = round > WIDENING_STEPS + state.len();
                let wider = match state[index].ty.unify(&value.ty).map(roomy) {
                    Some(ty) if ty == state[index].ty => ty,
                    Some(Type::Decimal(_, scale)) if growing || scale > MAX_PRECISION / 2 => Type::Float,
                    Some(ty) if !growing => ty,
                    _ => {
                        let message =
                            format!("`{}` starts as {}, and this gives {}", name.text, state[index].ty, value.ty);
                        return Err(item.value.span.error(message, "convert one with `cast(x as type)`"));
                    }
                };
                settled &= wider == state[index].ty;
                steps[index] = value.cast(&wider);
                state[index].ty = wider;
            }
            if settled {
                return Ok(steps);
            }
        }
        unreachable!("the loop ends only by returning")
    }

    /// Appends `state` as it is after each row.
    fn run_in_order(
        &mut self,
        mut stream: Stream,
        grouping: &Grouping,
        state: &[Column],
        start: Vec<Expr>,
        step: Vec<Expr>,
        starts_from_row: bool,
    ) -> Stream {
        let start = start.into_iter().zip(state).map(|(value, column)| value.cast(&column.ty)).collect();
        let step = step.into_iter().zip(state).map(|(value, column)| (value, column.name.clone())).collect();
        state.iter().for_each(|column| _ = stream.append(&column.name, column.ty.clone()));
        self.then(Op::Fold(Fold { keyed: grouping.keyed(), start, starts_from_row, step }), stream)
    }

    pub(super) fn fold(&mut self, stream: Stream, start: &[Item], lambda: &Lambda, with: &Options) -> Result<Stream> {
        self.require_log(&stream)?;
        let emits_rows =
            with.read("emit", |emit| emit.one_of("`emit`", &[("rows", true), ("state", false)]))?.unwrap_or(false);
        let (stream, mut grouping) = self.grouping(stream, with, Windowing::Never)?;
        let (width, names) = (stream.columns.len(), item_names(start)?);
        let mut shown: Vec<usize> = if emits_rows { (0..width).collect() } else { grouping.keys.clone() };
        if let Some(name) =
            names.iter().find(|name| shown.iter().any(|column| stream.columns[*column].name == name.text))
        {
            return Err(name.span.error(format!("`{}` is already a column", name.text), "give the state another name"));
        }
        if start.is_empty() {
            return Err(self
                .span
                .error("this `fold` has no state", "for example: fold { n: 0 } (s, row) => { n: s.n + 1 }"));
        }
        let start: Vec<Expr> =
            start.iter().map(|item| self.binder(Scope::Row(&[])).bind(&item.value)).collect::<Result<_>>()?;
        let mut state: Vec<Column> =
            names.iter().zip(&start).map(|(name, value)| Column::new(&name.text, value.ty.clone())).collect();
        let step = self.steps(lambda, &stream.columns, &mut state)?;
        let stream = self.run_in_order(stream, &grouping, &state, start, step, false);
        shown.extend(width..stream.columns.len());
        let columns =
            shown.iter().map(|column| (stream.column(*column), stream.columns[*column].name.clone())).collect();
        let stream = self.project(stream, columns);
        if emits_rows {
            return Ok(stream);
        }
        grouping.keys = (0..grouping.keys.len()).collect();
        self.pick_rows(stream, grouping, Vec::new(), Pick::One { prefers_later: true })
    }

    pub(super) fn custom_reduce(&mut self, stream: Stream, lambda: &Lambda, with: &Options) -> Result<Stream> {
        self.require_log(&stream)?;
        let (stream, grouping) = self.grouping(stream, with, Windowing::OwnOrInherited)?;
        let keys = grouping.keyed().keys;
        if let Some(name) =
            item_names(&lambda.body)?.iter().find(|name| stream.position(&name.text).is_some_and(|c| keys.contains(&c)))
        {
            return Err(name
                .span
                .error(format!("`{}` is part of the key, and cannot change", name.text), "leave it out"));
        }
        let mut state = stream.columns.clone();
        let step = self.steps(lambda, &stream.columns, &mut state)?;
        let mut aggregation = Aggregation::new(&stream.columns, None, false);
        match associative::as_aggregates(&stream, &keys, &step, &mut aggregation) {
            Ok(columns) => {
                self.stage.note = Some("pre-aggregated, since every column's rule is associative".into());
                let grouped = self.group(stream, grouping, aggregation)?;
                let columns = whole_rows(&grouped, columns);
                Ok(self.project(grouped.stream, columns))
            }
            Err(reason) => {
                self.stage.note = Some(format!("runs in arrival order, since {reason}"));
                self.reduce_in_order(stream, grouping, &state, step)
            }
        }
    }

    fn reduce_in_order(
        &mut self,
        stream: Stream,
        mut grouping: Grouping,
        state: &[Column],
        step: Vec<Expr>,
    ) -> Result<Stream> {
        let width = state.len();
        let stream = match grouping.is_session() {
            true => self.collect_sessions(stream, &mut grouping)?,
            false => self.place(stream, &mut grouping),
        };
        let placed_width = stream.columns.len();
        let moved = |column: usize| match column.checked_sub(width) {
            Some(index) => Expr::column(placed_width + index, &state[index].ty),
            None => stream.column(column),
        };
        let step = step.iter().map(|value| value.substitute(&moved)).collect();
        let start = (0..width).map(|column| stream.column(column)).collect();
        let stream = self.run_in_order(stream, &grouping, state, start, step, true);

        let mut columns = stream.all();
        let mut after = columns.split_off(placed_width);
        if let Some(window) = grouping.window.as_mut().filter(|window| window[0] >= width) {
            for (place, name) in [(1, WINDOW_START), (0, WINDOW_END)] {
                super::stream::set_column(&mut after, name, stream.column(window[place]));
                window[place] = after.iter().position(|(_, known)| known == name).unwrap_or_default();
            }
        }
        let stream = self.project(stream, after);
        self.pick_rows(stream, grouping, Vec::new(), Pick::One { prefers_later: true })
    }

    /// Sessions merge, and states that are not associative cannot: so each session's rows wait for it to close.
    fn collect_sessions(&mut self, stream: Stream, grouping: &mut Grouping) -> Result<Stream> {
        if grouping.is_table {
            return Err(self
                .span
                .error("this `reduce` is not associative, so open sessions cannot be shown", "remove `early`"));
        }
        let width = stream.columns.len();
        let hidden = stream.all().into_iter().map(|(value, name)| (value, format!("({name})"))).collect();
        let names: Vec<String> = stream.columns.iter().map(|column| column.name.clone()).collect();
        let stream = self.project(stream, hidden);
        let rows =
            self.pick_rows(stream, grouping.clone(), Vec::new(), Pick::Top { n: usize::MAX, with_ties: false })?;
        let mut columns = rows.all();
        columns.truncate(width + 2);
        columns.iter_mut().zip(names).for_each(|(column, name)| column.1 = name);
        grouping.inherit([width + 1, width], rows.windowed);
        Ok(self.project(rows, columns))
    }
}
