//! `weir schema`: prints the columns of a source, written as a flow declares them.

use crate::failure::Failure;
use crate::peeking::{InspectedSource, SourceArguments};
use crate::stdout::print_unredacted;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: SourceArguments,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    print_unredacted(&InspectedSource::new(&arguments.source)?.schema)
}
