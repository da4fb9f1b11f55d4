//! A log or a final table on a terminal: each row is printed once.

use weir_exec::column::Cells;
use weir_exec::{Result, RowSink, Rows};

use super::grid::{TextGrid, shown_row};
use super::screen;
use crate::output::SinkColumns;

/// Up to this many rows are measured before they are printed.
const PAGE_ROWS: usize = 10_000;

pub(crate) struct ScrollingTable {
    sink_columns: SinkColumns,
    grid: TextGrid,
    /// The rows that have been measured and not yet printed.
    page: Vec<Vec<String>>,
    /// The heading is printed at the start, and again when the columns have moved.
    needs_heading: bool,
}

impl ScrollingTable {
    pub(super) fn new(sink_columns: SinkColumns) -> ScrollingTable {
        ScrollingTable {
            grid: TextGrid::new(&sink_columns.columns),
            sink_columns,
            page: Vec::new(),
            needs_heading: true,
        }
    }

    fn print_page(&mut self) -> Result<()> {
        let mut lines = if self.needs_heading { self.grid.heading() } else { Vec::new() };
        lines.extend(self.page.drain(..).map(|row| self.grid.line(&row)));
        self.needs_heading = false;
        screen::print(&lines)
    }
}

impl RowSink for ScrollingTable {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        for rows in all {
            let cells = Cells::all(&self.sink_columns.arrays(rows));
            for row in 0..rows.count {
                let shown = shown_row(&cells, row);
                self.needs_heading |= self.grid.fit(&shown);
                self.page.push(shown);
                if self.page.len() == PAGE_ROWS {
                    self.print_page()?;
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.sink_columns.is_final() || self.page.is_empty() { Ok(()) } else { self.print_page() }
    }

    fn finish(&mut self, complete: bool) -> Result<()> {
        if !self.page.is_empty() || (complete && self.needs_heading) { self.print_page() } else { Ok(()) }
    }

    fn forgets(&self) -> bool {
        self.sink_columns.is_final()
    }
}
