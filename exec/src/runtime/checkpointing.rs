//! Shows the engine and its sources to the checkpoints, which know neither.

use serde_json::Value as Json;

use super::{Engine, Feed};
use crate::Result;
use crate::checkpoint::{Checkpoints, PausedFlow};
use crate::state::Store;

/// A run at a moment when the engine has finished with every delivery that the feed has given it.
pub struct BetweenBatches<'r, 'a> {
    pub engine: &'r Engine<'a>,
    pub feed: &'r Feed,
}

impl PausedFlow for BetweenBatches<'_, '_> {
    fn store(&self) -> &Store {
        self.engine.store()
    }

    fn has_ended(&self) -> bool {
        self.feed.has_ended()
    }

    fn source_positions(&self) -> Option<Vec<(usize, Json)>> {
        self.feed.positions()
    }

    fn before_checkpoint(&self) -> Result<()> {
        self.engine.before_checkpoint()
    }

    fn operator_state(&self, node: usize) -> Json {
        self.engine.operator(node).operator_state()
    }

    fn key_count(&self, node: usize) -> Option<u64> {
        self.engine.operator(node).stage_stats().map(|stats| stats.keys)
    }
}

/// Brings a new engine to where the stored checkpoint stands, and takes a checkpoint of the flow as it is now.
pub fn resume(checkpoints: &mut Checkpoints, engine: &mut Engine, feed: &Feed) -> Result<()> {
    checkpoints.restore(engine.store())?;
    engine.catch_up()?;
    // This hands on the lookups' rejects, which the checkpoint will count as reported.
    engine.tick()?;
    checkpoints.take(&BetweenBatches { engine, feed })
}
