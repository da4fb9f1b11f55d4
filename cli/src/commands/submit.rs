//! `weir submit`: runs a flow on a Flink cluster. If the job is left running, its id and its page's URL are printed.

use clap::Args;
use weir_connectors::Builtin;
use weir_exec::Error;
use weir_flink::{JobSubmission, Purpose};

use crate::arguments::{ClusterArgument, FlowArguments};
use crate::console::Console;
use crate::failure::Failure;
use crate::flow::{FlinkFlow, run_failure};
use crate::log::log_message;
use crate::stdout::print_unredacted;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    flow: FlowArguments,
    #[command(flatten)]
    cluster: ClusterArgument,
    /// How many tasks run each step [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=32_768))]
    parallelism: Option<u32>,
    /// Resume from this savepoint, which `weir stop` has printed
    #[arg(long, value_name = "SAVEPOINT")]
    from: Option<String>,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let cluster = arguments.cluster.cluster()?;
    let FlinkFlow { flow, script } = FlinkFlow::load(&arguments.flow, Purpose::Submitting)?;
    let submission = JobSubmission {
        cluster: &cluster,
        plan: &flow.plan.physical,
        script: &script,
        parallelism: arguments.parallelism,
        savepoint: arguments.from.as_deref(),
        connectors: &Builtin,
        host: Console::hiding(vec![flow.secrets.clone()]).host(),
        tell: &log_message,
    };
    match submission.run() {
        Ok(Some(job)) => print_unredacted(&format!("{job}\n{}\n", cluster.page_of(&job))),
        Ok(None) | Err(Error::OutputClosed) => Ok(()),
        Err(error) => Err(run_failure(&flow, &error)),
    }
}
