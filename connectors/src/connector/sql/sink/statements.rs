//! Builds the multi-row statements that insert, upsert and delete the rows under one header.
//!
//! A key column may compare loosely, as `citext` takes "a" and "A" for equal. The stream has a row for each of those
//! and the table has room for one, so an upsert would overwrite another key's row and a delete would remove it. Where
//! the sink `refuses_key_collisions`, the statements therefore also compare bytes: the upsert of the second key fails,
//! and its delete finds nothing.

use super::changes::{ChangeHeader, EncodedChange};
use super::target::TargetTable;
use crate::connector::sql::connection::{Connection, StatementResult};
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::table::TableColumn;

/// A statement takes no further row once its rows would pass this size.
const MAX_ROW_BYTES_PER_STATEMENT: usize = 1 << 20;
const MAX_INSERT_ROWS: usize = 2000;
/// With many more rows in a `DELETE`, MySQL's planner gives up on the index, and reads the whole table.
const MAX_DELETE_ROWS: usize = 250;

/// The text of a statement without its rows, which go between `head` and `tail`.
struct StatementTemplate {
    head: String,
    /// What stands before a row's literals, which are in parentheses.
    before_row: String,
    between_rows: &'static str,
    tail: String,
    max_rows: usize,
}

impl StatementTemplate {
    /// Makes the template of a statement whose rows form a list with commas.
    fn with_row_list(head: String, tail: String, max_rows: usize) -> StatementTemplate {
        StatementTemplate { head, before_row: String::new(), between_rows: ",", tail, max_rows }
    }

    fn fixed_bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    fn row_bytes(&self, change: &EncodedChange) -> usize {
        self.between_rows.len() + self.before_row.len() + "()".len() + change.literals().len()
    }

    /// Executes `rows` in as many statements as the limits on size and rows demand.
    fn send(&self, connection: &mut dyn Connection, rows: &[&EncodedChange]) -> StatementResult {
        let max_bytes =
            connection.max_statement_bytes().saturating_sub(self.fixed_bytes()).min(MAX_ROW_BYTES_PER_STATEMENT);
        let mut rows = rows.iter().peekable();
        while let Some(first) = rows.next() {
            let mut sql = self.head.clone();
            self.write_row(first, &mut sql);
            for _ in 1..self.max_rows {
                let used = sql.len() - self.head.len();
                let Some(row) = rows.next_if(|row| used + self.row_bytes(row) <= max_bytes) else { break };
                sql.push_str(self.between_rows);
                self.write_row(row, &mut sql);
            }
            sql.push_str(&self.tail);
            connection.execute(&sql)?;
        }
        Ok(())
    }

    fn write_row(&self, change: &EncodedChange, sql: &mut String) {
        sql.extend([self.before_row.as_str(), "(", change.literals(), ")"]);
    }
}

/// The insert and the delete for rows with one header.
pub(crate) struct Statements<'a> {
    pub header: &'a ChangeHeader,
    key: TableKey<'a>,
    insert: StatementTemplate,
    delete: StatementTemplate,
}

impl<'a> Statements<'a> {
    /// `header` must have the table's own names for its columns.
    pub(crate) fn new(target: &'a TargetTable, header: &'a ChangeHeader) -> Statements<'a> {
        let columns = header.key.iter().filter_map(|name| target.definition.column(name).ok()).collect();
        let key = TableKey { target, names: &header.key, columns };
        Statements { header, insert: insert_template(target, header, &key), delete: delete_template(target, &key), key }
    }

    /// The length of a statement that holds only this change.
    pub(crate) fn bytes_of(&self, change: &EncodedChange) -> usize {
        let template = if change.is_delete { &self.delete } else { &self.insert };
        template.fixed_bytes() + template.row_bytes(change)
    }

    /// Executes the changes in `rows`, in which all deletes must come before all upserts.
    pub(crate) fn send(&self, connection: &mut dyn Connection, rows: &[&EncodedChange]) -> StatementResult {
        let (deletes, inserts) = rows.split_at(rows.partition_point(|row| row.is_delete));
        self.delete.send(connection, deletes)?;
        self.insert.send(connection, inserts)
    }

    /// A query for a stored key that compares as equal to the change's key, but has other bytes. It is `None` if the
    /// statements do not tell such keys apart.
    pub(crate) fn colliding_key_query(&self, change: &EncodedChange) -> Option<String> {
        if !self.key.needs_byte_comparison() {
            return None;
        }
        let TargetTable { dialect, table, .. } = self.key.target;
        let names = dialect.quote_names(self.key.names);
        let exact = self.key.exact_list();
        let key = change.key;
        Some(format!("SELECT {names} FROM {table} WHERE ({names}) = ({key}) AND ({exact}) <> ({key})"))
    }
}

