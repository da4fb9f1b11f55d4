//! `weir stop`: stops a job on a Flink cluster with a savepoint, and prints where that savepoint is.

use clap::Args;

use crate::arguments::ClusterArgument;
use crate::failure::{FAILED, Failure};
use crate::stdout::print_unredacted;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The id that `weir submit` has printed
    #[arg(value_parser = parse_job_id)]
    job: String,
    #[command(flatten)]
    cluster: ClusterArgument,
    /// The folder for the savepoint [default: the cluster's]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
}

fn parse_job_id(text: &str) -> Result<String, &'static str> {
    let is_id = text.len() == 32 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    if is_id { Ok(text.to_string()) } else { Err("a job's id is 32 hex digits") }
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let cluster = arguments.cluster.cluster()?;
    let savepoint =
        cluster.stop(&arguments.job, arguments.to.as_deref()).map_err(|error| Failure::new(FAILED, error))?;
    print_unredacted(&format!("{savepoint}\n"))
}
