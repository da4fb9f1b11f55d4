//! Takes the first rows of JSON Lines apart without a schema, for type inference and for warnings.
//!
//! A value is represented by its own text, which has been validated.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::syntax::{JsonText, NextItem};
use crate::format::Dialect;

/// The lines of `head` that are each one valid object.
pub(crate) fn object_lines<'a>(head: &'a [u8], dialect: &Dialect) -> Vec<&'a [u8]> {
    let lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let is_valid = |line: &[u8]| JsonText::lines(line).skip_value(0).is_ok_and(|end| end == line.len());
    lines.filter(|line| line.starts_with(b"{") && dialect.is_valid_text(line) && is_valid(line)).collect()
}

/// Collects the values of each key over all the objects among `values`.
pub(crate) fn values_by_key<'a>(values: &[&'a [u8]]) -> BTreeMap<String, Vec<&'a [u8]>> {
    let mut members: BTreeMap<Cow<'a, [u8]>, Vec<&'a [u8]>> = BTreeMap::new();
    for object in values.iter().copied().filter(|value| value.starts_with(b"{")) {
        let json = JsonText::lines(object);
        let mut at = 0;
        while let Ok(NextItem::Item(member)) = json.next_member(at, at == 0)
            && let Ok(end) = json.skip_value(member.value)
        {
            members.entry(json.unescaped(member.open, member.close)).or_default().push(&object[member.value..end]);
            at = end;
        }
    }
    members.into_iter().map(|(key, values)| (String::from_utf8_lossy(&key).into_owned(), values)).collect()
}

/// Collects the elements of all the arrays among `values`.
pub(crate) fn array_elements<'a>(values: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut elements = Vec::new();
    for array in values.iter().copied().filter(|value| value.starts_with(b"[")) {
        let json = JsonText::lines(array);
        let mut at = 0;
        while let Ok(NextItem::Item(start)) = json.next_element(at, at == 0)
            && let Ok(end) = json.skip_value(start)
        {
            elements.push(&array[start..end]);
            at = end;
        }
    }
    elements
}
