//! Translates the stages that go through a key's rows in order: `running`, `dedup first` and `reorder`.
//!
//! The first two become `OVER` clauses. `reorder` sorts nothing itself: it only changes what later clauses order by.

use weir_planner::physical::{Aggregate, AggregateFunction, Running};
use weir_planner::{Column, Keyed, Ranking, Type};

use super::aggregates::{AggregateFrame, comparable};
use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::keys::KeyedQuery;
use super::query::Query;
use super::translator::Translator;
use crate::sql::{self, ROWS_UP_TO_CURRENT};

/// A query whose columns may have aggregates with the clause `over`.
pub(super) struct RunningQuery {
    pub query: Query,
    /// The `OVER` clause for the rows of each row's key, up to and including that row.
    pub over: String,
}

impl Translator<'_> {
    /// Returns what an `OVER` clause orders by. A streaming job can order only by a time attribute, and takes rows
    /// with the same time as they come.
    pub(super) fn row_order(&mut self, query: &Query) -> String {
        if !self.streaming {
            self.warn_of_arrival_order(query.order_caveat);
            return sql::ascending(&query.order);
        }
        self.warn_of_arrival_order(query.order_caveat.or(Some("rows come from several tasks")));
        query.time_attribute.clone().filter(|_| query.is_in_time_order).unwrap_or("PROCTIME()".into())
    }

    /// Prepares `query`, whose columns are `input`, for running aggregates by `keyed`.
    pub(super) fn prepare_running(&mut self, query: Query, keyed: &Keyed, input: &[Column]) -> Result<RunningQuery> {
        if self.is_in_streaming_windows(keyed) {
            return self.refuse("Flink SQL cannot go through a live window's rows in order", KEEP_ON_WEIR);
        }
        let KeyedQuery { query, keys } = self.prepare_keys(query, keyed, input)?;
        let order = self.row_order(&query);
        Ok(RunningQuery { query, over: sql::over(&keys, &format!("{order} {ROWS_UP_TO_CURRENT}")) })
    }

    pub(super) fn reorder(&mut self, mut query: Query) -> Result<Query> {
        self.require_time_attribute(&query)?;
        self.require_utc_clock()?;
        if let Some(event_time) = query.event_time.clone() {
            query.order.insert(0, event_time);
        }
        Ok(Query { is_in_time_order: true, order_starts_with_source: false, ..query })
    }

    /// Keeps the first row of each key.
    pub(super) fn deduplicate(&mut self, query: Query, keyed: &Keyed, input: &[Column]) -> Result<Query> {
        let KeyedQuery { mut query, keys } = self.prepare_keys(query, keyed, input)?;
        let order = self.row_order(&query);
        // A streaming job avoids `ROW_NUMBER()`, which Flink would run as its own deduplication. That retracts rows
        // when mini-batches are on, and counts a TTL from a key's first row.
        let row_number = if self.streaming {
            format!("COUNT(*) {}", sql::over(&keys, &format!("{order} {ROWS_UP_TO_CURRENT}")))
        } else {
            format!("ROW_NUMBER() {}", sql::over(&keys, &order))
        };
        query.push_column("(place)", row_number);
        self.add_stage_comment(&mut query);

        let mut query = self.ensure_plain(query);
        let row_number = query.pop_column();
        query.filters.push(format!("{row_number} = 1"));
        Ok(query)
    }

    pub(super) fn running(&mut self, mut query: Query, running: &Running, input: &[Column]) -> Result<Query> {
        let input_width = input.len();
        let mut columns = input.to_vec();
        let mut aggregates = running.aggregates.clone();

        // Some aggregates need a helper column, which is computed in a view before them.
        for aggregate in &mut aggregates {
            let Some(value) = aggregate.input.filter(|_| !running.has_frame()) else { continue };
            let helper_type = match aggregate.function {
                AggregateFunction::Lag => {
                    query = self.append_lag(query, value, &running.keyed, &columns)?;
                    columns[value].ty.clone()
                }
                AggregateFunction::CountDistinct if !self.streaming => {
                    query = self.append_first_occurrence(query, value, &running.keyed, &columns)?;
                    aggregate.function = AggregateFunction::Count;
                    Type::Bool
                }
                _ => continue,
            };
            aggregate.input = Some(columns.len());
            columns.push(Column::new("", helper_type));
        }

        let RunningQuery { mut query, over } = self.prepare_running(query, &running.keyed, &columns)?;
        let frame = match (running.over, query.event_time.clone(), running.rows) {
            (Some(duration), Some(time), _) => AggregateFrame::Recent { over, time, duration },
            (_, _, Some(rows)) => AggregateFrame::LastRows { over, rows },
            _ => AggregateFrame::Running { over },
        };
        let mut results = Vec::new();
        for aggregate in &aggregates {
            let helper = aggregate.input.filter(|column| *column >= input_width);
            match (&aggregate.function, helper) {
                (AggregateFunction::Lag, Some(helper)) => results.push(query.columns[helper].clone()),
                _ => results.extend(self.aggregate(aggregate, &query, &columns, &frame)?),
            }
        }
        query.columns.splice(input_width.., results);
        Ok(Query { grouping: Some(String::new()), ..query })
    }

    /// Appends the result of `lag` for the column `value`. Unlike SQL's `LAG`, it skips nulls, so it is computed as the
    /// `LAG` of the latest value that is not null.
    fn append_lag(&mut self, query: Query, value: usize, keyed: &Keyed, input: &[Column]) -> Result<Query> {
        let RunningQuery { mut query, over } = self.prepare_running(query, keyed, input)?;
        let ranking = Ranking { terms: Vec::new(), prefers_later: true, payload: vec![value] };
        let last = Aggregate { function: AggregateFunction::Best(ranking), input: Some(value) };
        let latest = self.aggregate(&last, &query, input, &AggregateFrame::Running { over })?.concat();
        query.push_column("(latest)", latest);

        // `LAG` takes no frame, and a streaming query can have only one kind of `OVER`, so it needs another view.
        let query = self.ensure_plain(query);
        let RunningQuery { mut query, over } = self.prepare_running(query, keyed, input)?;
        let latest = query.pop_column();
        let over_without_frame = over.replace(&format!(" {ROWS_UP_TO_CURRENT}"), "");
        query.push_column("(so far)", format!("LAG({latest}) {over_without_frame}"));
        Ok(self.ensure_plain(query))
    }

    /// Appends a column that is true in the first row with each value of the column `value`, and is otherwise null. A
    /// batch job counts those rows for `count_distinct`.
    fn append_first_occurrence(
        &mut self,
        query: Query,
        value: usize,
        keyed: &Keyed,
        input: &[Column],
    ) -> Result<Query> {
        let KeyedQuery { mut query, mut keys } = self.prepare_keys(query, keyed, input)?;
        keys.push(comparable(&query.columns[value], &input[value].ty));
        let row_number = format!("ROW_NUMBER() {}", sql::over(&keys, &sql::ascending(&query.order)));
        let has_value = format!("{} IS NOT NULL", sql::operand(&query.columns[value]));
        query.push_column("(so far)", format!("CASE WHEN {has_value} AND {row_number} = 1 THEN TRUE END"));
        Ok(self.ensure_plain(query))
    }
}
