//! Journal files, in which checkpoints store the shards that are in memory.
//!
//! A checkpoint writes at most one file. The file holds one block for each shard that changed, in any order, and then
//! an index of the blocks. Replaying a shard's blocks from the oldest file to the newest gives the shard back.
//! `shard/journaling.rs` says what is inside a block.
//!
//! Every byte is covered by a CRC-32: the index has each block's, and the checkpoint's manifest has the index's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::data::codec::{ValueReader, put_int};
use crate::parallel::lock;
use crate::{Error, Result};

/// A smaller block is not worth a request of its own to the disk.
const MIN_WRITEBACK_BYTES: usize = 256 << 10;

/// What a checkpoint's manifest records of a journal file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JournalFile {
    /// The file's name within the state folder.
    pub name: String,
    /// The file's length.
    pub bytes: u64,
    /// Where the index starts. It runs to the end of the file.
    #[serde(rename = "index_at")]
    index_offset: u64,
    index_crc: u32,
}

/// How much of each shard a journal file holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JournalKind {
    /// The file holds the changes since the last checkpoint, and is replayed after the earlier files.
    Incremental,
    /// The file holds every entry, and the earlier files are dropped.
    Full,
}

/// One shard's part of a journal file.
pub(super) struct JournalBlock {
    pub bytes: Vec<u8>,
    /// Whether the shard's blocks in earlier files no longer count.
    pub replaces: bool,
}

/// What a file's index says of one block.
#[derive(Clone, Copy)]
pub(crate) struct BlockHandle {
    /// The id of the state table.
    pub table: u32,
    pub shard: usize,
    /// Whether the shard's blocks in earlier files no longer count.
    pub replaces: bool,
    offset: u64,
    /// The block's length in bytes.
    pub length: usize,
    crc: u32,
}

impl BlockHandle {
    fn encode(&self, out: &mut Vec<u8>) {
        put_int(self.table.into(), out);
        put_int(self.shard as i64, out);
        put_int(self.replaces.into(), out);
        put_int(self.offset as i64, out);
        put_int(self.length as i64, out);
        put_int(self.crc.into(), out);
    }

    fn decode(index: &mut ValueReader) -> Self {
        BlockHandle {
            table: index.int() as u32,
            shard: index.size(),
            replaces: index.int() != 0,
            offset: index.int() as u64,
            length: index.size(),
            crc: index.int() as u32,
        }
    }
}

/// Writes one journal file. Many threads may append to it at once.
pub(super) struct JournalWriter {
    path: PathBuf,
    file: File,
    appended: Mutex<AppendedBlocks>,
}

/// The blocks that have been given room in the file so far.
#[derive(Default)]
struct AppendedBlocks {
    /// The offset just past the last block.
    end: u64,
    /// The encoded handle of each block.
    index: Vec<u8>,
}

