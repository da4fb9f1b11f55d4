//! Takes the measurements that a [`Monitor`](crate::Monitor) shows: of sources, of sinks, and of the engine itself.
//!
//! None of this runs unless the host has a monitor.

mod lag;
mod recorder;
mod sink_metrics;

pub(crate) use lag::{DeliveryStatus, LagGauge};
pub(crate) use recorder::MetricsRecorder;
pub(crate) use sink_metrics::SinkMetrics;
