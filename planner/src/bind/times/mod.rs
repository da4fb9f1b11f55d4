//! The time functions that weir computes itself, under DataFusion's names and with its arguments.
//!
//! DataFusion's own go by way of nanoseconds, which hold only the years 1677 to 2262. They also count bins from
//! midnight UTC, and split a day whose midnight comes twice. These work in microseconds, and on the zone's calendar.

mod date_bin;
mod date_trunc;
mod to_timestamp;

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit, TimestampMicrosecondType};
use datafusion_common::{Result, ScalarValue, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use crate::{Function, Type, UTC};
use weir_values::Zone;

const MILLISECOND: i64 = 1_000;
const SECOND: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Work {
    DateBin,
    DateTrunc,
    /// `to_timestamp` or `to_timestamp_nanos` of anything but text. A number times 10^`exponent` is in microseconds.
    FromNumber {
        exponent: i32,
    },
    /// The `to_timestamp` functions of text. The result is cut to a multiple of `step` microseconds.
    FromText {
        step: i64,
    },
    UnixtimeOfText,
    /// `timezone` of text or a date.
    InNamedZone,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TimeFunction {
    original: Arc<ScalarUDF>,
    work: Work,
    zone: String,
}

/// Asks for microseconds where DataFusion would convert an argument to nanoseconds.
pub fn in_microseconds(parameter: FieldRef) -> FieldRef {
    match parameter.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            Arc::new(Field::new("", DataType::Timestamp(TimeUnit::Microsecond, zone.clone()), true))
        }
        _ => parameter,
    }
}

/// Puts weir's own version in the place of `function`, if there is one for its parameters.
pub fn replace(function: Function, setting: &Zone) -> Function {
    use DataType::{Date32, Timestamp, Utf8};
    let types: Vec<&DataType> = function.parameters.iter().map(|parameter| parameter.data_type()).collect();
    let local = setting.name();
    // A date or a string has become a timestamp without a zone. An origin takes the place of the zone's midnight.
    let (work, zone) = match (function.udf.name(), &types[..]) {
        ("date_bin", [_, Timestamp(_, Some(_))]) => (Work::DateBin, local),
        ("date_bin", [_, Timestamp(..), ..]) => (Work::DateBin, UTC),
        ("date_trunc", [_, Timestamp(_, Some(_))]) => (Work::DateTrunc, local),
        ("date_trunc", [_, Timestamp(..)]) => (Work::DateTrunc, UTC),
        ("to_timestamp" | "to_timestamp_nanos" | "to_timestamp_micros", [Utf8, ..]) => {
            (Work::FromText { step: 1 }, local)
        }
        ("to_timestamp_millis", [Utf8, ..]) => (Work::FromText { step: MILLISECOND }, local),
        ("to_timestamp_seconds", [Utf8, ..]) => (Work::FromText { step: SECOND }, local),
        ("to_timestamp", _) => (Work::FromNumber { exponent: 6 }, UTC),
        ("to_timestamp_nanos", _) => (Work::FromNumber { exponent: -3 }, UTC),
        ("to_unixtime", [Utf8, ..]) => (Work::UnixtimeOfText, local),
        ("timezone", [_, Utf8 | Date32]) => (Work::InNamedZone, UTC),
        _ => return function,
    };
    let result = Arc::new(Field::new("", work.result().arrow(), true));
    let own = TimeFunction { original: function.udf, work, zone: zone.to_string() };
    Function { udf: Arc::new(ScalarUDF::new_from_impl(own)), result, ..function }
}

impl Work {
    fn result(self) -> Type {
        if self == Work::UnixtimeOfText { Type::Int } else { Type::Timestamp }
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
        Ok(self.work.result().arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (args, rows) = (&call.args[..], call.number_rows);
        let zone = zone_named(&self.zone)?;
        let times = match self.work {
            Work::DateBin => date_bin::starts(&args[0], &timestamps(&args[1], rows)?, args.get(2), &zone)?,
            Work::DateTrunc => date_trunc::starts(constant_text(&args[0])?, &timestamps(&args[1], rows)?, &zone)?,
            Work::FromNumber { exponent } => to_timestamp::from_numbers(&args[0].to_array(rows)?, exponent)?,
            Work::FromText { step } => to_timestamp::from_text(args, rows, &zone)?.unary(|time| time / step * step),
            Work::UnixtimeOfText => {
                let seconds = to_timestamp::from_text(args, rows, &zone)?.unary::<_, Int64Type>(|time| time / SECOND);
                return Ok(ColumnarValue::Array(Arc::new(seconds)));
            }
            Work::InNamedZone => to_timestamp::in_zone(&args[1], rows, &zone_named(constant_text(&args[0])?)?)?,
        };
        Ok(ColumnarValue::Array(Arc::new(times.with_timezone(UTC))))
    }
}

fn zone_named(name: &str) -> Result<Zone> {
    Zone::named(name).ok_or_else(|| exec_datafusion_err!("{} is not a time zone", weir_values::excerpt(name)))
}

fn constant_text(arg: &ColumnarValue) -> Result<&str> {
    match arg {
        ColumnarValue::Scalar(ScalarValue::Utf8(Some(text))) => Ok(text),
        _ => Err(exec_datafusion_err!("its first value must be a string literal")),
    }
}

fn timestamps(arg: &ColumnarValue, rows: usize) -> Result<TimestampMicrosecondArray> {
    Ok(arg.to_array(rows)?.as_primitive::<TimestampMicrosecondType>().clone())
}
