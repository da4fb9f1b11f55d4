//! The checksum by which a stored file is known to be whole.

use std::io::{self, BufRead};

/// Reads `input` to its end, and returns the CRC-32 of its bytes.
pub fn crc_of(mut input: impl BufRead) -> io::Result<u32> {
    let mut crc = crc32fast::Hasher::new();
    loop {
        let bytes = input.fill_buf()?;
        let length = bytes.len();
        if length == 0 {
            return Ok(crc.finalize());
        }
        crc.update(bytes);
        input.consume(length);
    }
}
