//! Builds the `SELECT` that reads a table from a position on.
//!
//! A result row has the schema's columns, then the primary key, then the cursor. From MySQL it then has each `FLOAT`
//! among them once more, as a `DOUBLE`. Rows are ordered by the cursor and then by the primary key.

use weir_exec::column::write_json_string;
use weir_planner::{Field, Source, Type};

use super::floats;
use super::postgres_text::may_need_rewriting;
use super::progress::{ResumeStrategy, ScanPosition, SelectedColumn};
use crate::connector::sql::connection::{Connection, TextValue};
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::endpoint::SqlEndpoint;
use crate::connector::sql::table::{TableColumn, TableDefinition, TypeClass};
use crate::net::{Attempt, Failure, Retrier};

/// A selected column that the flow uses, and how to write its values as JSON.
pub(crate) struct UsedColumn {
    /// The column's index in a result row.
    pub index: usize,
    /// The column's name as a JSON string, followed by a colon.
    pub json_key: Vec<u8>,
    /// Whether the flow declares it as a record, a list or a map.
    pub is_nested: bool,
    /// Whether it is binary, and so is selected in hexadecimal, and the flow declares it as `bytes`.
    pub is_hex_of_bytes: bool,
    /// Whether its type on the server is a point in time, and so is printed in UTC.
    pub is_instant: bool,
    /// The type that the flow declares, if that has dates, timestamps or bytes and the server is PostgreSQL.
    pub postgres_type: Option<Type>,
}

impl UsedColumn {
    /// Describes the table's `column`, which the flow declares as `field`.
    pub(crate) fn new(index: usize, field: &Field, column: &TableColumn, dialect: SqlDialect) -> UsedColumn {
        let mut json_key = Vec::new();
        write_json_string(&field.name, &mut json_key);
        json_key.push(b':');
        UsedColumn {
            index,
            json_key,
            is_nested: SelectedColumn::of(field).is_nested,
            is_hex_of_bytes: column.class == TypeClass::Bytes && field.ty.is_bytes(),
            is_instant: column.class == TypeClass::Instant,
            postgres_type: (dialect == SqlDialect::Postgres && may_need_rewriting(&field.ty)).then(|| field.ty.clone()),
        }
    }
}

/// A source's `SELECT`, and where each value is in its result rows.
pub(crate) struct ScanQuery {
    dialect: SqlDialect,
    pub strategy: ResumeStrategy,
    pub used_columns: Vec<UsedColumn>,
    /// The list of selected values.
    selected: String,
    /// The `FROM` clause.
    from: String,
    /// The `ORDER BY` clause, which is empty if there is neither a cursor nor a primary key.
    order_by: String,
    /// The indexes of the primary key's values in a result row.
    key: std::ops::Range<usize>,
    /// The columns by which a query resumes: the cursor, the primary key or none. They end a row, but for the doubles.
    resume_columns: Vec<TableColumn>,
    /// The indexes of the `FLOAT` values that are selected again as doubles, at the very end of a row.
    float_indexes: Vec<usize>,
}

