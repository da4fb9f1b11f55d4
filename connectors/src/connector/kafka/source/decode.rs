//! Turns messages into rows. Every message gives one row or one reject.
//!
//! The values of a batch are decoded first. Keys are decoded afterwards, and only where they turn out to be needed: for
//! tombstones, and for rows that lack a key column. A delete has only its key columns, and the others are null.
//!
//! A format's reader gives its rows in several runs, each of which knows the index of the message behind every row.
//! That index is the row's locator. The runs are merged by it, so rows keep the order of their messages.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use rayon::prelude::*;
use weir_exec::column::Builder;
use weir_exec::{Host, Inheritance, Provenance, Result, Slice};

use super::columns::{ColumnMapping, MetadataColumn, MetadataKind};
use super::messages::{Message, PartitionMessages};
use crate::format::message::{KeyFiller, KeyValue, Pick, Reader, Run, merged, with_null_keys};
use crate::format::{Decoded, MessageDecoder, Outcome};

/// How many of a topic's first messages are searched for misspelt columns.
const SAMPLED_MESSAGES: usize = 100;

/// Decodes the messages of one source, in parallel.
pub struct TopicDecoder {
    mapping: ColumnMapping,
    reader: Box<dyn Reader>,
    topic: String,
    host: Arc<dyn Host>,
    /// Whether the search for misspelt columns has been made.
    has_sampled: bool,
}

/// Messages whose values have been decoded, and whose keys have not.
struct DecodedValues {
    messages: PartitionMessages,
    runs: Vec<Run>,
    /// Indexes of the tombstones that have keys.
    tombstones: Vec<u32>,
    /// Indexes of the messages whose rows have a null in a key column.
    incomplete: Vec<u32>,
}

/// The messages from which a slice was decoded.
struct SliceMessages {
    messages: PartitionMessages,
    /// The rows that can be completed only from what the table already holds.
    inheritances: Vec<Inheritance>,
}

impl Provenance for SliceMessages {
    fn describe(&self, locator: u32) -> (String, String) {
        self.messages.describe(locator)
    }

    fn inheritances(&self) -> &[Inheritance] {
        &self.inheritances
    }
}

impl TopicDecoder {
    pub fn new(mapping: ColumnMapping, reader: Box<dyn Reader>, topic: &str, host: &Arc<dyn Host>) -> TopicDecoder {
        TopicDecoder { mapping, reader, topic: topic.to_string(), host: Arc::clone(host), has_sampled: false }
    }

    /// Whether decoding needs the keys of messages that are not tombstones.
    pub fn reads_keys(&self) -> bool {
        let ColumnMapping { wanted, metadata, .. } = &self.mapping;
        wanted.key_width.is_some()
            || metadata.iter().any(|MetadataColumn { kind, column }| *kind == MetadataKind::Key && column.used)
    }

    /// Gives one slice for each item of `batch`. It may wait for a schema registry.
    pub fn decode(&mut self, batch: Vec<PartitionMessages>) -> Result<Vec<Slice>> {
        self.reader.prepare(&mut values_of(&batch))?;
        if !self.has_sampled {
            self.warn_of_misspelt_columns(&batch);
        }
        let read: Vec<DecodedValues> = batch.into_par_iter().map(|messages| self.read_values(messages)).collect();
        if self.is_plain_log() {
            // Too little is left to do for other threads to be worth waking.
            return read.into_iter().map(|values| self.finish(values)).collect();
        }
        if !self.mapping.wanted.has_text_keys && self.mapping.wanted.key_fields().next().is_some() {
            self.reader.prepare(&mut read.iter().flat_map(DecodedValues::needed_keys))?;
        }
        read.into_par_iter().map(|values| self.finish(values)).collect()
    }

    /// Whether the source has neither a key nor metadata columns, so that rows are complete as the reader gives them.
    fn is_plain_log(&self) -> bool {
        self.mapping.metadata.is_empty() && self.mapping.wanted.key_width.is_none()
    }

    fn warn_of_misspelt_columns(&mut self, batch: &[PartitionMessages]) {
        let sample: Vec<&[u8]> = values_of(batch).take(SAMPLED_MESSAGES).collect();
        self.has_sampled = !sample.is_empty();
        let outlines: Vec<Vec<u8>> = sample.into_iter().filter_map(|value| self.reader.outline(value)).collect();
        let wanted = &self.mapping.wanted;
        // A key column that the values lack is not misspelt. It is taken from the key, or else its row is rejected.
        let in_value: Vec<bool> =
            wanted.used.iter().zip(&wanted.in_key).map(|(used, in_key)| *used && !in_key).collect();
        let json = MessageDecoder::json(&wanted.fields, &in_value);
        for remark in json.misspelt_fields(outlines.iter().map(Vec::as_slice)) {
            self.host.warn(&format!("the topic `{}` {remark}", self.topic));
        }
    }

