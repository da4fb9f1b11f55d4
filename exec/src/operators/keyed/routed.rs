//! Rows grouped by the shards of their keys: the hash partitioning that a `keyBy` does in Flink.
//!
//! Routing is a counting sort of row numbers and keys. It is stable, so the rows of one key keep their order, and it
//! does not move the rows' other columns.

use std::ops::Range;

use crate::data::chunk::Chunk;
use crate::data::codec::Records;
use crate::data::column::Cells;
use crate::data::keys::{KeySlice, Keys, SHARDS};
use crate::{Result, parallel};

/// The room that is reserved for each value of an encoded row.
const EXPECTED_VALUE_BYTES: usize = 8;

/// Some rows, such as those of one chunk, in the order of their shards and in arrival order within each shard.
pub(crate) struct Routed<T> {
    /// What an operator's logic reads the rows from, by their numbers.
    pub input: T,
    /// The keys are put in the same order as the rows, so that a shard's task reads consecutive memory.
    keys: Keys,
    /// The numbers of the rows, shard after shard.
    order: Vec<u32>,
    /// Where in `keys` and `order` each shard's rows start, and lastly where they all end.
    starts: [u32; SHARDS + 1],
}

impl Routed<()> {
    /// Routes a row for each of `keys`.
    pub(crate) fn all(keys: &Keys) -> Self {
        Routed::new(keys, 0..keys.len() as u32)
    }

    /// Routes only `rows`, which are indexes into `keys`.
    pub(crate) fn new(keys: &Keys, rows: impl Iterator<Item = u32> + Clone) -> Self {
        let shards: Vec<u8> = rows.clone().map(|row| keys.shard(row as usize) as u8).collect();
        let mut starts = [0; SHARDS + 1];
        for shard in &shards {
            starts[usize::from(*shard) + 1] += 1;
        }
        for shard in 0..SHARDS {
            starts[shard + 1] += starts[shard];
        }

        let mut order = vec![0; shards.len()];
        let mut next = starts;
        for (row, shard) in rows.zip(shards) {
            order[next[usize::from(shard)] as usize] = row;
            next[usize::from(shard)] += 1;
        }
        Routed { input: (), keys: keys.take(&order), order, starts }
    }

    /// Routes all of a chunk's rows by the columns whose indexes are in `key`.
    pub(crate) fn by_columns(chunk: &Chunk, key: &[usize]) -> Self {
        Routed::all(&Keys::encode(&chunk.cells(key), chunk.rows))
    }

    /// Returns the rows in their routed order, and numbers them by that order from now on. The caller must put its
    /// input in the same order.
    pub(crate) fn renumber(&mut self) -> Vec<u32> {
        let numbers = (0..self.order.len() as u32).collect();
        std::mem::replace(&mut self.order, numbers)
    }

    /// Numbers each row by its element of `numbers` from now on.
    pub(crate) fn numbered_as(mut self, numbers: &[u32]) -> Self {
        self.order.iter_mut().for_each(|row| *row = numbers[*row as usize]);
        self
    }

    /// Attaches a record for each row, which `write` appends for the row's number. That may read `columns`. A shard's task
    /// then reads consecutive bytes, where it would otherwise wait for memory at every cell.
    pub(crate) fn with_records(
        mut self,
        columns: &[Cells],
        mut write: impl FnMut(usize, &mut Vec<u8>),
    ) -> Routed<Records> {
        let rows = self.renumber();
        let mut records = Records::with_capacity(rows.len(), rows.len() * EXPECTED_VALUE_BYTES * (columns.len() + 1));
        for (index, row) in rows.iter().enumerate() {
            Cells::prefetch_later_rows(columns, &rows, index);
            records.push(|out| write(*row as usize, out));
        }
        self.with_input(records)
    }

    /// Attaches what the logic will read the rows from.
    pub(crate) fn with_input<T>(self, input: T) -> Routed<T> {
        Routed { input, keys: self.keys, order: self.order, starts: self.starts }
    }
}

impl<T> Routed<T> {
    /// Detaches what the logic would read the rows from.
    pub(crate) fn split_input(self) -> (T, Routed<()>) {
        (self.input, Routed { input: (), keys: self.keys, order: self.order, starts: self.starts })
    }

    /// The key of each of [`Routed::rows`].
    #[inline]
    pub(super) fn keys(&self, shard: usize) -> KeySlice<'_> {
        KeySlice { keys: &self.keys, rows: self.starts[shard] as usize..self.starts[shard + 1] as usize }
    }

    /// The numbers of all the rows, shard after shard. A row's index here is its *place*.
    pub(crate) fn all_rows(&self) -> &[u32] {
        &self.order
    }

    /// The numbers of the rows whose keys belong to `shard`.
    #[inline]
    pub(crate) fn rows(&self, shard: usize) -> &[u32] {
        &self.order[self.starts[shard] as usize..self.starts[shard + 1] as usize]
    }
}

/// Routes each chunk by itself, in parallel if that is worth it.
pub(crate) fn route_chunks<T: Send>(
    chunks: &[Chunk],
    route: impl Fn(&Chunk) -> Result<Routed<T>> + Sync + Send,
) -> Result<Vec<Routed<T>>> {
    let rows = chunks.iter().map(|chunk| chunk.rows).sum();
    parallel::map(chunks.iter().collect(), rows, route)
}

/// How many rows each shard gets.
pub(super) fn rows_per_shard<T>(all: &[Routed<T>]) -> [usize; SHARDS] {
    let mut counts = [0; SHARDS];
    for routed in all {
        for (shard, count) in counts.iter_mut().enumerate() {
            *count += routed.rows(shard).len();
        }
    }
    counts
}

/// Cuts the shards into runs that get about `max_rows` rows each. A run has at least a shard for each worker.
pub(crate) fn shard_runs<T>(all: &[Routed<T>], max_rows: usize) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = 0;
    let mut rows = 0;
    for (shard, count) in rows_per_shard(all).into_iter().enumerate() {
        if count > 0 && rows > 0 && rows + count > max_rows && shard - start >= rayon::current_num_threads() {
            runs.push(start..shard);
            start = shard;
            rows = 0;
        }
        rows += count;
    }
    runs.push(start..SHARDS);
    runs
}
