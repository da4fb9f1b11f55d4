//! Consumes a circuit's changes on the workers that make them, so that no output has to be gathered or merged.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use dbsp::trace::BatchReader;
use dbsp::typed_batch::IndexedZSetReader;
use dbsp::{DBData, ZWeight};
use rayon::slice::ParallelSliceMut;
use serde_json::Value;

use crate::source::Keyed;

pub struct Sink {
    changes: AtomicUsize,
    /// Every change as a line of JSON and its weight. A timed run keeps none.
    kept: Option<Mutex<Vec<(String, ZWeight)>>>,
}

impl Sink {
    pub fn new(keep: bool) -> Self {
        Self { changes: AtomicUsize::new(0), kept: keep.then(Mutex::default) }
    }

    /// An update counts as two changes: a retraction and an insertion.
    pub fn changes(&self) -> usize {
        self.changes.load(Ordering::Relaxed)
    }

    pub fn consume<K: DBData, V: DBData>(self: &Arc<Self>, changes: &Keyed<K, V>, columns: fn(&K, &V) -> Value) {
        let sink = self.clone();
        changes.inspect(move |batch| {
            sink.changes.fetch_add(batch.len(), Ordering::Relaxed);
            if let Some(kept) = &sink.kept {
                let mut lines: Vec<_> =
                    batch.iter().map(|(key, value, weight)| (columns(&key, &value).to_string(), weight)).collect();
                kept.lock().expect("no worker panics with the lock").append(&mut lines);
            }
        });
    }

    /// Writes the sum of the changes that were kept, with each row as many times as its weight.
    pub fn write_table(&self, path: &Path) -> Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        if let Some(kept) = &self.kept {
            let mut changes = kept.lock().expect("no worker panics with the lock");
            changes.par_sort_unstable();
            for same in changes.chunk_by(|a, b| a.0 == b.0) {
                let line = &same[0].0;
                let weight: ZWeight = same.iter().map(|(_, weight)| weight).sum();
                ensure!(weight >= 0, "a row was retracted more often than it was inserted: {line}");
                for _ in 0..weight {
                    writeln!(file, "{line}")?;
                }
            }
        }
        Ok(file.flush()?)
    }
}
