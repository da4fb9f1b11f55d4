//! The groups of arguments that are read outside one subcommand's own file. Their doc comments are shown by `--help`.

use std::path::PathBuf;

use clap::Args;
use weir::internal::Overrides;
use weir_flink::Cluster;

use crate::failure::{Failure, WRONG_USE};

// Names one flow, and the values that replace its own.
#[derive(Args)]
pub(crate) struct FlowArguments {
    /// The flow's file
    #[arg(required_unless_present = "text", conflicts_with = "text")]
    pub file: Option<PathBuf>,
    /// The flow itself, in place of a file
    #[arg(short = 'e', value_name = "FLOW")]
    pub text: Option<String>,
    /// Give one of the flow's params another value
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub params: Vec<(String, String)>,
    /// Change a setting, such as threads or memory
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub settings: Vec<(String, String)>,
}

impl FlowArguments {
    pub(crate) fn overrides(&self) -> Overrides<'_> {
        Overrides { params: &self.params, settings: &self.settings }
    }
}

// Says where `weir run` serves HTTP, and to whom.
#[derive(Args)]
pub(crate) struct ListenArguments {
    /// Serve a live page, metrics and tables on this port of loopback, or on HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Allow an address other than loopback without a token in WEIR_LISTEN_TOKEN
    #[arg(long, requires = "listen")]
    pub listen_without_token: bool,
    /// Also answer requests that are addressed to this name
    #[arg(long, value_name = "NAME", requires = "listen")]
    pub listen_host: Vec<String>,
}

// Names the Flink cluster of `weir submit` and `weir stop`.
#[derive(Args)]
pub(crate) struct ClusterArgument {
    /// The cluster's REST address
    #[arg(long, value_name = "URL")]
    flink: String,
}

impl ClusterArgument {
    /// Checks the URL. This is not left to clap, whose message would repeat any password in it.
    pub(crate) fn cluster(&self) -> Result<Cluster, Failure> {
        Cluster::at(&self.flink)
            .map_err(|hint| Failure::new(WRONG_USE, format!("--flink cannot be used\nhint: {hint}")))
    }
}

/// Splits `NAME=VALUE` into the pair that the planner takes. Only the name is trimmed.
pub(crate) fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
