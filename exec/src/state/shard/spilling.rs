//! Moves a shard's entries to RocksDB and back.
//!
//! The memory of a spilled shard is a write-back cache. An entry that is in memory is the current one, and RocksDB
//! has the current version of every other. The exception is a shard that puts off its reads, which `deferring.rs`
//! describes. A *resident* shard is one that is not spilled. It has nothing in RocksDB, and is checkpointed as blocks
//! of changed entries in the *journal* files.
//!
//! A removed key's entry stays in RocksDB until the next write adds a tombstone. Meanwhile lookups skip the key.
//!
//! An entry's timer is a separate record in RocksDB, which stays there when the timer is moved or the entry is removed.
//! Such a stale record costs only a lookup, since the due time in the entry itself decides whether a timer fires.

use super::{DIRTY, EntriesToStore, LIVE, NEVER, REUSED, STORED, Shard, SlotsToStore};
use crate::Result;
use crate::data::codec::ValueReader;
use crate::data::keys::{KeySlice, Keys};
use crate::state::any_table::SpillSummary;
use crate::state::index::HashedRow;
use crate::state::runs::{PageBuilder, RunSummary, Runs};
use crate::state::spill::SpillWriter;
use crate::state::{KeyIndex, SlotValues};

/// Some entries of a spilled shard that are consecutive in the order of their hashes.
pub(in crate::state) struct ScannedPart<V> {
    /// The entries, in a shard of their own so that a scan does not fill the cache.
    pub entries: Shard<V>,
    /// The hash at which the next part starts, if there is one.
    pub next_hash: Option<u32>,
}

impl<V: SlotValues> Shard<V> {
    /// If the shard is spilled, loads those of the keys that are in RocksDB but not in memory.
    pub(super) fn load_missing(&mut self, all_keys: &[KeySlice]) -> Result<()> {
        if self.spilled.is_none_or(|spilled| spilled.entries == 0) {
            return Ok(());
        }

        let mut missing_keys = Keys::default();
        let mut missing = Vec::new();
        for KeySlice { keys, rows } in all_keys {
            for row in rows.clone() {
                match self.index.find(keys, row) {
                    Some(slot) => self.flags[slot as usize] |= REUSED,
                    None if self.removed_keys.find(keys, row).is_some() => {}
                    None => {
                        missing_keys.set(missing.len(), keys, row);
                        missing.push(HashedRow { hash: keys.hash(row) as u32, row: missing.len() as u32 });
                    }
                }
            }
        }
        let keys = &missing_keys;
        HashedRow::sort(&mut missing);
        missing.dedup_by(|a, b| a.hash == b.hash && keys.equal_at(a.row as usize, keys, b.row as usize));
        self.lookups.misses += missing.len() as u64;

        // The runs are moved out for the moment, since loading an entry borrows the whole shard.
        let mut runs = self.runs.take();
        let outcome = runs.look_up(keys, missing, |row, stored| {
            self.load_entry(keys, row, &mut ValueReader::new(stored));
        });
        self.runs = runs;
        outcome
    }

    /// Loads the entries of up to `limit` timers in RocksDB that are due by `until`, and removes those timer
    /// records. Returns false, having done nothing, if no record there can be due. The caller repeats until then.
    ///
    /// `next_key` starts empty, and keeps the place among timers of the same time. Without it, each call would step
    /// over the tombstones of all those before.
    pub(in crate::state) fn load_due(&mut self, until: i64, limit: usize, next_key: &mut Vec<u8>) -> Result<bool> {
        let Some(spilled) = self.spilled.as_mut().filter(|spilled| spilled.next_due <= until) else {
            return Ok(false);
        };
        let timers = self.spill.take_timers(self.id, (spilled.next_due, next_key), until, limit)?;
        spilled.next_due = timers.next_due;
        *next_key = timers.next_key;
        self.lookups.total += timers.keys.len() as u64;
        self.load_missing(&[timers.keys.all()])?;
        Ok(true)
    }

