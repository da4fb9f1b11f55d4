//! Turns rows into SQL literals, so that the one thread that talks to the server only has to join them.

use arrow::array::Int64Array;
use weir_exec::column::{Cells, Kind};
use weir_exec::{Encoder, Rows};
use weir_values::BYTES_FIELD;

use super::changes::{ChangeHeader, DELETE_TAG, HEADER_TAG, UPSERT_TAG};
use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::table::{TableColumn, TableDefinition, TypeClass};
use crate::format::is_upsert;
use crate::net::write_record;

/// Encodes rows as the records that [`super::changes`] describes.
pub(crate) struct ChangeEncoder {
    dialect: SqlDialect,
    header: ChangeHeader,
    /// The indexes of the key's columns.
    key: Vec<usize>,
    /// The indexes of all columns, in order.
    all_columns: Vec<usize>,
    /// For each column of the key, its definition if MySQL rounds the numbers that it stores there.
    rounded_keys: Vec<Option<TableColumn>>,
    /// For each column, the length to which MySQL pads the bytes that it stores there, if it does.
    padded_lengths: Vec<Option<usize>>,
}

/// A value of a row that the table cannot hold.
struct UnwritableValue {
    /// The index of the value's column.
    column: usize,
    /// What is wrong, as words that follow the column's name.
    problem: &'static str,
}

impl ChangeEncoder {
    pub(crate) fn new(dialect: SqlDialect, header: ChangeHeader, key: Vec<usize>) -> ChangeEncoder {
        ChangeEncoder {
            dialect,
            all_columns: (0..header.columns.len()).collect(),
            header,
            key,
            rounded_keys: Vec::new(),
            padded_lengths: Vec::new(),
        }
    }

    /// Notes which columns of `table` pad their values, and which key columns round them. MySQL compares a key's
    /// literal with the rounded value that it has stored, so a delete must name that value.
    pub(crate) fn for_table(mut self, table: &TableDefinition) -> ChangeEncoder {
        let is_rounded = |column: &&TableColumn| {
            let rounds = column.is_single_float || (column.class == TypeClass::Float && column.scale.is_some());
            rounds && self.dialect == SqlDialect::MySql
        };
        let columns = self.header.key.iter().map(|name| table.column(name).ok().filter(is_rounded).cloned());
        self.rounded_keys = columns.collect();
        self.padded_lengths = self.header.columns.iter().map(|name| table.column(name).ok()?.padded_length()).collect();
        self
    }

    /// Appends the literals of `columns` with commas between them, and then a NUL. A value that has no literal is
    /// written as `NULL`, and the first such value is returned. `text` is a scratch buffer.
    fn write_literals(
        &self,
        columns: &[usize],
        rounded: &[Option<TableColumn>],
        cells: &[Cells],
        row: usize,
        text: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Option<UnwritableValue> {
        let mut first_problem = None;
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            let start = out.len();
            if let Err(problem) = self.write_value(*column, &cells[*column], row, text, out) {
                out.extend_from_slice(b"NULL");
                first_problem = first_problem.or(Some(UnwritableValue { column: *column, problem }));
            }
            if let Some(Some(column)) = rounded.get(index)
                && let Some(stored) = as_stored(&out[start..], column)
            {
                out.truncate(start);
                out.extend_from_slice(format!("{stored:?}").as_bytes());
            }
        }
        out.push(0);
        first_problem
    }

