//! Connects the engine and its sources to the checkpoints.
//!
//! The `checkpoint` module imports neither. It sees a run only through [`PausedFlow`], which is implemented here.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::{Engine, SourceReaders};
use crate::Result;
use crate::checkpoint::{CheckpointCoordinator, PausedFlow};
use crate::operators::ProgressMark;
use crate::state::StateStore;

/// A run at a moment when the engine has finished with every delivery that it has received. The operators' state and
/// the sources' positions then agree.
pub(crate) struct BetweenBatches<'r, 'a> {
    pub engine: &'r Engine<'a>,
    pub sources: &'r SourceReaders,
}

impl PausedFlow for BetweenBatches<'_, '_> {
    fn store(&self) -> &StateStore {
        self.engine.store()
    }

    fn has_ended(&self) -> bool {
        self.sources.have_ended()
    }

    fn source_positions(&self) -> Option<BTreeMap<usize, Json>> {
        self.sources.positions()
    }

    fn before_checkpoint(&self) -> Result<()> {
        self.engine.before_checkpoint()
    }

    fn operator_state(&self, node: usize) -> Json {
        self.engine.operator(node).operator_state()
    }

    fn is_resting(&self, node: usize) -> bool {
        !self.engine.is_wanted(node)
    }

    fn key_count(&self, node: usize) -> Option<u64> {
        self.engine.operator(node).stage_stats().map(|stats| stats.keys)
    }

    fn progress_marks(&self, node: usize, earlier: &[ProgressMark]) -> Vec<ProgressMark> {
        self.engine.progress_marks(node, earlier)
    }
}

/// Restores a new engine from the stored checkpoint, backfills the nodes that are new to the flow, and takes a
/// checkpoint of the flow as it is now.
pub(crate) fn resume(
    checkpoints: &mut CheckpointCoordinator,
    engine: &mut Engine,
    sources: &SourceReaders,
) -> Result<()> {
    checkpoints.restore(engine.plan(), engine.store())?;
    engine.backfill_new_nodes()?;
    // The checkpoint will record the lookups' rejects as reported, so a round must first hand them on.
    engine.tick()?;
    checkpoints.take(&BetweenBatches { engine, sources })
}
