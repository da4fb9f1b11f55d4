//! An order-preserving encoding of values as bytes, for keys, sort orders and stored state.
//!
//! Encoded values compare, byte by byte, as the values do, with null last. No value's bytes are a prefix of those of
//! another value of its type. A row is therefore just its values one after another, and inverting the bytes reverses
//! the order. The bytes do not say what type they have, so the reader must know.
//!
//! | Value | Bytes, in hexadecimal |
//! | --- | --- |
//! | Null | `FF` |
//! | Number, zero or more | `80` plus the number of significant bytes, then those bytes, big-endian |
//! | Negative number | the inverted bytes of its bitwise complement |
//! | String | its UTF-8 with one added to each byte, then `00` |
//! | List | `01` before each element, then `00` |
//! | Record | `01`, then its fields |
//!
//! Every type of fixed width is written as a number that orders the same way. These bytes are part of the stored
//! format, and must not change.

mod decode;
mod encode;
mod records;
mod row_group;
mod widen;

pub(crate) use decode::{ValueReader, decode_rows};
pub use encode::put_range;
pub(crate) use encode::{encode_row, invert, put_bytes, put_int, put_int128, put_short, put_sort_term};
pub(crate) use records::{Records, put_keyed, split_keyed};
pub(crate) use row_group::{MAX_GROUP_ROWS, RowGroup};
pub(crate) use widen::{RowWidening, Widening, nearest_float};

/// The encoding of null. It is greater than the first byte of any other value.
pub(crate) const NULL: u8 = 0xFF;
/// The byte that ends a string or a list.
const TERMINATOR: u8 = 0;
/// The byte before each element of a list, and before the fields of a record.
const PRESENT: u8 = 1;
/// The tag of the number zero, which has no significant bytes.
const ZERO_TAG: u8 = 0x80;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, StringArray};
    use proptest::prelude::*;
    use weir_planner::Type;

    use super::*;
    use crate::data::column::Cells;

    fn encoded(array: &ArrayRef, row: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        Cells::new(array).encode(row, &mut bytes);
        bytes
    }

    fn encoded_number(value: i128) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_int128(value, &mut bytes);
        bytes
    }

    #[test]
    fn the_bytes_are_those_of_the_stored_format() {
        assert_eq!(encoded_number(0), [0x80]);
        assert_eq!(encoded_number(0x1234), [0x82, 0x12, 0x34]);
        assert_eq!(encoded_number(-1), [0x7F]);
        assert_eq!(encoded_number(-2), [0x7E, 0xFE]);
        assert_eq!(encoded_number(1 << 64), [0x89, 1, 0, 0, 0, 0, 0, 0, 0, 0]);

        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("ab"), None]));
        assert_eq!(encoded(&texts, 0), b"bc\0");
        assert_eq!(encoded(&texts, 1), [0xFF]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ints_keep_their_order_and_value(a: i128, b: i128, a_shift in 0..128u32, b_shift in 0..128u32) {
            let a = a >> a_shift;
            let b = b >> b_shift;
            let a_bytes = encoded_number(a);
            let b_bytes = encoded_number(b);
            prop_assert_eq!(a_bytes.cmp(&b_bytes), a.cmp(&b));
            prop_assert_eq!(ValueReader::new(&a_bytes).int128(), a);

            let both = [a_bytes, b_bytes].concat();
            let mut reader = ValueReader::new(&both);
            prop_assert_eq!([reader.int128(), reader.int128()], [a, b]);
        }

        #[test]
        fn texts_keep_their_order_and_value(a in "[\0a\u{10FFFF}]{0,12}", b in "[\0a\u{10FFFF}]{0,3}") {
            let array: ArrayRef = Arc::new(StringArray::from(vec![Some(a.as_str()), Some(&b), None]));
            let rows = [0, 1, 2].map(|row| encoded(&array, row));
            prop_assert_eq!(rows[0].cmp(&rows[1]), a.cmp(&b));
            prop_assert!(rows[0] < rows[2]);
            prop_assert_eq!(&decode_rows(rows.iter().map(Vec::as_slice), &[Type::String])[0], &array);
        }
    }

    #[test]
    fn floats_order_as_the_language_says() {
        let array: ArrayRef =
            Arc::new(Float64Array::from(vec![f64::NEG_INFINITY, -1.5, -0.0, 0.0, 2.0, f64::INFINITY, -f64::NAN]));
        let rows: Vec<_> = (0..array.len()).map(|row| encoded(&array, row)).collect();
        assert!(rows.is_sorted());
        assert_eq!(rows[2], rows[3]);
        assert_eq!(Cells::new(&decode_rows([rows[1].as_slice()].into_iter(), &[Type::Float])[0]).floats(), [-1.5]);
    }
}
