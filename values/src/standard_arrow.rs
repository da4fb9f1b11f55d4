//! Converts between weir's columns and those that other programs expect, in which a map is Arrow's `Map`, and `bytes`
//! is Arrow's `Binary`.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, LargeBinaryArray, ListArray, MapArray, StringArray, StructArray,
    UInt32Array, make_comparator, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, SortOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;

use crate::{Type, digits_to_bytes};

type Result<T> = std::result::Result<T, ArrowError>;

impl Type {
    /// Returns the Arrow type by which other programs know this type.
    #[doc(hidden)]
    pub fn standard_arrow(&self) -> DataType {
        if let Some((key, value)) = self.as_map() {
            return DataType::Map(standard_entry(key, value), false);
        }
        match self {
            _ if self.is_bytes() => DataType::Binary,
            Type::List(element) => DataType::new_list(element.standard_arrow(), true),
            Type::Record(columns) => DataType::Struct(
                columns.iter().map(|column| Field::new(&column.name, column.ty.standard_arrow(), true)).collect(),
            ),
            _ => self.arrow(),
        }
    }
}

fn standard_entry_fields(key: &Type, value: &Type) -> Fields {
    vec![Field::new("key", key.standard_arrow(), false), Field::new("value", value.standard_arrow(), true)].into()
}

fn standard_entry(key: &Type, value: &Type) -> FieldRef {
    Arc::new(Field::new_struct("entries", standard_entry_fields(key, value), false))
}

/// Converts a column of the type `ty` to [`Type::standard_arrow`].
pub fn to_standard_arrow(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    if !ty.has_map_or_bytes() {
        return Ok(array.clone());
    }
    if ty.contains(&|ty| matches!(ty, Type::List(_))) {
        // A slice of a list keeps the elements of all the other rows, which would be converted too. A copy has none.
        let every_row = UInt32Array::from_iter_values(0..array.len() as u32);
        return convert_to_standard(&take(array, &every_row, None)?, ty);
    }
    convert_to_standard(array, ty)
}

fn convert_to_standard(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    if !ty.has_map_or_bytes() {
        return Ok(array.clone());
    }
    if let Some((key, value)) = ty.as_map() {
        let lists = array.as_list::<i32>();
        let entries = lists.values().as_struct();
        let columns = vec![entries.column(0).clone(), convert_to_standard(entries.column(1), value)?];
        let entries = StructArray::try_new(standard_entry_fields(key, value), columns, None)?;
        let (offsets, nulls) = (lists.offsets().clone(), lists.nulls().cloned());
        return Ok(Arc::new(MapArray::try_new(standard_entry(key, value), offsets, entries, nulls, false)?));
    }
    Ok(match (ty, ty.standard_arrow()) {
        (Type::List(element), DataType::List(field)) => {
            let lists = array.as_list::<i32>();
            let elements = convert_to_standard(lists.values(), element)?;
            Arc::new(ListArray::try_new(field, lists.offsets().clone(), elements, lists.nulls().cloned())?)
        }
        (Type::Record(columns), DataType::Struct(fields)) => {
            let parts = array.as_struct().columns().iter().zip(columns);
            let parts = parts.map(|(part, column)| convert_to_standard(part, &column.ty)).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields, parts, array.nulls().cloned())?)
        }
        // Only `bytes` is left.
        _ => {
            let digits = array.as_struct().column(0).as_string::<i32>();
            let bytes_of = |row| array.is_valid(row).then(|| digits_to_bytes(digits.value(row)));
            Arc::new((0..array.len()).map(bytes_of).collect::<BinaryArray>())
        }
    })
}

/// Converts a column to the type `ty`, by Arrow's casts. A value that does not fit is an error, and never becomes null.
///
/// The column may hold any of Arrow's binary types where `ty` has `bytes`, and a `Map` where it has a map. A record's
/// fields go by position.
pub fn from_standard_arrow(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let cast = |to: &DataType| cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() });
    if !ty.has_map_or_bytes() || *array.data_type() == ty.arrow() {
        return cast(&ty.arrow());
    }
    if array.data_type().is_null() {
        return Ok(new_null_array(&ty.arrow(), array.len()));
    }
    let mismatch = || ArrowError::CastError(format!("{} is not {ty}", array.data_type()));
    if let Some((key, value)) = ty.as_map() {
        let maps = array.as_map_opt().ok_or_else(mismatch)?;
        let entries = vec![from_standard_arrow(maps.keys(), key)?, from_standard_arrow(maps.values(), value)?];
        return make_maps(ty, maps.offsets(), entries, maps.nulls().cloned());
    }
    Ok(match (ty, array.data_type()) {
        (Type::Record(columns), _) if ty.is_bytes() => {
            let digits = digits_of(cast(&DataType::LargeBinary)?.as_binary())?;
            let nulls = digits.nulls().cloned();
            Arc::new(StructArray::try_new(Type::arrow_fields(columns), vec![Arc::new(digits)], nulls)?)
        }
        (
            Type::List(element),
            DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _),
        ) => {
            let lists = cast(&DataType::List(field.clone()))?;
            let (_, offsets, elements, nulls) = lists.as_list::<i32>().clone().into_parts();
            let elements = from_standard_arrow(&elements, element)?;
            Arc::new(ListArray::try_new(element.arrow_element(), offsets, elements, nulls)?)
        }
        (Type::Record(columns), DataType::Struct(fields)) if fields.len() == columns.len() => {
            let parts = array.as_struct().columns().iter().zip(columns);
            let parts = parts.map(|(part, column)| from_standard_arrow(part, &column.ty)).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(Type::arrow_fields(columns), parts, array.nulls().cloned())?)
        }
        _ => return Err(mismatch()),
    })
}

