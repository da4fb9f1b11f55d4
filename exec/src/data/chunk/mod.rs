//! What flows between operators: a batch, made of chunks that threads can work on apart.

mod change;
mod provenance;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, NullArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{FilterBuilder, take};
use arrow::datatypes::{DataType, UInt32Type};
use arrow::error::ArrowError;
use weir_planner::Column;

use crate::Result;
use crate::data::codec::{Records, put_int};
use crate::data::column::{Cells, Kind, write_json_string};
use crate::data::keys::Keys;
pub use change::{ChangeKind, ChangeKinds};
pub use provenance::{Inheritance, Provenance};

/// Columns that travel with the rows, unseen by the flow.
#[derive(Clone, Copy)]
pub enum Tag {
    /// Whether the row is an insert, and not a retraction. Read it with [`Chunk::change_kinds`].
    ChangeKind,
    /// What identifies a table's row, as bytes that sort in key order.
    RowKey,
    /// The value of the watermark's column.
    Time,
    /// The watermark of the row's own partition, just before the row.
    Watermark,
    /// What the provenance knows the row by. After a `union` it is null for the rows that were computed.
    Locator,
    /// The place, in its batch of input, of the source's row that brought this one about. It never falls from one row
    /// to the next. Only the rows of a source that both sides of a `union` come from have it.
    Ordinal,
}

