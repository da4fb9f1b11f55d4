//! Fills in the key columns that a message's value leaves to its key, as ksqlDB and many other producers do.
//!
//! Without this, all such rows would replace each other under the key null. But a message's key need not be the
//! table's: it may be a tenant's name. So a null that the value states stays, and so does the null of a serializer that
//! omits nulls, as long as the value has some other key column.

use std::collections::HashMap;

use arrow::array::Array;
use arrow::buffer::NullBuffer;
use weir_exec::{Inheritance, Result};
use weir_planner::Type;

use super::MessageBatch;
use super::reader::{Pick, Reader, Run, Wanted, merged};
use crate::format::connect::{Members, member};
use crate::format::{Decoded, Outcome, quote_non_finite};

/// The messages whose rows in `run` have a null in some key column.
pub fn with_null_keys(run: &Run, wanted: &Wanted) -> Vec<u32> {
    let Decoded { columns, locators, .. } = &run.rows;
    if locators.is_empty() {
        return Vec::new();
    }
    let nulls = wanted.key_fields().filter_map(|(place, _)| columns[place].logical_nulls());
    let nulls: Vec<NullBuffer> = nulls.filter(|nulls| nulls.null_count() > 0).collect();
    if nulls.is_empty() {
        return Vec::new();
    }
    (0..locators.len()).filter(|row| nulls.iter().any(|nulls| nulls.is_null(*row))).map(|row| locators[row]).collect()
}

/// What a null in a key column means.
#[derive(Clone, Copy, PartialEq)]
enum Gap {
    /// The value states the null.
    Stated,
    /// It is filled if the message's key has the column, and otherwise stays null.
    Optional,
    /// It is filled from the message's key, or else the message is malformed.
    Required,
}

/// The nulls of one key column, each under the index of its message.
#[derive(Default)]
struct Gaps {
    kinds: HashMap<u32, Gap>,
    /// The row that was read from the message's key, or why there is none.
    keys: HashMap<u32, Outcome<Pick>>,
}

pub struct KeyFiller<'a> {
    pub wanted: &'a Wanted,
    pub reader: &'a dyn Reader,
    pub messages: &'a MessageBatch,
}

impl KeyFiller<'_> {
    /// The same run, where the key columns that a value leaves out are taken from the message's key.
    pub fn fill(&self, mut run: Run) -> Result<Run> {
        let wanted = self.wanted;
        if with_null_keys(&run, wanted).is_empty() {
            return Ok(run);
        }
        let mut gaps = self.gaps(&run);
        let mut runs = Vec::new();
        // Each column is read by itself, since a key may hold only those that the value lacks.
        for (place, _) in wanted.key_fields() {
            let Gaps { kinds, keys } = &mut gaps[place];
            let is_open = |index: &u32| kinds.get(index).is_some_and(|gap| *gap != Gap::Stated);
            let has_key = |index: &u32| self.messages.get(*index).key.is_some();
            let indices: Vec<u32> = run.rows.locators.iter().copied().filter(is_open).filter(has_key).collect();
            *keys = locate(self.reader.read_keys(self.messages, &indices, Some(place)), &mut runs);
        }

        let mut malformed = std::mem::take(&mut run.rows.malformed);
        let inheritances = std::mem::take(&mut run.inheritances);
        let (deletes, own) = (run.deletes, runs.len());
        runs.push(run);
        let mut picks: Vec<Vec<Pick>> = vec![Vec::new(); wanted.fields.len()];
        let mut locators = Vec::new();
        for (row, index) in runs[own].rows.locators.iter().enumerate() {
            let pick = |place: usize| self.pick(&runs, place, (own, row), *index, &gaps[place]);
            match (0..picks.len()).map(pick).collect::<Outcome<Vec<Pick>>>() {
                Ok(cells) => {
                    picks.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
                    locators.push(*index);
                }
                Err(why) => malformed.push((*index, why)),
            }
        }
        let mut columns = Vec::new();
        for (place, (field, picks)) in wanted.fields.iter().zip(&picks).enumerate() {
            let ty = if wanted.used[place] { &field.ty } else { &Type::Null };
            columns.push(merged(&runs, place, ty, picks)?);
        }
        Ok(Run { rows: Decoded { columns, locators, malformed }, deletes, inheritances })
    }

    /// The gaps of each wanted field in `run`.
    fn gaps(&self, run: &Run) -> Vec<Gaps> {
        let wanted = self.wanted;
        let mut gaps: Vec<Gaps> = wanted.fields.iter().map(|_| Gaps::default()).collect();
        for (row, index) in run.rows.locators.iter().enumerate() {
            let places = wanted.key_fields().map(|(place, _)| place);
            let nulls: Vec<usize> = places.filter(|place| run.rows.columns[*place].is_null(row)).collect();
            if nulls.is_empty() {
                continue;
            }
            let omitted = self.omitted(*index);
            for place in nulls {
                let gap = match &omitted {
                    // An empty cell of CSV may be a null, or be left to the key.
                    None => Gap::Optional,
                    Some(omitted) if omitted.contains(&place) => {
                        let lacks_all = Some(omitted.len()) == wanted.key_width;
                        if lacks_all || run.deletes { Gap::Required } else { Gap::Optional }
                    }
                    // Debezium also writes null for a column of a deleted row that the database did not log.
                    Some(_) if run.deletes => Gap::Optional,
                    Some(_) => Gap::Stated,
                };
                gaps[place].kinds.insert(*index, gap);
            }
        }
        gaps
    }

    /// The places of the key columns that a message's value leaves out. None if the value has no names.
    fn omitted(&self, index: u32) -> Option<Vec<usize>> {
        let outline = quote_non_finite(&self.reader.outline(self.messages.get(index).value?)?)?;
        let members: Members = serde_json::from_slice(&outline).ok()?;
        let lacking = self.wanted.key_fields().filter(|(_, field)| member(&members, field).is_none());
        Some(lacking.map(|(place, _)| place).collect())
    }

    /// Where one cell of a row comes from: its own `value`, or else the row that was read from the message's key.
    fn pick(&self, runs: &[Run], place: usize, value: Pick, index: u32, gaps: &Gaps) -> Outcome<Pick> {
        let Some(gap) = gaps.kinds.get(&index) else { return Ok(value) };
        let name = &self.wanted.fields[place].name;
        let (run, row) = match gaps.keys.get(&index) {
            Some(Ok(pick)) => *pick,
            _ if *gap != Gap::Required => value,
            Some(Err(why)) => {
                return Err(format!("the row lacks `{name}`, and the message's key cannot be read: {why}"));
            }
            None => return Err(format!("the row lacks `{name}`, and the message has no key to take it from")),
        };
        if runs[run].rows.columns[place].is_null(row) && self.wanted.declared_not_null[place] {
            return Err(format!("column `{name}`: it is null or missing, but declared `not null`"));
        }
        Ok((run, row))
    }
}

/// Adds to `runs` those of `keys` that have rows. Gives each message's row among them, or why its key cannot be read.
fn locate(keys: Vec<Run>, runs: &mut Vec<Run>) -> HashMap<u32, Outcome<Pick>> {
    let mut found = HashMap::new();
    for mut run in keys {
        found.extend(run.rows.malformed.drain(..).map(|(index, why)| (index, Err(why))));
        found.extend(run.rows.locators.iter().enumerate().map(|(row, index)| (*index, Ok((runs.len(), row)))));
        // A key that only the table could make sense of does not name a new row.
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
