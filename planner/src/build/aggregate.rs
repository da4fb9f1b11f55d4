//! The stages that compute aggregates: `reduce` gives a row for each key, and `running` adds columns to every row.
//!
//! Each becomes three steps: a projection that computes what the aggregates read, the aggregates, and a projection that
//! computes the stage's columns from their results.

use weir_dsl::ast::Item;

use super::PlanBuilder;
use super::grouping::{GroupedStream, KeyedStage, WindowSupport};
use super::rowwise::item_names;
use super::stream::{Stream, set_column};
use crate::bind::{Aggregation, Binder, NameScope};
use crate::logical::{GroupAggregate, LogicalOp};
use crate::physical::{Aggregate, AggregateFunction, Running};
use crate::{Options, Result};

const MAX_FRAME_ROWS: i64 = 1_000_000;

/// A list of the values in a frame of `rows` is no longer than that, and knowing so lets more rows go at once.
fn within_rows(mut aggregate: Aggregate, rows: Option<usize>) -> Aggregate {
    if let (AggregateFunction::LastN(n), Some(rows)) = (&mut aggregate.function, rows) {
        *n = rows.min(*n);
    }
    aggregate
}

impl PlanBuilder<'_> {
    /// Binds a stage's items. Only the columns in `keys` may stand outside an aggregate, or any column if it is None.
    fn bind_aggregates(&self, stream: &Stream, items: &[Item], keys: Option<Vec<usize>>) -> Result<Aggregation> {
        let mut aggregation = Aggregation::new(&stream.columns, keys, stream.is_table);
        for (item, name) in items.iter().zip(item_names(items)?) {
            aggregation.label.clone_from(&name.text);
            let mut binder =
                Binder { aggregation: Some(&mut aggregation), ..self.binder(NameScope::Row(&stream.columns)) };
            let value = binder.bind(&item.value)?;
            aggregation.results.push((value, name.text));
        }
        Ok(aggregation)
    }

    pub(super) fn add_aggregate(
        &mut self,
        stream: Stream,
        stage: &KeyedStage,
        aggregation: Aggregation,
    ) -> Result<GroupedStream> {
        let aggregate = GroupAggregate { grouping: stage.grouping.clone(), aggregates: aggregation.aggregates };
        self.add_grouped(stream, stage, aggregation.inputs, LogicalOp::Aggregate(aggregate))
    }

    pub(super) fn reduce(&mut self, stream: Stream, items: &[Item], with: &Options) -> Result<Stream> {
        let (stream, stage) = self.keyed_stage(stream, with, WindowSupport::OwnOrInherited)?;
        self.note_items(items);
        let mut aggregation = self.bind_aggregates(&stream, items, Some(stage.grouping.keyed().keys))?;
        let results = std::mem::take(&mut aggregation.results);
        let keys = stage.grouping.keys.iter().map(|key| stream.named_column(*key)).collect();
        let grouped = self.add_aggregate(stream, &stage, aggregation)?;
        self.check_size()?;

        let mut columns = [grouped.rebind_all(keys), grouped.window_columns()].concat();
        for name in item_names(items)? {
            if columns.iter().any(|(_, key)| *key == name.text) {
                let message = format!("`{}` is already a column of the key", name.text);
                return Err(name.span.error(message, "choose another name"));
            }
        }
        columns.extend(grouped.rebind_all(results));
        Ok(self.project(grouped.stream, columns))
    }

    pub(super) fn running(&mut self, stream: Stream, items: &[Item], with: &Options) -> Result<Stream> {
        self.require_log(&stream)?;
        let over = with.read("over", |over| over.duration(1))?;
        let rows = with.read("rows", |rows| Ok(rows.int(1, MAX_FRAME_ROWS)? as usize))?;
        if over.is_some() && rows.is_some() {
            return Err(self.stage_error("`running` takes `over` or `rows`, and not both", "use a stage for each"));
        }
        // A span of time before each row has a meaning only if the rows come in time order.
        let stream = if over.is_some() { self.reorder(stream)? } else { stream };
        let (stream, stage) = self.keyed_stage(stream, with, WindowSupport::None)?;
        self.note_items(items);
        let Aggregation { inputs, aggregates, results, .. } = self.bind_aggregates(&stream, items, None)?;

        let mut columns = stream.all_columns();
        let input_width = stream.columns.len();
        let mut stream = self.project(stream, inputs);
        // `lag` looks beyond a frame of rows, so it gets a node of its own.
        let (unframed, framed): (Vec<usize>, Vec<usize>) =
            (0..aggregates.len()).partition(|index| rows.is_some() && aggregates[*index].function.is_lag());
        let mut nodes = vec![(framed, rows)];
        if !unframed.is_empty() {
            nodes.retain(|(framed, _)| !framed.is_empty());
            nodes.insert(0, (unframed, None));
        }
        let mut result_columns = vec![0; aggregates.len()];
        for (indexes, rows) in nodes {
            for index in &indexes {
                let ty = aggregates[*index].output(&stream.columns).remove(0);
                result_columns[*index] = stream.append("(aggregate)", ty);
            }
            let aggregates = indexes.iter().map(|index| within_rows(aggregates[*index].clone(), rows)).collect();
            let running = Running { keyed: stage.grouping.keyed(), aggregates, over, rows };
            stream = self.chain_node(LogicalOp::Running(running), stream);
        }

        // The results were bound with the aggregates right after the input, and the computed inputs now lie between.
        let moved =
            |column: usize| stream.column(column.checked_sub(input_width).map_or(column, |it| result_columns[it]));
        for (value, name) in results {
            set_column(&mut columns, &name, value.substitute(&moved));
        }
        Ok(self.project(stream, columns))
    }
}
