//! Writes the `CREATE TABLE` statement of a source or a sink.
//!
//! A connector's translation fills in a [`FlinkTable`]. The values of its options are masked and quoted here.

use std::collections::HashSet;

use super::diagnostics::Result;
use super::translator::Translator;
use crate::script::SqlStatement;
use crate::sql;

/// The parts of a `CREATE TABLE` statement.
#[derive(Default)]
pub(super) struct FlinkTable {
    /// The columns' names, without quotes.
    column_names: HashSet<String>,
    /// Each column's name and definition, as SQL.
    columns: Vec<String>,
    /// The clauses that follow the columns, such as the primary key and the watermark.
    pub constraints: Vec<String>,
    options: Vec<TableOption>,
    /// Lines for the user, which are printed above the statement.
    pub comments: Vec<String>,
}

/// One entry of a table's `WITH (…)`.
struct TableOption {
    name: String,
    value: String,
}

impl FlinkTable {
    /// Adds a column, and returns its quoted name. That has a number after it if the table already has `name`.
    pub(super) fn add_column(&mut self, name: &str, definition: &str) -> String {
        let name = sql::unique_identifier(name, &mut self.column_names);
        self.columns.push(format!("{name} {definition}"));
        name
    }

    /// Adds an option to the table's `WITH (…)`.
    pub(super) fn set(&mut self, option: &str, value: impl ToString) {
        self.options.push(TableOption { name: option.into(), value: value.to_string() });
    }

    pub(super) fn primary_key<T: AsRef<str>>(&mut self, columns: impl IntoIterator<Item = T>) {
        self.constraints.push(format!("PRIMARY KEY ({}) NOT ENFORCED", sql::comma_separated(columns)));
    }
}

impl Translator<'_> {
    /// Adds the table to the script, and returns its quoted name. That has a number after it if `name` is taken.
    pub(super) fn create_table(&mut self, name: &str, table: FlinkTable) -> Result<String> {
        // A control character needs an escape, and Flink takes none in an option's value.
        if table.options.iter().any(|option| option.value.contains(char::is_control)) {
            return self.refuse("an option there cannot hold a control character", "remove it");
        }
        let name = sql::unique_identifier(name, &mut self.table_names);
        let options: Vec<String> = table
            .options
            .iter()
            .map(|TableOption { name, value }| {
                format!("{} = {}", sql::string_literal(name), self.masked_literal(value))
            })
            .collect();
        let columns = [table.columns, table.constraints].concat().join(",\n  ");
        let sql = format!("CREATE TEMPORARY TABLE {name} (\n  {columns}\n) WITH (\n  {}\n)", options.join(",\n  "));
        self.script.tables.push(SqlStatement { comments: [vec![self.stage_comment()], table.comments].concat(), sql });
        Ok(name)
    }
}
