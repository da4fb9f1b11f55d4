//! Copies many short strings into a column. Each is too short to be worth a call to `memcpy`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, StringArray, StringViewArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{ByteArrayType, DataType};
use arrow::error::ArrowError;

use super::push_while;

/// A string of up to this length is copied with the bytes that follow it, which the next one then overwrites.
const WINDOW: usize = 32;

/// Appends each of these `ranges` of `text` to `bytes`, and its end there to `offsets`. Returns their number, which
/// is less than all only if `ranges` does not say how many it has at most.
#[inline(always)]
pub(crate) fn append_ranges(
    text: &[u8],
    ranges: impl Iterator<Item = Range<usize>>,
    bytes: &mut Vec<u8>,
    offsets: &mut Vec<i32>,
) -> usize {
    let mut length = bytes.len();
    // Local copies of these two stay in registers.
    let (mut start, mut capacity) = (bytes.as_mut_ptr(), bytes.capacity());
    let count = push_while(
        offsets,
        ranges,
        #[inline(always)]
        |range| {
            let size = range.end.checked_sub(range.start)?;
            match text.get(range.start..range.start + WINDOW) {
                Some(window) if size <= WINDOW && length + WINDOW <= capacity => {
                    // SAFETY: the vector has room for a window from `length` on, and cannot overlap the borrowed text.
                    unsafe { start.add(length).copy_from_nonoverlapping(window.as_ptr(), WINDOW) };
                }
                _ => {
                    // SAFETY: every byte up to `length` has been written, within the capacity.
                    unsafe { bytes.set_len(length) };
                    bytes.reserve(size + WINDOW);
                    bytes.extend_from_slice(&text[range]);
                    (start, capacity) = (bytes.as_mut_ptr(), bytes.capacity());
                }
            }
            length += size;
            Some(length as i32)
        },
    );
    // SAFETY: every byte up to `length` has been written, within the capacity.
    unsafe { bytes.set_len(length) };
    count
}

/// Returns the values at the indexes `rows`, none of which is null. It is faster for strings than Arrow's `take`.
pub(crate) fn take_rows(column: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef, ArrowError> {
    Ok(match column.data_type() {
        DataType::Utf8 => Arc::new(take_texts(column.as_string::<i32>(), rows.values())?),
        DataType::Binary => Arc::new(take_texts(column.as_binary::<i32>(), rows.values())?),
        _ => take(column, rows, None)?,
    })
}

fn take_texts<T: ByteArrayType<Offset = i32>>(
    texts: &GenericByteArray<T>,
    rows: &[u32],
) -> Result<GenericByteArray<T>, ArrowError> {
    let offsets = texts.value_offsets();
    let all_bytes = (offsets[texts.len()] - offsets[0]) as usize;
    // An eighth is added to the estimate, since falling short would copy all the bytes again.
    let mut bytes = Vec::with_capacity(all_bytes * rows.len() / texts.len().max(1) / 8 * 9 + 2 * WINDOW);
    let mut new_offsets = Vec::with_capacity(rows.len() + 1);
    new_offsets.push(0);
    let ranges = rows.iter().map(|row| offsets[*row as usize] as usize..offsets[*row as usize + 1] as usize);
    append_ranges(texts.value_data(), ranges, &mut bytes, &mut new_offsets);

    let nulls = texts.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
        NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |index| nulls.is_valid(rows[index] as usize)))
    });
    // SAFETY: each string is a copy of a whole one of `texts`.
    unsafe { from_whole_strings(bytes, new_offsets, nulls) }
}

/// Copies string views into a plain column, as Arrow's `cast` does. It fails if one of them is not UTF-8.
#[doc(hidden)]
pub fn texts_of_views(views: &StringViewArray) -> Result<StringArray, ArrowError> {
    /// A view of a string up to this long holds its length and then the string itself.
    const MAX_INLINE_BYTES: usize = 12;
    let length = |row: usize| views.views()[row] as u32 as usize;
    let total: usize = (0..views.len()).map(length).sum();
    check_text_size(total)?;

    let mut bytes = Vec::with_capacity(total + WINDOW);
    let mut offsets = Vec::with_capacity(views.len() + 1);
    offsets.push(0);
    let mut row = 0;
    while row < views.len() {
        let count = views.views()[row..].iter().take_while(|view| **view as u32 as usize <= MAX_INLINE_BYTES).count();
        let ranges = views.views()[row..row + count].iter().enumerate().map(|(index, view)| {
            let start = (row + index) * size_of::<u128>() + size_of::<u32>();
            start..start + *view as u32 as usize
        });
        row += append_ranges(views.views().inner(), ranges, &mut bytes, &mut offsets);
        while row < views.len() && length(row) > MAX_INLINE_BYTES {
            if views.is_valid(row) {
                bytes.extend_from_slice(views.value(row).as_bytes());
            }
            offsets.push(bytes.len() as i32);
            row += 1;
        }
    }
    if !bytes.is_ascii() {
        return StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), views.nulls().cloned());
    }
    // SAFETY: the offsets are the ends of the strings, and any part of ASCII is UTF-8.
    unsafe { from_whole_strings(bytes, offsets, views.nulls().cloned()) }
}

/// Makes a column without checking its text again.
///
/// # Safety
///
/// `offsets` must start at zero, and give the end in `bytes` of one valid value after another.
unsafe fn from_whole_strings<T: ByteArrayType<Offset = i32>>(
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    nulls: Option<NullBuffer>,
) -> Result<GenericByteArray<T>, ArrowError> {
    check_text_size(bytes.len())?;
    // SAFETY: the caller vouches for the offsets and the text, and no offset has overflowed.
    Ok(unsafe { GenericByteArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), bytes.into(), nulls) })
}

/// Fails if the offsets of a column cannot count this many bytes.
fn check_text_size(bytes: usize) -> Result<(), ArrowError> {
    i32::try_from(bytes).map(drop).map_err(|_| ArrowError::OffsetOverflowError(bytes))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn copies_have_the_same_strings(
            texts in vec(option::of("[aé]{0,40}"), 2..30),
            picks in vec(any::<prop::sample::Index>(), 0..60),
        ) {
            let plain = StringArray::from(texts.clone()).slice(1, texts.len() - 1);
            let views = StringViewArray::from(texts.clone()).slice(1, texts.len() - 1);
            prop_assert_eq!(&texts_of_views(&views).unwrap(), &plain);

            let rows: Vec<u32> = picks.iter().map(|pick| pick.index(plain.len()) as u32).collect();
            let expected: StringArray = rows.iter().map(|row| texts[*row as usize + 1].clone()).collect();
            prop_assert_eq!(take_texts(&plain, &rows).unwrap(), expected);
        }
    }
}
