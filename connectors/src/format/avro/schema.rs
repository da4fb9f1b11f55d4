//! A writer's schema, prepared so that `arrow-avro` can decode datums with it.
//!
//! `arrow-avro` decodes only records. So a union of records is split into its branches, which are decoded separately,
//! and any other schema is wrapped in a record with the one field `value`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field as ArrowField, Fields, SchemaRef};
use arrow::error::ArrowError;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use serde_json::{Value as Json, json};
use weir_exec::catch_panic;
use weir_planner::Field;

use super::DecodeResult;
use super::datum_layout::{DatumLayout, skip_values};
use super::encoding::{put_bytes, take_long};
use super::normalize::{FieldSelector, NamedTypes, ReferencedSchema, stands_for_null};
use super::registry::SchemaText;
use crate::format::find_name;

/// The only field of the record in which a schema of any other type is wrapped.
const WRAPPER_FIELD: &str = "value";
/// The problem with a value in a file about which nothing more exact is known.
pub(super) const INVALID_VALUE: &str = "it is not a valid value of its type in the file's schema";

/// The schema that some datums were written with.
pub(crate) enum WriterSchema {
    Single(RecordSchema),
    /// A union with records among its branches, as a topic with several kinds of event has. Each branch is at its
    /// index in the union, and None stands for the branch `null`.
    Union(Vec<Option<RecordSchema>>),
}

impl WriterSchema {
    /// `declared` are the source's columns. They decide whether a union is split: it is kept whole if the only column
    /// is `value`, and no branch has a field of that name.
    pub(crate) fn new(text: &SchemaText, declared: &[Field]) -> DecodeResult<WriterSchema> {
        let root = parse(&text.schema)?;
        let mut references = Vec::new();
        for reference in &text.references {
            references.push(ReferencedSchema { name: &reference.name, schema: parse(&reference.schema)? });
        }
        let named_types = NamedTypes::new(&root, &references);
        let whole = named_types.normalize(&root)?;
        // The limits hold for all the branches together.
        DatumLayout::of(&whole)?;

        let mut branches = Vec::new();
        for branch in root.as_array().into_iter().flatten() {
            let branch = named_types.normalize(branch)?;
            branches.push(if branch == "null" { None } else { Some(RecordSchema::new(branch)?) });
        }

        let records: Vec<&RecordSchema> = branches.iter().flatten().filter(|record| !record.is_wrapped).collect();
        let wants_whole_value = matches!(declared, [only] if only.name == WRAPPER_FIELD)
            && records.iter().all(|record| record.field_index(WRAPPER_FIELD).is_none());
        if records.is_empty() || wants_whole_value {
            let omits_length = root == "bytes" || root["type"] == "bytes";
            return Ok(WriterSchema::Single(RecordSchema { omits_length, ..RecordSchema::new(whole)? }));
        }
        Ok(WriterSchema::Union(branches))
    }

    /// Prepares the schema in a file's header. In a file, even a schema of plain `bytes` has the standard encoding.
    pub(crate) fn of_file(text: &str, declared: &[Field]) -> DecodeResult<WriterSchema> {
        let mut writer = WriterSchema::new(&SchemaText::without_references(text), declared)?;
        if let WriterSchema::Single(record) = &mut writer {
            record.omits_length = false;
        }
        Ok(writer)
    }

    /// Every record that a datum may be.
    pub(crate) fn records(&self) -> Vec<&RecordSchema> {
        match self {
            WriterSchema::Single(record) => vec![record],
            WriterSchema::Union(branches) => branches.iter().flatten().collect(),
        }
    }

    /// Takes the index of its union branch off the start of a datum. A single record counts as branch 0.
    #[inline]
    pub(crate) fn split_branch<'a>(&self, mut datum: &'a [u8]) -> DecodeResult<BranchValue<'a>> {
        let branch = match self {
            WriterSchema::Single(_) => 0,
            WriterSchema::Union(_) => usize::try_from(take_long(&mut datum)?).unwrap_or(usize::MAX),
        };
        Ok(BranchValue { branch, bytes: datum })
    }

    /// The record of a union branch. Fails if there is no such branch, or if it is `null`.
    pub(crate) fn record(&self, branch: usize) -> DecodeResult<&RecordSchema> {
        match self {
            WriterSchema::Single(record) => Ok(record),
            WriterSchema::Union(branches) => {
                let found = branches.get(branch).ok_or("its union has no such branch")?;
                found.as_ref().ok_or_else(|| "it is null, and not a record".into())
            }
        }
    }
}

/// A datum, split into the index of its union branch and the value that follows.
pub(crate) struct BranchValue<'a> {
    pub branch: usize,
    pub bytes: &'a [u8],
}

/// A name or an alias of a record's field.
struct FieldName {
    name: String,
    field_index: usize,
}

/// A record's schema, with which datums are decoded into one Arrow column for each field.
pub(crate) struct RecordSchema {
    /// The normalized schema, as JSON.
    text: String,
    pub layout: Arc<DatumLayout>,
    /// The fields, as `arrow-avro` decodes them.
    pub columns: SchemaRef,
    /// The names of all fields come before their aliases, so a name wins over an equal alias.
    names: Vec<FieldName>,
    /// Whether the writer's schema is some other type, such as a string, that has been wrapped in this record.
    pub is_wrapped: bool,
    /// Whether the whole schema is `bytes`. Confluent's serializer writes those as they are, without Avro's length.
    omits_length: bool,
}

