//! Runs a plan: reads its sources, takes their batches through the operators, and says when to checkpoint.

mod checkpointing;
#[cfg(test)]
mod clock_tests;
mod engine;
mod environment;
mod feed;
mod monitoring;
mod run;

pub use checkpointing::{BetweenBatches, resume};
pub use engine::Engine;
pub use environment::new_environment;
pub use feed::Feed;
pub use run::{Run, run};
