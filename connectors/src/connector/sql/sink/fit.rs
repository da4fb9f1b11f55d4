//! Checks at the start that a table can hold a stream, and explains it if not.

use weir_planner::Type;

use super::changes::Shape;
use super::create::{Layout, type_for};
use crate::connector::sql::connection::Connection;
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::table::{Class, EXACT_COLLATIONS, Table, TableColumn, TableName};
use crate::net::{Attempt, Failure, Link};

/// Gives the stream's columns under the table's names for them.
pub fn check(table: &Table, layout: &Layout, dialect: Dialect, link: &Link) -> Attempt<Shape> {
    let found = layout.columns.iter().map(|column| table.column(&column.name)).collect::<Attempt<Vec<_>>>()?;
    for (ours, theirs) in layout.columns.iter().zip(&found) {
        if !holds(theirs, &ours.ty, dialect) {
            return Err(Failure::lasting(
                format!(
                    "the column `{}` is {}, which cannot hold the stream's {}",
                    theirs.name, theirs.spelling, ours.ty
                ),
                format!("change it to {}, or `cast` the value in the flow", type_for(&ours.ty, dialect)),
            ));
        }
    }
    let shape = Shape {
        columns: found.iter().map(|column| column.name.clone()).collect(),
        key: layout.key.iter().map(|place| found[*place].name.clone()).collect(),
    };
    check_shape(table, &shape)?;
    for (place, (ours, theirs)) in layout.columns.iter().zip(&found).enumerate() {
        let TableColumn { name, spelling, collation, .. } = theirs;
        if ours.ty == Type::Timestamp && theirs.places.is_some_and(|places| places < 6) {
            link.warn(&format!("the column `{name}` is {spelling}, so the server drops digits of a second"));
        }
        if !layout.key.contains(&place) {
            continue;
        }
        if theirs.is_single_float {
            link.warn(&format!(
                "the key `{name}` is {spelling}, so numbers with the same first 7 digits may share a row"
            ));
        }
        if let Some(alike) = merged_by_type(theirs).filter(|_| ours.ty == Type::String) {
            link.warn(&format!("the key `{name}` is {spelling}, so {alike} may share a row"));
        }
        if dialect == Dialect::MySql && theirs.merges_spellings() && !collation.ends_with("nopad_bin") {
            link.warn(&format!(
                "the key `{name}` has the collation {collation}, so \"a\", \"A\" and \"a \" may share a row; \
                 {} (MariaDB) and {} (MySQL) keep them apart",
                EXACT_COLLATIONS[0], EXACT_COLLATIONS[1]
            ));
        }
    }
    Ok(shape)
}

/// The strings that the column's type stores as the same value, whatever its collation is.
fn merged_by_type(column: &TableColumn) -> Option<&'static str> {
    match column.type_name.as_str() {
        "uuid" => Some("spellings of a UUID that differ in case or dashes"),
        "bpchar" => Some(r#""a" and "a ""#),
        "inet" | "inet6" | "cidr" | "macaddr" | "macaddr8" => Some("two spellings of an address"),
        _ => None,
    }
}

/// Checks the shape of output that an earlier flow left in the checkpoint, and gives it with the table's names.
pub fn check_waiting(table: &Table, shape: &Shape) -> Attempt<Shape> {
    let renamed = |names: &[String]| -> Attempt<Vec<String>> {
        names.iter().map(|name| table.column(name).map(|column| column.name.clone())).collect()
    };
    let check = || -> Attempt<Shape> {
        let shape = Shape { columns: renamed(&shape.columns)?, key: renamed(&shape.key)? };
        check_shape(table, &shape)?;
        Ok(shape)
    };
    check().map_err(|failure| match failure {
        Failure::Lasting { why, .. } => Failure::lasting(
            format!("output that waits in the checkpoint was made for other columns or another key: {why}"),
            "put the table and the flow back as they were until that output is written, then change them",
        ),
        failure => failure,
    })
}

