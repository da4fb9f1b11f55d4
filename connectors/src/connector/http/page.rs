//! The rows of one reply. They stay text until the schema's decoder reads them, so that numbers keep every digit.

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

/// A row of two bytes takes many times that once it stands alone.
const MOST_ROWS: usize = 10_000_000;
/// Of the members that an object has in place of the one that is wanted.
const MOST_NAMED: usize = 100;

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

    #[cfg(test)]
    pub fn dotted(path: &str) -> JsonPath {
        JsonPath(path.split('.').map(str::to_string).collect())
    }

    /// The error says where the path ends too soon.
    pub fn find<'a>(&self, document: &'a RawValue) -> Result<&'a RawValue, String> {
        self.0.iter().try_fold(document, |value, step| {
            let mut json = serde_json::Deserializer::from_str(value.get());
            let (found, others) = json.deserialize_any(Step(step)).unwrap_or_default();
            found.ok_or_else(|| match Vec::from_iter(others).as_slice() {
                [] => format!("the reply has no `{step}`"),
                names => format!("the reply has no `{step}`, only: {}", names.join(", ")),
            })
        })
    }
}

/// Picks one member or element, and keeps no list of the others, which may be millions.
struct Step<'a>(&'a str);

impl<'de> Visitor<'de> for Step<'_> {
    /// With some of the other members' names.
    type Value = (Option<&'de RawValue>, BTreeSet<String>);

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut others) = (None, BTreeSet::new());
        while let Some((name, value)) = members.next_entry::<&'de RawValue, &'de RawValue>()? {
            // A name with half a surrogate pair is no string, but it must not hide the members after it.
            let name: String = serde_json::from_str(name.get()).unwrap_or_else(|_| name.get().to_string());
            if name == self.0 {
                found = Some(value);
            } else if others.len() < MOST_NAMED {
                others.insert(name);
            }
        }
        Ok((found, others))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        let (wanted, mut place, mut found) = (self.0.parse::<usize>().ok(), 0, None);
        while let Some(element) = elements.next_element::<&'de RawValue>()? {
            if wanted == Some(place) {
                found = Some(element);
            }
            place += 1;
        }
        Ok((found, BTreeSet::new()))
    }
}

/// An array's elements, nothing for null, and anything else as one row.
pub fn rows_of(value: &RawValue) -> Attempt<Vec<String>> {
    let text = value.get();
    // A shorter text cannot hold too many. Counting takes no memory, since what is ignored has no size.
    if text.len() > 2 * MOST_ROWS {
        let count = serde_json::from_str::<Vec<IgnoredAny>>(text).map_or(1, |rows| rows.len());
        if count > MOST_ROWS {
            let why = format!("the reply has {count} rows, and the limit is {MOST_ROWS}");
            return Err(Failure::lasting(why, "ask the server for smaller pages"));
        }
    }
    Ok(match serde_json::from_str::<Option<Vec<&RawValue>>>(text) {
        Ok(rows) => rows.into_iter().flatten().map(|row| row.get().to_string()).collect(),
        Err(_) => vec![text.to_string()],
    })
}
