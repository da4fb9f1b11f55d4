//! A state table: one operator's map from keys to values and timers, divided into 256 shards.
//!
//! Each shard has a lock, but work is divided by shard, so only one task wants a given lock at a time. Every change to
//! a shard goes through [`StateTable::with_shard`], which keeps the store's memory account and the shard's next due
//! time current.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::budget::StateAccount;
use super::journal::{JournalBlock, JournalKind};
use super::shard::SpillSummary;
use super::spill::ShardId;
use super::{NEVER, Shard, SlotValues, SpillStore};
use crate::Result;
use crate::data::keys::SHARDS;
use crate::parallel::{self, lock};

/// The most entries that are given to a callback, or read from RocksDB, at a time.
const MAX_PAGE_ENTRIES: usize = 8192;
/// A scan ends a page of a spilled shard early once the page's stored entries take this many bytes.
const MAX_PAGE_BYTES: usize = MAX_PAGE_ENTRIES * 32;
/// How many shards a scan reads in parallel before it hands their results on.
const SHARDS_PER_SCAN_ROUND: usize = 16;
/// A rough size of an entry in memory, which turns bytes into the rows of work that `parallel::map` asks for.
pub(super) const TYPICAL_ENTRY_BYTES: usize = 64;

/// A shard behind its lock, with copies of two of its figures that can be read without the lock.
struct ShardCell<V> {
    shard: Mutex<Shard<V>>,
    bytes: AtomicUsize,
    next_due: AtomicI64,
}

/// Where a scan goes on in one shard.
struct ScanCursor {
    shard: usize,
    /// The first key to read, if the shard is spilled. A resident shard is read all at once.
    from_key: Vec<u8>,
}

/// What one round of a scan got from one shard.
struct ScanOutput<T> {
    results: Vec<T>,
    /// Where to go on, if the shard has more entries.
    next: Option<ScanCursor>,
}

/// One operator's keyed state. It is made by [`StateStore::add_table`](super::StateStore::add_table).
pub(crate) struct StateTable<V> {
    shards: Vec<ShardCell<V>>,
    account: Arc<StateAccount>,
}

impl<V: SlotValues> StateTable<V> {
    pub(super) fn new(
        id: u32,
        prototype: &V,
        is_durable: bool,
        spill: &Arc<SpillStore>,
        account: &Arc<StateAccount>,
    ) -> Self {
        let new_cell = |shard| ShardCell {
            shard: Mutex::new(Shard::new(
                prototype.empty_like(),
                ShardId { table: id, shard },
                spill.clone(),
                is_durable,
            )),
            bytes: AtomicUsize::new(0),
            next_due: AtomicI64::new(NEVER),
        };
        StateTable { shards: (0..=u8::MAX).map(new_cell).collect(), account: account.clone() }
    }

    /// Locks the shard at `index` and runs `work` on it.
    ///
    /// Slots stay valid from one call to the next until the shard is evicted, which can happen when the store is asked
    /// to make room and in [`StateTable::fire_timers`].
    pub(crate) fn with_shard<T>(&self, index: usize, work: impl FnOnce(&mut Shard<V>) -> Result<T>) -> Result<T> {
        let cell = &self.shards[index];
        let mut shard = lock(&cell.shard);
        let result = work(&mut shard)?;
        shard.tidy()?;

        let bytes = shard.bytes();
        self.account.record_resize(cell.bytes.swap(bytes, Relaxed), bytes);
        cell.next_due.store(shard.next_due(), Relaxed);
        Ok(result)
    }

    /// The number of entries. A spilled shard counts a new entry only once it has been written back.
    pub(crate) fn entries(&self) -> u64 {
        self.shards.iter().map(|cell| lock(&cell.shard).entries()).sum()
    }

    /// Estimates the rows of work in visiting a whole shard, for deciding whether to use more than one thread.
    fn estimated_work(&self, index: usize) -> usize {
        let cell = &self.shards[index];
        let in_memory = cell.bytes.load(Relaxed) / TYPICAL_ENTRY_BYTES;
        let on_disk = lock(&cell.shard).spilled.map_or(0, |spilled| spilled.entries as usize);
        in_memory + on_disk
    }

    /// Gives `on_timers` the slot of every entry whose timer is due by `until`, in no order and from many threads.
    ///
    /// Those timers are cleared first. Any timer that `on_timers` sets must be later than `until`.
    pub(crate) fn fire_timers(
        &self,
        until: i64,
        on_timers: impl Fn(&mut Shard<V>, &[u32]) -> Result<()> + Sync + Send,
    ) -> Result<()> {
        // Entries without a timer must not fire, even at the end of time.
        let until = until.min(NEVER - 1);
        let due_shards: Vec<usize> =
            (0..SHARDS).filter(|index| self.shards[*index].next_due.load(Relaxed) <= until).collect();
        let work = due_shards.iter().map(|index| self.estimated_work(*index)).sum();
        parallel::map(due_shards, work, |index| {
            self.with_shard(index, |shard| self.fire_shard(shard, until, &on_timers))
        })?;
        Ok(())
    }

    /// Fires the timers in memory, and then those in RocksDB a page at a time.
    fn fire_shard(
        &self,
        shard: &mut Shard<V>,
        until: i64,
        on_timers: impl Fn(&mut Shard<V>, &[u32]) -> Result<()>,
    ) -> Result<()> {
        loop {
            for slots in shard.take_due(until).chunks(MAX_PAGE_ENTRIES) {
                on_timers(shard, slots)?;
            }
            // More entries may be due than fit in memory, so the cache is emptied between pages if need be.
            if shard.spilled.is_some() && self.account.is_exceeded_with(shard.bytes()) {
                shard.tidy()?;
                shard.evict()?;
            }
            if !shard.load_due(until, MAX_PAGE_ENTRIES)? {
                return Ok(());
            }
        }
    }

