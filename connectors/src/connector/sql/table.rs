//! What the server says about a table.

use std::fmt;

use weir_planner::Value;

use super::connection::Connection;
use super::dialect::Dialect;
use crate::descriptor::Checked;
use crate::format::{find_name, missing_column};
use crate::net::{Attempt, Failure};

/// MariaDB's and MySQL's collations that tell all strings apart. Plain `utf8mb4_bin` ignores spaces at the end.
pub const EXACT_COLLATIONS: [&str; 2] = ["utf8mb4_nopad_bin", "utf8mb4_0900_bin"];

#[derive(Clone)]
pub struct TableName {
    /// In MySQL, another database than the URL's.
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn new(value: &Value) -> Checked<TableName> {
        let text = value.text()?;
        let (schema, name) = text.split_once('.').map_or((None, text), |(schema, name)| (Some(schema), name));
        if name.is_empty() || schema == Some("") || text.contains('\0') {
            return Err(value.wrong("a table's name", r#""sales" or "shop.sales""#));
        }
        Ok(TableName { schema: schema.map(str::to_string), name: name.to_string() })
    }

    pub fn quoted(&self, dialect: Dialect) -> String {
        let schema = self.schema.as_ref().map(|schema| dialect.name(schema) + ".");
        schema.unwrap_or_default() + dialect.name(&self.name).as_str()
    }

    /// Picks its rows in MySQL's `information_schema`.
    pub fn mysql_condition(&self) -> String {
        let schema = self.schema.as_ref().map_or("DATABASE()".into(), |schema| Dialect::MySql.literal(schema));
        format!("table_schema = {schema} AND table_name = {}", Dialect::MySql.literal(&self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(out, "{schema}.{}", self.name),
            None => out.write_str(&self.name),
        }
    }
}

/// The servers' types, as far as they differ for us.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Bool,
    Bits,
    Int,
    Float,
    Decimal,
    Text,
    Bytes,
    Json,
    Date,
    /// A date and a time, with no zone.
    WallClock,
    Instant,
    /// Such as an enum, an array or an address. It is read and written in its spelling as text.
    Other,
}

impl Class {
    fn of(type_name: &str, dialect: Dialect) -> Class {
        match type_name {
            "bool" => Class::Bool,
            "bit" if dialect == Dialect::MySql => Class::Bits,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "int2" | "int4" | "int8" => Class::Int,
            "float" | "double" | "float4" | "float8" => Class::Float,
            "decimal" | "numeric" => Class::Decimal,
            "char" | "bpchar" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "citext" => Class::Text,
            "uuid" => Class::Text,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "bytea" => Class::Bytes,
            "json" | "jsonb" => Class::Json,
            "date" => Class::Date,
            "timestamp" if dialect == Dialect::MySql => Class::Instant,
            "timestamptz" => Class::Instant,
            "datetime" | "timestamp" => Class::WallClock,
            _ => Class::Other,
        }
    }
}

#[derive(Clone)]
pub struct TableColumn {
    pub name: String,
    pub class: Class,
    /// The server's name for the type, without its size. A domain has that of the type which it narrows.
    pub type_name: String,
    /// The type as it was declared.
    pub spelling: String,
    /// The decimal places of a number or a time, if they are limited.
    pub places: Option<u8>,
    pub is_nullable: bool,
    pub has_default: bool,
    /// Whether it is a float of 32 bits.
    pub is_single_float: bool,
    /// In MySQL, the collation of any text. In PostgreSQL, only one that is not deterministic, or `citext`.
    pub collation: String,
}

impl TableColumn {
    /// Whether strings that differ, such as "a" and "A", may be equal in this column.
    pub fn merges_spellings(&self) -> bool {
        !self.collation.is_empty() && !EXACT_COLLATIONS.contains(&self.collation.as_str())
    }
}

pub struct Table {
    pub columns: Vec<TableColumn>,
    pub primary_key: Vec<String>,
    pub is_key_deferrable: bool,
    /// Only in MySQL: the other unique indexes, each with its columns.
    pub unique: Vec<(String, Vec<String>)>,
}

impl Table {
    /// None if there is no such table.
    pub fn describe(connection: &mut dyn Connection, dialect: Dialect, name: &TableName) -> Attempt<Option<Table>> {
        let [columns, indexes] = match dialect {
            Dialect::MySql => mysql_queries(name),
            Dialect::Postgres => postgres_queries(name),
        };
        let mut table =
            Table { columns: Vec::new(), primary_key: Vec::new(), is_key_deferrable: false, unique: Vec::new() };
        for row in connection.texts(&columns)? {
            let [name, type_name, spelling, places, is_nullable, has_default, collation] = shaped::<7>(row)?;
            table.columns.push(TableColumn {
                name,
                class: Class::of(&type_name, dialect),
                spelling,
                places: places.parse().ok(),
                is_nullable: is_nullable == "1",
                has_default: has_default == "1",
                is_single_float: matches!(type_name.as_str(), "float" | "float4"),
                type_name,
                collation,
            });
        }
        for row in connection.texts(&indexes)? {
            let [index, column, is_deferrable] = shaped::<3>(row)?;
            table.is_key_deferrable |= is_deferrable == "1";
            match table.unique.last_mut() {
                _ if index == "PRIMARY" => table.primary_key.push(column),
                Some((name, columns)) if *name == index => columns.push(column),
                _ => table.unique.push((index, vec![column])),
            }
        }
        Ok((!table.columns.is_empty()).then_some(table))
    }

    /// By the rule for a file's columns: exactly, or else ignoring case.
    pub fn column(&self, wanted: &str) -> Attempt<&TableColumn> {
        let names: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
        find_name(wanted, names.iter().copied()).map(|place| &self.columns[place]).ok_or_else(|| {
            let refusal = missing_column(wanted, &names);
            Failure::lasting(format!("the table {}", refusal.problem), refusal.hint)
        })
    }
}

fn shaped<const N: usize>(row: Vec<String>) -> Attempt<[String; N]> {
    row.try_into().map_err(|_| Failure::lasting("the table's description cannot be read", "check what server this is"))
}

fn mysql_queries(name: &TableName) -> [String; 2] {
    let this = name.mysql_condition();
    let columns = format!(
        "SELECT column_name, data_type, column_type, COALESCE(numeric_scale, datetime_precision), \
         is_nullable = 'YES', column_default IS NOT NULL OR extra <> '', collation_name \
         FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"
    );
    // An index on the start of a column is not one on the column.
    let indexes = format!(
        "SELECT index_name, CONCAT(column_name, COALESCE(CONCAT('(', sub_part, ')'), '')), 0 \
         FROM information_schema.statistics WHERE {this} AND non_unique = 0 ORDER BY index_name, seq_in_index"
    );
    [columns, indexes]
}

fn postgres_queries(name: &TableName) -> [String; 2] {
    let this = format!("to_regclass({})", Dialect::Postgres.literal(&name.quoted(Dialect::Postgres)));
    // A domain counts as the type that it narrows. A collation is read as JSON, since older servers lack that column.
    let columns = format!(
        "SELECT a.attname, base.typname, format_type(a.atttypid, a.atttypmod), \
         CASE WHEN size < 0 THEN NULL WHEN base.typname = 'numeric' THEN (size - 4) & 65535 ELSE size END, \
         (NOT a.attnotnull)::int, (a.atthasdef OR a.attidentity <> '' OR own.typdefault IS NOT NULL)::int, \
         CASE WHEN base.typname = 'citext' THEN base.typname \
         WHEN to_jsonb(rules) ->> 'collisdeterministic' = 'false' THEN rules.collname END \
         FROM pg_attribute a JOIN pg_type own ON own.oid = a.atttypid \
         LEFT JOIN pg_collation rules ON rules.oid = a.attcollation \
         JOIN pg_type base ON base.oid = COALESCE(NULLIF(own.typbasetype, 0), own.oid), \
         GREATEST(a.atttypmod, own.typtypmod) AS size \
         WHERE a.attrelid = {this} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
    );
    let indexes = format!(
        "SELECT 'PRIMARY', a.attname, c.condeferrable::int FROM pg_constraint c \
         JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = ANY (c.conkey) \
         WHERE c.conrelid = {this} AND c.contype = 'p' ORDER BY array_position(c.conkey, a.attnum)"
    );
    [columns, indexes]
}
