//! Picks the rows that a function really has to be called on.
//!
//! A row can be left out if its result is not needed, or is known to equal that of an earlier row. This saves time, and
//! changes the result of no row that is needed.

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::TimestampMicrosecondType;

use super::operand::{ActiveRows, Operand};
use crate::Result;

const MICROS_PER_SECOND: i64 = 1_000_000;
/// The units for which `date_part` and `date_trunc` give the same result throughout a second.
const COARSE_UNITS: [&str; 10] = ["year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "hour", "minute"];
/// How many seconds are remembered with their results. One would not do, since rows come a little out of order.
const CACHED_SECONDS: usize = 64;

/// The rows to call a function on, and which of their results each row of the chunk gets.
pub(crate) struct RowSelection {
    /// The indexes of the selected rows.
    pub rows: UInt32Array,
    /// For each row of the chunk, an index into `rows`. It is null for a row that needs no result.
    result_indexes: UInt32Array,
}

/// A second for which a row has been selected already.
#[derive(Clone, Copy)]
struct CachedSecond {
    second: i64,
    result_index: u32,
}

impl RowSelection {
    /// Selects the rows for a call of the function `name`. Returns `None` unless that leaves at most half of them.
    pub(crate) fn if_worthwhile(name: &str, args: &[Operand], rows: usize, active: ActiveRows) -> Option<RowSelection> {
        RowSelection::one_row_per_second(name, args).or_else(|| {
            let active = active?;
            (active.count_set_bits() <= rows / 2).then(|| RowSelection::of_set_bits(active))
        })
    }

    /// Selects the rows whose bits are set. The others get null.
    pub(crate) fn of_set_bits(bits: &BooleanBuffer) -> RowSelection {
        let rows: Vec<u32> = bits.set_indices_u32().collect();
        let mut result_indexes = vec![0; bits.len()];
        for (row, result_index) in rows.iter().zip(0..) {
            result_indexes[*row as usize] = result_index;
        }
        let result_indexes = UInt32Array::new(result_indexes.into(), Some(bits.clone().into()));
        RowSelection { rows: rows.into(), result_indexes }
    }

    /// Lets the rows of one second share a result, where the call cannot tell them apart and that saves half of them.
    /// Calendar functions are slow, and a stream has many rows in each second.
    fn one_row_per_second(name: &str, args: &[Operand]) -> Option<RowSelection> {
        let times = argument_read_in_seconds(name, args)?;
        if times.is_scalar || times.array.null_count() > 0 {
            return None;
        }
        let times = times.array.as_primitive_opt::<TimestampMicrosecondType>()?;

        let mut rows = Vec::new();
        let mut cache = [CachedSecond { second: i64::MIN, result_index: 0 }; CACHED_SECONDS];
        let result_index_of = |(row, time): (u32, &i64)| {
            let second = time.div_euclid(MICROS_PER_SECOND);
            let cached = &mut cache[second as usize % CACHED_SECONDS];
            if cached.second != second {
                *cached = CachedSecond { second, result_index: rows.len() as u32 };
                rows.push(row);
            }
            cached.result_index
        };
        let result_indexes: Vec<u32> = (0..).zip(times.values()).map(result_index_of).collect();

        if rows.len() > result_indexes.len() / 2 {
            return None;
        }
        Some(RowSelection { rows: rows.into(), result_indexes: result_indexes.into() })
    }

    /// The arguments of the selected rows.
    pub(crate) fn gather(&self, args: &[Operand]) -> Result<Vec<Operand>> {
        let gather_one = |arg: &Operand| -> Result<Operand> {
            Ok(if arg.is_scalar { arg.clone() } else { Operand::column(take(&arg.array, &self.rows, None)?) })
        };
        args.iter().map(gather_one).collect()
    }

    /// Turns the results of the selected rows into a result for each row of the chunk.
    pub(crate) fn scatter(&self, results: &ArrayRef) -> Result<ArrayRef> {
        Ok(take(results, &self.result_indexes, None)?)
    }
}

/// The time argument of a call whose result depends only on that time's whole seconds.
fn argument_read_in_seconds<'a>(name: &str, args: &'a [Operand]) -> Option<&'a Operand> {
    match (name, args) {
        ("to_char", [times, pattern]) if shows_only_whole_seconds(scalar_text(pattern)?) => Some(times),
        ("date_part" | "date_trunc", [unit, times]) => {
            let unit = scalar_text(unit)?.to_lowercase();
            COARSE_UNITS.contains(&unit.as_str()).then_some(times)
        }
        _ => None,
    }
}

fn scalar_text(arg: &Operand) -> Option<&str> {
    let texts = arg.array.as_string_opt::<i32>()?;
    arg.is_scalar.then(|| texts.value(0))
}

/// Whether a strftime pattern, as chrono reads it, shows nothing finer than a second.
fn shows_only_whole_seconds(pattern: &str) -> bool {
    // The specifiers `%f` and `%+` show fractions. Modifiers may come before the letter, as in `%.3f`.
    let shows_fraction = |specifier: &str| {
        specifier.trim_start_matches(|c: char| !c.is_alphabetic() && c != '+').starts_with(['f', '+'])
    };
    !pattern.split('%').skip(1).any(shows_fraction)
}

#[cfg(test)]
mod tests {
    use super::shows_only_whole_seconds;

    #[test]
    fn patterns_with_fractions_are_told_apart() {
        assert!(["%Y-%m-%d", "%H:%M of %-d", "%s", "%c", "%T"].into_iter().all(shows_only_whole_seconds));
        assert!(!["%f", "%S%.f", "%S%.3f", "%6f", "%+"].into_iter().any(shows_only_whole_seconds));
    }
}
