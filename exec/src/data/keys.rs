//! Encoded keys, and the hash that gives each its shard. The hash is part of the stored format.

use std::ops::Range;

use arrow::array::{Array, BinaryArray};
use xxhash_rust::xxh3::xxh3_64;

use super::growth::reserve;
use crate::data::codec::{encode_row, put_range, put_short};
use crate::data::column::{Cells, Kind};
use crate::data::prefetch::prefetch;

pub const SHARDS: usize = 256;
const INLINE: usize = 15;
const LONG: u8 = 0xFF;
const HASH_BITS: u32 = 56;
const HASH_MASK: u64 = (1 << HASH_BITS) - 1;

/// Up to 15 bytes, zero-padded, then their length. Or a longer key's offset, length and hash, then [`LONG`].
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Head([u8; 16]);

impl Head {
    #[inline]
    fn bits(self) -> u128 {
        u128::from_le_bytes(self.0)
    }

    #[inline]
    fn is_long(self) -> bool {
        self.0[INLINE] == LONG
    }

    #[inline]
    fn range(self) -> Range<usize> {
        let (start, length) = (self.bits() as u32 as usize, (self.bits() >> 32) as u32 as usize);
        start..start + length
    }

    /// Of `bytes[range]`. At least 16 bytes follow the range's start.
    #[inline(always)]
    fn of(bytes: &[u8], range: Range<usize>) -> Head {
        let (start, length) = (range.start, range.len());
        let bits = if length <= INLINE {
            let bits = bytes[start..].first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
            leading(bits, length) | (length as u128) << 120
        } else {
            let hash = xxh3_64(&bytes[range]) & HASH_MASK;
            u128::from(LONG) << 120 | u128::from(hash) << 64 | (length as u128) << 32 | start as u128
        };
        Head(bits.to_le_bytes())
    }

    fn moved_to(self, start: usize) -> Head {
        Head((self.bits() >> 32 << 32 | start as u128).to_le_bytes())
    }
}

#[derive(Default)]
pub struct Keys {
    heads: Vec<Head>,
    long: Vec<u8>,
    /// Bytes of `long` that no key uses any more.
    garbage: usize,
}

/// Consecutive keys.
#[derive(Clone)]
pub struct KeyRun<'a> {
    pub keys: &'a Keys,
    pub places: Range<usize>,
}

