//! The bytes in which a sink's output goes from its encoder to its publisher, perhaps by way of a checkpoint.
//!
//! A record is its length, 32 bits and little-endian, then its bytes. This is part of the stored format.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use weir_exec::{Error, Result};

const READ_BUFFER: usize = 256 << 10;

/// Makes a record of what `write` appends.
pub(crate) fn write_record(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let head = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - head - 4) as u32;
    out[head..head + 4].copy_from_slice(&length.to_le_bytes());
}

/// Reads records one at a time, so that an outbox need not fit in memory.
pub(crate) struct RecordReader<'a> {
    input: Box<dyn BufRead + 'a>,
    /// What an error calls the input.
    path: &'a Path,
    record: Vec<u8>,
}

impl<'a> RecordReader<'a> {
    /// Reads records from memory, as `Publisher::write` is given them.
    pub(crate) fn from_bytes(bytes: &'a [u8]) -> RecordReader<'a> {
        RecordReader { input: Box::new(bytes), path: Path::new("a sink's output"), record: Vec::new() }
    }

    /// Reads records from an outbox, which is the checkpoint's file that `Publisher::publish` is given.
    pub(crate) fn open(path: &'a Path) -> Result<RecordReader<'a>> {
        let file = File::open(path).map_err(Error::io("read", path))?;
        Ok(RecordReader { input: Box::new(BufReader::with_capacity(READ_BUFFER, file)), path, record: Vec::new() })
    }

    /// Returns the next record, or None at the end.
    pub(crate) fn read(&mut self) -> Result<Option<&[u8]>> {
        let found = self.advance().map_err(Error::io("read", self.path))?;
        Ok(found.then_some(self.record.as_slice()))
    }

    /// Reads the next record into `self.record`, and returns whether there was one.
    fn advance(&mut self) -> io::Result<bool> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut head = [0; 4];
        self.input.read_exact(&mut head)?;
        let length = u32::from_le_bytes(head) as usize;
        self.record.clear();
        if let Some(whole) = self.input.fill_buf()?.get(..length) {
            self.record.extend_from_slice(whole);
            self.input.consume(length);
            return Ok(true);
        }
        // The buffer grows with what is really there, so a damaged length allocates nothing.
        if Read::take(&mut self.input, length as u64).read_to_end(&mut self.record)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_whole_or_not_at_all() {
        let mut bytes = Vec::new();
        write_record(&mut bytes, |_| {});
        write_record(&mut bytes, |out| out.extend_from_slice(b"abc"));
        assert_eq!(bytes, b"\0\0\0\0\x03\0\0\0abc");
        let mut records = RecordReader::from_bytes(&bytes[..bytes.len() - 1]);
        assert_eq!(records.read().unwrap(), Some(b"".as_slice()));
        assert!(records.read().is_err());
    }
}
