//! A hash table that gives each key a small number, its slot, by which columnar state is indexed.
//!
//! A key keeps its slot until it is removed, and the slot is then used again for a later key.
//!
//! The table uses open addressing with linear probing. With many keys, most of a lookup is spent waiting for memory.
//! Unlike a library's map, this table can prefetch for a whole group of lookups, so that their waits overlap.

use std::hint::select_unpredictable;

use crate::data::growth;
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch;

/// Nearly every probe ends within this many buckets.
const NEAR_BUCKETS: usize = 4;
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

/// One lookup of a group.
#[derive(Clone, Copy, Default)]
struct Lookup {
    hash: u32,
    row: u32,
    /// Its low bits give the bucket at which the probe starts.
    start: u32,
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
        self.probe_from(hash, hash, keys, row)
    }

    /// As [`KeyIndex::probe`], from the bucket that the low bits of `start` give. No earlier bucket may have the key.
    #[inline(always)]
    fn probe_from(&self, start: u32, hash: u32, keys: &Keys, row: usize) -> Result<u32, usize> {
        let mask = self.buckets.len().wrapping_sub(1);
        let mut at = start as usize & mask;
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
        let mut rows = rows.start as u32..rows.end as u32;
        let mut group = [Lookup::default(); PREFETCH_GROUP];
        while !rows.is_empty() {
            for &Lookup { hash, row, start } in self.prepare(keys, &mut rows, &mut group) {
                if let Ok(slot) = self.probe_from(start, hash, keys, row as usize) {
                    visit(row as usize, slot);
                }
            }
        }
    }

    /// Takes the next group of `rows`, and brings into the processor's cache what looking them up will read.
    #[inline(always)]
    fn prepare<'g>(
        &self,
        keys: &Keys,
        rows: &mut impl ExactSizeIterator<Item = u32>,
        group: &'g mut [Lookup; PREFETCH_GROUP],
    ) -> &'g [Lookup] {
        let group = &mut group[..PREFETCH_GROUP.min(rows.len())];
        let mask = self.buckets.len().wrapping_sub(1);
        for (lookup, row) in group.iter_mut().zip(rows) {
            let hash = keys.hash(row as usize) as u32;
            *lookup = Lookup { hash, row, start: hash };
            prefetch(self.buckets.as_ptr().wrapping_add(hash as usize & mask));
        }

        // A probe's length cannot be predicted, so the first few buckets are compared here without a branch. The probe
        // then starts at the one where it will most likely end.
        for lookup in group.iter_mut() {
            let home = lookup.hash as usize & mask;
            if let Some(near) = self.buckets.get(home..home + NEAR_BUCKETS) {
                let mut distance = NEAR_BUCKETS - 1;
                for index in (0..NEAR_BUCKETS - 1).rev() {
                    distance = select_unpredictable(near[index] == EMPTY, index, distance);
                    distance = select_unpredictable(hash_in(near[index]) == lookup.hash, index, distance);
                }
                lookup.start = (home + distance) as u32;
                self.keys.prefetch(slot_in(near[distance]));
            }
        }
        group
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
        let mut group = [Lookup::default(); PREFETCH_GROUP];
        while rows.len() > 0 {
            let bucket_count = self.buckets.len();
            let first = slots.len();
            let lookups = self.prepare(keys, &mut rows, &mut group).iter().enumerate();
            slots.extend(lookups.map(|(index, &Lookup { hash, row, start })| {
                // Growing moves every key.
                let start = if self.buckets.len() == bucket_count { start } else { hash };
                self.probe_from(start, hash, keys, row as usize).unwrap_or_else(|empty_bucket| {
                    created.push((first + index) as u32);
                    self.insert(hash, empty_bucket, keys, row as usize)
                })
            }));
        }
    }

    /// Prefetches the home bucket of the key at `slot`.
    #[inline]
    pub(crate) fn prefetch_bucket_of(&self, slot: u32) {
        let mask = self.buckets.len().wrapping_sub(1);
        prefetch(self.buckets.as_ptr().wrapping_add(self.keys.hash(slot as usize) as u32 as usize & mask));
    }

    /// Adds a key for which [`KeyIndex::probe`] has just returned `empty_bucket`, and returns its slot.
    #[inline(always)]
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
    #[inline(never)]
    fn grow_and_add(&mut self, new_bucket: u64) {
        let length = (self.buckets.len() * 2).max(8);
        let mut occupied = self.take_buckets(|bucket| bucket != EMPTY);
        occupied.push(new_bucket);
        self.buckets = vec![EMPTY; length];
        self.place(&occupied);

        // A limit below the present number of keys would only make the table grow again at once.
        self.max_keys = growth::max_keys(length, hash_in(new_bucket)).max(self.len());
    }

    /// Takes the table away, and returns the buckets that are `wanted`.
    #[inline(always)]
    fn take_buckets(&mut self, wanted: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut buckets = std::mem::take(&mut self.buckets);
        let mut kept = 0;
        // Every bucket is written, and most are overwritten, since a branch could not be predicted.
        for index in 0..buckets.len() {
            let bucket = buckets[index];
            buckets[kept] = bucket;
            kept += usize::from(wanted(bucket));
        }
        buckets.truncate(kept);
        buckets
    }

    /// Puts buckets whose keys the table lacks in their places.
    fn place(&mut self, buckets: &[u64]) {
        let mask = self.buckets.len() - 1;
        for bucket in buckets {
            let mut at = hash_in(*bucket) as usize & mask;
            while self.buckets[at] != EMPTY {
                at = (at + 1) & mask;
            }
            self.buckets[at] = *bucket;
        }
    }

    /// Removes the keys in `slots`, which must all differ and not be free.
    pub(crate) fn remove_all(&mut self, slots: &[u32]) {
        // Building the table anew costs about an eighth as much for each bucket as removing one key does.
        if slots.len() * 8 <= self.buckets.len() {
            return slots.iter().for_each(|slot| self.remove(*slot));
        }
        // The low half of a bucket indexes this, so its first element stands for an empty bucket.
        let mut stays = vec![true; self.keys.len() + 1];
        stays[0] = false;
        for slot in slots {
            stays[*slot as usize + 1] = false;
            self.keys.free(*slot as usize);
        }
        self.free_slots.extend_from_slice(slots);

        let length = self.buckets.len();
        let staying = self.take_buckets(|bucket| stays[bucket as u32 as usize]);
        self.buckets = vec![EMPTY; length];
        self.place(&staying);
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
                    // Every few steps, many keys go together.
                    let others = model.extract_if(|other, _| key % 8 == 0 && other % 3 != 0).map(|(_, slot)| slot);
                    index.remove_all(&others.chain([slot]).collect::<Vec<_>>());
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

        assert!(slots.into_iter().eq((0..DISTINCT).chain(0..DISTINCT)));
        assert!(created.into_iter().eq(0..DISTINCT));
    }
}
