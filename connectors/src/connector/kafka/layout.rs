//! Where each of a source's columns comes from: a message's row, or the facts about the message itself.

use weir_exec::column::Builder;
use weir_planner::{Field, Options, Source, Type};
use weir_values::TIME_RANGE;

use super::messages::Message;
use crate::descriptor::Checked;
use crate::format::Outcome;
use crate::format::message::{Wanted, key};

/// A column that tells of the message itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Fact {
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

    /// Pushes this fact of `message` for a column that is declared as `field`.
    pub fn push(self, message: Message, partition: u32, field: &Field, into: &mut Builder) -> Outcome<()> {
        match self {
            Fact::Partition => into.push_int(partition.into()),
            Fact::Offset => into.push_int(message.offset),
            Fact::Key => match message.key {
                Some(text) => key::push_text(text, field, into)?,
                None => key::push_null(field, into)?,
            },
            Fact::Timestamp => match message.timestamp.map(|millis| millis.saturating_mul(1000)) {
                Some(micros) if TIME_RANGE.contains(&micros) => into.push_int(micros),
                Some(_) => return Err("`_timestamp` lies outside the years 0000 to 9999".into()),
                None => key::push_null(field, into)?,
            },
        }
        Ok(())
    }
}

pub struct Declared {
    pub field: Field,
    /// Its place among the source's columns.
    pub place: usize,
    pub used: bool,
}

impl Declared {
    pub fn ty(&self) -> &Type {
        if self.used { &self.field.ty } else { &Type::Null }
    }
}

pub struct Layout {
    pub wanted: Wanted,
    /// One for each of the wanted fields.
    pub values: Vec<Declared>,
    pub facts: Vec<(Fact, Declared)>,
}

/// What a source's options and schema say of its columns, before it is known which of them the flow uses.
pub struct ColumnOptions {
    /// The names in `key:`.
    key: Vec<String>,
    has_text_keys: bool,
    /// For each declared column, the fact that fills it, if it is not read from the row.
    facts: Vec<Option<Fact>>,
}

impl ColumnOptions {
    pub fn parse(options: &Options, fields: &[Field]) -> Checked<ColumnOptions> {
        let key = key::names(options)?;
        let key_format = options.read("key_format", |value| value.one_of("key format", &[("text", ())]))?;
        let facts = fields.iter().map(|field| Fact::of(field, options)).collect::<Checked<_>>()?;
        Ok(ColumnOptions { key, has_text_keys: key_format.is_some(), facts })
    }

    pub fn layout(&self, source: &Source) -> Layout {
        let mut wanted = Wanted {
            key_width: source.tombstones.then_some(self.key.len()),
            has_text_keys: self.has_text_keys,
            ..Wanted::default()
        };
        let mut values = Vec::new();
        let mut facts = Vec::new();
        for (place, (field, used)) in source.fields.iter().zip(&source.used).enumerate() {
            let declared = Declared { field: field.clone(), place, used: *used };
            if let Some(fact) = self.facts[place] {
                facts.push((fact, declared));
                continue;
            }
            values.push(declared);
            wanted.push(field, *used, self.key.contains(&field.name));
        }
        Layout { wanted, values, facts }
    }
}
