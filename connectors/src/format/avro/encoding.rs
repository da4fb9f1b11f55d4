//! The two primitives of Avro's binary encoding that weir reads and writes itself: `long` and `bytes`.
//!
//! A `long`, like an `int`, is a zig-zag varint: each byte holds seven bits, the lowest first, and the lowest bit of
//! all is the sign. Lengths, counts and the indexes of union branches are encoded in the same way.

use super::DecodeResult;

/// The most bytes that an encoded `long` can have.
pub(crate) const MAX_LONG_BYTES: usize = 10;

/// Reads the `long` that `bytes` start with, and advances them past it.
pub(crate) fn take_long(bytes: &mut &[u8]) -> DecodeResult<i64> {
    let last = bytes.iter().take(MAX_LONG_BYTES).position(|byte| *byte < 0x80).ok_or("a number has no end")?;
    let (digits, rest) = bytes.split_at(last + 1);
    *bytes = rest;
    let bits = digits.iter().rev().fold(0_u64, |bits, byte| (bits << 7) | u64::from(byte & 0x7F));
    Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed())
}

/// Appends a length or a count as a `long`.
pub(crate) fn put_count(count: usize, out: &mut Vec<u8>) {
    let mut rest = count * 2;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Appends a value of the type `bytes` or `string`: its length, and then its content.
pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_count(bytes.len(), out);
    out.extend_from_slice(bytes);
}
