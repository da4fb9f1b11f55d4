//! The records that carry changes from the encoder to the writer. They wait in checkpoints, so this is a stored format.
//!
//! A record is a tag byte followed by text. A header record holds, as JSON, the column names of the rows after it, so
//! that output which waits in a checkpoint can be written after the flow's columns have changed. An upsert or a delete
//! holds three fields with a NUL between them: the key's SQL literals, all columns' literals, and what is wrong with
//! the row. No literal holds a NUL.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use weir_exec::Error;

use crate::connector::sql::connection::StatementResult;
use crate::net::RecordReader;

pub(crate) const HEADER_TAG: u8 = b'S';
pub(crate) const UPSERT_TAG: u8 = b'U';
pub(crate) const DELETE_TAG: u8 = b'D';

/// In version 1 of the format, the problem of a null key ends with this advice, which does not help a stored row.
const STORED_ADVICE: &str = "; `filter` or `coalesce` it";

/// The content of a header record: the names of the columns and of the key, for the rows that follow it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChangeHeader {
    pub columns: Vec<String>,
    /// The names of the key's columns. It is empty if rows are only inserted.
    pub key: Vec<String>,
}

/// One decoded upsert or delete.
pub(crate) struct EncodedChange<'a> {
    pub is_delete: bool,
    /// The literals of the key's columns, with commas between them.
    pub key: &'a str,
    /// The literals of all columns, with commas between them. It is empty for a delete.
    pub values: &'a str,
    /// Why the encoder found that the row cannot be written. It is empty if it found nothing.
    pub problem: &'a str,
}

impl EncodedChange<'_> {
    /// The literals that stand for this change in a statement: the key for a delete, and otherwise all values.
    pub(crate) fn literals(&self) -> &str {
        if self.is_delete { self.key } else { self.values }
    }

    /// Names the row in a message: by its key, or by all its values if it has none.
    pub(crate) fn describe(&self, header: &ChangeHeader) -> String {
        const MAX_SHOWN_CHARS: usize = 200;
        let (names, values) =
            if header.key.is_empty() { (&header.columns, self.values) } else { (&header.key, self.key) };
        let mut shown: String =
            values.chars().take(MAX_SHOWN_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        if values.chars().nth(MAX_SHOWN_CHARS).is_some() {
            shown.push('…');
        }
        format!("the row with ({}) = ({shown})", names.join(", "))
    }
}

/// Calls `apply` with the changes in groups of about `group_bytes`. All changes of a group have the same header, and a
/// key comes only once in a group, with its last change.
pub(crate) fn for_each_group(
    mut records: RecordReader,
    group_bytes: usize,
    mut apply: impl FnMut(&ChangeHeader, &[EncodedChange]) -> StatementResult,
) -> StatementResult {
    let mut header = ChangeHeader::default();
    let mut group = PendingGroup::default();
    while let Some(record) = records.read()? {
        let (tag, body) = record.split_first().ok_or_else(corrupt_record)?;
        if *tag == HEADER_TAG {
            let next: ChangeHeader = serde_json::from_slice(body).map_err(|_| corrupt_record())?;
            if next != header {
                group.drain(&header, &mut apply)?;
                header = next;
            }
            continue;
        }
        group.text.push_str(std::str::from_utf8(body).map_err(|_| corrupt_record())?);
        group.rows.push(BufferedChange { is_delete: *tag == DELETE_TAG, end: group.text.len() });
        if group.text.len() + group.rows.len() * ROW_OVERHEAD >= group_bytes {
            group.drain(&header, &mut apply)?;
        }
    }
    group.drain(&header, &mut apply)
}

/// About how many bytes a row takes in the lists and the set that point at its text.
const ROW_OVERHEAD: usize = 100;

fn corrupt_record() -> Error {
    Error::Internal("encoded rows cannot be read back".into())
}

struct BufferedChange {
    is_delete: bool,
    /// Where the change's text ends in the buffer. It starts where the one before ends.
    end: usize,
}

/// Collects the records of one group, with their texts end to end.
#[derive(Default)]
struct PendingGroup {
    text: String,
    rows: Vec<BufferedChange>,
}

impl PendingGroup {
    /// Empties the buffer, and calls `apply` with the last change of each key, unless there are none.
    fn drain(
        &mut self,
        header: &ChangeHeader,
        apply: &mut impl FnMut(&ChangeHeader, &[EncodedChange]) -> StatementResult,
    ) -> StatementResult {
        let PendingGroup { text, rows } = std::mem::take(self);
        if rows.is_empty() {
            return Ok(());
        }

        let mut changes = Vec::with_capacity(rows.len());
        let mut start = 0;
        for BufferedChange { is_delete, end } in rows {
            let (key, rest) = text[start..end].split_once('\0').ok_or_else(corrupt_record)?;
            let (values, problem) = rest.split_once('\0').ok_or_else(corrupt_record)?;
            let problem = problem.strip_suffix(STORED_ADVICE).unwrap_or(problem);
            changes.push(EncodedChange { is_delete, key, values, problem });
            start = end;
        }

        if !header.key.is_empty() {
            let mut later_keys = HashSet::with_capacity(changes.len());
            changes.reverse();
            changes.retain(|change| later_keys.insert(change.key));
            changes.reverse();
        }
        apply(header, &changes)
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
        let outcome = for_each_group(RecordReader::from_bytes(&bytes), 1 << 20, |_, changes| {
            problems.extend(changes.iter().map(|change| change.problem.to_string()));
            Ok(())
        });
        assert!(outcome.is_ok());
        assert_eq!(problems, ["`k` is null, and a primary key cannot be"]);
    }
}
