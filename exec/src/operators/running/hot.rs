//! Spreads a hot key's running values over all workers, as a prefix sum.
//!
//! Each stretch totals its rows of the key. The key's shard adds up the totals in order, and so tells each stretch the
//! state that it starts from. Then the stretches run side by side.

use super::{Part, Results, State};
use crate::Result;
use crate::aggregates::{Accumulators, Inputs, Step};
use crate::data::keys::Keys;
use crate::skew::Routed;
use crate::state::{Found, KeyIndex, Shard, Values};

pub struct HotRows {
    index: KeyIndex,
    totals: Accumulators,
    /// For each part, its hot rows and their keys' numbers.
    rows: Vec<(Vec<u32>, Vec<u32>)>,
    pub routed: Routed,
}

/// The states of some of a stretch's hot keys, from before its first row.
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
    pub fn new(like: &Accumulators) -> Self {
        HotRows {
            index: KeyIndex::default(),
            totals: like.fresh(),
            rows: Vec::new(),
            routed: Routed::all(Keys::default()),
        }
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

    pub fn route(&mut self) {
        self.routed = Routed::all(Keys::from_bytes(self.index.keys().iter()));
    }

    /// Notes the states of the shard's hot keys in `starts`, then adds the stretch's totals to them.
    pub fn pass_over(&self, shard: &mut Shard<State>, index: usize, starts: &mut Starts) -> Result<()> {
        let (numbers, mut found) = (self.routed.rows(index), Found::default());
        if !numbers.is_empty() {
            shard.find(self.routed.keys(index), &mut found)?;
            starts.states.grow(self.index.len());
            starts.states.merge(&shard.values.0, &found.slots, numbers);
            starts.numbers.extend(numbers);
            shard.values.0.merge(&self.totals, numbers, &found.slots);
        }
        Ok(())
    }

    pub fn run<'a>(&self, starts: impl Iterator<Item = &'a Starts>, parts: &[Part], results: &mut Results) {
        let mut states = self.totals.fresh();
        states.grow(self.index.len());
        starts.for_each(|starts| states.merge(&starts.states, &starts.numbers, &starts.numbers));
        for (part, (rows, numbers)) in parts.iter().zip(&self.rows) {
            let steps: Vec<Step> =
                rows.iter().zip(numbers).map(|(row, slot)| Step::Add { row: *row, slot: *slot }).collect();
            states.run(&part.inputs, &part.inputs, &steps, &mut results.builders);
            results.rows.extend(rows.iter().map(|row| Some((part.place, *row))));
        }
    }
}
