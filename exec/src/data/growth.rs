//! Growth policies for the vectors and hash tables of shards, with jitter so that shards grow at different times.
//!
//! Keys are spread evenly, so all shards fill at the same pace. If they all doubled at the same size, the engine would
//! pause to copy all of its state at once.

/// A pseudo-random number from 0 to 255. Seeds that are close together give unrelated numbers.
fn jitter(seed: u64) -> usize {
    (seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize
}

/// Makes room for `length` items in all. If the capacity must grow, it grows by a factor of 1.5 to 2.5, or to `length`
/// if that is more.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, length: usize) {
    if length > items.capacity() {
        // The address makes the seed differ between vectors of one length.
        let seed = items.as_ptr() as u64 ^ length as u64;
        let grown = items.capacity() * (384 + jitter(seed)) / 256;
        items.reserve_exact(length.max(grown).max(4) - items.len());
    }
}

/// How many keys a hash table with this many buckets may hold. The load factor is from one third to two thirds.
pub(crate) fn max_keys(buckets: usize, seed: u32) -> usize {
    buckets * (256 + jitter(seed.into())) / 768
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn tables_of_one_size_fill_up_at_many_different_loads() {
        let limits: BTreeSet<usize> = (0..256).map(|seed| max_keys(3 << 10, seed)).collect();
        assert!(limits.len() > 128);
        assert!(limits.iter().all(|limit| (1024..2048).contains(limit)));
    }
}
