//! Infers the columns of a file source that declares none, from its first file that is not empty.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use weir_dsl::{Diagnostic, Span};
use weir_exec::{Error, Result};
use weir_planner::{Field, Settings, Source};
use weir_values::TimeFormat;

use super::pattern::{FilePattern, MatchedFile};
use super::shared_file::SharedFile;
use super::text_file::lines_of;
use crate::descriptor::Checked;
use crate::format::{
    Dialect, FileFormat, HEAD_BYTES, SourceSchema, avro, holds_strings, infer_fields, parquet, string_column_warnings,
    whole_lines,
};
use crate::input::context::InputFormat;
use crate::input::segment::MAX_ROW_BYTES;
use crate::input::text::line_too_long;

/// Infers the columns. An error points at `span`, where the flow gives the path.
pub(crate) fn fields(
    pattern: &FilePattern,
    input: &InputFormat,
    settings: &Settings,
    span: Span,
) -> Checked<Vec<Field>> {
    let time = TimeFormat { zone: settings.timezone.clone(), ..TimeFormat::default() };
    of_first_file(pattern, input, &time).map_err(|error| match error {
        Error::Outside { message, hint } => span.error(message, hint),
        other => span.error(other.to_string(), "with no schema, the file is read to infer its columns"),
    })
}

/// Warns of used columns that were inferred as strings, though their values hardly look like strings.
pub(crate) fn warn_of_string_columns(source: &Source) -> Checked<Vec<Diagnostic>> {
    let schema = SourceSchema::of(source);
    let format = FileFormat::of_file(&source.options)?;
    let has_guessed_types = source.inferred && format.is_text() && format != FileFormat::Lines;
    if !has_guessed_types || !schema.used_fields().any(|(_, field)| holds_strings(field)) {
        return Ok(Vec::new());
    }
    let path = &source.options.positional[0];
    let dialect = Dialect::read(&source.options, format.basic_format())?;
    // The file was read a moment ago. If it no longer can be, the run says so.
    let read = first_file(&FilePattern::new(path)?).and_then(|(found, file)| head_of(&found, file, &dialect));
    let Ok(TextHead { head, ends }) = read else { return Ok(Vec::new()) };
    let found = string_column_warnings(whole_lines(&head, ends), ends, &schema, &dialect);
    Ok(found.into_iter().map(|warning| path.span.error(warning.message, warning.hint)).collect())
}

fn of_first_file(pattern: &FilePattern, input: &InputFormat, time: &TimeFormat) -> Result<Vec<Field>> {
    let (found, file) = first_file(pattern)?;
    if let Some(fields) = stored_fields(&found, &file, input.format, time)? {
        return Ok(fields);
    }
    let dialect = &input.dialect;
    let TextHead { head, ends } = head_of(&found, file, dialect)?;
    infer_fields(whole_lines(&head, ends), ends, dialect, time).map_err(|unreadable| unreadable.into_error(&found.name))
}

/// Returns the columns that a file says it has, or `None` for text, which says nothing of types.
pub(crate) fn stored_fields(
    found: &MatchedFile,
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
        FileFormat::Json | FileFormat::Csv | FileFormat::Tsv | FileFormat::Debezium | FileFormat::Lines => Ok(None),
    }
}

/// Opens the first file that is not empty, or the very first if all are.
pub(super) fn first_file(pattern: &FilePattern) -> Result<(MatchedFile, Arc<File>)> {
    let files = pattern.list()?;
    let index = files.iter().position(|found| found.metadata.len() > 0).unwrap_or(0);
    let found = files.into_iter().nth(index).ok_or_else(|| pattern.nothing_found())?;
    let file = File::open(&found.path).map_err(Error::io("read", Path::new(&found.name)))?;
    Ok((found, Arc::new(file)))
}

/// The start of a file's text.
pub(crate) struct TextHead {
    pub head: Vec<u8>,
    /// Whether the text ends there.
    pub ends: bool,
}

/// Reads the start of a file's text, with at least all of its first line.
pub(crate) fn head_of(found: &MatchedFile, file: Arc<File>, dialect: &Dialect) -> Result<TextHead> {
    let failed = Error::io("read", Path::new(&found.name));
    let mut lines = lines_of(file, &found.name, dialect).map_err(failed)?.reader;
    let mut head = Vec::new();
    let mut ends = false;
    while !ends && !head.contains(&b'\n') {
        if head.len() > MAX_ROW_BYTES {
            return Err(line_too_long(&found.name, 1));
        }
        ends = lines.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(failed)? < HEAD_BYTES;
    }
    Ok(TextHead { head, ends })
}
