//! Spells Kafka Connect's values as plain JSON: decimals come as base64, and dates and times as counts.
//!
//! The message's schema says which is which. Without one the declared type does, as far as it can without a guess.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_exec::column::write_json_string;
use weir_planner::{Field, Type};
use weir_values::{Misfit, excerpt, parse_decimal, write_decimal};

use super::times::{Infinity, Unit, write_count, write_days, write_without_zone};
use super::{Members, Node, member, parse};
use crate::format::Outcome;
use crate::format::unscaled::{self, write_scaled};

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
/// The `unit_places` of a column that is declared with `unit: ms`.
const PLACES_OF_MILLIS: u8 = 6;

#[derive(Deserialize)]
struct VariableDecimal {
    scale: i32,
    value: String,
}

/// What a string in a decimal column is, where no schema says.
#[derive(Clone, Copy)]
pub enum DecimalStrings {
    Base64,
    Text,
}

#[derive(Clone, Copy)]
pub struct Spelling {
    pub decimal_strings: Option<DecimalStrings>,
    /// Debezium uses Connect's `Timestamp` for a column with no zone. From any other connector it is an instant.
    pub is_debezium: bool,
}

impl Spelling {
    /// For an envelope in a topic that is not known to be Debezium's.
    pub const CONNECT: Spelling = Spelling { decimal_strings: Some(DecimalStrings::Text), is_debezium: false };

    /// An object with the `fields` that are `used`.
    pub fn row(&self, members: &Members, node: Option<&Node>, fields: &[Field], used: &[bool]) -> Outcome<Vec<u8>> {
        let mut out = vec![b'{'];
        for (field, _) in fields.iter().zip(used).filter(|(_, used)| **used) {
            let Some((name, value)) = member(members, field) else { continue };
            out.extend((out.len() > 1).then_some(b','));
            write_json_string(&field.name, &mut out);
            out.push(b':');
            self.value(value, node.and_then(|node| node.member(name)), field, &mut out)
                .map_err(|why| format!("column `{}`: {why}", field.name))?;
        }
        out.push(b'}');
        Ok(out)
    }

    pub fn value(&self, value: &RawValue, node: Option<&Node>, field: &Field, out: &mut Vec<u8>) -> Outcome<()> {
        let json = value.get().as_bytes();
        let logical = node.and_then(|node| node.name.as_deref());
        match (json, &field.ty, node) {
            ([b'{', ..], Type::Record(_), _) => {
                let all = vec![true; field.children.len()];
                out.extend(self.row(&parse(json, "an object")?, node, &field.children, &all)?);
            }
            ([b'[', ..], Type::List(_), _) => {
                out.push(b'[');
                for (place, element) in parse::<Vec<&RawValue>>(json, "a list")?.into_iter().enumerate() {
                    out.extend((place > 0).then_some(b','));
                    self.value(element, node.and_then(|node| node.items.as_deref()), &field.children[0], out)?;
                }
                out.push(b']');
            }
            ([b'{', ..], ty, _) if logical == Some(VARIABLE_DECIMAL) || (node.is_none() && ty.is_number()) => {
                let VariableDecimal { scale, value } = parse(json, "a decimal with its scale")?;
                write_scaled(digits_of(&value)?, scale, out);
            }
            ([b'"', ..], _, Some(node)) if logical == Some(DECIMAL) => {
                write_scaled(digits_of(&parse::<String>(json, "text")?)?, node.scale()?, out);
            }
            ([b'"', ..], Type::Decimal(precision, scale), None) => {
                match self.undescribed_decimal(&parse::<String>(json, "text")?, *precision, *scale)? {
                    Some(digits) => write_decimal(digits, *scale, out),
                    None => out.extend_from_slice(json),
                }
            }
            ([b'"', ..], Type::Date | Type::Timestamp, _) => write_spelt_time(json, logical, field, out),
            ([b'-' | b'0'..=b'9', ..], Type::Date, None) => write_days(json, field, out)?,
            ([b'-' | b'0'..=b'9', ..], Type::Date | Type::Timestamp | Type::String, _) => {
                self.counted_time(json, logical, field, out)?;
            }
            _ => out.extend_from_slice(json),
        }
        Ok(())
    }

    /// `json` is a number, which is a time if its `logical` type says so.
    fn counted_time(&self, json: &[u8], logical: Option<&str>, field: &Field, out: &mut Vec<u8>) -> Outcome<()> {
        match logical {
            Some("io.debezium.time.Date" | "org.apache.kafka.connect.data.Date") => write_days(json, field, out),
            Some("org.apache.kafka.connect.data.Timestamp") => {
                write_count(json, Unit::Millis, self.is_debezium, field, out)
            }
            Some("io.debezium.time.Timestamp") => write_count(json, Unit::Millis, true, field, out),
            Some("io.debezium.time.MicroTimestamp") => write_count(json, Unit::Micros, true, field, out),
            Some("io.debezium.time.NanoTimestamp") => write_count(json, Unit::Nanos, true, field, out),
            _ => {
                let unit = (field.time.unit_places == Some(PLACES_OF_MILLIS)).then_some(Unit::Millis);
                let count = serde_json::from_slice::<i64>(json).ok().filter(|_| field.ty == Type::Timestamp);
                match count.and_then(|count| Infinity::of_count(count, unit)) {
                    Some(infinity) => infinity.write(field, out),
                    None => out.extend_from_slice(json),
                }
                Ok(())
            }
        }
    }

    /// None if it is to be read as text.
    fn undescribed_decimal(&self, text: &str, precision: u8, scale: u8) -> Outcome<Option<i128>> {
        let is_number = || parse_decimal(text.as_bytes(), precision, scale) != Err(Misfit::Syntax);
        match (self.decimal_strings, digits_of(text)) {
            (Some(DecimalStrings::Text), _) | (None, Err(_)) => Ok(None),
            (None, Ok(_)) if is_number() => Err(format!(
                "{} is both a number and base64; say which with `decimal_strings: text` or `decimal_strings: base64`",
                excerpt(text)
            )),
            (_, digits) => digits.map(Some),
        }
    }
}

/// `json` is a string, for a date or timestamp column.
fn write_spelt_time(json: &[u8], logical: Option<&str>, field: &Field, out: &mut Vec<u8>) {
    match (Infinity::of_text(json), logical) {
        (Some(infinity), _) => infinity.write(field, out),
        // A column's own `format:` expects the text as it is.
        (None, Some("io.debezium.time.IsoTimestamp" | "io.debezium.time.IsoDate")) if field.time.pattern.is_none() => {
            write_without_zone(json, out);
        }
        (None, _) => out.extend_from_slice(json),
    }
}

fn digits_of(base64: &str) -> Outcome<i128> {
    let bytes = BASE64_STANDARD.decode(base64).unwrap_or_default();
    if bytes.is_empty() {
        return Err(format!("{} is not a decimal in base64", excerpt(base64)));
    }
    unscaled::from_bytes(&bytes).ok_or_else(|| format!("{} is a decimal of more than 38 digits", excerpt(base64)))
}
