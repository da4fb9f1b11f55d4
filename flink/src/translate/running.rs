//! The stages that go through a key's rows in order: `running`, `dedup first` and `reorder`.

use weir_planner::{Aggregate, AggregateFunction, Column, Keyed, Lifetime, Ranking, Running};

use super::aggregates::{Frame, comparable};
use super::group::{ascending, over};
use super::query::Query;
use super::{KEEP_ON_WEIR, Result, Translator};
use crate::sql::operand;

pub const SO_FAR: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";

impl Translator<'_> {
    /// A streaming job can only go by a time attribute, and takes rows of one time as they come.
    fn row_order(&mut self, query: &Query) -> String {
        if !self.streaming {
            self.rely_on_order(query);
            return ascending(&query.order);
        }
        self.rely_on_order(&Query { doubt: query.doubt.or(Some("rows come from several tasks")), ..Query::default() });
        query.time.clone().filter(|_| query.is_in_time_order).unwrap_or("PROCTIME()".into())
    }

    /// The OVER clause for each row's earlier rows of the same key.
    pub(super) fn so_far(&mut self, query: Query, keyed: &Keyed, input: &[Column]) -> Result<(Query, String)> {
        if self.streaming && matches!(keyed.lifetime, Lifetime::Window { .. }) {
            return self.refuse("Flink SQL cannot go through a live window's rows in order", KEEP_ON_WEIR);
        }
        let (query, partition) = self.keyed(query, keyed, input)?;
        let order = self.row_order(&query);
        Ok((query, over(&partition, &format!("{order} {SO_FAR}"))))
    }

    pub(super) fn reorder(&mut self, mut query: Query) -> Result<Query> {
        self.need_instants()?;
        query.order.splice(0..0, query.event.clone());
        Ok(Query { is_in_time_order: true, is_united: false, ..query })
    }

    /// Keeps the first row of each key.
    pub(super) fn first_rows(&mut self, query: Query, keyed: &Keyed, input: &[Column]) -> Result<Query> {
        let (mut query, partition) = self.keyed(query, keyed, input)?;
        let order = self.row_order(&query);
        // Flink's own deduplication takes rows back under mini-batch, and counts a TTL from a key's first row.
        let place = match self.streaming {
            true => format!("COUNT(*) {}", over(&partition, &format!("{order} {SO_FAR}"))),
            false => format!("ROW_NUMBER() {}", over(&partition, &order)),
        };
        query.push("(place)", place);
        self.note_stage(&mut query);
        let mut query = self.view(query);
        let place = query.pop();
        query.filters.push(format!("{place} = 1"));
        Ok(query)
    }

    pub(super) fn running(&mut self, mut query: Query, running: &Running, input: &[Column]) -> Result<Query> {
        let (width, mut input, mut aggregates) = (input.len(), input.to_vec(), running.aggregates.clone());
        for aggregate in aggregates.iter_mut().filter(|_| running.over.is_none()) {
            let Some(value) = aggregate.input else { continue };
            let ty = match aggregate.function {
                AggregateFunction::Lag => input[value].ty.clone(),
                AggregateFunction::CountDistinct if !self.streaming => weir_planner::Type::Bool,
                _ => continue,
            };
            query = self.first_pass(query, aggregate, &running.keyed, &input)?;
            aggregate.input = Some(input.len());
            input.push(Column::new("", ty));
        }
        let (mut query, clause) = self.so_far(query, &running.keyed, &input)?;
        let frame = match (running.over, query.event.clone()) {
            (Some(over), Some(time)) => Frame::Recent { clause: clause.clone(), time, over },
            _ => Frame::SoFar(clause.clone()),
        };
        let mut results = Vec::new();
        for aggregate in &aggregates {
            match (&aggregate.function, aggregate.input.filter(|column| *column >= width)) {
                (AggregateFunction::Lag, Some(before)) => results.push(query.columns[before].clone()),
                _ => results.extend(self.aggregate(aggregate, &query, &input, &frame)?),
            }
        }
        query.columns.splice(width.., results);
        Ok(Query { grouping: Some(String::new()), ..query })
    }

    /// Appends what Flink needs a pass of its own for: `lag`'s result, which passes over nulls; for a batch job's
    /// `count_distinct`, a mark on each value's first row, which are then counted.
    fn first_pass(
        &mut self,
        query: Query,
        aggregate: &mut Aggregate,
        keyed: &Keyed,
        input: &[Column],
    ) -> Result<Query> {
        let value = aggregate.input.unwrap_or_default();
        let (mut query, column) = if let AggregateFunction::Lag = aggregate.function {
            let (mut query, clause) = self.so_far(query, keyed, input)?;
            let last =
                AggregateFunction::Best(Ranking { terms: Vec::new(), prefers_later: true, payload: vec![value] });
            let last = Aggregate { function: last, input: Some(value) };
            let column = self.aggregate(&last, &query, input, &Frame::SoFar(clause))?.concat();
            query.push("(latest)", column);
            // LAG takes no frame, and a streaming query can have only one kind of OVER.
            let query = self.view(query);
            let (mut query, clause) = self.so_far(query, keyed, input)?;
            let before = format!("LAG({}) {}", query.pop(), clause.replace(&format!(" {SO_FAR}"), ""));
            (query, before)
        } else {
            let (query, mut partition) = self.keyed(query, keyed, input)?;
            partition.push(comparable(&query.columns[value], &input[value].ty));
            let place = format!("ROW_NUMBER() {}", over(&partition, &ascending(&query.order)));
            aggregate.function = AggregateFunction::Count;
            let is_there = format!("{} IS NOT NULL", operand(&query.columns[value]));
            (query, format!("CASE WHEN {is_there} AND {place} = 1 THEN TRUE END"))
        };
        query.push("(so far)", column);
        Ok(self.view(query))
    }
}
