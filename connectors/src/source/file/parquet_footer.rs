//! Opens a Parquet file so that many threads can read it, and says what its footer holds.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use weir_exec::{Error, Result};
use weir_planner::text::TimeFormat;
use weir_planner::{Field, Type};

use crate::source::feed::buffered;
use crate::source::piece::ReadAt;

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
    pub fn footer(&self, name: &str) -> Result<ArrowReaderMetadata> {
        ArrowReaderMetadata::load(self, ArrowReaderOptions::new()).map_err(|error| unreadable(name, error))
    }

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

pub fn unreadable(name: &str, cause: impl Display) -> Error {
    Error::outside(format!("cannot read {name} as Parquet: {cause}"), "check its format, and that it is whole")
}

pub fn stored_fields(file: Arc<File>, size: u64, name: &str, time: &TimeFormat) -> Result<Vec<Field>> {
    let footer = SharedFile { file, size }.footer(name)?;
    let fields = footer.schema().fields().iter().map(|field| {
        let ty = Type::from_arrow(field.data_type()).filter(|ty| *ty != Type::Null);
        Field::plain(field.name(), ty.unwrap_or(Type::String), time)
    });
    Ok(fields.collect())
}
