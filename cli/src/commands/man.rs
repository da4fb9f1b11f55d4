//! `weir man`: writes manual pages, which are made from the same text as `--help`.

use std::io::stdout;
use std::path::PathBuf;

use clap_mangen::Man;

use crate::failure::{FAILED, Failure};
use crate::stdout::check_write;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Write a page for each command into this folder, in place of printing the first
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

/// `weir` is the definition of the whole command line.
pub(crate) fn execute(arguments: &Arguments, weir: clap::Command) -> Result<(), Failure> {
    let command = weir.disable_help_subcommand(true);
    let Some(folder) = &arguments.folder else { return check_write(Man::new(command).render(&mut stdout())) };
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .map_err(|error| Failure::new(FAILED, format!("cannot write to {}: {error}", folder.display())))
}
