//! Rewrites a writer's schema in a form that `arrow-avro` reads correctly.
//!
//! The result is self-contained: each named type is defined where it is first used, and is renamed to `t0`, `t1` and so
//! on, so namespaces play no part. It keeps only the attributes that decoding needs. A decimal that `arrow-avro` would
//! refuse or misread is left as bytes, with its scale in the attribute [`RAW_DECIMAL_SCALE`]. It cannot
//! decode the type `null` inside a record, array or map, so an empty record, which takes no bytes either, stands in.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, Field};
use serde_json::{Value as Json, json};

use super::DecodeResult;

/// How many levels a schema may have once its references are filled in.
pub(crate) const MAX_SCHEMA_DEPTH: usize = 100;
/// The attribute that marks bytes as the unscaled value of a decimal, and holds its scale. `arrow-avro` passes it on in
/// the metadata of the Arrow field.
pub(crate) const RAW_DECIMAL_SCALE: &str = "weir.scale";
/// The attribute that marks an empty record as the stand-in for the type `null`. It is passed on in the same way.
const NULL_STAND_IN: &str = "weir.null";

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
/// The size of the `fixed` that the logical type `duration` annotates.
const DURATION_BYTES: u64 = 12;
/// The largest `fixed` that `arrow-avro` takes for a decimal.
const MAX_DECIMAL_BYTES: u64 = 32;

/// The message for a schema that exceeds [`MAX_SCHEMA_DEPTH`].
pub(crate) fn too_deep() -> String {
    format!("it is nested more than {MAX_SCHEMA_DEPTH} levels deep")
}

/// Whether the decoded `field` has the type `null` in the writer's schema, though it looks like an empty record.
pub(super) fn stands_for_null(field: &Field) -> bool {
    field.metadata().contains_key(NULL_STAND_IN)
}

/// A schema that another refers to in a registry.
pub(crate) struct ReferencedSchema<'a> {
    /// The name of the reference. It is free text, and need not be the name of the type that the schema defines.
    pub name: &'a str,
    pub schema: Json,
}

/// The definition of a named type, with the namespace that encloses it.
struct TypeDefinition<'a> {
    schema: &'a Json,
    namespace: String,
}

/// The named types of a schema and of all that it refers to, by their full names.
#[derive(Default)]
pub(crate) struct NamedTypes<'a> {
    by_name: HashMap<String, TypeDefinition<'a>>,
}

impl<'a> NamedTypes<'a> {
    /// A type can also be found by the name of its reference, unless some type has that as its own name.
    pub(crate) fn new(root: &'a Json, references: &'a [ReferencedSchema]) -> NamedTypes<'a> {
        let mut types = NamedTypes::default();
        types.collect(root, "");
        for reference in references {
            types.collect(&reference.schema, "");
        }
        for ReferencedSchema { name, schema } in references {
            if defined_name(schema, "").is_some() {
                types.by_name.entry((*name).to_string()).or_insert(TypeDefinition { schema, namespace: String::new() });
            }
        }
        types
    }

    /// Adds every type that `schema` defines, at any depth. The first definition of a name wins.
    fn collect(&mut self, schema: &'a Json, namespace: &str) {
        let own = defined_name(schema, namespace);
        if let Some(name) = &own {
            self.by_name
                .entry(name.clone())
                .or_insert_with(|| TypeDefinition { schema, namespace: namespace.to_string() });
        }

        let branches = schema.as_array().into_iter().flatten();
        let fields = schema["fields"].as_array().into_iter().flatten().map(|field| &field["type"]);
        let members = ["type", "items", "values"].into_iter().filter_map(|key| schema.get(key));
        for inner in branches.chain(fields).chain(members) {
            self.collect(inner, own.as_deref().map_or(namespace, namespace_of));
        }
    }

    /// Looks for `name` in the enclosing `namespace`, and then as it is written.
    fn find(&self, name: &str, namespace: &str) -> Option<&TypeDefinition<'a>> {
        self.by_name.get(&full_name(name, namespace)).or_else(|| self.by_name.get(name))
    }

    /// Normalizes a whole schema, or one branch of a schema that is a union.
    pub(crate) fn normalize(&self, schema: &Json) -> DecodeResult<Json> {
        Normalizer { named_types: self, new_names: HashMap::new(), null_count: 0 }.normalize(schema, "", 0)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_string() } else { format!("{namespace}.{name}") }
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(start, _)| start)
}

