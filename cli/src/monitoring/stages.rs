//! The plan as its author sees it: stages, numbered as in `weir explain`, each of which is one or more nodes.

use std::time::{Duration, Instant};

use weir_exec::{HotKey, NodeReadings, Readings};
use weir_planner::{Node, Op, Plan};

#[derive(Clone, PartialEq)]
pub enum Role {
    Source {
        is_bounded: bool,
    },
    /// With the connector's name.
    Sink(String),
    Keyed,
    Filter,
    Rowwise,
}

pub struct Stage {
    pub id: usize,
    pub name: String,
    pub written: weir_planner::Stage,
    pub role: Role,
    pub is_table: bool,
    pub inputs: Vec<usize>,
    /// The delay of the watermark before it, in microseconds.
    pub delay: Option<i64>,
    /// Rising, and never empty.
    pub nodes: Vec<usize>,
}

pub fn stages(plan: &Plan) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    let mut places: Vec<usize> = Vec::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        let is_own = |stage: &Stage| stage.written.offset == node.stage.offset && stage.written.text == node.stage.text;
        let place = stages.iter().position(is_own).unwrap_or(stages.len());
        if place == stages.len() {
            stages.push(Stage::starting_with(node, place + 1));
        }
        places.push(place);
        let inputs: Vec<usize> = node.inputs.iter().map(|input| places[*input]).filter(|at| *at != place).collect();
        let delay = inputs.iter().filter_map(|input| stages[*input].delay).max();
        let stage = &mut stages[place];
        stage.nodes.push(index);
        stage.inputs.extend(inputs.iter().map(|input| input + 1));
        stage.is_table = node.is_table;
        stage.delay =
            if let Op::Watermark(watermark) = &node.op { Some(watermark.delay) } else { stage.delay.or(delay) };
        if node.op.is_keyed() && !matches!(stage.role, Role::Source { .. }) {
            stage.role = Role::Keyed;
        }
    }
    stages
}

/// What a keyed stage holds, and how its rows were spread.
#[derive(Default)]
pub struct Keyed {
    pub keys: u64,
    pub bytes: u64,
    pub hits: u64,
    pub misses: u64,
    pub rows_in: u64,
    pub rows_exchanged: u64,
    pub worker_rows: Vec<u64>,
    pub hot_keys: Vec<HotKey>,
}

impl Stage {
    fn starting_with(node: &Node, id: usize) -> Stage {
        let role = match &node.op {
            Op::Source(source) => Role::Source { is_bounded: source.bounded },
            Op::Sink(sink) => Role::Sink(sink.options.as_ref().map(|options| options.kind.clone()).unwrap_or_default()),
            Op::Filter(_) => Role::Filter,
            _ => Role::Rowwise,
        };
        let name = node.name().split(" (").next().unwrap_or_default().to_string();
        let written = node.stage.clone();
        Stage { id, name, written, role, is_table: false, inputs: Vec::new(), delay: None, nodes: Vec::new() }
    }

    pub fn parts<'a>(&'a self, readings: &'a Readings) -> impl Iterator<Item = &'a NodeReadings> {
        self.nodes.iter().map(move |node| &readings.nodes[*node])
    }

    pub fn first<'a>(&self, readings: &'a Readings) -> &'a NodeReadings {
        &readings.nodes[self.nodes[0]]
    }

    pub fn rows_in(&self, readings: &Readings) -> u64 {
        self.first(readings).rows_in
    }

    pub fn rows_out(&self, readings: &Readings) -> u64 {
        self.parts(readings).last().map_or(0, |node| node.rows_out)
    }

    pub fn busy(&self, readings: &Readings) -> Duration {
        self.parts(readings).map(|node| node.busy).sum()
    }

    /// The readings of a sink.
    pub fn sink<'a>(&self, readings: &'a Readings) -> Option<&'a NodeReadings> {
        matches!(self.role, Role::Sink(_)).then(|| self.first(readings))
    }

    pub fn lag_seconds(&self, readings: &Readings) -> Option<f64> {
        let age = |since: Instant| (readings.at - since).as_secs_f64();
        (self.role == Role::Source { is_bounded: false }).then(|| self.first(readings).behind_since.map_or(0.0, age))
    }

    /// `now` is the wall clock, in microseconds.
    pub fn watermark_delay(&self, readings: &Readings, now: i64) -> Option<f64> {
        self.parts(readings).find_map(|node| node.watermark).map(|mark| now.saturating_sub(mark) as f64 / 1e6)
    }

    pub fn keyed(&self, readings: &Readings) -> Option<Keyed> {
        let (mut keyed, mut is_keyed) = (Keyed::default(), self.role == Role::Keyed);
        for node in self.parts(readings) {
            keyed.keys += node.state_keys;
            keyed.bytes += node.state_bytes;
            keyed.hits += node.cache_hits;
            keyed.misses += node.cache_misses;
            let Some(exchange) = &node.exchange else { continue };
            is_keyed = true;
            keyed.rows_in += exchange.rows_in;
            keyed.rows_exchanged += exchange.rows_exchanged;
            keyed.worker_rows.resize(exchange.worker_rows.len(), 0);
            keyed.worker_rows.iter_mut().zip(&exchange.worker_rows).for_each(|(all, rows)| *all += rows);
            // The last one's keys are those that the flow names.
            keyed.hot_keys.clone_from(&exchange.hot_keys);
        }
        is_keyed.then_some(keyed)
    }
}
