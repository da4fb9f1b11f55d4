//! Files as a source: read once in name order, or followed as they grow. Each file is a partition.

mod avro_file;
mod bounded;
mod columns;
mod follow;
mod infer;
mod ledger;
mod parquet_file;
mod pattern;
mod shared_file;
mod tail;
mod text_file;

use std::path::Path;

use weir_dsl::{Diagnostic, Span};
use weir_exec::{Opening, Result, Source};
use weir_planner::{Field, OptionSpec, Options, Plan, Settings, SourceInfo};

use super::file_sources;
use crate::descriptor::{Checked, FrozenInputs, KEY, SourceConnector};
use crate::format::debezium::DebeziumOptions;
use crate::format::{Compression, Dialect, FileFormat};
use crate::input::reading::{InputFormat, Reading};
use bounded::Bounded;
use follow::Follow;
pub use pattern::{Found, Pattern};

pub struct FileSourceOptions {
    pattern: Pattern,
    /// Where the flow gives the path, for errors.
    path_span: Span,
    input: InputFormat,
    follows: bool,
    /// None if the columns are to be inferred.
    declared: Option<Vec<Field>>,
}

impl SourceConnector for FileSourceOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        Dialect::ROW_OPTIONS,
        Dialect::TEXT_OPTIONS,
        &[OptionSpec::harmless("follow"), KEY],
        DebeziumOptions::OPTIONS,
    ];
    const ENDS_WHEN_FROZEN: bool = true;

    fn parse(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<Self> {
        let path = &options.positional[0];
        let pattern = Pattern::new(path)?;
        let format = FileFormat::of_file(options)?;
        let follows = options.flag("follow")?;
        let input = InputFormat::parse(options, format)?;
        if follows && (!format.is_text() || Compression::of_path(Path::new(path.text()?)).is_some()) {
            return Err(path.span.error("only plain text can be followed", "remove `follow`, or follow a text file"));
        }
        if follows
            && input.dialect.encoding.is_some()
            && let Some(encoding) = options.get("encoding")
        {
            let hint = "pipe it from `tail -F` into `source stdin(encoding: …)`, or remove `follow`";
            return Err(encoding.span.error("a followed file must be UTF-8, so it takes no other `encoding:`", hint));
        }
        if format == FileFormat::Debezium && declared.is_none() {
            let hint = "list the captured table's columns after it, as { name: type, … }";
            return Err(options.span.error("`format: debezium` needs a schema", hint));
        }
        Ok(FileSourceOptions { pattern, path_span: path.span, input, follows, declared })
    }

    fn info(self, settings: &Settings) -> Checked<SourceInfo> {
        let fields = match self.declared {
            Some(fields) => fields,
            None => infer::fields(&self.pattern, &self.input, settings, self.path_span)?,
        };
        Ok(SourceInfo { fields, bounded: !self.follows, tombstones: self.input.has_deletes() })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        let pattern = self.pattern;
        let mut reading = Reading::new(source, self.input, &opening);
        if pattern.is_glob() {
            reading.column_search =
                Some(columns::column_search(pattern.clone(), reading.file_format, reading.format.clone()));
        }
        if source.bounded {
            Ok(Box::new(Bounded::open(&pattern, reading, &opening)?))
        } else {
            Ok(Box::new(Follow::open(pattern, reading, &opening)?))
        }
    }

    /// A followed file is read only to where it ends now.
    fn open_frozen(
        self,
        source: &weir_planner::Source,
        opening: Opening,
        _inputs: &FrozenInputs,
    ) -> Result<Box<dyn Source>> {
        self.open(&weir_planner::Source { bounded: true, ..source.clone() }, opening)
    }

    fn reads_by_position(options: &Options) -> bool {
        Dialect::is_headerless(options)
    }

    fn review(plan: &Plan) -> Checked<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for (source, _) in file_sources(plan) {
            for warning in infer::doubtful_columns(source)? {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        Ok(warnings)
    }
}
