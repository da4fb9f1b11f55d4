//! What CSV and JSON Lines have in common.
//!
//! A text is read in two steps. [`TextFormat::begin`] examines its first lines, such as a CSV header, and makes a
//! [`TextDecoder`]. That decoder then reads any run of whole lines that starts at a row, on any thread.

use std::mem;
use std::sync::Arc;

use weir_exec::Error;

use super::csv::{CsvDecoder, Header, Leeway, decoder_for_header, find_header, header_names, warning_while_waiting};
use super::json::JsonDecoder;
use super::text_start::{HEAD, check_text_start};
use super::{Decoded, Dialect, Format, Remark, Schema};

/// An error that keeps a whole input from being read, and not just one row.
#[derive(Debug)]
pub struct Refusal {
    /// What is wrong, worded to follow the input's name: "is compressed".
    pub problem: String,
    pub hint: String,
}

impl Refusal {
    pub fn new(problem: impl Into<String>, hint: impl Into<String>) -> Refusal {
        Refusal { problem: problem.into(), hint: hint.into() }
    }

    /// The error for the input called `name`.
    pub fn of(self, name: &str) -> Error {
        Error::outside(format!("{name} {}", self.problem), self.hint)
    }
}

/// The columns that a text is read into, and the options that say how it is written.
#[derive(Clone)]
pub struct TextFormat {
    pub schema: Arc<Schema>,
    pub dialect: Dialect,
}

impl TextFormat {
    /// Makes the decoder for a text that starts with the lines of `head`, and returns it with the offset of the first
    /// row. `at_eof` says whether the text ends with `head`. Returns None if more lines are needed, or if the whole
    /// text is blank.
    pub fn begin(&self, head: &[u8], at_eof: bool, leeway: &Leeway) -> Result<Option<(TextDecoder, usize)>, Refusal> {
        let text = check_text_start(head)?;
        let bom_length = head.len() - text.len();
        if text.is_empty() {
            return Ok(None);
        }
        if self.dialect.format == Format::Json {
            return Ok(Some((TextDecoder::Json(JsonDecoder::new(self)), bom_length)));
        }
        if !self.dialect.header {
            let decoder = CsvDecoder::for_headerless_text(self, text, at_eof, HEAD - bom_length);
            return Ok(decoder.map(|decoder| (TextDecoder::Csv(decoder), bom_length)));
        }
        let found = self.search_header(text, at_eof, HEAD - bom_length, leeway)?;
        Ok(found.map(|(decoder, start)| (TextDecoder::Csv(decoder), bom_length + start)))
    }

    /// A warning that says why `begin` gives no decoder yet for a growing text, if the cause looks like a mistake.
    pub fn remark_on_waiting(&self, head: &[u8], leeway: &Leeway) -> Option<Remark> {
        warning_while_waiting(check_text_start(head).ok()?, self, leeway)
    }

    /// The decoder for rows under a header that was read before. Returns None if the options no longer allow that
    /// header.
    pub fn under(&self, header: &Header, leeway: &Leeway) -> Result<Option<TextDecoder>, Refusal> {
        if self.dialect.format == Format::Json || !header.suits(&self.dialect) {
            return Ok(None);
        }
        Ok(Some(TextDecoder::Csv(decoder_for_header(header.clone(), self, leeway)?)))
    }

    /// The names in the header of the CSV text that starts with `head`, which need not have all the fields.
    pub fn header_names(&self, head: &[u8], at_eof: bool) -> Vec<String> {
        check_text_start(head).map(|text| header_names(text, at_eof, self)).unwrap_or_default()
    }

    /// Searches only the first `max_bytes` for the header, so that an endless text with none is not kept in memory.
    fn search_header(
        &self,
        text: &[u8],
        at_eof: bool,
        max_bytes: usize,
        leeway: &Leeway,
    ) -> Result<Option<(CsvDecoder, usize)>, Refusal> {
        if text.len() <= max_bytes {
            return find_header(text, at_eof, self, leeway);
        }
        let found = find_header(whole_lines(&text[..max_bytes], false), true, self, leeway)?;
        found.map(Some).ok_or_else(|| {
            let problem = format!("has no header in its first {} MiB", HEAD >> 20);
            Refusal::new(problem, "check `format:`; if it has none, set `header: false`")
        })
    }
}

/// `text` without a last line that has no newline. That line is kept if the input ends there (`at_eof`).
pub fn whole_lines(text: &[u8], at_eof: bool) -> &[u8] {
    if at_eof { text } else { &text[..memchr::memrchr(b'\n', text).map_or(0, |newline| newline + 1)] }
}

/// The offset of the line after the one that holds `at`, or else the length of `text`.
pub fn next_line(text: &[u8], at: usize) -> usize {
    memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |newline| at + newline + 1)
}

/// The result of decoding a run of lines.
pub struct DecodedLines {
    /// A row's locator is its offset in the lines.
    pub rows: Decoded,
    /// How many bytes were consumed. That is all of them, except for a last row that a quote or an escape keeps open.
    pub taken: usize,
    pub remarks: Vec<Remark>,
    /// What the last row of CSV looks like. It is None for JSON, and if there are no rows or only notes such as stand
    /// below a table.
    pub last_row: Option<LastRow>,
}

/// Whether the last row of a run of lines looks like a row of totals.
pub enum LastRow {
    Ordinary,
    /// The warning applies only if no later row follows in the input.
    Totals(Remark),
}

/// Decodes the rows of one text.
pub enum TextDecoder {
    Csv(CsvDecoder),
    Json(JsonDecoder),
}

impl TextDecoder {
    /// Decodes whole lines. `at_eof` says whether the text ends with them.
    pub fn decode(&self, lines: &[u8], at_eof: bool) -> DecodedLines {
        match self {
            TextDecoder::Csv(decoder) => decoder.decode_lines(lines, at_eof),
            TextDecoder::Json(decoder) => decoder.decode_lines(lines),
        }
    }

    pub fn header(&self) -> Option<&Header> {
        match self {
            TextDecoder::Csv(decoder) => decoder.header.as_ref(),
            TextDecoder::Json(_) => None,
        }
    }

    /// Returns the warnings that came up while the header was chosen. A second call returns none.
    pub fn take_header_remarks(&mut self) -> Vec<Remark> {
        match self {
            TextDecoder::Csv(decoder) => mem::take(&mut decoder.header_warnings),
            TextDecoder::Json(_) => Vec::new(),
        }
    }

    /// The text of the row that `lines` start with.
    pub fn first_row(&self, lines: &[u8]) -> String {
        let length = match self {
            TextDecoder::Csv(decoder) => decoder.row_length(lines),
            TextDecoder::Json(_) => next_line(lines, 0),
        };
        String::from_utf8_lossy(&lines[..length]).trim_end_matches(['\r', '\n']).to_string()
    }
}
