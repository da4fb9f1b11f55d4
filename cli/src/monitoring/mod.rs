//! Turns the engine's raw measurements into what an operator reads: figures for each stage, rates and diagnoses.
//!
//! The engine counts by node, into a `Monitor`. `stages` groups those nodes as the flow's author wrote them, `sampler`
//! reads the monitor once a second, and `diagnoses` looks in the samples for reasons why a flow gives no output.
//! Nothing here changes the run.

mod diagnoses;
mod interval;
mod sampler;
mod stages;

pub(crate) use diagnoses::DIAGNOSIS_KINDS;
pub(crate) use interval::SampleInterval;
pub(crate) use sampler::Sampler;
pub(crate) use stages::{KeyedStageReadings, MonitoredStage, StageRole, stages};
