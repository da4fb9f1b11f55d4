//! Opens a spilled shard of version 1 or 2 of the stored format, in which each entry was a record of RocksDB.
//!
//! The entries are copied into runs. That changes only the working copy of the database, so the old checkpoint stands
//! until the next one is committed.

use super::Shard;
use crate::Result;
use crate::data::keys::Keys;
use crate::state::SlotValues;
use crate::state::runs::PageBuilder;

/// About this many bytes of entries are sorted in memory at a time.
const PART_BYTES: usize = 2 << 20;

impl<V: SlotValues> Shard<V> {
    pub(super) fn upgrade_entries(&mut self) -> Result<()> {
        let spill = self.spill.clone();
        let mut old_entries = spill.rows(self.id, &[], None)?;
        let mut entry_count = 0;
        while old_entries.row()?.is_some() {
            let mut part = Vec::new();
            let mut bytes = 0;
            while let Some((key, entry)) = old_entries.row()?.filter(|_| bytes < PART_BYTES) {
                part.push((Keys::from_bytes([key]).hash(0) as u32, key.to_vec(), entry.to_vec()));
                bytes += key.len() + entry.len();
                old_entries.advance();
            }

            part.sort_unstable();
            let mut records = PageBuilder::default();
            for (hash, key, entry) in &part {
                records.push(*hash, key, |out| out.extend_from_slice(entry));
            }
            entry_count += part.len() as u64;
            self.with_own_writer(|shard, writer| shard.runs.add(records, entry_count, writer))?;
        }
        spill.clear_rows(self.id)
    }
}
