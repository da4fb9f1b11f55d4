//! Converts a column that `arrow-avro` has decoded to the nearest type of the flow language.
//!
//! A union becomes the text of its branch's value. Unless the flow declares them as such, bytes become base64, and a
//! map the text of a JSON object. Fitting the result to the declared type is a later step, shared with other formats.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, NullArray, StringArray, StructArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Fields, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType, TimestampNanosecondType, UnionFields, i256,
};
use arrow::error::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_exec::column::{Builder, Cells, conform};
use weir_planner::{Field as DeclaredField, Type};
use weir_values::{DAY, TIME_RANGE, from_standard_arrow};

use super::AvroFraming;
use super::normalize::{RAW_DECIMAL_SCALE, stands_for_null};
use super::schema::INVALID_VALUE;
use crate::format::java_decimal::{self, write_scaled};
use crate::format::stored_nesting::{
    convert_maps, declared_element, declared_entry, declared_member, is_declared_bytes, member_field,
};

const TIME_OUT_OF_RANGE: &str = "the time lies outside the years 0000 to 9999";
/// A decimal with more places than this is written with an exponent, as [`write_scaled`] does.
const MAX_PLAIN_SCALE: usize = 38;

/// A value that cannot be converted.
pub(super) struct BadValue {
    /// What is wrong with it, in plain words.
    problem: &'static str,
    cause: ArrowError,
}

impl BadValue {
    fn new(problem: &'static str) -> BadValue {
        BadValue { problem, cause: ArrowError::CastError(problem.into()) }
    }

    /// The text for a reject. That of a message quotes Arrow's error.
    pub(super) fn describe(&self, framing: AvroFraming) -> String {
        match framing {
            AvroFraming::Message => self.cause.to_string(),
            AvroFraming::File => self.problem.to_string(),
        }
    }
}

impl From<ArrowError> for BadValue {
    fn from(cause: ArrowError) -> BadValue {
        BadValue { problem: INVALID_VALUE, cause }
    }
}

/// Converts `array`, whose Arrow field is `stored`. Fails if a value that will be read is out of its type's range.
///
/// `declared` is the field that the array will be read as. Members of a record that it does not name are dropped, so
/// their values cannot fail. With None, every member is kept.
pub(super) fn to_language_type(
    array: &ArrayRef,
    stored: &Field,
    declared: Option<&DeclaredField>,
) -> Result<ArrayRef, BadValue> {
    let out_of_range = |cause| BadValue { problem: TIME_OUT_OF_RANGE, cause };
    let nulls = array.nulls().cloned();
    match array.data_type() {
        DataType::Binary | DataType::FixedSizeBinary(_) if is_declared_bytes(declared) => {
            Ok(from_standard_arrow(array, &Type::bytes())?)
        }
        DataType::Binary => bytes_to_text(array.as_binary::<i32>().iter(), stored),
        DataType::FixedSizeBinary(_) => bytes_to_text(array.as_fixed_size_binary().iter(), stored),
        DataType::Map(..) => {
            let maps = array.as_map();
            let value = declared_entry(declared).map(|entry| entry.value);
            let values = to_language_type(maps.values(), &maps.entries().fields()[1], value)?;
            Ok(convert_maps(maps, maps.keys(), &values, declared)?)
        }
        DataType::Union(branches, _) => union_to_text(array, branches),
        DataType::Struct(_) if stands_for_null(stored) => Ok(Arc::new(NullArray::new(array.len()))),
        DataType::Struct(fields) => {
            let keeps_all = declared.is_none_or(|declared| declared.ty.as_record().is_none());
            let mut kept = Vec::new();
            let mut columns = Vec::new();
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                let child = declared_member(declared, field.name());
                if keeps_all || child.is_some() {
                    let column = to_language_type(column, field, child)?;
                    kept.push(member_field(field.name(), &column)?);
                    columns.push(column);
                }
            }
            Ok(Arc::new(StructArray::try_new_with_length(Fields::from(kept), columns, nulls, array.len())?))
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let elements = to_language_type(list.values(), item, declared_element(declared))?;
            let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(field, list.offsets().clone(), elements, nulls)?))
        }
        // A local timestamp becomes text, so that it is later parsed in its column's time zone, at any depth.
        DataType::Timestamp(_, None) => conform(array, &DataType::Utf8).map_err(out_of_range),
        // Arrow's cast rounds toward zero, which makes a time before 1970 later. Any count of nanoseconds is in range.
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            let nanos = array.as_primitive::<TimestampNanosecondType>();
            let micros = nanos.unary::<_, TimestampMicrosecondType>(|count| count.div_euclid(1000));
            Ok(Arc::new(micros.with_data_type(Type::Timestamp.arrow())))
        }
        DataType::Timestamp(..) => {
            let instants = conform(array, &Type::Timestamp.arrow()).map_err(out_of_range)?;
            check_time_range(instants.as_primitive::<TimestampMicrosecondType>().iter().flatten())?;
            Ok(instants)
        }
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().iter().flatten();
            check_time_range(days.map(|days| i64::from(days).saturating_mul(DAY)))?;
            Ok(Arc::clone(array))
        }
        DataType::Decimal128(precision, _) => {
            let checked = array.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision);
            checked.map_err(|cause| BadValue { problem: "the decimal has more digits than its precision", cause })?;
            Ok(Arc::clone(array))
        }
        // The parts of Avro's `duration` are unsigned and those of Arrow's are signed, so a large one turns negative.
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let mut durations = array.as_primitive::<IntervalMonthDayNanoType>().iter().flatten();
            if durations.any(|duration| duration.months < 0 || duration.days < 0) {
                return Err(BadValue::new("the duration has more than 2,147,483,647 months or days"));
            }
            Ok(conform(array, &DataType::Utf8)?)
        }
        other => Ok(conform(array, &Type::from_arrow(other).unwrap_or(Type::String).arrow())?),
    }
}

