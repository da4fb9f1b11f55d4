//! A `SELECT` that is still being put together. Each stage adds to it, until it has to be written out as a view.
//!
//! weir knows each row's arrival order, event time and window without a column for them, and SQL does not. A query
//! therefore has *hidden columns* beside the stream's own. Every view passes them on, and no sink writes them.
//!
//! Each column, hidden or not, is held as the SQL that computes it from the query's `FROM` clause.

use std::collections::HashSet;

use weir_planner::Windows;
use weir_planner::logical::RowTime;

use crate::sql;

/// The longest list of columns that a `SELECT` has on one line.
const MAX_ONE_LINE_COLUMNS_LENGTH: usize = 100;

#[derive(Clone, Default)]
pub(super) struct Query {
    /// Flink's hint after the word `SELECT`, with a space before it. It is empty if there is none.
    pub hint: String,
    /// The SQL for each of the stream's columns.
    pub columns: Vec<String>,
    /// The name of each of `columns`, without quotes. A view makes its aliases from these.
    pub names: Vec<String>,
    /// The text after `FROM`.
    pub from: String,
    /// The conditions of the `WHERE` clause, which must all hold.
    pub filters: Vec<String>,
    /// Set once the columns have aggregates, after which no filter can be added. It is the `GROUP BY` or `HAVING`
    /// clause, or is empty if the aggregates have an `OVER`.
    pub grouping: Option<String>,

    /// The hidden columns that sort a log's rows by arrival, or a table's by key. Each is ascending, with nulls last.
    pub order: Vec<String>,
    /// Why `order` may differ from the order that the rows have in weir, if it may.
    pub order_caveat: Option<&'static str>,
    /// Whether the rows are in the order of their time, as they are after `reorder` or a streaming window.
    pub is_in_time_order: bool,
    /// Whether the rows are in the order that a `sort` gave them.
    pub is_sorted: bool,
    /// The index in the physical plan of the source that the rows come from.
    pub source_node: usize,
    /// Whether the rows come from several sources, so that the first column of `order` has each row's source node.
    pub order_starts_with_source: bool,

    /// The hidden column that the watermark follows.
    pub event_time: Option<String>,
    /// In a batch job, the hidden column that tells the source's partitions apart.
    pub source_partition: Option<String>,
    /// In a batch job, the hidden column with the watermark that each row's partition had at that row.
    pub watermark: Option<String>,
    /// The hidden column that Flink's window functions go by. In a streaming job, Flink must know it as a time
    /// attribute.
    pub time_attribute: Option<String>,
    pub window: Option<StreamingWindow>,

    /// Whether the query is a table whose rows expire, in a streaming job.
    pub has_ttl: bool,
    /// The names of the columns that have the same value in every row.
    pub constant_columns: HashSet<String>,
    /// Whether the last keyed stage has only constant keys, so that one task gives all of its rows.
    pub is_in_one_task: bool,
    /// A comment for each stage that has added to the query since its last view.
    pub stage_comments: Vec<String>,
    /// The line of the last of those stages.
    pub last_stage_line: usize,
}

/// The hidden columns of a row's window in a streaming job. Flink recognises a window only by the two columns that it
/// made itself, so they are passed on unchanged.
#[derive(Clone)]
pub(super) struct StreamingWindow {
    pub end: String,
    pub start: String,
    /// The definition of the windows, or `None` if they are sessions.
    pub aligned: Option<Windows>,
}

/// One hidden column of a [`Query`].
pub(super) struct HiddenColumn<'a> {
    pub sql: &'a mut String,
    /// The name that the column is given in a view.
    name: &'static str,
}

/// One item of a `SELECT`.
struct SelectItem {
    value: String,
    alias: String,
}

impl SelectItem {
    fn to_sql(&self) -> String {
        let SelectItem { value, alias } = self;
        if value == alias { alias.clone() } else { format!("{value} AS {alias}") }
    }
}

/// Returns the name that a column has in a view. A column that the flow did not name is called `(first seen)` or the
/// like, which becomes `_first_seen`.
fn name_in_view(name: &str) -> String {
    match name.strip_prefix('(').and_then(|name| name.strip_suffix(')')) {
        Some(internal) => format!("_{}", internal.replace(' ', "_")),
        None => name.to_string(),
    }
}

impl Query {
    /// Appends a column, and returns its index.
    pub(super) fn push_column(&mut self, name: &str, value: String) -> usize {
        self.names.push(name.into());
        self.columns.push(value);
        self.columns.len() - 1
    }

    /// Removes the last column, and returns its SQL.
    pub(super) fn pop_column(&mut self) -> String {
        self.names.pop();
        self.columns.pop().unwrap_or_default()
    }

