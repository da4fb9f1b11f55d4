//! Brings a decoded Avro column to the nearest of the language's types. What has none becomes text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Field, Fields, TimestampMicrosecondType, UnionFields};
use arrow::error::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_exec::column::{Builder, Cells, conform};
use weir_planner::{Field as Declared, Type};
use weir_values::{DAY, TIME_RANGE};

use super::normalize::ODD_SCALE;
use crate::format::find_name;
use crate::format::unscaled::{self, write_scaled};

/// `stored` describes the array, and `declared` is what it will be read as, if all of it is not to be read. Fails if a
/// value that will be read is out of its type's range.
pub fn plain(array: &ArrayRef, stored: &Field, declared: Option<&Declared>) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    match array.data_type() {
        DataType::Binary => as_texts(array.as_binary::<i32>().iter(), stored),
        DataType::FixedSizeBinary(_) => as_texts(array.as_fixed_size_binary().iter(), stored),
        DataType::Map(..) => as_objects(array.as_map()),
        DataType::Union(branches, _) => as_branch_texts(array, branches),
        DataType::Struct(fields) => {
            let record = declared.filter(|declared| matches!(declared.ty, Type::Record(_)));
            let (mut kept, mut columns) = (Vec::new(), Vec::new());
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                let child = record.and_then(|record| child_called(field.name(), record));
                if record.is_none() || child.is_some() {
                    let column = plain(column, field, child)?;
                    kept.push(Field::new(field.name(), column.data_type().clone(), true));
                    columns.push(column);
                }
            }
            Ok(Arc::new(StructArray::try_new_with_length(Fields::from(kept), columns, nulls, array.len())?))
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let element =
                declared.filter(|declared| matches!(declared.ty, Type::List(_))).map(|list| &list.children[0]);
            let elements = plain(list.values(), item, element)?;
            let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(field, list.offsets().clone(), elements, nulls)?))
        }
        // As text, a time with no zone is read on its column's wall clock, at any depth.
        DataType::Timestamp(_, None) => conform(array, &DataType::Utf8),
        DataType::Timestamp(..) => {
            let instants = conform(array, &Type::Timestamp.arrow())?;
            check_times(instants.as_primitive::<TimestampMicrosecondType>().iter().flatten())?;
            Ok(instants)
        }
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().iter().flatten();
            check_times(days.map(|days| i64::from(days).saturating_mul(DAY)))?;
            Ok(Arc::clone(array))
        }
        DataType::Decimal128(precision, _) => {
            array.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision)?;
            Ok(Arc::clone(array))
        }
        other => conform(array, &Type::from_arrow(other).unwrap_or(Type::String).arrow()),
    }
}

fn check_times(mut micros: impl Iterator<Item = i64>) -> Result<(), ArrowError> {
    if micros.all(|instant| TIME_RANGE.contains(&instant)) {
        return Ok(());
    }
    Err(ArrowError::CastError("the time lies outside the years 0000 to 9999".into()))
}

fn child_called<'a>(name: &str, record: &'a Declared) -> Option<&'a Declared> {
    find_name(name, record.children.iter().map(|child| child.name.as_str())).map(|place| &record.children[place])
}

/// Bytes become base64, unless they are the digits of a decimal that `arrow-avro` could not be trusted with.
fn as_texts<'a>(values: impl Iterator<Item = Option<&'a [u8]>>, stored: &Field) -> Result<ArrayRef, ArrowError> {
    let Some(scale) = stored.metadata().get(ODD_SCALE) else {
        return Ok(Arc::new(
            values.map(|bytes| bytes.map(|bytes| BASE64_STANDARD.encode(bytes))).collect::<StringArray>(),
        ));
    };
    let wrong = |why: &str| ArrowError::CastError(why.into());
    let mut texts = Builder::new(&Type::String, 0);
    for bytes in values {
        // A field of a record that is null has no bytes.
        let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else {
            texts.push_null();
            continue;
        };
        let scale = scale.parse().map_err(|_| wrong("the decimal's scale is not a whole number"))?;
        let digits = unscaled::from_bytes(bytes).ok_or_else(|| wrong("the decimal has more than 38 digits"))?;
        texts.push_written(|out| write_scaled(digits, scale, out));
    }
    Ok(texts.finish())
}

fn as_objects(maps: &MapArray) -> Result<ArrayRef, ArrowError> {
    let values = plain(maps.values(), &maps.entries().fields()[1], None)?;
    let (keys, values) = (Cells::new(maps.keys()), Cells::new(&values));
    let mut texts = Builder::new(&Type::String, maps.len());
    for (row, ends) in maps.value_offsets().windows(2).enumerate() {
        if maps.is_null(row) {
            texts.push_null();
            continue;
        }
        texts.push_written(|out| {
            out.push(b'{');
            for (place, entry) in (ends[0] as usize..ends[1] as usize).enumerate() {
                out.extend((place > 0).then_some(b','));
                keys.write_json(entry, out);
                out.push(b':');
                values.write_json(entry, out);
            }
            out.push(b'}');
        });
    }
    Ok(texts.finish())
}

/// Text can spell any plain value, so a union of an int and a float still fills a float column.
fn as_branch_texts(array: &ArrayRef, branches: &UnionFields) -> Result<ArrayRef, ArrowError> {
    let (choices, mut cells) = (array.as_union(), HashMap::new());
    for (id, branch) in branches.iter() {
        cells.insert(id, Cells::new(&plain(choices.child(id), branch, None)?));
    }
    let mut texts = Builder::new(&Type::String, array.len());
    for row in 0..array.len() {
        let at = choices.value_offset(row);
        match cells.get(&choices.type_id(row)).filter(|branch| !branch.is_null(at)) {
            Some(branch) => texts.push_written(|out| branch.write_text(at, out)),
            None => texts.push_null(),
        }
    }
    Ok(texts.finish())
}
