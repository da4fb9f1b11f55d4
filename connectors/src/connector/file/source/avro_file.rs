//! Reads an Avro object container file once. Blocks are read in order, and decoded in parallel.
//!
//! The position always lies between two blocks: its offset counts bytes, its `lines` count rows, and its CRC-32 covers
//! all the bytes before it. So a later run reads on in a file that has gained blocks, and notices any other change.
//!
//! Only decompressing a block shows how much memory it needs. So blocks are read ahead in groups, and are unpacked in
//! parallel, each within its share of the round's memory. One that needs more waits for its turn, and is then unpacked
//! by itself. A round takes blocks by what they really need, so it overshoots its budget by one block at most.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use crc32fast::Hasher;
use weir_exec::{Error, Provenance, Result, Slice, run_tasks};

use super::bounded::BoundedFileReader;
use super::position::{FileProgress, FileStamp};
use crate::format::avro::{
    BlockDecoder, CompressedBlock, ContainerError, ContainerHeader, DatumBuffer, DecodedBlock, UnpackedBlock,
};
use crate::format::{DecodedRows, MalformedRow};
use crate::input::batching::{ReadBudget, ReadRound};
use crate::input::context::ReadContext;
use crate::input::text::ReadPosition;

/// A block is taken to need at least this many times as much memory, once decoded, as it takes in the file.
const MIN_EXPANSION: usize = 16;
/// The first group of a file has at most this many blocks for each worker, since their expansion is still unknown.
const FIRST_BLOCKS_PER_THREAD: usize = 4;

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

    /// The position of the next byte, before which the file has `rows` rows.
    fn position(&self, rows: u64) -> ReadPosition {
        ReadPosition { offset: self.offset, lines: rows, crc: self.crc.clone().finalize() }
    }
}

/// What all the blocks of one file share.
struct AvroFileDecoder {
    name: String,
    partition: u32,
    header: ContainerHeader,
    blocks: BlockDecoder,
}

/// A block that has been read ahead, and not yet chosen.
struct PendingBlock {
    compressed: CompressedBlock,
    /// This is None if the block needs more than its share of memory, or is damaged.
    unpacked: Option<UnpackedBlock>,
    /// The position after the block.
    end: ReadPosition,
}

/// A block that the current round will decode.
struct ChosenBlock {
    block: UnpackedBlock,
    rows_before: u64,
}

/// The sizes of the blocks that have been chosen from the latest group. They predict those of the next group.
#[derive(Default)]
struct ChosenSizes {
    compressed_bytes: usize,
    memory: usize,
}

/// An open Avro file.
pub(crate) struct AvroFile {
    reader: MeasuredReader,
    /// This is None for a file of no bytes, which has neither a header nor rows.
    decoder: Option<Arc<AvroFileDecoder>>,
    /// The file's size when it was opened, or as much of it as is read.
    size: u64,
    /// The position after the last block that was chosen. The reader is ahead of it by the pending blocks.
    position: ReadPosition,
    /// What is left of the latest group. The next group is read only once this is empty.
    pending: VecDeque<PendingBlock>,
    chosen: Vec<ChosenBlock>,
    chosen_sizes: ChosenSizes,
}

impl AvroFile {
    pub(crate) fn open(
        file: Arc<File>,
        stamp: FileStamp,
        progress: &FileProgress,
        limit: Option<u64>,
        context: &ReadContext,
    ) -> Result<AvroFile> {
        let name = &progress.name;
        let failed = Error::io("read", Path::new(name));
        let mut reader = MeasuredReader { file: BufReader::new(file), offset: 0, crc: Hasher::new() };
        let header = if reader.file.fill_buf().map_err(failed)?.is_empty() {
            None
        } else {
            Some(ContainerHeader::read(&mut reader).map_err(|error| error.into_error(name))?)
        };
        if progress.position.offset > 0 {
            let is_same = reader.resume(progress.position, stamp == progress.stamp).map_err(failed)?;
            if !is_same {
                return Err(progress.changed());
            }
        }
        Ok(AvroFile {
            decoder: header.map(|header| AvroFileDecoder::new(header, progress, context)).transpose()?.map(Arc::new),
            size: limit.unwrap_or(stamp.size),
            position: reader.position(progress.position.lines),
            reader,
            pending: VecDeque::new(),
            chosen: Vec::new(),
            chosen_sizes: ChosenSizes::default(),
        })
    }

