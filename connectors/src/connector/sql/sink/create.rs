//! Creates the table that a stream needs, if it does not exist.
//!
//! In a table that weir creates, text keys are equal only if their bytes are, as they are in the stream.

use weir_planner::{Column, Type};

use crate::connector::sql::connection::{Connection, RIGHTS_HINT};
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::table::{EXACT_COLLATIONS, TableDefinition, TableName};
use crate::net::{Attempt, Failure};

/// InnoDB's limit on the length of an index key. A character of `utf8mb4` counts as four bytes.
const MAX_KEY_BYTES: usize = 3072;
/// No key column other than text or bytes takes more bytes than this.
const MAX_FIXED_COLUMN_BYTES: usize = 20;

/// The columns and the primary key that a table needs in order to hold a stream.
pub(crate) struct RequiredTable {
    pub columns: Vec<Column>,
    /// The indexes of the key's columns. It is empty if rows are only inserted.
    pub key: Vec<usize>,
}

impl RequiredTable {
    /// A stream of one row has a key of no columns, which SQL cannot express. Such a stream gets a last column `_row`
    /// as its key, which is always 1.
    pub(crate) fn new(columns: &[Column], key: Option<&[usize]>) -> RequiredTable {
        let mut required = RequiredTable { columns: columns.to_vec(), key: key.unwrap_or_default().to_vec() };
        if key.is_some_and(<[usize]>::is_empty) {
            required.key.push(columns.len());
            required.columns.push(Column::new("_row", Type::Int));
        }
        required
    }
}

/// Returns the table's definition, after creating the table if need be. It looks before it creates, so that a user who
/// may not create tables can still write to one.
pub(crate) fn if_missing(
    connection: &mut dyn Connection,
    dialect: SqlDialect,
    name: &TableName,
    required: &RequiredTable,
) -> Attempt<TableDefinition> {
    if let Some(table) = TableDefinition::describe(connection, dialect, name)? {
        return Ok(table);
    }
    let key_text_type = match dialect {
        SqlDialect::MySql => mysql_key_text_type(connection, required)?,
        SqlDialect::Postgres => "text".into(),
    };
    let created = connection.execute(&create_statement(dialect, name, required, &key_text_type));
    // A failure does not matter if another run has just created it.
    match (TableDefinition::describe(connection, dialect, name)?, created.map_err(Failure::from)) {
        (Some(table), _) => Ok(table),
        (None, Err(Failure::Permanent { why, hint })) => {
            Err(Failure::permanent(format!("cannot create the table `{name}`: {why}"), hint))
        }
        (None, Err(failure)) => Err(failure),
        (None, Ok(())) => Err(Failure::permanent(format!("the new table `{name}` cannot be seen"), RIGHTS_HINT)),
    }
}

/// The `CREATE TABLE` statement. `key_text_type` is the type for the key's text columns.
fn create_statement(dialect: SqlDialect, name: &TableName, required: &RequiredTable, key_text_type: &str) -> String {
    let define = |(index, column): (usize, &Column)| {
        let is_key = required.key.contains(&index);
        let ty = if is_key && is_text(&column.ty) {
            key_text_type.to_string()
        } else if is_key && column.ty.is_bytes() && dialect == SqlDialect::MySql {
            format!("varbinary({})", mysql_key_column_bytes(required))
        } else {
            type_for(&column.ty, dialect)
        };
        format!("{} {ty}", dialect.quote_name(&column.name))
    };
    let mut definitions: Vec<String> = required.columns.iter().enumerate().map(define).collect();
    let key: Vec<String> = required.key.iter().map(|index| required.columns[*index].name.clone()).collect();
    if !key.is_empty() {
        definitions.push(format!("PRIMARY KEY ({})", dialect.quote_names(&key)));
    }
    let storage = if dialect == SqlDialect::MySql { " ENGINE = InnoDB CHARACTER SET utf8mb4" } else { "" };
    format!("CREATE TABLE {} ({}){storage}", name.quoted(dialect), definitions.join(", "))
}

/// The `ALTER TABLE` statement that gives a table the `added` columns, none of which is in its key.
pub(crate) fn statement_to_add(dialect: SqlDialect, name: &TableName, added: &[Column]) -> String {
    let add =
        |column: &Column| format!("ADD COLUMN {} {}", dialect.quote_name(&column.name), type_for(&column.ty, dialect));
    format!("ALTER TABLE {} {};", name.quoted(dialect), added.iter().map(add).collect::<Vec<_>>().join(", "))
}

/// Whether a key column of this type is stored as text.
fn is_text(ty: &Type) -> bool {
    matches!(ty, Type::String | Type::Null) || (ty.is_nested() && !ty.is_bytes())
}

/// The column type that weir creates for values of `ty`.
pub(crate) fn type_for(ty: &Type, dialect: SqlDialect) -> String {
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
        Type::Record(_) if ty.is_bytes() => ("longblob", "bytea"),
        Type::Record(_) | Type::List(_) => ("json", "jsonb"),
    };
    String::from(if dialect == SqlDialect::MySql { mysql } else { postgres })
}

/// The length of each of the key's text and binary columns, which share the bytes that an index key may have.
fn mysql_key_column_bytes(required: &RequiredTable) -> usize {
    let types = required.key.iter().map(|index| &required.columns[*index].ty);
    let sharing = types.filter(|ty| is_text(ty) || ty.is_bytes()).count();
    MAX_KEY_BYTES.saturating_sub((required.key.len() - sharing) * MAX_FIXED_COLUMN_BYTES) / sharing.max(1)
}

/// Chooses the type of the key's text columns. A server with no exact collation gets `varbinary`.
fn mysql_key_text_type(connection: &mut dyn Connection, required: &RequiredTable) -> Attempt<String> {
    let bytes = mysql_key_column_bytes(required);
    let collation = connection.query_value(&format!(
        "SELECT collation_name FROM information_schema.collations WHERE collation_name IN ('{}') \
         ORDER BY collation_name DESC",
        EXACT_COLLATIONS.join("', '")
    ))?;
    Ok(match collation {
        Some(collation) => format!("varchar({}) COLLATE {}", bytes / 4, SqlDialect::MySql.quote_name(&collation)),
        None => format!("varbinary({bytes})"),
    })
}
