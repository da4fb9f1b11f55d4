//! A SELECT that is still being put together, and the views that it becomes.
//!
//! Beside a stream's own columns it carries those that weir keeps implicitly: arrival order, event time and window.

use std::collections::HashSet;

use weir_planner::Windows;

use super::Translator;
use crate::script::Statement;
use crate::sql;

#[derive(Clone, Default)]
pub struct Query {
    pub hint: String,
    pub columns: Vec<String>,
    pub names: Vec<String>,
    pub from: String,
    pub filters: Vec<String>,
    /// Set once the columns aggregate: GROUP BY and HAVING, or nothing after an OVER. No filter can be added then.
    pub grouping: Option<String>,
    /// What sorts a log's rows by arrival, or a table's by key: each ascending, with nulls last.
    pub order: Vec<String>,
    /// The node of the source that the rows come from.
    pub source: usize,
    /// Whether `order` starts with that, since they come from several.
    pub is_united: bool,
    /// Why `order` may not be weir's.
    pub doubt: Option<&'static str>,
    /// The column that the watermark follows.
    pub event: Option<String>,
    /// In a batch job, what tells its source's partitions apart, and after a `watermark` each row's own.
    pub partition: Option<String>,
    pub mark: Option<String>,
    /// In a streaming job, the time attribute.
    pub time: Option<String>,
    /// Whether `order` starts with that time.
    pub is_in_time_order: bool,
    pub window: Option<LiveWindow>,
    /// Whether it is a table whose rows have a TTL.
    pub expires: bool,
    /// The names of the columns that hold one value in every row.
    pub constants: HashSet<String>,
    /// Whether its last keyed stage has no keys but constants, so that one task gives all of its rows.
    pub is_in_one_task: bool,
    /// The stages that it stands for, as comments.
    pub stages: Vec<String>,
    /// Of the last of them.
    pub line: usize,
}

/// Flink knows a streaming window by its own two columns, so they are passed on untouched.
#[derive(Clone)]
pub struct LiveWindow {
    pub end: String,
    pub start: String,
    /// None for sessions.
    pub shape: Option<Windows>,
}

/// `wanted`, with a number after it if it is taken; quoted.
pub fn unique(wanted: &str, taken: &mut HashSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    let free = std::iter::once(wanted.to_string()).chain(numbered).find(|name| taken.insert(name.clone()));
    sql::name(&free.unwrap_or_default())
}

impl Query {
    pub fn push(&mut self, name: &str, value: String) -> usize {
        self.names.push(name.into());
        self.columns.push(value);
        self.columns.len() - 1
    }

    pub fn pop(&mut self) -> String {
        self.names.pop();
        self.columns.pop().unwrap_or_default()
    }

    /// Each column that is carried along unseen, with a name for it.
    pub fn carried(&mut self) -> Vec<(&mut String, &'static str)> {
        let mut carried: Vec<_> = self.order.iter_mut().map(|column| (column, "_order")).collect();
        carried.extend(self.event.iter_mut().map(|column| (column, "_event")));
        carried.extend(self.partition.iter_mut().map(|column| (column, "_partition")));
        carried.extend(self.mark.iter_mut().map(|column| (column, "_watermark")));
        carried.extend(self.time.iter_mut().map(|column| (column, "_time")));
        if let Some(LiveWindow { end, start, .. }) = &mut self.window {
            carried.extend([(start, "_start"), (end, "_end")]);
        }
        carried
    }

    pub fn select(&self, items: &[String]) -> String {
        let one_line = sql::list(items);
        let items = if one_line.len() > 100 { format!("\n  {}", items.join(",\n  ")) } else { format!(" {one_line}") };
        let mut select = format!("SELECT{}{items}\nFROM {}", self.hint, self.from);
        match &self.filters[..] {
            [] => {}
            [only] => select += &format!("\nWHERE {only}"),
            all => {
                select +=
                    &format!("\nWHERE {}", all.iter().map(|one| sql::operand(one)).collect::<Vec<_>>().join(" AND "))
            }
        }
        select + self.grouping.as_deref().unwrap_or("")
    }

