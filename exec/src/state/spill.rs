//! The RocksDB database that holds the entries and timers of all spilled shards. It is opened when first needed.
//!
//! | Record | RocksDB key | RocksDB value |
//! | --- | --- | --- |
//! | Entry | table id, shard, `0`, key | the entry's timer and value |
//! | Timer | table id, shard, `1`, due time, key | empty |
//!
//! Numbers are big-endian, so a shard's entries lie together in key order, and its timers in order of time. A timer
//! record is only a hint to look at its key, since the entry has the true due time. The timer records of removed or
//! rescheduled entries are therefore left in place until they are due.
//!
//! Nothing here is durable by itself. There is no write-ahead log, and each run starts from a checkpoint's copy.

use std::fs::File;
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

const ENTRY_TAG: u8 = 0;
const TIMER_TAG: u8 = 1;
/// The length of the table id, shard and tag with which every RocksDB key starts.
const PREFIX_LENGTH: usize = 6;

/// Identifies one shard of one state table.
#[derive(Clone, Copy)]
pub(super) struct ShardId {
    pub table: u32,
    pub shard: u8,
}

impl ShardId {
    /// The start of the RocksDB key of each of the shard's records that have this tag.
    fn prefix(self, tag: u8) -> Vec<u8> {
        [&self.table.to_be_bytes()[..], &[self.shard, tag]].concat()
    }
}

