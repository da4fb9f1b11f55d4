//! Fills a delivery in rounds, each small enough that no limit is overshot by much.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::Array;
use weir_exec::{Delivery, Host, Limits, Result, Slice};

use super::warnings::Warning;

/// How often a long wait looks whether the run should stop.
const NAP: Duration = Duration::from_millis(50);
pub const LEAST_TEXT: usize = 1 << 10;
const TEXT_PER_THREAD: usize = 4 << 20;
const MOST_OPEN_FILES: usize = 64;

/// What one round may take.
#[derive(Clone, Copy)]
pub struct Budget {
    pub rows: usize,
    /// The bytes of text that are likely to keep within `rows` and `memory`.
    pub text: usize,
    pub memory: usize,
    pub wait: Duration,
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.rows == 0 || self.text == 0 || self.memory == 0
    }
}

#[derive(Default)]
pub struct Round {
    pub slices: Vec<Slice>,
    /// The bytes of text that the slices came from.
    pub text: usize,
    /// The bytes and the files that the slices hold on to for their provenance.
    pub held: usize,
    pub open_files: usize,
    pub ended: bool,
    /// They are given in this order, so that the same row is named however the work was shared.
    pub warnings: Vec<Warning>,
}

impl Round {
    pub fn add(&mut self, later: Round) {
        self.slices.extend(later.slices);
        self.text += later.text;
        self.held += later.held;
        self.open_files += later.open_files;
        self.ended = later.ended;
        self.warnings.extend(later.warnings);
    }

    /// Fails with the earliest error, so that the same one is named in every run.
    pub fn joined(parts: Vec<Result<Round>>) -> Result<Round> {
        let mut round = Round::default();
        for part in parts {
            round.add(part?);
        }
        Ok(round)
    }

    fn rows(&self) -> usize {
        self.slices.iter().map(|slice| slice.locators.len() + slice.malformed.len()).sum()
    }

    fn memory(&self) -> usize {
        self.held + self.slices.iter().map(footprint).sum::<usize>()
    }
}

fn footprint(slice: &Slice) -> usize {
    let columns: usize = slice.columns.iter().map(|column| column.get_array_memory_size()).sum();
    let messages: usize = slice.malformed.iter().map(|entry| size_of_val(entry) + entry.1.capacity()).sum();
    columns + messages + size_of_val(slice.locators.as_slice())
}

pub struct Batching {
    host: Arc<dyn Host>,
    /// As in the latest round that had rows.
    text_per_row: f64,
}

impl Batching {
    pub fn new(host: &Arc<dyn Host>) -> Batching {
        Batching { host: Arc::clone(host), text_per_row: 32.0 }
    }

    /// Leaves `partitions` and `done` to the caller.
    pub fn fill(&mut self, limits: Limits, mut next: impl FnMut(Budget) -> Result<Round>) -> Result<Delivery> {
        let started = Instant::now();
        // Aims a little short, as a few rows too many would become a batch of their own.
        let wanted = (limits.rows - limits.rows / 32).max(1);
        let (mut all, mut rows, mut memory) = (Round::default(), 0, 0);
        loop {
            let round = next(self.budget(wanted - rows, limits, started))?;
            let round_rows = round.rows();
            if round_rows > 0 {
                self.text_per_row = round.text as f64 / round_rows as f64;
            }
            (rows, memory) = (rows + round_rows, memory + round.memory());
            all.add(round);
            let is_full = rows >= wanted || memory >= limits.bytes || all.open_files >= MOST_OPEN_FILES;
            let waited = started.elapsed();
            if all.ended || is_full || waited >= limits.latency || self.host.should_stop() {
                return Ok(Delivery { slices: all.slices, ended: all.ended, waited, ..Delivery::default() });
            }
        }
    }

    fn budget(&self, rows: usize, limits: Limits, started: Instant) -> Budget {
        let memory = (limits.bytes / 2).max(1);
        let for_rows = (rows as f64 * self.text_per_row) as usize;
        let text = for_rows.min(memory / 2).min(rayon::current_num_threads() * TEXT_PER_THREAD).max(LEAST_TEXT);
        Budget { rows, text, memory, wait: limits.latency.saturating_sub(started.elapsed()).min(NAP) }
    }
}
