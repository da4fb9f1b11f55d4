//! One shard of a state table: its keys, their values and timers, and what has changed since it was last stored.
//!
//! An operator looks up a batch's keys to get their slots, and then reads and writes values and timers by slot. The
//! shard does not see those writes. A slot whose value or timer changes must therefore be marked as changed, which
//! [`Shard::find_for_update`] and a firing timer do; otherwise the change may be lost at the next spill or restart.
//!
//! This file has what operators call. `spilling.rs` and `deferring.rs` move entries to and from RocksDB, and
//! `journaling.rs` to and from journal files.

mod deferring;
mod journaling;
mod spilling;
mod timers;
mod upgrade;

use std::sync::Arc;

use self::deferring::KeySample;
use self::timers::Timers;
use super::account::StateAccount;
use super::any_table::SpillSummary;
use super::index::Interned;
use super::runs::Runs;
use super::spill::{ShardId, SpillStore};
use super::{KeyIndex, NEVER, SlotValues, TableOptions};
use crate::Result;
use crate::data::codec::{ValueReader, put_int};
use crate::data::keys::{KeySlice, Keys};

/// The slot holds a key. A free slot has no flag set.
const LIVE: u8 = 1;
/// The entry has changed since it was last stored.
const DIRTY: u8 = 2;
/// Some version of the entry is stored: in RocksDB if the shard is spilled, and otherwise in the journal.
const STORED: u8 = 4;
/// [`Shard::distinct`] has come across the slot. The flag is set only during that call.
const SEEN: u8 = 8;
/// The entry is in the cache of a spilled shard, and has been found there since the last eviction.
const REUSED: u8 = 16;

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
    timers: Timers,
    /// Every slot that is flagged [`DIRTY`]. It may also list slots that have been freed since, and so repeat some.
    dirty_slots: Vec<u32>,
    /// The keys that have been removed, and whose stored copies are yet to be deleted.
    removed_keys: KeyIndex,
    /// Whether the shard is part of checkpoints.
    pub(super) is_durable: bool,
    /// Whether the shard, while it is spilled, takes rows without reading their keys' entries.
    defers_reads: bool,
    /// Whether the entries in memory are partial results, which are yet to be merged with what is in RocksDB.
    holds_partials: bool,
    /// Whether a shard that defers reads is likely to be read many times, and so is better stored as entries.
    expects_reads: bool,
    partial_keys: KeySample,
    /// Whether the shard's blocks in the journal predate a spill, so that its next block must replace them.
    is_journal_stale: bool,
    /// What the shard has in RocksDB, or `None` if it is resident.
    pub(super) spilled: Option<SpillSummary>,
    pub(super) runs: Runs,
    pub(super) lookups: LookupCounts,
    id: ShardId,
    spill: Arc<SpillStore>,
    account: Arc<StateAccount>,
}

impl<V: SlotValues> Shard<V> {
    pub(super) fn new(
        values: V,
        id: ShardId,
        options: TableOptions,
        spill: Arc<SpillStore>,
        account: Arc<StateAccount>,
    ) -> Self {
        Shard {
            values,
            index: KeyIndex::default(),
            flags: Vec::new(),
            timers: Timers::new(),
            dirty_slots: Vec::new(),
            removed_keys: KeyIndex::default(),
            is_durable: options.is_durable,
            defers_reads: options.defers_reads,
            holds_partials: false,
            expects_reads: false,
            partial_keys: KeySample::default(),
            is_journal_stale: false,
            spilled: None,
            runs: Runs::new(id, spill.clone(), &[]),
            lookups: LookupCounts::default(),
            id,
            spill,
            account,
        }
    }