    /// Reads a spilled shard's entries from `from_hash` on, until there are `max_entries` or they take `max_bytes`.
    pub(in crate::state) fn read_part(
        &mut self,
        from_hash: u32,
        max_entries: usize,
        max_bytes: usize,
    ) -> Result<ScannedPart<V>> {
        self.with_own_writer(Shard::write_back)?;

        let mut entries = self.empty_like();
        let mut keys = Keys::default();
        let mut bytes = 0;
        let mut previous_hash = None;
        let mut next_hash = None;
        self.runs.scan(from_hash, |record| {
            // A part cannot end between two keys that have the same hash.
            let is_full = keys.len() >= max_entries || bytes >= max_bytes;
            if previous_hash.replace(record.hash) != Some(record.hash) && is_full {
                next_hash = Some(record.hash);
                return false;
            }
            keys.push_with(|out| out.extend_from_slice(record.key));
            entries.load_entry(&keys, keys.len() - 1, &mut ValueReader::new(record.entry));
            bytes += record.key.len() + record.entry.len();
            true
        })?;
        Ok(ScannedPart { entries, next_hash })
    }

    /// Runs `write`, and makes what it has written readable.
    pub(in crate::state) fn with_own_writer(
        &mut self,
        write: impl FnOnce(&mut Self, &mut SpillWriter) -> Result<()>,
    ) -> Result<()> {
        let spill = self.spill.clone();
        let mut writer = SpillWriter::new(&spill);
        write(self, &mut writer)?;
        writer.finish()
    }

    /// Stores all that has changed in a spilled shard. Whole entries stay in memory too.
    pub(in crate::state) fn write_back(&mut self, writer: &mut SpillWriter) -> Result<()> {
        if self.holds_partials { self.evict(0.0, writer) } else { self.write_entries(writer) }
    }

    /// Writes the entries that are new or have changed, and the removals. It keeps the entries in memory too.
    ///
    /// This spills a resident shard, unless it is empty.
    fn write_entries(&mut self, writer: &mut SpillWriter) -> Result<()> {
        let was_spilled = self.spilled.is_some();
        let which = if was_spilled { EntriesToStore::Changed } else { EntriesToStore::All };
        let SlotsToStore { mut slots, new_entries } = self.take_slots_to_store(which);
        if slots.is_empty() && !(was_spilled && self.removed_keys.len() > 0) {
            return Ok(());
        }
        let summary = self.mark_spilled();
        summary.entries += if was_spilled { new_entries } else { slots.len() as u64 };
        let entries = summary.entries;

        let records = self.take_records(&slots);
        self.runs.add(records, entries, writer)?;

        // The second sort is stable, so timers of one time stay in key order.
        slots.retain(|slot| self.due(*slot) != NEVER);
        self.index.keys().sort(&mut slots);
        slots.sort_by_key(|slot| self.due(*slot));
        for slot in &slots {
            writer.put_timer(self.id, self.due(*slot), self.key(*slot))?;
        }
        if let Some(first_due) = slots.first().map(|slot| self.due(*slot)) {
            let summary = self.mark_spilled();
            summary.next_due = summary.next_due.min(first_due);
        }
        Ok(())
    }

    /// Encodes the entries at `slots` and a tombstone for each removed key, in the order that a run has.
    fn take_records(&mut self, slots: &[u32]) -> PageBuilder {
        let removed_keys = std::mem::take(&mut self.removed_keys);
        let removed_keys = removed_keys.keys();

        // A tombstone is told from a slot by a number that comes after all slots.
        let first_tombstone = self.flags.len() as u32;
        let key_at = |number: u32| match number.checked_sub(first_tombstone) {
            Some(removed) => (removed_keys, removed as usize),
            None => (self.index.keys(), number as usize),
        };
        let key_of = |record: &HashedRow| {
            let (keys, index) = key_at(record.row);
            keys.get(index)
        };
        let with_hash = |number: u32| {
            let (keys, index) = key_at(number);
            HashedRow { hash: keys.hash(index) as u32, row: number }
        };
        let tombstones = (first_tombstone..).take(removed_keys.len());
        let mut order: Vec<HashedRow> = slots.iter().copied().chain(tombstones).map(with_hash).collect();
        HashedRow::sort(&mut order);
        for same_hash in order.chunk_by_mut(|a, b| a.hash == b.hash).filter(|same_hash| same_hash.len() > 1) {
            same_hash.sort_by_key(key_of);
        }
        // A key that was removed and then made again needs only its entry, which comes first.
        order.dedup_by(|a, b| a.hash == b.hash && key_of(a) == key_of(b));

        let mut records = PageBuilder::default();
        for record in &order {
            records.push(record.hash, key_of(record), |out| {
                if record.row < first_tombstone {
                    self.save_entry(record.row, out);
                }
            });
        }
        records
    }