    /// Appends one value's literal, or returns why the server has none for it. `text` is a scratch buffer.
    fn write_value(
        &self,
        column: usize,
        cells: &Cells,
        row: usize,
        text: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        if cells.is_null(row) {
            out.extend_from_slice(b"NULL");
            return Ok(());
        }
        if let Some(digits) = digits_of_bytes(cells, row) {
            if self.padded_lengths.get(column).copied().flatten().is_some_and(|length| digits.len() / 2 < length) {
                return Err("has fewer bytes than its column, so MySQL would add zeros to it");
            }
            self.dialect.write_bytes_literal(digits, out);
            return Ok(());
        }
        text.clear();
        match &cells.kind {
            // Both servers accept 1 and 0 in a boolean column and in a numeric one.
            Kind::Bool(values) => text.push(if values.value(row) { b'1' } else { b'0' }),
            _ => cells.write_text(row, text),
        }
        match (self.dialect, &cells.kind) {
            (SqlDialect::MySql, Kind::Float(values)) if !values[row].is_finite() => {
                return Err("is NaN or infinite, which MySQL cannot hold");
            }
            // MySQL gets numbers bare, since it would compare quoted ones as floats. PostgreSQL gets them in quotes,
            // and reads those as the column's type.
            (
                SqlDialect::MySql,
                Kind::Bool(_) | Kind::Int(_) | Kind::Float(_) | Kind::Decimal(..) | Kind::Duration(_),
            ) => {
                out.extend_from_slice(text);
            }
            // MySQL takes no `Z`; the connection is in UTC.
            (SqlDialect::MySql, Kind::Timestamp(_)) => self.dialect.write_literal(&text[..text.len() - 1], out),
            (SqlDialect::Postgres, Kind::Text(_)) if text.contains(&0) => {
                return Err("holds a NUL character, which PostgreSQL's text cannot");
            }
            // PostgreSQL has no year 0: the year before 1 is 1 BC.
            (SqlDialect::Postgres, Kind::Date(_) | Kind::Timestamp(_)) if text.starts_with(b"0000") => {
                text[3] = b'1';
                text.extend_from_slice(b" BC");
                self.dialect.write_literal(text, out);
            }
            _ => self.dialect.write_literal(text, out),
        }
        Ok(())
    }
}

/// The hexadecimal digits of the value at `row`, if the column's type is `bytes`.
fn digits_of_bytes(cells: &Cells, row: usize) -> Option<&str> {
    let Kind::Record(fields) = &cells.kind else { return None };
    match fields.as_slice() {
        [(name, Cells { kind: Kind::Text(digits), .. })] if name == BYTES_FIELD => Some(digits.value(row)),
        _ => None,
    }
}

/// The number that a MySQL float column stores for `literal`. It is `None` unless that is a finite number.
fn as_stored(literal: &[u8], column: &TableColumn) -> Option<f64> {
    let mut number: f64 = std::str::from_utf8(literal).ok()?.parse().ok()?;
    if let Some(places) = column.scale {
        let scale = 10_f64.powi(places.into());
        number = number.floor() + ((number - number.floor()) * scale).round_ties_even() / scale;
    }
    if column.is_single_float {
        number = f64::from(number as f32);
    }
    number.is_finite().then_some(number)
}

impl Encoder for ChangeEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        write_record(out, |out| {
            out.push(HEADER_TAG);
            serde_json::to_writer(out, &self.header).expect("a vector takes any text");
        });

        let mut text = Vec::new();
        let mut cells = Cells::all(&rows.columns);
        // A stream whose key has no columns gets the extra column `_row`, which is always 1.
        cells.resize_with(self.all_columns.len(), || Cells::new(&Int64Array::from(vec![1_i64; rows.count])));
        for row in 0..rows.count {
            let is_upsert = is_upsert(rows, row);
            write_record(out, |out| {
                out.push(if is_upsert { UPSERT_TAG } else { DELETE_TAG });
                // A key that cannot be written comes out null, and so its delete finds nothing.
                self.write_literals(&self.key, &self.rounded_keys, &cells, row, &mut text, out);
                if !is_upsert {
                    out.push(0);
                    return;
                }
                let unwritable = self.write_literals(&self.all_columns, &[], &cells, row, &mut text, out);
                let null_key = self.key.iter().find(|column| cells[**column].is_null(row));
                let null_key = null_key
                    .map(|column| UnwritableValue { column: *column, problem: "is null, and a primary key cannot be" });
                if let Some(UnwritableValue { column, problem }) = null_key.or(unwritable) {
                    out.extend_from_slice(format!("`{}` {problem}", self.header.columns[column]).as_bytes());
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn the_stored_bytes_stay_the_same() {
        let rows = Rows {
            columns: vec![Arc::new(StringArray::from(vec!["a", "b"])), Arc::new(Int64Array::from(vec![7_i64, 8]))],
            count: 2,
            upserts: Some([true, false].into_iter().collect()),
        };
        let header = ChangeHeader { columns: vec!["k".into(), "n".into()], key: vec!["k".into()] };
        let mut bytes = Vec::new();
        ChangeEncoder::new(SqlDialect::MySql, header, vec![0]).encode(&rows, &mut bytes);
        assert_eq!(
            bytes,
            b"\x22\0\0\0S{\"columns\":[\"k\",\"n\"],\"key\":[\"k\"]}\x0B\0\0\0U'a'\0'a',7\0\x06\0\0\0D'b'\0\0"
        );
    }
}
