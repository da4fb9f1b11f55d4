//! One shard of a table: its keys, their values and timers, and what has changed since it was last stored.

use std::sync::Arc;

use super::spill::{Place, Spill, Writes};
use super::{KeyIndex, Values};
use crate::Result;
use crate::data::codec::{Reader, put_bytes, put_int};
use crate::data::keys::{KeyRun, Keys};

/// The due time of an entry without a timer.
pub const NEVER: i64 = i64::MAX;

const LIVE: u8 = 1;
/// Changed since it was stored.
const DIRTY: u8 = 2;
/// A copy is in the journal, or in RocksDB if the shard is cold.
const STORED: u8 = 4;
const SEEN: u8 = 8;

/// What a cold shard has in RocksDB.
#[derive(Clone, Copy)]
pub struct Cold {
    pub entries: u64,
    /// No timer there is due earlier.
    pub next_due: i64,
}

/// The slots of some rows.
#[derive(Default)]
pub struct Found {
    pub slots: Vec<u32>,
    /// The places in `slots` at which a key was created.
    pub created: Vec<u32>,
}

pub struct Shard<V> {
    pub values: V,
    index: KeyIndex,
    flags: Vec<u8>,
    /// Empty until a timer is set.
    dues: Vec<i64>,
    /// No timer in memory is due earlier.
    next_due: i64,
    dirty: Vec<u32>,
    /// Stored keys that are gone.
    removed: Keys,
    /// Whether checkpoints hold it.
    durable: bool,
    /// Whether the journal's blocks for it are out of date as a whole.
    outdated: bool,
    pub(super) cold: Option<Cold>,
    /// How many keys have been looked up, and how many of them on disk.
    pub(super) lookups: (u64, u64),
    place: Place,
    spill: Arc<Spill>,
}

impl<V: Values> Shard<V> {
    pub(super) fn new(values: V, place: Place, spill: Arc<Spill>, durable: bool) -> Self {
        let (index, removed) = (KeyIndex::default(), Keys::default());
        let (flags, dues, dirty) = (Vec::new(), Vec::new(), Vec::new());
        Shard {
            values,
            index,
            flags,
            dues,
            next_due: NEVER,
            dirty,
            removed,
            durable,
            outdated: false,
            cold: None,
            lookups: (0, 0),
            place,
            spill,
        }
    }

    pub(super) fn empty_like(&self) -> Self {
        Shard::new(self.values.fresh(), self.place, self.spill.clone(), self.durable)
    }

    pub fn key(&self, slot: u32) -> &[u8] {
        self.index.keys().get(slot as usize)
    }

    /// Appends the slot's key to `out`.
    #[inline]
    pub fn write_key(&self, slot: u32, out: &mut Vec<u8>) {
        self.index.keys().write(slot as usize, out);
    }

    /// Appends the slots of `keys` to `found`, creating those that are new. All count as changed.
    pub fn find(&mut self, keys: KeyRun, found: &mut Found) -> Result<()> {
        let first = found.slots.len();
        self.find_or_create(keys, found)?;
        self.mark_changed(&found.slots[first..]);
        Ok(())
    }

    pub fn mark_changed(&mut self, slots: &[u32]) {
        if self.tracks_changes() {
            slots.iter().for_each(|slot| self.mark_dirty(*slot));
        }
    }

    /// The same, but only new keys count as changed.
    pub fn find_or_create(&mut self, keys: KeyRun, found: &mut Found) -> Result<()> {
        self.fetch(keys.clone())?;
        let first_created = found.created.len();
        self.index.intern_all(keys.keys, keys.places.map(|place| place as u32), &mut found.slots, &mut found.created);
        if found.created.len() > first_created {
            self.make_room();
            for slot in found.created[first_created..].iter().map(|place| found.slots[*place as usize]) {
                self.flags[slot as usize] = LIVE;
                if self.tracks_changes() {
                    self.mark_dirty(slot);
                }
            }
        }
        Ok(())
    }

    /// Each of `found`'s slots once, and how many of them, the first, were there before.
    pub fn distinct(&mut self, found: &Found) -> (Vec<u32>, usize) {
        let created = found.created.iter().map(|place| found.slots[*place as usize]);
        created.clone().for_each(|slot| self.flags[slot as usize] |= SEEN);
        // Without a branch, since it could not be predicted.
        let (mut slots, mut existing) = (vec![0; found.slots.len()], 0);
        for slot in &found.slots {
            let flags = &mut self.flags[*slot as usize];
            slots[existing] = *slot;
            existing += usize::from(*flags & SEEN == 0);
            *flags |= SEEN;
        }
        slots.truncate(existing);
        slots.extend(created);
        slots.iter().for_each(|slot| self.flags[*slot as usize] &= !SEEN);
        (slots, existing)
    }

    pub fn remove(&mut self, slot: u32) {
        if std::mem::take(&mut self.flags[slot as usize]) & STORED != 0 {
            self.removed.set(self.removed.len(), self.index.keys(), slot as usize);
        }
        self.dues.get_mut(slot as usize).into_iter().for_each(|due| *due = NEVER);
        self.values.reset(slot);
        self.index.remove(slot);
    }

