//! weir's own implementations of some of DataFusion's time functions. They keep DataFusion's names and signatures.
//!
//! DataFusion's implementations convert to nanoseconds, which hold only the years 1677 to 2262. They also count bins
//! from midnight UTC, and split a day whose midnight occurs twice. The ones here work in microseconds, and follow the
//! calendar of the flow's time zone.

mod date_bin;
mod date_trunc;
mod to_timestamp;

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit, TimestampMicrosecondType};
use datafusion_common::{Result, ScalarValue, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use weir_values::{Zone, excerpt};

use crate::{Function, Type, UTC};

/// One millisecond in microseconds, which is the unit of all times here.
const MILLISECOND: i64 = 1_000;
const SECOND: i64 = 1_000_000;

/// Which computation a call needs. That depends on the function's name and on the types of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum TimeOperation {
    DateBin,
    DateTrunc,
    /// `to_timestamp` or `to_timestamp_nanos` of anything but text. Multiplying a number by 10^`exponent` gives
    /// microseconds.
    FromNumber {
        exponent: i32,
    },
    /// One of the `to_timestamp` functions of text. The result is truncated to a multiple of `step` microseconds.
    FromText {
        step: i64,
    },
    /// `to_unixtime` of text.
    UnixtimeOfText,
    /// `timezone` of text or a date, which is read as a local time in the zone that the first argument names.
    InNamedZone,
}

/// A DataFusion function whose implementation has been replaced.
#[derive(Debug, PartialEq, Eq, Hash)]
struct TimeFunction {
    /// DataFusion's function, which still provides the name and the signature.
    original: Arc<ScalarUDF>,
    operation: TimeOperation,
    /// The name of the zone whose clock and calendar the operation follows.
    zone: String,
}

/// Changes a parameter's type from a timestamp in nanoseconds to one in microseconds. Other types are unchanged.
pub(super) fn in_microseconds(parameter: FieldRef) -> FieldRef {
    match parameter.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            Arc::new(Field::new("", DataType::Timestamp(TimeUnit::Microsecond, zone.clone()), true))
        }
        _ => parameter,
    }
}

/// Returns `function` with weir's implementation, if there is one for its name and parameters, and otherwise unchanged.
pub(super) fn replace_implementation(function: Function, flow_zone: &Zone) -> Function {
    use DataType::{Date32, Timestamp, Utf8};
    let types: Vec<&DataType> = function.parameters.iter().map(|parameter| parameter.data_type()).collect();
    let local = flow_zone.name();
    // A timestamp without a zone was converted from a date or a string, and is handled in UTC. So is a `date_bin` with
    // an origin, because the origin replaces the zone's midnight.
    let (operation, zone) = match (function.udf.name(), &types[..]) {
        ("date_bin", [_, Timestamp(_, Some(_))]) => (TimeOperation::DateBin, local),
        ("date_bin", [_, Timestamp(..), ..]) => (TimeOperation::DateBin, UTC),
        ("date_trunc", [_, Timestamp(_, Some(_))]) => (TimeOperation::DateTrunc, local),
        ("date_trunc", [_, Timestamp(..)]) => (TimeOperation::DateTrunc, UTC),
        ("to_timestamp" | "to_timestamp_nanos" | "to_timestamp_micros", [Utf8, ..]) => {
            (TimeOperation::FromText { step: 1 }, local)
        }
        ("to_timestamp_millis", [Utf8, ..]) => (TimeOperation::FromText { step: MILLISECOND }, local),
        ("to_timestamp_seconds", [Utf8, ..]) => (TimeOperation::FromText { step: SECOND }, local),
        ("to_timestamp", _) => (TimeOperation::FromNumber { exponent: 6 }, UTC),
        ("to_timestamp_nanos", _) => (TimeOperation::FromNumber { exponent: -3 }, UTC),
        ("to_unixtime", [Utf8, ..]) => (TimeOperation::UnixtimeOfText, local),
        ("timezone", [_, Utf8 | Date32]) => (TimeOperation::InNamedZone, UTC),
        _ => return function,
    };
    let result = Arc::new(Field::new("", operation.result_type().arrow(), true));
    let implementation = TimeFunction { original: function.udf, operation, zone: zone.to_string() };
    Function { udf: Arc::new(ScalarUDF::new_from_impl(implementation)), result, ..function }
}

impl TimeOperation {
    fn result_type(self) -> Type {
        if self == TimeOperation::UnixtimeOfText { Type::Int } else { Type::Timestamp }
    }
}

impl ScalarUDFImpl for TimeFunction {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn signature(&self) -> &Signature {
        self.original.signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.operation.result_type().arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = &call.args[..];
        let rows = call.number_rows;
        let zone = zone_named(&self.zone)?;
        let times = match self.operation {
            TimeOperation::DateBin => date_bin::bin_starts(&args[0], &timestamps(&args[1], rows)?, args.get(2), &zone)?,
            TimeOperation::DateTrunc => {
                date_trunc::truncate(constant_text(&args[0])?, &timestamps(&args[1], rows)?, &zone)?
            }
            TimeOperation::FromNumber { exponent } => to_timestamp::from_numbers(&args[0].to_array(rows)?, exponent)?,
            TimeOperation::FromText { step } => {
                to_timestamp::from_text(args, rows, &zone)?.unary(|time| time / step * step)
            }
            TimeOperation::UnixtimeOfText => {
                let seconds = to_timestamp::from_text(args, rows, &zone)?.unary::<_, Int64Type>(|time| time / SECOND);
                return Ok(ColumnarValue::Array(Arc::new(seconds)));
            }
            TimeOperation::InNamedZone => {
                to_timestamp::in_zone(&args[1], rows, &zone_named(constant_text(&args[0])?)?)?
            }
        };
        Ok(ColumnarValue::Array(Arc::new(times.with_timezone(UTC))))
    }
}

fn zone_named(name: &str) -> Result<Zone> {
    Zone::named(name).ok_or_else(|| exec_datafusion_err!("{} is not a time zone", excerpt(name)))
}

/// Returns the text of a call's first argument, which must be a string literal.
fn constant_text(arg: &ColumnarValue) -> Result<&str> {
    match arg {
        ColumnarValue::Scalar(ScalarValue::Utf8(Some(text))) => Ok(text),
        _ => Err(exec_datafusion_err!("its first value must be a string literal")),
    }
}

/// Returns a timestamp argument as a column of `rows` values, even if it is a scalar.
fn timestamps(arg: &ColumnarValue, rows: usize) -> Result<TimestampMicrosecondArray> {
    Ok(arg.to_array(rows)?.as_primitive::<TimestampMicrosecondType>().clone())
}
