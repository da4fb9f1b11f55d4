//! Warns of declared JSON fields that are probably misspelled. A missing field is read as null, so nothing else would
//! reveal the typo.

use weir_planner::{Field, Type};
use weir_values::excerpt;

use super::infer::MAX_KEYS;
use super::json::sample::{array_elements, object_lines, values_by_key};
use super::text_start::{BYTE_ORDER_MARK, HEAD_BYTES};
use super::{Format, TextFormat, find_name};

/// Returns a warning for each used field that no object in `head` has, if some undeclared key has a similar name. Each
/// warning is worded to follow the input's name.
pub(crate) fn misspelled_field_warnings(head: &[u8], format: &TextFormat) -> Vec<String> {
    let TextFormat { schema, dialect } = format;
    let mut warnings = Vec::new();
    if dialect.format == Format::Json && !schema.inferred {
        let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        let rows = object_lines(&head[..head.len().min(HEAD_BYTES)], dialect);
        check_fields(&rows, &schema.fields, &schema.used, "", &mut warnings);
    }
    warnings
}

/// Checks the used `fields` against the keys of the objects among `values`. `prefix` is the path of the enclosing
/// record.
fn check_fields(values: &[&[u8]], fields: &[Field], used: &[bool], prefix: &str, warnings: &mut Vec<String>) {
    let members = values_by_key(values);
    if members.len() > MAX_KEYS {
        return;
    }
    let keys: Vec<&str> = members.keys().map(String::as_str).collect();
    let is_undeclared = |key: &str| find_name(key, fields.iter().map(|field| field.name.as_str())).is_none();
    let undeclared: Vec<&str> = keys.iter().copied().filter(|key| is_undeclared(key)).collect();
    for (field, _) in fields.iter().zip(used).filter(|(_, used)| **used) {
        let name = format!("{prefix}{}", field.name);
        if let Some(index) = find_name(&field.name, keys.iter().copied()) {
            check_nested_fields(&members[keys[index]], field, &name, warnings);
        } else if let Some(similar) = weir_dsl::closest(&field.name, undeclared.iter().copied()) {
            let name = name.escape_debug();
            let similar = excerpt(similar);
            warnings
                .push(format!("has no field `{name}` in its first rows, so it is null there; did you mean {similar}?"));
        }
    }
}

/// Checks the fields inside a record, a list or a map, whose path is `name`.
fn check_nested_fields(values: &[&[u8]], field: &Field, name: &str, warnings: &mut Vec<String>) {
    let children = &field.children;
    match field.ty {
        _ if field.ty.is_bytes() => {}
        _ if field.ty.as_map().is_some() => {
            let map_values: Vec<&[u8]> = values_by_key(values).into_values().flatten().collect();
            check_nested_fields(&map_values, &children[0].children[1], name, warnings);
        }
        Type::Record(_) => check_fields(values, children, &vec![true; children.len()], &format!("{name}."), warnings),
        Type::List(_) => check_nested_fields(&array_elements(values), &children[0], name, warnings),
        _ => {}
    }
}
