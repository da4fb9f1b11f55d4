//! The text of the statements that insert, upsert and delete rows of one shape.
//!
//! A key's column may take two spellings for the same value, as `citext` does. The stream has a row for each spelling
//! and the table has room for one, so an upsert would overwrite another key's row and a delete would remove it. Where
//! the target keeps spellings apart, the statements also compare bytes: the upsert of a second spelling fails, and its
//! delete finds nothing.

use super::changes::{Change, Shape};
use super::target::Target;
use crate::connector::sql::connection::{Connection, Outcome};
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::table::TableColumn;

const STATEMENT_BYTES: usize = 1 << 20;
const INSERTED_ROWS: usize = 2000;
/// With many more, MySQL's planner gives up on the index, and reads the whole table.
const DELETED_ROWS: usize = 250;

/// A statement but for its rows.
struct Template {
    head: String,
    /// What stands before a row's literals, which are in parentheses.
    before_row: String,
    between_rows: &'static str,
    tail: String,
    most_rows: usize,
}

impl Template {
    /// For a statement that has its rows in a list.
    fn listing(head: String, tail: String, most_rows: usize) -> Template {
        Template { head, before_row: String::new(), between_rows: ",", tail, most_rows }
    }

    fn fixed_bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    fn row_bytes(&self, change: &Change) -> usize {
        self.between_rows.len() + self.before_row.len() + "()".len() + change.listed().len()
    }

    /// Cuts `rows` into statements that the server takes.
    fn send(&self, connection: &mut dyn Connection, rows: &[&Change]) -> Outcome {
        let room = connection.longest_statement().saturating_sub(self.fixed_bytes()).min(STATEMENT_BYTES);
        let mut rows = rows.iter().peekable();
        while let Some(first) = rows.next() {
            let mut sql = self.head.clone();
            self.write_row(first, &mut sql);
            for _ in 1..self.most_rows {
                let used = sql.len() - self.head.len();
                let Some(row) = rows.next_if(|row| used + self.row_bytes(row) <= room) else { break };
                sql.push_str(self.between_rows);
                self.write_row(row, &mut sql);
            }
            sql.push_str(&self.tail);
            connection.execute(&sql)?;
        }
        Ok(())
    }

    fn write_row(&self, change: &Change, sql: &mut String) {
        sql.extend([self.before_row.as_str(), "(", change.listed(), ")"]);
    }
}

pub struct Statements<'a> {
    pub shape: &'a Shape,
    key: Key<'a>,
    insert: Template,
    delete: Template,
}

impl<'a> Statements<'a> {
    /// `shape` has the table's own names for its columns.
    pub fn new(target: &'a Target, shape: &'a Shape) -> Statements<'a> {
        let columns = shape.key.iter().filter_map(|name| target.description.column(name).ok()).collect();
        let key = Key { target, names: &shape.key, columns };
        Statements { shape, insert: insert(target, shape, &key), delete: delete(target, &key), key }
    }

    /// The length of a statement that holds only this change.
    pub fn bytes_of(&self, change: &Change) -> usize {
        let template = if change.is_delete { &self.delete } else { &self.insert };
        template.fixed_bytes() + template.row_bytes(change)
    }

    /// The deletes among `rows` come first.
    pub fn send(&self, connection: &mut dyn Connection, rows: &[&Change]) -> Outcome {
        let (deletes, inserts) = rows.split_at(rows.partition_point(|row| row.is_delete));
        self.delete.send(connection, deletes)?;
        self.insert.send(connection, inserts)
    }

    /// A query for the stored key that is another spelling of the change's. None if there can be no such key.
    pub fn other_spelling(&self, change: &Change) -> Option<String> {
        if !self.key.is_lax() {
            return None;
        }
        let Target { dialect, table, .. } = self.key.target;
        let names = dialect.names(self.key.names);
        let exact = self.key.exact_list();
        let key = change.key;
        Some(format!("SELECT {names} FROM {table} WHERE ({names}) = ({key}) AND ({exact}) <> ({key})"))
    }
}

