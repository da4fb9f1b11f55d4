//! Reads messages of JSON, CSV or TSV. A JSON row may stand in Kafka Connect's envelope.

use super::key_reader::KeyReader;
use super::reader::{Reader, Rewritten, Run, Wanted};
use super::{MessageBatch, MessageDecoder};
use crate::format::connect::{Envelope, LatestSchema, Members, Node, Spelling, parse};
use crate::format::{Dialect, Outcome, find_name, quote_non_finite};

const ENVELOPE_NAMES: [&str; 2] = ["schema", "payload"];

/// What an envelope holds.
struct Payload<'a, 's> {
    json: &'a [u8],
    schema: Option<&'s Node>,
}

pub struct TextReader {
    wanted: Wanted,
    values: MessageDecoder,
    keys: KeyReader,
    /// False for CSV, and for a flow that declares only an envelope's own members, and so reads it as it is.
    opens_envelopes: bool,
    /// The declared columns that are called like an envelope's members.
    namesakes: Vec<&'static str>,
}

impl TextReader {
    pub fn new(dialect: Dialect, wanted: &Wanted) -> TextReader {
        let values = MessageDecoder::with_dialect(dialect, &wanted.fields, &wanted.used);
        let is_declared =
            |name: &&str| find_name(name, wanted.fields.iter().map(|field| field.name.as_str())).is_some();
        let namesakes: Vec<&str> = ENVELOPE_NAMES.into_iter().filter(is_declared).collect();
        TextReader {
            wanted: wanted.clone(),
            keys: KeyReader::new(wanted, Spelling::CONNECT),
            opens_envelopes: values.is_json() && namesakes.len() < wanted.fields.len(),
            values,
            namesakes,
        }
    }

    /// The payload of the envelope that a row stands in. None if the value is the row itself.
    fn open<'a, 's>(&self, value: &'a [u8], latest: &'s mut LatestSchema<'a>) -> Outcome<Option<Payload<'a, 's>>> {
        if !self.opens_envelopes {
            return Ok(None);
        }
        self.open_standard(value, latest).or_else(|why| {
            // A row may hold `NaN`, though an envelope may not. With that in quotes, it shows which of them this is.
            let is_row =
                |quoted: Vec<u8>| matches!(self.open_standard(&quoted, &mut LatestSchema::default()), Ok(None));
            if quote_non_finite(value).is_some_and(is_row) { Ok(None) } else { Err(why) }
        })
    }

    /// Like [`TextReader::open`], for a value that keeps to JSON's standard.
    fn open_standard<'a, 's>(
        &self,
        value: &'a [u8],
        latest: &'s mut LatestSchema<'a>,
    ) -> Outcome<Option<Payload<'a, 's>>> {
        let Some(envelope) = Envelope::read(value)? else { return Ok(None) };
        let schema = latest.read(Some(envelope.schema));
        // A column called `payload` is the envelope's own member, unless the row inside has one too.
        let is_inside = |name: &&str| matches!(&schema, Ok(Some(node)) if node.member(name).is_some());
        if !self.namesakes.iter().all(is_inside) {
            return Ok(None);
        }
        Ok(Some(Payload { json: envelope.payload.get().as_bytes(), schema: schema? }))
    }

    /// The row in an envelope, as plain JSON. None if the value is the row itself.
    fn unwrapped<'a>(&self, value: &'a [u8], latest: &mut LatestSchema<'a>) -> Outcome<Option<Vec<u8>>> {
        let Some(Payload { json, schema }) = self.open(value, latest)? else { return Ok(None) };
        if schema.is_none() {
            return Ok(Some(json.to_vec()));
        }
        let members: Members = parse(json, "a row").map_err(|why| format!("the envelope's payload: {why}"))?;
        Spelling::CONNECT.row(&members, schema, &self.wanted.fields, &self.wanted.used).map(Some)
    }
}

impl Reader for TextReader {
    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<Run> {
        let value = |index: &u32| messages.get(*index).value.unwrap_or_default();
        let as_they_are = |indices: &[u32]| Run::among(indices, self.values.decode(indices.iter().map(value)));
        if !self.opens_envelopes || !indices.iter().map(value).any(Envelope::is_possible) {
            return vec![as_they_are(indices)];
        }
        let mut latest = LatestSchema::default();
        let mut payloads = Rewritten::default();
        let (mut bare, mut malformed) = (Vec::new(), Vec::new());
        for index in indices {
            match self.unwrapped(value(index), &mut latest) {
                Ok(None) => bare.push(*index),
                Ok(Some(row)) => payloads.push(*index, row),
                Err(why) => malformed.push((*index, why)),
            }
        }
        vec![as_they_are(&bare), payloads.decode(&self.values), Run::refused(malformed)]
    }

    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<Run> {
        vec![self.keys.read(messages, indices, only)]
    }

    fn is_tombstone(&self, value: &[u8]) -> bool {
        let declares_envelope = !self.opens_envelopes && !self.namesakes.is_empty();
        self.values.is_json() && !declares_envelope && Envelope::is_empty(value)
    }

    fn outline(&self, value: &[u8]) -> Option<Vec<u8>> {
        if !self.values.is_json() {
            return None;
        }
        let mut latest = LatestSchema::default();
        let payload = self.open(value, &mut latest).ok()?;
        Some(payload.map_or(value, |payload| payload.json).to_vec())
    }
}
