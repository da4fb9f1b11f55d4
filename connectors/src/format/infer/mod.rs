//! Infers the columns of a CSV or JSON text from its first lines.
//!
//! A type is chosen only if it holds every sampled value without loss: `007` stays a string, and `19.99` is a decimal.

mod messages;
mod observed_type;

use weir_planner::Field;
use weir_values::TimeFormat;

use super::csv::{CsvSample, sample};
use super::dialect::is_usual_null;
use super::json::MAX_NESTING;
use super::json::sample::object_lines;
use super::text_start::check_text_start;
use super::{Dialect, Format, UnreadableInput};
pub(crate) use messages::{are_json_objects, infer_change_fields, infer_json_rows, infer_message_fields};
use observed_type::ObservedColumn;
pub(crate) use observed_type::{MAX_KEYS, ObservedType};

const MAX_COLUMNS: usize = 10_000;

/// Infers at least one field from `head`, the first lines of a text, or fails. `at_eof` says whether the text ends with
/// them.
pub(crate) fn infer_fields(
    head: &[u8],
    at_eof: bool,
    dialect: &Dialect,
    time: &TimeFormat,
) -> Result<Vec<Field>, UnreadableInput> {
    let head = check_text_start(head)?;
    let columns = match dialect.format {
        Format::Json => json_columns(head, dialect),
        _ => sample(head, at_eof, dialect).map(|sample| csv_columns(&sample, dialect)).unwrap_or_default(),
    };
    let has_undecodable_names = columns.iter().any(|column| column.name.contains(char::REPLACEMENT_CHARACTER));
    if (columns.is_empty() || has_undecodable_names) && !dialect.is_valid_text(head) {
        return Err(UnreadableInput::new("has column names that cannot be read", dialect.invalid_text_message()));
    }
    if columns.is_empty() {
        let rows = match dialect.format {
            Format::Json => {
                format!("a row is one object on one line, of at most {MAX_KEYS} keys and {MAX_NESTING} levels; ")
            }
            _ => String::new(),
        };
        let hint = format!("{rows}check `format:`, or declare the columns: {{ name: type, … }}");
        return Err(UnreadableInput::new("starts with no rows that columns can be inferred from", hint));
    }
    if columns.len() > MAX_COLUMNS {
        let problem = format!("has more than {MAX_COLUMNS} columns to infer");
        return Err(UnreadableInput::new(problem, "declare those that the flow uses: { name: type, … }"));
    }
    Ok(columns.into_iter().map(|column| Field::plain(column.name, column.observed.ty(), time)).collect())
}

fn csv_columns(sample: &CsvSample, dialect: &Dialect) -> Vec<ObservedColumn> {
    let numbers = dialect.numbers(Some(sample.delimiter));
    let observe = |cell: &[u8]| {
        if dialect.is_null(cell) || is_usual_null(cell) {
            return ObservedType::Unknown;
        }
        if cell.eq_ignore_ascii_case(b"true") || cell.eq_ignore_ascii_case(b"false") {
            return ObservedType::Bool;
        }
        let as_number = numbers.to_plain(cell).ok().and_then(|plain| ObservedType::of_number(&plain));
        as_number.unwrap_or_else(|| ObservedType::of_text(cell))
    };

    let mut columns = Vec::new();
    for (index, name) in sample.names.iter().enumerate() {
        let cells = sample.rows.iter().map(|row| observe(row[index].as_bytes()));
        columns.push(ObservedColumn {
            name: name.clone(),
            observed: cells.fold(ObservedType::Unknown, ObservedType::merge),
        });
    }
    columns
}

fn json_columns(head: &[u8], dialect: &Dialect) -> Vec<ObservedColumn> {
    let rows = object_lines(head, dialect).into_iter().map(ObservedType::of_json_text);
    match rows.fold(ObservedType::Unknown, ObservedType::merge) {
        ObservedType::Record(columns) => columns,
        _ => Vec::new(),
    }
}