struct Key<'a> {
    target: &'a Target,
    names: &'a [String],
    columns: Vec<&'a TableColumn>,
}

impl Key<'_> {
    /// Whether a column takes several spellings for the same, and the statements must keep them apart.
    fn is_lax(&self) -> bool {
        self.target.keeps_spellings_apart && self.columns.iter().any(|column| column.merges_spellings())
    }

    /// The key's columns, in a form that equals a literal only if their spellings are the same.
    fn exact_list(&self) -> String {
        let exact = |column: &&TableColumn| {
            let name = self.target.dialect.name(&column.name);
            if column.merges_spellings() { format!("{name}::text COLLATE \"C\"") } else { name }
        };
        self.columns.iter().map(exact).collect::<Vec<_>>().join(", ")
    }

    /// The condition that the rows `stored` and `other` spell the key alike.
    fn spelt_alike(&self, other: &str) -> String {
        let alike = |column: &&TableColumn| {
            let name = self.target.dialect.name(&column.name);
            format!("stored.{name}::text COLLATE \"C\" = {other}.{name}::text")
        };
        self.columns.iter().filter(|column| column.merges_spellings()).map(alike).collect::<Vec<_>>().join(" AND ")
    }
}

fn insert(target: &Target, shape: &Shape, key: &Key) -> Template {
    let Target { dialect, table, .. } = target;
    let others: Vec<String> = shape.columns.iter().filter(|name| !shape.key.contains(name)).cloned().collect();
    let (alias, tail) = if shape.key.is_empty() {
        ("", String::new())
    } else if key.is_lax() {
        // A statement cannot raise an error of its own, so it divides by zero. The writer then looks up the real cause.
        let upsert = dialect.on_conflict(&shape.key, if others.is_empty() { &shape.key } else { &others });
        (" AS stored", format!("{upsert} WHERE 1 / ({})::int = 1", key.spelt_alike("excluded")))
    } else {
        ("", dialect.on_conflict(&shape.key, &others))
    };
    let head = format!("INSERT INTO {table}{alias} ({}) VALUES ", dialect.names(&shape.columns));
    Template::listing(head, tail, INSERTED_ROWS)
}

fn delete(target: &Target, key: &Key) -> Template {
    let Target { dialect, table, .. } = target;
    let names = dialect.names(key.names);
    let is_in_other_charset =
        |column: &&TableColumn| !column.collation.is_empty() && !column.collation.starts_with("utf8mb4");
    match dialect {
        // In a list of rows, MariaDB would miss a key whose column is in another character set than the literal.
        Dialect::MySql if key.columns.iter().any(is_in_other_charset) => Template {
            head: format!("DELETE FROM {table} WHERE "),
            before_row: format!("({names}) = "),
            between_rows: " OR ",
            tail: String::new(),
            most_rows: DELETED_ROWS,
        },
        Dialect::MySql => {
            Template::listing(format!("DELETE FROM {table} WHERE ({names}) IN ("), ")".into(), DELETED_ROWS)
        }
        Dialect::Postgres => {
            // A plain list of rows would be planned as a long chain of `OR`. A first row of nulls gives these their types.
            let null = |name: &String| format!("(SELECT {} FROM {table} LIMIT 0)", dialect.name(name));
            let nulls = key.names.iter().map(null).collect::<Vec<_>>().join(", ");
            if !key.is_lax() {
                let head = format!("DELETE FROM {table} WHERE ({names}) IN (VALUES ({nulls}),");
                return Template::listing(head, ")".into(), DELETED_ROWS);
            }
            let equal = key.names.iter().map(|name| format!("stored.{0} = given.{0}", dialect.name(name)));
            let equal = equal.collect::<Vec<_>>().join(" AND ");
            let tail = format!(") AS given ({names}) WHERE {equal} AND {}", key.spelt_alike("given"));
            Template::listing(format!("DELETE FROM {table} AS stored USING (VALUES ({nulls}),"), tail, DELETED_ROWS)
        }
    }
}
