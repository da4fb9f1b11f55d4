//! The rows of one reply. They stay text until the schema's decoder reads them, so that numbers keep every digit.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::value::RawValue;
use weir_exec::Provenance;
use weir_planner::Value;

use crate::Checked;

pub struct Page {
    /// The server's host and port.
    pub server: Arc<str>,
    /// From 1, within its poll.
    pub number: u64,
    pub rows: Vec<String>,
    pub is_last: bool,
}

impl Provenance for Page {
    fn describe(&self, locator: u32) -> (String, String) {
        let raw = self.rows.get(locator as usize).cloned().unwrap_or_default();
        (format!("{} page {} row {}", self.server, self.number, locator + 1), raw)
    }
}

/// Members' names, or places in arrays from 0, that lead into a JSON document.
#[derive(Default)]
pub struct JsonPath(Vec<String>);

impl JsonPath {
    /// Dots part the steps, unless they are given as a list.
    pub fn new(value: &Value) -> Checked<JsonPath> {
        let steps: Vec<&str> = match value.text() {
            Ok(text) => text.split('.').collect(),
            Err(_) => value.list().iter().map(Value::text).collect::<Checked<_>>()?,
        };
        if steps.contains(&"") {
            return Err(value.wrong("a path into the reply", r#""data.items""#));
        }
        Ok(JsonPath(steps.into_iter().map(str::to_string).collect()))
    }

    /// The error says where the path ends too soon.
    pub fn find<'a>(&self, document: &'a RawValue) -> Result<&'a RawValue, String> {
        self.0.iter().try_fold(document, |value, step| {
            let missing = format!("the reply has no `{step}`");
            if let Ok(members) = serde_json::from_str::<HashMap<String, &RawValue>>(value.get()) {
                return members.get(step).copied().ok_or_else(|| {
                    let mut names: Vec<&str> = members.keys().map(String::as_str).collect();
                    names.sort_unstable();
                    format!("{missing}, only: {}", names.join(", "))
                });
            }
            let elements = serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_default();
            step.parse::<usize>().ok().and_then(|place| elements.get(place).copied()).ok_or(missing)
        })
    }
}

/// An array's elements, nothing for null, and anything else as one row.
pub fn rows_of(value: &RawValue) -> Vec<String> {
    match serde_json::from_str::<Option<Vec<&RawValue>>>(value.get()) {
        Ok(rows) => rows.into_iter().flatten().map(|row| row.get().to_string()).collect(),
        Err(_) => vec![value.get().to_string()],
    }
}
