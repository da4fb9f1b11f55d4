//! Holds what both sides of a union make of one batch, and gives it out in the order of the source's rows.
//!
//! It is used only where both sides come from one source, and a later node depends on the order. That order is the
//! rows' [`Tag::Ordinal`], a hidden column with the index, within the source's batch, of the row that caused each one.
//! Ordinals start again with each batch, so the union drains the merge after each.
//!
//! Each side's rows come in order already, so they only need merging. Among the rows of one ordinal, the first side's
//! come first. A `join`, or the end of the input, can make more of one batch than fits in memory, and then the rows go
//! through an external sort.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, Int64Array, TimestampMicrosecondArray, UInt32Array};
use weir_planner::{Type, UTC};

use crate::data::chunk::{Batch, BatchKind, Chunk, ChunkSource, RowAddress, Tag, gather_rows, ints};
use crate::data::codec::{Records, ValueReader, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::nodes::Port;
use crate::operators::progress::AFTER_ALL_ROWS;
use crate::operators::{Environment, OperatorSetup, OutputCollector, column_types};
use crate::state::sorter::Sorter;
use crate::{Provenance, Result, parallel};

const OUTPUT_CHUNK_ROWS: usize = 1 << 13;
/// About how much memory a row's tags take.
const TAG_BYTES_PER_ROW: usize = 24;
/// The held rows may take the memory of this many batches before they go to the sorter. That allows each side to be as
/// large as the batch that it is made of, and a bit more.
const MAX_BATCHES_IN_MEMORY: usize = 4;
/// In a sort record, this stands for the locator of a row that has none.
const NO_LOCATOR: i64 = -1;

/// A slice of the source's input that some of the held rows were read in.
///
/// A row's [`Tag::Locator`] is the number by which its slice's `provenance` finds it in the source. Merging loses the
/// chunks' slices, so they are noted here, and [`split_by_slice`] puts them back.
struct SourceSlice {
    /// The lowest ordinal among those rows.
    first_ordinal: u32,
    provenance: Arc<dyn Provenance>,
}

/// The rows that a union holds until both of its sides have given all that they make of the present batch.
pub(crate) struct OrderedMerge<'a> {
    env: &'a Environment<'a>,
    types: Vec<Type>,
    /// The held rows of each side. Every chunk here has the tags `Ordinal`, `Watermark` and `Locator`.
    sides: [Vec<Chunk>; 2],
    /// About how much memory `sides` takes.
    held_bytes: usize,
    /// This is set once the rows of the present batch have outgrown memory.
    sorter: Option<Sorter>,
    /// Numbers the rows that go to the sorter, which keeps those of one ordinal and side in arrival order.
    next_sequence_number: i64,
    /// The slices of the held rows, by the slices' numbers.
    slices: BTreeMap<u64, SourceSlice>,
}

impl<'a> OrderedMerge<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>) -> Self {
        OrderedMerge {
            env: setup.env,
            types: column_types(&setup.node.columns),
            sides: Default::default(),
            held_bytes: 0,
            sorter: None,
            next_sequence_number: 0,
            slices: BTreeMap::new(),
        }
    }

    /// Holds the rows until [`OrderedMerge::drain`], or passes them on if they need no merging.
    pub(crate) fn add(&mut self, port: Port, batch: Batch, out: OutputCollector) -> Result<()> {
        // Such rows come straight from a source that only this side has, so there is nothing to merge them with.
        if batch.chunks.iter().any(|chunk| chunk.source.is_some() && chunk.tag(Tag::Ordinal).is_none()) {
            return out(batch);
        }

        for chunk in batch.chunks.into_iter().map(with_default_tags) {
            if let Some(ChunkSource { slice: number, provenance }) = &chunk.source {
                let first_ordinal = chunk.ordinals()[0];
                let slice =
                    self.slices.entry(*number).or_insert(SourceSlice { first_ordinal, provenance: provenance.clone() });
                slice.first_ordinal = slice.first_ordinal.min(first_ordinal);
            }
            self.held_bytes += chunk.bytes() + TAG_BYTES_PER_ROW * chunk.rows;
            self.sides[port.index()].push(chunk);
        }

        if self.held_bytes > MAX_BATCHES_IN_MEMORY * self.env.memory.batch {
            self.move_to_sorter()?;
        }
        Ok(())
    }

    /// Gives out all the held rows, in order.
    pub(crate) fn drain(&mut self, out: OutputCollector) -> Result<()> {
        if self.sorter.is_some() {
            self.move_to_sorter()?;
        }
        let slices = std::mem::take(&mut self.slices);
        let sides = std::mem::take(&mut self.sides);
        self.held_bytes = 0;

        let mut emit_merged = |chunks: Vec<Chunk>| {
            let chunks = chunks.into_iter().flat_map(|chunk| split_by_slice(chunk, &slices));
            out(Batch::new(chunks.collect(), BatchKind::Rows))
        };
        if let Some(sorter) = self.sorter.take() {
            sorter.drain_chunks(|records| decode_sort_records(records, &self.types), emit_merged)
        } else if sides.iter().any(Vec::is_empty) {
            out(Batch::new(sides.into_iter().flatten().collect(), BatchKind::Rows))
        } else {
            emit_merged(merge_in_memory(sides)?)
        }
    }

    fn move_to_sorter(&mut self) -> Result<()> {
        let sorter = self.sorter.get_or_insert_with(|| Sorter::new(&self.env.store));
        for (side, chunks) in (0..).zip(std::mem::take(&mut self.sides)) {
            for chunk in chunks {
                sorter.add(encode_sort_records(&chunk, side, self.next_sequence_number))?;
                self.next_sequence_number += chunk.rows as i64;
            }
        }
        self.held_bytes = 0;
        Ok(())
    }
}

