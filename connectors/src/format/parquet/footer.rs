//! What a Parquet file's footer says: its columns, and how many rows each row group has.
//!
//! A footer has no checksum. It counts the rows three times, though: for the file, for each group and for each column
//! of a group. The counts must agree, since a flow that uses no column has nothing else to go by.

use std::sync::Arc;

use arrow::datatypes::Fields;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::SchemaDescriptor;
use weir_exec::Result;
use weir_planner::{Field, Type};
use weir_values::TimeFormat;

use super::errors::{catch_parquet_failure, unreadable};
use super::values::language_type;

/// A file's footer, whose row counts have been checked.
pub(crate) struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    /// The top-level columns, with the types that the `parquet` crate would give them.
    pub columns: Fields,
    /// Parquet stores each scalar within a column apart, as a leaf. This is the index of each column's first leaf.
    pub first_leaves: Vec<usize>,
    /// The index of the first row of each row group, and then the number of rows in the file.
    pub row_group_bounds: Vec<usize>,
}

impl Footer {
    /// Reads and checks the footer of `file`, which errors call `name`.
    pub(crate) fn read(file: &impl ChunkReader, name: &str) -> Result<Footer> {
        let loaded = catch_parquet_failure(|| ArrowReaderMetadata::load(file, ArrowReaderOptions::new()))
            .map_err(|cause| unreadable(name, cause))?;
        let row_group_bounds = group_bounds(loaded.metadata())
            .ok_or_else(|| unreadable(name, "the counts of rows in its footer do not agree"))?;
        Ok(Footer {
            metadata: Arc::clone(loaded.metadata()),
            columns: loaded.schema().fields().clone(),
            first_leaves: first_leaves(loaded.parquet_schema()),
            row_group_bounds,
        })
    }

    /// Whether the column at `index` has the type of `field`, so that no value of it can make a row malformed. A time
    /// could, by being out of range.
    pub(crate) fn always_fits(&self, index: usize, field: &Field) -> bool {
        let stored = self.columns[index].data_type();
        let is_plain = matches!(field.ty, Type::String | Type::Int | Type::Float | Type::Bool | Type::Decimal(..));
        is_plain && !field.not_null && *stored == field.ty.arrow()
    }

    pub(crate) fn rows(&self) -> usize {
        self.row_group_bounds[self.row_group_bounds.len() - 1]
    }
}

fn first_leaves(schema: &SchemaDescriptor) -> Vec<usize> {
    let mut leaves: Vec<usize> = (0..schema.num_columns()).collect();
    leaves.dedup_by_key(|leaf| schema.get_column_root_idx(*leaf));
    leaves
}

/// Computes [`Footer::bounds`]. Returns None if the row counts disagree.
fn group_bounds(metadata: &ParquetMetaData) -> Option<Vec<usize>> {
    let mut bounds = vec![0];
    let mut rows = 0usize;
    for group in metadata.row_groups() {
        if !agrees_with_a_column(group) {
            return None;
        }
        rows = rows.checked_add(usize::try_from(group.num_rows()).ok()?)?;
        bounds.push(rows);
    }
    // Too low a count for the file loses nothing, and some old writers left it at zero.
    usize::try_from(metadata.file_metadata().num_rows()).is_ok_and(|claimed| claimed <= rows).then_some(bounds)
}

/// Whether some leaf's count of values bears out the group's count of rows. A leaf has a value or a null for each row,
/// and within a list it may have more.
fn agrees_with_a_column(group: &RowGroupMetaData) -> bool {
    let agrees = |chunk: &ColumnChunkMetaData| match chunk.column_descr().max_rep_level() {
        0 => chunk.num_values() == group.num_rows(),
        _ => chunk.num_values() >= group.num_rows(),
    };
    group.columns().is_empty() || group.columns().iter().any(agrees)
}

/// The columns of a file, for a source that declares none.
pub(crate) fn stored_fields(file: &impl ChunkReader, name: &str, time: &TimeFormat) -> Result<Vec<Field>> {
    let footer = Footer::read(file, name)?;
    let fields = footer.columns.iter().map(|column| match language_type(column.data_type()) {
        Type::Null => Field::plain(column.name(), Type::String, time),
        ty => Field::plain(column.name(), ty, time),
    });
    Ok(fields.collect())
}
