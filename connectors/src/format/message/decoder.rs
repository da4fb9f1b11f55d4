//! Decodes messages that each hold one row of JSON, CSV or TSV, or one string. It knows nothing of keys or envelopes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;
use weir_planner::Field;
use weir_values::excerpt;

use crate::format::csv::CsvDecoder;
use crate::format::json::JsonDecoder;
use crate::format::lines::LineDecoder;
use crate::format::{
    DecodedRows, Dialect, Format, HEAD_BYTES, SourceSchema, TextDecoder, TextFormat, find_name,
    misspelled_field_warnings,
};

/// How many of a row's names a warning lists.
const MAX_LISTED_NAMES: usize = 10;

/// Decodes a list of byte strings into columns, one row from each.
pub(crate) struct MessageDecoder {
    format: TextFormat,
    decoder: TextDecoder,
}

impl MessageDecoder {
    pub(crate) fn json(fields: &[Field], used: &[bool]) -> Self {
        MessageDecoder::with_dialect(Dialect::plain(Format::Json), fields, used)
    }

    /// In CSV and TSV, the cells are in the order of `fields`.
    pub(crate) fn with_dialect(dialect: Dialect, fields: &[Field], used: &[bool]) -> Self {
        let schema = Arc::new(SourceSchema { fields: fields.to_vec(), used: used.to_vec(), inferred: false });
        let format = TextFormat { schema, dialect };
        let decoder = match format.dialect.format {
            Format::Json => TextDecoder::Json(JsonDecoder::new(&format)),
            Format::Lines => TextDecoder::Lines(LineDecoder::new(&format)),
            _ => TextDecoder::Csv(CsvDecoder::in_field_order(&format)),
        };
        MessageDecoder { format, decoder }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.format.dialect.format == Format::Json
    }

    /// Each message gives one row or one malformed entry, whose locator is the message's index.
    pub(crate) fn decode<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> DecodedRows {
        match &self.decoder {
            TextDecoder::Csv(decoder) => decoder.decode_messages(messages),
            TextDecoder::Json(decoder) => decoder.decode_messages(messages),
            TextDecoder::Lines(decoder) => decoder.decode_messages(messages),
        }
    }

    /// Warnings about declared columns that a `sample` of a source's first messages lacks, where that looks like a
    /// mistake. Each is worded to follow the source's name.
    pub(crate) fn misspelled_field_warnings<'a>(&self, sample: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
        let mut lines = Vec::new();
        for message in sample {
            if lines.len() < HEAD_BYTES {
                // In JSON a line feed can only be white space.
                lines.extend(message.iter().map(|byte| if *byte == b'\n' { b' ' } else { *byte }));
                lines.push(b'\n');
            }
        }
        let mut warnings = misspelled_field_warnings(&lines, &self.format);
        if warnings.is_empty() && self.is_json() {
            warnings.extend(self.warning_if_no_column_matches(&lines));
        }
        warnings
    }

    /// A warning if none of the `lines` has any of the declared columns, as when the rows are wrapped in something
    /// else.
    fn warning_if_no_column_matches(&self, lines: &[u8]) -> Option<String> {
        let schema = &self.format.schema;
        // A flow that uses no column misses nothing.
        schema.used_fields().next()?;
        let mut members: BTreeMap<String, IgnoredAny> = BTreeMap::new();
        for line in lines.split(|byte| *byte == b'\n') {
            members.append(&mut serde_json::from_slice(line).unwrap_or_default());
        }
        let names = members.keys().map(String::as_str);
        if members.is_empty() || schema.fields.iter().any(|field| find_name(&field.name, names.clone()).is_some()) {
            return None;
        }
        let listed: Vec<String> = names.take(MAX_LISTED_NAMES).map(excerpt).collect();
        Some(format!(
            "has none of the declared columns in its first rows, so they are null; it has {}",
            listed.join(", ")
        ))
    }
}
