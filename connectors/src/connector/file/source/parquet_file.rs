//! Reads a Parquet file once, with a task for each used column of each row group.
//!
//! A large row group is read over several rounds. The position counts rows and holds the CRC-32 of the whole file, so a
//! later run goes on only in a file that has not changed at all.
//!
//! If a filter follows the source, its columns are decoded first. The *lazy* columns are those that it does not read, and
//! that cannot make a row malformed. They are left unread in a row group of which it drops every row. In any other they
//! are read in full, so that whether their damage is met does not depend on how the rounds fall.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, new_null_array};
use arrow::compute::filter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use weir_exec::{EarlyFilter, Error, Provenance, Result, Slice, run_tasks};
use weir_planner::Field;

use super::bounded::BoundedFileReader;
use super::position::{FileProgress, FileStamp};
use super::shared_file::SharedFile;
use crate::format::parquet::{Footer, StoredColumn, catch_parquet_failure, unreadable_column};
use crate::format::{Conformed, SourceSchema, conform_column};
use crate::input::batching::{ReadBudget, ReadRound};
use crate::input::context::ReadContext;
use crate::input::provenance::row_as_json;
use crate::input::text::ReadPosition;

const SLICE_ROWS: usize = 1 << 14;
const SLICE_BYTES: usize = 4 << 20;
/// A decoded value is taken to need at least this much memory, however well it is encoded.
const MIN_CELL_BYTES: usize = 16;
const WRONG_COUNT: &str = "it has not as many rows as the footer says";

/// What a file's slices have in common.
struct ParquetFileInfo {
    name: String,
    partition: u32,
    schema: Arc<SourceSchema>,
}

/// What the readers of a file's row groups have in common.
struct ParquetFile {
    file: SharedFile,
    footer: Footer,
    info: Arc<ParquetFileInfo>,
    /// There is one for each used field.
    columns: Vec<UsedColumn>,
    early_filter: Option<Arc<EarlyFilter>>,
}

struct UsedColumn {
    /// The field's index in the schema.
    field: usize,
    /// This is `None` if the file lacks the column.
    stored: Option<StoredColumn>,
    is_lazy: bool,
}

/// A row group that is being read. Rows are numbered through the whole file.
struct RowGroupReader {
    /// The group's index in the file.
    index: usize,
    /// A reader for each used column. It is `None` until the column is first read.
    readers: Vec<Option<ParquetRecordBatchReader>>,
    /// Whether some row has needed the lazy columns.
    reads_lazy_columns: bool,
    /// The number of the row at which this reader began.
    first: usize,
    /// The number of the first row that has not been decoded.
    decoded: usize,
    /// The number of the first row that has not been chosen.
    chosen: usize,
    /// The number of the first row after this group.
    end: usize,
    /// Whether the group has rows after `end`, which a replay does not read.
    is_cut: bool,
    slice_rows: usize,
    /// An estimate of the memory that one decoded row takes.
    row_bytes: usize,
}

/// An open Parquet file.
pub(crate) struct ParquetFileReader {
    file: ParquetFile,
    /// The row groups that are begun and not yet fully decoded.
    groups: Vec<RowGroupReader>,
    /// How many of the file's rows have been chosen.
    chosen: usize,
    /// How many of its rows are read.
    end: usize,
    crc: u32,
}

impl ParquetFileReader {
    pub(crate) fn open(
        file: Arc<File>,
        stamp: FileStamp,
        progress: &FileProgress,
        limit: Option<u64>,
        context: &ReadContext,
    ) -> Result<ParquetFileReader> {
        let file = SharedFile { file, size: stamp.size };
        let name = progress.name.clone();
        let crc = if context.checksums && stamp != progress.stamp {
            file.crc().map_err(Error::io("read", Path::new(&name)))?
        } else {
            progress.position.crc
        };
        if progress.position.offset > 0 && crc != progress.position.crc {
            return Err(progress.changed());
        }
        let footer = Footer::read(&file, &name)?;
        let columns = used_columns(&footer, &name, context)?;
        let info = Arc::new(ParquetFileInfo {
            name,
            partition: progress.partition,
            schema: Arc::clone(&context.format.schema),
        });
        Ok(ParquetFileReader {
            end: limit.map_or(footer.rows(), |limit| footer.rows().min(limit as usize)),
            file: ParquetFile { file, footer, info, columns, early_filter: context.early_filter.clone() },
            groups: Vec::new(),
            chosen: progress.position.offset as usize,
            crc,
        })
    }