/// The primary key of the table, with the definitions of its columns.
struct TableKey<'a> {
    target: &'a TargetTable,
    names: &'a [String],
    columns: Vec<&'a TableColumn>,
}

impl TableKey<'_> {
    /// Whether a key column compares loosely, and the statements must tell its values apart.
    fn needs_byte_comparison(&self) -> bool {
        self.target.refuses_key_collisions && self.columns.iter().any(|column| column.compares_loosely())
    }

    /// Lists the key's columns in a form that equals a literal only if the bytes are the same.
    fn exact_list(&self) -> String {
        let exact = |column: &&TableColumn| {
            let name = self.target.dialect.quote_name(&column.name);
            if column.compares_loosely() { format!("{name}::text COLLATE \"C\"") } else { name }
        };
        self.columns.iter().map(exact).collect::<Vec<_>>().join(", ")
    }

    /// The condition that the row with the alias `stored` and the one with the alias `other` have the same bytes in the
    /// key's loosely compared columns.
    fn same_bytes_condition(&self, other: &str) -> String {
        let alike = |column: &&TableColumn| {
            let name = self.target.dialect.quote_name(&column.name);
            format!("stored.{name}::text COLLATE \"C\" = {other}.{name}::text")
        };
        self.columns.iter().filter(|column| column.compares_loosely()).map(alike).collect::<Vec<_>>().join(" AND ")
    }
}

fn insert_template(target: &TargetTable, header: &ChangeHeader, key: &TableKey) -> StatementTemplate {
    let TargetTable { dialect, table, .. } = target;
    let others: Vec<String> = header.columns.iter().filter(|name| !header.key.contains(name)).cloned().collect();
    let (alias, tail) = if header.key.is_empty() {
        ("", String::new())
    } else if key.needs_byte_comparison() {
        // A statement cannot raise an error of its own, so it divides by zero. The writer then looks up the real cause.
        let upsert = dialect.on_conflict(&header.key, if others.is_empty() { &header.key } else { &others });
        (" AS stored", format!("{upsert} WHERE 1 / ({})::int = 1", key.same_bytes_condition("excluded")))
    } else {
        ("", dialect.on_conflict(&header.key, &others))
    };
    let head = format!("INSERT INTO {table}{alias} ({}) VALUES ", dialect.quote_names(&header.columns));
    StatementTemplate::with_row_list(head, tail, MAX_INSERT_ROWS)
}

fn delete_template(target: &TargetTable, key: &TableKey) -> StatementTemplate {
    let TargetTable { dialect, table, .. } = target;
    let names = dialect.quote_names(key.names);
    let is_in_other_charset =
        |column: &&TableColumn| !column.collation.is_empty() && !column.collation.starts_with("utf8mb4");
    match dialect {
        // In a list of rows, MariaDB would miss a key whose column is in another character set than the literal.
        SqlDialect::MySql if key.columns.iter().any(is_in_other_charset) => StatementTemplate {
            head: format!("DELETE FROM {table} WHERE "),
            before_row: format!("({names}) = "),
            between_rows: " OR ",
            tail: String::new(),
            max_rows: MAX_DELETE_ROWS,
        },
        SqlDialect::MySql => StatementTemplate::with_row_list(
            format!("DELETE FROM {table} WHERE ({names}) IN ("),
            ")".into(),
            MAX_DELETE_ROWS,
        ),
        SqlDialect::Postgres => {
            // A plain list of rows would be planned as a long chain of `OR`, so this uses `VALUES`. A first row of
            // typed nulls gives its literals the columns' types.
            let null = |name: &String| format!("(SELECT {} FROM {table} LIMIT 0)", dialect.quote_name(name));
            let nulls = key.names.iter().map(null).collect::<Vec<_>>().join(", ");
            if !key.needs_byte_comparison() {
                let head = format!("DELETE FROM {table} WHERE ({names}) IN (VALUES ({nulls}),");
                return StatementTemplate::with_row_list(head, ")".into(), MAX_DELETE_ROWS);
            }
            let equal = key.names.iter().map(|name| format!("stored.{0} = given.{0}", dialect.quote_name(name)));
            let equal = equal.collect::<Vec<_>>().join(" AND ");
            let tail = format!(") AS given ({names}) WHERE {equal} AND {}", key.same_bytes_condition("given"));
            StatementTemplate::with_row_list(
                format!("DELETE FROM {table} AS stored USING (VALUES ({nulls}),"),
                tail,
                MAX_DELETE_ROWS,
            )
        }
    }
}
