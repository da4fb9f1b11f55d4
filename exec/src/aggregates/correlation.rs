//! `corr`, Pearson's correlation of pairs of floats.
//!
//! It is computed from exact sums, so it depends only on the pairs that the state holds.

use num_bigint::{BigInt, Sign};

use super::exact_sum::ExactSum;
use super::fixed_point::{self, rounded_magnitude};
use super::floats::MODERATE;
use super::input::KernelInput;
use super::kernel::AggregateKernel;
use crate::data::codec::ValueReader;
use crate::data::column::{Builder, Kind};
use crate::state::StateValue;

/// The argument is a record of both values. The result is null if either of them never varies.
#[derive(Clone)]
pub(crate) struct Correlation;

/// The number of pairs, and the sums of `x`, `y`, `x * x`, `y * y` and `x * y`.
#[derive(Default)]
pub(crate) struct CoMoments {
    count: i64,
    sums: [ExactSum; 5],
}

fn add_product(sum: &mut ExactSum, a: f64, b: f64, sign: i64) {
    if [a, b].iter().all(|factor| *factor == 0.0 || MODERATE.contains(&factor.abs())) {
        sum.add_product(a, b, sign);
    } else {
        sum.add_extreme_product(a, b, sign);
    }
}

impl CoMoments {
    fn correlation(&self) -> Option<f64> {
        if self.count < 2 {
            return None;
        }
        if self.sums.iter().any(|sum| sum.infinities() != Default::default()) {
            return Some(f64::NAN);
        }
        let [x, y, xx, yy, xy] = self.sums.each_ref().map(ExactSum::to_fixed_point);
        // Each is a covariance or a variance, times the square of the count.
        let scaled =
            |products: BigInt, a: &BigInt, b: &BigInt| products * self.count - fixed_point::product_of_sums(a, b);
        let (covariance, variances) = (scaled(xy, &x, &y), scaled(xx, &x, &x) * scaled(yy, &y, &y));
        if variances.sign() == Sign::NoSign {
            return None;
        }

        // Both are rounded in the same way, so points on a line give exactly 1.
        let (above, below) = (rounded_magnitude(&covariance.pow(2)), rounded_magnitude(&variances));
        let exponent = ((above.exponent - below.exponent) / 2).max(-2000);
        let magnitude = fixed_point::times_power_of_two((above.significand / below.significand).sqrt(), exponent);
        Some(if covariance.sign() == Sign::Minus { -magnitude } else { magnitude })
    }
}

impl StateValue for CoMoments {
    fn save(&self, out: &mut Vec<u8>) {
        self.count.save(out);
        self.sums.iter().for_each(|sum| sum.save(out));
    }

    fn load(bytes: &mut ValueReader) -> Self {
        CoMoments { count: bytes.int(), sums: std::array::from_fn(|_| ExactSum::load(bytes)) }
    }

    fn heap_bytes(&self) -> usize {
        self.sums.iter().map(ExactSum::heap_bytes).sum()
    }
}

impl AggregateKernel for Correlation {
    type State = CoMoments;

    fn update(&self, state: &mut CoMoments, input: &KernelInput, row: usize, _: &mut Vec<u8>) {
        let Kind::Record(fields) = &input.argument.kind else { return };
        let [x, y] = [0, 1].map(|field| fields[field].1.floats()[row]);
        let sign = input.change_kinds.sign(row);
        state.count += sign;
        let [sum_x, sum_y, xx, yy, xy] = &mut state.sums;
        sum_x.add(x, sign);
        sum_y.add(y, sign);
        add_product(xx, x, x, sign);
        add_product(yy, y, y, sign);
        add_product(xy, x, y, sign);
    }

    fn merge(&self, state: &mut CoMoments, other: &CoMoments) {
        state.count += other.count;
        state.sums.iter_mut().zip(&other.sums).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    fn write(&self, state: &CoMoments, out: &mut [Builder]) {
        match state.correlation() {
            Some(correlation) => out[0].push_float(correlation),
            None => out[0].push_null(),
        }
    }
}