    /// Opens the row group that holds the next row, from that row on.
    fn next_group(&self) -> RowGroupReader {
        let ParquetFile { footer, columns, .. } = &self.file;
        let bounds = &footer.row_group_bounds;
        let index = bounds.partition_point(|bound| *bound <= self.chosen) - 1;
        let start = bounds[index];
        let end = bounds[index + 1];
        let stored = footer.metadata.row_group(index);
        let cell_bytes = stored.total_byte_size().max(0) as usize / (end - start) / stored.num_columns().max(1);
        let row_bytes = cell_bytes.clamp(MIN_CELL_BYTES, SLICE_BYTES) * columns.len().max(1);
        let slice_rows = (SLICE_BYTES / row_bytes).clamp(1, SLICE_ROWS).min(end - start);
        RowGroupReader {
            index,
            readers: columns.iter().map(|_| None).collect(),
            reads_lazy_columns: false,
            first: self.chosen,
            decoded: self.chosen,
            chosen: self.chosen,
            end: end.min(self.end),
            is_cut: end > self.end,
            slice_rows,
            row_bytes,
        }
    }
}

/// Finds the stored column of each used field.
fn used_columns(footer: &Footer, file_name: &str, context: &ReadContext) -> Result<Vec<UsedColumn>> {
    let names: Vec<&str> = footer.columns.iter().map(|column| column.name().as_str()).collect();
    let indexes = context.find_columns(file_name, &names)?;
    let read_by_filter = context.early_filter.as_ref().map(|filter| filter.columns());
    let mut columns = Vec::new();
    for (index, (field_index, field)) in indexes.into_iter().zip(context.format.schema.used_fields()) {
        let stored = index.map(|index| catch_parquet_failure(|| StoredColumn::new(footer, index, field))).transpose();
        let is_lazy = read_by_filter.as_ref().is_some_and(|read| !read.contains(&field_index))
            && index.is_some_and(|index| footer.always_fits(index, field));
        let stored = stored.map_err(|cause| unreadable_column(file_name, &field.name, cause))?;
        columns.push(UsedColumn { field: field_index, stored, is_lazy });
    }
    Ok(columns)
}

