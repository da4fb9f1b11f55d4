//! MySQL spells a `FLOAT` with six digits, which is up to three too few. So a query also selects each one as a
//! `DOUBLE`, which is spelt in full, and the two together give a spelling that keeps the stored value.

use crate::connector::sql::connection::Cell;

/// A whole number below this is written with all its digits, so that it can also be read as an `int`.
const LARGEST_WHOLE: f64 = i64::MAX as f64;

/// Gives a better spelling than `rounded`, or None if that reads back as the stored value.
pub fn respelt(rounded: Cell, double: Cell) -> Option<String> {
    let stored: f64 = std::str::from_utf8(double?).ok()?.parse().ok()?;
    let shown: f32 = std::str::from_utf8(rounded?).ok()?.parse().ok()?;
    if shown == stored as f32 {
        return None;
    }
    if stored.fract() == 0.0 && stored.abs() < LARGEST_WHOLE {
        return Some((stored as i64).to_string());
    }
    // These are the fewest digits that tell it from its neighbours, so 1.234567 does not become 1.2345670461654663.
    Some(format!("{:?}", stored as f32))
}
