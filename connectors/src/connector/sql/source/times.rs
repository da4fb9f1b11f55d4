//! PostgreSQL's dates and timestamps that RFC 3339 spells otherwise, or not at all.
//!
//! `infinity` and `-infinity` become the last and the first time that a flow can hold, so they still compare as later
//! and earlier than the others. The year 1 BC is a flow's year 0.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use weir_planner::Type;

use crate::format::find_name;

pub fn has_times(ty: &Type) -> bool {
    match ty {
        Type::Date | Type::Timestamp => true,
        Type::List(element) => has_times(element),
        Type::Record(columns) => columns.iter().any(|column| has_times(&column.ty)),
        _ => false,
    }
}

/// Gives the text of a value that is to be read as `ty`, or None if the server's text will do.
pub fn respelt(text: &str, ty: &Type) -> Option<String> {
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
        _ if text.contains("infinity\"") || text.contains(" BC\"") => respelt_json(text, ty),
        _ => None,
    }
}

/// The other values in `json` keep their text, so that no number is rounded.
fn respelt_json(json: &str, ty: &Type) -> Option<String> {
    let part = |value: &RawValue, ty: &Type| respelt_json(value.get(), ty).unwrap_or_else(|| value.get().to_string());
    match ty {
        Type::Date | Type::Timestamp => {
            let time = respelt(serde_json::from_str(json).ok()?, ty)?;
            Some(format!("\"{time}\""))
        }
        Type::List(element) => {
            let values: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let parts: Vec<String> = values.into_iter().map(|value| part(value, element)).collect();
            Some(format!("[{}]", parts.join(",")))
        }
        Type::Record(columns) => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let mut parts = Vec::new();
            for (name, value) in members {
                let place = find_name(&name, columns.iter().map(|column| column.name.as_str()));
                let ty = place.map_or(&Type::Null, |place| &columns[place].ty);
                parts.push(format!("{}:{}", serde_json::Value::String(name), part(value, ty)));
            }
            Some(format!("{{{}}}", parts.join(",")))
        }
        _ => None,
    }
}
