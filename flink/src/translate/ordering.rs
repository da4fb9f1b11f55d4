//! Translates `sort` and `limit` of a log, in a batch job. Over a table, each is planned as a top-N.
//!
//! `sort` sorts nothing itself. Like `reorder`, it only changes what later clauses order by.

use weir_planner::physical::Sort;

use super::query::Query;
use super::translator::Translator;
use crate::sql;

impl Translator<'_> {
    pub(super) fn sort(&mut self, query: Query, sort: &Sort) -> Query {
        let mut query = self.ensure_plain(query);
        let directions: String = sort.terms.iter().map(|(_, ascending)| if *ascending { 'a' } else { 'd' }).collect();
        let terms = sql::comma_separated(sort.terms.iter().map(|(column, _)| &query.columns[*column]));
        // The earlier order stays, to break ties.
        query.order.insert(0, format!("weir_sort_key('{directions}', {terms})"));
        self.add_stage_comment(&mut query);
        let sorted = Query { is_sorted: true, order_starts_with_source: false, ..query.without_times() };
        self.ensure_plain(sorted)
    }

    /// Keeps the first `rows` rows.
    pub(super) fn limit(&mut self, query: Query, rows: u64) -> Query {
        let mut query = self.ensure_plain(query);
        // Flink refuses a limit of zero on a row number. Rows without an order are at most one.
        if rows == 0 || query.order.is_empty() {
            query.filters.extend((rows == 0).then(|| "FALSE".into()));
            return query;
        }
        let order = self.row_order(&query);
        query.push_column("(place)", format!("ROW_NUMBER() {}", sql::over(&[], &order)));
        self.add_stage_comment(&mut query);

        let mut query = self.ensure_plain(query);
        let row_number = query.pop_column();
        query.filters.push(format!("{row_number} <= {rows}"));
        query
    }
}
