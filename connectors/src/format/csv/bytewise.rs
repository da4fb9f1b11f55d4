//! The slow, general way to cut a row into cells: one byte at a time.
//!
//! It handles what the fast splitter in `split.rs` does not: an escape character, a quote other than `"`, no quoting at
//! all, and lines that are read again with their quotes as plain text.

use super::cell::{CellForm, CellSpan, CsvSyntax};
use super::split_error::{MAX_CELLS, SplitError, SplitErrorKind};

/// PostgreSQL's dumps end a table's rows with this line.
const END_OF_DATA: &[u8] = b"\\.";

/// A text to be split with any [`CsvSyntax`].
pub(crate) struct BytewiseSplitter<'a> {
    pub bytes: &'a [u8],
    pub syntax: CsvSyntax,
    /// Whether the text ends with `bytes`. If not, they end in a newline.
    pub at_eof: bool,
    /// The error of the earlier malformed row that was scanned furthest. It keeps the time linear.
    pub error: SplitError,
}

/// Replaces `cells` with those of the one line at `start`. A quote that does not enclose a cell is plain text.
pub(crate) fn split_line(bytes: &[u8], start: usize, syntax: CsvSyntax, cells: &mut Vec<CellSpan>) {
    let end = memchr::memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length);
    let line = BytewiseSplitter { bytes: &bytes[..end], syntax, at_eof: true, error: SplitError::NONE };
    cells.clear();
    let mut at = start;
    while at <= end && cells.len() <= MAX_CELLS {
        let (cell, after) = line.cell(at).unwrap_or_else(|_| line.unquoted(at));
        cells.push(cell);
        at = after + 1;
    }
}

impl BytewiseSplitter<'_> {
    /// Replaces `cells` with those of the row at `start`, and returns the offset of the next row.
    pub(crate) fn split(&self, start: usize, cells: &mut Vec<CellSpan>) -> Result<usize, SplitError> {
        cells.clear();
        let mut at = start;
        while cells.len() < MAX_CELLS {
            let (cell, end) = self.cell(at)?;
            if end == self.bytes.len() && !self.at_eof {
                // The last newline is escaped, so the row goes on.
                return Err(SplitError { kind: SplitErrorKind::OpenQuote, reached: end });
            }
            cells.push(cell);
            at = end + 1;
            if self.bytes.get(end) != Some(&self.syntax.delimiter) {
                if self.syntax.escape.is_some() && self.bytes[start..end].trim_ascii_end() == END_OF_DATA {
                    cells.clear();
                }
                return Ok(at.min(self.bytes.len()));
            }
        }
        Err(SplitError { kind: SplitErrorKind::TooManyCells, reached: at })
    }

    /// Returns the cell that starts at `start`, and the offset of the delimiter or newline that ends it.
    fn cell(&self, start: usize) -> Result<(CellSpan, usize), SplitError> {
        let is_padding = |byte: &&u8| **byte == b' ' && **byte != self.syntax.delimiter;
        let open = start + self.bytes[start..].iter().take_while(is_padding).count();
        match self.syntax.quote {
            Some(quote) if self.bytes.get(open) == Some(&quote) => self.quoted(open, quote),
            _ => Ok(self.unquoted(start)),
        }
    }

    /// Like `cell`, for a cell whose opening quote is at `open`.
    fn quoted(&self, open: usize, quote: u8) -> Result<(CellSpan, usize), SplitError> {
        let mut close = open + 1;
        let mut form = CellForm::Verbatim;
        loop {
            match self.bytes.get(close..).unwrap_or_default() {
                [] => return Err(SplitError { kind: SplitErrorKind::OpenQuote, reached: self.bytes.len() }),
                [first, second, ..] if Some(*first) == self.syntax.escape || [*first, *second] == [quote; 2] => {
                    form = CellForm::QuotedEscaped;
                    close += 2;
                }
                [first, ..] if *first == quote => break,
                [b'\n', ..] if close < self.error.reached => return Err(self.error),
                _ => close += 1,
            }
        }
        let is_padding = |byte: &&u8| byte.is_ascii_whitespace() && !self.ends_cell(**byte);
        let end = close + 1 + self.bytes[close + 1..].iter().take_while(is_padding).count();
        match self.bytes.get(end) {
            Some(byte) if !self.ends_cell(*byte) => {
                Err(SplitError { kind: SplitErrorKind::TextAfterQuote, reached: end })
            }
            _ => Ok((CellSpan::new(open + 1..close, form), end)),
        }
    }

    /// Like `cell`, but any quote is plain text.
    fn unquoted(&self, start: usize) -> (CellSpan, usize) {
        let CsvSyntax { delimiter, quote, escape, .. } = self.syntax;
        // The text from `after_last_escape` on holds no escape.
        let mut after_last_escape = start;
        let end = loop {
            let stop = memchr::memchr3(delimiter, b'\n', escape.unwrap_or(b'\n'), &self.bytes[after_last_escape..]);
            let stop = stop.map_or(self.bytes.len(), |length| after_last_escape + length);
            match self.bytes[stop..] {
                // MySQL escapes only the first byte of a line's terminator.
                [first, b'\r', b'\n', ..] if Some(first) == escape => after_last_escape = stop + 3,
                [first, _, ..] if Some(first) == escape => after_last_escape = stop + 2,
                [first] if Some(first) == escape => after_last_escape = stop + 1,
                _ => break stop,
            }
        };
        let is_last = self.bytes.get(end) != Some(&delimiter);
        let ends_in_crlf = is_last && !self.syntax.keeps_last_cr && self.bytes[after_last_escape..end].ends_with(b"\r");
        let text_end = end - usize::from(ends_in_crlf);
        let form = match self.bytes[start..text_end] {
            // The decoder looks for the mark of a null among the bare cells.
            [first, b'N'] if Some(first) == escape => CellForm::Bare,
            _ if after_last_escape > start => CellForm::Escaped,
            // With escapes and no quotes, a writer has no other way to keep padding, or to write an empty string.
            _ if escape.is_some() && quote.is_none() => CellForm::Verbatim,
            _ => CellForm::Bare,
        };
        (CellSpan::new(start..text_end, form), end)
    }

    fn ends_cell(&self, byte: u8) -> bool {
        byte == self.syntax.delimiter || byte == b'\n'
    }
}
