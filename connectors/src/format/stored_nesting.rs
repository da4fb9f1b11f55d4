//! Matches the records, lists and maps that Parquet and Avro store with the fields that a flow declares for them.
//!
//! A stored map becomes a map, and stored bytes become `bytes`, only where the flow declares that. Anywhere else they
//! are read as text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, MapArray};
use arrow::datatypes::{DataType, Field as ArrowField};
use arrow::error::ArrowError;
use weir_exec::column::{Builder, Cells, write_json_string};
use weir_planner::{Field, Type};
use weir_values::{BYTES_FIELD, MAP_KEY, MAP_VALUE, make_maps};

use super::find_name;

/// The fields that a map's keys and values are read as.
#[derive(Clone, Copy)]
pub(crate) struct EntryFields<'f> {
    pub key: &'f Field,
    pub value: &'f Field,
}

/// Returns `None` unless `map` is declared as a map.
pub(crate) fn declared_entry(map: Option<&Field>) -> Option<EntryFields<'_>> {
    let entry = map.filter(|map| map.ty.as_map().is_some())?.children.first()?;
    let [key, value] = entry.children.first_chunk()?;
    Some(EntryFields { key, value })
}

/// The field that a stored record's member is read as. If the record is read as a map, each member is a value of it.
pub(crate) fn declared_member<'f>(record: Option<&'f Field>, name: &str) -> Option<&'f Field> {
    if let Some(entry) = declared_entry(record) {
        return Some(entry.value);
    }
    let members = &record.filter(|record| record.ty.as_record().is_some())?.children;
    find_name(name, members.iter().map(|member| member.name.as_str())).map(|index| &members[index])
}

/// The field that a stored list's elements are read as.
pub(crate) fn declared_element(list: Option<&Field>) -> Option<&Field> {
    list.filter(|list| list.ty.as_list().is_some())?.children.first()
}

pub(crate) fn is_declared_bytes(declared: Option<&Field>) -> bool {
    declared.is_some_and(|field| field.ty.is_bytes())
}

/// The Arrow field for a stored record's member, once that is converted to `column`. Fails for a name that would make
/// the record pass for a map's entry or for `bytes`.
pub(crate) fn member_field(name: &str, column: &ArrayRef) -> Result<ArrowField, ArrowError> {
    if [MAP_KEY, MAP_VALUE, BYTES_FIELD].contains(&name) {
        return Err(ArrowError::SchemaError("the name of one of its fields starts with a NUL character".into()));
    }
    Ok(ArrowField::new(name, column.data_type().clone(), true))
}

/// Converts stored maps to the language's maps if they are `declared` so, and else to the text of JSON objects. `keys`
/// and `values` are those of `maps`, already in the language's types.
pub(crate) fn convert_maps(
    maps: &MapArray,
    keys: &ArrayRef,
    values: &ArrayRef,
    declared: Option<&Field>,
) -> Result<ArrayRef, ArrowError> {
    if declared_entry(declared).is_none() {
        return Ok(maps_as_json(maps, keys, values));
    }
    let (key_type, keys) = match keys.data_type() {
        DataType::Int64 => (Type::Int, Arc::clone(keys)),
        DataType::Utf8 => (Type::String, Arc::clone(keys)),
        _ => (Type::String, as_text(keys)),
    };
    let value_type = Type::from_arrow(values.data_type())
        .ok_or_else(|| ArrowError::CastError("its values have none of the language's types".into()))?;
    make_maps(&Type::map(key_type, value_type), maps.offsets(), vec![keys, Arc::clone(values)], maps.nulls().cloned())
}

fn as_text(column: &ArrayRef) -> ArrayRef {
    let cells = Cells::new(column);
    let mut texts = Builder::new(&Type::String, column.len());
    for row in 0..column.len() {
        if cells.is_null(row) {
            texts.push_null();
        } else {
            texts.push_written(|out| cells.write_text(row, out));
        }
    }
    texts.finish()
}

/// Writes each map as the text of a JSON object, with its entries as they are stored.
fn maps_as_json(maps: &MapArray, keys: &ArrayRef, values: &ArrayRef) -> ArrayRef {
    let keys = Cells::new(keys);
    let values = Cells::new(values);
    let mut texts = Builder::new(&Type::String, maps.len());
    for (row, offsets) in maps.value_offsets().windows(2).enumerate() {
        if maps.is_null(row) {
            texts.push_null();
            continue;
        }
        texts.push_written(|out| {
            out.push(b'{');
            for (index, entry) in (offsets[0] as usize..offsets[1] as usize).enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_json_string(&keys.shown(entry), out);
                out.push(b':');
                values.write_json(entry, out);
            }
            out.push(b'}');
        });
    }
    texts.finish()
}
