//! Translates an aggregate to a `GROUP BY`, and a top-N to a `ROW_NUMBER()` with a filter.
//!
//! Both take the same steps: put each row in its window, prepare the key, compute each group's results, and give the
//! key followed by those results.
//!
//! "Streaming" means a Flink job in streaming mode, where Flink's own window functions close the windows. A batch job
//! groups by a window's start and end as by any other columns.

use weir_planner::logical::{GroupAggregate, Grouping, Limit, LogicalNode, TopN, WindowColumns, WindowKind};
use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{AggregationStrategy, Column, Keyed, Lifetime, Ranking, Type};

use super::aggregates::{AggregateFrame, comparable};
use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::keys::KeyedQuery;
use super::query::Query;
use super::translator::Translator;
use crate::sql;

/// The input of an aggregate or a top-N, with each row in its window.
struct GroupedRows {
    query: Query,
    /// The columns of `query`: those of the operator's input, and then any that the translator has appended.
    columns: Vec<Column>,
    /// The whole key, with the window's columns.
    keyed: Keyed,
}

/// What an aggregate or a top-N gives for each group, beside the key.
struct GroupResults {
    /// The SQL for each result column.
    values: Vec<String>,
    /// The column with each row's rank, which is also the last of the values.
    rank: Option<String>,
}

/// The rows that a top-N keeps.
struct RankedRows {
    query: Query,
    /// The column with each row's rank in its group.
    rank: String,
}

