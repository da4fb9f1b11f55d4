//! Runs a plan without side effects, for `weir test` and `weir diff`.
//!
//! Collectors stand in for the sinks, the caller delivers the input, and the engine's clock is frozen. So the result
//! depends on the input alone, and not on how long the run takes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::physical::{Op, Plan};
use weir_planner::{Column, ServiceLookup, Sink};

use super::collector::Collector;
use crate::checkpoint::{CheckpointCoordinator, EditFlags, OpenedState, Takeover};
use crate::nodes::reads_rejects;
use crate::operators::{JoinOrder, NodeStart};
use crate::runtime::{BetweenBatches, Engine, SourceReaders, new_environment, resume};
use crate::{Connectors, Delivery, Destination, Error, Host, Limits, Opening, Result, Service, Slice, Source, Stats};

/// A host whose clock stands at `now`. It passes warnings on to the real host.
struct FrozenClockHost {
    host: Arc<dyn Host>,
    now: i64,
}

impl Host for FrozenClockHost {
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

/// A source that gives all its rows in one delivery, and ends.
struct GivenSource {
    slices: Vec<Slice>,
}

impl Source for GivenSource {
    fn poll(&mut self, _: Limits) -> Result<Delivery> {
        Ok(Delivery { slices: std::mem::take(&mut self.slices), ended: true, ..Delivery::default() })
    }

    fn position(&self) -> Json {
        Json::Null
    }
}

/// One of a plan's sources.
pub(crate) struct SourceNode<'a> {
    /// The index of its node in the plan.
    pub node: usize,
    pub source: &'a weir_planner::Source,
}

/// A plan with stand-ins for its surroundings. It is also the [`Connectors`] of the engines that it makes.
pub(crate) struct DryRun<'a> {
    plan: &'a Plan,
    connectors: &'a dyn Connectors,
    /// The real host. Real sources get this one, because they pace themselves by a clock that runs.
    host: &'a Arc<dyn Host>,
    /// The host that the engine gets.
    frozen_host: Arc<dyn Host>,
    /// Rows that stand in for sources. The key is the offset in the flow's text at which a source's options start,
    /// which is the same in the separate plan of a lookup.
    pub given: BTreeMap<usize, Vec<Slice>>,
    /// The stand-in for each sink, by node. Its rows outlive a restart, as a real sink's output does.
    pub collectors: BTreeMap<usize, Collector>,
}

impl Connectors for DryRun<'_> {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        match self.given.get(&source.options.span.start) {
            Some(slices) => Ok(Box::new(GivenSource { slices: slices.clone() })),
            None => self.connectors.source(source, Opening { host: self.host, ..opening }),
        }
    }

    fn sink(&self, _: &Sink, _: &[Column], _: Opening) -> Result<Destination> {
        Err(Error::Internal("a sink was opened while a flow was only being looked at".into()))
    }

    fn service(&self, lookup: &ServiceLookup, opening: Opening) -> Result<Box<dyn Service>> {
        self.connectors.service(lookup, Opening { host: self.host, ..opening })
    }
}

impl<'a> DryRun<'a> {
    /// The engine will take the time to be `now` throughout, in microseconds since 1970.
    pub(crate) fn new(plan: &'a Plan, connectors: &'a dyn Connectors, host: &'a Arc<dyn Host>, now: i64) -> Self {
        let collectors = plan.nodes.iter().enumerate().filter_map(|(index, node)| match &node.op {
            Op::Sink(sink) => Some((index, Collector::new(sink))),
            _ => None,
        });
        let frozen_host: Arc<dyn Host> = Arc::new(FrozenClockHost { host: host.clone(), now });
        DryRun { plan, connectors, host, frozen_host, given: BTreeMap::new(), collectors: collectors.collect() }
    }

    /// Builds an engine, and calls `work` to drive it. With a state `folder`, the engine resumes from there before
    /// `work` and takes a checkpoint after it, so a second call acts as a restart.
    pub(crate) fn run(&self, folder: Option<&Path>, work: impl FnOnce(&mut Engine) -> Result<()>) -> Result<()> {
        let plan = self.plan;
        let mut state = folder.map(|folder| OpenedState::open(folder, None)).transpose()?;
        let work_folder = state.as_ref().map(OpenedState::work_folder);
        let mut env = new_environment(&plan.settings, self, &self.frozen_host, work_folder, reads_rejects(plan));
        env.has_checkpoints = state.is_some();
        let mut starts = NodeStart::for_plan(plan, &env)?;
        // Given rows come in the order of a test's steps, so a join need not wait to put them in the order of their times.
        for start in starts.iter_mut().filter(|start| start.join_order == JoinOrder::OfTime && !self.given.is_empty()) {
            start.join_order = JoinOrder::OfArrival;
        }
        let mut checkpoints = match &mut state {
            Some(state) => {
                let takeover = Takeover::prepare(state, plan, &env, &mut starts, EditFlags::default())?;
                Some(CheckpointCoordinator::new(state, takeover, plan, &self.frozen_host))
            }
            None => None,
        };
        for (node, collector) in &self.collectors {
            starts[*node].sink = Some(Box::new(collector.clone()));
        }

        // `work` delivers all the input, so there is no source to read on a thread.
        let sources = SourceReaders::start(Vec::new(), plan, &env, None)?;
        let mut engine = Engine::new(plan, &env, starts)?;
        if let Some(checkpoints) = &mut checkpoints {
            resume(checkpoints, &mut engine, &sources)?;
        }
        work(&mut engine)?;
        if let Some(checkpoints) = checkpoints {
            checkpoints.finish(&BetweenBatches { engine: &engine, sources: &sources })?;
        }
        Ok(())
    }

    /// The plan's sources, in the order of the plan. The sources of its lookups are not among them.
    pub(crate) fn sources(&self) -> Vec<SourceNode<'a>> {
        let sources = self.plan.nodes.iter().enumerate().filter_map(|(index, node)| match &node.op {
            Op::Source(source) => Some(SourceNode { node: index, source }),
            _ => None,
        });
        sources.collect()
    }
}
