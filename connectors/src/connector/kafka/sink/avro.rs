//! Encodes rows as Avro messages, under schemas that are registered when the sink opens. A delete becomes a tombstone.

use std::sync::Arc;

use arrow_avro::writer::EncodedRows;
use weir_exec::column::Cells;
use weir_exec::{Encoder, Host, Result, Rows};
use weir_planner::{Column, Options, Value};

use super::frames::{begin_frame, write_key, write_value};
use crate::descriptor::Checked;
use crate::format::avro::{RecordWriter, SchemaRegistry, VALUE_RECORD, check_field_names};
use crate::format::is_upsert;
use crate::format::message::key::TextKey;
use crate::net::http::HttpEndpoint;

/// The schema registry's subjects under which a sink registers its schemas.
pub(crate) struct SchemaSubjects {
    value: String,
    /// There is no subject for keys if they are written as text.
    key: Option<String>,
}

impl SchemaSubjects {
    /// Reads `subject:` and `key_format:`, and checks that Avro allows the names of the `columns`.
    pub(crate) fn read(options: &Options, topic: &str, columns: &[Column]) -> Checked<SchemaSubjects> {
        check_field_names(options, columns)?;
        let subject = options.read("subject", |value: &Value| match value.text()? {
            "" | "." | ".." => Err(value.wrong("a subject's name", r#""sales-value""#)),
            name => Ok(name.to_string()),
        })?;
        let choices = [("text", false), ("avro", true)];
        let has_avro_keys = options.read("key_format", |value| value.one_of("key format", &choices))?;
        Ok(SchemaSubjects {
            value: subject.unwrap_or_else(|| format!("{topic}-value")),
            key: (has_avro_keys == Some(true)).then(|| format!("{topic}-key")),
        })
    }
}

/// Registers the record called `name`, which has the columns at `indexes`, and gives its writer.
fn register(
    registry: &SchemaRegistry,
    subject: &str,
    name: &str,
    all: &[Column],
    indexes: Vec<usize>,
) -> Result<RecordWriter> {
    let mut writer = RecordWriter::new(name, all, indexes)?;
    writer.schema_id = registry.register(subject, &writer.schema_text)?;
    Ok(writer)
}

/// Encodes each row as a message in Confluent's wire format.
pub(crate) struct AvroEncoder {
    value: RecordWriter,
    /// At most one of `avro_key` and `text_key` is set, and neither for a sink without a key.
    avro_key: Option<RecordWriter>,
    text_key: Option<TextKey>,
}

impl AvroEncoder {
    /// Registers the schemas. `key` has the indexes of the key's columns.
    pub(crate) fn open(
        registry: HttpEndpoint,
        subjects: &SchemaSubjects,
        columns: &[Column],
        key: Option<&[usize]>,
        host: &Arc<dyn Host>,
    ) -> Result<AvroEncoder> {
        let registry = SchemaRegistry::connect(registry, host)?;
        let value = register(&registry, &subjects.value, VALUE_RECORD, columns, (0..columns.len()).collect())?;

        let mut avro_key = None;
        let mut text_key = None;
        if let Some(key) = key {
            match &subjects.key {
                Some(subject) => avro_key = Some(register(&registry, subject, "weir.Key", columns, key.to_vec())?),
                None => text_key = Some(TextKey::new(columns, key)),
            }
        }
        Ok(AvroEncoder { value, avro_key, text_key })
    }
}

impl Encoder for AvroEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let values = self.value.encode_messages(rows);
        let avro_keys = self.avro_key.as_ref().map(|key| key.encode_messages(rows));
        let text_key: Option<(&TextKey, Vec<Cells>)> = self.text_key.as_ref().map(|key| (key, key.cells(rows)));
        let copy = |from: &EncodedRows, row: usize, out: &mut Vec<u8>| {
            out.extend_from_slice(&from.bytes()[from.offsets()[row]..from.offsets()[row + 1]]);
        };
        for row in 0..rows.count {
            let frame_start = begin_frame(out);
            if let Some(keys) = &avro_keys {
                write_key(out, frame_start, |out| copy(keys, row, out));
            } else if let Some((key, cells)) = &text_key {
                write_key(out, frame_start, |out| key.write(cells, row, out));
            }
            if is_upsert(rows, row) {
                write_value(out, frame_start, |out| copy(&values, row, out));
            }
        }
    }
}
