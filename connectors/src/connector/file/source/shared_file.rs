//! Lets many threads read one Parquet file at once.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::input::lines::buffered;
use crate::input::segment::OffsetReader;

/// A file that is read by offset. The Parquet library's own reader for `File` moves a cursor that all threads would
/// share.
#[derive(Clone)]
pub(crate) struct SharedFile {
    pub file: Arc<File>,
    pub size: u64,
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<OffsetReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(OffsetReader::new(&self.file, start)))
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
    /// Reads the whole file, and returns its CRC-32.
    pub(crate) fn crc(&self) -> io::Result<u32> {
        let mut reader = buffered(OffsetReader::new(&self.file, 0));
        let mut hasher = crc32fast::Hasher::new();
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
