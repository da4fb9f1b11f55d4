//! The trait that a message format implements for a source, and the types that it works with.
//!
//! A reader decodes the values of some messages as rows, and the keys of some as key columns. Messages that must be
//! read in different ways, such as upserts and deletes, come back in separate groups of rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::interleave;
use weir_exec::{Inheritance, Result};
use weir_planner::{Field, Type};

use super::{MessageBatch, MessageDecoder};
use crate::format::{DecodedRows, MalformedRow};

/// The declared columns that come from a message's value or key. Metadata columns, such as `_key`, are not among them.
#[derive(Clone, Default)]
pub(crate) struct PayloadColumns {
    /// A key column is nullable here even if it is declared `not null`, since a value may leave it to the key.
    pub fields: Vec<Field>,
    /// Whether the flow uses each field.
    pub used: Vec<bool>,
    /// Whether each field is a used column of the table's key.
    pub in_key: Vec<bool>,
    /// Whether each field is declared `not null`, which is checked for a key column once the key has been read.
    pub declared_not_null: Vec<bool>,
    /// How many columns the table's key has, including metadata columns. It is None for a log.
    pub key_width: Option<usize>,
    /// Whether `key_format: text` says that a key is plain text, whatever it looks like.
    pub has_text_keys: bool,
}

impl PayloadColumns {
    /// Adds a declared column. `is_key` says whether the table's key names it.
    pub(crate) fn push(&mut self, field: &Field, used: bool, is_key: bool) {
        let in_key = used && is_key;
        self.fields.push(Field { not_null: field.not_null && !in_key, ..field.clone() });
        self.used.push(used);
        self.in_key.push(in_key);
        self.declared_not_null.push(field.not_null);
    }

    /// The fields that are key columns, each with its index. There are none if the key has only metadata columns.
    pub(crate) fn key_fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.fields.iter().enumerate().filter(|(field_index, _)| self.in_key[*field_index])
    }

    /// Whether each field is read from a message's key: `only` that one, or else every key column.
    pub(crate) fn read_from_key(&self, only: Option<usize>) -> Vec<bool> {
        let is_read = |(field_index, in_key): (usize, &bool)| *in_key && only.is_none_or(|only| only == field_index);
        self.in_key.iter().enumerate().map(is_read).collect()
    }
}

/// A group of rows that were read in the same way from some of a batch's messages. A locator is a message's index, and
/// a column that was not read has the null type.
pub(crate) struct MessageRows {
    pub rows: DecodedRows,
    /// Whether the rows are deletes, and not upserts.
    pub deletes: bool,
    /// The rows that can be completed only from the table's state. Their column indexes refer to the fields of
    /// [`PayloadColumns`].
    pub inheritances: Vec<Inheritance>,
}

impl MessageRows {
    pub(crate) fn new(rows: DecodedRows) -> MessageRows {
        MessageRows { rows, deletes: false, inheritances: Vec::new() }
    }

    /// Wraps `rows` that were decoded from the messages at `indices`. It turns each locator from an index into
    /// `indices` into the message's own index.
    pub(crate) fn from_subset(indices: &[u32], mut rows: DecodedRows) -> MessageRows {
        for locator in &mut rows.locators {
            *locator = indices[*locator as usize];
        }
        for MalformedRow { locator, .. } in &mut rows.malformed {
            *locator = indices[*locator as usize];
        }
        MessageRows::new(rows)
    }

    /// A group with no rows, only malformed messages.
    pub(crate) fn all_malformed(malformed: Vec<MalformedRow>) -> MessageRows {
        MessageRows::new(DecodedRows { columns: Vec::new(), locators: Vec::new(), malformed })
    }
}

/// A message format, as a source uses it.
///
/// Both `read_` methods account for each message at `indices` exactly once, as a row or as malformed, in one of the
/// groups that they return.
pub(crate) trait MessageReader: Send + Sync {
    /// Is called with values or keys before any of them is read, on a thread that may block. A format can fetch their
    /// schemas here.
    fn prepare(&mut self, _parts: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        Ok(())
    }

    /// Reads the values as rows. Every message at `indices` has a value.
    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<MessageRows>;

    /// Reads the key columns from the keys, or `only` the field at that index. Every message at `indices` has a key.
    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<MessageRows>;

    /// Whether a table's message with this value is a delete, like a message with no value.
    fn is_tombstone(&self, _value: &[u8]) -> bool {
        false
    }

    /// A JSON object that has the same names as the value's row, which shows what the row omits. Returns None if the
    /// format has no names, or the value cannot be read.
    fn row_json(&self, value: &[u8]) -> Option<Vec<u8>>;
}

/// Rows that have been rewritten as plain JSON, each with the index of its message.
#[derive(Default)]
pub(crate) struct RewrittenRows {
    indices: Vec<u32>,
    rows: Vec<Vec<u8>>,
}

impl RewrittenRows {
    pub(crate) fn push(&mut self, index: u32, row: Vec<u8>) {
        self.indices.push(index);
        self.rows.push(row);
    }

    pub(crate) fn decode(&self, decoder: &MessageDecoder) -> MessageRows {
        MessageRows::from_subset(&self.indices, decoder.decode(self.rows.iter().map(Vec::as_slice)))
    }
}

/// The index of a group among others, and of a row in that group. It is a tuple because Arrow's `interleave` takes one.
pub(crate) type RowRef = (usize, usize);

/// Gathers one column of the rows at `row_refs`. Each of the `groups` must have rows.
pub(crate) fn gather_column(groups: &[MessageRows], column: usize, ty: &Type, row_refs: &[RowRef]) -> Result<ArrayRef> {
    let stored = ty.arrow();
    if *ty == Type::Null || row_refs.is_empty() {
        return Ok(new_null_array(&stored, row_refs.len()));
    }
    let typed = |group: &MessageRows| match &group.rows.columns[column] {
        unread if unread.data_type().is_null() => new_null_array(&stored, unread.len()),
        read => Arc::clone(read),
    };
    let arrays: Vec<ArrayRef> = groups.iter().map(typed).collect();
    match arrays.as_slice() {
        [only] if only.len() == row_refs.len() => Ok(Arc::clone(only)),
        several => Ok(interleave(&several.iter().map(|array| array.as_ref()).collect::<Vec<&dyn Array>>(), row_refs)?),
    }
}
