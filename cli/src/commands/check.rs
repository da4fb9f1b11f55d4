//! `weir check`: plans a flow without running it, and with `--state` says what a run would keep of that state.

use std::path::PathBuf;

use crate::arguments::FlowArguments;
use crate::failure::Failure;
use crate::flow::{PlannedFlow, run_failure};
use crate::stdout::print_unredacted;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    flow: FlowArguments,
    /// Also show what a run would keep of the state in this folder
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let flow = PlannedFlow::load(&arguments.flow)?;
    let Some(folder) = &arguments.state else { return Ok(()) };
    let report =
        weir_exec::internal::check_state(&flow.plan.physical, folder).map_err(|error| run_failure(&flow, &error))?;
    print_unredacted(&flow.secrets.redact(&report))
}
