//! Makes the [`Environment`] that a plan's operators share.

use std::path::PathBuf;
use std::sync::Arc;

use weir_planner::{Op, Plan, Settings};

use super::Engine;
use crate::operators::{Environment, Start};
use crate::rejects::Rejects;
use crate::state::{Memory, Spill, Store};
use crate::{Connectors, Host, Result, RowSink, parallel};

/// An environment without checkpoints. `work` is RocksDB's folder, if it is not to be a temporary one.
pub fn new_environment<'a>(
    settings: &'a Settings,
    connectors: &'a dyn Connectors,
    host: &'a Arc<dyn Host>,
    work: Option<PathBuf>,
    keeps_rejects: bool,
) -> Environment<'a> {
    parallel::start_workers(parallel::threads(settings));
    let memory = Memory::of(settings);
    Environment {
        host,
        connectors,
        settings,
        memory,
        store: Store::new(memory.state, Spill::new(work, memory.spill)),
        rejects: Rejects::new(keeps_rejects),
        durable: false,
        run_bounded_plan,
    }
}

fn run_bounded_plan(plan: &Plan, env: &Environment, sink: Box<dyn RowSink>) -> Result<()> {
    let mut starts = Start::all(plan, env)?;
    if let Some(last) = starts.last_mut() {
        last.sink = Some(sink);
    }
    let mut engine = Engine::new(plan, env, starts)?;
    for (index, node) in plan.nodes.iter().enumerate() {
        if let Op::Source(source) = &node.op {
            engine.read_to_end(index, source)?;
        }
    }
    engine.conclude()
}
