//! The entries that a spilled shard has on disk, as a few immutable *runs* that are merged as they pile up.
//!
//! RocksDB takes several microseconds to find, write or compact a record, however small that is. So a record of
//! RocksDB here is a whole *page* of entries. Each write makes a new run, which never overlaps an older one in
//! RocksDB's order of keys. So RocksDB compacts pages only to drop those that have been deleted.
//!
//! A run's pages divide the range of hashes evenly, so a key's page is known without an index. A lookup goes through
//! the runs from the newest, asks each run's filter, and reads every page that it needs once for the whole batch.

mod filter;
mod merge;
#[cfg(test)]
mod model_tests;
mod page;

use std::sync::Arc;

use filter::Filter;
use merge::{RunCursor, merge};
pub(super) use page::PageBuilder;
use page::{Page, Record};
use serde::{Deserialize, Serialize};

use super::SpillStore;
use super::index::HashedRow;
use super::spill::{FilterMemory, PageAddress, ShardId, SpillWriter};
use crate::Result;
use crate::data::keys::Keys;

/// The size of an average page. Much of a read's cost does not depend on the size, up to about this.
const PAGE_BYTES: u64 = 4 << 10;
/// The size of an average page in a shard whose batches need most of its pages anyway. Fewer reads then cost less.
const LARGE_PAGE_BYTES: u64 = 32 << 10;
/// A shard gets large pages if a batch looks up this many keys for each.
const LOOKUPS_PER_LARGE_PAGE: u64 = 4;
/// A run is merged with the newer ones once they are together this many times as large, or up to half as much more.
const MERGE_RATIO: f64 = 3.0;
/// All runs are merged once they have this many records for each entry, or up to half as many more.
const MAX_RECORDS_PER_ENTRY: f64 = 1.75;
/// How many lookups ahead a filter's block is prefetched.
const PREFETCH_DISTANCE: usize = 8;

/// What a checkpoint's manifest records of a run. The names are the stored format's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunSummary {
    pub(super) id: u64,
    /// The number of pages. The filter is stored as one more.
    pages: u32,
    /// The number of records, and about how many bytes they take.
    records: u64,
    pub(super) bytes: u64,
}

impl RunSummary {
    #[inline]
    fn page_of(&self, hash: u32) -> u32 {
        ((u64::from(hash) * u64::from(self.pages)) >> 32) as u32
    }
}

struct Run {
    summary: RunSummary,
    /// The filter is in memory only if there has been room for it.
    filter: Option<(Filter, FilterMemory)>,
}

/// One shard's runs, oldest first.
pub(super) struct Runs {
    runs: Vec<Run>,
    /// About how many keys each of the latest batches has looked up.
    lookups_per_batch: u64,
    shard: ShardId,
    spill: Arc<SpillStore>,
}

impl Runs {
    pub(super) fn new(shard: ShardId, spill: Arc<SpillStore>, summaries: &[RunSummary]) -> Self {
        Runs {
            runs: summaries.iter().map(|summary| Run { summary: *summary, filter: None }).collect(),
            lookups_per_batch: 0,
            shard,
            spill,
        }
    }

    pub(super) fn summaries(&self) -> Vec<RunSummary> {
        self.runs.iter().map(|run| run.summary).collect()
    }

    /// The size of an average record.
    pub(super) fn bytes_per_record(&self) -> usize {
        let sum = |figure: fn(&RunSummary) -> u64| self.runs.iter().map(|run| figure(&run.summary)).sum::<u64>();
        (sum(|run| run.bytes) / sum(|run| run.records).max(1)) as usize
    }

    /// Returns the runs, and leaves none here.
    pub(super) fn take(&mut self) -> Runs {
        Runs { runs: std::mem::take(&mut self.runs), spill: self.spill.clone(), ..*self }
    }

    fn address(&self, run: &RunSummary, page: u32) -> PageAddress {
        PageAddress { table: self.shard.table, run: run.id, page }
    }

