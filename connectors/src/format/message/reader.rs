//! What a format does for a source: it reads some messages' values as rows, and some messages' keys as key columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::interleave;
use weir_exec::{Inheritance, Result};
use weir_planner::{Field, Type};

use super::{MessageBatch, MessageDecoder};
use crate::format::Decoded;

/// The columns that come from a message's value or key, and not from the facts about it.
#[derive(Clone, Default)]
pub struct Wanted {
    /// A key column is nullable here even if it is declared `not null`, since a value may leave it to the key.
    pub fields: Vec<Field>,
    pub used: Vec<bool>,
    /// Whether each field is one of the table's key columns.
    pub in_key: Vec<bool>,
    /// Whether each field is declared `not null`, which is checked for a key column once the key has been read.
    pub declared_not_null: Vec<bool>,
    /// How many columns the table's key has, facts included; None for a log.
    pub key_width: Option<usize>,
    /// Whether `key_format: text` says that a key is plain text, whatever it looks like.
    pub has_text_keys: bool,
}

impl Wanted {
    /// Adds a declared column. `is_key` says whether the table's key names it.
    pub fn push(&mut self, field: &Field, used: bool, is_key: bool) {
        let in_key = used && is_key;
        self.fields.push(Field { not_null: field.not_null && !in_key, ..field.clone() });
        self.used.push(used);
        self.in_key.push(in_key);
        self.declared_not_null.push(field.not_null);
    }

    /// The fields that are key columns, each with its place. There are none if the key is all facts, such as `_key`.
    pub fn key_fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.fields.iter().enumerate().filter(|(place, _)| self.in_key[*place])
    }

    /// Whether each field is read from a message's key: `only` that one, or else every key column.
    pub fn read_from_key(&self, only: Option<usize>) -> Vec<bool> {
        let is_read = |(place, in_key): (usize, &bool)| *in_key && only.is_none_or(|only| only == place);
        self.in_key.iter().enumerate().map(is_read).collect()
    }
}

/// Rows of some of the messages. A locator is a message's index, and a column that was not read has the null type.
pub struct Run {
    pub rows: Decoded,
    pub deletes: bool,
    /// The rows that only the table can complete. Their columns are counted among the [`Wanted`] fields.
    pub inheritances: Vec<Inheritance>,
}

impl Run {
    pub fn new(rows: Decoded) -> Run {
        Run { rows, deletes: false, inheritances: Vec::new() }
    }

    /// `rows` has been read from the messages at `indices`, and counts among those.
    pub fn among(indices: &[u32], mut rows: Decoded) -> Run {
        let malformed = rows.malformed.iter_mut().map(|(locator, _)| locator);
        rows.locators.iter_mut().chain(malformed).for_each(|locator| *locator = indices[*locator as usize]);
        Run::new(rows)
    }

    pub fn refused(malformed: Vec<(u32, String)>) -> Run {
        Run::new(Decoded { columns: Vec::new(), locators: Vec::new(), malformed })
    }
}

/// Each method that reads puts each of the messages at `indices` in one run, as a row or as malformed.
pub trait Reader: Send + Sync {
    /// Called with values or keys before any of them is read, on a thread that may wait.
    fn prepare(&mut self, _parts: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        Ok(())
    }

    /// The messages all have values.
    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<Run>;

    /// Reads the key columns, or `only` the one at that place. The messages all have keys.
    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<Run>;

    /// Whether a table's message with this value means what one without a value does.
    fn is_tombstone(&self, _value: &[u8]) -> bool {
        false
    }

    /// A JSON object with the names that a value's row has. None if it has no names, or cannot be read.
    fn outline(&self, value: &[u8]) -> Option<Vec<u8>>;
}

/// Rows that have been spelt again as plain JSON, and the message that each is from.
#[derive(Default)]
pub struct Rewritten {
    indices: Vec<u32>,
    rows: Vec<Vec<u8>>,
}

impl Rewritten {
    pub fn push(&mut self, index: u32, row: Vec<u8>) {
        self.indices.push(index);
        self.rows.push(row);
    }

    pub fn decode(&self, decoder: &MessageDecoder) -> Run {
        Run::among(&self.indices, decoder.decode(self.rows.iter().map(Vec::as_slice)))
    }
}

/// A run's place among others, and a row's place in that run.
pub type Pick = (usize, usize);

/// One column of the picked rows. Each of the runs has rows.
pub fn merged(runs: &[Run], column: usize, ty: &Type, picks: &[Pick]) -> Result<ArrayRef> {
    let stored = ty.arrow();
    if *ty == Type::Null || picks.is_empty() {
        return Ok(new_null_array(&stored, picks.len()));
    }
    let typed = |run: &Run| match &run.rows.columns[column] {
        unread if unread.data_type().is_null() => new_null_array(&stored, unread.len()),
        read => Arc::clone(read),
    };
    let arrays: Vec<ArrayRef> = runs.iter().map(typed).collect();
    match arrays.as_slice() {
        [only] if only.len() == picks.len() => Ok(Arc::clone(only)),
        several => Ok(interleave(&several.iter().map(|array| array.as_ref()).collect::<Vec<&dyn Array>>(), picks)?),
    }
}