    /// Tells an empty shard that its entries are in RocksDB, in these `runs`.
    pub(in crate::state) fn restore_spilled(&mut self, summary: SpillSummary, runs: &[RunSummary]) -> Result<()> {
        self.spilled = Some(summary);
        self.runs = Runs::new(self.id, self.spill.clone(), runs);
        if runs.is_empty() && summary.entries > 0 { self.upgrade_entries() } else { Ok(()) }
    }

    /// Makes the shard a spilled one, unless it is already, and returns its summary.
    pub(super) fn mark_spilled(&mut self) -> &mut SpillSummary {
        if self.spilled.is_none() {
            // These keys were to be removed from the journal, whose blocks no longer count for this shard.
            self.removed_keys = KeyIndex::default();
        }
        self.spilled.get_or_insert(SpillSummary::EMPTY)
    }

    /// Moves the shard's entries to RocksDB and frees their memory. No slot is valid afterwards.
    ///
    /// Entries that have been used again since the last eviction stay in memory, up to `kept_share` of all.
    pub(in crate::state) fn evict(&mut self, kept_share: f64, writer: &mut SpillWriter) -> Result<()> {
        if self.defers_reads {
            return self.evict_without_reading(writer);
        }

        let mut kept_slots = if self.spilled.is_some() { self.slots_with(REUSED) } else { Vec::new() };
        kept_slots.truncate((self.index.len() as f64 * kept_share) as usize);
        let max_kept_bytes = (self.bytes() as f64 * kept_share) as usize;
        let mut kept = self.empty_like();
        let mut stored = Vec::new();
        for slot in kept_slots {
            if kept.bytes() >= max_kept_bytes {
                break;
            }
            stored.clear();
            self.save_entry(slot, &mut stored);
            let kept_slot = kept.load_entry(self.index.keys(), slot as usize, &mut ValueReader::new(&stored));

            // A change moves with the entry, so a key that is always in use is written only by checkpoints.
            let flags = self.flags[slot as usize];
            kept.flags[kept_slot as usize] = flags & (LIVE | STORED);
            if flags & DIRTY != 0 {
                kept.mark_dirty(kept_slot);
                self.flags[slot as usize] &= !DIRTY;
            }
        }

        self.write_entries(writer)?;
        self.replace_entries(kept);
        Ok(())
    }

    /// Moves all the entries to RocksDB, where they can be looked up. The shard must not hold partial results.
    pub(in crate::state) fn evict_as_entries(&mut self, writer: &mut SpillWriter) -> Result<()> {
        self.write_entries(writer)?;
        self.replace_entries(self.empty_like());
        Ok(())
    }

    /// Makes a spilled shard resident again if it has nothing left in RocksDB but stale timers.
    pub(super) fn unspill_if_empty(&mut self) -> Result<()> {
        if let Some(SpillSummary { entries: 0, partial_runs: None, next_due }) = self.spilled {
            if next_due != NEVER {
                self.spill.clear_timers(self.id)?;
            }
            self.runs.clear()?;
            self.removed_keys = KeyIndex::default();
            self.spilled = None;
            self.is_journal_stale = true;
        }
        Ok(())
    }
}