    /// Drops the hidden columns by which rows are placed in time, for a stage after which they have no watermark.
    pub(super) fn without_times(self) -> Query {
        Query {
            event_time: None,
            source_partition: None,
            watermark: None,
            time_attribute: None,
            window: None,
            is_in_time_order: false,
            ..self
        }
    }

    pub(super) fn hidden_columns(&mut self) -> Vec<HiddenColumn<'_>> {
        let mut hidden: Vec<_> = self.order.iter_mut().map(|sql| HiddenColumn { sql, name: "_order" }).collect();
        hidden.extend(self.event_time.as_mut().map(|sql| HiddenColumn { sql, name: "_event" }));
        hidden.extend(self.source_partition.as_mut().map(|sql| HiddenColumn { sql, name: "_partition" }));
        hidden.extend(self.watermark.as_mut().map(|sql| HiddenColumn { sql, name: "_watermark" }));
        hidden.extend(self.time_attribute.as_mut().map(|sql| HiddenColumn { sql, name: "_time" }));
        if let Some(StreamingWindow { end, start, .. }) = &mut self.window {
            hidden.push(HiddenColumn { sql: start, name: "_start" });
            hidden.push(HiddenColumn { sql: end, name: "_end" });
        }
        hidden
    }

    /// Puts a table's `alias` before the name of each column, hidden or not. The query must be plain.
    pub(super) fn qualify(&mut self, alias: &str) {
        for column in &mut self.columns {
            *column = format!("{alias}.{column}");
        }
        for hidden in self.hidden_columns() {
            *hidden.sql = format!("{alias}.{}", hidden.sql);
        }
    }

    /// Returns the SQL for a row's exact `time`, if that is one that a watermark follows.
    pub(super) fn row_time(&self, time: RowTime) -> Option<String> {
        match time {
            RowTime::Event => self.event_time.clone(),
            RowTime::WindowEnd { end, .. } => Some(self.columns[end].clone()),
            RowTime::None | RowTime::Arrival => None,
        }
    }

    /// Writes a `SELECT` of `items`, with this query's hint and clauses.
    pub(super) fn select(&self, items: &[String]) -> String {
        let one_line = sql::comma_separated(items);
        let items = if one_line.len() > MAX_ONE_LINE_COLUMNS_LENGTH {
            format!("\n  {}", items.join(",\n  "))
        } else {
            format!(" {one_line}")
        };
        let mut select = format!("SELECT{}{items}\nFROM {}", self.hint, self.from);
        match &self.filters[..] {
            [] => {}
            [only] => select += &format!("\nWHERE {only}"),
            several => {
                let operands: Vec<String> = several.iter().map(|filter| sql::operand(filter)).collect();
                select += &format!("\nWHERE {}", operands.join(" AND "));
            }
        }
        select + self.grouping.as_deref().unwrap_or("")
    }

    /// Writes a `SELECT` that gives every column an alias, none of them `reserved`. Each column of this query is
    /// replaced by its alias, so the caller must then make the query read from that `SELECT`.
    pub(super) fn select_with_aliases(&mut self, reserved: &[&str]) -> String {
        let mut taken: HashSet<String> = reserved.iter().map(|name| name.to_string()).collect();
        let mut items = Vec::new();
        for (column, name) in self.columns.iter_mut().zip(&self.names) {
            let alias = sql::unique_identifier(&name_in_view(name), &mut taken);
            items.push(SelectItem { value: std::mem::replace(column, alias.clone()), alias });
        }
        for hidden in self.hidden_columns() {
            // A hidden column needs no item of its own if another item has the same value.
            if let Some(same) = items.iter().find(|item| item.value == *hidden.sql) {
                *hidden.sql = same.alias.clone();
                continue;
            }
            let name = if hidden.sql == "`_arrival`" { "_arrival" } else { hidden.name };
            let alias = sql::unique_identifier(name, &mut taken);
            items.push(SelectItem { value: std::mem::replace(hidden.sql, alias.clone()), alias });
        }
        self.select(&items.iter().map(SelectItem::to_sql).collect::<Vec<_>>())
    }

    /// Whether the query does nothing but choose columns of one table or view.
    pub(super) fn is_plain(&mut self) -> bool {
        let has_all_rows = sql::is_identifier(&self.from) && self.filters.is_empty() && self.grouping.is_none();
        has_all_rows
            && self.columns.iter().all(|column| sql::is_identifier(column))
            && self.hidden_columns().iter().all(|hidden| sql::is_identifier(hidden.sql))
    }
}
