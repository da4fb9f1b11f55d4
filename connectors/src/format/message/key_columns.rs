//! Takes a key column from a message's key where the message's value omits it. ksqlDB and many other producers put key
//! columns only in the key.
//!
//! Without this, all such rows would replace each other under the key null. But a message's key need not be the table's
//! key: it may be a tenant's name. So an explicit null in the value stays null. So does a column that a serializer
//! omits because it is null, if the message's key lacks it and the value has some other key column.

use std::collections::HashMap;

use arrow::array::Array;
use arrow::buffer::NullBuffer;
use weir_exec::{Inheritance, Result};
use weir_planner::Type;

use super::MessageBatch;
use super::reader::{MessageReader, MessageRows, PayloadColumns, RowRef, gather_column};
use crate::format::connect::{JsonMembers, member};
use crate::format::{DecodeResult, DecodedRows, MalformedRow, quote_non_finite};

/// The indexes of the messages whose rows in `group` have a null in some key column.
pub(crate) fn with_null_keys(group: &MessageRows, payload_columns: &PayloadColumns) -> Vec<u32> {
    let DecodedRows { columns, locators, .. } = &group.rows;
    if locators.is_empty() {
        return Vec::new();
    }
    let nulls = payload_columns.key_fields().filter_map(|(field_index, _)| columns[field_index].logical_nulls());
    let nulls: Vec<NullBuffer> = nulls.filter(|nulls| nulls.null_count() > 0).collect();
    if nulls.is_empty() {
        return Vec::new();
    }
    (0..locators.len()).filter(|row| nulls.iter().any(|nulls| nulls.is_null(*row))).map(|row| locators[row]).collect()
}

/// What a null in a key column means.
#[derive(Clone, Copy, PartialEq)]
enum NullKeyRule {
    /// The value has an explicit null, which stays.
    KeepNull,
    /// The column is filled if the message's key has it, and otherwise stays null.
    FillIfPresent,
    /// The column is filled from the message's key, or else the message is malformed.
    MustFill,
}

/// The nulls of one key column. Both maps are keyed by the index of the message.
#[derive(Default)]
struct KeyColumnNulls {
    batch_options: HashMap<u32, NullKeyRule>,
    /// The row that was read from the message's key, or why there is none.
    keys: HashMap<u32, DecodeResult<RowRef>>,
}

/// Completes the rows that `reader` has read from the values of `messages`.
pub(crate) struct KeyFiller<'a> {
    pub payload_columns: &'a PayloadColumns,
    pub reader: &'a dyn MessageReader,
    pub messages: &'a MessageBatch,
}

