//! The state behind a shard's keys, indexed by slot.

use smallvec::SmallVec;

use crate::data::codec::{Reader, put_bytes, put_int};

pub trait Values: Send + Sync + Sized + 'static {
    /// Another of the same kind, with no slots.
    fn fresh(&self) -> Self;
    /// New slots are empty.
    fn grow(&mut self, slots: usize);
    fn reset(&mut self, slot: u32);
    fn save(&self, slot: u32, out: &mut Vec<u8>);
    /// Into an empty slot.
    fn load(&mut self, slot: u32, bytes: &mut Reader);
    /// The memory in use.
    fn bytes(&self) -> usize;
}

/// One key's state. The default is that of a key without rows.
pub trait Entry: Default + Send + Sync + 'static {
    fn save(&self, out: &mut Vec<u8>);
    fn load(bytes: &mut Reader) -> Self;
    /// Asks for the memory that it points to.
    #[inline]
    fn prefetch(&self) {}
    /// How much that is.
    #[inline]
    fn heap(&self) -> usize {
        0
    }
}

/// A vector of entries that keeps count of their memory.
#[derive(Default)]
pub struct PerKey<T> {
    entries: Vec<T>,
    heap: usize,
}

impl<T: Entry> PerKey<T> {
    #[inline]
    pub fn get(&self, slot: u32) -> &T {
        &self.entries[slot as usize]
    }

    #[inline(always)]
    pub fn update<R>(&mut self, slot: u32, change: impl FnOnce(&mut T) -> R) -> R {
        let entry = &mut self.entries[slot as usize];
        let before = entry.heap();
        let result = change(entry);
        self.heap = self.heap + entry.heap() - before;
        result
    }

    pub fn replace(&mut self, slot: u32, entry: T) -> T {
        self.update(slot, |old| std::mem::replace(old, entry))
    }
}

impl<T: Entry> Values for PerKey<T> {
    fn fresh(&self) -> Self {
        PerKey::default()
    }

    fn grow(&mut self, slots: usize) {
        crate::data::growth::reserve(&mut self.entries, slots);
        self.entries.resize_with(slots.max(self.entries.len()), T::default);
    }

    fn reset(&mut self, slot: u32) {
        self.replace(slot, T::default());
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.get(slot).save(out);
    }

    fn load(&mut self, slot: u32, bytes: &mut Reader) {
        self.replace(slot, T::load(bytes));
    }

    fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<T>() + self.heap
    }
}

impl Entry for () {
    fn save(&self, _: &mut Vec<u8>) {}

    fn load(_: &mut Reader) {}
}

impl Entry for i64 {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(*self, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        bytes.int()
    }
}

impl Entry for Vec<u8> {
    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        bytes.bytes().to_vec()
    }

    #[inline]
    fn heap(&self) -> usize {
        self.capacity().next_multiple_of(16)
    }
}

impl Entry for SmallVec<[u8; 32]> {
    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        SmallVec::from_slice(bytes.bytes())
    }

    #[inline]
    fn heap(&self) -> usize {
        if self.spilled() { self.capacity().next_multiple_of(16) } else { 0 }
    }
}

impl<T: Entry> Entry for Option<T> {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.is_some().into(), out);
        self.iter().for_each(|entry| entry.save(out));
    }

    fn load(bytes: &mut Reader) -> Self {
        (bytes.int() != 0).then(|| T::load(bytes))
    }

    #[inline]
    fn heap(&self) -> usize {
        self.as_ref().map_or(0, T::heap)
    }
}

impl<A: Entry, B: Entry> Entry for (A, B) {
    fn save(&self, out: &mut Vec<u8>) {
        self.0.save(out);
        self.1.save(out);
    }

    fn load(bytes: &mut Reader) -> Self {
        (A::load(bytes), B::load(bytes))
    }

    #[inline]
    fn heap(&self) -> usize {
        self.0.heap() + self.1.heap()
    }
}

/// Two kinds of state under the same keys.
impl<A: Values, B: Values> Values for (A, B) {
    fn fresh(&self) -> Self {
        (self.0.fresh(), self.1.fresh())
    }

    fn grow(&mut self, slots: usize) {
        self.0.grow(slots);
        self.1.grow(slots);
    }

    fn reset(&mut self, slot: u32) {
        self.0.reset(slot);
        self.1.reset(slot);
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.0.save(slot, out);
        self.1.save(slot, out);
    }

    fn load(&mut self, slot: u32, bytes: &mut Reader) {
        self.0.load(slot, bytes);
        self.1.load(slot, bytes);
    }

    fn bytes(&self) -> usize {
        self.0.bytes() + self.1.bytes()
    }
}
