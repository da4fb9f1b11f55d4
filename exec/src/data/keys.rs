//! A vector of encoded keys, and the hash that assigns each key to a shard.
//!
//! A key is the [codec](super::codec)'s bytes of its columns, one after another. As in Arrow's string views, each key
//! has a 16-byte header that holds a short key inline and points into a shared buffer for a long one. Most keys are
//! short, and so are copied, compared and hashed as one 128-bit number.
//!
//! The hash is part of the stored format: if it changed, restored keys would be looked for in the wrong shards.

use std::ops::Range;

use arrow::array::{Array, BinaryArray, StringArray};
use xxhash_rust::xxh3::xxh3_64;

use super::growth::reserve;
use crate::data::codec::{MAX_GROUP_ROWS, RowGroup, encode_row, put_range, put_short};
use crate::data::column::{Cells, Kind};
use crate::data::prefetch::{prefetch, prefetch_start};

/// The number of shards in every state table. It does not depend on the number of threads.
pub(crate) const SHARDS: usize = 256;
/// The length of the longest key that is stored inline.
const MAX_INLINE_LENGTH: usize = 15;
/// The index of a header's last byte, which holds an inline key's length or else [`LONG_KEY_TAG`].
const TAG_INDEX: usize = 15;
const LONG_KEY_TAG: u8 = 0xFF;
const HASH_BITS: u32 = 56;
const HASH_MASK: u64 = (1 << HASH_BITS) - 1;

/// The fixed-size part of a key. The default is the header of the empty key.
///
/// | Key | Bytes 0 to 14 | Byte 15 |
/// | --- | --- | --- |
/// | Inline | the key, padded with zeros | its length |
/// | Long | its offset in the buffer (4 bytes), length (4) and hash (7), little-endian | [`LONG_KEY_TAG`] |
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct KeyHeader([u8; 16]);

impl KeyHeader {
    /// Makes the header of the key `buffer[range]`. The buffer must have at least 16 bytes from the range's start on.
    #[inline(always)]
    fn new(buffer: &[u8], range: Range<usize>) -> KeyHeader {
        let start = range.start;
        let length = range.len();
        let bits = if length <= MAX_INLINE_LENGTH {
            let window = buffer[start..].first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
            keep_first_bytes(window, length) | (length as u128) << 120
        } else {
            let hash = xxh3_64(&buffer[range]) & HASH_MASK;
            u128::from(LONG_KEY_TAG) << 120 | u128::from(hash) << 64 | (length as u128) << 32 | start as u128
        };
        KeyHeader(bits.to_le_bytes())
    }

    /// As [`KeyHeader::new`], for a key in other `bytes`. It is appended to `buffer` if it is long.
    #[inline(always)]
    fn of_copy(bytes: &[u8], range: Range<usize>, buffer: &mut Vec<u8>) -> KeyHeader {
        let header = KeyHeader::new(bytes, range.clone());
        if !header.is_long() {
            return header;
        }
        let offset = buffer.len();
        put_range(bytes, range, buffer);
        header.with_offset(offset)
    }

    /// Makes the header of the key that `write` appends to `buffer`. The key stays there only if it is long.
    #[inline]
    fn of_written(buffer: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> KeyHeader {
        let start = buffer.len();
        write(buffer);
        let end = buffer.len();

        // The padding lets the header be read as 16 bytes.
        buffer.extend_from_slice(&[0; 16]);
        let header = KeyHeader::new(buffer, start..end);
        buffer.truncate(if header.is_long() { end } else { start });
        header
    }

    #[inline]
    fn bits(self) -> u128 {
        u128::from_le_bytes(self.0)
    }

    #[inline]
    fn is_long(self) -> bool {
        self.0[TAG_INDEX] == LONG_KEY_TAG
    }

    /// Where a long key's bytes are in the buffer.
    #[inline]
    fn range(self) -> Range<usize> {
        let start = self.bits() as u32 as usize;
        let length = (self.bits() >> 32) as u32 as usize;
        start..start + length
    }

    /// The header of the same long key, once its bytes have been copied to `offset` in some buffer.
    fn with_offset(self, offset: usize) -> KeyHeader {
        KeyHeader((self.bits() >> 32 << 32 | offset as u128).to_le_bytes())
    }
}

/// A vector of keys, such as those of a chunk's rows or of a shard's slots. It may hold a key more than once.
#[derive(Default)]
pub(crate) struct Keys {
    headers: Vec<KeyHeader>,
    /// The bytes of the long keys.
    buffer: Vec<u8>,
    /// How many bytes of `buffer` belong to keys that have been freed.
    garbage_bytes: usize,
}

/// A slice of [`Keys`].
#[derive(Clone)]
pub(crate) struct KeySlice<'a> {
    pub keys: &'a Keys,
    /// The indices in `keys` that the slice covers.
    pub rows: Range<usize>,
}

