//! Decodes datums that share a schema, and finds the declared columns in them by name.
//!
//! `arrow-avro` fails a whole batch for one bad datum, and may notice only at the end. So a batch that fails is read
//! again in halves, until each bad datum stands alone. A datum thus has the same outcome in a batch as by itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, new_null_array};
use arrow::compute::filter;
use weir_exec::catch_panic;

use super::AvroFraming;
use super::convert::{BadValue, to_language_type};
use super::schema::{RecordSchema, WriterSchema};
use crate::format::message::{MessageRows, PayloadColumns, key};
use crate::format::{DecodeResult, DecodedRows, MalformedRow, SourceSchema, conform_column};

/// An encoded datum, with the index that locates it.
pub(crate) struct IndexedDatum<'a> {
    /// The index of its message in a batch, or of its row in a file's block.
    pub index: u32,
    pub bytes: &'a [u8],
}

/// The part of a message that a datum comes from, which decides the columns that are read from it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MessagePart {
    /// The key gives every key column, or `only` the field at that index.
    Key { only: Option<usize> },
    /// The value gives every used column. The datums of a file are read as values.
    Value,
}

/// Reads datums of any writer's schema into one source's declared columns.
pub(crate) struct DatumReader {
    pub payload_columns: PayloadColumns,
    /// The declared columns, with those that are read from a value marked as used.
    value_columns: SourceSchema,
    /// The same columns, with only the key's marked as used.
    key_columns: SourceSchema,
    framing: AvroFraming,
}

impl DatumReader {
    pub(super) fn new(payload_columns: &PayloadColumns, framing: AvroFraming) -> DatumReader {
        let schema = |used: &[bool]| SourceSchema {
            fields: payload_columns.fields.clone(),
            used: used.to_vec(),
            inferred: false,
        };
        DatumReader {
            payload_columns: payload_columns.clone(),
            value_columns: schema(&payload_columns.used),
            key_columns: schema(&payload_columns.in_key),
            framing,
        }
    }

    /// Adds to `groups` the rows of `datums`, in which each datum appears once, as a row or as malformed. `schema_name`
    /// is what a reject's message calls the schema.
    pub(crate) fn read(
        &self,
        schema_name: &str,
        schema: &WriterSchema,
        datums: Vec<IndexedDatum>,
        part: MessagePart,
        groups: &mut Vec<MessageRows>,
    ) {
        match schema {
            WriterSchema::Single(record) => self.read_bisecting(schema_name, record, &datums, part, groups),
            union => self.read_branches(schema_name, union, datums, part, groups),
        }
    }

    /// Groups the datums of a union by their branch, and reads each group with its own record.
    fn read_branches(
        &self,
        schema_name: &str,
        union: &WriterSchema,
        datums: Vec<IndexedDatum>,
        part: MessagePart,
        groups: &mut Vec<MessageRows>,
    ) {
        let mut branches: BTreeMap<usize, Vec<IndexedDatum>> = BTreeMap::new();
        for IndexedDatum { index, bytes } in datums {
            match union.split_branch(bytes) {
                Ok(value) => branches.entry(value.branch).or_default().push(IndexedDatum { index, bytes: value.bytes }),
                Err(why) => groups.push(MessageRows::all_malformed(vec![MalformedRow {
                    locator: index,
                    reason: schema_mismatch(schema_name, &why),
                }])),
            }
        }
        for (branch, datums) in branches {
            match union.record(branch) {
                Ok(record) => self.read_bisecting(schema_name, record, &datums, part, groups),
                Err(why) => {
                    groups.push(reject_all(&datums, &format!("the datum of {schema_name} gives no row: {why}")))
                }
            }
        }
    }

    /// Reads `datums` as one batch or, if that fails, each half of them in the same way.
    fn read_bisecting(
        &self,
        schema_name: &str,
        record: &RecordSchema,
        datums: &[IndexedDatum],
        part: MessagePart,
        groups: &mut Vec<MessageRows>,
    ) {
        let read = catch_panic(|| self.read_all_or_fail(schema_name, record, datums, part));
        match read.unwrap_or_else(|panic| Err(schema_mismatch(schema_name, &panic))) {
            Ok(rows) => groups.push(MessageRows::new(rows)),
            Err(why) if datums.len() == 1 => groups.push(reject_all(datums, &why)),
            Err(_) => {
                for half in datums.chunks(datums.len().div_ceil(2)) {
                    self.read_bisecting(schema_name, record, half, part, groups);
                }
            }
        }
    }

