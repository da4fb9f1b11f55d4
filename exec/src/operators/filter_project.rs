//! The operator for filters and projections, which evaluate expressions on each row by itself.
//!
//! Rows keep their order and their tags. A row on which an expression fails is left out, and handed to [`FailingRows`].

use weir_planner::Expr;
use weir_values::Zone;

use super::failing_rows::FailingRows;
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::expressions::{Evaluator, MAX_ROW_TEXT_BYTES, Repeats, fold_constants, true_rows};
use crate::nodes::{PerPort, Port};
use crate::{Error, Result, parallel};

/// How much text one function may make for a batch. The text of any one row fits, so halving a batch comes to an end.
const MAX_BATCH_TEXT_BYTES: usize = 2 * MAX_ROW_TEXT_BYTES;

/// The expressions that a [`FilterProject`] evaluates.
pub(crate) enum RowExpressions<'a> {
    /// Keeps the rows for which the condition is true.
    Filter(&'a Expr),
    /// Replaces the columns. Each expression comes with its column's name, for messages.
    Project(&'a [(Expr, String)]),
}

/// What becomes of the expressions' values.
enum Output {
    /// They are the new columns.
    Columns,
    /// The only one says which rows are kept. If later nodes read only some columns, the others are not copied.
    Rows { read_columns: Option<Vec<usize>> },
}

pub(crate) struct FilterProject<'a> {
    /// Each expression with its constants folded, and with its name for messages. A filter has one.
    expressions: Vec<(Expr, &'a str)>,
    repeats: Repeats,
    output: Output,
    zone: &'a Zone,
    failures: FailingRows<'a>,
}

/// The outcome of evaluating one chunk within its share of [`MAX_BATCH_TEXT_BYTES`].
enum ChunkOutcome {
    Evaluated(Chunk),
    /// The chunk would have made too much text. This holds the input, to be tried again in halves.
    TooMuchText(Chunk),
}

impl<'a> FilterProject<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, expressions: RowExpressions<'a>) -> Self {
        let zone = &setup.env.settings.timezone;
        let (expressions, output): (Vec<_>, _) = match expressions {
            RowExpressions::Filter(condition) => {
                let read_columns = setup.index().and_then(|node| setup.plan.columns_read_after(node));
                (vec![(fold_constants(condition, zone), "filter")], Output::Rows { read_columns })
            }
            RowExpressions::Project(exprs) => {
                (exprs.iter().map(|(expr, name)| (fold_constants(expr, zone), &**name)).collect(), Output::Columns)
            }
        };
        FilterProject {
            repeats: Repeats::among(expressions.iter().map(|(expr, _)| expr)),
            expressions,
            output,
            zone,
            failures: FailingRows::new(setup, Port::FIRST),
        }
    }

    fn evaluate_chunk(&self, chunk: &Chunk, kind: BatchKind, now: i64, text_budget: usize) -> Result<Chunk> {
        let mut evaluator = Evaluator::new(&chunk.columns, chunk.rows, now, self.zone);
        evaluator.text_budget = text_budget;
        evaluator.repeats = Some(&self.repeats);
        let values = self.expressions.iter().map(|(expr, name)| evaluator.evaluate_column(expr, name));
        let values = values.collect::<Result<Vec<_>>>()?;

        // None means that every row is kept.
        let (mut keep, columns) = match &self.output {
            Output::Columns => (None, values),
            Output::Rows { read_columns } => {
                let columns = read_columns.as_ref().map(|read| chunk.keep_columns(read).columns);
                (Some(true_rows(&values[0])), columns.unwrap_or_else(|| chunk.columns.clone()))
            }
        };

        if !evaluator.failures.is_empty() {
            let succeeded = evaluator.succeeded_rows();
            keep = Some(match keep {
                Some(keep) => &keep & &succeeded,
                None => succeeded,
            });
            self.failures.record(chunk, evaluator.failures, kind)?;
        }

        let output = Chunk { columns, ..chunk.clone() };
        match keep {
            Some(keep) => output.filter(keep),
            None => Ok(output),
        }
    }

    /// A chunk that would make more than its share of text is halved, and each half becomes a batch of its own.
    fn evaluate_batch(&self, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let kind = batch.kind;
        let rows = batch.rows();
        let outcomes = parallel::map(batch.chunks, rows, |chunk| {
            let text_budget = MAX_BATCH_TEXT_BYTES * chunk.rows / rows.max(1);
            match self.evaluate_chunk(&chunk, kind, now, text_budget) {
                Err(Error::TooMuchText) => Ok(ChunkOutcome::TooMuchText(chunk)),
                result => result.map(ChunkOutcome::Evaluated),
            }
        })?;

        let mut evaluated = Vec::new();
        for outcome in outcomes {
            match outcome {
                ChunkOutcome::Evaluated(chunk) => evaluated.push(chunk),
                ChunkOutcome::TooMuchText(chunk) => {
                    // The earlier chunks go first, to keep the rows in order.
                    out(Batch::new(std::mem::take(&mut evaluated), kind))?;
                    let half = chunk.rows.div_ceil(2);
                    for chunks in Batch::new(vec![chunk], kind).split(half) {
                        self.evaluate_batch(Batch::new(chunks, kind), now, &mut *out)?;
                    }
                }
            }
        }
        out(Batch::new(evaluated, kind))
    }
}

impl Operator for FilterProject<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        self.evaluate_batch(batch, now, out)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: OutputCollector) -> Result<Progress> {
        Ok(inputs[Port::FIRST].clone())
    }

    fn conclude(&mut self, _: OutputCollector) -> Result<()> {
        self.failures.conclude()
    }
}

impl Checkpointed for FilterProject<'_> {
    fn backfill_finished(&mut self) {
        self.failures.backfill_finished();
    }
}

impl Inspected for FilterProject<'_> {}
