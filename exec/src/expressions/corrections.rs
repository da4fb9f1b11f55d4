//! Makes DataFusion's functions follow the language's rules, by adjusting their arguments and checking their results.
//!
//! Every known difference between the two is handled here, except for the length of text, which `text_limit` forecasts.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::binary;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use datafusion_common::{Result, exec_err};
use datafusion_expr::ColumnarValue;
use weir_planner::Type;
use weir_values::{DAY, POWERS_OF_TEN, TIME_RANGE, Zone, canonical_floats, to_standard_arrow};

use super::cast::{self, OnCastFailure};
use super::text_limit::{MAX_ROW_TEXT_BYTES, TOO_LONG, longest_text};
use crate::data::column::conform;

/// No number has a digit this many places from the decimal point, on either side of it.
const MAX_DECIMAL_PLACES: i64 = 400;
const MAX_LIST_INDEX: i64 = 1 << 29;
/// The most elements of a list that a function makes of shorter ones. A `fold` could otherwise double it with each row.
const MAX_LIST_LENGTH: usize = 1_000_000;

/// Converts an argument of the function `name` to the type of its parameter.
pub(crate) fn adapt_argument(name: &str, array: ArrayRef, parameter: &DataType) -> Result<ArrayRef> {
    let array: ArrayRef = match (name, array.data_type()) {
        (_, DataType::Struct(_)) if parameter.is_binary() => to_standard_arrow(&array, &Type::bytes())?,
        // Arrow's own cast would write infinity and negative zero differently from the language.
        (_, DataType::Float64) if parameter.is_string() => {
            cast::apply(&array, &Type::String, OnCastFailure::FailRow, &Zone::default()).array
        }
        // DataFusion orders a NaN by its sign, so `infinity - infinity` would be the least of all floats.
        ("greatest" | "least", DataType::Float64) => {
            let floats = array.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { value.abs() } else { value }))
        }
        // DataFusion would add to an index, and could overflow. No list is that long.
        ("array_slice", DataType::Int64) => {
            let indexes = array.as_primitive::<Int64Type>();
            Arc::new(indexes.unary::<_, Int64Type>(|index| index.clamp(-MAX_LIST_INDEX, MAX_LIST_INDEX)))
        }
        // DataFusion compares the elements of lists by their bits.
        _ if name.starts_with("array_") => canonical_floats(&array)?,
        // DataFusion would keep only the low 32 bits of the number of places.
        ("trunc", DataType::Int64) if *parameter == DataType::Int64 => {
            let places = array.as_primitive::<Int64Type>();
            Arc::new(places.unary::<_, Int64Type>(|places| places.clamp(-MAX_DECIMAL_PLACES, MAX_DECIMAL_PLACES)))
        }
        // The signature of `trunc` accepts an untyped null, but its implementation does not.
        ("trunc", DataType::Null) if parameter.is_null() => return Ok(conform(&array, &DataType::Float64)?),
        _ => array,
    };
    Ok(conform(&array, parameter)?)
}

/// Repeats a scalar first argument of `to_date` for each row if a pattern comes from a column. DataFusion does not
/// accept a scalar text together with a column of patterns.
pub(crate) fn broadcast_to_date_text(name: &str, args: &mut [ColumnarValue], rows: usize) -> Result<()> {
    if name == "to_date" && args.iter().any(|arg| matches!(arg, ColumnarValue::Array(_))) {
        args[0] = ColumnarValue::Array(args[0].to_array(rows)?);
    }
    Ok(())
}

/// Checks the `result` that the function `name` gave for `args`, and fails if any value is out of the range of `ty`.
///
/// It returns the result unchanged, except where rounding a float has overflowed.
pub(crate) fn check_result(name: &str, args: &[ColumnarValue], result: ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let fits = match (name, args, ty) {
        ("round" | "trunc", [values, places], Type::Float) => return repair_rounding(result, values, places),
        (_, _, Type::String) if longest_text(&result) > MAX_ROW_TEXT_BYTES => return exec_err!("{TOO_LONG}"),
        ("array_append" | "array_concat" | "array_prepend" | "array_union", ..)
            if longest_list(&result) > MAX_LIST_LENGTH =>
        {
            return exec_err!("its result would have more than {MAX_LIST_LENGTH} elements");
        }
        // These may rightly give a value past the year 9999. The last window of that year ends in the next, and east of
        // Greenwich the date of the last instant is in the next year too.
        ("greatest" | "least", ..) => true,
        ("to_date", [time], _) if matches!(time.data_type(), DataType::Timestamp(..)) => true,
        (_, _, Type::Timestamp) => all_values::<TimestampMicrosecondType>(&result, |time| TIME_RANGE.contains(&time)),
        (_, _, Type::Date) => {
            let days = TIME_RANGE.start() / DAY..=TIME_RANGE.end() / DAY;
            all_values::<Date32Type>(&result, |day| days.contains(&i64::from(day)))
        }
        (_, _, Type::Decimal(precision, _)) => {
            let limit = POWERS_OF_TEN[usize::from(*precision)].unsigned_abs();
            all_values::<Decimal128Type>(&result, |unscaled| unscaled.unsigned_abs() < limit)
        }
        _ => true,
    };
    if fits { Ok(result) } else { exec_err!("its result overflows {ty}") }
}

fn longest_list(array: &ArrayRef) -> usize {
    array.as_list_opt::<i32>().and_then(|lists| lists.offsets().lengths().max()).unwrap_or(0)
}

/// Whether every value that is not null passes `test`.
///
/// The first pass is fast because it ignores the null mask. Only if it fails, perhaps on the arbitrary value behind a
/// null, is the mask read.
fn all_values<T: ArrowPrimitiveType>(array: &ArrayRef, test: impl Fn(T::Native) -> bool) -> bool {
    let array = array.as_primitive::<T>();
    array.values().iter().all(|value| test(*value)) || array.iter().flatten().all(test)
}

/// Replaces the results of `round` or `trunc` that are not finite with the right ones.
///
/// DataFusion rounds a float by multiplying it by a power of ten and dividing it again, which can overflow on the way.
fn repair_rounding(rounded: ArrayRef, values: &ColumnarValue, places: &ColumnarValue) -> Result<ArrayRef> {
    if all_values::<Float64Type>(&rounded, f64::is_finite) {
        return Ok(rounded);
    }

    let values = conform(&values.to_array(rounded.len())?, &DataType::Float64)?;
    let places = conform(&places.to_array(rounded.len())?, &DataType::Int64)?;
    let fallback: Float64Array =
        binary(values.as_primitive::<Float64Type>(), places.as_primitive::<Int64Type>(), round_out_of_range)?;
    let finite_or_fallback = |rounded: f64, fallback: f64| if rounded.is_finite() { rounded } else { fallback };
    let repaired: Float64Array = binary(rounded.as_primitive::<Float64Type>(), &fallback, finite_or_fallback)?;
    Ok(Arc::new(repaired))
}

/// What rounding `value` to `places` decimal places should give, in a case where DataFusion's result is not finite.
fn round_out_of_range(value: f64, places: i64) -> f64 {
    if places >= 0 || !value.is_finite() {
        // A value that overflows when it is scaled up has no digits at that many places, so rounding leaves it as it
        // is.
        value
    } else if places < -i64::from(f64::MAX_10_EXP) {
        // The unit that is rounded to is larger than any float.
        0.0
    } else {
        // The value really does round to more than the largest float.
        f64::INFINITY.copysign(value)
    }
}
