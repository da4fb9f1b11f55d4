//! A sum of floats that loses nothing on the way, and is rounded once when it is read.
//!
//! So its value depends only on which terms it holds: not on their order, on how partial sums were merged, or on terms
//! that came and were taken back. Everyday terms are added as floats. Those that floats could not add exactly, because
//! they might overflow or underflow, are added as big integers.

use num_bigint::BigInt;
use smallvec::SmallVec;

use super::fixed_point::{self, power_of_two};
use crate::data::codec::{Reader, put_bytes, put_int};
use crate::state::Entry;

/// No number of terms below this can add up to an overflow.
const HUGE: f64 = power_of_two(900);

#[derive(Default)]
pub struct ExactSum {
    /// Floats whose bits do not overlap, smallest first and none of them zero (Shewchuk's expansions).
    parts: SmallVec<[f64; 2]>,
    /// None while there are no such terms.
    extremes: Option<Box<Extremes>>,
}

/// The terms that are kept out of the expansion.
#[derive(Default, PartialEq)]
struct Extremes {
    infinities: Infinities,
    /// The sum of the finite ones, in [`fixed_point`].
    finite: BigInt,
}

/// How many terms are infinite in each direction. A NaN counts in both.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Infinities {
    pub positive: i64,
    pub negative: i64,
}

/// The nearest float to `a + b`, and what that leaves out.
#[inline]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl ExactSum {
    /// Adds `value` if `sign` is 1, and takes it back if that is -1.
    #[inline]
    pub fn add(&mut self, value: f64, sign: i64) {
        if value.abs() < HUGE { self.expand(value * sign as f64) } else { self.add_extreme_product(value, 1.0, sign) }
    }

    /// The product and its rounding error must both be far from overflow and underflow.
    #[inline]
    pub fn add_product(&mut self, a: f64, b: f64, sign: i64) {
        let product = a * b;
        self.add(product, sign);
        self.add(a.mul_add(b, -product), sign);
    }

    /// Takes any two floats.
    #[cold]
    pub fn add_extreme_product(&mut self, a: f64, b: f64, sign: i64) {
        self.change_extremes(|extremes| {
            if a.is_finite() && b.is_finite() {
                extremes.finite += fixed_point::product(a, b) * sign;
            } else {
                extremes.infinities.positive += sign * i64::from(a * b != f64::NEG_INFINITY);
                extremes.infinities.negative += sign * i64::from(a * b != f64::INFINITY);
            }
        });
    }

    fn expand(&mut self, mut carry: f64) {
        let mut kept = 0;
        for at in 0..self.parts.len() {
            let (sum, error) = two_sum(self.parts[at], carry);
            self.parts[kept] = error;
            kept += usize::from(error != 0.0);
            carry = sum;
        }
        self.parts.truncate(kept);
        if carry != 0.0 {
            self.parts.push(carry);
        }
    }

    fn change_extremes(&mut self, change: impl FnOnce(&mut Extremes)) {
        let mut extremes = self.extremes.take().unwrap_or_default();
        change(&mut extremes);
        self.extremes = (*extremes != Extremes::default()).then_some(extremes);
    }

    pub fn merge(&mut self, other: &ExactSum) {
        other.parts.iter().for_each(|part| self.add(*part, 1));
        if let Some(theirs) = &other.extremes {
            self.change_extremes(|ours| {
                ours.infinities.positive += theirs.infinities.positive;
                ours.infinities.negative += theirs.infinities.negative;
                ours.finite += &theirs.finite;
            });
        }
    }

    pub fn infinities(&self) -> Infinities {
        self.extremes.as_ref().map_or_else(Infinities::default, |extremes| extremes.infinities)
    }

    /// Floats that add up to the sum exactly, unless it has extreme terms.
    pub fn parts(&self) -> Option<&[f64]> {
        self.extremes.is_none().then_some(&self.parts[..])
    }

    /// The sum of the finite terms.
    pub fn to_fixed_point(&self) -> BigInt {
        let extremes = self.extremes.as_ref().map_or(BigInt::ZERO, |extremes| extremes.finite.clone());
        self.parts.iter().fold(extremes, |sum, part| sum + fixed_point::product(*part, 1.0))
    }

    /// The nearest float, which is infinite if the sum is too large.
    pub fn value(&self) -> f64 {
        match self.extremes.as_ref().map(|extremes| extremes.infinities) {
            None => nearest(&self.parts),
            Some(Infinities { positive: 0, negative: 0 }) => fixed_point::to_float(&self.to_fixed_point()),
            Some(Infinities { negative: 0, .. }) => f64::INFINITY,
            Some(Infinities { positive: 0, .. }) => f64::NEG_INFINITY,
            Some(_) => f64::NAN,
        }
    }
}

