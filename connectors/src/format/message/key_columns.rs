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
use super::reader::{Pick, Reader, Run, Wanted, merged};
use crate::format::connect::{JsonMembers, member};
use crate::format::{Decoded, Outcome, quote_non_finite};

/// The indexes of the messages whose rows in `run` have a null in some key column.
pub fn with_null_keys(run: &Run, wanted: &Wanted) -> Vec<u32> {
    let Decoded { columns, locators, .. } = &run.rows;
    if locators.is_empty() {
        return Vec::new();
    }
    let nulls = wanted.key_fields().filter_map(|(field_index, _)| columns[field_index].logical_nulls());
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
    rules: HashMap<u32, NullKeyRule>,
    /// The row that was read from the message's key, or why there is none.
    keys: HashMap<u32, Outcome<Pick>>,
}

/// Completes the rows that `reader` has read from the values of `messages`.
pub struct KeyFiller<'a> {
    pub wanted: &'a Wanted,
    pub reader: &'a dyn Reader,
    pub messages: &'a MessageBatch,
}

impl KeyFiller<'_> {
    /// Returns `run` with the omitted key columns taken from the messages' keys. A row whose key cannot be completed
    /// becomes malformed.
    pub fn fill(&self, mut run: Run) -> Result<Run> {
        let wanted = self.wanted;
        if with_null_keys(&run, wanted).is_empty() {
            return Ok(run);
        }
        let mut column_nulls = self.classify_nulls(&run);
        let mut runs = Vec::new();
        // Each column is read by itself, since a key may hold only those that the value lacks.
        for (field_index, _) in wanted.key_fields() {
            let KeyColumnNulls { rules, keys } = &mut column_nulls[field_index];
            let may_fill = |index: &u32| rules.get(index).is_some_and(|rule| *rule != NullKeyRule::KeepNull);
            let has_key = |index: &u32| self.messages.get(*index).key.is_some();
            let indices: Vec<u32> = run.rows.locators.iter().copied().filter(may_fill).filter(has_key).collect();
            *keys = index_key_rows(self.reader.read_keys(self.messages, &indices, Some(field_index)), &mut runs);
        }

        let mut malformed = std::mem::take(&mut run.rows.malformed);
        let inheritances = std::mem::take(&mut run.inheritances);
        let deletes = run.deletes;
        let value_run = runs.len();
        runs.push(run);

        // Choose the source of each cell, and then gather each column.
        let mut picks: Vec<Vec<Pick>> = vec![Vec::new(); wanted.fields.len()];
        let mut locators = Vec::new();
        for (row, index) in runs[value_run].rows.locators.iter().enumerate() {
            let pick = |field_index: usize| {
                self.pick(&runs, field_index, (value_run, row), *index, &column_nulls[field_index])
            };
            match (0..picks.len()).map(pick).collect::<Outcome<Vec<Pick>>>() {
                Ok(cells) => {
                    for (column, cell) in picks.iter_mut().zip(cells) {
                        column.push(cell);
                    }
                    locators.push(*index);
                }
                Err(why) => malformed.push((*index, why)),
            }
        }
        let mut columns = Vec::new();
        for (field_index, (field, picks)) in wanted.fields.iter().zip(&picks).enumerate() {
            let ty = if wanted.used[field_index] { &field.ty } else { &Type::Null };
            columns.push(merged(&runs, field_index, ty, picks)?);
        }
        Ok(Run { rows: Decoded { columns, locators, malformed }, deletes, inheritances })
    }

    /// Classifies the nulls in the key columns of `run`. Returns one entry for each wanted field.
    fn classify_nulls(&self, run: &Run) -> Vec<KeyColumnNulls> {
        let wanted = self.wanted;
        let mut column_nulls: Vec<KeyColumnNulls> = wanted.fields.iter().map(|_| KeyColumnNulls::default()).collect();
        for (row, index) in run.rows.locators.iter().enumerate() {
            let field_indexes = wanted.key_fields().map(|(field_index, _)| field_index);
            let nulls: Vec<usize> =
                field_indexes.filter(|field_index| run.rows.columns[*field_index].is_null(row)).collect();
            if nulls.is_empty() {
                continue;
            }
            let omitted = self.omitted(*index);
            for field_index in nulls {
                let rule = match &omitted {
                    // An empty cell of CSV may be a null, or be left to the key.
                    None => NullKeyRule::FillIfPresent,
                    Some(omitted) if omitted.contains(&field_index) => {
                        let lacks_all = Some(omitted.len()) == wanted.key_width;
                        if lacks_all || run.deletes { NullKeyRule::MustFill } else { NullKeyRule::FillIfPresent }
                    }
                    // Debezium also writes null for a column of a deleted row that the database did not log.
                    Some(_) if run.deletes => NullKeyRule::FillIfPresent,
                    Some(_) => NullKeyRule::KeepNull,
                };
                column_nulls[field_index].rules.insert(*index, rule);
            }
        }
        column_nulls
    }

    /// The indexes of the key columns that the value of the message at `index` omits. Returns None if the value has no
    /// names, as in CSV, or cannot be read.
    fn omitted(&self, index: u32) -> Option<Vec<usize>> {
        let outline = quote_non_finite(&self.reader.outline(self.messages.get(index).value?)?)?;
        let members: JsonMembers = serde_json::from_slice(&outline).ok()?;
        let missing = self.wanted.key_fields().filter(|(_, field)| member(&members, field).is_none());
        Some(missing.map(|(field_index, _)| field_index).collect())
    }

    /// Chooses the row that one cell is copied from: `value`, which was read from the message's value, or else the row
    /// that was read from its key. `index` is the message's index.
    fn pick(
        &self,
        runs: &[Run],
        field_index: usize,
        value: Pick,
        index: u32,
        column_nulls: &KeyColumnNulls,
    ) -> Outcome<Pick> {
        let Some(rule) = column_nulls.rules.get(&index) else { return Ok(value) };
        let name = &self.wanted.fields[field_index].name;
        let (run, row) = match column_nulls.keys.get(&index) {
            Some(Ok(pick)) => *pick,
            _ if *rule != NullKeyRule::MustFill => value,
            Some(Err(why)) => {
                return Err(format!("the row lacks `{name}`, and the message's key cannot be read: {why}"));
            }
            None => return Err(format!("the row lacks `{name}`, and the message has no key to take it from")),
        };
        if runs[run].rows.columns[field_index].is_null(row) && self.wanted.declared_not_null[field_index] {
            return Err(format!("column `{name}`: it is null or missing, but declared `not null`"));
        }
        Ok((run, row))
    }
}

/// Moves to `runs` those of `keys` that have rows. Returns, for each message, its row among `runs` or why its key
/// cannot be read.
fn index_key_rows(keys: Vec<Run>, runs: &mut Vec<Run>) -> HashMap<u32, Outcome<Pick>> {
    let mut found = HashMap::new();
    for mut run in keys {
        found.extend(run.rows.malformed.drain(..).map(|(index, why)| (index, Err(why))));
        found.extend(run.rows.locators.iter().enumerate().map(|(row, index)| (*index, Ok((runs.len(), row)))));
        // A key that can only be read by looking in the table cannot name a new row.
        for inheritance in run.inheritances.drain(..) {
            if let Inheritance::AmbiguousKey { locator, unreadable: Some(why), .. } = inheritance {
                found.insert(locator, Err(why));
            }
        }
        if !run.rows.locators.is_empty() {
            runs.push(run);
        }
    }
    found
}
