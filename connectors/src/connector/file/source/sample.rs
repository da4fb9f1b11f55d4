//! Infers the columns of a file of change events. A flow infers those of every other format by itself.

use weir_exec::{Opening, Result};
use weir_planner::Options;

use super::infer::{TextHead, first_file, head_of};
use super::pattern::FilePattern;
use crate::descriptor::{Sample, Sampler, into_runtime_error};
use crate::format::infer::infer_change_fields;
use crate::format::{Dialect, FileFormat, Format, whole_lines};

pub(super) fn sampler(options: &Options) -> Option<Sampler> {
    let has_changes = options.positional.len() == 1 && matches!(FileFormat::of_file(options), Ok(FileFormat::Debezium));
    has_changes.then_some(sample_changes)
}

fn sample_changes(options: &Options, opening: &Opening) -> Result<Sample> {
    let (found, file) = first_file(&FilePattern::new(&options.positional[0]).map_err(into_runtime_error)?)?;
    let TextHead { head, ends } = head_of(&found, file, &Dialect::plain(Format::Json))?;
    let events: Vec<&[u8]> = whole_lines(&head, ends).split(|byte| *byte == b'\n').collect();
    let fields = infer_change_fields(&events, &Sample::time_format(opening));
    Ok(Sample::of(fields.map_err(|unreadable| unreadable.into_error(&found.name))?))
}
