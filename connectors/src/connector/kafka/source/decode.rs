//! Turns messages into rows. Every message gives one row or one reject.
//!
//! The values of a batch are decoded first. Keys are decoded afterwards, and only where they turn out to be needed: for
//! tombstones, and for rows that lack a key column. A delete has only its key columns, and the others are null.
//!
//! A format's reader gives its rows in several groups, each of which knows the index of the message behind every row.
//! That index is the row's locator. The groups are merged by it, so rows keep the order of their messages.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use weir_exec::column::Builder;
use weir_exec::{Host, Inheritance, Provenance, Result, Slice, run_tasks};

use super::columns::{ColumnMapping, MetadataColumn, MetadataKind};
use super::messages::{Message, PartitionMessages};
use crate::format::message::{KeyFiller, KeyValue, MessageReader, MessageRows, RowRef, gather_column, with_null_keys};
use crate::format::{DecodeResult, DecodedRows, MalformedRow, MessageDecoder};

/// How many of a topic's first messages are searched for misspelled columns.
const SAMPLED_MESSAGES: usize = 100;

/// Decodes the messages of one source, in parallel.
pub(crate) struct TopicDecoder {
    mapping: ColumnMapping,
    reader: Box<dyn MessageReader>,
    topic: String,
    host: Arc<dyn Host>,
    /// Whether the search for misspelled columns has been made.
    has_sampled: bool,
}

/// Messages whose values have been decoded, and whose keys have not.
struct DecodedValues {
    messages: PartitionMessages,
    groups: Vec<MessageRows>,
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
    pub(crate) fn new(
        mapping: ColumnMapping,
        reader: Box<dyn MessageReader>,
        topic: &str,
        host: &Arc<dyn Host>,
    ) -> TopicDecoder {
        TopicDecoder { mapping, reader, topic: topic.to_string(), host: Arc::clone(host), has_sampled: false }
    }

    /// Whether decoding needs the keys of messages that are not tombstones.
    pub(crate) fn reads_keys(&self) -> bool {
        let ColumnMapping { payload_columns, metadata, .. } = &self.mapping;
        payload_columns.key_width.is_some()
            || metadata.iter().any(|MetadataColumn { kind, column }| *kind == MetadataKind::Key && column.used)
    }

    /// Gives one slice for each item of `batch`. It may wait for a schema registry.
    pub(crate) fn decode(&mut self, batch: Vec<PartitionMessages>) -> Result<Vec<Slice>> {
        self.reader.prepare(&mut values_of(&batch))?;
        if !self.has_sampled {
            self.warn_of_misspelled_columns(&batch);
        }
        let read = run_tasks(batch, |messages| self.read_values(messages));
        if self.is_plain_log() {
            // Too little is left to do for other threads to be worth waking.
            return read.into_iter().map(|values| self.finish(values)).collect();
        }
        if !self.mapping.payload_columns.has_text_keys && self.mapping.payload_columns.key_fields().next().is_some() {
            self.reader.prepare(&mut read.iter().flat_map(DecodedValues::needed_keys))?;
        }
        run_tasks(read, |values| self.finish(values)).into_iter().collect()
    }

    /// Whether the source has neither a key nor metadata columns, so that rows are complete as the reader gives them.
    fn is_plain_log(&self) -> bool {
        self.mapping.metadata.is_empty() && self.mapping.payload_columns.key_width.is_none()
    }

    fn warn_of_misspelled_columns(&mut self, batch: &[PartitionMessages]) {
        let sample: Vec<&[u8]> = values_of(batch).take(SAMPLED_MESSAGES).collect();
        self.has_sampled = !sample.is_empty();
        let json_rows: Vec<Vec<u8>> = sample.into_iter().filter_map(|value| self.reader.row_json(value)).collect();
        let payload_columns = &self.mapping.payload_columns;
        // A key column that the values lack is not misspelled. It is taken from the key, or else its row is rejected.
        let in_value: Vec<bool> =
            payload_columns.used.iter().zip(&payload_columns.in_key).map(|(used, in_key)| *used && !in_key).collect();
        let json = MessageDecoder::json(&payload_columns.fields, &in_value);
        for warning in json.misspelled_field_warnings(json_rows.iter().map(Vec::as_slice)) {
            self.host.warn(&format!("the topic `{}` {warning}", self.topic));
        }
    }

    /// Sorts the messages into values, tombstones and rejects, and decodes the values.
    fn read_values(&self, messages: PartitionMessages) -> DecodedValues {
        let payload_columns = &self.mapping.payload_columns;
        let is_table = payload_columns.key_width.is_some();
        let mut with_values = Vec::with_capacity(messages.count() as usize);
        let mut tombstones = Vec::new();
        let mut malformed = Vec::new();
        for index in 0..messages.count() {
            let KeyValue { key, value } = messages.batch.get(index);
            if let Some(why) = &messages.refusal {
                malformed.push(MalformedRow { locator: index, reason: why.clone() });
            } else if value.is_some_and(|value| !is_table || !self.reader.is_tombstone(value)) {
                with_values.push(index);
            } else if !is_table {
                let reason = "the message is a tombstone, which only a source with `key: […]` can read".into();
                malformed.push(MalformedRow { locator: index, reason });
            } else if key.is_none() {
                malformed
                    .push(MalformedRow { locator: index, reason: "the message has neither a key nor a value".into() });
            } else {
                tombstones.push(index);
            }
        }

        let mut groups = self.reader.read_values(&messages.batch, &with_values);
        let incomplete = groups.iter().flat_map(|group| with_null_keys(group, payload_columns)).collect();
        groups.push(MessageRows::all_malformed(malformed));
        DecodedValues { messages, groups, tombstones, incomplete }
    }

