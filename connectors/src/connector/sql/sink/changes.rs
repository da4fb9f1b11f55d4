//! Changes as records, between the encoder and the writer. This is part of the stored format.
//!
//! A record is a tag, then text. A shape's is JSON, and holds for the rows after it, so that output which waits in a
//! checkpoint can be written after the flow's columns have changed. A row's is its key's literals, its values'
//! literals and what is wrong with it, with a NUL between them. No literal holds a NUL.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use weir_exec::Error;

use crate::connector::sql::connection::Outcome;
use crate::net::Records;

pub const SHAPE: u8 = b'S';
pub const UPSERT: u8 = b'U';
pub const DELETE: u8 = b'D';

/// In version 1 of the format, the problem of a null key ends with this advice, which does not help a stored row.
const STORED_ADVICE: &str = "; `filter` or `coalesce` it";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<String>,
    /// Empty if rows are only added.
    pub key: Vec<String>,
}

pub struct Change<'a> {
    pub is_delete: bool,
    pub key: &'a str,
    pub values: &'a str,
    /// Why the row cannot be written; empty if it can.
    pub problem: &'a str,
}

impl Change<'_> {
    /// What a statement lists for it.
    pub fn listed(&self) -> &str {
        if self.is_delete { self.key } else { self.values }
    }

    /// For people.
    pub fn named(&self, shape: &Shape) -> String {
        const SHOWN: usize = 200;
        let (names, values) = if shape.key.is_empty() { (&shape.columns, self.values) } else { (&shape.key, self.key) };
        let mut shown: String = values.chars().take(SHOWN).map(|c| if c.is_control() { ' ' } else { c }).collect();
        shown.extend(values.chars().nth(SHOWN).map(|_| '…'));
        format!("the row with ({}) = ({shown})", names.join(", "))
    }
}

/// Gives `apply` the changes in groups of about `room` bytes. A key comes only once in a group, with its last change.
pub fn in_groups(mut records: Records, room: usize, mut apply: impl FnMut(&Shape, &[Change]) -> Outcome) -> Outcome {
    let (mut shape, mut group) = (Shape::default(), Group::default());
    while let Some(record) = records.read()? {
        let (tag, body) = record.split_first().ok_or_else(garbled)?;
        if *tag == SHAPE {
            let next: Shape = serde_json::from_slice(body).map_err(|_| garbled())?;
            if next != shape {
                group.drain(&shape, &mut apply)?;
                shape = next;
            }
            continue;
        }
        group.text.push_str(std::str::from_utf8(body).map_err(|_| garbled())?);
        group.rows.push((*tag == DELETE, group.text.len()));
        if group.text.len() + group.rows.len() * ROW_OVERHEAD >= room {
            group.drain(&shape, &mut apply)?;
        }
    }
    group.drain(&shape, &mut apply)
}

/// About what a row takes in the lists and the set that point at its text.
const ROW_OVERHEAD: usize = 100;

fn garbled() -> Error {
    Error::Internal("encoded rows cannot be read back".into())
}

#[derive(Default)]
struct Group {
    text: String,
    /// Whether each is a delete, and where its text ends.
    rows: Vec<(bool, usize)>,
}

impl Group {
    fn drain(&mut self, shape: &Shape, apply: &mut impl FnMut(&Shape, &[Change]) -> Outcome) -> Outcome {
        let Group { text, rows } = std::mem::take(self);
        if rows.is_empty() {
            return Ok(());
        }
        let (mut changes, mut start) = (Vec::with_capacity(rows.len()), 0);
        for (is_delete, end) in rows {
            let (key, rest) = text[start..end].split_once('\0').ok_or_else(garbled)?;
            let (values, problem) = rest.split_once('\0').ok_or_else(garbled)?;
            let problem = problem.strip_suffix(STORED_ADVICE).unwrap_or(problem);
            changes.push(Change { is_delete, key, values, problem });
            start = end;
        }
        if !shape.key.is_empty() {
            let mut later = HashSet::with_capacity(changes.len());
            changes.reverse();
            changes.retain(|change| later.insert(change.key));
            changes.reverse();
        }
        apply(shape, &changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::write_record;

    #[test]
    fn a_null_key_of_version_1_is_read_without_its_advice() {
        let records = [
            r#"S{"columns":["k","n"],"key":["k"]}"#,
            "UNULL\0NULL,7\0`k` is null, and a primary key cannot be; `filter` or `coalesce` it",
        ];
        let mut bytes = Vec::new();
        for record in records {
            write_record(&mut bytes, |out| out.extend_from_slice(record.as_bytes()));
        }
        let mut problems = Vec::new();
        let outcome = in_groups(Records::of(&bytes), 1 << 20, |_, changes| {
            problems.extend(changes.iter().map(|change| change.problem.to_string()));
            Ok(())
        });
        assert!(outcome.is_ok());
        assert_eq!(problems, ["`k` is null, and a primary key cannot be"]);
    }
}
