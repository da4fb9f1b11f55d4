//! The values behind a shard's keys, indexed by slot.
//!
//! A shard sees its values only through [`SlotValues`], so an operator is free to lay them out in columns. State that
//! is simply one Rust value for each key implements [`StateValue`], and is kept in a [`PerKey`].
//!
//! What `save` writes is part of the stored format. `load` must read exactly those bytes and no more, because in a
//! journal block the next key follows with nothing to mark the boundary.

use smallvec::SmallVec;

use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::data::growth;
use crate::data::prefetch::prefetch;

/// The allocator is taken to round each allocation up to a multiple of this many bytes.
const ALLOCATION_GRANULE: usize = 16;

/// The values of all the slots of one shard. A slot is *empty* if it has the value of a key without rows.
pub(crate) trait SlotValues: Send + Sync + Sized + 'static {
    /// Makes another collection with the same configuration as this one, and with no slots.
    fn empty_like(&self) -> Self;

    /// Adds empty slots until there are at least `slots`.
    fn grow(&mut self, slots: usize);

    /// Makes the slot empty. Rows that its value owns in an ordered table stay, since a stored copy may own them too.
    fn reset(&mut self, slot: u32);

    /// Makes the slot empty for good, and removes the rows that its value owns in an ordered table.
    fn discard(&mut self, slot: u32) {
        self.reset(slot);
    }

    /// Appends the stored form of the slot's value to `out`.
    fn save(&self, slot: u32, out: &mut Vec<u8>);

    /// Reads what [`SlotValues::save`] wrote into a slot that is empty.
    fn load(&mut self, slot: u32, bytes: &mut ValueReader);

    /// Reads what [`SlotValues::save`] wrote, and merges it into the slot's value. A table that
    /// [defers reads](super::TableOptions::defers_reads) needs this, and merges in any order. By default the value
    /// is replaced.
    fn merge_stored(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.discard(slot);
        self.load(slot, bytes);
    }

    /// The memory in use. This is called after every use of a shard, so it should not visit the slots.
    fn bytes(&self) -> usize;
}

/// The value of one key. The default is the value of a key without rows.
pub(crate) trait StateValue: Default + Send + Sync + 'static {
    /// Appends the stored form of the value to `out`.
    fn save(&self, out: &mut Vec<u8>);

    /// Reads what [`StateValue::save`] wrote.
    fn load(bytes: &mut ValueReader) -> Self;

    /// Prefetches the heap memory that the value points to.
    #[inline]
    fn prefetch(&self) {}

    /// The bytes of heap memory that the value owns.
    #[inline]
    fn heap_bytes(&self) -> usize {
        0
    }
}

/// One value for each slot, with a running total of their heap memory.
#[derive(Default)]
pub(crate) struct PerKey<T> {
    entries: Vec<T>,
    /// The sum of [`StateValue::heap_bytes`] over `entries`. It stays right because every change to that goes
    /// through [`PerKey::update`].
    heap_bytes: usize,
}

impl<T: StateValue> PerKey<T> {
    #[inline]
    pub(crate) fn get(&self, slot: u32) -> &T {
        &self.entries[slot as usize]
    }

    /// Asks the processor to fetch the value of `far_slot`, and the heap memory of that of `near_slot`. A loop calls this with
    /// slots that are some way ahead of its own, since it needs the first to find the second.
    #[inline]
    pub(crate) fn prefetch(&self, far_slot: Option<&u32>, near_slot: Option<&u32>) {
        if let Some(slot) = far_slot {
            prefetch(self.entries.as_ptr().wrapping_add(*slot as usize));
        }
        if let Some(slot) = near_slot {
            self.get(*slot).prefetch();
        }
    }

    /// Changes the slot's value in place, and returns what `change` returns.
    #[inline(always)]
    pub(crate) fn update<R>(&mut self, slot: u32, change: impl FnOnce(&mut T) -> R) -> R {
        let entry = &mut self.entries[slot as usize];
        let heap_before = entry.heap_bytes();
        let result = change(entry);
        self.heap_bytes = self.heap_bytes + entry.heap_bytes() - heap_before;
        result
    }