/// Flips the sign bit, so that the bytes sort as the times do.
fn encode_time(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

fn decode_time(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}

/// A batch of writes to one shard, which [`SpillStore::write`] applies.
pub(super) struct ShardWrites {
    batch: WriteBatch,
    /// A buffer for one RocksDB key at a time. It always starts with the table id and the shard.
    key: Vec<u8>,
    /// A buffer for one RocksDB value at a time.
    value: Vec<u8>,
}

impl ShardWrites {
    pub(crate) fn new(shard: ShardId) -> Self {
        ShardWrites { batch: WriteBatch::default(), key: shard.prefix(ENTRY_TAG), value: Vec::new() }
    }

    fn set_key(&mut self, tag: u8, parts: &[&[u8]]) {
        self.key.truncate(PREFIX_LENGTH - 1);
        self.key.push(tag);
        for part in parts {
            self.key.extend_from_slice(part);
        }
    }

    /// Stores the bytes that `save` appends as the entry of `key`.
    pub(crate) fn put_entry(&mut self, key: &[u8], save: impl FnOnce(&mut Vec<u8>)) {
        self.set_key(ENTRY_TAG, &[key]);
        self.value.clear();
        save(&mut self.value);
        self.batch.put(&self.key, &self.value);
    }

    pub(crate) fn put_timer(&mut self, due: i64, key: &[u8]) {
        self.set_key(TIMER_TAG, &[&encode_time(due), key]);
        self.batch.put(&self.key, []);
    }

    pub(crate) fn delete_entry(&mut self, key: &[u8]) {
        self.set_key(ENTRY_TAG, &[key]);
        self.batch.delete(&self.key);
    }
}

/// The timer records that [`SpillStore::take_timers`] has removed.
pub(super) struct DueTimers {
    /// The key of each timer. A key may repeat, and its entry may be gone or no longer due.
    pub keys: Keys,
    /// When the shard's first remaining timer is due, or [`NEVER`].
    pub next_due: i64,
}

/// The disk space of one store: its RocksDB database, and temporary files beside it.
pub(crate) struct SpillStore {
    /// This field is declared first, so that the database closes before its temporary folder is removed.
    db: OnceLock<DB>,
    /// The database's folder, which is inside the state folder. Without `--state` there is none.
    folder: Option<PathBuf>,
    /// The folder that is used if `folder` is `None`. Its lock also lets only one thread open the database.
    temporary_folder: Mutex<Option<TempDir>>,
    /// The bytes that RocksDB may use for its block cache and write buffers.
    memory: usize,
}

impl SpillStore {
    /// Touches no disk yet. RocksDB will get `memory` bytes, and `folder` or else a temporary one.
    pub(crate) fn new(folder: Option<PathBuf>, memory: usize) -> Self {
        SpillStore { db: OnceLock::new(), folder, temporary_folder: Mutex::new(None), memory }
    }

    /// Creates a file on the same disk as the database. The file vanishes when it is closed.
    pub(super) fn scratch_file(&self) -> Result<File> {
        let folder = match self.folder.as_deref().and_then(Path::parent) {
            Some(state_folder) => state_folder.to_path_buf(),
            None => std::env::temp_dir(),
        };
        tempfile::tempfile_in(&folder).map_err(Error::io("create a temporary file in", &folder))
    }

    /// Whether the database has been needed yet, which means that some shard is or has been spilled.
    pub(crate) fn is_open(&self) -> bool {
        self.db.get().is_some()
    }

    /// Returns the database, and opens it on the first call.
    fn db(&self) -> Result<&DB> {
        if let Some(db) = self.db.get() {
            return Ok(db);
        }
        let mut temporary_folder = lock(&self.temporary_folder);
        // Another thread may have opened it while this one waited for the lock.
        if let Some(db) = self.db.get() {
            return Ok(db);
        }

        let folder = match &self.folder {
            Some(folder) => folder.as_path(),
            None => {
                let created =
                    TempDir::with_prefix("weir-").map_err(Error::io("create a folder in", &std::env::temp_dir()))?;
                temporary_folder.insert(created).path()
            }
        };
        let db = DB::open(&self.options(), folder)?;
        Ok(self.db.get_or_init(|| db))
    }

    /// Five eighths of the memory go to the block cache, and three sixteenths to each of two write buffers.
    fn options(&self) -> Options {
        let mut cache = LruCacheOptions::default();
        cache.set_capacity(self.memory / 8 * 5);
        cache.set_num_shard_bits(2);

        let mut blocks = BlockBasedOptions::default();
        blocks.set_block_cache(&Cache::new_lru_cache_opts(&cache));
        blocks.set_bloom_filter(10.0, false);
        // Filters and indexes grow with the state, so they live in the cache. A batch goes through the shards in
        // order, and a small file holds few shards, so a file's filter and index are loaded once for many keys.
        blocks.set_cache_index_and_filter_blocks(true);

        let write_buffer_bytes = (self.memory / 16 * 3).clamp(1 << 20, 256 << 20);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&blocks);
        options.set_write_buffer_size(write_buffer_bytes);
        options.set_max_write_buffer_number(2);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        options.set_target_file_size_base((self.memory as u64 / 8).clamp(2 << 20, 64 << 20));
        options.set_max_bytes_for_level_base(write_buffer_bytes as u64 * 4);
        // Entries are short and compact already, and each lookup would have to decompress a whole block.
        options.set_compression_type(DBCompressionType::None);
        options.set_max_open_files(400);
        options.set_keep_log_file_num(1);
        options.set_log_level(rocksdb::LogLevel::Warn);
        options.set_avoid_unnecessary_blocking_io(true);
        options
    }

    pub(super) fn write(&self, writes: ShardWrites) -> Result<()> {
        self.write_batch(writes.batch)
    }

    fn write_batch(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        Ok(self.db()?.write_opt(batch, &options)?)
    }

    /// Looks up the sorted `keys`. For each that has an entry, gives `on_entry` its index among them and the entry.
    pub(super) fn get<'a>(
        &self,
        shard: ShardId,
        keys: impl Iterator<Item = &'a [u8]>,
        mut on_entry: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let prefix = shard.prefix(ENTRY_TAG);
        let results = self.db()?.multi_get(keys.map(|key| [&prefix, key].concat()));
        for (index, result) in results.into_iter().enumerate() {
            if let Some(stored) = result? {
                on_entry(index, &stored);
            }
        }
        Ok(())
    }

    /// Iterates over the shard's records with this tag, from the first whose key after the prefix is at least `from`.
    fn iterate(&self, shard: ShardId, tag: u8, from: &[u8]) -> Result<DBRawIterator<'_>> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(shard.prefix(tag + 1));
        options.fill_cache(false);
        let mut iterator = self.db()?.raw_iterator_opt(options);
        iterator.seek([&shard.prefix(tag), from].concat());
        Ok(iterator)
    }

    /// Gives `on_entry` each key from `from_key` on, in order and with its entry, until it returns false.
    ///
    /// Returns the first key that was not given, if there is one.
    pub(super) fn scan(
        &self,
        shard: ShardId,
        from_key: &[u8],
        mut on_entry: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let mut iterator = self.iterate(shard, ENTRY_TAG, from_key)?;
        let mut wants_more = true;
        while let Some((prefixed_key, stored)) = iterator.item() {
            let key = &prefixed_key[PREFIX_LENGTH..];
            if !wants_more {
                return Ok(Some(key.to_vec()));
            }
            wants_more = on_entry(key, stored);
            iterator.next();
        }
        iterator.status()?;
        Ok(None)
    }

    /// Removes the earliest timer records, up to `limit` of them, that are due from `from` to `until` inclusive.
    pub(super) fn take_timers(&self, shard: ShardId, from: i64, until: i64, limit: usize) -> Result<DueTimers> {
        let mut iterator = self.iterate(shard, TIMER_TAG, &encode_time(from))?;
        let mut timers = DueTimers { keys: Keys::default(), next_due: NEVER };
        let mut deletes = WriteBatch::default();
        while let Some(record) = iterator.key() {
            let Some((due, key)) = record[PREFIX_LENGTH..].split_first_chunk() else {
                return Err(Error::Internal("a timer has no time".into()));
            };
            let due = decode_time(*due);
            if due > until || timers.keys.len() == limit {
                timers.next_due = due;
                break;
            }
            timers.keys.push_with(|out| out.extend_from_slice(key));
            deletes.delete(record);
            iterator.next();
        }
        iterator.status()?;
        self.write_batch(deletes)?;
        Ok(timers)
    }

    /// Deletes all of the shard's timer records.
    pub(super) fn drop_timers(&self, shard: ShardId) -> Result<()> {
        let has_timers = self.iterate(shard, TIMER_TAG, &[])?.valid();
        if !has_timers {
            return Ok(());
        }
        let mut deletes = WriteBatch::default();
        deletes.delete_range(shard.prefix(TIMER_TAG), shard.prefix(TIMER_TAG + 1));
        self.write_batch(deletes)
    }

    /// Deletes the records of every state table whose id is not in `kept_tables`, which is sorted.
    pub(super) fn retain_tables(&self, kept_tables: &[u32]) -> Result<()> {
        let gap_starts = std::iter::once(0).chain(kept_tables.iter().map(|table| table + 1));
        let gap_ends = kept_tables.iter().copied().chain([u32::MAX]);
        let mut deletes = WriteBatch::default();
        for (start, end) in gap_starts.zip(gap_ends) {
            if start < end {
                deletes.delete_range(start.to_be_bytes(), end.to_be_bytes());
            }
        }
        self.write_batch(deletes)
    }

    /// Makes `folder` a database of its own that holds all that has been written. Its SST files are hard links.
    pub(crate) fn copy_to(&self, folder: &Path) -> Result<()> {
        Ok(Checkpoint::new(self.db()?)?.create_checkpoint(folder)?)
    }
}
