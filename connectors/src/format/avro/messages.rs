//! Reads messages in Confluent's framing: a zero byte, the schema's id in a registry as 32 big-endian bits, and then
//! one datum. Each message is read with the schema that it was written with.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use weir_exec::{Host, Result};

use super::datums::{Datum, DatumReader, MessagePart, refusal};
use super::registry::{Found, Registry};
use super::schema::WriterSchema;
use crate::format::Outcome;
use crate::format::connect::Spelling;
use crate::format::message::{KeyReader, MessageBatch, Reader, Run, Wanted};
use crate::net::http::Endpoint;

const NOT_FRAMED: &str = "the message is not Avro from a schema registry, which starts with a zero byte and an id";

pub struct AvroReader {
    /// None in tests, which give it its schemas.
    registry: Option<Registry>,
    datums: DatumReader,
    text_keys: KeyReader,
    /// By id: the schema, or why there is none.
    known: HashMap<u32, Outcome<WriterSchema>>,
}

impl AvroReader {
    pub fn open(registry: Endpoint, wanted: &Wanted, host: &Arc<dyn Host>) -> Result<AvroReader> {
        Ok(AvroReader { registry: Some(Registry::connect(registry, host)?), ..AvroReader::offline(wanted) })
    }

    /// One that reads only with the schemas that it is told to [learn](AvroReader::learn).
    pub(super) fn offline(wanted: &Wanted) -> AvroReader {
        AvroReader {
            registry: None,
            datums: DatumReader::new(wanted),
            text_keys: KeyReader::new(wanted, Spelling::CONNECT),
            known: HashMap::new(),
        }
    }

    pub(super) fn learn(&mut self, id: u32, found: Outcome<Found>) {
        self.known.insert(id, found.and_then(|found| WriterSchema::new(&found, &self.datums.wanted.fields)));
    }

    fn schema(&self, id: u32) -> Outcome<&WriterSchema> {
        match self.known.get(&id) {
            Some(Ok(schema)) => Ok(schema),
            Some(Err(why)) => Err(format!("schema {id} cannot be used: {why}")),
            None => Err(format!("schema {id} was not looked up")),
        }
    }

    /// `groups` has the data of each schema id.
    fn read_groups(&self, groups: BTreeMap<u32, Vec<Datum>>, part: MessagePart) -> Vec<Run> {
        let mut runs = Vec::new();
        for (id, data) in groups {
            match self.schema(id) {
                Ok(schema) => self.datums.read(&format!("schema {id}"), schema, data, part, &mut runs),
                Err(why) => runs.push(refusal(&data, &why)),
            }
        }
        runs
    }
}

/// A message's schema id, and its datum.
fn unframe(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = bytes.strip_prefix(&[0])?.split_first_chunk::<4>()?;
    Some((u32::try_from(i32::from_be_bytes(*id)).ok()?, datum))
}

/// The data of each schema id, and the indices of the messages whose `part` is not framed.
fn by_schema<'a>(
    messages: &'a MessageBatch,
    indices: &[u32],
    part: MessagePart,
) -> (BTreeMap<u32, Vec<Datum<'a>>>, Vec<u32>) {
    let mut groups: BTreeMap<u32, Vec<Datum>> = BTreeMap::new();
    let mut unframed = Vec::new();
    for index in indices {
        let message = messages.get(*index);
        let bytes = if part == MessagePart::Value { message.value } else { message.key };
        match bytes.and_then(unframe) {
            Some((id, datum)) => groups.entry(id).or_default().push((*index, datum)),
            None => unframed.push(*index),
        }
    }
    (groups, unframed)
}

impl Reader for AvroReader {
    fn prepare(&mut self, parts: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        // A schema never changes, but one that was missing may have come since.
        self.known.retain(|_, schema| schema.is_ok());
        let mut latest = None;
        for (id, _) in parts.filter_map(unframe) {
            if latest.replace(id) != Some(id)
                && !self.known.contains_key(&id)
                && let Some(registry) = &self.registry
            {
                let found = registry.schema(id)?;
                self.learn(id, found);
            }
        }
        Ok(())
    }

    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<Run> {
        let (groups, unframed) = by_schema(messages, indices, MessagePart::Value);
        let mut runs = self.read_groups(groups, MessagePart::Value);
        runs.push(Run::refused(unframed.into_iter().map(|index| (index, NOT_FRAMED.to_string())).collect()));
        runs
    }

    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<Run> {
        if self.datums.wanted.has_text_keys || self.datums.wanted.key_fields().next().is_none() {
            return vec![self.text_keys.read(messages, indices, only)];
        }
        let (groups, unframed) = by_schema(messages, indices, MessagePart::Key(only));
        let mut runs = self.read_groups(groups, MessagePart::Key(only));
        runs.push(self.text_keys.read(messages, &unframed, only));
        runs
    }

    fn outline(&self, value: &[u8]) -> Option<Vec<u8>> {
        let (id, datum) = unframe(value)?;
        let schema = self.schema(id).ok()?;
        let (branch, _) = schema.split(datum).ok()?;
        Some(schema.record(branch).ok()?.outline().to_string().into_bytes())
    }
}
