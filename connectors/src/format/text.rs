//! What CSV, JSON Lines and plain lines have in common.
//!
//! A text is read in two steps. [`TextFormat::begin`] examines its first lines, such as a CSV header, and makes a
//! [`TextDecoder`]. That decoder then reads any run of whole lines that starts at a row, on any thread.

use std::mem;
use std::sync::Arc;

use weir_exec::Error;

use super::csv::{
    CsvDecoder, CsvHeader, HeaderContext, decoder_for_header, find_header, header_names, warning_while_waiting,
};
use super::json::JsonDecoder;
use super::lines::LineDecoder;
use super::text_start::{HEAD_BYTES, check_text_start};
use super::{DecodedRows, Dialect, Format, InputWarning, SourceSchema};

/// An error that keeps a whole input from being read, and not just one row.
#[derive(Debug)]
pub(crate) struct UnreadableInput {
    /// What is wrong, worded to follow the input's name: "is compressed".
    pub problem: String,
    pub hint: String,
}

impl UnreadableInput {
    pub(crate) fn new(problem: impl Into<String>, hint: impl Into<String>) -> UnreadableInput {
        UnreadableInput { problem: problem.into(), hint: hint.into() }
    }

    /// The error for the input called `name`.
    pub(crate) fn into_error(self, name: &str) -> Error {
        Error::outside(format!("{name} {}", self.problem), self.hint)
    }
}

/// The columns that a text is read into, and the options that say how it is written.
#[derive(Clone)]
pub(crate) struct TextFormat {
    pub schema: Arc<SourceSchema>,
    pub dialect: Dialect,
}

/// What the first lines of a text have shown: how its rows are decoded, and where they start.
pub(crate) struct TextStart {
    pub decoder: TextDecoder,
    /// The byte offset of the first row, past any byte order mark, titles and header.
    pub first_row: usize,
}

impl TextFormat {
    /// Makes the decoder for a text that starts with the lines of `head`, and returns it with the offset of the first
    /// row. `at_eof` says whether the text ends with `head`. Returns None if more lines are needed, or if the whole
    /// text is blank.
    pub(crate) fn begin(
        &self,
        head: &[u8],
        at_eof: bool,
        context: &HeaderContext,
    ) -> Result<Option<TextStart>, UnreadableInput> {
        let text = check_text_start(head)?;
        let bom_length = head.len() - text.len();
        if text.is_empty() {
            return Ok(None);
        }
        if self.dialect.format == Format::Json {
            return Ok(Some(TextStart { decoder: TextDecoder::Json(JsonDecoder::new(self)), first_row: bom_length }));
        }
        if self.dialect.format == Format::Lines {
            return Ok(Some(TextStart { decoder: TextDecoder::Lines(LineDecoder::new(self)), first_row: bom_length }));
        }
        if !self.dialect.header {
            let decoder = CsvDecoder::for_headerless_text(self, text, at_eof, HEAD_BYTES - bom_length);
            return Ok(decoder.map(|decoder| TextStart { decoder: TextDecoder::Csv(decoder), first_row: bom_length }));
        }
        let found = self.search_header(text, at_eof, HEAD_BYTES - bom_length, context)?;
        Ok(found
            .map(|(decoder, start)| TextStart { decoder: TextDecoder::Csv(decoder), first_row: bom_length + start }))
    }

    /// A warning that says why `begin` gives no decoder yet for a growing text, if the cause looks like a mistake.
    pub(crate) fn warning_while_waiting(&self, head: &[u8], context: &HeaderContext) -> Option<InputWarning> {
        warning_while_waiting(check_text_start(head).ok()?, self, context)
    }

    /// The decoder for rows under a header that was read before. Returns None if the options no longer allow that
    /// header.
    pub(crate) fn decoder_for_header(
        &self,
        header: &CsvHeader,
        context: &HeaderContext,
    ) -> Result<Option<TextDecoder>, UnreadableInput> {
        if matches!(self.dialect.format, Format::Json | Format::Lines) || !header.suits(&self.dialect) {
            return Ok(None);
        }
        Ok(Some(TextDecoder::Csv(decoder_for_header(header.clone(), self, context)?)))
    }

