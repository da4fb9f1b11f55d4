//! Calls DataFusion's functions, and finds the rows that they fail for.
//!
//! Such a function fails for a whole column at once. So the rows of a failed call are bisected until each row that is
//! to blame stands alone, and the other rows get their results. A panic inside a function is a failure like any other.
//!
//! A function that is not DataFusion's names the rows that it fails for, and is called once.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, nullif};
use datafusion_common::ScalarValue;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs};
use weir_planner::{BoundFunction, ColumnResults, Function, Type};
use weir_values::from_standard_arrow;

use super::corrections;
use super::operand::{ActiveRows, Evaluated, FailedValue, Operand};
use super::selection::RowSelection;
use super::text_limit::{self, TextForecast, longest_text};
use crate::{Error, Result, catch_panic};

/// The words that come before the message of a panic, in the cause of a failure.
pub(crate) const PANIC_PREFIX: &str = "it cannot handle these values";

/// Calls `function`, whose result has the type `ty`, for `rows` rows of `args`.
///
/// A row that [`text_limit`] rules out fails, or gives null, without being passed to the function. If the text of the
/// other rows would take more than `text_budget` bytes in all, the call gives [`Error::TooMuchText`].
pub(crate) fn apply(
    function: &Function,
    args: &[Operand],
    rows: usize,
    ty: &Type,
    active: ActiveRows,
    text_budget: usize,
) -> Result<Evaluated> {
    if let Some(bound) = function.bound() {
        return apply_bound(function, bound, args, rows, ty, active);
    }
    let result_length =
        |args: &[Operand], row: usize| invoke(function, args, row..row + 1, ty).map_or(0, |text| longest_text(&text));
    let Some(forecasts) = text_limit::forecast(function.udf.name(), args, rows, &result_length) else {
        return compute(function, args, rows, ty, active);
    };
    if forecasts.iter().filter_map(|forecast| forecast.bytes()).sum::<usize>() > text_budget {
        return Err(Error::TooMuchText);
    }
    let allowed = BooleanBuffer::collect_bool(rows, |row| forecasts[row].bytes().is_some());
    if allowed.count_set_bits() == rows {
        return compute(function, args, rows, ty, active);
    }

    let mut failures = Vec::new();
    for (row, forecast) in forecasts.iter().enumerate() {
        if let TextForecast::Fails(cause) = forecast {
            failures.push(failed_call(function, row, cause));
        }
    }

    let selection = RowSelection::of_set_bits(&allowed);
    if selection.rows.is_empty() {
        return Ok(Evaluated { array: new_null_array(&ty.arrow(), rows), failures });
    }
    let selected = compute(function, &selection.gather(args)?, selection.rows.len(), ty, None)?;
    for FailedValue { row, cause } in selected.failures {
        failures.push(FailedValue { row: selection.rows.value(row) as usize, cause });
    }
    Ok(Evaluated { array: selection.scatter(&selected.array)?, failures })
}

/// Calls a function that is not DataFusion's. It may be costly, as one in Python is, and so gets only the active rows.
fn apply_bound(
    function: &Function,
    bound: &BoundFunction,
    args: &[Operand],
    rows: usize,
    ty: &Type,
    active: ActiveRows,
) -> Result<Evaluated> {
    let selection = active.filter(|active| active.count_set_bits() < rows).map(RowSelection::of_set_bits);
    let selected_rows = selection.as_ref().map_or(rows, |selection| selection.rows.len());
    if selected_rows == 0 {
        return Ok(Evaluated::without_failures(new_null_array(&ty.arrow(), rows)));
    }

    let selected = selection.as_ref().map_or_else(|| Ok(args.to_vec()), |selection| selection.gather(args))?;
    let columns: Vec<ArrayRef> = selected.into_iter().map(|arg| arg.broadcast(selected_rows)).collect::<Result<_>>()?;
    let ColumnResults { values, failures } = bound
        .implementation
        .call(&columns, selected_rows)
        .map_err(|fault| Error::outside(fault.message, fault.hint))?;

    let row_in_chunk = |row: usize| selection.as_ref().map_or(row, |selection| selection.rows.value(row) as usize);
    let failures = failures.iter().map(|(row, cause)| failed_call(function, row_in_chunk(*row), cause)).collect();
    let array = selection.as_ref().map_or_else(|| Ok(values.clone()), |selection| selection.scatter(&values))?;
    Ok(Evaluated { array, failures })
}

