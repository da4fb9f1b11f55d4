//! Converts a decoded Parquet column to the nearest of the language's types. A value that has no such type becomes a
//! string, and so do bytes and maps unless the flow declares them as such.
//!
//! The rules are the same at every depth. They go by the column's Arrow type, by what the file's schema says of each
//! leaf, and by the field that the flow declares for that part of the column, if there is one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalDayTimeArray, ListArray, StringArray, StructArray};
use arrow::datatypes::{DataType, Field as ArrowField, Int64Type, IntervalDayTime, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use parquet::basic::{ConvertedType, LogicalType};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use uuid::Uuid;
use weir_exec::column::{conform, texts_of_views};
use weir_planner::{Column, Field, Type, UTC};
use weir_values::{TIME_RANGE, bytes_to_digits, from_standard_arrow};

use crate::format::stored_nesting::{
    convert_maps, declared_element, declared_entry, declared_member, is_declared_bytes, member_field,
};

/// The leaves of a column that have not been visited yet. They are in the order of its scalars, depth first.
pub(crate) type Leaves<'a> = std::slice::Iter<'a, ColumnDescPtr>;

type Converted = Result<ArrayRef, ArrowError>;

/// The language's type for a column of this Arrow type. It is the inferred type where no columns are declared.
pub(crate) fn language_type(stored: &DataType) -> Type {
    use DataType::*;
    match stored {
        Struct(members) => {
            let columns = members.iter().map(|member| Column::new(member.name(), language_type(member.data_type())));
            Type::Record(columns.collect())
        }
        List(element) | LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element) => {
            Type::List(Box::new(language_type(element.data_type())))
        }
        other => Type::from_arrow(other).unwrap_or(Type::String),
    }
}

/// Converts `array`, and advances `leaves` past its scalars. `declared` is the field that it is read as, if any.
/// `outer` is the nearest declared field around it, whose time zone applies if `declared` is None.
pub(crate) fn to_language_type(
    array: &ArrayRef,
    declared: Option<&Field>,
    outer: &Field,
    leaves: &mut Leaves,
) -> Converted {
    let nearest = declared.unwrap_or(outer);
    match array.data_type() {
        DataType::Struct(members) => {
            let mut fields = Vec::new();
            let mut columns = Vec::new();
            for (member, column) in members.iter().zip(array.as_struct().columns()) {
                let column = to_language_type(column, declared_member(declared, member.name()), nearest, leaves)?;
                fields.push(member_field(member.name(), &column)?);
                columns.push(column);
            }
            Ok(Arc::new(StructArray::try_new(fields.into(), columns, array.nulls().cloned())?))
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let elements = to_language_type(lists.values(), declared_element(declared), nearest, leaves)?;
            let field = Arc::new(ArrowField::new_list_field(elements.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(field, lists.offsets().clone(), elements, array.nulls().cloned())?))
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let entry = declared_entry(declared);
            let keys = to_language_type(maps.keys(), entry.map(|entry| entry.key), nearest, leaves)?;
            let values = to_language_type(maps.values(), entry.map(|entry| entry.value), nearest, leaves)?;
            convert_maps(maps, &keys, &values, declared)
        }
        _ => {
            let leaf = leaves.next().ok_or_else(|| ArrowError::SchemaError("it has too few leaves".into()))?;
            convert_scalars(array, declared, nearest, leaf)
        }
    }
}

/// Converts the values of one leaf.
fn convert_scalars(array: &ArrayRef, declared: Option<&Field>, nearest: &Field, leaf: &ColumnDescriptor) -> Converted {
    use DataType::*;
    match array.data_type() {
        Timestamp(unit, None) if declared.is_none_or(|field| field.ty == Type::Timestamp) => {
            timestamps_to_utc(array, *unit, Some(nearest))
        }
        Timestamp(unit, _) => timestamps_to_utc(array, *unit, None),
        UInt64 => conform(array, &Int64).or_else(|_| conform(array, &Decimal128(20, 0))),
        Binary | FixedSizeBinary(_) if is_declared_bytes(declared) => from_standard_arrow(array, &Type::bytes()),
        FixedSizeBinary(16) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => Ok(uuids_to_text(array)),
        FixedSizeBinary(12) if leaf.converted_type() == ConvertedType::INTERVAL => intervals_to_text(array),
        // The `parquet` crate does not check JSON for UTF-8, and in the delta encodings not each string by itself.
        Utf8View => Ok(Arc::new(texts_of_views(array.as_string_view())?)),
        Utf8 | LargeUtf8 => conform(&conform(array, &Binary)?, &Utf8),
        Binary | FixedSizeBinary(_) => Ok(text_or_hex(&conform(array, &Binary)?)),
        other => conform(array, &language_type(other).arrow()),
    }
}

/// Converts timestamps to microseconds in UTC. Given a `local_field`, they are local times in that field's zone, as
/// times with no zone are in text.
fn timestamps_to_utc(array: &ArrayRef, unit: TimeUnit, local_field: Option<&Field>) -> Converted {
    let counts = conform(array, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    let mut micros = match unit {
        TimeUnit::Second => counts.unary::<_, TimestampMicrosecondType>(|count| count.saturating_mul(1_000_000)),
        TimeUnit::Millisecond => counts.unary(|count| count.saturating_mul(1000)),
        TimeUnit::Microsecond => counts.reinterpret_cast(),
        TimeUnit::Nanosecond => counts.unary(|count| count.div_euclid(1000)),
    };
    if let Some(field) = local_field.filter(|field| !field.time.zone.is_utc()) {
        let zone = &field.time.zone;
        micros = micros.unary(|local| if TIME_RANGE.contains(&local) { zone.reaching(local) } else { local });
    }
    Ok(Arc::new(micros.with_timezone(UTC)))
}

fn uuids_to_text(array: &ArrayRef) -> ArrayRef {
    let to_text = |bytes: &[u8]| Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string());
    Arc::new(array.as_fixed_size_binary().iter().map(|bytes| bytes.and_then(to_text)).collect::<StringArray>())
}

/// Converts intervals to strings. Each is stored as three numbers of four bytes: months, days and milliseconds.
fn intervals_to_text(array: &ArrayRef) -> Converted {
    let intervals = array.as_fixed_size_binary();
    let number = |bytes: &[u8], index: usize| i32::from_le_bytes(bytes.as_chunks::<4>().0[index]);
    let without_months = |bytes: &[u8]| IntervalDayTime::new(number(bytes, 1), number(bytes, 2));
    let days_and_millis: IntervalDayTimeArray = intervals.iter().map(|bytes| bytes.map(without_months)).collect();
    let days_and_millis = conform(&(Arc::new(days_and_millis) as ArrayRef), &DataType::Utf8)?;
    let texts = intervals.iter().zip(days_and_millis.as_string::<i32>()).map(|(bytes, rest)| match number(bytes?, 0) {
        0 => rest.map(String::from),
        months => rest.map(|rest| format!("{months} mons {rest}")),
    });
    Ok(Arc::new(texts.collect::<StringArray>()))
}

/// Converts bytes to strings. Hive and Impala store text as bare bytes, so valid UTF-8 is taken for text. Anything else
/// is written as `\x` and hex digits, as PostgreSQL does.
fn text_or_hex(array: &ArrayRef) -> ArrayRef {
    let to_text =
        |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| format!("\\x{}", bytes_to_digits(bytes)), String::from);
    conform(array, &DataType::Utf8).unwrap_or_else(|_| {
        Arc::new(array.as_binary::<i32>().iter().map(|bytes| bytes.map(to_text)).collect::<StringArray>())
    })
}