fn check_time_range(mut micros: impl Iterator<Item = i64>) -> Result<(), BadValue> {
    if micros.all(|instant| TIME_RANGE.contains(&instant)) {
        return Ok(());
    }
    Err(BadValue::new(TIME_OUT_OF_RANGE))
}

/// Bytes become base64, unless they are the unscaled value of a decimal that normalizing has left as bytes.
fn bytes_to_text<'a>(values: impl Iterator<Item = Option<&'a [u8]>>, stored: &Field) -> Result<ArrayRef, BadValue> {
    let Some(scale) = stored.metadata().get(RAW_DECIMAL_SCALE) else {
        return Ok(Arc::new(
            values.map(|bytes| bytes.map(|bytes| BASE64_STANDARD.encode(bytes))).collect::<StringArray>(),
        ));
    };
    let mut texts = Builder::new(&Type::String, 0);
    for bytes in values {
        // A field of a record that is null has no bytes.
        let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else {
            texts.push_null();
            continue;
        };
        let scale = scale.parse().map_err(|_| BadValue::new("the decimal's scale is not a whole number"))?;
        if let Some(digits) = java_decimal::from_bytes(bytes) {
            texts.push_written(|out| write_scaled(digits, scale, out));
            continue;
        }
        let digits = wide_from_bytes(bytes).ok_or_else(|| BadValue {
            problem: "the decimal has more than 76 digits",
            ..BadValue::new("the decimal has more than 38 digits")
        })?;
        texts.push_written(|out| write_wide_scaled(digits, scale, out));
    }
    Ok(texts.finish())
}

/// Reads a big-endian integer in two's complement. Returns None if it needs more than 256 bits, which hold any
/// `BIGNUMERIC` of BigQuery.
fn wide_from_bytes(bytes: &[u8]) -> Option<i256> {
    let is_negative = *bytes.first()? >= 0x80;
    let sign_byte = if is_negative { 0xFF } else { 0 };
    let mut padded = [sign_byte; size_of::<i256>()];
    let (excess, low) = bytes.split_at(bytes.len().saturating_sub(padded.len()));
    padded[size_of::<i256>() - low.len()..].copy_from_slice(low);
    let number = i256::from_be_bytes(padded);
    (excess.iter().all(|byte| *byte == sign_byte) && number.is_negative() == is_negative).then_some(number)
}

/// Writes `digits` × 10^-`scale` as a JSON number. `digits` overflow 128 bits, so there are at least 39 of them, and
/// some always stand before the point.
fn write_wide_scaled(digits: i256, scale: i32, out: &mut Vec<u8>) {
    let mut text = digits.to_string();
    let places = scale.unsigned_abs() as usize;
    if places > MAX_PLAIN_SCALE {
        text = format!("{text}e{}", -i64::from(scale));
    } else if scale > 0 {
        text.insert(text.len() - places, '.');
    } else {
        text.push_str(&"0".repeat(places));
    }
    out.extend_from_slice(text.as_bytes());
}

/// Writes each value of a union as text. Text can be parsed as any scalar type, so a union of an int and a float can
/// still fill a float column.
fn union_to_text(array: &ArrayRef, branches: &UnionFields) -> Result<ArrayRef, BadValue> {
    let union = array.as_union();
    let mut cells = HashMap::new();
    for (id, branch) in branches.iter() {
        cells.insert(id, Cells::new(&to_language_type(union.child(id), branch, None)?));
    }
    let mut texts = Builder::new(&Type::String, array.len());
    for row in 0..array.len() {
        let offset = union.value_offset(row);
        match cells.get(&union.type_id(row)).filter(|branch| !branch.is_null(offset)) {
            Some(branch) => texts.push_written(|out| branch.write_text(offset, out)),
            None => texts.push_null(),
        }
    }
    Ok(texts.finish())
}
