//! Writes Arrow batches as Parquet. A row group is buffered until it is complete, so its size is limited in rows and in
//! bytes.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

const MAX_ROW_GROUP_ROWS: usize = 1 << 18;

/// A writer that compresses with Snappy.
pub(crate) fn parquet_writer<W: Write + Send>(file: W, schema: SchemaRef) -> parquet::errors::Result<ArrowWriter<W>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(MAX_ROW_GROUP_ROWS));
    ArrowWriter::try_new(file, schema, Some(properties.build()))
}

/// Appends `batch`, and ends the row group early once it takes more than a sixteenth of the `memory` budget.
pub(crate) fn add_batch<W: Write + Send>(
    writer: &mut ArrowWriter<W>,
    batch: &RecordBatch,
    memory: usize,
) -> parquet::errors::Result<()> {
    writer.write(batch)?;
    if writer.memory_size() > memory / 16 { writer.flush() } else { Ok(()) }
}
