//! Keeps functions from making more text than memory can hold.
//!
//! A few functions, such as `repeat`, can give much more text than they are given. For those, this file forecasts each
//! row's length before the call, and tells which rows the function must not be given. The results of all other
//! functions are measured after the call.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};

use super::operand::Operand;
use crate::data::column::{Cells, Kind};

/// The most bytes of text that a function may give for one row.
pub(crate) const MAX_ROW_TEXT_BYTES: usize = 64 << 20;
/// The cause of the failure of a row that is over that limit.
pub(crate) const TOO_LONG: &str = "its result would be longer than the limit of 64 MiB";
/// A row's text of up to this many bytes is not worth avoiding.
const SHORT_TEXT_BYTES: usize = 1024;
/// The most bytes that one specifier of a strftime pattern stands for.
const MAX_TIME_FIELD_BYTES: usize = 40;

/// What a call would give for one row.
#[derive(Clone, Copy)]
pub(crate) enum TextForecast {
    /// The row may be computed, and its text takes about this many bytes.
    Bytes(usize),
    /// The row gives null, and must not be passed to the function.
    Null,
    /// The row fails with this cause, and must not be passed to the function.
    Fails(&'static str),
}

impl TextForecast {
    fn of_length(bytes: usize) -> TextForecast {
        if bytes <= MAX_ROW_TEXT_BYTES { TextForecast::Bytes(bytes) } else { TextForecast::Fails(TOO_LONG) }
    }

    /// The length of the row's text, or `None` if the row must not be computed.
    pub(crate) fn bytes(self) -> Option<usize> {
        if let TextForecast::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

/// Calls the function on one row of the given arguments, and returns the length of its result.
type ResultLength<'a> = &'a dyn Fn(&[Operand], usize) -> usize;

/// Forecasts each row of a call of the function `name`. Returns `None` if this call needs no forecast.
///
/// A row is called too long only if its result is, with two exceptions. Each group that a regular expression's
/// replacement refers to is taken to be as long as the whole match, and each field of a time to be at its longest.
pub(crate) fn forecast(
    name: &str,
    operands: &[Operand],
    rows: usize,
    result_length: ResultLength,
) -> Option<Vec<TextForecast>> {
    let forecast_row: fn(&CallArguments<'_>, usize) -> TextForecast = match name {
        "concat" => |args, row| TextForecast::of_length(args.total_length(0, row)),
        "concat_ws" => |args, row| TextForecast::of_length(args.concat_ws_length(row)),
        "array_to_string" => |args, row| TextForecast::of_length(args.array_to_string_length(row)),
        "repeat" => |args, row| TextForecast::of_length(args.repeat_length(row)),
        "lpad" | "rpad" => |args, row| args.pad_forecast(row),
        "replace" => |args, row| TextForecast::of_length(args.replace_length(row)),
        "regexp_replace" => |args, row| TextForecast::of_length(args.regexp_replace_length(row)),
        "to_char" if longest_text(&operands[1].array) > SHORT_TEXT_BYTES => {
            |args, row| TextForecast::of_length(args.to_char_length(row))
        }
        _ => return None,
    };
    let cells = operands.iter().map(|operand| Cells::new(&operand.array)).collect();
    let args = CallArguments { operands, cells, result_length };
    Some((0..rows).map(|row| forecast_row(&args, row)).collect())
}

/// The length in bytes of the longest text in `array`, or 0 if it does not hold text.
pub(crate) fn longest_text(array: &ArrayRef) -> usize {
    array.as_string_opt::<i32>().and_then(|texts| texts.offsets().lengths().max()).unwrap_or(0)
}

/// Estimates the length of a text after replacements in it.
///
/// `measure` searches the text, which costs as much as replacing in it. So it is called only if the worst case is over
/// the limit. Otherwise the estimate is the worst case if that is far longer than the input, and else the input's
/// length.
fn estimate_replaced(input_length: usize, worst_case: usize, measure: impl FnOnce() -> usize) -> usize {
    if worst_case > MAX_ROW_TEXT_BYTES {
        measure()
    } else if worst_case > 16 * input_length + SHORT_TEXT_BYTES {
        worst_case
    } else {
        input_length
    }
}

/// The length in bytes of the first `chars` characters of `text`.
fn prefix_length(text: &str, chars: usize) -> usize {
    text.chars().take(chars).map(char::len_utf8).sum()
}

/// The arguments of one call, with a method for each function that tells the length of a row's result in bytes.
struct CallArguments<'a> {
    operands: &'a [Operand],
    /// The cells of each operand.
    cells: Vec<Cells>,
    result_length: ResultLength<'a>,
}

impl CallArguments<'_> {
    fn is_null(&self, arg: usize, row: usize) -> bool {
        self.cells[arg].is_null(row & self.operands[arg].row_mask())
    }

    /// The value of a text argument. It is empty if the argument is null, absent or of another type.
    #[inline]
    fn text(&self, arg: usize, row: usize) -> &str {
        match self.cells.get(arg).map(|cells| &cells.kind) {
            Some(Kind::Text(text)) if !self.is_null(arg, row) => text.value(row & self.operands[arg].row_mask()),
            _ => "",
        }
    }

