//! Reads messages of JSON, CSV, TSV or plain text. A JSON row may stand in Kafka Connect's envelope.

use super::key_reader::KeyReader;
use super::reader::{MessageReader, MessageRows, PayloadColumns, RewrittenRows};
use super::{MessageBatch, MessageDecoder};
use crate::format::connect::{ConnectRewriter, ConnectSchema, ConnectSchemaCache, Envelope, JsonMembers, parse};
use crate::format::{DecodeResult, Dialect, MalformedRow, find_name, quote_non_finite};

const ENVELOPE_NAMES: [&str; 2] = ["schema", "payload"];

/// What an envelope holds.
struct EnvelopePayload<'a, 's> {
    json: &'a [u8],
    schema: Option<&'s ConnectSchema>,
}

/// The [`MessageReader`] for the text formats.
pub(crate) struct TextReader {
    payload_columns: PayloadColumns,
    values: MessageDecoder,
    keys: KeyReader,
    /// Whether envelopes are unwrapped. They are not for CSV, nor for a flow that declares only `schema` or `payload`,
    /// and so reads the envelope itself.
    opens_envelopes: bool,
    /// Those of `schema` and `payload` that are declared as columns.
    declared_envelope_names: Vec<&'static str>,
}

impl TextReader {
    pub(crate) fn new(dialect: Dialect, payload_columns: &PayloadColumns) -> TextReader {
        let values = MessageDecoder::with_dialect(dialect, &payload_columns.fields, &payload_columns.used);
        let is_declared =
            |name: &&str| find_name(name, payload_columns.fields.iter().map(|field| field.name.as_str())).is_some();
        let declared_envelope_names: Vec<&str> = ENVELOPE_NAMES.into_iter().filter(is_declared).collect();
        TextReader {
            payload_columns: payload_columns.clone(),
            keys: KeyReader::new(payload_columns, ConnectRewriter::CONNECT),
            opens_envelopes: values.is_json() && declared_envelope_names.len() < payload_columns.fields.len(),
            values,
            declared_envelope_names,
        }
    }

    /// The payload of the envelope around a row. Returns None if the value is the row itself.
    fn open_envelope<'a, 's>(
        &self,
        value: &'a [u8],
        schema_cache: &'s mut ConnectSchemaCache<'a>,
    ) -> DecodeResult<Option<EnvelopePayload<'a, 's>>> {
        if !self.opens_envelopes {
            return Ok(None);
        }
        self.open_strict_json(value, schema_cache).or_else(|why| {
            // A row may hold `NaN`, but an envelope may not. Parsing again with it quoted shows which of the two this
            // is.
            let is_row = |quoted: Vec<u8>| {
                matches!(self.open_strict_json(&quoted, &mut ConnectSchemaCache::default()), Ok(None))
            };
            if quote_non_finite(value).is_some_and(is_row) { Ok(None) } else { Err(why) }
        })
    }

    /// Like [`TextReader::open_envelope`], for a value that keeps to JSON's standard.
    fn open_strict_json<'a, 's>(
        &self,
        value: &'a [u8],
        schema_cache: &'s mut ConnectSchemaCache<'a>,
    ) -> DecodeResult<Option<EnvelopePayload<'a, 's>>> {
        let Some(envelope) = Envelope::read(value)? else { return Ok(None) };
        let schema = schema_cache.read(Some(envelope.schema));
        // A column called `payload` is the envelope's own member, unless the row inside has one too.
        let is_inside = |name: &&str| matches!(&schema, Ok(Some(schema)) if schema.member(name).is_some());
        if !self.declared_envelope_names.iter().all(is_inside) {
            return Ok(None);
        }
        Ok(Some(EnvelopePayload { json: envelope.payload.get().as_bytes(), schema: schema? }))
    }

    /// The row inside an envelope, as plain JSON. Returns None if the value is the row itself.
    fn unwrapped<'a>(
        &self,
        value: &'a [u8],
        schema_cache: &mut ConnectSchemaCache<'a>,
    ) -> DecodeResult<Option<Vec<u8>>> {
        let Some(EnvelopePayload { json, schema }) = self.open_envelope(value, schema_cache)? else { return Ok(None) };
        if schema.is_none() {
            return Ok(Some(json.to_vec()));
        }
        let members: JsonMembers = parse(json, "a row").map_err(|why| format!("the envelope's payload: {why}"))?;
        ConnectRewriter::CONNECT
            .rewrite_row(&members, schema, &self.payload_columns.fields, &self.payload_columns.used)
            .map(Some)
    }
}

impl MessageReader for TextReader {
    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<MessageRows> {
        let value = |index: &u32| messages.get(*index).value.unwrap_or_default();
        let decode_bare =
            |indices: &[u32]| MessageRows::from_subset(indices, self.values.decode(indices.iter().map(value)));
        if !self.opens_envelopes || !indices.iter().map(value).any(Envelope::is_possible) {
            return vec![decode_bare(indices)];
        }
        let mut schema_cache = ConnectSchemaCache::default();
        let mut payloads = RewrittenRows::default();
        let mut bare = Vec::new();
        let mut malformed = Vec::new();
        for index in indices {
            match self.unwrapped(value(index), &mut schema_cache) {
                Ok(None) => bare.push(*index),
                Ok(Some(row)) => payloads.push(*index, row),
                Err(why) => malformed.push(MalformedRow { locator: *index, reason: why }),
            }
        }
        vec![decode_bare(&bare), payloads.decode(&self.values), MessageRows::all_malformed(malformed)]
    }

    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<MessageRows> {
        vec![self.keys.read(messages, indices, only)]
    }

    fn is_tombstone(&self, value: &[u8]) -> bool {
        let declares_envelope = !self.opens_envelopes && !self.declared_envelope_names.is_empty();
        self.values.is_json() && !declares_envelope && Envelope::has_null_payload(value)
    }

    fn row_json(&self, value: &[u8]) -> Option<Vec<u8>> {
        if !self.values.is_json() {
            return None;
        }
        let mut schema_cache = ConnectSchemaCache::default();
        let payload = self.open_envelope(value, &mut schema_cache).ok()?;
        Some(payload.map_or(value, |payload| payload.json).to_vec())
    }
}
