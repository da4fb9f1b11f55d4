//! Steps many keys at once. Round `n` takes the `n`th row of every key that has one, and evaluates them as columns.

use std::cmp::Reverse;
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
use crate::operators::keyed::scatter::{Address, Computed};

/// The rows whose steps failed, and why.
pub type Failed<Row> = Vec<(Row, String)>;

/// A hot key makes many tiny rounds, whose results are joined this many at a time.
const LOOSE_ROUNDS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Turn {
    pub row: Address,
    /// Whether the key's TTL ran out before this row.
    pub restarts: bool,
}

pub struct Key {
    pub shard: usize,
    pub slot: u32,
    pub turns: Range<usize>,
    /// From before the batch.
    pub state: Vec<u8>,
    pub is_fresh: bool,
    /// Where among the results its state now is, if it has moved on.
    pub latest: Option<usize>,
}

/// Expressions see the row's columns, the state's, and then whether the key is fresh.
pub struct Machine<'a> {
    plan: &'a weir_planner::Fold,
    zone: &'a Zone,
    types: Vec<Type>,
    is_read: Vec<bool>,
    /// For a round with fresh keys: the state before it, or with `starts_from_row` the state after it.
    starting: Vec<Expr>,
}

impl<'a> Machine<'a> {
    pub fn new(plan: &'a weir_planner::Fold, row_width: usize, zone: &'a Zone) -> Self {
        let types: Vec<Type> = plan.step.iter().map(|(step, _)| step.ty.clone()).collect();
        let read: Vec<usize> =
            plan.start.iter().chain(plan.step.iter().map(|step| &step.0)).flat_map(Expr::columns).collect();
        let starting = plan.start.iter().zip(&plan.step).enumerate().map(|(place, (start, (step, _)))| {
            let otherwise = if plan.starts_from_row { step.clone() } else { Expr::column(row_width + place, &step.ty) };
            Expr::choose(Expr::column(row_width + types.len(), &Type::Bool), start.clone(), otherwise)
        });
        let (starting, is_read) = (starting.collect(), (0..row_width).map(|column| read.contains(&column)).collect());
        Machine { plan, zone, types, is_read, starting }
    }

    pub fn width(&self) -> usize {
        self.types.len()
    }

    /// The states after one row of each key, and the rows that failed, whose states stay as they were.
    fn step(
        &self,
        mut columns: Vec<ArrayRef>,
        fresh: BooleanBuffer,
        now: i64,
    ) -> Result<(Vec<ArrayRef>, Failed<usize>)> {
        let (rows, state_at, any_fresh) = (fresh.len(), self.is_read.len(), fresh.count_set_bits() > 0);
        columns.push(Arc::new(BooleanArray::new(fresh, None)));
        let evaluate =
            |columns: &[ArrayRef], exprs: &mut dyn Iterator<Item = &Expr>, failures| -> Result<(Vec<ArrayRef>, _)> {
                let mut evaluator = Evaluator::new(columns, rows, now, self.zone);
                evaluator.failures = failures;
                let values = exprs
                    .zip(&self.plan.step)
                    .map(|(expr, (_, name))| evaluator.column(expr, name))
                    .collect::<Result<_>>()?;
                Ok((values, evaluator.failures))
            };
        let steps = || self.plan.step.iter().map(|(step, _)| step);
        let (mut states, failures) = match (any_fresh, self.plan.starts_from_row) {
            (false, _) => evaluate(&columns, &mut steps(), Default::default())?,
            (true, true) => evaluate(&columns, &mut self.starting.iter(), Default::default())?,
            (true, false) => {
                let (started, failures) = evaluate(&columns, &mut self.starting.iter(), Default::default())?;
                columns.splice(state_at..state_at + self.width(), started);
                evaluate(&columns, &mut steps(), failures)?
            }
        };
        if !failures.is_empty() {
            let failed = BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| failures.contains_key(&row)), None);
            for (state, before) in states.iter_mut().zip(&columns[state_at..]) {
                *state = zip(&failed, before, state)?;
            }
        }
        Ok((states, failures.into_iter().collect()))
    }

    pub fn run(
        &self,
        keys: &mut [Key],
        turns: &[Turn],
        chunks: &[Chunk],
        now: i64,
    ) -> Result<(Computed, Failed<Address>)> {
        // So the keys of each round are the first of the round before.
        keys.sort_by_key(|key| Reverse(key.turns.len()));
        let rounds = 0..keys.first().map_or(0, |key| key.turns.len());
        let sizes: Vec<usize> = rounds.map(|round| keys.partition_point(|key| key.turns.len() > round)).collect();
        let in_round =
            |(round, size): (usize, &usize)| keys[..*size].iter().map(move |key| turns[key.turns.start + round]);
        let order: Vec<Turn> = sizes.iter().enumerate().flat_map(in_round).collect();
        let inputs = self.inputs(&order, chunks)?;

        let mut states = decode_rows(keys.iter().map(|key| key.state.as_slice()), &self.types);
        let mut rows: Vec<Option<Address>> = order.iter().map(|turn| Some(turn.row)).collect();
        let (mut joined, mut loose, mut failed, mut first) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for size in sizes {
            let keys = &mut keys[..size];
            keys.iter_mut().zip(&order[first..]).for_each(|(key, turn)| key.is_fresh |= turn.restarts);
            let columns = inputs
                .iter()
                .map(|column| column.slice(first, size))
                .chain(states.iter().map(|state| state.slice(0, size)));
            let failures;
            (states, failures) =
                self.step(columns.collect(), BooleanBuffer::collect_bool(size, |key| keys[key].is_fresh), now)?;
            failed.extend(failures.into_iter().filter_map(|(key, message)| Some((rows[first + key].take()?, message))));
            for (key, place) in keys.iter_mut().zip(first..).filter(|(_, place)| rows[*place].is_some()) {
                (key.is_fresh, key.latest) = (false, Some(place));
            }
            first += size;
            loose.push(states.clone());
            if loose.len() == LOOSE_ROUNDS || first == order.len() {
                joined.push(self.join(&std::mem::take(&mut loose))?);
            }
        }
        Ok((Computed { columns: self.join(&joined)?, rows }, failed))
    }

    /// The rows' columns, round after round.
    fn inputs(&self, order: &[Turn], chunks: &[Chunk]) -> Result<Vec<ArrayRef>> {
        let places: Vec<(usize, usize)> = order.iter().map(|turn| (turn.row.0 as usize, turn.row.1 as usize)).collect();
        let gather = |(column, is_read): (usize, &bool)| match is_read {
            true => Ok(interleave(&chunks.iter().map(|chunk| &*chunk.columns[column]).collect::<Vec<_>>(), &places)?),
            false => Ok(Arc::new(NullArray::new(order.len())) as ArrayRef),
        };
        self.is_read.iter().enumerate().map(gather).collect()
    }

    fn join(&self, pieces: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let column =
            |column: usize| Ok(concat(&pieces.iter().map(|piece| &*piece[column]).collect::<Vec<&dyn Array>>())?);
        (0..self.width()).map(column).collect()
    }
}