#[inline]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// The first `length` of the 16 bytes.
#[inline]
fn leading(bits: u128, length: usize) -> u128 {
    const MASKS: [u128; 16] = {
        let (mut masks, mut length) = ([0; 16], 0);
        while length < 16 {
            masks[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        masks
    };
    bits & MASKS[length & 15]
}

/// Of two keys of one length, 16 bytes or more. Most are too short to be worth a call to `memcmp`.
#[inline(always)]
fn same_long(a: &[u8], b: &[u8]) -> bool {
    let middle_is_same = || a.len() <= 32 || a[16..] == b[16..];
    a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk() && middle_is_same()
}

impl Keys {
    pub fn of(columns: &[Cells], rows: usize) -> Keys {
        let mut keys = Keys { heads: Vec::with_capacity(rows), ..Keys::default() };
        match columns {
            [] => keys.heads.resize(rows, Head::default()),
            [cells @ Cells { kind: Kind::Text(text), .. }] => {
                const ONES: u128 = u128::from_le_bytes([1; 16]);
                let data = text.value_data();
                for (row, ends) in text.value_offsets().windows(2).enumerate() {
                    let (start, length) = (ends[0] as usize, (ends[1] - ends[0]) as usize);
                    match data[start..].first_chunk() {
                        // The codec's bytes, 16 at a time.
                        Some(bytes) if length < INLINE && !cells.is_null(row) => {
                            let bits = leading(u128::from_le_bytes(*bytes).wrapping_add(ONES), length);
                            keys.heads.push(Head((bits | (length as u128 + 1) << 120).to_le_bytes()));
                        }
                        _ => keys.push_with(|key| cells.encode(row, key)),
                    }
                }
            }
            _ => keys.push_all(rows, |row, key| encode_row(columns, row, key)),
        }
        keys
    }

    pub fn from_array(array: &BinaryArray) -> Keys {
        let (mut keys, bounds) = (Keys::default(), array.value_offsets());
        keys.push_all(array.len(), |row, out| {
            put_range(array.value_data(), bounds[row] as usize..bounds[row + 1] as usize, out)
        });
        keys
    }

    pub fn from_bytes<'a>(all: impl IntoIterator<Item = &'a [u8]>) -> Keys {
        let mut keys = Keys::default();
        all.into_iter().for_each(|key| keys.push_with(|out| out.extend_from_slice(key)));
        keys
    }

    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.long.len();
        write(&mut self.long);
        let end = self.long.len();
        self.long.extend_from_slice(&[0; 16]);
        let head = Head::of(&self.long, start..end);
        self.long.truncate(if head.is_long() { end } else { start });
        self.heads.push(head);
    }

    /// Faster than pushing one at a time, since reading bytes that were just written stalls the processor.
    #[inline(always)]
    pub fn push_all(&mut self, count: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) {
        const RUN: usize = 256;
        self.heads.reserve(count);
        for first in (0..count).step_by(RUN) {
            let (length, mut bounds) = (RUN.min(count - first), [self.long.len(); RUN + 1]);
            for (row, end) in (first..).zip(&mut bounds[1..=length]) {
                write(row, &mut self.long);
                *end = self.long.len();
            }
            self.long.extend_from_slice(&[0; 16]);
            let mut kept = bounds[0];
            for pair in bounds[..=length].windows(2) {
                let head = Head::of(&self.long, pair[0]..pair[1]);
                kept = if head.is_long() { pair[1] } else { kept };
                self.heads.push(head);
            }
            self.long.truncate(kept);
            if first == 0 {
                self.long.reserve((kept - bounds[0]) * (count / RUN) / 8 * 9);
            }
        }
    }

    /// The keys at `rows`, in that order.
    pub fn take(&self, rows: &[u32]) -> Keys {
        if self.long.is_empty() {
            return Keys { heads: rows.iter().map(|row| self.heads[*row as usize]).collect(), ..Keys::default() };
        }
        let long = Vec::with_capacity(self.long.len() / self.len().max(1) * rows.len() + 32);
        let mut taken = Keys { heads: Vec::with_capacity(rows.len()), long, garbage: 0 };
        rows.iter().enumerate().for_each(|(place, row)| taken.set(place, self, *row as usize));
        taken
    }

    pub fn all(&self) -> KeyRun<'_> {
        KeyRun { keys: self, places: 0..self.len() }
    }

    /// Copies a key of `other` to `index`, which is free or just past the end.
    #[inline]
    pub fn set(&mut self, index: usize, other: &Keys, from: usize) {
        let mut head = other.heads[from];
        if head.is_long() {
            let length = self.long.len() + head.range().len();
            reserve(&mut self.long, length);
            self.long.extend_from_slice(&other.long[head.range()]);
            head = head.moved_to(self.long.len() - head.range().len());
        }
        match self.heads.get_mut(index) {
            Some(old) => *old = head,
            None => {
                reserve(&mut self.heads, index + 1);
                self.heads.push(head);
            }
        }
    }

    pub fn free(&mut self, index: usize) {
        let head = std::mem::take(&mut self.heads[index]);
        self.garbage += if head.is_long() { head.range().len() } else { 0 };
        if self.garbage > self.long.len() / 2 + self.heads.len() {
            let mut long = Vec::with_capacity(self.long.len() - self.garbage);
            for head in self.heads.iter_mut().filter(|head| head.is_long()) {
                long.extend_from_slice(&self.long[head.range()]);
                *head = head.moved_to(long.len() - head.range().len());
            }
            (self.long, self.garbage) = (long, 0);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.heads.capacity() * size_of::<Head>() + self.long.capacity()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let head = &self.heads[index];
        if head.is_long() { &self.long[head.range()] } else { &head.0[..usize::from(head.0[INLINE])] }
    }

    /// Appends the key to `out`.
    #[inline(always)]
    pub fn write(&self, index: usize, out: &mut Vec<u8>) {
        let head = &self.heads[index];
        if head.is_long() {
            out.extend_from_slice(&self.long[head.range()]);
        } else {
            put_short(&head.0, head.0[INLINE].into(), out);
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// 56 bits, of which the top 8 are the shard.
    #[inline(always)]
    pub fn hash(&self, index: usize) -> u64 {
        let head = self.heads[index];
        let (low, high) = (head.bits() as u64, (head.bits() >> 64) as u64);
        let hash = if head.is_long() {
            high
        } else {
            fold(fold(low ^ 0x243F_6A88_85A3_08D3, high ^ 0xF319_8A2E_0370_7345), 0x9E37_79B9_7F4A_7C15)
        };
        hash & HASH_MASK
    }

    #[inline]
    pub fn shard(&self, index: usize) -> usize {
        (self.hash(index) >> (HASH_BITS - 8)) as usize
    }

    #[inline(always)]
    pub fn same(&self, index: usize, other: &Keys, other_index: usize) -> bool {
        let (ours, theirs) = (self.heads[index], other.heads[other_index]);
        match ours.is_long() {
            false => ours.bits() == theirs.bits(),
            true => {
                ours.bits() >> 32 == theirs.bits() >> 32
                    && same_long(&self.long[ours.range()], &other.long[theirs.range()])
            }
        }
    }

    /// Any index will do.
    #[inline(always)]
    pub fn prefetch(&self, index: usize) {
        prefetch(self.heads.as_ptr().wrapping_add(index));
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn the_short_cut_for_text_gives_the_codec_bytes() {
        let texts: StringArray = (0..40)
            .map(|length| (length != 3).then(|| "aé".chars().cycle().take(length).collect::<String>()))
            .collect();
        let cells = [Cells::new(&texts)];
        let (fast, mut slow) = (Keys::of(&cells, 40), Keys::default());
        (0..40).for_each(|row| slow.push_with(|key| cells[0].encode(row, key)));
        assert!((0..40).all(|row| fast.same(row, &slow, row)
            && fast.hash(row) == slow.hash(row)
            && fast.get(row) == slow.get(row)));
    }
}
