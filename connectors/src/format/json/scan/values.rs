//! The steps of a scan that take each row across one value, and record its token.

use super::WaitingValues;
use super::cursors::Cursors;
use super::tokens::{Form, TokenColumn, record};
use crate::format::json::syntax::JsonText;
use crate::format::simd::{BLOCK_BYTES, Block, Vectors};

impl WaitingValues {
    /// Reads every value that waits, and adds its row to `finished`. A row whose value is not valid is dropped.
    #[inline(always)]
    pub(super) fn read_all(
        &mut self,
        vectors: impl Vectors,
        json: JsonText,
        columns: &mut [TokenColumn],
        finished: &mut Cursors,
    ) {
        let mut finished = finished.appender();
        for cursor in self.strings.take() {
            match plain_string_end(vectors, json.bytes, cursor.offset()) {
                Some(end) => finished.push_if(record(columns, *cursor, end, Form::Text), cursor.moved_to(end)),
                None => self.others.push(*cursor),
            }
        }
        for cursor in self.numbers.take() {
            match plain_number_end(vectors, json.bytes, cursor.offset()) {
                Some(end) => finished.push_if(record(columns, *cursor, end, Form::Number), cursor.moved_to(end)),
                None => self.others.push(*cursor),
            }
        }
        for cursor in self.others.take() {
            if let Ok(end) = json.skip_value_with(vectors, cursor.offset()) {
                let form = if json.byte(cursor.offset()) == b'n' { Form::Null } else { Form::Other };
                finished.push_if(record(columns, *cursor, end, form), cursor.moved_to(end));
            }
        }
    }
}

#[inline(always)]
pub(super) fn starts_number(byte: u8) -> bool {
    byte.is_ascii_digit() | (byte == b'-')
}

#[inline(always)]
fn whole_block(text: &[u8], at: usize) -> Option<&Block> {
    text.get(at..at + BLOCK_BYTES)?.first_chunk()
}

/// The offset after the string whose opening quote is at `open`, if it has no escape and is not near the text's end.
#[inline(always)]
pub(super) fn plain_string_end(vectors: impl Vectors, text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    let block = whole_block(text, at)?;
    let stops = vectors.string_stops(block);
    if stops != 0 {
        let length = stops.trailing_zeros() as usize;
        return (block[length] == b'"').then_some(at + length + 1);
    }

    // The steps through a longer string are wide, since their number cannot be predicted.
    at += BLOCK_BYTES;
    loop {
        let (low, high) = (whole_block(text, at)?, whole_block(text, at + BLOCK_BYTES)?);
        let stops = u64::from(vectors.string_stops(low)) | u64::from(vectors.string_stops(high)) << BLOCK_BYTES;
        at += stops.trailing_zeros() as usize;
        if stops != 0 {
            return (text[at] == b'"').then_some(at + 1);
        }
    }
}

/// The offset after the number at `at`, if that is valid, has no exponent and fits a block.
#[inline(always)]
pub(super) fn plain_number_end(vectors: impl Vectors, text: &[u8], at: usize) -> Option<usize> {
    let block = whole_block(text, at)?;
    let digits = vectors.digits(block);
    // Each of these masks has one bit, or none if that would lie beyond the block.
    let first_digit = 1 + u32::from(block[0] == b'-');
    let after_whole = digits.wrapping_add(first_digit) & !digits;
    let point = after_whole & vectors.find(block, b'.');
    let end = (digits | point).wrapping_add(first_digit) & !(digits | point);

    let lacks_digits = (first_digit | point << 1) & !digits;
    let has_leading_zero = first_digit & vectors.find(block, b'0') & digits >> 1;
    if lacks_digits | has_leading_zero != 0 || end == 0 {
        return None;
    }
    let length = end.trailing_zeros() as usize;
    (block[length] | 0x20 != b'e').then_some(at + length)
}
