//! Holds what both sides of a union make of one batch, and gives it out in the order of the source's rows.
//!
//! Each side's rows come in that order already, so they only need merging; for one source row, the first side's come
//! first. A `join`, or the end of the input, can make more of a batch than fits in memory, and that is sorted on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, NullArray, TimestampMicrosecondArray, UInt32Array, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use weir_planner::{Type, UTC};

use crate::data::chunk::{Batch, BatchKind, Chunk, Tag, ints};
use crate::data::codec::{Reader, Records, encode_row, put_int};
use crate::data::column::{Builder, Cells};
use crate::operators::progress::AFTER_ALL_ROWS;
use crate::operators::{Environment, Out, Setup, types};
use crate::state::sorter::Sorter;
use crate::{Provenance, Result, parallel};

const CHUNK_ROWS: usize = 1 << 13;
/// About what a row's tags take.
const TAG_BYTES: usize = 24;
/// Both sides may be as large as the batch that they are made of, and a bit more.
const BATCHES_IN_MEMORY: usize = 4;
/// In a sorted record, this stands for the locator of a row that has none.
const NO_LOCATOR: i64 = -1;

/// A chunk's place among those that are held, and a row of it.
type Address = (usize, usize);

pub struct Merge<'a> {
    env: &'a Environment<'a>,
    types: Vec<Type>,
    /// Every chunk here has the tags `Ordinal`, `Watermark` and `Locator`.
    sides: [Vec<Chunk>; 2],
    bytes: usize,
    /// Takes the rows that outgrow memory, with a number that keeps their order within a side.
    sorter: Option<Sorter>,
    sorted_rows: i64,
    /// By their number, the slices of input that the rows were read in, each with the least ordinal of its rows.
    slices: BTreeMap<u64, (u32, Arc<dyn Provenance>)>,
}

impl<'a> Merge<'a> {
    pub fn new(setup: &Setup<'a>) -> Self {
        Merge {
            env: setup.env,
            types: types(&setup.node.columns),
            sides: Default::default(),
            bytes: 0,
            sorter: None,
            sorted_rows: 0,
            slices: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, side: usize, batch: Batch, out: Out) -> Result<()> {
        // These come straight from a source that only this side has, so there is nothing to merge them with.
        if batch.chunks.iter().any(|chunk| chunk.source.is_some() && chunk.tag(Tag::Ordinal).is_none()) {
            return out(batch);
        }
        for chunk in batch.chunks.into_iter().map(with_all_tags) {
            if let Some((slice, provenance)) = &chunk.source {
                let first = chunk.ordinals()[0];
                let (least, _) = self.slices.entry(*slice).or_insert((first, provenance.clone()));
                *least = first.min(*least);
            }
            let values: usize = Cells::all(&chunk.columns).iter().map(|cells| cells.bytes(0..chunk.rows)).sum();
            self.bytes += values + TAG_BYTES * chunk.rows;
            self.sides[side].push(chunk);
        }
        if self.bytes > BATCHES_IN_MEMORY * self.env.memory.batch { self.move_to_sorter() } else { Ok(()) }
    }

    pub fn drain(&mut self, out: Out) -> Result<()> {
        if self.sorter.is_some() {
            self.move_to_sorter()?;
        }
        let slices = std::mem::take(&mut self.slices);
        let mut give = |chunks: Vec<Chunk>| {
            let chunks = chunks.into_iter().flat_map(|chunk| split_by_slice(chunk, &slices));
            out(Batch::new(chunks.collect(), BatchKind::Rows))
        };
        self.bytes = 0;
        match (self.sorter.take(), std::mem::take(&mut self.sides)) {
            (Some(sorter), _) => sorter.drain_chunks(|records| decode(records, &self.types), give),
            (None, sides) if sides.iter().any(Vec::is_empty) => {
                out(Batch::new(sides.into_iter().flatten().collect(), BatchKind::Rows))
            }
            (None, sides) => give(merge(sides)?),
        }
    }

    fn move_to_sorter(&mut self) -> Result<()> {
        let sorter = self.sorter.get_or_insert_with(|| Sorter::new(&self.env.store));
        for (side, chunks) in (0..).zip(std::mem::take(&mut self.sides)) {
            for chunk in chunks {
                sorter.add(encode(&chunk, side, self.sorted_rows))?;
                self.sorted_rows += chunk.rows as i64;
            }
        }
        self.bytes = 0;
        Ok(())
    }
}

/// The rows of a closed window or of `reorder` lack some tags. What stands in for each means the same as its absence.
fn with_all_tags(mut chunk: Chunk) -> Chunk {
    let rows = chunk.rows;
    chunk.tags[Tag::Ordinal as usize].get_or_insert_with(|| Arc::new(UInt32Array::from(vec![AFTER_ALL_ROWS; rows])));
    chunk.tags[Tag::Watermark as usize].get_or_insert_with(|| Arc::new(Int64Array::from(vec![i64::MIN; rows])));
    chunk.tags[Tag::Locator as usize].get_or_insert_with(|| Arc::new(UInt32Array::new_null(rows)));
    chunk
}

fn merge([first, second]: [Vec<Chunk>; 2]) -> Result<Vec<Chunk>> {
    let first_count = first.len();
    let chunks: Vec<Chunk> = first.into_iter().chain(second).collect();
    let rows_of = |places: std::ops::Range<usize>| {
        let ordinals = |place: usize| chunks[place].ordinals().iter().enumerate();
        places.flat_map(move |place| ordinals(place).map(move |(row, ordinal)| (*ordinal, (place, row))))
    };
    let mut order: Vec<Address> = Vec::with_capacity(chunks.iter().map(|chunk| chunk.rows).sum());
    let mut seconds = rows_of(first_count..chunks.len()).peekable();
    for (ordinal, address) in rows_of(0..first_count) {
        while let Some((_, earlier)) = seconds.next_if(|(other, _)| *other < ordinal) {
            order.push(earlier);
        }
        order.push(address);
    }
    order.extend(seconds.map(|(_, address)| address));
    parallel::map(order.chunks(CHUNK_ROWS).collect(), order.len(), |addresses| gather(&chunks, addresses))
}

fn gather(all: &[Chunk], addresses: &[Address]) -> Result<Chunk> {
    // Arrow looks at every array that it is given, so it gets only the few that these rows are in.
    let mut chunks: Vec<&Chunk> = Vec::new();
    let mut places = vec![None; all.len()];
    let mut renumber = |(place, row): &Address| {
        let new_place = places[*place].get_or_insert_with(|| {
            chunks.push(&all[*place]);
            chunks.len() - 1
        });
        (*new_place, *row)
    };
    let addresses: Vec<Address> = addresses.iter().map(&mut renumber).collect();

    let column = |place: usize| pick(chunks.iter().map(|chunk| &chunk.columns[place]).collect(), &addresses);
    let columns = (0..chunks[0].columns.len()).map(column).collect::<Result<_>>()?;
    let mut gathered = Chunk::new(columns, addresses.len());
    for tag in [Tag::Ordinal, Tag::Watermark, Tag::Locator, Tag::Time] {
        if let Some(arrays) = chunks.iter().map(|chunk| chunk.tag(tag)).collect() {
            gathered.tags[tag as usize] = Some(pick(arrays, &addresses)?);
        }
    }
    Ok(gathered)
}

/// A column that nothing reads may have Arrow's null type on one side, or on both.
fn pick(arrays: Vec<&ArrayRef>, addresses: &[Address]) -> Result<ArrayRef> {
    let Some(ty) = arrays.iter().map(|array| array.data_type()).find(|ty| **ty != DataType::Null) else {
        return Ok(Arc::new(NullArray::new(addresses.len())));
    };
    let typed = |array: &&ArrayRef| match array.data_type() {
        DataType::Null => new_null_array(ty, array.len()),
        _ => ArrayRef::clone(array),
    };
    let arrays: Vec<ArrayRef> = arrays.iter().map(typed).collect();
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), addresses)?)
}

