//! Spreads the running aggregates of a hot key over all workers, as a parallel prefix sum.
//!
//! 1. Each worker totals the key's rows in its range of the batch.
//! 2. The key's shard adds those totals to the stored state in order, and notes the state from before each.
//! 3. Each worker starts from the state that was noted for it, and computes the result of each of its rows.

use super::{InputChunk, RunningResults};
use crate::aggregates::{Accumulators, KernelInputs, RunningStep};
use crate::data::keys::Keys;
use crate::state::{KeyIndex, SlotValues};

/// The rows of one range whose keys are hot. The range numbers those keys from 0.
pub(crate) struct HotRows {
    /// The index of the range within its batch.
    pub range: usize,
    /// The index of the range's first chunk within the batch.
    first_chunk: usize,
    keys: KeyIndex,
    /// The aggregates of each key over this range alone.
    totals: Accumulators,
    /// There is an element for each chunk of the range.
    rows_by_chunk: Vec<HotRowsOfChunk>,
}

struct HotRowsOfChunk {
    rows: Vec<u32>,
    /// The number of the key of each of `rows`.
    key_numbers: Vec<u32>,
}

/// The states from before a range's first row, for those of its hot keys that are in the shards of one task.
pub(crate) struct StartingStates {
    key_numbers: Vec<u32>,
    /// The states, by the numbers of their keys.
    states: Accumulators,
}

impl StartingStates {
    pub(crate) fn new(prototype: &Accumulators) -> Self {
        StartingStates { key_numbers: Vec::new(), states: prototype.empty_like() }
    }
}

impl HotRows {
    pub(crate) fn new(prototype: &Accumulators, range: usize, first_chunk: usize) -> Self {
        HotRows {
            range,
            first_chunk,
            keys: KeyIndex::default(),
            totals: prototype.empty_like(),
            rows_by_chunk: Vec::new(),
        }
    }

    pub(crate) fn row_count(&self) -> usize {
        self.rows_by_chunk.iter().map(|chunk| chunk.rows.len()).sum()
    }

    /// The hot keys, by their numbers.
    pub(crate) fn keys(&self) -> &Keys {
        self.keys.keys()
    }

    /// Step 1: adds the hot `rows` of the range's next chunk to the totals. It must be called for every chunk.
    pub(crate) fn add_chunk(&mut self, keys: &Keys, inputs: &KernelInputs, rows: Vec<u32>) {
        let mut key_numbers = Vec::new();
        self.keys.intern_all(keys, rows.iter().copied(), &mut key_numbers, &mut Vec::new());
        self.totals.grow(self.keys.len());
        self.totals.update(inputs, &rows, &key_numbers);
        self.rows_by_chunk.push(HotRowsOfChunk { rows, key_numbers });
    }

    /// Step 2: copies the states of some keys from their `slots` of `stored` to `starts`, and then adds their totals to
    /// those slots.
    pub(crate) fn add_totals_to(
        &self,
        stored: &mut Accumulators,
        key_numbers: &[u32],
        slots: &[u32],
        starts: &mut StartingStates,
    ) {
        starts.states.grow(self.keys.len());
        starts.states.merge(stored, slots, key_numbers);
        starts.key_numbers.extend(key_numbers);
        stored.merge(&self.totals, key_numbers, slots);
    }

    /// Step 3: computes the results of the hot rows. `starts` come from all tasks, and `chunks` are the whole batch's.
    pub(crate) fn compute_results<'a>(
        &self,
        starts: impl Iterator<Item = &'a StartingStates>,
        chunks: &[&InputChunk],
        results: &mut RunningResults,
    ) {
        let mut states = self.totals.empty_like();
        states.grow(self.keys.len());
        for start in starts {
            states.merge(&start.states, &start.key_numbers, &start.key_numbers);
        }

        for (chunk, HotRowsOfChunk { rows, key_numbers }) in chunks[self.first_chunk..].iter().zip(&self.rows_by_chunk)
        {
            let steps: Vec<RunningStep> = rows
                .iter()
                .zip(key_numbers)
                .map(|(row, number)| RunningStep::Add { row: *row, slot: *number })
                .collect();
            states.write_running(&chunk.inputs, &chunk.inputs, &steps, &mut results.builders);
            results.add_input_rows(chunk, rows);
        }
    }
}
