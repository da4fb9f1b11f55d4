//! JSON as Kafka Connect writes it, for Debezium and for any other connector.
//!
//! A key or a value may stand in an envelope, `{"schema": …, "payload": …}`, whose schema names the logical type of
//! each value. The payload is [spelt again](values) as plain JSON, so that it obeys the same rules as any other JSON.

mod times;
mod values;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_planner::Field;
use weir_values::excerpt;

use crate::format::{Outcome, find_name};
pub use values::{DecimalStrings, Spelling};

/// In bytes. Once read, a schema can take many times the room of its text.
const LARGEST_SCHEMA: usize = 8 << 20;
const SCHEMA: &[u8] = br#""schema""#;
const PAYLOAD: &[u8] = br#""payload""#;

/// The members of a JSON object.
pub type Members<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope<'a> {
    #[serde(borrow)]
    pub schema: &'a RawValue,
    #[serde(borrow)]
    pub payload: &'a RawValue,
}

impl<'a> Envelope<'a> {
    /// A test that is cheap enough for every message. It never fails for an envelope.
    #[inline]
    pub fn is_possible(json: &[u8]) -> bool {
        let first = first_member(json);
        match first.strip_prefix(SCHEMA) {
            Some(rest) => {
                let schema = rest.trim_ascii_start().strip_prefix(b":").unwrap_or_default().trim_ascii_start();
                matches!(schema, [b'{' | b'n', ..])
            }
            None => first.starts_with(PAYLOAD) && memchr::memmem::find(first, SCHEMA).is_some(),
        }
    }

    /// None unless `json` has exactly the two members, and its schema is an object or null.
    /// Fails if it has no other member up to where it stops being JSON: read as a row, it could give only nulls.
    pub fn read(json: &'a [u8]) -> Outcome<Option<Envelope<'a>>> {
        if !Envelope::is_possible(json) {
            return Ok(None);
        }
        match serde_json::from_slice::<Envelope>(json) {
            Ok(envelope) => Ok(envelope.schema.get().starts_with(['{', 'n']).then_some(envelope)),
            Err(error) if error.is_data() => Ok(None),
            Err(error) => Err(format!("the envelope is not JSON: {error}")),
        }
    }

    /// Whether `json` is an envelope whose payload is null, which Kafka Connect may write in the place of a tombstone.
    #[inline]
    pub fn is_empty(json: &[u8]) -> bool {
        // Only a message that ends with a null, or starts with its payload, is worth parsing for this.
        let ends_with_null =
            json.trim_ascii_end().strip_suffix(b"}").is_some_and(|rest| rest.trim_ascii_end().ends_with(b"null"));
        (ends_with_null || first_member(json).starts_with(PAYLOAD))
            && matches!(Envelope::read(json), Ok(Some(envelope)) if envelope.payload.get() == "null")
    }
}

/// The text of an object from its first member's name on. It is empty for anything else.
#[inline]
fn first_member(json: &[u8]) -> &[u8] {
    json.trim_ascii_start().strip_prefix(b"{").unwrap_or_default().trim_ascii_start()
}

/// What a Kafka Connect schema says of one value.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    field: Option<String>,
    /// The name of its logical type.
    name: Option<String>,
    parameters: Option<BTreeMap<String, String>>,
    fields: Vec<Node>,
    items: Option<Box<Node>>,
}

impl Node {
    pub fn member(&self, name: &str) -> Option<&Node> {
        self.fields.iter().find(|node| node.field.as_deref() == Some(name))
    }

    fn scale(&self) -> Outcome<i32> {
        let scale = self.parameters.as_ref().and_then(|parameters| parameters.get("scale")?.parse().ok());
        scale.ok_or_else(|| "its schema gives the decimal no scale".into())
    }
}

/// Every message repeats its schema, so the latest is kept with its text.
#[derive(Default)]
pub struct LatestSchema<'a> {
    text: &'a str,
    node: Option<Node>,
}

impl<'a> LatestSchema<'a> {
    pub fn read(&mut self, schema: Option<&'a RawValue>) -> Outcome<Option<&Node>> {
        let text = schema.map_or("null", RawValue::get);
        if text.len() > LARGEST_SCHEMA {
            return Err(format!("the envelope's schema is larger than {}MiB", LARGEST_SCHEMA >> 20));
        }
        if text != self.text {
            *self = LatestSchema { text, node: parse(text.as_bytes(), "a Kafka Connect schema")? };
        }
        Ok(self.node.as_ref())
    }
}

/// The member that a field is read from, with its own name.
pub fn member<'m, 'a>(members: &'m Members<'a>, field: &Field) -> Option<(&'m str, &'a RawValue)> {
    let loosely = || members.iter().nth(find_name(&field.name, members.keys().map(String::as_str))?);
    members.get_key_value(&field.name).or_else(loosely).map(|(name, value)| (name.as_str(), *value))
}

/// `wanted` names what `json` should be, for the error.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], wanted: &str) -> Outcome<T> {
    serde_json::from_slice(json).map_err(|error| {
        let cause = if error.is_data() { String::new() } else { format!(": {error}") };
        format!("{} is not {wanted} in JSON{cause}", excerpt(&String::from_utf8_lossy(json)))
    })
}
