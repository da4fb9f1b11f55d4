//! Reads Debezium's change events from lines of text. Each line is read as a message with that value and no key.
//!
//! A tombstone, which a dump of a topic shows as `null`, names no row without its key. It is skipped, which loses
//! nothing: Debezium sends one only after the delete event for the same row.

use std::sync::Arc;

use arrow::array::BooleanArray;
use weir_exec::{Inheritance, Result};
use weir_planner::Source;

use super::{DebeziumOptions, DebeziumReader};
use crate::format::message::{
    KeyFiller, KeyValue, MessageBatch, MessageDecoder, MessageReader, MessageRows, OrderedRows, PayloadColumns,
    in_message_order,
};
use crate::format::{DecodedRows, next_line};

/// How many of a text's first lines are searched for misspelled columns.
const SAMPLED_LINES: usize = 100;

/// The upserts and deletes that some lines hold. A locator is the byte offset of its line.
pub(crate) struct DecodedChanges {
    /// The source's columns, followed by a boolean column that says whether the row deletes its key.
    pub rows: DecodedRows,
    /// The rows that can be completed only from the table's state, in the order of their locators.
    pub inheritances: Vec<Inheritance>,
}

/// Decodes lines of change events.
pub(crate) struct ChangeLineDecoder {
    reader: DebeziumReader,
}

impl ChangeLineDecoder {
    /// `key` names the table's key columns.
    pub(crate) fn new(options: DebeziumOptions, key: &[String], source: &Source) -> ChangeLineDecoder {
        let mut payload_columns = PayloadColumns { key_width: Some(key.len()), ..PayloadColumns::default() };
        for (field, used) in source.fields.iter().zip(&source.used) {
            payload_columns.push(field, *used, key.contains(&field.name));
        }
        ChangeLineDecoder { reader: DebeziumReader::new(options, &payload_columns) }
    }

    /// Reads whole lines. Each that holds an event gives one row or one malformed entry.
    pub(crate) fn decode(&self, lines: &[u8]) -> Result<DecodedChanges> {
        let mut messages = MessageBatch::default();
        let mut offsets = Vec::new();
        let mut start = 0;
        while start < lines.len() {
            let end = next_line(lines, start);
            let line = lines[start..end].trim_ascii();
            if !matches!(line, b"" | b"null") && !self.reader.is_tombstone(line) {
                messages.push(KeyValue { key: None, value: Some(line) });
                offsets.push(start as u32);
            }
            start = end;
        }

        let DecodedChanges { mut rows, mut inheritances } = self.decode_messages(&messages)?;
        // Turn every locator from the index of a message into the offset of its line.
        let reject_locators = rows.malformed.iter_mut().map(|row| &mut row.locator);
        let inheritance_locators = inheritances.iter_mut().map(|inheritance| match inheritance {
            Inheritance::UnchangedColumns { locator, .. } | Inheritance::AmbiguousKey { locator, .. } => locator,
        });
        for locator in rows.locators.iter_mut().chain(reject_locators).chain(inheritance_locators) {
            *locator = offsets[*locator as usize];
        }
        Ok(DecodedChanges { rows, inheritances })
    }

    /// Decodes the events in order. In the result, a locator is still the index of its message.
    fn decode_messages(&self, messages: &MessageBatch) -> Result<DecodedChanges> {
        let payload_columns = &self.reader.payload_columns;
        let all: Vec<u32> = (0..messages.count()).collect();
        // The filler takes missing key columns from the message keys. Lines have none, so it rejects such rows.
        let filler = KeyFiller { payload_columns, reader: &self.reader, messages };
        let groups = self.reader.read_values(messages, &all).into_iter().map(|group| filler.fill(group));
        let mut groups = groups.collect::<Result<Vec<MessageRows>>>()?;

        let mut inheritances: Vec<Inheritance> =
            groups.iter_mut().flat_map(|group| group.inheritances.drain(..)).collect();
        inheritances.sort_by_key(Inheritance::locator);
        let OrderedRows { mut rows, deletes } = in_message_order(groups, payload_columns)?;
        rows.columns.push(Arc::new(BooleanArray::from(deletes)));
        Ok(DecodedChanges { rows, inheritances })
    }

    /// Warns of the used columns that the events in `head` lack, and that look misspelled. Each warning is worded to
    /// follow a file's name.
    pub(crate) fn misspelled_field_warnings(&self, head: &[u8]) -> Vec<String> {
        let sample = head.split(|byte| *byte == b'\n').take(SAMPLED_LINES);
        let rows: Vec<Vec<u8>> = sample.filter_map(|line| self.reader.row_json(line)).collect();
        let PayloadColumns { fields, used, .. } = &self.reader.payload_columns;
        MessageDecoder::json(fields, used).misspelled_field_warnings(rows.iter().map(Vec::as_slice))
    }
}
