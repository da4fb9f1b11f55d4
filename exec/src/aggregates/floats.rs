//! `sum`, `stddev` and `variance` of floats.
//!
//! All are computed from exact sums, so a result depends only on the values that the state holds. Neither the order of
//! the values nor those that came and were retracted leave any rounding error behind.

use std::ops::RangeInclusive;

use super::StatePart;
use super::exact_sum::ExactSum;
use super::fixed_point::{self, ScaledFloat, power_of_two};
use super::input::KernelInput;
use super::kernel::AggregateKernel;
use crate::data::codec::ValueReader;
use crate::data::column::Builder;
use crate::state::StateValue;

/// Sums floats exactly, and rounds the result once.
#[derive(Clone)]
pub(crate) struct FloatSum;

/// The state of [`FloatSum`].
#[derive(Default)]
pub(crate) struct FloatSumState {
    /// The number of values, which tells a sum of zero from the null sum of no values.
    count: i64,
    sum: ExactSum,
}

impl StateValue for FloatSumState {
    fn save(&self, out: &mut Vec<u8>) {
        self.count.save(out);
        self.sum.save(out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        FloatSumState { count: bytes.int(), sum: ExactSum::load(bytes) }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.sum.heap_bytes()
    }
}

impl AggregateKernel for FloatSum {
    type State = FloatSumState;

    fn update(&self, state: &mut FloatSumState, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        let sign = input.change_kinds.sign(row);
        state.count += sign;
        state.sum.add(input.argument.floats()[row], sign);
    }

    fn merge(&self, state: &mut FloatSumState, other: &FloatSumState) {
        state.count += other.count;
        state.sum.merge(&other.sum);
    }

    fn import(&self, state: &mut FloatSumState, part: StatePart) {
        match part {
            StatePart::Saved(saved) => *state = FloatSumState::load(&mut ValueReader::new(saved)),
            StatePart::FloatSum { sum, count } => {
                state.count = count;
                state.sum.add(sum, 1);
            }
            _ => {}
        }
    }

    fn write(&self, state: &FloatSumState, out: &mut [Builder]) {
        if state.count == 0 { out[0].push_null() } else { out[0].push_float(state.sum.value()) }
    }
}

/// Floats of these magnitudes can be multiplied by each other without overflow, and without losing bits to underflow.
pub(super) const MODERATE: RangeInclusive<f64> = power_of_two(-400)..=power_of_two(400);
/// Floats of these magnitudes can be multiplied by a count without overflow, and without losing bits to underflow.
const MODERATE_SQUARES: RangeInclusive<f64> = power_of_two(-850)..=power_of_two(850);

/// How far the values of a sample are spread. It is null for fewer than two values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    Stddev,
    Variance,
}

/// The state of [`Spread`]: the number of values, their sum, and the sum of their squares.
#[derive(Default)]
pub(crate) struct Moments {
    count: i64,
    sum: ExactSum,
    squares: ExactSum,
}

impl Moments {
    /// Adds `value` if `sign` is 1, and retracts it if `sign` is -1.
    #[inline]
    fn add(&mut self, value: f64, sign: i64) {
        if MODERATE.contains(&value.abs()) {
            self.squares.add_product(value, value, sign);
        } else if value != 0.0 {
            self.add_extreme_square(value, sign);
        }
        self.sum.add(value, sign);
        self.count += sign;
    }

    /// Adds or retracts the square of a value that is too large or too small to square in floats, or is not finite.
    #[cold]
    fn add_extreme_square(&mut self, value: f64, sign: i64) {
        // Version 1 of the stored format counts a square that overflows as infinite. While any such square is left, all
        // that overflow are counted in that way, since there is no telling which of them is being retracted.
        let values = self.sum.infinities();
        let squares = self.squares.infinities();
        let has_overflowed = squares.positive + squares.negative > values.positive + values.negative;
        if has_overflowed && (value * value).is_infinite() {
            self.squares.add(f64::INFINITY, sign);
        } else {
            self.squares.add_extreme_product(value, value, sign);
        }
    }

