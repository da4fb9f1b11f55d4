//! Rates and shares of time, worked out from two readings of the engine's cumulative counters.

use std::time::Duration;

use weir_exec::Readings;

/// A shorter interval counts as this long, so that nothing is divided by zero.
const MIN_SECONDS: f64 = 0.001;

/// The time between two readings of the monitor.
#[derive(Clone, Copy)]
pub(crate) struct SampleInterval<'a> {
    pub from: &'a Readings,
    pub to: &'a Readings,
}

impl SampleInterval<'_> {
    pub(crate) fn length(self) -> Duration {
        self.to.at - self.from.at
    }

    /// How much the counter that `count` picks has grown in each second.
    pub(crate) fn rate(self, count: impl Fn(&Readings) -> u64) -> f64 {
        self.per_second(count(self.to).saturating_sub(count(self.from)) as f64)
    }

    /// The share of the interval, from 0 to 1, by which the cumulative time that `time` picks has grown.
    pub(crate) fn share(self, time: impl Fn(&Readings) -> Duration) -> f64 {
        self.per_second(time(self.to).saturating_sub(time(self.from)).as_secs_f64()).min(1.0)
    }

    fn per_second(self, amount: f64) -> f64 {
        amount / self.length().as_secs_f64().max(MIN_SECONDS)
    }
}
