//! Reads a table's columns and keys from the server's catalog.
//!
//! Both servers' catalog queries return rows of the same form, so one function builds the definition from either.

use std::fmt;

use weir_planner::Value;

use super::connection::Connection;
use super::dialect::SqlDialect;
use crate::descriptor::Checked;
use crate::format::{find_name, missing_column};
use crate::net::{Attempt, Failure};

/// The collations, MariaDB's and then MySQL's, under which strings are equal only if their bytes are. Plain
/// `utf8mb4_bin` will not do, since it ignores trailing spaces.
pub(crate) const EXACT_COLLATIONS: [&str; 2] = ["utf8mb4_nopad_bin", "utf8mb4_0900_bin"];

/// The value of `table:`, split at its first dot.
#[derive(Clone)]
pub(crate) struct TableName {
    /// The schema in PostgreSQL, or the database in MySQL. `None` stands for the connection's default.
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub(crate) fn new(value: &Value) -> Checked<TableName> {
        let text = value.text()?;
        let (schema, name) = text.split_once('.').map_or((None, text), |(schema, name)| (Some(schema), name));
        if name.is_empty() || schema == Some("") || text.contains('\0') {
            return Err(value.wrong("a table's name", r#""sales" or "shop.sales""#));
        }
        Ok(TableName { schema: schema.map(str::to_string), name: name.to_string() })
    }

    pub(crate) fn quoted(&self, dialect: SqlDialect) -> String {
        let schema = self.schema.as_ref().map(|schema| dialect.quote_name(schema) + ".");
        schema.unwrap_or_default() + dialect.quote_name(&self.name).as_str()
    }

    /// The `WHERE` condition that selects this table's rows in the views of MySQL's `information_schema`.
    pub(crate) fn mysql_condition(&self) -> String {
        let schema = self.schema.as_ref().map_or("DATABASE()".into(), |schema| SqlDialect::MySql.literal(schema));
        format!("table_schema = {schema} AND table_name = {}", SqlDialect::MySql.literal(&self.name))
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

/// A group of column types that weir reads and writes in the same way.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TypeClass {
    Bool,
    /// MySQL's `BIT`.
    Bits,
    Int,
    Float,
    Decimal,
    Text,
    Bytes,
    Json,
    Date,
    /// A date and a time with no zone: MySQL's `datetime` and PostgreSQL's `timestamp`.
    LocalDateTime,
    /// A point in time: MySQL's `timestamp` and PostgreSQL's `timestamptz`.
    Instant,
    /// Any other type, such as an enum, an array or a network address. It is read and written as text.
    Other,
}

impl TypeClass {
    fn of(type_name: &str, dialect: SqlDialect) -> TypeClass {
        match type_name {
            "bool" => TypeClass::Bool,
            "bit" if dialect == SqlDialect::MySql => TypeClass::Bits,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "int2" | "int4" | "int8" => {
                TypeClass::Int
            }
            "float" | "double" | "float4" | "float8" => TypeClass::Float,
            "decimal" | "numeric" => TypeClass::Decimal,
            "char" | "bpchar" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "citext" => {
                TypeClass::Text
            }
            "uuid" => TypeClass::Text,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "bytea" => TypeClass::Bytes,
            "json" | "jsonb" => TypeClass::Json,
            "date" => TypeClass::Date,
            "timestamp" if dialect == SqlDialect::MySql => TypeClass::Instant,
            "timestamptz" => TypeClass::Instant,
            "datetime" | "timestamp" => TypeClass::LocalDateTime,
            _ => TypeClass::Other,
        }
    }
}

/// One column of a table on the server.
#[derive(Clone)]
pub(crate) struct TableColumn {
    pub name: String,
    pub class: TypeClass,
    /// The server's name for the type, without its size. For a PostgreSQL domain, this is the name of the base type.
    pub type_name: String,
    /// The type as it was declared, such as `varchar(20)`, for messages.
    pub declared_type: String,
    /// The number of decimal places of a number, or of a time's seconds, if the type limits it.
    pub scale: Option<u8>,
    pub is_nullable: bool,
    /// Whether the server fills the column in when an insert leaves it out.
    pub has_default: bool,
    /// Whether the column holds 32-bit floats.
    pub is_single_float: bool,
    /// In MySQL, the collation of any text column. In PostgreSQL, only a nondeterministic collation, or `citext` for
    /// that type. It is empty otherwise.
    pub collation: String,
}

impl TableColumn {
    /// The length of MySQL's `binary(n)`, to which the server pads a shorter value with zeros.
    pub(crate) fn padded_length(&self) -> Option<usize> {
        self.declared_type.strip_prefix("binary(")?.strip_suffix(')')?.parse().ok()
    }

    /// Whether strings that differ, such as "a" and "A", may be equal in this column.
    pub(crate) fn compares_loosely(&self) -> bool {
        !self.collation.is_empty() && !EXACT_COLLATIONS.contains(&self.collation.as_str())
    }
}

/// A unique index other than the primary key.
pub(crate) struct UniqueIndex {
    pub name: String,
    /// The indexed columns. One of which only a prefix is indexed is listed as `column(length)`.
    pub columns: Vec<String>,
}

/// What the server's catalog says about a table.
pub(crate) struct TableDefinition {
    pub columns: Vec<TableColumn>,
    /// The names of the primary key's columns, in order. It is empty if the table has no primary key.
    pub primary_key: Vec<String>,
    /// Whether the primary key is `DEFERRABLE`, which only PostgreSQL allows.
    pub is_key_deferrable: bool,
    /// These are read only from MySQL, whose upsert fires on a conflict in any unique index.
    pub unique_indexes: Vec<UniqueIndex>,
}

impl TableDefinition {
    /// Reads the definition of the table `name`. Returns `None` if there is no such table.
    pub(crate) fn describe(
        connection: &mut dyn Connection,
        dialect: SqlDialect,
        name: &TableName,
    ) -> Attempt<Option<TableDefinition>> {
        let CatalogQueries { columns, indexes } = match dialect {
            SqlDialect::MySql => mysql_queries(name),
            SqlDialect::Postgres => postgres_queries(name),
        };
        let mut table = TableDefinition {
            columns: Vec::new(),
            primary_key: Vec::new(),
            is_key_deferrable: false,
            unique_indexes: Vec::new(),
        };

        for row in connection.query_all(&columns)? {
            let [name, type_name, declared_type, places, is_nullable, has_default, collation] =
                expect_columns::<7>(row)?;
            table.columns.push(TableColumn {
                name,
                class: TypeClass::of(&type_name, dialect),
                declared_type,
                scale: places.parse().ok(),
                is_nullable: is_nullable == "1",
                has_default: has_default == "1",
                is_single_float: matches!(type_name.as_str(), "float" | "float4"),
                type_name,
                collation,
            });
        }

        for row in connection.query_all(&indexes)? {
            let [index, column, is_deferrable] = expect_columns::<3>(row)?;
            table.is_key_deferrable |= is_deferrable == "1";
            match table.unique_indexes.last_mut() {
                _ if index == "PRIMARY" => table.primary_key.push(column),
                Some(last) if last.name == index => last.columns.push(column),
                _ => table.unique_indexes.push(UniqueIndex { name: index, columns: vec![column] }),
            }
        }
        Ok((!table.columns.is_empty()).then_some(table))
    }

    /// Finds a column by the same rule as in a file's header: by its exact name, or else ignoring case.
    pub(crate) fn column(&self, wanted: &str) -> Attempt<&TableColumn> {
        let names: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
        find_name(wanted, names.iter().copied()).map(|index| &self.columns[index]).ok_or_else(|| {
            let unreadable = missing_column(wanted, &names);
            Failure::permanent(format!("the table {}", unreadable.problem), unreadable.hint)
        })
    }
}

fn expect_columns<const N: usize>(row: Vec<String>) -> Attempt<[String; N]> {
    row.try_into()
        .map_err(|_| Failure::permanent("the table's description cannot be read", "check what server this is"))
}

/// The two queries that describe a table. Their flags are 1 or 0.
struct CatalogQueries {
    /// Returns, for each column: name, type name, declared type, scale, is nullable, has a default, collation.
    columns: String,
    /// Returns, for each column of a unique index, in order: index name (or `PRIMARY`), column name, is deferrable.
    indexes: String,
}

fn mysql_queries(name: &TableName) -> CatalogQueries {
    let this_table = name.mysql_condition();
    let columns = format!(
        "SELECT column_name, data_type, column_type, COALESCE(numeric_scale, datetime_precision), \
         is_nullable = 'YES', column_default IS NOT NULL OR extra <> '', collation_name \
         FROM information_schema.columns WHERE {this_table} ORDER BY ordinal_position"
    );
    // An index on a prefix of a column does not count as one on the column, so the length is added to the name.
    let indexes = format!(
        "SELECT index_name, CONCAT(column_name, COALESCE(CONCAT('(', sub_part, ')'), '')), 0 \
         FROM information_schema.statistics WHERE {this_table} AND non_unique = 0 ORDER BY index_name, seq_in_index"
    );
    CatalogQueries { columns, indexes }
}

fn postgres_queries(name: &TableName) -> CatalogQueries {
    let this_table = format!("to_regclass({})", SqlDialect::Postgres.literal(&name.quoted(SqlDialect::Postgres)));
    // A domain counts as its base type. The collation's row is read as JSON, since older servers lack the column
    // `collisdeterministic`.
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
         WHERE a.attrelid = {this_table} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
    );
    let indexes = format!(
        "SELECT 'PRIMARY', a.attname, c.condeferrable::int FROM pg_constraint c \
         JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = ANY (c.conkey) \
         WHERE c.conrelid = {this_table} AND c.contype = 'p' ORDER BY array_position(c.conkey, a.attnum)"
    );
    CatalogQueries { columns, indexes }
}
