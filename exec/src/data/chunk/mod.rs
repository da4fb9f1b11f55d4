//! What flows between operators: a batch of rows, made of chunks that threads can work on separately.
//!
//! A chunk holds its rows as Arrow columns, and beside those some hidden columns, its tags. All of them have a value
//! for each row, and the methods that select rows apply to columns and tags alike.

mod change;
mod gather;
mod provenance;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, NullArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{DataType, UInt32Type};
use arrow::error::ArrowError;
use weir_planner::Column;

use crate::Result;
use crate::data::codec::{Records, put_int};
use crate::data::column::{Cells, Kind, take_rows, write_json_string};
use crate::data::keys::Keys;
pub(crate) use change::{ChangeKind, ChangeKinds};
pub(crate) use gather::{RowAddress, gather_rows};
pub use provenance::{Inheritance, Provenance};

/// A filter that keeps runs of fewer rows than this, on average and with the gaps between them, copies row by row.
const MIN_FILTER_RUN_ROWS: usize = 16;

/// The hidden columns that can travel with the rows. A flow cannot read them.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    /// Whether the row is an insert, and not a retraction. Read it with [`Chunk::change_kinds`].
    ChangeKind,
    /// The key of a table's row, as bytes that sort in key order. A log's rows have none.
    RowKey,
    /// The row's event time, which is the value of the column that the watermark follows.
    Time,
    /// The watermark of the row's own partition, just before the row.
    Watermark,
    /// The number by which the chunk's [`Provenance`] finds the row in the source. After a `union` it is null for the
    /// rows that were computed, and not read.
    Locator,
    /// The index, within its batch of input, of the source's row that caused this one. It never decreases from one row
    /// to the next. Only the rows of a source that both sides of a `union` or a join come from have it.
    Ordinal,
}

/// Consecutive rows of a batch, as Arrow columns. Cloning a chunk copies no values.
#[derive(Clone, Default)]
pub(crate) struct Chunk {
    /// A column that no later node reads may have Arrow's null type, whatever its type in the plan.
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    /// The hidden columns that the chunk has, indexed by [`Tag`].
    pub tags: [Option<ArrayRef>; 6],
    /// The id of the source's partition that the rows were read from.
    pub partition: u32,
    /// The slice of input that the rows were read in. It is None for rows that an operator has computed, such as
    /// aggregates.
    pub source: Option<ChunkSource>,
}

/// The slice of input that a chunk's rows were read in.
#[derive(Clone)]
pub(crate) struct ChunkSource {
    /// The slice's number. Slices are counted in arrival order.
    pub slice: u64,
    pub provenance: Arc<dyn Provenance>,
}

/// What the rows of a batch stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BatchKind {
    /// A log's rows, or a table's changes.
    Rows,
    /// The retractions of a table's rows that have outlived their TTL.
    Expiry,
    /// Part of a table's final rows.
    Snapshot,
    /// Part of a table's present rows, for stages that are new to a flow.
    Dump,
}

/// The rows that pass through the graph together, in the order of the chunks.
#[derive(Clone)]
pub(crate) struct Batch {
    pub chunks: Vec<Chunk>,
    pub kind: BatchKind,
}

/// Returns the values of an int or timestamp array, ignoring its nulls. Any other array gives zeros.
pub(crate) fn ints(array: &ArrayRef) -> ScalarBuffer<i64> {
    match Cells::new(array).kind {
        Kind::Int(values) | Kind::Timestamp(values) => values,
        _ => vec![0; array.len()].into(),
    }
}

/// Whether the first `length` bytes of `a` and `b` are equal. Most keys are too short to be worth a call to `memcmp`.
#[inline(always)]
fn same_bytes(a: &[u8], b: &[u8], length: usize) -> bool {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(a), Some(b)) if length <= 16 => {
            (u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b)).trailing_zeros() as usize >= 8 * length
        }
        _ => a[..length] == b[..length],
    }
}

impl Chunk {
    pub(crate) fn new(columns: Vec<ArrayRef>, rows: usize) -> Chunk {
        Chunk { columns, rows, ..Chunk::default() }
    }

