//! Every format that a file or a pipe can have, and how a flow chooses one.

use std::path::Path;

use weir_planner::Options;

use super::{Compression, Format, format_extension};
use crate::descriptor::Checked;

/// The format of a file, or of standard input or output. It has more variants than [`Format`], which is public.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FileFormat {
    Json,
    Csv,
    Tsv,
    Parquet,
    /// An object container file.
    Avro,
    /// Change events as JSON, one on each line.
    Debezium,
    /// Each line is a row of one string.
    Lines,
}

impl FileFormat {
    /// Every format, in the order in which hints list them.
    const ALL: [FileFormat; 7] = [
        FileFormat::Json,
        FileFormat::Csv,
        FileFormat::Tsv,
        FileFormat::Parquet,
        FileFormat::Avro,
        FileFormat::Debezium,
        FileFormat::Lines,
    ];

    /// The format of `file(path, …)`, as a source or a sink: by `format:`, or else by the path's extension.
    pub(crate) fn of_file(options: &Options) -> Checked<FileFormat> {
        let value = &options.positional[0];
        let path = Path::new(value.text()?);
        let Some(format) = FileFormat::from_option(options, |_| true)?.or(FileFormat::of_path(path)) else {
            let hint = format!("add `format:` with one of {}", FileFormat::ALL.map(FileFormat::name).join(", "));
            return Err(value.span.error("the file's extension does not tell its format", hint));
        };
        let is_compressed = Compression::of_path(path).is_some();
        match format {
            FileFormat::Parquet if is_compressed => {
                Err(value.span.error("Parquet has its own compression", "use a plain `.parquet` file"))
            }
            FileFormat::Avro if is_compressed => {
                Err(value.span.error("Avro has its own compression", "use a plain `.avro` file"))
            }
            format => Ok(format),
        }
    }

    /// The `format:` of standard input or output, if it is given. These carry only text.
    pub(crate) fn of_stream(options: &Options) -> Checked<Option<FileFormat>> {
        FileFormat::from_option(options, FileFormat::is_text)
    }

    /// Reads `format:`, if it is given. It must name a format for which `is_allowed` holds.
    fn from_option(options: &Options, is_allowed: fn(FileFormat) -> bool) -> Checked<Option<FileFormat>> {
        let allowed = FileFormat::ALL.into_iter().filter(|format| is_allowed(*format));
        let choices: Vec<(&str, FileFormat)> = allowed.map(|format| (format.name(), format)).collect();
        options.read("format", |format| format.one_of("format", &choices))
    }

    /// The format that the extension of `path` names.
    pub(crate) fn of_path(path: &Path) -> Option<FileFormat> {
        match Format::of_path(path) {
            Some(Format::Json) => Some(FileFormat::Json),
            Some(Format::Csv) => Some(FileFormat::Csv),
            Some(Format::Tsv) => Some(FileFormat::Tsv),
            Some(Format::Parquet) => Some(FileFormat::Parquet),
            Some(Format::Lines) => Some(FileFormat::Lines),
            None => (format_extension(path)? == "avro").then_some(FileFormat::Avro),
        }
    }

    /// The name by which `format:` chooses this format.
    pub(crate) fn name(self) -> &'static str {
        match self {
            FileFormat::Json => "json",
            FileFormat::Csv => "csv",
            FileFormat::Tsv => "tsv",
            FileFormat::Parquet => "parquet",
            FileFormat::Avro => "avro",
            FileFormat::Debezium => "debezium",
            FileFormat::Lines => "lines",
        }
    }

    /// Whether the format is lines of text, which can be followed, compressed as a whole, and shown on a terminal.
    pub(crate) fn is_text(self) -> bool {
        !matches!(self, FileFormat::Parquet | FileFormat::Avro)
    }

    /// The basic format that decides which text options apply, such as `delimiter:`. Debezium's lines are JSON. Avro
    /// maps to Parquet, since neither takes any text option.
    pub(crate) fn basic_format(self) -> Format {
        match self {
            FileFormat::Json | FileFormat::Debezium => Format::Json,
            FileFormat::Csv => Format::Csv,
            FileFormat::Tsv => Format::Tsv,
            FileFormat::Lines => Format::Lines,
            FileFormat::Parquet | FileFormat::Avro => Format::Parquet,
        }
    }
}
