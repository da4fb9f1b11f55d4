//! Reads JSON in a string, for a cast to a record, a list or a map.
//!
//! It uses the reader by which a source reads a field, so the two accept the same values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, new_null_array};
use weir_exec::column::Builder;
use weir_planner::{ColumnFunction, ColumnResults, Field, FunctionFault};
use weir_values::excerpt;

use super::json::{JsonError, JsonResult, JsonText, MAX_NESTING, ValueReader, expected};
use super::numbers::NumberStyle;

#[derive(Debug)]
struct JsonCast {
    target: Field,
    /// Whether a text that does not fit gives null, and does not fail its row.
    or_null: bool,
}

pub(crate) fn reader(field: &Field, or_null: bool) -> Arc<dyn ColumnFunction> {
    Arc::new(JsonCast { target: field.clone(), or_null })
}

impl ColumnFunction for JsonCast {
    fn call(&self, args: &[ArrayRef], rows: usize) -> Result<ColumnResults, FunctionFault> {
        // A bare `null` is the only argument that is not a column of strings.
        let Some(texts) = args[0].as_string_opt::<i32>() else {
            return Ok(new_null_array(&self.target.ty.arrow(), rows).into());
        };
        let mut reader = ValueReader::unnamed(&self.target, NumberStyle::Plain);
        let mut builder = Builder::new(&self.target.ty, rows);
        let mut failures = Vec::new();
        for (row, text) in texts.iter().enumerate() {
            let Some(text) = text else {
                builder.push_null();
                continue;
            };
            if let Err(error) = read_whole(text, &mut reader, &mut builder) {
                builder.truncate(row);
                builder.push_null();
                if !self.or_null {
                    failures.push((row, describe(&error, text)));
                }
            }
        }
        Ok(ColumnResults { values: builder.finish(), failures })
    }
}

/// Pushes the one value that `text` holds. After an error, the caller must truncate the builder.
fn read_whole(text: &str, reader: &mut ValueReader, builder: &mut Builder) -> JsonResult<()> {
    let json = JsonText::document(text.as_bytes());
    let end = json.skip_space(reader.read(&json, json.skip_space(0), builder)?);
    if end < text.len() { Err(expected("the end of the text", end)) } else { Ok(()) }
}

fn describe(error: &JsonError, text: &str) -> String {
    match error {
        JsonError::Syntax { at, wanted } if *at >= text.len() => {
            format!("{} is not JSON: it ends where {wanted} should follow", excerpt(text))
        }
        JsonError::Syntax { at, wanted } => {
            format!("{} is not JSON: expected {wanted} at byte {}", excerpt(text), at + 1)
        }
        JsonError::TooDeep => format!("the JSON is nested more than {MAX_NESTING} levels deep"),
        JsonError::Value { column, problem } if column.is_empty() => problem.clone(),
        JsonError::Value { column, problem } => format!("field `{}`: {problem}", column.escape_debug()),
    }
}
