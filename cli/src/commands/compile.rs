//! `weir compile`: prints a flow as a Flink SQL script, with placeholders where its secrets belong.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use weir_flink::Purpose;

use crate::arguments::FlowArguments;
use crate::failure::Failure;
use crate::flow::{FlinkFlow, run_failure};
use crate::log::log_message;
use crate::stdout::print_unredacted;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    flow: FlowArguments,
    /// The engine to write a script for
    #[arg(long, value_enum, value_name = "ENGINE")]
    to: TargetEngine,
    /// Also put the jars that the script needs in this folder
    #[arg(long, value_name = "DIR")]
    jars: Option<PathBuf>,
}

#[derive(Clone, ValueEnum)]
enum TargetEngine {
    Flink,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { flow, to: TargetEngine::Flink, jars } = arguments;
    let FlinkFlow { flow, script } = FlinkFlow::load(flow, Purpose::Printing)?;
    if let Some(folder) = jars {
        weir_flink::write_jars(&script, folder, &log_message).map_err(|error| run_failure(&flow, &error))?;
    }
    // The script has placeholders for its secrets already, and redacting it could spoil its SQL.
    print_unredacted(&script.to_string())
}
