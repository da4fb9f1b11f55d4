//! The cold shards' entries and timers, in RocksDB, which is opened when it is first needed.
//!
//! Nothing here is durable by itself: there is no write-ahead log, and a run starts from a checkpoint's copy. A timer
//! is only a hint to look at its key, so those of removed or rescheduled entries are left until they are due.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, LruCacheOptions, Options, ReadOptions, WriteBatch,
    WriteOptions,
};
use tempfile::TempDir;

use super::NEVER;
use crate::data::keys::Keys;
use crate::parallel::lock;
use crate::{Error, Result};

const ENTRY: u8 = 0;
const TIMER: u8 = 1;
const PREFIX: usize = 6;

#[derive(Clone, Copy)]
pub struct Place {
    pub table: u32,
    pub shard: u8,
}

impl Place {
    fn prefix(self, kind: u8) -> Vec<u8> {
        [&self.table.to_be_bytes()[..], &[self.shard, kind]].concat()
    }
}

fn sortable(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

pub struct Writes {
    batch: WriteBatch,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Writes {
    pub fn new(place: Place) -> Self {
        Writes { batch: WriteBatch::default(), key: place.prefix(ENTRY), value: Vec::new() }
    }

    fn address(&mut self, kind: u8, parts: &[&[u8]]) {
        self.key.truncate(PREFIX - 1);
        self.key.push(kind);
        parts.iter().for_each(|part| self.key.extend_from_slice(part));
    }

    pub fn put(&mut self, key: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
        self.address(ENTRY, &[key]);
        self.value.clear();
        value(&mut self.value);
        self.batch.put(&self.key, &self.value);
    }

    pub fn put_timer(&mut self, due: i64, key: &[u8]) {
        self.address(TIMER, &[&sortable(due), key]);
        self.batch.put(&self.key, []);
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.address(ENTRY, &[key]);
        self.batch.delete(&self.key);
    }
}

pub struct Spill {
    /// Declared first, so that it closes before its folder is removed.
    db: OnceLock<DB>,
    /// With `--state`, a folder inside it; otherwise a temporary one.
    folder: Option<PathBuf>,
    temporary: Mutex<Option<TempDir>>,
    memory: usize,
}

impl Spill {
    /// RocksDB gets `memory` bytes.
    pub fn new(folder: Option<PathBuf>, memory: usize) -> Self {
        Spill { db: OnceLock::new(), folder, temporary: Mutex::new(None), memory }
    }

    /// A file that vanishes when it is closed, on the same disk.
    pub fn scratch_file(&self) -> Result<std::fs::File> {
        let folder = self.folder.as_deref().and_then(Path::parent).map_or_else(std::env::temp_dir, Path::to_path_buf);
        tempfile::tempfile_in(&folder).map_err(Error::io("create a temporary file in", &folder))
    }

    pub fn is_open(&self) -> bool {
        self.db.get().is_some()
    }

    fn db(&self) -> Result<&DB> {
        if let Some(db) = self.db.get() {
            return Ok(db);
        }
        let mut temporary = lock(&self.temporary);
        if let Some(db) = self.db.get() {
            return Ok(db);
        }
        let folder = match &self.folder {
            Some(folder) => folder.as_path(),
            None => temporary
                .insert(TempDir::with_prefix("weir-").map_err(Error::io("create a folder in", &std::env::temp_dir()))?)
                .path(),
        };
        let db = DB::open(&self.options(), folder)?;
        Ok(self.db.get_or_init(|| db))
    }

    fn options(&self) -> Options {
        let mut blocks = BlockBasedOptions::default();
        let mut cache = LruCacheOptions::default();
        cache.set_capacity(self.memory / 8 * 5);
        cache.set_num_shard_bits(2);
        blocks.set_block_cache(&Cache::new_lru_cache_opts(&cache));
        blocks.set_bloom_filter(10.0, false);
        // Filters and indexes grow with the state, so they live in the cache. A batch goes through the shards in
        // order, and a small file holds few of them, so each is loaded once for many keys.
        blocks.set_cache_index_and_filter_blocks(true);
        let buffer = (self.memory / 16 * 3).clamp(1 << 20, 256 << 20);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&blocks);
        options.set_write_buffer_size(buffer);
        options.set_max_write_buffer_number(2);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        options.set_target_file_size_base((self.memory as u64 / 8).clamp(2 << 20, 64 << 20));
        options.set_max_bytes_for_level_base(buffer as u64 * 4);
        // Entries are short and compact already, and each lookup would unpack a whole block.
        options.set_compression_type(DBCompressionType::None);
        options.set_max_open_files(400);
        options.set_keep_log_file_num(1);
        options.set_log_level(rocksdb::LogLevel::Warn);
        options.set_avoid_unnecessary_blocking_io(true);
        options
    }

    pub fn write(&self, writes: Writes) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        Ok(self.db()?.write_opt(writes.batch, &options)?)
    }

    /// Gives `found` each of the sorted `keys` that is there, by its place among them.
    pub fn get<'a>(
        &self,
        place: Place,
        keys: impl Iterator<Item = &'a [u8]>,
        mut found: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let prefix = place.prefix(ENTRY);
        for (index, value) in self.db()?.multi_get(keys.map(|key| [&prefix, key].concat())).into_iter().enumerate() {
            value?.into_iter().for_each(|value| found(index, &value));
        }
        Ok(())
    }

    fn iterate(&self, place: Place, kind: u8, from: &[u8]) -> Result<DBRawIterator<'_>> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(place.prefix(kind + 1));
        options.fill_cache(false);
        let mut iterator = self.db()?.raw_iterator_opt(options);
        iterator.seek([&place.prefix(kind), from].concat());
        Ok(iterator)
    }

    /// Gives `each` the entries from the key `from` on, until it has had enough. Returns the next key, if there is one.
    pub fn scan(
        &self,
        place: Place,
        from: &[u8],
        mut each: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let (mut iterator, mut wanted) = (self.iterate(place, ENTRY, from)?, true);
        while let Some((key, value)) = iterator.item() {
            if !wanted {
                return Ok(Some(key[PREFIX..].to_vec()));
            }
            wanted = each(&key[PREFIX..], value);
            iterator.next();
        }
        iterator.status()?;
        Ok(None)
    }

    /// Removes up to `limit` timers due from `from` to `until`. Returns their keys, and when the next one is due.
    pub fn take_timers(&self, place: Place, from: i64, until: i64, limit: usize) -> Result<(Keys, i64)> {
        let (mut iterator, mut keys, mut writes) =
            (self.iterate(place, TIMER, &sortable(from))?, Keys::default(), Writes::new(place));
        let mut next_due = NEVER;
        while let Some(timer) = iterator.key() {
            let (due, key) =
                timer[PREFIX..].split_first_chunk().ok_or_else(|| Error::Internal("a timer has no time".into()))?;
            let due = i64::from_be_bytes(*due) ^ i64::MIN;
            if due > until || keys.len() == limit {
                next_due = due;
                break;
            }
            keys.push_with(|out| out.extend_from_slice(key));
            writes.batch.delete(timer);
            iterator.next();
        }
        iterator.status()?;
        self.write(writes)?;
        Ok((keys, next_due))
    }

    pub fn drop_timers(&self, place: Place) -> Result<()> {
        if !self.iterate(place, TIMER, &[])?.valid() {
            return Ok(());
        }
        let mut writes = Writes::new(place);
        writes.batch.delete_range(place.prefix(TIMER), place.prefix(TIMER + 1));
        self.write(writes)
    }

    /// Deletes every table but those in `kept`, which is sorted.
    pub fn keep_only(&self, kept: &[u32]) -> Result<()> {
        let mut writes = Writes::new(Place { table: 0, shard: 0 });
        let starts = std::iter::once(0).chain(kept.iter().map(|table| table + 1));
        for (start, end) in starts.zip(kept.iter().copied().chain([u32::MAX])).filter(|(start, end)| start < end) {
            writes.batch.delete_range(start.to_be_bytes(), end.to_be_bytes());
        }
        self.write(writes)
    }

    /// Makes `folder` a database of its own that holds all that has been written. Its large files are hard links.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        Ok(Checkpoint::new(self.db()?)?.create_checkpoint(folder)?)
    }
}
