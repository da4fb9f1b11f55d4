//! What this crate shares with the `weir` command, so that both read, plan and start a flow in the same way.
//!
//! Nothing here is part of the library's interface. It is public only because the command is another crate, and it may
//! change in any version.

mod flow_file;
mod flow_text;

use std::path::Path;
use std::time::UNIX_EPOCH;

use weir_planner::physical::Plan;

pub use flow_text::{FlowText, Overrides, PlannerOutcome};

/// Flows are parsed, checked and run by recursion, so they need a large stack. Only the part in use takes memory.
const ENGINE_STACK_BYTES: usize = 256 << 20;

/// A builder of the thread on which a flow is planned and run.
pub fn engine_thread() -> std::thread::Builder {
    std::thread::Builder::new().name("engine".into()).stack_size(ENGINE_STACK_BYTES)
}

/// The present time, in microseconds since 1970.
pub fn wall_clock() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

/// Refuses a plan that copies its checkpoints to an object store, if there is no state folder to take them in.
pub fn check_state_folder(plan: &Plan, state_folder: Option<&Path>) -> Result<(), &'static str> {
    if plan.settings.checkpoint_to.is_some() && state_folder.is_none() {
        return Err("`checkpoint.to` needs a state folder\nhint: add --state DIR");
    }
    Ok(())
}
