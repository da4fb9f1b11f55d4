//! The `union` operator: it combines the rows of two logs or two tables, which are its sides, and their progress in
//! event time.
//!
//! Rows normally pass straight through. They are held to the end of the round only where both sides come from one
//! source and a later node depends on their order.
//!
//! The row keys of a table get the number of their side in front, since both sides may have the same key.

mod ordered_merge;
mod progress;

use serde_json::Value as Json;

use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::data::codec::{Records, put_int};
use crate::nodes::{PerPort, Port};
use crate::{NodeReadings, Result};
use ordered_merge::OrderedMerge;
use progress::UnionProgress;

pub(crate) struct Union<'a> {
    /// This is set if `order_analysis` has found that the rows must be put back in their source's order.
    merge: Option<OrderedMerge<'a>>,
    gives_table: bool,
    progress: UnionProgress<'a>,
}

impl<'a> Union<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>) -> Result<Self> {
        let merge = setup.start.merges_sides.then(|| OrderedMerge::new(setup));
        Ok(Union { merge, gives_table: setup.node.is_table, progress: UnionProgress::new(setup)? })
    }
}

fn with_side_in_keys(chunk: Chunk, side: Port) -> Chunk {
    let mut keys = Records::default();
    for key in chunk.row_keys().into_iter().flatten().flatten() {
        keys.push(|out| {
            put_int(side.index() as i64, out);
            out.extend_from_slice(key);
        });
    }
    chunk.with_tag(Tag::RowKey, keys.into_array())
}

impl Operator for Union<'_> {
    fn push(&mut self, port: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        match &mut self.merge {
            Some(merge) => merge.add(port, batch, out),
            None if self.gives_table => out(batch.map(|chunk| Ok(with_side_in_keys(chunk, port)))?),
            None => out(batch),
        }
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: OutputCollector) -> Result<Progress> {
        if let Some(merge) = &mut self.merge {
            merge.drain(out)?;
        }
        Ok(self.progress.combine([inputs[Port::FIRST], inputs[Port::SECOND]]))
    }
}

impl Checkpointed for Union<'_> {
    fn operator_state(&self) -> Json {
        self.progress.operator_state()
    }
}

impl Inspected for Union<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        readings.silent = self.progress.silences.reading();
    }
}
