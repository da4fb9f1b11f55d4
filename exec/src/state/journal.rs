//! Journal files. Each holds one checkpoint's blocks of warm shards, in any order, then an index of them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::data::codec::{Reader, put_int};
use crate::parallel::lock;
use crate::{Error, Result};

/// What a checkpoint records of a journal file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub name: String,
    pub bytes: u64,
    index_at: u64,
    index_crc: u32,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub table: u32,
    pub shard: usize,
    /// Whether the shard's earlier blocks no longer count.
    pub replaces: bool,
    at: u64,
    pub length: usize,
    crc: u32,
}

pub struct JournalWriter {
    path: PathBuf,
    file: File,
    /// The end of the last block, and the index so far.
    written: Mutex<(u64, Vec<u8>)>,
}

impl JournalWriter {
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path).map_err(Error::io("create", &path))?;
        Ok(JournalWriter { path, file, written: Mutex::default() })
    }

    pub fn append(&self, table: u32, shard: usize, block: &[u8], replaces: bool) -> Result<()> {
        let crc = crc32fast::hash(block);
        let at = {
            let (end, index) = &mut *lock(&self.written);
            let fields = [table.into(), shard as i64, replaces.into(), *end as i64, block.len() as i64, crc.into()];
            fields.into_iter().for_each(|field| put_int(field, index));
            std::mem::replace(end, *end + block.len() as u64)
        };
        self.file.write_all_at(block, at).map_err(Error::io("write", &self.path))
    }

    /// None if it got no block. The file is not synced yet.
    pub fn finish(self) -> Result<Option<Journal>> {
        let (index_at, index) = &*lock(&self.written);
        if index.is_empty() {
            return std::fs::remove_file(&self.path).map(|()| None).map_err(Error::io("remove", &self.path));
        }
        self.file.write_all_at(index, *index_at).map_err(Error::io("write", &self.path))?;
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Some(Journal {
            name,
            bytes: index_at + index.len() as u64,
            index_at: *index_at,
            index_crc: crc32fast::hash(index),
        }))
    }
}

pub struct JournalReader {
    path: PathBuf,
    file: File,
    pub blocks: Vec<Block>,
}

impl JournalReader {
    pub fn open(folder: &Path, journal: &Journal) -> Result<Self> {
        let path = folder.join(&journal.name);
        let file = File::open(&path).map_err(Error::io("open", &path))?;
        let mut reader = JournalReader { path, file, blocks: Vec::new() };
        let index = reader.checked(journal.index_at, (journal.bytes - journal.index_at) as usize, journal.index_crc)?;
        let mut index = Reader(&index);
        while !index.0.is_empty() {
            let [table, shard, replaces, at, length, crc] = std::array::from_fn(|_| index.size());
            reader.blocks.push(Block {
                table: table as u32,
                shard,
                replaces: replaces != 0,
                at: at as u64,
                length,
                crc: crc as u32,
            });
        }
        Ok(reader)
    }

    pub fn read(&self, block: &Block) -> Result<Vec<u8>> {
        self.checked(block.at, block.length, block.crc)
    }

    fn checked(&self, at: u64, length: usize, crc: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, at).map_err(Error::io("read", &self.path))?;
        if crc32fast::hash(&bytes) == crc { Ok(bytes) } else { Err(Error::damaged(&self.path, "fails its checksum")) }
    }
}
