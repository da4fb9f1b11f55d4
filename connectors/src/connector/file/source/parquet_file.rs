//! Reads Parquet with a task for each used column of each row group. A large group is read over several rounds.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, new_null_array};
use arrow::compute::filter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use rayon::prelude::*;
use weir_exec::{Error, Provenance, Result, Slice};
use weir_planner::Field;

use super::bounded::OpenFile;
use super::ledger::{Entry, Stamp};
use super::shared_file::SharedFile;
use crate::format::parquet::{Footer, StoredColumn, guarded, unreadable_column};
use crate::format::{Conformed, Schema, conform_column};
use crate::input::batching::{Budget, Round};
use crate::input::origin::row_as_json;
use crate::input::reading::Reading;
use crate::input::text::Mark;

const SLICE_ROWS: usize = 1 << 14;
const SLICE_BYTES: usize = 4 << 20;
const LEAST_CELL_BYTES: usize = 16;
const WRONG_COUNT: &str = "it has not as many rows as the footer says";

/// What a file's slices have in common.
struct Layout {
    name: String,
    partition: u32,
    schema: Arc<Schema>,
}

/// A row group that is being read. Rows are numbered through the whole file.
struct Group {
    /// One for each used field, unless the file lacks its column.
    readers: Vec<Option<ColumnReader>>,
    decoded: usize,
    chosen: usize,
    end: usize,
    slice_rows: usize,
    row_bytes: usize,
}

struct ColumnReader {
    column: Arc<StoredColumn>,
    batches: ParquetRecordBatchReader,
}

pub struct ParquetFile {
    file: SharedFile,
    footer: Footer,
    layout: Arc<Layout>,
    /// One for each used field, unless the file lacks its column.
    columns: Vec<Option<Arc<StoredColumn>>>,
    groups: Vec<Group>,
    chosen: usize,
    crc: u32,
}

impl ParquetFile {
    pub fn open(file: Arc<File>, stamp: Stamp, entry: &Entry, reading: &Reading) -> Result<ParquetFile> {
        let (file, name) = (SharedFile { file, size: stamp.size }, entry.name.clone());
        let crc = match reading.checksums && stamp != entry.stamp {
            true => file.crc().map_err(Error::io("read", Path::new(&name)))?,
            false => entry.mark.crc,
        };
        if entry.mark.offset > 0 && crc != entry.mark.crc {
            return Err(entry.changed());
        }
        let footer = Footer::read(&file, &name)?;
        let columns = used_columns(&footer, &name, reading)?;
        let layout = Arc::new(Layout { name, partition: entry.partition, schema: Arc::clone(&reading.format.schema) });
        Ok(ParquetFile { file, footer, layout, columns, groups: Vec::new(), chosen: entry.mark.offset as usize, crc })
    }

    /// The group that holds the next row, from that row on.
    fn next_group(&self) -> Result<Group> {
        let bounds = &self.footer.bounds;
        let index = bounds.partition_point(|bound| *bound <= self.chosen) - 1;
        let (start, end) = (bounds[index], bounds[index + 1]);
        let stored = self.footer.metadata.row_group(index);
        let cell_bytes = stored.total_byte_size().max(0) as usize / (end - start) / stored.num_columns().max(1);
        let row_bytes = cell_bytes.clamp(LEAST_CELL_BYTES, SLICE_BYTES) * self.columns.len().max(1);
        let slice_rows = (SLICE_BYTES / row_bytes).clamp(1, SLICE_ROWS).min(end - start);
        let open = |column: &Arc<StoredColumn>, field: &Field| -> Result<ColumnReader> {
            let batches = guarded(|| column.reader(&self.file, &self.footer, index, self.chosen - start, slice_rows))
                .map_err(|cause| unreadable_column(&self.layout.name, &field.name, cause))?;
            Ok(ColumnReader { column: Arc::clone(column), batches })
        };
        let mut readers = Vec::new();
        for (column, (_, field)) in self.columns.iter().zip(self.layout.schema.wanted()) {
            readers.push(column.as_ref().map(|column| open(column, field)).transpose()?);
        }
        Ok(Group { readers, decoded: self.chosen, chosen: self.chosen, end, slice_rows, row_bytes })
    }
}

fn used_columns(footer: &Footer, file_name: &str, reading: &Reading) -> Result<Vec<Option<Arc<StoredColumn>>>> {
    let names: Vec<&str> = footer.columns.iter().map(|column| column.name().as_str()).collect();
    let places = reading.places_among(file_name, &names)?;
    let mut columns = Vec::new();
    for (place, (_, field)) in places.into_iter().zip(reading.format.schema.wanted()) {
        let Some(place) = place else {
            columns.push(None);
            continue;
        };
        let column = guarded(|| StoredColumn::new(footer, place, field))
            .map_err(|cause| unreadable_column(file_name, &field.name, cause))?;
        columns.push(Some(Arc::new(column)));
    }
    Ok(columns)
}

