//! Writes rows as Avro, under a schema that is made from the columns.
//!
//! Every field may be null and defaults to null, so adding or dropping a column is compatible in both directions.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow_avro::schema::{FingerprintStrategy, SCHEMA_METADATA_KEY};
use arrow_avro::writer::format::AvroSoeFormat;
use arrow_avro::writer::{EncodedRows, WriterBuilder};
use serde_json::{Value as Json, json};
use weir_exec::column::{Builder, conform};
use weir_exec::{Result, Rows};
use weir_planner::{Column, Options, Type};

use crate::descriptor::Checked;
use crate::format::{standard_batch, standard_schema};

/// The full name of the record that holds a whole row.
pub(crate) const VALUE_RECORD: &str = "weir.Value";

/// Refuses a sink that has a column, at any depth, whose name Avro does not allow.
pub(crate) fn check_field_names(options: &Options, columns: &[Column]) -> Checked<()> {
    if let Some(name) = columns.iter().find_map(illegal_name) {
        let hint = "rename it with `select`, to ASCII letters, digits and `_`, with no digit first";
        return Err(options.span.error(format!("Avro cannot have a field called `{name}`"), hint));
    }
    Ok(())
}

/// The first name in `column`, its own or a nested field's, that the Avro specification does not allow.
fn illegal_name(column: &Column) -> Option<&str> {
    let is_legal = column.name.starts_with(|first: char| !first.is_ascii_digit())
        && column.name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_legal {
        return Some(&column.name);
    }

    let mut ty = &column.ty;
    while let Some(inner) = ty.as_list().or(ty.as_map().map(|(_, value)| value)) {
        ty = inner;
    }
    ty.as_record()?.iter().find_map(illegal_name)
}

/// Returns `column` with strings for the keys of all its maps, since Avro has no other keys.
fn with_string_keys(column: &Column) -> Column {
    fn convert(ty: &Type) -> Type {
        match (ty, ty.as_map()) {
            (_, Some((_, value))) => Type::map(Type::String, convert(value)),
            (Type::List(element), _) => Type::List(Box::new(convert(element))),
            (Type::Record(columns), _) => Type::Record(columns.iter().map(with_string_keys).collect()),
            _ => ty.clone(),
        }
    }
    Column::new(&column.name, convert(&column.ty))
}

/// The schema of a record with the full name `name`. Avro requires unique names, so nested records are named after
/// their path.
fn record_schema(name: &str, columns: &[Column]) -> Json {
    let field = |column: &Column| {
        let ty = nullable_schema(&format!("{name}_fields.{}_record", column.name), &column.ty);
        json!({ "name": column.name, "type": ty, "default": null })
    };
    json!({ "type": "record", "name": name, "fields": columns.iter().map(field).collect::<Vec<_>>() })
}

/// The schema of `ty` in a union with null. `name` is used only if the type is, or holds, a record.
fn nullable_schema(name: &str, ty: &Type) -> Json {
    let schema = match ty {
        Type::Null => return json!("null"),
        Type::Bool => json!("boolean"),
        Type::Int | Type::Duration => json!("long"),
        Type::Float => json!("double"),
        Type::String => json!("string"),
        Type::Decimal(precision, scale) => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale })
        }
        Type::Date => json!({ "type": "int", "logicalType": "date" }),
        Type::Timestamp => json!({ "type": "long", "logicalType": "timestamp-micros" }),
        Type::List(element) => match ty.as_map() {
            Some((_, value)) => json!({ "type": "map", "values": nullable_schema(name, value) }),
            None => json!({ "type": "array", "items": nullable_schema(name, element) }),
        },
        Type::Record(_) if ty.is_bytes() => json!("bytes"),
        Type::Record(columns) => record_schema(name, columns),
    };
    json!(["null", schema])
}

/// Writes some of a sink's columns as an Avro record.
pub(crate) struct RecordWriter {
    /// The indexes of the record's columns among the sink's.
    indexes: Vec<usize>,
    /// Those columns, with the types as which they are written.
    columns: Vec<Column>,
    /// The Arrow schema of those columns. Its metadata holds the Avro schema, for `arrow-avro` to encode by.
    schema: SchemaRef,
    /// The Avro schema, as JSON.
    pub schema_text: String,
    /// The schema's id in a registry, with which each message starts.
    pub schema_id: u32,
}

impl RecordWriter {
    /// `name` is the record's full name, and `sink_columns` are the sink's columns.
    pub(crate) fn new(name: &str, sink_columns: &[Column], indexes: Vec<usize>) -> Result<RecordWriter> {
        let columns: Vec<Column> = indexes.iter().map(|index| with_string_keys(&sink_columns[*index])).collect();
        let text = record_schema(name, &columns).to_string();
        let schema =
            Schema::new_with_metadata(standard_schema(&columns).fields, [(SCHEMA_METADATA_KEY, text.as_str())]);
        let record = RecordWriter { indexes, columns, schema: Arc::new(schema), schema_text: text, schema_id: 0 };

        // Encoding fails only for a type, never for a value, so a trial with one row stands for all the others.
        let null_row = |column: &Column| {
            let mut builder = Builder::new(&column.ty, 1);
            builder.push_null();
            builder.finish()
        };
        record.encode(&sink_columns.iter().map(null_row).collect::<Vec<_>>(), 1)?;
        Ok(record)
    }

    fn encode(&self, sink_columns: &[ArrayRef], count: usize) -> std::result::Result<EncodedRows, ArrowError> {
        let mut arrays = Vec::new();
        for (index, column) in self.indexes.iter().zip(&self.columns) {
            arrays.push(conform(&sink_columns[*index], &column.ty.arrow())?);
        }
        let batch = standard_batch(&self.schema, &self.columns, &arrays, count)?;
        let builder = WriterBuilder::new(Schema::clone(&self.schema));
        let mut encoder = builder
            .with_fingerprint_strategy(FingerprintStrategy::Id(self.schema_id))
            .build_encoder::<AvroSoeFormat>()?;
        encoder.encode(&batch)?;
        Ok(encoder.flush())
    }

    /// Encodes each row as a message in Confluent's wire format.
    pub(crate) fn encode_messages(&self, rows: &Rows) -> EncodedRows {
        self.encode(&rows.columns, rows.count).expect("rows have the types of their columns, which passed a trial")
    }
}
