//! Cuts CSV into rows and cells by stepping from one structural character (a delimiter, newline or quote) to the next.
//!
//! A quote opens a cell only at the cell's start, spaces aside. If a row's quotes do not enclose its cells, its first
//! line is read again with the quotes as plain text. If that gives no row either, only that line is rejected.

use super::bytewise::{BytewiseSplitter, split_line};
use super::cell::{CellForm, CellSpan, CsvSyntax, RowWidth};
use super::split_error::{MAX_CELLS, SplitError, SplitErrorKind};
use super::stray_quote::{QuoteVerdict, classify_open_quote};
use crate::format::simd::csv_structurals;
use crate::format::text::next_line;

/// What [`RowSplitter::split`] found.
pub(crate) enum SplitOutcome {
    /// A row, whose cells are in [`RowSplitter::cells`].
    Row,
    /// A malformed line, which has been skipped.
    Malformed(SplitErrorKind),
    /// There is no further row, or none that is complete.
    End,
}

/// Yields the offsets of the structural characters in order, from a bit mask of 64 bytes at a time.
#[derive(Clone, Copy)]
struct StructuralScanner<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// The offset of the 64 bytes that `mask` describes.
    block: usize,
    /// One bit for each structural character of the block that has not been yielded yet.
    mask: u64,
}

impl<'a> StructuralScanner<'a> {
    fn new(bytes: &'a [u8], delimiter: u8, from: usize) -> Self {
        StructuralScanner { bytes, delimiter, block: from, mask: csv_structurals(&bytes[from..], delimiter) }
    }

    /// The offset of the next structural character, or else the length of the input.
    #[inline(always)]
    fn next_offset(&mut self) -> usize {
        while self.mask == 0 {
            self.block += 64;
            if self.block >= self.bytes.len() {
                return self.bytes.len();
            }
            self.mask = csv_structurals(&self.bytes[self.block..], self.delimiter);
        }
        let at = self.block + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        at
    }

    /// Returns the cell that the quote at `open` starts, and the offset of the delimiter or newline that ends it.
    /// `on_line_break` is called at each line break inside the quotes, and can end the scan with an error.
    #[inline(always)]
    fn quoted(
        &mut self,
        open: usize,
        mut on_line_break: impl FnMut(usize) -> Result<(), SplitErrorKind>,
    ) -> Result<(CellSpan, usize), SplitErrorKind> {
        let mut form = CellForm::Verbatim;
        let close = loop {
            let at = self.next_offset();
            match self.bytes[at..] {
                [] => return Err(SplitErrorKind::OpenQuote),
                [b'"', b'"', ..] => {
                    self.next_offset();
                    form = CellForm::QuotedEscaped;
                }
                [b'"', ..] => break at,
                [b'\n', ..] => on_line_break(at)?,
                _ => {}
            }
        };
        let end = self.next_offset();
        if self.bytes.get(end) == Some(&b'"') || !self.bytes[close + 1..end].trim_ascii().is_empty() {
            return Err(SplitErrorKind::TextAfterQuote);
        }
        Ok((CellSpan::new(open + 1..close, form), end))
    }
}

/// Splits a text one row at a time, and recovers from malformed rows.
pub(crate) struct RowSplitter<'a> {
    scanner: StructuralScanner<'a>,
    syntax: CsvSyntax,
    /// Caches [`CsvSyntax::is_standard`].
    is_standard: bool,
    /// How many cells a row may have. Until the header is known, any number will do.
    width: RowWidth,
    /// Whether the text ends with these bytes. If not, a row with an open quote may go on in later bytes.
    at_eof: bool,
    /// The error of the malformed row that was scanned furthest.
    error: SplitError,
    /// The start of the latest row that had a line break in quotes.
    multiline_row: Option<usize>,
    /// The start of the latest row with a quoted cell whose lines might be rows.
    ambiguous_row: Option<usize>,
    /// Whether the text is known to be one row, as a message is.
    is_one_row: bool,
    /// The offset at which the next row starts.
    pub next_row: usize,
    /// The cells of the row that was split last.
    pub cells: Vec<CellSpan>,
    /// The start of the first row in which a quote at a cell's start was read as plain text.
    pub first_stray_quote: Option<usize>,
    /// The start of the first row with a quoted cell whose lines might be rows.
    pub first_ambiguous_quote: Option<usize>,
}

