//! Holds rows until their turn comes, and gives them out in order.
//!
//! A row's first columns are ints that form its sort key, which no other row has. The first of them says when the row is
//! due. Most rows are due within a round or two, so they stay as columns. They move to an ordered table only for a
//! checkpoint, or if too many wait. Rows lose their tags here, so that it never shows which way a row has gone.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use rayon::slice::ParallelSliceMut;
use weir_planner::Type;

use super::{Environment, OperatorSetup};
use crate::data::chunk::{Chunk, RowAddress, gather_rows, rows_per_task};
use crate::data::codec::{ValueReader, decode_rows, encode_row, put_int};
use crate::data::column::Cells;
use crate::state::sorter::{Sorter, SorterFeed};
use crate::state::{KeyRange, OrderedTable};
use crate::{Result, parallel};

const MAX_KEY_COLUMNS: usize = 4;
const OUTPUT_CHUNK_ROWS: usize = 1 << 13;
/// The stored rows are spread over this many shards, each of which is searched whenever some row is due. This is part of
/// the stored format.
const USED_SHARDS: usize = 16;
/// Each chunk that waits is looked at in every round, so more than this many are stored.
const MAX_WAITING_CHUNKS: usize = 256;
/// The rows that are held as columns may take the memory of this many batches.
const MAX_BATCHES_IN_MEMORY: usize = 2;

struct HeldChunk {
    chunk: Chunk,
    first_due: i64,
    bytes: usize,
}

impl HeldChunk {
    fn new(chunk: Chunk) -> Self {
        let first_due = chunk.ints(0).iter().copied().min().unwrap_or(i64::MAX);
        HeldChunk { bytes: chunk.bytes(), chunk, first_due }
    }
}

pub(crate) struct OrderedBuffer<'a> {
    env: &'a Environment<'a>,
    key_columns: usize,
    /// The types of all columns, the key's included.
    types: Vec<Type>,
    held: Vec<HeldChunk>,
    held_bytes: usize,
    /// Takes the rows of a round that outgrow memory, since most of those will be due at its end.
    overflow: Option<Sorter>,
    stored: Arc<OrderedTable>,
    /// No stored row is due before this. A search starts here, and so skips the traces of released rows on disk.
    first_stored_due: i64,
    next_shard: usize,
}

impl<'a> OrderedBuffer<'a> {
    /// The rows have `key_columns` ints, and then values of these `types`. This uses the node's ordered table `number`.
    pub(crate) fn new(setup: &OperatorSetup<'a>, number: u32, key_columns: usize, types: &[Type]) -> Self {
        OrderedBuffer {
            env: setup.env,
            key_columns,
            types: [&vec![Type::Int; key_columns], types].concat(),
            held: Vec::new(),
            held_bytes: 0,
            overflow: None,
            stored: setup.ordered(number),
            first_stored_due: i64::MIN,
            next_shard: 0,
        }
    }

    pub(crate) fn add(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        self.hold(chunks.into_iter().map(|chunk| HeldChunk::new(Chunk::new(chunk.columns, chunk.rows))).collect());
        if self.held_bytes > MAX_BATCHES_IN_MEMORY * self.env.memory.batch {
            let chunks = self.take_held();
            sort_rows(chunks, self.overflow.get_or_insert_with(|| Sorter::new(&self.env.store)))?;
        }
        Ok(())
    }

    fn hold(&mut self, mut chunks: Vec<HeldChunk>) {
        chunks.retain(|held| held.chunk.rows > 0);
        self.held_bytes += chunks.iter().map(|held| held.bytes).sum::<usize>();
        self.held.extend(chunks);
    }

    fn take_held(&mut self) -> Vec<Chunk> {
        self.held_bytes = 0;
        self.held.drain(..).map(|held| held.chunk).collect()
    }

    /// Gives `emit` the rows that are due by `until`, inclusive. They come in order if `is_sorted` is set. This must be
    /// called at the end of every round.
    pub(crate) fn release(
        &mut self,
        until: i64,
        is_sorted: bool,
        mut emit: impl FnMut(Vec<Chunk>) -> Result<()>,
    ) -> Result<()> {
        let due = self.take_due(until)?;
        if self.held.len() > MAX_WAITING_CHUNKS {
            self.store_held()?;
        }

        let mut sorter = self.overflow.take();
        if until >= self.first_stored_due {
            self.move_stored_to(until, &mut sorter)?;
        }
        let Some(sorter) = sorter else {
            return emit(if is_sorted { sort_chunks(due, self.key_columns)? } else { due });
        };

        sort_rows(due, &sorter)?;
        sorter.drain(|records| {
            let (due, later) = records.split_at(records.partition_point(|it| ValueReader::new(it).int() <= until));
            let shard = self.take_turn();
            for record in later {
                self.first_stored_due = self.first_stored_due.min(self.store_record(shard, record));
            }
            let types = &self.types;
            let decode = |rows: &[&[u8]]| Ok(Chunk::new(decode_rows(rows.iter().copied(), types), rows.len()));
            emit(parallel::map(due.chunks(OUTPUT_CHUNK_ROWS).collect(), due.len(), decode)?)
        })
    }

    /// Removes the due rows from those that are held as columns.
    fn take_due(&mut self, until: i64) -> Result<Vec<Chunk>> {
        let touched: Vec<HeldChunk> = self.held.extract_if(.., |held| held.first_due <= until).collect();
        self.held_bytes -= touched.iter().map(|held| held.bytes).sum::<usize>();
        let rows = touched.iter().map(|held| held.chunk.rows).sum();
        let split = parallel::map(touched, rows, |HeldChunk { chunk, .. }| {
            let times = chunk.ints(0);
            let is_due = BooleanBuffer::collect_bool(chunk.rows, |row| times[row] <= until);
            let later = HeldChunk::new(chunk.clone().filter(!&is_due)?);
            Ok((chunk.filter(is_due)?, later))
        })?;
        let (due, later) = split.into_iter().unzip();
        self.hold(later);
        Ok(due)
    }

