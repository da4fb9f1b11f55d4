//! Runs a flow on Apache Flink: turns its plan into SQL, and submits that to a cluster.
//!
//! The script gives weir's answer, or the stage that stands in the way is refused or warned of. Where Flink SQL would
//! round, wrap or order in its own way, the script calls a function or a format of the jar in `flink/runner`.

mod released;
mod script;
mod sql;
mod submit;
mod translate;

pub use released::Submission;
pub use script::Script;
pub use submit::{Cluster, write_jars};
pub use translate::{Purpose, translate};

// These are shared between weir's own crates, and are no part of the stable interface.
#[doc(hidden)]
pub use {submit::JobSubmission, translate::translate_flow};