impl<'a> RowSplitter<'a> {
    /// `lines` must end in a newline, unless the text ends with them (`at_eof`).
    pub(crate) fn new(lines: &'a [u8], syntax: CsvSyntax, width: Option<RowWidth>, at_eof: bool) -> Self {
        RowSplitter {
            scanner: StructuralScanner::new(lines, syntax.delimiter, 0),
            syntax,
            is_standard: syntax.is_standard(),
            width: width.unwrap_or(RowWidth { min_cells: 0, max_cells: MAX_CELLS }),
            at_eof,
            error: SplitError::NONE,
            multiline_row: None,
            ambiguous_row: None,
            is_one_row: false,
            next_row: 0,
            cells: Vec::new(),
            first_stray_quote: None,
            first_ambiguous_quote: None,
        }
    }

    /// Starts again on a message, which holds one row. The buffer of cells is reused.
    pub(crate) fn start_message(&mut self, message: &'a [u8]) {
        self.scanner = StructuralScanner::new(message, self.syntax.delimiter, 0);
        self.next_row = 0;
        self.error = SplitError::NONE;
        self.multiline_row = None;
        self.is_one_row = true;
    }

    /// Goes on with the row that starts at `start`, since those before it have been read in another way.
    pub(crate) fn skip_to(&mut self, start: usize) {
        self.scanner = StructuralScanner::new(self.scanner.bytes, self.syntax.delimiter, start);
        self.next_row = start;
    }

    /// Splits the next row.
    #[inline(always)]
    pub(crate) fn split(&mut self) -> SplitOutcome {
        // A local copy of the scanner stays in registers.
        let mut scanner = self.scanner;
        let mut start = self.next_row;
        let bytes = self.scanner.bytes;
        if start == bytes.len() {
            return SplitOutcome::End;
        }
        if !self.is_standard {
            return self.split_bytewise();
        }
        self.cells.clear();
        while self.cells.len() < MAX_CELLS {
            let mut end = scanner.next_offset();
            let mut cell = CellSpan::new(start..end, CellForm::Bare);
            if bytes.get(end) == Some(&b'"') {
                // A quote in the middle of a cell is plain text.
                if bytes[start..end].iter().rev().any(|byte| *byte != b' ') {
                    continue;
                }
                (cell, end) = match scanner.quoted(end, |at| self.check_quoted_line_break(at)) {
                    Ok(quoted) => quoted,
                    Err(kind) => return self.recover(SplitError { kind, reached: scanner.block }),
                };
            }
            self.cells.push(cell);
            start = end + 1;
            if bytes.get(end) != Some(&scanner.delimiter) {
                self.scanner = scanner;
                self.next_row = start.min(bytes.len());
                return SplitOutcome::Row;
            }
        }
        self.recover(SplitError { kind: SplitErrorKind::TooManyCells, reached: scanner.block })
    }

