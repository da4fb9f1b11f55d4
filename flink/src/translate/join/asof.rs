//! Translates the `asof` join to a running aggregate over the rows of both sides.
//!
//! The two sides are united, and each row takes the values of the latest version of its key, by an `OVER` clause in
//! time order. Flink's own temporal join is not used. It exists only in streaming jobs, and the deduplication that
//! makes its table from a log drops a version that arrives after a later one.

use weir_planner::logical::{JoinType, RowTime, StreamJoin};
use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{Column, Ranking, Type};

use super::JoinInput;
use super::order::JOIN_ORDER_CAVEAT;
use crate::sql::{self, ROWS_UP_TO_CURRENT};
use crate::translate::aggregates::AggregateFrame;
use crate::translate::diagnostics::{KEEP_ON_WEIR, Result};
use crate::translate::query::Query;
use crate::translate::translator::Translator;

/// The columns of the union: the first side's, the second's, these two, and then the key.
struct UnitedColumns {
    all: Vec<Column>,
    second_start: usize,
    /// This column is true in a version, and null in a row of the first side.
    is_version: usize,
    time: usize,
}

impl UnitedColumns {
    fn of(first: &JoinInput, second: &JoinInput) -> UnitedColumns {
        let mut all = [first.columns, second.columns].concat();
        let is_version = all.len();
        all.extend([Column::new("(is version)", Type::Bool), Column::new("(time)", Type::Timestamp)]);
        UnitedColumns { all, second_start: first.columns.len(), is_version, time: is_version + 1 }
    }

    /// Returns the query of one side of the union. The columns of `input` begin at `start`, and the others are null.
    fn widen(&self, input: &JoinInput, start: usize, time: String) -> Query {
        let mut columns: Vec<String> = self.all.iter().map(|column| sql::cast("NULL", &column.ty)).collect();
        columns[start..start + input.columns.len()].clone_from_slice(&input.query.columns);
        columns[self.time] = time;
        let names = self.all.iter().map(|column| column.name.clone()).collect();
        let mut query = Query { columns, names, event_time: None, watermark: None, ..input.query.clone() };
        for part in input.key() {
            query.push_column("(key)", part);
        }
        query
    }

    /// Returns the key's columns in a query of the union.
    fn key<'q>(&self, query: &'q Query) -> &'q [String] {
        &query.columns[self.all.len()..]
    }
}

