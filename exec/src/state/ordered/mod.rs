//! Ordered state: rows of bytes that are found by key and by range, and that go to disk one by one.
//!
//! An entry of a [`StateTable`](super::StateTable) is read and written whole. So whatever may grow without bound under
//! one key, such as a set of distinct values, keeps only a handle there, an [`OrderedRows`], and its rows here.
//!
//! The caller chooses each row's shard, and a range lies within one shard. A shard is locked only during a call, and
//! has no slots, so it can spill in the middle of a batch.
//!
//! No method returns an error, since they are called from the inner loops of aggregates. After a failure of RocksDB,
//! reads find nothing and the store keeps the error. It returns that before any row is given out and before any
//! checkpoint, so nothing that was computed meanwhile is ever seen.

#[cfg(test)]
mod model_tests;
mod rows;
mod shard;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(crate) use rows::OrderedRows;
use shard::OrderedShard;
pub(crate) use shard::RowValue;

use super::SpillStore;
use super::account::StateAccount;
use super::any_table::{AnyTable, SpillSummary, StateUsage};
use super::journal::{JournalBlock, JournalKind};
use super::runs::RunSummary;
use super::spill::{ShardId, SpillWriter};
use crate::Result;
use crate::data::codec::{Records, ValueReader, put_keyed, split_keyed};
use crate::parallel::lock;

/// The first page of a range has this many rows, since many readers want only a few. Each later one has more.
const FIRST_PAGE_ROWS: usize = 2;
const PAGE_GROWTH: usize = 16;
const MAX_PAGE_ROWS: usize = 8192;
const MAX_PAGE_BYTES: usize = 1 << 20;

/// The keys from `from` up to, but without, `end` in one shard.
#[derive(Clone)]
pub(crate) struct KeyRange {
    pub shard: usize,
    pub from: Vec<u8>,
    pub end: Vec<u8>,
}

impl KeyRange {
    /// The keys that start with `prefix` and then `from` or more. Some byte of the prefix must be less than 255.
    pub(crate) fn with_prefix(shard: usize, prefix: &[u8], from: &[u8]) -> Self {
        let mut end = prefix.to_vec();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        KeyRange { shard, from: [prefix, from].concat(), end }
    }
}

/// A shard behind its lock, with the size that the store's account knows it by.
struct ShardCell {
    shard: Mutex<OrderedShard>,
    bytes: AtomicUsize,
}

/// One operator's ordered state. It is made by [`StateStore::add_ordered_table`](super::StateStore::add_ordered_table).
pub(crate) struct OrderedTable {
    shards: Vec<ShardCell>,
    account: Arc<StateAccount>,
    spill: Arc<SpillStore>,
}

impl OrderedTable {
    pub(super) fn new(id: u32, is_durable: bool, spill: &Arc<SpillStore>, account: &Arc<StateAccount>) -> Self {
        let new_cell = |shard| ShardCell {
            shard: Mutex::new(OrderedShard::new(ShardId { table: id, shard }, is_durable)),
            bytes: AtomicUsize::new(0),
        };
        OrderedTable { shards: (0..=u8::MAX).map(new_cell).collect(), account: account.clone(), spill: spill.clone() }
    }

    /// Locks a shard and runs `work` on it. Afterwards the shard spills, if memory cannot wait for the end of the batch.
    fn try_with_shard<T>(&self, index: usize, work: impl FnOnce(&mut OrderedShard) -> Result<T>) -> Result<T> {
        let cell = &self.shards[index];
        let mut shard = lock(&cell.shard);
        let result = work(&mut shard)?;

        // All threads share the account, so it is not told of every row.
        let recorded = cell.bytes.load(Relaxed);
        let mut bytes = shard.bytes();
        if bytes.abs_diff(recorded) > recorded / 64 {
            if bytes > recorded && self.account.must_evict_at_once(bytes, bytes - recorded) {
                self.account.record_spill();
                let mut writer = SpillWriter::new(&self.spill);
                shard.evict(&mut writer)?;
                writer.finish()?;
                bytes = shard.bytes();
            }
            self.account.record_resize(cell.bytes.swap(bytes, Relaxed), bytes);
        }
        Ok(result)
    }

    /// As [`OrderedTable::try_with_shard`], but leaves an error with the store.
    fn with_shard<T: Default>(&self, index: usize, work: impl FnOnce(&mut OrderedShard) -> Result<T>) -> T {
        self.try_with_shard(index, work).unwrap_or_else(|error| {
            self.account.record_failure(error);
            T::default()
        })
    }

