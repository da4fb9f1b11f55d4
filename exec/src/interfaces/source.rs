//! What the engine asks of a source: its rows in arrival order, and the position from which a later run would go on.
//!
//! A checkpoint stores a position together with the state that the rows before it have built. So each row counts
//! exactly once, provided that a source which is opened at a position delivers just the rows after it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use serde_json::Value as Json;

use crate::data::chunk::Provenance;
use crate::{EarlyFilter, Result};

/// When [`Source::poll`] should return: as soon as any one of these is reached. They may be overshot a little. The
/// engine cuts a delivery with too many rows into several batches.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How many rows the delivery may have.
    pub rows: usize,
    /// How much memory the delivery may hold.
    pub bytes: usize,
    /// How long the source may wait for more rows.
    pub latency: Duration,
}

/// Tells an outside system how far a source's rows have been processed for good, as by committing a consumer group's
/// offsets.
///
/// It is called with the source's position in a checkpoint, after that checkpoint has been committed and its output
/// published. The call comes on the thread that commits checkpoints, perhaps during a [`Source::poll`]. A crash may
/// come before the call, so a source must resume from [`Opening::position`](super::Opening::position) rather than from
/// what it has acknowledged.
pub type Acknowledger = Box<dyn Fn(&Json) + Send + Sync>;

/// A stream of rows, in one or more ordered partitions.
///
/// In a run, each source is polled on a thread of its own, one delivery ahead of the engine. It is dropped at the end
/// of the run, after the last checkpoint has been acknowledged.
pub trait Source: Send {
    /// Returns the next rows, in arrival order. If there are none within `limits.latency`, it should return a delivery
    /// with no slices: the engine learns of idle partitions and of positions only through deliveries.
    ///
    /// This is not called again after a delivery with [`Delivery::ended`] set, or after an error. An error ends the
    /// run, so a row that cannot be read belongs in [`Slice::malformed`] instead.
    fn poll(&mut self, limits: Limits) -> Result<Delivery>;
    /// Where a later run would go on, just after all the rows that have been delivered. Any JSON will do; it comes back
    /// as [`Opening::position`](super::Opening::position). A source that cannot resume returns null.
    ///
    /// This is called before the first poll, and then between polls, though not after every one.
    fn position(&self) -> Json;
    /// The function to call after each checkpoint, if the source wants that. This is asked once, before the first poll.
    /// In a run without checkpoints the function is never called.
    fn acknowledger(&self) -> Option<Acknowledger> {
        None
    }
    /// How far the source has read and how far it could, if it can tell. The metrics of lag come from this. It is asked
    /// after every poll, so it must not wait for a server.
    fn extent(&self) -> Option<Extent> {
        None
    }
    /// Whether all the rows have been delivered that the source had when it was opened. A `latest` join waits for that,
    /// or else for a delivery in which every partition is caught up, which a busy source may never give.
    #[doc(hidden)]
    fn has_reached_first_end(&self) -> bool {
        false
    }
    /// The partitions that deliveries no longer list, since they have been read as far as this run goes, and in which a
    /// later run goes on. They hold the watermark back in a run that leaves its windows open. By default that is the
    /// partition of the source's last row.
    #[doc(hidden)]
    fn paused_partitions(&self) -> Vec<Partition> {
        Vec::new()
    }
    /// Offers a filter that all of the source's rows will reach, before the first poll. A row that does not matter to it
    /// must still be delivered, but may have nulls in the columns that the filter does not read.
    #[doc(hidden)]
    fn offer_filter(&mut self, _filter: EarlyFilter) {}
    /// Whether a later run may find more rows in this source, though it ends in this one.
    #[doc(hidden)]
    fn may_grow(&self) -> bool {
        false
    }
}

/// What a source can still give of the rows that earlier runs have read.
#[doc(hidden)]
pub struct Past {
    /// Delivers those rows, and then ends. Its own positions let a later run go on with them. It is None if there are none.
    pub source: Option<Box<dyn Source>>,
    /// If some of the rows cannot be read again, a sentence that says which, and how far back the others reach.
    pub gap: Option<String>,
}

impl Past {
    /// The past of a source that can give none of it, for this `reason`.
    pub fn lost(reason: impl Into<String>) -> Past {
        Past { source: None, gap: Some(reason.into()) }
    }
}

/// How far a source has read, and how far it could. Both count rows over all partitions from the same fixed start,
/// which may be any. Their difference is the lag.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// The count up to the end of the latest delivery.
    pub read: u64,
    /// The count up to the newest row that is known to exist.
    pub end: u64,
}

/// The result of one [`Source::poll`]: some rows, and the state of the source just after them.
#[derive(Default)]
pub struct Delivery {
    /// The rows, in arrival order. A partition may have several slices, or none.
    pub slices: Vec<Slice>,
    /// Every partition that may still bring rows, whether or not it has any in this delivery. A watermark waits for the
    /// slowest of them, and a partition that is left out counts as finished. While the list is empty, a watermark stays
    /// where it is.
    pub partitions: Vec<Partition>,
    /// How long the source has been listening for rows in this poll. It adds to the idle time of each partition that is
    /// caught up and brought none. Time for which the engine held the source up must not count, or a slow sink would
    /// make partitions look idle.
    pub waited: Duration,
    /// Whether this is the source's last delivery in this run. It may still have rows.
    pub ended: bool,
    /// For a bounded source that can tell: the fraction of its input that has been read, from 0 to 1.
    pub done: Option<f64>,
}

impl Delivery {
    /// How many rows the delivery has, malformed ones included.
    pub(crate) fn rows(&self) -> usize {
        self.slices.iter().map(|slice| slice.locators.len() + slice.malformed.len()).sum()
    }
}

/// One ordered part of a source, such as a file or a partition of a topic. Each has a watermark of its own.
#[derive(Clone)]
pub struct Partition {
    /// Tells the source's partitions apart. It must be the same in every run, because checkpoints store watermarks
    /// under it.
    pub id: u32,
    /// What messages call the partition.
    pub name: Arc<str>,
    /// Whether the partition is known to have no more rows for now. Only such a partition can become idle.
    pub caught_up: bool,
}

/// Consecutive rows of one partition.
///
/// Each row has a locator: a number of the source's choosing, such as an index or an offset, by which `provenance` can
/// find the row again. Locators increase through the slice, over well-formed and malformed rows together, so they also
/// say where each malformed row stood among the others.
#[derive(Clone)]
pub struct Slice {
    /// The well-formed rows, as one array for each field of the planned source, in the same order. A field that the
    /// flow does not use is an array of Arrow's null type.
    pub columns: Vec<ArrayRef>,
    /// The [`Partition::id`] of the partition that the rows are from.
    pub partition: u32,
    /// The locator of each row of `columns`, in increasing order. The engine takes the number of rows from here.
    pub locators: Vec<u32>,
    /// The locator of each row that could not be read, in increasing order, and a message that says why. Such rows go
    /// to the `rejects` stream. If no pipeline reads that, the first of them ends the run.
    pub malformed: Vec<(u32, String)>,
    /// Finds the origin and the raw text of a row that is rejected, here or by a later stage.
    pub provenance: Arc<dyn Provenance>,
}