impl KeySlice<'_> {
    /// Asks the processor to fetch the first headers.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        prefetch_start(&self.keys.headers[self.rows.clone()]);
    }
}

/// The mixing step of the hash of inline keys: the XOR of the two halves of the 128-bit product.
#[inline]
fn folded_multiply(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// Sets all but the first `length` of 16 little-endian bytes to zero. The length is at most 15.
#[inline]
fn keep_first_bytes(bits: u128, length: usize) -> u128 {
    const MASKS: [u128; 16] = {
        let mut masks = [0; 16];
        let mut length = 0;
        while length < 16 {
            masks[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        masks
    };
    bits & MASKS[length & 15]
}

/// Compares two keys that have the same length, of 16 bytes or more.
///
/// Most are too short to be worth a call to `memcmp`: their first and last 16 bytes cover them.
#[inline(always)]
fn long_keys_equal(a: &[u8], b: &[u8]) -> bool {
    a.first_chunk::<16>() == b.first_chunk()
        && a.last_chunk::<16>() == b.last_chunk()
        && (a.len() <= 32 || a[16..] == b[16..])
}

/// Whether the average string of a column is short enough to be an inline key.
fn is_mostly_short(text: &StringArray) -> bool {
    let offsets = text.value_offsets();
    ((offsets[text.len()] - offsets[0]) as usize) < text.len() * MAX_INLINE_LENGTH
}

impl Keys {
    /// Encodes one key for each row of `columns`. With no columns, every row has the empty key.
    pub(crate) fn encode(columns: &[Cells], rows: usize) -> Keys {
        let mut keys = Keys { headers: Vec::with_capacity(rows), ..Keys::default() };
        match columns {
            [] => keys.headers.resize(rows, KeyHeader::default()),
            [cells @ Cells { kind: Kind::Text(text), .. }] if is_mostly_short(text) => keys.push_texts(cells, text),
            _ => keys.push_rows(columns, rows),
        }
        keys
    }

    /// Pushes a key for each row of `columns`, a group at a time.
    fn push_rows(&mut self, columns: &[Cells], rows: usize) {
        let mut group = RowGroup::new();
        for first in (0..rows).step_by(MAX_GROUP_ROWS) {
            let count = MAX_GROUP_ROWS.min(rows - first);
            if group.encode(columns, first..first + count) {
                let Keys { headers, buffer, .. } = self;
                headers.extend((0..count).map(|index| KeyHeader::of_copy(group.bytes(), group.range(index), buffer)));
            } else {
                self.push_all(count, |index, key| encode_row(columns, first + index, key));
            }
            if first == 0 {
                self.reserve_like_first_group(0, rows);
            }
        }
    }

    /// The first group of `count` keys has filled the buffer from `start` on, which predicts how much the others will
    /// need. An eighth is added to spare.
    fn reserve_like_first_group(&mut self, start: usize, count: usize) {
        self.buffer.reserve((self.buffer.len() - start) * (count / MAX_GROUP_ROWS) / 8 * 9);
    }

    /// The fast path for a key of one short string, which builds an inline header straight from the column's bytes.
    fn push_texts(&mut self, cells: &Cells, text: &StringArray) {
        const ONE_IN_EACH_BYTE: u128 = u128::from_le_bytes([1; 16]);
        let data = text.value_data();
        let (offsets, has_nulls) = (text.value_offsets(), cells.has_nulls());
        let Keys { headers, buffer, .. } = self;
        headers.extend(offsets.iter().zip(&offsets[1..]).enumerate().map(|(row, (start, end))| {
            let length = (end - start) as usize;
            match data[*start as usize..].first_chunk() {
                // The codec adds one to each byte and ends the text with a zero, which the padding supplies here.
                Some(window) if length < MAX_INLINE_LENGTH && !(has_nulls && cells.is_null(row)) => {
                    let bits = keep_first_bytes(u128::from_le_bytes(*window).wrapping_add(ONE_IN_EACH_BYTE), length);
                    KeyHeader((bits | (length as u128 + 1) << 120).to_le_bytes())
                }
                _ => KeyHeader::of_written(buffer, |key| cells.encode(row, key)),
            }
        }));
    }

    /// Copies keys that are already encoded.
    pub(crate) fn from_array(array: &BinaryArray) -> Keys {
        let (offsets, bytes) = (array.value_offsets(), array.value_data());
        let mut buffer = Vec::new();
        let header_of = |(start, end): (&i32, &i32)| {
            let range = *start as usize..*end as usize;
            if range.start + size_of::<KeyHeader>() <= bytes.len() {
                KeyHeader::of_copy(bytes, range, &mut buffer)
            } else {
                KeyHeader::of_written(&mut buffer, |key| key.extend_from_slice(&bytes[range]))
            }
        };
        let headers = offsets.iter().zip(&offsets[1..]).map(header_of).collect();
        Keys { headers, buffer, garbage_bytes: 0 }
    }

    /// Copies keys that are already encoded.
    pub(crate) fn from_bytes<'a>(encoded: impl IntoIterator<Item = &'a [u8]>) -> Keys {
        let mut keys = Keys::default();
        for key in encoded {
            keys.push_with(|out| out.extend_from_slice(key));
        }
        keys
    }

    /// Pushes the key that `write` appends to the vector that it is given.
    #[inline]
    pub(crate) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let header = KeyHeader::of_written(&mut self.buffer, write);
        self.headers.push(header);
    }

    /// Pushes `count` keys. For each, `write` is given its number and appends its bytes.
    ///
    /// This is faster than pushing one at a time, because reading bytes that were only just written stalls the
    /// processor. Here a whole group of keys is written before any header is made.
    #[inline(always)]
    pub(crate) fn push_all(&mut self, count: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) {
        const GROUP: usize = MAX_GROUP_ROWS;
        self.headers.reserve(count);
        for first in (0..count).step_by(GROUP) {
            let group_length = GROUP.min(count - first);
            let mut offsets = [self.buffer.len(); GROUP + 1];
            for (row, end) in (first..).zip(&mut offsets[1..=group_length]) {
                write(row, &mut self.buffer);
                *end = self.buffer.len();
            }

            // The buffer is kept up to the end of the last long key, with any inline keys that lie before that.
            self.buffer.extend_from_slice(&[0; 16]);
            let mut kept_length = offsets[0];
            for bounds in offsets[..=group_length].windows(2) {
                let header = KeyHeader::new(&self.buffer, bounds[0]..bounds[1]);
                kept_length = if header.is_long() { bounds[1] } else { kept_length };
                self.headers.push(header);
            }
            self.buffer.truncate(kept_length);

            if first == 0 {
                self.reserve_like_first_group(offsets[0], count);
            }
        }
    }

    /// Copies the keys at `rows`, in that order.
    pub(crate) fn take(&self, rows: &[u32]) -> Keys {
        if self.buffer.is_empty() {
            return Keys { headers: rows.iter().map(|row| self.headers[*row as usize]).collect(), ..Keys::default() };
        }

        let bytes_per_key = self.buffer.len() / self.len().max(1);
        let mut taken = Keys {
            headers: Vec::with_capacity(rows.len()),
            buffer: Vec::with_capacity(bytes_per_key * rows.len() + 32),
            garbage_bytes: 0,
        };
        for (index, row) in rows.iter().enumerate() {
            taken.set(index, self, *row as usize);
        }
        taken
    }

    /// All the keys as a slice.
    pub(crate) fn all(&self) -> KeySlice<'_> {
        KeySlice { keys: self, rows: 0..self.len() }
    }

    /// Copies the key at `other_index` of `other` to `index`, which has been freed or is just past the end.
    #[inline(always)]
    pub(crate) fn set(&mut self, index: usize, other: &Keys, other_index: usize) {
        let mut header = other.headers[other_index];
        if header.is_long() {
            let offset = self.buffer.len();
            // A short key is copied with the bytes that follow it.
            reserve(&mut self.buffer, offset + header.range().len().max(32));
            put_range(&other.buffer, header.range(), &mut self.buffer);
            header = header.with_offset(offset);
        }
        match self.headers.get_mut(index) {
            Some(freed) => *freed = header,
            None => {
                reserve(&mut self.headers, index + 1);
                self.headers.push(header);
            }
        }
    }

    /// Replaces the key at `index` with the empty key. Every other key keeps its index.
    pub(crate) fn free(&mut self, index: usize) {
        let header = std::mem::take(&mut self.headers[index]);
        if header.is_long() {
            self.garbage_bytes += header.range().len();
        }
        // Compacting visits every header and copies every live byte, so it waits for enough garbage to pay for both.
        if self.garbage_bytes > self.buffer.len() / 2 + self.headers.len() {
            self.compact();
        }
    }

    /// Copies the long keys into a new buffer that has no garbage.
    fn compact(&mut self) {
        let mut buffer = Vec::with_capacity(self.buffer.len() - self.garbage_bytes);
        for header in self.headers.iter_mut().filter(|header| header.is_long()) {
            let offset = buffer.len();
            buffer.extend_from_slice(&self.buffer[header.range()]);
            *header = header.with_offset(offset);
        }
        self.buffer = buffer;
        self.garbage_bytes = 0;
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.headers.len()
    }

    /// The memory that the keys have allocated.
    pub(crate) fn bytes(&self) -> usize {
        self.headers.capacity() * size_of::<KeyHeader>() + self.buffer.capacity()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        let header = &self.headers[index];
        if header.is_long() { &self.buffer[header.range()] } else { &header.0[..usize::from(header.0[TAG_INDEX])] }
    }

    /// Appends the key at `index` to `out`.
    #[inline(always)]
    pub(crate) fn write(&self, index: usize, out: &mut Vec<u8>) {
        let header = &self.headers[index];
        if header.is_long() {
            put_range(&self.buffer, header.range(), out);
        } else {
            put_short(&header.0, header.0[TAG_INDEX].into(), out);
        }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Sorts `indexes` by their keys.
    pub(crate) fn sort(&self, indexes: &mut [u32]) {
        // A key's first 16 bytes, as one number, settle nearly all comparisons.
        let abbreviate = |index: u32| {
            let header = self.headers[index as usize];
            match self.get(index as usize).first_chunk() {
                Some(first_bytes) => u128::from_be_bytes(*first_bytes),
                None => u128::from_be_bytes(header.0) >> 8 << 8,
            }
        };
        let mut sorted: Vec<(u128, u32)> = indexes.iter().map(|index| (abbreviate(*index), *index)).collect();
        sorted.sort_unstable_by(|(a_start, a), (b_start, b)| {
            a_start.cmp(b_start).then_with(|| self.get(*a as usize).cmp(self.get(*b as usize)))
        });
        for (index, (_, sorted_index)) in indexes.iter_mut().zip(sorted) {
            *index = sorted_index;
        }
    }

    /// The key's hash. It has 56 bits, of which the top 8 are the key's shard.
    #[inline(always)]
    pub(crate) fn hash(&self, index: usize) -> u64 {
        let header = self.headers[index];
        let low = header.bits() as u64;
        let high = (header.bits() >> 64) as u64;
        let hash = if header.is_long() {
            high
        } else {
            let mixed = folded_multiply(low ^ 0x243F_6A88_85A3_08D3, high ^ 0xF319_8A2E_0370_7345);
            folded_multiply(mixed, 0x9E37_79B9_7F4A_7C15)
        };
        hash & HASH_MASK
    }

    /// The shard that the key at `index` belongs to.
    #[inline]
    pub(crate) fn shard(&self, index: usize) -> usize {
        (self.hash(index) >> (HASH_BITS - 8)) as usize
    }

    /// Whether the key at `index` equals the key at `other_index` of `other`.
    #[inline(always)]
    pub(crate) fn equal_at(&self, index: usize, other: &Keys, other_index: usize) -> bool {
        let ours = self.headers[index];
        let theirs = other.headers[other_index];
        if !ours.is_long() {
            return ours.bits() == theirs.bits();
        }
        // The shift drops the offsets, and leaves the lengths, hashes and tags to be compared.
        ours.bits() >> 32 == theirs.bits() >> 32
            && long_keys_equal(&self.buffer[ours.range()], &other.buffer[theirs.range()])
    }

    /// Prefetches the header at `index`, which may be out of bounds.
    #[inline(always)]
    pub(crate) fn prefetch(&self, index: usize) {
        prefetch(self.headers.as_ptr().wrapping_add(index));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_fast_path_for_text_gives_the_codec_bytes() {
        let texts: StringArray = (0..40)
            .map(|length| (length != 3).then(|| "aé".chars().cycle().take(length).collect::<String>()))
            .collect();
        let cells = [Cells::new(&texts)];
        let fast = Keys::encode(&cells, 40);

        let mut slow = Keys::default();
        for row in 0..40 {
            slow.push_with(|key| cells[0].encode(row, key));
            assert!(fast.equal_at(row, &slow, row));
            assert_eq!(fast.hash(row), slow.hash(row));
            assert_eq!(fast.get(row), slow.get(row));
        }
    }

    #[test]
    fn the_hash_is_the_one_that_stored_state_was_sharded_by() {
        let keys = Keys::from_bytes(["", "a", "fifteen bytes..", "sixteen bytes..."].map(str::as_bytes));
        assert_eq!(keys.hash(0), 0x9D_5D7E_0C61_C02B);
        assert_eq!(keys.hash(1), 0xE7_1781_CB2C_2DCB);
        assert_eq!(keys.hash(2), 0xAD_AE1C_8980_137B);
        assert_eq!(keys.hash(3), xxh3_64(b"sixteen bytes...") & 0xFF_FFFF_FFFF_FFFF);
        assert_eq!(keys.shard(1), 0xE7);
    }

    #[test]
    fn freeing_long_keys_compacts_the_buffer_and_keeps_the_others() {
        let all: Vec<Vec<u8>> = (0..20).map(|byte| vec![byte; 100]).collect();
        let mut keys = Keys::from_bytes(all.iter().map(Vec::as_slice));
        for index in (0..20).filter(|index| index % 5 != 4) {
            keys.free(index);
        }
        assert!(keys.buffer.len() < 1000);
        for index in [4, 9, 14, 19] {
            assert_eq!(keys.get(index), all[index]);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        // The lengths lie on both sides of the inline limit, and there may be more keys than `push_all` groups.
        #[test]
        fn every_way_of_copying_keys_keeps_their_bytes_and_hashes(all in vec(vec(0..2u8, 0..40), 1..300)) {
            let pushed = Keys::from_bytes(all.iter().map(Vec::as_slice));
            let grouped = Keys::from_array(&BinaryArray::from_iter_values(&all));
            let reversed = grouped.take(&(0..all.len() as u32).rev().collect::<Vec<_>>());

            let mut sorted: Vec<u32> = (0..all.len() as u32).collect();
            pushed.sort(&mut sorted);
            prop_assert!(sorted.iter().map(|index| &all[*index as usize]).is_sorted());

            for (index, key) in all.iter().enumerate() {
                let mirrored = all.len() - 1 - index;
                let mut written = Vec::new();
                reversed.write(mirrored, &mut written);
                prop_assert_eq!(&written, key);
                prop_assert_eq!(grouped.get(index), key.as_slice());
                prop_assert_eq!(pushed.hash(index), reversed.hash(mirrored));
                prop_assert!(pushed.equal_at(index, &reversed, mirrored));
                prop_assert_eq!(pushed.equal_at(index, &grouped, mirrored), *key == all[mirrored]);
            }
        }
    }
}
