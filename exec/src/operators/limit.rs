//! The `limit` operator: it gives a log's first rows, and then ends that log.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress, Satisfied};
use crate::Result;
use crate::data::chunk::Batch;
use crate::nodes::{PerPort, Port};

/// What a checkpoint holds of a `limit`.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct StoredLimit {
    pub given: u64,
    /// Whether rows may have been passed over, which a larger limit then cannot give.
    pub is_reached: bool,
}

pub(crate) struct Limit {
    limit: u64,
    /// How many rows have been given, over all runs.
    given: u64,
    /// The ordinal of the last of them, if it had one and came in this run.
    last_ordinal: Option<u32>,
    /// How far time had come when the limit was reached. Later rows of the same batch must not move it.
    final_progress: Option<Progress>,
}

impl Limit {
    pub(crate) fn new(setup: &OperatorSetup, limit: u64) -> Result<Self> {
        let StoredLimit { given, .. } = setup.operator_state()?.unwrap_or_default();
        Ok(Limit { limit, given, last_ordinal: None, final_progress: None })
    }

    fn is_reached(&self) -> bool {
        self.given >= self.limit
    }

    /// The input's progress as it stood just after the last row that was given.
    fn progress_at_last_row(&self, input: &Progress) -> Progress {
        let reached = input.steps.partition_point(|step| Some(step.ordinal) <= self.last_ordinal);
        let Some(last) = input.steps[..reached].last() else { return input.clone() };
        Progress {
            watermark: last.watermark,
            oldest_open_start: last.oldest_open_start,
            steps: input.steps[..reached].into(),
            ..input.clone()
        }
    }
}

impl Operator for Limit {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        let mut chunks = Vec::new();
        for chunk in batch.chunks {
            if self.is_reached() {
                break;
            }
            let rows = (self.limit - self.given).min(chunk.rows as u64) as usize;
            self.given += rows as u64;
            self.last_ordinal = chunk.ordinals().get(rows - 1).copied();
            chunks.push(chunk.slice(0, rows));
        }
        out(Batch::new(chunks, batch.kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: OutputCollector) -> Result<Progress> {
        let input = inputs[Port::FIRST];
        if !self.is_reached() {
            return Ok(input.clone());
        }
        let progress = self.final_progress.take().unwrap_or_else(|| self.progress_at_last_row(input));
        let Progress { watermark, oldest_open_start, .. } = progress;
        self.final_progress = Some(Progress { watermark, oldest_open_start, ended: true, ..Progress::default() });
        Ok(Progress { watermark, oldest_open_start, ended: true, steps: progress.steps, ..Progress::default() })
    }

    fn satisfied(&self) -> Option<Satisfied> {
        self.is_reached().then_some(Satisfied { last_ordinal: self.last_ordinal })
    }
}

impl Checkpointed for Limit {
    fn operator_state(&self) -> Json {
        json!(StoredLimit { given: self.given, is_reached: self.is_reached() })
    }
}

impl Inspected for Limit {}
