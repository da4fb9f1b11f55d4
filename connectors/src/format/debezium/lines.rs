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
    KeyFiller, KeyValue, MessageBatch, MessageDecoder, OrderedRows, Reader, Run, Wanted, in_message_order,
};
use crate::format::{Decoded, next_line};

/// How many of a text's first lines are searched for misspelled columns.
const SAMPLED_LINES: usize = 100;

/// The upserts and deletes that some lines hold. A locator is the byte offset of its line.
pub struct DecodedChanges {
    /// The source's columns, followed by a boolean column that says whether the row deletes its key.
    pub rows: Decoded,
    /// The rows that can be completed only from the table's state, in the order of their locators.
    pub inheritances: Vec<Inheritance>,
}

/// Decodes lines of change events.
pub struct ChangeLines {
    reader: DebeziumReader,
}

impl ChangeLines {
    /// `key` names the table's key columns.
    pub fn new(options: DebeziumOptions, key: &[String], source: &Source) -> ChangeLines {
        let mut wanted = Wanted { key_width: Some(key.len()), ..Wanted::default() };
        for (field, used) in source.fields.iter().zip(&source.used) {
            wanted.push(field, *used, key.contains(&field.name));
        }
        ChangeLines { reader: DebeziumReader::new(options, &wanted) }
    }

    /// Reads whole lines. Each that holds an event gives one row or one malformed entry.
    pub fn decode(&self, lines: &[u8]) -> Result<DecodedChanges> {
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
        let reject_locators = rows.malformed.iter_mut().map(|(locator, _)| locator);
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
        let wanted = &self.reader.wanted;
        let all: Vec<u32> = (0..messages.count()).collect();
        // The filler takes missing key columns from the message keys. Lines have none, so it rejects such rows.
        let filler = KeyFiller { wanted, reader: &self.reader, messages };
        let runs = self.reader.read_values(messages, &all).into_iter().map(|run| filler.fill(run));
        let mut runs = runs.collect::<Result<Vec<Run>>>()?;

        let mut inheritances: Vec<Inheritance> = runs.iter_mut().flat_map(|run| run.inheritances.drain(..)).collect();
        inheritances.sort_by_key(Inheritance::locator);
        let OrderedRows { mut rows, deletes } = in_message_order(runs, wanted)?;
        rows.columns.push(Arc::new(BooleanArray::from(deletes)));
        Ok(DecodedChanges { rows, inheritances })
    }

    /// Warns of the used columns that the events in `head` lack, and that look misspelled. Each warning is worded to
    /// follow a file's name.
    pub fn misspelt_fields(&self, head: &[u8]) -> Vec<String> {
        let sample = head.split(|byte| *byte == b'\n').take(SAMPLED_LINES);
        let rows: Vec<Vec<u8>> = sample.filter_map(|line| self.reader.outline(line)).collect();
        let Wanted { fields, used, .. } = &self.reader.wanted;
        MessageDecoder::json(fields, used).misspelt_fields(rows.iter().map(Vec::as_slice))
    }
}
