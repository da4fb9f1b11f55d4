//! A changing table on a terminal, drawn again in place. Only the rows with the smallest keys are kept.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use weir_exec::column::{Cells, Kind};
use weir_exec::{Result, RowSink, Rows};
use weir_planner::Column;

use super::grid::{TextGrid, shown_row};
use super::screen;
use crate::format::is_upsert;

const MAX_ROWS: usize = 1000;
/// The shortest time between two drawings of the table.
const REDRAW_INTERVAL: Duration = Duration::from_millis(50);

static NEXT_PANEL: AtomicUsize = AtomicUsize::new(0);

/// One column's value in a row's key. The order of these is the order of the rows on the screen.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum KeyCell {
    Number(i128),
    Text(String),
    Null,
}

impl KeyCell {
    fn of(cells: &Cells, row: usize) -> KeyCell {
        match &cells.kind {
            _ if cells.is_null(row) => KeyCell::Null,
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => KeyCell::Number(values[row].into()),
            Kind::Decimal(values, _) => KeyCell::Number(values[row]),
            _ => KeyCell::Text(cells.shown(row)),
        }
    }
}

/// The sink for a table's changes on a terminal.
pub(crate) struct LiveTable {
    /// The id of this table's panel on the screen.
    panel: usize,
    grid: TextGrid,
    /// The indexes of the key's columns.
    key: Vec<usize>,
    rows: BTreeMap<Vec<KeyCell>, Vec<String>>,
    /// Whether a row has been dropped for want of room.
    has_left_out: bool,
    /// Whether the rows have changed since they were last drawn.
    changed: bool,
    /// When the table was last drawn, or `None` while it is not on the screen.
    drawn: Option<Instant>,
}

impl LiveTable {
    pub(crate) fn new(columns: &[Column], key: &[usize]) -> LiveTable {
        LiveTable {
            panel: NEXT_PANEL.fetch_add(1, Ordering::Relaxed),
            grid: TextGrid::new(columns),
            key: key.to_vec(),
            rows: BTreeMap::new(),
            has_left_out: false,
            changed: false,
            drawn: None,
        }
    }

    fn lines(&mut self, max_rows: usize) -> Vec<String> {
        for row in self.rows.values().take(max_rows) {
            self.grid.fit(row);
        }
        let mut lines = self.grid.heading();
        lines.extend(self.rows.values().take(max_rows).map(|row| self.grid.line(row)));
        if self.has_left_out {
            lines.push("… some rows are left out; to see all, write to a pipe or a file".into());
        }
        lines
    }

    /// Prints the table for good, and removes its panel.
    fn close(&mut self) -> Result<()> {
        self.drawn = None;
        screen::close_panel(self.panel, &self.lines(MAX_ROWS))
    }
}

impl RowSink for LiveTable {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        for rows in all {
            let cells = Cells::all(&rows.columns);
            for row in 0..rows.count {
                let key: Vec<_> = self.key.iter().map(|column| KeyCell::of(&cells[*column], row)).collect();
                if !is_upsert(rows, row) {
                    self.rows.remove(&key);
                } else if self.rows.len() < MAX_ROWS || self.rows.last_key_value().is_some_and(|(last, _)| key <= *last)
                {
                    self.rows.insert(key, shown_row(&cells, row));
                } else {
                    self.has_left_out = true;
                }
                if self.rows.len() > MAX_ROWS {
                    self.rows.pop_last();
                    self.has_left_out = true;
                }
                self.changed = true;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.drawn.is_some_and(|drawn| drawn.elapsed() < REDRAW_INTERVAL) || !mem::take(&mut self.changed) {
            return Ok(());
        }
        self.drawn = Some(Instant::now());
        screen::show_panel(self.panel, self.lines(screen::height()))
    }

    fn finish(&mut self, _complete: bool) -> Result<()> {
        self.close()
    }

    fn forgets(&self) -> bool {
        true
    }
}

/// After a failure, the message must come below the table and not on top of it.
impl Drop for LiveTable {
    fn drop(&mut self) {
        if self.drawn.is_some() {
            let _ = self.close();
        }
    }
}
