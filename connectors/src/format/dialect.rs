//! The options that say how a source's text is written.

use weir_planner::{Options, Value};

use super::Format;
use super::numbers::NumberStyle;
use crate::Checked;

const USUAL_NULLS: [&[u8]; 5] = [b"NA", b"N/A", b"null", b"NULL", b"\\N"];

#[derive(Clone)]
pub struct Dialect {
    pub format: Format,
    pub(super) header: bool,
    delimiter: Option<u8>,
    nulls: Vec<String>,
    decimal: Option<NumberStyle>,
}

impl Dialect {
    pub const OPTIONS: [&str; 5] = ["format", "delimiter", "null", "decimal", "header"];

    pub fn plain(format: Format) -> Dialect {
        Dialect { format, header: true, delimiter: None, nulls: Vec::new(), decimal: None }
    }

    pub fn read(options: &Options, format: Format) -> Checked<Dialect> {
        let idle: &[&str] = match format {
            Format::Csv | Format::Tsv => &[],
            Format::Json => &["delimiter", "null", "header"],
            Format::Parquet => &["delimiter", "null", "header", "decimal"],
        };
        if let Some((name, value)) = idle.iter().find_map(|name| Some((name, options.get(name)?))) {
            return Err(value
                .span
                .error(format!("`{name}:` means nothing in this format"), "remove it, or set `format: csv`"));
        }
        let marks = [(".", NumberStyle::Point), (",", NumberStyle::Comma)];
        let nulls = options.get("null").map(Value::list).unwrap_or_default();
        Ok(Dialect {
            header: options.read("header", Value::bool)?.unwrap_or(true),
            delimiter: options.read("delimiter", delimiter)?,
            nulls: nulls.iter().map(Value::spelling).collect::<Checked<_>>()?,
            decimal: options.read("decimal", |mark| mark.one_of("decimal mark", &marks))?,
            ..Dialect::plain(format)
        })
    }

    /// The delimiters that a file may have, likeliest first. Only a header can show that it is an unusual one.
    pub(super) fn delimiters(&self) -> Vec<u8> {
        match self.delimiter {
            None if self.header && self.format == Format::Csv => b",;\t|".to_vec(),
            given => vec![given.unwrap_or(self.format.delimiter())],
        }
    }

    pub(super) fn numbers(&self, delimiter: Option<u8>) -> NumberStyle {
        self.decimal.unwrap_or(if delimiter == Some(b';') { NumberStyle::LikelyComma } else { NumberStyle::Plain })
    }

    /// Whether a cell is null in a column of any type.
    #[inline(always)]
    pub(super) fn is_null(&self, text: &[u8]) -> bool {
        text.is_empty() || self.nulls.iter().any(|null| null.as_bytes() == text)
    }
}

/// Whether a cell is null in a column that is not a string.
pub fn is_usual_null(text: &[u8]) -> bool {
    USUAL_NULLS.contains(&text)
}

fn delimiter(value: &Value) -> Checked<u8> {
    match value.text()?.as_bytes() {
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        b"\\t" => Ok(b'\t'),
        _ => Err(value.wrong("one ASCII character other than a quote or a line end", r#"";""#)),
    }
}
