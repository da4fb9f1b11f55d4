//! Measures a source's lag, in rows and in time, on the source's own thread.
//!
//! A busy topic always has a few unread messages, so the lag in time cannot be the time since there were none. Instead
//! the gauge samples where the input ends, and the lag is the age of the oldest sample that reading has not reached.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::observation::Monitor;
use crate::{Delivery, Extent};

/// At this many samples every second one is dropped, which loses precision but keeps the oldest.
const MAX_SAMPLES: usize = 1024;

/// Where the input ended at one instant.
#[derive(Clone, Copy)]
struct EndSample {
    /// The value of [`Extent::end`].
    end: u64,
    seen_at: Instant,
}

/// What has become of a source's latest delivery.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeliveryStatus {
    JustRead,
    /// The engine has left the delivery waiting, so its rows count as lag too.
    WaitingForEngine,
}

/// Keeps one source's `lag_rows` and `behind_since` up to date in the monitor.
pub(crate) struct LagGauge {
    monitor: Arc<Monitor>,
    node: usize,
    /// The samples that reading has not reached, oldest first. Their ends are strictly increasing.
    samples: VecDeque<EndSample>,
}

impl LagGauge {
    pub(crate) fn new(monitor: Arc<Monitor>, node: usize) -> LagGauge {
        LagGauge { monitor, node, samples: VecDeque::new() }
    }

    /// Updates the lag, given the source's latest delivery and its extent after that. Returns whether the source has a
    /// backlog: input that is there to be read, beyond what it can keep up with.
    pub(crate) fn observe(&mut self, extent: Option<Extent>, delivery: &Delivery, status: DeliveryStatus) -> bool {
        let delivered_rows = delivery.rows() as u64;
        let waiting_rows = if status == DeliveryStatus::WaitingForEngine { delivered_rows } else { 0 };

        // A source that cannot tell its extent is behind from the time when it was last caught up.
        let Some(Extent { read, end }) = extent else {
            let has_more = delivery.partitions.iter().any(|partition| !partition.caught_up);
            self.monitor.update(|readings| {
                let behind_since = &mut readings.nodes[self.node].behind_since;
                if has_more || waiting_rows > 0 {
                    behind_since.get_or_insert_with(Instant::now);
                } else {
                    *behind_since = None;
                }
            });
            return has_more || delivery.ended;
        };

        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
        }
        if self.samples.back().is_none_or(|newest| newest.end < end) {
            self.samples.push_back(EndSample { end, seen_at: Instant::now() });
        }
        let consumed = read.saturating_sub(waiting_rows);
        while self.samples.pop_front_if(|oldest| oldest.end <= consumed).is_some() {}

        self.monitor.update(|readings| {
            let node = &mut readings.nodes[self.node];
            node.lag_rows = Some(end.saturating_sub(consumed));
            node.behind_since = self.samples.front().map(|oldest| oldest.seen_at);
        });
        end.saturating_sub(read) > delivered_rows
    }
}
