//! The store, which owns all the state tables of a run. It keeps them within the memory budget, writes them to
//! checkpoints, and restores them.
//!
//! In a checkpoint each shard has exactly one source. If the checkpoint lists the shard as spilled, its entries are in
//! the checkpoint's copy of RocksDB, and any journal blocks that it has are ignored. Otherwise they are in the journal.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::budget::StateAccount;
use super::journal::{BlockHandle, JournalKind, JournalReader, JournalWriter};
use super::shard::SpillSummary;
use super::table::{AnyTable, StateUsage, TYPICAL_ENTRY_BYTES};
use super::{JournalFile, SlotValues, SpillStore, StateTable};
use crate::Result;
use crate::data::keys::SHARDS;
use crate::parallel::{self, lock};

/// How many shards are restored between two checks of the memory budget.
const SHARDS_PER_RESTORE_ROUND: usize = 32;
/// A rough size of an entry in a journal, which turns bytes into the rows of work that `parallel::map` asks for.
const TYPICAL_JOURNAL_ENTRY_BYTES: usize = 32;

/// What a checkpoint's manifest records of a spilled shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SpilledShard {
    /// The id of the state table.
    pub table: u32,
    pub shard: usize,
    /// The number of entries that the shard has in RocksDB.
    pub entries: u64,
    /// None of the shard's timers is due before this time.
    next_due: i64,
}

/// What the store has written for one checkpoint.
pub(crate) struct StoreSnapshot {
    /// The journal of the resident shards, unless it would be empty.
    pub journal: Option<JournalFile>,
    pub spilled: Vec<SpilledShard>,
}

/// A state table as the store knows it.
#[derive(Clone)]
struct RegisteredTable {
    id: u32,
    /// Whether the table is part of checkpoints.
    is_durable: bool,
    table: Arc<dyn AnyTable>,
}

/// One shard of one registered table.
struct TableShard {
    owner: RegisteredTable,
    shard: usize,
}

/// The shard that a journal block belongs to. The order, by shard and then by table, is the order of restoring.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReplayTarget {
    shard: usize,
    table: u32,
}

/// A journal block that is to be replayed, with the file that holds it.
struct BlockToReplay<'a> {
    file: &'a JournalReader,
    handle: &'a BlockHandle,
}

/// All the state tables of a run, with the memory budget and the RocksDB database that they share.
pub(crate) struct StateStore {
    tables: Mutex<Vec<RegisteredTable>>,
    account: Arc<StateAccount>,
    pub spill: Arc<SpillStore>,
}

impl StateStore {
    /// Makes a store whose tables may together hold `limit` bytes in memory.
    pub(crate) fn new(limit: usize, spill: SpillStore) -> Self {
        StateStore { tables: Mutex::default(), account: Arc::new(StateAccount::new(limit)), spill: Arc::new(spill) }
    }

    /// Adds an empty table whose values are of the same kind as `prototype`.
    ///
    /// The `id` identifies the table in journals and in RocksDB. Any table can spill, but only a durable one is part of
    /// checkpoints.
    pub(crate) fn add_table<V: SlotValues>(&self, id: u32, prototype: &V, is_durable: bool) -> Arc<StateTable<V>> {
        let table = Arc::new(StateTable::new(id, prototype, is_durable, &self.spill, &self.account));
        lock(&self.tables).push(RegisteredTable { id, is_durable, table: table.clone() });
        table
    }

    /// The bytes that the tables may hold in memory.
    pub(crate) fn limit(&self) -> usize {
        self.account.limit()
    }

    /// The bytes that the tables hold in memory now.
    pub(crate) fn bytes(&self) -> usize {
        self.account.used()
    }

    /// Sums the figures of the tables with these ids.
    pub(crate) fn usage(&self, ids: Range<u32>) -> StateUsage {
        let mut usage = StateUsage::default();
        for registered in lock(&self.tables).iter() {
            if ids.contains(&registered.id) {
                registered.table.add_usage(&mut usage);
            }
        }
        usage
    }

    /// Lists every shard of every table, from the highest shard number to the lowest.
    fn all_shards(&self) -> Vec<TableShard> {
        let tables = lock(&self.tables);
        let mut shards = Vec::new();
        for shard in (0..SHARDS).rev() {
            shards.extend(tables.iter().map(|owner| TableShard { owner: owner.clone(), shard }));
        }
        shards
    }

    /// Evicts shards if the tables are over their limit. No operator may hold a slot across this call.
    ///
    /// The cache of every spilled shard is emptied. Resident shards then spill until at most three quarters of the
    /// limit is in use. They spill in a fixed order, so the same shards stay resident each time and their keys never
    /// wait for the disk.
    pub(crate) fn make_room(&self) -> Result<()> {
        if !self.account.is_exceeded_with(0) {
            return Ok(());
        }
        let target_bytes = self.limit() / 4 * 3;
        let is_spilled = |TableShard { owner, shard }: &TableShard| owner.table.spilled(*shard).is_some();
        let (spilled, resident): (Vec<_>, Vec<_>) = self.all_shards().into_iter().partition(is_spilled);

        let mut victims = Vec::new();
        let mut remaining_bytes = self.bytes();
        for (index, candidate) in spilled.iter().chain(&resident).enumerate() {
            let is_cache = index < spilled.len();
            let bytes = candidate.owner.table.shard_bytes(candidate.shard);
            if bytes > 0 && (is_cache || remaining_bytes > target_bytes) {
                victims.push(candidate);
                remaining_bytes = remaining_bytes.saturating_sub(bytes);
            }
        }

        let work = (self.bytes() - remaining_bytes) / TYPICAL_ENTRY_BYTES;
        parallel::map(victims, work, |victim| victim.owner.table.evict(victim.shard))?;
        Ok(())
    }

