//! Checks that a table can hold a stream, before any row is written.
//!
//! A mismatch that would lose rows or digits is an error with a hint. One that matters only for some values, such as a
//! case-insensitive key, is a warning.

use weir_planner::{Column, Type};

use super::changes::ChangeHeader;
use super::create::{RequiredTable, statement_to_add, type_for};
use crate::connector::sql::connection::Connection;
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::table::{EXACT_COLLATIONS, TableColumn, TableDefinition, TableName, TypeClass, UniqueIndex};
use crate::net::{Attempt, Failure, Retrier};

/// Checks that the table `name` has all of the stream's columns. The hint has the statement that adds those it lacks.
pub(crate) fn check_columns(
    table: &TableDefinition,
    name: &TableName,
    required: &RequiredTable,
    dialect: SqlDialect,
) -> Attempt<()> {
    let missing: Vec<Column> =
        required.columns.iter().filter(|column| table.column(&column.name).is_err()).cloned().collect();
    // `ALTER TABLE` would not make the column a part of the table's key.
    if required.key.iter().any(|index| missing.contains(&required.columns[*index])) {
        return Ok(());
    }
    match missing.first().map(|column| table.column(&column.name)) {
        Some(Err(Failure::Permanent { why, hint })) => Err(Failure::permanent(
            why,
            format!("{hint}; to add what is missing, run: {}", statement_to_add(dialect, name, &missing)),
        )),
        _ => Ok(()),
    }
}

/// Checks the table's types and keys against the stream. Returns the table's names for the stream's columns and key.
pub(crate) fn check_table(
    table: &TableDefinition,
    required: &RequiredTable,
    dialect: SqlDialect,
    retrier: &Retrier,
) -> Attempt<ChangeHeader> {
    let found = required.columns.iter().map(|column| table.column(&column.name)).collect::<Attempt<Vec<_>>>()?;
    for (stream_column, table_column) in required.columns.iter().zip(&found) {
        if !can_hold(table_column, &stream_column.ty, dialect) {
            return Err(Failure::permanent(
                format!(
                    "the column `{}` is {}, which cannot hold the stream's {}",
                    table_column.name, table_column.declared_type, stream_column.ty
                ),
                format!("change it to {}, or `cast` the value in the flow", type_for(&stream_column.ty, dialect)),
            ));
        }
    }

    let header = ChangeHeader {
        columns: found.iter().map(|column| column.name.clone()).collect(),
        key: required.key.iter().map(|index| found[*index].name.clone()).collect(),
    };
    check_header(table, &header)?;

    for (index, (stream_column, table_column)) in required.columns.iter().zip(&found).enumerate() {
        let TableColumn { name, declared_type, collation, .. } = table_column;
        if stream_column.ty == Type::Timestamp && table_column.scale.is_some_and(|places| places < 6) {
            retrier.warn(&format!("the column `{name}` is {declared_type}, so the server drops digits of a second"));
        }
        if !required.key.contains(&index) {
            continue;
        }
        if table_column.is_single_float {
            retrier.warn(&format!(
                "the key `{name}` is {declared_type}, so numbers with the same first 7 digits may share a row"
            ));
        }
        if let Some(alike) = merged_by_type(table_column).filter(|_| stream_column.ty == Type::String) {
            retrier.warn(&format!("the key `{name}` is {declared_type}, so {alike} may share a row"));
        }
        if dialect == SqlDialect::MySql && table_column.compares_loosely() && !collation.ends_with("nopad_bin") {
            retrier.warn(&format!(
                "the key `{name}` has the collation {collation}, so \"a\", \"A\" and \"a \" may share a row; \
                 {} (MariaDB) and {} (MySQL) keep them apart",
                EXACT_COLLATIONS[0], EXACT_COLLATIONS[1]
            ));
        }
    }
    Ok(header)
}

/// Describes the strings that the column's type stores as one value, whatever its collation is.
fn merged_by_type(column: &TableColumn) -> Option<&'static str> {
    match column.type_name.as_str() {
        "uuid" => Some("spellings of a UUID that differ in case or dashes"),
        "bpchar" => Some(r#""a" and "a ""#),
        "inet" | "inet6" | "cidr" | "macaddr" | "macaddr8" => Some("two spellings of an address"),
        _ => None,
    }
}

/// Checks the header of output that an earlier version of the flow left in the checkpoint. Returns the header with the
/// table's names for its columns.
pub(crate) fn check_stored_header(table: &TableDefinition, header: &ChangeHeader) -> Attempt<ChangeHeader> {
    let renamed = |names: &[String]| -> Attempt<Vec<String>> {
        names.iter().map(|name| table.column(name).map(|column| column.name.clone())).collect()
    };
    let check = || -> Attempt<ChangeHeader> {
        let header = ChangeHeader { columns: renamed(&header.columns)?, key: renamed(&header.key)? };
        check_header(table, &header)?;
        Ok(header)
    };
    check().map_err(|failure| match failure {
        Failure::Permanent { why, .. } => Failure::permanent(
            format!("output that waits in the checkpoint was made for other columns or another key: {why}"),
            "put the table and the flow back as they were until that output is written, then change them",
        ),
        failure => failure,
    })
}