impl BoundedFileReader for ParquetFileReader {
    fn choose(&mut self, budget: &mut ReadBudget) -> Result<()> {
        while !budget.is_spent() && !self.is_exhausted() {
            let mut group = match self.groups.pop_if(|group| group.chosen < group.end) {
                Some(group) => group,
                None => self.next_group(),
            };
            let rows = group.slice_rows.min(group.end - group.chosen);
            group.chosen += rows;
            self.chosen += rows;
            budget.rows = budget.rows.saturating_sub(rows);
            budget.memory = budget.memory.saturating_sub(rows * group.row_bytes);
            self.groups.push(group);
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<ReadRound> {
        let round = ReadRound::concat(run_tasks(self.groups.iter_mut().collect(), |group| group.decode(&self.file)));
        self.groups.retain(|group| group.decoded < group.end);
        round
    }

    fn is_exhausted(&self) -> bool {
        self.chosen >= self.end
    }

    fn fraction_read(&self) -> f64 {
        self.chosen as f64 / self.end.max(1) as f64
    }

    fn position(&self) -> ReadPosition {
        ReadPosition { offset: self.chosen as u64, lines: 0, crc: self.crc }
    }
}

impl RowGroupReader {
    /// Decodes the chosen rows.
    fn decode(&mut self, file: &ParquetFile) -> Result<ReadRound> {
        let starts = (self.decoded..self.chosen).step_by(self.slice_rows);
        let slices: Vec<_> = starts.map(|first| first..self.chosen.min(first + self.slice_rows)).collect();
        let mut columns: Vec<Option<Vec<Conformed>>> = file.columns.iter().map(|_| None).collect();
        self.read_columns(file, &slices, false, &mut columns)?;
        self.reads_lazy_columns = self.reads_lazy_columns || file.needs_lazy_columns(&slices, &columns);
        if self.reads_lazy_columns {
            self.read_columns(file, &slices, true, &mut columns)?;
        }

        let mut parts = Vec::new();
        for (column, read) in file.columns.iter().zip(columns) {
            let field = &file.info.schema.fields[column.field];
            let unread = || slices.iter().map(|rows| nulls(field, rows.len())).collect();
            parts.push(read.unwrap_or_else(unread).into_iter());
        }
        let slices = slices.into_iter().map(|rows| {
            slice_of(&file.info, rows.start, rows.len(), parts.iter_mut().filter_map(Iterator::next).collect())
        });
        self.decoded = self.chosen;
        Ok(ReadRound { slices: slices.collect::<Result<_>>()?, ..ReadRound::default() })
    }

    /// Reads these `slices` of the stored columns that are lazy, or of those that are not, into `columns` and in parallel.
    fn read_columns(
        &mut self,
        file: &ParquetFile,
        slices: &[Range<usize>],
        is_lazy: bool,
        columns: &mut [Option<Vec<Conformed>>],
    ) -> Result<()> {
        let (info, group, slice_rows, is_cut) = (&*file.info, self.index, self.slice_rows, self.is_cut);
        let skipped = self.first - file.footer.row_group_bounds[group];
        let earlier_slices = (self.decoded - self.first) / slice_rows;
        let is_last_round = self.chosen == self.end && !is_cut;
        let tasks =
            file.columns.iter().zip(&mut self.readers).zip(columns).filter(|((it, _), _)| it.is_lazy == is_lazy);
        let outcomes = run_tasks(tasks.collect(), |((column, reader), read)| {
            let Some(stored) = &column.stored else { return Ok(()) };
            let field = &info.schema.fields[column.field];
            let open = || catch_parquet_failure(|| stored.reader(&file.file, &file.footer, group, skipped, slice_rows));
            let slices_behind = if reader.is_none() { earlier_slices } else { 0 };
            let batches = reader.take().map_or_else(open, Ok);
            let batches = reader.insert(batches.map_err(|cause| unreadable_column(&info.name, &field.name, cause))?);

            let mut column = ColumnReader { info, field, stored, batches };
            for _ in 0..slices_behind {
                column.read(slice_rows, is_cut)?;
            }
            *read = Some(slices.iter().map(|rows| column.read(rows.len(), is_cut)).collect::<Result<_>>()?);
            if is_last_round && column.next_batch()?.is_some() {
                return Err(unreadable_column(&info.name, &field.name, WRONG_COUNT));
            }
            Ok(())
        });
        // All have finished, so the same damaged column is named whichever was first.
        outcomes.into_iter().collect()
    }
}

impl ParquetFile {
    /// Whether any row of these `slices` may be of use or be rejected, given the `columns` that are not lazy.
    fn needs_lazy_columns(&self, slices: &[Range<usize>], columns: &[Option<Vec<Conformed>>]) -> bool {
        let Some(filter) = self.early_filter.as_ref().filter(|_| self.columns.iter().any(|it| it.is_lazy)) else {
            return false;
        };
        slices.iter().enumerate().any(|(slice, rows)| {
            let mut values = vec![Arc::new(NullArray::new(rows.len())) as ArrayRef; self.info.schema.fields.len()];
            for (column, read) in self.columns.iter().zip(columns).filter(|(column, _)| !column.is_lazy) {
                values[column.field] = match read {
                    Some(read) if !read[slice].malformed.is_empty() => return true,
                    Some(read) => Arc::clone(&read[slice].column),
                    None => nulls(&self.info.schema.fields[column.field], rows.len()).column,
                };
            }
            filter.rows_that_matter(&values, rows.len()).count_set_bits() > 0
        })
    }
}

/// Reads one column of one row group, a slice at a time.
struct ColumnReader<'a> {
    info: &'a ParquetFileInfo,
    field: &'a Field,
    stored: &'a StoredColumn,
    batches: &'a mut ParquetRecordBatchReader,
}

impl ColumnReader<'_> {
    fn next_batch(&mut self) -> Result<Option<ArrayRef>> {
        catch_parquet_failure(|| {
            self.batches.next().map(|batch| batch.map(|batch| Arc::clone(batch.column(0)))).transpose()
        })
        .map_err(|cause| unreadable_column(&self.info.name, &self.field.name, cause))
    }

