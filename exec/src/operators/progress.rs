//! How far time has come at one place in the plan. Each operator is told this after a batch, and tells the next.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::UInt32Array;

use crate::Partition;
use crate::data::chunk::{Batch, Tag};

/// The [`Tag::Ordinal`] of what no row brought about, but the clock or the end of the input.
pub const AFTER_ALL_ROWS: u32 = u32::MAX;

#[derive(Clone)]
pub struct Progress {
    /// A window that ends by this time gets no more rows, unless it allows lateness.
    pub watermark: i64,
    /// No window that can still change starts earlier.
    pub open_start: i64,
    pub ended: bool,
    /// Of the source, up to its watermark.
    pub partitions: Arc<[Partition]>,
    pub waited: Duration,
    /// Set while none of the stream's partitions has anything to read.
    pub silence: Option<Silence>,
    /// How time moved from row to row of the batch, starting with where it stood before the first. It is empty unless
    /// the batch's rows have a [`Tag::Ordinal`].
    pub steps: Arc<[Step]>,
    /// With `steps`: the partitions that ended within the batch, in the order in which they did.
    pub finished: Arc<[Finished]>,
}

#[derive(Clone)]
pub struct Silence {
    /// How long no partition has had a row.
    pub length: Duration,
    /// One of them, for messages.
    pub partition: Arc<str>,
    /// Whether the silence has lasted for the watermark's `idle`, so that nothing need wait for the stream.
    pub is_idle: bool,
    /// With `advance`: the watermark from which time moves on by the length of the silence.
    pub advances_from: Option<i64>,
}

/// How far time had come just after one row of a batch.
#[derive(Clone, Copy)]
pub struct Step {
    pub ordinal: u32,
    pub watermark: i64,
    pub open_start: i64,
}

#[derive(Clone, Copy)]
pub struct Finished {
    pub partition: u32,
    /// The ordinal of its last row.
    pub last_row: u32,
}

impl Step {
    /// Where a source stands, which knows nothing of time.
    pub const START: Step = Step { ordinal: 0, watermark: i64::MIN, open_start: i64::MIN };
}

impl Default for Progress {
    fn default() -> Self {
        Progress {
            watermark: i64::MIN,
            open_start: i64::MIN,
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
    pub fn is_idle(&self) -> bool {
        self.silence.as_ref().is_some_and(|silence| silence.is_idle)
    }

    /// The ordinal of the row with which the watermark reached `time`.
    pub fn ordinal_at(&self, time: i64) -> u32 {
        let place = self.steps.partition_point(|step| step.watermark < time);
        self.steps.get(place).map_or(AFTER_ALL_ROWS, |step| step.ordinal)
    }

    /// Tags the rows of closed windows, whose first column is the window's end, with the row that closed each.
    pub fn tag_closed_windows(&self, batch: Batch) -> Batch {
        if self.steps.is_empty() {
            return batch;
        }
        let chunks = batch.chunks.into_iter().map(|chunk| {
            let ordinals = UInt32Array::from_iter_values(chunk.ints(0).iter().map(|end| self.ordinal_at(*end)));
            chunk.with(Tag::Ordinal, ordinals)
        });
        Batch::new(chunks.collect(), batch.kind)
    }
}