impl ScanQuery {
    /// Reads the table's definition, checks that it has the source's columns, and chooses how to resume.
    pub(crate) fn new(
        connection: &mut dyn Connection,
        endpoint: &SqlEndpoint,
        source: &Source,
        cursor: Option<&str>,
        retrier: &Retrier,
    ) -> Attempt<ScanQuery> {
        let dialect = endpoint.dialect;
        let from = format!("FROM {} t", endpoint.table.quoted(dialect));
        let table = TableDefinition::describe(connection, dialect, &endpoint.table)?.ok_or_else(|| {
            Failure::permanent("the table does not exist", "check `table:`, the URL's database, and the user's rights")
        })?;

        let mut selected = Vec::new();
        let mut used_columns = Vec::new();
        let mut columns = Vec::new();
        for (index, field) in source.fields.iter().enumerate() {
            let column = table.column(&field.name)?;
            let is_nested = SelectedColumn::of(field).is_nested;
            selected.push(select_expression(column, is_nested, dialect));
            columns.push(column);
            if source.used[index] {
                used_columns.push(UsedColumn::new(index, field, column, dialect));
            }
        }

        // A primary key on a prefix of a column is listed as `column(length)`. No column has that name, so it counts as
        // no key.
        let key: Option<Vec<_>> = table.primary_key.iter().map(|name| table.column(name).ok().cloned()).collect();
        let key: Vec<TableColumn> = key.unwrap_or_default();
        let cursor = cursor.map(|name| cursor_column(&table, name)).transpose()?;
        if let Some(cursor) = cursor.filter(|cursor| cursor.is_nullable) {
            let query = format!("SELECT 1 {from} WHERE {} IS NULL LIMIT 1", qualified(cursor, dialect));
            if connection.query_value(&query)?.is_some() {
                retrier
                    .warn(&format!("some rows have a null `{}`, and are not read until it has a value", cursor.name));
            }
        }
        selected.extend(key.iter().chain(cursor).map(|column| select_expression(column, false, dialect)));

        let mut float_indexes = Vec::new();
        for (index, column) in columns.into_iter().chain(&key).enumerate() {
            if dialect == SqlDialect::MySql && column.is_single_float {
                float_indexes.push(index);
                selected.push(format!("{} + 0e0", qualified(column, dialect)));
            }
        }

        let sorted: Vec<_> = cursor.into_iter().chain(&key).map(|column| qualified(column, dialect)).collect();
        let is_comparable = |column: &TableColumn| {
            has_exact_order(column) || matches!(column.class, TypeClass::Text | TypeClass::Bytes)
        };
        let (strategy, resume_columns) = match cursor {
            Some(cursor) => (ResumeStrategy::Cursor, vec![cursor.clone()]),
            None if !key.is_empty() && key.iter().all(is_comparable) => (ResumeStrategy::PrimaryKey, key.clone()),
            None => (ResumeStrategy::RowCount, Vec::new()),
        };
        Ok(ScanQuery {
            dialect,
            strategy,
            used_columns,
            selected: selected.join(", "),
            from,
            order_by: if sorted.is_empty() { String::new() } else { format!(" ORDER BY {}", sorted.join(", ")) },
            key: source.fields.len()..source.fields.len() + key.len(),
            resume_columns,
            float_indexes,
        })
    }

    /// Describes the resume strategy in words. The text is stored in positions and compared, so it must not change.
    pub(crate) fn strategy_description(&self) -> String {
        let names = self.resume_columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");
        match self.strategy {
            ResumeStrategy::Cursor => format!("the cursor `{names}`"),
            ResumeStrategy::PrimaryKey => format!("the primary key ({names})"),
            ResumeStrategy::RowCount => "counting its rows".into(),
        }
    }

    /// The statement that resumes from the cursor or key values `last`. If `last` is empty, it reads from the start. A
    /// replay gives the position `until` which it reads.
    pub(crate) fn sql_from(&self, last: &[String], until: Option<&ScanPosition>) -> String {
        let after = match self.strategy {
            ResumeStrategy::Cursor if last.is_empty() => Some(format!("{} IS NOT NULL", self.resume_list())),
            ResumeStrategy::Cursor => self.comparison(">=", last),
            ResumeStrategy::PrimaryKey | ResumeStrategy::RowCount => self.comparison(">", last),
        };
        let conditions = where_clause(after.into_iter().chain(until.and_then(|until| self.reaches("<=", until))));
        format!("SELECT {} {}{conditions}{}", self.selected, self.from, self.order_by)
    }

    /// The statement that counts the rows up to the position `until`, but for those that it knows by their hashes.
    pub(crate) fn sql_to_count(&self, until: &ScanPosition) -> String {
        let condition = match self.strategy {
            ResumeStrategy::Cursor => self.comparison("<", &until.last).or_else(|| Some("FALSE".into())),
            ResumeStrategy::PrimaryKey | ResumeStrategy::RowCount => self.comparison("<=", &until.last),
        };
        format!("SELECT COUNT(*) {}{}", self.from, where_clause(condition.into_iter()))
    }

    /// The statement that reads the rows which `position` knows by their hashes.
    pub(crate) fn sql_at(&self, position: &ScanPosition) -> String {
        format!("SELECT {} {}{}", self.selected, self.from, where_clause(self.reaches("=", position).into_iter()))
    }

    /// Compares the cursor or the key with that of `position`. An infinite cursor passes too, if one has been read.
    fn reaches(&self, operator: &str, position: &ScanPosition) -> Option<String> {
        let comparison = self.comparison(operator, &position.last);
        if position.infinite.is_empty() {
            return comparison;
        }
        Some(format!(
            "({} OR {}::text IN ('infinity', 'NaN'))",
            comparison.as_deref().unwrap_or("FALSE"),
            self.resume_list()
        ))
    }

    fn resume_list(&self) -> String {
        self.resume_columns.iter().map(|column| qualified(column, self.dialect)).collect::<Vec<_>>().join(", ")
    }

