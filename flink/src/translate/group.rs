//! An aggregate as a GROUP BY, and a top-N as a `ROW_NUMBER()`.

use weir_planner::logical::{GroupAggregate, Grouping, Limit, TopN, WindowColumns, WindowKind};
use weir_planner::{Aggregate, AggregateFunction, AggregationStrategy, Column, Keyed, Lifetime, Ranking, Type};

use super::aggregates::{Frame, comparable, needs_sort_key};
use super::query::Query;
use super::{KEEP_ON_WEIR, Result, Translator};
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
    values: Vec<String>,
    /// The column with each row's rank, which is also the last of the values.
    rank: Option<String>,
}

pub fn over(partition: &[String], order: &str) -> String {
    match partition {
        [] => format!("OVER (ORDER BY {order})"),
        _ => format!("OVER (PARTITION BY {} ORDER BY {order})", sql::list(partition)),
    }
}

pub fn ascending(columns: &[String]) -> String {
    sql::list(columns.iter().map(|column| format!("{column} NULLS LAST")))
}

impl Translator<'_> {
    /// Makes each key a column that Flink groups as weir does. Gives the columns to group or partition by.
    pub(super) fn keyed(&mut self, query: Query, keyed: &Keyed, input: &[Column]) -> Result<(Query, Vec<String>)> {
        let mut query = self.opened(query);
        self.check_ttl(keyed.lifetime)?;
        let in_window = self.streaming && matches!(keyed.lifetime, Lifetime::Window { .. });
        let keys = &keyed.keys[if in_window { 2 } else { 0 }..];
        query.is_in_one_task = keys.iter().all(|key| query.constants.contains(&input[*key].name));
        let spelt = || keys.iter().filter(|key| needs_sort_key(&input[**key].ty));
        for key in spelt() {
            query.columns[*key] = format!("weir_ranked({0}, 'a', {0})", query.columns[*key]);
        }
        if !keys.iter().all(|key| sql::is_column(&query.columns[*key])) {
            query = self.view(query);
        }
        let mut partition = match &query.window {
            _ if !in_window => Vec::new(),
            Some(window) => {
                // SQL lets a query give only what it groups by.
                query.columns[keyed.keys[0]] = self.instant(&self.clock, &window.end);
                query.columns[keyed.keys[1]] = self.instant(&self.clock, &window.start);
                vec![window.start.clone(), window.end.clone()]
            }
            None => {
                return self.refuse("Flink no longer knows these rows' window after a `union`", "unite the rows first");
            }
        };
        partition.extend(keys.iter().map(|key| query.columns[*key].clone()));
        for key in spelt() {
            query.columns[*key] =
                format!("weir_unranked({}, {})", query.columns[*key], sql::type_text(&input[*key].ty));
        }
        Ok((query, partition))
    }

    pub(super) fn group_aggregate(
        &mut self,
        query: Query,
        GroupAggregate { grouping, aggregates }: &GroupAggregate,
        input: &[Column],
        gives_table: bool,
    ) -> Result<Query> {
        let strategy = AggregationStrategy::choose(grouping, gives_table);
        let mut rows = self.grouped_rows(query, grouping, strategy, input)?;
        let mut aggregates = aggregates.clone();
        if strategy.splits_distinct(grouping) {
            self.copy_distinct_values(&mut rows, &mut aggregates);
        }
        let partition = self.partition_rows(&mut rows)?;
        let values = self.group_by(&mut rows, partition, &aggregates)?;
        self.grouped_output(rows, grouping, GroupResults { values, rank: None })
    }

    pub(super) fn top_n(&mut self, query: Query, top: &TopN, input: &[Column], gives_table: bool) -> Result<Query> {
        let strategy = AggregationStrategy::choose(&top.grouping, gives_table);
        let mut rows = self.grouped_rows(query, &top.grouping, strategy, input)?;
        let is_in_live_sessions = self.is_in_live_sessions(&rows);
        let partition = self.partition_rows(&mut rows)?;
        let results = if is_in_live_sessions {
            // Flink cannot number the rows of a live session, but it can aggregate them.
            GroupResults { values: self.group_by(&mut rows, partition, &[top.as_aggregate()])?, rank: None }
        } else {
            let (query, rank) = self.best_rows(rows.query, &partition, &top.ranking, top.limit, &rows.columns)?;
            rows.query = query;
            let rank = (top.limit != Limit::One).then_some(rank);
            let payload = top.ranking.payload.iter().map(|column| rows.query.columns[*column].clone());
            GroupResults { values: payload.chain(rank.clone()).collect(), rank }
        };
        self.grouped_output(rows, &top.grouping, results)
    }

    /// If `grouping` has a window of its own, `query` has been through [`Self::assign_windows`].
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
        self.note_stage(&mut query);
        if let WindowKind::Session { gap } = window.kind {
            query = self.sessions(query, &grouping.keys, gap, input)?;
        }
        columns.extend(["(window start)", "(window end)"].map(|name| Column::new(name, Type::Timestamp)));
        let keyed = grouping.keyed_in(Some(WindowColumns::appended_to(input.len())));
        Ok(GroupedRows { query, columns, keyed })
    }

    /// Makes each `count_distinct` read a copy of its column. Like the aliases above, this keeps the script as it is.
    fn copy_distinct_values(&mut self, rows: &mut GroupedRows, aggregates: &mut [Aggregate]) {
        for aggregate in aggregates {
            if let (AggregateFunction::CountDistinct, Some(value)) = (&aggregate.function, aggregate.input) {
                let copy = Column::new("(first seen)", rows.columns[value].ty.clone());
                aggregate.input = Some(rows.query.push(&copy.name, rows.query.columns[value].clone()));
                rows.columns.push(copy);
                self.note_stage(&mut rows.query);
            }
        }
    }

    fn is_in_live_windows(&self, rows: &GroupedRows) -> bool {
        self.streaming && matches!(rows.keyed.lifetime, Lifetime::Window { .. })
    }

    fn is_in_live_sessions(&self, rows: &GroupedRows) -> bool {
        self.is_in_live_windows(rows) && rows.query.window.as_ref().is_some_and(|window| window.shape.is_none())
    }

    /// Readies `rows` for grouping, and gives the columns to group or partition them by.
    fn partition_rows(&mut self, rows: &mut GroupedRows) -> Result<Vec<String>> {
        if self.is_in_live_sessions(rows) && sql::is_column(&rows.query.from) {
            return self.refuse(
                "Flink SQL cannot go on working within live sessions",
                "drop `window_start` and `window_end` first",
            );
        }
        let mut query = std::mem::take(&mut rows.query);
        // A hint must name the view that is read.
        if self.ttl_hint(rows.keyed.lifetime).is_some() {
            query = self.view(query);
        }
        let (mut query, partition) = self.keyed(query, &rows.keyed, &rows.columns)?;
        if !self.is_in_live_windows(rows) {
            query.time = None;
            query.window = None;
        }
        rows.query = Query { event: None, partition: None, mark: None, ..query };
        Ok(partition)
    }

    /// The query that gives each group's key and then its `results`.
    fn grouped_output(&mut self, rows: GroupedRows, grouping: &Grouping, results: GroupResults) -> Result<Query> {
        if self.streaming && grouping.trigger.is_some() {
            return self.refuse(
                "Flink SQL gives each window's result once, so it has no `lateness` or `early`",
                "remove the option; to wait longer for rows, give the watermark a longer delay",
            );
        }
        let is_in_time_order = self.is_in_live_windows(&rows);
        let GroupedRows { query, columns, keyed } = rows;
        let key_order = keyed.keys.iter().map(|key| comparable(&query.columns[*key], &columns[*key].ty));
        Ok(Query {
            order: key_order.chain(results.rank).collect(),
            columns: keyed.keys.iter().map(|key| query.columns[*key].clone()).chain(results.values).collect(),
            doubt: None,
            is_united: false,
            is_in_time_order,
            expires: self.streaming && matches!(keyed.lifetime, Lifetime::Ttl { .. }),
            ..query
        })
    }

    /// Gives the aggregates' columns.
    fn group_by(
        &mut self,
        rows: &mut GroupedRows,
        mut keys: Vec<String>,
        aggregates: &[Aggregate],
    ) -> Result<Vec<String>> {
        let GroupedRows { query, columns, keyed } = rows;
        if let Some(ttl) = self.ttl_hint(keyed.lifetime) {
            let view = query.from.trim_matches('`');
            query.hint = format!(" /*+ STATE_TTL({} = '{ttl}') */", sql::text(view));
        }
        let mut results = Vec::new();
        for aggregate in aggregates {
            results.extend(self.aggregate(aggregate, query, columns, &Frame::Group)?);
        }
        keys.extend(query.time.clone());
        query.grouping = Some(match &keys[..] {
            // SQL gives a row even for no input.
            [] => "\nHAVING COUNT(*) > 0".into(),
            _ => format!("\nGROUP BY {}", sql::list(keys)),
        });
        Ok(results)
    }

    /// Gives the rows that are kept, and their rank.
    fn best_rows(
        &mut self,
        mut query: Query,
        partition: &[String],
        ranking: &Ranking,
        limit: Limit,
        input: &[Column],
    ) -> Result<(Query, String)> {
        self.rely_on_order(&query);
        let term = |(column, ascending): &(usize, bool)| {
            let direction = if *ascending { "" } else { " DESC" };
            format!("{}{direction} NULLS LAST", comparable(&query.columns[*column], &input[*column].ty))
        };
        let terms: Vec<String> = ranking.terms.iter().map(term).collect();
        let tie = |column: &String| {
            format!("{column} {}", if ranking.prefers_later { "DESC NULLS FIRST" } else { "NULLS LAST" })
        };
        let ties = query.order.iter().filter(|column| terms.is_empty() || !partition.contains(column));
        let order = sql::list(terms.iter().cloned().chain(ties.map(tie)));
        query.push("(rank)", format!("ROW_NUMBER() {}", over(partition, &order)));
        let with_ties = matches!(limit, Limit::Ranked { with_ties: true, .. });
        if with_ties && self.streaming {
            return self.refuse(
                "Flink SQL ranks a live stream only by `ROW_NUMBER()`, so it has no `ties: all`",
                KEEP_ON_WEIR,
            );
        } else if with_ties {
            query.push("(tied rank)", format!("RANK() {}", over(partition, &sql::list(terms))));
        }
        query.order.clear();
        self.note_stage(&mut query);
        let mut query = self.view(query);
        let limited = query.pop();
        let rank = if with_ties { query.pop() } else { limited.clone() };
        match limit {
            Limit::One => query.filters.push(format!("{limited} = 1")),
            Limit::ALL => {}
            Limit::Ranked { n, .. } => query.filters.push(format!("{limited} <= {n}")),
        }
        Ok((query, rank))
    }
}