#[derive(Clone, Default)]
pub struct Chunk {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    pub tags: [Option<ArrayRef>; 6],
    pub partition: u32,
    /// Where the rows were read, and how many slices of input came before.
    pub source: Option<(u64, Arc<dyn Provenance>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchKind {
    /// A log's rows, or a table's changes.
    Rows,
    /// Deletes of rows that outlived their TTL.
    Expiry,
    /// Part of a table's final rows.
    Snapshot,
    /// Part of a table's present rows, for stages that are new to a flow.
    Replay,
}

#[derive(Clone)]
pub struct Batch {
    pub chunks: Vec<Chunk>,
    pub kind: BatchKind,
}

pub fn ints(array: &ArrayRef) -> ScalarBuffer<i64> {
    match Cells::new(array).kind {
        Kind::Int(values) | Kind::Timestamp(values) => values,
        _ => vec![0; array.len()].into(),
    }
}

impl Chunk {
    pub fn new(columns: Vec<ArrayRef>, rows: usize) -> Chunk {
        Chunk { columns, rows, ..Chunk::default() }
    }

    /// A chunk of `width` columns, of which only those at `places` are known.
    pub fn sparse(width: usize, places: &[usize], known: Vec<ArrayRef>, rows: usize) -> Chunk {
        let mut columns = vec![Arc::new(NullArray::new(rows)) as ArrayRef; width];
        places.iter().zip(known).for_each(|(place, column)| columns[*place] = column);
        Chunk::new(columns, rows)
    }

    /// Without the other columns' values, and without the tags that only a log's rows have.
    pub fn only(&self, columns: &[usize]) -> Chunk {
        let known = columns.iter().map(|column| self.columns[*column].clone()).collect();
        let mut kept = Chunk::sparse(self.columns.len(), columns, known, self.rows);
        [Tag::ChangeKind, Tag::RowKey].into_iter().for_each(|tag| kept.tags[tag as usize] = self.tag(tag).cloned());
        kept
    }

    pub fn tag(&self, tag: Tag) -> Option<&ArrayRef> {
        self.tags[tag as usize].as_ref()
    }

    pub fn with(mut self, tag: Tag, column: impl Array + 'static) -> Chunk {
        self.tags[tag as usize] = Some(Arc::new(column));
        self
    }

    pub fn with_change_kinds(self, kinds: ChangeKinds) -> Chunk {
        let inserts = kinds.into_inserts(self.rows);
        self.with(Tag::ChangeKind, BooleanArray::new(inserts, None))
    }

    pub fn change_kinds(&self) -> ChangeKinds {
        ChangeKinds::from_inserts(self.tag(Tag::ChangeKind).map(|inserts| inserts.as_boolean().values().clone()))
    }

    pub fn row_keys(&self) -> Option<&BinaryArray> {
        self.tag(Tag::RowKey).map(|keys| keys.as_binary())
    }

    /// A table's row keys, ready to be looked up.
    pub fn encoded_row_keys(&self) -> Keys {
        self.row_keys().map_or_else(Keys::default, Keys::from_array)
    }

    pub fn locators(&self) -> &[u32] {
        self.tag(Tag::Locator).map_or(&[], |locators| locators.as_primitive::<UInt32Type>().values())
    }

    /// None if the row was not read from a source.
    pub fn locator(&self, row: usize) -> Option<u32> {
        self.tag(Tag::Locator).filter(|locators| locators.is_valid(row)).map(|_| self.locators()[row])
    }

    /// Empty if the rows have none.
    pub fn ordinals(&self) -> &[u32] {
        self.tag(Tag::Ordinal).map_or(&[], |ordinals| ordinals.as_primitive::<UInt32Type>().values())
    }

    /// Tags the rows with the ordinals from `first` on.
    pub fn numbered(self, first: u32) -> Chunk {
        let ordinals = UInt32Array::from_iter_values(first..first + self.rows as u32);
        self.with(Tag::Ordinal, ordinals)
    }

    /// The values of an int or timestamp column.
    pub fn ints(&self, column: usize) -> ScalarBuffer<i64> {
        ints(&self.columns[column])
    }

    /// Each row's time: `now` if that is given, or else the watermark column's.
    pub fn times(&self, now: Option<i64>) -> ScalarBuffer<i64> {
        self.tag(Tag::Time).filter(|_| now.is_none()).map_or_else(|| vec![now.unwrap_or(0); self.rows].into(), ints)
    }

    pub fn cells(&self, columns: &[usize]) -> Vec<Cells> {
        columns.iter().map(|column| Cells::new(&self.columns[*column])).collect()
    }

    /// One row as a JSON object, whose fields are named after `columns`.
    pub fn row_as_json(&self, row: usize, columns: &[Column]) -> String {
        let mut text = vec![b'{'];
        // The planner's own columns have names in brackets.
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

    fn map(&self, rows: usize, each: impl Fn(&ArrayRef) -> std::result::Result<ArrayRef, ArrowError>) -> Result<Chunk> {
        let mut mapped = Chunk { rows, partition: self.partition, source: self.source.clone(), ..Chunk::default() };
        // Arrow is slow to filter the columns that nothing reads.
        let column = |column: &ArrayRef| match column.data_type() {
            DataType::Null => Ok(Arc::new(NullArray::new(rows)) as ArrayRef),
            _ => each(column),
        };
        mapped.columns = self.columns.iter().map(column).collect::<std::result::Result<_, _>>()?;
        for (tag, old) in mapped.tags.iter_mut().zip(&self.tags) {
            *tag = old.as_ref().map(&each).transpose()?;
        }
        Ok(mapped)
    }

    pub fn slice(&self, start: usize, rows: usize) -> Chunk {
        self.map(rows, |column| Ok(column.slice(start, rows))).expect("slicing cannot fail")
    }

    pub fn filter(self, keep: BooleanBuffer) -> Result<Chunk> {
        if keep.count_set_bits() == self.rows {
            return Ok(self);
        }
        let predicate = FilterBuilder::new(&BooleanArray::new(keep, None)).optimize().build();
        self.map(predicate.count(), |column| predicate.filter(column))
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Chunk> {
        if rows.iter().copied().eq(0..self.rows as u32) {
            return Ok(self.clone());
        }
        let rows = UInt32Array::from(rows);
        self.map(rows.len(), |column| take(column, &rows, None))
    }

    /// Takes `rows`, in which a row may stand several times in a run, and appends `added`. A table's copies each get
    /// a key of their own, numbered from `first_copy`, and an update's two rows stay side by side.
    pub fn expand(&self, rows: Vec<u32>, first_copy: usize, added: Vec<ArrayRef>) -> Result<Chunk> {
        let repeats = rows.windows(2).any(|pair| pair[0] == pair[1]);
        let keys = self.row_keys().map(|old| {
            let mut keys = Records::default();
            for (copy, row) in rows.chunk_by(|a, b| a == b).flat_map(|run| run.iter().enumerate()) {
                keys.push(|key| {
                    key.extend_from_slice(old.value(*row as usize));
                    put_int((first_copy + copy) as i64, key);
                });
            }
            keys.into_array()
        });
        let mut expanded = self.take(rows)?;
        expanded.columns.extend(added);
        let Some(keys) = keys else { return Ok(expanded) };
        let mut order: Vec<u32> = (0..expanded.rows as u32).collect();
        if repeats {
            order.sort_by_key(|row| keys.value(*row as usize));
        }
        expanded.with(Tag::RowKey, keys).take(order)
    }
}

impl Batch {
    pub fn new(mut chunks: Vec<Chunk>, kind: BatchKind) -> Batch {
        chunks.retain(|chunk| chunk.rows > 0);
        Batch { chunks, kind }
    }

    pub fn rows(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.rows).sum()
    }

    /// Cuts it into consecutive runs of `size` rows; the last may have fewer.
    pub fn split(self, size: usize) -> Vec<Vec<Chunk>> {
        let (mut runs, mut room) = (Vec::<Vec<Chunk>>::new(), 0);
        for chunk in self.chunks {
            let mut start = 0;
            while start < chunk.rows {
                if room == 0 {
                    runs.push(Vec::new());
                    room = size;
                }
                let rows = room.min(chunk.rows - start);
                let piece = if rows == chunk.rows { chunk.clone() } else { chunk.slice(start, rows) };
                runs.last_mut().into_iter().for_each(|run| run.push(piece.clone()));
                (start, room) = (start + rows, room - rows);
            }
        }
        runs
    }

    /// Works on each chunk, in parallel if that is worth it.
    pub fn map(self, each: impl Fn(Chunk) -> Result<Chunk> + Sync + Send) -> Result<Batch> {
        let rows = self.rows();
        Ok(Batch::new(crate::parallel::map(self.chunks, rows, each)?, self.kind))
    }
}