    /// Makes a chunk of `width` columns that has the `known` columns at `indexes`. The others have Arrow's null type.
    pub(crate) fn sparse(width: usize, indexes: &[usize], known: Vec<ArrayRef>, rows: usize) -> Chunk {
        let mut columns = vec![Arc::new(NullArray::new(rows)) as ArrayRef; width];
        for (index, column) in indexes.iter().zip(known) {
            columns[*index] = column;
        }
        Chunk::new(columns, rows)
    }

    /// Returns a chunk of the same width in which only `columns` have values. Of the tags it keeps only a table's: the
    /// kind of change and the row key.
    pub(crate) fn keep_columns(&self, columns: &[usize]) -> Chunk {
        let known = columns.iter().map(|column| self.columns[*column].clone()).collect();
        let mut kept = Chunk::sparse(self.columns.len(), columns, known, self.rows);
        for tag in [Tag::ChangeKind, Tag::RowKey] {
            kept.tags[tag as usize] = self.tag(tag).cloned();
        }
        kept
    }

    pub(crate) fn tag(&self, tag: Tag) -> Option<&ArrayRef> {
        self.tags[tag as usize].as_ref()
    }

    /// Sets the hidden column `tag`.
    pub(crate) fn with_tag(mut self, tag: Tag, column: impl Array + 'static) -> Chunk {
        self.tags[tag as usize] = Some(Arc::new(column));
        self
    }

    pub(crate) fn with_change_kinds(self, kinds: ChangeKinds) -> Chunk {
        let inserts = kinds.into_inserts(self.rows);
        self.with_tag(Tag::ChangeKind, BooleanArray::new(inserts, None))
    }

    /// Returns each row's kind of change. In a chunk without that tag, every row is an insert.
    pub(crate) fn change_kinds(&self) -> ChangeKinds {
        ChangeKinds::from_inserts(self.tag(Tag::ChangeKind).map(|inserts| inserts.as_boolean().values().clone()))
    }

    pub(crate) fn row_keys(&self) -> Option<&BinaryArray> {
        self.tag(Tag::RowKey).map(|keys| keys.as_binary())
    }

    /// Returns a table's row keys in the form in which an index looks them up. It is empty for a log.
    pub(crate) fn encoded_row_keys(&self) -> Keys {
        self.row_keys().map_or_else(Keys::default, Keys::from_array)
    }

    /// Returns a set bit for each row that is the old row of an update: a retraction, which is followed by an insert with
    /// the same row key.
    pub(crate) fn replaced_rows(&self) -> BooleanBuffer {
        let kinds = self.change_kinds();
        let Some(keys) = self.row_keys().filter(|_| !kinds.are_all_inserts()) else {
            return BooleanBuffer::new_unset(self.rows);
        };
        let (offsets, bytes) = (keys.value_offsets(), keys.value_data());
        BooleanBuffer::collect_bool(
            self.rows,
            #[inline(always)]
            |row| {
                let Some(&[old, new, end]) = offsets.get(row..row + 3) else { return false };
                let is_pair = !kinds.is_insert(row) & kinds.is_insert(row + 1) & (new - old == end - new);
                is_pair
                    & same_bytes(&bytes[old as usize..], &bytes[new as usize..], (end - new).min(new - old) as usize)
            },
        )
    }

    /// Returns each row's [`Tag::Locator`], ignoring nulls. It is empty if the chunk lacks that tag.
    pub(crate) fn locators(&self) -> &[u32] {
        self.tag(Tag::Locator).map_or(&[], |locators| locators.as_primitive::<UInt32Type>().values())
    }

    /// Returns one row's [`Tag::Locator`], or None if the row was not read from a source.
    pub(crate) fn locator(&self, row: usize) -> Option<u32> {
        self.tag(Tag::Locator).filter(|locators| locators.is_valid(row)).map(|_| self.locators()[row])
    }