    /// All the values, for changes that leave their heap memory as it is.
    #[inline]
    pub(crate) fn without_heap(&mut self) -> &mut [T] {
        &mut self.entries
    }

    /// Sets the slot's value, and returns the old one.
    pub(crate) fn replace(&mut self, slot: u32, entry: T) -> T {
        self.update(slot, |old| std::mem::replace(old, entry))
    }
}

impl<T: StateValue> SlotValues for PerKey<T> {
    fn empty_like(&self) -> Self {
        PerKey::default()
    }

    fn grow(&mut self, slots: usize) {
        growth::reserve(&mut self.entries, slots);
        self.entries.resize_with(slots.max(self.entries.len()), T::default);
    }

    fn reset(&mut self, slot: u32) {
        self.replace(slot, T::default());
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.get(slot).save(out);
    }

    fn load(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.replace(slot, T::load(bytes));
    }

    fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<T>() + self.heap_bytes
    }
}

/// A table with this value is a set of keys.
impl StateValue for () {
    fn save(&self, _: &mut Vec<u8>) {}

    fn load(_: &mut ValueReader) {}
}

impl StateValue for i64 {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(*self, out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        bytes.int()
    }
}

impl StateValue for Vec<u8> {
    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        bytes.bytes().to_vec()
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.capacity().next_multiple_of(ALLOCATION_GRANULE)
    }
}

impl StateValue for SmallVec<[u8; 32]> {
    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        SmallVec::from_slice(bytes.bytes())
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        if self.spilled() { self.capacity().next_multiple_of(ALLOCATION_GRANULE) } else { 0 }
    }
}

impl<T: StateValue> StateValue for Option<T> {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.is_some().into(), out);
        if let Some(entry) = self {
            entry.save(out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let is_some = bytes.int() != 0;
        is_some.then(|| T::load(bytes))
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl<A: StateValue, B: StateValue> StateValue for (A, B) {
    fn save(&self, out: &mut Vec<u8>) {
        self.0.save(out);
        self.1.save(out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        (A::load(bytes), B::load(bytes))
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes() + self.1.heap_bytes()
    }
}

/// A pair keeps two kinds of state under the same keys, so that one lookup serves both.
impl<A: SlotValues, B: SlotValues> SlotValues for (A, B) {
    fn empty_like(&self) -> Self {
        (self.0.empty_like(), self.1.empty_like())
    }

    fn grow(&mut self, slots: usize) {
        self.0.grow(slots);
        self.1.grow(slots);
    }

    fn reset(&mut self, slot: u32) {
        self.0.reset(slot);
        self.1.reset(slot);
    }

    fn discard(&mut self, slot: u32) {
        self.0.discard(slot);
        self.1.discard(slot);
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.0.save(slot, out);
        self.1.save(slot, out);
    }

    fn load(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.0.load(slot, bytes);
        self.1.load(slot, bytes);
    }

    fn bytes(&self) -> usize {
        self.0.bytes() + self.1.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heap_memory_is_counted_as_values_grow_and_go() {
        let mut values = PerKey::<Vec<u8>>::default();
        values.grow(2);
        let empty_bytes = values.bytes();

        values.replace(0, vec![0; 1024]);
        values.update(1, |value| value.reserve_exact(64));
        assert_eq!(values.bytes(), empty_bytes + 1024 + 64);

        values.reset(0);
        values.reset(1);
        assert_eq!(values.bytes(), empty_bytes);
    }

    #[test]
    fn loading_reads_exactly_what_was_saved() {
        type Nested = (Option<i64>, (Vec<u8>, SmallVec<[u8; 32]>));
        let values: [Nested; 2] = [(Some(-300), (vec![1, 2], SmallVec::from_slice(&[3; 40]))), Nested::default()];
        let mut bytes = Vec::new();
        for value in &values {
            value.save(&mut bytes);
        }

        let mut reader = ValueReader::new(&bytes);
        assert_eq!([Nested::load(&mut reader), Nested::load(&mut reader)], values);
        assert!(reader.is_empty());
    }
}