impl RecordSchema {
    /// `root` must have been normalized.
    fn new(mut root: Json) -> DecodeResult<RecordSchema> {
        let is_wrapped = root["type"] != "record";
        if is_wrapped {
            root = json!({ "type": "record", "name": "Bare", "fields": [{ "name": WRAPPER_FIELD, "type": root }] });
        }

        let mut names = Vec::new();
        let mut aliases = Vec::new();
        for (field_index, field) in root["fields"].as_array().into_iter().flatten().enumerate() {
            let field_name =
                |name: &Json| FieldName { name: name.as_str().unwrap_or_default().to_string(), field_index };
            names.push(field_name(&field["name"]));
            aliases.extend(field["aliases"].as_array().into_iter().flatten().map(field_name));
        }
        names.append(&mut aliases);

        let text = root.to_string();
        let layout = DatumLayout::of(&root)?;
        let columns = catch_panic(|| build_decoder(&text, 1))?.map_err(|error| error.to_string())?.schema();
        Ok(RecordSchema { text, layout, columns, names, is_wrapped, omits_length: false })
    }

    /// The index of the field that has the name or alias `column`. Names match as in [`find_name`].
    pub(crate) fn field_index(&self, column: &str) -> Option<usize> {
        let found = find_name(column, self.names.iter().map(|known| known.name.as_str()))?;
        Some(self.names[found].field_index)
    }

    /// A JSON object with a member for each name and alias of a field. Nested records show their fields' names too.
    pub(crate) fn names_as_json(&self) -> Json {
        let member = |known: &FieldName| {
            let column = self.columns.field(known.field_index);
            (known.name.clone(), nested_names(column))
        };
        Json::Object(self.names.iter().map(member).collect())
    }

    /// The schema of a record that has only the fields at `indexes`, which must be in ascending order.
    pub(super) fn select(&self, indexes: &[usize]) -> DecodeResult<RecordSchema> {
        RecordSchema::new(FieldSelector::new(&parse(&self.text)?).select(indexes))
    }

    /// Decodes each field of a file's datum by itself, which shows the ones that are bad. Each gives a batch of one
    /// column and one row, or its problem in plain words. This is slow, and is meant only for rejects.
    pub(super) fn decode_each_field(&self, mut datum: &[u8]) -> DecodeResult<Vec<DecodeResult<RecordBatch>>> {
        let root = parse(&self.text)?;
        let selector = FieldSelector::new(&root);
        let mut fields = Vec::new();
        for (index, layout) in self.layout.fields().iter().enumerate() {
            let start = datum;
            skip_values(std::slice::from_ref(layout), &mut datum).ok_or(INVALID_VALUE)?;
            let value = &start[..start.len() - datum.len()];
            fields.push(RecordSchema::new(selector.select(&[index]))?.decode_only_field(value));
        }
        Ok(fields)
    }

    fn decode_only_field(&self, value: &[u8]) -> DecodeResult<RecordBatch> {
        let datums = std::iter::once(value);
        if self.layout.check_decoded_size(datums.clone()).is_err() {
            return Err("it has too many items, or would take too much memory".into());
        }
        // Arrow tells the kind of an error only in its text.
        match catch_panic(|| self.decode(datums)) {
            Ok(Ok(batch)) => Ok(batch),
            Ok(Err(why)) if why.to_ascii_lowercase().contains("utf") => Err("its text is not UTF-8".into()),
            _ => Err(INVALID_VALUE.into()),
        }
    }

    /// Decodes one row from each datum. Fails if any of them is bad, or if they are too large together.
    pub(crate) fn decode<'a>(
        &self,
        datums: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) -> DecodeResult<RecordBatch> {
        if self.omits_length {
            let datums: Vec<Vec<u8>> = datums.map(with_length).collect();
            return self.decode_standard(datums.iter().map(Vec::as_slice));
        }
        self.decode_standard(datums)
    }

    /// Decodes datums that follow the Avro specification.
    fn decode_standard<'a>(
        &self,
        datums: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) -> DecodeResult<RecordBatch> {
        self.layout.check_decoded_size(datums.clone())?;
        let mut decoder = build_decoder(&self.text, datums.len()).map_err(|error| error.to_string())?;
        for datum in datums {
            let left = datum.len() - decoder.decode(datum).map_err(|error| error.to_string())?;
            if left > 0 {
                return Err(format!("{left} byte(s) are left over"));
            }
        }
        let batch = decoder.flush().map_err(|error| error.to_string())?;
        Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(decoder.schema())))
    }
}

/// Gives raw bytes the length that the standard encoding starts with.
fn with_length(bytes: &[u8]) -> Vec<u8> {
    let mut datum = Vec::new();
    put_bytes(bytes, &mut datum);
    datum
}

/// Builds a decoder for up to `rows` unframed datums. It takes its schema only from a store, under an arbitrary id.
fn build_decoder(schema: &str, rows: usize) -> Result<Decoder, ArrowError> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(0), AvroSchema::new(schema.to_string()))?;
    let builder = ReaderBuilder::new().with_writer_schema_store(store).with_batch_size(rows);
    builder.with_decoder_mode(DecoderMode::UnframedDatum).build_decoder()
}

/// A JSON value that nests as `field` does, with the names of its records' fields and null for every other value.
fn nested_names(field: &ArrowField) -> Json {
    let object = |fields: &Fields| {
        Json::Object(fields.iter().map(|field| (field.name().clone(), nested_names(field))).collect())
    };
    match field.data_type() {
        DataType::Struct(fields) if !stands_for_null(field) => object(fields),
        DataType::List(item) => Json::Array(vec![nested_names(item)]),
        _ => Json::Null,
    }
}

fn parse(text: &str) -> DecodeResult<Json> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}
