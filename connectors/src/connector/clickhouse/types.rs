//! ClickHouse's types, and values in their `RowBinary` form.
//!
//! From text, the server would wrap an int, clamp a date and turn null into zero, all silently. So
//! values are converted here, and one that does not fit is refused.

use weir_planner::Type;
use weir_values::{DAY, TimeFormat, parse_date, parse_decimal, parse_float, parse_int, parse_timestamp};

const SECOND: i64 = 1_000_000;
/// In days since 1970: 2105-12-31, which old servers end with, and 1900-01-01 to 2299-12-31.
const LAST_DATE: i64 = 49_672;
const WIDE_DATES: std::ops::RangeInclusive<i64> = -25_567..=120_529;

/// The type that a new table gets. `is_modern` says that the server has `Bool`, `Date32` and `DateTime64`.
pub fn declared(ty: &Type, is_modern: bool) -> String {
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

#[derive(Clone, Copy)]
enum Form {
    Text,
    Bool,
    Int {
        bits: u32,
        is_signed: bool,
    },
    Float32,
    Float64,
    Decimal(u8, u8),
    Date,
    Date32,
    DateTime,
    /// With its decimal places.
    DateTime64(u32),
}

/// How a column of the stream is stored in one of the table's.
pub struct Stored {
    form: Form,
    is_nullable: bool,
    /// Whether a value is refused if a float would round it. In a key, rounding would make two keys one.
    must_be_exact: bool,
}

fn inside<'a>(declared: &'a str, wrapper: &str) -> Option<&'a str> {
    declared.strip_prefix(wrapper)?.strip_prefix('(')?.strip_suffix(')')
}

impl Stored {
    /// None if a column that is `declared` so is not for values of `ty`.
    pub fn new(ty: &Type, declared: &str, is_key: bool) -> Option<Stored> {
        let declared = inside(declared, "LowCardinality").unwrap_or(declared);
        let (declared, is_nullable) = inside(declared, "Nullable").map_or((declared, false), |inner| (inner, true));
        let mut words = declared.split(['(', ',', ')']).map(str::trim);
        let form = match (ty, words.next()?) {
            (_, "String") => Form::Text,
            (Type::Null, _) if is_nullable => Form::Text,
            (Type::Bool, "Bool" | "UInt8" | "Int8") => Form::Bool,
            (Type::Int | Type::Decimal(..) | Type::Duration, "Decimal") => {
                let precision = words.next()?.parse().ok().filter(|precision: &u8| *precision <= 38)?;
                Form::Decimal(precision, words.next()?.parse().ok()?)
            }
            (Type::Int | Type::Float | Type::Decimal(..) | Type::Duration, "Float64") => Form::Float64,
            (Type::Float, "Float32") => Form::Float32,
            (Type::Int, name) => {
                let bits = name.trim_start_matches('U').strip_prefix("Int")?.parse().ok();
                Form::Int { bits: bits.filter(|bits: &u32| (8..=64).contains(bits))?, is_signed: name.starts_with('I') }
            }
            (Type::Date, "Date") => Form::Date,
            (Type::Date, "Date32") => Form::Date32,
            (Type::Timestamp, "DateTime") => Form::DateTime,
            (Type::Timestamp, "DateTime64") => Form::DateTime64(words.next()?.parse().ok()?),
            _ => return None,
        };
        let can_round = !matches!((ty, form), (Type::Float, Form::Float64));
        Some(Stored { form, is_nullable, must_be_exact: is_key && can_round })
    }

    /// None if the value does not fit.
    pub fn write(&self, cell: Option<&[u8]>, time: &TimeFormat, out: &mut Vec<u8>) -> Option<()> {
        out.extend(self.is_nullable.then_some(u8::from(cell.is_none())));
        let Some(text) = cell else { return self.is_nullable.then_some(()) };
        let days = || parse_date(text, time).ok().map(i64::from);
        let micros = || parse_timestamp(text, time).ok();
        let (number, bytes): (i128, u32) = match self.form {
            Form::Text => {
                write_string(text, out);
                return Some(());
            }
            Form::Bool => (i128::from(text == b"true"), 1),
            Form::Int { bits, is_signed } => {
                let (value, span) = (i128::from(parse_int(text).ok()?), 1i128 << bits);
                let least = if is_signed { -span / 2 } else { 0 };
                ((least..least + span).contains(&value).then_some(value)?, bits / 8)
            }
            Form::Float32 => {
                let value = parse_float(text).ok()?;
                let narrow = value as f32;
                let overflows = narrow.is_infinite() && value.is_finite();
                let rounds = || value.is_finite() && narrow.to_string() != value.to_string();
                if overflows || (self.must_be_exact && rounds()) {
                    return None;
                }
                (narrow.to_bits().into(), 4)
            }
            Form::Float64 => {
                let value = parse_float(text).ok()?;
                if self.must_be_exact && value.to_string().as_bytes() != without_trailing_zeros(text) {
                    return None;
                }
                (value.to_bits().into(), 8)
            }
            Form::Decimal(precision, scale) => {
                let bytes = match precision {
                    0..=9 => 4,
                    10..=18 => 8,
                    _ => 16,
                };
                (parse_decimal(text, precision, scale).ok()?, bytes)
            }
            Form::Date => (days().filter(|days| (0..=LAST_DATE).contains(days))?.into(), 2),
            Form::Date32 => (days().filter(|days| WIDE_DATES.contains(days))?.into(), 4),
            Form::DateTime => {
                (ticks(micros().filter(|micros| (0..=LAST_DATE).contains(&micros.div_euclid(DAY)))?, 0)?.into(), 4)
            }
            Form::DateTime64(places) => {
                (ticks(micros().filter(|micros| WIDE_DATES.contains(&micros.div_euclid(DAY)))?, places)?.into(), 8)
            }
        };
        out.extend_from_slice(&number.to_le_bytes()[..bytes as usize]);
        Some(())
    }
}

/// Spells an int or a decimal as a float of that value prints: `1.50` as `1.5`, and `10.0` as `10`.
fn without_trailing_zeros(mut number: &[u8]) -> &[u8] {
    while number.contains(&b'.')
        && let [shorter @ .., b'0' | b'.'] = number
    {
        number = shorter;
    }
    number
}

/// Microseconds as seconds with so many decimal places, if nothing is lost.
fn ticks(micros: i64, places: u32) -> Option<i64> {
    let scaled = i128::from(micros).checked_mul(10i128.checked_pow(places)?)?;
    i64::try_from(scaled / i128::from(SECOND)).ok().filter(|_| scaled % i128::from(SECOND) == 0)
}

pub fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    write_length(text.len(), out);
    out.extend_from_slice(text);
}
