//! Decodes JSON objects straight into columns, guided by the schema. No tree of values is built.
//!
//! Members that no used field names are validated and skipped. A row either gives one value to every used column or is
//! rejected whole.
//!
//! `object` reads one row at a time, and defines what a row means. `groups` and `scan` read many at once, which is faster,
//! and leave every unusual row to `object`.

mod array;
mod groups;
mod map;
mod non_finite;
mod object;
pub(crate) mod sample;
mod scan;
mod syntax;
mod value;

use std::ops::Range;
use std::sync::Arc;

use weir_values::excerpt;

pub(crate) use array::{ArrayAsLines, starts_an_array};
use groups::{FindLines, GROUP_BYTES, push_group};
pub(crate) use non_finite::quote_non_finite;
use object::{ObjectReader, UnknownKey};
use scan::{Group, MAX_GROUP_ROWS, MAX_TEXT_BYTES, Scanner};
pub(crate) use syntax::{JsonError, JsonResult, JsonText, MAX_NESTING, NextItem, expected};
pub(crate) use value::ValueReader;

use super::decoded::{NOT_UTF8, RowsBuilder, is_utf8};
use super::numbers::NumberStyle;
use super::simd::{BLOCK_BYTES, InstructionSet, Offsets};
use super::text::next_line;
use super::{DecodedLines, DecodedRows, Dialect, InputWarning, InputWarningKind, SourceSchema, TextFormat};

/// Less text than this is read row by row, since a scanner takes a while to set up.
const MIN_SCANNED_BYTES: usize = 2 << 10;
const MIN_SCANNED_MESSAGES: usize = 16;

/// Decodes JSON Lines, or JSON messages. It keeps no state between calls, so threads can share it.
pub(crate) struct JsonDecoder {
    schema: Arc<SourceSchema>,
    dialect: Dialect,
    /// How numbers are written inside strings.
    numbers: NumberStyle,
    /// What groups of rows are scanned with. If it is `None`, every row is read alone.
    pub instructions: Option<InstructionSet>,
}

impl JsonDecoder {
    pub(crate) fn new(format: &TextFormat) -> JsonDecoder {
        JsonDecoder {
            schema: format.schema.clone(),
            dialect: format.dialect.clone(),
            numbers: format.dialect.numbers(None),
            instructions: Some(InstructionSet::chosen()),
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
        let read_alone = |start: usize, reader: &mut ObjectReader, output: &mut RowsBuilder| {
            self.read_line(&json, start, is_all_valid_text, reader, output)
        };

        let mut start = 0;
        let can_scan = is_all_valid_text && (MIN_SCANNED_BYTES..=MAX_TEXT_BYTES).contains(&lines.len());
        if let Some((instructions, mut scanner)) = self.scanner(can_scan) {
            let (mut newlines, mut rows) = (Offsets::default(), Vec::new());
            while start < lines.len() {
                start = instructions.run(FindLines { text: lines, start, newlines: &mut newlines, lines: &mut rows });
                let locator = |row: usize| rows[row].start;
                push_group(
                    Group { json, rows: &rows },
                    &mut scanner,
                    &mut reader,
                    &mut output,
                    locator,
                    |row, reader, output| {
                        read_alone(rows[row].start, reader, output);
                    },
                );
            }
        }
        while start < lines.len() {
            start = read_alone(start, &mut reader, &mut output);
        }
        let mut warnings: Vec<InputWarning> = reader.take_unknown_keys().into_iter().map(key_not_inferred).collect();
        warnings.sort_by_key(|warning| warning.at);
        DecodedLines { rows: output.finish(&self.schema), consumed: lines.len(), warnings, last_row: None }
    }

    fn scanner(&self, is_worthwhile: bool) -> Option<(InstructionSet, Scanner)> {
        let instructions = self.instructions.filter(|_| is_worthwhile)?;
        Some((instructions, Scanner::new(&self.schema, instructions)?))
    }

    /// Pushes, rejects or skips the line at `start`, and returns the offset of the next.
    fn read_line(
        &self,
        json: &JsonText,
        start: usize,
        is_valid_text: bool,
        reader: &mut ObjectReader,
        output: &mut RowsBuilder,
    ) -> usize {
        let lines = json.bytes;
        let open = json.skip_space(start);
        if matches!(lines.get(open), None | Some(b'\n')) {
            return open + 1;
        }
        if !is_valid_text && !self.dialect.is_valid_text(&lines[start..next_line(lines, start)]) {
            output.reject(start, self.dialect.invalid_text_message());
            return next_line(lines, start);
        }
        match read_row(reader, json, open, output) {
            Ok(end) => {
                output.accept(start);
                end + 1
            }
            Err(error) => {
                output.reject(start, error.describe(json, start, &self.schema));
                next_line(lines, start)
            }
        }
    }

    /// Decodes one object from each message, which may span lines. A row's locator is its message's index.
    pub(crate) fn decode_messages<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> DecodedRows {
        let messages: Vec<&[u8]> = messages.collect();
        let mut output = RowsBuilder::new(&self.schema, messages.len());
        let mut reader = ObjectReader::new(&self.schema.fields, &self.schema.used, self.numbers);
        let mut scanner = self.scanner(messages.len() >= MIN_SCANNED_MESSAGES);
        let (mut text, mut rows) = (Vec::new(), Vec::new());
        let mut first = 0;
        while first < messages.len() {
            join_as_lines(&messages[first..], &mut text, &mut rows);
            let read_alone = |row: usize, reader: &mut ObjectReader, output: &mut RowsBuilder| {
                self.read_message(messages[first + row], first + row, reader, output);
            };
            match &mut scanner {
                Some((_, scanner)) if text.len() <= MAX_TEXT_BYTES && is_utf8(&text) => {
                    let group = Group { json: JsonText::lines(&text), rows: &rows };
                    push_group(group, scanner, &mut reader, &mut output, |row| first + row, read_alone);
                }
                _ => (0..rows.len()).for_each(|row| read_alone(row, &mut reader, &mut output)),
            }
            first += rows.len();
        }
        output.finish(&self.schema)
    }

    /// Pushes or rejects the message with this index.
    fn read_message(&self, message: &[u8], index: usize, reader: &mut ObjectReader, output: &mut RowsBuilder) {
        if !is_utf8(message) {
            return output.reject(index, NOT_UTF8.into());
        }
        let json = JsonText::document(message);
        match read_row(reader, &json, json.skip_space(0), output) {
            Ok(_) => output.accept(index),
            Err(error) => output.reject(index, error.describe(&json, 0, &self.schema)),
        }
    }
}

/// Replaces `text` with as many of the first `messages` as make a group, each on a line, and `rows` with their places.
fn join_as_lines(messages: &[&[u8]], text: &mut Vec<u8>, rows: &mut Vec<Range<usize>>) {
    text.clear();
    rows.clear();
    for message in messages.iter().take(MAX_GROUP_ROWS) {
        let start = text.len();
        text.extend_from_slice(message.strip_suffix(b"\n").unwrap_or(message));
        rows.push(start..text.len());
        text.push(b'\n');
        if text.len() >= GROUP_BYTES {
            break;
        }
    }
    // The padding lets the last row be searched in whole blocks too.
    text.extend([b'\n'; 2 * BLOCK_BYTES]);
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
