//! Checks a stream's actual rows against those of a test's `expect` step.
//!
//! Order does not matter, and an expected row need name only some of the columns. So one actual row may fit several
//! expected ones, and taking the first fit could fail a test that should pass. The rows are paired by a maximum
//! bipartite matching instead.

use weir_planner::{Cell, Column, Expectation, Type};

use super::given_rows::push_cell;
use super::row_text::{are_close, json_object, row_text};
use super::{Difference, DifferingRow};
use crate::data::column::{Builder, Cells};

/// An expected value as JSON, written just as an actual value of the type `ty` would be.
fn cell_json(cell: &Cell, ty: &Type) -> String {
    let mut builder = Builder::new(ty, 1);
    push_cell(cell, &mut builder);
    row_text([&Cells::new(&builder.finish())], 0).trim_end().into()
}

/// A matching of expected rows to actual rows, which grows by one expected row at a time.
struct RowMatching<'a> {
    columns: &'a [Column],
    /// The cells of each expected row, as JSON. A column that the row does not name is `None`.
    expected: Vec<Vec<Option<String>>>,
    /// The cells of each actual row, as JSON.
    actual: Vec<Vec<&'a str>>,
    /// For each actual row, the index of the expected row that is matched to it.
    matched_to: Vec<Option<usize>>,
}

impl RowMatching<'_> {
    /// Whether the actual row has the expected row's value in each column that the expected row names.
    fn fits(&self, expected: usize, actual: usize) -> bool {
        let is_same = |wanted: &str, cell: &str, column: &Column| {
            let numbers = || wanted.parse::<f64>().ok().zip(cell.parse::<f64>().ok());
            wanted == cell || (column.ty == Type::Float && numbers().is_some_and(|(a, b)| are_close(a, b)))
        };
        let mut cells = self.expected[expected].iter().zip(&self.actual[actual]).zip(self.columns);
        cells.all(|((wanted, cell), column)| wanted.as_deref().is_none_or(|wanted| is_same(wanted, cell, column)))
    }

    /// Searches for an augmenting path: matches `expected` to an actual row, if need be by moving an earlier match to
    /// another row. Returns whether it could. `visited` flags the actual rows that this search has already tried.
    fn try_match(&mut self, expected: usize, visited: &mut [bool]) -> bool {
        let mut candidates: Vec<usize> = (0..self.actual.len()).filter(|actual| self.fits(expected, *actual)).collect();
        // The rows that are still free come first.
        candidates.sort_by_key(|actual| self.matched_to[*actual].is_some());
        for actual in candidates {
            if visited[actual] {
                continue;
            }
            visited[actual] = true;
            let earlier_match = self.matched_to[actual];
            if earlier_match.is_none_or(|earlier| self.try_match(earlier, visited)) {
                self.matched_to[actual] = Some(expected);
                return true;
            }
        }
        false
    }
}

/// Returns the missing and the unexpected rows, or `None` if the expectation is met. `actual` has the text of each row
/// of the stream, and `file` is the name of the flow's file.
pub(crate) fn check_expectation(
    expectation: &Expectation,
    columns: &[Column],
    actual: &[String],
    file: &str,
) -> Option<Difference> {
    let as_json = |row: &Vec<Option<Cell>>| -> Vec<Option<String>> {
        row.iter().zip(columns).map(|(cell, column)| cell.as_ref().map(|cell| cell_json(cell, &column.ty))).collect()
    };
    let mut matching = RowMatching {
        columns,
        expected: expectation.rows.iter().map(as_json).collect(),
        actual: actual.iter().map(|row| row.lines().collect()).collect(),
        matched_to: vec![None; actual.len()],
    };

    let mut rows = Vec::new();
    for expected in 0..expectation.rows.len() {
        if !matching.try_match(expected, &mut vec![false; actual.len()]) {
            let cells = columns.iter().zip(&matching.expected[expected]);
            let named = cells.filter_map(|(column, cell)| Some((column.name.as_str(), cell.as_deref()?)));
            rows.push(DifferingRow::OnlyInFirst(json_object(named)));
        }
    }
    let missing = rows.len();

    // An unexpected row is shown with the columns that any expected row names, or with all if none is named.
    let is_named = |column: &usize| expectation.rows.iter().any(|row| row[*column].is_some());
    let mut shown_columns: Vec<usize> = (0..columns.len()).filter(is_named).collect();
    if shown_columns.is_empty() {
        shown_columns.extend(0..columns.len());
    }
    for (row, matched_to) in matching.actual.iter().zip(&matching.matched_to) {
        if matched_to.is_none() {
            let cells = shown_columns.iter().map(|column| (columns[*column].name.as_str(), row[*column]));
            rows.push(DifferingRow::OnlyInSecond(json_object(cells)));
        }
    }
    if rows.is_empty() {
        return None;
    }

    let Expectation { stream, line, .. } = expectation;
    let unexpected = rows.len() - missing;
    let title = format!("{file}:{line}: `{stream}` has {missing} row(s) missing (-) and {unexpected} unexpected (+)");
    Some(Difference { title, rows })
}
