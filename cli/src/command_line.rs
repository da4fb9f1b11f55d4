//! Parses the command line, and calls the subcommand that it names.
//!
//! clap makes `--help` from the doc comments of the types that it parses, here and in `commands`. Those comments are
//! therefore written for users, and a note for developers on such a type is a plain comment.

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::Failure;
use crate::log::LogFormat;
use crate::{commands, help};

#[derive(Parser)]
#[command(name = "weir", version, about, after_help = help::FIRST_STEPS, term_width = help::WIDTH)]
pub(crate) struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    /// How to write logs [default: WEIR_LOG_FORMAT, or text]
    #[arg(long, global = true, value_enum, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

impl CommandLine {
    /// Parses the process's arguments. Ends the process if they are wrong, or if they ask for help or the version.
    pub(crate) fn parse_or_exit() -> CommandLine {
        CommandLine::try_parse().unwrap_or_else(|mut error| {
            if let Some(flow) = flow_in_place_of_command(&error) {
                let tip = format!("to run a flow, write 'weir run {flow}'");
                error.remove(ContextKind::SuggestedSubcommand);
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error.exit()
        })
    }
}

/// If a flow stands where the subcommand belongs, as in `weir sales.flow`, returns what should follow `weir run`.
fn flow_in_place_of_command(error: &clap::Error) -> Option<String> {
    match (error.get(ContextKind::InvalidSubcommand), error.get(ContextKind::InvalidArg)) {
        (Some(ContextValue::String(word)), _) if word.contains(['.', '/']) => Some(word.clone()),
        (_, Some(ContextValue::String(flag))) if flag == "-e" => Some("-e FLOW".into()),
        _ => None,
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a flow
    #[command(after_help = help::RUN)]
    Run(commands::run::Arguments),
    /// Check a flow without running it
    #[command(after_help = help::CHECK)]
    Check(commands::check::Arguments),
    /// Show how a flow would run
    #[command(after_help = help::EXPLAIN)]
    Explain(commands::explain::Arguments),
    /// Format flows in place
    #[command(after_help = help::FMT)]
    Fmt(commands::fmt::Arguments),
    /// Run a flow's tests
    #[command(after_help = help::TEST)]
    Test(commands::test::Arguments),
    /// Show what a state folder holds
    #[command(after_help = help::STATE)]
    State(commands::state::Arguments),
    /// Compare two flows' results on the same input
    #[command(after_help = help::DIFF)]
    Diff(commands::diff::Arguments),
    /// Show a source's first rows, and its schema
    #[command(after_help = help::PEEK)]
    Peek(commands::peek::Arguments),
    /// Print the schema that is inferred for a file or a source
    #[command(after_help = help::SCHEMA)]
    Schema(commands::schema::Arguments),
    /// Print a flow as a script for Apache Flink
    #[command(after_help = help::COMPILE)]
    Compile(commands::compile::Arguments),
    /// Run a flow on an Apache Flink cluster
    #[command(after_help = help::SUBMIT)]
    Submit(commands::submit::Arguments),
    /// Stop a job on Flink, with a savepoint
    #[command(after_help = help::STOP)]
    Stop(commands::stop::Arguments),
    /// Print a shell's completions for weir
    #[command(after_help = help::COMPLETIONS)]
    Completions(commands::completions::Arguments),
    /// Print or write weir's manual pages
    #[command(after_help = help::MAN)]
    Man(commands::man::Arguments),
}

impl Command {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        match self {
            Command::Run(arguments) => commands::run::execute(&arguments),
            Command::Check(arguments) => commands::check::execute(&arguments),
            Command::Explain(arguments) => commands::explain::execute(&arguments),
            Command::Fmt(arguments) => commands::fmt::execute(&arguments),
            Command::Test(arguments) => commands::test::execute(&arguments),
            Command::State(arguments) => commands::state::execute(&arguments),
            Command::Diff(arguments) => commands::diff::execute(&arguments),
            Command::Peek(arguments) => commands::peek::execute(&arguments),
            Command::Schema(arguments) => commands::schema::execute(&arguments),
            Command::Compile(arguments) => commands::compile::execute(&arguments),
            Command::Submit(arguments) => commands::submit::execute(&arguments),
            Command::Stop(arguments) => commands::stop::execute(&arguments),
            Command::Completions(arguments) => commands::completions::execute(&arguments, CommandLine::command()),
            Command::Man(arguments) => commands::man::execute(&arguments, CommandLine::command()),
        }
    }
}
