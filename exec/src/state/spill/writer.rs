//! Writes sorted records to RocksDB.
//!
//! Many records become SST files, which RocksDB takes over as they are. That is several times as fast as inserting them
//! into its write buffer, but each file costs a few syncs. So few records go through the write buffer.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::Relaxed;

use rocksdb::{IngestExternalFileOptions, SstFileWriter, WriteBatch};
use tempfile::TempPath;

use super::{Family, PageAddress, ROW_TAG, ShardId, SpillStore, TIMER_TAG, encode_time, options};
use crate::data::codec::{Records, put_keyed, split_keyed};
use crate::{Error, Result};

/// Records become files once they take this much memory.
const MIN_BYTES_FOR_FILES: usize = 1 << 20;
/// A run's id is the number of its writer, and then this many bits that count the writer's runs.
pub(super) const RUN_COUNT_BITS: u32 = 24;

/// Takes records in the order of their RocksDB keys: by table, by shard, and then rows before timers. Pages have an
/// order of their own, by table and by run.
///
/// A record may not be readable until [`SpillWriter::finish`] returns, so nothing may use its shard until then.
pub(in crate::state) struct SpillWriter<'a> {
    rows: FamilyWriter<'a>,
    pages: FamilyWriter<'a>,
    next_run_id: Option<u64>,
    /// The table of the latest page.
    page_table: Option<u32>,
    /// A buffer for one RocksDB key at a time.
    key: Vec<u8>,
}

impl<'a> SpillWriter<'a> {
    pub(in crate::state) fn new(spill: &'a SpillStore) -> Self {
        SpillWriter {
            rows: FamilyWriter::new(spill, Family::Rows),
            pages: FamilyWriter::new(spill, Family::Pages),
            next_run_id: None,
            page_table: None,
            key: Vec::new(),
        }
    }

    pub(in crate::state) fn put_row(&mut self, shard: ShardId, key: &[u8], value: &[u8]) -> Result<()> {
        self.write_row(shard, ROW_TAG, &[key], Some(value))
    }

    pub(in crate::state) fn delete_row(&mut self, shard: ShardId, key: &[u8]) -> Result<()> {
        self.write_row(shard, ROW_TAG, &[key], None)
    }

    pub(in crate::state) fn put_timer(&mut self, shard: ShardId, due: i64, key: &[u8]) -> Result<()> {
        self.write_row(shard, TIMER_TAG, &[&encode_time(due), key], Some(&[]))
    }

    fn write_row(&mut self, shard: ShardId, tag: u8, key_parts: &[&[u8]], value: Option<&[u8]>) -> Result<()> {
        self.key.clear();
        self.key.extend_from_slice(&shard.prefix(tag));
        for part in key_parts {
            self.key.extend_from_slice(part);
        }
        self.rows.write(&self.key, value)
    }

    /// Returns an id that no run has. One writer's ids are consecutive, so its files overlap no others.
    pub(in crate::state) fn new_run_id(&mut self) -> u64 {
        let spill = self.pages.spill;
        let next = self.next_run_id.get_or_insert_with(|| spill.next_writer.fetch_add(1, Relaxed) << RUN_COUNT_BITS);
        std::mem::replace(next, *next + 1)
    }

    pub(in crate::state) fn put_page(&mut self, address: PageAddress, page: &[u8]) -> Result<()> {
        // A file of two tables would overlap the older pages of the second.
        if self.page_table.replace(address.table).is_some_and(|table| table != address.table) {
            self.pages.finish()?;
        }
        self.pages.write(&address.key(), Some(page))
    }

    /// Makes all the records readable.
    pub(in crate::state) fn finish(mut self) -> Result<()> {
        self.rows.finish()?;
        self.pages.finish()
    }
}

/// Writes sorted records to one column family.
struct FamilyWriter<'a> {
    spill: &'a SpillStore,
    family: Family,
    /// The records so far, while they are too few for a file. Each value has a last byte that is 0 for a deletion.
    buffered: Records,
    open_file: Option<SstFileWriter<'a>>,
    /// The files that have been begun, which are removed if RocksDB never takes them.
    paths: Vec<TempPath>,
}

/// Returns the key of a buffered record, and its value unless it is a deletion.
fn parse_buffered(record: &[u8]) -> (&[u8], Option<&[u8]>) {
    let (key, value) = split_keyed(record);
    (key, value.strip_suffix(&[1]))
}

impl<'a> FamilyWriter<'a> {
    fn new(spill: &'a SpillStore, family: Family) -> Self {
        FamilyWriter { spill, family, buffered: Records::default(), open_file: None, paths: Vec::new() }
    }

    /// Writes one record, or deletes it if there is no `value`.
    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if !self.paths.is_empty() {
            return self.write_to_file(key, value);
        }
        let write_value = |out: &mut Vec<u8>| {
            out.extend_from_slice(value.unwrap_or_default());
            out.push(value.is_some().into());
        };
        self.buffered.push(|out| put_keyed(key, write_value, out));

        if self.buffered.bytes() >= MIN_BYTES_FOR_FILES {
            for (key, value) in std::mem::take(&mut self.buffered).iter().map(parse_buffered) {
                self.write_to_file(key, value)?;
            }
        }
        Ok(())
    }

    fn write_to_file(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let mut file = match self.open_file.take() {
            Some(file) => file,
            None => self.begin_file()?,
        };
        match value {
            Some(value) => file.put(key, value)?,
            None => file.delete(key)?,
        }
        if file.file_size() >= options::file_bytes(self.spill.memory) {
            file.finish()?;
        } else {
            self.open_file = Some(file);
        }
        Ok(())
    }

    /// Begins a file in the database's own folder, so that RocksDB can take it without copying it.
    fn begin_file(&mut self) -> Result<SstFileWriter<'a>> {
        let database = self.spill.database()?;
        let folder = database.db.path();
        // The file ends up in checkpoints, so it gets the usual permissions and not a temporary file's.
        let permissions = Permissions::from_mode(0o666);
        let created = tempfile::Builder::new().prefix("incoming-").permissions(permissions).tempfile_in(folder);
        let path = created.map_err(Error::io("create a file in", folder))?.into_temp_path();

        let file = SstFileWriter::create(&database.options[self.family as usize]);
        file.open(&path)?;
        self.paths.push(path);
        Ok(file)
    }

    /// Makes the records so far readable, and starts again with none.
    fn finish(&mut self) -> Result<()> {
        if self.paths.is_empty() {
            let mut batch = WriteBatch::default();
            for (key, value) in std::mem::take(&mut self.buffered).iter().map(parse_buffered) {
                let family = self.spill.family(self.family)?;
                match value {
                    Some(value) => batch.put_cf(family, key, value),
                    None => batch.delete_cf(family, key),
                }
            }
            return self.spill.write_batch(batch);
        }

        if let Some(mut file) = self.open_file.take() {
            file.finish()?;
        }
        // RocksDB drops such a file from the system's page cache as it writes it. One read from start to end brings it
        // back, where lookups would each wait for the disk.
        let paths = std::mem::take(&mut self.paths);
        for path in &paths {
            File::open(path)
                .and_then(|mut file| io::copy(&mut file, &mut io::sink()))
                .map_err(Error::io("read", path))?;
        }
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let family = self.spill.family(self.family)?;
        Ok(self.spill.db()?.ingest_external_file_cf_opts(family, &options, paths.iter().collect())?)
    }
}
