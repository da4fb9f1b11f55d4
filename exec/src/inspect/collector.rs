//! A sink that holds a stream's present rows in memory, and how such rows are spelt and compared.
//!
//! A row is its cells as JSON, each on a line of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use weir_planner::{Emit, Sink};

use crate::data::chunk::ChangeKinds;
use crate::data::column::{Cells, write_json_string};
use crate::parallel::lock;
use crate::{Result, RowSink, Rows};

/// Floats that differ by no more than this share count as equal, since they may have been rounded in other steps.
const ROUNDING: f64 = 1e-9;

#[derive(Default)]
struct Held {
    by_key: HashMap<String, String>,
    counts: HashMap<String, i64>,
}

/// Its clones share the rows.
#[derive(Clone)]
pub struct Collector {
    key: Option<Vec<usize>>,
    held: Arc<Mutex<Held>>,
}

impl Collector {
    pub fn new(sink: &Sink) -> Self {
        Collector { key: sink.key.clone().filter(|_| sink.emit == Emit::Changes), held: Arc::default() }
    }

    /// Sorted, so that reports are the same each time.
    pub fn rows(&self) -> Vec<String> {
        let held = lock(&self.held);
        let counted = held.counts.iter().flat_map(|(row, count)| (0..*count).map(move |_| row));
        let mut rows: Vec<String> = held.by_key.values().chain(counted).cloned().collect();
        rows.sort_unstable();
        rows
    }
}

impl RowSink for Collector {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        let mut held = lock(&self.held);
        for rows in all {
            let cells = Cells::all(&rows.columns);
            let kinds = ChangeKinds::from_inserts(rows.upserts.clone());
            for row in 0..rows.count {
                match self.key.as_ref().map(|key| spell(key.iter().map(|column| &cells[*column]), row)) {
                    Some(key) if kinds.is_insert(row) => _ = held.by_key.insert(key, spell(&cells, row)),
                    Some(key) => _ = held.by_key.remove(&key),
                    None => held.count(spell(&cells, row), kinds.sign(row)),
                }
            }
        }
        Ok(())
    }
}

impl Held {
    fn count(&mut self, row: String, change: i64) {
        let count = self.counts.remove(&row).unwrap_or(0) + change;
        if count != 0 {
            self.counts.insert(row, count);
        }
    }
}

pub fn spell<'a>(columns: impl IntoIterator<Item = &'a Cells>, row: usize) -> String {
    let mut text = Vec::new();
    for cells in columns {
        cells.write_json(row, &mut text);
        text.push(b'\n');
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// A JSON object of names and spelt cells.
pub fn object<'a>(cells: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = vec![b'{'];
    for (place, (name, cell)) in cells.enumerate() {
        text.extend((place > 0).then_some(b','));
        write_json_string(name, &mut text);
        text.push(b':');
        text.extend_from_slice(cell.as_bytes());
    }
    text.push(b'}');
    String::from_utf8_lossy(&text).into_owned()
}

pub fn are_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= ROUNDING * a.abs().max(b.abs())
}
