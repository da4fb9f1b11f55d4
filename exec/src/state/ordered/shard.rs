//! One shard of an ordered table: rows in the order of their keys.
//!
//! A resident shard has all its rows in a B-tree. In a spilled shard the tree has only the changes since the last
//! eviction, and reading merges those with the rows in RocksDB.
//!
//! A journal block is a list of changes: each is a key, and then a value unless the row is removed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;

use smallvec::SmallVec;

use crate::Result;
use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::state::SpillStore;
use crate::state::any_table::SpillSummary;
use crate::state::journal::{JournalBlock, JournalKind};
use crate::state::spill::{ShardId, SpillWriter};

type Key = SmallVec<[u8; 32]>;
pub(crate) type RowValue = SmallVec<[u8; 8]>;

/// The journal of a shard may always grow to this size before it is given up for a copy of all the rows.
const MIN_JOURNAL_BYTES: usize = 1 << 10;
/// A value of this size is not copied to the journal when it is set, but read from the tree at the checkpoint.
const MIN_UNCOPIED_BYTES: usize = 512;

/// The changes to a shard since the last checkpoint.
#[derive(Default)]
struct Journal {
    block: Vec<u8>,
    /// The keys that have been given a large value.
    large_rows: Vec<Key>,
}

impl Journal {
    fn bytes(&self) -> usize {
        self.block.len() + self.large_rows.len() * size_of::<Key>()
    }

    fn capacity(&self) -> usize {
        self.block.capacity() + self.large_rows.capacity() * size_of::<Key>()
    }

    /// The large rows come last, with the values that they have now. If one has been removed, the block says so already.
    fn into_block(self, rows: &BTreeMap<Key, Row>) -> Vec<u8> {
        let Journal { mut block, mut large_rows } = self;
        large_rows.sort_unstable();
        large_rows.dedup();
        put_rows(
            large_rows.iter().filter_map(|key| rows.get_key_value(key)).collect::<Vec<_>>().into_iter(),
            &mut block,
        );
        block
    }
}

/// What the tree has for one key.
struct Row {
    value: RowValue,
    kind: RowKind,
}

#[derive(Clone, Copy, PartialEq)]
enum RowKind {
    /// RocksDB has no row with this key, so removing the row leaves no trace.
    OnlyInMemory,
    /// The row takes the place of one in RocksDB.
    Replacement,
    /// The row in RocksDB is yet to be deleted.
    Tombstone,
}

/// The memory that a row takes. Its place in the tree counts two and a half times, since rows that come in order leave
/// the nodes half full, and there are inner nodes too.
fn row_bytes(key_length: usize, value: &RowValue) -> usize {
    let key_heap = if key_length > Key::new().inline_size() { key_length } else { 0 };
    let value_heap = if value.spilled() { value.capacity() } else { 0 };
    (size_of::<Key>() + size_of::<Row>()) * 5 / 2 + key_heap + value_heap
}

pub(super) struct OrderedShard {
    id: ShardId,
    rows: BTreeMap<Key, Row>,
    /// The sum of [`row_bytes`] over `rows`.
    rows_bytes: usize,
    /// The number of rows, in memory and in RocksDB together.
    pub len: u64,
    pub is_spilled: bool,
    /// The changes since the last checkpoint. It is `None` if they are not recorded, so that the next block must have
    /// all the rows.
    journal: Option<Journal>,
}

impl OrderedShard {
    pub(super) fn new(id: ShardId, is_durable: bool) -> Self {
        let journal = is_durable.then(Journal::default);
        OrderedShard { id, rows: BTreeMap::new(), rows_bytes: 0, len: 0, is_spilled: false, journal }
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows_bytes + self.journal.as_ref().map_or(0, Journal::capacity)
    }

    pub(super) fn summary(&self) -> Option<SpillSummary> {
        self.is_spilled.then_some(SpillSummary { entries: self.len, ..SpillSummary::EMPTY })
    }

    pub(super) fn restore_spilled(&mut self, summary: SpillSummary) {
        self.len = summary.entries;
        self.is_spilled = true;
        self.journal = None;
    }

    pub(super) fn get(&self, key: &[u8], spill: &SpillStore) -> Result<Option<RowValue>> {
        match self.rows.get(key) {
            Some(row) => Ok((row.kind != RowKind::Tombstone).then(|| row.value.clone())),
            None if self.is_spilled => spill.get(self.id, key, RowValue::from_slice),
            None => Ok(None),
        }
    }

    /// Gives the row with this `key` a `value`, or removes it if there is none.
    ///
    /// `existed` says whether there was such a row, which spares a read of RocksDB. It is not needed, and not trusted,
    /// where memory can tell.
    pub(super) fn set(&mut self, key: &[u8], value: Option<&[u8]>, existed: bool) {
        self.add_to_journal(key, value);

        let entry = self.rows.entry(Key::from_slice(key));
        let (existed, is_on_disk) = match &entry {
            Entry::Occupied(entry) => {
                let old = entry.get();
                self.rows_bytes -= row_bytes(key.len(), &old.value);
                (old.kind != RowKind::Tombstone, old.kind != RowKind::OnlyInMemory)
            }
            Entry::Vacant(_) => (existed && self.is_spilled, existed && self.is_spilled),
        };
        self.len = (self.len + u64::from(value.is_some())).saturating_sub(existed.into());

        let kind = match (value, is_on_disk) {
            (Some(_), false) => RowKind::OnlyInMemory,
            (Some(_), true) => RowKind::Replacement,
            (None, true) => RowKind::Tombstone,
            (None, false) => {
                if let Entry::Occupied(entry) = entry {
                    entry.remove();
                }
                return;
            }
        };
        let value = RowValue::from_slice(value.unwrap_or_default());
        self.rows_bytes += row_bytes(key.len(), &value);
        entry.insert_entry(Row { value, kind });
    }