    /// Compares the cursor or the key with `values`, unless there are none.
    fn comparison(&self, operator: &str, values: &[String]) -> Option<String> {
        let literals: Vec<String> =
            self.resume_columns.iter().zip(values).map(|(column, value)| self.literal(column, value)).collect();
        (!literals.is_empty()).then(|| format!("({}) {operator} ({})", self.resume_list(), literals.join(", ")))
    }

    /// Gives `visit` a result row with the digits that MySQL drops from its floats, and then the row as it was printed.
    pub(crate) fn with_exact_floats<T>(
        &self,
        row: &[TextValue],
        visit: impl FnOnce(&[TextValue], &[TextValue]) -> T,
    ) -> T {
        if self.float_indexes.is_empty() {
            return visit(row, row);
        }
        let (rounded, doubles) = row.split_at(row.len() - self.float_indexes.len());
        let mut exact_floats: Vec<(usize, String)> = Vec::new();
        for (&index, &double) in self.float_indexes.iter().zip(doubles) {
            if let Some(text) = floats::exact_text(rounded[index], double) {
                exact_floats.push((index, text));
            }
        }
        let mut exact = rounded.to_vec();
        for (index, text) in &exact_floats {
            exact[*index] = Some(text.as_bytes());
        }
        visit(&exact, rounded)
    }

    /// Turns a value that the query returned back into a literal that compares equal to it.
    fn literal(&self, column: &TableColumn, value: &str) -> String {
        let is_number = !value.is_empty() && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'));
        match (self.dialect, column.class) {
            // In quotes, MySQL may compare it as a float.
            (SqlDialect::MySql, TypeClass::Int | TypeClass::Decimal) if is_number => value.to_string(),
            (SqlDialect::MySql, TypeClass::Bytes) => format!("UNHEX({})", self.dialect.literal(value)),
            (SqlDialect::Postgres, TypeClass::Bytes) => format!("decode({}, 'hex')", self.dialect.literal(value)),
            _ => self.dialect.literal(value),
        }
    }

    /// The cursor's or the primary key's values in `row`, from which any trailing doubles have been cut.
    pub(crate) fn resume_values<'r, 'c>(&self, row: &'r [TextValue<'c>]) -> &'r [TextValue<'c>] {
        &row[row.len().saturating_sub(self.resume_columns.len())..]
    }

    /// The primary key's values in `row`.
    pub(crate) fn key<'r, 'c>(&self, row: &'r [TextValue<'c>]) -> &'r [TextValue<'c>] {
        row.get(self.key.clone()).unwrap_or_default()
    }
}

/// It is empty if there are no `conditions`.
fn where_clause(conditions: impl Iterator<Item = String>) -> String {
    let conditions: Vec<String> = conditions.collect();
    if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) }
}

/// Whether the column is an exact number or a time: equal values print alike, and the text reads back unchanged.
fn has_exact_order(column: &TableColumn) -> bool {
    matches!(
        column.class,
        TypeClass::Int | TypeClass::Decimal | TypeClass::Date | TypeClass::LocalDateTime | TypeClass::Instant
    )
}

/// Finds the column that `cursor:` names, and checks that a query can resume from its values.
fn cursor_column<'a>(table: &'a TableDefinition, name: &str) -> Attempt<&'a TableColumn> {
    let column = table.column(name)?;
    if has_exact_order(column) && (column.class != TypeClass::Decimal || column.scale.is_some()) {
        return Ok(column);
    }
    Err(Failure::permanent(
        format!("the cursor `{}` is {}, whose values have no exact order", column.name, column.declared_type),
        "use an integer, a decimal with a fixed scale, a date or a timestamp",
    ))
}

/// The column's name with the table's alias, so that `ORDER BY` cannot take it for a selected value of the same name.
pub(crate) fn qualified(column: &TableColumn, dialect: SqlDialect) -> String {
    format!("t.{}", dialect.quote_name(&column.name))
}

/// The expression that selects a column in a text form that the JSON decoder can parse.
pub(crate) fn select_expression(column: &TableColumn, is_nested: bool, dialect: SqlDialect) -> String {
    let name = qualified(column, dialect);
    match (dialect, column.class) {
        (SqlDialect::MySql, TypeClass::Bits) => format!("{name} + 0"),
        (SqlDialect::MySql, TypeClass::Bytes) => format!("LOWER(HEX({name}))"),
        (SqlDialect::Postgres, TypeClass::Bytes) => format!("encode({name}, 'hex')"),
        (SqlDialect::Postgres, TypeClass::Bool) => format!("{name}::text"),
        (SqlDialect::Postgres, TypeClass::Other) if is_nested => format!("to_json({name})"),
        _ => name,
    }
}
