//! Writes a registry's schema again in a form that `arrow-avro` reads rightly.
//!
//! The result refers to nothing outside it: each named type is defined where it is first used, under a number, so
//! namespaces play no part. It has only what decoding needs. A decimal that `arrow-avro` would refuse or misread is
//! left as bytes, with its scale in the attribute [`ODD_SCALE`].

use std::collections::HashMap;

use arrow::datatypes::DECIMAL256_MAX_PRECISION;
use serde_json::{Value as Json, json};

use super::Outcome;

/// How many levels a schema may have once its references are filled in.
pub const DEEPEST: usize = 100;
pub const ODD_SCALE: &str = "weir.scale";

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
const DURATION_BYTES: u64 = 12;
/// The largest `fixed` that `arrow-avro` takes for a decimal.
const WIDEST_DECIMAL: u64 = 32;

pub fn too_deep() -> String {
    format!("it is nested more than {DEEPEST} levels deep")
}

/// A type as some schema writes it, with the namespace that it stands in.
struct Definition<'a> {
    node: &'a Json,
    namespace: String,
}

/// The named types of a schema and of all that it refers to, by their full names.
#[derive(Default)]
pub struct Library<'a>(HashMap<String, Definition<'a>>);

impl<'a> Library<'a> {
    /// Each reference comes with its name. That is free text, so a type is found by its own name first.
    pub fn new(root: &'a Json, references: &'a [(String, Json)]) -> Library<'a> {
        let mut library = Library::default();
        library.collect(root, "");
        for (_, schema) in references {
            library.collect(schema, "");
        }
        for (name, node) in references.iter().filter(|(_, node)| own_name(node, "").is_some()) {
            library.0.entry(name.clone()).or_insert(Definition { node, namespace: String::new() });
        }
        library
    }

    fn collect(&mut self, node: &'a Json, namespace: &str) {
        let own = own_name(node, namespace);
        if let Some(name) = &own {
            self.0.entry(name.clone()).or_insert_with(|| Definition { node, namespace: namespace.to_string() });
        }
        let branches = node.as_array().into_iter().flatten();
        let fields = node["fields"].as_array().into_iter().flatten().map(|field| &field["type"]);
        let members = ["type", "items", "values"].into_iter().filter_map(|key| node.get(key));
        for inner in branches.chain(fields).chain(members) {
            self.collect(inner, own.as_deref().map_or(namespace, namespace_of));
        }
    }

    fn find(&self, name: &str, namespace: &str) -> Option<&Definition<'a>> {
        self.0.get(&full_name(name, namespace)).or_else(|| self.0.get(name))
    }

    /// `node` stands at the top of a schema, or is a branch of a union there.
    pub fn normalize(&self, node: &Json) -> Outcome<Json> {
        Writer { library: self, names: HashMap::new() }.write(node, "", 0)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_string() } else { format!("{namespace}.{name}") }
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(start, _)| start)
}

/// The full name of the type that `node` defines, if it defines one.
fn own_name(node: &Json, namespace: &str) -> Option<String> {
    let is_named = matches!(node["type"].as_str(), Some("record" | "enum" | "fixed"));
    is_named
        .then(|| full_name(node["name"].as_str().unwrap_or_default(), node["namespace"].as_str().unwrap_or(namespace)))
}

struct Writer<'a> {
    library: &'a Library<'a>,
    /// The new name of each type that has been met, by its full name. It is None until the type's end is reached.
    names: HashMap<String, Option<String>>,
}

