//! Reads messages in Confluent's wire format: a magic byte of zero, the schema's id in a registry as 32 big-endian
//! bits, and then one datum.
//!
//! Each message is read with the schema that it was written with. Schemas are fetched before a batch is read, so
//! reading itself never waits for the registry.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use weir_exec::{Host, Result};

use super::AvroFraming;
use super::datums::{DatumReader, IndexedDatum, MessagePart, reject_all};
use super::registry::{SchemaRegistry, SchemaText};
use super::schema::WriterSchema;
use crate::format::DecodeResult;
use crate::format::MalformedRow;
use crate::format::connect::ConnectRewriter;
use crate::format::message::{KeyReader, MessageBatch, MessageReader, MessageRows, PayloadColumns};
use crate::net::http::HttpEndpoint;

const NOT_FRAMED: &str = "the message is not Avro from a schema registry, which starts with a zero byte and an id";

/// Reads the keys and values of Avro messages for one source.
pub(crate) struct AvroReader {
    /// It is None only in tests, which add the schemas themselves.
    registry: Option<SchemaRegistry>,
    datums: DatumReader,
    /// Reads the keys that are not Avro, since a topic of Avro values may have keys of plain text or JSON.
    text_keys: KeyReader,
    /// The schema of each id that has been looked up, or why it cannot be used.
    schemas: HashMap<u32, DecodeResult<WriterSchema>>,
}

impl AvroReader {
    pub(crate) fn open(
        registry: HttpEndpoint,
        payload_columns: &PayloadColumns,
        host: &Arc<dyn Host>,
    ) -> Result<AvroReader> {
        Ok(AvroReader {
            registry: Some(SchemaRegistry::connect(registry, host)?),
            ..AvroReader::offline(payload_columns)
        })
    }

    /// A reader with no registry, which knows only the schemas that are given to [`AvroReader::add_schema`].
    pub(super) fn offline(payload_columns: &PayloadColumns) -> AvroReader {
        AvroReader {
            registry: None,
            datums: DatumReader::new(payload_columns, AvroFraming::Message),
            text_keys: KeyReader::new(payload_columns, ConnectRewriter::CONNECT),
            schemas: HashMap::new(),
        }
    }

    pub(super) fn add_schema(&mut self, id: u32, text: DecodeResult<SchemaText>) {
        self.schemas.insert(id, text.and_then(|text| WriterSchema::new(&text, &self.datums.payload_columns.fields)));
    }

    fn schema(&self, id: u32) -> DecodeResult<&WriterSchema> {
        match self.schemas.get(&id) {
            Some(Ok(schema)) => Ok(schema),
            Some(Err(why)) => Err(format!("schema {id} cannot be used: {why}")),
            None => Err(format!("schema {id} was not looked up")),
        }
    }

    /// `by_schema` has the datums of each schema id.
    fn read_groups(&self, by_schema: BTreeMap<u32, Vec<IndexedDatum>>, part: MessagePart) -> Vec<MessageRows> {
        let mut groups = Vec::new();
        for (id, datums) in by_schema {
            match self.schema(id) {
                Ok(schema) => self.datums.read(&format!("schema {id}"), schema, datums, part, &mut groups),
                Err(why) => groups.push(reject_all(&datums, &why)),
            }
        }
        groups
    }
}

/// A key or a value in the wire format, taken apart.
pub(super) struct FramedDatum<'a> {
    pub schema_id: u32,
    datum: &'a [u8],
}

impl<'a> FramedDatum<'a> {
    /// Returns None unless `bytes` start with the magic byte and an id that is not negative.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<FramedDatum<'a>> {
        let (id, datum) = bytes.strip_prefix(&[0])?.split_first_chunk::<4>()?;
        Some(FramedDatum { schema_id: u32::try_from(i32::from_be_bytes(*id)).ok()?, datum })
    }
}

/// The keys or the values of some messages, grouped by their schema.
struct SchemaGroups<'a> {
    /// The datums of each schema id.
    by_schema: BTreeMap<u32, Vec<IndexedDatum<'a>>>,
    /// The indexes of the messages whose key or value is not in the wire format.
    unframed: Vec<u32>,
}

fn group_by_schema<'a>(messages: &'a MessageBatch, indices: &[u32], part: MessagePart) -> SchemaGroups<'a> {
    let mut by_schema: BTreeMap<u32, Vec<IndexedDatum>> = BTreeMap::new();
    let mut unframed = Vec::new();
    for &index in indices {
        let message = messages.get(index);
        let bytes = if part == MessagePart::Value { message.value } else { message.key };
        match bytes.and_then(FramedDatum::parse) {
            Some(framed) => {
                by_schema.entry(framed.schema_id).or_default().push(IndexedDatum { index, bytes: framed.datum })
            }
            None => unframed.push(index),
        }
    }
    SchemaGroups { by_schema, unframed }
}

impl MessageReader for AvroReader {
    fn prepare(&mut self, parts: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        // A schema never changes, but one that was missing may have been registered since.
        self.schemas.retain(|_, schema| schema.is_ok());

        // Consecutive messages mostly share a schema, so comparing with the previous id saves most lookups.
        let mut previous_id = None;
        for FramedDatum { schema_id: id, .. } in parts.filter_map(FramedDatum::parse) {
            if previous_id.replace(id) != Some(id)
                && !self.schemas.contains_key(&id)
                && let Some(registry) = &self.registry
            {
                let text = registry.schema(id)?;
                self.add_schema(id, text);
            }
        }
        Ok(())
    }

    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<MessageRows> {
        let SchemaGroups { by_schema, unframed } = group_by_schema(messages, indices, MessagePart::Value);
        let mut groups = self.read_groups(by_schema, MessagePart::Value);
        groups.push(MessageRows::all_malformed(
            unframed.into_iter().map(|index| MalformedRow { locator: index, reason: NOT_FRAMED.to_string() }).collect(),
        ));
        groups
    }

    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<MessageRows> {
        if self.datums.payload_columns.has_text_keys || self.datums.payload_columns.key_fields().next().is_none() {
            return vec![self.text_keys.read(messages, indices, only)];
        }
        let SchemaGroups { by_schema, unframed } = group_by_schema(messages, indices, MessagePart::Key { only });
        let mut groups = self.read_groups(by_schema, MessagePart::Key { only });
        groups.push(self.text_keys.read(messages, &unframed, only));
        groups
    }

    fn row_json(&self, value: &[u8]) -> Option<Vec<u8>> {
        let framed = FramedDatum::parse(value)?;
        let schema = self.schema(framed.schema_id).ok()?;
        let record = schema.record(schema.split_branch(framed.datum).ok()?.branch).ok()?;
        Some(record.names_as_json().to_string().into_bytes())
    }
}
