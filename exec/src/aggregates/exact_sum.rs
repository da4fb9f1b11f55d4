//! A sum of floats that loses nothing on the way, and is rounded once when it is read.
//!
//! Its value depends only on which terms it holds: not on their order, on how partial sums were merged, or on terms
//! that came and were retracted.
//!
//! Ordinary terms are added to an *expansion*, which is Shewchuk's name for a list of floats that stands for their
//! exact sum. *Extreme* terms are those that floats could not add exactly, because they might overflow or underflow, or
//! are not finite. The finite ones among them are added as big integers, and the others are counted.

use num_bigint::BigInt;
use smallvec::SmallVec;

use super::fixed_point::{self, power_of_two};
use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::state::StateValue;

/// Terms of at least this magnitude are extreme. No possible number of smaller terms can add up to an overflow.
const MIN_EXTREME_MAGNITUDE: f64 = power_of_two(900);

/// The exact sum of the terms that have been added and not retracted.
#[derive(Default)]
pub(crate) struct ExactSum {
    /// The expansion: floats whose bits do not overlap, with the smallest first and none of them zero.
    parts: SmallVec<[f64; 2]>,
    /// This is `None` while there are no extreme terms, or while they cancel out.
    extremes: Option<Box<ExtremeTerms>>,
}

/// The extreme terms of a sum, which are kept out of its expansion.
#[derive(Default, PartialEq)]
struct ExtremeTerms {
    infinities: Infinities,
    /// The sum of the finite extreme terms, as a [`fixed_point`] number.
    finite: BigInt,
}

/// How many terms are infinite in each direction. A NaN counts in both.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Infinities {
    pub positive: i64,
    pub negative: i64,
}

/// The result of adding two floats. Its two fields add up to the exact sum.
struct RoundedSum {
    /// The nearest float to the exact sum.
    sum: f64,
    error: f64,
}

/// Adds two floats and recovers the rounding error, by the TwoSum algorithm.
#[inline]
fn two_sum(a: f64, b: f64) -> RoundedSum {
    let sum = a + b;
    let from_b = sum - a;
    RoundedSum { sum, error: (a - (sum - from_b)) + (b - from_b) }
}

impl ExactSum {
    /// Adds `value` if `sign` is 1, and retracts it if `sign` is -1.
    #[inline]
    pub(crate) fn add(&mut self, value: f64, sign: i64) {
        if value.abs() < MIN_EXTREME_MAGNITUDE {
            self.add_to_expansion(value * sign as f64)
        } else {
            self.add_extreme_product(value, 1.0, sign)
        }
    }

    /// Adds or retracts `a * b`. The product and its rounding error must both be far from overflow and underflow.
    #[inline]
    pub(crate) fn add_product(&mut self, a: f64, b: f64, sign: i64) {
        let product = a * b;
        self.add(product, sign);
        // A fused multiply-add rounds only once, so it gives the product's rounding error exactly.
        self.add(a.mul_add(b, -product), sign);
    }

    /// Adds or retracts `a * b` as an extreme term. This is slow, but works for any two floats.
    #[cold]
    pub(crate) fn add_extreme_product(&mut self, a: f64, b: f64, sign: i64) {
        self.change_extremes(|extremes| {
            if a.is_finite() && b.is_finite() {
                extremes.finite += fixed_point::product(a, b) * sign;
            } else {
                extremes.infinities.positive += sign * i64::from(a * b != f64::NEG_INFINITY);
                extremes.infinities.negative += sign * i64::from(a * b != f64::INFINITY);
            }
        });
    }

    /// Adds `term` to each part in turn, from the smallest. The rounding errors that are not zero become the new parts.
    fn add_to_expansion(&mut self, term: f64) {
        let mut carry = term;
        let mut kept = 0;
        for index in 0..self.parts.len() {
            let RoundedSum { sum, error } = two_sum(self.parts[index], carry);
            self.parts[kept] = error;
            kept += usize::from(error != 0.0);
            carry = sum;
        }

        self.parts.truncate(kept);
        if carry != 0.0 {
            self.parts.push(carry);
        }
    }