impl Writer<'_> {
    fn write(&mut self, node: &Json, namespace: &str, depth: usize) -> Outcome<Json> {
        if depth > DEEPEST {
            return Err(too_deep());
        }
        if let Some(branches) = node.as_array() {
            return branches.iter().map(|branch| self.write(branch, namespace, depth + 1)).collect();
        }
        if let Some(name) = own_name(node, namespace) {
            return self.named(node, name, depth);
        }
        match node.as_str().or(node["type"].as_str()) {
            Some(ty) if PRIMITIVES.contains(&ty) => Ok(primitive(ty, node)),
            Some("array") if node.is_object() => {
                Ok(json!({ "type": "array", "items": self.write(&node["items"], namespace, depth + 1)? }))
            }
            Some("map") if node.is_object() => {
                Ok(json!({ "type": "map", "values": self.write(&node["values"], namespace, depth + 1)? }))
            }
            Some(name) => {
                let library = self.library;
                let found = library.find(name, namespace);
                let found = found.ok_or_else(|| format!("its type `{}` is unknown", name.escape_debug()))?;
                self.write(found.node, &found.namespace, depth + 1)
            }
            None => Err("it has a type that is not Avro's".into()),
        }
    }

    /// The definition of a record, enum or fixed at its first use, and else its new name.
    fn named(&mut self, node: &Json, name: String, depth: usize) -> Outcome<Json> {
        match self.names.get(&name) {
            Some(Some(known)) => return Ok(json!(known)),
            Some(None) => return Err(format!("its type `{}` is recursive", name.escape_debug())),
            None => {}
        }
        let new_name = format!("t{}", self.names.len());
        self.names.insert(name.clone(), None);
        let mut written = json!({ "type": node["type"], "name": new_name });
        match node["type"].as_str() {
            Some("record") => {
                let mut fields = Vec::new();
                for field in node["fields"].as_array().ok_or("one of its types lacks `fields`")? {
                    let ty = self.write(&field["type"], namespace_of(&name), depth + 1)?;
                    let aliases = field["aliases"].as_array().cloned().unwrap_or_default();
                    fields.push(json!({ "name": field["name"], "type": ty, "aliases": aliases }));
                }
                written["fields"] = fields.into();
            }
            Some("enum") => written["symbols"] = node["symbols"].clone(),
            _ => {
                written["size"] = node["size"].clone();
                match node["logicalType"].as_str() {
                    Some("decimal") => describe_decimal(node, &mut written),
                    Some("duration") if node["size"] == DURATION_BYTES => written["logicalType"] = json!("duration"),
                    _ => {}
                }
            }
        }
        self.names.insert(name, Some(new_name));
        Ok(written)
    }
}

fn primitive(ty: &str, node: &Json) -> Json {
    let mut written = json!({ "type": ty });
    match (ty, node["logicalType"].as_str()) {
        ("bytes", Some("decimal")) => describe_decimal(node, &mut written),
        ("int" | "long", Some(logical)) => written["logicalType"] = json!(logical),
        ("long", None) if node["arrowTimeUnit"] == "nanosecond" => written["logicalType"] = json!("timestamp-nanos"),
        // Among these is a UUID, which would be turned into bytes, and is wanted as the text that it is.
        _ => return json!(ty),
    }
    written
}

/// Avro allows only a scale from zero to the precision, but Kafka Connect registers whatever a database column has.
fn describe_decimal(node: &Json, written: &mut Json) {
    let whole = |value: &Json| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let given = node.get("scale").or_else(|| node["connect.parameters"].get("scale"));
    let scale = given.map_or(Some(0), whole);
    let most_digits = match written["size"].as_u64() {
        None => i64::from(DECIMAL256_MAX_PRECISION),
        Some(size @ 1..=WIDEST_DECIMAL) => ((8 * size - 1) as f64 * std::f64::consts::LOG10_2) as i64,
        Some(_) => 0,
    };
    match (whole(&node["precision"]), scale) {
        (Some(precision), Some(scale))
            if (1..=most_digits).contains(&precision) && (0..=precision).contains(&scale) =>
        {
            written["logicalType"] = json!("decimal");
            written["precision"] = json!(precision);
            written["scale"] = json!(scale);
        }
        _ => written[ODD_SCALE] = json!(scale),
    }
}
