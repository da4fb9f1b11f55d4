//! What all the texts or files of one source share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weir_exec::{Opening, Result};
use weir_planner::Options;

use super::warnings::{Warning, Warnings};
use crate::descriptor::Checked;
use crate::format::debezium::{ChangeLines, DebeziumOptions};
use crate::format::message::key;
use crate::format::{ColumnSearch, Dialect, FileFormat, Schema, TextFormat, find_name, missing_column};

/// A source's format, with the options that say how to read it.
pub struct InputFormat {
    pub format: FileFormat,
    pub dialect: Dialect,
    /// Present only for Debezium's events.
    changes: Option<ChangeOptions>,
}

struct ChangeOptions {
    debezium: DebeziumOptions,
    /// The names of the table's key columns.
    key: Vec<String>,
}

impl InputFormat {
    pub fn parse(options: &Options, format: FileFormat) -> Checked<InputFormat> {
        let dialect = Dialect::read(options, format.syntax())?;
        if format != FileFormat::Debezium {
            refuse_options(options, &["decimal_strings"], "remove it; it goes with `format: debezium`")?;
            return Ok(InputFormat { format, dialect, changes: None });
        }
        refuse_options(options, &["decimal", "encoding"], "remove it; Debezium writes standard JSON, in UTF-8")?;
        let changes = ChangeOptions { debezium: DebeziumOptions::parse(options)?, key: key::names(options)? };
        Ok(InputFormat { format, dialect, changes: Some(changes) })
    }

    /// Whether the format can say that a key was deleted.
    pub fn has_deletes(&self) -> bool {
        self.changes.is_some()
    }
}

fn refuse_options(options: &Options, names: &[&str], hint: &str) -> Checked<()> {
    for name in names {
        if let Some(value) = options.get(name) {
            return Err(value.span.error(format!("`{name}:` means nothing in this format"), hint));
        }
    }
    Ok(())
}

#[derive(Clone)]
pub struct Reading {
    pub file_format: FileFormat,
    pub format: TextFormat,
    /// For Debezium's events, this decodes the lines in place of the JSON decoder.
    pub changes: Option<Arc<ChangeLines>>,
    /// Checksums are only for a later run.
    pub checksums: bool,
    /// Whether the texts are read while they are being written.
    pub is_growing: bool,
    /// None unless the source is a glob.
    pub column_search: Option<Arc<ColumnSearch>>,
    pub warnings: Arc<Warnings>,
    /// Whether a text has been chosen to show misspelt fields.
    has_sample: Arc<AtomicBool>,
}

impl Reading {
    pub fn new(source: &weir_planner::Source, input: InputFormat, opening: &Opening) -> Reading {
        Reading {
            file_format: input.format,
            format: TextFormat { schema: Arc::new(Schema::of(source)), dialect: input.dialect },
            changes: input.changes.map(|changes| Arc::new(ChangeLines::new(changes.debezium, &changes.key, source))),
            checksums: opening.identity.is_some(),
            is_growing: !source.bounded,
            column_search: None,
            warnings: Arc::new(Warnings::new(opening.host)),
            has_sample: Arc::default(),
        }
    }

    /// The place of each used field among the `names` of a file's columns, or None if it is null in that file.
    pub fn places_among(&self, file_name: &str, names: &[&str]) -> Result<Vec<Option<usize>>> {
        let schema = &self.format.schema;
        let mut places = Vec::new();
        for (_, field) in schema.wanted() {
            let place = find_name(&field.name, names.iter().copied());
            let is_in_another_file = || self.column_search.as_ref().is_some_and(|search| search(&field.name).is_some());
            if place.is_none() && (field.not_null || !is_in_another_file()) {
                return Err(missing_column(&field.name, names).of(file_name));
            }
            places.push(place);
        }
        self.warnings.give(schema.remarks_on(names).into_iter().map(|remark| Warning::new(remark, file_name, None)));
        Ok(places)
    }

    /// True for the first caller only.
    pub fn claim_sample(&self) -> bool {
        !self.has_sample.swap(true, Ordering::Relaxed)
    }
}