    /// Applies `change` to the extreme terms, and frees them if nothing is left of them.
    fn change_extremes(&mut self, change: impl FnOnce(&mut ExtremeTerms)) {
        let mut extremes = self.extremes.take().unwrap_or_default();
        change(&mut extremes);
        self.extremes = (*extremes != ExtremeTerms::default()).then_some(extremes);
    }

    pub(crate) fn merge(&mut self, other: &ExactSum) {
        for part in &other.parts {
            self.add(*part, 1);
        }
        if let Some(theirs) = &other.extremes {
            self.change_extremes(|ours| {
                ours.infinities.positive += theirs.infinities.positive;
                ours.infinities.negative += theirs.infinities.negative;
                ours.finite += &theirs.finite;
            });
        }
    }

    pub(crate) fn infinities(&self) -> Infinities {
        self.extremes.as_ref().map_or_else(Infinities::default, |extremes| extremes.infinities)
    }

    /// Floats that add up to the sum exactly, or `None` if it has extreme terms.
    pub(crate) fn parts(&self) -> Option<&[f64]> {
        self.extremes.is_none().then_some(&self.parts[..])
    }

    /// The sum of all the finite terms, as a [`fixed_point`] number.
    pub(crate) fn to_fixed_point(&self) -> BigInt {
        let extremes = self.extremes.as_ref().map_or(BigInt::ZERO, |extremes| extremes.finite.clone());
        self.parts.iter().fold(extremes, |sum, part| sum + fixed_point::product(*part, 1.0))
    }

    /// The nearest float to the sum. It is infinite if the sum is too large, and NaN if the terms include a NaN or
    /// infinities of both signs.
    pub(crate) fn value(&self) -> f64 {
        match self.extremes.as_ref().map(|extremes| extremes.infinities) {
            None => nearest(&self.parts),
            Some(Infinities { positive: 0, negative: 0 }) => fixed_point::to_float(&self.to_fixed_point()),
            Some(Infinities { negative: 0, .. }) => f64::INFINITY,
            Some(Infinities { positive: 0, .. }) => f64::NEG_INFINITY,
            Some(_) => f64::NAN,
        }
    }
}

/// The nearest float to the value of an expansion.
///
/// Simply adding three or more parts would round several times. The result would then depend on which of its many
/// expansions the sum happens to have, and so on the order of its terms.
fn nearest(parts: &[f64]) -> f64 {
    if parts.len() <= 2 {
        return parts.iter().fold(0.0, |total, part| total + part);
    }

    let mut largest_first = parts.iter().rev().copied();
    let mut total = 0.0;
    while let Some(part) = largest_first.next() {
        let RoundedSum { sum, error } = two_sum(total, part);
        if error != 0.0 {
            // The smaller parts matter only if this addition fell halfway between two floats.
            let neighbour = sum + 2.0 * error;
            let is_halfway = neighbour - sum == 2.0 * error;
            let goes_past = largest_first.next().is_some_and(|next| (next < 0.0) == (error < 0.0));
            return if is_halfway && goes_past { neighbour } else { sum };
        }
        total = sum;
    }
    total
}

