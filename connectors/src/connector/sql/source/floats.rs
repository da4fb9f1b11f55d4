//! Restores the digits that MySQL drops when it prints a `FLOAT`.
//!
//! MySQL prints six digits, which is up to three too few. So a query also selects each `FLOAT` as a `DOUBLE`, which is
//! printed in full, and the two together give a text that reads back as the stored value.

use crate::connector::sql::connection::TextValue;

/// A whole number below this is written with all its digits, so that it can also be read as an `int`.
const MAX_WHOLE_NUMBER: f64 = i64::MAX as f64;

/// Returns a text that reads back as the stored value, or `None` if `rounded` already does. `double` is the same value
/// selected as a `DOUBLE`.
pub(crate) fn exact_text(rounded: TextValue, double: TextValue) -> Option<String> {
    let stored: f64 = std::str::from_utf8(double?).ok()?.parse().ok()?;
    let shown: f32 = std::str::from_utf8(rounded?).ok()?.parse().ok()?;
    if shown == stored as f32 {
        return None;
    }
    if stored.fract() == 0.0 && stored.abs() < MAX_WHOLE_NUMBER {
        return Some((stored as i64).to_string());
    }
    // This prints the fewest digits that identify the `f32`, so 1.234567 does not become 1.2345670461654663.
    Some(format!("{:?}", stored as f32))
}
