//! Aggregates, as columns of states that are indexed by slot.
//!
//! Every state merges in any order and gives the same result: where order matters, it remembers its rows' positions.

mod board;
mod exact;
mod fixed_point;
mod floats;
mod input;
mod kernel;
mod ordered;
mod percentile;
mod sketch;
mod sums;

use weir_planner::{Aggregate, AggregateFunction as Function, Column, Type};

use crate::data::codec::Reader;
use crate::data::column::Builder;
use crate::state::Values;
use board::{Board, Shape};
pub use input::{Inputs, Positions};
pub use kernel::Step;
use kernel::{Accumulator, boxed};

/// Whether rows are ever taken back, and what then happens to a winner that goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Retraction {
    Never,
    /// The best few rows are kept, and the operator feeds all rows again when they run out.
    Refilled,
    KeepsAll,
}

/// All of a stage's aggregates.
pub struct Accumulators {
    /// Each with the number of its output columns.
    each: Vec<(Box<dyn Accumulator>, usize)>,
}

pub fn output_types(aggregates: &[Aggregate], input: &[Column]) -> Vec<Type> {
    aggregates.iter().flat_map(|aggregate| aggregate.output(input)).collect()
}

fn accumulator(
    aggregate: &Aggregate,
    input: &[Column],
    retraction: Retraction,
    reads_table: bool,
) -> Box<dyn Accumulator> {
    let ty = aggregate.input.map_or(&Type::Null, |column| &input[column].ty);
    let lags = matches!(aggregate.function, Function::Lag);
    let board = |n, shape| boxed(Board { n, shape, retraction }, lags);
    match aggregate.function {
        Function::Count => boxed(sums::Count, false),
        Function::Sum => match ty {
            Type::Float => boxed(floats::FloatSum, false),
            Type::Decimal(19.., _) => boxed(sums::WideSum, false),
            _ => boxed(sums::Sum, false),
        },
        Function::Stddev => boxed(floats::Stddev, false),
        Function::ApproxDistinct if retraction == Retraction::Never => boxed(sketch::HyperLogLog, false),
        Function::CountDistinct | Function::ApproxDistinct => boxed(sketch::Distinct, false),
        // A table must give the same estimate whether it comes as changes or only as its final rows.
        Function::Percentile(share) if reads_table || retraction != Retraction::Never => {
            boxed(percentile::RetractablePercentile(share), false)
        }
        Function::Percentile(share) => boxed(percentile::Percentile(share), false),
        Function::Top { n, with_ties, .. } => board(n, Shape::Ranks { with_ties }),
        Function::LastN(n) => board(n, Shape::List),
        _ if retraction != Retraction::Never => board(1, Shape::Winner),
        Function::Min | Function::Max if !ty.is_nested() && *ty != Type::String => {
            boxed(ordered::Extreme { is_min: matches!(aggregate.function, Function::Min) }, false)
        }
        Function::Min | Function::Max | Function::Lag | Function::Best(_) => boxed(ordered::Best, lags),
    }
}

impl Accumulators {
    /// For a stage that reads a log.
    pub fn new(aggregates: &[Aggregate], input: &[Column], retraction: Retraction) -> Self {
        Accumulators::from_each(aggregates, input, |aggregate| accumulator(aggregate, input, retraction, false))
    }

    /// For a stage that reads a table: its changes if it `retracts`, and otherwise its final rows.
    pub fn of_table(aggregates: &[Aggregate], input: &[Column], retracts: bool) -> Self {
        let retraction = if retracts { Retraction::Refilled } else { Retraction::Never };
        Accumulators::from_each(aggregates, input, |aggregate| accumulator(aggregate, input, retraction, true))
    }

    fn from_each(
        aggregates: &[Aggregate],
        input: &[Column],
        make: impl Fn(&Aggregate) -> Box<dyn Accumulator>,
    ) -> Self {
        let each = aggregates.iter().map(|aggregate| (make(aggregate), aggregate.output(input).len()));
        Accumulators { each: each.collect() }
    }

