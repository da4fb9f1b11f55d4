//! A hash table that gives each key a small number, its slot, by which columnar state is indexed.
//!
//! A key keeps its slot until it is removed, and the slot is then used again for a later key.
//!
//! The table uses open addressing with linear probing. With many keys, most of a lookup is spent waiting for memory.
//! Unlike a library's map, this table can prefetch for a whole group of lookups, so that their waits overlap.

use crate::data::growth;
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch;

/// With more buckets than this, a lookup is likely to miss the processor's cache.
const MAX_CACHED_BUCKETS: usize = 1 << 10;
/// How many lookups are prefetched together.
const PREFETCH_GROUP: usize = 64;
/// A bucket without a key. Any other has 32 bits of its key's hash in the high half, and the slot plus one in the low.
const EMPTY: u64 = 0;

#[inline(always)]
fn bucket_of(hash: u32, slot: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(slot + 1)
}

#[inline(always)]
fn hash_in(bucket: u64) -> u32 {
    (bucket >> 32) as u32
}

/// The slot in a bucket. For an empty bucket it is a number that no key has.
#[inline(always)]
fn slot_in(bucket: u64) -> usize {
    (bucket as u32 as usize).wrapping_sub(1)
}

/// A row that is about to be looked up, with the low bits of its key's hash.
#[derive(Clone, Copy, Default)]
pub(super) struct HashedRow {
    pub hash: u32,
    pub row: u32,
}

impl HashedRow {
    /// Sorts by hash, and then by row.
    pub(super) fn sort(rows: &mut [HashedRow]) {
        rows.sort_unstable_by_key(|row| u64::from(row.hash) << 32 | u64::from(row.row));
    }
}

/// The result of [`KeyIndex::intern`].
pub(crate) struct Interned {
    pub slot: u32,
    /// Whether the key was added, and was not there already.
    pub is_new: bool,
}

/// A map from keys to slots, and from slots back to keys.
#[derive(Default)]
pub(crate) struct KeyIndex {
    /// The length is zero or a power of two. A key's home bucket is given by the low bits of its hash, and there is no
    /// empty bucket between its home and the bucket that it is in.
    buckets: Vec<u64>,
    /// The number of keys above which `buckets` doubles.
    max_keys: usize,
    /// The key of each slot. A free slot holds the empty key.
    keys: Keys,
    free_slots: Vec<u32>,
}

impl KeyIndex {
    /// The keys, indexed by slot. Free slots are among them.
    pub(crate) fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The number of keys, which leaves out free slots.
    pub(crate) fn len(&self) -> usize {
        self.keys.len() - self.free_slots.len()
    }

    /// The memory that the index has allocated.
    pub(crate) fn bytes(&self) -> usize {
        self.buckets.capacity() * size_of::<u64>() + self.keys.bytes() + self.free_slots.capacity() * size_of::<u32>()
    }

    /// Returns the slot of the key at `row` of `keys`, or else the index of the empty bucket where it would go.
    #[inline(always)]
    fn probe(&self, hash: u32, keys: &Keys, row: usize) -> Result<u32, usize> {
        let mask = self.buckets.len().wrapping_sub(1);
        let mut at = hash as usize & mask;
        loop {
            // A new index has no buckets at all.
            let bucket = self.buckets.get(at).copied().unwrap_or(EMPTY);
            if bucket == EMPTY {
                return Err(at);
            }
            if hash_in(bucket) == hash && self.keys.equal_at(slot_in(bucket), keys, row) {
                return Ok(slot_in(bucket) as u32);
            }
            at = (at + 1) & mask;
        }
    }

    /// Returns the slot of the key at `row` of `keys`, if the index has that key.
    #[inline]
    pub(crate) fn find(&self, keys: &Keys, row: usize) -> Option<u32> {
        self.probe(keys.hash(row) as u32, keys, row).ok()
    }

