//! Decompresses Snappy, which most Parquet files have.
//!
//! A column's values compress into short literals and short copies, in no pattern. The `snap` crate branches on which
//! comes next, and so takes longer than all the rest of reading a page. Here both are one move of a fixed size,
//! from a place that is chosen without a branch.

use std::hint::select_unpredictable;

/// No element of three bytes stands for more than 64, so a greater length is damage and must reserve no memory.
const MAX_EXPANSION: usize = 22;
/// Most elements fit a short move, and every one whose tag has its length fits a long one.
const SHORT_MOVE: usize = 16;
const LONG_MOVE: usize = 64;
/// A literal has its length in its tag if that is no more than this.
const MAX_TAGGED_LITERAL: u16 = 60;
/// The two low bits of an element's first byte, its *tag*, give its kind. The others are copies.
const LITERAL: usize = 0;

/// What a tag says of its element.
#[derive(Clone, Copy)]
struct Element {
    /// How many bytes it stands for. For a literal of more than 60, that is in the bytes after the tag instead.
    length: u16,
    /// The part of a copy's distance that is in the tag. A literal has one that passes every check of a copy's, if
    /// its length is in its tag.
    distance: u16,
    /// Picks the rest of the distance from the four bytes after the tag.
    distance_mask: u32,
}

const ELEMENTS: [Element; 256] = {
    let mut elements = [Element { length: 0, distance: 0, distance_mask: 0 }; 256];
    let mut tag = 0;
    while tag < 256 {
        let (high_bits, kind) = (tag as u16 >> 2, tag & 3);
        elements[tag] = match kind {
            LITERAL => Element { length: high_bits + 1, distance: MAX_TAGGED_LITERAL, distance_mask: 0 },
            1 => Element { length: (high_bits & 7) + 4, distance: high_bits >> 3 << 8, distance_mask: 0xFF },
            2 => Element { length: high_bits + 1, distance: 0, distance_mask: 0xFFFF },
            _ => Element { length: high_bits + 1, distance: 0, distance_mask: u32::MAX },
        };
        tag += 1;
    }
    elements
};

/// Returns `prefix`, followed by what `compressed` stands for, or `None` if that is not valid.
pub(super) fn decompress(prefix: &[u8], compressed: &[u8]) -> Option<Vec<u8>> {
    let length = snap::raw::decompress_len(compressed).ok().filter(|it| it / MAX_EXPANSION <= compressed.len())?;
    let mut bytes = vec![0; prefix.len() + length];
    let (before, out) = bytes.split_at_mut(prefix.len());
    before.copy_from_slice(prefix);

    // The elements follow the length, whose last byte is the first without a top bit.
    let mut read = compressed.iter().position(|byte| *byte < 0x80).map_or(0, |last| last + 1);
    let mut written = 0;
    while read < compressed.len() {
        (read, written) = usual_elements(compressed, read, out, written);
        (read, written) = any_element(compressed, read, out, written)?;
    }
    (written == length).then_some(bytes)
}

/// Follows the elements from `read` on for as long as each is one move, and not near the end. At least one is left.
/// Returns how far it has read and written.
#[inline(always)]
fn usual_elements(input: &[u8], mut read: usize, out: &mut [u8], mut written: usize) -> (usize, usize) {
    while read + 1 + LONG_MOVE < input.len() && written + LONG_MOVE <= out.len() {
        let (tag, after_tag) = (usize::from(input[read]), &input[read + 1..read + 1 + LONG_MOVE]);
        let element = ELEMENTS[tag];
        let (length, kind) = (usize::from(element.length), tag & 3);
        let trailer = u32::from_le_bytes([after_tag[0], after_tag[1], after_tag[2], after_tag[3]]);
        let distance = usize::from(element.distance) + (trailer & element.distance_mask) as usize;
        if distance < length || distance > written || kind == 3 {
            break;
        }

        let start = out.as_mut_ptr();
        let from = select_unpredictable(kind == LITERAL, after_tag.as_ptr(), start.wrapping_add(written - distance));
        // SAFETY: `after_tag` is a long move long. So is `out` from `written` on, and therefore from any earlier offset.
        unsafe {
            if length <= SHORT_MOVE {
                start.add(written).copy_from(from, SHORT_MOVE);
            } else {
                start.add(written).copy_from(from, LONG_MOVE);
            }
        }
        // The next tag's place is worked out from this one alone, since every turn waits for it.
        read += select_unpredictable(kind == LITERAL, (tag >> 2) + 2, kind + 1);
        written += length;
    }
    (read, written)
}

/// Follows the element at `read`. Returns how far that has read and written, or `None` if it is not valid.
fn any_element(input: &[u8], read: usize, out: &mut [u8], written: usize) -> Option<(usize, usize)> {
    let tag = usize::from(input[read]);
    let number = |bytes: usize| {
        let little_endian = input.get(read + 1..read + 1 + bytes)?;
        Some(little_endian.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    };
    let length = usize::from(ELEMENTS[tag].length);
    if tag & 3 == LITERAL {
        let length_bytes = length.saturating_sub(MAX_TAGGED_LITERAL.into());
        let length = if length_bytes == 0 { length } else { number(length_bytes)? + 1 };
        let start = read + 1 + length_bytes;
        out.get_mut(written..written + length)?.copy_from_slice(input.get(start..start + length)?);
        return Some((start + length, written + length));
    }

    let distance_bytes = ELEMENTS[tag].distance_mask.count_ones() as usize / 8;
    let distance = usize::from(ELEMENTS[tag].distance) + number(distance_bytes)?;
    let from = written.checked_sub(distance).filter(|_| distance > 0 && written + length <= out.len())?;
    // A copy that overlaps itself repeats a pattern, of which each step can take twice as much.
    let mut copied = 0;
    while copied < length {
        let step = (length - copied).min(distance + copied);
        out.copy_within(from..from + step, written + copied);
        copied += step;
    }
    Some((read + 1 + distance_bytes, written + length))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::decompress;
    use crate::fuzz::seeded;

    /// Runs of noise and of short patterns, which compress into every kind of element but the longest copies.
    fn texts() -> impl Strategy<Value = Vec<u8>> {
        let pattern = (vec(0..3u8, 1..9), 1..30usize).prop_map(|(pattern, count)| pattern.repeat(count));
        vec(prop_oneof![vec(any::<u8>(), 0..6), vec(any::<u8>(), 0..300), pattern], 0..60)
            .prop_map(|runs| runs.concat())
    }

    #[test]
    fn a_copy_may_have_a_distance_of_four_bytes() {
        assert_eq!(decompress(b"", &[7, 1 << 2, b'a', b'b', 4 << 2 | 3, 2, 0, 0, 0]).unwrap(), b"abababa");
    }

    #[test]
    fn a_damaged_length_reserves_no_memory() {
        assert_eq!(decompress(b"", &[0xFF, 0xFF, 0xFF, 0xFF, 0x0F, 0, b'a']), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn agrees_with_the_snap_crate(text in texts(), damage in vec((any::<Index>(), any::<u8>()), 1..3)) {
            let mut compressed = snap::raw::Encoder::new().compress_vec(&text).unwrap();
            prop_assert_eq!(decompress(b"12", &compressed), Some([b"12", &text[..]].concat()));

            for (index, byte) in damage {
                *index.get_mut(&mut compressed) = byte;
            }
            prop_assert_eq!(decompress(b"", &compressed), snap::raw::Decoder::new().decompress_vec(&compressed).ok());
        }
    }
}
