//! Reads the first rows of a CSV text as strings, before its header is known. The search for a header and type
//! inference use them; decoding does not.

use std::collections::HashSet;

use super::cell::{CellForm, CsvSyntax, RowWidth};
use super::split::{RowSplitter, SplitOutcome};

/// The header must be among this many first rows, not counting blank or malformed ones.
pub(crate) const SEARCHED_ROWS: usize = 30;

/// One of the first rows, with its cells unescaped.
pub(crate) struct SampledRow {
    pub cells: Vec<String>,
    /// Whether every cell is in quotes.
    pub is_quoted: bool,
    /// Whether a blank line stands between this row and the one before.
    pub follows_blank: bool,
    /// Whether a malformed line stands between this row and the one before.
    pub follows_malformed: bool,
    pub start: usize,
    /// The offset at which the next row starts.
    pub end: usize,
}

impl SampledRow {
    /// The number of cells up to the last that holds something.
    pub(crate) fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(crate) fn is_all_numbers(&self) -> bool {
        self.cells[..self.filled_width()].iter().all(|cell| cell.parse::<f64>().is_ok_and(f64::is_finite))
    }

    /// The cells as column names. Empty and repeated ones get their column's number, so that all names differ.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut taken = HashSet::new();
        let name = |(index, cell): (usize, &String)| {
            let mut name = if cell.trim().is_empty() { default_column_name(index) } else { cell.trim().to_string() };
            while !taken.insert(name.clone()) {
                name = format!("{name}_{}", index + 1);
            }
            name
        };
        self.cells[..self.filled_width()].iter().enumerate().map(name).collect()
    }
}

/// The name of a column that has none: `column1` for index 0.
pub(crate) fn default_column_name(index: usize) -> String {
    format!("column{}", index + 1)
}

/// Iterates over the rows of `head` that are neither blank nor malformed.
pub(crate) fn read_rows(
    head: &[u8],
    syntax: CsvSyntax,
    width: Option<RowWidth>,
    at_eof: bool,
) -> impl Iterator<Item = SampledRow> {
    let mut splitter = RowSplitter::new(head, syntax, width, at_eof);
    std::iter::from_fn(move || {
        let mut follows_blank = false;
        let mut follows_malformed = false;
        loop {
            let start = splitter.next_row;
            match splitter.split() {
                SplitOutcome::Row if !splitter.is_empty() => {
                    if width.is_some_and(|width| !width.fits(&splitter.cells, head)) {
                        splitter.split_without_quoting(start);
                    }
                    let texts = splitter.cells.iter().map(|cell| cell.text(head, syntax));
                    return Some(SampledRow {
                        cells: texts.map(|text| String::from_utf8_lossy(&text).into_owned()).collect(),
                        is_quoted: syntax.quote.is_some()
                            && splitter.cells.iter().all(|cell| cell.form != CellForm::Bare),
                        follows_blank,
                        follows_malformed,
                        start,
                        end: splitter.next_row,
                    });
                }
                SplitOutcome::Row => follows_blank = true,
                SplitOutcome::Malformed(_) => follows_malformed = true,
                SplitOutcome::End => return None,
            }
        }
    })
}
