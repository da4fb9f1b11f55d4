//! Creates a missing table, and checks that the table can take the stream, whoever made it.

use std::collections::BTreeSet;

use weir_planner::Column;

use super::server::{Server, quoted};
use super::sorting_key::plain_columns;
use super::types::{Stored, declared};
use crate::net::{Attempt, Failure};

pub const OWN_COLUMNS: [&str; 5] = ["_version", "_deleted", "_writer", "_row", NO_KEY];
/// The sorting key of a table with one row: always 0.
const NO_KEY: &str = "_key";
const CHANGES: [(&str, &str); 2] = [("_version", "UInt64"), ("_deleted", "UInt8")];
const LOG: [(&str, &str); 2] = [("_writer", "UInt64"), ("_row", "UInt64")];
const FIRST_MODERN_VERSION: u32 = 22;

pub struct Wanted<'a> {
    pub name: &'a str,
    pub columns: &'a [Column],
    /// None for a log.
    pub key: Option<&'a [usize]>,
}

pub struct Table {
    /// Quoted.
    pub name: String,
    /// The condition that selects the table in `system.tables`.
    pub entry: String,
    pub is_modern: bool,
    /// Whether the table's own settings queue every insert, whatever the insert says.
    pub asks_for_async_insert: bool,
    /// The names and types of what is inserted: the stream's columns, then two of weir's.
    pub columns: Vec<(String, String)>,
    /// One for each of the stream's columns.
    pub stored: Vec<Stored>,
    /// None for a log.
    pub highest_version: Option<u64>,
}

fn name(text: &str) -> String {
    quoted(text, '`')
}

fn first_cell(rows: &[Vec<String>]) -> &str {
    rows.first().and_then(|row| row.first()).map_or("", String::as_str)
}

fn listed(names: &BTreeSet<&str>) -> String {
    Vec::from_iter(names.iter().copied()).join(", ")
}

