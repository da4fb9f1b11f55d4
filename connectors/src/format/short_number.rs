//! The fast path for ints and decimals in text.
//!
//! Numbers differ in length from row to row, so a loop over their digits would end at a branch that cannot be predicted.
//! This reads eight bytes at a time, and so needs some text after the number.

use std::ops::Range;

use weir_exec::column::Builder;
use weir_planner::Type;
use weir_values::POWERS_OF_TEN;

use super::simd::{BLOCK_BYTES, Block, leading_digits};

/// A number with this many digits fits an `i64`.
const MAX_DIGITS: usize = 18;

/// Pushes these `ranges` of `text` for as long as each is a short number in the plain style that suits the builder's type,
/// which must be int or decimal. Returns how many it has pushed. The general parser must decide on the next.
#[inline(always)]
pub(crate) fn push_short_numbers(
    text: &[u8],
    ranges: impl Iterator<Item = Range<usize>>,
    builder: &mut Builder,
) -> usize {
    match *builder.ty() {
        Type::Int => builder.push_ints(ranges, |range| parse(text, range, 0, MAX_DIGITS)),
        Type::Decimal(precision, scale) => {
            let max_whole_digits = MAX_DIGITS.min(precision.into()).saturating_sub(scale.into());
            builder.push_decimals(ranges, |range| parse(text, range, scale.into(), max_whole_digits).map(i128::from))
        }
        _ => 0,
    }
}

/// The number times 10 to the power of `scale`, if it has no more than `max_whole_digits` before its point.
#[inline(always)]
fn parse(text: &[u8], range: Range<usize>, scale: usize, max_whole_digits: usize) -> Option<i64> {
    let block: &Block = text.get(range.start..range.start + BLOCK_BYTES)?.first_chunk()?;
    let digits_at = |at: usize| block[at..].first_chunk().map_or((0, 0), leading_digits);
    let power = |exponent: usize| POWERS_OF_TEN[exponent] as u64;

    let is_negative = block[0] == b'-';
    let (mut digits, mut whole) = digits_at(usize::from(is_negative));
    if digits == 8 {
        let (more, value) = digits_at(usize::from(is_negative) + 8);
        (digits, whole) = (digits + more, whole * power(more) + value);
    }
    if digits == 0 || digits > max_whole_digits {
        return None;
    }

    let mut length = usize::from(is_negative) + digits;
    let mut unscaled = whole;
    if scale > 0 {
        let has_point = block[length] == b'.';
        let (places, fraction) = std::hint::select_unpredictable(has_point, digits_at(length + 1), (0, 0));
        unscaled = whole * power(scale) + fraction * power(scale.checked_sub(places)?);
        length += usize::from(has_point) + places;
    }
    (range.start + length == range.end).then_some(if is_negative { -(unscaled as i64) } else { unscaled as i64 })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use weir_values::parse_decimal;

    use super::parse;
    use crate::fuzz::seeded;

    #[test]
    fn usual_numbers_take_this_path() {
        let short = |number: &str, scale| parse(format!("{number},{:32}", "").as_bytes(), 0..number.len(), scale, 16);
        assert_eq!([short("7", 0), short("-1767225600000", 0)], [Some(7), Some(-1_767_225_600_000)]);
        assert_eq!([short("12", 2), short("-0.5", 2), short("12.34", 2)], [Some(1200), Some(-50), Some(1234)]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn agrees_with_the_general_parser(
            number in "[-+]?[0-9]{0,19}(\\.[0-9]{0,10})?(e1)?",
            after in "[0-9.,]{0,40}",
            scale in 0..20u8,
        ) {
            if let Some(unscaled) = parse(format!("{number}{after}").as_bytes(), 0..number.len(), scale.into(), 18usize.saturating_sub(scale.into())) {
                prop_assert_eq!(parse_decimal(number.as_bytes(), 38, scale), Ok(unscaled.into()));
            }
        }
    }
}
