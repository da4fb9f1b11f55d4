//! `min` and `max` of values of fixed width, where rows are never retracted.
//!
//! Each value is handled as its ordinal, an integer that orders as the value does. `min` negates the ordinals, so that
//! both functions keep a maximum.

use super::input::KernelInput;
use super::kernel::AggregateKernel;
use crate::data::codec::{Reader, put_wide};
use crate::data::column::Builder;
use crate::state::Entry;

/// Marks a state that has had no value. It is less than the ordinal of any value, negated or not.
const NO_VALUE: i128 = i128::MIN;

/// The kernel of both functions.
#[derive(Clone)]
pub enum MinMax {
    Min,
    Max,
}

impl MinMax {
    #[inline]
    fn negate_if_min(&self, ordinal: i128) -> i128 {
        match self {
            MinMax::Min => -ordinal,
            MinMax::Max => ordinal,
        }
    }
}

/// The state of [`MinMax`].
pub struct MinMaxState {
    /// The largest ordinal so far or, for `min`, the largest negated ordinal.
    largest: i128,
}

impl Default for MinMaxState {
    fn default() -> Self {
        MinMaxState { largest: NO_VALUE }
    }
}

impl Entry for MinMaxState {
    fn save(&self, out: &mut Vec<u8>) {
        put_wide(self.largest, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        MinMaxState { largest: bytes.wide() }
    }
}

impl AggregateKernel for MinMax {
    type State = MinMaxState;

    #[inline]
    fn update(&self, state: &mut MinMaxState, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        state.largest = state.largest.max(self.negate_if_min(input.argument.ordinal(row)));
    }

    fn merge(&self, state: &mut MinMaxState, other: &MinMaxState) {
        state.largest = state.largest.max(other.largest);
    }

    fn write(&self, state: &MinMaxState, out: &mut [Builder]) {
        if state.largest == NO_VALUE {
            out[0].push_null();
        } else {
            out[0].push_ordinal(self.negate_if_min(state.largest));
        }
    }
}
