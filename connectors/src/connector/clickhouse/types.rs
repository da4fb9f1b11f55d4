//! Maps weir's types to ClickHouse's, and writes values in the `RowBinary` format.
//!
//! Given text, the server would silently wrap an int, clamp a date and turn a null into zero. So values are converted
//! here, and one that does not fit its column is refused.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::Utc;
use serde_json::value::RawValue;
use weir_planner::Type;
use weir_values::{DAY, TimeFormat, parse_date, parse_decimal, parse_float, parse_int, parse_timestamp};

const MICROS_PER_SECOND: i64 = 1_000_000;
/// The last day of `Date` and `DateTime` on old servers, 2105-12-31, in days since 1970.
const LAST_DATE: i64 = 49_672;
/// The days of `Date32` and `DateTime64`, 1900-01-01 to 2299-12-31, in days since 1970.
const DATE32_RANGE: std::ops::RangeInclusive<i64> = -25_567..=120_529;

/// The type that a column of a new table gets. `is_modern` says that the server has `Bool`, `Date32`, `DateTime64`
/// and `Map`.
pub(crate) fn type_for(ty: &Type, is_modern: bool) -> String {
    if let Some((key, value)) = ty.as_map().filter(|_| is_modern) {
        return format!("Map({}, {})", type_for(key, is_modern), nullable_type_for(value, is_modern));
    }
    match ty {
        Type::Bool if is_modern => "Bool".into(),
        Type::Bool => "UInt8".into(),
        Type::Int => "Int64".into(),
        Type::Float => "Float64".into(),
        Type::Decimal(precision, scale) => format!("Decimal({precision}, {scale})"),
        Type::Duration => "Decimal(19, 6)".into(),
        Type::Date if is_modern => "Date32".into(),
        Type::Date => "Date".into(),
        Type::Timestamp if is_modern => "DateTime64(6, 'UTC')".into(),
        Type::Timestamp | Type::Null | Type::String | Type::Record(_) | Type::List(_) => "String".into(),
    }
}

/// The type for a column outside the key. A `Map` cannot be `Nullable`.
pub(crate) fn nullable_type_for(ty: &Type, is_modern: bool) -> String {
    let plain = type_for(ty, is_modern);
    if is_modern && ty.as_map().is_some() { plain } else { format!("Nullable({plain})") }
}

/// The type for a column of the key. A map is kept as JSON there, as a list or a record is.
pub(crate) fn key_type_for(ty: &Type, is_modern: bool) -> String {
    if ty.as_map().is_some() { "String".into() } else { type_for(ty, is_modern) }
}

/// The ClickHouse types that weir can write, without `Nullable` and `LowCardinality`.
enum ClickHouseType {
    Text,
    /// A `String` that takes the bytes themselves, and not their base64.
    Bytes,
    /// A `FixedString` of this length.
    FixedBytes(usize),
    Map(Box<MapConverter>),
    Bool,
    Int {
        bits: u32,
        is_signed: bool,
    },
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Date32,
    DateTime,
    DateTime64 {
        /// The number of decimal places of a second.
        precision: u32,
    },
}

/// Converts the values of one of the stream's columns to the type of the table's column.
pub(crate) struct ColumnConverter {
    column_type: ClickHouseType,
    is_nullable: bool,
    /// Whether a value is refused if a float would round it. In a key, rounding would make two keys one.
    must_be_exact: bool,
    is_key: bool,
}

/// Returns `T` if `declared` is `wrapper(T)`.
fn unwrap_type<'a>(declared: &'a str, wrapper: &str) -> Option<&'a str> {
    declared.strip_prefix(wrapper)?.strip_prefix('(')?.strip_suffix(')')
}

