//! Evaluates expressions over the rows of partial matches, for many of them at once.
//!
//! A condition that looks back at earlier rows reads aggregates, whose saved states are a path's memory. To test it, that
//! memory is loaded, given the row, and saved again.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use weir_planner::logical::{MatchAggregates, PatternMatch};
use weir_planner::physical::Aggregate;
use weir_planner::{Column, Type};
use weir_values::Zone;

use super::automaton::Memory;
use crate::Result;
use crate::aggregates::{Accumulators, KernelInputs, Overflow, RetractionMode, SequenceNumbers};
use crate::data::chunk::Chunk;
use crate::data::codec::{ValueReader, decode_rows};
use crate::data::column::Builder;
use crate::expressions::{Evaluator, true_rows};
use crate::nodes::Port;
use crate::operators::{OperatorSetup, column_types_at};
use crate::state::SlotValues;

/// A searched row, and a step that takes it or is asked to.
#[derive(Clone, Copy)]
pub(super) struct StepRow<'r> {
    pub bytes: &'r [u8],
    /// The row's number among its key's held rows.
    pub number: i64,
    pub step: usize,
}

/// The messages of the rows on which an expression has failed, by their indexes.
pub(super) type Failures = BTreeMap<usize, String>;

/// Aggregates the rows of matches, whole or partial.
pub(super) struct RowAggregator<'a> {
    plan: &'a MatchAggregates,
    prototype: Accumulators,
    output_types: Vec<Type>,
    /// The input columns that a searched row has, followed by the step's index.
    columns: Vec<usize>,
    stored_types: Vec<Type>,
    /// How many bytes come before a searched row's values.
    outcome_bytes: usize,
    zone: &'a Zone,
}

impl<'a> RowAggregator<'a> {
    pub(super) fn new(
        setup: &OperatorSetup<'a>,
        pattern: &PatternMatch,
        plan: &'a MatchAggregates,
        overflow: &Overflow,
    ) -> Self {
        let input = setup.columns(Port::FIRST);
        let computed: Vec<Column> =
            plan.inputs.iter().map(|(value, name)| Column::new(name, value.ty.clone())).collect();
        let stored = pattern.stored_columns(input.len());
        RowAggregator {
            plan,
            prototype: Accumulators::for_log(&plan.aggregates, &computed, RetractionMode::Never, overflow),
            output_types: plan.aggregates.iter().flat_map(|aggregate| aggregate.output(&computed)).collect(),
            stored_types: column_types_at(input, &stored),
            columns: [stored, vec![input.len()]].concat(),
            outcome_bytes: pattern.steps.len().div_ceil(8),
            zone: &setup.env.settings.timezone,
        }
    }

    pub(super) fn new_accumulators(&self, slots: usize) -> Accumulators {
        let mut accumulators = self.prototype.empty_like();
        accumulators.grow(slots);
        accumulators
    }

    /// The input's columns for `rows`, as far as they are stored, and then each row's step.
    pub(super) fn decode(&self, rows: &[StepRow]) -> Chunk {
        let mut columns = decode_rows(rows.iter().map(|row| &row.bytes[self.outcome_bytes..]), &self.stored_types);
        columns.push(Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.step as i64))));
        Chunk::sparse(self.columns[self.columns.len() - 1] + 1, &self.columns, columns, rows.len())
    }

    /// Adds each of `rows` to its element of `slots`. `decoded` is what [`RowAggregator::decode`] makes of them.
    pub(super) fn add(
        &self,
        accumulators: &mut Accumulators,
        rows: &[StepRow],
        decoded: &Chunk,
        slots: &[u32],
        now: i64,
    ) -> Result<Failures> {
        let mut evaluator = Evaluator::new(&decoded.columns, rows.len(), now, self.zone);
        let mut read: Vec<usize> = self.plan.aggregates.iter().flat_map(Aggregate::reads).collect();
        read.sort_unstable();
        read.dedup();
        let inputs = read.iter().map(|input| &self.plan.inputs[*input]);
        let values = inputs.map(|(value, name)| evaluator.evaluate_column(value, name)).collect::<Result<_>>()?;
        let chunk = Chunk::sparse(self.plan.inputs.len(), &read, values, rows.len());

        let numbers = SequenceNumbers::Listed(rows.iter().map(|row| row.number).collect());
        let all_rows: Vec<u32> = (0..rows.len() as u32).collect();
        accumulators.update(&KernelInputs::new(&self.plan.aggregates, &chunk, numbers), &all_rows, slots);
        Ok(evaluator.failures)
    }

    pub(super) fn results(&self, accumulators: &Accumulators, slots: &[u32]) -> Vec<ArrayRef> {
        let mut builders = Builder::all(&self.output_types, slots.len());
        accumulators.write(slots, &mut builders);
        Builder::finish_all(builders)
    }
}