    /// Moves the stored rows that are due by `until` to `sorter`, which is made if there are any.
    fn move_stored_to(&mut self, until: i64, sorter: &mut Option<Sorter>) -> Result<()> {
        let stored_rows = self.stored.len() as usize;
        if stored_rows == 0 {
            self.first_stored_due = i64::MAX;
            return Ok(());
        }
        let (mut from, mut end) = (Vec::new(), Vec::new());
        put_int(self.first_stored_due, &mut from);
        // Every key that starts with `until` goes on with an int, whose first byte is less than this.
        put_int(until, &mut end);
        end.push(u8::MAX);
        self.first_stored_due = until.saturating_add(1);

        let sorter = &*sorter.get_or_insert_with(|| Sorter::new(&self.env.store));
        let stored = &self.stored;
        parallel::map((0..USED_SHARDS).collect(), stored_rows, |shard| {
            let mut records = SorterFeed::new(sorter);
            stored.drain(KeyRange { shard, from: from.clone(), end: end.clone() }, |key, values| {
                records.push(|out| {
                    out.extend_from_slice(key);
                    out.extend_from_slice(values);
                });
            });
            records.finish()
        })?;
        Ok(())
    }

    fn take_turn(&mut self) -> usize {
        self.next_shard = (self.next_shard + 1) % USED_SHARDS;
        self.next_shard
    }

    /// Stores an encoded row, and returns when it is due.
    fn store_record(&self, shard: usize, record: &[u8]) -> i64 {
        store_record(&self.stored, shard, self.key_columns, record)
    }

    /// Moves the rows that are held as columns to the ordered table. This must be called before each checkpoint.
    pub(crate) fn store_held(&mut self) -> Result<()> {
        self.first_stored_due = self.held.iter().map(|held| held.first_due).fold(self.first_stored_due, i64::min);
        let chunks: Vec<(usize, Chunk)> = self.take_held().into_iter().map(|chunk| (self.take_turn(), chunk)).collect();
        let rows = chunks.iter().map(|(_, chunk)| chunk.rows).sum();
        let (stored, key_columns) = (&self.stored, self.key_columns);
        parallel::map(chunks, rows, |(shard, chunk)| {
            let cells = Cells::all(&chunk.columns);
            let mut record = Vec::new();
            for row in 0..chunk.rows {
                record.clear();
                encode_row(&cells, row, &mut record);
                store_record(stored, shard, key_columns, &record);
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Whether the rows that have come since the last release have outgrown memory.
    pub(crate) fn has_overflowed(&self) -> bool {
        self.overflow.is_some()
    }

    /// The memory of the rows that are held as columns. The store counts that of the others.
    pub(crate) fn held_bytes(&self) -> u64 {
        self.held_bytes as u64
    }

    /// How many rows wait.
    pub(crate) fn len(&self) -> u64 {
        self.stored.len() + self.held.iter().map(|held| held.chunk.rows as u64).sum::<u64>()
    }
}

fn store_record(table: &OrderedTable, shard: usize, key_columns: usize, record: &[u8]) -> i64 {
    let mut reader = ValueReader::new(record);
    let due = reader.int();
    for _ in 1..key_columns {
        reader.int();
    }
    let (key, values) = record.split_at(record.len() - reader.remaining().len());
    table.insert(shard, key, values);
    due
}

/// Adds the rows of `chunks` to `sorter`, encoded.
fn sort_rows(chunks: Vec<Chunk>, sorter: &Sorter) -> Result<()> {
    let rows = chunks.iter().map(|chunk| chunk.rows).sum();
    parallel::map(chunks, rows, |chunk| {
        let cells = Cells::all(&chunk.columns);
        let mut records = SorterFeed::new(sorter);
        for row in 0..chunk.rows {
            records.push(|out| encode_row(&cells, row, out));
        }
        records.finish()
    })?;
    Ok(())
}

/// Sorts the rows of `chunks` by their first `key_columns` columns.
fn sort_chunks(chunks: Vec<Chunk>, key_columns: usize) -> Result<Vec<Chunk>> {
    let mut entries: Vec<([i64; MAX_KEY_COLUMNS], u32, u32)> =
        Vec::with_capacity(chunks.iter().map(|it| it.rows).sum());
    for (index, chunk) in chunks.iter().enumerate() {
        // A shorter key repeats its last column.
        let keys: [_; MAX_KEY_COLUMNS] = std::array::from_fn(|column| chunk.ints(column.min(key_columns - 1)));
        entries.extend((0..chunk.rows).map(|row| (keys.each_ref().map(|key| key[row]), index as u32, row as u32)));
    }
    if entries.is_sorted_by(|a, b| a.0 <= b.0) {
        return Ok(chunks);
    }

    // The rows come in long sorted runs, which a merge sort makes use of.
    entries.par_sort_by(|a, b| a.0.cmp(&b.0));
    let task_rows = rows_per_task(chunks.iter().map(Chunk::bytes).sum::<usize>() / entries.len());
    parallel::map(entries.chunks(task_rows).collect(), entries.len(), |entries| {
        let addresses: Vec<RowAddress> =
            entries.iter().map(|(_, chunk, row)| (*chunk as usize, *row as usize)).collect();
        gather_rows(&chunks, &addresses)
    })
}
