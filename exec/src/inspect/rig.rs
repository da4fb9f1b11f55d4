//! An engine that is fed by hand, with collectors for sinks and a clock that stands still.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Column, Op, Plan, Settings, Sink};

use super::collector::Collector;
use crate::checkpoint::{Checkpoints, State};
use crate::driver::WORKER_STACK;
use crate::engine::Engine;
use crate::feed::{Feed, limits};
use crate::memory::Memory;
use crate::operators::{Environment, Start};
use crate::rejects::Rejects;
use crate::state::{Spill, Store};
use crate::{Connectors, Delivery, Destination, Error, Host, Limits, Opening, Result, Slice, Source, Stats};

struct StoppedClock {
    host: Arc<dyn Host>,
    now: i64,
}

impl Host for StoppedClock {
    fn now(&self) -> i64 {
        self.now
    }

    fn warn(&self, message: &str) {
        self.host.warn(message);
    }

    fn should_stop(&self) -> bool {
        false
    }

    fn progress(&self, _: &Stats, _: Option<f64>) {}

    fn committing(&self, _: &str, _: u64) {}
}

/// Gives all its rows in one delivery.
struct Ready(Vec<Slice>);

impl Source for Ready {
    fn poll(&mut self, _: Limits) -> Result<Delivery> {
        Ok(Delivery { slices: std::mem::take(&mut self.0), ended: true, ..Delivery::default() })
    }

    fn position(&self) -> Json {
        Json::Null
    }
}

pub struct Rig<'a> {
    plan: &'a Plan,
    connectors: &'a dyn Connectors,
    /// Sources pace themselves by its clock, which runs.
    host: &'a Arc<dyn Host>,
    stopped: Arc<dyn Host>,
    /// Rows that stand in for sources, by the start of their options' span.
    pub given: BTreeMap<usize, Vec<Slice>>,
    /// By node. They outlive a restart, as a real sink's output does.
    pub collectors: BTreeMap<usize, Collector>,
}

impl Connectors for Rig<'_> {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        match self.given.get(&source.options.span.start) {
            Some(slices) => Ok(Box::new(Ready(slices.clone()))),
            None => self.connectors.source(source, Opening { host: self.host, ..opening }),
        }
    }

    fn sink(&self, _: &Sink, _: &[Column], _: Opening) -> Result<Destination> {
        Err(Error::Internal("a sink was opened while a flow was only being looked at".into()))
    }
}

/// An environment without checkpoints. `work` is RocksDB's folder, if it is not to be a temporary one.
pub fn environment<'a>(
    settings: &'a Settings,
    connectors: &'a dyn Connectors,
    host: &'a Arc<dyn Host>,
    work: Option<&Path>,
    keeps_rejects: bool,
) -> Environment<'a> {
    _ = rayon::ThreadPoolBuilder::new().num_threads(crate::threads(settings)).stack_size(WORKER_STACK).build_global();
    let memory = Memory::of(settings);
    let store = Store::new(memory.state, Spill::new(work.map(Path::to_path_buf), memory.spill));
    Environment { host, connectors, settings, memory, store, rejects: Rejects::new(keeps_rejects), durable: false }
}

impl<'a> Rig<'a> {
    /// The engine takes the time to be `now` throughout.
    pub fn new(plan: &'a Plan, connectors: &'a dyn Connectors, host: &'a Arc<dyn Host>, now: i64) -> Self {
        let collectors = plan.nodes.iter().enumerate().filter_map(|(index, node)| match &node.op {
            Op::Sink(sink) => Some((index, Collector::new(sink))),
            _ => None,
        });
        let stopped: Arc<dyn Host> = Arc::new(StoppedClock { host: host.clone(), now });
        Rig { plan, connectors, host, stopped, given: BTreeMap::new(), collectors: collectors.collect() }
    }

    /// With a `folder`, the engine resumes from there before `work`, and checkpoints there after it.
    pub fn run(&self, folder: Option<&Path>, work: impl FnOnce(&mut Engine, &Environment) -> Result<()>) -> Result<()> {
        let plan = self.plan;
        let mut state = folder.map(|folder| State::open(folder, None)).transpose()?;
        let work_folder = state.as_ref().map(State::work_folder);
        let keeps_rejects = plan.nodes.iter().any(|node| matches!(node.op, Op::Rejects));
        let mut env = environment(&plan.settings, self, &self.stopped, work_folder.as_deref(), keeps_rejects);
        env.durable = state.is_some();
        let mut starts = Start::all(plan, &env)?;
        let mut checkpoints = match &mut state {
            Some(state) => Some(Checkpoints::take_over(state, plan, &mut starts, &self.stopped, false)?),
            None => None,
        };
        for (node, collector) in &self.collectors {
            starts[*node].sink = Some(Box::new(collector.clone()));
        }
        let feed = Feed::start(Vec::new(), &env)?;
        let mut engine = Engine::new(plan, &env, starts)?;
        if let Some(checkpoints) = &mut checkpoints {
            checkpoints.resume(&env.store, &mut engine, &feed)?;
        }
        work(&mut engine, &env)?;
        checkpoints.map(|checkpoints| checkpoints.finish(&env.store, &engine, &feed)).transpose()?;
        Ok(())
    }

    /// Each source, with its node.
    pub fn sources(&self) -> Vec<(usize, &'a weir_planner::Source)> {
        let sources = self.plan.nodes.iter().enumerate().filter_map(|(index, node)| match &node.op {
            Op::Source(source) => Some((index, source)),
            _ => None,
        });
        sources.collect()
    }
}

/// Takes the whole of a source through the engine.
pub fn drain(engine: &mut Engine, env: &Environment, node: usize, source: &weir_planner::Source) -> Result<()> {
    let mut source = env.connectors.source(source, env.opening(None, None))?;
    while !engine.has_ended(node) {
        engine.deliver(node, source.poll(limits(env, 1))?)?;
    }
    Ok(())
}
