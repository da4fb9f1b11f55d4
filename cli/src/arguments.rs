//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

#[derive(Parser)]
#[command(name = "weir", version, about)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a flow
    Run(RunArguments),
    /// Check a flow without running it
    Check {
        #[command(flatten)]
        flow: FlowArguments,
        /// Also show what a run would keep of the state in this folder
        #[arg(long, value_name = "DIR")]
        state: Option<PathBuf>,
    },
    /// Show how a flow would run
    Explain(FlowArguments),
    #[command(hide = true)]
    Fmt(NotBuilt),
    #[command(hide = true)]
    Test(NotBuilt),
    #[command(hide = true)]
    State(NotBuilt),
    #[command(hide = true)]
    Diff(NotBuilt),
    #[command(hide = true)]
    Compile(NotBuilt),
    #[command(hide = true)]
    Submit(NotBuilt),
}

#[derive(Args)]
pub struct NotBuilt {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    _arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct FlowArguments {
    /// The flow's file
    #[arg(required_unless_present = "text", conflicts_with = "text")]
    pub file: Option<PathBuf>,
    /// The flow itself, in place of a file
    #[arg(short = 'e', value_name = "FLOW")]
    pub text: Option<String>,
    /// Give one of the flow's params another value
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    pub params: Vec<(String, String)>,
    /// Change a setting, such as threads or memory
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub settings: Vec<(String, String)>,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub flow: FlowArguments,
    /// Checkpoint to this folder, and resume from it
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Drop the stored state that a changed flow cannot take over
    #[arg(long, requires = "state")]
    pub accept_state_loss: bool,
    /// Write figures about the run to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub listen: Option<String>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.into())).ok_or("write it as NAME=VALUE")
}
