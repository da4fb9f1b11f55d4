//! Rewrites the dates, timestamps and bytes that PostgreSQL spells in another way than the JSON decoder expects.
//!
//! `infinity` and `-infinity` become the last and the first time that a flow can hold, so they still compare as later
//! and earlier than the others. The year 1 BC is a flow's year 0. Within an array or a composite, bytes come as `\x`
//! and hexadecimal digits, and become base64.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use weir_planner::Type;
use weir_values::digits_to_base64;

use crate::format::find_name;

/// Whether `ty` is a date, a timestamp or `bytes`, or has one nested in it.
pub(crate) fn may_need_rewriting(ty: &Type) -> bool {
    ty.contains(&|ty| matches!(ty, Type::Date | Type::Timestamp) || ty.is_bytes())
}

/// Rewrites a value that is to be read as `ty`. Returns `None` if the server's text will do.
pub(crate) fn rewrite(text: &str, ty: &Type) -> Option<String> {
    match (ty, text) {
        (Type::Date, "infinity") => Some("9999-12-31".into()),
        (Type::Date, "-infinity") => Some("0000-01-01".into()),
        (Type::Timestamp, "infinity") => Some("9999-12-31T23:59:59.999999Z".into()),
        (Type::Timestamp, "-infinity") => Some("0000-01-01T00:00:00Z".into()),
        (Type::Date | Type::Timestamp, _) => {
            let after_year = text.strip_suffix(" BC")?.strip_prefix("0001")?;
            Some(match after_year.strip_suffix("+00") {
                Some(in_utc) => format!("0000{in_utc}Z"),
                None => format!("0000{after_year}"),
            })
        }
        _ if ty.is_bytes() => {
            let is_hex =
                |digits: &&str| digits.len().is_multiple_of(2) && digits.bytes().all(|it| it.is_ascii_hexdigit());
            text.strip_prefix(r"\x").filter(is_hex).map(digits_to_base64)
        }
        _ if ["infinity\"", " BC\"", r#""\\x"#].iter().any(|mark| text.contains(mark)) => rewrite_json(text, ty),
        _ => None,
    }
}

/// Rewrites the times and bytes inside a JSON value. The other values keep their text, so that no number is rounded.
fn rewrite_json(json: &str, ty: &Type) -> Option<String> {
    let inner = |value: &RawValue, ty: &Type| rewrite_json(value.get(), ty).unwrap_or_else(|| value.get().to_string());
    if !may_need_rewriting(ty) {
        return None;
    }
    if let Some(element) = ty.as_list() {
        let values: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        let rewritten: Vec<String> = values.into_iter().map(|value| inner(value, element)).collect();
        return Some(format!("[{}]", rewritten.join(",")));
    }
    if ty.is_nested() && !ty.is_bytes() {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
        let mut rewritten = Vec::new();
        for (name, value) in members {
            let value = inner(value, member_type(ty, &name).unwrap_or(&Type::Null));
            rewritten.push(format!("{}:{value}", serde_json::Value::String(name)));
        }
        return Some(format!("{{{}}}", rewritten.join(",")));
    }
    let text = rewrite(&serde_json::from_str::<String>(json).ok()?, ty)?;
    Some(serde_json::Value::String(text).to_string())
}

/// The type as which the member `name` of an object is read, if the object is read as the map or record `ty`.
fn member_type<'t>(ty: &'t Type, name: &str) -> Option<&'t Type> {
    if let Some((_, value)) = ty.as_map() {
        return Some(value);
    }
    let columns = ty.as_record()?;
    find_name(name, columns.iter().map(|column| column.name.as_str())).map(|index| &columns[index].ty)
}