    /// Names each column that it gives, and makes it refer to them. Gives the SELECT.
    pub fn name_columns(&mut self, reserved: &[&str]) -> String {
        let mut taken: HashSet<String> = reserved.iter().map(|name| name.to_string()).collect();
        let mut named: Vec<(String, String)> = Vec::new();
        for (column, name) in self.columns.iter_mut().zip(&self.names) {
            // The planner's own columns are called `(aggregate)` and the like.
            let own = name.strip_prefix('(').and_then(|name| name.strip_suffix(')'));
            let alias = unique(&own.map_or(name.clone(), |own| format!("_{}", own.replace(' ', "_"))), &mut taken);
            named.push((std::mem::replace(column, alias.clone()), alias));
        }
        for (column, name) in self.carried() {
            let known = named.iter().find(|(value, _)| value == column).map(|(_, alias)| alias.clone());
            *column = known.unwrap_or_else(|| {
                let alias = unique(if column == "`_arrival`" { "_arrival" } else { name }, &mut taken);
                named.push((column.clone(), alias.clone()));
                alias
            });
        }
        let item = |(value, alias): &(String, String)| {
            if value == alias { alias.clone() } else { format!("{value} AS {alias}") }
        };
        self.select(&named.iter().map(item).collect::<Vec<_>>())
    }

    /// Whether it only picks columns from one table or view.
    fn is_plain(&mut self) -> bool {
        let is_whole = sql::is_column(&self.from) && self.filters.is_empty() && self.grouping.is_none();
        is_whole
            && self.columns.iter().all(|column| sql::is_column(column))
            && self.carried().iter().all(|(column, _)| sql::is_column(column))
    }
}

impl Translator<'_> {
    pub(super) fn stage_comment(&self) -> String {
        self.secrets.redact(&format!("line {}: {}", self.stage.line, self.stage.text))
    }

    pub(super) fn note_stage(&self, query: &mut Query) {
        let comment = self.stage_comment();
        if query.stages.last() != Some(&comment) {
            query.stages.push(comment);
            query.line = self.stage.line;
        }
    }

    /// The same rows, from one table or view.
    pub(super) fn view(&mut self, mut query: Query) -> Query {
        if query.is_plain() { query } else { self.step(query, &[]) }
    }

    /// The same rows, with room for a filter or an aggregate.
    pub(super) fn opened(&mut self, query: Query) -> Query {
        if query.grouping.is_some() { self.step(query, &[]) } else { query }
    }

    /// A view with no column that has a `reserved` name.
    pub(super) fn step(&mut self, query: Query, reserved: &[&str]) -> Query {
        let name = self.step_name(&query);
        self.named_view(query, &name, reserved)
    }

    pub(super) fn step_name(&self, query: &Query) -> String {
        let line = if query.stages.is_empty() || query.line == 0 { self.stage.line } else { query.line };
        format!("{}_line{line}", self.stage.stream.as_deref().unwrap_or("step"))
    }

    pub(super) fn named_view(&mut self, mut query: Query, name: &str, reserved: &[&str]) -> Query {
        let select = query.name_columns(reserved);
        self.define_view(query, name, &select)
    }

    /// `query` already refers to the columns of `select`.
    pub(super) fn define_view(&mut self, mut query: Query, name: &str, select: &str) -> Query {
        let from = self.unused_name(name);
        let mut comments = std::mem::take(&mut query.stages);
        if comments.is_empty() && self.stage.stream.as_deref() != Some(name) {
            comments.push(self.stage_comment());
        }
        self.script.tables.push(Statement { comments, sql: format!("CREATE TEMPORARY VIEW {from} AS\n{select}") });
        Query { from, hint: String::new(), filters: Vec::new(), grouping: None, ..query }
    }

    /// Call it where a stage's answer depends on `order`.
    pub(super) fn rely_on_order(&mut self, query: &Query) {
        if let Some(doubt) = query.doubt {
            self.warn(
                &format!("arrival order may differ here: {doubt}"),
                "this matters only for ties and for rows of one key that come from different places",
            );
        }
    }
}