fn failed_call(function: &Function, row: usize, cause: &str) -> FailedValue {
    let name = function.bound().map_or(function.udf.name(), |bound| &bound.name);
    FailedValue { row, cause: format!("`{name}` failed: {cause}") }
}

/// Tries the function on a selection of the rows if one is worth making, then on all rows, and at last by bisection.
fn compute(function: &Function, args: &[Operand], rows: usize, ty: &Type, active: ActiveRows) -> Result<Evaluated> {
    if let Some(selection) = RowSelection::if_worthwhile(function.udf.name(), args, rows, active) {
        if selection.rows.is_empty() {
            return Ok(Evaluated::without_failures(new_null_array(&ty.arrow(), rows)));
        }
        if let Ok(results) = invoke(function, &selection.gather(args)?, 0..selection.rows.len(), ty) {
            return Ok(Evaluated::without_failures(selection.scatter(&results)?));
        }
    }
    if let Ok(results) = invoke(function, args, 0..rows, ty) {
        return Ok(Evaluated::without_failures(results));
    }

    // The inactive rows are those that a condition guards against, so they are the likely cause. Their results are not
    // needed, and making their arguments null saves the search for each of them.
    let mut args = args.to_vec();
    if let Some(active) = active {
        for arg in args.iter_mut().filter(|arg| !arg.is_scalar) {
            arg.array = nullif(&arg.array, &BooleanArray::new(!active, None))?;
        }
    }
    bisect(function, &args, 0..rows, ty)
}

/// Calls the function on `rows`, and halves each range that fails until it is a single row.
fn bisect(function: &Function, args: &[Operand], rows: Range<usize>, ty: &Type) -> Result<Evaluated> {
    let mut results = Vec::new();
    let mut failures = Vec::new();
    let mut pending = vec![rows];
    while let Some(range) = pending.pop() {
        match invoke(function, args, range.clone(), ty) {
            Ok(result) => results.push(result),
            Err(_) if range.len() > 1 => {
                // The first half goes on top of the stack, so that the results come in the order of the rows.
                let middle = range.start + range.len() / 2;
                pending.push(middle..range.end);
                pending.push(range.start..middle);
            }
            Err(cause) => {
                failures.push(failed_call(function, range.start, &cause));
                results.push(new_null_array(&ty.arrow(), range.len()));
            }
        }
    }
    let results: Vec<&dyn Array> = results.iter().map(|result| result.as_ref()).collect();
    Ok(Evaluated { array: concat(&results)?, failures })
}

/// Calls the function once. Returns its results for these rows, or why it failed for at least one of them.
fn invoke(
    function: &Function,
    args: &[Operand],
    rows: Range<usize>,
    ty: &Type,
) -> std::result::Result<ArrayRef, String> {
    match catch_panic(|| invoke_may_panic(function, args, rows, ty)) {
        Ok(outcome) => outcome.map_err(|error| error.message().into_owned()),
        Err(panic) => Err(format!("{PANIC_PREFIX}: {panic}")),
    }
}

fn invoke_may_panic(
    function: &Function,
    args: &[Operand],
    rows: Range<usize>,
    ty: &Type,
) -> datafusion_common::Result<ArrayRef> {
    let name = function.udf.name();
    let mut values = Vec::new();
    for (arg, parameter) in args.iter().zip(&function.parameters) {
        let array = if arg.is_scalar { arg.array.clone() } else { arg.array.slice(rows.start, rows.len()) };
        let array = corrections::adapt_argument(name, array, parameter.data_type())?;
        if arg.is_scalar {
            values.push(ColumnarValue::Scalar(ScalarValue::try_from_array(&array, 0)?));
        } else {
            values.push(ColumnarValue::Array(array));
        }
    }
    corrections::broadcast_to_date_text(name, &mut values, rows.len())?;

    let result = function.udf.invoke_with_args(ScalarFunctionArgs {
        args: values.clone(),
        arg_fields: function.parameters.clone(),
        number_rows: rows.len(),
        return_field: function.result.clone(),
        config_options: function.config.clone(),
    })?;
    let result = from_standard_arrow(&result.into_array(rows.len())?, ty)?;
    corrections::check_result(name, &values, result, ty)
}
