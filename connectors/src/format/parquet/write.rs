//! Writes Arrow batches as Parquet, in row groups that keep within a share of the memory.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

const GROUP_ROWS: usize = 1 << 18;

pub fn parquet_writer<W: Write + Send>(file: W, schema: SchemaRef) -> parquet::errors::Result<ArrowWriter<W>> {
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_max_row_group_row_count(Some(GROUP_ROWS));
    ArrowWriter::try_new(file, schema, Some(properties.build()))
}

/// A row group ends early once it takes a sixteenth of `memory`.
pub fn add_batch<W: Write + Send>(
    writer: &mut ArrowWriter<W>,
    batch: &RecordBatch,
    memory: usize,
) -> parquet::errors::Result<()> {
    writer.write(batch)?;
    if writer.memory_size() > memory / 16 { writer.flush() } else { Ok(()) }
}
