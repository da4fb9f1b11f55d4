//! Creates the table that a stream needs, with keys that are equal only if their bytes are.

use weir_planner::{Column, Type};

use crate::connector::sql::connection::{Connection, RIGHTS_HINT};
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::table::{EXACT_COLLATIONS, Table, TableName};
use crate::net::{Attempt, Failure};

/// InnoDB's limit. A character counts as four, and no other type takes more than `FIXED_KEY_BYTES`.
const KEY_BYTES: usize = 3072;
const FIXED_KEY_BYTES: usize = 20;

pub struct Layout {
    pub columns: Vec<Column>,
    /// Empty if rows are only added.
    pub key: Vec<usize>,
}

impl Layout {
    /// A stream of one row has a key of no columns, which SQL cannot say. It gets a last column that is always 1.
    pub fn new(columns: &[Column], key: Option<&[usize]>) -> Layout {
        let mut layout = Layout { columns: columns.to_vec(), key: key.unwrap_or_default().to_vec() };
        if key.is_some_and(<[usize]>::is_empty) {
            layout.key.push(columns.len());
            layout.columns.push(Column::new("_row", Type::Int));
        }
        layout
    }
}

/// Looks first, so that a user who may not create tables can still write to one.
pub fn if_missing(
    connection: &mut dyn Connection,
    dialect: Dialect,
    name: &TableName,
    layout: &Layout,
) -> Attempt<Table> {
    if let Some(table) = Table::describe(connection, dialect, name)? {
        return Ok(table);
    }
    let key_text = match dialect {
        Dialect::MySql => mysql_key_text(connection, layout)?,
        Dialect::Postgres => "text".into(),
    };
    let created = connection.execute(&statement(dialect, name, layout, &key_text));
    // A failure does not matter if another run has just created it.
    match (Table::describe(connection, dialect, name)?, created.map_err(Failure::from)) {
        (Some(table), _) => Ok(table),
        (None, Err(Failure::Lasting { why, hint })) => {
            Err(Failure::lasting(format!("cannot create the table `{name}`: {why}"), hint))
        }
        (None, Err(failure)) => Err(failure),
        (None, Ok(())) => Err(Failure::lasting(format!("the new table `{name}` cannot be seen"), RIGHTS_HINT)),
    }
}

fn statement(dialect: Dialect, name: &TableName, layout: &Layout, key_text: &str) -> String {
    let define = |(place, column): (usize, &Column)| {
        let is_key_text = layout.key.contains(&place) && is_text(&column.ty);
        let ty = if is_key_text { key_text.to_string() } else { type_for(&column.ty, dialect) };
        format!("{} {ty}", dialect.name(&column.name))
    };
    let mut parts: Vec<String> = layout.columns.iter().enumerate().map(define).collect();
    let key: Vec<String> = layout.key.iter().map(|place| layout.columns[*place].name.clone()).collect();
    if !key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", dialect.names(&key)));
    }
    let storage = if dialect == Dialect::MySql { " ENGINE = InnoDB CHARACTER SET utf8mb4" } else { "" };
    format!("CREATE TABLE {} ({}){storage}", name.quoted(dialect), parts.join(", "))
}

fn is_text(ty: &Type) -> bool {
    matches!(ty, Type::String | Type::Null) || ty.is_nested()
}

pub fn type_for(ty: &Type, dialect: Dialect) -> String {
    let (mysql, postgres) = match ty {
        Type::Decimal(precision, scale) => return format!("decimal({precision}, {scale})"),
        Type::Duration => ("decimal(19, 6)", "decimal(19, 6)"),
        Type::Bool => ("boolean", "boolean"),
        Type::Int => ("bigint", "bigint"),
        Type::Float => ("double", "double precision"),
        Type::String | Type::Null => ("longtext", "text"),
        Type::Date => ("date", "date"),
        // MySQL's `timestamp` ends in 2038.
        Type::Timestamp => ("datetime(6)", "timestamptz"),
        Type::Record(_) | Type::List(_) => ("json", "jsonb"),
    };
    String::from(if dialect == Dialect::MySql { mysql } else { postgres })
}

/// The key's text columns share the room that an index has.
fn mysql_key_text(connection: &mut dyn Connection, layout: &Layout) -> Attempt<String> {
    let texts = layout.key.iter().filter(|place| is_text(&layout.columns[**place].ty)).count();
    let bytes = KEY_BYTES.saturating_sub((layout.key.len() - texts) * FIXED_KEY_BYTES) / texts.max(1);
    let collation = connection.value(&format!(
        "SELECT collation_name FROM information_schema.collations WHERE collation_name IN ('{}') \
         ORDER BY collation_name DESC",
        EXACT_COLLATIONS.join("', '")
    ))?;
    Ok(match collation {
        Some(collation) => format!("varchar({}) COLLATE {}", bytes / 4, Dialect::MySql.name(&collation)),
        None => format!("varbinary({bytes})"),
    })
}
