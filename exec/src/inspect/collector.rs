//! A sink that holds its stream's current rows in memory, as [`row_text`] writes them.
//!
//! It applies a table's changes as they come, so it holds what a real sink would hold at that point.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use weir_planner::{Emit, Sink};

use super::row_text::row_text;
use crate::data::chunk::ChangeKinds;
use crate::data::column::Cells;
use crate::parallel::lock;
use crate::{Result, RowSink, Rows};

/// A collector's rows. Any one collector uses only one of the two maps.
#[derive(Default)]
struct CollectedRows {
    /// For changes with a key: the latest row of each key.
    by_key: HashMap<String, String>,
    /// For any other stream: how often each row has been inserted, less how often it has been retracted.
    counts: HashMap<String, i64>,
}

/// Stands in for a sink. Clones share their rows, so the engine can own one while another is read.
#[derive(Clone)]
pub(crate) struct Collector {
    /// The indexes of the key's columns, if the sink takes a table's changes by key.
    key: Option<Vec<usize>>,
    collected: Arc<Mutex<CollectedRows>>,
}

impl Collector {
    pub(crate) fn new(sink: &Sink) -> Self {
        let key = if sink.emit == Emit::Changes { sink.key.clone() } else { None };
        Collector { key, collected: Arc::default() }
    }

    /// The text of each current row. The rows are sorted, so that a report is the same in every run.
    pub(crate) fn rows(&self) -> Vec<String> {
        let collected = lock(&self.collected);
        let counted = collected.counts.iter().flat_map(|(row, count)| (0..*count).map(move |_| row));
        let mut rows: Vec<String> = collected.by_key.values().chain(counted).cloned().collect();
        rows.sort_unstable();
        rows
    }
}

impl RowSink for Collector {
    fn write(&mut self, all: &[Rows]) -> Result<()> {
        let mut collected = lock(&self.collected);
        for rows in all {
            let cells = Cells::all(&rows.columns);
            let kinds = ChangeKinds::from_inserts(rows.upserts.clone());
            for row in 0..rows.count {
                let Some(key_columns) = &self.key else {
                    collected.add_to_count(row_text(&cells, row), kinds.sign(row));
                    continue;
                };
                let key = row_text(key_columns.iter().map(|column| &cells[*column]), row);
                if kinds.is_insert(row) {
                    collected.by_key.insert(key, row_text(&cells, row));
                } else {
                    collected.by_key.remove(&key);
                }
            }
        }
        Ok(())
    }
}

impl CollectedRows {
    fn add_to_count(&mut self, row: String, change: i64) {
        let count = self.counts.remove(&row).unwrap_or(0) + change;
        if count != 0 {
            self.counts.insert(row, count);
        }
    }
}
