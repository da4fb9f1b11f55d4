//! Stages that look at one row at a time.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;
use weir_planner::Expr;
use weir_planner::text::Zone;

use super::failures::Failures;
use super::{Operator, Out, Setup};
use crate::Result;
use crate::chunk::{Batch, BatchKind, Chunk};
use crate::column::elements;
use crate::eval::{Evaluator, holds};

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
        Compute { work, zone: &setup.env.settings.timezone, failures: Failures::new(setup) }
    }

    fn apply(&self, chunk: Chunk, kind: BatchKind, now: i64) -> Result<Chunk> {
        let mut evaluator = Evaluator::new(&chunk.columns, chunk.rows, now, self.zone);
        let (columns, mut keep) = match self.work {
            Work::Filter(condition) => (chunk.columns.clone(), Some(holds(&evaluator.column(condition, "filter")?))),
            Work::Project(exprs) => {
                (exprs.iter().map(|(expr, name)| evaluator.column(expr, name)).collect::<Result<_>>()?, None)
            }
        };
        if !evaluator.failures.is_empty() {
            let succeeded = evaluator.succeeded();
            keep = Some(keep.map_or_else(|| succeeded.clone(), |keep| &keep & &succeeded));
            self.failures.record(&chunk, evaluator.failures, kind)?;
        }
        let chunk = Chunk { columns, ..chunk };
        match keep {
            Some(keep) => chunk.filter(keep),
            None => Ok(chunk),
        }
    }
}

impl Operator for Compute<'_> {
    fn push(&mut self, batch: Batch, now: i64, out: Out) -> Result<()> {
        let kind = batch.kind;
        out(batch.map(|chunk| self.apply(chunk, kind, now))?)
    }

    fn conclude(&mut self, _: Out) -> Result<()> {
        self.failures.conclude()
    }
}

/// Of this column.
pub struct Unnest(pub usize);

impl Operator for Unnest {
    fn push(&mut self, batch: Batch, _: i64, out: Out) -> Result<()> {
        out(batch.map(|mut chunk| {
            let lists = chunk.columns[self.0].as_list::<i32>().clone();
            let valid = (0..chunk.rows).filter(|row| lists.is_valid(*row));
            let pairs = valid.flat_map(|row| elements(lists.offsets(), row).map(move |at| (row as u32, at as u32)));
            let (rows, places): (Vec<u32>, Vec<u32>) = pairs.unzip();
            chunk.columns.remove(self.0);
            let mut chunk = chunk.expand(rows, vec![take(lists.values(), &UInt32Array::from(places), None)?])?;
            chunk.columns[self.0..].rotate_right(1);
            Ok(chunk)
        })?)
    }
}