fn check_shape(table: &Table, shape: &Shape) -> Attempt<()> {
    if !shape.key.is_empty() {
        check_key(table, shape)?;
    }
    let is_unfilled =
        |column: &&TableColumn| !column.is_nullable && !column.has_default && !shape.columns.contains(&column.name);
    match table.columns.iter().find(is_unfilled) {
        Some(column) => Err(Failure::lasting(
            format!("the column `{}` needs a value, and the stream has none for it", column.name),
            "add it with `derive`, or give it a default in the table",
        )),
        None => Ok(()),
    }
}

/// A value that is too large for its column is for the server to reject. One that it would round is refused here.
fn holds(column: &TableColumn, ty: &Type, dialect: Dialect) -> bool {
    let keeps = |scale: u8| column.places.is_none_or(|places| places >= scale);
    match (ty, column.class) {
        (Type::Null, _)
        | (Type::Bool, Class::Bool | Class::Bits | Class::Int)
        | (Type::Int | Type::Decimal(_, 0), Class::Int)
        | (Type::Int, Class::Decimal)
        | (Type::Int | Type::Float | Type::Decimal(..) | Type::Duration, Class::Float)
        | (Type::String, Class::Text | Class::Json | Class::Other)
        | (Type::Date, Class::Date)
        | (Type::Date | Type::Timestamp, Class::WallClock | Class::Instant)
        | (Type::Record(_) | Type::List(_), Class::Json | Class::Text) => true,
        (Type::Decimal(_, scale), Class::Decimal) => keeps(*scale),
        (Type::Duration, Class::Decimal) => keeps(6),
        (Type::Float, Class::Decimal) => column.places.is_none(),
        // PostgreSQL would read backslashes in the text as escapes.
        (Type::String | Type::Record(_) | Type::List(_), Class::Bytes) => dialect == Dialect::MySql,
        _ => false,
    }
}

fn check_key(table: &Table, shape: &Shape) -> Attempt<()> {
    let (ours, theirs) = (shape.key.join(", "), table.primary_key.join(", "));
    let covers_key = |index: &[String]| shape.key.iter().all(|name| index.contains(name));
    if table.primary_key.is_empty() {
        return Err(Failure::lasting(
            format!("the table has no primary key, and the stream's key is ({ours})"),
            format!("add PRIMARY KEY ({ours}) to the table"),
        ));
    }
    if !covers_key(&table.primary_key) || table.primary_key.len() != shape.key.len() {
        return Err(Failure::lasting(
            format!("the table's primary key is ({theirs}), but the stream's key is ({ours})"),
            "change the primary key, or name its columns with `key: […]`",
        ));
    }
    if table.is_key_deferrable {
        return Err(Failure::lasting(
            "the table's primary key is deferrable, and PostgreSQL cannot upsert by such a key",
            "make the primary key again without DEFERRABLE",
        ));
    }
    // MySQL's upsert cannot be told which index to go by. An index on a prefix is listed as `column(length)`.
    let is_written = |part: &String| {
        shape.columns.iter().any(|name| part == name || part.rsplit_once('(').is_some_and(|(whole, _)| whole == name))
    };
    match table.unique.iter().find(|(_, columns)| !covers_key(columns) && columns.iter().any(is_written)) {
        Some((index, columns)) => Err(Failure::lasting(
            format!("the unique index `{index}` on ({}) would let one key overwrite another's row", columns.join(", ")),
            "make it an index that is not unique",
        )),
        None => Ok(()),
    }
}

pub fn check_engine(connection: &mut dyn Connection, dialect: Dialect, name: &TableName) -> Attempt<()> {
    if dialect == Dialect::Postgres {
        return Ok(());
    }
    let query = format!(
        "SELECT engine FROM information_schema.tables WHERE {} \
         AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')",
        name.mysql_condition()
    );
    match connection.value(&query)? {
        Some(engine) => Err(Failure::lasting(
            format!("its engine, {engine}, has no transactions"),
            format!("run: ALTER TABLE {} ENGINE = InnoDB", name.quoted(dialect)),
        )),
        None => Ok(()),
    }
}
