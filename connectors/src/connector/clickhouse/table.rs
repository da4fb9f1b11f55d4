//! Creates the sink's table if it is missing, and checks that the table can take the stream, whoever made it.
//!
//! A table for rows with a key must be a `ReplacingMergeTree(_version)` whose sorting key is exactly the stream's key.
//! Otherwise its merges would keep old rows, or drop those of other keys.

use std::collections::BTreeSet;

use weir_planner::Column;

use super::server::{ClickHouseClient, quoted};
use super::sorting_key::plain_columns;
use super::types::{ColumnConverter, key_type_for, nullable_type_for, type_for};
use crate::net::{Attempt, Failure};

/// The names of the columns that weir adds, which a stream's own columns cannot have.
pub(crate) const OWN_COLUMNS: [&str; 5] = ["_version", "_deleted", "_writer", "_row", NO_KEY_COLUMN];
/// The sorting key for a stream of one row, whose key has no columns. It is always 0.
const NO_KEY_COLUMN: &str = "_key";

/// A column that weir adds to every inserted row.
struct OwnColumn {
    name: &'static str,
    ty: &'static str,
}

const KEYED_COLUMNS: [OwnColumn; 2] =
    [OwnColumn { name: "_version", ty: "UInt64" }, OwnColumn { name: "_deleted", ty: "UInt8" }];
const LOG_COLUMNS: [OwnColumn; 2] =
    [OwnColumn { name: "_writer", ty: "UInt64" }, OwnColumn { name: "_row", ty: "UInt64" }];

/// From this major version on, weir uses `Bool`, `Date32`, `DateTime64` and `RowBinaryWithNamesAndTypes`.
const FIRST_MODERN_VERSION: u32 = 22;

/// The table that a stream needs.
pub(crate) struct RequiredMergeTree<'a> {
    pub name: &'a str,
    /// The value of `database:`. weir's own requests carry it, but a statement for the user to paste must name it.
    pub database: Option<&'a str>,
    pub columns: &'a [Column],
    /// The indexes of the key's columns. It is `None` for a log.
    pub key: Option<&'a [usize]>,
}

/// A column that an `INSERT` names.
pub(crate) struct InsertedColumn {
    pub name: String,
    /// The column's type on the server, such as `Nullable(Int64)`.
    pub ty: String,
}

/// The table on the server, once it is known to fit the stream.
pub(crate) struct CheckedTable {
    /// The table's name, quoted.
    pub name: String,
    /// The `WHERE` condition that selects the table in `system.tables`.
    pub system_tables_condition: String,
    /// Whether the server's version is at least [`FIRST_MODERN_VERSION`].
    pub is_modern: bool,
    /// Whether the table's own settings queue every insert, whatever the insert says.
    pub asks_for_async_insert: bool,
    /// The stream's columns, followed by the two that weir adds.
    pub columns: Vec<InsertedColumn>,
    /// A converter for each of the stream's columns.
    pub converters: Vec<ColumnConverter>,
    /// The highest `_version` in the table when the sink opened. It is `None` for a log.
    pub highest_version: Option<u64>,
}

/// One of the table's columns, as `system.columns` lists it.
struct SystemColumn<'a> {
    name: &'a str,
    ty: &'a str,
    is_in_sorting_key: bool,
}

impl<'a> SystemColumn<'a> {
    fn from_row(row: &'a [String]) -> Option<SystemColumn<'a>> {
        let [name, ty, is_in_sorting_key] = row.first_chunk()?;
        Some(SystemColumn { name, ty, is_in_sorting_key: is_in_sorting_key == "1" })
    }
}

fn quote_name(text: &str) -> String {
    quoted(text, '`')
}

fn first_cell(rows: &[Vec<String>]) -> &str {
    rows.first().and_then(|row| row.first()).map_or("", String::as_str)
}

fn comma_list(names: &BTreeSet<&str>) -> String {
    Vec::from_iter(names.iter().copied()).join(", ")
}

impl RequiredMergeTree<'_> {
    /// Creates the table if it is missing, and checks its columns, its engine and its sorting key.
    pub(crate) fn prepare(&self, server: &ClickHouseClient) -> Attempt<CheckedTable> {
        let version = server.select("SELECT version()", None)?;
        let major = first_cell(&version).split('.').next().and_then(|major| major.parse::<u32>().ok());
        let is_modern = major.is_some_and(|major| major >= FIRST_MODERN_VERSION);

        let query =
            format!("SELECT engine_full, sorting_key FROM system.tables WHERE {}", self.system_condition("name"));
        // The table is looked up first, since a user who may only insert is refused even `CREATE TABLE IF NOT EXISTS`.
        let mut entry = server.select(&query, None)?;
        if entry.is_empty() {
            server.execute(&self.create_statement(is_modern), None)?;
            entry = server.select(&query, None)?;
        }
        let [engine, sorting_key] = entry.concat().first_chunk::<2>().cloned().unwrap_or_default();

        let query = "SELECT name, type, toString(is_in_sorting_key) FROM system.columns";
        let found = server.select(&format!("{query} WHERE {}", self.system_condition("table")), None)?;
        let found: Vec<SystemColumn> = found.iter().filter_map(|row| SystemColumn::from_row(row)).collect();
        let mut table = self.check_columns(&found, is_modern)?;
        table.asks_for_async_insert =
            [" async_insert = 1", " async_insert = true"].iter().any(|on| engine.contains(on));

        if let Some(key) = self.key {
            self.check_key(key, &found, &engine, &sorting_key)?;
            let highest = server.select(&format!("SELECT toString(max(_version)) FROM {}", table.name), None)?;
            table.highest_version = Some(first_cell(&highest).parse().unwrap_or(0));
        }
        Ok(table)
    }

