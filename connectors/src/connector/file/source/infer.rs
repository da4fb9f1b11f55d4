//! The columns of a file source that declares none: those of its first file that is not empty.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use weir_dsl::{Diagnostic, Span};
use weir_exec::{Error, Result};
use weir_planner::{Field, Settings, Source};
use weir_values::TimeFormat;

use super::pattern::{Found, Pattern};
use super::shared_file::SharedFile;
use super::text_file::lines_of;
use crate::descriptor::Checked;
use crate::format::{
    Dialect, FileFormat, HEAD, Schema, avro, doubts, holds_strings, infer_fields, parquet, whole_lines,
};
use crate::input::piece::MOST_ROW_BYTES;
use crate::input::reading::InputFormat;
use crate::input::text::line_too_long;

pub fn fields(pattern: &Pattern, input: &InputFormat, settings: &Settings, span: Span) -> Checked<Vec<Field>> {
    let time = TimeFormat { zone: settings.timezone.clone(), ..TimeFormat::default() };
    of_first_file(pattern, input, &time).map_err(|error| match error {
        Error::Outside { message, hint } => span.error(message, hint),
        other => span.error(other.to_string(), "with no schema, the file is read to infer its columns"),
    })
}

/// Warnings of used columns that were inferred as strings, and hardly look it.
pub fn doubtful_columns(source: &Source) -> Checked<Vec<Diagnostic>> {
    let (schema, format) = (Schema::of(source), FileFormat::of_file(&source.options)?);
    if !source.inferred || !format.is_text() || !schema.wanted().any(|(_, field)| holds_strings(field)) {
        return Ok(Vec::new());
    }
    let (path, dialect) = (&source.options.positional[0], Dialect::read(&source.options, format.syntax())?);
    // It was read a moment ago. If it no longer can be, the run says so.
    let read = first_file(&Pattern::new(path)?).and_then(|(found, file)| head_of(&found, file, &dialect));
    let Ok((head, ends)) = read else { return Ok(Vec::new()) };
    let found = doubts(whole_lines(&head, ends), ends, &schema, &dialect);
    Ok(found.into_iter().map(|doubt| path.span.error(doubt.message, doubt.hint)).collect())
}

fn of_first_file(pattern: &Pattern, input: &InputFormat, time: &TimeFormat) -> Result<Vec<Field>> {
    let (found, file) = first_file(pattern)?;
    if let Some(fields) = stored_fields(&found, &file, input.format, time)? {
        return Ok(fields);
    }
    let dialect = &input.dialect;
    let (head, ends) = head_of(&found, file, dialect)?;
    infer_fields(whole_lines(&head, ends), ends, dialect, time).map_err(|refusal| refusal.of(&found.name))
}

/// The columns that a file says it has. None for text, which says nothing of types.
pub fn stored_fields(
    found: &Found,
    file: &Arc<File>,
    format: FileFormat,
    time: &TimeFormat,
) -> Result<Option<Vec<Field>>> {
    match format {
        FileFormat::Parquet => {
            let file = SharedFile { file: Arc::clone(file), size: found.metadata.len() };
            parquet::stored_fields(&file, &found.name, time).map(Some)
        }
        FileFormat::Avro => avro::stored_fields(&mut BufReader::new(&**file), &found.name, time).map(Some),
        FileFormat::Json | FileFormat::Csv | FileFormat::Tsv | FileFormat::Debezium => Ok(None),
    }
}

fn first_file(pattern: &Pattern) -> Result<(Found, Arc<File>)> {
    let files = pattern.list()?;
    let place = files.iter().position(|found| found.metadata.len() > 0).unwrap_or(0);
    let found = files.into_iter().nth(place).ok_or_else(|| pattern.nothing_found())?;
    let file = File::open(&found.path).map_err(Error::io("read", Path::new(&found.name)))?;
    Ok((found, Arc::new(file)))
}

/// With whether the text ends there.
pub fn head_of(found: &Found, file: Arc<File>, dialect: &Dialect) -> Result<(Vec<u8>, bool)> {
    let failed = Error::io("read", Path::new(&found.name));
    let (mut lines, _) = lines_of(file, &found.name, dialect).map_err(failed)?;
    let (mut head, mut ends) = (Vec::new(), false);
    while !ends && !head.contains(&b'\n') {
        if head.len() > MOST_ROW_BYTES {
            return Err(line_too_long(&found.name, 1));
        }
        ends = lines.by_ref().take(HEAD as u64).read_to_end(&mut head).map_err(failed)? < HEAD;
    }
    Ok((head, ends))
}
