//! Encoded keys, and the hash that gives each its shard. The hash is part of the stored format.

use xxhash_rust::xxh3::xxh3_64;

use crate::codec::encode_row;
use crate::column::{Cells, Kind};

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
    fn range(self) -> std::ops::Range<usize> {
        let (start, length) = (self.bits() as u32 as usize, (self.bits() >> 32) as u32 as usize);
        start..start + length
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
            _ => (0..rows).for_each(|row| keys.push_with(|key| encode_row(columns, row, key))),
        }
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
        let length = self.long.len() - start;
        let bits = if length <= INLINE {
            self.long.extend_from_slice(&[0; 16]);
            let bits = self.long[start..].first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
            self.long.truncate(start);
            bits | (length as u128) << 120
        } else {
            let hash = xxh3_64(&self.long[start..]) & HASH_MASK;
            u128::from(LONG) << 120 | u128::from(hash) << 64 | (length as u128) << 32 | start as u128
        };
        self.heads.push(Head(bits.to_le_bytes()));
    }

    /// Copies a key of `other` to `index`, which is free or just past the end.
    #[inline]
    pub fn set(&mut self, index: usize, other: &Keys, from: usize) {
        let mut head = other.heads[from];
        if head.is_long() {
            self.long.extend_from_slice(&other.long[head.range()]);
            head = head.moved_to(self.long.len() - head.range().len());
        }
        match self.heads.get_mut(index) {
            Some(old) => *old = head,
            None => self.heads.push(head),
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

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// 56 bits, of which the top 8 are the shard.
    #[inline]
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

    #[inline]
    pub fn same(&self, index: usize, other: &Keys, other_index: usize) -> bool {
        let (ours, theirs) = (self.heads[index], other.heads[other_index]);
        match ours.is_long() {
            false => ours.bits() == theirs.bits(),
            true => ours.bits() >> 32 == theirs.bits() >> 32 && self.long[ours.range()] == other.long[theirs.range()],
        }
    }

    /// Reads a byte of the key, to bring it into the cache.
    #[inline]
    pub fn touch(&self, index: usize) -> u8 {
        self.heads.get(index).map_or(0, |head| head.0[0])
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