    /// The statement that adds all of the columns to the table, on a server of today.
    pub(crate) fn statement_to_add(&self) -> String {
        let added: Vec<String> =
            (0..self.columns.len()).map(|index| format!("ADD COLUMN {}", self.definition(index, true))).collect();
        format!("ALTER TABLE {} {};", self.full_name(), added.join(", "))
    }

    fn full_name(&self) -> String {
        Vec::from_iter(self.database.into_iter().chain([self.name]).map(quote_name)).join(".")
    }

    /// The condition that selects this table in a system table that has its name in `column`.
    fn system_condition(&self, column: &str) -> String {
        format!("database = currentDatabase() AND {column} = {}", quoted(self.name, '\''))
    }

    fn is_key(&self, index: usize) -> bool {
        self.key.is_some_and(|key| key.contains(&index))
    }

    fn own_columns(&self) -> [OwnColumn; 2] {
        if self.key.is_some() { KEYED_COLUMNS } else { LOG_COLUMNS }
    }

    /// The name and the type of one of the stream's columns, as `CREATE TABLE` takes them. A key is never nullable.
    fn definition(&self, index: usize, is_modern: bool) -> String {
        let column = &self.columns[index];
        let type_for = if self.is_key(index) { key_type_for } else { nullable_type_for };
        format!("{} {}", quote_name(&column.name), type_for(&column.ty, is_modern))
    }

    fn create_statement(&self, is_modern: bool) -> String {
        let mut columns: Vec<String> = (0..self.columns.len()).map(|index| self.definition(index, is_modern)).collect();
        columns.extend(self.own_columns().map(|OwnColumn { name: column, ty }| format!("{column} {ty}")));
        let engine = match self.key {
            None => "MergeTree() ORDER BY (_writer, _row)".to_string(),
            Some([]) => {
                columns.push(format!("{NO_KEY_COLUMN} UInt8"));
                format!("ReplacingMergeTree(_version) ORDER BY {NO_KEY_COLUMN}")
            }
            Some(key) => {
                let key: Vec<String> = key.iter().map(|index| quote_name(&self.columns[*index].name)).collect();
                format!("ReplacingMergeTree(_version) ORDER BY ({})", key.join(", "))
            }
        };
        format!("CREATE TABLE IF NOT EXISTS {} ({}) ENGINE = {engine}", quote_name(self.name), columns.join(", "))
    }

    /// Checks that the table has each column that is inserted, with a type that can hold its values.
    fn check_columns(&self, found: &[SystemColumn], is_modern: bool) -> Attempt<CheckedTable> {
        let type_of = |column: &str, definition: String| {
            found.iter().find(|known| known.name == column).map(|known| known.ty.to_string()).ok_or_else(|| {
                let hint = format!("run: ALTER TABLE {} ADD COLUMN {definition}", self.full_name());
                Failure::permanent(format!("it has no column `{column}`"), hint)
            })
        };

        let mut columns = Vec::new();
        let mut converters = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            let ty = type_of(&column.name, self.definition(index, is_modern))?;
            converters.push(ColumnConverter::new(&column.ty, &ty, self.is_key(index)).ok_or_else(|| {
                let why = format!("its column `{}` is {ty}, and the stream's is {}", column.name, column.ty);
                Failure::permanent(why, format!("make it {}, or `cast` the stream's", type_for(&column.ty, is_modern)))
            })?);
            columns.push(InsertedColumn { name: column.name.clone(), ty });
        }
        for OwnColumn { name: column, ty: wanted } in self.own_columns() {
            let ty = type_of(column, format!("{column} {wanted}"))?;
            if ty != wanted {
                return Err(Failure::permanent(format!("its column `{column}` is {ty}"), format!("make it {wanted}")));
            }
            columns.push(InsertedColumn { name: column.to_string(), ty });
        }
        Ok(CheckedTable {
            name: quote_name(self.name),
            system_tables_condition: self.system_condition("name"),
            is_modern,
            asks_for_async_insert: false,
            columns,
            converters,
            highest_version: None,
        })
    }

    /// Checks that the table's merges keep exactly the latest row of each of the stream's keys.
    fn check_key(&self, key: &[usize], found: &[SystemColumn], engine: &str, sorting_key: &str) -> Attempt<()> {
        let (engine_name, rest) = engine.split_once('(').unwrap_or((engine, ""));
        let mut arguments = rest.split(')').next().unwrap_or_default().split(',');
        if !engine_name.ends_with("ReplacingMergeTree") || !arguments.any(|argument| argument.trim() == "_version") {
            let why = format!("its engine would not keep each key's latest row: {engine}");
            return Err(Failure::permanent(why, "use ENGINE = ReplacingMergeTree(_version), or let weir create it"));
        }

        let sorted = found.iter().filter(|column| column.is_in_sorting_key && column.name != NO_KEY_COLUMN);
        let table_key: BTreeSet<&str> = sorted.map(|column| column.name).collect();
        let stream_key: BTreeSet<&str> = key.iter().map(|index| self.columns[*index].name.as_str()).collect();
        let hint = "make its ORDER BY the stream's key, or choose that with `key: […]`";
        if table_key != stream_key {
            let why = format!(
                "it is ordered by ({}), and the stream's key is ({})",
                comma_list(&table_key),
                comma_list(&stream_key)
            );
            return Err(Failure::permanent(why, hint));
        }
        let plain = plain_columns(sorting_key);
        if let Some(column) = stream_key.iter().find(|column| !plain.iter().any(|name| name == **column)) {
            let why =
                format!("it is ordered by ({sorting_key}), so keys that differ only in `{column}` could be merged");
            return Err(Failure::permanent(why, format!("use a table whose ORDER BY also has `{column}` by itself")));
        }
        Ok(())
    }
}
