//! Evaluates a fold's state machine for many keys at once.
//!
//! A key's rows must be taken one after another, but expressions are evaluated on columns. So the work goes in
//! *passes*: pass `n` takes the `n`th row of every key that has one, and evaluates those rows together.
//!
//! A row whose expressions fail gives no result, and leaves the state of its key as it was.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, NullArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat, interleave};
use weir_planner::{Expr, Type};
use weir_values::Zone;

use crate::Result;
use crate::data::chunk::Chunk;
use crate::data::codec::decode_rows;
use crate::expressions::Evaluator;
use crate::operators::keyed::scatter::{ComputedColumns, RowAddress};

/// A hot key makes many tiny passes. Their results are concatenated whenever there are this many.
const MAX_UNCONCATENATED_PASSES: usize = 1024;

/// A row that is waiting to be folded into the state of its key.
#[derive(Clone, Copy)]
pub(crate) struct PendingRow {
    pub address: RowAddress,
    /// Whether the key's TTL ran out before this row, so that its state starts again.
    pub key_has_expired: bool,
}

/// A key that has rows in the batch.
pub(crate) struct PendingKey {
    pub shard: usize,
    /// The number of the key among those that were gathered with it.
    pub number: u32,
    /// Where the key's rows are in the list of pending rows.
    pub rows: Range<usize>,
    /// The encoded state from before the batch. It is all nulls if the key had none.
    pub state: Vec<u8>,
    /// Whether the key has no state, so that its next row begins with the fold's `start` expressions.
    pub needs_start: bool,
    /// The index of the result that holds the key's present state, once one of its rows has succeeded.
    pub latest_result: Option<usize>,
}

/// A row whose expressions failed, and why.
pub(crate) struct FailedRow {
    pub address: RowAddress,
    pub message: String,
}

/// What came of some keys' rows.
pub(crate) struct FoldResults {
    /// The state after each row.
    pub states: ComputedColumns,
    pub failed_rows: Vec<FailedRow>,
}

/// The states of the keys of one pass.
struct PassStates {
    columns: Vec<ArrayRef>,
    /// The error message of each key whose row failed, by the key's index.
    failures: BTreeMap<usize, String>,
}

/// A fold's expressions, ready to be evaluated. They see the row's columns, then the state's, and lastly a column that
/// says whether the key needs to start.
pub(crate) struct FoldEvaluator<'a> {
    plan: &'a weir_planner::Fold,
    zone: &'a Zone,
    state_types: Vec<Type>,
    /// For each of the input's columns, whether any expression reads it.
    is_column_read: Vec<bool>,
    /// The expressions for a pass in which some keys need to start. They give each key's state before its row, or with
    /// `starts_from_row` its state after that row.
    starting_exprs: Vec<Expr>,
}

impl<'a> FoldEvaluator<'a> {
    pub(crate) fn new(plan: &'a weir_planner::Fold, input_column_count: usize, zone: &'a Zone) -> Self {
        let steps = plan.step.iter().map(|(step, _)| step);
        let state_types: Vec<Type> = steps.clone().map(|step| step.ty.clone()).collect();

        let read_columns: Vec<usize> = plan.start.iter().chain(steps.clone()).flat_map(Expr::columns).collect();
        let is_column_read = (0..input_column_count).map(|column| read_columns.contains(&column)).collect();

        let mut starting_exprs = Vec::new();
        for (index, (start, step)) in plan.start.iter().zip(steps).enumerate() {
            let needs_start = Expr::column(input_column_count + state_types.len(), &Type::Bool);
            let if_started =
                if plan.starts_from_row { step.clone() } else { Expr::column(input_column_count + index, &step.ty) };
            starting_exprs.push(Expr::choose(needs_start, start.clone(), if_started));
        }
        FoldEvaluator { plan, zone, state_types, is_column_read, starting_exprs }
    }

    pub(crate) fn state_column_count(&self) -> usize {
        self.state_types.len()
    }