impl ColumnConverter {
    /// Returns `None` if a column of the type `declared` cannot hold values of `ty`.
    pub(crate) fn new(ty: &Type, declared: &str, is_key: bool) -> Option<ColumnConverter> {
        let declared = unwrap_type(declared, "LowCardinality").unwrap_or(declared);
        let (declared, is_nullable) =
            unwrap_type(declared, "Nullable").map_or((declared, false), |inner| (inner, true));
        let mut words = declared.split(['(', ',', ')']).map(str::trim);
        let column_type = match (ty, words.next()?) {
            (_, "String") if ty.is_bytes() => ClickHouseType::Bytes,
            (_, "FixedString") if ty.is_bytes() => ClickHouseType::FixedBytes(words.next()?.parse().ok()?),
            (_, "Map") => ClickHouseType::Map(Box::new(MapConverter::new(ty, declared, is_key)?)),
            (_, "String") => ClickHouseType::Text,
            (Type::Null, _) if is_nullable => ClickHouseType::Text,
            (Type::Bool, "Bool" | "UInt8" | "Int8") => ClickHouseType::Bool,
            (Type::Int | Type::Decimal(..) | Type::Duration, "Decimal") => {
                let precision = words.next()?.parse().ok().filter(|precision: &u8| *precision <= 38)?;
                ClickHouseType::Decimal { precision, scale: words.next()?.parse().ok()? }
            }
            (Type::Int | Type::Float | Type::Decimal(..) | Type::Duration, "Float64") => ClickHouseType::Float64,
            (Type::Float, "Float32") => ClickHouseType::Float32,
            (Type::Int, name) => {
                let bits = name.trim_start_matches('U').strip_prefix("Int")?.parse().ok();
                ClickHouseType::Int {
                    bits: bits.filter(|bits: &u32| (8..=64).contains(bits))?,
                    is_signed: name.starts_with('I'),
                }
            }
            (Type::Date, "Date") => ClickHouseType::Date,
            (Type::Date, "Date32") => ClickHouseType::Date32,
            (Type::Timestamp, "DateTime") => ClickHouseType::DateTime,
            (Type::Timestamp, "DateTime64") => ClickHouseType::DateTime64 { precision: words.next()?.parse().ok()? },
            _ => return None,
        };
        let can_round = !matches!((ty, &column_type), (Type::Float, ClickHouseType::Float64));
        Some(ColumnConverter { column_type, is_nullable, must_be_exact: is_key && can_round, is_key })
    }

    /// What a delete that names only its key has in this column, which may not be able to hold a null. A time is the
    /// present one, or else a table's `TTL` could drop the delete before the row that it hides.
    pub(crate) fn filler(&self) -> Option<String> {
        match self.column_type {
            _ if self.is_key => None,
            ClickHouseType::Date | ClickHouseType::Date32 => Some(Utc::now().format("%F").to_string()),
            ClickHouseType::DateTime | ClickHouseType::DateTime64 { .. } => {
                Some(Utc::now().format("%FT%TZ").to_string())
            }
            _ if self.is_nullable => None,
            ClickHouseType::Map(_) => None,
            ClickHouseType::Bytes => Some(String::new()),
            ClickHouseType::FixedBytes(length) => Some(BASE64_STANDARD.encode(vec![0; length])),
            _ => Some("0".into()),
        }
    }

    /// Appends one value, given as text, in `RowBinary`. Returns `None` if it does not fit.
    pub(crate) fn write(&self, cell: Option<&[u8]>, time: &TimeFormat, out: &mut Vec<u8>) -> Option<()> {
        if self.is_nullable {
            out.push(u8::from(cell.is_none()));
        }
        // ClickHouse has no null map, so an empty one stands for it.
        let cell = cell.or(matches!(self.column_type, ClickHouseType::Map(_)).then_some(b"{}"));
        let Some(text) = cell else { return self.is_nullable.then_some(()) };
        let days = || parse_date(text, time).ok().map(i64::from);
        let micros = || parse_timestamp(text, time).ok();

        // Every type but a string or a map is written as the low bytes of a little-endian number.
        let (number, bytes): (i128, u32) = match self.column_type {
            ClickHouseType::Text => {
                write_string(text, out);
                return Some(());
            }
            ClickHouseType::Bytes => {
                write_string(&BASE64_STANDARD.decode(text).ok()?, out);
                return Some(());
            }
            ClickHouseType::FixedBytes(length) => {
                out.extend(BASE64_STANDARD.decode(text).ok().filter(|bytes| bytes.len() == length)?);
                return Some(());
            }
            ClickHouseType::Map(ref map) => return map.write(text, time, out),
            ClickHouseType::Bool => (i128::from(text == b"true"), 1),
            ClickHouseType::Int { bits, is_signed } => {
                let value = i128::from(parse_int(text).ok()?);
                let span = 1i128 << bits;
                let min = if is_signed { -span / 2 } else { 0 };
                if !(min..min + span).contains(&value) {
                    return None;
                }
                (value, bits / 8)
            }
            ClickHouseType::Float32 => {
                let value = parse_float(text).ok()?;
                let narrow = value as f32;
                let overflows = narrow.is_infinite() && value.is_finite();
                let rounds = || value.is_finite() && narrow.to_string() != value.to_string();
                if overflows || (self.must_be_exact && rounds()) {
                    return None;
                }
                (narrow.to_bits().into(), 4)
            }
            ClickHouseType::Float64 => {
                let value = parse_float(text).ok()?;
                if self.must_be_exact && value.to_string().as_bytes() != without_trailing_zeros(text) {
                    return None;
                }
                (value.to_bits().into(), 8)
            }
            ClickHouseType::Decimal { precision, scale } => {
                let bytes = match precision {
                    0..=9 => 4,
                    10..=18 => 8,
                    _ => 16,
                };
                (parse_decimal(text, precision, scale).ok()?, bytes)
            }
            ClickHouseType::Date => (days().filter(|days| (0..=LAST_DATE).contains(days))?.into(), 2),
            ClickHouseType::Date32 => (days().filter(|days| DATE32_RANGE.contains(days))?.into(), 4),
            ClickHouseType::DateTime => {
                let micros = micros().filter(|micros| (0..=LAST_DATE).contains(&micros.div_euclid(DAY)))?;
                (ticks(micros, 0)?.into(), 4)
            }
            ClickHouseType::DateTime64 { precision } => {
                let micros = micros().filter(|micros| DATE32_RANGE.contains(&micros.div_euclid(DAY)))?;
                (ticks(micros, precision)?.into(), 8)
            }
        };
        out.extend_from_slice(&number.to_le_bytes()[..bytes as usize]);
        Some(())
    }
}