/// A chunk's locators belong to one slice of input, so merged rows are cut where the next slice begins.
fn split_by_slice(chunk: Chunk, slices: &BTreeMap<u64, (u32, Arc<dyn Provenance>)>) -> Vec<Chunk> {
    let (mut pieces, mut end) = (Vec::new(), chunk.rows);
    for (number, (least, provenance)) in slices.iter().rev() {
        let start = chunk.ordinals().partition_point(|ordinal| ordinal < least);
        if start < end {
            pieces.push(Chunk { source: Some((*number, provenance.clone())), ..chunk.slice(start, end - start) });
            end = start;
        }
    }
    pieces.push(chunk.slice(0, end));
    pieces.reverse();
    pieces
}

/// Records that sort by ordinal, side and arrival. Those are followed by the other tags, and then by the row.
fn encode(chunk: &Chunk, side: i64, first_number: i64) -> Records {
    let (cells, mut records) = (Cells::all(&chunk.columns), Records::default());
    let (watermarks, times) = (chunk.tag(Tag::Watermark).map(ints).unwrap_or_default(), chunk.times(None));
    for (row, ordinal) in chunk.ordinals().iter().enumerate() {
        let locator = chunk.locator(row).map_or(NO_LOCATOR, i64::from);
        let is_timed = chunk.tag(Tag::Time).is_some_and(|times| times.is_valid(row));
        records.push(|out| {
            let order = [(*ordinal).into(), side, first_number + row as i64];
            let tags = [locator, watermarks[row], is_timed.into(), times[row]];
            order.into_iter().chain(tags).for_each(|number| put_int(number, out));
            encode_row(&cells, row, out);
        });
    }
    records
}

fn decode(records: &[&[u8]], types: &[Type]) -> Chunk {
    let mut builders = Builder::all(types, records.len());
    let (mut ordinals, mut locators, mut watermarks, mut times) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for record in records {
        let mut reader = Reader(record);
        let [ordinal, _side, _number, locator, watermark, is_timed, time] = std::array::from_fn(|_| reader.int());
        ordinals.push(ordinal as u32);
        locators.push(u32::try_from(locator).ok());
        watermarks.push(watermark);
        times.push((is_timed != 0).then_some(time));
        reader.row(&mut builders);
    }
    Chunk::new(Builder::finish_all(builders), records.len())
        .with(Tag::Ordinal, UInt32Array::from(ordinals))
        .with(Tag::Locator, UInt32Array::from(locators))
        .with(Tag::Watermark, Int64Array::from(watermarks))
        .with(Tag::Time, TimestampMicrosecondArray::from(times).with_timezone(UTC))
}
