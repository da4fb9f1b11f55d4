//! Turns the blocks of an object container file into rows, and rows into blocks.
//!
//! Nothing marks where a datum ends, so a block whose bytes do not fit the schema is an error for the whole file. A
//! value that does not fit its declared column rejects only its own row, as it does in a message.

use std::io::BufRead;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use weir_exec::column::Cells;
use weir_exec::{Error, Result, Rows, catch_panic};
use weir_planner::{Column, Field, Type};
use weir_values::TimeFormat;

use super::AvroFraming;
use super::container::{
    BlockFramer, CompressedBlock, ContainerError, ContainerHeader, ContainerResult, MAX_BLOCK_BYTES,
};
use super::convert::to_language_type;
use super::datums::{DatumReader, IndexedDatum, MessagePart};
use super::projection::{DatumBuffer, FileProjection, UnpackedBlock};
use super::schema::WriterSchema;
use super::write::{RecordWriter, VALUE_RECORD};
use crate::format::message::{PayloadColumns, in_message_order};
use crate::format::{DecodedRows, Format, RowWriter, SourceSchema};

/// The writer ends a block once its datums have this many bytes before compression.
const FULL_BLOCK_BYTES: usize = 256 << 10;
/// The writer also ends a block once it has this many rows.
const FULL_BLOCK_ROWS: usize = 1 << 14;
/// The length of the magic byte and the schema id that start a message. A datum in a file has neither.
const MESSAGE_PREFIX_BYTES: usize = 5;
/// The reader decodes at most this many rows of a block at a time, which bounds its working memory.
const SLICE_ROWS: usize = 1 << 16;

fn unusable_schema(why: String) -> ContainerError {
    let hint = "write the file again with a schema that is valid, not recursive, and within weir's limits";
    ContainerError::unsupported(format!("its schema cannot be used: {why}"), hint)
}

/// Reads the columns from the header of a file, for a source that declares none. A union of records gives the
/// fields of all of them.
pub(crate) fn stored_fields(input: &mut impl BufRead, file_name: &str, time: &TimeFormat) -> Result<Vec<Field>> {
    if input.fill_buf().is_ok_and(<[u8]>::is_empty) {
        let message = format!("{file_name} starts with no rows that columns can be inferred from");
        return Err(Error::outside(message, "it is empty, so declare the columns: { name: type, … }"));
    }
    let schema = ContainerHeader::read(input)
        .and_then(|header| WriterSchema::of_file(&header.schema, &[]).map_err(unusable_schema))
        .map_err(|error| error.into_error(file_name))?;
    let mut fields: Vec<Field> = Vec::new();
    for column in schema.records().into_iter().flat_map(|record| record.columns.fields()) {
        if fields.iter().all(|field| field.name != *column.name()) {
            fields.push(Field::plain(column.name(), nearest_type(column.data_type()), time));
        }
    }
    Ok(fields)
}

/// The inferred type of a decoded column. Bytes, maps and unions are text.
pub(super) fn nearest_type(stored: &DataType) -> Type {
    match stored {
        DataType::Struct(fields) if !fields.is_empty() => Type::Record(
            fields.iter().map(|field| Column::new(field.name(), nearest_type(field.data_type()))).collect(),
        ),
        DataType::List(item) => Type::List(Box::new(nearest_type(item.data_type()))),
        DataType::Struct(_) | DataType::Null => Type::String,
        other => Type::from_arrow(other).unwrap_or(Type::String),
    }
}

/// The rows of one block.
pub(crate) struct DecodedBlock {
    /// Each datum gives one row or one malformed entry, whose locator is its index in the block.
    pub slices: Vec<DecodedRows>,
    /// The datums as they are in the file, from which a reject is shown.
    pub datums: DatumBuffer,
}

/// Decodes the blocks of one file, on any thread.
pub(crate) struct BlockDecoder {
    schema: WriterSchema,
    projection: FileProjection,
    datums: DatumReader,
}

impl BlockDecoder {
    pub(crate) fn new(header: &ContainerHeader, declared: &SourceSchema) -> ContainerResult<BlockDecoder> {
        let schema = WriterSchema::of_file(&header.schema, &declared.fields).map_err(unusable_schema)?;
        let used_columns: Vec<&str> = declared.used_fields().map(|(_, field)| field.name.as_str()).collect();
        let projection = FileProjection::new(&schema, &used_columns).map_err(unusable_schema)?;
        let mut payload_columns = PayloadColumns::default();
        for (field, used) in declared.fields.iter().zip(&declared.used) {
            payload_columns.push(field, *used, false);
        }
        Ok(BlockDecoder { schema, projection, datums: DatumReader::new(&payload_columns, AvroFraming::File) })
    }

