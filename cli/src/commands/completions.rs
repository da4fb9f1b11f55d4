//! `weir completions`: prints the script with which a shell completes commands and flags.

use clap_complete::Shell;

use crate::failure::Failure;
use crate::stdout::print_unredacted;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The shell to write it for
    #[arg(value_enum)]
    shell: Shell,
}

/// `weir` is the definition of the whole command line.
pub(crate) fn execute(arguments: &Arguments, mut weir: clap::Command) -> Result<(), Failure> {
    // The generator panics if a write fails, as one to a closed pipe would, so it writes to memory.
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(arguments.shell, &mut weir, "weir", &mut script);
    print_unredacted(&String::from_utf8_lossy(&script))
}
