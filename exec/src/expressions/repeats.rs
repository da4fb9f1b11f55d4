//! Spares a function the rows whose results are not needed, or are those of the row before.

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::TimestampMicrosecondType;

use super::{Active, Value};

const SECOND: i64 = 1_000_000;
const WHOLE_PARTS: [&str; 10] = ["year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "hour", "minute"];

/// The rows to call the function on, and which of their results each row gets.
pub struct Selection {
    pub rows: UInt32Array,
    pub results: UInt32Array,
}

/// None unless at most half of the rows are left.
pub fn select(name: &str, args: &[Value], rows: usize, active: Active) -> Option<Selection> {
    seconds(name, args).or_else(|| active.filter(|active| active.count_set_bits() <= rows / 2).map(only_active))
}

pub fn only_active(active: &arrow::buffer::BooleanBuffer) -> Selection {
    let (rows, mut results): (Vec<u32>, _) = (active.set_indices_u32().collect(), vec![0; active.len()]);
    rows.iter().zip(0..).for_each(|(row, place)| results[*row as usize] = place);
    Selection { rows: rows.into(), results: UInt32Array::new(results.into(), Some(active.clone().into())) }
}

/// Whether chrono's pattern shows nothing finer than a second.
fn is_in_seconds(pattern: &str) -> bool {
    let is_fine =
        |rest: &str| rest.trim_start_matches(|c: char| !c.is_alphabetic() && c != '+').starts_with(['f', '+']);
    !pattern.split('%').skip(1).any(is_fine)
}

/// Calendar functions are slow, and a stream's rows come many to the second.
fn seconds(name: &str, args: &[Value]) -> Option<Selection> {
    let text = |arg: &Value| Some(arg.array.as_string_opt::<i32>().filter(|_| arg.is_scalar)?.value(0).to_string());
    let times = match (name, args) {
        ("to_char", [times, pattern]) if is_in_seconds(&text(pattern)?) => times,
        ("date_part" | "date_trunc", [part, times]) if WHOLE_PARTS.contains(&&*text(part)?.to_lowercase()) => times,
        _ => return None,
    };
    let times = times
        .array
        .as_primitive_opt::<TimestampMicrosecondType>()
        .filter(|_| !times.is_scalar && times.array.null_count() == 0)?;
    // Rows are a little out of order, so the last few seconds are remembered.
    let (mut rows, mut recent) = (Vec::new(), [(i64::MIN, 0); 64]);
    let result = |(row, time): (u32, &i64)| {
        let second = time.div_euclid(SECOND);
        let known = &mut recent[second as usize % 64];
        if known.0 != second {
            *known = (second, rows.len() as u32);
            rows.push(row);
        }
        known.1
    };
    let results: Vec<u32> = (0..).zip(times.values()).map(result).collect();
    (rows.len() <= results.len() / 2).then(|| Selection { rows: rows.into(), results: results.into() })
}

#[cfg(test)]
mod tests {
    use super::is_in_seconds;

    #[test]
    fn patterns_with_fractions_are_told_apart() {
        assert!(["%Y-%m-%d", "%H:%M of %-d", "%s", "%c", "%T"].into_iter().all(is_in_seconds));
        assert!(!["%f", "%S%.f", "%S%.3f", "%6f", "%+"].into_iter().any(is_in_seconds));
    }
}
