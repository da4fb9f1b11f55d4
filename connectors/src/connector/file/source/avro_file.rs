//! Reads an Avro object container file once. Blocks are read in order, and decoded in parallel.
//!
//! The position always lies between two blocks: its offset counts bytes, its `lines` count rows, and its CRC-32 covers
//! all the bytes before it. So a later run reads on in a file that has gained blocks, and notices any other change.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use crc32fast::Hasher;
use rayon::prelude::*;
use weir_exec::{Error, Provenance, Result, Slice};

use super::bounded::BoundedFileReader;
use super::position::{FileProgress, FileStamp};
use crate::format::avro::{BlockDecoder, CompressedBlock, ContainerHeader, UnpackedBlock, unreadable_file};
use crate::format::{DecodedRows, MalformedRow};
use crate::input::batching::{ReadBudget, ReadRound};
use crate::input::context::ReadContext;
use crate::input::text::ReadPosition;

/// A guess at how much more memory a block takes once decoded than it does in the file.
const DECODED_SIZE_FACTOR: usize = 16;

/// Reads a file, and keeps the length and the CRC-32 of what it has read.
struct MeasuredReader {
    file: BufReader<Arc<File>>,
    offset: u64,
    crc: Hasher,
}

impl Read for MeasuredReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.crc.update(&buffer[..length]);
        self.offset += length as u64;
        Ok(length)
    }
}

impl MeasuredReader {
    /// Moves on to an earlier run's `position`, and says whether the bytes before it are those that the run read. They
    /// are not read again if the file `is_untouched`.
    fn resume(&mut self, position: ReadPosition, is_untouched: bool) -> io::Result<bool> {
        if is_untouched {
            self.offset = self.file.seek(SeekFrom::Start(position.offset))?;
            self.crc = Hasher::new_with_initial(position.crc);
            return Ok(true);
        }
        let left = position.offset.saturating_sub(self.offset);
        io::copy(&mut self.by_ref().take(left), &mut io::sink())?;
        Ok(self.offset == position.offset && self.crc.clone().finalize() == position.crc)
    }
}

/// What all the blocks of one file share.
struct AvroFileDecoder {
    name: String,
    partition: u32,
    blocks: BlockDecoder,
}

/// A block that has been read, and not yet decoded.
struct ChosenBlock {
    block: CompressedBlock,
    /// Where the block starts in the file.
    offset: u64,
    rows_before: u64,
}

/// An open Avro file.
pub(crate) struct AvroFile {
    reader: MeasuredReader,
    header: ContainerHeader,
    decoder: Arc<AvroFileDecoder>,
    /// The file's size when it was opened.
    size: u64,
    /// How many rows stand before the reader's offset.
    rows: u64,
    chosen: Vec<ChosenBlock>,
}

impl AvroFile {
    pub(crate) fn open(
        file: Arc<File>,
        stamp: FileStamp,
        progress: &FileProgress,
        context: &ReadContext,
    ) -> Result<AvroFile> {
        let name = &progress.name;
        let mut reader = MeasuredReader { file: BufReader::new(file), offset: 0, crc: Hasher::new() };
        let header = ContainerHeader::read(&mut reader).map_err(|cause| unreadable_file(name, cause))?;
        if progress.position.offset > 0 {
            let is_same = reader
                .resume(progress.position, stamp == progress.stamp)
                .map_err(Error::io("read", Path::new(name)))?;
            if !is_same {
                return Err(progress.changed());
            }
        }
        let blocks =
            BlockDecoder::new(&header, &context.format.schema).map_err(|cause| unreadable_file(name, cause))?;
        // The decoder finds its columns by itself. This call refuses, or warns of, those that the file lacks.
        context.find_columns(name, &blocks.column_names())?;
        let decoder = Arc::new(AvroFileDecoder { name: name.clone(), partition: progress.partition, blocks });
        Ok(AvroFile { reader, header, decoder, size: stamp.size, rows: progress.position.lines, chosen: Vec::new() })
    }
}

impl BoundedFileReader for AvroFile {
    fn choose(&mut self, budget: &mut ReadBudget) -> Result<()> {
        while !budget.is_spent() && !self.is_exhausted() {
            let offset = self.reader.offset;
            let block =
                self.header.read_block(&mut self.reader).map_err(|cause| self.decoder.damaged(offset, &cause))?;
            budget.rows = budget.rows.saturating_sub(block.count.max(1));
            budget.memory = budget.memory.saturating_sub(block.compressed_bytes() * DECODED_SIZE_FACTOR);
            let rows_before = self.rows;
            self.rows = rows_before.saturating_add(block.count as u64);
            self.chosen.push(ChosenBlock { block, offset, rows_before });
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<ReadRound> {
        let decoder = &self.decoder;
        ReadRound::concat(mem::take(&mut self.chosen).into_par_iter().map(|chosen| decoder.decode(chosen)).collect())
    }

    fn is_exhausted(&self) -> bool {
        self.reader.offset >= self.size
    }

    fn fraction_read(&self) -> f64 {
        self.reader.offset.min(self.size) as f64 / self.size.max(1) as f64
    }

    fn position(&self) -> ReadPosition {
        ReadPosition { offset: self.reader.offset, lines: self.rows, crc: self.reader.crc.clone().finalize() }
    }
}

impl AvroFileDecoder {
    fn damaged(&self, offset: u64, cause: &str) -> Error {
        unreadable_file(&self.name, format!("the block at byte {offset}: {cause}"))
    }

    fn decode(self: &Arc<Self>, chosen: ChosenBlock) -> Result<ReadRound> {
        let is_empty = chosen.block.count == 0;
        let data = self.blocks.unpack(chosen.block).map_err(|cause| self.damaged(chosen.offset, &cause))?;
        if is_empty {
            return Ok(ReadRound::default());
        }
        let DecodedRows { columns, locators, malformed } = self.blocks.decode(&data)?;
        let held_bytes = data.memory_bytes();
        let provenance = Arc::new(BlockProvenance { file: Arc::clone(self), data, rows_before: chosen.rows_before });
        let malformed = MalformedRow::into_pairs(malformed);
        let slice = Slice { columns, partition: self.partition, locators, malformed, provenance };
        Ok(ReadRound { slices: vec![slice], held_bytes, ..ReadRound::default() })
    }
}

/// Finds a rejected row again. Its locator is its index in the block.
struct BlockProvenance {
    file: Arc<AvroFileDecoder>,
    data: UnpackedBlock,
    rows_before: u64,
}

impl Provenance for BlockProvenance {
    fn describe(&self, locator: u32) -> (String, String) {
        let row = self.rows_before + u64::from(locator) + 1;
        (format!("{}:{row}", self.file.name), self.file.blocks.datum_as_json(&self.data, locator as usize))
    }
}
