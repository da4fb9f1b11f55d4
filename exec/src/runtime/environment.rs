//! Makes the [`Environment`] that a plan's operators share.
//!
//! A `join` loads its lookup by running a plan of its own. The environment carries the function for that, so that
//! `operators` need not import the engine.

use std::path::PathBuf;
use std::sync::Arc;

use weir_planner::Settings;
use weir_planner::physical::Plan;

use super::Engine;
use crate::operators::{Environment, NodeStart};
use crate::rejects::Rejects;
use crate::state::{MemoryBudget, SpillStore, StateStore};
use crate::{Connectors, Host, Result, RowSink, parallel};

/// Makes an environment for a run without checkpoints, and starts the worker threads. A caller that takes checkpoints
/// sets `has_checkpoints` afterwards.
///
/// RocksDB works in `spill_folder`, or else in a temporary folder. `keeps_rejects` says that something will read the
/// rejects; otherwise the first malformed or failing row stops the run.
pub(crate) fn new_environment<'a>(
    settings: &'a Settings,
    connectors: &'a dyn Connectors,
    host: &'a Arc<dyn Host>,
    spill_folder: Option<PathBuf>,
    keeps_rejects: bool,
) -> Environment<'a> {
    parallel::start_workers(parallel::threads(settings));
    let memory = MemoryBudget::of(settings);
    Environment {
        host,
        connectors,
        settings,
        memory,
        store: StateStore::new(memory.state, SpillStore::new(spill_folder, memory.spill)),
        rejects: Rejects::new(keeps_rejects),
        has_checkpoints: false,
        run_bounded_plan,
    }
}

/// Runs `plan` to the end of its input on this thread. Its last node is its only sink, and writes to `sink`.
fn run_bounded_plan(plan: &Plan, env: &Environment, sink: Box<dyn RowSink>) -> Result<()> {
    let mut starts = NodeStart::for_plan(plan, env)?;
    if let Some(last) = starts.last_mut() {
        last.sink = Some(sink);
    }
    let mut engine = Engine::new(plan, env, starts)?;
    engine.read_all_sources()?;
    engine.conclude()
}
