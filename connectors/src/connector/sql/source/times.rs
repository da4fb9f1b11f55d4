//! Rewrites those of PostgreSQL's dates and timestamps that RFC 3339 writes in another way, or cannot write.
//!
//! `infinity` and `-infinity` become the last and the first time that a flow can hold, so they still compare as later
//! and earlier than the others. The year 1 BC is a flow's year 0.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use weir_planner::Type;

use crate::format::find_name;

/// Whether `ty` is a date or a timestamp, or has one nested in it.
pub(crate) fn has_times(ty: &Type) -> bool {
    match ty {
        Type::Date | Type::Timestamp => true,
        Type::List(element) => has_times(element),
        Type::Record(columns) => columns.iter().any(|column| has_times(&column.ty)),
        _ => false,
    }
}

/// Rewrites the times in a value that is to be read as `ty`. Returns `None` if the server's text will do.
pub(crate) fn to_rfc3339(text: &str, ty: &Type) -> Option<String> {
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
        _ if text.contains("infinity\"") || text.contains(" BC\"") => json_to_rfc3339(text, ty),
        _ => None,
    }
}

/// Rewrites the times inside a JSON value. The other values keep their text, so that no number is rounded.
fn json_to_rfc3339(json: &str, ty: &Type) -> Option<String> {
    let rewrite =
        |value: &RawValue, ty: &Type| json_to_rfc3339(value.get(), ty).unwrap_or_else(|| value.get().to_string());
    match ty {
        Type::Date | Type::Timestamp => {
            let time = to_rfc3339(serde_json::from_str(json).ok()?, ty)?;
            Some(format!("\"{time}\""))
        }
        Type::List(element) => {
            let values: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let rewritten: Vec<String> = values.into_iter().map(|value| rewrite(value, element)).collect();
            Some(format!("[{}]", rewritten.join(",")))
        }
        Type::Record(columns) => {
            let used_columns: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let mut rewritten = Vec::new();
            for (name, value) in used_columns {
                let index = find_name(&name, columns.iter().map(|column| column.name.as_str()));
                let ty = index.map_or(&Type::Null, |index| &columns[index].ty);
                rewritten.push(format!("{}:{}", serde_json::Value::String(name), rewrite(value, ty)));
            }
            Some(format!("{{{}}}", rewritten.join(",")))
        }
        _ => None,
    }
}
