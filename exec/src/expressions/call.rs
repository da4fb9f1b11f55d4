//! Calls DataFusion's functions. They fail for a whole column at once, so a failed call is halved until the rows to
//! blame stand alone. A panic inside a function is a failure like any other.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, nullif, take};
use datafusion_common::ScalarValue;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs};
use weir_planner::{Function, Type};

use super::lengths::{self, Forecast, longest};
use super::repeats::{self, Selection};
use super::{Active, Outcome, Value, corrections};
use crate::data::column::conform;
use crate::{Error, Result, catch_panic};

/// Stands before the message of a panic.
pub const PANICKED: &str = "it cannot handle these values";

/// A row that [`lengths`] refuses fails without being computed. The others' text may take `room` bytes in all.
pub fn apply(
    function: &Function,
    args: &[Value],
    rows: usize,
    ty: &Type,
    active: Active,
    room: usize,
) -> Result<Outcome> {
    let probe =
        |args: &[Value], row: usize| invoke(function, args, row..row + 1, ty).map_or(0, |result| longest(&result));
    let Some(forecasts) = lengths::foresee(function.udf.name(), args, rows, &probe) else {
        return compute(function, args, rows, ty, active);
    };
    let fits = BooleanBuffer::collect_bool(rows, |row| forecasts[row].bytes().is_some());
    if forecasts.iter().filter_map(|forecast| forecast.bytes()).sum::<usize>() > room {
        return Err(Error::TooMuchText);
    } else if fits.count_set_bits() == rows {
        return compute(function, args, rows, ty, active);
    }
    let mut failures = Vec::new();
    for (row, forecast) in forecasts.iter().enumerate() {
        if let Forecast::Fails(cause) = forecast {
            failures.push((row, failure(function, cause)));
        }
    }
    let Selection { rows: kept, results } = repeats::only_active(&fits);
    if kept.is_empty() {
        return Ok((new_null_array(&ty.arrow(), rows), failures));
    }
    let (result, failed) = compute(function, &selected(args, &kept)?, kept.len(), ty, None)?;
    failures.extend(failed.into_iter().map(|(row, cause)| (kept.value(row) as usize, cause)));
    Ok((take(&result, &results, None)?, failures))
}

fn failure(function: &Function, cause: &str) -> String {
    format!("`{}` failed: {cause}", function.udf.name())
}

fn selected(args: &[Value], rows: &UInt32Array) -> Result<Vec<Value>> {
    let select = |arg: &Value| -> Result<Value> {
        Ok(if arg.is_scalar { arg.clone() } else { Value::column(take(&arg.array, rows, None)?) })
    };
    args.iter().map(select).collect()
}

fn compute(function: &Function, args: &[Value], rows: usize, ty: &Type, active: Active) -> Result<Outcome> {
    if let Some(Selection { rows, results }) = repeats::select(function.udf.name(), args, rows, active) {
        if rows.is_empty() {
            return Ok((new_null_array(&ty.arrow(), results.len()), Vec::new()));
        } else if let Ok(result) = invoke(function, &selected(args, &rows)?, 0..rows.len(), ty) {
            return Ok((take(&result, &results, None)?, Vec::new()));
        }
    }
    if let Ok(result) = invoke(function, args, 0..rows, ty) {
        return Ok((result, Vec::new()));
    }
    // The rows that a condition guards against are the likely culprits, and nobody needs their results.
    let mut args = args.to_vec();
    if let Some(active) = active {
        for arg in args.iter_mut().filter(|arg| !arg.is_scalar) {
            arg.array = nullif(&arg.array, &BooleanArray::new(!active, None))?;
        }
    }
    let (mut pieces, mut failures, mut pending) = (Vec::new(), Vec::new(), Vec::new());
    pending.push(0..rows);
    while let Some(range) = pending.pop() {
        match invoke(function, &args, range.clone(), ty) {
            Ok(piece) => pieces.push(piece),
            Err(_) if range.len() > 1 => {
                pending.extend([range.start + range.len() / 2..range.end, range.start..range.start + range.len() / 2])
            }
            Err(cause) => {
                failures.push((range.start, failure(function, &cause)));
                pieces.push(new_null_array(&ty.arrow(), range.len()));
            }
        }
    }
    Ok((concat(&pieces.iter().map(|piece| piece.as_ref()).collect::<Vec<&dyn Array>>())?, failures))
}

/// The result for these rows, or why it failed for at least one of them.
fn invoke(function: &Function, args: &[Value], rows: Range<usize>, ty: &Type) -> std::result::Result<ArrayRef, String> {
    match catch_panic(|| invoke_unguarded(function, args, rows, ty)) {
        Ok(outcome) => outcome.map_err(|error| error.message().into_owned()),
        Err(panic) => Err(format!("{PANICKED}: {panic}")),
    }
}

fn invoke_unguarded(
    function: &Function,
    args: &[Value],
    rows: Range<usize>,
    ty: &Type,
) -> datafusion_common::Result<ArrayRef> {
    let name = function.udf.name();
    let mut values = Vec::new();
    for (arg, parameter) in args.iter().zip(&function.parameters) {
        let array = if arg.is_scalar { arg.array.clone() } else { arg.array.slice(rows.start, rows.len()) };
        let array = corrections::argument(name, array, parameter.data_type())?;
        values.push(match arg.is_scalar {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&array, 0)?),
            false => ColumnarValue::Array(array),
        });
    }
    corrections::spread_text(name, &mut values, rows.len())?;
    let result = function.udf.invoke_with_args(ScalarFunctionArgs {
        args: values.clone(),
        arg_fields: function.parameters.clone(),
        number_rows: rows.len(),
        return_field: function.result.clone(),
        config_options: function.config.clone(),
    })?;
    corrections::result(name, &values, conform(&result.into_array(rows.len())?, &ty.arrow())?, ty)
}