impl JournalWriter {
    pub(crate) fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path).map_err(Error::io("create", &path))?;
        Ok(JournalWriter { path, file, appended: Mutex::default() })
    }

    pub(crate) fn append(&self, table: u32, shard: usize, block: &JournalBlock) -> Result<()> {
        let length = block.bytes.len();
        let crc = crc32fast::hash(&block.bytes);

        // The lock is held only to reserve a range of the file, so that threads write their blocks in parallel.
        let offset = {
            let mut appended = lock(&self.appended);
            let offset = appended.end;
            BlockHandle { table, shard, replaces: block.replaces, offset, length, crc }.encode(&mut appended.index);
            appended.end += length as u64;
            offset
        };
        self.file.write_all_at(&block.bytes, offset).map_err(Error::io("write", &self.path))?;
        self.start_writeback(offset, length);
        Ok(())
    }

    /// Has the system start to write a large block to the disk, so that the checkpoint has less to wait for. It does not
    /// wait for the outcome, and so leaves any error for the sync to find.
    fn start_writeback(&self, offset: u64, length: usize) {
        #[cfg(target_os = "linux")]
        if length >= MIN_WRITEBACK_BYTES {
            use std::os::fd::AsRawFd;
            // SAFETY: this call takes only numbers, and the file is open.
            unsafe {
                libc::sync_file_range(self.file.as_raw_fd(), offset as _, length as _, libc::SYNC_FILE_RANGE_WRITE)
            };
        }
    }

    /// Writes the index, but does not sync the file. If no block was appended, removes the file and returns `None`.
    pub(crate) fn finish(self) -> Result<Option<JournalFile>> {
        let AppendedBlocks { end, index } = &*lock(&self.appended);
        if index.is_empty() {
            std::fs::remove_file(&self.path).map_err(Error::io("remove", &self.path))?;
            return Ok(None);
        }

        self.file.write_all_at(index, *end).map_err(Error::io("write", &self.path))?;
        Ok(Some(JournalFile {
            name: self.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            bytes: end + index.len() as u64,
            index_offset: *end,
            index_crc: crc32fast::hash(index),
        }))
    }
}

/// An open journal file whose index has been read and verified.
pub(crate) struct JournalReader {
    path: PathBuf,
    file: File,
    pub blocks: Vec<BlockHandle>,
}

impl JournalReader {
    pub(crate) fn open(folder: &Path, journal: &JournalFile) -> Result<Self> {
        let path = folder.join(&journal.name);
        let file = File::open(&path).map_err(Error::io("open", &path))?;
        let mut reader = JournalReader { path, file, blocks: Vec::new() };

        let index_length = (journal.bytes - journal.index_offset) as usize;
        let index = reader.read_verified(journal.index_offset, index_length, journal.index_crc)?;
        let mut index = ValueReader::new(&index);
        while !index.is_empty() {
            reader.blocks.push(BlockHandle::decode(&mut index));
        }
        Ok(reader)
    }

    /// Reads a block's bytes and verifies their checksum.
    pub(crate) fn read(&self, block: &BlockHandle) -> Result<Vec<u8>> {
        self.read_verified(block.offset, block.length, block.crc)
    }

    fn read_verified(&self, offset: u64, length: usize, crc: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(Error::io("read", &self.path))?;
        if crc32fast::hash(&bytes) != crc {
            return Err(Error::damaged(&self.path, "fails its checksum"));
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_come_back_with_their_table_and_shard() {
        let folder = tempfile::tempdir().unwrap();
        let written = [(7, 255, true, vec![1; 300]), (u32::MAX, 0, false, Vec::new()), (0, 3, false, vec![2, 3])];
        let writer = JournalWriter::create(folder.path().join("journal-1")).unwrap();
        for (table, shard, replaces, bytes) in written.clone() {
            writer.append(table, shard, &JournalBlock { bytes, replaces }).unwrap();
        }
        let journal = writer.finish().unwrap().unwrap();
        assert_eq!(journal.bytes, std::fs::metadata(folder.path().join("journal-1")).unwrap().len());

        let reader = JournalReader::open(folder.path(), &journal).unwrap();
        let read = |block: &BlockHandle| (block.table, block.shard, block.replaces, reader.read(block).unwrap());
        assert_eq!(reader.blocks.iter().map(read).collect::<Vec<_>>(), written);
    }

    #[test]
    fn a_journal_without_blocks_leaves_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal-1");
        assert_eq!(JournalWriter::create(path.clone()).unwrap().finish().unwrap(), None);
        assert!(!path.exists());
    }

    #[test]
    fn the_manifest_keeps_its_field_names() {
        let journal = JournalFile { name: "journal-1".into(), bytes: 9, index_offset: 2, index_crc: 5 };
        let stored = r#"{"name":"journal-1","bytes":9,"index_at":2,"index_crc":5}"#;
        assert_eq!(serde_json::to_string(&journal).unwrap(), stored);
    }
}