    pub fn due(&self, slot: u32) -> i64 {
        self.dues.get(slot as usize).copied().unwrap_or(NEVER)
    }

    /// The slot has come from [`Shard::find`] or from a timer.
    #[inline]
    pub fn set_due(&mut self, slot: u32, due: i64) {
        if self.dues.len() <= slot as usize {
            crate::data::growth::reserve(&mut self.dues, self.flags.len());
            self.dues.resize(self.flags.len(), NEVER);
        }
        self.dues[slot as usize] = due;
        self.next_due = self.next_due.min(due);
    }

    /// Keeps a key for `ttl` past the largest of its times. True if `time` is so late that the key starts afresh.
    #[inline]
    pub fn renew(&mut self, slot: u32, time: i64, ttl: i64) -> bool {
        let (due, renewed) = (self.due(slot), time + ttl + 1);
        self.set_due(slot, if due == NEVER { renewed } else { due.max(renewed) });
        time >= due
    }

    pub(super) fn next_due(&self) -> i64 {
        self.cold.map_or(self.next_due, |cold| cold.next_due.min(self.next_due))
    }

    pub(super) fn bytes(&self) -> usize {
        self.index.bytes()
            + self.values.bytes()
            + self.flags.capacity()
            + self.dues.capacity() * 8
            + self.dirty.capacity() * 4
            + self.removed.bytes()
    }

    /// Cached entries of a cold shard that were never stored are not counted.
    pub(super) fn entries(&self) -> u64 {
        self.cold.map_or(self.index.len() as u64, |cold| cold.entries)
    }

    pub(super) fn live_slots(&self) -> Vec<u32> {
        (0..self.flags.len() as u32).filter(|slot| self.flags[*slot as usize] & LIVE != 0).collect()
    }

    /// The slots in memory that are due by `until`. Their timers are cleared.
    pub(super) fn take_due(&mut self, until: i64) -> Vec<u32> {
        let mut due = Vec::new();
        if self.next_due <= until {
            self.next_due = NEVER;
            for (slot, time) in self.dues.iter_mut().enumerate() {
                if *time <= until {
                    due.push(slot as u32);
                    *time = NEVER;
                }
                self.next_due = self.next_due.min(*time);
            }
        }
        if self.tracks_changes() {
            due.iter().for_each(|slot| self.mark_dirty(*slot));
        }
        due
    }

    /// Brings some of the entries that are due by `until` into memory. False if there were no more.
    pub(super) fn fetch_due(&mut self, until: i64, limit: usize) -> Result<bool> {
        let Some(cold) = self.cold.as_mut().filter(|cold| cold.next_due <= until) else { return Ok(false) };
        let (keys, next_due) = self.spill.take_timers(self.place, cold.next_due, until, limit)?;
        cold.next_due = next_due;
        self.fetch(keys.all())?;
        Ok(true)
    }

    fn tracks_changes(&self) -> bool {
        self.durable || self.cold.is_some()
    }

    #[inline]
    fn mark_dirty(&mut self, slot: u32) {
        let flags = &mut self.flags[slot as usize];
        if *flags & DIRTY == 0 {
            *flags |= DIRTY;
            self.dirty.push(slot);
        }
    }

    fn make_room(&mut self) {
        self.flags.resize(self.index.keys().len(), 0);
        self.values.grow(self.flags.len());
    }

    fn fetch(&mut self, KeyRun { keys, places }: KeyRun) -> Result<()> {
        self.lookups.0 += places.len() as u64;
        if self.cold.is_none() {
            return Ok(());
        }
        self.forget_removed()?;
        let mut missing: Vec<usize> = places.filter(|row| self.index.find(keys, *row).is_none()).collect();
        missing.sort_unstable_by_key(|row| keys.get(*row));
        missing.dedup_by_key(|row| keys.get(*row));
        self.lookups.1 += missing.len() as u64;
        let spill = self.spill.clone();
        spill.get(self.place, missing.iter().map(|row| keys.get(*row)), |place, stored| {
            self.insert_stored(keys, missing[place], &mut Reader(stored))
        })
    }

    pub(super) fn insert_stored(&mut self, keys: &Keys, row: usize, stored: &mut Reader) {
        let (slot, is_new) = self.index.intern(keys, row);
        if is_new {
            self.make_room()
        } else {
            self.values.reset(slot)
        }
        self.flags[slot as usize] = LIVE | STORED;
        let due = stored.int() ^ NEVER;
        if due != self.due(slot) {
            self.set_due(slot, due);
        }
        self.values.load(slot, stored);
    }

    fn save_entry(&self, slot: u32, out: &mut Vec<u8>) {
        // No timer, the usual case, takes one byte.
        put_int(self.due(slot) ^ NEVER, out);
        self.values.save(slot, out);
    }

