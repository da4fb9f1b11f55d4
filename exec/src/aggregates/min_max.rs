//! `min` and `max` of values of fixed width, where rows are never retracted.
//!
//! Each value is handled as its sortable int, an integer that orders as the value does. `min` negates the sortable
//! ints, so that both functions keep a maximum.

use super::StatePart;
use super::input::KernelInput;
use super::kernel::AggregateKernel;
use crate::data::codec::{ValueReader, put_int128};
use crate::data::column::Builder;
use crate::state::StateValue;

/// Marks a state that has had no value. It is less than the sortable int of any value, negated or not.
const NO_VALUE: i128 = i128::MIN;

/// The kernel of both functions.
#[derive(Clone)]
pub(crate) enum MinMax {
    Min,
    Max,
}

impl MinMax {
    #[inline]
    fn negate_if_min(&self, sortable_int: i128) -> i128 {
        match self {
            MinMax::Min => -sortable_int,
            MinMax::Max => sortable_int,
        }
    }
}

/// The state of [`MinMax`].
pub(crate) struct MinMaxState {
    /// The largest sortable int so far or, for `min`, the largest negated sortable int.
    largest: i128,
}

impl Default for MinMaxState {
    fn default() -> Self {
        MinMaxState { largest: NO_VALUE }
    }
}

impl StateValue for MinMaxState {
    fn save(&self, out: &mut Vec<u8>) {
        put_int128(self.largest, out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        MinMaxState { largest: bytes.int128() }
    }
}

impl AggregateKernel for MinMax {
    type State = MinMaxState;

    #[inline]
    fn update(&self, state: &mut MinMaxState, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        state.largest = state.largest.max(self.negate_if_min(input.argument.sortable_int(row)));
    }

    #[inline]
    fn update_all(&self, states: &mut [MinMaxState], input: &KernelInput, rows: &[u32], slots: &[u32]) -> bool {
        if input.is_plain() {
            input.argument.for_each_sortable_int(rows.iter().copied().zip(slots), |slot, value| {
                let state = &mut states[*slot as usize];
                state.largest = state.largest.max(self.negate_if_min(value));
            });
        }
        input.is_plain()
    }

    fn merge(&self, state: &mut MinMaxState, other: &MinMaxState) {
        state.largest = state.largest.max(other.largest);
    }

    fn export(&self, state: &MinMaxState, visit: &mut dyn FnMut(StatePart)) {
        if state.largest != NO_VALUE {
            visit(StatePart::Extreme(self.negate_if_min(state.largest)));
        }
    }

    fn import(&self, state: &mut MinMaxState, part: StatePart) {
        if let StatePart::Extreme(sortable_int) = part {
            state.largest = self.negate_if_min(sortable_int);
        }
    }

    fn write(&self, state: &MinMaxState, out: &mut [Builder]) {
        if state.largest == NO_VALUE {
            out[0].push_null();
        } else {
            out[0].push_sortable_int(self.negate_if_min(state.largest));
        }
    }
}
