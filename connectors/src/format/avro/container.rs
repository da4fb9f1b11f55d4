//! The framing of an object container file: a header, and then data blocks.
//!
//! The header is four magic bytes, a metadata map that holds the schema and the codec, and a sync marker of 16 bytes. A
//! block is its count of datums, its size, the compressed datums, and the sync marker again. So a file is complete
//! after any block, and can be appended to. No length in a file is trusted: memory is taken only for bytes that are
//! really there.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use weir_exec::Error;
use weir_values::excerpt;
use xxhash_rust::xxh3::xxh3_128;

use super::DecodeResult;
use super::encoding::{MAX_LONG_BYTES, put_bytes, put_count, take_long};

const MAGIC: [u8; 4] = *b"Obj\x01";
const SCHEMA_KEY: &[u8] = b"avro.schema";
const CODEC_KEY: &[u8] = b"avro.codec";
/// The limit for one key or value of the header.
const MAX_METADATA_BYTES: usize = 16 << 20;
/// The limit for one block, both as it is stored and once it is decompressed.
pub(super) const MAX_BLOCK_BYTES: usize = 256 << 20;

/// Why a file cannot be read. One that is made from plain text says that the file is damaged, or is not Avro.
#[derive(Debug, PartialEq)]
pub(crate) struct ContainerError {
    cause: String,
    hint: &'static str,
}

pub(super) type ContainerResult<T> = Result<T, ContainerError>;

impl ContainerError {
    /// The error for a file that may well be valid Avro, but needs something that weir does not have or allow.
    pub(super) fn unsupported(cause: String, hint: &'static str) -> ContainerError {
        ContainerError { cause, hint }
    }

    /// The error for a block that would take too much memory.
    pub(super) fn block_too_large(cause: String) -> ContainerError {
        ContainerError::unsupported(cause, "write the file again with smaller blocks")
    }

    /// Says that the error is in the block that starts at `offset`.
    pub(crate) fn in_block(self, offset: u64) -> ContainerError {
        ContainerError { cause: format!("the block at byte {offset}: {}", self.cause), ..self }
    }

    pub(crate) fn into_error(self, file_name: &str) -> Error {
        Error::outside(format!("cannot read {file_name} as Avro: {}", self.cause), self.hint)
    }
}

impl From<String> for ContainerError {
    fn from(cause: String) -> ContainerError {
        ContainerError { cause, hint: "check its format, and that it is whole" }
    }
}

impl From<&str> for ContainerError {
    fn from(cause: &str) -> ContainerError {
        cause.to_string().into()
    }
}

/// The bytes that end the header and every block. They are the same throughout one file.
type SyncMarker = [u8; 16];

/// How the blocks of a file are compressed.
#[derive(Clone, Copy)]
enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    fn from_name(name: &[u8]) -> ContainerResult<Codec> {
        match name {
            b"null" => Ok(Codec::Null),
            b"deflate" => Ok(Codec::Deflate),
            b"snappy" => Ok(Codec::Snappy),
            b"zstandard" => Ok(Codec::Zstandard),
            other => {
                let name = excerpt(&String::from_utf8_lossy(other));
                let cause = format!("its codec is {name}, and weir reads only null, deflate, snappy and zstandard");
                Err(ContainerError::unsupported(cause, "write the file again with one of those codecs"))
            }
        }
    }
}

/// What the header of a file says about all of its blocks.
pub(crate) struct ContainerHeader {
    /// The schema of all the file's datums, as JSON.
    pub(super) schema: String,
    codec: Codec,
    sync: SyncMarker,
}

impl ContainerHeader {
    /// Reads the header that `input` starts with, and leaves `input` at the first block.
    pub(crate) fn read(input: &mut impl Read) -> ContainerResult<ContainerHeader> {
        if read_array(input) != Ok(MAGIC) {
            return Err("it does not start as an object container file does".into());
        }

        let mut schema = None;
        let mut codec = Codec::Null;
        loop {
            let count = read_long(input)?;
            if count == 0 {
                break;
            }
            // A negative count of entries is followed by their size.
            if count < 0 {
                read_long(input)?;
            }
            for _ in 0..count.unsigned_abs() {
                let key = read_bytes(input, MAX_METADATA_BYTES)?;
                let value = read_bytes(input, MAX_METADATA_BYTES)?;
                match key.as_slice() {
                    SCHEMA_KEY => schema = String::from_utf8(value).ok(),
                    CODEC_KEY => codec = Codec::from_name(&value)?,
                    _ => {}
                }
            }
        }
        Ok(ContainerHeader { schema: schema.ok_or("its header has no schema")?, codec, sync: read_array(input)? })
    }

    /// Reads the block that `input` starts with.
    pub(crate) fn read_block(&self, input: &mut impl Read) -> ContainerResult<CompressedBlock> {
        let count = usize::try_from(read_long(input)?).map_err(|_| "its count of rows is negative")?;
        let stored = read_bytes(input, MAX_BLOCK_BYTES)?;
        if read_array(input)? != self.sync {
            return Err("it does not end in the file's sync marker".into());
        }
        Ok(CompressedBlock { count, stored: Arc::new(stored), codec: self.codec })
    }
}

/// One data block, still compressed.
pub(crate) struct CompressedBlock {
    /// How many datums the block claims to hold. This is checked only when it is unpacked.
    pub count: usize,
    stored: Arc<Vec<u8>>,
    codec: Codec,
}

impl CompressedBlock {
    pub(crate) fn compressed_bytes(&self) -> usize {
        self.stored.len()
    }