    /// The value of an int argument. It is zero if the argument is null.
    fn int(&self, arg: usize, row: usize) -> i64 {
        match &self.cells[arg].kind {
            Kind::Int(ints) if !self.is_null(arg, row) => ints[row & self.operands[arg].row_mask()],
            _ => 0,
        }
    }

    /// The total length of the text arguments from `first_arg` on.
    fn total_length(&self, first_arg: usize, row: usize) -> usize {
        (first_arg..self.cells.len()).map(|arg| self.text(arg, row).len()).sum()
    }

    /// Measures `concat_ws(separator, texts…)`, which leaves out nulls.
    fn concat_ws_length(&self, row: usize) -> usize {
        let texts = (1..self.cells.len()).filter(|arg| !self.is_null(*arg, row)).count();
        self.total_length(1, row) + self.text(0, row).len() * texts.saturating_sub(1)
    }

    /// Measures what `array_to_string(list, separator, null_text)` adds to the elements. Their own text is in memory
    /// already, and is measured after the call.
    fn array_to_string_length(&self, row: usize) -> usize {
        let list = &self.operands[0];
        let Some(lists) = list.array.as_list_opt::<i32>().filter(|_| !self.is_null(0, row)) else { return 0 };
        let elements = lists.value(row & list.row_mask());
        self.text(1, row).len() * elements.len().saturating_sub(1) + self.text(2, row).len() * elements.null_count()
    }

    /// Measures `repeat(text, count)`.
    fn repeat_length(&self, row: usize) -> usize {
        self.text(0, row).len().saturating_mul(self.int(1, row).max(0) as usize)
    }

    /// Gives an upper bound for `to_char(time, pattern)`.
    fn to_char_length(&self, row: usize) -> usize {
        let pattern = self.text(1, row);
        pattern.len() + pattern.matches('%').count() * MAX_TIME_FIELD_BYTES
    }

    /// Forecasts `lpad(text, length, fill)` or `rpad`. The length counts characters, and the fill is optional.
    fn pad_forecast(&self, row: usize) -> TextForecast {
        let has_null = (0..self.cells.len()).any(|arg| self.is_null(arg, row));
        // DataFusion reserves the memory even for a null result, and takes a negative length for a huge one.
        let result_chars = match usize::try_from(self.int(1, row)) {
            Ok(chars) if !has_null => chars,
            Ok(chars @ ..=SHORT_TEXT_BYTES) => return TextForecast::Bytes(chars),
            _ if has_null => return TextForecast::Null,
            _ => return TextForecast::Fails("its length is negative"),
        };

        let text = self.text(0, row);
        let fill = self.text(2, row);
        let padding_chars = result_chars.saturating_sub(text.chars().count());
        let padding_bytes = match fill.chars().count() {
            // Without a fill, the padding is spaces.
            0 => padding_chars,
            fill_chars => {
                let whole_fills = (padding_chars / fill_chars).saturating_mul(fill.len());
                whole_fills.saturating_add(prefix_length(fill, padding_chars % fill_chars))
            }
        };
        // A text that needs no padding is cut to the length.
        let text_bytes = if padding_chars > 0 { text.len() } else { prefix_length(text, result_chars) };
        TextForecast::of_length(padding_bytes.saturating_add(text_bytes))
    }

    /// Estimates `replace(text, from, to)`.
    fn replace_length(&self, row: usize) -> usize {
        let text = self.text(0, row);
        let from = self.text(1, row);
        let to = self.text(2, row);
        if from.is_empty() {
            return text.len();
        }

        let length_with = |matches: usize| text.len() - matches * from.len() + matches * to.len();
        let worst_case = length_with(text.len() / from.len()).max(text.len());
        estimate_replaced(text.len(), worst_case, || length_with(text.matches(from).count()))
    }

    /// Estimates `regexp_replace(text, pattern, replacement, flags)`.
    fn regexp_replace_length(&self, row: usize) -> usize {
        let input_length = self.text(0, row).len();
        let replacement = self.text(2, row);
        let group_references = replacement.bytes().filter(|byte| matches!(*byte, b'\\' | b'$')).count();
        let max_matches = if self.text(3, row).contains('g') { input_length + 1 } else { 1 };
        let worst_case = input_length + max_matches * replacement.len() + group_references * input_length;

        estimate_replaced(input_length, worst_case, || {
            // Replacing with nothing shows how much is not matched, and replacing with one byte counts the matches.
            let unmatched = self.length_with_replacement("", row);
            let matches = self.length_with_replacement("x", row).saturating_sub(unmatched);
            let matched = input_length.saturating_sub(unmatched);
            unmatched + matches * replacement.len() + group_references * matched
        })
    }

    /// Calls `regexp_replace` on one row with another replacement, and returns the length of its result.
    fn length_with_replacement(&self, replacement: &str, row: usize) -> usize {
        let mut operands = self.operands.to_vec();
        operands[2] = Operand::scalar(Arc::new(StringArray::from(vec![replacement])));
        (self.result_length)(&operands, row)
    }
}