    /// Gives `read` the slot of every entry, in no order and from many threads, and gives `emit` what `read` returns.
    ///
    /// The scan goes in rounds of a few shards and calls `emit` after each, so it never holds all the results at once.
    /// A slot is valid only during the call of `read`, because a spilled shard's entries come in a temporary shard.
    pub(crate) fn scan<T: Send>(
        &self,
        read: impl Fn(&Shard<V>, &[u32]) -> Result<T> + Sync + Send,
        mut emit: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let is_used = |index: &usize| self.estimated_work(*index) > 0 || lock(&self.shards[*index].shard).entries() > 0;
        let mut cursors: VecDeque<ScanCursor> =
            (0..SHARDS).filter(is_used).map(|shard| ScanCursor { shard, from_key: Vec::new() }).collect();

        while !cursors.is_empty() {
            let round: Vec<ScanCursor> = cursors.drain(..cursors.len().min(SHARDS_PER_SCAN_ROUND)).collect();
            let work = round.iter().map(|cursor| self.estimated_work(cursor.shard)).sum();

            let mut results = Vec::new();
            for output in parallel::map(round, work, |cursor| self.scan_shard(&cursor, &read))? {
                results.extend(output.results);
                if let Some(cursor) = output.next {
                    cursors.push_front(cursor);
                }
            }
            emit(results)?;
        }
        Ok(())
    }

    /// Reads all of a resident shard, or one page of a spilled one.
    fn scan_shard<T>(
        &self,
        cursor: &ScanCursor,
        read: impl Fn(&Shard<V>, &[u32]) -> Result<T>,
    ) -> Result<ScanOutput<T>> {
        let read_all = |shard: &Shard<V>| -> Result<Vec<T>> {
            shard.live_slots().chunks(MAX_PAGE_ENTRIES).map(|slots| read(shard, slots)).collect()
        };
        self.with_shard(cursor.shard, |shard| {
            if shard.spilled.is_none() {
                return Ok(ScanOutput { results: read_all(shard)?, next: None });
            }
            let page = shard.read_page(&cursor.from_key, MAX_PAGE_ENTRIES, MAX_PAGE_BYTES)?;
            let next = page.next_key.map(|from_key| ScanCursor { shard: cursor.shard, from_key });
            Ok(ScanOutput { results: read_all(&page.entries)?, next })
        })
    }
}

/// The size and the lookup counts of some state tables, for metrics.
#[derive(Default)]
pub(crate) struct StateUsage {
    pub entries: u64,
    /// The bytes that are held in memory.
    pub bytes: u64,
    pub lookups: u64,
    /// The lookups that went to RocksDB.
    pub misses: u64,
}

/// What the store needs of a table, whatever the type of its values.
pub(super) trait AnyTable: Send + Sync {
    /// Adds the table's figures to `usage`.
    fn add_usage(&self, usage: &mut StateUsage);

    /// The bytes that a shard holds in memory.
    fn shard_bytes(&self, shard: usize) -> usize;

    /// What a shard has in RocksDB, or `None` if it is resident.
    fn spilled(&self, shard: usize) -> Option<SpillSummary>;

    /// Spills a resident shard, or empties the cache of a spilled one.
    fn evict(&self, shard: usize) -> Result<()>;

    /// Returns a resident shard's journal block, if it needs one. A spilled shard is written back to RocksDB instead.
    fn checkpoint(&self, shard: usize, kind: JournalKind) -> Result<Option<JournalBlock>>;

    /// Applies a journal block to a shard that is being restored.
    fn replay(&self, shard: usize, block: &[u8]) -> Result<()>;

    /// Tells a shard that is being restored that its entries are in RocksDB.
    fn restore_spilled(&self, shard: usize, summary: SpillSummary) -> Result<()>;
}

impl<V: SlotValues> AnyTable for StateTable<V> {
    fn add_usage(&self, usage: &mut StateUsage) {
        for cell in &self.shards {
            let shard = lock(&cell.shard);
            usage.entries += shard.entries();
            usage.bytes += cell.bytes.load(Relaxed) as u64;
            usage.lookups += shard.lookups.total;
            usage.misses += shard.lookups.misses;
        }
    }

    fn shard_bytes(&self, shard: usize) -> usize {
        self.shards[shard].bytes.load(Relaxed)
    }

    fn spilled(&self, shard: usize) -> Option<SpillSummary> {
        lock(&self.shards[shard].shard).spilled
    }

    fn evict(&self, shard: usize) -> Result<()> {
        self.with_shard(shard, Shard::evict)
    }

    fn checkpoint(&self, shard: usize, kind: JournalKind) -> Result<Option<JournalBlock>> {
        self.with_shard(shard, |shard| {
            if shard.spilled.is_some() {
                shard.write_back()?;
                Ok(None)
            } else {
                Ok(shard.take_journal_block(kind))
            }
        })
    }

    fn replay(&self, shard: usize, block: &[u8]) -> Result<()> {
        self.with_shard(shard, |shard| {
            shard.replay(block);
            Ok(())
        })
    }

    fn restore_spilled(&self, shard: usize, summary: SpillSummary) -> Result<()> {
        self.with_shard(shard, |shard| {
            shard.spilled = Some(summary);
            Ok(())
        })
    }
}
