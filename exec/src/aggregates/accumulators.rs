//! All the aggregates of one stage, which operators update, merge and store as a unit.
//!
//! Every accumulator has the same slots. A key's stored value is its states one after another, in the plan's order.

use weir_planner::{Aggregate, Column};

use super::accumulator::{Accumulator, RunningStep};
use super::input::KernelInputs;
use super::{AggregatedStream, RetractionMode, new_accumulator};
use crate::data::codec::ValueReader;
use crate::data::column::Builder;
use crate::state::SlotValues;

/// One accumulator for each aggregate of a stage.
///
/// Where a method takes several slices, they run in parallel: `rows[i]` belongs to `slots[i]`. Any [`KernelInputs`]
/// must have been made for the same aggregates.
pub(crate) struct Accumulators {
    aggregates: Vec<AggregateColumns>,
}

/// One aggregate's accumulator, and how many of the stage's output columns it fills.
struct AggregateColumns {
    accumulator: Box<dyn Accumulator>,
    /// The number of output columns, which is 0 for a hidden row count.
    width: usize,
}

impl Accumulators {
    /// Makes the accumulators of a stage that reads a log with the columns `input`.
    pub(crate) fn for_log(aggregates: &[Aggregate], input: &[Column], retraction: RetractionMode) -> Self {
        Accumulators::for_stream(aggregates, input, retraction, AggregatedStream::Log)
    }

    /// Makes the accumulators of a stage that reads a table. The `retraction` is `Refilled` if the stage reads its
    /// changes, and `Never` if it reads its final rows.
    pub(crate) fn for_table(aggregates: &[Aggregate], input: &[Column], retraction: RetractionMode) -> Self {
        Accumulators::for_stream(aggregates, input, retraction, AggregatedStream::Table)
    }

    fn for_stream(
        aggregates: &[Aggregate],
        input: &[Column],
        retraction: RetractionMode,
        stream: AggregatedStream,
    ) -> Self {
        let aggregates = aggregates.iter().map(|aggregate| AggregateColumns {
            accumulator: new_accumulator(aggregate, input, retraction, stream),
            width: aggregate.output(input).len(),
        });
        Accumulators { aggregates: aggregates.collect() }
    }

