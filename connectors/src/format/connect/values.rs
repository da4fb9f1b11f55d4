//! Rewrites Kafka Connect's values as plain JSON. In Connect's JSON, decimals come as base64, dates and times as
//! counts since 1970, and a map whose keys are not strings as a list of pairs.
//!
//! The message's schema says which value is which. Without a schema the declared type does, and a value that could be
//! read in two ways is an error.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_exec::column::write_json_string;
use weir_planner::{Field, Type};
use weir_values::{Misfit, excerpt, parse_decimal, write_decimal};

use super::times::{EpochUnit, InfiniteTime, TimeBasis, write_days, write_epoch_count, write_without_zone};
use super::{ConnectSchema, JsonMembers, member, parse};
use crate::format::DecodeResult;
use crate::format::java_decimal::{self, write_scaled};
use crate::format::stored_nesting::{EntryFields, declared_entry};

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
/// The `unit_places` of a column that is declared with `unit: ms`.
const PLACES_OF_MILLIS: u8 = 6;

/// Debezium's form of a decimal whose column has no fixed scale. `value` is the unscaled integer in base64.
#[derive(Deserialize)]
struct VariableDecimal {
    scale: i32,
    value: String,
}

/// How a string in a decimal column is encoded, where no schema says.
#[derive(Clone, Copy)]
pub(crate) enum DecimalStrings {
    Base64,
    Text,
}

/// Rewrites one source's values as plain JSON. Its fields settle what a message's schema leaves open.
#[derive(Clone, Copy)]
pub(crate) struct ConnectRewriter {
    /// None if the source does not say. A string is then read in whichever way it is valid, and rejected if it is valid
    /// in both.
    pub decimal_strings: Option<DecimalStrings>,
    /// Debezium uses Connect's `Timestamp` for a column with no zone. From any other connector it is an instant.
    pub is_debezium: bool,
}

impl ConnectRewriter {
    /// The rules for an envelope in a topic that is not known to be Debezium's.
    pub(crate) const CONNECT: ConnectRewriter =
        ConnectRewriter { decimal_strings: Some(DecimalStrings::Text), is_debezium: false };

    /// Rewrites an object, keeping only the `fields` that are `used`. `schema` is the object's schema, if there is one.
    pub(crate) fn rewrite_row(
        &self,
        members: &JsonMembers,
        schema: Option<&ConnectSchema>,
        fields: &[Field],
        used: &[bool],
    ) -> DecodeResult<Vec<u8>> {
        let mut out = vec![b'{'];
        for (field, _) in fields.iter().zip(used).filter(|(_, used)| **used) {
            let Some((name, value)) = member(members, field) else { continue };
            if out.len() > 1 {
                out.push(b',');
            }
            write_json_string(&field.name, &mut out);
            out.push(b':');
            self.rewrite_value(value, schema.and_then(|schema| schema.member(name)), field, &mut out)
                .map_err(|why| format!("column `{}`: {why}", field.name))?;
        }
        out.push(b'}');
        Ok(out)
    }

