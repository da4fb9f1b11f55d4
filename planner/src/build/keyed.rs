//! `reduce`, `running`, and the stages that pick whole rows.

use weir_dsl::Diagnostic;
use weir_dsl::ast::{self, Item, Name, SortTerm};

use super::Builder;
use super::grouping::{Grouped, Grouping, Windowing};
use super::rowwise::item_names;
use super::stream::{Stream, set_column};
use crate::bind::{Aggregation, Binder, Scope};
use crate::{AggregateFunction, Expr, ExprKind, FirstSeen, Op, Options, Ranking, Result, Running, Type};

const MAX_TOP: i64 = 1_000_000;

/// How many of the best rows a stage keeps.
pub enum Pick {
    One { prefers_later: bool },
    Top { n: usize, with_ties: bool },
}

impl Builder<'_> {
    fn aggregation(&self, stream: &Stream, items: &[Item], keys: Option<Vec<usize>>) -> Result<Aggregation> {
        let mut aggregation = Aggregation::new(&stream.columns, keys, stream.is_table);
        for (item, name) in items.iter().zip(item_names(items)?) {
            aggregation.label.clone_from(&name.text);
            let mut binder = Binder { aggregation: Some(&mut aggregation), ..self.binder(Scope::Row(&stream.columns)) };
            let value = binder.bind(&item.value)?;
            aggregation.results.push((value, name.text));
        }
        Ok(aggregation)
    }

    pub(super) fn reduce(&mut self, stream: Stream, items: &[Item], with: &Options) -> Result<Stream> {
        let (stream, grouping) = self.grouping(stream, with, Windowing::OwnOrInherited)?;
        let mut aggregation = self.aggregation(&stream, items, Some(grouping.keyed().keys))?;
        let results = std::mem::take(&mut aggregation.results);
        let keys: Vec<_> =
            grouping.keys.iter().map(|key| (stream.column(*key), stream.columns[*key].name.clone())).collect();
        let grouped = self.group(stream, grouping, aggregation)?;
        let mut columns = [rebound(&grouped, keys), grouped.window_columns()].concat();
        if let Some(name) = item_names(items)?.iter().find(|name| columns.iter().any(|(_, known)| *known == name.text))
        {
            return Err(name
                .span
                .error(format!("`{}` is already a column of the key", name.text), "choose another name"));
        }
        columns.extend(rebound(&grouped, results));
        Ok(self.project(grouped.stream, columns))
    }

    pub(super) fn running(&mut self, stream: Stream, items: &[Item], with: &Options) -> Result<Stream> {
        self.require_log(&stream)?;
        let over = with.read("over", |over| over.duration(1))?;
        let stream = if over.is_some() { self.reorder(stream)? } else { stream };
        let (stream, grouping) = self.grouping(stream, with, Windowing::Never)?;
        let Aggregation { inputs, aggregates, results, .. } = self.aggregation(&stream, items, None)?;
        let (mut columns, width, appended_from) = (stream.all(), stream.columns.len(), inputs.len());
        let mut stream = self.project(stream, inputs);
        for ty in aggregates.iter().flat_map(|aggregate| aggregate.output(&stream.columns)).collect::<Vec<_>>() {
            stream.append("(aggregate)", ty);
        }
        let stream = self.then(Op::Running(Running { keyed: grouping.keyed(), aggregates, over }), stream);
        for (value, name) in results {
            let moved = value.substitute(&|column| {
                stream.column(if column < width { column } else { column - width + appended_from })
            });
            set_column(&mut columns, &name, moved);
        }
        Ok(self.project(stream, columns))
    }

    pub(super) fn best(&mut self, stream: Stream, by: &ast::Expr, ascending: bool, with: &Options) -> Result<Stream> {
        let prefers_later =
            with.read("ties", |ties| ties.one_of("`ties`", &[("first", false), ("last", true)]))?.unwrap_or(false);
        let (stream, grouping) = self.grouping(stream, with, Windowing::OwnOrInherited)?;
        let terms = vec![(self.bind(&stream, by)?, ascending)];
        self.pick_rows(stream, grouping, terms, Pick::One { prefers_later })
    }

    pub(super) fn top(&mut self, stream: Stream, n: &ast::Expr, terms: &[SortTerm], with: &Options) -> Result<Stream> {
        let n = self.constants.value(n)?.int(1, MAX_TOP)? as usize;
        let with_ties =
            with.read("ties", |ties| ties.one_of("`ties`", &[("first", false), ("all", true)]))?.unwrap_or(false);
        let (stream, grouping) = self.grouping(stream, with, Windowing::OwnOrInherited)?;
        if grouping.keys.iter().any(|key| stream.columns[*key].name == "rank") {
            return Err(self
                .span
                .error("`topN` adds a column `rank`, and a key has that name", "rename it: `keyBy place = rank`"));
        }
        let terms =
            terms.iter().map(|term| Ok((self.bind(&stream, &term.expr)?, term.ascending))).collect::<Result<_>>()?;
        self.pick_rows(stream, grouping, terms, Pick::Top { n, with_ties })
    }

    pub(super) fn dedup(&mut self, stream: Stream, which: &Name, with: &Options) -> Result<Stream> {
        if !matches!(which.text.as_str(), "first" | "last") {
            return Err(Diagnostic::unknown(which.span, "`dedup`", &which.text, ["first", "last"]));
        }
        self.require_log(&stream)?;
        let (mut stream, grouping) = self.grouping(stream, with, Windowing::Own)?;
        if which.text == "last" || grouping.is_windowed() {
            return self.pick_rows(stream, grouping, Vec::new(), Pick::One { prefers_later: which.text == "last" });
        }
        let (columns, mark) = (stream.all(), stream.append("(first seen)", Type::Bool));
        let stream = self.then(Op::FirstSeen(FirstSeen { keyed: grouping.keyed(), value: None }), stream);
        let stream = self.then(Op::Filter(stream.column(mark)), stream);
        Ok(self.project(stream, columns))
    }

    /// The table of a keyed source. With `tombstones`, the last column marks the rows that delete their key.
    pub(super) fn latest_by_key(&mut self, stream: Stream, key: Vec<usize>, tombstones: bool) -> Result<Stream> {
        let table = self.pick_rows(stream, Grouping::by(key), Vec::new(), Pick::One { prefers_later: true })?;
        let mut columns = table.all();
        let Some((deleted, _)) = columns.pop_if(|_| tombstones) else { return Ok(table) };
        let table = self.then(Op::Filter(Expr::test(ExprKind::Not, vec![deleted])), table);
        Ok(self.project(table, columns))
    }

    pub(super) fn pick_rows(
        &mut self,
        stream: Stream,
        grouping: Grouping,
        terms: Vec<(Expr, bool)>,
        pick: Pick,
    ) -> Result<Stream> {
        let mut aggregation = Aggregation::new(&stream.columns, None, stream.is_table);
        aggregation.label = "the sort term".into();
        let terms = terms.into_iter().map(|(term, ascending)| (aggregation.input(term), ascending)).collect();
        let keys = grouping.keyed().keys;
        let payload: Vec<usize> = (0..stream.columns.len()).filter(|column| !keys.contains(column)).collect();
        let ranking = |prefers_later| Ranking { terms, prefers_later, payload: payload.clone() };
        let function = match pick {
            Pick::One { prefers_later } => AggregateFunction::Best(ranking(prefers_later)),
            Pick::Top { n, with_ties } => AggregateFunction::Top { ranking: ranking(false), n, with_ties },
        };
        let (mut columns, mut outputs) = (stream.all(), aggregation.add(function, None).into_iter());
        payload.iter().zip(&mut outputs).for_each(|(column, output)| columns[*column].0 = output);
        let grouped = self.group(stream, grouping, aggregation)?;
        let mut columns = whole_rows(&grouped, columns);
        if let Some(rank) = outputs.next() {
            columns.retain(|(_, name)| name != "rank");
            columns.push((grouped.rebind(&rank), "rank".into()));
        }
        Ok(self.project(grouped.stream, columns))
    }
}

fn rebound(grouped: &Grouped, columns: Vec<(Expr, String)>) -> Vec<(Expr, String)> {
    columns.into_iter().map(|(expr, name)| (grouped.rebind(&expr), name)).collect()
}

/// The input's columns, then the window's.
pub fn whole_rows(grouped: &Grouped, columns: Vec<(Expr, String)>) -> Vec<(Expr, String)> {
    let mut columns = rebound(grouped, columns);
    grouped.window_columns().into_iter().for_each(|(value, name)| set_column(&mut columns, &name, value));
    columns
}