    /// Makes the last aggregate, a count of rows, give no column.
    pub fn hide_last(&mut self) {
        self.each.last_mut().into_iter().for_each(|last| last.1 = 0);
    }

    /// Whether that hidden count is zero.
    pub fn is_gone(&self, slot: u32) -> bool {
        self.each.last().is_some_and(|(count, _)| count.is_empty(slot))
    }

    pub fn update(&mut self, inputs: &Inputs, rows: &[u32], slots: &[u32]) {
        self.each.iter_mut().zip(&inputs.0).for_each(|((each, _), input)| each.update(input, rows, slots));
    }

    pub fn merge(&mut self, other: &Accumulators, from: &[u32], slots: &[u32]) {
        self.each.iter_mut().zip(&other.each).for_each(|((each, _), (other, _))| each.merge(&**other, from, slots));
    }

    /// Whether every aggregate keeps only its best rows, so that most rows change nothing.
    pub fn is_selective(&self) -> bool {
        self.each.iter().all(|(each, _)| each.is_selective())
    }

    /// Sets the flags of the rows that may change their slots.
    pub fn flag_contenders(&self, inputs: &Inputs, rows: &[u32], slots: &[u32], flags: &mut [bool]) {
        self.each.iter().zip(&inputs.0).for_each(|((each, _), input)| each.flag_contenders(input, rows, slots, flags));
    }

    pub fn merge_within(&mut self, from: u32, into: u32) {
        self.each.iter_mut().for_each(|(each, _)| each.merge_within(from, into));
    }

    /// How many rows a slot gives.
    pub fn rows(&self, slot: u32) -> usize {
        self.each.first().map_or(1, |(first, _)| first.rows(slot))
    }

    pub fn write(&self, slots: &[u32], mut out: &mut [Builder]) {
        for (each, width) in self.each.iter().filter(|(_, width)| *width > 0) {
            each.write(slots, out.split_off_mut(..*width).unwrap_or_default());
        }
    }

    /// Takes the steps in order, and writes a row for each row that is added.
    pub fn run(&mut self, inputs: &Inputs, expired: &Inputs, steps: &[Step], mut out: &mut [Builder]) {
        for (((each, width), input), expired) in self.each.iter_mut().zip(&inputs.0).zip(&expired.0) {
            each.run(input, expired, steps, out.split_off_mut(..*width).unwrap_or_default());
        }
    }

    /// Whether deletes have left too few rows to tell the result. If so, they are dropped, ready for a refill.
    pub fn reopen_if_starving(&mut self, slot: u32) -> bool {
        let starving = self.each.iter().any(|(each, _)| each.is_starving(slot));
        if starving {
            self.each.iter_mut().for_each(|(each, _)| each.reopen(slot));
        }
        starving
    }

    pub fn refill(&mut self, inputs: &Inputs, rows: &[u32], slots: &[u32]) {
        let ordered = self.each.iter_mut().zip(&inputs.0).filter(|(_, input)| input.is_ranked);
        ordered.for_each(|((each, _), input)| each.update(input, rows, slots));
    }
}

impl Values for Accumulators {
    fn fresh(&self) -> Self {
        Accumulators { each: self.each.iter().map(|(each, width)| (each.fresh(), *width)).collect() }
    }

    fn grow(&mut self, slots: usize) {
        self.each.iter_mut().for_each(|(each, _)| each.grow(slots));
    }

    fn reset(&mut self, slot: u32) {
        self.each.iter_mut().for_each(|(each, _)| each.reset(slot));
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.each.iter().for_each(|(each, _)| each.save(slot, out));
    }

    fn load(&mut self, slot: u32, bytes: &mut Reader) {
        self.each.iter_mut().for_each(|(each, _)| each.load(slot, bytes));
    }

    fn bytes(&self) -> usize {
        self.each.iter().map(|(each, _)| each.bytes()).sum()
    }
}
