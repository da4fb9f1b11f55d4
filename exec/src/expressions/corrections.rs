//! Holds DataFusion's functions to the language's rules, by adjusting what they are given and checking what they give.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::binary;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use datafusion_common::{Result, exec_err};
use datafusion_expr::ColumnarValue;
use weir_planner::Type;
use weir_values::{DAY, POWERS_OF_TEN, TIME_RANGE, Zone};

use super::cast;
use super::lengths::{MOST_TEXT, TOO_LONG, longest};
use crate::data::column::conform;

/// No number has a digit so many places from the point.
const MOST_PLACES: i64 = 400;

/// Converts an argument of the function `name` to the type of its parameter.
pub fn argument(name: &str, array: ArrayRef, parameter: &DataType) -> Result<ArrayRef> {
    let array: ArrayRef = match (name, array.data_type()) {
        // Arrow spells infinity and negative zero in its own way.
        (_, DataType::Float64) if parameter.is_string() => {
            cast::apply(&array, &Type::String, false, &Zone::default()).0
        }
        // DataFusion orders a NaN by its sign, so that of `infinity - infinity` would be the least of all floats.
        ("greatest" | "least", DataType::Float64) => {
            let floats = array.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { value.abs() } else { value }))
        }
        // DataFusion would keep only the low 32 bits of the number of places.
        ("trunc", DataType::Int64) if *parameter == DataType::Int64 => {
            let places = array.as_primitive::<Int64Type>();
            Arc::new(places.unary::<_, Int64Type>(|places| places.clamp(-MOST_PLACES, MOST_PLACES)))
        }
        // Its signature takes a bare null, but the function does not.
        ("trunc", DataType::Null) if parameter.is_null() => return Ok(conform(&array, &DataType::Float64)?),
        _ => array,
    };
    Ok(conform(&array, parameter)?)
}

/// Copies the text of `to_date` to each row if a pattern comes from a column, since DataFusion takes no other mix.
pub fn spread_text(name: &str, args: &mut [ColumnarValue], rows: usize) -> Result<()> {
    if name == "to_date" && args.iter().any(|arg| matches!(arg, ColumnarValue::Array(_))) {
        args[0] = ColumnarValue::Array(args[0].to_array(rows)?);
    }
    Ok(())
}

/// Fails if any value of `result`, which the function `name` made of `args`, is more than the type `ty` holds.
pub fn result(name: &str, args: &[ColumnarValue], result: ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let fits = match (name, args, ty) {
        ("round" | "trunc", [values, places], Type::Float) => return without_overflow(result, values, places),
        (_, _, Type::String) if longest(&result) > MOST_TEXT => return exec_err!("{TOO_LONG}"),
        // The end of the last window of 9999 is in the next year, and so is the last instant's date east of Greenwich.
        ("greatest" | "least", ..) => true,
        ("to_date", [time], _) if matches!(time.data_type(), DataType::Timestamp(..)) => true,
        (_, _, Type::Timestamp) => all::<TimestampMicrosecondType>(&result, |time| TIME_RANGE.contains(&time)),
        (_, _, Type::Date) => {
            let days = TIME_RANGE.start() / DAY..=TIME_RANGE.end() / DAY;
            all::<Date32Type>(&result, |day| days.contains(&i64::from(day)))
        }
        (_, _, Type::Decimal(precision, _)) => {
            let limit = POWERS_OF_TEN[usize::from(*precision)].unsigned_abs();
            all::<Decimal128Type>(&result, |unscaled| unscaled.unsigned_abs() < limit)
        }
        _ => true,
    };
    if fits { Ok(result) } else { exec_err!("its result overflows {ty}") }
}

/// Whether every value that is not null passes `test`. Nulls are looked at only if some slot does not.
fn all<T: ArrowPrimitiveType>(array: &ArrayRef, test: impl Fn(T::Native) -> bool) -> bool {
    let array = array.as_primitive::<T>();
    array.values().iter().all(|value| test(*value)) || array.iter().flatten().all(test)
}

/// DataFusion rounds a float by multiplying it by a power of ten and dividing it again, which can overflow on the way.
fn without_overflow(rounded: ArrayRef, values: &ColumnarValue, places: &ColumnarValue) -> Result<ArrayRef> {
    if all::<Float64Type>(&rounded, f64::is_finite) {
        return Ok(rounded);
    }
    let values = conform(&values.to_array(rounded.len())?, &DataType::Float64)?;
    let places = conform(&places.to_array(rounded.len())?, &DataType::Int64)?;
    // A value that overflows has no digits at so many places. A power that underflows is above every value.
    let fallback: Float64Array =
        binary(values.as_primitive::<Float64Type>(), places.as_primitive::<Int64Type>(), |value, places| {
            if places >= 0 || !value.is_finite() {
                value
            } else if places < -i64::from(f64::MAX_10_EXP) {
                0.0
            } else {
                f64::INFINITY.copysign(value)
            }
        })?;
    let mended: Float64Array =
        binary(
            rounded.as_primitive::<Float64Type>(),
            &fallback,
            |rounded, fallback| {
                if rounded.is_finite() { rounded } else { fallback }
            },
        )?;
    Ok(Arc::new(mended))
}
