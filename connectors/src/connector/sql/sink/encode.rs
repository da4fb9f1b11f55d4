//! Turns rows into SQL literals, so that the one thread that talks to the server only has to join them.

use arrow::array::Int64Array;
use weir_exec::column::{Cells, Kind};
use weir_exec::{Encoder, Rows};

use super::changes::{DELETE, SHAPE, Shape, UPSERT};
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::table::{Class, Table, TableColumn};
use crate::format::is_upsert;
use crate::net::write_record;

pub struct ChangeEncoder {
    dialect: Dialect,
    shape: Shape,
    key: Vec<usize>,
    all: Vec<usize>,
    /// For each column of the key, its description if MySQL rounds the numbers that it stores there.
    rounded_keys: Vec<Option<TableColumn>>,
}

impl ChangeEncoder {
    pub fn new(dialect: Dialect, shape: Shape, key: Vec<usize>) -> ChangeEncoder {
        ChangeEncoder { dialect, all: (0..shape.columns.len()).collect(), shape, key, rounded_keys: Vec::new() }
    }

    /// MySQL compares a key's literal with the rounded value that it has stored, so a delete must name that value.
    pub fn for_table(mut self, table: &Table) -> ChangeEncoder {
        let is_rounded = |column: &&TableColumn| {
            let rounds = column.is_single_float || (column.class == Class::Float && column.places.is_some());
            rounds && self.dialect == Dialect::MySql
        };
        let columns = self.shape.key.iter().map(|name| table.column(name).ok().filter(is_rounded).cloned());
        self.rounded_keys = columns.collect();
        self
    }

    /// Writes the literals of `columns`, and a NUL. Gives the first column that the server has no literal for, and why.
    fn write_list(
        &self,
        columns: &[usize],
        rounded: &[Option<TableColumn>],
        cells: &[Cells],
        row: usize,
        text: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Option<(usize, &'static str)> {
        let mut first_problem = None;
        for (place, column) in columns.iter().enumerate() {
            out.extend((place > 0).then_some(b','));
            let start = out.len();
            if let Err(problem) = self.write_value(&cells[*column], row, text, out) {
                out.extend_from_slice(b"NULL");
                first_problem = first_problem.or(Some((*column, problem)));
            }
            if let Some(Some(column)) = rounded.get(place)
                && let Some(stored) = as_stored(&out[start..], column)
            {
                out.truncate(start);
                out.extend_from_slice(format!("{stored:?}").as_bytes());
            }
        }
        out.push(0);
        first_problem
    }

    fn write_value(
        &self,
        cells: &Cells,
        row: usize,
        text: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        if cells.is_null(row) {
            out.extend_from_slice(b"NULL");
            return Ok(());
        }
        text.clear();
        match &cells.kind {
            // Both servers take these for a boolean and for a number.
            Kind::Bool(values) => text.push(if values.value(row) { b'1' } else { b'0' }),
            _ => cells.write_text(row, text),
        }
        match (self.dialect, &cells.kind) {
            (Dialect::MySql, Kind::Float(values)) if !values[row].is_finite() => {
                return Err("is NaN or infinite, which MySQL cannot hold");
            }
            // In quotes, MySQL would compare them as floats. PostgreSQL reads what is in quotes as the column's type.
            (Dialect::MySql, Kind::Bool(_) | Kind::Int(_) | Kind::Float(_) | Kind::Decimal(..) | Kind::Duration(_)) => {
                out.extend_from_slice(text);
            }
            // MySQL takes no `Z`; the connection is in UTC.
            (Dialect::MySql, Kind::Timestamp(_)) => self.dialect.write_literal(&text[..text.len() - 1], out),
            (Dialect::Postgres, Kind::Text(_)) if text.contains(&0) => {
                return Err("holds a NUL character, which PostgreSQL's text cannot");
            }
            // PostgreSQL has no year 0: the year before 1 is 1 BC.
            (Dialect::Postgres, Kind::Date(_) | Kind::Timestamp(_)) if text.starts_with(b"0000") => {
                text[3] = b'1';
                text.extend_from_slice(b" BC");
                self.dialect.write_literal(text, out);
            }
            _ => self.dialect.write_literal(text, out),
        }
        Ok(())
    }
}

/// The number that a MySQL float column keeps for `literal`. None if it keeps none.
fn as_stored(literal: &[u8], column: &TableColumn) -> Option<f64> {
    let mut number: f64 = std::str::from_utf8(literal).ok()?.parse().ok()?;
    if let Some(places) = column.places {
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
            out.push(SHAPE);
            serde_json::to_writer(out, &self.shape).expect("a vector takes any text");
        });
        let (mut cells, mut text) = (Cells::all(&rows.columns), Vec::new());
        // The column that stands for a key of no columns.
        cells.resize_with(self.all.len(), || Cells::new(&Int64Array::from(vec![1_i64; rows.count])));
        for row in 0..rows.count {
            let is_upsert = is_upsert(rows, row);
            write_record(out, |out| {
                out.push(if is_upsert { UPSERT } else { DELETE });
                // A key that cannot be written comes out null, and so its delete finds nothing.
                self.write_list(&self.key, &self.rounded_keys, &cells, row, &mut text, out);
                if !is_upsert {
                    out.push(0);
                    return;
                }
                let misfit = self.write_list(&self.all, &[], &cells, row, &mut text, out);
                let null = self.key.iter().find(|column| cells[**column].is_null(row));
                let null = null.map(|column| (*column, "is null, and a primary key cannot be"));
                if let Some((column, problem)) = null.or(misfit) {
                    out.extend_from_slice(format!("`{}` {problem}", self.shape.columns[column]).as_bytes());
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
        let (shape, mut bytes) = (Shape { columns: vec!["k".into(), "n".into()], key: vec!["k".into()] }, Vec::new());
        ChangeEncoder::new(Dialect::MySql, shape, vec![0]).encode(&rows, &mut bytes);
        assert_eq!(
            bytes,
            b"\x22\0\0\0S{\"columns\":[\"k\",\"n\"],\"key\":[\"k\"]}\x0B\0\0\0U'a'\0'a',7\0\x06\0\0\0D'b'\0\0"
        );
    }
}
