//! Spells Debezium's values as plain JSON: decimals come as base64, and dates and times as counts.
//!
//! The message's schema says which is which. Without one the declared type does, as far as it can without a guess.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_exec::column::write_json_string;
use weir_planner::text::{Misfit, TIME_RANGE, excerpt, parse_decimal, write_date, write_decimal, write_timestamp};
use weir_planner::{Field, Type};

use super::Outcome;
use crate::format::find_name;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";

pub type Members<'a> = BTreeMap<String, &'a RawValue>;

/// What a Kafka Connect schema says of one value.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    field: Option<String>,
    /// Of its logical type.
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

pub struct Spelling {
    pub decimal_strings: Option<DecimalStrings>,
}

impl Spelling {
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

    fn value(&self, value: &RawValue, node: Option<&Node>, field: &Field, out: &mut Vec<u8>) -> Outcome<()> {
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
                write_scaled(unscaled(&value)?, scale, out);
            }
            ([b'"', ..], _, Some(node)) if logical == Some(DECIMAL) => {
                write_scaled(unscaled(&parse::<String>(json, "text")?)?, node.scale()?, out);
            }
            ([b'"', ..], Type::Decimal(precision, scale), None) => {
                match self.undescribed_decimal(&parse::<String>(json, "text")?, *precision, *scale)? {
                    Some(digits) => write_decimal(digits, *scale, out),
                    None => out.extend_from_slice(json),
                }
            }
            ([b'-' | b'0'..=b'9', ..], Type::Date, None) => write_days(json, out)?,
            ([b'-' | b'0'..=b'9', ..], Type::Date | Type::Timestamp | Type::String, _) => match logical {
                Some("io.debezium.time.Date" | "org.apache.kafka.connect.data.Date") => write_days(json, out)?,
                Some("io.debezium.time.Timestamp" | "org.apache.kafka.connect.data.Timestamp") => {
                    write_local(json, |millis| millis.saturating_mul(1000), out)?
                }
                Some("io.debezium.time.MicroTimestamp") => write_local(json, |micros| micros, out)?,
                Some("io.debezium.time.NanoTimestamp") => write_local(json, |nanos| nanos.div_euclid(1000), out)?,
                _ => out.extend_from_slice(json),
            },
            _ => out.extend_from_slice(json),
        }
        Ok(())
    }

    /// None if it is to be read as text.
    fn undescribed_decimal(&self, text: &str, precision: u8, scale: u8) -> Outcome<Option<i128>> {
        let is_number = || parse_decimal(text.as_bytes(), precision, scale) != Err(Misfit::Syntax);
        match (self.decimal_strings, unscaled(text)) {
            (Some(DecimalStrings::Text), _) | (None, Err(_)) => Ok(None),
            (None, Ok(_)) if is_number() => Err(format!(
                "{} is both a number and base64; say which with `decimal_strings: text` or `decimal_strings: base64`",
                excerpt(text)
            )),
            (_, digits) => digits.map(Some),
        }
    }
}

/// The member that a field is read from, with its own name.
pub fn member<'m>(members: &'m Members, field: &Field) -> Option<(&'m str, &'m RawValue)> {
    let loosely = || members.iter().nth(find_name(&field.name, members.keys().map(String::as_str))?);
    members.get_key_value(&field.name).or_else(loosely).map(|(name, value)| (name.as_str(), *value))
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], wanted: &str) -> Outcome<T> {
    serde_json::from_slice(json).map_err(|error| {
        let cause = if error.is_data() { String::new() } else { format!(": {error}") };
        format!("{} is not {wanted} in JSON{cause}", excerpt(&String::from_utf8_lossy(json)))
    })
}

/// A decimal's digits are a big-endian number in two's complement.
fn unscaled(base64: &str) -> Outcome<i128> {
    let bytes = BASE64_STANDARD.decode(base64).unwrap_or_default();
    match bytes.split_first() {
        None => Err(format!("{} is not a decimal in base64", excerpt(base64))),
        Some((first, rest)) => rest
            .iter()
            .try_fold(i128::from(first.cast_signed()), |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()))
            .ok_or_else(|| format!("{} is a decimal of more than 38 digits", excerpt(base64))),
    }
}

fn write_scaled(digits: i128, scale: i32, out: &mut Vec<u8>) {
    match u8::try_from(scale) {
        Ok(scale) => write_decimal(digits, scale, out),
        Err(_) => out.extend_from_slice(format!("{digits}e{}", -i64::from(scale)).as_bytes()),
    }
}

fn write_days(json: &[u8], out: &mut Vec<u8>) -> Outcome<()> {
    let days = parse(json, "a number of days")?;
    out.push(b'"');
    write_date(days, out);
    out.push(b'"');
    Ok(())
}

/// The database's column has no zone, so the text gets none, and is read on the declared column's wall clock.
fn write_local(json: &[u8], to_micros: impl FnOnce(i64) -> i64, out: &mut Vec<u8>) -> Outcome<()> {
    let count: i64 = parse(json, "a whole number")?;
    let micros = to_micros(count);
    if !TIME_RANGE.contains(&micros) {
        return Err(format!("{count} lies outside the years 0000 to 9999"));
    }
    out.push(b'"');
    write_timestamp(micros, out);
    out.pop_if(|zone| *zone == b'Z');
    out.push(b'"');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_its_sign_and_never_wraps() {
        for number in [0, 1, -1, 127, 128, -128, -129, 1234, i128::MAX, i128::MIN] {
            assert_eq!(unscaled(&BASE64_STANDARD.encode(number.to_be_bytes())), Ok(number));
        }
        assert_eq!((unscaled("BNI="), unscaled("+y4=")), (Ok(1234), Ok(-1234)));
        assert!(unscaled(&BASE64_STANDARD.encode([1; 17])).is_err());
        assert!(unscaled("").is_err());
    }
}
