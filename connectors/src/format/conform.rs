//! Brings a typed column, as Parquet stores it, to a field's type.
//!
//! A column that surely fits is relabelled or widened. Any other is read value by value from its JSON spelling, so
//! the rules are those of text: nothing is rounded, and a value that does not fit spoils only its row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use weir_exec::column::{Builder, Cells, conform};
use weir_planner::text::TIME_RANGE;
use weir_planner::{Field, Type, UTC};

use super::Schema;
use super::json::{Json, ValueReader};
use super::numbers::NumberStyle;

pub struct Conformed {
    pub column: ArrayRef,
    /// The values as they were stored, in one of the language's types.
    pub stored: ArrayRef,
    /// The rows that do not fit, rising, and why.
    pub misfits: Vec<(u32, String)>,
}

pub fn conform_column(array: &ArrayRef, field: &Field, schema: &Schema) -> Result<Conformed, ArrowError> {
    let stored = in_own_type(array, field)?;
    if let Some(column) = as_it_is(&stored, field)? {
        return Ok(Conformed { column, stored, misfits: Vec::new() });
    }
    let (cells, mut builder) = (Cells::new(&stored), Builder::new(&field.ty, stored.len()));
    let mut reader = ValueReader::new(field, NumberStyle::Plain);
    let (mut text, mut misfits) = (Vec::new(), Vec::new());
    for row in 0..stored.len() {
        text.clear();
        cells.write_json(row, &mut text);
        let json = Json::document(&text);
        if let Err(fault) = reader.read(&json, 0, &mut builder) {
            misfits.push((row as u32, fault.describe(&json, 0, schema)));
            builder.truncate(row);
            builder.push_null();
        }
    }
    Ok(Conformed { column: builder.finish(), stored, misfits })
}

/// The same values in the nearest of the language's types.
fn in_own_type(array: &ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        DataType::Timestamp(unit, zone) => instants(array, *unit, zone.is_none(), field),
        DataType::UInt64 => conform(array, &DataType::Int64).or_else(|_| conform(array, &DataType::Decimal128(20, 0))),
        other => conform(array, &Type::from_arrow(other).unwrap_or(Type::String).arrow()),
    }
}

/// Times with no zone are on the field's wall clock, as they are in text.
fn instants(array: &ArrayRef, unit: TimeUnit, is_local: bool, field: &Field) -> Result<ArrayRef, ArrowError> {
    let counts = conform(array, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    let mut micros = match unit {
        TimeUnit::Second => counts.unary::<_, TimestampMicrosecondType>(|count| count.saturating_mul(1_000_000)),
        TimeUnit::Millisecond => counts.unary(|count| count.saturating_mul(1000)),
        TimeUnit::Microsecond => counts.reinterpret_cast(),
        TimeUnit::Nanosecond => counts.unary(|count| count.div_euclid(1000)),
    };
    let zone = &field.time.zone;
    if is_local && !zone.is_utc() && field.ty == Type::Timestamp {
        micros = micros.unary(|local| if TIME_RANGE.contains(&local) { zone.reaching(local) } else { local });
    }
    Ok(Arc::new(micros.with_timezone(UTC)))
}

/// The column, if no value of it needs a closer look.
fn as_it_is(stored: &ArrayRef, field: &Field) -> Result<Option<ArrayRef>, ArrowError> {
    if (field.not_null && stored.logical_null_count() > 0) || forbids_inner_nulls(field) {
        return Ok(None);
    }
    let wanted = field.ty.arrow();
    Ok(match (stored.data_type(), &field.ty) {
        (DataType::Timestamp(..), Type::Timestamp) => {
            let instants = stored.as_primitive::<TimestampMicrosecondType>().values();
            instants.iter().all(|instant| TIME_RANGE.contains(instant)).then(|| stored.clone())
        }
        (found, _) if *found == wanted => Some(stored.clone()),
        (DataType::Decimal128(digits, places), Type::Decimal(precision, scale)) if *places == *scale as i8 => {
            let decimals = stored.as_primitive::<Decimal128Type>();
            let fits = digits <= precision || decimals.validate_decimal_precision(*precision).is_ok();
            fits.then(|| Arc::new(decimals.clone().with_data_type(wanted)) as ArrayRef)
        }
        (DataType::Int64, Type::Float) => Some(conform(stored, &wanted)?),
        _ => None,
    })
}

fn forbids_inner_nulls(field: &Field) -> bool {
    field.children.iter().any(|child| child.not_null || forbids_inner_nulls(child))
}
