//! JSON as Kafka Connect writes it, for Debezium and for any other connector.
//!
//! A key or a value may stand in an envelope, `{"schema": …, "payload": …}`, whose schema names the logical type of
//! each value. The payload is [rewritten](values) as plain JSON and then decoded, so it obeys the same rules as any
//! other JSON.

mod times;
mod values;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_planner::Field;
use weir_values::excerpt;

use crate::format::{DecodeResult, find_name};
pub(crate) use values::{ConnectRewriter, DecimalStrings};

/// The longest schema that is parsed. A parsed schema can take many times the memory of its text.
const MAX_SCHEMA_BYTES: usize = 8 << 20;
const SCHEMA: &[u8] = br#""schema""#;
const PAYLOAD: &[u8] = br#""payload""#;

/// The members of a JSON object by name, with their values left unparsed.
pub(crate) type JsonMembers<'a> = BTreeMap<String, &'a RawValue>;

/// Kafka Connect's wrapper around a key or a value. Both parts are left unparsed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Envelope<'a> {
    #[serde(borrow)]
    pub schema: &'a RawValue,
    #[serde(borrow)]
    pub payload: &'a RawValue,
}

impl<'a> Envelope<'a> {
    /// Whether `json` may be an envelope. This is cheap enough for every message, and is never false for an envelope.
    #[inline]
    pub(crate) fn is_possible(json: &[u8]) -> bool {
        let first = first_member(json);
        match first.strip_prefix(SCHEMA) {
            Some(rest) => {
                let schema = rest.trim_ascii_start().strip_prefix(b":").unwrap_or_default().trim_ascii_start();
                matches!(schema, [b'{' | b'n', ..])
            }
            None => first.starts_with(PAYLOAD) && memchr::memmem::find(first, SCHEMA).is_some(),
        }
    }

    /// Returns None unless `json` has exactly the two members, and its schema is an object or null.
    ///
    /// Fails if the JSON is invalid and shows no other member before the error. Read as a row, it could give only
    /// nulls.
    pub(crate) fn read(json: &'a [u8]) -> DecodeResult<Option<Envelope<'a>>> {
        if !Envelope::is_possible(json) {
            return Ok(None);
        }
        match serde_json::from_slice::<Envelope>(json) {
            Ok(envelope) => Ok(envelope.schema.get().starts_with(['{', 'n']).then_some(envelope)),
            Err(error) if error.is_data() => Ok(None),
            Err(error) => Err(format!("the envelope is not JSON: {error}")),
        }
    }

    /// Whether `json` is an envelope whose payload is null, which Kafka Connect may write instead of a tombstone.
    #[inline]
    pub(crate) fn has_null_payload(json: &[u8]) -> bool {
        // Only a message that ends with a null, or starts with its payload, is worth parsing for this.
        let ends_with_null =
            json.trim_ascii_end().strip_suffix(b"}").is_some_and(|rest| rest.trim_ascii_end().ends_with(b"null"));
        (ends_with_null || first_member(json).starts_with(PAYLOAD))
            && matches!(Envelope::read(json), Ok(Some(envelope)) if envelope.payload.get() == "null")
    }
}

/// The text of an object from its first member's name on. It is empty if `json` is not an object.
#[inline]
fn first_member(json: &[u8]) -> &[u8] {
    json.trim_ascii_start().strip_prefix(b"{").unwrap_or_default().trim_ascii_start()
}

/// What a Kafka Connect schema says of one value.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ConnectSchema {
    /// The value's name in its record.
    field: Option<String>,
    /// The name of the value's logical type, such as `io.debezium.time.Date`.
    name: Option<String>,
    /// The parameters of the logical type, such as a decimal's scale.
    parameters: Option<BTreeMap<String, String>>,
    /// The schemas of a record's members.
    fields: Vec<ConnectSchema>,
    /// The schema of a list's elements.
    items: Option<Box<ConnectSchema>>,
    /// The schemas of a map's keys and values.
    keys: Option<Box<ConnectSchema>>,
    values: Option<Box<ConnectSchema>>,
}

impl ConnectSchema {
    pub(crate) fn member(&self, name: &str) -> Option<&ConnectSchema> {
        self.fields.iter().find(|member| member.field.as_deref() == Some(name))
    }

    fn scale(&self) -> DecodeResult<i32> {
        let scale = self.parameters.as_ref().and_then(|parameters| parameters.get("scale")?.parse().ok());
        scale.ok_or_else(|| "its schema gives the decimal no scale".into())
    }
}

/// Caches the last schema that was parsed, by its text, since every message repeats its schema.
#[derive(Default)]
pub(crate) struct ConnectSchemaCache<'a> {
    text: &'a str,
    parsed: Option<ConnectSchema>,
}

impl<'a> ConnectSchemaCache<'a> {
    /// Parses `schema`, unless it is the cached one. Returns None if it is missing or null.
    pub(crate) fn read(&mut self, schema: Option<&'a RawValue>) -> DecodeResult<Option<&ConnectSchema>> {
        let text = schema.map_or("null", RawValue::get);
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(format!("the envelope's schema is larger than {}MiB", MAX_SCHEMA_BYTES >> 20));
        }
        if text != self.text {
            *self = ConnectSchemaCache { text, parsed: parse(text.as_bytes(), "a Kafka Connect schema")? };
        }
        Ok(self.parsed.as_ref())
    }
}

/// Finds the member that `field` is read from, and returns its name and value. Names match as in [`find_name`].
pub(crate) fn member<'m, 'a>(members: &'m JsonMembers<'a>, field: &Field) -> Option<(&'m str, &'a RawValue)> {
    let loosely = || members.iter().nth(find_name(&field.name, members.keys().map(String::as_str))?);
    members.get_key_value(&field.name).or_else(loosely).map(|(name, value)| (name.as_str(), *value))
}

/// Deserializes `json`. `wanted` says what it should be, such as "an object", for the error message.
pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], wanted: &str) -> DecodeResult<T> {
    serde_json::from_slice(json).map_err(|error| {
        let cause = if error.is_data() { String::new() } else { format!(": {error}") };
        format!("{} is not {wanted} in JSON{cause}", excerpt(&String::from_utf8_lossy(json)))
    })
}
