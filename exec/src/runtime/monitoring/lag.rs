//! Works out how far a source is behind, on the source's own thread.
//!
//! A busy topic always has a few unread messages, so lag in time is not "since there were none". It is the age of the
//! oldest sighting of the input's end that reading has yet to reach.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::observation::Monitor;
use crate::{Delivery, Extent};

const MOST_SIGHTINGS: usize = 1024;

pub struct LagGauge {
    monitor: Arc<Monitor>,
    node: usize,
    /// Rising.
    sightings: VecDeque<(u64, Instant)>,
}

impl LagGauge {
    pub fn new(monitor: Arc<Monitor>, node: usize) -> LagGauge {
        LagGauge { monitor, node, sightings: VecDeque::new() }
    }

    /// After `delivery` was read; `is_held` once the engine has left it waiting. Says whether the source has more to
    /// give than it can keep up with.
    pub fn observe(&mut self, extent: Option<Extent>, delivery: &Delivery, is_held: bool) -> bool {
        let rows = delivery.rows() as u64;
        let held = if is_held { rows } else { 0 };
        let Some(Extent { read, end }) = extent else {
            let has_more = delivery.partitions.iter().any(|partition| !partition.caught_up);
            self.monitor.update(|readings| {
                let since = &mut readings.nodes[self.node].behind_since;
                *since = (has_more || held > 0).then(|| since.unwrap_or_else(Instant::now));
            });
            return has_more || delivery.ended;
        };
        let taken = read.saturating_sub(held);
        if self.sightings.len() == MOST_SIGHTINGS {
            self.sightings = self.sightings.iter().copied().step_by(2).collect();
        }
        if self.sightings.back().is_none_or(|(seen, _)| *seen < end) {
            self.sightings.push_back((end, Instant::now()));
        }
        while self.sightings.pop_front_if(|(seen, _)| *seen <= taken).is_some() {}
        self.monitor.update(|readings| {
            let node = &mut readings.nodes[self.node];
            node.lag_rows = Some(end.saturating_sub(taken));
            node.behind_since = self.sightings.front().map(|(_, at)| *at);
        });
        end.saturating_sub(read) > rows
    }
}
