//! Files as a source: read once in name order, or followed as they grow. Each file is a partition.

mod avro_file;
mod bounded;
mod columns;
mod event_order;
mod follow;
mod followed_file;
mod infer;
mod parquet_file;
mod past;
mod pattern;
mod position;
mod sample;
mod shared_file;
mod text_file;

use std::path::Path;

use serde_json::Value as Json;
use weir_dsl::{Diagnostic, Span};
use weir_exec::{Opening, Past, Result, Source};
use weir_planner::physical::Plan;
use weir_planner::{Field, OptionSpec, Options, Settings, SourceInfo};

use super::{PlannedSource, file_sources};
use crate::descriptor::{Checked, FrozenInputs, KEY, Sampler, SourceConnector, read_position};
use crate::format::debezium::DebeziumOptions;
use crate::format::{Compression, Dialect, FileFormat};
use crate::input::context::{InputFormat, ReadContext};
use bounded::BoundedFiles;
use follow::FollowedFiles;
pub(crate) use pattern::{FilePattern, MatchedFile};

pub(crate) struct FileSourceOptions {
    pattern: FilePattern,
    /// Where the flow gives the path, for errors.
    path_span: Span,
    input: InputFormat,
    /// Whether the files are followed as they grow, and not read just once.
    follows: bool,
    /// The columns that the flow declares or the format fixes, or `None` if they are to be inferred.
    declared: Option<Vec<Field>>,
}

impl FileSourceOptions {
    fn into_context(self, source: &weir_planner::Source, opening: &Opening) -> (FilePattern, ReadContext) {
        let pattern = self.pattern;
        let mut context = ReadContext::new(source, self.input, opening);
        if pattern.is_glob() {
            context.column_search =
                Some(columns::column_search(pattern.clone(), context.file_format, context.format.clone()));
        }
        (pattern, context)
    }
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
        let pattern = FilePattern::new(path)?;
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
            let hint = "list the captured table's columns after it, as { name: type, … }; `weir peek` prints them";
            return Err(options.span.error("`format: debezium` needs a schema", hint));
        }
        let declared = input.known_fields(options, declared)?;
        Ok(FileSourceOptions { pattern, path_span: path.span, input, follows, declared })
    }

    fn sampler(options: &Options) -> Option<Sampler> {
        sample::sampler(options)
    }

    fn info(self, settings: &Settings) -> Checked<SourceInfo> {
        let fields = match self.declared {
            Some(fields) => fields,
            None => infer::fields(&self.pattern, &self.input, settings, self.path_span)?,
        };
        Ok(SourceInfo { fields, bounded: !self.follows, tombstones: self.input.has_deletes() })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        let (pattern, context) = self.into_context(source, &opening);
        if source.bounded {
            Ok(Box::new(BoundedFiles::open(&pattern, context, &opening)?))
        } else {
            Ok(Box::new(FollowedFiles::open(pattern, context, &opening)?))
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

    fn past(self, source: &weir_planner::Source, opening: Opening, until: &Json) -> Result<Past> {
        let (pattern, context) = self.into_context(source, &opening);
        past::open(&pattern, context, &opening, read_position(until)?)
    }

    fn moved_position(self, source: &weir_planner::Source, opening: Opening) -> Result<Option<Json>> {
        let (pattern, context) = self.into_context(source, &opening);
        past::moved_position(&pattern, &context, &opening)
    }

    fn reads_by_position(options: &Options) -> bool {
        Dialect::is_headerless(options)
    }

    fn review(plan: &Plan) -> Checked<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for PlannedSource { source, .. } in file_sources(plan) {
            for warning in infer::warn_of_string_columns(source)? {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        Ok(warnings)
    }
}