    /// Decodes `datums` as one batch. A value that does not fit its declared column makes only its own row malformed.
    /// Any other problem fails the whole batch.
    fn read_all_or_fail(
        &self,
        schema_name: &str,
        record: &RecordSchema,
        datums: &[IndexedDatum],
        part: MessagePart,
    ) -> DecodeResult<DecodedRows> {
        let batch = record.decode(datums.iter().map(|datum| datum.bytes)).map_err(|why| {
            self.describe_bad_column(record, datums).unwrap_or_else(|| schema_mismatch(schema_name, &why))
        })?;
        let (schema, used) = match part {
            MessagePart::Key { only } => (&self.key_columns, self.payload_columns.read_from_key(only)),
            MessagePart::Value => (&self.value_columns, self.value_columns.used.clone()),
        };
        let is_key = part != MessagePart::Value;
        // A key that is not a record, such as a plain `long`, fills a table's only key column, whatever its name is.
        let is_whole_key = is_key && record.is_wrapped && self.payload_columns.key_width == Some(1);

        let mut columns: Vec<ArrayRef> = Vec::new();
        // The first problem of each malformed row, by its index in `datums`.
        let mut problems = BTreeMap::new();
        for (field, used) in schema.fields.iter().zip(used) {
            if !used {
                columns.push(Arc::new(NullArray::new(datums.len())));
                continue;
            }
            let field_index = if is_whole_key { Some(0) } else { record.field_index(&field.name) };
            let stored = match field_index {
                Some(index) => to_language_type(batch.column(index), batch.schema_ref().field(index), Some(field)),
                // If a missing key column were taken for null, the key would name some other row.
                None if is_key => return Err(key::missing_field_message(field)),
                None => Ok(new_null_array(&field.ty.arrow(), datums.len())),
            };
            let conformed = stored.and_then(|stored| conform_column(&stored, field, schema).map_err(BadValue::from));
            let conformed =
                conformed.map_err(|error| schema.describe_bad_value(&field.name, &error.describe(self.framing)))?;
            for (row, why) in conformed.malformed {
                problems.entry(row as usize).or_insert(why);
            }
            columns.push(conformed.column);
        }

        let good_rows = datums.iter().enumerate().filter(|(row, _)| !problems.contains_key(row));
        let locators = good_rows.map(|(_, datum)| datum.index).collect();
        if !problems.is_empty() {
            let fits: BooleanArray = (0..datums.len()).map(|row| Some(!problems.contains_key(&row))).collect();
            for column in &mut columns {
                *column = filter(column.as_ref(), &fits).map_err(|error| error.to_string())?;
            }
        }
        let malformed =
            problems.into_iter().map(|(row, reason)| MalformedRow { locator: datums[row].index, reason }).collect();
        Ok(DecodedRows { columns, locators, malformed })
    }

    /// Says which column keeps a file's datum from being decoded, once it stands alone in `datums`. A message gives
    /// None, since nothing has checked that its fields end where they should.
    fn describe_bad_column(&self, record: &RecordSchema, datums: &[IndexedDatum]) -> Option<String> {
        let (AvroFraming::File, [datum]) = (self.framing, datums) else { return None };
        let decoded = record.decode_each_field(datum.bytes).ok()?;
        self.value_columns.used_fields().find_map(|(_, field)| {
            let problem = decoded[record.field_index(&field.name)?].as_ref().err()?;
            Some(self.value_columns.describe_bad_value(&field.name, problem))
        })
    }
}

fn schema_mismatch(schema_name: &str, why: &str) -> String {
    format!("the bytes do not fit {schema_name}: {why}")
}

/// A group in which all of `datums` are malformed for the same reason.
pub(crate) fn reject_all(datums: &[IndexedDatum], why: &str) -> MessageRows {
    MessageRows::all_malformed(
        datums.iter().map(|datum| MalformedRow { locator: datum.index, reason: why.to_string() }).collect(),
    )
}
