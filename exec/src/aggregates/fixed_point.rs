//! Floats and their products as big integers, which count units of 2^-2148. That is the square of the smallest float.

use num_bigint::{BigInt, Sign};

/// The smallest float is 2 to the minus this.
const FLOAT_PLACES: u64 = 1074;
/// About the size of the largest sum of squares.
pub const MOST_BYTES: usize = 544;

/// `exponent` is from -1022 to 1023.
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A finite float is its digits, shifted left by so many bits, times the smallest float.
fn digits_and_shift(value: f64) -> (i128, u64) {
    let exponent = value.abs().to_bits() >> 52;
    let fraction = value.to_bits() & ((1 << 52) - 1);
    let digits = i128::from(if exponent == 0 { fraction } else { fraction | (1 << 52) });
    (if value < 0.0 { -digits } else { digits }, exponent.saturating_sub(1))
}

/// Both floats are finite.
pub fn product(a: f64, b: f64) -> BigInt {
    let (a_digits, a_shift) = digits_and_shift(a);
    let (b_digits, b_shift) = digits_and_shift(b);
    BigInt::from(a_digits * b_digits) << (a_shift + b_shift)
}

/// `sum` is a sum of floats, so that its square has no more places than a product.
pub fn square(sum: &BigInt) -> BigInt {
    (sum >> FLOAT_PLACES).pow(2)
}

/// The magnitude, rounded to a float's digits, as a float and an even power of two to multiply it by.
pub fn normalized(value: &BigInt) -> (f64, i32) {
    let dropped = value.bits().saturating_sub(64).next_multiple_of(2);
    let leading = (value.magnitude() >> dropped).iter_u64_digits().next().unwrap_or(0);
    // The lowest bit stands for all that were dropped, so that they can break a tie.
    let is_inexact = value.trailing_zeros().is_some_and(|zeros| zeros < dropped);
    ((leading | u64::from(is_inexact)) as f64, dropped as i32 - 2 * FLOAT_PLACES as i32)
}

/// `value` times 2^`exponent`. It takes three steps, since that power need not be a float.
pub fn scaled(value: f64, exponent: i32) -> f64 {
    let third = exponent / 3;
    value * power_of_two(third) * power_of_two(third) * power_of_two(exponent - 2 * third)
}

/// The nearest float to a sum of floats.
pub fn to_float(sum: &BigInt) -> f64 {
    let (digits, exponent) = normalized(sum);
    let magnitude = scaled(digits, exponent);
    if sum.sign() == Sign::Minus { -magnitude } else { magnitude }
}
