//! Reads Parquet with a task for each used column of each row group. A large group is read over several rounds.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray};
use arrow::compute::filter;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use rayon::prelude::*;
use weir_exec::{Error, Provenance, Result, Slice};
use weir_planner::Field;

use super::bounded::OpenFile;
use super::ledger::{Entry, Stamp};
use super::parquet_footer::{SharedFile, unreadable};
use crate::format::{Conformed, Schema, conform_column, find_name, missing_column};
use crate::source::batching::{Budget, Round};
use crate::source::origin::row_as_json;
use crate::source::text::{Mark, Reading};

const SLICE_ROWS: usize = 1 << 14;
const SLICE_BYTES: usize = 4 << 20;
const LEAST_CELL_BYTES: usize = 16;

/// What a file's slices have in common.
struct Layout {
    name: String,
    partition: u32,
    schema: Arc<Schema>,
}

/// A row group that is being read. Rows are numbered through the whole file.
struct Group {
    /// One for each used field.
    readers: Vec<ParquetRecordBatchReader>,
    decoded: usize,
    chosen: usize,
    end: usize,
    slice_rows: usize,
    row_bytes: usize,
}

pub struct ParquetFile {
    file: SharedFile,
    footer: ArrowReaderMetadata,
    layout: Arc<Layout>,
    /// The stored column of each used field.
    columns: Vec<usize>,
    /// The first row of each group, and then the number of rows.
    bounds: Vec<usize>,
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
        let (footer, schema) = (file.footer(&name)?, Arc::clone(&reading.format.schema));
        let names: Vec<&str> = footer.schema().fields().iter().map(|field| field.name().as_str()).collect();
        let columns = schema.wanted().map(|(_, field)| {
            find_name(&field.name, names.iter().copied()).ok_or_else(|| missing_column(&field.name, &names).of(&name))
        });
        let columns = columns.collect::<Result<_>>()?;
        let mut bounds = vec![0usize];
        for group in footer.metadata().row_groups() {
            bounds.push(bounds[bounds.len() - 1].saturating_add(group.num_rows().max(0) as usize));
        }
        let (layout, chosen) = (Arc::new(Layout { name, partition: entry.partition, schema }), entry.mark.offset);
        Ok(ParquetFile { file, footer, layout, columns, bounds, groups: Vec::new(), chosen: chosen as usize, crc })
    }

    fn rows(&self) -> usize {
        self.bounds[self.bounds.len() - 1]
    }

    /// The group that holds the next row, from that row on.
    fn next_group(&self) -> Result<Group> {
        let index = self.bounds.partition_point(|bound| *bound <= self.chosen) - 1;
        let (start, end) = (self.bounds[index], self.bounds[index + 1]);
        let stored = self.footer.metadata().row_group(index);
        let cell_bytes = stored.total_byte_size().max(0) as usize / (end - start) / stored.num_columns().max(1);
        let row_bytes = cell_bytes.clamp(LEAST_CELL_BYTES, SLICE_BYTES) * self.columns.len().max(1);
        let slice_rows = (SLICE_BYTES / row_bytes).clamp(1, SLICE_ROWS);
        let readers = self.columns.iter().map(|column| {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), self.footer.clone())
                .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), [*column]))
                .with_row_groups(vec![index])
                .with_batch_size(slice_rows);
            let builder = if self.chosen > start { builder.with_offset(self.chosen - start) } else { builder };
            builder.build().map_err(|error| unreadable(&self.layout.name, error))
        });
        let readers = readers.collect::<Result<_>>()?;
        Ok(Group { readers, decoded: self.chosen, chosen: self.chosen, end, slice_rows, row_bytes })
    }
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
        self.chosen >= self.rows()
    }

    fn share_read(&self) -> f64 {
        self.chosen as f64 / self.rows().max(1) as f64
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
        let columns = self.readers.par_iter_mut().zip(fields).map(|(reader, field)| {
            parts.iter().map(|(_, count)| layout.read(reader, field, *count)).collect::<Result<Vec<_>>>()
        });
        let mut columns: Vec<_> = columns.collect::<Result<Vec<_>>>()?.into_iter().map(Vec::into_iter).collect();
        let slices = parts.into_iter().map(|(first, count)| {
            slice_of(layout, first, count, columns.iter_mut().filter_map(Iterator::next).collect())
        });
        self.decoded = self.chosen;
        Ok(Round { slices: slices.collect::<Result<_>>()?, ..Round::default() })
    }
}

impl Layout {
    fn read(&self, reader: &mut ParquetRecordBatchReader, field: &Field, count: usize) -> Result<Conformed> {
        let failed = |cause: &dyn Display| unreadable(&self.name, format!("column `{}`: {cause}", field.name));
        let batch = reader.next().transpose().map_err(|error| failed(&error))?;
        let batch = batch.filter(|batch| batch.num_rows() == count && batch.num_columns() == 1);
        let batch = batch.ok_or_else(|| failed(&"it has not as many rows as the footer says"))?;
        conform_column(batch.column(0), field, &self.schema).map_err(|error| {
            let message = format!("column `{}` of {} cannot be read as {}: {error}", field.name, self.name, field.ty);
            Error::outside(message, "declare it with another type, or leave it out")
        })
    }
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