impl KeyFiller<'_> {
    /// Returns `group` with the omitted key columns taken from the messages' keys. A row whose key cannot be completed
    /// becomes malformed.
    pub(crate) fn fill(&self, mut group: MessageRows) -> Result<MessageRows> {
        let payload_columns = self.payload_columns;
        if with_null_keys(&group, payload_columns).is_empty() {
            return Ok(group);
        }
        let mut column_nulls = self.classify_nulls(&group);
        let mut groups = Vec::new();
        // Each column is read by itself, since a key may hold only those that the value lacks.
        for (field_index, _) in payload_columns.key_fields() {
            let KeyColumnNulls { batch_options, keys } = &mut column_nulls[field_index];
            let may_fill = |index: &u32| batch_options.get(index).is_some_and(|rule| *rule != NullKeyRule::KeepNull);
            let has_key = |index: &u32| self.messages.get(*index).key.is_some();
            let indices: Vec<u32> = group.rows.locators.iter().copied().filter(may_fill).filter(has_key).collect();
            *keys = index_key_rows(self.reader.read_keys(self.messages, &indices, Some(field_index)), &mut groups);
        }

        let mut malformed = std::mem::take(&mut group.rows.malformed);
        let inheritances = std::mem::take(&mut group.inheritances);
        let deletes = group.deletes;
        let value_run = groups.len();
        groups.push(group);

        // Choose the source of each cell, and then gather each column.
        let mut row_refs: Vec<Vec<RowRef>> = vec![Vec::new(); payload_columns.fields.len()];
        let mut locators = Vec::new();
        for (row, index) in groups[value_run].rows.locators.iter().enumerate() {
            let row_ref = |field_index: usize| {
                self.row_ref(&groups, field_index, (value_run, row), *index, &column_nulls[field_index])
            };
            match (0..row_refs.len()).map(row_ref).collect::<DecodeResult<Vec<RowRef>>>() {
                Ok(cells) => {
                    for (column, cell) in row_refs.iter_mut().zip(cells) {
                        column.push(cell);
                    }
                    locators.push(*index);
                }
                Err(why) => malformed.push(MalformedRow { locator: *index, reason: why }),
            }
        }
        let mut columns = Vec::new();
        for (field_index, (field, row_refs)) in payload_columns.fields.iter().zip(&row_refs).enumerate() {
            let ty = if payload_columns.used[field_index] { &field.ty } else { &Type::Null };
            columns.push(gather_column(&groups, field_index, ty, row_refs)?);
        }
        Ok(MessageRows { rows: DecodedRows { columns, locators, malformed }, deletes, inheritances })
    }

    /// Classifies the nulls in the key columns of `group`. Returns one entry for each payload column.
    fn classify_nulls(&self, group: &MessageRows) -> Vec<KeyColumnNulls> {
        let payload_columns = self.payload_columns;
        let mut column_nulls: Vec<KeyColumnNulls> =
            payload_columns.fields.iter().map(|_| KeyColumnNulls::default()).collect();
        for (row, index) in group.rows.locators.iter().enumerate() {
            let field_indexes = payload_columns.key_fields().map(|(field_index, _)| field_index);
            let nulls: Vec<usize> =
                field_indexes.filter(|field_index| group.rows.columns[*field_index].is_null(row)).collect();
            if nulls.is_empty() {
                continue;
            }
            let omitted = self.omitted(*index);
            for field_index in nulls {
                let rule = match &omitted {
                    // An empty cell of CSV may be a null, or be left to the key.
                    None => NullKeyRule::FillIfPresent,
                    Some(omitted) if omitted.contains(&field_index) => {
                        let lacks_all = Some(omitted.len()) == payload_columns.key_width;
                        if lacks_all || group.deletes { NullKeyRule::MustFill } else { NullKeyRule::FillIfPresent }
                    }
                    // Debezium also writes null for a column of a deleted row that the database did not log.
                    Some(_) if group.deletes => NullKeyRule::FillIfPresent,
                    Some(_) => NullKeyRule::KeepNull,
                };
                column_nulls[field_index].batch_options.insert(*index, rule);
            }
        }
        column_nulls
    }

    /// The indexes of the key columns that the value of the message at `index` omits. Returns None if the value has no
    /// names, as in CSV, or cannot be read.
    fn omitted(&self, index: u32) -> Option<Vec<usize>> {
        let row_json = quote_non_finite(&self.reader.row_json(self.messages.get(index).value?)?)?;
        let members: JsonMembers = serde_json::from_slice(&row_json).ok()?;
        let missing = self.payload_columns.key_fields().filter(|(_, field)| member(&members, field).is_none());
        Some(missing.map(|(field_index, _)| field_index).collect())
    }

    /// Chooses the row that one cell is copied from: `value`, which was read from the message's value, or else the row
    /// that was read from its key. `index` is the message's index.
    fn row_ref(
        &self,
        groups: &[MessageRows],
        field_index: usize,
        value: RowRef,
        index: u32,
        column_nulls: &KeyColumnNulls,
    ) -> DecodeResult<RowRef> {
        let Some(rule) = column_nulls.batch_options.get(&index) else { return Ok(value) };
        let name = &self.payload_columns.fields[field_index].name;
        let (group, row) = match column_nulls.keys.get(&index) {
            Some(Ok(row_ref)) => *row_ref,
            _ if *rule != NullKeyRule::MustFill => value,
            Some(Err(why)) => {
                return Err(format!("the row lacks `{name}`, and the message's key cannot be read: {why}"));
            }
            None => return Err(format!("the row lacks `{name}`, and the message has no key to take it from")),
        };
        if groups[group].rows.columns[field_index].is_null(row) && self.payload_columns.declared_not_null[field_index] {
            return Err(format!("column `{name}`: it is null or missing, but declared `not null`"));
        }
        Ok((group, row))
    }
}

/// Moves to `groups` those of `keys` that have rows. Returns, for each message, its row among `groups` or why its key
/// cannot be read.
fn index_key_rows(keys: Vec<MessageRows>, groups: &mut Vec<MessageRows>) -> HashMap<u32, DecodeResult<RowRef>> {
    let mut found = HashMap::new();
    for mut group in keys {
        found.extend(group.rows.malformed.drain(..).map(|row| (row.locator, Err(row.reason))));
        found.extend(group.rows.locators.iter().enumerate().map(|(row, index)| (*index, Ok((groups.len(), row)))));
        // A key that can only be read by looking in the table cannot name a new row.
        for inheritance in group.inheritances.drain(..) {
            if let Inheritance::AmbiguousKey { locator, unreadable: Some(why), .. } = inheritance {
                found.insert(locator, Err(why));
            }
        }
        if !group.rows.locators.is_empty() {
            groups.push(group);
        }
    }
    found
}
