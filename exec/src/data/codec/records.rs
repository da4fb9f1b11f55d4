//! Many byte strings in one buffer, such as encoded rows on their way to a sorter.
//!
//! A *record* here is any byte string, and has nothing to do with the language's record type. Offsets have 32 bits,
//! so one buffer must stay under 4 GiB, or under 2 GiB if it is to become an Arrow array.

use std::ops::Range;

use arrow::array::BinaryArray;
use arrow::buffer::OffsetBuffer;

use super::put_range;
use crate::data::prefetch::prefetch_start;

/// Appends a record that sorts by `key`: the key, the bytes that `write_value` appends, and then the key's length.
///
/// The length comes last so that it does not disturb the order. [`split_keyed`] finds the two parts again.
pub(crate) fn put_keyed(key: &[u8], write_value: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
    out.extend_from_slice(key);
    write_value(out);
    out.extend_from_slice(&(key.len() as u32).to_le_bytes());
}

/// Returns the key and the value of a record that [`put_keyed`] wrote.
pub(crate) fn split_keyed(record: &[u8]) -> (&[u8], &[u8]) {
    match record.split_last_chunk() {
        Some((key_and_value, key_length)) => key_and_value.split_at(u32::from_le_bytes(*key_length) as usize),
        None => (record, &[]),
    }
}

/// A list of byte strings that can only be appended to.
#[derive(Default)]
pub(crate) struct Records {
    data: Vec<u8>,
    /// The offset in `data` at which each record ends and the next one starts.
    ends: Vec<u32>,
}

impl Records {
    pub(crate) fn with_capacity(records: usize, bytes: usize) -> Records {
        Records { data: Vec::with_capacity(bytes), ends: Vec::with_capacity(records) }
    }

    /// Pushes the record that `write` appends to the vector that it is given.
    #[inline]
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.data);
        self.ends.push(self.data.len() as u32);
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The memory that the records have allocated.
    pub(crate) fn bytes(&self) -> usize {
        self.data.capacity() + self.ends.capacity() * size_of::<u32>()
    }

    #[inline(always)]
    fn range(&self, index: usize) -> Range<usize> {
        let start = if index == 0 { 0 } else { self.ends[index - 1] as usize };
        start..self.ends[index] as usize
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        &self.data[self.range(index)]
    }

    /// Returns the record with all the records after it, which lets a [`ValueReader`](super::ValueReader) load whole
    /// words.
    #[inline]
    pub(crate) fn get_with_tail(&self, index: usize) -> &[u8] {
        &self.data[self.range(index).start..]
    }

    /// Appends the record at `index` to `out`.
    #[inline(always)]
    pub(crate) fn write(&self, index: usize, out: &mut Vec<u8>) {
        put_range(&self.data, self.range(index), out);
    }

    /// Asks the processor to fetch the first bytes of these records, of which there must be some.
    #[inline]
    pub(crate) fn prefetch(&self, indexes: Range<usize>) {
        prefetch_start(&self.data[self.range(indexes.start).start..self.range(indexes.end - 1).end]);
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Turns the records into an Arrow array without copying their bytes.
    pub(crate) fn into_array(self) -> BinaryArray {
        let offsets = std::iter::once(0).chain(self.ends.iter().map(|end| *end as i32)).collect();
        BinaryArray::new(OffsetBuffer::new(offsets), self.data.into(), None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keyed_records_split_into_what_was_put() {
        let pairs = [("", ""), ("key", ""), ("", "value"), ("a key of more than 16 bytes", "value")];
        let mut records = Records::default();
        for (key, value) in pairs {
            records.push(|out| put_keyed(key.as_bytes(), |out| out.extend_from_slice(value.as_bytes()), out));
        }

        let array = records.into_array();
        for (index, (key, value)) in pairs.into_iter().enumerate() {
            assert_eq!(split_keyed(array.value(index)), (key.as_bytes(), value.as_bytes()));
        }
    }
}