impl OpenFile for ParquetFile {
    fn choose(&mut self, budget: &mut Budget) -> Result<()> {
        while !budget.is_spent() && !self.is_exhausted() {
            let mut group = match self.groups.pop_if(|group| group.chosen < group.end) {
                Some(group) => group,
                None => self.next_group()?,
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

    fn decode(&mut self) -> Result<Round> {
        let layout = &self.layout;
        let round = Round::joined(self.groups.par_iter_mut().map(|group| group.decode(layout)).collect());
        self.groups.retain(|group| group.decoded < group.end);
        round
    }

    fn is_exhausted(&self) -> bool {
        self.chosen >= self.footer.rows()
    }

    fn share_read(&self) -> f64 {
        self.chosen as f64 / self.footer.rows().max(1) as f64
    }

    fn mark(&self) -> Mark {
        Mark { offset: self.chosen as u64, lines: 0, crc: self.crc }
    }
}

impl Group {
    fn decode(&mut self, layout: &Arc<Layout>) -> Result<Round> {
        let starts = (self.decoded..self.chosen).step_by(self.slice_rows);
        let parts: Vec<_> = starts.map(|first| (first, self.slice_rows.min(self.chosen - first))).collect();
        let fields: Vec<&Field> = layout.schema.wanted().map(|(_, field)| field).collect();
        let is_last_round = self.chosen == self.end;
        let read_column = |(reader, field): (&mut Option<ColumnReader>, &Field)| -> Result<Vec<Conformed>> {
            let Some(reader) = reader else { return Ok(parts.iter().map(|(_, count)| nulls(field, *count)).collect()) };
            let read: Result<Vec<_>> = parts.iter().map(|(_, count)| reader.read(layout, field, *count)).collect();
            if read.is_ok() && is_last_round && reader.next_batch(layout, field)?.is_some() {
                return Err(unreadable_column(&layout.name, &field.name, WRONG_COUNT));
            }
            read
        };
        // All are collected first, so that the same damaged column is named whichever thread finishes first.
        let columns: Vec<_> = self.readers.par_iter_mut().zip(fields).map(read_column).collect();
        let mut columns = columns.into_iter().map(|parts| parts.map(Vec::into_iter)).collect::<Result<Vec<_>>>()?;
        let slices = parts.into_iter().map(|(first, count)| {
            slice_of(layout, first, count, columns.iter_mut().filter_map(Iterator::next).collect())
        });
        self.decoded = self.chosen;
        Ok(Round { slices: slices.collect::<Result<_>>()?, ..Round::default() })
    }
}

impl ColumnReader {
    fn next_batch(&mut self, layout: &Layout, field: &Field) -> Result<Option<ArrayRef>> {
        guarded(|| self.batches.next().map(|batch| batch.map(|batch| Arc::clone(batch.column(0)))).transpose())
            .map_err(|cause| unreadable_column(&layout.name, &field.name, cause))
    }

    fn read(&mut self, layout: &Layout, field: &Field, count: usize) -> Result<Conformed> {
        let array = self.next_batch(layout, field)?.filter(|array| array.len() == count);
        let array = array.ok_or_else(|| unreadable_column(&layout.name, &field.name, WRONG_COUNT))?;
        guarded(|| conform_column(&self.column.in_own_type(&array, field)?, field, &layout.schema)).map_err(|cause| {
            let message = format!("column `{}` of {} cannot be read as {}: {cause}", field.name, layout.name, field.ty);
            Error::outside(message, "declare it with another type, or leave it out")
        })
    }
}

/// Stands in for a column that the file lacks.
fn nulls(field: &Field, count: usize) -> Conformed {
    let column = new_null_array(&field.ty.arrow(), count);
    Conformed { stored: Arc::clone(&column), column, misfits: Vec::new() }
}

/// Leaves out each row that has a misfit in any column.
fn slice_of(layout: &Arc<Layout>, first: usize, count: usize, used: Vec<Conformed>) -> Result<Slice> {
    let (mut read, mut stored, mut malformed) = (Vec::new(), Vec::new(), BTreeMap::new());
    for conformed in used {
        for (row, message) in conformed.misfits {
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
    let mut columns = vec![unused; layout.schema.fields.len()];
    for ((place, _), column) in layout.schema.wanted().zip(read) {
        columns[place] = column;
    }
    let provenance = Arc::new(StoredRows { layout: Arc::clone(layout), first, stored });
    Ok(Slice { columns, partition: layout.partition, locators, malformed: malformed.into_iter().collect(), provenance })
}

struct StoredRows {
    layout: Arc<Layout>,
    first: usize,
    stored: Vec<ArrayRef>,
}

impl Provenance for StoredRows {
    fn describe(&self, locator: u32) -> (String, String) {
        let names: Vec<&str> = self.layout.schema.wanted().map(|(_, field)| field.name.as_str()).collect();
        let row = locator as usize;
        (format!("{}:{}", self.layout.name, self.first + row + 1), row_as_json(&names, &self.stored, row))
    }
}
