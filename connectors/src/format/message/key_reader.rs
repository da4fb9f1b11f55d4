//! Reads a table's key columns from a message's key, in any of the ways in which producers spell them as text.
//!
//! One string column is the hard case. The key `"a"` is the string `a` to Kafka Connect, but to weir's own sink the
//! quotes belong to the string. Only the table knows which row a tombstone means, so such a row is sent with an
//! [`Inheritance::AmbiguousKey`]. A deleted row leaves no trace, so a second tombstone with that key gets the other
//! reading.

use weir_exec::Inheritance;
use weir_exec::column::Builder;
use weir_planner::{Field, Type};
use weir_values::excerpt;

use super::reader::{Run, Wanted};
use super::{MessageBatch, key};
use crate::format::connect::{Envelope, LatestSchema, Members, Spelling, member, parse};
use crate::format::{Decoded, Outcome, find_name};

const TEXT_HINT: &str = "if the keys are plain text, add `key_format: text`";

/// How a key looks.
enum Form<'a> {
    Plain,
    Envelope(Envelope<'a>),
    Object(Members<'a>),
    JsonString,
    /// What stands between the braces of `Struct{id=a}`, which is how Connect's `StringConverter` writes a record.
    Struct(&'a str),
    /// It starts with a zero byte, as a schema registry's framing and Java's binary numbers do.
    Binary,
}

impl<'a> Form<'a> {
    fn of(key: &'a [u8]) -> Form<'a> {
        let in_struct = || str::from_utf8(key).ok()?.strip_prefix("Struct{")?.strip_suffix('}');
        let object = || serde_json::from_slice(key).ok().map(Form::Object);
        let form = match key {
            _ if key.trim_ascii_start().starts_with(b"{") => {
                Envelope::read(key).ok().flatten().map(Form::Envelope).or_else(object)
            }
            [b'"', ..] => serde_json::from_slice::<String>(key).ok().map(|_| Form::JsonString),
            [b'S', ..] => in_struct().map(Form::Struct),
            [0, ..] => Some(Form::Binary),
            _ => None,
        };
        form.unwrap_or(Form::Plain)
    }
}

pub struct KeyReader {
    wanted: Wanted,
    spelling: Spelling,
}

impl KeyReader {
    pub fn new(wanted: &Wanted, spelling: Spelling) -> KeyReader {
        KeyReader { wanted: wanted.clone(), spelling }
    }

    /// Reads the key columns, or `only` the one at that place. The messages at `indices` all have keys.
    pub fn read(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Run {
        let read = self.wanted.read_from_key(only);
        let builder =
            |(field, is_read): (&Field, &bool)| Builder::new(if *is_read { &field.ty } else { &Type::Null }, 0);
        let mut builders: Vec<Builder> = self.wanted.fields.iter().zip(&read).map(builder).collect();
        let mut latest = LatestSchema::default();
        let (mut locators, mut malformed, mut inheritances) = (Vec::new(), Vec::new(), Vec::new());
        for index in indices {
            let bytes = messages.get(*index).key.unwrap_or_default();
            let form = self.form(bytes);
            let literal = self.literal_reading(bytes, &form);
            let mut pushed = self.push(bytes, form, &mut latest, &read, &mut builders);
            if let Some((place, text)) = literal {
                let unreadable = std::mem::replace(&mut pushed, Ok(())).err().map(|why| format!("{why}; {TEXT_HINT}"));
                if unreadable.is_some() {
                    builders[place].truncate(locators.len());
                    builders[place].push_text(bytes);
                }
                inheritances.push(Inheritance::AmbiguousKey {
                    locator: *index,
                    column: place,
                    literal: text.into(),
                    unreadable,
                });
            }
            match pushed {
                Ok(()) => {
                    builders.iter_mut().filter(|builder| *builder.ty() == Type::Null).for_each(Builder::push_null);
                    locators.push(*index);
                }
                Err(why) => {
                    builders.iter_mut().for_each(|builder| builder.truncate(locators.len()));
                    malformed.push((*index, why));
                }
            }
        }
        Run { inheritances, ..Run::new(Decoded { columns: Builder::finish_all(builders), locators, malformed }) }
    }

    /// The key column and its place, if the table's key has no other.
    fn only_column(&self) -> Option<(usize, &Field)> {
        self.wanted.key_fields().next().filter(|_| self.wanted.key_width == Some(1))
    }

    fn form<'a>(&self, key: &'a [u8]) -> Form<'a> {
        let Some((_, only)) = self.only_column() else { return Form::of(key) };
        if self.wanted.has_text_keys {
            return Form::Plain;
        }
        match Form::of(key) {
            // A record is spelt as an object, which is then the column's value and not a row around it.
            Form::Object(members) if only.ty.is_nested() && !self.is_row_around(&members, only) => Form::Plain,
            form => form,
        }
    }

    fn is_row_around(&self, members: &Members, record: &Field) -> bool {
        let has = |field: &Field| member(members, field).is_some();
        self.spelling.is_debezium || (has(record) && !record.children.iter().all(has))
    }

    /// The place of the key column, and the key's text, if that text may itself be the column's value.
    fn literal_reading<'a>(&self, key: &'a [u8], form: &Form) -> Option<(usize, &'a str)> {
        if matches!(form, Form::Plain) || self.spelling.is_debezium {
            return None;
        }
        let (place, _) = self.only_column().filter(|(_, field)| field.ty == Type::String)?;
        Some((place, str::from_utf8(key).ok()?))
    }

    /// Pushes a value for each column that is `read`, unless it fails.
    fn push<'a>(
        &self,
        key: &'a [u8],
        form: Form<'a>,
        latest: &mut LatestSchema<'a>,
        read: &[bool],
        into: &mut [Builder],
    ) -> Outcome<()> {
        let fields = &self.wanted.fields;
        if !read.contains(&true) {
            return Ok(());
        }
        match (form, self.only_column()) {
            (Form::Binary, _) => Err("it is binary, or Avro from a schema registry, and not text".into()),
            (Form::Struct(text), _) => self.push_struct(text, read, into),
            (Form::Object(members), _) if !self.spelling.is_debezium => self.push_members(&members, read, into),
            (Form::Object(members), _) => {
                self.push_object(&self.spelling.row(&members, None, fields, read)?, read, into)
            }
            (Form::Envelope(Envelope { schema, payload }), only) => {
                let node = latest.read(Some(schema))?;
                if let Some((place, field)) = only.filter(|_| !payload.get().starts_with('{')) {
                    let mut json = Vec::new();
                    self.spelling.value(payload, node, field, &mut json)?;
                    return key::push_json(&json, field, &mut into[place]);
                }
                let members: Members = parse(payload.get().as_bytes(), "an object")?;
                self.push_object(&self.spelling.row(&members, node, fields, read)?, read, into)
            }
            (Form::JsonString, Some((place, field))) => key::push_json(key, field, &mut into[place]),
            (Form::Plain, Some((place, field))) => key::read_plain(key, field, &mut into[place]),
            (Form::JsonString | Form::Plain, None) => self.push_object(key, read, into),
        }
    }

    fn push_object(&self, json: &[u8], read: &[bool], into: &mut [Builder]) -> Outcome<()> {
        self.push_members(&parse(json, "an object")?, read, into)
    }

    fn push_members(&self, members: &Members, read: &[bool], into: &mut [Builder]) -> Outcome<()> {
        let mut fields = self.wanted.key_fields().filter(|(place, _)| read[*place]);
        fields.try_for_each(|(place, field)| key::push_member(members, field, &mut into[place]))
    }

    /// Nothing in such a key is escaped. It is read only if it names key columns, each once, and nothing else, since
    /// any other `,name=` could as well be part of a value.
    fn push_struct(&self, text: &str, read: &[bool], into: &mut [Builder]) -> Outcome<()> {
        let members = struct_members(text);
        let find = |field: &Field| find_name(&field.name, members.iter().map(|(name, _)| *name));
        for (place, field) in self.wanted.key_fields().filter(|(place, _)| read[*place]) {
            let found = find(field).ok_or_else(|| key::lacks(field))?;
            key::push_text(members[found].1.as_bytes(), field, &mut into[place])?;
        }
        if members.len() > self.wanted.key_fields().filter_map(|(_, field)| find(field)).count() {
            return Err(format!("{} seems to hold more than the key's columns", excerpt(text)));
        }
        Ok(())
    }
}

/// Splits `a=1,b=x,y` into names and values. A comma ends a value only if a name and `=` follow it.
fn struct_members(text: &str) -> Vec<(&str, &str)> {
    let starts_member = |rest: &str| {
        let after_name = rest.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        after_name.len() < rest.len() && after_name.starts_with('=')
    };
    let commas = text.match_indices(',').map(|(at, _)| at).filter(|at| starts_member(&text[at + 1..]));
    let mut members = Vec::new();
    let mut start = 0;
    for end in commas.chain([text.len()]) {
        members.push(text[start..end].split_once('=').unwrap_or_default());
        start = end + 1;
    }
    members
}
