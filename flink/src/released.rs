//! The submission as the first release exported it. It takes that release's form of a plan, and converts it.

use std::sync::Arc;

use weir_exec::{Connectors, Host, Result};
use weir_planner::Plan;

use crate::{Cluster, JobSubmission, Script};

/// One flow to run on a cluster, with all that is needed to submit it.
pub struct Submission<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    /// The translation of `plan`.
    pub script: &'a Script,
    /// The job's parallelism. `None` means the cluster's default.
    pub parallelism: Option<u32>,
    /// The savepoint from which the job resumes, if any.
    pub savepoint: Option<&'a str>,
    /// Opens the sinks that weir writes or prepares itself.
    pub connectors: &'a dyn Connectors,
    pub host: Arc<dyn Host>,
    /// Receives progress messages for the user.
    pub tell: &'a dyn Fn(&str),
}

impl Submission<'_> {
    /// Submits the job. For a bounded flow, waits for it to end and returns `None`. For any other, waits for it to
    /// start and returns the job's id.
    pub fn run(&self) -> Result<Option<String>> {
        let Submission { cluster, plan, script, parallelism, savepoint, connectors, ref host, tell } = *self;
        let plan = &plan.to_physical();
        JobSubmission { cluster, plan, script, parallelism, savepoint, connectors, host: host.clone(), tell }.run()
    }
}