    /// Whether no cell of the row holds anything.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.cells.iter().all(|cell| cell.is_empty(self.scanner.bytes))
    }

    /// Retries the row that was just split from `start` and has the wrong width, since stray quotes may have swallowed
    /// a tab or whole lines. Returns true, and replaces `cells`, if its first line is a row once the quotes are plain
    /// text.
    #[cold]
    pub(crate) fn split_without_quoting(&mut self, start: usize) -> bool {
        let bytes = self.scanner.bytes;
        if self.ambiguous_row == Some(start) {
            self.next_row = start;
            return matches!(
                self.recover(SplitError { kind: SplitErrorKind::SwallowsRows, reached: start }),
                SplitOutcome::Row
            );
        }
        if !self.syntax.allows_stray_quotes || self.syntax.has_common_delimiter() || self.multiline_row == Some(start) {
            return false;
        }
        let mut cells = Vec::new();
        split_line(bytes, start, CsvSyntax { quote: None, ..self.syntax }, &mut cells);
        let is_row = self.width.fits(&cells, bytes);
        if is_row {
            self.cells = cells;
            self.first_stray_quote.get_or_insert(start);
        }
        is_row
    }

    #[inline(never)]
    fn split_bytewise(&mut self) -> SplitOutcome {
        let text =
            BytewiseSplitter { bytes: self.scanner.bytes, syntax: self.syntax, at_eof: self.at_eof, error: self.error };
        match text.split(self.next_row, &mut self.cells) {
            Ok(next) => {
                self.next_row = next;
                SplitOutcome::Row
            }
            Err(error) => self.recover(error),
        }
    }

    /// Called at a line break inside quotes, at offset `at`. Fails if the quoted cell must not go on past it.
    #[inline(never)]
    fn check_quoted_line_break(&mut self, at: usize) -> Result<(), SplitErrorKind> {
        let is_first = self.multiline_row.replace(self.next_row) != Some(self.next_row);
        if is_first && self.syntax.allows_stray_quotes && !self.is_one_row {
            match classify_open_quote(self.scanner.bytes, self.next_row, at, self.syntax, self.width) {
                QuoteVerdict::OpensCell => {}
                QuoteVerdict::Ambiguous => {
                    self.ambiguous_row = Some(self.next_row);
                    self.first_ambiguous_quote.get_or_insert(self.next_row);
                }
                QuoteVerdict::Stray => return Err(SplitErrorKind::SwallowsRows),
                QuoteVerdict::Undecided => return Err(SplitErrorKind::OpenQuote),
            }
        }
        // A row that runs on past its width is malformed as a whole. To try it again from each of its lines would take
        // quadratic time.
        if self.cells.len() >= self.width.max_cells {
            self.ambiguous_row = None;
        }
        if at < self.error.reached { Err(self.error.kind) } else { Ok(()) }
    }

    /// Skips the first line of a row that could not be split, or reads that line as a row if its quotes are stray. If a
    /// quote is open and more text may follow, it consumes nothing.
    #[cold]
    fn recover(&mut self, error: SplitError) -> SplitOutcome {
        let bytes = self.scanner.bytes;
        let start = self.next_row;
        self.first_ambiguous_quote.take_if(|row| *row == start);
        if error.kind == SplitErrorKind::OpenQuote && !self.at_eof {
            return SplitOutcome::End;
        }
        if error.reached > self.error.reached && error.kind != SplitErrorKind::SwallowsRows {
            self.error = error;
        }
        self.next_row = next_line(bytes, start);
        self.scanner = StructuralScanner::new(bytes, self.syntax.delimiter, self.next_row);
        if !self.splits_with_stray_quotes(start, error.kind) {
            return SplitOutcome::Malformed(error.kind);
        }
        self.first_stray_quote.get_or_insert(start);
        SplitOutcome::Row
    }

    /// Whether the line at `start` is a row if the quotes that enclose no cell are plain text.
    fn splits_with_stray_quotes(&mut self, start: usize, kind: SplitErrorKind) -> bool {
        let bytes = self.scanner.bytes;
        let is_left_open = kind == SplitErrorKind::OpenQuote || self.multiline_row == Some(start);
        // With one column any line would pass for a row, so passing shows nothing.
        if !self.syntax.allows_stray_quotes
            || kind == SplitErrorKind::TooManyCells
            || (is_left_open && self.width.min_cells < 2)
        {
            return false;
        }
        split_line(bytes, start, self.syntax, &mut self.cells);
        let opens_quote = |cell: &CellSpan| cell.form == CellForm::Bare && bytes[cell.range(bytes)].starts_with(b"\"");
        // A quote left open in the last cell of the last line suggests a truncated file, not a stray quote.
        let seems_cut_off = kind == SplitErrorKind::OpenQuote
            && self.syntax.has_common_delimiter()
            && self.cells.last().is_some_and(opens_quote)
            && bytes[self.next_row..].trim_ascii_start().is_empty();
        !seems_cut_off && self.width.fits(&self.cells, bytes)
    }
}
