//! Decimals as Java sends them, in Avro and in Kafka Connect alike: an unscaled integer as bytes, and any scale.

use std::io::Write;

use weir_values::write_decimal;

/// A decimal whose scale is further from zero than this is written with an exponent, so that a schema cannot ask for
/// endless zeros.
const MAX_PLAIN_SCALE: i32 = 38;

/// Reads a big-endian integer in two's complement. Returns None if there are no bytes, or if the value overflows.
pub(crate) fn from_bytes(bytes: &[u8]) -> Option<i128> {
    let (first, rest) = bytes.split_first()?;
    rest.iter().try_fold(i128::from(first.cast_signed()), |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()))
}

/// Writes `digits` × 10^-`scale` as a JSON number.
pub(crate) fn write_scaled(digits: i128, scale: i32, out: &mut Vec<u8>) {
    if (0..=MAX_PLAIN_SCALE).contains(&scale) {
        write_decimal(digits, scale as u8, out);
    } else if digits == 0 {
        out.push(b'0');
    } else if (-MAX_PLAIN_SCALE..0).contains(&scale) {
        write_decimal(digits, 0, out);
        out.resize(out.len() + scale.unsigned_abs() as usize, b'0');
    } else {
        _ = write!(out, "{digits}e{}", -i64::from(scale));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digits_keep_their_sign_and_never_wrap() {
        for number in [0, 1, -1, 127, 128, -128, -129, 1234, i128::MAX, i128::MIN] {
            assert_eq!(from_bytes(&number.to_be_bytes()), Some(number));
        }
        assert_eq!(from_bytes(b"\xFB\x2E"), Some(-1234));
        assert_eq!(from_bytes(&[1; 17]), None);
        assert_eq!(from_bytes(b""), None);
    }

    #[test]
    fn any_scale_gives_a_short_number() {
        let cases =
            [(-12, 3, "-0.012"), (12, -2, "1200"), (0, -2, "0"), (7, 90, "7e-90"), (7, i32::MIN, "7e2147483648")];
        for (digits, scale, wanted) in cases {
            let mut out = Vec::new();
            write_scaled(digits, scale, &mut out);
            assert_eq!(out, wanted.as_bytes());
        }
    }
}
