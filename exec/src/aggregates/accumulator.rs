//! One aggregate's states for many keys, and the loops that feed rows to its kernel.
//!
//! The loops are written once, and compiled for each kernel. So an operator pays for one dynamic call for many rows,
//! and the kernel's code is inlined into the loop.

use std::any::Any;

use super::StatePart;
use super::input::KernelInput;
use super::kernel::{AggregateKernel, RankedRowReader, Sliding};
use crate::data::codec::ValueReader;
use crate::data::column::Builder;
use crate::data::prefetch::prefetch;
use crate::state::{PerKey, SlotValues, StateValue};

/// How many slots ahead of the one that it is writing [`Accumulator::write`] prefetches.
const PREFETCH_DISTANCE: usize = 8;

/// One instruction for computing running values, which are an aggregate's results after each row.
#[derive(Clone, Copy)]
pub(crate) enum RunningStep {
    /// Adds a row of the input, and writes its running value.
    Add { row: u32, slot: u32 },
    /// Retracts a row that has left the `over` frame. `row` indexes the expired rows, not the input.
    Retract { row: u32, slot: u32 },
    /// Empties the slot.
    Reset { slot: u32 },
}

/// Whether a row's running value includes the row itself.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunningValue {
    AfterRow,
    /// The value is written before the row is added, as `lag` needs.
    BeforeRow,
}

/// An [`AggregateKernel`] and its states, indexed by slot, with the kernel's type erased.
///
/// Where a method takes several slices, they run in parallel: `rows[i]` belongs to `slots[i]`.
pub(crate) trait Accumulator: Any + Send + Sync {
    // These eight are the methods of `SlotValues`, which cannot itself be a trait object.
    fn empty_like(&self) -> Box<dyn Accumulator>;
    fn grow(&mut self, slots: usize);
    fn reset(&mut self, slot: u32);
    fn discard(&mut self, slot: u32);
    fn save(&self, slot: u32, out: &mut Vec<u8>);
    fn load(&mut self, slot: u32, bytes: &mut ValueReader);
    fn merge_stored(&mut self, slot: u32, bytes: &mut ValueReader);
    fn bytes(&self) -> usize;

    /// Inserts each row into its slot, or retracts it.
    fn update(&mut self, input: &KernelInput, rows: &[u32], slots: &[u32]);

    /// Merges the states at `other_slots` of `other` into `slots`. Both accumulators must have the same kernel.
    fn merge(&mut self, other: &dyn Accumulator, other_slots: &[u32], slots: &[u32]);

    /// Merges one of this accumulator's slots into another, and leaves `from` as it was.
    fn merge_within(&mut self, from: u32, into: u32);

    /// Merges one of this accumulator's slots into another, and leaves `from` empty.
    fn absorb_within(&mut self, from: u32, into: u32);

    /// Undoes a merge of the slot `part` into the slot `total`.
    fn subtract_within(&mut self, part: u32, total: u32);

    fn swap(&mut self, a: u32, b: u32);

    fn sliding(&self) -> Sliding;

    /// Whether the kernel can tell from a row's score alone that the row changes nothing.
    fn is_selective(&self) -> bool;

    /// The lowest score with which a row can change the slot, if the kernel is selective.
    fn min_score(&self, slot: u32) -> Option<i64>;

    /// Sets the flag of each row that may change its slot. It clears no flag.
    fn flag_candidates(&self, input: &KernelInput, rows: &[u32], slots: &[u32], flags: &mut [bool]);

    /// Appends each slot's result to `out`.
    fn write(&self, slots: &[u32], out: &mut [Builder]);

    /// Follows `steps` in order, and appends a running value to `out` for each row that is added.
    fn write_running(&mut self, input: &KernelInput, expired: &KernelInput, steps: &[RunningStep], out: &mut [Builder]);

    // These seven call the kernel's method of the same name on one slot.
    fn output_rows(&self, slot: u32) -> usize;
    fn is_empty(&self, slot: u32) -> bool;
    fn needs_refill(&self, slot: u32) -> bool;
    fn refill(&mut self, slot: u32, rows: RankedRowReader);
    fn visit_ranks(&self, slot: u32, from: &[u8], visit: &mut dyn FnMut(usize, &[u8]));
    fn export(&self, slot: u32, visit: &mut dyn FnMut(StatePart));
    fn import(&mut self, slot: u32, part: StatePart);
}

/// Makes an accumulator that has no slots yet.
pub(crate) fn boxed<K: AggregateKernel>(kernel: K, running: RunningValue) -> Box<dyn Accumulator> {
    Box::new(KernelAccumulator { kernel, states: PerKey::default(), running, scratch: Vec::new() })
}

/// The only implementation of [`Accumulator`].
struct KernelAccumulator<K: AggregateKernel> {
    kernel: K,
    states: PerKey<K::State>,
    running: RunningValue,
    /// A buffer that is lent to the kernel, so that encoding a row allocates nothing.
    scratch: Vec<u8>,
}

impl<K: AggregateKernel> KernelAccumulator<K> {
    fn take(&mut self, slot: u32) -> K::State {
        self.states.replace(slot, K::State::default())
    }

    /// Calls `change` with the state at `slot`, and with the state at `other`, which stays as it is.
    fn change_by_other(&mut self, slot: u32, other: u32, change: impl FnOnce(&K, &mut K::State, &K::State)) {
        // One state is moved out for the moment, since both cannot be borrowed from `states` at once.
        let other_state = self.take(other);
        self.states.update(slot, |state| change(&self.kernel, state, &other_state));
        self.states.replace(other, other_state);
    }