/// Checks the key, and that every column which needs a value gets one.
fn check_header(table: &TableDefinition, header: &ChangeHeader) -> Attempt<()> {
    if !header.key.is_empty() {
        check_key(table, header)?;
    }
    let is_unfilled =
        |column: &&TableColumn| !column.is_nullable && !column.has_default && !header.columns.contains(&column.name);
    match table.columns.iter().find(is_unfilled) {
        Some(column) => Err(Failure::permanent(
            format!("the column `{}` needs a value, and the stream has none for it", column.name),
            "add it with `derive`, or give it a default in the table",
        )),
        None => Ok(()),
    }
}

/// Whether the column can hold values of `ty`. A value that is too large is left for the server to refuse. But the
/// server rounds silently, so a decimal column with too small a scale is refused here.
fn can_hold(column: &TableColumn, ty: &Type, dialect: SqlDialect) -> bool {
    let keeps_scale = |scale: u8| column.scale.is_none_or(|places| places >= scale);
    match (ty, column.class) {
        (_, class) if ty.is_bytes() => class == TypeClass::Bytes,
        (Type::Null, _)
        | (Type::Bool, TypeClass::Bool | TypeClass::Bits | TypeClass::Int)
        | (Type::Int | Type::Decimal(_, 0), TypeClass::Int)
        | (Type::Int, TypeClass::Decimal)
        | (Type::Int | Type::Float | Type::Decimal(..) | Type::Duration, TypeClass::Float)
        | (Type::String, TypeClass::Text | TypeClass::Json | TypeClass::Other)
        | (Type::Date, TypeClass::Date)
        | (Type::Date | Type::Timestamp, TypeClass::LocalDateTime | TypeClass::Instant)
        | (Type::Record(_) | Type::List(_), TypeClass::Json | TypeClass::Text) => true,
        (Type::Decimal(_, scale), TypeClass::Decimal) => keeps_scale(*scale),
        (Type::Duration, TypeClass::Decimal) => keeps_scale(6),
        (Type::Float, TypeClass::Decimal) => column.scale.is_none(),
        // PostgreSQL would read backslashes in the text as escapes.
        (Type::String | Type::Record(_) | Type::List(_), TypeClass::Bytes) => dialect == SqlDialect::MySql,
        _ => false,
    }
}

/// Checks that an upsert replaces exactly the row with the same key in the stream.
fn check_key(table: &TableDefinition, header: &ChangeHeader) -> Attempt<()> {
    let stream_key = header.key.join(", ");
    let table_key = table.primary_key.join(", ");
    let covers_key = |index: &[String]| header.key.iter().all(|name| index.contains(name));
    if table.primary_key.is_empty() {
        return Err(Failure::permanent(
            format!("the table has no primary key, and the stream's key is ({stream_key})"),
            format!("add PRIMARY KEY ({stream_key}) to the table"),
        ));
    }
    if !covers_key(&table.primary_key) || table.primary_key.len() != header.key.len() {
        return Err(Failure::permanent(
            format!("the table's primary key is ({table_key}), but the stream's key is ({stream_key})"),
            "change the primary key, or name its columns with `key: […]`",
        ));
    }
    if table.is_key_deferrable {
        return Err(Failure::permanent(
            "the table's primary key is deferrable, and PostgreSQL cannot upsert by such a key",
            "make the primary key again without DEFERRABLE",
        ));
    }

    // MySQL's upsert cannot be told which index to go by. An index on a prefix is listed as `column(length)`.
    let is_written = |part: &String| {
        header.columns.iter().any(|name| part == name || part.rsplit_once('(').is_some_and(|(whole, _)| whole == name))
    };
    match table
        .unique_indexes
        .iter()
        .find(|unique| !covers_key(&unique.columns) && unique.columns.iter().any(is_written))
    {
        Some(UniqueIndex { name: index, columns }) => Err(Failure::permanent(
            format!("the unique index `{index}` on ({}) would let one key overwrite another's row", columns.join(", ")),
            "make it an index that is not unique",
        )),
        None => Ok(()),
    }
}

/// Checks that a MySQL table's storage engine has transactions.
pub(crate) fn check_engine(connection: &mut dyn Connection, dialect: SqlDialect, name: &TableName) -> Attempt<()> {
    if dialect == SqlDialect::Postgres {
        return Ok(());
    }
    let query = format!(
        "SELECT engine FROM information_schema.tables WHERE {} \
         AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')",
        name.mysql_condition()
    );
    match connection.query_value(&query)? {
        Some(engine) => Err(Failure::permanent(
            format!("its engine, {engine}, has no transactions"),
            format!("run: ALTER TABLE {} ENGINE = InnoDB", name.quoted(dialect)),
        )),
        None => Ok(()),
    }
}
