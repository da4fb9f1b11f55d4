//! Lets other threads see what a run is doing, even while the engine is stuck.
//!
//! The engine writes here once for each batch and stage, never for each row. Readers only take copies, so no reader can
//! keep it waiting for longer than a copy takes.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::{PendingQuery, Readings};
use crate::parallel::lock;

/// The metrics of one run, shared between that run and the threads that watch it.
///
/// Make one with [`Monitor::new`] and return it from [`Host::monitor`](crate::Host::monitor). Any thread may then call
/// [`Monitor::read`] for the metrics, and [`Monitor::table`] for the rows of a table.
pub struct Monitor {
    state: Mutex<MonitorState>,
    /// The table queries that wait for the engine to answer them.
    pub(crate) pending_queries: Mutex<Vec<PendingQuery>>,
    /// Whether [`Readings::rejects`] is filled in.
    pub(crate) keeps_rejects: bool,
}

/// The readings, and the work in progress that is not in them yet.
struct MonitorState {
    readings: Readings,
    /// The node that the engine's thread is working in, if any.
    current_node: Option<CurrentNode>,
    /// For each node, when the call to its sink began, if one is under way.
    blocked_since: Vec<Option<Instant>>,
}

/// A node whose time from `since` on has not been added to its readings yet.
#[derive(Clone, Copy)]
struct CurrentNode {
    node: usize,
    since: Instant,
}

impl Monitor {
    /// As [`Monitor::new`], for a plan with this many nodes.
    #[doc(hidden)]
    pub fn for_nodes(nodes: usize, keeps_rejects: bool) -> Arc<Monitor> {
        let state =
            MonitorState { readings: Readings::new(nodes), current_node: None, blocked_since: vec![None; nodes] };
        Arc::new(Monitor { state: Mutex::new(state), pending_queries: Mutex::default(), keeps_rejects })
    }

    /// Returns a copy of the readings. Work that is still under way counts up to now, so the time of a node that is
    /// stuck goes on growing. This never waits for a batch to end.
    pub fn read(&self) -> Readings {
        let state = lock(&self.state);
        let mut readings = Readings { at: Instant::now(), ..state.readings.clone() };
        if let Some(CurrentNode { node, since }) = state.current_node {
            readings.nodes[node].busy += readings.at - since;
        }
        for (node, since) in readings.nodes.iter_mut().zip(&state.blocked_since) {
            if let Some(since) = since {
                node.blocked += readings.at - *since;
            }
        }
        readings
    }

    /// Changes the readings under the lock. Readers wait meanwhile, so `change` should be quick.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Readings) -> T) -> T {
        change(&mut lock(&self.state).readings)
    }

    /// Charges the engine's time to `node` from now on, and adds `rows_in` to that node's input. Returns the node that
    /// was being charged, for the caller to switch back to. Operators run nested in each other, and this is how each is
    /// charged with its own time alone.
    pub(crate) fn switch_to(&self, node: Option<usize>, rows_in: usize) -> Option<usize> {
        let mut state = lock(&self.state);
        let now = Instant::now();
        if let Some(node) = node {
            state.readings.nodes[node].rows_in += rows_in as u64;
        }
        let next = node.map(|node| CurrentNode { node, since: now });
        let previous = std::mem::replace(&mut state.current_node, next)?;
        state.readings.nodes[previous.node].busy += now - previous.since;
        Some(previous.node)
    }

    /// Runs `call`, and counts its time as time blocked on the node `sink`.
    pub(crate) fn blocked_on<T>(&self, sink: usize, call: impl FnOnce() -> T) -> T {
        let since = Instant::now();
        lock(&self.state).blocked_since[sink] = Some(since);
        let outcome = call();
        let mut state = lock(&self.state);
        state.blocked_since[sink] = None;
        state.readings.nodes[sink].blocked += since.elapsed();
        outcome
    }
}