    /// Reads the next `count` values, and converts them to the field's type. If the group `is_cut`, more may come.
    fn read(&mut self, count: usize, is_cut: bool) -> Result<Conformed> {
        let ColumnReader { info, field, stored, .. } = *self;
        let array = self.next_batch()?.filter(|array| array.len() == count || (is_cut && array.len() > count));
        let array = array.ok_or_else(|| unreadable_column(&info.name, &field.name, WRONG_COUNT))?.slice(0, count);
        catch_parquet_failure(|| conform_column(&stored.to_language_type(&array, field)?, field, &info.schema)).map_err(
            |cause| {
                let message =
                    format!("column `{}` of {} cannot be read as {}: {cause}", field.name, info.name, field.ty);
                Error::outside(message, "declare it with another type, or leave it out")
            },
        )
    }
}

/// Stands in for a column that the file lacks, or that is not read.
fn nulls(field: &Field, count: usize) -> Conformed {
    let column = new_null_array(&field.ty.arrow(), count);
    Conformed { stored: Arc::clone(&column), column, malformed: Vec::new() }
}

/// Makes a slice of the `count` rows from `first` on. A row is malformed if any of its values does not fit its field.
fn slice_of(info: &Arc<ParquetFileInfo>, first: usize, count: usize, used: Vec<Conformed>) -> Result<Slice> {
    let mut read = Vec::new();
    let mut stored = Vec::new();
    let mut malformed = BTreeMap::new();
    for conformed in used {
        for (row, message) in conformed.malformed {
            malformed.entry(row).or_insert(message);
        }
        read.push(conformed.column);
        stored.push(conformed.stored);
    }
    let mut locators: Vec<u32> = (0..count as u32).collect();
    if !malformed.is_empty() {
        let fits = BooleanArray::from(locators.iter().map(|row| !malformed.contains_key(row)).collect::<Vec<_>>());
        locators.retain(|row| !malformed.contains_key(row));
        read = read.iter().map(|column| Ok(filter(column, &fits)?)).collect::<Result<_>>()?;
    }
    let unused: ArrayRef = Arc::new(NullArray::new(locators.len()));
    let mut columns = vec![unused; info.schema.fields.len()];
    for ((index, _), column) in info.schema.used_fields().zip(read) {
        columns[index] = column;
    }
    let provenance = Arc::new(ParquetProvenance { info: Arc::clone(info), first, stored });
    Ok(Slice { columns, partition: info.partition, locators, malformed: malformed.into_iter().collect(), provenance })
}

/// A slice's values as the file has them, kept to show a rejected row. A row's locator is its index in these.
struct ParquetProvenance {
    info: Arc<ParquetFileInfo>,
    first: usize,
    stored: Vec<ArrayRef>,
}

impl Provenance for ParquetProvenance {
    fn describe(&self, locator: u32) -> (String, String) {
        let names: Vec<&str> = self.info.schema.used_fields().map(|(_, field)| field.name.as_str()).collect();
        let row = locator as usize;
        (format!("{}:{}", self.info.name, self.first + row + 1), row_as_json(&names, &self.stored, row))
    }
}
