//! Sends rows as Avro messages, under schemas that are registered when the sink opens.

use std::sync::Arc;

use arrow_avro::writer::EncodedRows;
use weir_exec::column::Cells;
use weir_exec::{Encoder, Host, Result, Rows};
use weir_planner::{Column, Options, Value};

use super::frames::{begin_frame, write_key, write_value};
use crate::descriptor::Checked;
use crate::format::avro::{RecordWriter, Registry, VALUE_RECORD, check_field_names};
use crate::format::is_upsert;
use crate::format::message::key::TextKey;
use crate::net::http::Endpoint;

/// The subjects that a sink's schemas go under.
pub struct Registration {
    value: String,
    /// None if keys are text.
    key: Option<String>,
}

impl Registration {
    pub fn read(options: &Options, topic: &str, columns: &[Column]) -> Checked<Registration> {
        check_field_names(options, columns)?;
        let subject = options.read("subject", |value: &Value| match value.text()? {
            "" | "." | ".." => Err(value.wrong("a subject's name", r#""sales-value""#)),
            name => Ok(name.to_string()),
        })?;
        let choices = [("text", false), ("avro", true)];
        let has_avro_keys = options.read("key_format", |value| value.one_of("key format", &choices))?;
        Ok(Registration {
            value: subject.unwrap_or_else(|| format!("{topic}-value")),
            key: (has_avro_keys == Some(true)).then(|| format!("{topic}-key")),
        })
    }
}

/// Registers the record called `name`, which has the columns at `indexes`, and gives its writer.
fn register(
    registry: &Registry,
    subject: &str,
    name: &str,
    all: &[Column],
    indexes: Vec<usize>,
) -> Result<RecordWriter> {
    let mut writer = RecordWriter::new(name, all, indexes)?;
    writer.schema_id = registry.register(subject, &writer.schema_text)?;
    Ok(writer)
}

pub struct AvroEncoder {
    value: RecordWriter,
    /// At most one of these two.
    avro_key: Option<RecordWriter>,
    text_key: Option<TextKey>,
}

impl AvroEncoder {
    pub fn open(
        registry: Endpoint,
        subjects: &Registration,
        columns: &[Column],
        key: Option<&[usize]>,
        host: &Arc<dyn Host>,
    ) -> Result<AvroEncoder> {
        let registry = Registry::connect(registry, host)?;
        let value = register(&registry, &subjects.value, VALUE_RECORD, columns, (0..columns.len()).collect())?;
        let (avro_key, text_key) = match (key, &subjects.key) {
            (Some(key), Some(subject)) => {
                (Some(register(&registry, subject, "weir.Key", columns, key.to_vec())?), None)
            }
            _ => (None, key.map(|key| TextKey::new(columns, key))),
        };
        Ok(AvroEncoder { value, avro_key, text_key })
    }
}

impl Encoder for AvroEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let (values, avro_keys) = (self.value.messages(rows), self.avro_key.as_ref().map(|key| key.messages(rows)));
        let text_key: Option<(&TextKey, Vec<Cells>)> = self.text_key.as_ref().map(|key| (key, key.cells(rows)));
        let copy = |from: &EncodedRows, row: usize, out: &mut Vec<u8>| {
            out.extend_from_slice(&from.bytes()[from.offsets()[row]..from.offsets()[row + 1]]);
        };
        for row in 0..rows.count {
            let head = begin_frame(out);
            if let Some(keys) = &avro_keys {
                write_key(out, head, |out| copy(keys, row, out));
            } else if let Some((key, cells)) = &text_key {
                write_key(out, head, |out| key.write(cells, row, out));
            }
            if is_upsert(rows, row) {
                write_value(out, head, |out| copy(&values, row, out));
            }
        }
    }
}
