//! A store for tests, which takes checkpoints and comes back from the last one as a run does after a crash.

use std::fs;

use tempfile::TempDir;

use super::{JournalFile, JournalKind, SpillStore, SpilledShard, StateStore, StoreSnapshot};

const ROCKSDB_MEMORY: usize = 8 << 20;

/// What a manifest would record of the last checkpoint, and the folder of its files.
pub(super) struct TestCheckpoints {
    folder: TempDir,
    epoch: u64,
    journals: Vec<JournalFile>,
    pub spilled: Vec<SpilledShard>,
    store_count: usize,
}

impl TestCheckpoints {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        TestCheckpoints { folder, epoch: 0, journals: Vec::new(), spilled: Vec::new(), store_count: 0 }
    }

    /// Makes a store with this memory `limit`, has `add_tables` add its tables, and restores the last checkpoint.
    pub(super) fn open<T>(&mut self, limit: usize, add_tables: impl FnOnce(&StateStore) -> T) -> (StateStore, T) {
        self.store_count += 1;
        let rocksdb_folder = self.folder.path().join(format!("rocksdb-{}", self.store_count));
        if !self.spilled.is_empty() {
            fs::create_dir(&rocksdb_folder).unwrap();
            for file in fs::read_dir(self.folder.path().join(format!("spill-{}", self.epoch))).unwrap() {
                let file = file.unwrap();
                fs::copy(file.path(), rocksdb_folder.join(file.file_name())).unwrap();
            }
        }

        let store = StateStore::new(limit, SpillStore::new(Some(rocksdb_folder), ROCKSDB_MEMORY));
        let tables = add_tables(&store);
        store.restore(self.folder.path(), &self.journals, &self.spilled).unwrap();
        (store, tables)
    }

    /// Does for the store what the engine's checkpoints do, without the manifest's file.
    pub(super) fn take(&mut self, store: &StateStore, kind: JournalKind) {
        self.epoch += 1;
        let path = self.folder.path().join(format!("journal-{}", self.epoch));
        let StoreSnapshot { journal, spilled } = store.checkpoint(path, kind).unwrap();
        if kind == JournalKind::Full {
            self.journals.clear();
        }
        self.journals.extend(journal);
        if !spilled.is_empty() {
            store.spill.copy_to(&self.folder.path().join(format!("spill-{}", self.epoch))).unwrap();
        }
        self.spilled = spilled;
    }
}
