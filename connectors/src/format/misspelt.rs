//! Finds declared JSON fields that look like slips. A missing field is null, so nothing else would show one.

use weir_planner::{Field, Type};
use weir_values::excerpt;

use super::infer::MOST_KEYS;
use super::json::sample::{elements, members, objects};
use super::start::{BYTE_ORDER_MARK, HEAD};
use super::{Format, TextFormat, find_name};

/// A remark for each used field that no object of `head` has, where one has a similar name. It follows the text's name.
pub fn misspelt_fields(head: &[u8], format: &TextFormat) -> Vec<String> {
    let TextFormat { schema, dialect } = format;
    let mut remarks = Vec::new();
    if dialect.format == Format::Json && !schema.inferred {
        let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        let rows = objects(&head[..head.len().min(HEAD)], dialect);
        among(&rows, &schema.fields, &schema.used, "", &mut remarks);
    }
    remarks
}

fn among(values: &[&[u8]], fields: &[Field], used: &[bool], prefix: &str, remarks: &mut Vec<String>) {
    let members = members(values);
    if members.len() > MOST_KEYS {
        return;
    }
    let keys: Vec<&str> = members.keys().map(String::as_str).collect();
    let is_spare = |key: &str| find_name(key, fields.iter().map(|field| field.name.as_str())).is_none();
    let spare: Vec<&str> = keys.iter().copied().filter(|key| is_spare(key)).collect();
    for (field, _) in fields.iter().zip(used).filter(|(_, used)| **used) {
        let name = format!("{prefix}{}", field.name);
        if let Some(place) = find_name(&field.name, keys.iter().copied()) {
            within(&members[keys[place]], field, &name, remarks);
        } else if let Some(near) = weir_dsl::closest(&field.name, spare.iter().copied()) {
            let (name, near) = (name.escape_debug(), excerpt(near));
            remarks.push(format!("has no field `{name}` in its first rows, so it is null there; did you mean {near}?"));
        }
    }
}

fn within(values: &[&[u8]], field: &Field, name: &str, remarks: &mut Vec<String>) {
    let children = &field.children;
    match field.ty {
        Type::Record(_) => among(values, children, &vec![true; children.len()], &format!("{name}."), remarks),
        Type::List(_) => within(&elements(values), &children[0], name, remarks),
        _ => {}
    }
}
