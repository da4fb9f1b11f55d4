//! The syntax of a CSV text, and the cells that it marks out.
//!
//! A cell is only a range of the input. Its bytes are trimmed or unescaped when they are asked for, so an unused cell
//! costs no copy.

use std::borrow::Cow;
use std::ops::Range;

/// The characters that give one CSV text its structure, and what is known of its writer's habits.
#[derive(Clone, Copy)]
pub(crate) struct CsvSyntax {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether a quote at a cell's start may turn out to be plain text. It may, unless `quote:` or `escape:` is given.
    pub allows_stray_quotes: bool,
    /// Whether every name in the header is in quotes, which shows that the writer quotes cells.
    pub has_quoted_header: bool,
    /// Whether lines are known to end in LF alone, so that a CR before it belongs to the last cell.
    pub keeps_last_cr: bool,
}

impl CsvSyntax {
    /// Whether quoting follows RFC 4180, with any delimiter. Only then can the fast splitter be used.
    pub(crate) fn is_standard(self) -> bool {
        self.quote == Some(b'"') && self.escape.is_none()
    }

    /// Whether the delimiter is common inside cells, as a comma is and a tab is not.
    pub(crate) fn has_common_delimiter(self) -> bool {
        self.delimiter != b'|' && !self.delimiter.is_ascii_control()
    }
}

/// How many cells a row may have.
#[derive(Clone, Copy)]
pub(crate) struct RowWidth {
    /// A row needs a cell for each column up to the header's last name.
    pub min_cells: usize,
    /// The number of the header's cells, including nameless ones at its end. Cells beyond these must be empty.
    pub max_cells: usize,
}

impl RowWidth {
    pub(crate) fn exactly(cells: usize) -> RowWidth {
        RowWidth { min_cells: cells, max_cells: cells }
    }

    #[inline(always)]
    pub(crate) fn fits(self, cells: &[CellSpan], bytes: &[u8]) -> bool {
        cells.len() >= self.min_cells && cells.iter().skip(self.max_cells).all(|cell| cell.is_empty(bytes))
    }
}

/// How a cell's text follows from its bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CellForm {
    /// The cell has no quotes, and white space around it is trimmed.
    Bare,
    /// The bytes are the text, with nothing to trim or unescape.
    Verbatim,
    /// The cell is quoted, and holds doubled quotes or escapes.
    QuotedEscaped,
    /// The cell is not quoted, and holds escapes.
    Escaped,
}

/// Where one cell lies in the input, and how it is written.
#[derive(Clone, Copy)]
pub(crate) struct CellSpan {
    start: u32,
    end: u32,
    pub form: CellForm,
}

impl CellSpan {
    /// `range` leaves out the cell's quotes.
    #[inline(always)]
    pub(crate) fn new(range: Range<usize>, form: CellForm) -> CellSpan {
        CellSpan { start: range.start as u32, end: range.end as u32, form }
    }

    /// The range of the cell's content: inside its quotes, or else without the white space around it.
    #[inline(always)]
    pub(crate) fn range(self, bytes: &[u8]) -> Range<usize> {
        let mut start = self.start as usize;
        let mut end = self.end as usize;
        if self.form == CellForm::Bare {
            while start < end && bytes[end - 1].is_ascii_whitespace() {
                end -= 1;
            }
            while start < end && bytes[start].is_ascii_whitespace() {
                start += 1;
            }
        }
        start..end
    }

    #[inline(always)]
    pub(crate) fn is_empty(self, bytes: &[u8]) -> bool {
        self.range(bytes).is_empty()
    }

    /// The cell's content with its escapes and doubled quotes resolved.
    pub(crate) fn text(self, bytes: &[u8], syntax: CsvSyntax) -> Cow<'_, [u8]> {
        let written = &bytes[self.range(bytes)];
        match self.form {
            CellForm::Bare | CellForm::Verbatim => Cow::Borrowed(written),
            CellForm::QuotedEscaped => Cow::Owned(unescaped(written, syntax.quote, syntax.escape)),
            CellForm::Escaped => Cow::Owned(unescaped(written, None, syntax.escape)),
        }
    }
}

/// Resolves the escapes in `written`, in which each `quote` is doubled or follows the `escape` character.
fn unescaped(written: &[u8], quote: Option<u8>, escape: Option<u8>) -> Vec<u8> {
    let mut text = Vec::with_capacity(written.len());
    let mut bytes = written.iter().copied();
    while let Some(byte) = bytes.next() {
        if Some(byte) == escape {
            text.push(bytes.next().map_or(byte, escaped_byte));
            continue;
        }
        if Some(byte) == quote {
            bytes.next();
        }
        text.push(byte);
    }
    text
}

/// What a byte stands for after the escape character, in the exports of MySQL and PostgreSQL.
fn escaped_byte(byte: u8) -> u8 {
    match byte {
        b'0' => 0,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0B,
        b'f' => 0x0C,
        b'r' => b'\r',
        b'Z' => 0x1A,
        itself => itself,
    }
}
