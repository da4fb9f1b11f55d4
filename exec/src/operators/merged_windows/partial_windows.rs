//! The state of windows that are merged from parts: each key has a sorted list of *partial windows*.
//!
//! A partial window is a session so far, or a pane. Each has an aggregate state of its own. The states of all keys of a
//! shard lie in one pool of accumulators, so that a batch's rows can be added to them as columns.

use smallvec::SmallVec;

use crate::aggregates::Accumulators;
use crate::data::codec::{ValueReader, put_int};
use crate::state::SlotValues;

/// Marks a stored list that has the role of each element. Any other starts with its length, which is never negative.
const HAS_ROLES: i64 = -1;

/// The part that a pane has in its key's sliding window, which `sliding_window.rs` describes. The numbers are stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It takes rows, and has counted in no window yet. A session always has this role.
    Waiting = 0,
    Back = 1,
    Front = 2,
    /// It is no pane, but the running total of several.
    Total = 3,
}

/// A session or a pane. Both are described by two numbers, so they share this type and its stored form.
#[derive(Clone, Copy)]
pub(crate) struct PartialWindow {
    /// The time of a session's first row, or the number of a pane.
    first_time_or_pane: i64,
    /// The time of a session's last row, or the number of the next window that a pane counts in.
    last_time_or_next_window: i64,
    /// The index of its aggregate state in the [`AccumulatorPool`].
    pub state_index: u32,
    pub role: Role,
}

impl PartialWindow {
    #[inline]
    pub(crate) fn new_session(first_time: i64, last_time: i64, state_index: u32) -> Self {
        PartialWindow {
            first_time_or_pane: first_time,
            last_time_or_next_window: last_time,
            state_index,
            role: Role::Waiting,
        }
    }

    #[inline]
    pub(crate) fn first_time(&self) -> i64 {
        self.first_time_or_pane
    }

    #[inline]
    pub(crate) fn last_time(&self) -> i64 {
        self.last_time_or_next_window
    }

    #[inline]
    pub(crate) fn new_pane(pane: i64, next_window: i64, state_index: u32) -> Self {
        PartialWindow {
            first_time_or_pane: pane,
            last_time_or_next_window: next_window,
            state_index,
            role: Role::Waiting,
        }
    }

    #[inline]
    pub(crate) fn pane(&self) -> i64 {
        self.first_time_or_pane
    }

    #[inline]
    pub(crate) fn next_window(&self) -> i64 {
        self.last_time_or_next_window
    }

    /// Returns this pane with another role and next window.
    #[inline]
    pub(crate) fn placed(self, role: Role, next_window: i64) -> Self {
        PartialWindow { role, last_time_or_next_window: next_window, ..self }
    }
}

/// One key's partial windows, of which the waiting ones come last, in the order of their two numbers. Most keys have
/// only one.
pub(crate) type PartialWindowList = SmallVec<[PartialWindow; 1]>;

/// Hands out aggregate states by index, and reuses those that are released.
pub(crate) struct AccumulatorPool {
    pub accumulators: Accumulators,
    /// The states that have been released, and are empty.
    free: Vec<u32>,
    /// The states from this index on have never been handed out.
    first_unused: u32,
    /// How many states `accumulators` has.
    capacity: u32,
}

impl AccumulatorPool {
    /// Returns the index of an empty state.
    #[inline]
    pub(crate) fn allocate(&mut self) -> u32 {
        if let Some(index) = self.free.pop() {
            return index;
        }
        if self.first_unused == self.capacity {
            self.capacity += self.capacity / 8 + 4;
            self.accumulators.grow(self.capacity as usize);
        }
        let index = self.first_unused;
        self.first_unused += 1;
        index
    }

    pub(crate) fn release(&mut self, index: u32) {
        self.accumulators.discard(index);
        self.free.push(index);
    }
}

/// The partial windows of all the keys of one shard.
pub(crate) struct PartialWindows {
    /// The list of each slot.
    lists: Vec<PartialWindowList>,
    pub pool: AccumulatorPool,
    /// The total of [`heap_bytes`] over all lists.
    heap_bytes: usize,
}

/// The memory that a list takes once it has outgrown its inline storage.
#[inline]
fn heap_bytes(list: &PartialWindowList) -> usize {
    if list.spilled() { list.capacity() * size_of::<PartialWindow>() } else { 0 }
}

impl PartialWindows {
    /// Makes a collection without slots, whose accumulators are of the same kind as `prototype`.
    pub(crate) fn new(prototype: &Accumulators) -> Self {
        let pool =
            AccumulatorPool { accumulators: prototype.empty_like(), free: Vec::new(), first_unused: 0, capacity: 0 };
        PartialWindows { lists: Vec::new(), pool, heap_bytes: 0 }
    }

    pub(crate) fn get(&self, slot: u32) -> &[PartialWindow] {
        &self.lists[slot as usize]
    }

    /// Lets `change` edit the list of a slot, and keeps the count of memory up to date.
    #[inline]
    pub(crate) fn update<T>(
        &mut self,
        slot: u32,
        change: impl FnOnce(&mut PartialWindowList, &mut AccumulatorPool) -> T,
    ) -> T {
        let list = &mut self.lists[slot as usize];
        let bytes_before = heap_bytes(list);
        let result = change(list, &mut self.pool);
        self.heap_bytes = self.heap_bytes + heap_bytes(list) - bytes_before;
        result
    }
}

impl SlotValues for PartialWindows {
    fn empty_like(&self) -> Self {
        PartialWindows::new(&self.pool.accumulators)
    }

    fn grow(&mut self, slots: usize) {
        self.lists.resize_with(slots.max(self.lists.len()), PartialWindowList::new);
    }

    fn reset(&mut self, slot: u32) {
        self.update(slot, |list, pool| {
            for partial in &std::mem::take(list) {
                pool.accumulators.reset(partial.state_index);
                pool.free.push(partial.state_index);
            }
        });
    }

    fn discard(&mut self, slot: u32) {
        self.update(slot, |list, pool| {
            for partial in &std::mem::take(list) {
                pool.release(partial.state_index);
            }
        });
    }

    /// Each second number is stored as its distance from the first, which takes fewer bytes.
    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        let has_roles = self.get(slot).first().is_some_and(|first| first.role != Role::Waiting);
        if has_roles {
            put_int(HAS_ROLES, out);
        }
        put_int(self.get(slot).len() as i64, out);
        for partial in self.get(slot) {
            if has_roles {
                put_int(partial.role as i64, out);
            }
            put_int(partial.first_time_or_pane, out);
            put_int(partial.last_time_or_next_window - partial.first_time_or_pane, out);
            self.pool.accumulators.save(partial.state_index, out);
        }
    }

    fn load(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.update(slot, |list, pool| {
            let has_roles = bytes.skip_if(HAS_ROLES);
            for _ in 0..bytes.size() {
                let role_number = if has_roles { bytes.size() } else { 0 };
                let role = [Role::Waiting, Role::Back, Role::Front, Role::Total][role_number];
                let first_time_or_pane = bytes.int();
                let last_time_or_next_window = first_time_or_pane + bytes.int();
                let state_index = pool.allocate();
                pool.accumulators.load(state_index, bytes);
                list.push(PartialWindow { first_time_or_pane, last_time_or_next_window, state_index, role });
            }
        });
    }

    fn bytes(&self) -> usize {
        self.lists.capacity() * size_of::<PartialWindowList>()
            + self.heap_bytes
            + self.pool.accumulators.bytes()
            + self.pool.free.capacity() * size_of::<u32>()
    }
}