    #[inline(always)]
    fn update_row(&mut self, input: &KernelInput, row: u32, slot: u32) {
        if !input.skips(row as usize) {
            self.scratch.clear();
            self.states.update(
                slot,
                #[inline(always)]
                |state| self.kernel.update(state, input, row as usize, &mut self.scratch),
            );
        }
    }
}

impl<K: AggregateKernel> Accumulator for KernelAccumulator<K> {
    fn empty_like(&self) -> Box<dyn Accumulator> {
        boxed(self.kernel.clone(), self.running)
    }

    fn grow(&mut self, slots: usize) {
        self.states.grow(slots);
    }

    fn reset(&mut self, slot: u32) {
        self.states.reset(slot);
    }

    fn discard(&mut self, slot: u32) {
        let state = self.take(slot);
        self.kernel.discard(state);
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.states.save(slot, out);
    }

    fn load(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.states.load(slot, bytes);
    }

    fn merge_stored(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.states.update(slot, |state| self.kernel.absorb(state, K::State::load(bytes)));
    }

    fn bytes(&self) -> usize {
        self.states.bytes()
    }

    fn update(&mut self, input: &KernelInput, rows: &[u32], slots: &[u32]) {
        if self.kernel.update_all(self.states.without_heap(), input, rows, slots) {
            return;
        }

        // The first pass asks for the states, and the second for the memory that they point to. So the cache misses
        // overlap, where the main loop would wait for each in turn.
        for slot in slots {
            prefetch(self.states.get(*slot));
        }
        for slot in slots {
            self.states.get(*slot).prefetch();
        }

        // Where later rows are better, as when they are ranked by time, each would replace the one before it.
        let score = |row: Option<&u32>| row.map(|row| input.score(*row as usize));
        let is_backwards = self.kernel.likes_best_first() && score(rows.last()) > score(rows.first());
        for turn in 0..rows.len() {
            let index = if is_backwards { rows.len() - 1 - turn } else { turn };
            self.update_row(input, rows[index], slots[index]);
        }
    }

    fn merge(&mut self, other: &dyn Accumulator, other_slots: &[u32], slots: &[u32]) {
        let other: &Self = (other as &dyn Any).downcast_ref().expect("both come from one aggregate");
        for (other_slot, slot) in other_slots.iter().zip(slots) {
            self.states.update(*slot, |state| self.kernel.merge(state, other.states.get(*other_slot)));
        }
    }

    fn merge_within(&mut self, from: u32, into: u32) {
        self.change_by_other(into, from, K::merge);
    }

    fn absorb_within(&mut self, from: u32, into: u32) {
        let other = self.take(from);
        self.states.update(into, |state| self.kernel.absorb(state, other));
    }

    fn subtract_within(&mut self, part: u32, total: u32) {
        self.change_by_other(total, part, K::subtract);
    }

    fn swap(&mut self, a: u32, b: u32) {
        let state = self.take(a);
        let other = self.states.replace(b, state);
        self.states.replace(a, other);
    }

    fn sliding(&self) -> Sliding {
        self.kernel.sliding()
    }

    fn is_selective(&self) -> bool {
        self.kernel.min_score(&K::State::default()).is_some()
    }

    fn min_score(&self, slot: u32) -> Option<i64> {
        self.kernel.min_score(self.states.get(slot))
    }

    fn flag_candidates(&self, input: &KernelInput, rows: &[u32], slots: &[u32], flags: &mut [bool]) {
        input.for_each_score(rows.iter().copied().zip(slots.iter().zip(flags)), |(slot, flag), score| {
            // A kernel without a minimum flags every row.
            *flag |= score >= self.kernel.min_score(self.states.get(*slot)).unwrap_or(i64::MIN);
        });
    }

    fn write(&self, slots: &[u32], out: &mut [Builder]) {
        for (index, slot) in slots.iter().enumerate() {
            if let Some(later) = slots.get(index + PREFETCH_DISTANCE) {
                self.states.get(*later).prefetch();
            }
            self.kernel.write(self.states.get(*slot), out);
        }
    }

    fn write_running(
        &mut self,
        input: &KernelInput,
        expired: &KernelInput,
        steps: &[RunningStep],
        out: &mut [Builder],
    ) {
        for step in steps {
            match *step {
                RunningStep::Add { row, slot } if self.running == RunningValue::BeforeRow => {
                    self.kernel.write(self.states.get(slot), out);
                    self.update_row(input, row, slot);
                }
                RunningStep::Add { row, slot } => {
                    self.update_row(input, row, slot);
                    self.kernel.write(self.states.get(slot), out);
                }
                RunningStep::Retract { row, slot } => self.update_row(expired, row, slot),
                RunningStep::Reset { slot } => self.discard(slot),
            }
        }
    }

    fn output_rows(&self, slot: u32) -> usize {
        self.kernel.output_rows(self.states.get(slot))
    }

    fn is_empty(&self, slot: u32) -> bool {
        self.kernel.is_empty(self.states.get(slot))
    }

    fn needs_refill(&self, slot: u32) -> bool {
        self.kernel.needs_refill(self.states.get(slot))
    }

    fn refill(&mut self, slot: u32, rows: RankedRowReader) {
        self.states.update(slot, |state| self.kernel.refill(state, rows));
    }

    fn visit_ranks(&self, slot: u32, from: &[u8], visit: &mut dyn FnMut(usize, &[u8])) {
        self.kernel.visit_ranks(self.states.get(slot), from, visit);
    }

    fn export(&self, slot: u32, visit: &mut dyn FnMut(StatePart)) {
        self.kernel.export(self.states.get(slot), visit);
    }

    fn import(&mut self, slot: u32, part: StatePart) {
        self.states.update(slot, |state| self.kernel.import(state, part));
    }
}
