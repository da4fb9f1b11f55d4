//! An exact count of distinct values, which keeps all of a key's values in that key's state.
//!
//! Where it can, the planner avoids this kernel: it gives each value a key of its own in an earlier node, and counts
//! the rows that this node sees first.

use super::input::KernelInput;
use super::kernel::AggregateKernel;
use super::multiset::Multiset;
use crate::data::column::Builder;

/// Counts how many rows have each value, so that a value goes only when the last of them is retracted.
#[derive(Clone)]
pub(crate) struct CountDistinct;

impl AggregateKernel for CountDistinct {
    /// The values, encoded as bytes.
    type State = Multiset<Vec<u8>>;

    fn update(&self, values: &mut Self::State, input: &KernelInput, row: usize, scratch: &mut Vec<u8>) {
        input.argument.encode(row, scratch);
        values.add(scratch, input.change_kinds.sign(row));
    }

    fn merge(&self, values: &mut Self::State, other: &Self::State) {
        values.merge(other);
    }

    fn write(&self, values: &Self::State, out: &mut [Builder]) {
        out[0].push_int(values.distinct_values() as i64);
    }
}
