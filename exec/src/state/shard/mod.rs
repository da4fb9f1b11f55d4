//! One shard of a state table: its keys, their values and timers, and what has changed since it was last stored.
//!
//! An operator looks up a batch's keys to get their slots, and then reads and writes values and timers by slot. The
//! shard does not see those writes. A slot whose value or timer changes must therefore be marked as changed, which
//! [`Shard::find_for_update`] and a firing timer do; otherwise the change may be lost at the next spill or restart.
//!
//! This file has what operators call. `spilling.rs` moves entries to and from RocksDB, and `journaling.rs` to and from
//! journal files.

mod journaling;
mod spilling;

use std::sync::Arc;

pub(super) use self::spilling::SpillSummary;
use super::index::Interned;
use super::spill::{ShardId, SpillStore};
use super::{KeyIndex, SlotValues};
use crate::Result;
use crate::data::codec::{ValueReader, put_int};
use crate::data::growth;
use crate::data::keys::{KeySlice, Keys};

/// The due time of an entry without a timer.
pub(crate) const NEVER: i64 = i64::MAX;

/// The slot holds a key. A free slot has no flag set.
const LIVE: u8 = 1;
/// The entry has changed since it was last stored.
const DIRTY: u8 = 2;
/// Some version of the entry is stored: in RocksDB if the shard is spilled, and otherwise in the journal.
const STORED: u8 = 4;
/// [`Shard::distinct`] has come across the slot. The flag is set only during that call.
const SEEN: u8 = 8;

/// The result of looking up the keys of some rows.
#[derive(Default)]
pub(crate) struct FoundSlots {
    /// The slot of each row's key.
    pub slots: Vec<u32>,
    /// The indices in `slots` of the rows that created their key, in ascending order.
    pub created: Vec<u32>,
}

/// The slots of some rows' keys, without repeats.
#[derive(Default)]
pub(crate) struct DistinctSlots {
    pub slots: Vec<u32>,
    /// How many of `slots`, from the first on, belong to keys that were there before.
    pub existing: usize,
}

/// Counts of a shard's lookups, for metrics.
#[derive(Clone, Copy, Default)]
pub(super) struct LookupCounts {
    pub total: u64,
    /// The lookups that went to RocksDB.
    pub misses: u64,
}

/// Which entries are about to be stored.
#[derive(Clone, Copy, PartialEq)]
enum EntriesToStore {
    Changed,
    All,
}

/// The entries that are about to be stored.
struct SlotsToStore {
    slots: Vec<u32>,
    /// How many of them have never been stored before.
    new_entries: u64,
}

/// The entries of one state table whose keys hash to one shard. If the shard is spilled, it caches some of them.
pub(crate) struct Shard<V> {
    /// The value of each slot.
    pub values: V,
    index: KeyIndex,
    /// The flags of each slot.
    flags: Vec<u8>,
    /// When each slot's timer is due. The vector grows only when a timer is set, and slots past its end have none.
    due_times: Vec<i64>,
    /// No timer in memory is due before this time.
    next_due: i64,
    /// Every slot that is flagged [`DIRTY`]. It may also list slots that have been freed since, and so repeat some.
    dirty_slots: Vec<u32>,
    /// The keys that have been removed, and whose stored copies are yet to be deleted.
    removed_keys: Keys,
    /// Whether the shard is part of checkpoints.
    is_durable: bool,
    /// Whether the shard's blocks in the journal predate a spill, so that its next block must replace them.
    is_journal_stale: bool,
    /// What the shard has in RocksDB, or `None` if it is resident.
    pub(super) spilled: Option<SpillSummary>,
    pub(super) lookups: LookupCounts,
    id: ShardId,
    spill: Arc<SpillStore>,
}

impl<V: SlotValues> Shard<V> {
    pub(super) fn new(values: V, id: ShardId, spill: Arc<SpillStore>, is_durable: bool) -> Self {
        Shard {
            values,
            index: KeyIndex::default(),
            flags: Vec::new(),
            due_times: Vec::new(),
            next_due: NEVER,
            dirty_slots: Vec::new(),
            removed_keys: Keys::default(),
            is_durable,
            is_journal_stale: false,
            spilled: None,
            lookups: LookupCounts::default(),
            id,
            spill,
        }
    }

    /// Makes a resident shard with no entries, and with the same id and kind of values as this one.
    fn empty_like(&self) -> Self {
        Shard::new(self.values.empty_like(), self.id, self.spill.clone(), self.is_durable)
    }

    pub(crate) fn key(&self, slot: u32) -> &[u8] {
        self.index.keys().get(slot as usize)
    }

    /// Appends the slot's key to `out`.
    #[inline]
    pub(crate) fn write_key(&self, slot: u32, out: &mut Vec<u8>) {
        self.index.keys().write(slot as usize, out);
    }