    /// Makes a resident shard with no entries, and with the same id and kind of values as this one.
    fn empty_like(&self) -> Self {
        let options = TableOptions { is_durable: self.is_durable, defers_reads: self.defers_reads };
        Shard::new(self.values.empty_like(), self.id, options, self.spill.clone(), self.account.clone())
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
    pub(crate) fn find_for_update(&mut self, keys: &[KeySlice], found: &mut FoundSlots) -> Result<()> {
        let first = found.slots.len();
        self.find_or_create(keys, found)?;
        self.mark_changed(&found.slots[first..]);
        Ok(())
    }

    /// Appends the slots of `keys` to `found`, and creates an empty entry for each key that has none. A batch's keys
    /// should come in one call, so that they share their reads of the disk.
    ///
    /// Only the new entries are marked as changed. In a table that defers reads, a key that has an entry on disk may
    /// get an empty one too.
    pub(crate) fn find_or_create(&mut self, keys: &[KeySlice], found: &mut FoundSlots) -> Result<()> {
        if self.can_take_partials() {
            self.holds_partials = true;
        } else {
            self.merge_partials()?;
            self.load_missing(keys)?;
        }
        self.intern_counted(keys, found);
        Ok(())
    }

    /// Does what [`Shard::find_or_create`] does, and gives whole entries even in a table that defers reads. There, it
    /// makes the slots of earlier lookups invalid.
    pub(crate) fn find_whole(&mut self, keys: &[KeySlice], found: &mut FoundSlots) -> Result<()> {
        self.expect_more_reads();
        self.merge_partials()?;
        self.load_missing(keys)?;
        self.intern_counted(keys, found);
        Ok(())
    }

    /// Looks `keys` up without creating any. For each that has an entry, `visit` is given the index of its slice, its index
    /// among that slice's keys, and its slot. The table must not defer reads.
    pub(crate) fn find_existing(&mut self, keys: &[KeySlice], mut visit: impl FnMut(usize, usize, u32)) -> Result<()> {
        self.load_missing(keys)?;
        for (index, keys) in keys.iter().enumerate() {
            self.lookups.total += keys.rows.len() as u64;
            self.index.find_all(keys.keys, keys.rows.clone(), |row, slot| visit(index, row, slot));
        }
        Ok(())
    }

    fn intern_counted(&mut self, keys: &[KeySlice], found: &mut FoundSlots) {
        self.lookups.total += keys.iter().map(|keys| keys.rows.len() as u64).sum::<u64>();
        self.intern(keys, found);
    }

    /// Appends the slots of `keys` to `found`, and creates an empty entry for each key that is not in memory.
    fn intern(&mut self, keys: &[KeySlice], found: &mut FoundSlots) {
        let first_created = found.created.len();
        found.slots.reserve(keys.iter().map(|keys| keys.rows.len()).sum());
        for (index, KeySlice { keys: all, rows }) in keys.iter().enumerate() {
            // Each slice is short, and lies apart from the others.
            if let Some(next) = keys.get(index + 1) {
                next.prefetch();
            }
            self.index.intern_all(all, rows.start as u32..rows.end as u32, &mut found.slots, &mut found.created);
        }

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
        self.values.discard(slot);
        self.free_slot(slot);
    }

    /// Does what [`Shard::remove`] does for each of `slots`, which must all differ.
    pub(crate) fn remove_all(&mut self, slots: &[u32]) {
        for slot in slots {
            self.values.discard(*slot);
            self.retire(*slot);
        }
        self.index.remove_all(slots);
    }

    /// Removes the key and the timer of a slot whose value is empty.
    fn free_slot(&mut self, slot: u32) {
        self.retire(slot);
        self.index.remove(slot);
    }

    /// Clears the flags and the timer of a slot whose key is about to leave the index.
    #[inline]
    fn retire(&mut self, slot: u32) {
        let flags = std::mem::take(&mut self.flags[slot as usize]);
        if flags & STORED != 0 {
            self.removed_keys.intern(self.index.keys(), slot as usize);
            if let Some(spilled) = &mut self.spilled {
                spilled.entries -= 1;
            }
        }
        self.timers.cancel(slot);
    }

    /// Asks the processor to fetch what [`Shard::remove`] reads of the slot's key. That takes two stages, since the key says
    /// where its bucket is.
    #[inline]
    pub(crate) fn prefetch_key(&self, far_slot: Option<&u32>, near_slot: Option<&u32>) {
        if let Some(slot) = far_slot {
            self.index.keys().prefetch(*slot as usize);
        }
        if let Some(slot) = near_slot {
            self.index.prefetch_bucket_of(*slot);
        }
    }

    /// Asks the processor to fetch the slot's timer.
    #[inline]
    pub(crate) fn prefetch_timer(&self, slot: u32) {
        self.timers.prefetch(slot);
    }

    /// When the slot's timer is due, or [`NEVER`] if it has none.
    pub(crate) fn due(&self, slot: u32) -> i64 {
        self.timers.due(slot)
    }

    /// Sets or replaces the timer of a slot, which must have been marked as changed.
    #[inline]
    pub(crate) fn set_timer(&mut self, slot: u32, due: i64) {
        self.timers.set(slot, due, self.flags.len());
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
        let spilled = self.spilled.unwrap_or(SpillSummary::EMPTY);
        let in_partial_runs = spilled.partial_runs.map_or(NEVER, |runs| runs.next_due);
        self.timers.earliest().min(spilled.next_due).min(in_partial_runs)
    }

    /// Returns the slots in memory whose timers are due by `until`. Clears those timers and marks the slots as changed.
    pub(super) fn take_due(&mut self, until: i64) -> Vec<u32> {
        let due_slots = self.timers.take_due(until);
        self.mark_changed(&due_slots);
        due_slots
    }

    /// The memory that the shard has allocated.
    pub(super) fn bytes(&self) -> usize {
        self.index.bytes()
            + self.values.bytes()
            + self.flags.capacity()
            + self.timers.bytes()
            + self.dirty_slots.capacity() * size_of::<u32>()
            + self.removed_keys.bytes()
    }

    /// The number of entries. A spilled shard counts a new entry only once it has been written back, and
    /// counts each partial result.
    pub(super) fn entries(&self) -> u64 {
        match self.spilled {
            Some(spilled) => spilled.records(),
            None => self.index.len() as u64,
        }
    }

    /// The number of entries that are in memory.
    pub(super) fn entries_in_memory(&self) -> usize {
        self.index.len()
    }

    /// The memory that the shard has for each of its slots, free ones included.
    pub(super) fn bytes_per_slot(&self) -> usize {
        (self.bytes() - self.removed_keys.bytes()) / self.flags.len().max(1)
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
    /// A spilled shard with nothing left in RocksDB becomes resident, and a shard with no entry in memory frees its
    /// vectors.
    pub(super) fn tidy(&mut self) -> Result<()> {
        if !self.holds_partials {
            self.unspill_if_empty()?;
        }
        if self.index.len() == 0 && !self.flags.is_empty() {
            self.replace_entries(self.empty_like());
        }
        // Keys that come and go between two checkpoints would make the list grow without bound.
        if self.dirty_slots.len() > self.flags.len() * 2 {
            self.dirty_slots = self.slots_with(DIRTY);
        }
        Ok(())
    }

    /// Frees the entries in memory without storing them, for a table that is about to be dropped.
    pub(super) fn forget_entries(&mut self) {
        self.replace_entries(self.empty_like());
    }

    /// Replaces the entries in memory with those of `other`, but keeps what the shard knows about its stored copies.
    fn replace_entries(&mut self, other: Self) {
        *self = Shard {
            removed_keys: std::mem::take(&mut self.removed_keys),
            expects_reads: self.expects_reads,
            partial_keys: std::mem::take(&mut self.partial_keys),
            is_journal_stale: self.is_journal_stale,
            spilled: self.spilled,
            runs: self.runs.take(),
            lookups: self.lookups,
            ..other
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

    /// Reads what [`Shard::save_entry`] wrote, and makes it the entry of the key at `row` of `keys`. Returns its
    /// slot.
    fn load_entry(&mut self, keys: &Keys, row: usize, stored: &mut ValueReader) -> u32 {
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
        slot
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
                *flags = *flags & !DIRTY | STORED;
            }
            is_wanted
        });
        SlotsToStore { slots, new_entries }
    }
}
