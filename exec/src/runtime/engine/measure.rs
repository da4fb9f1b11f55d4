//! Tells the monitor, if there is one, what each node does.

use std::sync::Arc;

use super::Engine;
use crate::observation::{Monitor, NodeReadings};

impl Engine<'_> {
    pub fn report_to(&mut self, monitor: Option<Arc<Monitor>>) {
        self.monitor = monitor;
    }

    /// Charges `work` to `node`, less what later nodes do meanwhile.
    pub(super) fn within<T>(&self, node: usize, rows_in: usize, work: impl FnOnce() -> T) -> T {
        let Some(monitor) = &self.monitor else { return work() };
        let outer = monitor.switch_to(Some(node), rows_in);
        let outcome = work();
        monitor.switch_to(outer, 0);
        outcome
    }

    pub(super) fn count_output(&self, node: usize, rows: usize) {
        if let Some(monitor) = self.monitor.as_ref().filter(|_| rows > 0) {
            monitor.update(|readings| readings.nodes[node].rows_out += rows as u64);
        }
    }

    /// Fills in what has to be asked of the operators and the store.
    pub fn survey(&self, readings: &mut [NodeReadings]) {
        for (index, readings) in readings.iter_mut().enumerate() {
            let operator = self.operators[index].borrow();
            operator.measure(readings);
            if self.properties[index].keyed.is_some() {
                let usage = self.env.store.usage(self.state_ids[index].table_ids());
                readings.exchange = operator.stage_stats();
                readings.state_keys = readings.exchange.as_ref().map_or(usage.entries, |exchange| exchange.keys);
                readings.state_bytes = usage.bytes;
                (readings.cache_hits, readings.cache_misses) = (usage.lookups - usage.misses, usage.misses);
            }
        }
    }
}