/// A sum is stored as the number of its parts, the parts, and the two counts of infinities. If the finite extreme terms
/// do not add up to zero, their sum follows, and this is marked by inverting the bits of the number of parts.
impl StateValue for ExactSum {
    fn save(&self, out: &mut Vec<u8>) {
        let finite = self.extremes.as_ref().map(|extremes| &extremes.finite).filter(|finite| finite.bits() > 0);
        let length = self.parts.len() as i64;
        put_int(if finite.is_some() { !length } else { length }, out);
        for part in &self.parts {
            put_int(part.to_bits() as i64, out);
        }
        put_int(self.infinities().positive, out);
        put_int(self.infinities().negative, out);
        if let Some(finite) = finite {
            put_bytes(&finite.to_signed_bytes_le(), out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let mut sum = ExactSum::default();
        let marked_length = bytes.int();
        let has_finite_extremes = marked_length < 0;
        let length = if has_finite_extremes { !marked_length } else { marked_length };
        for _ in 0..length {
            let part = f64::from_bits(bytes.int() as u64);
            if part.abs() < MIN_EXTREME_MAGNITUDE {
                sum.parts.push(part);
            } else {
                // Version 1 of the stored format has parts of any size.
                sum.add(part, 1);
            }
        }

        let infinities = Infinities { positive: bytes.int(), negative: bytes.int() };
        if has_finite_extremes || infinities != Infinities::default() {
            let finite = if has_finite_extremes { BigInt::from_signed_bytes_le(bytes.bytes()) } else { BigInt::ZERO };
            sum.change_extremes(|extremes| {
                extremes.infinities = infinities;
                extremes.finite += finite;
            });
        }
        sum
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        let parts = if self.parts.spilled() { self.parts.capacity() * size_of::<f64>() } else { 0 };
        let extremes = if self.extremes.is_some() { size_of::<ExtremeTerms>() + fixed_point::MAX_BYTES } else { 0 };
        parts + extremes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum_of(values: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        for value in values {
            sum.add(*value, 1);
        }
        sum
    }

    fn reloaded(sum: &ExactSum) -> ExactSum {
        let mut bytes = Vec::new();
        sum.save(&mut bytes);
        let mut reader = ValueReader::new(&bytes);
        let loaded = ExactSum::load(&mut reader);
        assert!(reader.is_empty());
        loaded
    }

    #[test]
    fn a_sum_may_pass_infinity_and_come_back() {
        assert_eq!(sum_of(&[f64::MAX, f64::MAX]).value(), f64::INFINITY);
        assert_eq!(sum_of(&[f64::MAX, f64::MAX, -f64::MAX]).value(), f64::MAX);
        assert_eq!(sum_of(&[-1e308, -1e308, 5e-324, 1e308, 1e308]).value(), 5e-324);
    }

    #[test]
    fn a_tiny_term_breaks_a_tie() {
        let half_a_step = f64::EPSILON / 2.0;
        assert_eq!(sum_of(&[1.0, half_a_step]).value(), 1.0);
        assert_eq!(sum_of(&[1.0, half_a_step, 1e-200]).value(), 1.0 + f64::EPSILON);
    }

    #[test]
    fn huge_parts_of_version_1_do_not_overflow() {
        let mut bytes = Vec::new();
        for int in [2, 0.5f64.to_bits() as i64, 1e308f64.to_bits() as i64, 0, 0] {
            put_int(int, &mut bytes);
        }
        let mut sum = ExactSum::load(&mut ValueReader::new(&bytes));
        for value in [1e308, -1e308, -1e308] {
            sum.add(value, 1);
        }
        assert_eq!(sum.value(), 0.5);
    }

    /// Generates terms with few digits and close exponents, which make ties and cancellation common.
    fn term() -> impl Strategy<Value = f64> {
        let exponent = prop_oneof![-110..110, 880..1021, -1022..-960];
        (-7..8, exponent).prop_map(|(digits, exponent): (i32, i32)| f64::from(digits) * power_of_two(exponent))
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_value_is_that_of_the_terms_that_stay(
            staying in prop::collection::vec(term(), 0..12),
            leaving in prop::collection::vec(prop_oneof![term(), Just(f64::NAN), Just(f64::INFINITY)], 0..6),
            split in 0..12usize,
        ) {
            let (first, second) = staying.split_at(split.min(staying.len()));
            let mut sum = reloaded(&sum_of(&[&leaving[..], second].concat()));
            let mut partial = sum_of(first);
            for value in &leaving {
                partial.add(*value, -1);
            }
            sum.merge(&partial);
            let exact: BigInt = staying.iter().map(|value| fixed_point::product(*value, 1.0)).sum();
            prop_assert_eq!(sum.value(), fixed_point::to_float(&exact));
        }
    }
}
