//! Unites two logs: their rows, and how far time has come in them.

mod merge;
mod order;
mod time;

use serde_json::Value as Json;

use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::data::chunk::Batch;
use crate::nodes::{PerPort, Port};
use crate::{NodeReadings, Result};
use merge::Merge;
pub use order::mark_ordered_unions;
use time::UnitedTime;

pub struct Union<'a> {
    /// Set if both sides come from one source, and a later stage depends on the order of their rows.
    merge: Option<Merge<'a>>,
    time: UnitedTime<'a>,
}

impl<'a> Union<'a> {
    pub fn new(setup: &Setup<'a>) -> Result<Self> {
        Ok(Union { merge: setup.start.merges_sides.then(|| Merge::new(setup)), time: UnitedTime::new(setup)? })
    }
}

impl Operator for Union<'_> {
    fn push(&mut self, port: Port, batch: Batch, _: i64, out: Out) -> Result<()> {
        match &mut self.merge {
            Some(merge) => merge.add(port.index(), batch, out),
            None => out(batch),
        }
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: Out) -> Result<Progress> {
        if let Some(merge) = &mut self.merge {
            merge.drain(out)?;
        }
        Ok(self.time.unite([inputs[Port::FIRST], inputs[Port::SECOND]]))
    }
}

impl Checkpointed for Union<'_> {
    fn operator_state(&self) -> Json {
        self.time.operator_state()
    }
}

impl Inspected for Union<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        readings.silent = self.time.holder();
    }
}
