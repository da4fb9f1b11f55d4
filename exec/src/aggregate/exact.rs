//! Sums of floats that lose nothing on the way, so that taking a large value back leaves the small ones whole.

use smallvec::SmallVec;

use super::input::Input;
use super::kernel::Kernel;
use crate::codec::{Reader, put_int};
use crate::column::Builder;
use crate::state::Entry;

/// Floats whose bits do not overlap, smallest first, which add up to the exact sum (Shewchuk's expansions).
#[derive(Default)]
pub struct Exact {
    parts: SmallVec<[f64; 2]>,
    /// How many values were infinite upwards, and downwards. A NaN counts as both.
    infinite: [i64; 2],
}

impl Exact {
    fn add(&mut self, value: f64, sign: i64) {
        if !value.is_finite() {
            self.infinite[0] += sign * i64::from(value != f64::NEG_INFINITY);
            self.infinite[1] += sign * i64::from(value != f64::INFINITY);
            return;
        }
        let (mut carry, mut kept) = (value * sign as f64, 0);
        for at in 0..self.parts.len() {
            let (part, sum) = (self.parts[at], self.parts[at] + carry);
            let from_carry = sum - part;
            let error = (part - (sum - from_carry)) + (carry - from_carry);
            self.parts[kept] = error;
            kept += usize::from(error != 0.0 && sum.is_finite());
            carry = sum;
        }
        self.parts.truncate(kept);
        if carry.is_finite() { self.parts.extend((carry != 0.0).then_some(carry)) } else { self.add(carry, 1) }
    }

    fn add_product(&mut self, a: f64, b: f64, sign: i64) {
        let product = a * b;
        self.add(product, sign);
        if product.is_finite() {
            self.add(a.mul_add(b, -product), sign);
        }
    }

    fn merge(&mut self, other: &Exact) {
        other.parts.iter().for_each(|part| self.add(*part, 1));
        self.infinite = [0, 1].map(|side| self.infinite[side] + other.infinite[side]);
    }

    fn value(&self) -> f64 {
        match self.infinite {
            [0, 0] => self.parts.iter().sum(),
            [_, 0] => f64::INFINITY,
            [0, _] => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

impl Entry for Exact {
    fn save(&self, out: &mut Vec<u8>) {
        let parts = self.parts.iter().map(|part| part.to_bits() as i64);
        [self.parts.len() as i64].into_iter().chain(parts).chain(self.infinite).for_each(|int| put_int(int, out));
    }

    fn load(bytes: &mut Reader) -> Self {
        let parts = (0..bytes.size()).map(|_| f64::from_bits(bytes.int() as u64)).collect();
        Exact { parts, infinite: [bytes.int(), bytes.int()] }
    }

    fn heap(&self) -> usize {
        if self.parts.spilled() { self.parts.capacity() * 8 } else { 0 }
    }
}

#[derive(Clone)]
pub struct FloatSum;

impl Kernel for FloatSum {
    type State = (i64, Exact);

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

#[derive(Clone)]
pub struct Stddev;

impl Kernel for Stddev {
    /// The count and the sum, and the sum of squares.
    type State = ((i64, Exact), Exact);

    fn add(&self, (sum, squares): &mut Self::State, input: &Input, row: usize, scratch: &mut Vec<u8>) {
        FloatSum.add(sum, input, row, scratch);
        squares.add_product(input.value.floats()[row], input.value.floats()[row], input.added.sign(row));
    }

    fn merge(&self, (sum, squares): &mut Self::State, other: &Self::State) {
        FloatSum.merge(sum, &other.0);
        squares.merge(&other.1);
    }

    fn write(&self, ((count, sum), squares): &Self::State, out: &mut [Builder]) {
        if *count < 2 {
            return out[0].push_null();
        }
        let (n, mut spread) = (*count as f64, Exact { infinite: [squares.infinite[0]; 2], ..Exact::default() });
        squares.parts.iter().for_each(|part| spread.add_product(n, *part, 1));
        sum.parts.iter().for_each(|a| sum.parts.iter().for_each(|b| spread.add_product(*a, -b, 1)));
        out[0].push_float((spread.value().abs() / (n * (n - 1.0))).sqrt());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_a_value_back_leaves_no_trace() {
        let mut sum = Exact::default();
        for (value, sign) in [(1e30, 1), (0.25, 1), (f64::NAN, 1), (1e30, -1), (f64::NAN, -1)] {
            sum.add(value, sign);
        }
        assert_eq!(sum.value(), 0.25);
    }
}
