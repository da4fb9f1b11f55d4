//! Writes a resident shard's changes as a journal block, and replays such blocks at a restart.
//!
//! A block is the number of removed keys, those keys, and then pairs of a key and its stored entry up to the block's
//! end. Each key is preceded by its length. Removals come first, so a key that was removed and then created again is
//! in both lists and survives the replay.

use super::{EntriesToStore, Shard};
use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::data::keys::Keys;
use crate::state::journal::{JournalBlock, JournalKind};
use crate::state::{KeyIndex, SlotValues};

/// This many entries predict the size of a block, which would otherwise be copied each time that it grew.
const SAMPLE_ENTRIES: usize = 64;
const MAX_PREDICTED_BYTES: usize = 8 << 20;

impl<V: SlotValues> Shard<V> {
    /// Encodes the shard's block for a journal file, unless it needs none. Its entries count as stored from now on.
    pub(in crate::state) fn take_journal_block(&mut self, kind: JournalKind) -> Option<JournalBlock> {
        let replaces = std::mem::take(&mut self.is_journal_stale);
        let mut removed_keys = std::mem::take(&mut self.removed_keys);
        let which = if kind == JournalKind::Full || replaces {
            // No earlier block will be replayed, so there is nothing to remove these keys from.
            removed_keys = KeyIndex::default();
            EntriesToStore::All
        } else {
            EntriesToStore::Changed
        };
        let slots = self.take_slots_to_store(which).slots;

        // Even an empty block is needed if it is what cancels stale blocks in the earlier files.
        let cancels_earlier_blocks = replaces && kind == JournalKind::Incremental;
        if slots.is_empty() && removed_keys.len() == 0 && !cancels_earlier_blocks {
            return None;
        }

        let mut bytes = Vec::with_capacity(slots.len() * 32);
        put_int(removed_keys.len() as i64, &mut bytes);
        for key in removed_keys.keys().iter() {
            put_bytes(key, &mut bytes);
        }
        for (index, slot) in slots.iter().copied().enumerate() {
            if index == SAMPLE_ENTRIES {
                bytes.reserve((bytes.len() * (slots.len() / index)).min(MAX_PREDICTED_BYTES));
            }
            put_int(self.key(slot).len() as i64, &mut bytes);
            self.write_key(slot, &mut bytes);
            self.save_entry(slot, &mut bytes);
        }
        Some(JournalBlock { bytes, replaces })
    }

    /// Applies a block to the shard. Blocks must come in the order in which they were written.
    pub(in crate::state) fn replay(&mut self, block: &[u8]) {
        let mut block = ValueReader::new(block);

        let removed_count = block.size();
        let removed_keys = Keys::from_bytes((0..removed_count).map(|_| block.bytes()));
        for row in 0..removed_keys.len() {
            if let Some(slot) = self.index.find(&removed_keys, row) {
                self.values.reset(slot);
                self.free_slot(slot);
            }
        }
        // The journal has these removals already.
        self.removed_keys = KeyIndex::default();

        let mut keys = Keys::default();
        while !block.is_empty() {
            keys.push_with(|key| key.extend_from_slice(block.bytes()));
            self.load_entry(&keys, keys.len() - 1, &mut block);
        }
    }
}
