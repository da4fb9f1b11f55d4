//! Takes the measurements that a [`Monitor`](crate::Monitor) shows: of sources, of sinks, and of the engine itself.

mod lag;
mod recorder;
mod sink_probe;

pub use lag::LagGauge;
pub use recorder::Recorder;
pub use sink_probe::SinkProbe;
