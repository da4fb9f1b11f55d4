//! Plans how the `parquet` crate decodes one top-level column: which of its leaves, and into which Arrow types.
//!
//! A leaf is one scalar within a column, which Parquet stores by itself. The leaves of a record's undeclared members
//! are not decoded.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use arrow::error::ArrowError;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelector};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::errors::Result;
use parquet::file::reader::ChunkReader;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as StoredType, TypePtr};
use weir_planner::{Field, Type};

use super::footer::Footer;
use super::pages::ColumnPages;
use super::values::{Leaves, to_language_type};
use crate::format::stored_nesting::{declared_element, declared_entry, declared_member};

/// The plan for decoding one column of one file. It serves all the file's row groups.
pub(crate) struct StoredColumn {
    /// The index of the column's first leaf among all the leaves of the file.
    first_leaf: usize,
    /// The `parquet` crate's description of the nesting and the types to decode.
    levels: FieldLevels,
    /// The leaves that are decoded, in order.
    leaves: Vec<ColumnDescPtr>,
}

impl StoredColumn {
    /// Plans to read the column at `index` among the footer's columns as `field`.
    pub(crate) fn new(footer: &Footer, index: usize, field: &Field) -> Result<StoredColumn> {
        let file_schema = footer.metadata.file_metadata().schema_descr();
        let first_leaf = footer.first_leaves[index];
        let leaves = &file_schema.columns()[first_leaf..];
        let decoded = decoded_as(&footer.columns[index], &int96_type(footer), &mut leaves.iter());

        let mut is_read = Vec::new();
        mark_leaves(decoded.data_type(), Some(field), true, &mut is_read);
        let chosen: Vec<usize> = (0..is_read.len()).filter(|leaf| is_read[*leaf]).collect();

        // The `parquet` crate walks the whole schema for each reader, so it is given a schema of this column alone.
        let column = with_intervals_as_bytes(&file_schema.get_column_root_ptr(first_leaf))?;
        let root = StoredType::group_type_builder("schema").with_fields(vec![column]).build()?;
        let schema = SchemaDescriptor::new(Arc::new(root));
        let mask = ProjectionMask::leaves(&schema, chosen.iter().copied());
        let levels = parquet_to_arrow_field_levels(&schema, mask, Some(&Fields::from(vec![decoded])))?;
        Ok(StoredColumn { first_leaf, levels, leaves: chosen.iter().map(|leaf| Arc::clone(&leaves[*leaf])).collect() })
    }

    /// Reads a row group after its first `skipped` rows. The reader goes on to the end of the pages, wherever the
    /// footer says that the group ends, so that the caller can compare the two.
    pub(crate) fn reader(
        &self,
        file: &(impl ChunkReader + Clone + 'static),
        footer: &Footer,
        group: usize,
        skipped: usize,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let metadata = &*footer.metadata;
        let pages = ColumnPages { file, metadata, group: metadata.row_group(group), first_leaf: self.first_leaf };
        let all_others = RowSelector::select(usize::MAX / 2);
        let selection = (skipped > 0).then(|| vec![RowSelector::skip(skipped), all_others].into());
        ParquetRecordBatchReader::try_new_with_row_groups(&self.levels, &pages, batch_rows, selection)
    }

    /// Converts an array from a reader of this column to one of the language's types.
    pub(crate) fn to_language_type(
        &self,
        array: &ArrayRef,
        field: &Field,
    ) -> std::result::Result<ArrayRef, ArrowError> {
        to_language_type(array, Some(field), field, &mut self.leaves.iter())
    }
}

/// The Arrow type for legacy INT96 timestamps. The `parquet` crate would choose nanoseconds, which reach only from 1677
/// to 2262. Spark and Hive store an instant in UTC, but Impala stores local time.
fn int96_type(footer: &Footer) -> DataType {
    match footer.metadata.file_metadata().created_by() {
        Some(writer) if writer.starts_with("impala") => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => Type::Timestamp.arrow(),
    }
}

/// The Arrow field that `stored` is decoded into. Arrow has several layouts for lists, bytes and repeated values, and a
/// file may ask for any. One of each is chosen, so that later steps need to handle only that one.
fn decoded_as(stored: &FieldRef, int96: &DataType, leaves: &mut Leaves) -> FieldRef {
    use DataType::*;
    let data_type = match stored.data_type() {
        Struct(members) => Struct(members.iter().map(|member| decoded_as(member, int96, leaves)).collect()),
        List(element) | LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element) => {
            List(decoded_as(element, int96, leaves))
        }
        Map(entries, is_sorted) => Map(decoded_as(entries, int96, leaves), *is_sorted),
        scalar => match (leaves.next().map(|leaf| (leaf.physical_type(), leaf.converted_type())), scalar) {
            (Some((PhysicalType::INT96, _)), _) => int96.clone(),
            // Views are the quickest to decode, since neither a page's strings nor a dictionary's are copied one by one.
            (Some((_, ConvertedType::UTF8)), Utf8 | LargeUtf8) => Utf8View,
            (Some((_, ConvertedType::UTF8)), Dictionary(_, values)) if matches!(**values, Utf8 | LargeUtf8) => Utf8View,
            (_, Dictionary(_, values)) => (**values).clone(),
            (_, LargeBinary | BinaryView) => Binary,
            _ => scalar.clone(),
        },
    };
    Arc::new((**stored).clone().with_data_type(data_type))
}

/// Appends to `marks`, for each leaf of `stored`, whether it is decoded. `is_read` is false inside a member that its
/// record does not declare.
fn mark_leaves(stored: &DataType, declared: Option<&Field>, is_read: bool, marks: &mut Vec<bool>) {
    match stored {
        DataType::Struct(members) => {
            let has_declared = members.iter().any(|member| declared_member(declared, member.name()).is_some());
            for member in members {
                // With no member declared, the record is read as JSON text, or only to see whether it is null.
                let declared = declared_member(declared, member.name());
                mark_leaves(member.data_type(), declared, is_read && (declared.is_some() || !has_declared), marks);
            }
        }
        DataType::List(element) => mark_leaves(element.data_type(), declared_element(declared), is_read, marks),
        DataType::Map(entries, _) => match (entries.data_type(), declared_entry(declared)) {
            (DataType::Struct(parts), Some(entry)) => {
                for (part, declared) in parts.iter().zip([entry.key, entry.value]) {
                    mark_leaves(part.data_type(), Some(declared), is_read, marks);
                }
            }
            (entries, _) => mark_leaves(entries, None, is_read, marks),
        },
        _ => marks.push(is_read),
    }
}

/// Retypes every interval in `stored` as twelve plain bytes, because the `parquet` crate would drop an interval's
/// months.
fn with_intervals_as_bytes(stored: &TypePtr) -> Result<TypePtr> {
    Ok(Arc::new(match &**stored {
        StoredType::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(with_intervals_as_bytes).collect::<Result<_>>()?;
            StoredType::GroupType { basic_info: basic_info.clone(), fields }
        }
        StoredType::PrimitiveType { basic_info, physical_type, type_length, .. }
            if basic_info.converted_type() == ConvertedType::INTERVAL =>
        {
            let bytes = StoredType::primitive_type_builder(basic_info.name(), *physical_type);
            bytes.with_length(*type_length).with_repetition(basic_info.repetition()).build()?
        }
        StoredType::PrimitiveType { .. } => return Ok(Arc::clone(stored)),
    }))
}