    /// Decodes the keys of the tombstones at `indices`, as deletes.
    fn read_tombstones(&self, messages: &PartitionMessages, indices: &[u32]) -> Vec<MessageRows> {
        let mut groups = self.reader.read_keys(&messages.batch, indices, None);
        for group in &mut groups {
            group.deletes = true;
            let refusals = group.inheritances.iter_mut().filter_map(|row| match row {
                Inheritance::AmbiguousKey { unreadable, .. } => unreadable.as_mut(),
                Inheritance::UnchangedColumns { .. } => None,
            });
            for why in group.rows.malformed.iter_mut().map(|row| &mut row.reason).chain(refusals) {
                why.insert_str(0, "the tombstone's key cannot be read: ");
            }
        }
        groups
    }

    /// Decodes the keys that are needed, and merges all the groups into one slice.
    fn finish(&self, DecodedValues { messages, mut groups, tombstones, .. }: DecodedValues) -> Result<Slice> {
        if !tombstones.is_empty() {
            groups.extend(self.read_tombstones(&messages, &tombstones));
        }
        let filler = KeyFiller {
            payload_columns: &self.mapping.payload_columns,
            reader: &*self.reader,
            messages: &messages.batch,
        };
        let mut groups = groups.into_iter().map(|group| filler.fill(group)).collect::<Result<Vec<MessageRows>>>()?;

        let mut inheritances: Vec<Inheritance> =
            groups.iter_mut().flat_map(|group| mem::take(&mut group.inheritances)).collect();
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

        let DecodedRows { columns, locators, malformed } = self.merge(groups, &messages)?;
        let partition = messages.partition;
        Ok(Slice {
            columns,
            partition,
            locators,
            malformed: MalformedRow::into_pairs(malformed),
            provenance: Arc::new(SliceMessages { messages, inheritances }),
        })
    }

    /// Puts the groups' rows in the order of their messages, and adds the metadata columns. A table also gets a last
    /// column, which says whether each row is a delete.
    fn merge(&self, mut groups: Vec<MessageRows>, messages: &PartitionMessages) -> Result<DecodedRows> {
        let ColumnMapping { payload_columns, values, metadata } = &self.mapping;
        let mut malformed: Vec<_> = groups.iter_mut().flat_map(|group| group.rows.malformed.drain(..)).collect();
        malformed.sort_by_key(|row| row.locator);
        groups.retain(|group| !group.rows.locators.is_empty());
        if self.is_plain_log() && groups.len() == 1 {
            return Ok(DecodedRows { malformed, ..groups.remove(0).rows });
        }

        let mut rows: Vec<(u32, RowRef)> = Vec::new();
        for (from, group) in groups.iter().enumerate() {
            rows.extend(group.rows.locators.iter().enumerate().map(|(row, locator)| (*locator, (from, row))));
        }
        rows.sort_by_key(|(locator, _)| *locator);

        let mut builders: Vec<Builder> =
            metadata.iter().map(|each| Builder::new(each.column.ty(), rows.len())).collect();
        let mut row_refs = Vec::new();
        let mut locators = Vec::new();
        for (locator, row_ref) in rows {
            match self.push_metadata(messages.get(locator), messages.partition, &mut builders) {
                Ok(()) => {
                    row_refs.push(row_ref);
                    locators.push(locator);
                }
                Err(why) => {
                    // Earlier columns may already have a value for the rejected row.
                    for builder in &mut builders {
                        builder.truncate(row_refs.len());
                    }
                    malformed.push(MalformedRow { locator, reason: why });
                }
            }
        }
        malformed.sort_by_key(|row| row.locator);

        let mut indexed: Vec<(usize, ArrayRef)> = Vec::new();
        for (field_index, column) in values.iter().enumerate() {
            indexed.push((column.index, gather_column(&groups, field_index, column.ty(), &row_refs)?));
        }
        for (MetadataColumn { column, .. }, builder) in metadata.iter().zip(builders) {
            indexed.push((column.index, builder.finish()));
        }
        indexed.sort_by_key(|(index, _)| *index);
        let mut columns: Vec<ArrayRef> = indexed.into_iter().map(|(_, array)| array).collect();
        if payload_columns.key_width.is_some() {
            let deleted: Vec<bool> = row_refs.iter().map(|(from, _)| groups[*from].deletes).collect();
            columns.push(Arc::new(BooleanArray::from(deleted)));
        }
        Ok(DecodedRows { columns, locators, malformed })
    }

    /// Appends one message's metadata to `builders`, of which there is one for each metadata column.
    fn push_metadata(&self, message: Message, partition: u32, builders: &mut [Builder]) -> DecodeResult<()> {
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