/// The full name of the type that `schema` defines, if it defines one.
fn defined_name(schema: &Json, namespace: &str) -> Option<String> {
    let is_named = matches!(schema["type"].as_str(), Some("record" | "enum" | "fixed"));
    is_named.then(|| {
        full_name(schema["name"].as_str().unwrap_or_default(), schema["namespace"].as_str().unwrap_or(namespace))
    })
}

/// Normalizes one schema, and remembers which named types it has defined so far.
struct Normalizer<'a> {
    named_types: &'a NamedTypes<'a>,
    /// The new name of each type that has been met, by its full name. It is None while the type's own
    /// definition is being normalized, so meeting it then shows that it is recursive.
    new_names: HashMap<String, Option<String>>,
    /// How many stand-ins for `null` have been defined. Each needs a name of its own.
    null_count: usize,
}

impl Normalizer<'_> {
    fn normalize(&mut self, schema: &Json, namespace: &str, depth: usize) -> DecodeResult<Json> {
        if depth > MAX_SCHEMA_DEPTH {
            return Err(too_deep());
        }
        if let Some(branches) = schema.as_array() {
            return branches.iter().map(|branch| self.normalize(branch, namespace, depth + 1)).collect();
        }
        if let Some(name) = defined_name(schema, namespace) {
            return self.normalize_named(schema, name, depth);
        }
        match schema.as_str().or(schema["type"].as_str()) {
            Some(ty) if PRIMITIVES.contains(&ty) => Ok(normalize_primitive(ty, schema)),
            Some("array") if schema.is_object() => {
                Ok(json!({ "type": "array", "items": self.normalize_member(&schema["items"], namespace, depth + 1)? }))
            }
            Some("map") if schema.is_object() => {
                Ok(json!({ "type": "map", "values": self.normalize_member(&schema["values"], namespace, depth + 1)? }))
            }
            Some(name) => {
                let found = self.named_types.find(name, namespace);
                let found = found.ok_or_else(|| format!("its type `{}` is unknown", name.escape_debug()))?;
                self.normalize(found.schema, &found.namespace, depth + 1)
            }
            None => Err("it has a type that is not Avro's".into()),
        }
    }

    /// Normalizes the type of a record's field, an array's items or a map's values.
    fn normalize_member(&mut self, schema: &Json, namespace: &str, depth: usize) -> DecodeResult<Json> {
        let normalized = self.normalize(schema, namespace, depth)?;
        if normalized != "null" {
            return Ok(normalized);
        }
        self.null_count += 1;
        Ok(json!({ "type": "record", "name": format!("n{}", self.null_count), "fields": [], NULL_STAND_IN: true }))
    }

    /// Returns the definition of a record, enum or fixed at its first use, and only its new name at any later use.
    fn normalize_named(&mut self, schema: &Json, name: String, depth: usize) -> DecodeResult<Json> {
        match self.new_names.get(&name) {
            Some(Some(known)) => return Ok(json!(known)),
            Some(None) => return Err(format!("its type `{}` is recursive", name.escape_debug())),
            None => {}
        }

        let new_name = format!("t{}", self.new_names.len());
        self.new_names.insert(name.clone(), None);
        let mut normalized = json!({ "type": schema["type"], "name": new_name });
        match schema["type"].as_str() {
            Some("record") => {
                let mut fields = Vec::new();
                for field in schema["fields"].as_array().ok_or("one of its types lacks `fields`")? {
                    let ty = self.normalize_member(&field["type"], namespace_of(&name), depth + 1)?;
                    let aliases = field["aliases"].as_array().cloned().unwrap_or_default();
                    fields.push(json!({ "name": field["name"], "type": ty, "aliases": aliases }));
                }
                normalized["fields"] = fields.into();
            }
            Some("enum") => normalized["symbols"] = schema["symbols"].clone(),
            _ => {
                normalized["size"] = schema["size"].clone();
                match schema["logicalType"].as_str() {
                    Some("decimal") => annotate_decimal(schema, &mut normalized),
                    Some("duration") if schema["size"] == DURATION_BYTES => {
                        normalized["logicalType"] = json!("duration")
                    }
                    _ => {}
                }
            }
        }
        self.new_names.insert(name, Some(new_name));
        Ok(normalized)
    }
}

