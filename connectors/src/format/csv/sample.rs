//! Guesses the delimiter and the header of a CSV file whose columns are not declared, and samples its rows for type
//! inference.
//!
//! The delimiter is the one that cuts the most rows to the same width. The header is the first row that is about that
//! wide.

use super::cell::{CsvSyntax, RowWidth};
use super::cell_class::{has_rising_numbers, has_word_above_values, resembles_column_values};
use super::first_rows::{SEARCHED_ROWS, SampledRow, default_column_name, read_rows};
use crate::format::Dialect;

/// The column names and the first rows of a file whose columns are not known.
pub(crate) struct CsvSample {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// The cells of each row that has a cell for every name.
    pub rows: Vec<Vec<String>>,
}

/// How evenly one delimiter cuts the first rows.
struct DelimiterScore {
    delimiter: u8,
    /// The most frequent number of cells in a row.
    width: usize,
    /// How many rows have that many cells.
    rows_of_width: usize,
    /// Whether there are several rows, and all have that many cells. This outranks `rows_of_width`, because a wrong
    /// delimiter can find more rows than there are, in the lines of a quoted cell.
    fits_all: bool,
}

impl DelimiterScore {
    /// Returns None if there are no rows.
    fn new(delimiter: u8, first_rows: impl Iterator<Item = SampledRow>) -> Option<DelimiterScore> {
        let widths: Vec<_> = first_rows.map(|row| row.cells.len()).collect();
        let count = |width: usize| widths.iter().filter(|other| **other == width).count();
        let (rows_of_width, width) = widths.iter().map(|width| (count(*width), *width)).max()?;
        let fits_all = rows_of_width > 1 && rows_of_width == widths.len();
        Some(DelimiterScore { delimiter, width, rows_of_width, fits_all })
    }
}

/// Samples `head`, the first lines of a file. Returns None if it has no row that could be the header, or no row at all.
pub(crate) fn sample(head: &[u8], at_eof: bool, dialect: &Dialect) -> Option<CsvSample> {
    let first_rows = |delimiter: u8| read_rows(head, dialect.syntax(delimiter), None, at_eof).take(SEARCHED_ROWS);
    // Of equal scores `max_by_key` takes the last, so the likeliest delimiter goes last.
    let delimiters = dialect.delimiters().into_iter().rev();
    let scores = delimiters.filter_map(|delimiter| DelimiterScore::new(delimiter, first_rows(delimiter)));
    let DelimiterScore { mut delimiter, width, .. } =
        scores.max_by_key(|score| (score.width > 1, score.fits_all, score.rows_of_width, score.width))?;

    let mut start = 0;
    let mut max_cells = width;
    let mut has_quoted_header = false;
    let names: Vec<String> = if dialect.header {
        let usual = dialect.delimiters()[0];
        let may_be_one_column = delimiter != usual && first_rows(usual).all(|row| row.cells.len() == 1);
        let top = TopRows { rows: first_rows(delimiter).collect(), may_be_one_column };
        let header = top.header(width)?;
        // A header of one cell shows no delimiter, so the run will take the usual one.
        if header.cells.len() == 1 {
            delimiter = usual;
        }
        start = header.end;
        max_cells = header.cells.len();
        has_quoted_header = header.is_quoted;
        header.names()
    } else {
        (0..width).map(default_column_name).collect()
    };

    let syntax = CsvSyntax { has_quoted_header, ..dialect.syntax(delimiter) };
    let rest = read_rows(&head[start..], syntax, Some(RowWidth { min_cells: names.len(), max_cells }), at_eof);
    let rows = rest.filter(|row| row.cells.len() >= names.len()).map(|row| row.cells).collect();
    Some(CsvSample { delimiter, names, rows })
}

/// The first rows of a file, one of which is the header.
struct TopRows {
    rows: Vec<SampledRow>,
    /// Whether the delimiter is a guess, and each line is one cell without it.
    may_be_one_column: bool,
}

impl TopRows {
    /// Chooses the header, given that most rows have `width` cells.
    fn header(&self, width: usize) -> Option<&SampledRow> {
        let wide = first_wide_row(&self.rows, width)?;
        if wide == 0 || !self.is_data(wide) {
            return Some(&self.rows[wide]);
        }
        // What stands above data is no title but a narrow header. Its own titles end at a blank line.
        let start = (1..wide).rfind(|index| self.rows[*index].follows_blank && !self.is_data(*index)).unwrap_or(0);
        let above = &self.rows[start..wide];
        first_wide_row(above, width).map(|index| &above[index])
    }

    /// Whether the row at `index`, which is not the first, clearly holds values and not names.
    fn is_data(&self, index: usize) -> bool {
        let row = &self.rows[index];
        let below = &self.rows[index + 1..];
        // Lines that end in a carriage return alone have run together, and only so make a wide row.
        let is_many_lines = row.cells.iter().any(|cell| cell.contains('\r') && !cell.contains('\n'));
        if row.is_all_numbers() || is_many_lines {
            return true;
        }
        if has_word_above_values(row, below) {
            return false;
        }
        // The first row is a header or a title, so it shows nothing about values.
        let previous = &self.rows[(index - 1).max(1)..index];
        let is_value =
            |column: usize| [below, previous].iter().any(|others| resembles_column_values(row, column, others));
        let fits_above = self.may_be_one_column || self.rows[index - 1].cells.len() >= row.cells.len();
        is_value(0)
            || (fits_above && (1..row.filled_width()).any(is_value) && !has_rising_numbers(row))
            || (self.may_be_one_column && all_cells_recur(row, below))
    }
}

/// The index of the first row that fills more than half as many cells as the fullest row does. The fullest counts as no
/// wider than `width`.
fn first_wide_row(rows: &[SampledRow], width: usize) -> Option<usize> {
    let widest = rows.iter().map(SampledRow::filled_width).max()?.min(width);
    rows.iter().position(|row| row.filled_width() * 2 > widest)
}

/// Whether each of the row's cells comes again below, as the items of lists do. A repeated header does not count.
fn all_cells_recur(row: &SampledRow, below: &[SampledRow]) -> bool {
    let others = || below.iter().filter(|other| other.cells != row.cells);
    row.cells.iter().all(|cell| others().any(|other| other.cells.contains(cell)))
}