    /// Sorts the messages into values, tombstones and rejects, and decodes the values.
    fn read_values(&self, messages: PartitionMessages) -> DecodedValues {
        let wanted = &self.mapping.wanted;
        let is_table = wanted.key_width.is_some();
        let mut with_values = Vec::with_capacity(messages.count() as usize);
        let mut tombstones = Vec::new();
        let mut malformed = Vec::new();
        for index in 0..messages.count() {
            let KeyValue { key, value } = messages.batch.get(index);
            if let Some(why) = &messages.refusal {
                malformed.push((index, why.clone()));
            } else if value.is_some_and(|value| !is_table || !self.reader.is_tombstone(value)) {
                with_values.push(index);
            } else if !is_table {
                malformed
                    .push((index, "the message is a tombstone, which only a source with `key: […]` can read".into()));
            } else if key.is_none() {
                malformed.push((index, "the message has neither a key nor a value".into()));
            } else {
                tombstones.push(index);
            }
        }

        let mut runs = self.reader.read_values(&messages.batch, &with_values);
        let incomplete = runs.iter().flat_map(|run| with_null_keys(run, wanted)).collect();
        runs.push(Run::refused(malformed));
        DecodedValues { messages, runs, tombstones, incomplete }
    }

    /// Decodes the keys of the tombstones at `indices`, as deletes.
    fn read_tombstones(&self, messages: &PartitionMessages, indices: &[u32]) -> Vec<Run> {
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

    /// Decodes the keys that are needed, and merges all the runs into one slice.
    fn finish(&self, DecodedValues { messages, mut runs, tombstones, .. }: DecodedValues) -> Result<Slice> {
        if !tombstones.is_empty() {
            runs.extend(self.read_tombstones(&messages, &tombstones));
        }
        let filler = KeyFiller { wanted: &self.mapping.wanted, reader: &*self.reader, messages: &messages.batch };
        let mut runs = runs.into_iter().map(|run| filler.fill(run)).collect::<Result<Vec<Run>>>()?;

        let mut inheritances: Vec<Inheritance> =
            runs.iter_mut().flat_map(|run| mem::take(&mut run.inheritances)).collect();
        inheritances.sort_by_key(Inheritance::locator);
        // The reader counts only its own fields, and the engine counts all of the source's columns.
        let source_index = |field: usize| self.mapping.values[field].index;
        for inheritance in &mut inheritances {
            match inheritance {
                Inheritance::UnchangedColumns { columns, .. } => {
                    for column in columns.iter_mut() {
                        *column = source_index(*column);
                    }
                }
                Inheritance::AmbiguousKey { column, .. } => *column = source_index(*column),
            }
        }

        let Decoded { columns, locators, malformed } = self.merge(runs, &messages)?;
        let partition = messages.partition;
        Ok(Slice {
            columns,
            partition,
            locators,
            malformed,
            provenance: Arc::new(SliceMessages { messages, inheritances }),
        })
    }

    /// Puts the runs' rows in the order of their messages, and adds the metadata columns. A table also gets a last
    /// column, which says whether each row is a delete.
    fn merge(&self, mut runs: Vec<Run>, messages: &PartitionMessages) -> Result<Decoded> {
        let ColumnMapping { wanted, values, metadata } = &self.mapping;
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

        let mut builders: Vec<Builder> =
            metadata.iter().map(|each| Builder::new(each.column.ty(), rows.len())).collect();
        let mut picks = Vec::new();
        let mut locators = Vec::new();
        for (locator, pick) in rows {
            match self.push_metadata(messages.get(locator), messages.partition, &mut builders) {
                Ok(()) => {
                    picks.push(pick);
                    locators.push(locator);
                }
                Err(why) => {
                    // Earlier columns may already have a value for the rejected row.
                    for builder in &mut builders {
                        builder.truncate(picks.len());
                    }
                    malformed.push((locator, why));
                }
            }
        }
        malformed.sort_by_key(|(locator, _)| *locator);

        let mut indexed: Vec<(usize, ArrayRef)> = Vec::new();
        for (field_index, column) in values.iter().enumerate() {
            indexed.push((column.index, merged(&runs, field_index, column.ty(), &picks)?));
        }
        for (MetadataColumn { column, .. }, builder) in metadata.iter().zip(builders) {
            indexed.push((column.index, builder.finish()));
        }
        indexed.sort_by_key(|(index, _)| *index);
        let mut columns: Vec<ArrayRef> = indexed.into_iter().map(|(_, array)| array).collect();
        if wanted.key_width.is_some() {
            let deleted: Vec<bool> = picks.iter().map(|(from, _)| runs[*from].deletes).collect();
            columns.push(Arc::new(BooleanArray::from(deleted)));
        }
        Ok(Decoded { columns, locators, malformed })
    }

    /// Appends one message's metadata to `builders`, of which there is one for each metadata column.
    fn push_metadata(&self, message: Message, partition: u32, builders: &mut [Builder]) -> Outcome<()> {
        for (MetadataColumn { kind, column }, into) in self.mapping.metadata.iter().zip(builders) {
            if column.used {
                kind.push(message, partition, &column.field, into)?;
            } else {
                into.push_null();
            }
        }
        Ok(())
    }
}

impl DecodedValues {
    /// The keys that are still to be decoded.
    fn needed_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.tombstones.iter().chain(&self.incomplete).filter_map(|index| self.messages.batch.get(*index).key)
    }
}

/// The values of all the messages that have one, except those that are rejected unread.
fn values_of(batch: &[PartitionMessages]) -> impl Iterator<Item = &[u8]> {
    let whole = batch.iter().filter(|messages| messages.refusal.is_none());
    whole.flat_map(|messages| (0..messages.count()).filter_map(move |index| messages.batch.get(index).value))
}
