//! All of a run's tables: keeps them within the budget, writes their changes, and reads them back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::journal::{JournalReader, JournalWriter};
use super::shard::Cold;
use super::table::Stored;
use super::{Journal, Spill, Table, Values};
use crate::Result;
use crate::data::keys::SHARDS;
use crate::parallel::{self, lock};

/// How many shards are restored between two looks at the budget.
const RESTORED_AT_ONCE: usize = 32;

pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn change(&self, before: usize, after: usize) {
        if before != after {
            self.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    pub fn is_exceeded_with(&self, more: usize) -> bool {
        self.used.load(Relaxed) + more > self.limit
    }
}

/// What a checkpoint records of a cold shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColdShard {
    pub table: u32,
    pub shard: usize,
    pub entries: u64,
    next_due: i64,
}

#[derive(Default)]
pub struct Usage {
    pub entries: u64,
    /// In memory.
    pub bytes: u64,
    pub lookups: u64,
    /// The lookups that went to disk.
    pub misses: u64,
}

#[derive(Clone)]
struct Registered {
    id: u32,
    durable: bool,
    table: Arc<dyn Stored>,
}

pub struct Store {
    tables: Mutex<Vec<Registered>>,
    budget: Arc<Budget>,
    pub spill: Arc<Spill>,
}

impl Store {
    /// Tables may hold `limit` bytes in memory.
    pub fn new(limit: usize, spill: Spill) -> Self {
        Store { tables: Mutex::default(), budget: Arc::new(Budget { limit, used: 0.into() }), spill: Arc::new(spill) }
    }

    /// Only `durable` tables are in checkpoints.
    pub fn table<V: Values>(&self, id: u32, values: &V, durable: bool) -> Arc<Table<V>> {
        let table = Arc::new(Table::new(id, values, durable, &self.spill, &self.budget));
        lock(&self.tables).push(Registered { id, durable, table: table.clone() });
        table
    }

    pub fn limit(&self) -> usize {
        self.budget.limit
    }

    pub fn bytes(&self) -> usize {
        self.budget.used.load(Relaxed)
    }

    /// Of the tables with these ids, together.
    pub fn usage(&self, ids: Range<u32>) -> Usage {
        let (tables, mut usage) = (lock(&self.tables), Usage::default());
        tables.iter().filter(|entry| ids.contains(&entry.id)).for_each(|entry| entry.table.add_usage(&mut usage));
        usage
    }

    /// Each shard of each table, the last shards first.
    fn shards(&self) -> Vec<(Registered, usize)> {
        let tables = lock(&self.tables);
        (0..SHARDS).rev().flat_map(|shard| tables.iter().map(move |table| (table.clone(), shard))).collect()
    }

    /// Gets back under the budget. The same shards stay warm each time, so that their keys never wait for the disk.
    pub fn make_room(&self) -> Result<()> {
        if !self.budget.is_exceeded_with(0) {
            return Ok(());
        }
        let (mut victims, mut left) = (Vec::new(), self.bytes());
        let (cold, warm): (Vec<_>, Vec<_>) =
            self.shards().into_iter().partition(|(entry, shard)| entry.table.cold(*shard).is_some());
        for (place, (entry, shard)) in cold.iter().chain(&warm).enumerate() {
            let bytes = entry.table.bytes(*shard);
            if bytes > 0 && (place < cold.len() || left > self.budget.limit / 4 * 3) {
                victims.push((entry, *shard));
                left = left.saturating_sub(bytes);
            }
        }
        parallel::map(victims, (self.bytes() - left) / 64, |(entry, shard)| entry.table.evict(shard)).map(drop)
    }

    /// Writes the warm shards' changes, or with `whole` all their entries, to `path`, and the cold shards' to RocksDB.
    pub fn checkpoint(&self, path: PathBuf, whole: bool) -> Result<(Option<Journal>, Vec<ColdShard>)> {
        let writer = JournalWriter::create(path)?;
        let shards = self.shards().into_iter().filter(|(entry, _)| entry.durable).collect();
        let cold = parallel::map(shards, self.bytes() / 64, |(Registered { id, table, .. }, shard)| {
            if let Some((block, replaces)) = table.checkpoint(shard, whole)? {
                writer.append(id, shard, &block, replaces)?;
            }
            Ok(table.cold(shard).map(|Cold { entries, next_due }| ColdShard { table: id, shard, entries, next_due }))
        })?;
        Ok((writer.finish()?, cold.into_iter().flatten().collect()))
    }

    /// Fills the tables from a checkpoint, and passes over those of it that no stage has asked for.
    pub fn restore(&self, folder: &Path, journals: &[Journal], cold: &[ColdShard]) -> Result<()> {
        let tables: BTreeMap<u32, Arc<dyn Stored>> =
            lock(&self.tables).iter().map(|entry| (entry.id, entry.table.clone())).collect();
        let readers: Vec<JournalReader> =
            journals.iter().map(|journal| JournalReader::open(folder, journal)).collect::<Result<_>>()?;
        let mut blocks = BTreeMap::<(usize, u32), Vec<_>>::new();
        for (reader, block) in readers.iter().flat_map(|reader| reader.blocks.iter().map(move |block| (reader, block)))
        {
            let earlier = blocks.entry((block.shard, block.table)).or_default();
            earlier.retain(|_| !block.replaces);
            earlier.extend(tables.contains_key(&block.table).then_some((reader, block)));
        }
        for ColdShard { table, shard, entries, next_due } in cold.iter().filter(|cold| tables.contains_key(&cold.table))
        {
            blocks.remove(&(*shard, *table));
            tables[table].restore_cold(*shard, Cold { entries: *entries, next_due: *next_due })?;
        }
        if !cold.is_empty() {
            // The copy also holds what tables that are not stored had spilled.
            let is_cold = |id: &u32| cold.iter().any(|cold| cold.table == *id);
            self.spill.keep_only(&tables.keys().copied().filter(is_cold).collect::<Vec<_>>())?;
        }
        let weight = journals.iter().map(|journal| journal.bytes as usize / 32).sum();
        for group in blocks.values().collect::<Vec<_>>().chunks(RESTORED_AT_ONCE) {
            parallel::map(group.to_vec(), weight, |blocks| {
                blocks
                    .iter()
                    .try_for_each(|(reader, block)| tables[&block.table].replay(block.shard, &reader.read(block)?))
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
    use crate::state::{Found, PerKey};
    use crate::testing::{damage, seeded};

    type Texts = PerKey<Vec<u8>>;

    fn empty() -> (Store, Arc<Table<Texts>>) {
        let store = Store::new(1 << 30, Spill::new(None, 0));
        let table = store.table(0, &Texts::default(), true);
        (store, table)
    }

    /// Of a table with 20 keys.
    fn write_journal(path: PathBuf) -> Journal {
        let (store, table) = empty();
        for length in 0..20 {
            let text = vec![b'a'; length];
            let keys = Keys::from_bytes([text.as_slice()]);
            let stored = table.with(keys.shard(0), |shard| {
                let mut found = Found::default();
                shard.find(keys.all(), &mut found)?;
                shard.values.replace(found.slots[0], text);
                Ok(())
            });
            stored.unwrap();
        }
        store.checkpoint(path, true).unwrap().0.unwrap()
    }

    /// How many keys come back.
    fn restore(folder: &Path, journal: &Journal) -> Result<u64> {
        let (store, table) = empty();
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
