//! Reads a table's key columns from a message's key, in any of the text encodings that producers use.
//!
//! A key of one string column is the hard case. The key `"a"` is the string `a` to Kafka Connect, but to weir's own
//! sink the quotes belong to the string. Only the table's state can tell which row a tombstone means, so such a row is
//! sent with an [`Inheritance::AmbiguousKey`]. A deleted row leaves no trace, so a second tombstone with that key gets
//! the other reading.

use weir_exec::Inheritance;
use weir_exec::column::Builder;
use weir_planner::{Field, Type};
use weir_values::excerpt;

use super::reader::{MessageRows, PayloadColumns};
use super::{MessageBatch, key};
use crate::format::connect::{ConnectRewriter, ConnectSchemaCache, Envelope, JsonMembers, member, parse};
use crate::format::{DecodeResult, DecodedRows, MalformedRow, find_name};

const TEXT_HINT: &str = "if the keys are plain text, add `key_format: text`";

/// The encoding that a key appears to have.
enum KeyEncoding<'a> {
    /// The bare text of one value.
    Plain,
    Envelope(Envelope<'a>),
    Object(JsonMembers<'a>),
    JsonString,
    /// The text between the braces of `Struct{id=a}`, which is how Connect's `StringConverter` writes a record.
    Struct(&'a str),
    /// The key starts with a zero byte, as a schema registry's framing and Java's binary numbers do.
    Binary,
}

impl<'a> KeyEncoding<'a> {
    fn of(key: &'a [u8]) -> KeyEncoding<'a> {
        let in_struct = || str::from_utf8(key).ok()?.strip_prefix("Struct{")?.strip_suffix('}');
        let object = || serde_json::from_slice(key).ok().map(KeyEncoding::Object);
        let encoding = match key {
            _ if key.trim_ascii_start().starts_with(b"{") => {
                Envelope::read(key).ok().flatten().map(KeyEncoding::Envelope).or_else(object)
            }
            [b'"', ..] => serde_json::from_slice::<String>(key).ok().map(|_| KeyEncoding::JsonString),
            [b'S', ..] => in_struct().map(KeyEncoding::Struct),
            [0, ..] => Some(KeyEncoding::Binary),
            _ => None,
        };
        encoding.unwrap_or(KeyEncoding::Plain)
    }
}

/// Decodes the text keys of one source's messages.
pub(crate) struct KeyReader {
    payload_columns: PayloadColumns,
    rewriter: ConnectRewriter,
}

impl KeyReader {
    pub(crate) fn new(payload_columns: &PayloadColumns, rewriter: ConnectRewriter) -> KeyReader {
        KeyReader { payload_columns: payload_columns.clone(), rewriter }
    }

    /// Reads the key columns, or `only` the field at that index. Every message at `indices` has a key.
    pub(crate) fn read(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> MessageRows {
        let read = self.payload_columns.read_from_key(only);
        let builder =
            |(field, is_read): (&Field, &bool)| Builder::new(if *is_read { &field.ty } else { &Type::Null }, 0);
        let mut builders: Vec<Builder> = self.payload_columns.fields.iter().zip(&read).map(builder).collect();
        let mut schema_cache = ConnectSchemaCache::default();
        let mut locators = Vec::new();
        let mut malformed = Vec::new();
        let mut inheritances = Vec::new();

        for index in indices {
            let bytes = messages.get(*index).key.unwrap_or_default();
            let encoding = self.encoding(bytes);
            let literal = self.literal_reading(bytes, &encoding);
            let mut pushed = self.push(bytes, encoding, &mut schema_cache, &read, &mut builders);

            // An ambiguous key always gives a row, so that the table's state can decide what it means.
            if let Some((field_index, text)) = literal {
                let unreadable = std::mem::replace(&mut pushed, Ok(())).err().map(|why| format!("{why}; {TEXT_HINT}"));
                if unreadable.is_some() {
                    builders[field_index].truncate(locators.len());
                    builders[field_index].push_text(bytes);
                }
                inheritances.push(Inheritance::AmbiguousKey {
                    locator: *index,
                    column: field_index,
                    literal: text.into(),
                    unreadable,
                });
            }
            match pushed {
                Ok(()) => {
                    for unread in builders.iter_mut().filter(|builder| *builder.ty() == Type::Null) {
                        unread.push_null();
                    }
                    locators.push(*index);
                }
                Err(why) => {
                    for builder in &mut builders {
                        builder.truncate(locators.len());
                    }
                    malformed.push(MalformedRow { locator: *index, reason: why });
                }
            }
        }
        MessageRows {
            inheritances,
            ..MessageRows::new(DecodedRows { columns: Builder::finish_all(builders), locators, malformed })
        }
    }

    /// The key column with its index, if the table's key has just that one.
    fn only_column(&self) -> Option<(usize, &Field)> {
        self.payload_columns.key_fields().next().filter(|_| self.payload_columns.key_width == Some(1))
    }

    /// The encoding that `key` is read in, given the table's key columns and `key_format:`.
    fn encoding<'a>(&self, key: &'a [u8]) -> KeyEncoding<'a> {
        let Some((_, only)) = self.only_column() else { return KeyEncoding::of(key) };
        if self.payload_columns.has_text_keys {
            return KeyEncoding::Plain;
        }
        match KeyEncoding::of(key) {
            // A record or a map is written as an object, which is then the column's value and not a row around it.
            KeyEncoding::Object(members)
                if key::is_written_as_json(&only.ty) && !self.is_row_around(&members, only) =>
            {
                KeyEncoding::Plain
            }
            encoding => encoding,
        }
    }

    /// Whether an object is a row that holds the nested key `column`, and not that column's own value.
    fn is_row_around(&self, members: &JsonMembers, column: &Field) -> bool {
        if self.rewriter.is_debezium {
            return true;
        }
        let Some((_, inner)) = member(members, column) else { return false };
        match column.ty.as_map() {
            // A map may have a key with its column's name, but only some maps have an object as a value.
            Some((_, value)) => inner.get().starts_with('{') && !key::is_written_as_json(value),
            None => !column.children.iter().all(|field| member(members, field).is_some()),
        }
    }

    /// The index of the key column and the key's text, if the key looks encoded but its text may itself be the column's
    /// value.
    fn literal_reading<'a>(&self, key: &'a [u8], encoding: &KeyEncoding) -> Option<(usize, &'a str)> {
        if matches!(encoding, KeyEncoding::Plain) || self.rewriter.is_debezium {
            return None;
        }
        let (field_index, _) = self.only_column().filter(|(_, field)| field.ty == Type::String)?;
        Some((field_index, str::from_utf8(key).ok()?))
    }

    /// Pushes a value for each field that is `read`. After an error, the caller must truncate the builders.
    fn push<'a>(
        &self,
        key: &'a [u8],
        encoding: KeyEncoding<'a>,
        schema_cache: &mut ConnectSchemaCache<'a>,
        read: &[bool],
        builders: &mut [Builder],
    ) -> DecodeResult<()> {
        let fields = &self.payload_columns.fields;
        if !read.contains(&true) {
            return Ok(());
        }
        match (encoding, self.only_column()) {
            (KeyEncoding::Binary, _) => Err("it is binary, or Avro from a schema registry, and not text".into()),
            (KeyEncoding::Struct(text), _) => self.push_struct(text, read, builders),
            (KeyEncoding::Object(members), _) if !self.rewriter.is_debezium => {
                self.push_members(&members, read, builders)
            }
            (KeyEncoding::Object(members), _) => {
                self.push_object(&self.rewriter.rewrite_row(&members, None, fields, read)?, read, builders)
            }
            (KeyEncoding::Envelope(Envelope { schema, payload }), only) => {
                let schema = schema_cache.read(Some(schema))?;
                if let Some((field_index, field)) = only.filter(|_| !payload.get().starts_with('{')) {
                    let mut json = Vec::new();
                    self.rewriter.rewrite_value(payload, schema, field, &mut json)?;
                    return key::push_json(&json, field, &mut builders[field_index]);
                }
                let members: JsonMembers = parse(payload.get().as_bytes(), "an object")?;
                self.push_object(&self.rewriter.rewrite_row(&members, schema, fields, read)?, read, builders)
            }
            (KeyEncoding::JsonString, Some((field_index, field))) => {
                key::push_json(key, field, &mut builders[field_index])
            }
            (KeyEncoding::Plain, Some((field_index, field))) => key::read_plain(key, field, &mut builders[field_index]),
            (KeyEncoding::JsonString | KeyEncoding::Plain, None) => self.push_object(key, read, builders),
        }
    }

    fn push_object(&self, json: &[u8], read: &[bool], builders: &mut [Builder]) -> DecodeResult<()> {
        self.push_members(&parse(json, "an object")?, read, builders)
    }

    fn push_members(&self, members: &JsonMembers, read: &[bool], builders: &mut [Builder]) -> DecodeResult<()> {
        for (field_index, field) in self.payload_columns.key_fields().filter(|(field_index, _)| read[*field_index]) {
            key::push_member(members, field, &mut builders[field_index])?;
        }
        Ok(())
    }

    /// Reads a key of the form `Struct{a=1,b=2}`, in which nothing is escaped. It is accepted only if it names key
    /// columns, each once, and nothing else, since any other `,name=` could as well be part of a value.
    fn push_struct(&self, text: &str, read: &[bool], builders: &mut [Builder]) -> DecodeResult<()> {
        let members = struct_members(text);
        let find = |field: &Field| find_name(&field.name, members.iter().map(|member| member.name));
        for (field_index, field) in self.payload_columns.key_fields().filter(|(field_index, _)| read[*field_index]) {
            let found = find(field).ok_or_else(|| key::missing_field_message(field))?;
            key::push_text(members[found].value.as_bytes(), field, &mut builders[field_index])?;
        }
        if members.len() > self.payload_columns.key_fields().filter_map(|(_, field)| find(field)).count() {
            return Err(format!("{} seems to hold more than the key's columns", excerpt(text)));
        }
        Ok(())
    }
}

/// One `name=value` of a key of the form `Struct{…}`.
struct StructMember<'a> {
    name: &'a str,
    value: &'a str,
}

/// Splits `a=1,b=x,y` into names and values. A comma ends a value only if a name and `=` follow it.
fn struct_members(text: &str) -> Vec<StructMember<'_>> {
    let starts_member = |rest: &str| {
        let after_name = rest.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        after_name.len() < rest.len() && after_name.starts_with('=')
    };
    let commas = text.match_indices(',').map(|(at, _)| at).filter(|at| starts_member(&text[at + 1..]));
    let mut members = Vec::new();
    let mut start = 0;
    for end in commas.chain([text.len()]) {
        let (name, value) = text[start..end].split_once('=').unwrap_or_default();
        members.push(StructMember { name, value });
        start = end + 1;
    }
    members
}
