//! Prepares the view that `MATCH_RECOGNIZE` reads.
//!
//! Flink takes a key's rows in the order of a time. A streaming job has a time attribute for that. A batch job numbers
//! the rows in weir's order, and calls that number a time.

use weir_planner::Column;
use weir_planner::logical::PatternMatch;

use super::variables::Variable;
use crate::sql;
use crate::translate::aggregates::needs_sort_key;
use crate::translate::diagnostics::Result;
use crate::translate::query::Query;
use crate::translate::translator::Translator;
use crate::translate::upstream::Upstream;

/// The view that a pattern is searched in. Each string but `order_by` is one quoted name.
pub(super) struct MatchRows {
    pub view: String,
    /// The columns of the stage's input.
    pub columns: Vec<String>,
    pub keys: Vec<String>,
    /// The text after `ORDER BY`.
    pub order_by: String,
    /// A column that is never null, and sorts the rows of all keys as weir takes them.
    pub position: String,
    /// The exact time that `within` goes by.
    pub time: Option<String>,
    /// In a batch job, each key may end in one more row, in which this column is true. No step takes that row, so it
    /// decides the matches that weir gives out when the input ends.
    pub is_end: Option<String>,
}

impl MatchRows {
    /// Returns `column` in the rows of `variable`, or in all rows that Flink has taken if that is `None`.
    pub(super) fn column_of(column: &str, variable: Option<&Variable>) -> String {
        variable.map_or(column.into(), |variable| format!("{}.{column}", variable.name))
    }

    pub(super) fn columns_of(&self, variable: Option<&Variable>) -> Vec<String> {
        self.columns.iter().map(|column| MatchRows::column_of(column, variable)).collect()
    }
}

/// Returns the SQL for each key. A float, a list or a record is encoded as for a `GROUP BY`.
fn partition(query: &Query, plan: &PatternMatch, input: &[Column]) -> Vec<String> {
    let encoded = |key: &usize| {
        let value = &query.columns[*key];
        if needs_sort_key(&input[*key].ty) { format!("weir_ranked({value}, 'a', {value})") } else { value.clone() }
    };
    plan.keys.iter().map(encoded).collect()
}

/// The time that Flink orders a key's rows by.
struct FlinkTime {
    sql: String,
    /// Whether rows with the same time must be sorted by their position.
    has_ties: bool,
}

impl Translator<'_> {
    /// Creates the view of `query`, whose columns are `input`. Only a pattern whose matches vary in length can leave
    /// one waiting at the end, and so `needs_end_rows`.
    pub(super) fn match_rows(
        &mut self,
        query: Query,
        plan: &PatternMatch,
        input: &[Column],
        upstream: &Upstream,
        needs_end_rows: bool,
    ) -> Result<MatchRows> {
        let mut query = self.ensure_plain(query);
        if let Some(time) = query.row_time(plan.time) {
            query.order.insert(0, time);
        }
        let mut is_end = None;
        let time = if !self.streaming {
            let keys = partition(&query, plan, input);
            let order = self.row_order(&query);
            let number = format!("ROW_NUMBER() {}", sql::over(&keys, &order));
            let number_column = query.push_column("(number)", number.clone());
            if needs_end_rows {
                let count = format!("COUNT(*) OVER ({})", sql::partition_by(&keys));
                let marks = format!("CASE WHEN {number} = {count} THEN ARRAY[FALSE, TRUE] ELSE ARRAY[FALSE] END");
                let column = query.push_column("(is end)", marks);
                query = self.unnest(query, column);
                is_end = Some(column);
            } else {
                query = self.ensure_plain(query);
            }
            let step = is_end.map_or(String::new(), |column| format!(" + CAST({} AS INT)", query.columns[column]));
            FlinkTime { sql: format!("TO_TIMESTAMP_LTZ({}{step}, 3)", query.columns[number_column]), has_ties: false }
        } else if plan.within.is_some() {
            self.warn_of_arrival_order(query.order_caveat);
            FlinkTime { sql: self.instant_attribute(&query, upstream)?, has_ties: true }
        } else {
            let sql = self.row_order(&query);
            FlinkTime { has_ties: query.time_attribute.as_ref() == Some(&sql), sql }
        };

        let keys_start = query.columns.len();
        for key in partition(&query, plan, input) {
            query.push_column("(key)", key);
        }
        let position = query.push_column("(position)", sql::sort_key(&query.order));
        let flink_time = query.push_column("(time)", time.sql);
        let query = self.create_view(Query { order: Vec::new(), time_attribute: None, window: None, ..query }, &[]);

        let tie_break = time.has_ties.then_some(&query.columns[position]);
        Ok(MatchRows {
            columns: query.columns[..input.len()].to_vec(),
            keys: query.columns[keys_start..position].to_vec(),
            order_by: sql::comma_separated(std::iter::once(&query.columns[flink_time]).chain(tie_break)),
            position: query.columns[position].clone(),
            time: query.row_time(plan.time),
            is_end: is_end.map(|column| query.columns[column].clone()),
            view: query.from,
        })
    }
}
