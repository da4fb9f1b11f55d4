//! The query that reads a table. It selects the schema's columns, then the primary key, then the cursor. From
//! MySQL it then selects each `FLOAT` among them once more, as a `DOUBLE`.

use weir_exec::column::write_json_string;
use weir_planner::{Source, Type};

use super::progress::Order;
use super::times::has_times;
use crate::connector::sql::connection::{Cell, Connection};
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::endpoint::Endpoint;
use crate::connector::sql::table::{Class, Table, TableColumn};
use crate::net::{Attempt, Failure, Link};

/// A column that the flow uses.
pub struct Member {
    pub place: usize,
    /// Its name in JSON, and a colon.
    pub label: Vec<u8>,
    pub is_nested: bool,
    pub is_instant: bool,
    /// Its declared type, if that has dates or timestamps and they come from PostgreSQL.
    pub postgres_times: Option<Type>,
}

pub struct Query {
    dialect: Dialect,
    pub order: Order,
    pub members: Vec<Member>,
    /// Up to its condition, and after it.
    head: String,
    tail: String,
    /// Where the primary key stands in a row.
    key: std::ops::Range<usize>,
    /// The last columns, which say how far the reading has come: the cursor, the primary key or none.
    marks: Vec<TableColumn>,
    /// Where the values stand that are selected once more, after the marks.
    pub floats: Vec<usize>,
}

impl Query {
    pub fn new(
        connection: &mut dyn Connection,
        endpoint: &Endpoint,
        source: &Source,
        cursor: Option<&str>,
        link: &Link,
    ) -> Attempt<Query> {
        let (dialect, from) = (endpoint.dialect, format!("FROM {} t", endpoint.table.quoted(endpoint.dialect)));
        let table = Table::describe(connection, dialect, &endpoint.table)?.ok_or_else(|| {
            Failure::lasting("the table does not exist", "check `table:`, the URL's database, and the user's rights")
        })?;
        let (mut selected, mut members) = (Vec::new(), Vec::new());
        let mut columns = Vec::new();
        for (place, field) in source.fields.iter().enumerate() {
            let (column, is_nested, mut label) = (table.column(&field.name)?, field.ty.is_nested(), Vec::new());
            selected.push(as_text(column, is_nested, dialect));
            columns.push(column);
            write_json_string(&field.name, &mut label);
            label.push(b':');
            let is_instant = column.class == Class::Instant;
            let postgres_times = (dialect == Dialect::Postgres && has_times(&field.ty)).then(|| field.ty.clone());
            members.extend(source.used[place].then_some(Member {
                place,
                label,
                is_nested,
                is_instant,
                postgres_times,
            }));
        }
        // A key on a part of a column is as good as none.
        let key: Option<Vec<_>> = table.primary_key.iter().map(|name| table.column(name).ok().cloned()).collect();
        let key: Vec<TableColumn> = key.unwrap_or_default();
        let cursor = cursor.map(|name| cursor_column(&table, name)).transpose()?;
        if let Some(cursor) = cursor.filter(|cursor| cursor.is_nullable) {
            let query = format!("SELECT 1 {from} WHERE {} IS NULL LIMIT 1", qualified(cursor, dialect));
            if connection.value(&query)?.is_some() {
                link.warn(&format!("some rows have a null `{}`, and are not read until it has a value", cursor.name));
            }
        }
        selected.extend(key.iter().chain(cursor).map(|column| as_text(column, false, dialect)));
        let mut floats = Vec::new();
        for (place, column) in columns.into_iter().chain(&key).enumerate() {
            if dialect == Dialect::MySql && column.is_single_float {
                floats.push(place);
                selected.push(format!("{} + 0e0", qualified(column, dialect)));
            }
        }
        let sorted: Vec<_> = cursor.into_iter().chain(&key).map(|column| qualified(column, dialect)).collect();
        let is_comparable = |column: &TableColumn| rises(column) || matches!(column.class, Class::Text | Class::Bytes);
        let (order, marks) = match cursor {
            Some(cursor) => (Order::Cursor, vec![cursor.clone()]),
            None if !key.is_empty() && key.iter().all(is_comparable) => (Order::Key, key.clone()),
            None => (Order::Count, Vec::new()),
        };
        Ok(Query {
            dialect,
            order,
            members,
            head: format!("SELECT {} {from}", selected.join(", ")),
            tail: if sorted.is_empty() { String::new() } else { format!(" ORDER BY {}", sorted.join(", ")) },
            key: source.fields.len()..source.fields.len() + key.len(),
            marks,
            floats,
        })
    }

