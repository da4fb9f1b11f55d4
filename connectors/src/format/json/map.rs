//! Reads a JSON object as a map.
//!
//! A map's entries must be sorted by key, with no key twice. So the members are first found and sorted, and only then
//! are their values read. Of two equal keys the last wins.

use std::ops::Range;

use weir_exec::column::Builder;
use weir_planner::{Field, Type};
use weir_values::parse_int;

use super::syntax::{JsonError, JsonResult, JsonText, NextItem};
use super::value::ValueReader;
use crate::format::numbers::NumberStyle;

/// An error shows no more of a key than this.
const MAX_SHOWN_KEY_CHARS: usize = 60;

/// One member of the object that is being read.
struct Member {
    /// Where its key is in [`MapReader::key_texts`].
    key_text: Range<usize>,
    /// The key as a number, if the map's keys are ints.
    key_number: Option<i64>,
    /// The offset of its value in the JSON.
    value: usize,
}

/// Reads the objects of one field whose type is a map.
pub(super) struct MapReader<'f> {
    has_int_keys: bool,
    values: ValueReader<'f>,
    /// The members of the current object. This and `key_texts` are kept so that their memory is used again.
    members: Vec<Member>,
    /// The keys of the current object, one after another, with their escapes resolved.
    key_texts: Vec<u8>,
}

impl<'f> MapReader<'f> {
    pub(super) fn new(map: &'f Field, numbers: NumberStyle) -> Self {
        let entry = &map.children[0];
        MapReader {
            has_int_keys: entry.children[0].ty == Type::Int,
            values: ValueReader::unnamed(&entry.children[1], numbers),
            members: Vec::new(),
            key_texts: Vec::new(),
        }
    }

    /// Pushes the entries of the object that opens at `start`, and returns the offset after it. After an error, the
    /// caller must truncate the map's builder.
    pub(super) fn read(&mut self, json: &JsonText, start: usize, entries: &mut Builder) -> JsonResult {
        let end = self.find_members(json, start)?;
        self.sort_members();
        for member in &self.members {
            let key_text = &self.key_texts[member.key_text.clone()];
            match member.key_number {
                Some(number) => entries.children()[0].push_int(number),
                None => entries.children()[0].push_text(key_text),
            }
            self.values.read(json, member.value, &mut entries.children()[1]).map_err(|error| {
                error.within(&String::from_utf8_lossy(key_text).chars().take(MAX_SHOWN_KEY_CHARS).collect::<String>())
            })?;
            entries.close();
        }
        Ok(end)
    }

    /// Lists the members in the order in which they are written, and returns the offset after the object.
    fn find_members(&mut self, json: &JsonText, start: usize) -> JsonResult {
        self.members.clear();
        self.key_texts.clear();
        let mut at = start;
        loop {
            let member = match json.next_member(at, at == start)? {
                NextItem::Item(member) => member,
                NextItem::End(end) => return Ok(end),
            };
            let key = json.unescaped(member.open, member.close);
            let key_number = if self.has_int_keys { Some(parse_key(&key)?) } else { None };
            let key_text = self.key_texts.len()..self.key_texts.len() + key.len();
            self.key_texts.extend_from_slice(&key);
            self.members.push(Member { key_text, key_number, value: member.value });
            at = json.skip_value(member.value)?;
        }
    }

    /// Sorts the members by key, and keeps only the last of those with one key.
    fn sort_members(&mut self) {
        let compare_keys = |a: &Member, b: &Member| match (a.key_number, b.key_number) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ => self.key_texts[a.key_text.clone()].cmp(&self.key_texts[b.key_text.clone()]),
        };
        // The last of equal keys is put first, which is the one that `dedup_by` keeps.
        self.members.sort_unstable_by(|a, b| compare_keys(a, b).then(b.value.cmp(&a.value)));
        self.members.dedup_by(|a, b| compare_keys(a, b).is_eq());
    }
}

fn parse_key(key: &[u8]) -> JsonResult<i64> {
    parse_int(key).map_err(|misfit| {
        let problem = format!("the key {}", misfit.describe(&String::from_utf8_lossy(key), &Type::Int));
        Box::new(JsonError::Value { column: String::new(), problem })
    })
}
