//! Shards fill at one pace. If they all doubled at the same size, the engine would stop to copy all of its state.

/// A number from 0 to 255 that has nothing to do with the next shard's.
fn scatter(seed: u64) -> usize {
    (seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize
}

/// Makes room for `length` items. The capacity grows by one and a half to two and a half times.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, length: usize) {
    if length > items.capacity() {
        let scattered = items.capacity() * (384 + scatter(items.as_ptr() as u64 ^ length as u64)) / 256;
        items.reserve_exact(length.max(scattered).max(4) - items.len());
    }
}

/// How many keys a hash table of this size may hold: a third to two thirds of it.
pub fn most_keys(buckets: usize, seed: u32) -> usize {
    buckets * (256 + scatter(seed.into())) / 768
}