    /// Looks keys up for writing: does what [`Shard::find_or_create`] does, and marks all of them as changed.
    pub(crate) fn find_for_update(&mut self, keys: KeySlice, found: &mut FoundSlots) -> Result<()> {
        let first = found.slots.len();
        self.find_or_create(keys, found)?;
        self.mark_changed(&found.slots[first..]);
        Ok(())
    }

    /// Appends the slots of `keys` to `found`, and creates an empty entry for each key that has none.
    ///
    /// Only the new entries are marked as changed.
    pub(crate) fn find_or_create(&mut self, keys: KeySlice, found: &mut FoundSlots) -> Result<()> {
        self.load_missing(keys.clone())?;

        let first_created = found.created.len();
        let rows = keys.rows.map(|row| row as u32);
        self.index.intern_all(keys.keys, rows, &mut found.slots, &mut found.created);

        if found.created.len() > first_created {
            self.grow_to_fit_index();
            for index in &found.created[first_created..] {
                let slot = found.slots[*index as usize];
                self.flags[slot as usize] = LIVE;
                if self.tracks_changes() {
                    self.mark_dirty(slot);
                }
            }
        }
        Ok(())
    }

    /// Records that the values or timers of these slots change, so that they will be stored again.
    pub(crate) fn mark_changed(&mut self, slots: &[u32]) {
        if self.tracks_changes() {
            for slot in slots {
                self.mark_dirty(*slot);
            }
        }
    }

    /// Returns each slot of `found` once. Those that existed before the lookup come first.
    pub(crate) fn distinct(&mut self, found: &FoundSlots) -> DistinctSlots {
        let created = found.created.iter().map(|index| found.slots[*index as usize]);
        for slot in created.clone() {
            self.flags[slot as usize] |= SEEN;
        }

        // Every slot is written, and kept only if it was unseen. A branch on that could not be predicted.
        let mut slots = vec![0; found.slots.len()];
        let mut existing = 0;
        for slot in &found.slots {
            let flags = &mut self.flags[*slot as usize];
            slots[existing] = *slot;
            existing += usize::from(*flags & SEEN == 0);
            *flags |= SEEN;
        }
        slots.truncate(existing);
        slots.extend(created);

        for slot in &slots {
            self.flags[*slot as usize] &= !SEEN;
        }
        DistinctSlots { slots, existing }
    }

    /// Removes the entry with its timer, and frees the slot.
    pub(crate) fn remove(&mut self, slot: u32) {
        let flags = std::mem::take(&mut self.flags[slot as usize]);
        if flags & STORED != 0 {
            self.removed_keys.set(self.removed_keys.len(), self.index.keys(), slot as usize);
        }
        if let Some(due) = self.due_times.get_mut(slot as usize) {
            *due = NEVER;
        }
        self.values.reset(slot);
        self.index.remove(slot);
    }

    /// When the slot's timer is due, or [`NEVER`] if it has none.
    pub(crate) fn due(&self, slot: u32) -> i64 {
        self.due_times.get(slot as usize).copied().unwrap_or(NEVER)
    }

    /// Sets or replaces the timer of a slot, which must have been marked as changed.
    #[inline]
    pub(crate) fn set_timer(&mut self, slot: u32, due: i64) {
        if self.due_times.len() <= slot as usize {
            growth::reserve(&mut self.due_times, self.flags.len());
            self.due_times.resize(self.flags.len(), NEVER);
        }
        self.due_times[slot as usize] = due;
        self.next_due = self.next_due.min(due);
    }

    /// Extends a key's life for a row at `time`: its timer is due just after `ttl` past the largest of its times.
    ///
    /// Returns true if the key had already expired by `time`, in which case the caller starts its value afresh.
    #[inline]
    pub(crate) fn renew_ttl(&mut self, slot: u32, time: i64, ttl: i64) -> bool {
        let due = self.due(slot);
        let renewed = time + ttl + 1;
        self.set_timer(slot, if due == NEVER { renewed } else { due.max(renewed) });
        time >= due
    }

    /// A time before which no timer is due, in memory or in RocksDB.
    pub(super) fn next_due(&self) -> i64 {
        match self.spilled {
            Some(spilled) => spilled.next_due.min(self.next_due),
            None => self.next_due,
        }
    }

    /// Returns the slots in memory whose timers are due by `until`. Clears those timers and marks the slots as changed.
    pub(super) fn take_due(&mut self, until: i64) -> Vec<u32> {
        let mut due_slots = Vec::new();
        if self.next_due <= until {
            self.next_due = NEVER;
            for (slot, due) in self.due_times.iter_mut().enumerate() {
                if *due <= until {
                    due_slots.push(slot as u32);
                    *due = NEVER;
                }
                self.next_due = self.next_due.min(*due);
            }
        }
        self.mark_changed(&due_slots);
        due_slots
    }