/// Whether steps take rows, each after the rows that a path remembers.
#[derive(Default)]
pub(super) struct Questions<'r> {
    pub rows: Vec<StepRow<'r>>,
    pub memories: Vec<&'r [u8]>,
}

pub(super) struct Answers {
    /// For each question, the path's new memory if the step takes the row.
    pub memories: Vec<Option<Memory>>,
    pub failures: Failures,
    /// The questions' rows, for messages about the failures.
    pub decoded: Chunk,
}

pub(super) struct Conditions<'a> {
    plan: &'a PatternMatch,
    aggregator: RowAggregator<'a>,
    /// For each step, whether its condition reads any aggregate.
    looks_back: Vec<bool>,
}

impl<'a> Conditions<'a> {
    pub(super) fn new(setup: &OperatorSetup<'a>, plan: &'a PatternMatch, overflow: &Overflow) -> Self {
        let step_column = setup.columns(Port::FIRST).len();
        let conditions = plan.steps.iter().map(|step| step.condition.iter().flat_map(|condition| condition.columns()));
        Conditions {
            plan,
            aggregator: RowAggregator::new(setup, plan, &plan.remembered, overflow),
            looks_back: conditions.map(|mut columns| columns.any(|column| column > step_column)).collect(),
        }
    }

    pub(super) fn looks_back(&self, step: usize) -> bool {
        self.looks_back[step]
    }

    /// Whether paths have a memory. If not, every question's answer is yes.
    pub(super) fn remembers(&self) -> bool {
        !self.plan.remembered.aggregates.is_empty()
    }

    pub(super) fn answer(&self, questions: &Questions) -> Result<Answers> {
        let rows = &questions.rows;
        if rows.is_empty() {
            return Ok(Answers { memories: Vec::new(), failures: Failures::new(), decoded: Chunk::default() });
        }
        let slots: Vec<u32> = (0..rows.len() as u32).collect();
        let mut accumulators = self.aggregator.new_accumulators(rows.len());
        for (slot, memory) in (0..).zip(&questions.memories).filter(|(_, memory)| !memory.is_empty()) {
            accumulators.load(slot, &mut ValueReader::new(memory));
        }
        // No condition reads the clock.
        let decoded = self.aggregator.decode(rows);
        let mut failures = self.aggregator.add(&mut accumulators, rows, &decoded, &slots, 0)?;

        let mut is_taken = vec![true; rows.len()];
        let mut steps: Vec<usize> = rows.iter().map(|row| row.step).filter(|step| self.looks_back[*step]).collect();
        steps.sort_unstable();
        steps.dedup();
        let mut columns = decoded.columns.clone();
        if !steps.is_empty() {
            columns.extend(self.aggregator.results(&accumulators, &slots));
        }
        for step in steps {
            let planned = &self.plan.steps[step];
            let Some(condition) = &planned.condition else { continue };
            let mut evaluator = Evaluator::new(&columns, rows.len(), 0, self.aggregator.zone);
            let is_true = true_rows(&evaluator.evaluate_column(condition, &planned.name)?);
            for (index, _) in rows.iter().enumerate().filter(|(_, row)| row.step == step) {
                is_taken[index] = is_true.value(index);
            }
            failures.extend(evaluator.failures.into_iter().filter(|(index, _)| rows[*index].step == step));
        }

        let memory_of = |slot: u32| {
            (is_taken[slot as usize] && !failures.contains_key(&(slot as usize))).then(|| {
                let mut memory = Memory::new();
                accumulators.save(slot, &mut memory);
                memory
            })
        };
        Ok(Answers { memories: slots.iter().copied().map(memory_of).collect(), failures, decoded })
    }
}
