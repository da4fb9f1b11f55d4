//! Infers columns from messages, or from lines of change events.
//!
//! If Kafka Connect's envelope states the types, those are taken. Otherwise the rows are inferred as a file's lines
//! are.

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use weir_planner::{Column, Field, Type};
use weir_values::{MAX_PRECISION, TimeFormat};

use super::infer_fields;
use crate::format::connect::Envelope;
use crate::format::{Dialect, Format, UnreadableInput};

/// The two rows of one of Debezium's events.
#[derive(Deserialize)]
struct ChangeRows<'a> {
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
}

/// Whether at least half of the `messages` that are not blank start as a JSON object does.
pub(crate) fn are_json_objects(messages: &[&[u8]]) -> bool {
    let starts: Vec<&u8> = messages.iter().filter_map(|message| message.trim_ascii_start().first()).collect();
    2 * starts.iter().filter(|start| ***start == b'{').count() >= starts.len()
}

/// Infers the fields of messages that each hold one row of JSON, CSV or TSV.
pub(crate) fn infer_message_fields(
    messages: &[&[u8]],
    dialect: &Dialect,
    time: &TimeFormat,
) -> Result<Vec<Field>, UnreadableInput> {
    if dialect.format != Format::Json {
        let lines: Vec<&[u8]> = messages.iter().map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect();
        let mut headerless = dialect.clone();
        headerless.header = false;
        return infer_fields(&lines.join(&b'\n'), true, &headerless, time);
    }
    let stated = latest_schema(messages).and_then(|schema| stated_fields(&schema, time));
    stated.map_or_else(|| infer_json_rows(messages.iter().copied().map(payload), dialect, time), Ok)
}

/// Infers the columns of the table whose changes Debezium's `events` describe.
pub(crate) fn infer_change_fields(events: &[&[u8]], time: &TimeFormat) -> Result<Vec<Field>, UnreadableInput> {
    let row_schema = |schema: &Json| schema["fields"].as_array()?.iter().find(|part| part["field"] == "after").cloned();
    if let Some(fields) = latest_schema(events).and_then(|schema| stated_fields(&row_schema(&schema)?, time)) {
        return Ok(fields);
    }
    let changes = events.iter().filter_map(|event| serde_json::from_slice::<ChangeRows>(payload(event)).ok());
    let rows: Vec<&RawValue> = changes.filter_map(|change| change.after.or(change.before)).collect();
    if rows.is_empty() {
        let hint = "an event has `op`, `before` and `after`; for rows that have been unwrapped, use `format: json`";
        return Err(UnreadableInput::new("starts with no change events that columns can be inferred from", hint));
    }
    infer_json_rows(rows.iter().map(|row| row.get().as_bytes()), &Dialect::plain(Format::Json), time)
}

/// Infers the fields of JSON objects, each of which may span several lines.
pub(crate) fn infer_json_rows<'a>(
    rows: impl Iterator<Item = &'a [u8]>,
    dialect: &Dialect,
    time: &TimeFormat,
) -> Result<Vec<Field>, UnreadableInput> {
    let mut lines = Vec::new();
    for row in rows {
        // In JSON a line feed can only be white space.
        lines.extend(row.iter().map(|byte| if *byte == b'\n' { b' ' } else { *byte }));
        lines.push(b'\n');
    }
    infer_fields(&lines, true, dialect, time)
}

/// What the message's envelope holds, or the whole message if it has none.
fn payload(message: &[u8]) -> &[u8] {
    Envelope::read(message).ok().flatten().map_or(message, |envelope| envelope.payload.get().as_bytes())
}

/// The schema in the last envelope that has one. A table's later schemas have the columns that it has gained.
fn latest_schema(messages: &[&[u8]]) -> Option<Json> {
    let envelopes = messages.iter().rev().filter_map(|message| Envelope::read(message).ok().flatten());
    envelopes.filter_map(|envelope| serde_json::from_str(envelope.schema.get()).ok()).find(Json::is_object)
}

fn stated_fields(schema: &Json, time: &TimeFormat) -> Option<Vec<Field>> {
    let Type::Record(columns) = stated_type(schema) else { return None };
    let is_row = schema["type"] == "struct";
    is_row.then(|| columns.into_iter().map(|column| Field::plain(column.name, column.ty, time)).collect())
}

/// The type that holds the values of a Kafka Connect `schema`.
fn stated_type(schema: &Json) -> Type {
    let logical = schema["name"].as_str().unwrap_or_default();
    let known = ["org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."];
    let logical = known.iter().find_map(|prefix| logical.strip_prefix(prefix)).unwrap_or_default();
    match (logical, schema["type"].as_str().unwrap_or_default()) {
        ("Date" | "IsoDate", _) => Type::Date,
        ("Timestamp" | "MicroTimestamp" | "NanoTimestamp" | "ZonedTimestamp" | "IsoTimestamp", _) => Type::Timestamp,
        ("Decimal", _) => stated_decimal(&schema["parameters"]).unwrap_or(Type::String),
        ("VariableScaleDecimal", _) => Type::String,
        (_, "int8" | "int16" | "int32" | "int64") => Type::Int,
        (_, "float" | "double" | "float32" | "float64") => Type::Float,
        (_, "boolean") => Type::Bool,
        (_, "bytes") => Type::bytes(),
        (_, "array") => Type::List(Box::new(stated_type(&schema["items"]))),
        (_, "map") => match stated_type(&schema["keys"]) {
            key if key.is_map_key() => Type::map(key, stated_type(&schema["values"])),
            _ => Type::String,
        },
        (_, "struct") => {
            let members = schema["fields"].as_array().into_iter().flatten();
            let column = |member: &Json| Some(Column::new(member["field"].as_str()?, stated_type(member)));
            let columns: Vec<Column> =
                members.filter_map(column).filter(|column| !column.name.contains('\0')).collect();
            if columns.is_empty() { Type::String } else { Type::Record(columns) }
        }
        _ => Type::String,
    }
}

fn stated_decimal(parameters: &Json) -> Option<Type> {
    let number = |name: &str| parameters[name].as_str()?.parse::<u8>().ok();
    let scale = number("scale")?;
    let precision = number("connect.decimal.precision").unwrap_or(MAX_PRECISION).clamp(1, MAX_PRECISION);
    (scale <= precision).then_some(Type::Decimal(precision, scale))
}