    /// Gives `visit` each of `rows` whose key the index has, with its slot. This prefetches as [`KeyIndex::intern_all`] does.
    pub(crate) fn find_all(&self, keys: &Keys, rows: std::ops::Range<usize>, mut visit: impl FnMut(usize, u32)) {
        if self.len() == 0 {
            return;
        }
        let mask = self.buckets.len() - 1;
        for start in rows.clone().step_by(PREFETCH_GROUP) {
            let mut hashes = [0; PREFETCH_GROUP];
            let hashes = &mut hashes[..PREFETCH_GROUP.min(rows.end - start)];
            for (hash, row) in hashes.iter_mut().zip(start..) {
                *hash = keys.hash(row) as u32;
                prefetch(self.buckets.as_ptr().wrapping_add(*hash as usize & mask));
            }
            if self.buckets.len() > MAX_CACHED_BUCKETS {
                for hash in hashes.iter() {
                    self.prefetch_key(*hash);
                }
            }
            for (hash, row) in hashes.iter().zip(start..) {
                if let Ok(slot) = self.probe(*hash, keys, row) {
                    visit(row, slot);
                }
            }
        }
    }

    /// Adds the key at `row` of `keys` unless it is there already.
    #[inline]
    pub(crate) fn intern(&mut self, keys: &Keys, row: usize) -> Interned {
        let hash = keys.hash(row) as u32;
        match self.probe(hash, keys, row) {
            Ok(slot) => Interned { slot, is_new: false },
            Err(empty_bucket) => Interned { slot: self.insert(hash, empty_bucket, keys, row), is_new: true },
        }
    }

    /// Does what [`KeyIndex::intern`] does for each of `rows`, with prefetching.
    ///
    /// Each row's slot is appended to `slots`. For each key that was added, the index in `slots` of its first row is
    /// appended to `created`.
    pub(crate) fn intern_all(
        &mut self,
        keys: &Keys,
        mut rows: impl ExactSizeIterator<Item = u32>,
        slots: &mut Vec<u32>,
        created: &mut Vec<u32>,
    ) {
        slots.reserve(rows.len());
        while rows.len() > 0 {
            let mut group = [HashedRow::default(); PREFETCH_GROUP];
            let group = &mut group[..PREFETCH_GROUP.min(rows.len())];

            // The first pass prefetches each row's home bucket.
            let mask = self.buckets.len().wrapping_sub(1);
            for (hashed, row) in group.iter_mut().zip(rows.by_ref()) {
                *hashed = HashedRow { hash: keys.hash(row as usize) as u32, row };
                prefetch(self.buckets.as_ptr().wrapping_add(hashed.hash as usize & mask));
            }

            // The second pass prefetches the keys that those buckets point to.
            if self.buckets.len() > MAX_CACHED_BUCKETS {
                for hashed in group.iter() {
                    self.prefetch_key(hashed.hash);
                }
            }

            for &HashedRow { hash, row } in group.iter() {
                let slot = match self.probe(hash, keys, row as usize) {
                    Ok(slot) => slot,
                    Err(empty_bucket) => {
                        created.push(slots.len() as u32);
                        self.insert(hash, empty_bucket, keys, row as usize)
                    }
                };
                slots.push(slot);
            }
        }
    }

    /// Prefetches the home bucket of the key at `slot`.
    #[inline]
    pub(crate) fn prefetch_bucket_of(&self, slot: u32) {
        let mask = self.buckets.len().wrapping_sub(1);
        prefetch(self.buckets.as_ptr().wrapping_add(self.keys.hash(slot as usize) as u32 as usize & mask));
    }

    /// Prefetches the key that probably has this hash. Most keys are in their home bucket or the next one.
    #[inline(always)]
    fn prefetch_key(&self, hash: u32) {
        let mask = self.buckets.len() - 1;
        let home = self.buckets[hash as usize & mask];
        let next = self.buckets[(hash as usize + 1) & mask];
        let bucket = std::hint::select_unpredictable(hash_in(home) == hash, home, next);
        self.keys.prefetch(slot_in(bucket));
    }

