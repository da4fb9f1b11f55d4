//! The formats: how rows are encoded as bytes, whatever transport carries them.
//!
//! A decoder turns bytes into Arrow columns. A row that it cannot read is set aside with the reason, and has no effect
//! on the rows around it.
//!
//! | Input | Read by |
//! | --- | --- |
//! | Plain lines, or those of CSV, TSV or JSON, from a file or a pipe | [`TextDecoder`] |
//! | Messages, each with a value and perhaps a key | [`message`] |
//! | Change events, as lines or as messages | [`debezium`] |
//! | Avro, as messages or as an object container file | [`avro`] |
//! | A Parquet file | [`parquet`] |
//!
//! [`RowWriter`] writes rows as CSV, TSV or JSON. Each of the other formats has its writer in its own folder.

pub(crate) mod avro;
mod conform;
mod connect;
mod csv;
pub(crate) mod debezium;
mod decoded;
mod dialect;
mod escaping;
mod file_format;
#[cfg(test)]
mod group_tests;
pub(crate) mod infer;
mod java_decimal;
mod json;
pub(crate) mod json_cast;
mod line_ends;
pub(crate) mod lines;
pub(crate) mod message;
mod misspelled;
mod numbers;
pub(crate) mod parquet;
mod schema;
mod short_number;
mod simd;
mod standard_batch;
mod stored_nesting;
mod string_columns;
#[cfg(test)]
mod tests;
mod text;
mod text_start;
mod warning;
mod write;

use std::path::Path;

use weir_planner::Options;

use crate::descriptor::Checked;
pub(crate) use conform::{Conformed, conform_column};
pub(crate) use csv::{ColumnSearch, CsvHeader, HeaderContext};
pub(crate) use decoded::{DecodeResult, DecodedRows, MalformedRow};
pub(crate) use dialect::Dialect;
pub(crate) use escaping::{OutputEscaping, printable};
pub(crate) use file_format::FileFormat;
pub(crate) use infer::infer_fields;
pub(crate) use json::{ArrayAsLines, quote_non_finite, starts_an_array};
pub(crate) use line_ends::{ReturnsAsLineFeeds, ends_lines_in_returns, returns_to_line_feeds};
pub(crate) use message::MessageDecoder;
pub(crate) use misspelled::misspelled_field_warnings;
pub(crate) use schema::{SourceSchema, find_name, missing_column};
pub(crate) use standard_batch::{standard_batch, standard_schema};
pub(crate) use string_columns::{holds_strings, string_column_warnings};
pub(crate) use text::{
    DecodedLines, LastRow, TextDecoder, TextFormat, TextStart, UnreadableInput, next_line, whole_lines,
};
pub(crate) use text_start::HEAD_BYTES;
pub(crate) use warning::{InputWarning, InputWarningKind};
pub(crate) use write::{RowWriter, is_upsert};

/// One of the basic formats of rows. Avro and Debezium are not among them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
    /// Lines of text that are not taken apart. No public function gives it.
    #[doc(hidden)]
    Lines,
}

impl Format {
    /// The text formats, each with the name by which `format:` chooses it.
    pub const TEXT: [(&str, Format); 3] = [("json", Format::Json), ("csv", Format::Csv), ("tsv", Format::Tsv)];
    const ALL: [(&str, Format); 4] =
        [("json", Format::Json), ("csv", Format::Csv), ("tsv", Format::Tsv), ("parquet", Format::Parquet)];

    /// The format of `file(path, …)`, as a source or a sink: by `format:`, or else by the path's extension.
    pub fn of_file(options: &Options) -> Checked<Format> {
        let value = &options.positional[0];
        let path = Path::new(value.text()?);
        let chosen = options.read("format", |format| format.one_of("format", &Format::ALL))?;
        match chosen.or(Format::of_path(path)) {
            Some(Format::Parquet) if Compression::of_path(path).is_some() => {
                Err(value.span.error("Parquet has its own compression", "use a plain `.parquet` file"))
            }
            Some(format) => Ok(format),
            None => Err(value.span.error(
                "the file's extension does not tell its format",
                "add `format:` with one of json, csv, tsv, parquet",
            )),
        }
    }

    /// The format that the extension of `path` names. A compression's extension is skipped, so `a.csv.gz` is CSV.
    pub fn of_path(path: &Path) -> Option<Format> {
        match format_extension(path)?.as_str() {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "json" | "jsonl" | "ndjson" => Some(Format::Json),
            "parquet" => Some(Format::Parquet),
            _ => None,
        }
    }

    /// The default delimiter between cells: a tab for TSV, and otherwise a comma.
    pub fn delimiter(self) -> u8 {
        if self == Format::Tsv { b'\t' } else { b',' }
    }
}

/// How a text file is compressed as a whole.
#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// The compression that the last extension of `path` names, if it names one.
    pub fn of_path(path: &Path) -> Option<Compression> {
        match extension(path)?.as_str() {
            "gz" => Some(Compression::Gzip),
            "zst" => Some(Compression::Zstd),
            _ => None,
        }
    }
}

/// The extension that tells a file's format, in lower case. It is the last but one if the last names a compression.
fn format_extension(path: &Path) -> Option<String> {
    extension(if Compression::of_path(path).is_some() { Path::new(path.file_stem()?) } else { path })
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}
