//! Lays cells out in columns for a terminal. A column only ever widens, so that rows do not jump about.

use console::{Alignment, measure_text_width, pad_str};
use weir_exec::column::Cells;
use weir_planner::Column;

use crate::format::printable;

/// The widest that a column gets. A longer cell is shown whole, but does not widen its column.
const MAX_WIDTH: usize = 60;

/// The name, alignment and width of each column.
pub(crate) struct TextGrid {
    names: Vec<String>,
    alignments: Vec<Alignment>,
    widths: Vec<usize>,
}

impl TextGrid {
    pub(crate) fn new(columns: &[Column]) -> TextGrid {
        let names: Vec<_> = columns.iter().map(|column| printable(&column.name)).collect();
        let alignment = |column: &Column| if column.ty.is_number() { Alignment::Right } else { Alignment::Left };
        let widths = names.iter().map(|name| measure_text_width(name)).collect();
        TextGrid { names, alignments: columns.iter().map(alignment).collect(), widths }
    }

    /// Makes room for a row, and says whether that moved any column.
    pub(crate) fn fit(&mut self, row: &[String]) -> bool {
        let mut widened = false;
        for (width, cell) in self.widths.iter_mut().zip(row) {
            let needed = measure_text_width(cell).min(MAX_WIDTH);
            widened |= needed > *width;
            *width = needed.max(*width);
        }
        widened
    }

    /// The line of names, and the rule below it.
    pub(crate) fn heading(&self) -> Vec<String> {
        let batch_options: Vec<_> = self.widths.iter().map(|width| "─".repeat(*width)).collect();
        vec![self.line(&self.names), self.line(&batch_options)]
    }

    pub(crate) fn line(&self, row: &[String]) -> String {
        let layout = self.widths.iter().zip(&self.alignments);
        let cells = row.iter().zip(layout).map(|(cell, (width, alignment))| pad_str(cell, *width, *alignment, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_string()
    }
}

/// A row's cells as text that is safe to print on a terminal.
pub(crate) fn shown_row(cells: &[Cells], row: usize) -> Vec<String> {
    cells.iter().map(|column| printable(&column.shown(row))).collect()
}
