//! Decodes JSON objects straight into columns, guided by the schema. No tree of values is built.
//!
//! Members that no used field names are validated and skipped. A row either gives one value to every used column or is
//! rejected whole.

mod array;
mod non_finite;
mod object;
pub(crate) mod sample;
mod syntax;
mod value;

use std::sync::Arc;

use weir_values::excerpt;

pub(crate) use array::{ArrayAsLines, starts_an_array};
pub(crate) use non_finite::quote_non_finite;
use object::{ObjectReader, UnknownKey};
use syntax::{JsonError, JsonResult, expected};
pub(crate) use syntax::{JsonText, MAX_NESTING, NextItem};
pub(crate) use value::ValueReader;

use super::decoded::{NOT_UTF8, RowsBuilder, is_utf8};
use super::numbers::NumberStyle;
use super::text::next_line;
use super::{DecodedLines, DecodedRows, Dialect, InputWarning, InputWarningKind, SourceSchema, TextFormat};

/// Decodes JSON Lines, or JSON messages. It keeps no state between calls, so threads can share it.
pub(crate) struct JsonDecoder {
    schema: Arc<SourceSchema>,
    dialect: Dialect,
    /// How numbers are written inside strings.
    numbers: NumberStyle,
}

impl JsonDecoder {
    pub(crate) fn new(format: &TextFormat) -> JsonDecoder {
        JsonDecoder {
            schema: format.schema.clone(),
            dialect: format.dialect.clone(),
            numbers: format.dialect.numbers(None),
        }
    }

    /// Decodes one object from each line that is not blank. A row's locator is the offset of its line.
    pub(crate) fn decode_lines(&self, lines: &[u8]) -> DecodedLines {
        let mut output = RowsBuilder::for_lines(&self.schema, lines);
        let mut reader = ObjectReader::new(&self.schema.fields, &self.schema.used, self.numbers);
        if self.schema.inferred {
            reader.record_unknown_keys();
        }
        let json = JsonText::lines(lines);
        let is_all_valid_text = self.dialect.is_valid_text(lines);

        let mut start = 0;
        while start < lines.len() {
            let open = json.skip_space(start);
            if matches!(lines.get(open), None | Some(b'\n')) {
                start = open + 1;
            } else if !is_all_valid_text && !self.dialect.is_valid_text(&lines[start..next_line(lines, start)]) {
                output.reject(start, self.dialect.invalid_text_message());
                start = next_line(lines, start);
            } else {
                match read_row(&mut reader, &json, open, &mut output) {
                    Ok(end) => {
                        output.accept(start);
                        start = end + 1;
                    }
                    Err(error) => {
                        output.reject(start, error.describe(&json, start, &self.schema));
                        start = next_line(lines, start);
                    }
                }
            }
        }
        let mut warnings: Vec<InputWarning> = reader.take_unknown_keys().into_iter().map(key_not_inferred).collect();
        warnings.sort_by_key(|warning| warning.at);
        DecodedLines { rows: output.finish(&self.schema), consumed: lines.len(), warnings, last_row: None }
    }

    /// Decodes one object from each message, which may span lines. A row's locator is its message's index.
    pub(crate) fn decode_messages<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> DecodedRows {
        let mut output = RowsBuilder::new(&self.schema, messages.len());
        let mut reader = ObjectReader::new(&self.schema.fields, &self.schema.used, self.numbers);
        for (index, message) in messages.enumerate() {
            if !is_utf8(message) {
                output.reject(index, NOT_UTF8.into());
                continue;
            }
            let json = JsonText::document(message);
            match read_row(&mut reader, &json, json.skip_space(0), &mut output) {
                Ok(_) => output.accept(index),
                Err(error) => output.reject(index, error.describe(&json, 0, &self.schema)),
            }
        }
        output.finish(&self.schema)
    }
}

/// The warning for a key that first appears after the rows from which the columns were inferred.
fn key_not_inferred(UnknownKey { path, at }: UnknownKey) -> InputWarning {
    let text = format!(
        "the key {} is not in the first rows, from which the columns were inferred, so it is not read; to read it, \
         declare the columns",
        excerpt(&path)
    );
    InputWarning { kind: InputWarningKind::NotInferred, subject: path, at: Some(at), text }
}

/// Reads the object at `open`, which must be alone in its row. Returns the offset of the row's newline, or of the end.
#[inline(always)]
fn read_row(reader: &mut ObjectReader, json: &JsonText, open: usize, output: &mut RowsBuilder) -> JsonResult {
    if json.byte(open) != b'{' {
        return Err(expected("an object", open));
    }
    let end = json.skip_space(reader.read(json, open, &mut output.builders)?);
    match json.bytes.get(end) {
        None | Some(b'\n') => Ok(end),
        Some(b'{') => Err(expected("a line feed (in an array, a comma) before the next object", end)),
        Some(_) => Err(expected("the end of the row", end)),
    }
}

impl JsonError {
    /// The message for the rejected row, which starts at offset `start`.
    pub(crate) fn describe(&self, json: &JsonText, start: usize, schema: &SourceSchema) -> String {
        match self {
            JsonError::Syntax { at, .. } if json.byte(*at) == b'\n' && json.bytes[start..*at].trim_ascii() == b"{" => {
                "the object spans several lines; put each on one line, as `jq -c .` does".into()
            }
            JsonError::Syntax { at, wanted } if matches!(json.bytes.get(*at), None | Some(b'\n')) => {
                format!("invalid JSON: the row is cut off where {wanted} should follow")
            }
            JsonError::Syntax { at, wanted } => format!("invalid JSON: expected {wanted} at byte {}", at - start + 1),
            JsonError::TooDeep => format!("the JSON is nested more than {MAX_NESTING} levels deep"),
            JsonError::Value { column, problem } => schema.describe_bad_value(column, problem),
        }
    }
}