    /// Returns the number of a row's slice and its locator, which sort in arrival order, if it was read from a source.
    pub(crate) fn place(&self, row: usize) -> Option<(u64, u32)> {
        Some((self.source.as_ref()?.slice, self.locator(row)?))
    }

    /// Returns each row's [`Tag::Ordinal`]. It is empty if the chunk lacks that tag.
    pub(crate) fn ordinals(&self) -> &[u32] {
        self.tag(Tag::Ordinal).map_or(&[], |ordinals| ordinals.as_primitive::<UInt32Type>().values())
    }

    /// Tags the rows with the ordinals from `first` on.
    pub(crate) fn with_ordinals(self, first: u32) -> Chunk {
        let ordinals = UInt32Array::from_iter_values(first..first + self.rows as u32);
        self.with_tag(Tag::Ordinal, ordinals)
    }

    /// The values of an int or timestamp column.
    pub(crate) fn ints(&self, column: usize) -> ScalarBuffer<i64> {
        ints(&self.columns[column])
    }

    /// Returns each row's time: `now` if that is given, or else the row's [`Tag::Time`], or else 0.
    pub(crate) fn times(&self, now: Option<i64>) -> ScalarBuffer<i64> {
        match (now, self.tag(Tag::Time)) {
            (Some(now), _) => vec![now; self.rows].into(),
            (None, Some(times)) => ints(times),
            (None, None) => vec![0; self.rows].into(),
        }
    }

    /// Returns typed views of the columns at the indexes `columns`, for reading them row by row.
    pub(crate) fn cells(&self, columns: &[usize]) -> Vec<Cells> {
        columns.iter().map(|column| Cells::new(&self.columns[*column])).collect()
    }

    /// One row as a JSON object, whose fields are named after `columns`.
    pub(crate) fn row_as_json(&self, row: usize, columns: &[Column]) -> String {
        let mut text = vec![b'{'];
        // The columns that the planner has added are left out. Their names start with a bracket.
        for (column, values) in columns.iter().zip(&self.columns).filter(|(column, _)| !column.name.starts_with('(')) {
            if text.len() > 1 {
                text.push(b',');
            }
            write_json_string(&column.name, &mut text);
            text.push(b':');
            Cells::new(values).write_json(row, &mut text);
        }
        text.push(b'}');
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Applies `transform` to every column and every tag. It must give arrays of `rows` values.
    fn map_arrays(
        &self,
        rows: usize,
        transform: impl Fn(&ArrayRef) -> std::result::Result<ArrayRef, ArrowError>,
    ) -> Result<Chunk> {
        let mut mapped = Chunk { rows, partition: self.partition, source: self.source.clone(), ..Chunk::default() };
        // The columns that nothing reads are made anew, because Arrow is slow to filter them.
        let map_column = |column: &ArrayRef| match column.data_type() {
            DataType::Null => Ok(Arc::new(NullArray::new(rows)) as ArrayRef),
            _ => transform(column),
        };
        mapped.columns = self.columns.iter().map(map_column).collect::<std::result::Result<_, _>>()?;
        for (tag, old) in mapped.tags.iter_mut().zip(&self.tags) {
            *tag = old.as_ref().map(&transform).transpose()?;
        }
        Ok(mapped)
    }

    /// Estimates how much memory a copy of the chunk's columns would take.
    pub(crate) fn bytes(&self) -> usize {
        self.columns.iter().map(|column| Cells::new(column).bytes(0..column.len())).sum()
    }

    pub(crate) fn slice(&self, start: usize, rows: usize) -> Chunk {
        self.map_arrays(rows, |column| Ok(column.slice(start, rows))).expect("slicing cannot fail")
    }

    pub(crate) fn filter(self, keep: BooleanBuffer) -> Result<Chunk> {
        if keep.count_set_bits() == self.rows {
            return Ok(self);
        }
        // Arrow copies runs of rows, which pays only if they are long.
        if keep.set_slices().take(self.rows / MIN_FILTER_RUN_ROWS + 1).count() > self.rows / MIN_FILTER_RUN_ROWS {
            return self.take(keep.set_indices_u32().collect());
        }
        let predicate = FilterBuilder::new(&BooleanArray::new(keep, None)).optimize().build();
        self.map_arrays(predicate.count(), |column| predicate.filter(column))
    }

    /// Returns the rows at the indexes `rows`, in that order.
    pub(crate) fn take(&self, rows: Vec<u32>) -> Result<Chunk> {
        if rows.iter().copied().eq(0..self.rows as u32) {
            return Ok(self.clone());
        }
        let rows = UInt32Array::from(rows);
        self.map_arrays(rows.len(), |column| take_rows(column, &rows))
    }

    /// Returns the rows at the indexes `rows`, with the columns `added` appended. An index may be repeated, but its
    /// copies must be consecutive.
    ///
    /// In a table, each copy gets a row key of its own: that of its row, followed by the copy's number, counted from
    /// `first_copy`. If any row is repeated, the result is sorted by those keys, so that the old and the new row of an
    /// update are still neighbours.
    pub(crate) fn expand(&self, rows: Vec<u32>, first_copy: usize, added: Vec<ArrayRef>) -> Result<Chunk> {
        let has_repeats = rows.windows(2).any(|pair| pair[0] == pair[1]);
        let keys = self.row_keys().map(|old_keys| {
            let mut keys = Records::default();
            for (copy, row) in rows.chunk_by(|a, b| a == b).flat_map(|run| run.iter().enumerate()) {
                keys.push(|key| {
                    key.extend_from_slice(old_keys.value(*row as usize));
                    put_int((first_copy + copy) as i64, key);
                });
            }
            keys.into_array()
        });

        let mut expanded = self.take(rows)?;
        expanded.columns.extend(added);
        let Some(keys) = keys else { return Ok(expanded) };

        let mut order: Vec<u32> = (0..expanded.rows as u32).collect();
        if has_repeats {
            order.sort_by_key(|row| keys.value(*row as usize));
        }
        expanded.with_tag(Tag::RowKey, keys).take(order)
    }
}

impl Batch {
    /// Makes a batch of those `chunks` that have rows.
    pub(crate) fn new(mut chunks: Vec<Chunk>, kind: BatchKind) -> Batch {
        chunks.retain(|chunk| chunk.rows > 0);
        Batch { chunks, kind }
    }

