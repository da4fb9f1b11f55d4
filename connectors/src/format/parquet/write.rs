//! Writes Arrow batches as Parquet. A row group is buffered until it is complete, so its size is limited in rows and in
//! bytes.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

const MAX_ROW_GROUP_ROWS: usize = 1 << 18;
/// A row group ends early once this many like it would fill the memory budget.
const ROW_GROUPS_PER_BUDGET: usize = 16;
/// The library takes about this much memory for the dictionary of a column, before that has any value.
const EMPTY_DICTIONARY_BYTES: usize = 72 << 10;

/// A writer that compresses with Snappy, and keeps within its share of the `memory` budget.
pub(crate) fn parquet_writer<W: Write + Send>(
    file: W,
    schema: SchemaRef,
    memory: usize,
) -> parquet::errors::Result<ArrowWriter<W>> {
    // Only with `coerce_types` do a map's parts get the names that the specification demands. It renames a list's
    // elements too, so a file without maps is written without it.
    let has_maps = schema.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Map(..)));
    let mut properties = WriterProperties::builder()
        .set_coerce_types(has_maps)
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(MAX_ROW_GROUP_ROWS));

    // With very many columns, their dictionaries would leave a row group no room for rows. The indexes of their pages,
    // which are held until the file ends, go too.
    let has_dictionary = |kind: &DataType| !kind.is_nested() && *kind != DataType::Boolean;
    let dictionaries = schema.flattened_fields().iter().filter(|field| has_dictionary(field.data_type())).count();
    if dictionaries * EMPTY_DICTIONARY_BYTES > memory / ROW_GROUPS_PER_BUDGET / 2 {
        properties = properties
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
    }
    ArrowWriter::try_new(file, schema, Some(properties.build()))
}

/// Appends `batch`, and ends the row group early once it takes more than its share of the `memory` budget.
pub(crate) fn add_batch<W: Write + Send>(
    writer: &mut ArrowWriter<W>,
    batch: &RecordBatch,
    memory: usize,
) -> parquet::errors::Result<()> {
    writer.write(batch)?;
    if writer.memory_size() > memory / ROW_GROUPS_PER_BUDGET { writer.flush() } else { Ok(()) }
}
