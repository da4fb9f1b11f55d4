//! `fold` and `reduce (a, b) => …`, in which the user writes the rule that takes a key's state from row to row.
//!
//! Such a rule runs on each key's rows in arrival order, unless it can be proved to be associative.

use weir_dsl::ast::{Item, Lambda};
use weir_values::MAX_PRECISION;

use super::grouping::{KeyedStage, WindowSupport};
use super::rowwise::item_names;
use super::stream::{Stream, WINDOW_END, WINDOW_START, set_column};
use super::{PlanBuilder, associative};
use crate::bind::{Aggregation, NameScope, TieBreak, find_column};
use crate::logical::{GroupWindow, Limit, LogicalOp, Window, WindowColumns};
use crate::{AggregationStrategy, Column, Expr, Fold, Options, Result, Type};

/// A decimal state whose scale still grows after this many rounds, and one more for each column, becomes a float.
const MAX_WIDENING_ROUNDS: usize = 8;

/// A state's columns, and the expressions that give their values.
struct StateMachine<'a> {
    state: &'a [Column],
    start: Vec<Expr>,
    /// Whether `start` already is the state after a key's first row.
    starts_from_row: bool,
    step: Vec<Expr>,
}

/// A state may grow with every row, so a decimal in it gets all the digits that there are.
fn with_full_precision(ty: Type) -> Type {
    if let Type::Decimal(_, scale) = ty { Type::Decimal(MAX_PRECISION, scale) } else { ty }
}