    /// Gives `visit` each row whose key is from `from` to before `end`, in order, until it returns false.
    pub(super) fn scan(
        &self,
        from: &[u8],
        end: &[u8],
        spill: &SpillStore,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        if from >= end {
            return Ok(());
        }
        let mut on_disk = self.is_spilled.then(|| spill.rows(self.id, from, Some(end))).transpose()?;
        let mut in_memory = self.rows.range::<[u8], _>((Bound::Included(from), Bound::Excluded(end)));
        loop {
            let next_in_memory = in_memory.next();

            // First come the rows on disk that precede it. One with the same key is out of date.
            while let Some(cursor) = &mut on_disk
                && let Some((key, value)) = cursor.row()?
                && next_in_memory.is_none_or(|(next_key, _)| key <= next_key.as_slice())
            {
                let is_outdated = next_in_memory.is_some_and(|(next_key, _)| key == next_key.as_slice());
                if !is_outdated && !visit(key, value) {
                    return Ok(());
                }
                cursor.advance();
            }

            match next_in_memory {
                Some((key, row)) if row.kind == RowKind::Tombstone || visit(key, &row.value) => {}
                _ => return Ok(()),
            }
        }
    }

    /// Moves what is in memory to RocksDB. A shard that has no rows at all becomes resident instead.
    pub(super) fn evict(&mut self, writer: &mut SpillWriter) -> Result<()> {
        for (key, row) in std::mem::take(&mut self.rows) {
            match row.kind {
                RowKind::Tombstone => writer.delete_row(self.id, &key)?,
                RowKind::OnlyInMemory | RowKind::Replacement => writer.put_row(self.id, &key, &row.value)?,
            }
        }
        self.rows_bytes = 0;
        self.is_spilled = self.len > 0;
        self.journal = None;
        Ok(())
    }

    pub(super) fn clear(&mut self, spill: &SpillStore) -> Result<()> {
        if self.is_spilled {
            spill.clear_rows(self.id)?;
        }
        if self.is_spilled || self.len > 0 {
            *self = OrderedShard::new(self.id, false);
        }
        Ok(())
    }

    /// Records a change for the next checkpoint, for as long as that is cheaper than writing all the rows.
    fn add_to_journal(&mut self, key: &[u8], value: Option<&[u8]>) {
        if let Some(journal) = &mut self.journal {
            if value.is_some_and(|value| value.len() >= MIN_UNCOPIED_BYTES) {
                journal.large_rows.push(Key::from_slice(key));
            } else {
                put_change(key, value, &mut journal.block);
            }
            if journal.bytes() > self.rows_bytes / 4 + MIN_JOURNAL_BYTES {
                self.journal = None;
            }
        }
    }

    /// Encodes a resident shard's block for a journal file, unless it needs none.
    pub(super) fn take_journal_block(&mut self, kind: JournalKind) -> Option<JournalBlock> {
        let changes = self.journal.replace(Journal::default());
        let replaces = changes.is_none();
        let mut bytes = Vec::new();
        match changes.filter(|_| kind == JournalKind::Incremental) {
            Some(changes) => bytes = changes.into_block(&self.rows),
            None => put_rows(self.rows.iter(), &mut bytes),
        }
        // Even an empty block is needed if it is what cancels stale blocks in the earlier files.
        let cancels_earlier_blocks = replaces && kind == JournalKind::Incremental;
        (!bytes.is_empty() || cancels_earlier_blocks).then_some(JournalBlock { bytes, replaces })
    }

    /// Applies the next change of a journal block.
    pub(super) fn replay_change(&mut self, block: &mut ValueReader, spill: &SpillStore) -> Result<()> {
        let key = block.bytes();
        let has_value = block.int() != 0;
        let value = has_value.then(|| block.bytes());

        // The shard is spilled here only if it has outgrown the memory while it was being restored.
        let existed = self.is_spilled && self.get(key, spill)?.is_some();
        // The journal's files have this change already.
        let journal = self.journal.take();
        self.set(key, value, existed);
        self.journal = journal;
        Ok(())
    }
}

/// Room is made first, since growing a large block copies it.
fn put_rows<'r>(rows: impl Iterator<Item = (&'r Key, &'r Row)> + Clone, out: &mut Vec<u8>) {
    const LENGTH_BYTES: usize = 8;
    out.reserve(rows.clone().map(|(key, row)| key.len() + row.value.len() + LENGTH_BYTES).sum());
    for (key, row) in rows {
        put_change(key, Some(&row.value), out);
    }
}

fn put_change(key: &[u8], value: Option<&[u8]>, out: &mut Vec<u8>) {
    put_bytes(key, out);
    put_int(value.is_some().into(), out);
    if let Some(value) = value {
        put_bytes(value, out);
    }
}