impl Translator<'_> {
    pub(super) fn asof_join(
        &mut self,
        join: &StreamJoin,
        mut first: JoinInput,
        mut second: JoinInput,
    ) -> Result<Query> {
        if self.streaming {
            self.check_streaming_asof(&first, &second)?;
        }
        if let Some(is_deleted) = second.side.is_deleted {
            second.query = self.time_versions(&second, is_deleted);
        }
        first.query = self.ensure_plain(first.query);
        second.query = self.ensure_plain(second.query);
        let (Some(first_time), Some(second_time)) = (first.time(), second.time()) else {
            return self.refuse("a side of this `join` has no time there", KEEP_ON_WEIR);
        };

        let layout = UnitedColumns::of(&first, &second);
        let rows = layout.widen(&first, 0, first_time);
        let mut versions = layout.widen(&second, layout.second_start, second_time);
        versions.columns[layout.is_version] = "TRUE".into();
        // SQL would put the null keys in one partition, where they would meet.
        versions.filters =
            layout.key(&versions).iter().map(|part| format!("{} IS NOT NULL", sql::operand(part))).collect();
        let united = Query { order_caveat: second.query.order_caveat, ..self.union(vec![rows, versions]) };

        let mut query = self.with_latest_version(united, &layout, &second)?;
        let time = query.columns[layout.time].clone();
        self.apply_join_type(&mut query, join, &layout)?;

        query.order.insert(0, time.clone());
        query.order_caveat = if self.streaming { Some(JOIN_ORDER_CAVEAT) } else { first.query.order_caveat };
        query.order_starts_with_source = false;
        first.query.event_time = Some(time);
        first.query.time_attribute = query.time_attribute.take();
        self.pass_on_time(&mut query, join, &first);
        Ok(query)
    }

    fn check_streaming_asof(&mut self, first: &JoinInput, second: &JoinInput) -> Result<()> {
        if first.side.time != RowTime::Event || second.side.time != RowTime::Event {
            let why = "a live `asof` there cannot go by a window's end, which Flink takes to be a millisecond earlier";
            return self.refuse(why, "write an interval join, such as `ts between w.window_end and w.window_end + 1m`");
        }
        if second.side.is_deleted.is_some() && second.upstream.has_tombstones() {
            let hint = "read the topic without `key:`, so that each of its rows is a version";
            return self.refuse("a live `asof` there cannot give a time to a tombstone", hint);
        }
        self.instant_attribute(&first.query, &first.upstream)?;
        self.instant_attribute(&second.query, &second.upstream)?;
        self.require_utc_clock()
    }

    /// Drops the late ones among the versions of a table that has deletes, since no earlier node has. In a batch job, a
    /// delete that is late or has no time first gets the latest time of its partition.
    fn time_versions(&mut self, versions: &JoinInput, is_deleted: usize) -> Query {
        let mut query = self.ensure_plain(versions.query.clone());
        if let (Some(time), Some(watermark)) = (&query.event_time, &query.watermark) {
            let is_deleted = &query.columns[is_deleted];
            let needs_time = format!("{is_deleted} AND ({time} IS NULL OR {time} < {watermark})");
            let latest = format!("weir_exact({watermark}, '+', {})", versions.upstream.watermark_delay());
            // A delete that comes before any time has nothing to delete.
            query.filters.push(format!("NOT {is_deleted} OR {watermark} IS NOT NULL"));
            query.event_time = Some(format!("CASE WHEN {needs_time} THEN {latest} ELSE {time} END"));
            query = self.ensure_plain(query);
        }
        self.drop_late_rows(query)
    }

    /// Keeps the first side's rows of `united`, and fills in the columns of the version that each one meets.
    fn with_latest_version(&mut self, mut united: Query, layout: &UnitedColumns, second: &JoinInput) -> Result<Query> {
        // Either frame has all versions of the row's own time. A streaming job can order by nothing but that time.
        let order = match &united.time_attribute {
            Some(time) if self.streaming => format!("{time} RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"),
            _ => {
                let terms = [layout.time, layout.is_version].map(|column| united.columns[column].clone());
                format!("{} {ROWS_UP_TO_CURRENT}", sql::ascending(&terms))
            }
        };
        let frame = AggregateFrame::Running { over: sql::over(layout.key(&united), &order) };

        let stored =
            second.side.stored.iter().chain(&second.side.is_deleted).map(|column| layout.second_start + column);
        let payload: Vec<usize> = stored.chain([layout.is_version]).collect();
        let ranking = Ranking { terms: vec![(layout.time, false)], prefers_later: true, payload: payload.clone() };
        let latest = Aggregate { function: AggregateFunction::Best(ranking), input: Some(layout.is_version) };
        let values = self.aggregate(&latest, &united, &layout.all, &frame)?;

        united.push_column("(is row)", format!("{} IS NULL", united.columns[layout.is_version]));
        for (column, value) in payload.into_iter().zip(values) {
            united.columns[column] = value;
        }
        let mut query = self.create_view(united, &[]);
        let is_row = query.pop_column();
        query.filters.push(is_row);
        Ok(query)
    }

    /// Tests each row of `query` with its version, and leaves the rows and the columns that `join` gives.
    fn apply_join_type(&mut self, query: &mut Query, join: &StreamJoin, layout: &UnitedColumns) -> Result<()> {
        // The condition may fail for the nulls of a row that has no version, so it is not evaluated there.
        let mut has_version = query.columns[layout.is_version].clone();
        if let Some(is_deleted) = join.sides[1].is_deleted {
            has_version = format!("{has_version} AND NOT {}", query.columns[layout.second_start + is_deleted]);
        }
        let has_match = match &join.condition {
            Some(condition) => format!("CASE WHEN {has_version} THEN {} END", self.expr(condition, &query.columns)?),
            None => has_version,
        };

        query.columns.truncate(if join.join_type.gives_pairs() { layout.is_version } else { layout.second_start });
        match join.join_type {
            JoinType::Inner | JoinType::Semi => query.filters.push(has_match),
            JoinType::Anti => query.filters.push(format!("{} IS NOT TRUE", sql::operand(&has_match))),
            // The planner allows only `left` of these.
            JoinType::Left | JoinType::Right | JoinType::Full => {
                for column in &mut query.columns[layout.second_start..] {
                    *column = format!("CASE WHEN {has_match} THEN {column} END");
                }
            }
        }
        Ok(())
    }
}
