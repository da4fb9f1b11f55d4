//! Bytes to columns and back. A row that cannot be read is set aside with its cause, and never harms its neighbours.

pub mod avro;
mod batch;
mod conform;
mod connect;
mod csv;
pub mod debezium;
mod dialect;
mod doubts;
mod file_format;
mod guards;
mod infer;
mod json;
mod line_ends;
mod merge;
pub mod message;
mod misspelt;
mod numbers;
pub mod parquet;
mod remark;
mod scan;
mod schema;
mod start;
#[cfg(test)]
mod tests;
mod text;
mod unscaled;
mod write;

use std::path::Path;

use weir_planner::Options;

use crate::descriptor::Checked;
pub use batch::{Decoded, Outcome};
pub use conform::{Conformed, conform_column, maps_as_json};
pub use csv::{ColumnSearch, Header, Leeway};
pub use dialect::Dialect;
pub use doubts::{doubts, holds_strings};
pub use file_format::FileFormat;
pub use guards::{Guards, printable, printable_json};
pub use infer::infer_fields;
pub use json::{ArrayAsLines, quote_non_finite, starts_an_array};
pub use line_ends::{ReturnsAsLineFeeds, ends_lines_in_returns, returns_to_line_feeds};
pub use message::MessageDecoder;
pub use misspelt::misspelt_fields;
pub use remark::{Remark, RemarkKind};
pub use schema::{Schema, find_name, missing_column};
pub use start::HEAD;
pub use text::{DecodedLines, LastRow, Refusal, TextDecoder, TextFormat, next_line, whole_lines};
pub use write::{RowWriter, is_upsert};

/// A format of plain rows that needs no more than a name to be read. Avro and Debezium are not among these.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
}

impl Format {
    pub const TEXT: [(&str, Format); 3] = [("json", Format::Json), ("csv", Format::Csv), ("tsv", Format::Tsv)];
    const ALL: [(&str, Format); 4] =
        [("json", Format::Json), ("csv", Format::Csv), ("tsv", Format::Tsv), ("parquet", Format::Parquet)];

    /// The format of `file(path, …)`, as a source or a sink.
    pub fn of_file(options: &Options) -> Checked<Format> {
        let value = &options.positional[0];
        let path = Path::new(value.text()?);
        match options.read("format", |format| format.one_of("format", &Format::ALL))?.or(Format::of_path(path)) {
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

    /// By the extension, which that of a compression may follow.
    pub fn of_path(path: &Path) -> Option<Format> {
        match format_extension(path)?.as_str() {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "json" | "jsonl" | "ndjson" => Some(Format::Json),
            "parquet" => Some(Format::Parquet),
            _ => None,
        }
    }

    pub fn delimiter(self) -> u8 {
        if self == Format::Tsv { b'\t' } else { b',' }
    }
}

#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of_path(path: &Path) -> Option<Compression> {
        match extension(path)?.as_str() {
            "gz" => Some(Compression::Gzip),
            "zst" => Some(Compression::Zstd),
            _ => None,
        }
    }
}

/// The extension that tells a file's format, which that of a compression may follow.
fn format_extension(path: &Path) -> Option<String> {
    extension(if Compression::of_path(path).is_some() { Path::new(path.file_stem()?) } else { path })
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}