impl Translator<'_> {
    pub(super) fn group_aggregate(
        &mut self,
        query: Query,
        GroupAggregate { grouping, aggregates }: &GroupAggregate,
        input: &[Column],
        node: &LogicalNode,
    ) -> Result<Query> {
        let strategy = AggregationStrategy::choose(grouping, node.is_table);
        let mut rows = self.grouped_rows(query, grouping, strategy, input)?;
        let mut aggregates = aggregates.clone();
        if strategy.splits_distinct(grouping) {
            self.copy_distinct_values(&mut rows, &mut aggregates);
        }
        let partition = self.prepare_grouping(&mut rows)?;
        let values = self.group_by(&mut rows, partition, &aggregates)?;
        self.grouped_output(rows, grouping, GroupResults { values, rank: None })
    }

    pub(super) fn top_n(&mut self, query: Query, top: &TopN, input: &[Column], node: &LogicalNode) -> Result<Query> {
        let strategy = AggregationStrategy::choose(&top.grouping, node.is_table);
        let mut rows = self.grouped_rows(query, &top.grouping, strategy, input)?;
        let is_in_streaming_sessions = self.is_in_streaming_sessions(&rows);
        let partition = self.prepare_grouping(&mut rows)?;
        let results = if is_in_streaming_sessions {
            // Flink cannot number the rows of a session in a streaming job, but it can aggregate them.
            GroupResults { values: self.group_by(&mut rows, partition, &[top.as_aggregate()])?, rank: None }
        } else {
            let RankedRows { query, rank } =
                self.best_rows(rows.query, &partition, &top.ranking, top.limit, &rows.columns)?;
            rows.query = query;
            let rank = (top.limit != Limit::One).then_some(rank);
            let payload = top.ranking.payload.iter().map(|column| rows.query.columns[*column].clone());
            GroupResults { values: payload.chain(rank.clone()).collect(), rank }
        };
        self.grouped_output(rows, &top.grouping, results)
    }

    /// Completes the key with the columns of the window. If `grouping` has a window of its own, `query` must have been
    /// through [`Self::assign_windows`].
    fn grouped_rows(
        &mut self,
        mut query: Query,
        grouping: &Grouping,
        strategy: AggregationStrategy,
        input: &[Column],
    ) -> Result<GroupedRows> {
        let mut columns = input.to_vec();
        let Some(window) = grouping.own_window() else {
            return Ok(GroupedRows { query, columns, keyed: grouping.keyed() });
        };
        // A job names its Kafka transactions by a hash of its script, so even these aliases must stay as they are.
        query.names = input.iter().cloned().chain(strategy.window_columns()).map(|column| column.name).collect();
        self.add_stage_comment(&mut query);
        if let WindowKind::Session { gap } = window.kind {
            query = self.assign_sessions(query, &grouping.keys, gap, input)?;
        }
        columns.extend(["(window start)", "(window end)"].map(|name| Column::new(name, Type::Timestamp)));
        let keyed = grouping.keyed_in(Some(WindowColumns::appended_to(input.len())));
        Ok(GroupedRows { query, columns, keyed })
    }

    /// Makes each `count_distinct` read a copy of its column. The result does not need that. It is done only because a
    /// flow's script must stay the same, since the job's Kafka transactions are named by a hash of it.
    fn copy_distinct_values(&mut self, rows: &mut GroupedRows, aggregates: &mut [Aggregate]) {
        for aggregate in aggregates {
            if let (AggregateFunction::CountDistinct, Some(value)) = (&aggregate.function, aggregate.input) {
                let copy = Column::new("(first seen)", rows.columns[value].ty.clone());
                aggregate.input = Some(rows.query.push_column(&copy.name, rows.query.columns[value].clone()));
                rows.columns.push(copy);
                self.add_stage_comment(&mut rows.query);
            }
        }
    }

    /// Whether `rows` are in session windows of a streaming job. Sessions are the only windows that are not aligned.
    fn is_in_streaming_sessions(&self, rows: &GroupedRows) -> bool {
        self.is_in_streaming_windows(&rows.keyed)
            && rows.query.window.as_ref().is_some_and(|window| window.aligned.is_none())
    }

    /// Prepares `rows` for grouping, and returns the columns to group or partition them by.
    fn prepare_grouping(&mut self, rows: &mut GroupedRows) -> Result<Vec<String>> {
        // `is_identifier` tests for a lone identifier, which here is a view's name. So the query does not read the
        // `SESSION` function itself, but the results of an earlier stage's sessions.
        if self.is_in_streaming_sessions(rows) && sql::is_identifier(&rows.query.from) {
            return self.refuse(
                "Flink SQL cannot go on working within live sessions",
                "drop `window_start` and `window_end` first",
            );
        }
        let mut query = std::mem::take(&mut rows.query);
        // The `STATE_TTL` hint must name the view that is read, so the query must select straight from one.
        if self.ttl_hint(rows.keyed.lifetime).is_some() {
            query = self.ensure_plain(query);
        }
        let KeyedQuery { mut query, keys } = self.prepare_keys(query, &rows.keyed, &rows.columns)?;

        // The hidden columns that describe single rows do not survive grouping.
        if !self.is_in_streaming_windows(&rows.keyed) {
            query.time_attribute = None;
            query.window = None;
        }
        rows.query = Query { event_time: None, source_partition: None, watermark: None, ..query };
        Ok(keys)
    }

    /// Returns the query that gives each group's key and then its `results`.
    fn grouped_output(&mut self, rows: GroupedRows, grouping: &Grouping, results: GroupResults) -> Result<Query> {
        if self.streaming && grouping.trigger.is_some() {
            return self.refuse(
                "Flink SQL gives each window's result once, so it has no `lateness` or `early`",
                "remove the option; to wait longer for rows, give the watermark a longer delay",
            );
        }
        let is_in_time_order = self.is_in_streaming_windows(&rows.keyed);
        let GroupedRows { query, columns, keyed } = rows;
        let key_order = keyed.keys.iter().map(|key| comparable(&query.columns[*key], &columns[*key].ty));
        // Flink's planner gives the bare row numbers of several rankings in a row one name, and then fails. These
        // stages often follow each other, and use their rank only as an order.
        let hides_rank = matches!(self.stage.keyword(), "sort" | "limit" | "union");
        let rank_order = results.rank.map(|rank| if hides_rank { sql::sort_key(&[rank]) } else { rank });
        Ok(Query {
            order: key_order.chain(rank_order).collect(),
            columns: keyed.keys.iter().map(|key| query.columns[*key].clone()).chain(results.values).collect(),
            order_caveat: None,
            order_starts_with_source: false,
            is_in_time_order,
            is_sorted: match self.stage.keyword() {
                "sort" => true,
                "limit" | "union" => query.is_sorted,
                _ => false,
            },
            has_ttl: self.streaming && matches!(keyed.lifetime, Lifetime::Ttl { .. }),
            ..query
        })
    }

    /// Makes the query of `rows` group by `keys`, and returns the SQL for the columns of `aggregates`.
    fn group_by(
        &mut self,
        rows: &mut GroupedRows,
        mut keys: Vec<String>,
        aggregates: &[Aggregate],
    ) -> Result<Vec<String>> {
        let GroupedRows { query, columns, keyed } = rows;
        if let Some(ttl) = self.ttl_hint(keyed.lifetime) {
            let view = query.from.trim_matches('`');
            query.hint = format!(" /*+ STATE_TTL({} = '{ttl}') */", sql::string_literal(view));
        }
        let mut results = Vec::new();
        for aggregate in aggregates {
            results.extend(self.aggregate(aggregate, query, columns, &AggregateFrame::Group)?);
        }
        keys.extend(query.time_attribute.clone());
        query.grouping = Some(match &keys[..] {
            // Without a `GROUP BY`, SQL would give a row even if there is no input.
            [] => "\nHAVING COUNT(*) > 0".into(),
            _ => format!("\nGROUP BY {}", sql::comma_separated(keys)),
        });
        Ok(results)
    }

    /// Numbers the rows of each partition by `ranking`, and keeps those within `limit`.
    fn best_rows(
        &mut self,
        mut query: Query,
        partition: &[String],
        ranking: &Ranking,
        limit: Limit,
        input: &[Column],
    ) -> Result<RankedRows> {
        self.warn_of_arrival_order(query.order_caveat);
        // Only a result without a key has no order, and that is at most one row.
        if ranking.terms.is_empty() && query.order.is_empty() {
            return Ok(RankedRows { query, rank: sql::cast("1", &Type::Int) });
        }

        // Rows are sorted by the ranking's terms, and then by `query.order`, which is a log's arrival order or a
        // table's key. Columns of the partition cannot break a tie, so they are left out unless there is no term.
        let term = |(column, ascending): &(usize, bool)| {
            let direction = if *ascending { "" } else { " DESC" };
            format!("{}{direction} NULLS LAST", comparable(&query.columns[*column], &input[*column].ty))
        };
        let terms: Vec<String> = ranking.terms.iter().map(term).collect();
        let tie_break = |column: &String| {
            format!("{column} {}", if ranking.prefers_later { "DESC NULLS FIRST" } else { "NULLS LAST" })
        };
        let tie_columns = query.order.iter().filter(|column| terms.is_empty() || !partition.contains(column));
        let order = sql::comma_separated(terms.iter().cloned().chain(tie_columns.map(tie_break)));
        query.push_column("(rank)", format!("ROW_NUMBER() {}", sql::over(partition, &order)));
        let with_ties = matches!(limit, Limit::Ranked { with_ties: true, .. });
        if with_ties && self.streaming {
            return self.refuse(
                "Flink SQL ranks a live stream only by `ROW_NUMBER()`, so it has no `ties: all`",
                KEEP_ON_WEIR,
            );
        }
        if with_ties {
            query.push_column("(tied rank)", format!("RANK() {}", sql::over(partition, &sql::comma_separated(terms))));
        }
        query.order.clear();
        self.add_stage_comment(&mut query);

        // With ties, the limit applies to `RANK()`, but the rank that is given is still the row's number.
        let mut query = self.ensure_plain(query);
        let limited_rank = query.pop_column();
        let rank = if with_ties { query.pop_column() } else { limited_rank.clone() };
        match limit {
            Limit::One => query.filters.push(format!("{limited_rank} = 1")),
            Limit::ALL => {}
            Limit::Ranked { n, .. } => query.filters.push(format!("{limited_rank} <= {n}")),
        }
        Ok(RankedRows { query, rank })
    }
}