    /// Adds a key for which [`KeyIndex::probe`] has just returned `empty_bucket`, and returns its slot.
    fn insert(&mut self, hash: u32, empty_bucket: usize, keys: &Keys, row: usize) -> u32 {
        let slot = self.free_slots.pop().unwrap_or(self.keys.len() as u32);
        self.keys.set(slot as usize, keys, row);

        let bucket = bucket_of(hash, slot);
        if self.len() <= self.max_keys {
            self.buckets[empty_bucket] = bucket;
        } else {
            self.grow_and_add(bucket);
        }
        slot
    }

    /// Moves all buckets, and `new_bucket`, into a table of twice the size.
    fn grow_and_add(&mut self, new_bucket: u64) {
        let mut grown = vec![EMPTY; (self.buckets.len() * 2).max(8)];
        let mask = grown.len() - 1;
        let occupied = self.buckets.iter().copied().filter(|bucket| *bucket != EMPTY);
        for bucket in occupied.chain([new_bucket]) {
            let mut at = hash_in(bucket) as usize & mask;
            while grown[at] != EMPTY {
                at = (at + 1) & mask;
            }
            grown[at] = bucket;
        }

        // A limit below the present number of keys would only make the table grow again at once.
        self.max_keys = growth::max_keys(grown.len(), hash_in(new_bucket)).max(self.len());
        self.buckets = grown;
    }

    /// Removes the key in `slot`, which must not be free.
    pub(crate) fn remove(&mut self, slot: u32) {
        let mask = self.buckets.len() - 1;
        let mut hole = self.keys.hash(slot as usize) as u32 as usize & mask;
        while slot_in(self.buckets[hole]) != slot as usize {
            hole = (hole + 1) & mask;
        }

        // This is backward-shift deletion, which needs no tombstones. Each later bucket, up to the next empty one,
        // moves back into the hole unless that would put it before its home.
        let mut next = (hole + 1) & mask;
        while self.buckets[next] != EMPTY {
            let home = hash_in(self.buckets[next]) as usize;
            let distance_from_home = next.wrapping_sub(home) & mask;
            let distance_from_hole = next.wrapping_sub(hole) & mask;
            if distance_from_home >= distance_from_hole {
                self.buckets[hole] = self.buckets[next];
                hole = next;
            }
            next = (next + 1) & mask;
        }
        self.buckets[hole] = EMPTY;

        self.keys.free(slot as usize);
        self.free_slots.push(slot);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn agrees_with_a_map(steps in prop::collection::vec((0..40usize, any::<bool>()), 0..400)) {
            let all: Vec<Vec<u8>> = (0..40).map(|length| vec![length as u8; length]).collect();
            let keys = Keys::from_bytes(all.iter().map(Vec::as_slice));
            let mut index = KeyIndex::default();
            let mut model = HashMap::new();
            for (key, is_insert) in steps {
                if is_insert {
                    let Interned { slot, is_new } = index.intern(&keys, key);
                    prop_assert_eq!(model.insert(key, slot), (!is_new).then_some(slot));
                } else if let Some(slot) = model.remove(&key) {
                    index.remove(slot);
                }
                prop_assert!((0..40).all(|key| index.find(&keys, key) == model.get(&key).copied()));
                prop_assert!(model.iter().all(|(key, slot)| index.keys().get(*slot as usize) == all[*key]));
            }
        }
    }

    #[test]
    fn interning_with_prefetching_numbers_keys_by_their_first_row() {
        const DISTINCT: u32 = 3000;
        let all: Vec<String> = (0..DISTINCT * 2).map(|row| format!("key {}", row % DISTINCT)).collect();
        let keys = Keys::from_bytes(all.iter().map(String::as_bytes));

        let mut index = KeyIndex::default();
        let mut slots = Vec::new();
        let mut created = Vec::new();
        index.intern_all(&keys, 0..DISTINCT * 2, &mut slots, &mut created);

        assert!(index.buckets.len() > MAX_CACHED_BUCKETS);
        assert!(slots.into_iter().eq((0..DISTINCT).chain(0..DISTINCT)));
        assert!(created.into_iter().eq(0..DISTINCT));
    }
}
