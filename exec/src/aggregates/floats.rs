//! `sum` and `stddev` of floats. Both are computed from exact sums, so they depend only on the values that they hold.

use std::ops::RangeInclusive;

use super::exact::ExactSum;
use super::fixed_point::{self, power_of_two};
use super::input::Input;
use super::kernel::Kernel;
use crate::data::codec::Reader;
use crate::data::column::Builder;
use crate::state::Entry;

#[derive(Clone)]
pub struct FloatSum;

impl Kernel for FloatSum {
    type State = (i64, ExactSum);

    fn add(&self, (count, sum): &mut Self::State, input: &Input, row: usize, _: &mut Vec<u8>) {
        *count += input.added.sign(row);
        sum.add(input.value.floats()[row], input.added.sign(row));
    }

    fn merge(&self, (count, sum): &mut Self::State, other: &Self::State) {
        *count += other.0;
        sum.merge(&other.1);
    }

    fn write(&self, (count, sum): &Self::State, out: &mut [Builder]) {
        if *count == 0 { out[0].push_null() } else { out[0].push_float(sum.value()) }
    }
}

/// Floats of these magnitudes can be multiplied by each other without overflow, and without losing bits to underflow.
const MODERATE: RangeInclusive<f64> = power_of_two(-400)..=power_of_two(400);
/// Floats of these magnitudes can be multiplied by a count in the same way.
const MODERATE_SQUARES: RangeInclusive<f64> = power_of_two(-850)..=power_of_two(850);

#[derive(Clone)]
pub struct Stddev;

#[derive(Default)]
pub struct Moments {
    count: i64,
    sum: ExactSum,
    squares: ExactSum,
}

impl Moments {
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

    #[cold]
    fn add_extreme_square(&mut self, value: f64, sign: i64) {
        // Version 1 of the format counts a square that overflows as infinite. While any such square is left, all are
        // counted in that way, since there is no telling which of them is being taken back.
        let (values, squares) = (self.sum.infinities(), self.squares.infinities());
        let has_overflowed = squares.positive + squares.negative > values.positive + values.negative;
        if has_overflowed && (value * value).is_infinite() {
            self.squares.add(f64::INFINITY, sign);
        } else {
            self.squares.add_extreme_product(value, value, sign);
        }
    }

    /// There are at least two values.
    fn deviation(&self) -> f64 {
        if self.squares.infinities().positive != 0 {
            return f64::NAN;
        }
        let pairs = self.count as f64 * (self.count - 1) as f64;
        if let Some(spread) = self.spread_in_floats() {
            return (spread.abs() / pairs).sqrt();
        }
        let spread = self.squares.to_fixed_point() * self.count - fixed_point::square(&self.sum.to_fixed_point());
        let (digits, exponent) = fixed_point::normalized(&spread);
        fixed_point::scaled((digits / pairs).sqrt(), exponent / 2)
    }

    /// The count times the sum of squares, less the square of the sum. None if floats cannot compute it exactly.
    fn spread_in_floats(&self) -> Option<f64> {
        let within = |parts: &[f64], range: RangeInclusive<f64>| parts.iter().all(|part| range.contains(&part.abs()));
        let sum = self.sum.parts().filter(|parts| within(parts, MODERATE))?;
        let squares = self.squares.parts().filter(|parts| within(parts, MODERATE_SQUARES))?;
        let mut spread = ExactSum::default();
        for part in squares {
            spread.add_product(self.count as f64, *part, 1);
        }
        for a in sum {
            sum.iter().for_each(|b| spread.add_product(*a, *b, -1));
        }
        Some(spread.value())
    }
}

impl Entry for Moments {
    fn save(&self, out: &mut Vec<u8>) {
        self.count.save(out);
        self.sum.save(out);
        self.squares.save(out);
    }

    fn load(bytes: &mut Reader) -> Self {
        Moments { count: bytes.int(), sum: ExactSum::load(bytes), squares: ExactSum::load(bytes) }
    }

    #[inline]
    fn heap(&self) -> usize {
        self.sum.heap() + self.squares.heap()
    }
}

impl Kernel for Stddev {
    type State = Moments;

    fn add(&self, moments: &mut Moments, input: &Input, row: usize, _: &mut Vec<u8>) {
        moments.add(input.value.floats()[row], input.added.sign(row));
    }

    fn merge(&self, moments: &mut Moments, other: &Moments) {
        moments.count += other.count;
        moments.sum.merge(&other.sum);
        moments.squares.merge(&other.squares);
    }

    fn write(&self, moments: &Moments, out: &mut [Builder]) {
        if moments.count < 2 { out[0].push_null() } else { out[0].push_float(moments.deviation()) }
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
            [0.1, 0.7, -1.3, 0.0].iter().for_each(|value| moments.add(value * scale, 1));
            moments.deviation()
        };
        for scale in [-1000, -600, -401, 399, 600, 1023].map(power_of_two) {
            assert_eq!(deviation(scale), deviation(1.0) * scale, "{scale}");
        }
    }

    #[test]
    fn a_square_that_overflowed_in_version_1_can_be_taken_back() {
        // The count, the sum and the squares of the one value 1e200.
        let mut bytes = Vec::new();
        [1, 1, 1e200f64.to_bits() as i64, 0, 0, 0, 1, 0].iter().for_each(|int| put_int(*int, &mut bytes));
        let mut moments = Moments::load(&mut Reader(&bytes));
        for (value, sign) in [(1.0, 1), (3e200, 1), (1e200, -1), (2.0, 1), (3.0, 1), (3e200, -1)] {
            moments.add(value, sign);
        }
        assert_eq!(moments.deviation(), 1.0);
    }
}
