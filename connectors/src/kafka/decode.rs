//! Turns messages into rows. Every message gives one row or one complaint.
//!
//! A row's columns come from the message's value, except the few that tell of the message itself. A tombstone has no
//! value: its key columns come from the message's key, and the others are null.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::interleave;
use weir_exec::Result;
use weir_exec::column::Builder;
use weir_planner::text::TIME_RANGE;
use weir_planner::{Field, Options, Type};

use super::key::{self, Object};
use super::messages::{Message, Messages};
use crate::Checked;
use crate::format::{Decoded, MessageDecoder};

/// The two places that a row's value columns can come from, as `interleave` numbers them.
const VALUES: usize = 0;
const TOMBSTONES: usize = 1;

#[derive(Clone, Copy, PartialEq)]
enum Fact {
    Key,
    Timestamp,
    Partition,
    Offset,
}

impl Fact {
    fn of(field: &Field, options: &Options) -> Checked<Option<Fact>> {
        let (fact, ty) = match field.name.as_str() {
            "_key" if !field.ty.is_nested() => return Ok(Some(Fact::Key)),
            "_key" => (Fact::Key, Type::String),
            "_timestamp" => (Fact::Timestamp, Type::Timestamp),
            "_partition" => (Fact::Partition, Type::Int),
            "_offset" => (Fact::Offset, Type::Int),
            _ => return Ok(None),
        };
        if field.ty != ty {
            let message = format!("`{}` comes from Kafka, and cannot be of type {}", field.name, field.ty);
            return Err(options.span.error(message, format!("declare it as `{}: {ty}`", field.name)));
        }
        Ok(Some(fact))
    }
}

struct Declared {
    field: Field,
    /// Its place among the source's columns.
    place: usize,
    used: bool,
    in_key: bool,
}

impl Declared {
    fn builder(&self, capacity: usize) -> Builder {
        Builder::new(if self.used { &self.field.ty } else { &Type::Null }, capacity)
    }
}

pub struct Decoder {
    values: MessageDecoder,
    value_columns: Vec<Declared>,
    facts: Vec<(Fact, Declared)>,
    /// How many columns the table's key has; None for a log.
    key_width: Option<usize>,
}

impl Decoder {
    pub fn new(options: &Options, fields: &[Field], used: &[bool], tombstones: bool) -> Checked<Decoder> {
        let key = options.read("key", |key| key.list().iter().map(|name| name.word()).collect::<Checked<Vec<_>>>())?;
        let key = key.unwrap_or_default();
        let (mut value_columns, mut facts) = (Vec::new(), Vec::new());
        for (place, (field, used)) in fields.iter().zip(used).enumerate() {
            let declared =
                Declared { field: field.clone(), place, used: *used, in_key: key.contains(&field.name.as_str()) };
            match Fact::of(field, options)? {
                Some(fact) => facts.push((fact, declared)),
                None => value_columns.push(declared),
            }
        }
        let (fields, used): (Vec<Field>, Vec<bool>) =
            value_columns.iter().map(|column| (column.field.clone(), column.used)).unzip();
        let values = MessageDecoder::new(options, &fields, &used)?;
        Ok(Decoder { values, value_columns, facts, key_width: tombstones.then_some(key.len()) })
    }

    /// Whether it looks at the keys of other messages than tombstones.
    pub fn reads_keys(&self) -> bool {
        self.facts.iter().any(|(fact, column)| *fact == Fact::Key && column.used)
    }