    /// Adds a row whose key the table does not have.
    pub(crate) fn insert(&self, shard: usize, key: &[u8], value: &[u8]) {
        self.with_shard(shard, |shard| {
            shard.set(key, Some(value), false);
            Ok(())
        });
    }

    /// Removes a row that the table has.
    pub(crate) fn remove(&self, shard: usize, key: &[u8]) {
        self.with_shard(shard, |shard| {
            shard.set(key, None, true);
            Ok(())
        });
    }

    /// Replaces the value of `key`, or the lack of one, with what `change` makes of it. Returns the old value.
    pub(crate) fn update(
        &self,
        shard: usize,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Option<RowValue>,
    ) -> Option<RowValue> {
        self.with_shard(shard, |shard| {
            let old = shard.get(key, &self.spill)?;
            let new = change(old.as_deref());
            if new != old {
                shard.set(key, new.as_deref(), old.is_some());
            }
            Ok(old)
        })
    }

    /// Gives `visit` the key and the value of each row in `range`, in order, until it returns false.
    ///
    /// The rows are copied a page at a time, so `visit` may use the table, and may remove the row that it is given.
    pub(crate) fn for_each(&self, mut range: KeyRange, mut visit: impl FnMut(&[u8], &[u8]) -> bool) {
        let mut page_rows = FIRST_PAGE_ROWS;
        loop {
            let mut page = Records::default();
            let mut next_key = None;
            self.with_shard(range.shard, |shard| {
                shard.scan(&range.from, &range.end, &self.spill, |key, value| {
                    if page.len() == page_rows || page.bytes() >= MAX_PAGE_BYTES {
                        next_key = Some(key.to_vec());
                        return false;
                    }
                    page.push(|out| put_keyed(key, |out| out.extend_from_slice(value), out));
                    true
                })
            });

            let wants_more = page.iter().map(split_keyed).all(|(key, value)| visit(key, value));
            match next_key {
                Some(next_key) if wants_more => range.from = next_key,
                _ => return,
            }
            page_rows = MAX_PAGE_ROWS.min(page_rows * PAGE_GROWTH);
        }
    }

    /// Removes the rows in `range`, and gives each to `visit`, in order.
    pub(crate) fn drain(&self, range: KeyRange, mut visit: impl FnMut(&[u8], &[u8])) {
        let shard = range.shard;
        self.for_each(range, |key, value| {
            self.remove(shard, key);
            visit(key, value);
            true
        });
    }

    /// Removes all rows.
    pub(crate) fn clear(&self) {
        for index in 0..self.shards.len() {
            self.with_shard(index, |shard| shard.clear(&self.spill));
        }
    }

    /// The number of rows.
    pub(crate) fn len(&self) -> u64 {
        self.shards.iter().map(|cell| lock(&cell.shard).len).sum()
    }
}

impl AnyTable for OrderedTable {
    fn is_ordered(&self) -> bool {
        true
    }

    /// Rows are not keys, so only their memory is added.
    fn add_usage(&self, usage: &mut StateUsage) {
        usage.bytes += self.shards.iter().map(|cell| cell.bytes.load(Relaxed) as u64).sum::<u64>();
    }

    fn shard_bytes(&self, shard: usize) -> usize {
        self.shards[shard].bytes.load(Relaxed)
    }

    fn spilled(&self, shard: usize) -> Option<SpillSummary> {
        lock(&self.shards[shard].shard).summary()
    }

    fn evict(&self, shard: usize, _: f64, writer: &mut SpillWriter) -> Result<()> {
        self.write_back(shard, writer)
    }

    fn write_back(&self, shard: usize, writer: &mut SpillWriter) -> Result<()> {
        self.try_with_shard(shard, |shard| shard.evict(writer))
    }

    fn take_journal_block(&self, shard: usize, kind: JournalKind) -> Result<Option<JournalBlock>> {
        // This only frees memory, and so cannot make the shard spill between its block and its summary.
        let cell = &self.shards[shard];
        let mut shard = lock(&cell.shard);
        let block = shard.take_journal_block(kind);
        self.account.record_resize(cell.bytes.swap(shard.bytes(), Relaxed), shard.bytes());
        Ok(block)
    }

    fn replay(&self, shard: usize, block: &[u8]) -> Result<()> {
        let mut block = ValueReader::new(block);
        while !block.is_empty() {
            self.try_with_shard(shard, |shard| shard.replay_change(&mut block, &self.spill))?;
        }
        Ok(())
    }

    fn restore_spilled(&self, shard: usize, summary: SpillSummary, _: &[RunSummary]) -> Result<()> {
        lock(&self.shards[shard].shard).restore_spilled(summary);
        Ok(())
    }
}
