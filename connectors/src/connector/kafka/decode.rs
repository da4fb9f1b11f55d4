//! Turns messages into rows. Every message gives one row or one complaint.
//!
//! The values of a batch are read first, and then the keys that turn out to be needed: those of tombstones, and those
//! of rows that lack a key column. A delete has only its key columns, and the others are null.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use rayon::prelude::*;
use weir_exec::column::Builder;
use weir_exec::{Host, Inheritance, Provenance, Result, Slice};

use super::layout::{Fact, Layout};
use super::messages::{Message, Messages};
use crate::format::message::{KeyFiller, KeyValue, Pick, Reader, Run, merged, with_null_keys};
use crate::format::{Decoded, MessageDecoder, Outcome};

/// How many of a topic's first messages are searched for misspelt columns.
const SAMPLED_MESSAGES: usize = 100;

pub struct Decoder {
    layout: Layout,
    reader: Box<dyn Reader>,
    topic: String,
    host: Arc<dyn Host>,
    has_sampled: bool,
}

/// Messages whose values have been read, and whose keys have not.
struct Values {
    messages: Messages,
    runs: Vec<Run>,
    /// The tombstones that have keys.
    tombstones: Vec<u32>,
    /// The messages whose rows have a null in a key column.
    incomplete: Vec<u32>,
}

/// The messages of a slice, with those of their rows that only the table can complete.
struct Origins {
    messages: Messages,
    inheritances: Vec<Inheritance>,
}

impl Provenance for Origins {
    fn describe(&self, locator: u32) -> (String, String) {
        self.messages.describe(locator)
    }

    fn inheritances(&self) -> &[Inheritance] {
        &self.inheritances
    }
}

impl Decoder {
    pub fn new(layout: Layout, reader: Box<dyn Reader>, topic: &str, host: &Arc<dyn Host>) -> Decoder {
        Decoder { layout, reader, topic: topic.to_string(), host: Arc::clone(host), has_sampled: false }
    }

    /// Whether it looks at the keys of other messages than tombstones.
    pub fn reads_keys(&self) -> bool {
        let Layout { wanted, facts, .. } = &self.layout;
        wanted.key_width.is_some() || facts.iter().any(|(fact, column)| *fact == Fact::Key && column.used)
    }

    /// Gives a slice for each item of the batch. It may wait for a schema registry.
    pub fn decode(&mut self, batch: Vec<Messages>) -> Result<Vec<Slice>> {
        self.reader.prepare(&mut values_of(&batch))?;
        if !self.has_sampled {
            self.warn_of_misspelt_columns(&batch);
        }
        let read: Vec<Values> = batch.into_par_iter().map(|messages| self.read_values(messages)).collect();
        if self.is_plain_log() {
            // Too little is left to do for other threads to be worth waking.
            return read.into_iter().map(|values| self.finish(values)).collect();
        }
        if !self.layout.wanted.has_text_keys && self.layout.wanted.key_fields().next().is_some() {
            self.reader.prepare(&mut read.iter().flat_map(Values::needed_keys))?;
        }
        read.into_par_iter().map(|values| self.finish(values)).collect()
    }

    /// Whether the rows are complete as the reader gives them.
    fn is_plain_log(&self) -> bool {
        self.layout.facts.is_empty() && self.layout.wanted.key_width.is_none()
    }

    fn warn_of_misspelt_columns(&mut self, batch: &[Messages]) {
        let sample: Vec<&[u8]> = values_of(batch).take(SAMPLED_MESSAGES).collect();
        self.has_sampled = !sample.is_empty();
        let outlines: Vec<Vec<u8>> = sample.into_iter().filter_map(|value| self.reader.outline(value)).collect();
        let wanted = &self.layout.wanted;
        // A key column that the values lack is no slip: it is taken from the key, or else its row is rejected.
        let in_value: Vec<bool> =
            wanted.used.iter().zip(&wanted.in_key).map(|(used, in_key)| *used && !in_key).collect();
        let json = MessageDecoder::json(&wanted.fields, &in_value);
        for remark in json.misspelt_fields(outlines.iter().map(Vec::as_slice)) {
            self.host.warn(&format!("the topic `{}` {remark}", self.topic));
        }
    }

    fn read_values(&self, messages: Messages) -> Values {
        let wanted = &self.layout.wanted;
        let is_table = wanted.key_width.is_some();
        let mut valued = Vec::with_capacity(messages.count() as usize);
        let (mut tombstones, mut malformed) = (Vec::new(), Vec::new());
        for index in 0..messages.count() {
            let KeyValue { key, value } = messages.batch.get(index);
            if let Some(why) = &messages.refusal {
                malformed.push((index, why.clone()));
            } else if value.is_some_and(|value| !is_table || !self.reader.is_tombstone(value)) {
                valued.push(index);
            } else if !is_table {
                malformed
                    .push((index, "the message is a tombstone, which only a source with `key: […]` can read".into()));
            } else if key.is_none() {
                malformed.push((index, "the message has neither a key nor a value".into()));
            } else {
                tombstones.push(index);
            }
        }
        let mut runs = self.reader.read_values(&messages.batch, &valued);
        let incomplete = runs.iter().flat_map(|run| with_null_keys(run, wanted)).collect();
        runs.push(Run::refused(malformed));
        Values { messages, runs, tombstones, incomplete }
    }

