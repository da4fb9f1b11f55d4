//! Reads Debezium's change events from lines of text. Each line is read as a message with that value and no key.
//!
//! A tombstone, which a dump of a topic shows as `null` or `NULL`, names no row without its key. It is skipped, which
//! loses nothing: Debezium sends one only after the delete event for the same row.

use std::sync::Arc;

use arrow::array::BooleanArray;
use serde::de::IgnoredAny;
use weir_exec::{Inheritance, Result};
use weir_planner::Source;

use super::{DebeziumOptions, DebeziumReader, EventCarrier};
use crate::format::connect::JsonMembers;
use crate::format::message::{
    KeyFiller, KeyValue, MessageBatch, MessageDecoder, MessageReader, MessageRows, OrderedRows, PayloadColumns,
    in_message_order,
};
use crate::format::text_start::BYTE_ORDER_MARK;
use crate::format::{DecodedRows, next_line};

/// How many of a text's first lines are searched for misspelled columns.
const SAMPLED_LINES: usize = 100;
/// How [`KeyFiller`] ends its reason for rejecting a row that lacks a key column.
const NO_MESSAGE_KEY: &str = "and the message has no key to take it from";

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
        let reader = DebeziumReader { carrier: EventCarrier::Line, ..DebeziumReader::new(options, &payload_columns) };
        ChangeLineDecoder { reader }
    }

    /// Reads whole lines. Each that holds an event gives one row or one malformed entry.
    pub(crate) fn decode(&self, lines: &[u8]) -> Result<DecodedChanges> {
        let mut messages = MessageBatch::default();
        let mut offsets = Vec::new();
        let mut start = 0;
        while start < lines.len() {
            let end = next_line(lines, start);
            let line = lines[start..end].trim_ascii();
            if !is_blank_or_null(line) && !self.reader.is_tombstone(line) {
                messages.push(KeyValue { key: None, value: Some(line) });
                offsets.push(start as u32);
            }
            start = end;
        }

        let DecodedChanges { mut rows, mut inheritances } = self.decode_messages(&messages)?;
        for row in &mut rows.malformed {
            if let Some(reason) = reason_for_line(messages.get(row.locator).value.unwrap_or_default(), &row.reason) {
                row.reason = reason;
            }
        }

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

/// Whether a line that has no newline yet is whole all the same. No event starts with another whole JSON value.
pub(crate) fn is_whole_line(line: &[u8]) -> bool {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    is_blank_or_null(line) || is_json(line)
}

/// Whether a trimmed line is empty, or is a tombstone as Kafka's console consumer or `kcat -Z` prints it.
fn is_blank_or_null(line: &[u8]) -> bool {
    matches!(line, b"" | b"null" | b"NULL")
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

/// A better reason for rejecting `line` than the `reason` that a message would get, if there is one.
fn reason_for_line(line: &[u8], reason: &str) -> Option<String> {
    if is_kcat_envelope(line) {
        return Some(
            "the line wraps its event in `payload`, as `kcat -J` prints it; dump the values only, without `-J`".into(),
        );
    }
    if has_key_before_value(line) {
        return Some(
            "the line has a key and a tab before its event, as `print.key=true` prints it; dump the values only".into(),
        );
    }
    reason.strip_suffix(NO_MESSAGE_KEY).map(|start| format!("{start}which is part of the key"))
}

/// Whether the line is an object whose `payload` is a string, or is the null of a tombstone beside a `topic`.
fn is_kcat_envelope(line: &[u8]) -> bool {
    let Ok(members) = serde_json::from_slice::<JsonMembers>(line) else { return false };
    let Some(payload) = members.get("payload").map(|payload| payload.get()) else { return false };
    payload.starts_with('"') || (payload == "null" && members.contains_key("topic"))
}

/// Whether the line ends in a key, a tab, and an object or a tombstone. A tab may also be white space within JSON.
fn has_key_before_value(line: &[u8]) -> bool {
    let mut fields = line.rsplit(|byte| *byte == b'\t');
    let (Some(value), Some(key)) = (fields.next(), fields.next()) else { return false };
    let is_value = is_blank_or_null(value) || (value.starts_with(b"{") && is_json(value));
    is_value && (!key.starts_with(b"{") || is_json(key))
}
