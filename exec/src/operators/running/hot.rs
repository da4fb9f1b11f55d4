//! Spreads a hot key's running values over all workers, as a prefix sum.
//!
//! Each range totals its rows of the key. The key's shard adds up the totals in order, and so tells each range the
//! state that it starts from. Then the ranges run side by side.

use super::{InputChunk, Results};
use crate::aggregates::{Accumulators, Inputs, Step};
use crate::data::keys::Keys;
use crate::state::{KeyIndex, Values};

/// The rows of one range whose keys are hot.
pub struct HotRows {
    /// The index of the range within its batch.
    pub range: usize,
    /// The index of the range's first chunk within the batch.
    first_chunk: usize,
    index: KeyIndex,
    totals: Accumulators,
    /// For each chunk of the range, its hot rows and their keys' numbers.
    rows: Vec<(Vec<u32>, Vec<u32>)>,
}

/// The states of some of a range's hot keys, from before its first row.
pub struct Starts {
    numbers: Vec<u32>,
    states: Accumulators,
}

impl Starts {
    pub fn new(like: &Accumulators) -> Self {
        Starts { numbers: Vec::new(), states: like.fresh() }
    }
}

impl HotRows {
    pub fn new(like: &Accumulators, range: usize, first_chunk: usize) -> Self {
        HotRows { range, first_chunk, index: KeyIndex::default(), totals: like.fresh(), rows: Vec::new() }
    }

    pub fn rows(&self) -> usize {
        self.rows.iter().map(|(rows, _)| rows.len()).sum()
    }

    pub fn add(&mut self, keys: &Keys, inputs: &Inputs, rows: Vec<u32>) {
        let mut numbers = Vec::new();
        self.index.intern_all(keys, rows.iter().copied(), &mut numbers, &mut Vec::new());
        self.totals.grow(self.index.len());
        self.totals.update(inputs, &rows, &numbers);
        self.rows.push((rows, numbers));
    }

    /// The hot keys, by their numbers.
    pub fn keys(&self) -> &Keys {
        self.index.keys()
    }

    /// Notes the stored states of the hot keys with these `numbers` in `starts`, then adds the range's totals to them.
    pub fn pass_over(&self, stored: &mut Accumulators, numbers: &[u32], slots: &[u32], starts: &mut Starts) {
        starts.states.grow(self.index.len());
        starts.states.merge(stored, slots, numbers);
        starts.numbers.extend(numbers);
        stored.merge(&self.totals, numbers, slots);
    }

    /// Computes the results of the hot rows. `chunks` are those of the whole batch.
    pub fn run<'a>(&self, starts: impl Iterator<Item = &'a Starts>, chunks: &[&InputChunk], results: &mut Results) {
        let mut states = self.totals.fresh();
        states.grow(self.index.len());
        starts.for_each(|starts| states.merge(&starts.states, &starts.numbers, &starts.numbers));
        for (chunk, (rows, numbers)) in chunks[self.first_chunk..].iter().zip(&self.rows) {
            let steps: Vec<Step> =
                rows.iter().zip(numbers).map(|(row, slot)| Step::Add { row: *row, slot: *slot }).collect();
            states.run(&chunk.inputs, &chunk.inputs, &steps, &mut results.builders);
            results.rows.extend(rows.iter().map(|row| Some((chunk.index, *row))));
        }
    }
}
