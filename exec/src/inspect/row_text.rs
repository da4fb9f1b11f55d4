//! The text in which rows are held and compared here.
//!
//! A row's text is its cells as JSON, each on a line of its own. JSON escapes line breaks, so `str::lines` gives the
//! cells back.

use crate::data::column::{Cells, write_json_string};

/// Floats that differ by no more than this fraction count as equal, since they may have been rounded at other steps.
const RELATIVE_TOLERANCE: f64 = 1e-9;

/// The text of the row at index `row` of `columns`.
pub(crate) fn row_text<'a>(columns: impl IntoIterator<Item = &'a Cells>, row: usize) -> String {
    let mut text = Vec::new();
    for cells in columns {
        cells.write_json(row, &mut text);
        text.push(b'\n');
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// Makes a JSON object from pairs of a column's name and a cell that is already JSON.
pub(crate) fn json_object<'a>(cells: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = vec![b'{'];
    for (index, (name, cell)) in cells.enumerate() {
        if index > 0 {
            text.push(b',');
        }
        write_json_string(name, &mut text);
        text.push(b':');
        text.extend_from_slice(cell.as_bytes());
    }
    text.push(b'}');
    String::from_utf8_lossy(&text).into_owned()
}

/// Whether two floats are equal but for rounding.
pub(crate) fn are_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().max(b.abs())
}