impl Wanted<'_> {
    pub fn prepare(&self, server: &Server) -> Attempt<Table> {
        let version = server.select("SELECT version()", None)?;
        let major = first_cell(&version).split('.').next().and_then(|major| major.parse::<u32>().ok());
        let is_modern = major.is_some_and(|major| major >= FIRST_MODERN_VERSION);
        let query = format!("SELECT engine_full, sorting_key FROM system.tables WHERE {}", self.named_by("name"));
        // Asked first, since a user who may only insert is refused even `IF NOT EXISTS`.
        let mut entry = server.select(&query, None)?;
        if entry.is_empty() {
            server.execute(&self.creation(is_modern), None)?;
            entry = server.select(&query, None)?;
        }
        let [engine, sorting_key] = entry.concat().first_chunk::<2>().cloned().unwrap_or_default();
        let query = "SELECT name, type, toString(is_in_sorting_key) FROM system.columns";
        let found = server.select(&format!("{query} WHERE {}", self.named_by("table")), None)?;
        let found: Vec<&[String; 3]> = found.iter().filter_map(|row| row.first_chunk()).collect();
        let mut table = self.fit(&found, is_modern)?;
        table.asks_for_async_insert =
            [" async_insert = 1", " async_insert = true"].iter().any(|on| engine.contains(on));
        if let Some(key) = self.key {
            self.check_key(key, &found, &engine, &sorting_key)?;
            let highest = server.select(&format!("SELECT toString(max(_version)) FROM {}", table.name), None)?;
            table.highest_version = Some(first_cell(&highest).parse().unwrap_or(0));
        }
        Ok(table)
    }

    /// The condition that selects this table in a system table that has its name in `column`.
    fn named_by(&self, column: &str) -> String {
        format!("database = currentDatabase() AND {column} = {}", quoted(self.name, '\''))
    }

    fn is_key(&self, place: usize) -> bool {
        self.key.is_some_and(|key| key.contains(&place))
    }

    fn own_columns(&self) -> [(&'static str, &'static str); 2] {
        if self.key.is_some() { CHANGES } else { LOG }
    }

    fn definition(&self, place: usize, is_modern: bool) -> String {
        let column = &self.columns[place];
        let ty = declared(&column.ty, is_modern);
        format!("{} {}", name(&column.name), if self.is_key(place) { ty } else { format!("Nullable({ty})") })
    }

    fn creation(&self, is_modern: bool) -> String {
        let mut columns: Vec<String> = (0..self.columns.len()).map(|place| self.definition(place, is_modern)).collect();
        columns.extend(self.own_columns().map(|(column, ty)| format!("{column} {ty}")));
        let engine = match self.key {
            None => "MergeTree() ORDER BY (_writer, _row)".to_string(),
            Some([]) => {
                columns.push(format!("{NO_KEY} UInt8"));
                format!("ReplacingMergeTree(_version) ORDER BY {NO_KEY}")
            }
            Some(key) => {
                let key: Vec<String> = key.iter().map(|place| name(&self.columns[*place].name)).collect();
                format!("ReplacingMergeTree(_version) ORDER BY ({})", key.join(", "))
            }
        };
        format!("CREATE TABLE IF NOT EXISTS {} ({}) ENGINE = {engine}", name(self.name), columns.join(", "))
    }

    fn fit(&self, found: &[&[String; 3]], is_modern: bool) -> Attempt<Table> {
        let type_of = |column: &str, definition: String| {
            found.iter().find(|[known, ..]| known == column).map(|[_, ty, _]| ty.clone()).ok_or_else(|| {
                let hint = format!("run: ALTER TABLE {} ADD COLUMN {definition}", name(self.name));
                Failure::lasting(format!("it has no column `{column}`"), hint)
            })
        };
        let (mut columns, mut stored) = (Vec::new(), Vec::new());
        for (place, column) in self.columns.iter().enumerate() {
            let ty = type_of(&column.name, self.definition(place, is_modern))?;
            stored.push(Stored::new(&column.ty, &ty, self.is_key(place)).ok_or_else(|| {
                let why = format!("its column `{}` is {ty}, and the stream's is {}", column.name, column.ty);
                Failure::lasting(why, format!("make it {}, or `cast` the stream's", declared(&column.ty, is_modern)))
            })?);
            columns.push((column.name.clone(), ty));
        }
        for (column, wanted) in self.own_columns() {
            let ty = type_of(column, format!("{column} {wanted}"))?;
            if ty != wanted {
                return Err(Failure::lasting(format!("its column `{column}` is {ty}"), format!("make it {wanted}")));
            }
            columns.push((column.to_string(), ty));
        }
        Ok(Table {
            name: name(self.name),
            entry: self.named_by("name"),
            is_modern,
            asks_for_async_insert: false,
            columns,
            stored,
            highest_version: None,
        })
    }

    fn check_key(&self, key: &[usize], found: &[&[String; 3]], engine: &str, sorting_key: &str) -> Attempt<()> {
        let (kind, rest) = engine.split_once('(').unwrap_or((engine, ""));
        let mut arguments = rest.split(')').next().unwrap_or_default().split(',');
        if !kind.ends_with("ReplacingMergeTree") || !arguments.any(|argument| argument.trim() == "_version") {
            let why = format!("its engine would not keep each key's latest row: {engine}");
            return Err(Failure::lasting(why, "use ENGINE = ReplacingMergeTree(_version), or let weir create it"));
        }
        let sorted = found.iter().filter(|[column, _, is_sorted]| is_sorted == "1" && column != NO_KEY);
        let theirs: BTreeSet<&str> = sorted.map(|[column, ..]| column.as_str()).collect();
        let ours: BTreeSet<&str> = key.iter().map(|place| self.columns[*place].name.as_str()).collect();
        let hint = "make its ORDER BY the stream's key, or choose that with `key: […]`";
        if theirs != ours {
            let why = format!("it is ordered by ({}), and the stream's key is ({})", listed(&theirs), listed(&ours));
            return Err(Failure::lasting(why, hint));
        }
        let plain = plain_columns(sorting_key);
        if let Some(column) = ours.iter().find(|column| !plain.iter().any(|name| name == **column)) {
            let why =
                format!("it is ordered by ({sorting_key}), so keys that differ only in `{column}` could be merged");
            return Err(Failure::lasting(why, format!("use a table whose ORDER BY also has `{column}` by itself")));
        }
        Ok(())
    }
}
