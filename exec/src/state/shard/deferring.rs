//! Lets a spilled shard take rows without reading from RocksDB, if nobody needs its results as the rows come.
//!
//! That is so for a final table, and for windows that are given out only when they close. A key that is not in memory
//! then starts from an empty value, which makes its entry a *partial result*. An eviction writes all the shard's
//! partial results as one record, a *partial run*. A key's true value is the merge of its entry in RocksDB, if it has
//! one, with its partial results in the runs and in memory. This is how a grace hash aggregation spills.
//!
//! Whatever reads the shard does those merges first. So does an eviction, once the partial runs would take more memory
//! to merge than one shard may use, or mostly repeat the same keys. A shard that is still too large after that is
//! written as entries.

use std::collections::HashSet;

use super::{FoundSlots, NEVER, Shard};
use crate::Result;
use crate::data::codec::{ValueReader, put_int};
use crate::data::keys::Keys;
use crate::state::any_table::PartialRuns;
use crate::state::spill::{PageAddress, SpillWriter};
use crate::state::{SlotValues, StateValue};

/// One key in this many is in a [`KeySample`].
const SAMPLE_INTERVAL: u64 = 128;
/// Partial runs are merged once they have this many results for each key, so the disk that they take follows the keys.
const MAX_PARTIALS_PER_KEY: usize = 4;

/// Some keys of a shard's partial runs, chosen by their hashes. They tell how often the same key has been written.
#[derive(Default)]
pub(super) struct KeySample {
    hashes: HashSet<u32>,
    partials: usize,
}

impl KeySample {
    fn add(&mut self, hash: u64) {
        if hash.is_multiple_of(SAMPLE_INTERVAL) {
            self.hashes.insert(hash as u32);
            self.partials += 1;
        }
    }

    fn has_many_repeats(&self) -> bool {
        // A few keys are added, since a sample of only one or two says little.
        self.partials > (self.hashes.len() + 4) * MAX_PARTIALS_PER_KEY
    }
}

impl<V: SlotValues> Shard<V> {
    /// Notes that the shard will probably be read again. Entries can then be looked up where they are, while a partial
    /// run would be merged and written again for each read.
    pub(in crate::state) fn expect_more_reads(&mut self) {
        self.expects_reads = true;
    }

    /// Whether the next rows can be taken as partial results. Whole entries and removals must first be stored.
    pub(super) fn can_take_partials(&self) -> bool {
        let is_memory_empty = self.index.len() == 0 && self.removed_keys.len() == 0;
        self.defers_reads && self.spilled.is_some() && (self.holds_partials || is_memory_empty)
    }

    /// Does [`Shard::evict`] for a shard that puts off its reads.
    pub(super) fn evict_without_reading(&mut self, writer: &mut SpillWriter) -> Result<()> {
        let max_bytes = self.account.max_merging_bytes();
        let is_merge_due = self.partial_run_bytes() + self.bytes() > max_bytes || self.partial_keys.has_many_repeats();
        if self.holds_partials && is_merge_due {
            self.merge_partials()?;
        }
        // Half is left free, so that a shard is not merged again until as much has been added as it has now.
        let is_small_and_resident = self.spilled.is_none() && self.bytes() <= max_bytes / 2;
        if !self.holds_partials && (self.expects_reads || !is_small_and_resident) {
            return self.evict_as_entries(writer);
        }

        let entries = self.index.len() as u64;
        if entries > 0 {
            let earlier = self.mark_spilled().partial_runs;
            let mut page = Vec::new();
            earlier.map(|earlier| earlier.latest as i64).save(&mut page);
            let slots = self.live_slots();
            self.encode_run(&slots, &mut page);
            for slot in slots {
                self.partial_keys.add(self.index.keys().hash(slot as usize));
            }
            let latest = writer.new_run_id();
            writer.put_page(self.partial_run_address(latest), &page)?;

            self.mark_spilled().partial_runs = Some(PartialRuns {
                latest,
                entries: entries + earlier.map_or(0, |earlier| earlier.entries),
                bytes: self.bytes() as u64 + earlier.map_or(0, |earlier| earlier.bytes),
                next_due: self.timers.earliest().min(earlier.map_or(NEVER, |earlier| earlier.next_due)),
            });
        }
        self.replace_entries(self.empty_like());
        Ok(())
    }

    /// A partial run is one page: the id of the run before it, if any, and then what [`Shard::encode_run`] writes.
    fn partial_run_address(&self, run: u64) -> PageAddress {
        PageAddress { table: self.id.table, run, page: 0 }
    }

    /// The memory that the shard's partial runs took before they were written.
    pub(in crate::state) fn partial_run_bytes(&self) -> usize {
        self.spilled.and_then(|spilled| spilled.partial_runs).map_or(0, |runs| runs.bytes as usize)
    }

    /// Encodes the entries at `slots`: their number, their keys, and then their stored forms. With the keys first, they
    /// can be looked up together.
    fn encode_run(&self, slots: &[u32], run: &mut Vec<u8>) {
        run.reserve(slots.len() * 32);
        put_int(slots.len() as i64, run);
        for slot in slots {
            put_int(self.key(*slot).len() as i64, run);
            self.write_key(*slot, run);
        }
        for slot in slots {
            self.save_entry(*slot, run);
        }
    }

    /// Merges all partial results, so that each entry in memory is whole, and returns whether there were any.
    ///
    /// If there were, no slot is valid afterwards, and the shard may have become resident.
    pub(in crate::state) fn merge_partials(&mut self) -> Result<bool> {
        let runs = self.spilled.as_mut().and_then(|spilled| spilled.partial_runs.take());
        if runs.is_none() && !self.holds_partials {
            return Ok(false);
        }

        let mut page = Vec::new();
        if self.holds_partials {
            self.encode_run(&self.live_slots(), &mut page);
            self.replace_entries(self.empty_like());
            self.merge_run(&mut ValueReader::new(&page))?;
        }

        self.partial_keys = KeySample::default();
        let mut merged_runs = Vec::new();
        let mut merged_bytes = 0;
        let mut next_run = runs.map(|runs| runs.latest);
        while let Some(address) = next_run.map(|run| self.partial_run_address(run)) {
            self.spill.get_pages([address].into_iter(), |_, stored| stored.clone_into(&mut page))?;
            let mut run = ValueReader::new(&page);
            next_run = Option::<i64>::load(&mut run).map(|earlier| earlier as u64);
            self.merge_run(&mut run)?;
            merged_runs.push(address);
            merged_bytes += page.len() as u64;
        }
        self.spill.delete_pages(merged_runs.into_iter(), merged_bytes)?;
        self.unspill_if_empty()?;
        Ok(true)
    }

    fn merge_run(&mut self, run: &mut ValueReader) -> Result<()> {
        let mut keys = Keys::default();
        keys.push_all(run.size(), |_, key| key.extend_from_slice(run.bytes()));

        let mut found = FoundSlots::default();
        if self.spilled.is_some_and(|spilled| spilled.entries > 0) {
            self.lookups.total += keys.len() as u64;
        }
        self.load_missing(&[keys.all()])?;
        self.intern(&[keys.all()], &mut found);
        self.mark_changed(&found.slots);
        for slot in found.slots {
            let due = run.int() ^ NEVER;
            if due < self.due(slot) {
                self.set_timer(slot, due);
            }
            self.values.merge_stored(slot, run);
        }
        Ok(())
    }
}