    /// Gives `on_entry` the row and the stored entry of each of the `wanted` `keys` that has one. They must be sorted.
    pub(super) fn look_up(
        &mut self,
        keys: &Keys,
        mut wanted: Vec<HashedRow>,
        mut on_entry: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        self.lookups_per_batch = (self.lookups_per_batch * 3 + wanted.len() as u64) / 4;
        for index in (0..self.runs.len()).rev() {
            if wanted.is_empty() {
                break;
            }
            self.load_filter_if_there_is_room(index)?;
            let Run { summary, filter } = &self.runs[index];

            let passes_filter = |at: &usize| {
                let Some((filter, _)) = filter else { return true };
                if let Some(later) = wanted.get(at + PREFETCH_DISTANCE) {
                    filter.prefetch(later.hash);
                }
                filter.may_contain(wanted[*at].hash)
            };
            let candidates: Vec<usize> = (0..wanted.len()).filter(passes_filter).collect();
            let page_of = |at: &usize| summary.page_of(wanted[*at].hash);
            let candidates_by_page: Vec<&[usize]> = candidates.chunk_by(|a, b| page_of(a) == page_of(b)).collect();

            let mut is_found = vec![false; wanted.len()];
            let addresses = candidates_by_page.iter().map(|candidates| self.address(summary, page_of(&candidates[0])));
            self.spill.get_pages(addresses, |index, page| {
                let page = Page::new(page);
                for at in candidates_by_page[index] {
                    let HashedRow { hash, row } = wanted[*at];
                    let Some(record) = page.find(hash, keys.get(row as usize)) else { continue };
                    is_found[*at] = true;
                    if !record.entry.is_empty() {
                        on_entry(row as usize, record.entry);
                    }
                }
            })?;
            let mut is_found = is_found.into_iter();
            wanted.retain(|_| is_found.next() == Some(false));
        }
        Ok(())
    }

    fn load_filter_if_there_is_room(&mut self, index: usize) -> Result<()> {
        let Run { summary, filter: None } = self.runs[index] else { return Ok(()) };
        if let Some(memory) = self.spill.memory_for_filter(Filter::bytes_for(summary.records)) {
            let address = self.address(&summary, summary.pages);
            let mut filter = None;
            self.spill.get_pages([address].into_iter(), |_, page| filter = Some(Filter::from_bytes(page)))?;
            self.runs[index].filter = filter.map(|filter| (filter, memory));
        }
        Ok(())
    }