    /// The memory that the shard has allocated.
    pub(super) fn bytes(&self) -> usize {
        self.index.bytes()
            + self.values.bytes()
            + self.flags.capacity()
            + self.due_times.capacity() * size_of::<i64>()
            + self.dirty_slots.capacity() * size_of::<u32>()
            + self.removed_keys.bytes()
    }

    /// The number of entries. A spilled shard counts a new entry only once it has been written back.
    pub(super) fn entries(&self) -> u64 {
        match self.spilled {
            Some(spilled) => spilled.entries,
            None => self.index.len() as u64,
        }
    }

    /// The slots of all the entries that are in memory.
    pub(super) fn live_slots(&self) -> Vec<u32> {
        self.slots_with(LIVE)
    }

    fn slots_with(&self, flag: u8) -> Vec<u32> {
        (0..self.flags.len() as u32).filter(|slot| self.flags[*slot as usize] & flag != 0).collect()
    }

    /// Does the housekeeping that follows each use of the shard.
    ///
    /// Removed keys are deleted from RocksDB, a spilled shard with nothing left there becomes resident, and a shard
    /// with no entry in memory frees its vectors.
    pub(super) fn tidy(&mut self) -> Result<()> {
        self.delete_removed_from_spill()?;
        self.unspill_if_empty()?;
        if self.index.len() == 0 && !self.flags.is_empty() {
            self.release_memory();
        }
        // Keys that come and go between two checkpoints would make the list grow without bound.
        if self.dirty_slots.len() > self.flags.len() * 2 {
            self.dirty_slots = self.slots_with(DIRTY);
        }
        Ok(())
    }

    /// Drops every entry that is in memory, but keeps what the shard knows about its stored copies.
    fn release_memory(&mut self) {
        *self = Shard {
            removed_keys: std::mem::take(&mut self.removed_keys),
            is_journal_stale: self.is_journal_stale,
            spilled: self.spilled,
            lookups: self.lookups,
            ..self.empty_like()
        };
    }

    /// A resident shard that is in no checkpoint has no stored copy to keep up to date.
    fn tracks_changes(&self) -> bool {
        self.is_durable || self.spilled.is_some()
    }

    #[inline]
    fn mark_dirty(&mut self, slot: u32) {
        let flags = &mut self.flags[slot as usize];
        if *flags & DIRTY == 0 {
            *flags |= DIRTY;
            self.dirty_slots.push(slot);
        }
    }

    /// Gives flags and an empty value to the slots that the index has added.
    fn grow_to_fit_index(&mut self) {
        self.flags.resize(self.index.keys().len(), 0);
        self.values.grow(self.flags.len());
    }

    /// Appends the stored form of an entry, which is its timer and then its value. The journal and RocksDB share it.
    fn save_entry(&self, slot: u32, out: &mut Vec<u8>) {
        // Most entries have no timer. The XOR turns that into zero, which takes one byte.
        put_int(self.due(slot) ^ NEVER, out);
        self.values.save(slot, out);
    }

    /// Reads what [`Shard::save_entry`] wrote, and makes it the entry of the key at `row` of `keys`.
    fn load_entry(&mut self, keys: &Keys, row: usize, stored: &mut ValueReader) {
        let Interned { slot, is_new } = self.index.intern(keys, row);
        if is_new {
            self.grow_to_fit_index();
        } else {
            self.values.reset(slot);
        }
        self.flags[slot as usize] = LIVE | STORED;

        let due = stored.int() ^ NEVER;
        if due != self.due(slot) {
            self.set_timer(slot, due);
        }
        self.values.load(slot, stored);
    }

    /// Returns the slots that the caller must now store, and flags them as stored and unchanged.
    fn take_slots_to_store(&mut self, which: EntriesToStore) -> SlotsToStore {
        let stores_all = which == EntriesToStore::All;
        // With many changes, going through the slots in order makes better use of the processor's cache.
        let in_slot_order = stores_all || self.dirty_slots.len() > self.flags.len() / 4;
        let mut slots = if in_slot_order { self.live_slots() } else { std::mem::take(&mut self.dirty_slots) };
        self.dirty_slots.clear();

        let mut new_entries = 0;
        slots.retain(|slot| {
            let flags = &mut self.flags[*slot as usize];
            let is_wanted = stores_all || *flags & DIRTY != 0;
            if is_wanted {
                new_entries += u64::from(*flags & STORED == 0);
                *flags = LIVE | STORED;
            }
            is_wanted
        });
        SlotsToStore { slots, new_entries }
    }
}
