//! Evaluates expressions on each row: to filter it, or to give its new columns.

use weir_planner::Expr;
use weir_values::Zone;

use super::failures::Failures;
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::expressions::{Evaluator, MOST_TEXT, holds};
use crate::nodes::{PerPort, Port};
use crate::{Error, Result, parallel};

/// How much text one function may make for a batch. Any one row's fits, so halving a batch comes to an end.
const BATCH_TEXT: usize = 2 * MOST_TEXT;

pub enum Work<'a> {
    Filter(&'a Expr),
    Project(&'a [(Expr, String)]),
}

pub struct Compute<'a> {
    work: Work<'a>,
    zone: &'a Zone,
    failures: Failures<'a>,
}

impl<'a> Compute<'a> {
    pub fn new(setup: &Setup<'a>, work: Work<'a>) -> Self {
        Compute { work, zone: &setup.env.settings.timezone, failures: Failures::new(setup, Port::FIRST) }
    }

    fn apply(&self, chunk: &Chunk, kind: BatchKind, now: i64, room: usize) -> Result<Chunk> {
        let mut evaluator = Evaluator::new(&chunk.columns, chunk.rows, now, self.zone);
        evaluator.room = room;
        let (columns, mut keep) = match self.work {
            Work::Filter(condition) => (chunk.columns.clone(), Some(holds(&evaluator.column(condition, "filter")?))),
            Work::Project(exprs) => {
                (exprs.iter().map(|(expr, name)| evaluator.column(expr, name)).collect::<Result<_>>()?, None)
            }
        };
        if !evaluator.failures.is_empty() {
            let succeeded = evaluator.succeeded();
            keep = Some(keep.map_or_else(|| succeeded.clone(), |keep| &keep & &succeeded));
            self.failures.record(chunk, evaluator.failures, kind)?;
        }
        let chunk = Chunk { columns, ..chunk.clone() };
        match keep {
            Some(keep) => chunk.filter(keep),
            None => Ok(chunk),
        }
    }

    /// A chunk that would make more than its share of text is halved, and each half is handed on by itself.
    fn compute(&self, batch: Batch, now: i64, out: Out) -> Result<()> {
        let (kind, rows) = (batch.kind, batch.rows());
        let attempts = parallel::map(batch.chunks, rows, |chunk| {
            match self.apply(&chunk, kind, now, BATCH_TEXT * chunk.rows / rows.max(1)) {
                Err(Error::TooMuchText) => Ok((chunk, false)),
                outcome => outcome.map(|computed| (computed, true)),
            }
        })?;
        let mut done = Vec::new();
        for (chunk, is_computed) in attempts {
            if is_computed {
                done.push(chunk);
                continue;
            }
            out(Batch::new(std::mem::take(&mut done), kind))?;
            let half = chunk.rows.div_ceil(2);
            for chunks in Batch::new(vec![chunk], kind).split(half) {
                self.compute(Batch::new(chunks, kind), now, &mut *out)?;
            }
        }
        out(Batch::new(done, kind))
    }
}

impl Operator for Compute<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        self.compute(batch, now, out)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: Out) -> Result<Progress> {
        Ok(inputs[Port::FIRST].clone())
    }

    fn conclude(&mut self, _: Out) -> Result<()> {
        self.failures.conclude()
    }
}

impl Checkpointed for Compute<'_> {
    fn caught_up(&mut self) {
        self.failures.caught_up();
    }
}

impl Inspected for Compute<'_> {}
