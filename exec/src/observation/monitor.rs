//! Lets other threads see what a run is doing, even while the engine is stuck.
//!
//! The engine writes here once for each batch and stage, never for each row. Readers only take copies, so no reader can
//! keep it waiting for longer than a copy takes.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use weir_planner::Plan;

use super::{Question, Readings};
use crate::parallel::lock;

pub struct Monitor {
    live: Mutex<Live>,
    pub(crate) questions: Mutex<Vec<Question>>,
    pub(crate) keeps_rejects: bool,
}

struct Live {
    readings: Readings,
    /// The node that the engine is in, and since when.
    working: Option<(usize, Instant)>,
    /// For each node: since when a call to its sink has been under way.
    blocked: Vec<Option<Instant>>,
}

impl Monitor {
    /// For one run of `plan`. Finding a rejected row's text takes time, so a sample of them is kept only if asked for.
    pub fn new(plan: &Plan, keeps_rejects: bool) -> Arc<Monitor> {
        let nodes = plan.nodes.len();
        let live = Live { readings: Readings::new(nodes), working: None, blocked: vec![None; nodes] };
        Arc::new(Monitor { live: Mutex::new(live), questions: Mutex::default(), keeps_rejects })
    }

    /// Work that is still under way counts up to now.
    pub fn read(&self) -> Readings {
        let live = lock(&self.live);
        let mut readings = Readings { at: Instant::now(), ..live.readings.clone() };
        if let Some((node, since)) = live.working {
            readings.nodes[node].busy += readings.at - since;
        }
        for (node, since) in readings.nodes.iter_mut().zip(&live.blocked) {
            node.blocked += since.map(|since| readings.at - since).unwrap_or_default();
        }
        readings
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Readings) -> T) -> T {
        change(&mut lock(&self.live).readings)
    }

    /// Charges the engine's time to `node` from now on, and gives the node that had it. Stages run nested in each
    /// other, so this is how each gets only its own.
    pub(crate) fn switch_to(&self, node: Option<usize>, rows_in: usize) -> Option<usize> {
        let mut live = lock(&self.live);
        let now = Instant::now();
        if let Some(node) = node {
            live.readings.nodes[node].rows_in += rows_in as u64;
        }
        let (left, since) = std::mem::replace(&mut live.working, node.map(|node| (node, now)))?;
        live.readings.nodes[left].busy += now - since;
        Some(left)
    }

    pub(crate) fn blocked_on<T>(&self, sink: usize, call: impl FnOnce() -> T) -> T {
        let since = Instant::now();
        lock(&self.live).blocked[sink] = Some(since);
        let outcome = call();
        let mut live = lock(&self.live);
        live.blocked[sink] = None;
        live.readings.nodes[sink].blocked += since.elapsed();
        outcome
    }
}
