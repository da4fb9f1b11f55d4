//! The functions of lists and maps that are weir's own.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, DynComparator, Int64Array, ListArray, UInt32Array,
    make_comparator,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, is_null, nullif, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type, i256};
use arrow::error::ArrowError;
use weir_values::{MAX_PRECISION, POWERS_OF_TEN, canonical_floats, make_maps};

use super::Outcome;
use crate::definitions::MAX_COLLECTED;
use crate::{ColumnFunction, ColumnResults, Type};

/// The indexes of a row's elements, unless its list is null.
fn elements_of(lists: &ListArray, row: usize) -> Option<Range<usize>> {
    let offsets = lists.value_offsets();
    lists.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize)
}

fn without_failures(values: impl Array + 'static) -> Outcome {
    Ok(ColumnResults::from(Arc::new(values) as ArrayRef))
}

/// Compares a value of `a` with one of `b` as `<` and `==` do, for which a null within a value is the greatest.
fn comparator(a: &ArrayRef, b: &ArrayRef) -> Result<DynComparator, ArrowError> {
    let order = SortOptions { descending: false, nulls_first: false };
    make_comparator(&canonical_floats(a)?, &canonical_floats(b)?, order)
}

/// `value in (list)`. As in SQL, it is null if no element is equal and some comparison had a null.
pub(crate) fn is_in(args: &[ArrayRef]) -> Outcome {
    let (values, lists) = (&args[0], args[1].as_list::<i32>());
    let compare = comparator(values, lists.values())?;
    let is_in_row = |row: usize| {
        let mut elements = elements_of(lists, row)?;
        if values.is_null(row) {
            return elements.is_empty().then_some(false);
        }
        if elements.clone().any(|element| compare(row, element).is_eq()) {
            return Some(true);
        }
        elements.all(|element| lists.values().is_valid(element)).then_some(false)
    };
    without_failures((0..values.len()).map(is_in_row).collect::<BooleanArray>())
}

/// `array_position(list, value, from)`, which counts from 1. A null value finds a null element.
pub(crate) fn position(args: &[ArrayRef]) -> Outcome {
    let lists = args[0].as_list::<i32>();
    let starts = args[2].as_primitive::<Int64Type>();
    let compare = comparator(&args[1], lists.values())?;
    let position_in = |row: usize| {
        let elements = elements_of(lists, row).filter(|_| starts.is_valid(row))?;
        let mut candidates = (1..).zip(elements).filter(|(position, _)| *position >= starts.value(row));
        candidates.find(|(_, element)| compare(row, *element).is_eq()).map(|(position, _)| position)
    };
    without_failures((0..lists.len()).map(position_in).collect::<Int64Array>())
}

/// `array_remove_all(list, value)`, which is null if either is.
pub(crate) fn remove_all(args: &[ArrayRef]) -> Outcome {
    let lists = args[0].as_list::<i32>();
    let compare = comparator(&args[1], lists.values())?;
    let mut kept: Vec<u32> = Vec::new();
    let mut offsets = vec![0];
    for row in 0..lists.len() {
        let others = elements_of(lists, row).into_iter().flatten().filter(|element| compare(row, *element).is_ne());
        kept.extend(others.map(|element| element as u32));
        offsets.push(kept.len() as i32);
    }

    let (element, _, values, nulls) = lists.clone().into_parts();
    let values = take(&values, &UInt32Array::from(kept), None)?;
    let shortened = ListArray::try_new(element, OffsetBuffer::new(offsets.into()), values, nulls)?;
    Ok(nullif(&shortened, &is_null(&args[1])?)?.into())
}

/// Gives the element of each list that compares in this way with all others. Nulls are skipped.
#[derive(Debug)]
pub(crate) struct Extreme(pub Ordering);

impl ColumnFunction for Extreme {
    fn call(&self, args: &[ArrayRef], rows: usize) -> Outcome {
        let lists = args[0].as_list::<i32>();
        let compare = comparator(lists.values(), lists.values())?;
        let extreme_of = |row: usize| {
            let values = elements_of(lists, row)?.filter(|element| lists.values().is_valid(*element));
            values.reduce(|best, next| if compare(next, best) == self.0 { next } else { best }).map(|best| best as u32)
        };
        Ok(take(lists.values(), &(0..rows).map(extreme_of).collect::<UInt32Array>(), None)?.into())
    }
}

