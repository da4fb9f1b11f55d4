//! `count`, and `sum` of ints and decimals.
//!
//! A sum's state is wide enough for any number of rows, so it cannot overflow on the way. Only its result can. That is
//! written as a 128-bit decimal, and fails in the cast to the sum's type that the planner puts after it.

use arrow::datatypes::i256;

use super::StatePart;
use super::input::KernelInput;
use super::kernel::AggregateKernel;
use crate::data::codec::{ValueReader, put_int, put_int128};
use crate::data::column::Builder;
use crate::state::StateValue;

/// Counts the rows whose argument is not null, or all rows if there is no argument.
#[derive(Clone)]
pub(crate) struct Count;

impl AggregateKernel for Count {
    type State = i64;

    #[inline(always)]
    fn update(&self, count: &mut i64, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        *count += input.change_kinds.sign(row);
    }

    #[inline]
    fn update_all(&self, counts: &mut [i64], input: &KernelInput, rows: &[u32], slots: &[u32]) -> bool {
        if input.is_plain() {
            slots.iter().for_each(|slot| counts[*slot as usize] += 1);
            return true;
        }
        // A filtered count has nulls in no pattern, so it must not branch on them.
        for (row, slot) in rows.iter().zip(slots) {
            counts[*slot as usize] += input.change_kinds.sign(*row as usize) * i64::from(!input.skips(*row as usize));
        }
        true
    }

    fn merge(&self, count: &mut i64, other: &i64) {
        *count += other;
    }

    fn write(&self, count: &i64, out: &mut [Builder]) {
        out[0].push_int(*count);
    }

    fn is_empty(&self, count: &i64) -> bool {
        *count == 0
    }
}

/// Sums values that fit in 64 bits: ints, and decimals of up to 18 digits.
#[derive(Clone)]
pub(crate) struct Sum;

/// The state of [`Sum`]. It is packed so that it takes 24 bytes, where the alignment of `i128` would make it 32.
#[derive(Default)]
#[repr(C, packed(8))]
pub(crate) struct SumState {
    sum: i128,
    /// The number of values, which tells a sum of zero from the null sum of no values.
    count: i64,
}

impl StateValue for SumState {
    fn save(&self, out: &mut Vec<u8>) {
        put_int128(self.sum, out);
        put_int(self.count, out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        SumState { sum: bytes.int128(), count: bytes.int() }
    }
}

impl AggregateKernel for Sum {
    type State = SumState;

    #[inline(always)]
    fn update(&self, state: &mut SumState, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        let value = input.argument.sortable_int(row);
        let change = if input.change_kinds.is_insert(row) {
            SumState { sum: value, count: 1 }
        } else {
            SumState { sum: -value, count: -1 }
        };
        self.merge(state, &change);
    }

    #[inline]
    fn update_all(&self, states: &mut [SumState], input: &KernelInput, rows: &[u32], slots: &[u32]) -> bool {
        if input.is_plain() {
            input.argument.for_each_sortable_int(rows.iter().copied().zip(slots), |slot, sum| {
                self.merge(&mut states[*slot as usize], &SumState { sum, count: 1 });
            });
        }
        input.is_plain()
    }

    #[inline]
    fn merge(&self, state: &mut SumState, other: &SumState) {
        *state = SumState { sum: state.sum + other.sum, count: state.count + other.count };
    }

    fn export(&self, state: &SumState, visit: &mut dyn FnMut(StatePart)) {
        visit(StatePart::Sum { sum: i256::from_i128(state.sum), count: state.count });
    }

    fn import(&self, state: &mut SumState, part: StatePart) {
        if let StatePart::Sum { sum, count } = part {
            *state = SumState { sum: sum.as_i128(), count };
        }
    }

    fn write(&self, state: &SumState, out: &mut [Builder]) {
        if state.count == 0 { out[0].push_null() } else { out[0].push_decimal(state.sum) }
    }
}

/// Sums decimals of more than 18 digits.
#[derive(Clone)]
pub(crate) struct WideSum;

/// The state of [`WideSum`].
#[derive(Default)]
pub(crate) struct WideSumState {
    sum: i256,
    /// The number of values, which tells a sum of zero from the null sum of no values.
    count: i64,
}

impl StateValue for WideSumState {
    fn save(&self, out: &mut Vec<u8>) {
        let (low, high) = self.sum.to_parts();
        put_int128(low as i128, out);
        put_int128(high, out);
        put_int(self.count, out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let low = bytes.int128() as u128;
        let high = bytes.int128();
        WideSumState { sum: i256::from_parts(low, high), count: bytes.int() }
    }
}

impl AggregateKernel for WideSum {
    type State = WideSumState;

    #[inline(always)]
    fn update(&self, state: &mut WideSumState, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        let sign = input.change_kinds.sign(row);
        let sum = i256::from_i128(input.argument.sortable_int(row) * i128::from(sign));
        self.merge(state, &WideSumState { sum, count: sign });
    }

    #[inline]
    fn merge(&self, state: &mut WideSumState, other: &WideSumState) {
        *state = WideSumState { sum: state.sum.wrapping_add(other.sum), count: state.count + other.count };
    }

    fn export(&self, state: &WideSumState, visit: &mut dyn FnMut(StatePart)) {
        visit(StatePart::Sum { sum: state.sum, count: state.count });
    }

    fn import(&self, state: &mut WideSumState, part: StatePart) {
        if let StatePart::Sum { sum, count } = part {
            *state = WideSumState { sum, count };
        }
    }

    fn write(&self, state: &WideSumState, out: &mut [Builder]) {
        if state.count == 0 {
            out[0].push_null();
        } else {
            // The cast that follows takes `i128::MAX` to mean that the sum does not fit even 128 bits.
            out[0].push_decimal(state.sum.to_i128().unwrap_or(i128::MAX));
        }
    }
}