    /// Makes a cursor for each of `runs`, the newest first.
    fn cursors(&self, runs: &[Run], from_hash: u32) -> Result<Vec<RunCursor<'_>>> {
        let open = |Run { summary, .. }: &Run| {
            let first_page = self.address(summary, summary.page_of(from_hash));
            RunCursor::of_run(self.spill.read_pages(first_page, summary.pages)?, from_hash)
        };
        runs.iter().rev().map(open).collect()
    }

    /// Gives `visit` the record of each entry whose hash is `from_hash` or more, in order, until it returns false.
    pub(super) fn scan(&self, from_hash: u32, mut visit: impl FnMut(Record) -> bool) -> Result<()> {
        merge(self.cursors(&self.runs, from_hash)?, |record| Ok(record.entry.is_empty() || visit(record)))
    }

    /// Writes the `newest` records as a run, merged with as many of the latest runs as is due. With those records, the
    /// shard has `entries` entries. Nothing may read the runs, or add to them, until `writer` has finished.
    pub(super) fn add(&mut self, mut newest: PageBuilder, entries: u64, writer: &mut SpillWriter) -> Result<()> {
        let mut page = Vec::new();
        newest.finish_into(&mut page);
        drop(newest);
        let mut expected =
            RunSummary { id: 0, pages: 0, records: Page::new(&page).len() as u64, bytes: page.len() as u64 };

        let mut merged = self.runs.split_off(self.first_to_merge(&expected, entries));
        for run in &mut merged {
            run.filter = None;
            expected.records += run.summary.records;
            expected.bytes += run.summary.bytes;
        }
        // Without an older run, a tombstone has nothing to hide, and exactly the entries are left.
        let keeps_tombstones = !self.runs.is_empty();
        if !keeps_tombstones {
            expected.bytes = (expected.bytes as f64 * entries as f64 / expected.records as f64) as u64;
            expected.records = entries;
        }

        let mut cursors = self.cursors(&merged, 0)?;
        cursors.insert(0, RunCursor::of_page(page));
        let run = self.write_run(cursors, expected, keeps_tombstones, writer)?;
        self.runs.push(run);
        self.delete(&merged)
    }

    /// The index of the oldest run that is to be merged with a `new` one. It is past the end if none is.
    fn first_to_merge(&self, new: &RunSummary, entries: u64) -> usize {
        // All shards grow at the same pace. If their thresholds were the same, all would merge in the same pause.
        let jitter = 1.0 + f64::from(self.shard.shard.reverse_bits()) / 512.0;

        let records: u64 = self.runs.iter().map(|run| run.summary.records).sum();
        if (records + new.records) as f64 > entries as f64 * MAX_RECORDS_PER_ENTRY * jitter {
            return 0;
        }
        let mut first = self.runs.len();
        let mut newer_bytes = new.bytes;
        for (index, run) in self.runs.iter().enumerate().rev() {
            // A run of less than a page costs no more to write again than to read.
            if run.summary.bytes < PAGE_BYTES / 4 && first == index + 1
                || newer_bytes as f64 >= run.summary.bytes as f64 * MERGE_RATIO * jitter
            {
                first = index;
            }
            newer_bytes += run.summary.bytes;
        }
        first
    }

    /// The size of page that suits the shard's lookups, once a new run of `new_bytes` has been added.
    fn page_bytes(&self, new_bytes: u64) -> u64 {
        let bytes = new_bytes + self.runs.iter().map(|run| run.summary.bytes).sum::<u64>();
        let large_pages = bytes.div_ceil(LARGE_PAGE_BYTES);
        if self.lookups_per_batch >= large_pages * LOOKUPS_PER_LARGE_PAGE { LARGE_PAGE_BYTES } else { PAGE_BYTES }
    }

    /// Merges the `cursors` into a new run, which will have at most the `expected` number of records.
    fn write_run(
        &self,
        cursors: Vec<RunCursor>,
        expected: RunSummary,
        keeps_tombstones: bool,
        writer: &mut SpillWriter,
    ) -> Result<Run> {
        let pages = (expected.bytes / self.page_bytes(expected.bytes)).min(expected.records).max(1) as u32;
        let mut summary = RunSummary { id: writer.new_run_id(), pages, records: 0, bytes: 0 };
        let layout = summary;

        let mut builder = PageBuilder::default();
        let mut page = Vec::new();
        let mut next_page = 0;
        let mut write_pages_before = |end: u32, builder: &mut PageBuilder| -> Result<()> {
            while next_page < end {
                builder.finish_into(&mut page);
                writer.put_page(self.address(&layout, next_page), &page)?;
                next_page += 1;
            }
            Ok(())
        };

        let mut filter = Filter::for_keys(expected.records);
        merge(cursors, |record| {
            if keeps_tombstones || !record.entry.is_empty() {
                write_pages_before(layout.page_of(record.hash), &mut builder)?;
                builder.push(record.hash, record.key, |out| out.extend_from_slice(record.entry));
                filter.insert(record.hash);
                summary.records += 1;
                summary.bytes += record.bytes() as u64;
            }
            Ok(true)
        })?;
        write_pages_before(pages, &mut builder)?;

        let stored_filter = filter.to_bytes();
        writer.put_page(self.address(&summary, pages), &stored_filter)?;
        let memory = self.spill.memory_for_filter(stored_filter.len());
        Ok(Run { summary, filter: memory.map(|memory| (filter, memory)) })
    }

    fn delete(&self, runs: &[Run]) -> Result<()> {
        let pages = |run: &Run| {
            let summary = run.summary;
            (0..=summary.pages).map(move |page| self.address(&summary, page))
        };
        self.spill.delete_pages(runs.iter().flat_map(pages), runs.iter().map(|run| run.summary.bytes).sum())
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        let runs = std::mem::take(&mut self.runs);
        self.delete(&runs)
    }
}
