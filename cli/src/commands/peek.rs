//! `weir peek`: shows the first rows of a source, and then the schema to paste after it.

use crate::failure::Failure;
use crate::peeking::{InspectedSource, SourceArguments};
use crate::stdout::print_unredacted;

/// The rows are held in memory, to be measured for the table.
const MAX_ROWS: i64 = 10_000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How many rows to show
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_ROWS))]
    rows: u16,
    #[command(flatten)]
    source: SourceArguments,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let source = InspectedSource::new(&arguments.source)?;
    let rows = source.first_rows(arguments.rows.into())?;
    if !rows.is_empty() {
        print_unredacted(&format!("{}\n\n", rows.join("\n")))?;
    }
    print_unredacted(&source.schema)
}