    /// Appends `value` as plain JSON that can be read as `field`. `schema` is the value's schema, if there is one.
    pub(crate) fn rewrite_value(
        &self,
        value: &RawValue,
        schema: Option<&ConnectSchema>,
        field: &Field,
        out: &mut Vec<u8>,
    ) -> DecodeResult<()> {
        let json = value.get().as_bytes();
        let logical = schema.and_then(|schema| schema.name.as_deref());
        if let ([b'{' | b'[', ..], Some(entry)) = (json, declared_entry(Some(field))) {
            return self.rewrite_map(json, schema, entry, out);
        }
        match (json, &field.ty, schema) {
            // Connect's bytes are base64 already, whatever their logical type is.
            _ if field.ty.is_bytes() => out.extend_from_slice(json),
            ([b'{', ..], Type::Record(_), _) => {
                let all = vec![true; field.children.len()];
                out.extend(self.rewrite_row(&parse(json, "an object")?, schema, &field.children, &all)?);
            }
            ([b'[', ..], Type::List(_), _) => {
                out.push(b'[');
                for (index, element) in parse::<Vec<&RawValue>>(json, "a list")?.into_iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    self.rewrite_value(
                        element,
                        schema.and_then(|schema| schema.items.as_deref()),
                        &field.children[0],
                        out,
                    )?;
                }
                out.push(b']');
            }
            ([b'{', ..], ty, _) if logical == Some(VARIABLE_DECIMAL) || (schema.is_none() && ty.is_number()) => {
                let VariableDecimal { scale, value } = parse(json, "a decimal with its scale")?;
                write_scaled(unscaled_from_base64(&value)?, scale, out);
            }
            ([b'"', ..], _, Some(schema)) if logical == Some(DECIMAL) => {
                write_scaled(unscaled_from_base64(&parse::<String>(json, "text")?)?, schema.scale()?, out);
            }
            ([b'"', ..], Type::Decimal(precision, scale), None) => {
                match self.decimal_without_schema(&parse::<String>(json, "text")?, *precision, *scale)? {
                    Some(digits) => write_decimal(digits, *scale, out),
                    None => out.extend_from_slice(json),
                }
            }
            ([b'"', ..], Type::Date | Type::Timestamp, _) => write_time_string(json, logical, field, out),
            ([b'-' | b'0'..=b'9', ..], Type::Date, None) => write_days(json, field, out)?,
            ([b'-' | b'0'..=b'9', ..], Type::Date | Type::Timestamp | Type::String, _) => {
                self.write_number_or_time(json, logical, field, out)?;
            }
            _ => out.extend_from_slice(json),
        }
        Ok(())
    }

    /// Appends a map as an object. `json` is an object, or a list of `[key, value]` pairs.
    fn rewrite_map(
        &self,
        json: &[u8],
        schema: Option<&ConnectSchema>,
        entry: EntryFields,
        out: &mut Vec<u8>,
    ) -> DecodeResult<()> {
        let entries: Vec<(String, &RawValue)> = if json.starts_with(b"{") {
            parse::<JsonMembers>(json, "an object")?.into_iter().collect()
        } else {
            let key_schema = schema.and_then(|schema| schema.keys.as_deref());
            let pairs: Vec<(&RawValue, &RawValue)> = parse(json, "a list of pairs of a key and a value")?;
            let entries = pairs.into_iter().map(|(key, value)| Ok((self.key_text(key, key_schema, entry.key)?, value)));
            entries.collect::<DecodeResult<_>>()?
        };

        out.push(b'{');
        for (index, (key, value)) in entries.into_iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_json_string(&key, out);
            out.push(b':');
            // A struct can be read as a map too, and has a schema for each of its members.
            let value_schema = schema.and_then(|schema| schema.values.as_deref().or_else(|| schema.member(&key)));
            self.rewrite_value(value, value_schema, entry.value, out)?;
        }
        out.push(b'}');
        Ok(())
    }

    /// The text of the key of one of a map's pairs.
    fn key_text(&self, key: &RawValue, schema: Option<&ConnectSchema>, field: &Field) -> DecodeResult<String> {
        let mut json = Vec::new();
        self.rewrite_value(key, schema, field, &mut json)?;
        match json.as_slice() {
            b"null" => Err("a map's key cannot be null".into()),
            [b'"', ..] => parse(&json, "text"),
            _ => Ok(String::from_utf8_lossy(&json).into_owned()),
        }
    }

    /// Appends the number `json`, as a date or a timestamp if its `logical` type says that it is one.
    fn write_number_or_time(
        &self,
        json: &[u8],
        logical: Option<&str>,
        field: &Field,
        out: &mut Vec<u8>,
    ) -> DecodeResult<()> {
        match logical {
            Some("io.debezium.time.Date" | "org.apache.kafka.connect.data.Date") => write_days(json, field, out),
            Some("org.apache.kafka.connect.data.Timestamp") => {
                let basis = if self.is_debezium { TimeBasis::WallClock } else { TimeBasis::Utc };
                write_epoch_count(json, EpochUnit::Millis, basis, field, out)
            }
            Some("io.debezium.time.Timestamp") => {
                write_epoch_count(json, EpochUnit::Millis, TimeBasis::WallClock, field, out)
            }
            Some("io.debezium.time.MicroTimestamp") => {
                write_epoch_count(json, EpochUnit::Micros, TimeBasis::WallClock, field, out)
            }
            Some("io.debezium.time.NanoTimestamp") => {
                write_epoch_count(json, EpochUnit::Nanos, TimeBasis::WallClock, field, out)
            }
            _ => {
                let unit = (field.time.unit_places == Some(PLACES_OF_MILLIS)).then_some(EpochUnit::Millis);
                let count = serde_json::from_slice::<i64>(json).ok().filter(|_| field.ty == Type::Timestamp);
                match count.and_then(|count| InfiniteTime::of_count(count, unit)) {
                    Some(infinity) => infinity.write(field, out),
                    None => out.extend_from_slice(json),
                }
                Ok(())
            }
        }
    }

    /// Decodes a string in a decimal column that has no schema. Returns the unscaled integer if the string is base64,
    /// and None if it is to be read as text.
    fn decimal_without_schema(&self, text: &str, precision: u8, scale: u8) -> DecodeResult<Option<i128>> {
        let is_number = || parse_decimal(text.as_bytes(), precision, scale) != Err(Misfit::Syntax);
        match (self.decimal_strings, unscaled_from_base64(text)) {
            (Some(DecimalStrings::Text), _) | (None, Err(_)) => Ok(None),
            (None, Ok(_)) if is_number() => Err(format!(
                "{} is both a number and base64; say which with `decimal_strings: text` or `decimal_strings: base64`",
                excerpt(text)
            )),
            (_, digits) => digits.map(Some),
        }
    }
}

/// Appends the string `json`, which is the value of a date or timestamp column.
fn write_time_string(json: &[u8], logical: Option<&str>, field: &Field, out: &mut Vec<u8>) {
    match (InfiniteTime::of_text(json), logical) {
        (Some(infinity), _) => infinity.write(field, out),
        // A column's own `format:` expects the text as it is.
        (None, Some("io.debezium.time.IsoTimestamp" | "io.debezium.time.IsoDate")) if field.time.pattern.is_none() => {
            write_without_zone(json, out);
        }
        (None, _) => out.extend_from_slice(json),
    }
}

/// Decodes the unscaled integer of a decimal.
fn unscaled_from_base64(base64: &str) -> DecodeResult<i128> {
    let bytes = BASE64_STANDARD.decode(base64).unwrap_or_default();
    if bytes.is_empty() {
        return Err(format!("{} is not a decimal in base64", excerpt(base64)));
    }
    java_decimal::from_bytes(&bytes).ok_or_else(|| format!("{} is a decimal of more than 38 digits", excerpt(base64)))
}
