//! Decodes data that share a schema, and finds the declared columns in them by name.
//!
//! `arrow-avro` fails a whole batch for one bad datum, and may notice only at the end. So a batch that fails is read
//! again in halves, until the bad data stand alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, new_null_array};
use arrow::compute::filter;
use weir_exec::catch_panic;

use super::plain::plain;
use super::schema::{Record, WriterSchema};
use crate::format::message::{Run, Wanted, key};
use crate::format::{Decoded, Outcome, Schema, conform_column};

/// The index of a message, or of a row in a file's block, and its datum.
pub type Datum<'a> = (u32, &'a [u8]);

/// What of a message is read.
#[derive(Clone, Copy, PartialEq)]
pub enum MessagePart {
    /// Every key column, or only the one at this index.
    Key(Option<usize>),
    Value,
}

pub struct DatumReader {
    pub wanted: Wanted,
    values: Schema,
    keys: Schema,
}

impl DatumReader {
    pub fn new(wanted: &Wanted) -> DatumReader {
        let schema = |used: &[bool]| Schema { fields: wanted.fields.clone(), used: used.to_vec(), inferred: false };
        DatumReader { wanted: wanted.clone(), values: schema(&wanted.used), keys: schema(&wanted.in_key) }
    }

    /// Adds runs in which each datum is a row or is malformed. `name` is what a reject's message calls the schema.
    pub fn read(&self, name: &str, schema: &WriterSchema, data: Vec<Datum>, part: MessagePart, runs: &mut Vec<Run>) {
        match schema {
            WriterSchema::Single(record) => self.read_apart(name, record, &data, part, runs),
            union => self.read_branches(name, union, data, part, runs),
        }
    }

    fn read_branches(
        &self,
        name: &str,
        union: &WriterSchema,
        data: Vec<Datum>,
        part: MessagePart,
        runs: &mut Vec<Run>,
    ) {
        let mut branches: BTreeMap<usize, Vec<Datum>> = BTreeMap::new();
        for (index, datum) in data {
            match union.split(datum) {
                Ok((branch, rest)) => branches.entry(branch).or_default().push((index, rest)),
                Err(why) => runs.push(Run::refused(vec![(index, misfit(name, &why))])),
            }
        }
        for (branch, data) in branches {
            match union.record(branch) {
                Ok(record) => self.read_apart(name, record, &data, part, runs),
                Err(why) => runs.push(refusal(&data, &format!("the datum of {name} gives no row: {why}"))),
            }
        }
    }

    fn read_apart(&self, name: &str, record: &Record, data: &[Datum], part: MessagePart, runs: &mut Vec<Run>) {
        let read = catch_panic(|| self.read_together(name, record, data, part));
        match read.unwrap_or_else(|panic| Err(misfit(name, &panic))) {
            Ok(rows) => runs.push(Run::new(rows)),
            Err(why) if data.len() == 1 => runs.push(refusal(data, &why)),
            Err(_) => {
                data.chunks(data.len().div_ceil(2)).for_each(|half| self.read_apart(name, record, half, part, runs))
            }
        }
    }

    fn read_together(&self, name: &str, record: &Record, data: &[Datum], part: MessagePart) -> Outcome<Decoded> {
        let batch = record.decode(data.iter().map(|(_, datum)| *datum)).map_err(|why| misfit(name, &why))?;
        let (schema, used) = match part {
            MessagePart::Key(only) => (&self.keys, self.wanted.read_from_key(only)),
            MessagePart::Value => (&self.values, self.values.used.clone()),
        };
        let is_key = part != MessagePart::Value;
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

fn misfit(name: &str, why: &str) -> String {
    format!("the bytes do not fit {name}: {why}")
}

pub fn refusal(data: &[Datum], why: &str) -> Run {
    Run::refused(data.iter().map(|(index, _)| (*index, why.to_string())).collect())
}