/// Rounds an expansion once. Adding up its parts would round several times, and one sum has many expansions.
fn nearest(parts: &[f64]) -> f64 {
    if parts.len() <= 2 {
        return parts.iter().fold(0.0, |total, part| total + part);
    }
    let mut largest_first = parts.iter().rev().copied();
    let mut total = 0.0;
    while let Some(part) = largest_first.next() {
        let (sum, error) = two_sum(total, part);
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

/// The number of parts, the parts and the infinities. If a big integer follows, that number's bits are inverted.
impl Entry for ExactSum {
    fn save(&self, out: &mut Vec<u8>) {
        let finite = self.extremes.as_ref().map(|extremes| &extremes.finite).filter(|finite| finite.bits() > 0);
        let length = self.parts.len() as i64;
        put_int(if finite.is_some() { !length } else { length }, out);
        self.parts.iter().for_each(|part| put_int(part.to_bits() as i64, out));
        put_int(self.infinities().positive, out);
        put_int(self.infinities().negative, out);
        if let Some(finite) = finite {
            put_bytes(&finite.to_signed_bytes_le(), out);
        }
    }

    fn load(bytes: &mut Reader) -> Self {
        let mut sum = ExactSum::default();
        let length = bytes.int();
        for _ in 0..length.max(!length) {
            // Version 1 of the format has parts of any size.
            match f64::from_bits(bytes.int() as u64) {
                part if part.abs() < HUGE => sum.parts.push(part),
                part => sum.add(part, 1),
            }
        }
        let infinities = Infinities { positive: bytes.int(), negative: bytes.int() };
        if length < 0 || infinities != Infinities::default() {
            let finite = if length < 0 { BigInt::from_signed_bytes_le(bytes.bytes()) } else { BigInt::ZERO };
            sum.change_extremes(|extremes| {
                extremes.infinities = infinities;
                extremes.finite += finite;
            });
        }
        sum
    }

    #[inline]
    fn heap(&self) -> usize {
        let parts = if self.parts.spilled() { self.parts.capacity() * 8 } else { 0 };
        parts + if self.extremes.is_some() { size_of::<Extremes>() + fixed_point::MOST_BYTES } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum_of(values: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        values.iter().for_each(|value| sum.add(*value, 1));
        sum
    }

    fn reloaded(sum: &ExactSum) -> ExactSum {
        let mut bytes = Vec::new();
        sum.save(&mut bytes);
        let mut reader = Reader(&bytes);
        let loaded = ExactSum::load(&mut reader);
        assert!(reader.0.is_empty());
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
        [2, 0.5f64.to_bits() as i64, 1e308f64.to_bits() as i64, 0, 0].iter().for_each(|int| put_int(*int, &mut bytes));
        let mut sum = ExactSum::load(&mut Reader(&bytes));
        [1e308, -1e308, -1e308].iter().for_each(|value| sum.add(*value, 1));
        assert_eq!(sum.value(), 0.5);
    }

    /// Few digits and close exponents make ties and cancellation common.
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
            cut in 0..12usize,
        ) {
            let (first, second) = staying.split_at(cut.min(staying.len()));
            let mut sum = reloaded(&sum_of(&[&leaving[..], second].concat()));
            let mut partial = sum_of(first);
            leaving.iter().for_each(|value| partial.add(*value, -1));
            sum.merge(&partial);
            let exact: BigInt = staying.iter().map(|value| fixed_point::product(*value, 1.0)).sum();
            prop_assert_eq!(sum.value(), fixed_point::to_float(&exact));
        }
    }
}
