//! Reads and deletes pages, and shares out the memory for the filters of their runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rocksdb::properties::ESTIMATE_TABLE_READERS_MEM;
use rocksdb::{DBRawIterator, FlushOptions, ReadOptions, WriteBatch};

use super::{Family, SpillStore, options};
use crate::{Error, Result};

/// RocksDB holds on to the pages that it finds until a lookup ends, so a lookup has only so many.
const MAX_LOOKUP_PAGES: usize = 32;
/// RocksDB is told to write out its tombstones once the pages that they delete have this many bytes.
const MAX_DELETED_BYTES: u64 = 128 << 20;

/// Identifies one page of one run. A table's runs have distinct ids, whichever shard they belong to.
#[derive(Clone, Copy)]
pub(in crate::state) struct PageAddress {
    pub table: u32,
    pub run: u64,
    pub page: u32,
}

impl PageAddress {
    pub(super) fn key(self) -> [u8; 16] {
        (u128::from(self.table) << 96 | u128::from(self.run) << 32 | u128::from(self.page)).to_be_bytes()
    }
}

fn missing_page() -> Error {
    Error::Internal("a page of state is missing from RocksDB".into())
}

/// Reads consecutive pages of one run.
pub(in crate::state) struct PageReader<'a> {
    iterator: DBRawIterator<'a>,
    next: PageAddress,
    end_page: u32,
}

impl PageReader<'_> {
    pub(in crate::state) fn has_next(&self) -> bool {
        self.next.page < self.end_page
    }

    /// Replaces the contents of `page` with the next page.
    pub(in crate::state) fn read_next(&mut self, page: &mut Vec<u8>) -> Result<()> {
        self.iterator.status()?;
        let (_, stored) = self.iterator.item().filter(|(key, _)| *key == self.next.key()).ok_or_else(missing_page)?;
        stored.clone_into(page);
        self.next.page += 1;
        if self.has_next() {
            self.iterator.next();
        }
        Ok(())
    }
}

/// The memory of one filter. It is given back when this is dropped.
pub(in crate::state) struct FilterMemory {
    used_by_all: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for FilterMemory {
    fn drop(&mut self) {
        self.used_by_all.fetch_sub(self.bytes, Relaxed);
    }
}

/// Pages are not cached by RocksDB. The entries that are in use are cached by their shards.
fn uncached() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    options
}

impl SpillStore {
    /// Gives `on_page` each page with its index among the `addresses`, which are sorted.
    pub(in crate::state) fn get_pages(
        &self,
        addresses: impl Iterator<Item = PageAddress>,
        mut on_page: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let keys: Vec<[u8; 16]> = addresses.map(PageAddress::key).collect();
        let (db, family) = (self.db()?, self.family(Family::Pages)?);
        let options = uncached();
        for (part, keys) in keys.chunks(MAX_LOOKUP_PAGES).enumerate() {
            for (index, page) in db.batched_multi_get_cf_opt(family, keys, true, &options).into_iter().enumerate() {
                on_page(part * MAX_LOOKUP_PAGES + index, &page?.ok_or_else(missing_page)?);
            }
        }
        Ok(())
    }

    /// Begins to read the pages of one run, from `first` up to the one numbered `end_page`.
    pub(in crate::state) fn read_pages(&self, first: PageAddress, end_page: u32) -> Result<PageReader<'_>> {
        let mut iterator = self.db()?.raw_iterator_cf_opt(self.family(Family::Pages)?, uncached());
        iterator.seek(first.key());
        Ok(PageReader { iterator, next: first, end_page })
    }

    /// Deletes pages that together have about this many `bytes`.
    pub(in crate::state) fn delete_pages(
        &self,
        addresses: impl Iterator<Item = PageAddress>,
        bytes: u64,
    ) -> Result<()> {
        let mut deletes = WriteBatch::default();
        for address in addresses {
            deletes.delete_cf(self.family(Family::Pages)?, address.key());
        }
        self.write_batch(deletes)?;

        // A tombstone frees nothing while it is in the write buffer, and is tiny however large its page is.
        if self.deleted_bytes.fetch_add(bytes, Relaxed) + bytes >= MAX_DELETED_BYTES {
            self.deleted_bytes.store(0, Relaxed);
            let mut options = FlushOptions::default();
            options.set_wait(false);
            self.db()?.flush_cf_opt(self.family(Family::Pages)?, &options)?;
        }
        Ok(())
    }

    /// Sets memory aside for a filter of this size, if there is room.
    ///
    /// A filter spares as many reads whatever its size, so the last quarter of the room is kept for small ones.
    pub(in crate::state) fn memory_for_filter(&self, bytes: usize) -> Option<FilterMemory> {
        let room = options::filter_bytes(self.memory);
        let limit = if bytes <= room / 2048 { room } else { room / 4 * 3 };
        let add = |used: usize| Some(used + bytes).filter(|used| *used <= limit);
        self.filter_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(FilterMemory { used_by_all: self.filter_bytes.clone(), bytes })
    }

    /// Shrinks the block cache by the memory that the filters of runs and the indexes of page files have taken, or lets
    /// it grow again.
    pub(in crate::state) fn fit_cache(&self) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        let index_bytes = self.db()?.property_int_value_cf(self.family(Family::Pages)?, ESTIMATE_TABLE_READERS_MEM)?;
        let taken = self.filter_bytes.load(Relaxed) + index_bytes.unwrap_or_default() as usize;
        self.block_cache.clone().set_capacity(options::cache_bytes(self.memory, taken));
        Ok(())
    }
}