/// Converts maps, given as JSON objects, to a `Map`.
struct MapConverter {
    key: ColumnConverter,
    value: ColumnConverter,
    has_int_keys: bool,
}

impl MapConverter {
    /// Returns `None` unless `ty` is a map that the `Map` type `declared` can hold.
    fn new(ty: &Type, declared: &str, is_key: bool) -> Option<MapConverter> {
        let (key, value) = ty.as_map()?;
        // No type that can take the keys has a comma in its name.
        let (declared_key, declared_value) = unwrap_type(declared, "Map")?.split_once(',')?;
        Some(MapConverter {
            key: ColumnConverter::new(key, declared_key.trim(), true)?,
            value: ColumnConverter::new(value, declared_value.trim(), is_key)?,
            has_int_keys: *key == Type::Int,
        })
    }

    /// Appends the number of entries, and then each key and value. Returns `None` if any of them does not fit.
    fn write(&self, json: &[u8], time: &TimeFormat, out: &mut Vec<u8>) -> Option<()> {
        let mut entries = Vec::from_iter(serde_json::from_slice::<BTreeMap<String, &RawValue>>(json).ok()?);
        if self.has_int_keys {
            entries.sort_by_cached_key(|(key, _)| key.parse::<i64>().ok());
        }
        write_length(entries.len(), out);
        for (key, value) in entries {
            let text = match value.get() {
                "null" => None,
                quoted if quoted.starts_with('"') => Some(serde_json::from_str(quoted).ok()?),
                plain => Some(plain.to_string()),
            };
            self.key.write(Some(key.as_bytes()), time, out)?;
            self.value.write(text.as_deref().map(str::as_bytes), time, out)?;
        }
        Some(())
    }
}

/// Trims the text of an int or a decimal to how a float of that value prints: `1.50` to `1.5`, and `10.0` to `10`.
fn without_trailing_zeros(mut number: &[u8]) -> &[u8] {
    while number.contains(&b'.')
        && let [shorter @ .., b'0' | b'.'] = number
    {
        number = shorter;
    }
    number
}

/// Converts microseconds to ticks of 10^-`precision` seconds. Returns `None` if that loses digits or overflows.
fn ticks(micros: i64, precision: u32) -> Option<i64> {
    let scaled = i128::from(micros).checked_mul(10i128.checked_pow(precision)?)?;
    i64::try_from(scaled / i128::from(MICROS_PER_SECOND)).ok().filter(|_| scaled % i128::from(MICROS_PER_SECOND) == 0)
}

/// Appends a length as an unsigned LEB128 varint, as `RowBinary` has it.
pub(crate) fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    write_length(text.len(), out);
    out.extend_from_slice(text);
}
