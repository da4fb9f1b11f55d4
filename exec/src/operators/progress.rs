//! How far a stream has come in event time, and whether it has ended or gone silent.
//!
//! After each batch, an operator is given the progress of its inputs and returns that of its output. Rows always come
//! before the progress that covers them.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::UInt32Array;
use serde::{Deserialize, Serialize};

use crate::Partition;
use crate::data::chunk::{Batch, Tag};

/// The [`Tag::Ordinal`] of output that was caused by the wall clock or by the end of the input, and not by a row.
pub(crate) const AFTER_ALL_ROWS: u32 = u32::MAX;

/// How far a stream has come, at the end of a round. A time of `i64::MIN` means that nothing is known yet.
#[derive(Clone)]
pub(crate) struct Progress {
    /// A window that ends by this time gets no more rows, unless it allows lateness.
    pub watermark: i64,
    /// No window that can still change starts before this time.
    pub oldest_open_start: i64,
    /// The time by which the last window assigner goes: the watermark, or the wall clock. Unlike `watermark`, it does
    /// not jump when the end of the input closes all windows.
    pub present: i64,
    /// Whether the stream will bring no more rows of a log, and no more changes, in this run.
    pub ended: bool,
    /// The source's partitions that may still bring rows. They are needed only as far as the `watermark` node, and a
    /// union does not pass them on.
    pub partitions: Arc<[Partition]>,
    /// How long the source waited for input before this round. Time for which the engine held it up does not count.
    pub waited: Duration,
    /// This is set while none of the stream's partitions has anything to read.
    pub silence: Option<Silence>,
    /// How time moved from row to row of the batch, starting with where it stood before the first. It is empty unless
    /// the batch's rows have a [`Tag::Ordinal`].
    pub steps: Arc<[ProgressStep]>,
    /// The partitions that ended within the batch, in the order in which they did. It has a meaning only with `steps`.
    pub finished: Arc<[FinishedPartition]>,
}

/// A period in which none of a stream's partitions has had anything to read.
#[derive(Clone)]
pub(crate) struct Silence {
    /// How long it is since any partition had a row.
    pub length: Duration,
    /// The name of one of the silent partitions, for messages.
    pub partition: Arc<str>,
    /// Whether the silence has lasted for the watermark's `idle`, so that nothing need wait for the stream.
    pub is_idle: bool,
    /// This is set if the watermark has the option `advance`, and so follows the wall clock while the stream is idle.
    /// The watermark is then this time plus `length`.
    pub advances_from: Option<i64>,
}

/// The `watermark` and `oldest_open_start` of a [`Progress`], as they stood just after one row of a batch.
#[derive(Clone, Copy)]
pub(crate) struct ProgressStep {
    /// The row's [`Tag::Ordinal`].
    pub ordinal: u32,
    pub watermark: i64,
    pub oldest_open_start: i64,
}

/// What a checkpoint records of a [`Progress`], so that a replay can stop time where it stood.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProgressMark {
    pub watermark: i64,
    #[serde(rename = "open_start")]
    pub oldest_open_start: i64,
    pub ended: bool,
}

/// A partition that has ended within a batch.
#[derive(Clone, Copy)]
pub(crate) struct FinishedPartition {
    pub partition: u32,
    /// The ordinal of the partition's last row, or [`AFTER_ALL_ROWS`] if it has no row in the batch.
    pub last_row: u32,
}

impl ProgressStep {
    /// The only step that a source gives, since a source knows nothing of event time.
    pub(crate) const START: ProgressStep =
        ProgressStep { ordinal: 0, watermark: i64::MIN, oldest_open_start: i64::MIN };
}

impl Default for Progress {
    fn default() -> Self {
        Progress {
            watermark: i64::MIN,
            oldest_open_start: i64::MIN,
            present: i64::MIN,
            ended: false,
            partitions: Arc::default(),
            waited: Duration::ZERO,
            silence: None,
            steps: Arc::default(),
            finished: Arc::default(),
        }
    }
}

impl Progress {
    pub(crate) fn mark(&self) -> ProgressMark {
        ProgressMark { watermark: self.watermark, oldest_open_start: self.oldest_open_start, ended: self.ended }
    }

    /// The same progress, but no further than `limit`.
    pub(crate) fn held_back_to(&self, limit: ProgressMark) -> Progress {
        let hold_back = |step: &ProgressStep| ProgressStep {
            ordinal: step.ordinal,
            watermark: step.watermark.min(limit.watermark),
            oldest_open_start: step.oldest_open_start.min(limit.oldest_open_start),
        };
        Progress {
            watermark: self.watermark.min(limit.watermark),
            oldest_open_start: self.oldest_open_start.min(limit.oldest_open_start),
            present: self.present.min(limit.watermark),
            steps: self.steps.iter().map(hold_back).collect(),
            ..self.clone()
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.silence.as_ref().is_some_and(|silence| silence.is_idle)
    }

    /// Returns the ordinal of the row with which the watermark reached `time`, or else [`AFTER_ALL_ROWS`].
    pub(crate) fn ordinal_at(&self, time: i64) -> u32 {
        let index = self.steps.partition_point(|step| step.watermark < time);
        self.steps.get(index).map_or(AFTER_ALL_ROWS, |step| step.ordinal)
    }

    /// Tags each row of a closed window with the ordinal of the input row that closed it, if the input has ordinals.
    /// The first column of `batch` must be the window's end.
    pub(crate) fn tag_closed_windows(&self, batch: Batch) -> Batch {
        if self.steps.is_empty() {
            return batch;
        }
        let chunks = batch.chunks.into_iter().map(|chunk| {
            let ordinals = UInt32Array::from_iter_values(chunk.ints(0).iter().map(|end| self.ordinal_at(*end)));
            chunk.with_tag(Tag::Ordinal, ordinals)
        });
        Batch::new(chunks.collect(), batch.kind)
    }
}
