//! `json_get`, which gives the text of one value within a JSON text.

use std::borrow::Cow;
use std::collections::HashMap;

use arrow::array::ArrayRef;
use serde_json::value::RawValue;

use super::{Outcome, map_texts};
use crate::ColumnFunction;

/// A path such as `a.b[0]`.
#[derive(Debug, PartialEq)]
pub(crate) struct JsonPath(Vec<PathStep>);

#[derive(Debug, PartialEq)]
enum PathStep {
    Key(String),
    /// It counts from 0, as JSON's tools do, or from the end if it is negative.
    Index(i64),
}

impl JsonPath {
    /// Reads keys that are joined by dots, `[index]`, and `["any key"]`. A `$` before them stands for the whole text.
    pub(crate) fn parse(path: &str) -> Option<JsonPath> {
        let after_root = path.strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
        let whole = match after_root {
            Some(rest) => rest.to_string(),
            None if path.starts_with('[') => path.to_string(),
            None => format!(".{path}"),
        };

        let mut rest = whole.as_str();
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let step;
            (step, rest) = match rest.split_at_checked(1)? {
                (".", key) => {
                    let (key, rest) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
                    (Some(key).filter(|key| !key.is_empty()).map(|key| PathStep::Key(key.into()))?, rest)
                }
                ("[", quoted) if quoted.starts_with(['"', '\'']) => {
                    let (quote, key) = quoted.split_at(1);
                    let (key, rest) = key.split_once(&format!("{quote}]"))?;
                    (PathStep::Key(key.into()), rest)
                }
                ("[", index) => {
                    let (index, rest) = index.split_once(']')?;
                    (PathStep::Index(index.parse().ok()?), rest)
                }
                _ => return None,
            };
            steps.push(step);
        }
        Some(JsonPath(steps))
    }

    /// Gives a string without its quotes, and any other value as it is written. A JSON null gives `None`.
    fn find_in<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let mut value = if self.0.is_empty() { serde_json::from_str::<&RawValue>(text).ok()?.get() } else { text };
        for step in &self.0 {
            value = match step {
                PathStep::Key(key) => {
                    serde_json::from_str::<HashMap<String, &RawValue>>(value).ok()?.remove(key)?.get()
                }
                PathStep::Index(index) => {
                    let elements: Vec<&RawValue> = serde_json::from_str(value).ok()?;
                    let from_start = if *index < 0 { index + elements.len() as i64 } else { *index };
                    elements.get(usize::try_from(from_start).ok()?)?.get()
                }
            };
        }
        match value {
            "null" => None,
            _ if value.starts_with('"') => serde_json::from_str::<String>(value).ok().map(Cow::Owned),
            _ => Some(value.into()),
        }
    }
}

impl ColumnFunction for JsonPath {
    fn call(&self, args: &[ArrayRef], _rows: usize) -> Outcome {
        Ok(map_texts(&args[0], |_, text| Ok(self.find_in(text))))
    }
}
