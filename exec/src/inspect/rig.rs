//! An engine that is fed by hand, with collectors for sinks and a clock that stands still.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;
use weir_planner::{Column, Op, Plan, Sink};

use super::collector::Collector;
use crate::checkpoint::{Checkpoints, State};
use crate::nodes::reads_rejects;
use crate::operators::Start;
use crate::runtime::{BetweenBatches, Engine, Feed, new_environment, resume};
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
    pub fn run(&self, folder: Option<&Path>, work: impl FnOnce(&mut Engine) -> Result<()>) -> Result<()> {
        let plan = self.plan;
        let mut state = folder.map(|folder| State::open(folder, None)).transpose()?;
        let work_folder = state.as_ref().map(State::work_folder);
        let mut env = new_environment(&plan.settings, self, &self.stopped, work_folder, reads_rejects(plan));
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
            resume(checkpoints, &mut engine, &feed)?;
        }
        work(&mut engine)?;
        checkpoints
            .map(|checkpoints| checkpoints.finish(&BetweenBatches { engine: &engine, feed: &feed }))
            .transpose()?;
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
