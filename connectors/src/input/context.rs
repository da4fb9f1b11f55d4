//! What all the inputs of one source share: their format, their schema and the warnings given so far.
//!
//! An input is one file, or standard input.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weir_exec::{EarlyFilter, Opening, Result};
use weir_planner::{Field, Options};

use super::warnings::{PendingWarning, WarningReporter};
use crate::descriptor::Checked;
use crate::format::debezium::{ChangeLineDecoder, DebeziumOptions};
use crate::format::message::key;
use crate::format::{ColumnSearch, Dialect, FileFormat, SourceSchema, TextFormat, find_name, lines, missing_column};

/// A source's format, with the options that say how to read it.
pub(crate) struct InputFormat {
    pub format: FileFormat,
    pub dialect: Dialect,
    /// This is present only if the format is Debezium's.
    changes: Option<ChangeOptions>,
}

/// The options that apply only to Debezium's change events.
struct ChangeOptions {
    debezium: DebeziumOptions,
    /// The names of the table's key columns.
    key: Vec<String>,
}

impl InputFormat {
    pub(crate) fn parse(options: &Options, format: FileFormat) -> Checked<InputFormat> {
        let dialect = Dialect::read(options, format.basic_format())?;
        if format != FileFormat::Debezium {
            refuse_options(options, &["decimal_strings"], "remove it; it goes with `format: debezium`")?;
            return Ok(InputFormat { format, dialect, changes: None });
        }
        refuse_options(options, &["decimal", "encoding"], "remove it; Debezium writes standard JSON, in UTF-8")?;
        let changes = ChangeOptions { debezium: DebeziumOptions::parse(options)?, key: key::column_names(options)? };
        Ok(InputFormat { format, dialect, changes: Some(changes) })
    }

    /// The source's columns, if they are `declared` or the format fixes them.
    pub(crate) fn known_fields(&self, options: &Options, declared: Option<Vec<Field>>) -> Checked<Option<Vec<Field>>> {
        match self.format {
            FileFormat::Lines => lines::source_fields(options, declared, |_| false).map(Some),
            _ => Ok(declared),
        }
    }

    /// Whether the format can say that a key was deleted.
    pub(crate) fn has_deletes(&self) -> bool {
        self.changes.is_some()
    }
}

/// Fails if any of the options called `names` is given.
fn refuse_options(options: &Options, names: &[&str], hint: &str) -> Checked<()> {
    for name in names {
        if let Some(value) = options.get(name) {
            return Err(value.span.error(format!("`{name}:` means nothing in this format"), hint));
        }
    }
    Ok(())
}

/// The settings and shared state with which a source reads each of its inputs. Clones share that state.
#[derive(Clone)]
pub(crate) struct ReadContext {
    pub file_format: FileFormat,
    /// The source's schema, and the dialect in which text is read.
    pub format: TextFormat,
    /// For Debezium's events, this decodes the lines in place of the JSON decoder.
    pub changes: Option<Arc<ChangeLineDecoder>>,
    /// Whether to compute checksums of what is read. Only a later run uses them, so they need `--state`.
    pub checksums: bool,
    /// Whether the inputs are read while they are being written.
    pub is_growing: bool,
    /// Looks for a column in the source's other files. It is `None` unless the source is a glob.
    pub column_search: Option<Arc<ColumnSearch>>,
    pub warnings: Arc<WarningReporter>,
    /// A filter that all the rows will reach. Parquet can spare columns by it.
    pub early_filter: Option<Arc<EarlyFilter>>,
    /// Whether an input has been chosen as the sample in which misspelled fields are looked for.
    has_sample: Arc<AtomicBool>,
}

impl ReadContext {
    pub(crate) fn new(source: &weir_planner::Source, input: InputFormat, opening: &Opening) -> ReadContext {
        ReadContext {
            file_format: input.format,
            format: TextFormat { schema: Arc::new(SourceSchema::of(source)), dialect: input.dialect },
            changes: input
                .changes
                .map(|changes| Arc::new(ChangeLineDecoder::new(changes.debezium, &changes.key, source))),
            checksums: opening.identity.is_some(),
            is_growing: !source.bounded,
            column_search: None,
            early_filter: None,
            warnings: Arc::new(WarningReporter::new(opening.host)),
            has_sample: Arc::default(),
        }
    }

    /// Returns the index of each used field among the `names` of a file's columns, or `None` if the field is null in
    /// that file. A file may lack a column only if the field is nullable and another of the glob's files has it.
    pub(crate) fn find_columns(&self, file_name: &str, names: &[&str]) -> Result<Vec<Option<usize>>> {
        let schema = &self.format.schema;
        let mut indexes = Vec::new();
        for (_, field) in schema.used_fields() {
            let index = find_name(&field.name, names.iter().copied());
            let is_in_another_file = || self.column_search.as_ref().is_some_and(|search| search(&field.name).is_some());
            if index.is_none() && (field.not_null || !is_in_another_file()) {
                return Err(missing_column(&field.name, names).into_error(file_name));
            }
            indexes.push(index);
        }
        let warnings = schema.warnings_for_columns(names);
        self.warnings.report(warnings.into_iter().map(|warning| PendingWarning::new(warning, file_name, None)));
        Ok(indexes)
    }

    /// Asks that the caller's input be the sample for misspelled fields. Only the first caller gets `true`.
    pub(crate) fn claim_sample(&self) -> bool {
        !self.has_sample.swap(true, Ordering::Relaxed)
    }
}
