//! Takes the measurements that a [`Monitor`](crate::Monitor) shows: of sources, of sinks, and of the engine itself.
//!
//! None of this runs unless the host has a monitor.

mod lag;
mod recorder;
mod sink_metrics;

pub use lag::{DeliveryStatus, LagGauge};
pub use recorder::MetricsRecorder;
pub use sink_metrics::SinkMetrics;
