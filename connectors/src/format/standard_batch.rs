//! Gives a sink's columns the Arrow types that the Parquet and Avro libraries expect, in which maps and `bytes` have
//! types of their own.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use weir_planner::Column;
use weir_values::to_standard_arrow;

pub(crate) fn standard_schema(columns: &[Column]) -> Schema {
    let field = |column: &Column| Field::new(&column.name, column.ty.standard_arrow(), true);
    Schema::new(columns.iter().map(field).collect::<Vec<_>>())
}

/// Makes a batch of `count` rows from an array for each of `columns`, whose [`standard_schema`] is `schema`.
pub(crate) fn standard_batch(
    schema: &SchemaRef,
    columns: &[Column],
    arrays: &[ArrayRef],
    count: usize,
) -> Result<RecordBatch, ArrowError> {
    let arrays = arrays.iter().zip(columns).map(|(array, column)| to_standard_arrow(array, &column.ty));
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    RecordBatch::try_new_with_options(Arc::clone(schema), arrays.collect::<Result<_, _>>()?, &options)
}
