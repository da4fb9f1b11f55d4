//! Converts a typed column, as Parquet or Avro stores it, to a field's type.
//!
//! A column that surely fits is relabelled or widened. In any other, each value is written as JSON and read back, so
//! the rules are those of text: nothing is rounded, and a value that does not fit rejects only its own row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use weir_exec::column::{Builder, Cells, conform};
use weir_planner::{Field, Type};
use weir_values::{DAY, TIME_RANGE};

use super::SourceSchema;
use super::json::{JsonText, ValueReader};
use super::numbers::NumberStyle;

/// A column that has been converted to its field's type.
pub(crate) struct Conformed {
    /// The converted values, with a null for each that does not fit.
    pub column: ArrayRef,
    /// The values as they were stored, in one of the language's types.
    pub stored: ArrayRef,
    /// The index of each row whose value does not fit, in ascending order, with the reason.
    pub malformed: Vec<(u32, String)>,
}

/// Converts `stored`, which must already have one of the language's types, to the type of `field`.
pub(crate) fn conform_column(stored: &ArrayRef, field: &Field, schema: &SourceSchema) -> Result<Conformed, ArrowError> {
    let stored = Arc::clone(stored);
    if let Some(column) = convert_whole(&stored, field)? {
        return Ok(Conformed { column, stored, malformed: Vec::new() });
    }

    let cells = Cells::new(&stored);
    let mut builder = Builder::new(&field.ty, stored.len());
    let mut reader = ValueReader::new(field, NumberStyle::Plain);
    let mut text = Vec::new();
    let mut malformed = Vec::new();
    for row in 0..stored.len() {
        text.clear();
        cells.write_json(row, &mut text);
        let json = JsonText::document(&text);
        if let Err(error) = reader.read(&json, 0, &mut builder) {
            malformed.push((row as u32, error.describe(&json, 0, schema)));
            builder.truncate(row);
            builder.push_null();
        }
    }
    Ok(Conformed { column: builder.finish(), stored, malformed })
}

/// Converts the column as a whole. Returns None if its values must be checked one by one.
fn convert_whole(stored: &ArrayRef, field: &Field) -> Result<Option<ArrayRef>, ArrowError> {
    if (field.not_null && stored.logical_null_count() > 0) || forbids_inner_nulls(field) {
        return Ok(None);
    }
    let wanted = field.ty.arrow();
    Ok(match (stored.data_type(), &field.ty) {
        (found, _) if *found == wanted => has_times_in_range(stored).then(|| stored.clone()),
        (DataType::Decimal128(stored_precision, stored_scale), Type::Decimal(precision, scale))
            if *stored_scale == *scale as i8 =>
        {
            let decimals = stored.as_primitive::<Decimal128Type>();
            let fits = stored_precision <= precision || decimals.validate_decimal_precision(*precision).is_ok();
            fits.then(|| Arc::new(decimals.clone().with_data_type(wanted)) as ArrayRef)
        }
        (DataType::Int64, Type::Float) => Some(conform(stored, &wanted)?),
        _ => None,
    })
}

fn forbids_inner_nulls(field: &Field) -> bool {
    field.children.iter().any(|child| child.not_null || forbids_inner_nulls(child))
}

/// Whether every date and timestamp, at any depth, lies in the years that the language has.
fn has_times_in_range(array: &ArrayRef) -> bool {
    match array.data_type() {
        DataType::Timestamp(..) => {
            array.as_primitive::<TimestampMicrosecondType>().values().iter().all(|instant| TIME_RANGE.contains(instant))
        }
        DataType::Date32 => {
            let days = (TIME_RANGE.start() / DAY) as i32..=(TIME_RANGE.end() / DAY) as i32;
            array.as_primitive::<Date32Type>().values().iter().all(|day| days.contains(day))
        }
        DataType::List(_) => has_times_in_range(array.as_list::<i32>().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().all(has_times_in_range),
        _ => true,
    }
}