    pub(crate) fn rows(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.rows).sum()
    }

    /// Estimates how much memory a copy of the batch's columns would take.
    pub(crate) fn bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::bytes).sum()
    }

    /// Cuts the batch into the chunks of several batches of `size` rows. The last of them may have fewer.
    pub(crate) fn split(self, size: usize) -> Vec<Vec<Chunk>> {
        let mut batches = Vec::new();
        let mut current = Vec::new();
        let mut current_rows = 0;
        for chunk in self.chunks {
            let mut start = 0;
            while start < chunk.rows {
                let rows = (size - current_rows).min(chunk.rows - start);
                current.push(if rows == chunk.rows { chunk.clone() } else { chunk.slice(start, rows) });
                current_rows += rows;
                start += rows;
                if current_rows == size {
                    batches.push(std::mem::take(&mut current));
                    current_rows = 0;
                }
            }
        }
        if !current.is_empty() {
            batches.push(current);
        }
        batches
    }

    /// Applies `transform` to each chunk, in parallel if that is worth it.
    pub(crate) fn map(self, transform: impl Fn(Chunk) -> Result<Chunk> + Sync + Send) -> Result<Batch> {
        let rows = self.rows();
        Ok(Batch::new(crate::parallel::map(self.chunks, rows, transform)?, self.kind))
    }
}

/// How many rows of this size should be worked on together, where they are read in no order or passed over several times.
/// That many fit the processor's cache, and even a small batch of wide rows then gives every worker a share.
pub(crate) fn rows_per_task(row_bytes: usize) -> usize {
    const TASK_BYTES: usize = 512 << 10;
    (TASK_BYTES / row_bytes.max(1)).clamp(1 << 9, 1 << 13)
}
