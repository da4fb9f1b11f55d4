//! Reports each node's rows, busy time and state to the monitor. Without a monitor, nothing is measured.

use std::sync::Arc;

use super::Engine;
use crate::EarlyFilter;
use crate::observation::{Monitor, NodeReadings};

impl Engine<'_> {
    pub(crate) fn report_to(&mut self, monitor: Option<Arc<Monitor>>) {
        self.monitor = monitor;
    }

    /// Runs `work`, and adds its time and `rows_in` to the readings of `node`. The time that later nodes spend on the
    /// node's output meanwhile goes to them instead.
    pub(super) fn timed<T>(&self, node: usize, rows_in: usize, work: impl FnOnce() -> T) -> T {
        let Some(monitor) = &self.monitor else { return work() };
        let caller = monitor.switch_to(Some(node), rows_in);
        let outcome = work();
        monitor.switch_to(caller, 0);
        outcome
    }

    pub(super) fn count_output(&self, node: usize, rows: usize) {
        if rows > 0
            && let Some(monitor) = &self.monitor
        {
            monitor.update(|readings| readings.nodes[node].rows_out += rows as u64);
        }
    }

    /// Counts the rows that `node` has dropped for a later `filter` as if they had come as far as that.
    pub(super) fn count_dropped_early(&self, node: usize, filter: &EarlyFilter) {
        if let (rows @ 1.., path) = filter.take_dropped()
            && let Some(monitor) = &self.monitor
        {
            monitor.update(|readings| {
                for (producer, consumer) in std::iter::once(&node).chain(path).zip(path) {
                    readings.nodes[*producer].rows_out += rows;
                    readings.nodes[*consumer].rows_in += rows;
                }
            });
        }
    }

    /// Fills in the readings that have to be asked of the operators and the store. `readings` has an entry for each
    /// node.
    pub(crate) fn fill_readings(&self, readings: &mut [NodeReadings]) {
        for (index, readings) in readings.iter_mut().enumerate() {
            let operator = self.operators[index].borrow();
            // An operator may report state that is outside the store.
            readings.state_bytes = 0;
            operator.measure(readings);
            if self.properties[index].keyed.is_some() {
                let usage = self.env.store.usage(self.state_ids[index].table_ids());
                readings.exchange = operator.stage_stats();
                readings.state_keys = readings.exchange.as_ref().map_or(usage.entries, |exchange| exchange.keys);
                readings.state_bytes += usage.bytes;
                readings.cache_hits = usage.lookups - usage.misses;
                readings.cache_misses = usage.misses;
            }
        }
    }
}
