//! Finds the rows in one reply of an API.
//!
//! The rows stay JSON text until the schema's decoder reads them, so that numbers keep every digit.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use weir_exec::Provenance;
use weir_planner::Value;

use crate::descriptor::Checked;
use crate::net::{Attempt, Failure};

/// The most rows in one page. A row of two bytes takes many times that much memory as a string of its own.
const MAX_ROWS: usize = 10_000_000;
/// The most names that an error lists when an object lacks the member that is wanted.
const MAX_LISTED_NAMES: usize = 100;

/// The rows of one reply.
pub(crate) struct Page {
    /// The server's host and port.
    pub server: Arc<str>,
    /// The page's number within its poll, from 1.
    pub number: u64,
    /// The JSON text of each row.
    pub rows: Vec<String>,
    /// Whether this page ends its poll.
    pub is_last: bool,
}

impl Provenance for Page {
    fn describe(&self, locator: u32) -> (String, String) {
        let raw = self.rows.get(locator as usize).cloned().unwrap_or_default();
        (format!("{} page {} row {}", self.server, self.number, locator + 1), raw)
    }
}

/// A path into a JSON document. Each step is a member's name, or an index into an array, from 0.
#[derive(Default)]
pub(crate) struct JsonPath {
    steps: Vec<String>,
}

impl JsonPath {
    /// Reads a path whose steps are separated by dots, or are given as a list.
    pub(crate) fn new(value: &Value) -> Checked<JsonPath> {
        let steps: Vec<&str> = match value.text() {
            Ok(text) => text.split('.').collect(),
            Err(_) => value.list().iter().map(Value::text).collect::<Checked<_>>()?,
        };
        if steps.contains(&"") {
            return Err(value.wrong("a path into the reply", r#""data.items""#));
        }
        Ok(JsonPath { steps: steps.into_iter().map(str::to_string).collect() })
    }

    #[cfg(test)]
    pub(crate) fn dotted(path: &str) -> JsonPath {
        JsonPath { steps: path.split('.').map(str::to_string).collect() }
    }

    /// Follows the path into `document`. The error names the step that is missing.
    pub(crate) fn find<'a>(&self, document: &'a RawValue) -> Result<&'a RawValue, String> {
        let mut value = document;
        for step in &self.steps {
            let mut json = serde_json::Deserializer::from_str(value.get());
            let Picked { found, other_names } = json.deserialize_any(ChildPicker { step }).unwrap_or_default();
            value = found.ok_or_else(|| match Vec::from_iter(other_names).as_slice() {
                [] => format!("the reply has no `{step}`"),
                names => format!("the reply has no `{step}`, only: {}", names.join(", ")),
            })?;
        }
        Ok(value)
    }
}

/// Picks one member of an object or one element of an array. It does not keep the others, which may be millions.
struct ChildPicker<'a> {
    step: &'a str,
}

/// What a [`ChildPicker`] has seen.
#[derive(Default)]
struct Picked<'de> {
    found: Option<&'de RawValue>,
    /// Some of the names of the object's other members, for an error.
    other_names: BTreeSet<String>,
}

impl<'de> Visitor<'de> for ChildPicker<'_> {
    type Value = Picked<'de>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut picked = Picked::default();
        while let Some((name, value)) = members.next_entry::<&'de RawValue, &'de RawValue>()? {
            // A name with half a surrogate pair is not a valid string, but it must not hide the members after it.
            let name: String = serde_json::from_str(name.get()).unwrap_or_else(|_| name.get().to_string());
            if name == self.step {
                picked.found = Some(value);
            } else if picked.other_names.len() < MAX_LISTED_NAMES {
                picked.other_names.insert(name);
            }
        }
        Ok(picked)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        let wanted = self.step.parse::<usize>().ok();
        let mut picked = Picked::default();
        let mut index = 0;
        while let Some(element) = elements.next_element::<&'de RawValue>()? {
            if wanted == Some(index) {
                picked.found = Some(element);
            }
            index += 1;
        }
        Ok(picked)
    }
}

/// Splits `value` into rows. An array gives its elements, null gives none, and anything else is one row.
pub(crate) fn rows_of(value: &RawValue) -> Attempt<Vec<String>> {
    let text = value.get();
    // A shorter text cannot hold too many rows. Counting takes no memory, since `IgnoredAny` has no size.
    if text.len() > 2 * MAX_ROWS {
        let count = serde_json::from_str::<Vec<IgnoredAny>>(text).map_or(1, |rows| rows.len());
        if count > MAX_ROWS {
            let why = format!("the reply has {count} rows, and the limit is {MAX_ROWS}");
            return Err(Failure::permanent(why, "ask the server for smaller pages"));
        }
    }
    Ok(match serde_json::from_str::<Option<Vec<&RawValue>>>(text) {
        Ok(rows) => rows.into_iter().flatten().map(|row| row.get().to_string()).collect(),
        Err(_) => vec![text.to_string()],
    })
}
