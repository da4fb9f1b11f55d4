//! Builds the `SELECT` for a group of keys, and reads its result rows as the source does.
//!
//! A result row has the key's columns, then the answer's fields. From MySQL, each `FLOAT` among those is followed by
//! the same value as a `DOUBLE`.

use weir_exec::column::Cells;
use weir_planner::ServiceLookup;
use weir_values::Zone;

use super::key::KeyColumn;
use crate::connector::sql::connection::{Connection, TextValue};
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::endpoint::SqlEndpoint;
use crate::connector::sql::source::floats::exact_text;
use crate::connector::sql::source::page::write_value;
use crate::connector::sql::source::query::{UsedColumn, qualified, select_expression};
use crate::connector::sql::table::TableDefinition;
use crate::net::{Attempt, Failure};

/// The canonical text of each of a key's values.
pub(super) type KeyTexts = Vec<String>;

/// One field of the answer.
struct AnswerColumn {
    used: UsedColumn,
    /// Whether the next value of a result row is this one as a `DOUBLE`.
    has_double: bool,
}

pub(super) struct LookupQuery {
    dialect: SqlDialect,
    key: Vec<KeyColumn>,
    fields: Vec<AnswerColumn>,
    /// The statement up to its `WHERE`.
    select: String,
}

impl LookupQuery {
    /// Reads the table's definition, and checks that it has the key's columns and the answer's.
    pub(super) fn new(
        connection: &mut dyn Connection,
        endpoint: &SqlEndpoint,
        lookup: &ServiceLookup,
        zone: &Zone,
    ) -> Attempt<LookupQuery> {
        let dialect = endpoint.dialect;
        let table = TableDefinition::describe(connection, dialect, &endpoint.table)?.ok_or_else(|| {
            Failure::permanent("the table does not exist", "check `table:`, the URL's database, and the user's rights")
        })?;

        let mut selected = Vec::new();
        let mut key = Vec::new();
        for part in &lookup.key_columns {
            let column = table.column(&part.name)?;
            key.push(KeyColumn::new(column, &part.ty, dialect, zone)?);
            selected.push(select_expression(column, false, dialect));
        }

        let mut fields = Vec::new();
        for field in &lookup.fields {
            let column = table.column(&field.name)?;
            let used = UsedColumn::new(selected.len(), field, column, dialect);
            selected.push(select_expression(column, used.is_nested, dialect));
            let has_double = dialect == SqlDialect::MySql && column.is_single_float;
            if has_double {
                selected.push(format!("{} + 0e0", qualified(column, dialect)));
            }
            fields.push(AnswerColumn { used, has_double });
        }

        let select = format!("SELECT {} FROM {} t", selected.join(", "), endpoint.table.quoted(dialect));
        // A missing right is better found now than at the first row.
        connection.execute(&format!("{select} LIMIT 0"))?;
        Ok(LookupQuery { dialect, key, fields, select })
    }

    /// The key in this `row` of a batch. It is `None` if no row of the table can have it.
    pub(super) fn key_to_ask(&self, cells: &[Cells], row: usize) -> Option<KeyTexts> {
        self.key.iter().zip(cells).map(|(column, cells)| column.text_of_key(cells, row)).collect()
    }

    /// The statement that selects all rows with these keys, and perhaps some that the server takes for equal.
    pub(super) fn sql_for(&self, keys: &[&KeyTexts]) -> String {
        let name = |part: &KeyColumn| qualified(&part.column, self.dialect);
        if let [only] = self.key.as_slice() {
            let literals: Vec<String> = keys.iter().map(|key| only.literal(&key[0])).collect();
            return format!("{} WHERE {} IN ({})", self.select, name(only), literals.join(", "));
        }
        // MySQL does not always use an index for an `IN` of rows.
        let condition = |key: &&KeyTexts| {
            let parts =
                self.key.iter().zip(*key).map(|(part, text)| format!("{} = {}", name(part), part.literal(text)));
            format!("({})", parts.collect::<Vec<_>>().join(" AND "))
        };
        format!("{} WHERE {}", self.select, keys.iter().map(condition).collect::<Vec<_>>().join(" OR "))
    }

    /// The key of a result row.
    pub(super) fn key_of(&self, row: &[TextValue]) -> Option<KeyTexts> {
        self.key.iter().zip(row).map(|(column, value)| column.canonical(std::str::from_utf8((*value)?).ok()?)).collect()
    }

    /// The answer in a result row, as a JSON object.
    pub(super) fn answer_of(&self, row: &[TextValue]) -> Vec<u8> {
        let value = |index: usize| row.get(index).copied().flatten();
        let mut json = vec![b'{'];
        for AnswerColumn { used, has_double } in &self.fields {
            if json.len() > 1 {
                json.push(b',');
            }
            json.extend_from_slice(&used.json_key);
            let exact = if *has_double { exact_text(value(used.index), value(used.index + 1)) } else { None };
            write_value(used, exact.as_deref().map(str::as_bytes).or(value(used.index)), &mut json);
        }
        json.push(b'}');
        json
    }
}
