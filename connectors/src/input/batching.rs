//! Fills a delivery in rounds of reading.
//!
//! A source does not know how many rows or how much memory some text will give until it has decoded it. So each round
//! gets a budget that is estimated from the last one, and is small enough that no limit is overshot by much.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::Array;
use weir_exec::{Delivery, Host, Limits, Result, Slice};

use super::warnings::PendingWarning;

/// The longest that one round may wait for input, so that a request to stop is soon noticed.
const MAX_WAIT: Duration = Duration::from_millis(50);
/// A round may always read this many bytes of text.
pub(crate) const MIN_TEXT_BYTES: usize = 1 << 10;
/// A round reads about this many bytes of text for each worker, at most.
const TEXT_PER_THREAD: usize = 4 << 20;
/// The first round assumes that a byte of text takes this much memory, as it does in short rows of a wide schema.
const FIRST_MEMORY_PER_TEXT: f64 = 512.0;
/// A delivery is full once its slices keep this many files open.
const MAX_OPEN_FILES: usize = 64;

/// How much one round may read, and how long it may wait for input.
#[derive(Clone, Copy)]
pub(crate) struct ReadBudget {
    pub rows: usize,
    /// The bytes of text that are likely to keep within `rows` and `memory`.
    pub text_bytes: usize,
    /// The bytes of memory that the decoded rows may take.
    pub memory: usize,
    pub wait: Duration,
}

impl ReadBudget {
    pub(crate) fn is_spent(&self) -> bool {
        self.rows == 0 || self.text_bytes == 0 || self.memory == 0
    }
}

/// What one round of reading gave, or several rounds together.
#[derive(Default)]
pub(crate) struct ReadRound {
    pub slices: Vec<Slice>,
    /// The bytes of text that the slices came from.
    pub text_bytes: usize,
    /// The bytes of input that the slices keep in memory, so that a reject can be shown as it was written.
    pub held_bytes: usize,
    /// How many files the slices keep open for the same purpose.
    pub open_files: usize,
    /// Whether the source has no more input.
    pub ended: bool,
    /// Whether the delivery should end with this round, since no more input is waiting.
    pub ends_delivery: bool,
    /// The warnings, in input order. They are reported in that order, so that the same row is named however the work
    /// was shared among threads.
    pub warnings: Vec<PendingWarning>,
}

impl ReadRound {
    /// Appends a round that was read after this one.
    pub(crate) fn add(&mut self, later: ReadRound) {
        self.slices.extend(later.slices);
        self.text_bytes += later.text_bytes;
        self.held_bytes += later.held_bytes;
        self.open_files += later.open_files;
        self.ended = later.ended;
        self.ends_delivery = later.ends_delivery;
        self.warnings.extend(later.warnings);
    }

    /// Concatenates rounds. It fails with the earliest error, so that the same one is named in every run.
    pub(crate) fn concat(parts: Vec<Result<ReadRound>>) -> Result<ReadRound> {
        let mut round = ReadRound::default();
        for part in parts {
            round.add(part?);
        }
        Ok(round)
    }

    /// Counts the rows, malformed ones included.
    fn rows(&self) -> usize {
        self.slices.iter().map(|slice| slice.locators.len() + slice.malformed.len()).sum()
    }

    fn memory(&self) -> usize {
        self.held_bytes + self.slices.iter().map(footprint).sum::<usize>()
    }
}

/// The bytes of memory that a slice's columns, locators and error messages take.
fn footprint(slice: &Slice) -> usize {
    let columns: usize = slice.columns.iter().map(|column| column.get_array_memory_size()).sum();
    let messages: usize =
        slice.malformed.iter().map(|entry @ (_, reason)| size_of_val(entry) + reason.capacity()).sum();
    columns + messages + size_of_val(slice.locators.as_slice())
}

/// Fills one source's deliveries, and learns how long its rows are and how much memory they take.
pub(crate) struct BatchFiller {
    host: Arc<dyn Host>,
    /// The average bytes of text for a row, in the latest round that had rows.
    text_per_row: f64,
    /// The memory that a byte of text took in that round, decoded and held.
    memory_per_text: f64,
}

impl BatchFiller {
    pub(crate) fn new(host: &Arc<dyn Host>) -> BatchFiller {
        BatchFiller { host: Arc::clone(host), text_per_row: 32.0, memory_per_text: FIRST_MEMORY_PER_TEXT }
    }

    /// Calls `next` for rounds until a limit is reached, the input ends or the run is to stop. The caller sets the
    /// delivery's `partitions` and `done`.
    pub(crate) fn fill(
        &mut self,
        limits: Limits,
        mut next: impl FnMut(ReadBudget) -> Result<ReadRound>,
    ) -> Result<Delivery> {
        let started = Instant::now();
        // This aims a little short, as a few rows too many would become a batch of their own.
        let wanted = (limits.rows - limits.rows / 32).max(1);
        let mut all = ReadRound::default();
        let mut rows = 0;
        let mut memory = 0;
        loop {
            let round = next(self.budget(wanted - rows, limits, started))?;
            let round_rows = round.rows();
            let round_memory = round.memory();
            if round_rows > 0 {
                self.memory_per_text = round_memory as f64 / round.text_bytes.max(1) as f64;
                self.text_per_row = round.text_bytes as f64 / round_rows as f64;
            }
            rows += round_rows;
            memory += round_memory;
            all.add(round);

            // The delivery ends at the first limit that it reaches.
            let is_full = rows >= wanted || memory >= limits.bytes || all.open_files >= MAX_OPEN_FILES;
            let waited = started.elapsed();
            if all.ended || all.ends_delivery || is_full || waited >= limits.latency || self.host.should_stop() {
                return Ok(Delivery { slices: all.slices, ended: all.ended, waited, ..Delivery::default() });
            }
        }
    }

    /// The budget for a round that should give up to `rows` rows, in a delivery that was `started` at that time.
    fn budget(&self, rows: usize, limits: Limits, started: Instant) -> ReadBudget {
        let memory = (limits.bytes / 2).max(1);
        let for_rows = (rows as f64 * self.text_per_row) as usize;
        let for_memory = (memory as f64 / self.memory_per_text.max(2.0)) as usize;
        let text_bytes =
            for_rows.min(for_memory).min(rayon::current_num_threads() * TEXT_PER_THREAD).max(MIN_TEXT_BYTES);
        ReadBudget { rows, text_bytes, memory, wait: limits.latency.saturating_sub(started.elapsed()).min(MAX_WAIT) }
    }
}
