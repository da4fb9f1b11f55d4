//! Exact arithmetic on floats and their products, as fixed-point numbers in big integers.
//!
//! A fixed-point number counts units of 2^-2148, which is the square of the smallest float. So every finite float, and
//! every product of two, is a whole number of units.

use num_bigint::{BigInt, Sign};

/// The number of binary places in the smallest float, which is 2^-1074. A fixed-point number has twice as many.
const FLOAT_FRACTION_BITS: u64 = 1074;
/// About how many bytes the largest sum of squares takes.
pub(crate) const MAX_BYTES: usize = 544;

/// Returns 2^`exponent`. The exponent must be from -1022 to 1023.
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A finite float, written as `significand << shift` times the smallest float.
struct DecomposedFloat {
    significand: i128,
    shift: u64,
}

fn decompose(value: f64) -> DecomposedFloat {
    let biased_exponent = value.abs().to_bits() >> 52;
    let fraction = value.to_bits() & ((1 << 52) - 1);
    // A subnormal float has no implicit leading bit, and has the same scale as the smallest normal floats.
    let magnitude = i128::from(if biased_exponent == 0 { fraction } else { fraction | (1 << 52) });
    DecomposedFloat {
        significand: if value < 0.0 { -magnitude } else { magnitude },
        shift: biased_exponent.saturating_sub(1),
    }
}

/// The exact product of two finite floats, as a fixed-point number.
pub(crate) fn product(a: f64, b: f64) -> BigInt {
    let a = decompose(a);
    let b = decompose(b);
    BigInt::from(a.significand * b.significand) << (a.shift + b.shift)
}

/// The exact square of a fixed-point number. That must be a sum of floats, so that its low 1074 bits are zero.
pub(crate) fn square(sum: &BigInt) -> BigInt {
    (sum >> FLOAT_FRACTION_BITS).pow(2)
}

/// As [`square`], for two such sums.
pub(crate) fn product_of_sums(a: &BigInt, b: &BigInt) -> BigInt {
    (a >> FLOAT_FRACTION_BITS) * (b >> FLOAT_FRACTION_BITS)
}

/// The number `significand` × 2^`exponent`, which may be too large or too small for a float.
pub(crate) struct ScaledFloat {
    pub significand: f64,
    /// The exponent is even, so that a square root can halve it exactly.
    pub exponent: i32,
}

/// The absolute value of a fixed-point number, rounded to the precision of a float.
pub(crate) fn rounded_magnitude(value: &BigInt) -> ScaledFloat {
    let dropped_bits = value.bits().saturating_sub(64).next_multiple_of(2);
    let leading_bits = (value.magnitude() >> dropped_bits).iter_u64_digits().next().unwrap_or(0);
    // The lowest bit is a sticky bit: it is set if any dropped bit was, so that those can still break a tie.
    let is_inexact = value.trailing_zeros().is_some_and(|zeros| zeros < dropped_bits);
    ScaledFloat {
        significand: (leading_bits | u64::from(is_inexact)) as f64,
        exponent: dropped_bits as i32 - 2 * FLOAT_FRACTION_BITS as i32,
    }
}

/// Returns `value` × 2^`exponent`. It multiplies in three steps, since that power may be out of a float's range.
pub(crate) fn times_power_of_two(value: f64, exponent: i32) -> f64 {
    let third = exponent / 3;
    value * power_of_two(third) * power_of_two(third) * power_of_two(exponent - 2 * third)
}

/// The nearest float to a fixed-point number that is a sum of floats.
pub(crate) fn to_float(sum: &BigInt) -> f64 {
    let ScaledFloat { significand, exponent } = rounded_magnitude(sum);
    let magnitude = times_power_of_two(significand, exponent);
    if sum.sign() == Sign::Minus { -magnitude } else { magnitude }
}