    fn read_tombstones(&self, messages: &Messages, indices: &[u32]) -> Vec<Run> {
        let mut runs = self.reader.read_keys(&messages.batch, indices, None);
        for run in &mut runs {
            run.deletes = true;
            let refusals = run.inheritances.iter_mut().filter_map(|row| match row {
                Inheritance::AmbiguousKey { unreadable, .. } => unreadable.as_mut(),
                Inheritance::UnchangedColumns { .. } => None,
            });
            for why in run.rows.malformed.iter_mut().map(|(_, why)| why).chain(refusals) {
                why.insert_str(0, "the tombstone's key cannot be read: ");
            }
        }
        runs
    }

    fn finish(&self, Values { messages, mut runs, tombstones, .. }: Values) -> Result<Slice> {
        if !tombstones.is_empty() {
            runs.extend(self.read_tombstones(&messages, &tombstones));
        }
        let filler = KeyFiller { wanted: &self.layout.wanted, reader: &*self.reader, messages: &messages.batch };
        let mut runs = runs.into_iter().map(|run| filler.fill(run)).collect::<Result<Vec<Run>>>()?;

        let mut inheritances: Vec<Inheritance> =
            runs.iter_mut().flat_map(|run| mem::take(&mut run.inheritances)).collect();
        inheritances.sort_by_key(Inheritance::locator);
        let renumber = |column: &mut usize| *column = self.layout.values[*column].place;
        for inheritance in &mut inheritances {
            match inheritance {
                Inheritance::UnchangedColumns { columns, .. } => columns.iter_mut().for_each(renumber),
                Inheritance::AmbiguousKey { column, .. } => renumber(column),
            }
        }
        let Decoded { columns, locators, malformed } = self.merge(runs, &messages)?;
        let partition = messages.partition;
        Ok(Slice { columns, partition, locators, malformed, provenance: Arc::new(Origins { messages, inheritances }) })
    }

    /// Puts the runs' rows in the order of their messages, and adds the facts about those.
    fn merge(&self, mut runs: Vec<Run>, messages: &Messages) -> Result<Decoded> {
        let Layout { wanted, values, facts } = &self.layout;
        let mut malformed: Vec<_> = runs.iter_mut().flat_map(|run| run.rows.malformed.drain(..)).collect();
        malformed.sort_by_key(|(locator, _)| *locator);
        runs.retain(|run| !run.rows.locators.is_empty());
        if self.is_plain_log() && runs.len() == 1 {
            return Ok(Decoded { malformed, ..runs.remove(0).rows });
        }

        let mut rows: Vec<(u32, Pick)> = Vec::new();
        for (from, run) in runs.iter().enumerate() {
            rows.extend(run.rows.locators.iter().enumerate().map(|(row, locator)| (*locator, (from, row))));
        }
        rows.sort_by_key(|(locator, _)| *locator);
        let mut built: Vec<Builder> = facts.iter().map(|(_, column)| Builder::new(column.ty(), rows.len())).collect();
        let (mut picks, mut locators) = (Vec::new(), Vec::new());
        for (locator, pick) in rows {
            match self.push_facts(messages.get(locator), messages.partition, &mut built) {
                Ok(()) => {
                    picks.push(pick);
                    locators.push(locator);
                }
                Err(why) => {
                    built.iter_mut().for_each(|builder| builder.truncate(picks.len()));
                    malformed.push((locator, why));
                }
            }
        }
        malformed.sort_by_key(|(locator, _)| *locator);

        let mut placed: Vec<(usize, ArrayRef)> = Vec::new();
        for (at, column) in values.iter().enumerate() {
            placed.push((column.place, merged(&runs, at, column.ty(), &picks)?));
        }
        placed.extend(facts.iter().zip(built).map(|((_, column), built)| (column.place, built.finish())));
        placed.sort_by_key(|(place, _)| *place);
        let mut columns: Vec<ArrayRef> = placed.into_iter().map(|(_, array)| array).collect();
        if wanted.key_width.is_some() {
            let deleted: Vec<bool> = picks.iter().map(|(from, _)| runs[*from].deletes).collect();
            columns.push(Arc::new(BooleanArray::from(deleted)));
        }
        Ok(Decoded { columns, locators, malformed })
    }

    fn push_facts(&self, message: Message, partition: u32, builders: &mut [Builder]) -> Outcome<()> {
        for ((fact, column), into) in self.layout.facts.iter().zip(builders) {
            if column.used {
                fact.push(message, partition, &column.field, into)?;
            } else {
                into.push_null();
            }
        }
        Ok(())
    }
}

impl Values {
    fn needed_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.tombstones.iter().chain(&self.incomplete).filter_map(|index| self.messages.batch.get(*index).key)
    }
}

fn values_of(batch: &[Messages]) -> impl Iterator<Item = &[u8]> {
    let whole = batch.iter().filter(|messages| messages.refusal.is_none());
    whole.flat_map(|messages| (0..messages.count()).filter_map(move |index| messages.batch.get(index).value))
}