/// Returns the strings by which `bytes` values hold these bytes.
fn digits_of(values: &LargeBinaryArray) -> Result<StringArray> {
    let offsets = values.value_offsets();
    let (start, end) = (offsets[0], offsets[values.len()]);
    if i32::try_from(2 * (end - start)).is_err() {
        return Err(ArrowError::CastError("a batch has more than 1GiB of bytes in one column".into()));
    }
    let bytes = &values.value_data()[start as usize..end as usize];
    let mut digits = vec![0; 2 * bytes.len()];
    hex::encode_to_slice(bytes, &mut digits).expect("there is room for two digits for each byte");
    let offsets = OffsetBuffer::new(offsets.iter().map(|offset| 2 * (offset - start) as i32).collect());
    StringArray::try_new(offsets, digits.into(), values.nulls().cloned())
}

/// Makes a column of the map type `ty` from `entries`, which are the keys and the values in any order.
///
/// Each map's entries are sorted. Of several with one key the last is kept, and one with a null key is left out.
pub fn make_maps(
    ty: &Type,
    offsets: &OffsetBuffer<i32>,
    entries: Vec<ArrayRef>,
    nulls: Option<arrow::buffer::NullBuffer>,
) -> Result<ArrayRef> {
    let DataType::List(entry) = ty.arrow() else { return Err(ArrowError::CastError(format!("{ty} is not a map"))) };
    let DataType::Struct(fields) = entry.data_type().clone() else {
        return Err(ArrowError::CastError(format!("{ty} is not a map")));
    };
    let keys = &entries[0];
    let compare = make_comparator(keys, keys, SortOptions::default())?;

    let mut kept: Vec<u32> = Vec::with_capacity(keys.len());
    let mut lengths = Vec::with_capacity(offsets.len());
    let mut order: Vec<usize> = Vec::new();
    for (row, bounds) in offsets.windows(2).enumerate() {
        order.clear();
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            // The sort is stable, so in reverse order the last of equal keys comes first, and stays.
            order.extend((bounds[0] as usize..bounds[1] as usize).rev().filter(|entry| keys.is_valid(*entry)));
            order.sort_by(|a, b| compare(*a, *b));
            order.dedup_by(|a, b| compare(*a, *b).is_eq());
        }
        lengths.push(order.len());
        kept.extend(order.iter().map(|entry| *entry as u32));
    }

    let entries = take(&StructArray::try_new(fields, entries, None)?, &UInt32Array::from(kept), None)?;
    Ok(Arc::new(ListArray::try_new(entry, OffsetBuffer::from_lengths(lengths), entries, nulls)?))
}

#[cfg(test)]
mod tests {
    use arrow::array::{BinaryBuilder, MapBuilder, StringBuilder};

    use super::*;

    type Entries<'a> = &'a [(&'a str, &'a [u8])];

    fn maps_of(rows: &[Option<Entries>], ty: &Type) -> ArrayRef {
        let mut maps = MapBuilder::new(None, StringBuilder::new(), BinaryBuilder::new());
        for row in rows {
            for (key, value) in row.unwrap_or_default() {
                maps.keys().append_value(key);
                maps.values().append_value(value);
            }
            maps.append(row.is_some()).unwrap();
        }
        from_standard_arrow(&(Arc::new(maps.finish()) as ArrayRef), ty).unwrap()
    }

    #[test]
    fn equal_maps_have_one_form_and_come_back_whole() {
        let ty = Type::map(Type::String, Type::bytes());
        let untidy = maps_of(&[Some(&[("b", b"old"), ("a", b"\xff\0"), ("b", b"")]), None, Some(&[])], &ty);
        let tidy = maps_of(&[Some(&[("a", b"\xff\0"), ("b", b"")]), None, Some(&[])], &ty);
        assert_eq!(&untidy, &tidy);

        let standard = to_standard_arrow(&tidy, &ty).unwrap();
        assert_eq!(standard.data_type(), &ty.standard_arrow());
        assert_eq!(standard.as_map().values().as_binary::<i32>().value(0), b"\xff\0");
        assert_eq!(&from_standard_arrow(&standard, &ty).unwrap(), &tidy);
    }

    #[test]
    fn a_slice_is_converted_without_the_other_rows() {
        let ty = Type::map(Type::String, Type::bytes());
        let last = maps_of(&[Some(&[("a", b"1"), ("b", b"2")]), Some(&[("c", b"3")])], &ty).slice(1, 1);
        let standard = to_standard_arrow(&last, &ty).unwrap();
        assert_eq!(standard.as_map().values().as_binary::<i32>(), &BinaryArray::from_iter_values([b"3"]));

        let bytes: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values([b"ab", b"cd"]).slice(1, 1));
        let held = from_standard_arrow(&bytes, &Type::bytes()).unwrap();
        assert_eq!(held.as_struct().column(0).as_string::<i32>().value(0), "6364");
    }
}
