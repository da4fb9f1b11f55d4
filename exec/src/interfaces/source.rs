//! What the engine asks of a source: its rows in arrival order, and the position from which a later run would go on.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use serde_json::Value as Json;

use crate::Result;
use crate::data::chunk::Provenance;

/// A batch ends at whichever of these comes first. They may be overshot a little.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    /// Of memory that the delivery holds.
    pub bytes: usize,
    pub latency: Duration,
}

/// Tells the outside how far a source's rows have been taken in for good.
pub type Acknowledger = Box<dyn Fn(&Json) + Send + Sync>;

pub trait Source: Send {
    /// The next rows in arrival order; perhaps none, once the latency has passed.
    fn poll(&mut self, limits: Limits) -> Result<Delivery>;
    /// Where a later run would go on, after all that has been delivered.
    fn position(&self) -> Json;
    fn acknowledger(&self) -> Option<Acknowledger> {
        None
    }
    /// Asked often, so it must not wait for a server.
    fn extent(&self) -> Option<Extent> {
        None
    }
}

/// How far a source has read, and how far it could, both in rows from any fixed start.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub read: u64,
    pub end: u64,
}

#[derive(Default)]
pub struct Delivery {
    pub slices: Vec<Slice>,
    /// The partitions that may still bring rows.
    pub partitions: Vec<Partition>,
    /// How long the source has just been listening. Time for which the engine held it up does not count.
    pub waited: Duration,
    pub ended: bool,
    pub done: Option<f64>,
}

impl Delivery {
    pub(crate) fn rows(&self) -> usize {
        self.slices.iter().map(|slice| slice.locators.len() + slice.malformed.len()).sum()
    }
}

#[derive(Clone)]
pub struct Partition {
    /// The same in every run.
    pub id: u32,
    pub name: Arc<str>,
    /// Whether it is known to have nothing more for now.
    pub caught_up: bool,
}

/// Consecutive rows of one partition.
#[derive(Clone)]
pub struct Slice {
    /// A field that is not used is a column of Arrow's null type.
    pub columns: Vec<ArrayRef>,
    pub partition: u32,
    /// One for each row, rising: what the provenance knows it by.
    pub locators: Vec<u32>,
    /// The locator of each row that could not be read, rising, and why.
    pub malformed: Vec<(u32, String)>,
    pub provenance: Arc<dyn Provenance>,
}
