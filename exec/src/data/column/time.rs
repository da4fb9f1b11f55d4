//! Turns times, which the engine holds as microseconds since 1970, into timestamp columns and into text.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::buffer::ScalarBuffer;
use weir_planner::UTC;
use weir_values::write_timestamp;

/// Formats a time, in microseconds since 1970, for a message.
pub(crate) fn time_text(time: i64) -> String {
    let mut text = Vec::new();
    write_timestamp(time, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// Makes a timestamp column of times in microseconds since 1970.
pub(crate) fn timestamps(times: impl Into<ScalarBuffer<i64>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::new(times.into(), None).with_timezone(UTC))
}
