//! Reads JSON objects straight into columns, led by the schema. Other members are validated and passed over.

mod array;
mod non_finite;
mod object;
pub mod sample;
mod syntax;
mod value;

use std::sync::Arc;

use weir_values::excerpt;

pub use array::{ArrayAsLines, starts_an_array};
pub use non_finite::quote_non_finite;
use object::ObjectReader;
use syntax::{Fault, Step, expected};
pub use syntax::{Json, MOST_NESTING, Next};
pub use value::ValueReader;

use super::batch::{Batch, NOT_UTF8, is_utf8};
use super::numbers::NumberStyle;
use super::text::next_line;
use super::{Decoded, DecodedLines, Dialect, Remark, RemarkKind, Schema, TextFormat};

pub struct JsonDecoder {
    schema: Arc<Schema>,
    dialect: Dialect,
    numbers: NumberStyle,
}

impl JsonDecoder {
    pub fn new(format: &TextFormat) -> JsonDecoder {
        JsonDecoder {
            schema: format.schema.clone(),
            dialect: format.dialect.clone(),
            numbers: format.dialect.numbers(None),
        }
    }

    pub fn decode_lines(&self, lines: &[u8]) -> DecodedLines {
        let mut batch = Batch::for_lines(&self.schema, lines);
        let mut reader = ObjectReader::new(&self.schema.fields, &self.schema.used, self.numbers);
        if self.schema.inferred {
            reader.note_unknown_keys();
        }
        let (json, all_text) = (Json::lines(lines), self.dialect.is_text(lines));
        let mut start = 0;
        while start < lines.len() {
            let open = json.space(start);
            if matches!(lines.get(open), None | Some(b'\n')) {
                start = open + 1;
            } else if !all_text && !self.dialect.is_text(&lines[start..next_line(lines, start)]) {
                batch.reject(start, self.dialect.not_text());
                start = next_line(lines, start);
            } else {
                match read_row(&mut reader, &json, open, &mut batch) {
                    Ok(end) => {
                        batch.accept(start);
                        start = end + 1;
                    }
                    Err(fault) => {
                        batch.reject(start, fault.describe(&json, start, &self.schema));
                        start = next_line(lines, start);
                    }
                }
            }
        }
        let mut remarks: Vec<Remark> = reader.take_unknown_keys().into_iter().map(key_not_inferred).collect();
        remarks.sort_by_key(|remark| remark.at);
        DecodedLines { rows: batch.finish(&self.schema), taken: lines.len(), remarks, last_row: None }
    }

    pub fn decode_messages<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> Decoded {
        let mut batch = Batch::new(&self.schema, messages.len());
        let mut reader = ObjectReader::new(&self.schema.fields, &self.schema.used, self.numbers);
        for (index, message) in messages.enumerate() {
            if !is_utf8(message) {
                batch.reject(index, NOT_UTF8.into());
                continue;
            }
            let json = Json::document(message);
            match read_row(&mut reader, &json, json.space(0), &mut batch) {
                Ok(_) => batch.accept(index),
                Err(fault) => batch.reject(index, fault.describe(&json, 0, &self.schema)),
            }
        }
        batch.finish(&self.schema)
    }
}

fn key_not_inferred((key, at): (String, usize)) -> Remark {
    let text = format!(
        "the key {} is not in the first rows, from which the columns were inferred, so it is not read; to read it, \
         declare the columns",
        excerpt(&key)
    );
    Remark { kind: RemarkKind::NotInferred, subject: key, at: Some(at), text }
}

/// Gives the offset of the row's newline, or of the end.
#[inline(always)]
fn read_row(reader: &mut ObjectReader, json: &Json, open: usize, batch: &mut Batch) -> Step {
    if json.byte(open) != b'{' {
        return Err(expected("an object", open));
    }
    let end = json.space(reader.read(json, open, &mut batch.builders)?);
    match json.bytes.get(end) {
        None | Some(b'\n') => Ok(end),
        Some(b'{') => Err(expected("a line feed (in an array, a comma) before the next object", end)),
        Some(_) => Err(expected("the end of the row", end)),
    }
}

impl Fault {
    /// `start` is the offset of the row.
    pub fn describe(&self, json: &Json, start: usize, schema: &Schema) -> String {
        match self {
            Fault::Syntax { at, .. } if json.byte(*at) == b'\n' && json.bytes[start..*at].trim_ascii() == b"{" => {
                "the object spans several lines; put each on one line, as `jq -c .` does".into()
            }
            Fault::Syntax { at, wanted } if matches!(json.bytes.get(*at), None | Some(b'\n')) => {
                format!("invalid JSON: the row is cut off where {wanted} should follow")
            }
            Fault::Syntax { at, wanted } => format!("invalid JSON: expected {wanted} at byte {}", at - start + 1),
            Fault::TooDeep => format!("the JSON is nested more than {MOST_NESTING} levels deep"),
            Fault::Value { column, problem } => schema.blame(column, problem),
        }
    }
}