    /// The sample's spread, which is NaN if any value is not finite. There must be at least two values.
    fn spread(&self, measure: Spread) -> f64 {
        if self.squares.infinities().positive != 0 {
            return f64::NAN;
        }

        // The variance is the spread, `count * squares - sum * sum`, divided by the number of ordered pairs of values.
        let pairs = self.count as f64 * (self.count - 1) as f64;
        if let Some(spread) = self.spread_in_floats() {
            let variance = spread.abs() / pairs;
            return if measure == Spread::Stddev { variance.sqrt() } else { variance };
        }

        let spread = self.squares.to_fixed_point() * self.count - fixed_point::square(&self.sum.to_fixed_point());
        let ScaledFloat { significand, exponent } = fixed_point::rounded_magnitude(&spread);
        match measure {
            Spread::Stddev => fixed_point::times_power_of_two((significand / pairs).sqrt(), exponent / 2),
            Spread::Variance => fixed_point::times_power_of_two(significand / pairs, exponent),
        }
    }

    /// Computes `count * squares - sum * sum` without big integers. Returns `None` if floats cannot do that exactly.
    fn spread_in_floats(&self) -> Option<f64> {
        let within = |parts: &[f64], range: RangeInclusive<f64>| parts.iter().all(|part| range.contains(&part.abs()));
        let sum = self.sum.parts().filter(|parts| within(parts, MODERATE))?;
        let squares = self.squares.parts().filter(|parts| within(parts, MODERATE_SQUARES))?;

        let mut spread = ExactSum::default();
        for part in squares {
            spread.add_product(self.count as f64, *part, 1);
        }
        for a in sum {
            for b in sum {
                spread.add_product(*a, *b, -1);
            }
        }
        Some(spread.value())
    }
}

impl StateValue for Moments {
    fn save(&self, out: &mut Vec<u8>) {
        self.count.save(out);
        self.sum.save(out);
        self.squares.save(out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        Moments { count: bytes.int(), sum: ExactSum::load(bytes), squares: ExactSum::load(bytes) }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.sum.heap_bytes() + self.squares.heap_bytes()
    }
}

impl AggregateKernel for Spread {
    type State = Moments;

    fn update(&self, moments: &mut Moments, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        moments.add(input.argument.floats()[row], input.change_kinds.sign(row));
    }

    fn merge(&self, moments: &mut Moments, other: &Moments) {
        moments.count += other.count;
        moments.sum.merge(&other.sum);
        moments.squares.merge(&other.squares);
    }

    fn write(&self, moments: &Moments, out: &mut [Builder]) {
        if moments.count < 2 { out[0].push_null() } else { out[0].push_float(moments.spread(*self)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::codec::put_int;

    #[test]
    fn scaling_the_values_scales_the_deviation() {
        let deviation = |scale: f64| {
            let mut moments = Moments::default();
            for value in [0.1, 0.7, -1.3, 0.0] {
                moments.add(value * scale, 1);
            }
            moments.spread(Spread::Stddev)
        };
        for scale in [-1000, -600, -401, 399, 600, 1023].map(power_of_two) {
            assert_eq!(deviation(scale), deviation(1.0) * scale, "{scale}");
        }
    }

    #[test]
    fn a_square_that_overflowed_in_version_1_can_be_retracted() {
        // These are the count, the sum and the sum of squares that version 1 stored for the one value 1e200.
        let mut bytes = Vec::new();
        for int in [1, 1, 1e200f64.to_bits() as i64, 0, 0, 0, 1, 0] {
            put_int(int, &mut bytes);
        }
        let mut moments = Moments::load(&mut ValueReader::new(&bytes));
        for (value, sign) in [(1.0, 1), (3e200, 1), (1e200, -1), (2.0, 1), (3.0, 1), (3e200, -1)] {
            moments.add(value, sign);
        }
        assert_eq!(moments.spread(Spread::Stddev), 1.0);
    }
}