    /// Says what a position is one in. It is stored, so these words must not change.
    pub fn way(&self) -> String {
        let names = self.marks.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");
        match self.order {
            Order::Cursor => format!("the cursor `{names}`"),
            Order::Key => format!("the primary key ({names})"),
            Order::Count => "counting its rows".into(),
        }
    }

    /// For the rows from the marks `last` on; empty for all.
    pub fn after(&self, last: &[String]) -> String {
        let columns = self.marks.iter().map(|column| qualified(column, self.dialect)).collect::<Vec<_>>().join(", ");
        let values = self.marks.iter().zip(last).map(|(column, value)| self.literal(column, value));
        let values = values.collect::<Vec<_>>().join(", ");
        let condition = match (self.order, last.is_empty()) {
            (Order::Cursor, true) => format!(" WHERE {columns} IS NOT NULL"),
            (Order::Cursor, false) => format!(" WHERE {columns} >= {values}"),
            (Order::Key, false) => format!(" WHERE ({columns}) > ({values})"),
            _ => String::new(),
        };
        format!("{}{condition}{}", self.head, self.tail)
    }

    fn literal(&self, column: &TableColumn, value: &str) -> String {
        let is_number = !value.is_empty() && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'));
        match (self.dialect, column.class) {
            // In quotes, MySQL may compare it as a float.
            (Dialect::MySql, Class::Int | Class::Decimal) if is_number => value.to_string(),
            (Dialect::MySql, Class::Bytes) => format!("UNHEX({})", self.dialect.literal(value)),
            (Dialect::Postgres, Class::Bytes) => format!("decode({}, 'hex')", self.dialect.literal(value)),
            _ => self.dialect.literal(value),
        }
    }

    pub fn marks<'r, 'c>(&self, row: &'r [Cell<'c>]) -> &'r [Cell<'c>] {
        &row[row.len().saturating_sub(self.marks.len())..]
    }

    pub fn key<'r, 'c>(&self, row: &'r [Cell<'c>]) -> &'r [Cell<'c>] {
        row.get(self.key.clone()).unwrap_or_default()
    }
}

/// Whether equal values are spelt alike, and the spelling reads back as the same value.
fn rises(column: &TableColumn) -> bool {
    matches!(column.class, Class::Int | Class::Decimal | Class::Date | Class::WallClock | Class::Instant)
}

fn cursor_column<'a>(table: &'a Table, name: &str) -> Attempt<&'a TableColumn> {
    let column = table.column(name)?;
    if rises(column) && (column.class != Class::Decimal || column.places.is_some()) {
        return Ok(column);
    }
    Err(Failure::lasting(
        format!("the cursor `{}` is {}, whose values have no exact order", column.name, column.spelling),
        "use an integer, a decimal with a fixed scale, a date or a timestamp",
    ))
}

/// With the table's name before it, `ORDER BY` cannot take it for the selected value of the same name.
fn qualified(column: &TableColumn, dialect: Dialect) -> String {
    format!("t.{}", dialect.name(&column.name))
}

/// Selects a column in a spelling that a flow can read.
fn as_text(column: &TableColumn, is_nested: bool, dialect: Dialect) -> String {
    let name = qualified(column, dialect);
    match (dialect, column.class) {
        (Dialect::MySql, Class::Bits) => format!("{name} + 0"),
        (Dialect::MySql, Class::Bytes) => format!("LOWER(HEX({name}))"),
        (Dialect::Postgres, Class::Bytes) => format!("encode({name}, 'hex')"),
        (Dialect::Postgres, Class::Bool) => format!("{name}::text"),
        (Dialect::Postgres, Class::Other) if is_nested => format!("to_json({name})"),
        _ => name,
    }
}
