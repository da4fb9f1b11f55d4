//! Aggregate functions, and the state that they keep for each key.
//!
//! There are three layers:
//!
//! - An [`AggregateKernel`](kernel::AggregateKernel) says what one function does with one row and one key's state. The
//!   contract that every aggregate keeps is written on that trait.
//! - An [`Accumulator`] holds a kernel's states for many keys, indexed by slot, and runs the loops over rows.
//! - [`Accumulators`] holds one accumulator for each aggregate of a stage. It is all that operators see.
//!
//! This file chooses the kernel for an aggregate of the plan.

mod accumulator;
mod accumulators;
mod best_row;
mod correlation;
mod count_distinct;
mod exact_percentile;
mod exact_sum;
mod fixed_point;
mod floats;
mod hyperloglog;
mod input;
mod kernel;
mod min_max;
#[cfg(test)]
mod model_tests;
mod multiset;
mod part;
mod percentile;
mod sums;
mod top_n;

use std::sync::Arc;

use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{Column, Type};

use crate::state::OrderedTable;
pub(crate) use accumulator::RunningStep;
use accumulator::{Accumulator, RunningValue, boxed};
pub(crate) use accumulators::Accumulators;
pub(crate) use input::{KernelInputs, SequenceNumbers, ranking_of};
pub(crate) use kernel::Sliding;
use min_max::MinMax;
pub(crate) use part::{RankedRow, StatePart};
pub(crate) use top_n::write_ranked_row;
use top_n::{TopN, TopNOutput};

/// Where a key's state keeps its rows once they are too many to be read and written with it as a whole.
#[derive(Clone)]
pub(crate) struct Overflow {
    pub table: Arc<OrderedTable>,
    /// A state with more rows than this moves them to the table.
    max_inline_rows: usize,
}

impl Overflow {
    /// The number of this ordered table among those of its node.
    pub(crate) const TABLE: u32 = 2;

    /// For the states of a state table.
    pub(crate) fn new(table: Arc<OrderedTable>) -> Self {
        Overflow { table, max_inline_rows: 64 }
    }

    /// For partial results, which last only for a batch. They can read rows in the table, but put none there, and so
    /// need not be discarded.
    pub(crate) fn for_partials(&self) -> Self {
        Overflow { table: self.table.clone(), max_inline_rows: usize::MAX }
    }
}

/// Whether an operator ever retracts rows and, if it does, how the next best row is found when the best one goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RetractionMode {
    /// Rows are only inserted.
    Never,
    /// A key keeps its best few rows. When retractions use them up, it reads the next ones from the operator.
    Refilled,
    /// Rows are retracted in the order in which they arrived. A key keeps every row that may yet be among the best, so
    /// it never needs a refill.
    OldestFirst,
}

/// The kind of stream that a stage aggregates.
#[derive(Clone, Copy, PartialEq)]
enum AggregatedStream {
    Log,
    Table,
}

/// The types of the aggregates' output columns, in order. `input` describes the columns that they read.
pub(crate) fn output_types(aggregates: &[Aggregate], input: &[Column]) -> Vec<Type> {
    aggregates.iter().flat_map(|aggregate| aggregate.output(input)).collect()
}

/// Chooses the kernel for `aggregate`. The choice decides what is stored, so changing it makes old state unreadable.
fn new_accumulator(
    aggregate: &Aggregate,
    input: &[Column],
    retraction: RetractionMode,
    stream: AggregatedStream,
    overflow: &Overflow,
) -> Box<dyn Accumulator> {
    use AggregateFunction as Function;

    let ty = aggregate.input.map_or(&Type::Null, |column| &input[column].ty);
    let is_fixed_width = !ty.is_nested() && *ty != Type::String;
    let retracts = retraction != RetractionMode::Never;
    let running = if aggregate.function.is_lag() { RunningValue::BeforeRow } else { RunningValue::AfterRow };
    let top_n = |n, output| boxed(TopN { n, output, retraction, overflow: overflow.clone() }, running);

    match aggregate.function {
        Function::Count => boxed(sums::Count, running),
        Function::Sum => match ty {
            Type::Float => boxed(floats::FloatSum, running),
            Type::Decimal(19.., _) => boxed(sums::WideSum, running),
            _ => boxed(sums::Sum, running),
        },
        Function::Stddev => boxed(floats::Spread::Stddev, running),
        Function::Variance => boxed(floats::Spread::Variance, running),
        Function::Correlation => boxed(correlation::Correlation, running),
        Function::ExactPercentile(share) => {
            boxed(exact_percentile::ExactPercentile { share, overflow: overflow.clone() }, running)
        }
        // A sketch cannot forget a value, so the count is exact where rows are retracted.
        Function::ApproxDistinct if !retracts => boxed(hyperloglog::ApproxDistinct, running),
        Function::CountDistinct | Function::ApproxDistinct => {
            boxed(count_distinct::CountDistinct { overflow: overflow.clone() }, running)
        }
        // A table must give the same estimate whether it comes as changes or only as its final rows.
        Function::Percentile(quantile) if stream == AggregatedStream::Table || retracts => {
            boxed(percentile::RetractablePercentile { quantile }, running)
        }
        Function::Percentile(quantile) => boxed(percentile::Percentile { quantile }, running),
        Function::Top { n, with_ties, .. } => top_n(n, TopNOutput::RankedRows { with_ties }),
        Function::LastN(n) => top_n(n, TopNOutput::List),
        Function::LagBy(n) => top_n(n, TopNOutput::NthRow),
        // The best row may be retracted, so the runners-up are kept as well.
        Function::Min | Function::Max | Function::Lag | Function::Best(_) if retracts => top_n(1, TopNOutput::BestRow),
        Function::Min if is_fixed_width => boxed(MinMax::Min, running),
        Function::Max if is_fixed_width => boxed(MinMax::Max, running),
        Function::Min | Function::Max | Function::Lag | Function::Best(_) => boxed(best_row::BestRow, running),
    }
}