    /// Reads the blocks that are likely to fit `budget`, and at least one. Unpacks those that keep to their share.
    fn read_group(&mut self, decoder: &AvroFileDecoder, mut budget: ReadBudget) -> Result<()> {
        let ChosenSizes { compressed_bytes, memory } = mem::take(&mut self.chosen_sizes);
        let expansion = memory.div_ceil(compressed_bytes.max(1)).max(MIN_EXPANSION);
        let max_blocks = if memory == 0 { rayon::current_num_threads() * FIRST_BLOCKS_PER_THREAD } else { usize::MAX };
        let likely_memory = |block: &CompressedBlock| {
            block.compressed_bytes().saturating_mul(expansion).max(decoder.blocks.min_memory(block))
        };

        let group_memory = budget.memory;
        let mut rows = self.position.lines;
        while !budget.is_spent() && self.reader.offset < self.size && self.pending.len() < max_blocks {
            let offset = self.reader.offset;
            let compressed =
                decoder.header.read_block(&mut self.reader).map_err(|error| decoder.block_error(offset, error))?;
            spend(&mut budget, compressed.count, likely_memory(&compressed));
            rows = rows.saturating_add(compressed.count as u64);
            self.pending.push_back(PendingBlock { compressed, unpacked: None, end: self.reader.position(rows) });
        }

        let equal_share = group_memory / self.pending.len();
        run_tasks(self.pending.iter_mut().collect(), |block| {
            let share = likely_memory(&block.compressed).max(equal_share);
            block.unpacked = decoder.blocks.try_unpack(&block.compressed, share);
        });
        Ok(())
    }
}

/// Charges one block to `budget`. Even an empty one counts as a row, so that a round has only so many blocks.
fn spend(budget: &mut ReadBudget, rows: usize, memory: usize) {
    budget.rows = budget.rows.saturating_sub(rows.max(1));
    budget.memory = budget.memory.saturating_sub(memory);
}

impl BoundedFileReader for AvroFile {
    fn choose(&mut self, budget: &mut ReadBudget) -> Result<()> {
        let Some(decoder) = self.decoder.clone() else { return Ok(()) };
        while !budget.is_spent() && !self.is_exhausted() {
            let Some(PendingBlock { compressed, unpacked, end }) = self.pending.pop_front() else {
                self.read_group(&decoder, *budget)?;
                continue;
            };
            let start = mem::replace(&mut self.position, end);
            let block = match unpacked {
                Some(block) => block,
                None => decoder.blocks.unpack(&compressed).map_err(|error| decoder.block_error(start.offset, error))?,
            };

            let memory = block.memory_estimate.max(compressed.compressed_bytes() * MIN_EXPANSION);
            spend(budget, compressed.count, memory);
            self.chosen_sizes.compressed_bytes += compressed.compressed_bytes();
            self.chosen_sizes.memory += memory;
            self.chosen.push(ChosenBlock { block, rows_before: start.lines });
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<ReadRound> {
        let Some(decoder) = &self.decoder else { return Ok(ReadRound::default()) };
        ReadRound::concat(run_tasks(mem::take(&mut self.chosen), |chosen| decoder.decode(chosen)))
    }

    fn is_exhausted(&self) -> bool {
        self.decoder.is_none() || self.position.offset >= self.size
    }

    fn fraction_read(&self) -> f64 {
        self.position.offset.min(self.size) as f64 / self.size.max(1) as f64
    }

    fn position(&self) -> ReadPosition {
        self.position
    }
}

impl AvroFileDecoder {
    fn new(header: ContainerHeader, progress: &FileProgress, context: &ReadContext) -> Result<AvroFileDecoder> {
        let name = &progress.name;
        let blocks = BlockDecoder::new(&header, &context.format.schema).map_err(|error| error.into_error(name))?;
        // The decoder finds its columns by itself. This call refuses, or warns of, those that the file lacks.
        context.find_columns(name, &blocks.column_names())?;
        Ok(AvroFileDecoder { name: name.clone(), partition: progress.partition, header, blocks })
    }

    fn block_error(&self, offset: u64, error: ContainerError) -> Error {
        error.in_block(offset).into_error(&self.name)
    }

    fn decode(self: &Arc<Self>, chosen: ChosenBlock) -> Result<ReadRound> {
        let DecodedBlock { slices, datums } = self.blocks.decode(chosen.block)?;
        let mut round = ReadRound { held_bytes: datums.memory_bytes(), ..ReadRound::default() };
        let provenance: Arc<dyn Provenance> =
            Arc::new(BlockProvenance { file: Arc::clone(self), datums, rows_before: chosen.rows_before });
        for DecodedRows { columns, locators, malformed } in slices {
            let malformed = MalformedRow::into_pairs(malformed);
            let provenance = Arc::clone(&provenance);
            round.slices.push(Slice { columns, partition: self.partition, locators, malformed, provenance });
        }
        Ok(round)
    }
}

/// Finds a rejected row again. Its locator is its index in the block.
struct BlockProvenance {
    file: Arc<AvroFileDecoder>,
    datums: DatumBuffer,
    rows_before: u64,
}

impl Provenance for BlockProvenance {
    fn describe(&self, locator: u32) -> (String, String) {
        let row = self.rows_before + u64::from(locator) + 1;
        (format!("{}:{row}", self.file.name), self.file.blocks.datum_as_json(&self.datums, locator as usize))
    }
}