    /// The names in the header of the CSV text that starts with `head`, which need not have all the fields.
    pub(crate) fn header_names(&self, head: &[u8], at_eof: bool) -> Vec<String> {
        check_text_start(head).map(|text| header_names(text, at_eof, self)).unwrap_or_default()
    }

    /// Searches only the first `max_bytes` for the header, so that an endless text with none is not kept in memory.
    fn search_header(
        &self,
        text: &[u8],
        at_eof: bool,
        max_bytes: usize,
        context: &HeaderContext,
    ) -> Result<Option<(CsvDecoder, usize)>, UnreadableInput> {
        if text.len() <= max_bytes {
            return find_header(text, at_eof, self, context);
        }
        let found = find_header(whole_lines(&text[..max_bytes], false), true, self, context)?;
        found.map(Some).ok_or_else(|| {
            let problem = format!("has no header in its first {} MiB", HEAD_BYTES >> 20);
            UnreadableInput::new(problem, "check `format:`; if it has none, set `header: false`")
        })
    }
}

/// `text` without a last line that has no newline. That line is kept if the input ends there (`at_eof`).
pub(crate) fn whole_lines(text: &[u8], at_eof: bool) -> &[u8] {
    if at_eof { text } else { &text[..memchr::memrchr(b'\n', text).map_or(0, |newline| newline + 1)] }
}

/// The offset of the line after the one that holds `at`, or else the length of `text`.
pub(crate) fn next_line(text: &[u8], at: usize) -> usize {
    memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |newline| at + newline + 1)
}

/// The result of decoding a run of lines.
pub(crate) struct DecodedLines {
    /// A row's locator is its offset in the lines.
    pub rows: DecodedRows,
    /// How many bytes were consumed. That is all of them, except for a last row that a quote or an escape keeps open.
    pub consumed: usize,
    pub warnings: Vec<InputWarning>,
    /// What the last row of CSV looks like. It is None in other formats, and if there are no rows or only notes such
    /// as stand below a table.
    pub last_row: Option<LastRow>,
}

/// Whether the last row of a run of lines looks like a row of totals.
pub(crate) enum LastRow {
    Ordinary,
    /// The warning applies only if no later row follows in the input.
    Totals(InputWarning),
}

/// Decodes the rows of one text.
pub(crate) enum TextDecoder {
    Csv(CsvDecoder),
    Json(JsonDecoder),
    Lines(LineDecoder),
}

impl TextDecoder {
    /// Decodes whole lines. `at_eof` says whether the text ends with them.
    pub(crate) fn decode(&self, lines: &[u8], at_eof: bool) -> DecodedLines {
        match self {
            TextDecoder::Csv(decoder) => decoder.decode_lines(lines, at_eof),
            TextDecoder::Json(decoder) => decoder.decode_lines(lines),
            TextDecoder::Lines(decoder) => decoder.decode_lines(lines),
        }
    }

    pub(crate) fn header(&self) -> Option<&CsvHeader> {
        match self {
            TextDecoder::Csv(decoder) => decoder.header.as_ref(),
            TextDecoder::Json(_) | TextDecoder::Lines(_) => None,
        }
    }

    /// Returns the warnings that came up while the header was chosen. A second call returns none.
    pub(crate) fn take_header_warnings(&mut self) -> Vec<InputWarning> {
        match self {
            TextDecoder::Csv(decoder) => mem::take(&mut decoder.header_warnings),
            TextDecoder::Json(_) | TextDecoder::Lines(_) => Vec::new(),
        }
    }

    /// The text of the row that `lines` start with.
    pub(crate) fn first_row(&self, lines: &[u8]) -> String {
        let length = match self {
            TextDecoder::Csv(decoder) => decoder.row_length(lines),
            TextDecoder::Json(_) => next_line(lines, 0),
            TextDecoder::Lines(_) => return String::from_utf8_lossy(LineDecoder::first_line(lines)).into_owned(),
        };
        String::from_utf8_lossy(&lines[..length]).trim_end_matches(['\r', '\n']).to_string()
    }
}
