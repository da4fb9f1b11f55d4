//! Brings a decoded Avro column to the nearest of the language's types. What has none becomes text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Field, Fields, TimestampMicrosecondType, UnionFields};
use arrow::error::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_exec::column::{Builder, Cells, conform};
use weir_planner::Type;
use weir_planner::text::{DAY, TIME_RANGE};

/// Fails if any value is out of its type's range.
pub fn plain(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    match array.data_type() {
        DataType::Binary => Ok(in_base64(array.as_binary::<i32>().iter())),
        DataType::FixedSizeBinary(_) => Ok(in_base64(array.as_fixed_size_binary().iter())),
        DataType::Map(..) => as_objects(array.as_map()),
        DataType::Union(branches, _) => as_branch_texts(array, branches),
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(plain).collect::<Result<Vec<_>, _>>()?;
            let typed = fields.iter().zip(&columns);
            let fields: Fields =
                typed.map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true)).collect();
            Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, array.len())?))
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let elements = plain(list.values())?;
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

fn in_base64<'a>(values: impl Iterator<Item = Option<&'a [u8]>>) -> ArrayRef {
    Arc::new(values.map(|bytes| bytes.map(|bytes| BASE64_STANDARD.encode(bytes))).collect::<StringArray>())
}

fn as_objects(maps: &MapArray) -> Result<ArrayRef, ArrowError> {
    let (keys, values) = (Cells::new(maps.keys()), Cells::new(&plain(maps.values())?));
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
    for (id, _) in branches.iter() {
        cells.insert(id, Cells::new(&plain(choices.child(id))?));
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