/// Adds the tags that rows lack if they come from a closed window or a `reorder` stage. Each added value means the same
/// as no tag. [`Tag::Time`] is not added.
fn with_default_tags(mut chunk: Chunk) -> Chunk {
    let rows = chunk.rows;
    chunk.tags[Tag::Ordinal as usize].get_or_insert_with(|| Arc::new(UInt32Array::from(vec![AFTER_ALL_ROWS; rows])));
    chunk.tags[Tag::Watermark as usize].get_or_insert_with(|| Arc::new(Int64Array::from(vec![i64::MIN; rows])));
    chunk.tags[Tag::Locator as usize].get_or_insert_with(|| Arc::new(UInt32Array::new_null(rows)));
    chunk
}

fn merge_in_memory([first_side, second_side]: [Vec<Chunk>; 2]) -> Result<Vec<Chunk>> {
    let second_side_start = first_side.len();
    let chunks: Vec<Chunk> = first_side.into_iter().chain(second_side).collect();
    let ordinals_and_addresses = |indexes: Range<usize>| {
        let ordinals = |index: usize| chunks[index].ordinals().iter().enumerate();
        indexes.flat_map(move |index| ordinals(index).map(move |(row, ordinal)| (*ordinal, (index, row))))
    };

    let mut order: Vec<RowAddress> = Vec::with_capacity(chunks.iter().map(|chunk| chunk.rows).sum());
    let mut second_rows = ordinals_and_addresses(second_side_start..chunks.len()).peekable();
    for (ordinal, address) in ordinals_and_addresses(0..second_side_start) {
        while let Some((_, earlier)) = second_rows.next_if(|(other, _)| *other < ordinal) {
            order.push(earlier);
        }
        order.push(address);
    }
    order.extend(second_rows.map(|(_, address)| address));

    parallel::map(order.chunks(OUTPUT_CHUNK_ROWS).collect(), order.len(), |addresses| gather_rows(&chunks, addresses))
}

/// Cuts merged rows where each slice of input begins, because all of a chunk's locators must belong to one slice.
fn split_by_slice(chunk: Chunk, slices: &BTreeMap<u64, SourceSlice>) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut end = chunk.rows;
    for (number, slice) in slices.iter().rev() {
        let start = chunk.ordinals().partition_point(|ordinal| *ordinal < slice.first_ordinal);
        if start < end {
            let source = ChunkSource { slice: *number, provenance: slice.provenance.clone() };
            chunks.push(Chunk { source: Some(source), ..chunk.slice(start, end - start) });
            end = start;
        }
    }
    // What is left comes before every slice, and so has none. It may be empty.
    chunks.push(chunk.slice(0, end));
    chunks.reverse();
    chunks
}

/// Encodes each row as a record that sorts by ordinal, side and arrival. The other tags follow, and then the columns.
fn encode_sort_records(chunk: &Chunk, side: i64, first_sequence_number: i64) -> Records {
    let cells = Cells::all(&chunk.columns);
    let watermarks = chunk.tag(Tag::Watermark).map(ints).unwrap_or_default();
    let times = chunk.times(None);

    let mut records = Records::default();
    for (row, ordinal) in chunk.ordinals().iter().enumerate() {
        let locator = chunk.locator(row).map_or(NO_LOCATOR, i64::from);
        let has_time = chunk.tag(Tag::Time).is_some_and(|times| times.is_valid(row));
        records.push(|out| {
            let sort_key = [(*ordinal).into(), side, first_sequence_number + row as i64];
            let tags = [locator, watermarks[row], has_time.into(), times[row]];
            for number in sort_key {
                put_int(number, out);
            }
            for number in tags {
                put_int(number, out);
            }
            encode_row(&cells, row, out);
        });
    }
    records
}

fn decode_sort_records(records: &[&[u8]], types: &[Type]) -> Chunk {
    let mut builders = Builder::all(types, records.len());
    let mut ordinals = Vec::new();
    let mut locators = Vec::new();
    let mut watermarks = Vec::new();
    let mut times = Vec::new();
    for record in records {
        let mut reader = ValueReader::new(record);
        let [ordinal, _side, _sequence_number] = std::array::from_fn(|_| reader.int());
        let [locator, watermark, has_time, time] = std::array::from_fn(|_| reader.int());
        ordinals.push(ordinal as u32);
        locators.push(u32::try_from(locator).ok());
        watermarks.push(watermark);
        times.push((has_time != 0).then_some(time));
        reader.row(&mut builders);
    }
    Chunk::new(Builder::finish_all(builders), records.len())
        .with_tag(Tag::Ordinal, UInt32Array::from(ordinals))
        .with_tag(Tag::Locator, UInt32Array::from(locators))
        .with_tag(Tag::Watermark, Int64Array::from(watermarks))
        .with_tag(Tag::Time, TimestampMicrosecondArray::from(times).with_timezone(UTC))
}