/// Makes records that have only some of the fields of a normalized record, and are still self-contained.
pub(super) struct FieldSelector<'a> {
    record: &'a Json,
    named_types: NamedTypes<'a>,
}

impl<'a> FieldSelector<'a> {
    pub(super) fn new(record: &'a Json) -> FieldSelector<'a> {
        FieldSelector { record, named_types: NamedTypes::new(record, &[]) }
    }

    /// Returns the record with only the fields at `indexes`.
    pub(super) fn select(&self, indexes: &[usize]) -> Json {
        let mut fields: Vec<Json> = indexes.iter().map(|index| self.record["fields"][*index].clone()).collect();
        let mut defined = HashSet::new();
        for field in &mut fields {
            self.define_at_first_use(&mut field["type"], &mut defined);
        }
        json!({ "type": "record", "name": self.record["name"], "fields": fields })
    }

    /// A field that is left out may have defined a type that a selected one names. So the definition moves to the first
    /// use that remains. `defined` has the names of the types that are defined before `schema`.
    fn define_at_first_use(&self, schema: &mut Json, defined: &mut HashSet<String>) {
        if let Some(name) = schema.as_str().filter(|name| !defined.contains(*name))
            && let Some(definition) = self.named_types.find(name, "")
        {
            *schema = definition.schema.clone();
        }
        if let Some(name) = defined_name(schema, "")
            && !defined.insert(name.clone())
        {
            *schema = json!(name);
        }

        for branch in schema.as_array_mut().into_iter().flatten() {
            self.define_at_first_use(branch, defined);
        }
        for field in schema.get_mut("fields").and_then(Json::as_array_mut).into_iter().flatten() {
            self.define_at_first_use(&mut field["type"], defined);
        }
        for key in ["items", "values"] {
            if let Some(member) = schema.get_mut(key) {
                self.define_at_first_use(member, defined);
            }
        }
    }
}

/// Keeps only the logical types that `arrow-avro` should apply.
fn normalize_primitive(ty: &str, schema: &Json) -> Json {
    let mut normalized = json!({ "type": ty });
    match (ty, schema["logicalType"].as_str()) {
        ("bytes", Some("decimal")) => annotate_decimal(schema, &mut normalized),
        ("int" | "long", Some(logical)) => normalized["logicalType"] = json!(logical),
        ("long", None) if schema["arrowTimeUnit"] == "nanosecond" => {
            normalized["logicalType"] = json!("timestamp-nanos")
        }
        // This drops the logical type `uuid` too, since `arrow-avro` would turn its text into bytes.
        _ => return json!(ty),
    }
    normalized
}

/// Marks `normalized` as a decimal if `arrow-avro` can read it as one, and else gives it [`RAW_DECIMAL_SCALE`].
///
/// Avro allows only a scale from zero to the precision, but Kafka Connect registers whatever a database column has.
fn annotate_decimal(schema: &Json, normalized: &mut Json) {
    let integer = |value: &Json| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let given_scale = schema.get("scale").or_else(|| schema["connect.parameters"].get("scale"));
    let scale = given_scale.map_or(Some(0), integer);
    let max_precision = match normalized["size"].as_u64() {
        None => i64::from(DECIMAL256_MAX_PRECISION),
        Some(size @ 1..=MAX_DECIMAL_BYTES) => ((8 * size - 1) as f64 * std::f64::consts::LOG10_2) as i64,
        Some(_) => 0,
    };
    match (integer(&schema["precision"]), scale) {
        (Some(precision), Some(scale))
            if (1..=max_precision).contains(&precision) && (0..=precision).contains(&scale) =>
        {
            normalized["logicalType"] = json!("decimal");
            normalized["precision"] = json!(precision);
            normalized["scale"] = json!(scale);
        }
        _ => normalized[RAW_DECIMAL_SCALE] = json!(scale),
    }
}