    pub fn decode(&self, messages: &Messages) -> Result<Decoded> {
        let count = messages.count();
        let valued: Vec<u32> = (0..count).filter(|index| messages.get(*index).value.is_some()).collect();
        let values = self.values.decode(valued.iter().map(|index| messages.get(*index).value.unwrap_or_default()));
        if self.facts.is_empty() && self.key_width.is_none() && valued.len() == count as usize {
            return Ok(values);
        }

        let mut malformed: Vec<_> = values.malformed.into_iter().map(|(at, why)| (valued[at as usize], why)).collect();
        let mut value_rows = values.locators.iter().map(|at| valued[*at as usize]).enumerate().peekable();
        let mut facts: Vec<Builder> = self.facts.iter().map(|(_, column)| column.builder(count as usize)).collect();
        let mut tombstones: Vec<Builder> = self.value_columns.iter().map(|column| column.builder(0)).collect();
        let (mut picks, mut locators, mut deletes) = (Vec::new(), Vec::new(), 0);
        for index in 0..count {
            let message = messages.get(index);
            let (pick, read) = match value_rows.next_if(|(_, at)| *at == index) {
                Some((row, _)) => ((VALUES, row), Ok(())),
                None if message.value.is_none() => {
                    ((TOMBSTONES, deletes), self.push_tombstone(message, &mut tombstones))
                }
                None => continue,
            };
            match read.and_then(|()| self.push_facts(message, messages.partition, &mut facts)) {
                Ok(()) => {
                    deletes += usize::from(pick.0 == TOMBSTONES);
                    picks.push(pick);
                    locators.push(index);
                }
                Err(why) => {
                    facts.iter_mut().for_each(|builder| builder.truncate(picks.len()));
                    tombstones.iter_mut().for_each(|builder| builder.truncate(deletes));
                    malformed.push((index, why));
                }
            }
        }
        malformed.sort_by_key(|(locator, _)| *locator);

        let only_values = deletes == 0 && picks.len() == values.locators.len();
        let mut placed: Vec<(usize, ArrayRef)> = Vec::new();
        for ((column, read), deleted) in self.value_columns.iter().zip(values.columns).zip(tombstones) {
            let array =
                if only_values { read } else { interleave(&[read.as_ref(), deleted.finish().as_ref()], &picks)? };
            placed.push((column.place, array));
        }
        placed.extend(self.facts.iter().zip(facts).map(|((_, column), built)| (column.place, built.finish())));
        placed.sort_by_key(|(place, _)| *place);
        let mut columns: Vec<ArrayRef> = placed.into_iter().map(|(_, array)| array).collect();
        if self.key_width.is_some() {
            let deleted: Vec<bool> = picks.iter().map(|(from, _)| *from == TOMBSTONES).collect();
            columns.push(Arc::new(BooleanArray::from(deleted)));
        }
        Ok(Decoded { columns, locators, malformed })
    }

    fn push_facts(
        &self,
        message: Message,
        partition: u32,
        builders: &mut [Builder],
    ) -> std::result::Result<(), String> {
        for ((fact, column), into) in self.facts.iter().zip(builders) {
            match fact {
                _ if !column.used => into.push_null(),
                Fact::Partition => into.push_int(partition.into()),
                Fact::Offset => into.push_int(message.offset),
                Fact::Key => match message.key {
                    Some(text) => key::push_text(text, &column.field, into)?,
                    None => key::push_null(&column.field, into)?,
                },
                Fact::Timestamp => match message.timestamp.map(|millis| millis.saturating_mul(1000)) {
                    Some(micros) if TIME_RANGE.contains(&micros) => into.push_int(micros),
                    Some(_) => return Err("`_timestamp` lies outside the years 0000 to 9999".into()),
                    None => key::push_null(&column.field, into)?,
                },
            }
        }
        Ok(())
    }

    fn push_tombstone(&self, message: Message, builders: &mut [Builder]) -> std::result::Result<(), String> {
        let width = self.key_width.ok_or("the message is a tombstone, which only a source with `key: […]` can read")?;
        let bytes = message.key.ok_or("the message has neither a key nor a value")?;
        let unreadable = |why: String| format!("the tombstone's key cannot be read: {why}");
        let is_object = width > 1 && self.value_columns.iter().any(|column| column.in_key);
        let object = is_object.then(|| Object::new(bytes)).transpose().map_err(unreadable)?;
        for (column, into) in self.value_columns.iter().zip(builders) {
            match &object {
                _ if !(column.in_key && column.used) => into.push_null(),
                Some(object) => object.push(&column.field, into).map_err(unreadable)?,
                None => key::read_plain(bytes, &column.field, into).map_err(unreadable)?,
            }
        }
        Ok(())
    }
}