/// `map[key]`
pub(crate) fn value_of_key(args: &[ArrayRef]) -> Outcome {
    let (maps, keys) = (args[0].as_list::<i32>(), &args[1]);
    let entries = maps.values().as_struct();
    let compare = comparator(keys, entries.column(0))?;
    let entry_of = |row: usize| {
        let mut entries = elements_of(maps, row).filter(|_| keys.is_valid(row))?;
        entries.find(|entry| compare(row, *entry).is_eq()).map(|entry| entry as u32)
    };
    Ok(take(entries.column(1), &(0..keys.len()).map(entry_of).collect::<UInt32Array>(), None)?.into())
}

/// Gives each map's keys as a list if it holds 0, and each map's values if it holds 1.
#[derive(Debug)]
pub(crate) struct EntryPart(pub usize);

impl ColumnFunction for EntryPart {
    fn call(&self, args: &[ArrayRef], _rows: usize) -> Outcome {
        let (_, offsets, entries, nulls) = args[0].as_list::<i32>().clone().into_parts();
        let part = entries.as_struct().column(self.0).clone();
        let element = Arc::new(Field::new_list_field(part.data_type().clone(), true));
        without_failures(ListArray::try_new(element, offsets, part, nulls)?)
    }
}

/// Makes maps of the type that it holds from lists of records, each of which has a key and then a value.
#[derive(Debug)]
pub(crate) struct MapFromEntries(pub Type);

impl ColumnFunction for MapFromEntries {
    fn call(&self, args: &[ArrayRef], _rows: usize) -> Outcome {
        let (_, offsets, entries, nulls) = args[0].as_list::<i32>().clone().into_parts();
        // A null entry has a null key, and so is left out.
        let keys = nullif(entries.as_struct().column(0), &is_null(&entries)?)?;
        Ok(make_maps(&self.0, &offsets, vec![keys, entries.as_struct().column(1).clone()], nulls)?.into())
    }
}

/// Sums each list of decimals exactly, as a decimal of 38 digits. Nulls are skipped, and no values give null.
pub(crate) fn exact_sum(args: &[ArrayRef]) -> Outcome {
    let lists = args[0].as_list::<i32>();
    let decimals = lists.values().as_primitive::<Decimal128Type>();
    let limit = POWERS_OF_TEN[usize::from(MAX_PRECISION)].unsigned_abs();
    let mut failures = Vec::new();
    let sum_of = |row: usize| {
        let values = elements_of(lists, row)?.filter(|element| decimals.is_valid(*element));
        let sum = values.map(|element| i256::from_i128(decimals.value(element))).reduce(i256::wrapping_add)?;
        let sum = sum.to_i128().filter(|sum| sum.unsigned_abs() < limit);
        if sum.is_none() {
            failures.push((row, format!("the sum has more than {MAX_PRECISION} digits")));
        }
        sum
    };
    let sums: Decimal128Array = (0..lists.len()).map(sum_of).collect();
    let sums = sums.with_data_type(DataType::Decimal128(MAX_PRECISION, decimals.scale()));
    Ok(ColumnResults { values: Arc::new(sums), failures })
}

/// Passes on the lists that `collect` has made, and fails for those that may lack values.
pub(crate) fn check_collected(args: &[ArrayRef]) -> Outcome {
    let lists = args[0].as_list::<i32>();
    let is_too_long = |row: usize| Some(elements_of(lists, row).is_some_and(|all| all.len() > MAX_COLLECTED));
    let too_long: BooleanArray = (0..lists.len()).map(is_too_long).collect();
    let cause = |row| (row, format!("one key has more than {MAX_COLLECTED} values; `last_n` keeps only the latest"));
    Ok(ColumnResults {
        values: nullif(lists, &too_long)?,
        failures: too_long.values().set_indices().map(cause).collect(),
    })
}
