//! Reads lines or messages into a column of strings.
//!
//! The rows are copied once, into what becomes the column, and that is then checked for UTF-8 as a whole. Rows are
//! checked one by one only if that fails.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, NullArray, StringArray};
use arrow::buffer::OffsetBuffer;

use crate::format::decoded::{NOT_UTF8, RowsBuilder};
use crate::format::text::next_line;
use crate::format::{DecodedLines, DecodedRows, TextFormat};

/// Room is reserved for a row in every so many bytes of text.
const EXPECTED_LINE_BYTES: usize = 64;

/// Decodes a source whose only field is the line. It keeps no state between calls, so threads can share it.
pub(crate) struct LineDecoder {
    format: TextFormat,
}

impl LineDecoder {
    pub(crate) fn new(format: &TextFormat) -> LineDecoder {
        LineDecoder { format: format.clone() }
    }

    /// Gives a row for each line, blank or not. A row's locator is the offset of its line.
    pub(crate) fn decode_lines(&self, text: &[u8]) -> DecodedLines {
        let mut copied = CopiedRows::new(self.is_used(), text.len() / EXPECTED_LINE_BYTES, text.len());
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', text) {
            copied.push(start, without_return(&text[start..newline]));
            start = newline + 1;
        }
        if start < text.len() {
            copied.push(start, without_return(&text[start..]));
        }
        let rows = self.validate(copied, || self.format.dialect.invalid_text_message());
        DecodedLines { rows, consumed: text.len(), warnings: Vec::new(), last_row: None }
    }

    /// Gives a row for each message, with any line breaks that it has. A row's locator is its message's index.
    pub(crate) fn decode_messages<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> DecodedRows {
        let messages: Vec<&[u8]> = messages.collect();
        let size = messages.iter().map(|message| message.len()).sum();
        let mut copied = CopiedRows::new(self.is_used(), messages.len(), size);
        for (index, message) in messages.into_iter().enumerate() {
            copied.push(index, message);
        }
        self.validate(copied, || NOT_UTF8.into())
    }

    /// The first line of `text`, without its line end.
    pub(crate) fn first_line(text: &[u8]) -> &[u8] {
        let line = &text[..next_line(text, 0)];
        without_return(line.strip_suffix(b"\n").unwrap_or(line))
    }

    fn is_used(&self) -> bool {
        self.format.schema.used[0]
    }

    /// Makes the column. A row that is not valid text is rejected with the message that `reason` gives.
    fn validate(&self, copied: CopiedRows, reason: impl Fn() -> String) -> DecodedRows {
        let CopiedRows { keeps_text, locators, offsets, bytes } = copied;
        let all_valid = |column: ArrayRef, locators| DecodedRows { columns: vec![column], locators, malformed: vec![] };
        if !keeps_text {
            return all_valid(Arc::new(NullArray::new(locators.len())), locators);
        }

        let TextFormat { schema, dialect } = &self.format;
        let rows = BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), None);
        // Text that was converted from another encoding is always UTF-8, and shows its faults in another way.
        if (dialect.encoding.is_none() || dialect.is_valid_text(rows.value_data()))
            && let Ok(texts) = StringArray::try_from_binary(rows.clone())
        {
            return all_valid(Arc::new(texts), locators);
        }

        let mut output = RowsBuilder::new(schema, locators.len());
        for (row, locator) in rows.iter().flatten().zip(locators) {
            if dialect.is_valid_text(row) {
                output.builders[0].push_text(row);
                output.accept(locator as usize);
            } else {
                output.reject(locator as usize, reason());
            }
        }
        output.finish(schema)
    }
}

/// Drops the first half of a CRLF. A last line loses it too, so that it reads the same once its line feed has come.
#[inline]
fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Rows in the layout of an Arrow column, whose bytes have not been checked.
struct CopiedRows {
    /// Whether the flow uses the text. If not, only the locators are kept.
    keeps_text: bool,
    locators: Vec<u32>,
    /// Zero, and then the end of each row in `bytes`.
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

impl CopiedRows {
    /// Reserves room for `rows` rows of `size` bytes in all.
    fn new(keeps_text: bool, rows: usize, size: usize) -> CopiedRows {
        let mut copied =
            CopiedRows { keeps_text, locators: Vec::with_capacity(rows), offsets: vec![0], bytes: Vec::new() };
        if keeps_text {
            copied.offsets.reserve(rows);
            copied.bytes.reserve(size);
        }
        copied
    }

    #[inline]
    fn push(&mut self, locator: usize, row: &[u8]) {
        self.locators.push(locator as u32);
        if self.keeps_text {
            self.bytes.extend_from_slice(row);
            self.offsets.push(self.bytes.len() as i32);
        }
    }
}
