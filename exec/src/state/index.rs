//! Gives each key a small number, its slot, by which columnar state is indexed. A removed key's slot is used again.
//!
//! Open addressing with linear probing. Unlike a library's map it lets a run of lookups fetch its memory all at once,
//! and with many keys, waiting for memory is most of a lookup.

use crate::data::growth;
use crate::data::keys::Keys;
use crate::data::prefetch::prefetch;

/// Past this many buckets, a lookup is likely to miss the cache.
const CACHED_BUCKETS: usize = 1 << 10;

#[derive(Default)]
pub struct KeyIndex {
    /// 32 bits of the hash, then the slot plus one; zero is empty.
    buckets: Vec<u64>,
    most_keys: usize,
    keys: Keys,
    free: Vec<u32>,
}

impl KeyIndex {
    /// By slot.
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn len(&self) -> usize {
        self.keys.len() - self.free.len()
    }

    pub fn bytes(&self) -> usize {
        self.buckets.capacity() * 8 + self.keys.bytes() + self.free.capacity() * 4
    }

    /// The key's slot, or else the empty bucket where it would go.
    #[inline(always)]
    fn probe(&self, hash: u32, keys: &Keys, row: usize) -> Result<u32, usize> {
        let mask = self.buckets.len().wrapping_sub(1);
        let mut at = hash as usize & mask;
        loop {
            let bucket = self.buckets.get(at).copied().unwrap_or(0);
            if bucket == 0 {
                return Err(at);
            }
            if (bucket >> 32) as u32 == hash && self.keys.same(bucket as u32 as usize - 1, keys, row) {
                return Ok(bucket as u32 - 1);
            }
            at = (at + 1) & mask;
        }
    }

    #[inline]
    pub fn find(&self, keys: &Keys, row: usize) -> Option<u32> {
        self.probe(keys.hash(row) as u32, keys, row).ok()
    }

    /// The key's slot, and whether the key is new.
    #[inline]
    pub fn intern(&mut self, keys: &Keys, row: usize) -> (u32, bool) {
        let hash = keys.hash(row) as u32;
        match self.probe(hash, keys, row) {
            Ok(slot) => (slot, false),
            Err(at) => (self.insert(hash, at, keys, row), true),
        }
    }

    /// Appends each row's slot to `slots`, and the places in `slots` of the new keys to `created`.
    pub fn intern_all(
        &mut self,
        keys: &Keys,
        mut rows: impl ExactSizeIterator<Item = u32>,
        slots: &mut Vec<u32>,
        created: &mut Vec<u32>,
    ) {
        const RUN: usize = 64;
        slots.reserve(rows.len());
        while rows.len() > 0 {
            let mut run = [(0, 0); RUN];
            let run = &mut run[..RUN.min(rows.len())];
            let (mask, is_large) = (self.buckets.len().wrapping_sub(1), self.buckets.len() > CACHED_BUCKETS);
            for (entry, row) in run.iter_mut().zip(rows.by_ref()) {
                *entry = (keys.hash(row as usize) as u32, row);
                prefetch(self.buckets.as_ptr().wrapping_add(entry.0 as usize & mask));
            }
            if is_large {
                run.iter().for_each(|(hash, _)| self.prefetch_key(*hash));
            }
            for (hash, row) in run {
                let slot = self.probe(*hash, keys, *row as usize).unwrap_or_else(|at| {
                    created.push(slots.len() as u32);
                    self.insert(*hash, at, keys, *row as usize)
                });
                slots.push(slot);
            }
        }
    }

    /// Most keys are in their own bucket or the next.
    #[inline(always)]
    fn prefetch_key(&self, hash: u32) {
        let [own, next] = [0, 1].map(|step| self.buckets[(hash as usize + step) & (self.buckets.len() - 1)]);
        let bucket = std::hint::select_unpredictable((own >> 32) as u32 == hash, own, next);
        self.keys.prefetch((bucket as u32 as usize).wrapping_sub(1));
    }

    fn insert(&mut self, hash: u32, at: usize, keys: &Keys, row: usize) -> u32 {
        let slot = self.free.pop().unwrap_or(self.keys.len() as u32);
        self.keys.set(slot as usize, keys, row);
        let bucket = u64::from(hash) << 32 | u64::from(slot + 1);
        if self.len() <= self.most_keys {
            self.buckets[at] = bucket;
            return slot;
        }
        let mut grown = vec![0; (self.buckets.len() * 2).max(8)];
        let mask = grown.len() - 1;
        for bucket in self.buckets.iter().copied().filter(|bucket| *bucket != 0).chain([bucket]) {
            let mut at = (bucket >> 32) as usize & mask;
            while grown[at] != 0 {
                at = (at + 1) & mask;
            }
            grown[at] = bucket;
        }
        // Less than is there now would only make it grow again at once.
        self.most_keys = growth::most_keys(grown.len(), hash).max(self.len());
        self.buckets = grown;
        slot
    }

    pub fn remove(&mut self, slot: u32) {
        let mask = self.buckets.len() - 1;
        let mut hole = self.keys.hash(slot as usize) as u32 as usize & mask;
        while self.buckets[hole] as u32 != slot + 1 {
            hole = (hole + 1) & mask;
        }
        // Later buckets of the run move up, unless that would put them before their home.
        let mut next = (hole + 1) & mask;
        while self.buckets[next] != 0 {
            let home = (self.buckets[next] >> 32) as usize;
            if next.wrapping_sub(home) & mask >= next.wrapping_sub(hole) & mask {
                self.buckets[hole] = self.buckets[next];
                hole = next;
            }
            next = (next + 1) & mask;
        }
        self.buckets[hole] = 0;
        self.keys.free(slot as usize);
        self.free.push(slot);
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
            let (keys, mut index, mut model) = (Keys::from_bytes(all.iter().map(Vec::as_slice)), KeyIndex::default(), HashMap::new());
            for (key, insert) in steps {
                if insert {
                    let (slot, is_new) = index.intern(&keys, key);
                    prop_assert_eq!(model.insert(key, slot), (!is_new).then_some(slot));
                } else if let Some(slot) = model.remove(&key) {
                    index.remove(slot);
                }
                prop_assert!((0..40).all(|key| index.find(&keys, key) == model.get(&key).copied()));
                prop_assert!(model.iter().all(|(key, slot)| index.keys().get(*slot as usize) == all[*key]));
            }
        }
    }
}
