//! Fails the rows whose results Arrow can hold and weir cannot, such as a timestamp in the year 10000.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, DecimalType, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use weir_planner::ColumnResults;
use weir_values::{DAY, TIME_RANGE};

/// The most text that any function may give in one value.
const MAX_TEXT_BYTES: usize = 64 << 20;
const TOO_LONG: &str = "its result is longer than the limit of 64 MiB";
const OUTSIDE_YEARS: &str = "its result lies outside the years 0000 to 9999";
const TOO_MANY_DIGITS: &str = "its result has more digits than its decimal type";

/// Makes each of `values` that is out of range null, and adds its row to the `failures`, which come out in order.
pub(super) fn fail_rows_out_of_range(
    values: ArrayRef,
    failures: Vec<(usize, String)>,
) -> Result<ColumnResults, ArrowError> {
    let misfits = out_of_range(values.as_ref());
    if misfits.is_empty() {
        return Ok(ColumnResults { values, failures });
    }
    let mut causes: BTreeMap<usize, String> = misfits.into_iter().map(|(row, cause)| (row, cause.into())).collect();
    causes.extend(failures);
    let has_failed: BooleanArray = (0..values.len()).map(|row| Some(causes.contains_key(&row))).collect();
    Ok(ColumnResults { values: nullif(&values, &has_failed)?, failures: causes.into_iter().collect() })
}

/// The index of each value that is out of range or holds one that is, with the cause. An index may come twice.
fn out_of_range(array: &dyn Array) -> Vec<(usize, &'static str)> {
    let mut misfits = match array.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let times = array.as_primitive::<TimestampMicrosecondType>().values().iter();
            failing(times.map(|micros| TIME_RANGE.contains(micros)), OUTSIDE_YEARS)
        }
        DataType::Date32 => {
            let dates = array.as_primitive::<Date32Type>().values().iter();
            failing(dates.map(|days| TIME_RANGE.contains(&i64::from(*days).saturating_mul(DAY))), OUTSIDE_YEARS)
        }
        DataType::Decimal128(precision, _) => {
            let numbers = array.as_primitive::<Decimal128Type>().values().iter();
            let fits = |digits: &i128| Decimal128Type::is_valid_decimal_precision(*digits, *precision);
            failing(numbers.map(fits), TOO_MANY_DIGITS)
        }
        DataType::Utf8 => too_long(array.as_string::<i32>().offsets()),
        DataType::Binary => too_long(array.as_binary::<i32>().offsets()),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().flat_map(|part| out_of_range(part.as_ref())).collect()
        }
        DataType::List(_) => in_elements(array.as_list::<i32>().values().as_ref(), array.as_list::<i32>().offsets()),
        DataType::Map(..) => in_elements(array.as_map().entries(), array.as_map().offsets()),
        _ => Vec::new(),
    };
    // Any bits may lie behind a null.
    misfits.retain(|(index, _)| array.is_valid(*index));
    misfits
}

fn failing(fits: impl Iterator<Item = bool>, cause: &'static str) -> Vec<(usize, &'static str)> {
    fits.enumerate().filter(|(_, fits)| !fits).map(|(index, _)| (index, cause)).collect()
}

fn too_long(offsets: &OffsetBuffer<i32>) -> Vec<(usize, &'static str)> {
    failing(offsets.lengths().map(|length| length <= MAX_TEXT_BYTES), TOO_LONG)
}

/// Finds the lists that hold `elements` which are out of range.
fn in_elements(elements: &dyn Array, offsets: &OffsetBuffer<i32>) -> Vec<(usize, &'static str)> {
    let list_of = |(element, cause): (usize, &'static str)| {
        let lists_begun = offsets.partition_point(|start| *start as usize <= element);
        (1..offsets.len()).contains(&lists_begun).then(|| (lists_begun - 1, cause))
    };
    out_of_range(elements).into_iter().filter_map(list_of).collect()
}
