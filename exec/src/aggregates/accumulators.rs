//! All the aggregates of one stage, which operators update, merge and store as a unit.
//!
//! Every accumulator has the same slots. A key's stored value is its states one after another, in the plan's order.

use weir_planner::Column;
use weir_planner::physical::Aggregate;

use super::accumulator::{Accumulator, RunningStep};
use super::input::KernelInputs;
use super::kernel::Sliding;
use super::{AggregatedStream, Overflow, RetractionMode, StatePart, new_accumulator};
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
    pub(crate) fn for_log(
        aggregates: &[Aggregate],
        input: &[Column],
        retraction: RetractionMode,
        overflow: &Overflow,
    ) -> Self {
        Accumulators::for_stream(aggregates, input, retraction, AggregatedStream::Log, overflow)
    }

    /// Makes the accumulators of a stage that reads a table. The `retraction` is `Refilled` if the stage reads its
    /// changes, and `Never` if it reads its final rows.
    pub(crate) fn for_table(
        aggregates: &[Aggregate],
        input: &[Column],
        retraction: RetractionMode,
        overflow: &Overflow,
    ) -> Self {
        Accumulators::for_stream(aggregates, input, retraction, AggregatedStream::Table, overflow)
    }

    fn for_stream(
        aggregates: &[Aggregate],
        input: &[Column],
        retraction: RetractionMode,
        stream: AggregatedStream,
        overflow: &Overflow,
    ) -> Self {
        let aggregates = aggregates.iter().map(|aggregate| AggregateColumns {
            accumulator: new_accumulator(aggregate, input, retraction, stream, overflow),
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

    /// Merges one slot into another, and leaves `from` empty.
    pub(crate) fn absorb_within(&mut self, from: u32, into: u32) {
        for accumulator in self.iter_mut() {
            accumulator.absorb_within(from, into);
        }
    }

    /// Gives `visit` all that the aggregate at `index` holds for the slot.
    pub(crate) fn export(&self, index: usize, slot: u32, visit: &mut dyn FnMut(StatePart)) {
        self.aggregates[index].accumulator.export(slot, visit);
    }

    /// Adds an exported part to what the aggregate at `index` holds for the slot.
    pub(crate) fn import(&mut self, index: usize, slot: u32, part: StatePart) {
        self.aggregates[index].accumulator.import(slot, part);
    }

    /// Empties the slot of the aggregate at `index` alone.
    pub(crate) fn discard_one(&mut self, index: usize, slot: u32) {
        self.aggregates[index].accumulator.discard(slot);
    }

    /// How the aggregate at `index` gives up the oldest pane of a sliding window.
    pub(crate) fn sliding_of(&self, index: usize) -> Sliding {
        self.aggregates[index].accumulator.sliding()
    }

    /// The accumulators that slide in this way.
    pub(crate) fn sliding(&mut self, sliding: Sliding) -> impl Iterator<Item = &mut Box<dyn Accumulator>> {
        self.iter_mut().filter(move |accumulator| accumulator.sliding() == sliding)
    }

    /// Whether every aggregate keeps only its best rows, so that most rows change nothing.
    pub(crate) fn is_selective(&self) -> bool {
        self.iter().all(|accumulator| accumulator.is_selective())
    }

    /// The lowest score with which a row can change the slot's first aggregate, if that keeps only its best rows.
    pub(crate) fn first_min_score(&self, slot: u32) -> Option<i64> {
        self.iter().next()?.min_score(slot)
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

    /// Whether retractions have left some ranking aggregate with too few rows to tell its result. If so, the caller
    /// must [refill](Self::refill) the slot before it reads the result.
    pub(crate) fn needs_refill(&self, slot: u32) -> bool {
        self.iter().any(|accumulator| accumulator.needs_refill(slot))
    }

    /// Refills each aggregate of the slot that needs it. `read` is given that aggregate's index, and then acts as its
    /// [`RankedRowReader`](super::kernel::RankedRowReader).
    pub(crate) fn refill(&mut self, slot: u32, read: impl Fn(usize, &[u8], &mut dyn FnMut(&[u8]) -> bool)) {
        for (index, accumulator) in self.iter_mut().enumerate() {
            if accumulator.needs_refill(slot) {
                accumulator.refill(slot, &|from, visit| read(index, from, visit));
            }
        }
    }

    /// Gives `visit` the rank, counted from 0, and the encoded payload of each row of the slot's top-N whose sort key
    /// is `from` or more.
    pub(crate) fn visit_ranks(&self, slot: u32, from: &[u8], mut visit: impl FnMut(usize, &[u8])) {
        if let Some(top_n) = self.iter().next() {
            top_n.visit_ranks(slot, from, &mut visit);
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

    fn discard(&mut self, slot: u32) {
        for accumulator in self.iter_mut() {
            accumulator.discard(slot);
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

    fn merge_stored(&mut self, slot: u32, bytes: &mut ValueReader) {
        for accumulator in self.iter_mut() {
            accumulator.merge_stored(slot, bytes);
        }
    }

    fn bytes(&self) -> usize {
        self.iter().map(|accumulator| accumulator.bytes()).sum()
    }
}
