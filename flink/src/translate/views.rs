//! Writes a [`Query`] to the script as a view, so that the next stage can start a new `SELECT` from it.
//!
//! Each method that takes a query returns one with the same rows and columns. A view is printed below a comment for
//! each stage that it stands for.

use super::query::Query;
use super::translator::Translator;
use crate::script::SqlStatement;
use crate::sql;

impl Translator<'_> {
    /// Returns the comment for the current stage: its line and its text, without secrets.
    pub(super) fn stage_comment(&self) -> String {
        self.secrets.redact(&format!("line {}: {}", self.stage.line, self.stage.text))
    }

    /// Records that the current stage has added to `query`.
    pub(super) fn add_stage_comment(&self, query: &mut Query) {
        let comment = self.stage_comment();
        if query.stage_comments.last() != Some(&comment) {
            query.stage_comments.push(comment);
            query.last_stage_line = self.stage.line;
        }
    }

    /// Returns a query that only chooses columns of one table or view. A view is created unless `query` is such a one.
    pub(super) fn ensure_plain(&mut self, mut query: Query) -> Query {
        if query.is_plain() { query } else { self.create_view(query, &[]) }
    }

    /// Returns a query to which a filter or an aggregate can be added. A view is created if `query` has aggregates.
    pub(super) fn ensure_ungrouped(&mut self, query: Query) -> Query {
        if query.grouping.is_some() { self.create_view(query, &[]) } else { query }
    }

    /// Creates a view of `query`, in which no column has a `reserved` name.
    pub(super) fn create_view(&mut self, query: Query, reserved: &[&str]) -> Query {
        let name = self.default_view_name(&query);
        self.create_named_view(query, &name, reserved)
    }

    /// Names a view after its `let`, if it is in one, and the line of its last stage.
    pub(super) fn default_view_name(&self, query: &Query) -> String {
        let has_no_stage = query.stage_comments.is_empty() || query.last_stage_line == 0;
        let line = if has_no_stage { self.stage.line } else { query.last_stage_line };
        format!("{}_line{line}", self.stage.stream.as_deref().unwrap_or("step"))
    }

    pub(super) fn create_named_view(&mut self, mut query: Query, name: &str, reserved: &[&str]) -> Query {
        let select = query.select_with_aliases(reserved);
        self.create_view_as(query, name, &select)
    }

    /// Creates a view of `select`, and makes `query` read it. The columns of `query` must already be its aliases.
    pub(super) fn create_view_as(&mut self, mut query: Query, name: &str, select: &str) -> Query {
        let from = sql::unique_identifier(name, &mut self.table_names);
        let mut comments = std::mem::take(&mut query.stage_comments);
        if comments.is_empty() && self.stage.stream.as_deref() != Some(name) {
            comments.push(self.stage_comment());
        }
        self.script.tables.push(SqlStatement { comments, sql: format!("CREATE TEMPORARY VIEW {from} AS\n{select}") });
        Query { from, hint: String::new(), filters: Vec::new(), grouping: None, ..query }
    }
}