    /// The slots to store, which from now on count as stored, and how many of them had never been.
    fn take_dirty(&mut self, all: bool) -> (Vec<u32>, u64) {
        // With many changes, going through the slots in order is kinder to the cache.
        let in_order = all || self.dirty.len() > self.flags.len() / 4;
        let mut slots = if in_order { self.live_slots() } else { std::mem::take(&mut self.dirty) };
        let mut new = 0;
        self.dirty.clear();
        slots.retain(|slot| {
            let flags = &mut self.flags[*slot as usize];
            let wanted = all || *flags & DIRTY != 0;
            if wanted {
                new += u64::from(*flags & STORED == 0);
                *flags = LIVE | STORED;
            }
            wanted
        });
        (slots, new)
    }

    /// Gives memory back once it is empty, and lets a cold shard with nothing left on disk turn warm.
    pub(super) fn tidy(&mut self) -> Result<()> {
        self.forget_removed()?;
        if let Some(Cold { entries: 0, .. }) = self.cold {
            self.spill.drop_timers(self.place)?;
            (self.cold, self.outdated) = (None, true);
        }
        if self.index.len() == 0 && !self.flags.is_empty() {
            self.clear();
        }
        // Slots that came and went leave their marks behind.
        if self.dirty.len() > self.flags.len() * 2 {
            self.dirty = (0..self.flags.len() as u32).filter(|slot| self.flags[*slot as usize] & DIRTY != 0).collect();
        }
        Ok(())
    }

    fn clear(&mut self) {
        let removed = std::mem::take(&mut self.removed);
        *self = Shard { removed, outdated: self.outdated, cold: self.cold, lookups: self.lookups, ..self.empty_like() };
    }

    fn forget_removed(&mut self) -> Result<()> {
        let Some(cold) = self.cold.as_mut().filter(|_| !self.removed.is_empty()) else { return Ok(()) };
        let (removed, mut writes) = (std::mem::take(&mut self.removed), Writes::new(self.place));
        removed.iter().for_each(|key| writes.delete(key));
        cold.entries -= removed.len() as u64;
        self.spill.write(writes)
    }

    /// Writes what RocksDB lacks, which makes the shard cold.
    pub(super) fn write_back(&mut self) -> Result<()> {
        const PIECE: usize = 4096;
        let (mut slots, new) = self.take_dirty(self.cold.is_none());
        let cold = match self.cold {
            Some(cold) => Cold { entries: cold.entries + new, ..cold },
            None if slots.is_empty() => return Ok(()),
            None => {
                self.removed = Keys::default();
                Cold { entries: slots.len() as u64, next_due: NEVER }
            }
        };
        self.cold =
            Some(Cold { next_due: slots.iter().map(|slot| self.due(*slot)).fold(cold.next_due, i64::min), ..cold });
        // RocksDB takes keys fastest in order.
        slots.sort_unstable_by_key(|slot| self.key(*slot));
        for piece in slots.chunks(PIECE) {
            let mut writes = Writes::new(self.place);
            piece.iter().for_each(|slot| writes.put(self.key(*slot), |value| self.save_entry(*slot, value)));
            piece
                .iter()
                .filter(|slot| self.due(**slot) != NEVER)
                .for_each(|slot| writes.put_timer(self.due(*slot), self.key(*slot)));
            self.spill.write(writes)?;
        }
        Ok(())
    }

    pub(super) fn evict(&mut self) -> Result<()> {
        self.write_back()?;
        self.clear();
        Ok(())
    }

    /// A warm shard's changes for the journal, or all its entries, and whether they replace its earlier blocks.
    pub(super) fn journal_block(&mut self, whole: bool) -> Option<(Vec<u8>, bool)> {
        let outdated = std::mem::take(&mut self.outdated);
        let (slots, _) = self.take_dirty(whole || outdated);
        let removed = Some(std::mem::take(&mut self.removed)).filter(|_| !(whole || outdated)).unwrap_or_default();
        if slots.is_empty() && removed.is_empty() && (whole || !outdated) {
            return None;
        }
        let mut block = Vec::with_capacity(slots.len() * 32);
        put_int(removed.len() as i64, &mut block);
        removed.iter().for_each(|key| put_bytes(key, &mut block));
        for slot in slots {
            put_int(self.key(slot).len() as i64, &mut block);
            self.write_key(slot, &mut block);
            self.save_entry(slot, &mut block);
        }
        Some((block, outdated))
    }

    pub(super) fn replay(&mut self, block: &[u8]) {
        let mut block = Reader(block);
        let removed = Keys::from_bytes((0..block.size()).map(|_| block.bytes()));
        for row in 0..removed.len() {
            self.index.find(&removed, row).into_iter().for_each(|slot| self.remove(slot));
        }
        self.removed = Keys::default();
        let mut keys = Keys::default();
        while !block.0.is_empty() {
            keys.push_with(|key| key.extend_from_slice(block.bytes()));
            self.insert_stored(&keys, keys.len() - 1, &mut block);
        }
    }
}
