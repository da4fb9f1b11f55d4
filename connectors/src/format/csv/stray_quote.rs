//! Tells a stray quote, as in `"Night Train`, from one that opens a cell of several lines.
//!
//! A stray quote would swallow the rows after it, up to the next quote. So where a quote is still open at the end of a
//! row's first line, that line and the next few are each read alone, to see whether they are rows. The verdict rests
//! on those bytes only, so it is the same wherever the text is cut into pieces, and whichever columns a flow reads.

use super::bytewise::split_line;
use super::cell::{CsvSyntax, RowWidth};
use crate::format::dialect::is_usual_null;
use crate::format::text::next_line;

/// How many lines after the quote's own are examined at most. On a stream, the quote's row waits for them.
const LOOKAHEAD_LINES: usize = 4;

/// What a quote that is still open at the end of its line turns out to be.
pub(crate) enum QuoteVerdict {
    /// The quote opens a cell of several lines.
    OpensCell,
    /// The lines could be rows. The quote opens a cell if it closes cleanly, in a row of the right width.
    Ambiguous,
    /// The quote is plain text, and the following lines are rows.
    Stray,
    /// The lines end before there is a verdict.
    Undecided,
}

/// Classifies the quote that is open at `line_break`, the end of the line that starts at offset `row`.
pub(crate) fn classify_open_quote(
    bytes: &[u8],
    row: usize,
    line_break: usize,
    syntax: CsvSyntax,
    width: RowWidth,
) -> QuoteVerdict {
    // Any line is a row of one cell, and a writer that quotes its header leaves no stray quotes.
    if width.min_cells < 2 || syntax.has_quoted_header {
        return QuoteVerdict::OpensCell;
    }
    let mut rows = Vec::new();
    let mut start = line_break + 1;
    while rows.len() < LOOKAHEAD_LINES {
        if start == bytes.len() {
            return QuoteVerdict::Undecided;
        }
        let line = &bytes[start..next_line(bytes, start)];
        if !line.trim_ascii().is_empty() {
            if !has_delimiters_of_a_row(line, syntax, width) {
                return QuoteVerdict::OpensCell;
            }
            rows.push(start);
            if closes_a_quote(line) {
                break;
            }
        }
        start += line.len();
    }
    // The lines of a stack trace start with a tab, where rows seldom leave their first cell empty.
    let is_indented = |start: usize| bytes[start] == syntax.delimiter;
    let has_indented_line = !is_indented(row) && rows.iter().copied().any(is_indented);
    rows.push(row);
    let mut columns = vec![ColumnCounts::default(); width.min_cells];
    let mut cells = Vec::new();
    for start in rows {
        split_line(bytes, start, syntax, &mut cells);
        if !width.fits(&cells, bytes) {
            return QuoteVerdict::OpensCell;
        }
        for (column, cell) in columns.iter_mut().zip(&cells) {
            column.add(&bytes[cell.range(bytes)]);
        }
    }
    // Files with commas or semicolons are mostly quoted, and their cells often hold the delimiter.
    if syntax.has_common_delimiter() || has_indented_line || !look_like_rows(&columns) {
        QuoteVerdict::Ambiguous
    } else {
        QuoteVerdict::Stray
    }
}

/// Whether the line has enough delimiters to be a row. This quick test rules out most cells of several lines.
fn has_delimiters_of_a_row(line: &[u8], syntax: CsvSyntax, width: RowWidth) -> bool {
    // In prose a space follows a comma.
    let is_punctuation = |at: usize| syntax.has_common_delimiter() && line.get(at + 1) == Some(&b' ');
    memchr::memchr_iter(syntax.delimiter, line).filter(|at| !is_punctuation(*at)).nth(width.min_cells - 2).is_some()
}

/// Whether the line has a quote that is not one of a pair.
fn closes_a_quote(line: &[u8]) -> bool {
    line.split(|byte| *byte != b'"').any(|quotes| quotes.len() % 2 == 1)
}

/// How many numbers and words one column has in the examined lines. Nulls are not counted.
#[derive(Clone, Default)]
struct ColumnCounts {
    numbers: usize,
    words: usize,
}

impl ColumnCounts {
    /// Counts one cell. Dates and times count as numbers.
    fn add(&mut self, text: &[u8]) {
        let is_numeric = |byte: &u8| byte.is_ascii_digit() || b"+-.,:/ TZ".contains(byte);
        if text.iter().any(u8::is_ascii_digit) && text.iter().all(is_numeric) {
            self.numbers += 1;
        } else if !text.is_empty() && !is_usual_null(text) {
            self.words += 1;
        }
    }
}

/// Whether lines that each have the width of a row also have the content of rows: some column holds only numbers, or no
/// column mixes numbers and words.
fn look_like_rows(columns: &[ColumnCounts]) -> bool {
    let has_column_of_numbers = columns.iter().any(|column| column.numbers > 1 && column.words == 0);
    has_column_of_numbers || !columns.iter().any(|column| column.numbers > 0 && column.words > 0)
}