    /// The names of the file's columns. One that a declared column finds by an alias is listed under that name.
    pub(crate) fn column_names(&self) -> Vec<&str> {
        let declared = &self.datums.payload_columns.fields;
        let mut names = Vec::new();
        for record in self.schema.records() {
            let mut record_names: Vec<&str> =
                record.columns.fields().iter().map(|column| column.name().as_str()).collect();
            for field in declared {
                match record.field_index(&field.name) {
                    Some(index) if record_names[index] == record.columns.field(index).name() => {
                        record_names[index] = &field.name
                    }
                    // Another declared column has already renamed this field.
                    Some(_) => record_names.push(&field.name),
                    None => {}
                }
            }
            for name in record_names {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        names
    }

    /// The least memory that `block` takes once decoded, going by its count of rows.
    pub(crate) fn min_memory(&self, block: &CompressedBlock) -> usize {
        block.count.saturating_mul(self.projection.row_bytes)
    }

    /// Decompresses a block, and finds where its datums end.
    pub(crate) fn unpack(&self, block: &CompressedBlock) -> ContainerResult<UnpackedBlock> {
        let too_large = || format!("it is larger than {}MiB once decompressed", MAX_BLOCK_BYTES >> 20);
        let bytes = catch_panic(|| block.decompress(MAX_BLOCK_BYTES))??;
        self.projection.split(bytes.ok_or_else(|| ContainerError::block_too_large(too_large()))?, block.count)
    }

    /// Unpacks a block, unless it has more than `limit` bytes once decompressed or [`BlockDecoder::unpack`] would fail.
    pub(crate) fn try_unpack(&self, block: &CompressedBlock, limit: usize) -> Option<UnpackedBlock> {
        let bytes = catch_panic(|| block.decompress(limit.min(MAX_BLOCK_BYTES))).ok()?.ok()??;
        self.projection.split(bytes, block.count).ok()
    }

    pub(crate) fn decode(&self, block: UnpackedBlock) -> Result<DecodedBlock> {
        let projected = block.projected.as_ref().unwrap_or(&block.whole);
        let datum_at = |index: usize| IndexedDatum { index: index as u32, bytes: projected.datum(index) };
        let mut slices = Vec::new();
        for start in (0..projected.count()).step_by(SLICE_ROWS) {
            let datums = (start..projected.count().min(start + SLICE_ROWS)).map(datum_at).collect();
            let mut groups = Vec::new();
            self.datums.read("the file's schema", &self.projection.schema, datums, MessagePart::Value, &mut groups);
            slices.push(in_message_order(groups, &self.datums.payload_columns)?.rows);
        }
        Ok(DecodedBlock { slices, datums: block.whole })
    }

    /// One datum as JSON, to show in a reject. A field that cannot be decoded is left out.
    pub(crate) fn datum_as_json(&self, datums: &DatumBuffer, index: usize) -> String {
        catch_panic(|| self.as_json(datums.datum(index))).ok().flatten().unwrap_or_default()
    }

    fn as_json(&self, datum: &[u8]) -> Option<String> {
        let value = self.schema.split_branch(datum).ok()?;
        let record = self.schema.record(value.branch).ok()?;
        let batches = match record.decode(std::iter::once(value.bytes)) {
            Ok(batch) => vec![batch],
            Err(_) => record.decode_each_field(value.bytes).ok()?.into_iter().flatten().collect(),
        };

        let mut names = Vec::new();
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (field, column) in batches.iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns()))
        {
            if let Ok(column) = to_language_type(column, field, None) {
                names.push(field.name().as_str());
                columns.push(column);
            }
        }
        let mut json = Vec::new();
        RowWriter::new(Format::Json, &names).write(&Cells::all(&columns), 0, &mut json);
        String::from_utf8(json).ok()
    }
}

/// Writes a file's header, and rows as whole blocks. The schema is the one that the same columns have in a message.
pub(crate) struct ContainerWriter {
    record: RecordWriter,
    framer: BlockFramer,
}

impl ContainerWriter {
    pub(crate) fn new(columns: &[Column]) -> Result<ContainerWriter> {
        let record = RecordWriter::new(VALUE_RECORD, columns, (0..columns.len()).collect())?;
        Ok(ContainerWriter { framer: BlockFramer::new(&record.schema_text), record })
    }

    pub(crate) fn header(&self) -> &[u8] {
        &self.framer.header
    }

    /// Appends `rows` as complete blocks, and holds nothing back for the next call.
    pub(crate) fn write(&self, rows: &Rows, out: &mut Vec<u8>) {
        let messages = self.record.encode_messages(rows);
        let offsets = messages.offsets();
        let mut data = Vec::new();
        let mut count = 0;
        for row in 0..rows.count {
            data.extend_from_slice(&messages.bytes()[offsets[row] + MESSAGE_PREFIX_BYTES..offsets[row + 1]]);
            count += 1;
            if data.len() >= FULL_BLOCK_BYTES || count == FULL_BLOCK_ROWS || row + 1 == rows.count {
                self.framer.write_block(count, &data, out);
                data.clear();
                count = 0;
            }
        }
    }
}