    /// Takes each of `keys` through its `rows`, which lie in `chunks`. It reorders `keys`, and brings their
    /// `needs_start` and `latest_result` up to date.
    pub(crate) fn run(
        &self,
        keys: &mut [PendingKey],
        rows: &[PendingRow],
        chunks: &[Chunk],
        now: i64,
    ) -> Result<FoldResults> {
        // With the longest keys first, the keys of each pass are a prefix of those of the pass before.
        keys.sort_by_key(|key| Reverse(key.rows.len()));
        let pass_count = keys.first().map_or(0, |key| key.rows.len());
        let pass_sizes: Vec<usize> =
            (0..pass_count).map(|pass| keys.partition_point(|key| key.rows.len() > pass)).collect();

        // Inputs and results are both in this order: pass after pass, and key after key within a pass.
        let mut ordered_rows: Vec<PendingRow> = Vec::with_capacity(rows.len());
        for (pass, size) in pass_sizes.iter().enumerate() {
            ordered_rows.extend(keys[..*size].iter().map(|key| rows[key.rows.start + pass]));
        }
        let inputs = self.gather_inputs(&ordered_rows, chunks)?;
        let mut input_rows: Vec<Option<RowAddress>> = ordered_rows.iter().map(|row| Some(row.address)).collect();

        let mut states = decode_rows(keys.iter().map(|key| key.state.as_slice()), &self.state_types);
        let mut concatenated = Vec::new();
        let mut unconcatenated = Vec::new();
        let mut failed_rows = Vec::new();
        let mut pass_start = 0;
        for size in pass_sizes {
            let keys = &mut keys[..size];
            for (key, row) in keys.iter_mut().zip(&ordered_rows[pass_start..]) {
                key.needs_start |= row.key_has_expired;
            }

            let row_columns = inputs.iter().map(|column| column.slice(pass_start, size));
            let state_columns = states.iter().map(|state| state.slice(0, size));
            let needs_start = BooleanBuffer::collect_bool(size, |key| keys[key].needs_start);
            let after = self.run_pass(row_columns.chain(state_columns).collect(), needs_start, now)?;
            states = after.columns;

            for (key, message) in after.failures {
                if let Some(address) = input_rows[pass_start + key].take() {
                    failed_rows.push(FailedRow { address, message });
                }
            }
            for (key, result) in keys.iter_mut().zip(pass_start..) {
                if input_rows[result].is_some() {
                    key.needs_start = false;
                    key.latest_result = Some(result);
                }
            }

            pass_start += size;
            unconcatenated.push(states.clone());
            if unconcatenated.len() == MAX_UNCONCATENATED_PASSES || pass_start == ordered_rows.len() {
                concatenated.push(self.concat_states(&std::mem::take(&mut unconcatenated))?);
            }
        }

        let states = ComputedColumns { columns: self.concat_states(&concatenated)?, input_rows };
        Ok(FoldResults { states, failed_rows })
    }

    /// Computes the state after one row of each key. `columns` are those of the rows, and then those of the states.
    fn run_pass(&self, mut columns: Vec<ArrayRef>, needs_start: BooleanBuffer, now: i64) -> Result<PassStates> {
        let rows = needs_start.len();
        let any_needs_start = needs_start.count_set_bits() > 0;
        let first_state_column = self.is_column_read.len();
        columns.push(Arc::new(BooleanArray::new(needs_start, None)));

        let steps = self.plan.step.iter().map(|(step, _)| step);
        let mut after = if !any_needs_start {
            self.evaluate(steps, &columns, rows, now, BTreeMap::new())?
        } else if self.plan.starts_from_row {
            self.evaluate(self.starting_exprs.iter(), &columns, rows, now, BTreeMap::new())?
        } else {
            let started = self.evaluate(self.starting_exprs.iter(), &columns, rows, now, BTreeMap::new())?;
            columns.splice(first_state_column..first_state_column + self.state_column_count(), started.columns);
            self.evaluate(steps, &columns, rows, now, started.failures)?
        };

        if !after.failures.is_empty() {
            let has_failed = BooleanBuffer::collect_bool(rows, |row| after.failures.contains_key(&row));
            let has_failed = BooleanArray::new(has_failed, None);
            for (state, before) in after.columns.iter_mut().zip(&columns[first_state_column..]) {
                *state = zip(&has_failed, before, state)?;
            }
        }
        Ok(after)
    }

    /// Evaluates an expression for each column of the state. `failures` are those that the rows have already had.
    fn evaluate<'e>(
        &'e self,
        exprs: impl Iterator<Item = &'e Expr>,
        columns: &[ArrayRef],
        rows: usize,
        now: i64,
        failures: BTreeMap<usize, String>,
    ) -> Result<PassStates> {
        let mut evaluator = Evaluator::new(columns, rows, now, self.zone);
        evaluator.failures = failures;
        let mut values = Vec::new();
        for (expr, (_, name)) in exprs.zip(&self.plan.step) {
            values.push(evaluator.evaluate_column(expr, name)?);
        }
        Ok(PassStates { columns: values, failures: evaluator.failures })
    }

    /// Copies the input's columns into the order of `rows`. A column that no expression reads is left as nulls.
    fn gather_inputs(&self, rows: &[PendingRow], chunks: &[Chunk]) -> Result<Vec<ArrayRef>> {
        let indexes: Vec<_> = rows.iter().map(|row| (row.address.chunk as usize, row.address.row as usize)).collect();
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (column, is_read) in self.is_column_read.iter().enumerate() {
            if *is_read {
                let arrays: Vec<&dyn Array> = chunks.iter().map(|chunk| &*chunk.columns[column]).collect();
                columns.push(interleave(&arrays, &indexes)?);
            } else {
                columns.push(Arc::new(NullArray::new(rows.len())));
            }
        }
        Ok(columns)
    }

    /// Concatenates several sets of state columns into one.
    fn concat_states(&self, sets: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let concat_column = |column: usize| {
            let arrays: Vec<&dyn Array> = sets.iter().map(|columns| &*columns[column]).collect();
            Ok(concat(&arrays)?)
        };
        (0..self.state_column_count()).map(concat_column).collect()
    }
}
