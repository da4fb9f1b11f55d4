//! A schema that data were written with, as the records that `arrow-avro` can decode.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, SchemaRef};
use arrow::error::ArrowError;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use serde_json::{Value as Json, json};
use weir_exec::catch_panic;
use weir_planner::Field;

use super::Outcome;
use super::normalize::Library;
use super::registry::Found;
use super::shape::{Shape, put_bytes, take_number};
use crate::format::find_name;

/// The one column of a schema that is not a record.
const BARE_COLUMN: &str = "value";

pub enum WriterSchema {
    Single(Record),
    /// A union with records among its branches, as a topic with several kinds of event has. None is the branch `null`.
    Union(Vec<Option<Record>>),
}

impl WriterSchema {
    /// `declared` are the source's columns.
    pub fn new(found: &Found, declared: &[Field]) -> Outcome<WriterSchema> {
        let root = parse(&found.schema)?;
        let references = found.library.iter().map(|(name, text)| Ok((name.clone(), parse(text)?)));
        let references = references.collect::<Outcome<Vec<(String, Json)>>>()?;
        let library = Library::new(&root, &references);
        let whole = library.normalize(&root)?;
        // The limits hold for all the branches together.
        Shape::of(&whole)?;

        let mut branches = Vec::new();
        for branch in root.as_array().into_iter().flatten() {
            let branch = library.normalize(branch)?;
            branches.push(if branch == "null" { None } else { Some(Record::new(branch)?) });
        }
        let records: Vec<&Record> = branches.iter().flatten().filter(|record| !record.is_bare).collect();
        let wants_whole_value = matches!(declared, [only] if only.name == BARE_COLUMN)
            && records.iter().all(|record| record.place_of(BARE_COLUMN).is_none());
        if records.is_empty() || wants_whole_value {
            let lacks_length = root == "bytes" || root["type"] == "bytes";
            return Ok(WriterSchema::Single(Record { lacks_length, ..Record::new(whole)? }));
        }
        Ok(WriterSchema::Union(branches))
    }

    /// The schema in a file's header, with the shape by which its data are told apart in a block.
    pub fn of_file(text: &str, declared: &[Field]) -> Outcome<(WriterSchema, Arc<Shape>)> {
        let mut schema = WriterSchema::new(&Found { schema: text.to_string(), library: Vec::new() }, declared)?;
        if let WriterSchema::Single(record) = &mut schema {
            record.lacks_length = false;
        }
        let root = parse(text)?;
        let shape = Shape::of(&Library::new(&root, &[]).normalize(&root)?)?;
        Ok((schema, shape))
    }

    /// Every record that a datum may be.
    pub fn records(&self) -> Vec<&Record> {
        match self {
            WriterSchema::Single(record) => vec![record],
            WriterSchema::Union(branches) => branches.iter().flatten().collect(),
        }
    }

    /// The branch that a datum is of, and the rest of the datum.
    #[inline]
    pub fn split<'a>(&self, mut datum: &'a [u8]) -> Outcome<(usize, &'a [u8])> {
        let branch = match self {
            WriterSchema::Single(_) => 0,
            WriterSchema::Union(_) => usize::try_from(take_number(&mut datum)?).unwrap_or(usize::MAX),
        };
        Ok((branch, datum))
    }

    pub fn record(&self, branch: usize) -> Outcome<&Record> {
        match self {
            WriterSchema::Single(record) => Ok(record),
            WriterSchema::Union(branches) => {
                let found = branches.get(branch).ok_or("its union has no such branch")?;
                found.as_ref().ok_or_else(|| "it is null, and not a record".into())
            }
        }
    }
}

pub struct Record {
    text: String,
    shape: Arc<Shape>,
    /// The fields, as `arrow-avro` decodes them.
    pub columns: SchemaRef,
    /// Each field's name, and then each alias, with the field's place.
    names: Vec<(String, usize)>,
    /// Whether it is a single value, such as a string, which is read as a record with the one field `value`.
    pub is_bare: bool,
    /// Whether the whole schema is `bytes`. Confluent's serializer writes those as they are, without Avro's length.
    lacks_length: bool,
}

impl Record {
    /// `root` has been normalized.
    fn new(mut root: Json) -> Outcome<Record> {
        let is_bare = root["type"] != "record";
        if is_bare {
            root = json!({ "type": "record", "name": "Bare", "fields": [{ "name": BARE_COLUMN, "type": root }] });
        }
        let (mut names, mut aliases) = (Vec::new(), Vec::new());
        for (place, field) in root["fields"].as_array().into_iter().flatten().enumerate() {
            let placed = |name: &Json| (name.as_str().unwrap_or_default().to_string(), place);
            names.push(placed(&field["name"]));
            aliases.extend(field["aliases"].as_array().into_iter().flatten().map(placed));
        }
        names.append(&mut aliases);
        let (text, shape) = (root.to_string(), Shape::of(&root)?);
        let columns = catch_panic(|| decoder(&text, 1))?.map_err(|error| error.to_string())?.schema();
        Ok(Record { text, shape, columns, names, is_bare, lacks_length: false })
    }

    pub fn place_of(&self, column: &str) -> Option<usize> {
        find_name(column, self.names.iter().map(|(name, _)| name.as_str())).map(|at| self.names[at].1)
    }

    /// A JSON object with the names of the fields and their aliases, at every depth.
    pub fn outline(&self) -> Json {
        let member = |(name, place): &(String, usize)| (name.clone(), outline(self.columns.field(*place).data_type()));
        Json::Object(self.names.iter().map(member).collect())
    }

    /// One row for each datum, or an error if any of them is bad or they are too large together.
    pub fn decode<'a>(&self, data: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> Outcome<RecordBatch> {
        if self.lacks_length {
            let data: Vec<Vec<u8>> = data.map(with_length).collect();
            return self.decode_standard(data.iter().map(Vec::as_slice));
        }
        self.decode_standard(data)
    }

    fn decode_standard<'a>(&self, data: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> Outcome<RecordBatch> {
        self.shape.admit(data.clone())?;
        let mut decoder = decoder(&self.text, data.len()).map_err(|error| error.to_string())?;
        for datum in data {
            let left = datum.len() - decoder.decode(datum).map_err(|error| error.to_string())?;
            if left > 0 {
                return Err(format!("{left} byte(s) are left over"));
            }
        }
        let batch = decoder.flush().map_err(|error| error.to_string())?;
        Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(decoder.schema())))
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    let mut datum = Vec::new();
    put_bytes(bytes, &mut datum);
    datum
}

fn decoder(schema: &str, rows: usize) -> Result<Decoder, ArrowError> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(0), AvroSchema::new(schema.to_string()))?;
    let builder = ReaderBuilder::new().with_writer_schema_store(store).with_batch_size(rows);
    builder.with_decoder_mode(DecoderMode::UnframedDatum).build_decoder()
}

fn outline(ty: &DataType) -> Json {
    let object = |fields: &Fields| {
        Json::Object(fields.iter().map(|field| (field.name().clone(), outline(field.data_type()))).collect())
    };
    match ty {
        DataType::Struct(fields) => object(fields),
        DataType::List(item) => Json::Array(vec![outline(item.data_type())]),
        _ => Json::Null,
    }
}

fn parse(text: &str) -> Outcome<Json> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}