impl PlanBuilder<'_> {
    /// Binds the next value of each of the columns of `state`. A next value may need a wider type than its column has,
    /// so the columns are widened and the rule is bound again until all of them fit.
    fn bind_step(&self, lambda: &Lambda, row: &[Column], state: &mut [Column]) -> Result<Vec<Expr>> {
        if lambda.state.text == lambda.row.text {
            return Err(lambda.row.span.error("the state and the row need different names", "write `(a, b) => …`"));
        }
        let names = item_names(&lambda.body)?;
        let mut round = 0;
        loop {
            // A column that the rule does not name keeps its value.
            let unchanged = |(index, column): (usize, &Column)| Expr::column(row.len() + index, &column.ty);
            let mut step: Vec<Expr> = state.iter().enumerate().map(unchanged).collect();
            let never_settles = round > MAX_WIDENING_ROUNDS + state.len();
            let mut has_widened = false;
            for (item, name) in lambda.body.iter().zip(&names) {
                let index = find_column(state, &name.text, name.span)?;
                let value = self.binder(NameScope::Lambda { names: lambda, row, state }).bind(&item.value)?;
                let current = &state[index].ty;
                let wider = match current.unify(&value.ty).map(with_full_precision) {
                    Some(ty) if ty == *current => ty,
                    Some(Type::Decimal(_, scale)) if never_settles || scale > MAX_PRECISION / 2 => Type::Float,
                    Some(ty) if !never_settles => ty,
                    _ => {
                        let message = format!("`{}` starts as {current}, and this gives {}", name.text, value.ty);
                        return Err(item.value.span.error(message, "convert one with `cast(x as type)`"));
                    }
                };
                has_widened |= wider != *current;
                step[index] = value.cast(&wider);
                state[index].ty = wider;
            }
            if !has_widened {
                return Ok(step);
            }
            round += 1;
        }
    }

    /// Appends the state's columns, as they are after each row.
    fn add_fold(&mut self, mut stream: Stream, stage: &KeyedStage, machine: StateMachine) -> Stream {
        let StateMachine { state, start, starts_from_row, step } = machine;
        let start = start.into_iter().zip(state).map(|(value, column)| value.cast(&column.ty)).collect();
        let step = step.into_iter().zip(state).map(|(value, column)| (value, column.name.clone())).collect();
        for column in state {
            stream.append(&column.name, column.ty.clone());
        }
        self.chain_node(LogicalOp::Fold(Fold { keyed: stage.grouping.keyed(), start, starts_from_row, step }), stream)
    }

    pub(super) fn fold(&mut self, stream: Stream, start: &[Item], lambda: &Lambda, with: &Options) -> Result<Stream> {
        self.require_log(&stream)?;
        let emits_rows =
            with.read("emit", |emit| emit.one_of("`emit`", &[("rows", true), ("state", false)]))?.unwrap_or(false);
        let (stream, mut stage) = self.keyed_stage(stream, with, WindowSupport::None)?;
        let input_width = stream.columns.len();

        let names = item_names(start)?;
        let mut kept_columns: Vec<usize> =
            if emits_rows { (0..input_width).collect() } else { stage.grouping.keys.clone() };
        for name in &names {
            if kept_columns.iter().any(|column| stream.columns[*column].name == name.text) {
                let message = format!("`{}` is already a column", name.text);
                return Err(name.span.error(message, "give the state another name"));
            }
        }
        if start.is_empty() {
            let hint = "for example: fold { n: 0 } (s, row) => { n: s.n + 1 }";
            return Err(self.stage_error("this `fold` has no state", hint));
        }

        let start: Vec<Expr> =
            start.iter().map(|item| self.binder(NameScope::Row(&[])).bind(&item.value)).collect::<Result<_>>()?;
        let mut state: Vec<Column> =
            names.iter().zip(&start).map(|(name, value)| Column::new(&name.text, value.ty.clone())).collect();
        let step = self.bind_step(lambda, &stream.columns, &mut state)?;
        let stream = self.add_fold(stream, &stage, StateMachine { state: &state, start, starts_from_row: false, step });

        kept_columns.extend(input_width..stream.columns.len());
        let columns = kept_columns.iter().map(|column| stream.named_column(*column)).collect();
        let stream = self.project(stream, columns);
        if emits_rows {
            return Ok(stream);
        }
        // The projection has moved the keys to the front.
        stage.grouping.keys = (0..stage.grouping.keys.len()).collect();
        self.keep_last_row(stream, &stage)
    }

    /// `reduce (a, b) => …`, whose state is a row like those of its input.
    pub(super) fn custom_reduce(&mut self, stream: Stream, lambda: &Lambda, with: &Options) -> Result<Stream> {
        self.require_log(&stream)?;
        let (stream, stage) = self.keyed_stage(stream, with, WindowSupport::OwnOrInherited)?;
        let keys = stage.grouping.keyed().keys;
        for name in item_names(&lambda.body)? {
            if stream.index_of(&name.text).is_some_and(|column| keys.contains(&column)) {
                let message = format!("`{}` is part of the key, and cannot change", name.text);
                return Err(name.span.error(message, "leave it out"));
            }
        }

        let mut state = stream.columns.clone();
        let step = self.bind_step(lambda, &stream.columns, &mut state)?;
        let mut aggregation = Aggregation::new(&stream.columns, None, false);
        match associative::as_aggregates(&stream, &keys, &step, &mut aggregation) {
            Ok(columns) => {
                self.current.stage.note = Some("pre-aggregated, since every column's rule is associative".into());
                let grouped = self.add_aggregate(stream, &stage, aggregation)?;
                let columns = grouped.whole_rows(columns);
                Ok(self.project(grouped.stream, columns))
            }
            Err(reason) if stage.grouping.row_count.is_some() => Err(self.stage_error(
                format!("a `window count` needs a `reduce` whose rules are associative, and here {reason}"),
                "use named aggregates, or a `fold` that counts its rows",
            )),
            Err(reason) => {
                self.current.stage.note = Some(format!("runs in arrival order, since {reason}"));
                self.reduce_in_order(stream, stage, &state, step)
            }
        }
    }

    /// Folds each key's rows into `state`, and keeps the last state of each key.
    fn reduce_in_order(
        &mut self,
        stream: Stream,
        mut stage: KeyedStage,
        state: &[Column],
        step: Vec<Expr>,
    ) -> Result<Stream> {
        let row_width = state.len();
        let has_own_window = stage.grouping.own_window().is_some();
        let stream = match stage.grouping.own_window().cloned() {
            Some(window) if window.is_session() => self.collect_sessions(stream, &mut stage)?,
            Some(window) => self.assign_windows(stream, &mut stage, window),
            None => stream,
        };

        // The step was bound with the state right after the row, and the window's columns may now lie between.
        let input_width = stream.columns.len();
        let moved = |column: usize| match column.checked_sub(row_width) {
            Some(index) => Expr::column(input_width + index, &state[index].ty),
            None => stream.column(column),
        };
        let step = step.iter().map(|value| value.substitute(&moved)).collect();
        let start = (0..row_width).map(|column| stream.column(column)).collect();
        let stream = self.add_fold(stream, &stage, StateMachine { state, start, starts_from_row: true, step });

        // An inherited window is among the state's columns already.
        let mut columns = stream.all_columns().split_off(input_width);
        if has_own_window && let Some(GroupWindow::Assigned(window)) = &mut stage.grouping.window {
            window.start = set_column(&mut columns, WINDOW_START, stream.column(window.start));
            window.end = set_column(&mut columns, WINDOW_END, stream.column(window.end));
        }
        let stream = self.project(stream, columns);
        self.keep_last_row(stream, &stage)
    }

    /// Gives a copy of each row for each of its windows, so that `stage` can take the window's columns as keys.
    fn assign_windows(&mut self, mut stream: Stream, stage: &mut KeyedStage, window: Window) -> Stream {
        stage.grouping.window = Some(GroupWindow::Assigned(WindowColumns::appended_to(stream.columns.len())));
        for column in AggregationStrategy::ByKey.window_columns() {
            stream.append(&column.name, column.ty);
        }
        self.chain_node(LogicalOp::Window(window), stream)
    }

    /// Two sessions may merge, and two states of a rule that is not associative cannot. So each session's rows are held
    /// until it closes, and are then given in arrival order with the session's start and end appended.
    fn collect_sessions(&mut self, stream: Stream, stage: &mut KeyedStage) -> Result<Stream> {
        if stage.gives_table {
            let message = "this `reduce` is not associative, so open sessions cannot be shown";
            return Err(self.stage_error(message, "remove `early`"));
        }
        // The top-N would replace a column called `rank` or `window_start`, so all columns get other names meanwhile.
        let names: Vec<String> = stream.columns.iter().map(|column| column.name.clone()).collect();
        let renamed = stream.all_columns().into_iter().map(|(value, name)| (value, format!("({name})"))).collect();
        let stream = self.project(stream, renamed);
        let sessions = self.add_top_n(stream, stage, Vec::new(), TieBreak::Earlier, Limit::ALL)?;

        let window = WindowColumns::appended_to(names.len());
        let mut columns: Vec<_> = (0..).map(|column| sessions.column(column)).take(names.len()).zip(names).collect();
        columns.extend([sessions.named_column(window.start), sessions.named_column(window.end)]);
        stage.inherit_window(window, sessions.window_origin);
        Ok(self.project(sessions, columns))
    }
}
