//! Moves a shard's entries to RocksDB and back.
//!
//! The memory of a spilled shard is a write-back cache. An entry that is in memory is the current one, and RocksDB
//! has the current version of every other. A *resident* shard is one that is not spilled. It has nothing in RocksDB,
//! and is checkpointed as blocks of changed entries in the *journal* files.
//!
//! Removed keys must be deleted from RocksDB before any entry is read from it or written to it, or else they would come
//! back or take a newer entry with them. `load_missing` sees to that itself. `read_page`, `write_back` and `evict` rely
//! on [`Shard::tidy`], which the state table calls after each use of a shard.
//!
//! An entry's timer is a separate record in RocksDB, which stays there when the timer is moved or the entry is removed.
//! Such a stale record costs only a lookup, since the due time in the entry itself decides whether a timer fires.

use super::{EntriesToStore, NEVER, Shard, SlotsToStore};
use crate::Result;
use crate::data::codec::ValueReader;
use crate::data::keys::{KeySlice, Keys};
use crate::state::SlotValues;
use crate::state::spill::ShardWrites;

/// The most entries in one write to RocksDB.
const MAX_WRITE_ENTRIES: usize = 4096;

/// What a spilled shard has in RocksDB.
#[derive(Clone, Copy)]
pub(in crate::state) struct SpillSummary {
    /// The exact number of entries there.
    pub entries: u64,
    /// No timer there is due before this time.
    pub next_due: i64,
}

/// Some entries of a spilled shard that are consecutive in key order.
pub(in crate::state) struct SpilledPage<V> {
    /// The entries, in a shard of their own so that a scan does not fill the cache.
    pub entries: Shard<V>,
    /// The key at which the next page starts, if there is one.
    pub next_key: Option<Vec<u8>>,
}

impl<V: SlotValues> Shard<V> {
    /// Counts a lookup of `keys`. If the shard is spilled, loads those that are in RocksDB but not in memory.
    pub(super) fn load_missing(&mut self, KeySlice { keys, rows }: KeySlice) -> Result<()> {
        self.lookups.total += rows.len() as u64;
        if self.spilled.is_none() {
            return Ok(());
        }
        self.delete_removed_from_spill()?;

        let mut missing_rows: Vec<usize> = rows.filter(|row| self.index.find(keys, *row).is_none()).collect();
        missing_rows.sort_unstable_by_key(|row| keys.get(*row));
        missing_rows.dedup_by_key(|row| keys.get(*row));
        self.lookups.misses += missing_rows.len() as u64;

        let spill = self.spill.clone();
        spill.get(self.id, missing_rows.iter().map(|row| keys.get(*row)), |index, stored| {
            self.load_entry(keys, missing_rows[index], &mut ValueReader::new(stored))
        })
    }

    /// Loads the entries of up to `limit` timers in RocksDB that are due by `until`, and removes those timer
    /// records. Returns false, having done nothing, if no record there can be due. The caller repeats until then.
    pub(in crate::state) fn load_due(&mut self, until: i64, limit: usize) -> Result<bool> {
        let Some(spilled) = self.spilled.as_mut().filter(|spilled| spilled.next_due <= until) else {
            return Ok(false);
        };
        let timers = self.spill.take_timers(self.id, spilled.next_due, until, limit)?;
        spilled.next_due = timers.next_due;
        self.load_missing(timers.keys.all())?;
        Ok(true)
    }

    /// Reads a spilled shard's entries from `from_key` on, until there are `max_entries` or they take `max_bytes`.
    pub(in crate::state) fn read_page(
        &mut self,
        from_key: &[u8],
        max_entries: usize,
        max_bytes: usize,
    ) -> Result<SpilledPage<V>> {
        self.write_back()?;

        let mut entries = self.empty_like();
        let mut keys = Keys::default();
        let mut bytes = 0;
        let next_key = self.spill.scan(self.id, from_key, |key, stored| {
            keys.push_with(|out| out.extend_from_slice(key));
            entries.load_entry(&keys, keys.len() - 1, &mut ValueReader::new(stored));
            bytes += stored.len();
            keys.len() < max_entries && bytes < max_bytes
        })?;
        Ok(SpilledPage { entries, next_key })
    }

    /// Writes the entries that are new or have changed, and keeps them in memory too. It deletes no removed key.
    ///
    /// This spills a resident shard, unless it is empty.
    pub(in crate::state) fn write_back(&mut self) -> Result<()> {
        let which = if self.spilled.is_some() { EntriesToStore::Changed } else { EntriesToStore::All };
        let SlotsToStore { mut slots, new_entries } = self.take_slots_to_store(which);

        let mut summary = match self.spilled {
            Some(summary) => SpillSummary { entries: summary.entries + new_entries, ..summary },
            None if slots.is_empty() => return Ok(()),
            None => {
                // These keys were to be removed from the journal, whose blocks no longer count for this shard.
                self.removed_keys = Keys::default();
                SpillSummary { entries: slots.len() as u64, next_due: NEVER }
            }
        };
        for slot in &slots {
            summary.next_due = summary.next_due.min(self.due(*slot));
        }
        self.spilled = Some(summary);

        // RocksDB inserts keys fastest when they come in order, so the entries also go before the timers.
        slots.sort_unstable_by_key(|slot| self.key(*slot));
        for slots in slots.chunks(MAX_WRITE_ENTRIES) {
            let mut writes = ShardWrites::new(self.id);
            for slot in slots {
                writes.put_entry(self.key(*slot), |stored| self.save_entry(*slot, stored));
            }
            for slot in slots {
                let due = self.due(*slot);
                if due != NEVER {
                    writes.put_timer(due, self.key(*slot));
                }
            }
            self.spill.write(writes)?;
        }
        Ok(())
    }

    /// Writes the shard back to RocksDB and frees its memory. No slot (an entry's index in memory) is valid afterwards.
    pub(in crate::state) fn evict(&mut self) -> Result<()> {
        self.write_back()?;
        self.release_memory();
        Ok(())
    }

    /// Deletes a spilled shard's removed keys from RocksDB. A resident shard keeps them for its next journal block.
    pub(super) fn delete_removed_from_spill(&mut self) -> Result<()> {
        let Some(spilled) = &mut self.spilled else { return Ok(()) };
        if self.removed_keys.is_empty() {
            return Ok(());
        }

        let removed_keys = std::mem::take(&mut self.removed_keys);
        let mut writes = ShardWrites::new(self.id);
        for key in removed_keys.iter() {
            writes.delete_entry(key);
        }
        spilled.entries -= removed_keys.len() as u64;
        self.spill.write(writes)
    }

    /// Makes a spilled shard resident again if it has no entry left in RocksDB.
    pub(super) fn unspill_if_empty(&mut self) -> Result<()> {
        if let Some(SpillSummary { entries: 0, .. }) = self.spilled {
            self.spill.drop_timers(self.id)?;
            self.spilled = None;
            self.is_journal_stale = true;
        }
        Ok(())
    }
}