    /// Returns the encoded datums, which follow each other with nothing between them. Gives up, and returns None, as
    /// soon as that would take more than `limit` bytes of new memory.
    pub(super) fn decompress(&self, limit: usize) -> DecodeResult<Option<Arc<Vec<u8>>>> {
        let stored = self.stored.as_slice();
        let data = match self.codec {
            Codec::Null => return Ok(Some(Arc::clone(&self.stored))),
            Codec::Deflate => read_limited(DeflateDecoder::new(stored), limit),
            Codec::Snappy => decompress_snappy(stored, limit),
            Codec::Zstandard => zstd::Decoder::with_buffer(stored).and_then(|decoder| read_limited(decoder, limit)),
        };
        let data = data.map_err(|error| format!("it cannot be decompressed: {error}"))?;
        Ok(data.map(Arc::new))
    }
}

/// Reads `decoder` to its end, but returns None once it has given more than `limit` bytes.
fn read_limited(decoder: impl Read, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut data = Vec::new();
    let length = decoder.take(limit as u64 + 1).read_to_end(&mut data)?;
    Ok((length <= limit).then_some(data))
}

/// In Avro, Snappy's output is followed by the big-endian CRC-32 of the uncompressed data.
fn decompress_snappy(stored: &[u8], limit: usize) -> io::Result<Option<Vec<u8>>> {
    let (compressed, crc) = stored.split_last_chunk().ok_or(ErrorKind::UnexpectedEof)?;
    if snap::raw::decompress_len(compressed)? > limit {
        return Ok(None);
    }
    let data = snap::raw::Decoder::new().decompress_vec(compressed)?;
    if crc32fast::hash(&data) != u32::from_be_bytes(*crc) {
        return Err(io::Error::other("its checksum is wrong"));
    }
    Ok(Some(data))
}

fn describe_io_error(error: io::Error) -> String {
    if error.kind() == ErrorKind::UnexpectedEof { "it is cut off".into() } else { error.to_string() }
}

fn read_array<const N: usize>(input: &mut impl Read) -> DecodeResult<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map_err(describe_io_error)?;
    Ok(bytes)
}

fn read_long(input: &mut impl Read) -> DecodeResult<i64> {
    let mut digits = [0; MAX_LONG_BYTES];
    for digit in &mut digits {
        [*digit] = read_array(input)?;
        if *digit < 0x80 {
            break;
        }
    }
    take_long(&mut digits.as_slice())
}

/// Reads a value of the type `bytes`: a length of at most `limit`, and then that many bytes.
fn read_bytes(input: &mut impl Read, limit: usize) -> DecodeResult<Vec<u8>> {
    let claimed = read_long(input)?;
    let length = usize::try_from(claimed).ok().filter(|length| *length <= limit);
    let length =
        length.ok_or_else(|| format!("it has a length of {claimed} bytes, and the limit is {}MiB", limit >> 20))?;
    let mut bytes = Vec::new();
    if input.take(length as u64).read_to_end(&mut bytes).map_err(describe_io_error)? < length {
        return Err(describe_io_error(ErrorKind::UnexpectedEof.into()));
    }
    Ok(bytes)
}

/// Frames the files that weir writes. Their codec is deflate, which the specification requires every reader to support.
pub(super) struct BlockFramer {
    /// The encoded header, with which a new file starts.
    pub header: Vec<u8>,
    sync: SyncMarker,
}

impl BlockFramer {
    /// The sync marker is a hash of the schema and not random, so that a later run can append blocks to the same file.
    pub(crate) fn new(schema: &str) -> BlockFramer {
        let sync = xxh3_128(schema.as_bytes()).to_le_bytes();
        let mut header = MAGIC.to_vec();
        // The metadata map is one block of two entries, and then the empty block that ends it.
        put_count(2, &mut header);
        for text in [SCHEMA_KEY, schema.as_bytes(), CODEC_KEY, b"deflate"] {
            put_bytes(text, &mut header);
        }
        put_count(0, &mut header);
        header.extend_from_slice(&sync);
        BlockFramer { header, sync }
    }

    /// Appends one block. `data` holds `count` encoded datums.
    pub(crate) fn write_block(&self, count: usize, data: &[u8], out: &mut Vec<u8>) {
        let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::new(2));
        let compressed = encoder.write_all(data).and_then(|()| encoder.finish());
        put_count(count, out);
        put_bytes(&compressed.expect("compressing in memory does not fail"), out);
        out.extend_from_slice(&self.sync);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz::{damaged, seeded};

    fn file() -> Vec<u8> {
        let framer = BlockFramer::new(r#""long""#);
        let mut bytes = framer.header.clone();
        framer.write_block(2, b"\x02\x04", &mut bytes);
        bytes
    }

    fn first_block(mut bytes: &[u8], limit: usize) -> ContainerResult<Option<Vec<u8>>> {
        let block = ContainerHeader::read(&mut bytes)?.read_block(&mut bytes)?;
        Ok(block.decompress(limit)?.map(Arc::unwrap_or_clone))
    }

    #[test]
    fn a_block_comes_back_whole_or_not_at_all() {
        let bytes = file();
        assert_eq!(first_block(&bytes, 2), Ok(Some(b"\x02\x04".to_vec())));
        assert_eq!(first_block(&bytes, 1), Ok(None));
        for length in 0..bytes.len() {
            assert!(first_block(&bytes[..length], 2).is_err(), "{length}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_are_read_or_refused(bytes in damaged(&[&file()])) {
            _ = first_block(&bytes, MAX_BLOCK_BYTES);
        }
    }
}
