//! Heuristics that tell a row of column names from a row of values.
//!
//! Each cell is given a rough class, such as word or number. A header tends to have words above columns of some other
//! class, while a row of values has the same classes as the rows around it.

use super::first_rows::SampledRow;
use crate::format::dialect::is_usual_null;

/// The rough class of a cell's text.
#[derive(Clone, Copy, PartialEq)]
enum CellClass {
    Word,
    /// Years are set apart from other numbers because they often name columns.
    Year,
    Number,
    /// Digits with punctuation, such as a date or a time.
    PunctuatedDigits,
    /// An email address or a URL.
    Address,
}

impl CellClass {
    /// The classes that suggest a value and not a name.
    const VALUE_CLASSES: [CellClass; 4] =
        [CellClass::Year, CellClass::Number, CellClass::PunctuatedDigits, CellClass::Address];

    /// Returns None for a null.
    fn of(cell: &str) -> Option<CellClass> {
        let is_figure = |byte: u8| byte.is_ascii_digit() || b"+-.,:/ TZ".contains(&byte);
        let has_digit = cell.bytes().any(|byte| byte.is_ascii_digit());
        Some(match cell {
            _ if cell.is_empty() || is_usual_null(cell.as_bytes()) => return None,
            _ if cell.parse::<u16>().is_ok_and(|year| (1900..=2100).contains(&year)) => CellClass::Year,
            _ if has_digit && cell.replace(',', ".").parse::<f64>().is_ok() => CellClass::Number,
            _ if has_digit && cell.bytes().all(is_figure) => CellClass::PunctuatedDigits,
            _ if cell.contains("://") || (cell.contains('@') && cell.contains('.')) => CellClass::Address,
            _ => CellClass::Word,
        })
    }

    fn of_cell(row: &SampledRow, column: usize) -> Option<CellClass> {
        CellClass::of(row.cells.get(column)?)
    }

    /// The class of more than half of a column's non-null cells. Returns None if there is no such class, or if it is
    /// `Word`.
    fn of_majority(rows: &[SampledRow], column: usize) -> Option<CellClass> {
        let classes: Vec<CellClass> = rows.iter().filter_map(|row| CellClass::of_cell(row, column)).collect();
        let is_majority =
            |class: &CellClass| classes.iter().filter(|other| *other == class).count() * 2 > classes.len();
        CellClass::VALUE_CLASSES.into_iter().find(is_majority)
    }
}

/// Whether the row's cell in `column` is not a word, and has the class that most of the `others` have there.
pub(crate) fn resembles_column_values(row: &SampledRow, column: usize, others: &[SampledRow]) -> bool {
    CellClass::of_cell(row, column)
        .is_some_and(|class| class != CellClass::Word && CellClass::of_majority(others, column) == Some(class))
}

pub(crate) fn has_cell_like_column_values(row: &SampledRow, others: &[SampledRow]) -> bool {
    (0..row.filled_width()).any(|column| resembles_column_values(row, column, others))
}

/// Whether the row has a word above a column of values, as a header does.
pub(crate) fn has_word_above_values(row: &SampledRow, below: &[SampledRow]) -> bool {
    let is_word = |column: &usize| CellClass::of_cell(row, *column) == Some(CellClass::Word);
    (0..row.filled_width()).filter(is_word).any(|column| CellClass::of_majority(below, column).is_some())
}

/// Whether the row has several numbers and they rise, as months or sizes do when they name columns.
pub(crate) fn has_rising_numbers(row: &SampledRow) -> bool {
    let numbers: Vec<f64> = row.cells.iter().filter_map(|cell| cell.parse().ok()).collect();
    numbers.len() > 1 && numbers.is_sorted_by(|left, right| left < right)
}

/// Whether the rows `above` a header are clearly titles, and neither rows nor the real header.
pub(crate) fn are_titles(above: &[SampledRow], header: &SampledRow, below: &[SampledRow]) -> bool {
    if above.iter().chain([header]).any(|row| row.follows_malformed || has_cell_like_column_values(row, below)) {
        return false;
    }
    let make_no_table = above.len() == 1 || above.iter().all(|row| row.cells.len() < header.cells.len());
    // A table with a note beside it can show any one of these signs.
    let signs = [make_no_table, header.follows_blank, has_word_above_values(header, below)];
    signs.into_iter().filter(|sign| *sign).count() > 1
}
