//! Finds the columns of Avro messages, from the schemas that a registry has for them.

use weir_exec::{Error, Result};
use weir_planner::Field;
use weir_values::TimeFormat;

use super::file::nearest_type;
use super::messages::FramedDatum;
use super::registry::SchemaRegistry;
use super::schema::WriterSchema;

/// Whether `message` starts as one in the registry's wire format does.
pub(crate) fn is_framed(message: &[u8]) -> bool {
    FramedDatum::parse(message).is_some()
}

/// Returns the fields of all the schemas that `messages` were written with. Where those differ on a field's type, the
/// newest decides. `name` is what errors call the messages' source.
pub(crate) fn registered_fields(
    messages: &[&[u8]],
    registry: &SchemaRegistry,
    name: &str,
    time: &TimeFormat,
) -> Result<Vec<Field>> {
    let mut ids: Vec<u32> =
        messages.iter().filter_map(|message| Some(FramedDatum::parse(message)?.schema_id)).collect();
    ids.sort_unstable();
    ids.dedup();

    let mut fields: Vec<Field> = Vec::new();
    let mut problem = "its first messages are not Avro from a schema registry".to_string();
    for id in ids.into_iter().rev() {
        match registry.schema(id)?.and_then(|text| WriterSchema::new(&text, &[])) {
            Ok(schema) => {
                for column in schema.records().into_iter().flat_map(|record| record.columns.fields()) {
                    if fields.iter().all(|field| field.name != *column.name()) {
                        fields.push(Field::plain(column.name(), nearest_type(column.data_type()), time));
                    }
                }
            }
            Err(why) => problem = format!("schema {id} cannot be used: {why}"),
        }
    }
    if fields.is_empty() {
        let message = format!("the columns of {name} cannot be inferred, since {problem}");
        return Err(Error::outside(message, "check `format:` and `registry:`"));
    }
    Ok(fields)
}
