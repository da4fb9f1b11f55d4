//! Writes a source's rows as the `stdout` sink does: as a table for a terminal, and otherwise as lines of JSON.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, StringArray, make_array};
use arrow::datatypes::DataType;
use weir_exec::column::Cells;
use weir_exec::{Result, Rows};
use weir_planner::{Column, Field, Secrets, Source, Type};

use crate::connector::stdout::grid::{TextGrid, shown_row};
use crate::format::{Format, OutputEscaping, RowWriter};

/// Returns lines with no secrets and no control characters. A source that can delete rows gets the column `_op`.
pub(super) fn lines(all: &[Rows], source: &Source, secrets: &Secrets, is_terminal: bool) -> Result<Vec<String>> {
    let mut columns: Vec<Column> = source.fields.iter().map(Field::column).collect();
    if source.tombstones {
        columns.insert(0, Column::new("_op", Type::String));
    }
    let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
    let writer =
        RowWriter::new(Format::Json, &names).with_escaping(OutputEscaping { spreadsheet: false, terminal: true });

    let mut table = Vec::new();
    let mut json_lines = Vec::new();
    for rows in all {
        let arrays = shown_arrays(rows, source, secrets)?;
        let cells = Cells::all(&arrays);
        for row in 0..rows.count {
            if is_terminal {
                table.push(shown_row(&cells, row));
            } else {
                let mut json = Vec::new();
                writer.write(&cells, row, &mut json);
                json_lines.push(String::from_utf8_lossy(&json).into_owned());
            }
        }
    }
    Ok(if table.is_empty() { json_lines } else { lay_out(&columns, &table) })
}

fn lay_out(columns: &[Column], table: &[Vec<String>]) -> Vec<String> {
    let mut grid = TextGrid::new(columns);
    for row in table {
        grid.fit(row);
    }
    let mut lines = grid.heading();
    lines.extend(table.iter().map(|row| grid.line(row)));
    lines
}

fn shown_arrays(rows: &Rows, source: &Source, secrets: &Secrets) -> Result<Vec<ArrayRef>> {
    let (fields, deleted) = rows.columns.split_at(source.fields.len());
    let mut arrays = Vec::new();
    if source.tombstones {
        let deleted = deleted.first().and_then(|deleted| deleted.as_boolean_opt());
        let operation = |row| if deleted.is_some_and(|deleted| deleted.value(row)) { "delete" } else { "upsert" };
        arrays.push(Arc::new(StringArray::from_iter_values((0..rows.count).map(operation))) as ArrayRef);
    }
    for field in fields {
        arrays.push(make_array(redact(field.to_data(), secrets)?));
    }
    Ok(arrays)
}

/// Redacts each string, at any depth, as when an API repeats its token. Doing so after encoding would break the JSON.
fn redact(data: ArrayData, secrets: &Secrets) -> Result<ArrayData> {
    if *data.data_type() == DataType::Utf8 {
        let texts = StringArray::from(data);
        return Ok(texts.iter().map(|text| Some(secrets.redact(text?))).collect::<StringArray>().into_data());
    }
    let children = data.child_data().iter().map(|child| redact(child.clone(), secrets)).collect::<Result<_>>()?;
    Ok(data.into_builder().child_data(children).build()?)
}