    /// Writes the durable tables' resident shards to a journal file at `path`, and their spilled shards to RocksDB.
    ///
    /// The caller syncs the file, and if any shard is spilled takes a copy of the database with
    /// [`SpillStore::copy_to`].
    pub(crate) fn checkpoint(&self, path: PathBuf, kind: JournalKind) -> Result<StoreSnapshot> {
        let writer = JournalWriter::create(path)?;
        let durable_shards = self.all_shards().into_iter().filter(|shard| shard.owner.is_durable).collect();

        let work = self.bytes() / TYPICAL_ENTRY_BYTES;
        let spilled = parallel::map(durable_shards, work, |TableShard { owner, shard }| {
            if let Some(block) = owner.table.checkpoint(shard, kind)? {
                writer.append(owner.id, shard, &block)?;
            }
            let Some(SpillSummary { entries, next_due }) = owner.table.spilled(shard) else { return Ok(None) };
            Ok(Some(SpilledShard { table: owner.id, shard, entries, next_due }))
        })?;
        Ok(StoreSnapshot { journal: writer.finish()?, spilled: spilled.into_iter().flatten().collect() })
    }

    /// Fills the empty tables from a checkpoint, and skips the checkpoint's tables that have not been added.
    ///
    /// The `journals` are files in `folder`, oldest first. If any shard is `spilled`, the caller has already put the
    /// checkpoint's copy of RocksDB in the folder of this store's [`SpillStore`].
    pub(crate) fn restore(&self, folder: &Path, journals: &[JournalFile], spilled: &[SpilledShard]) -> Result<()> {
        let tables: BTreeMap<u32, Arc<dyn AnyTable>> =
            lock(&self.tables).iter().map(|registered| (registered.id, registered.table.clone())).collect();
        let files: Vec<JournalReader> =
            journals.iter().map(|journal| JournalReader::open(folder, journal)).collect::<Result<_>>()?;

        let mut blocks_by_shard = BTreeMap::<ReplayTarget, Vec<BlockToReplay>>::new();
        for file in &files {
            for handle in &file.blocks {
                let target = ReplayTarget { shard: handle.shard, table: handle.table };
                let blocks = blocks_by_shard.entry(target).or_default();
                if handle.replaces {
                    blocks.clear();
                }
                if tables.contains_key(&handle.table) {
                    blocks.push(BlockToReplay { file, handle });
                }
            }
        }

        for &SpilledShard { table: id, shard, entries, next_due } in spilled {
            if let Some(table) = tables.get(&id) {
                blocks_by_shard.remove(&ReplayTarget { shard, table: id });
                table.restore_spilled(shard, SpillSummary { entries, next_due })?;
            }
        }
        if !spilled.is_empty() {
            // The copy of RocksDB also holds what was spilled by tables that are not durable, or not wanted any more.
            let has_spilled_shard = |id: &u32| spilled.iter().any(|shard| shard.table == *id);
            let kept_tables: Vec<u32> = tables.keys().copied().filter(has_spilled_shard).collect();
            self.spill.retain_tables(&kept_tables)?;
        }

        // The budget may be smaller than when the journals were written, so shards can spill as they are restored.
        let work = journals.iter().map(|journal| journal.bytes as usize / TYPICAL_JOURNAL_ENTRY_BYTES).sum();
        let block_lists: Vec<_> = blocks_by_shard.values().collect();
        for round in block_lists.chunks(SHARDS_PER_RESTORE_ROUND) {
            parallel::map(round.to_vec(), work, |blocks| {
                for BlockToReplay { file, handle } in blocks {
                    tables[&handle.table].replay(handle.shard, &file.read(handle)?)?;
                }
                Ok(())
            })?;
            self.make_room()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::data::keys::Keys;
    use crate::state::{FoundSlots, PerKey};
    use crate::testing::{damage, seeded};

    type Texts = PerKey<Vec<u8>>;

    fn empty_store() -> (StateStore, Arc<StateTable<Texts>>) {
        let store = StateStore::new(1 << 30, SpillStore::new(None, 0));
        let table = store.add_table(0, &Texts::default(), true);
        (store, table)
    }

    /// Writes the journal of a table with 20 keys.
    fn write_journal(path: PathBuf) -> JournalFile {
        let (store, table) = empty_store();
        for length in 0..20 {
            let text = vec![b'a'; length];
            let keys = Keys::from_bytes([text.as_slice()]);
            let stored = table.with_shard(keys.shard(0), |shard| {
                let mut found = FoundSlots::default();
                shard.find_for_update(keys.all(), &mut found)?;
                shard.values.replace(found.slots[0], text);
                Ok(())
            });
            stored.unwrap();
        }
        store.checkpoint(path, JournalKind::Full).unwrap().journal.unwrap()
    }

    /// Restores a new store from the journal, and returns how many keys came back.
    fn restore(folder: &Path, journal: &JournalFile) -> Result<u64> {
        let (store, table) = empty_store();
        store.restore(folder, std::slice::from_ref(journal), &[])?;
        Ok(table.entries())
    }

    proptest! {
        #![proptest_config(seeded())]

        // The codec trusts its bytes, so no damaged ones may reach it.
        #[test]
        fn a_damaged_journal_is_an_error(at in 0..10_000usize, flipped in prop::option::of(1..=255u8)) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("journal-1");
            let journal = write_journal(path.clone());
            prop_assert_eq!(restore(folder.path(), &journal).unwrap(), 20);
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes, at, flipped);
            std::fs::write(&path, bytes).unwrap();
            let message = restore(folder.path(), &journal).unwrap_err().to_string();
            prop_assert!(message.contains("journal-1"), "{}", message);
        }
    }
}
