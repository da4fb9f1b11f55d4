//! Reads messages that each hold one row.

use std::sync::Arc;

use weir_planner::{Field, Options};

use super::csv::CsvDecoder;
use super::json::JsonDecoder;
use super::{Decoded, Dialect, Format, Schema, TextDecoder, TextFormat};
use crate::Checked;

pub struct MessageDecoder(TextDecoder);

impl MessageDecoder {
    pub const OPTIONS: &[&str] = &["format", "delimiter", "null", "decimal"];

    /// JSON, unless `format:` says CSV or TSV; then the cells are in the order of `fields`.
    pub fn new(options: &Options, fields: &[Field], used: &[bool]) -> Checked<Self> {
        let format = options.read("format", |format| format.one_of("format", &Format::TEXT))?.unwrap_or(Format::Json);
        Ok(MessageDecoder::with_dialect(Dialect::read(options, format)?, fields, used))
    }

    pub fn with_dialect(dialect: Dialect, fields: &[Field], used: &[bool]) -> Self {
        let schema = Arc::new(Schema { fields: fields.to_vec(), used: used.to_vec(), inferred: false });
        let text = TextFormat { schema, dialect };
        MessageDecoder(match text.dialect.format {
            Format::Json => TextDecoder::Json(JsonDecoder::new(&text)),
            _ => TextDecoder::Csv(CsvDecoder::in_field_order(&text)),
        })
    }

    /// Each message gives one row or one malformed entry, whose locator is the message's index.
    pub fn decode<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> Decoded {
        match &self.0 {
            TextDecoder::Csv(decoder) => decoder.decode_messages(messages),
            TextDecoder::Json(decoder) => decoder.decode_messages(messages),
        }
    }
}
