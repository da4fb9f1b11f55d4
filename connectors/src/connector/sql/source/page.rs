//! Holds consecutive rows of a query's result, each written as a JSON object of the server's text values.
//!
//! The JSON decoder then reads them, so values are parsed, and found malformed, by the same rules as in any other
//! source.

use std::io::Write;
use std::sync::Arc;

use serde::de::IgnoredAny;
use weir_exec::column::write_json_string;
use weir_exec::{Provenance, Slice};
use weir_values::digits_to_base64;

use super::postgres_text;
use super::query::{ScanQuery, UsedColumn};
use crate::connector::sql::connection::TextValue;
use crate::format::{DecodedRows, MalformedRow, MessageDecoder};

/// Where one row lies in a page's text. Its JSON object is followed by its label, which names it if it is rejected.
#[derive(Clone, Copy)]
struct RowOffsets {
    json_start: usize,
    label_start: usize,
    label_end: usize,
}

/// The rows that the reader thread sends to the engine at once.
#[derive(Default)]
pub(crate) struct RowPage {
    text: Vec<u8>,
    offsets: Vec<RowOffsets>,
}

impl RowPage {
    pub(crate) fn rows(&self) -> usize {
        self.offsets.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len() + size_of_val(self.offsets.as_slice())
    }

    /// Appends a row. Its label is `/` before each value of its primary key, or `:number` if the table has no such key.
    pub(crate) fn push(&mut self, query: &ScanQuery, row: &[TextValue], number: u64) {
        let out = &mut self.text;
        let json_start = out.len();
        out.push(b'{');
        for (index, column) in query.used_columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            out.extend_from_slice(&column.json_key);
            write_value(column, row.get(column.index).copied().flatten(), out);
        }
        out.push(b'}');

        let label_start = out.len();
        let key = query.key(row);
        for part in key {
            out.push(b'/');
            out.extend_from_slice(part.unwrap_or_default());
        }
        if key.is_empty() {
            _ = write!(out, ":{number}");
        }
        self.offsets.push(RowOffsets { json_start, label_start, label_end: out.len() });
    }

    /// Decodes the rows into Arrow columns. Returns `None` for an empty page.
    pub(crate) fn decode(self, decoder: &MessageDecoder, table: &Arc<str>) -> Option<Slice> {
        if self.offsets.is_empty() {
            return None;
        }
        let DecodedRows { columns, locators, malformed } =
            decoder.decode(self.offsets.iter().map(|row| &self.text[row.json_start..row.label_start]));
        let provenance = Arc::new(PageProvenance { table: Arc::clone(table), page: self });
        let malformed = MalformedRow::into_pairs(malformed);
        Some(Slice { columns, partition: 0, locators, malformed, provenance })
    }
}

/// Appends one value as JSON: a record, a list or a map as it is, and anything else as a string.
pub(crate) fn write_value(column: &UsedColumn, cell: TextValue, out: &mut Vec<u8>) {
    let Some(bytes) = cell else { return out.extend_from_slice(b"null") };
    // An invalid byte is passed on, so that the decoder rejects the row as not UTF-8.
    let Ok(text) = std::str::from_utf8(bytes) else { return out.extend_from_slice(b"\"\xFF\"") };
    if column.is_hex_of_bytes {
        return write_json_string(&digits_to_base64(text), out);
    }
    let rewritten = column.postgres_type.as_ref().and_then(|ty| postgres_text::rewrite(text, ty));
    let text = rewritten.as_deref().unwrap_or(text);
    if column.is_nested && serde_json::from_str::<IgnoredAny>(text).is_ok() {
        // In valid JSON a line break can only stand between tokens, so a space can replace it.
        out.extend(text.bytes().map(|byte| if byte == b'\n' { b' ' } else { byte }));
    } else if column.is_instant && rewritten.is_none() && is_ordinary_time(text) {
        // The connection is in UTC. The `Z` keeps the flow's default time zone from being applied.
        write_json_string(text.strip_suffix("+00").unwrap_or(text), out);
        out.insert(out.len() - 1, b'Z');
    } else {
        write_json_string(text, out);
    }
}

/// Whether a zone can be appended to the time. It cannot to PostgreSQL's `infinity`, a time BC or MySQL's zero date.
fn is_ordinary_time(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit()) && !text.starts_with("0000-00")
}

/// Keeps a page after it is decoded, so that a rejected row can be named and shown.
struct PageProvenance {
    table: Arc<str>,
    page: RowPage,
}

impl Provenance for PageProvenance {
    fn describe(&self, locator: u32) -> (String, String) {
        let RowOffsets { json_start, label_start, label_end } = self.page.offsets[locator as usize];
        let text = |from: usize, to: usize| String::from_utf8_lossy(&self.page.text[from..to]).into_owned();
        (format!("{}{}", self.table, text(label_start, label_end)), text(json_start, label_start))
    }
}
