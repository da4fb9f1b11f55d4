//! The plan as its author sees it: stages, numbered as in `weir explain`.
//!
//! The engine measures each physical node. A stage may have several, and its figures are gathered from them here.

use std::time::{Duration, Instant};

use weir_exec::{HotKey, NodeReadings, Readings};
use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan};

/// What a stage does, as far as its figures and diagnoses depend on that.
#[derive(Clone, PartialEq)]
pub(crate) enum StageRole {
    Source {
        is_bounded: bool,
    },
    Sink {
        /// What messages call the connector, such as `PostgreSQL`.
        connector: String,
    },
    Keyed,
    Filter,
    Rowwise,
}

pub(crate) struct MonitoredStage {
    /// The stage's number in `weir explain`, from 1.
    pub id: usize,
    /// What messages call the stage, such as `reduce on line 3`.
    pub name: String,
    pub written: weir_planner::Stage,
    pub role: StageRole,
    pub is_table: bool,
    /// The ids of the stages that this one reads.
    pub inputs: Vec<usize>,
    /// The longest delay among the watermarks that the stage's rows have passed, in microseconds.
    pub watermark_delay: Option<i64>,
    /// The indices of the stage's physical nodes, in rising order. There is at least one.
    pub nodes: Vec<usize>,
}

/// What a keyed stage holds, and how its rows were spread over the workers.
#[derive(Default)]
pub(crate) struct KeyedStageReadings {
    pub keys: u64,
    pub bytes: u64,
    /// How many keys of spilled shards were found in memory, and how many had to be read from disk.
    pub hits: u64,
    pub misses: u64,
    pub rows_in: u64,
    /// How many rows were left to send to the shards after pre-aggregation.
    pub rows_exchanged: u64,
    pub worker_rows: Vec<u64>,
    pub hot_keys: Vec<HotKey>,
}

/// The stages of a plan that has been lowered.
pub(crate) fn stages(plan: &LogicalPlan) -> Vec<MonitoredStage> {
    let mut stages: Vec<MonitoredStage> = Vec::new();
    for stage in plan.stages() {
        let nodes: Vec<&LogicalNode> = stage.nodes.iter().map(|node| &plan.nodes[*node]).collect();
        let first = nodes[0];
        let watermark_delay = match &first.op {
            LogicalOp::Watermark(watermark) => Some(watermark.delay),
            _ => stage.inputs.iter().filter_map(|input| stages.get(*input)?.watermark_delay).max(),
        };
        stages.push(MonitoredStage {
            id: stages.len() + 1,
            name: first.stage_name(),
            written: first.stage.clone(),
            role: role_of(&nodes),
            is_table: nodes[nodes.len() - 1].is_table,
            inputs: stage.inputs.iter().map(|input| input + 1).collect(),
            watermark_delay,
            nodes: nodes.iter().flat_map(|node| node.lowered.clone()).collect(),
        });
    }
    stages
}

/// The role of the stage that has these nodes. A source with a key has keyed nodes too, and is still a source.
fn role_of(nodes: &[&LogicalNode]) -> StageRole {
    match &nodes[0].op {
        LogicalOp::Source(source) => StageRole::Source { is_bounded: source.bounded },
        LogicalOp::Sink(sink) => {
            let title = sink.options.as_ref().map(|options| options.connector().title.unwrap_or(&options.kind));
            StageRole::Sink { connector: title.unwrap_or_default().to_string() }
        }
        LogicalOp::Filter(_) => StageRole::Filter,
        _ if nodes.iter().any(|node| node.op.is_keyed()) => StageRole::Keyed,
        _ => StageRole::Rowwise,
    }
}

impl MonitoredStage {
    /// The readings of each of the stage's nodes.
    pub(crate) fn node_readings<'a>(&'a self, readings: &'a Readings) -> impl Iterator<Item = &'a NodeReadings> {
        self.nodes.iter().map(move |node| &readings.nodes[*node])
    }

    pub(crate) fn first_node_readings<'a>(&self, readings: &'a Readings) -> &'a NodeReadings {
        &readings.nodes[self.nodes[0]]
    }

    pub(crate) fn rows_in(&self, readings: &Readings) -> u64 {
        self.first_node_readings(readings).rows_in
    }

    pub(crate) fn rows_out(&self, readings: &Readings) -> u64 {
        self.node_readings(readings).last().map_or(0, |node| node.rows_out)
    }

    /// How long the engine has worked on this stage.
    pub(crate) fn busy(&self, readings: &Readings) -> Duration {
        self.node_readings(readings).map(|node| node.busy).sum()
    }

    /// The stage's readings, if it is a sink.
    pub(crate) fn sink<'a>(&self, readings: &'a Readings) -> Option<&'a NodeReadings> {
        matches!(self.role, StageRole::Sink { .. }).then(|| self.first_node_readings(readings))
    }

    /// How long an unbounded source has been behind its input. It is None for any other stage.
    pub(crate) fn lag_seconds(&self, readings: &Readings) -> Option<f64> {
        if self.role != (StageRole::Source { is_bounded: false }) {
            return None;
        }
        let age = |since: Instant| (readings.at - since).as_secs_f64();
        Some(self.first_node_readings(readings).behind_since.map_or(0.0, age))
    }

    /// How far the stage's watermark is behind `now`, which is the wall clock in microseconds.
    pub(crate) fn watermark_lag_seconds(&self, readings: &Readings, now: i64) -> Option<f64> {
        let watermark = self.node_readings(readings).find_map(|node| node.watermark)?;
        Some(now.saturating_sub(watermark) as f64 / 1e6)
    }

    /// None unless the stage has keyed state.
    pub(crate) fn keyed(&self, readings: &Readings) -> Option<KeyedStageReadings> {
        let mut total = KeyedStageReadings::default();
        let mut is_keyed = self.role == StageRole::Keyed;
        for node in self.node_readings(readings) {
            total.keys += node.state_keys;
            total.bytes += node.state_bytes;
            total.hits += node.cache_hits;
            total.misses += node.cache_misses;

            let Some(exchange) = &node.exchange else { continue };
            is_keyed = true;
            total.rows_in += exchange.rows_in;
            total.rows_exchanged += exchange.rows_exchanged;
            total.worker_rows.resize(exchange.worker_rows.len(), 0);
            for (all_rows, rows) in total.worker_rows.iter_mut().zip(&exchange.worker_rows) {
                *all_rows += rows;
            }
            // Only the last node's keys are those that the flow names. An earlier one may key by distinct values.
            total.hot_keys.clone_from(&exchange.hot_keys);
        }
        is_keyed.then_some(total)
    }
}
