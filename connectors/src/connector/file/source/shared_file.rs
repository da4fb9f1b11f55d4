//! A file that many threads can read at once.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::input::feed::buffered;
use crate::input::piece::ReadAt;

/// The library's reader for `File` moves a cursor that all threads would share.
#[derive(Clone)]
pub struct SharedFile {
    pub file: Arc<File>,
    pub size: u64,
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<ReadAt>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(ReadAt(Arc::clone(&self.file), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF("a part of it lies beyond its end".into()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

impl SharedFile {
    pub fn crc(&self) -> io::Result<u32> {
        let (mut reader, mut hasher) = (buffered(ReadAt(Arc::clone(&self.file), 0)), crc32fast::Hasher::new());
        loop {
            let block = reader.fill_buf()?;
            let length = block.len();
            if length == 0 {
                return Ok(hasher.finalize());
            }
            hasher.update(block);
            reader.consume(length);
        }
    }
}