    fn iter(&self) -> impl Iterator<Item = &dyn Accumulator> {
        self.aggregates.iter().map(|aggregate| &*aggregate.accumulator)
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Accumulator>> {
        self.aggregates.iter_mut().map(|aggregate| &mut aggregate.accumulator)
    }

    /// Leaves the last aggregate out of the output. It is a count of rows, which the operator has added in order to
    /// tell when a group has lost all of its rows.
    pub(crate) fn hide_row_count(&mut self) {
        if let Some(row_count) = self.aggregates.last_mut() {
            row_count.width = 0;
        }
    }

    /// Whether all of the slot's rows have been retracted. The last aggregate must be a count of rows.
    pub(crate) fn has_no_rows(&self, slot: u32) -> bool {
        self.aggregates.last().is_some_and(|row_count| row_count.accumulator.is_empty(slot))
    }

    /// Inserts each row into its slot, or retracts it.
    pub(crate) fn update(&mut self, inputs: &KernelInputs, rows: &[u32], slots: &[u32]) {
        for (accumulator, input) in self.iter_mut().zip(inputs.iter()) {
            accumulator.update(input, rows, slots);
        }
    }

    /// Merges the states at `other_slots` of `other` into `slots`. Both must have been made for the same stage.
    pub(crate) fn merge(&mut self, other: &Accumulators, other_slots: &[u32], slots: &[u32]) {
        for (ours, theirs) in self.iter_mut().zip(other.iter()) {
            ours.merge(theirs, other_slots, slots);
        }
    }

    /// Merges one slot into another, and leaves `from` as it was.
    pub(crate) fn merge_within(&mut self, from: u32, into: u32) {
        for accumulator in self.iter_mut() {
            accumulator.merge_within(from, into);
        }
    }

    /// Whether every aggregate keeps only its best rows, so that most rows change nothing.
    pub(crate) fn is_selective(&self) -> bool {
        self.iter().all(|accumulator| accumulator.is_selective())
    }

    /// Sets the flag of each row that may change its slot. It clears no flag.
    pub(crate) fn flag_candidates(&self, inputs: &KernelInputs, rows: &[u32], slots: &[u32], flags: &mut [bool]) {
        for (accumulator, input) in self.iter().zip(inputs.iter()) {
            accumulator.flag_candidates(input, rows, slots, flags);
        }
    }

    /// How many output rows a slot has. Only a top-N has other than one, and it is always the first aggregate.
    pub(crate) fn output_rows(&self, slot: u32) -> usize {
        self.aggregates.first().map_or(1, |first| first.accumulator.output_rows(slot))
    }

    /// Appends each slot's result to `out`, which has a builder for each output column of each aggregate.
    pub(crate) fn write(&self, slots: &[u32], mut out: &mut [Builder]) {
        for aggregate in self.aggregates.iter().filter(|aggregate| aggregate.width > 0) {
            let columns = out.split_off_mut(..aggregate.width).unwrap_or_default();
            aggregate.accumulator.write(slots, columns);
        }
    }

    /// Follows `steps` in order, and appends a row of running values to `out` for each row that is added. `expired`
    /// holds the rows that the steps retract.
    pub(crate) fn write_running(
        &mut self,
        inputs: &KernelInputs,
        expired: &KernelInputs,
        steps: &[RunningStep],
        mut out: &mut [Builder],
    ) {
        for ((aggregate, input), expired) in self.aggregates.iter_mut().zip(inputs.iter()).zip(expired.iter()) {
            let columns = out.split_off_mut(..aggregate.width).unwrap_or_default();
            aggregate.accumulator.write_running(input, expired, steps, columns);
        }
    }

    /// Returns whether retractions have left some ranking aggregate with too few rows to tell its result.
    ///
    /// If so, every ranking aggregate of the slot is cleared, and the caller must [refill](Self::refill) the slot
    /// before it reads the result.
    pub(crate) fn clear_if_needs_refill(&mut self, slot: u32) -> bool {
        let needs_refill = self.iter().any(|accumulator| accumulator.needs_refill(slot));
        if needs_refill {
            for accumulator in self.iter_mut() {
                accumulator.clear_for_refill(slot);
            }
        }
        needs_refill
    }

    /// Inserts the rows into the ranking aggregates only. The others were not cleared, and still hold them.
    pub(crate) fn refill(&mut self, inputs: &KernelInputs, rows: &[u32], slots: &[u32]) {
        for (accumulator, input) in self.iter_mut().zip(inputs.iter()) {
            if input.is_ranked {
                accumulator.update(input, rows, slots);
            }
        }
    }
}

impl SlotValues for Accumulators {
    fn empty_like(&self) -> Self {
        let aggregates = self.aggregates.iter().map(|aggregate| AggregateColumns {
            accumulator: aggregate.accumulator.empty_like(),
            width: aggregate.width,
        });
        Accumulators { aggregates: aggregates.collect() }
    }

    fn grow(&mut self, slots: usize) {
        for accumulator in self.iter_mut() {
            accumulator.grow(slots);
        }
    }

    fn reset(&mut self, slot: u32) {
        for accumulator in self.iter_mut() {
            accumulator.reset(slot);
        }
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        for accumulator in self.iter() {
            accumulator.save(slot, out);
        }
    }

    fn load(&mut self, slot: u32, bytes: &mut ValueReader) {
        for accumulator in self.iter_mut() {
            accumulator.load(slot, bytes);
        }
    }

    fn bytes(&self) -> usize {
        self.iter().map(|accumulator| accumulator.bytes()).sum()
    }
}
