//! Reads each message with the schema that it was written with, and finds the declared columns in it by name.
//!
//! `arrow-avro` fails a whole batch for one bad datum, and may notice only at the end. So a batch that fails is read
//! again in halves, until the bad messages stand alone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, new_null_array};
use arrow::compute::filter;
use weir_exec::{Host, Result, catch_panic};

use super::plain::plain;
use super::registry::{Found, Registry};
use super::schema::{Record, WriterSchema};
use super::{Outcome, unframe};
use crate::format::connect::Spelling;
use crate::format::message::{KeyReader, MessageBatch, Reader, Run, Wanted, key};
use crate::format::{Decoded, Schema, conform_column};
use crate::net::http::Endpoint;

const NOT_FRAMED: &str = "the message is not Avro from a schema registry, which starts with a zero byte and an id";

/// A message's index, and the datum in its value or key.
type Datum<'a> = (u32, &'a [u8]);

/// What of a message is read.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// Every key column, or only the one at this place.
    Key(Option<usize>),
    Value,
}

pub struct AvroReader {
    /// None in tests, which give it its schemas.
    registry: Option<Registry>,
    wanted: Wanted,
    values: Schema,
    keys: Schema,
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
        let schema = |used: &[bool]| Schema { fields: wanted.fields.clone(), used: used.to_vec(), inferred: false };
        AvroReader {
            registry: None,
            wanted: wanted.clone(),
            values: schema(&wanted.used),
            keys: schema(&wanted.in_key),
            text_keys: KeyReader::new(wanted, Spelling::CONNECT),
            known: HashMap::new(),
        }
    }

    pub(super) fn learn(&mut self, id: u32, found: Outcome<Found>) {
        self.known.insert(id, found.and_then(|found| WriterSchema::new(&found, &self.wanted.fields)));
    }

    fn schema(&self, id: u32) -> Outcome<&WriterSchema> {
        match self.known.get(&id) {
            Some(Ok(schema)) => Ok(schema),
            Some(Err(why)) => Err(format!("schema {id} cannot be used: {why}")),
            None => Err(format!("schema {id} was not looked up")),
        }
    }

    /// `groups` has the data of each schema id.
    fn read_groups(&self, groups: BTreeMap<u32, Vec<Datum>>, part: Part) -> Vec<Run> {
        let mut runs = Vec::new();
        for (id, data) in groups {
            match self.schema(id) {
                Ok(WriterSchema::Single(record)) => self.read_apart(id, record, &data, part, &mut runs),
                Ok(union) => self.read_branches(id, union, data, part, &mut runs),
                Err(why) => runs.push(refusal(&data, &why)),
            }
        }
        runs
    }

    fn read_branches(&self, id: u32, union: &WriterSchema, data: Vec<Datum>, part: Part, runs: &mut Vec<Run>) {
        let mut branches: BTreeMap<usize, Vec<Datum>> = BTreeMap::new();
        for (index, datum) in data {
            match union.split(datum) {
                Ok((branch, rest)) => branches.entry(branch).or_default().push((index, rest)),
                Err(why) => runs.push(Run::refused(vec![(index, misfit(id, &why))])),
            }
        }
        for (branch, data) in branches {
            match union.record(branch) {
                Ok(record) => self.read_apart(id, record, &data, part, runs),
                Err(why) => runs.push(refusal(&data, &format!("the datum of schema {id} gives no row: {why}"))),
            }
        }
    }

    fn read_apart(&self, id: u32, record: &Record, data: &[Datum], part: Part, runs: &mut Vec<Run>) {
        let read = catch_panic(|| self.read_together(id, record, data, part));
        match read.unwrap_or_else(|panic| Err(misfit(id, &panic))) {
            Ok(rows) => runs.push(Run::new(rows)),
            Err(why) if data.len() == 1 => runs.push(refusal(data, &why)),
            Err(_) => {
                data.chunks(data.len().div_ceil(2)).for_each(|half| self.read_apart(id, record, half, part, runs))
            }
        }
    }

    fn read_together(&self, id: u32, record: &Record, data: &[Datum], part: Part) -> Outcome<Decoded> {
        let batch = record.decode(data.iter().map(|(_, datum)| *datum)).map_err(|why| misfit(id, &why))?;
        let (schema, used) = match part {
            Part::Key(only) => (&self.keys, self.wanted.read_from_key(only)),
            Part::Value => (&self.values, self.values.used.clone()),
        };
        let is_key = part != Part::Value;
        let is_whole_key = is_key && record.is_bare && self.wanted.key_width == Some(1);
        let (mut columns, mut misfits) = (Vec::<ArrayRef>::new(), BTreeMap::new());
        for (field, used) in schema.fields.iter().zip(used) {
            if !used {
                columns.push(Arc::new(NullArray::new(data.len())));
                continue;
            }
            let place = if is_whole_key { Some(0) } else { record.place_of(&field.name) };
            let stored = match place {
                Some(place) => plain(batch.column(place), batch.schema_ref().field(place), Some(field)),
                // Taken for null, it would name some other row.
                None if is_key => return Err(key::lacks(field)),
                None => Ok(new_null_array(&field.ty.arrow(), data.len())),
            };
            let conformed = stored.and_then(|stored| conform_column(&stored, field, schema));
            let conformed = conformed.map_err(|error| schema.blame(&field.name, &error.to_string()))?;
            for (row, why) in conformed.misfits {
                misfits.entry(row as usize).or_insert(why);
            }
            columns.push(conformed.column);
        }
        let rows = data.iter().enumerate().filter(|(row, _)| !misfits.contains_key(row));
        let locators = rows.map(|(_, (index, _))| *index).collect();
        if !misfits.is_empty() {
            let fits: BooleanArray = (0..data.len()).map(|row| Some(!misfits.contains_key(&row))).collect();
            for column in &mut columns {
                *column = filter(column.as_ref(), &fits).map_err(|error| error.to_string())?;
            }
        }
        let malformed = misfits.into_iter().map(|(row, why)| (data[row].0, why)).collect();
        Ok(Decoded { columns, locators, malformed })
    }
}

fn misfit(id: u32, why: &str) -> String {
    format!("the bytes do not fit schema {id}: {why}")
}

fn refusal(data: &[Datum], why: &str) -> Run {
    Run::refused(data.iter().map(|(index, _)| (*index, why.to_string())).collect())
}

/// The data of each schema id, and the indices of the messages whose `part` is not framed.
fn by_schema<'a>(messages: &'a MessageBatch, indices: &[u32], part: Part) -> (BTreeMap<u32, Vec<Datum<'a>>>, Vec<u32>) {
    let mut groups: BTreeMap<u32, Vec<Datum>> = BTreeMap::new();
    let mut unframed = Vec::new();
    for index in indices {
        let message = messages.get(*index);
        let bytes = if part == Part::Value { message.value } else { message.key };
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
        let (groups, unframed) = by_schema(messages, indices, Part::Value);
        let mut runs = self.read_groups(groups, Part::Value);
        runs.push(Run::refused(unframed.into_iter().map(|index| (index, NOT_FRAMED.to_string())).collect()));
        runs
    }

    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<Run> {
        if self.wanted.has_text_keys || self.wanted.key_fields().next().is_none() {
            return vec![self.text_keys.read(messages, indices, only)];
        }
        let (groups, unframed) = by_schema(messages, indices, Part::Key(only));
        let mut runs = self.read_groups(groups, Part::Key(only));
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
