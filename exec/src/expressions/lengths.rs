//! Tells, before a function is called, how much text it would make for each row and which rows it must not be given.
//!
//! Only the functions here can give much more than they are given. The others' results are measured afterwards.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};

use super::Value;
use crate::data::column::{Cells, Kind};

/// The most bytes that a function may give for one row.
pub const MOST_TEXT: usize = 64 << 20;
pub const TOO_LONG: &str = "its result would be longer than the limit of 64 MiB";
/// So many bytes for a row are not worth avoiding.
const SHORT: usize = 1024;
/// The most bytes that one specifier of a strftime pattern stands for.
const LONGEST_TIME_FIELD: usize = 40;

#[derive(Clone, Copy)]
pub enum Forecast {
    /// The row may be computed, and its text takes about so many bytes.
    Bytes(usize),
    /// The row gives null, and must be kept from the function.
    Null,
    /// The row fails for this cause, and must be kept from the function.
    Fails(&'static str),
}

impl Forecast {
    fn of(bytes: usize) -> Forecast {
        if bytes <= MOST_TEXT { Forecast::Bytes(bytes) } else { Forecast::Fails(TOO_LONG) }
    }

    /// None if the row is not to be computed.
    pub fn bytes(self) -> Option<usize> {
        if let Forecast::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

/// Calls the function on one row of other arguments, and gives the length of its result.
type Probe<'a> = &'a dyn Fn(&[Value], usize) -> usize;
type Rule = fn(&Arguments<'_>, usize, Probe<'_>) -> Forecast;

struct Arguments<'a> {
    values: &'a [Value],
    cells: Vec<Cells>,
}

/// A forecast for each row, or None if this call needs none.
///
/// A row is too long only if its result is, or else if it would be with each group of a regular expression as long as
/// the whole match, or each field of a time at its longest.
pub fn foresee(name: &str, values: &[Value], rows: usize, probe: Probe) -> Option<Vec<Forecast>> {
    let rule: Rule = match name {
        "concat" => |args, row, _| Forecast::of(args.joined(0, row)),
        "concat_ws" => |args, row, _| Forecast::of(args.separated(row)),
        "repeat" => |args, row, _| Forecast::of(args.repeated(row)),
        "lpad" | "rpad" => |args, row, _| args.padded(row),
        "replace" => |args, row, _| Forecast::of(args.replaced(row)),
        "regexp_replace" => |args, row, probe| Forecast::of(args.replaced_by_pattern(row, probe)),
        "to_char" if longest(&values[1].array) > SHORT => |args, row, _| Forecast::of(args.formatted(row)),
        _ => return None,
    };
    let args = Arguments { values, cells: values.iter().map(|value| Cells::new(&value.array)).collect() };
    Some((0..rows).map(|row| rule(&args, row, probe)).collect())
}

/// The bytes of the longest text, if `array` holds text.
pub fn longest(array: &ArrayRef) -> usize {
    array.as_string_opt::<i32>().and_then(|texts| texts.offsets().lengths().max()).unwrap_or(0)
}

/// Searching a text costs as much as replacing in it, so that is done only where the `worst` case is past the limit.
fn estimate(length: usize, worst: usize, measure: impl FnOnce() -> usize) -> usize {
    if worst > MOST_TEXT {
        measure()
    } else if worst > 16 * length + SHORT {
        worst
    } else {
        length
    }
}

impl Arguments<'_> {
    fn is_null(&self, arg: usize, row: usize) -> bool {
        self.cells[arg].is_null(row & self.values[arg].mask())
    }

    /// Empty if it is null, absent or of another type.
    #[inline]
    fn text(&self, arg: usize, row: usize) -> &str {
        match self.cells.get(arg).map(|cells| &cells.kind) {
            Some(Kind::Text(text)) if !self.is_null(arg, row) => text.value(row & self.values[arg].mask()),
            _ => "",
        }
    }

    /// Zero if it is null.
    fn int(&self, arg: usize, row: usize) -> i64 {
        match &self.cells[arg].kind {
            Kind::Int(ints) if !self.is_null(arg, row) => ints[row & self.values[arg].mask()],
            _ => 0,
        }
    }

    fn joined(&self, first: usize, row: usize) -> usize {
        (first..self.cells.len()).map(|arg| self.text(arg, row).len()).sum()
    }

    fn separated(&self, row: usize) -> usize {
        let parts = (1..self.cells.len()).filter(|arg| !self.is_null(*arg, row)).count();
        self.joined(1, row) + self.text(0, row).len() * parts.saturating_sub(1)
    }

    fn repeated(&self, row: usize) -> usize {
        self.text(0, row).len().saturating_mul(self.int(1, row).max(0) as usize)
    }

    fn formatted(&self, row: usize) -> usize {
        let pattern = self.text(1, row);
        pattern.len() + pattern.matches('%').count() * LONGEST_TIME_FIELD
    }

    fn padded(&self, row: usize) -> Forecast {
        let has_null = (0..self.cells.len()).any(|arg| self.is_null(arg, row));
        // DataFusion sets the room aside even for a null, and takes a negative length for a huge one.
        let count = match usize::try_from(self.int(1, row)) {
            Ok(count) if !has_null => count,
            Ok(count @ ..=SHORT) => return Forecast::Bytes(count),
            _ if has_null => return Forecast::Null,
            _ => return Forecast::Fails("its length is negative"),
        };
        let (text, fill) = (self.text(0, row), self.text(2, row));
        let first = |text: &str, chars: usize| text.chars().take(chars).map(char::len_utf8).sum::<usize>();
        let missing = count.saturating_sub(text.chars().count());
        let padding = match fill.chars().count() {
            0 => missing,
            chars => (missing / chars).saturating_mul(fill.len()).saturating_add(first(fill, missing % chars)),
        };
        Forecast::of(padding.saturating_add(if missing > 0 { text.len() } else { first(text, count) }))
    }

    fn replaced(&self, row: usize) -> usize {
        let [text, from, to] = [0, 1, 2].map(|arg| self.text(arg, row));
        let with = |matches: usize| text.len() - matches * from.len() + matches * to.len();
        match text.len().checked_div(from.len()) {
            Some(most) => estimate(text.len(), with(most).max(text.len()), || with(text.matches(from).count())),
            None => text.len(),
        }
    }

    fn replaced_by_pattern(&self, row: usize, probe: Probe) -> usize {
        let (length, to) = (self.text(0, row).len(), self.text(2, row));
        let groups = to.bytes().filter(|byte| matches!(*byte, b'\\' | b'$')).count();
        let most = if self.text(3, row).contains('g') { length + 1 } else { 1 };
        let length_with = |replacement: &str| {
            let (mut values, array) =
                (self.values.to_vec(), Arc::new(StringArray::from(vec![replacement])) as ArrayRef);
            values[2] = Value { array, is_scalar: true };
            probe(&values, row)
        };
        estimate(length, length + most * to.len() + groups * length, || {
            let kept = length_with("");
            kept + length_with("x").saturating_sub(kept) * to.len() + groups * length.saturating_sub(kept)
        })
    }
}
