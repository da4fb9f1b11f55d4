//! Test helpers for any message format. They check that each message gives exactly one row or one reject.

use weir_planner::{Column, Field, Type};
use weir_values::TimeFormat;

use super::{KeyValue, MessageBatch, MessageReader, MessageRows, PayloadColumns};

/// A message that owns its bytes.
#[derive(Debug)]
pub(crate) struct TestMessage {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

impl TestMessage {
    pub(crate) fn with_value(value: Vec<u8>) -> TestMessage {
        TestMessage { key: None, value: Some(value) }
    }

    pub(crate) fn tombstone(key: Vec<u8>) -> TestMessage {
        TestMessage { key: Some(key), value: None }
    }
}

/// A table whose key is its first `key_width` columns.
pub(crate) fn table(key_width: usize) -> PayloadColumns {
    let columns = [
        ("id", Type::Int),
        ("lines", Type::List(Box::new(Type::Record(vec![Column::new("n", Type::Int)])))),
        ("price", Type::Decimal(12, 2)),
        ("day", Type::Date),
        ("at", Type::Timestamp),
        ("note", Type::String),
    ];
    let mut payload_columns = PayloadColumns { key_width: Some(key_width), ..PayloadColumns::default() };
    for (index, (name, ty)) in columns.into_iter().enumerate() {
        payload_columns.push(&Field::plain(name, ty, &TimeFormat::default()), true, index < key_width);
    }
    payload_columns
}

fn batch_of(inputs: &[TestMessage]) -> MessageBatch {
    let mut messages = MessageBatch::default();
    for TestMessage { key, value } in inputs {
        messages.push(KeyValue { key: key.as_deref(), value: value.as_deref() });
    }
    messages
}

/// Reads the messages, and returns for each why it is malformed, or None if it gave a row. If a message has no value,
/// its key is read.
pub(crate) fn reject_reasons(reader: &dyn MessageReader, inputs: &[TestMessage]) -> Vec<Option<String>> {
    let messages = batch_of(inputs);
    let (valued, tombstones): (Vec<u32>, Vec<u32>) =
        (0..messages.count()).partition(|index| messages.get(*index).value.is_some());
    let mut groups = reader.read_values(&messages, &valued);
    groups.extend(reader.read_keys(&messages, &tombstones, None));
    let mut outcomes: Vec<(u32, Option<String>)> = Vec::new();
    for MessageRows { rows, .. } in groups {
        for column in &rows.columns {
            assert_eq!(column.len(), rows.locators.len());
            column.to_data().validate_full().unwrap();
        }
        outcomes.extend(rows.locators.iter().map(|index| (*index, None)));
        outcomes.extend(rows.malformed.iter().map(|row| (row.locator, Some(row.reason.clone()))));
    }
    outcomes.sort();
    assert!(outcomes.iter().map(|(index, _)| *index as usize).eq(0..inputs.len()), "{outcomes:?}");
    outcomes.into_iter().map(|(_, why)| why).collect()
}

/// Checks that each message has the same outcome in a batch as it has alone.
pub(crate) fn check_batch(reader: &dyn MessageReader, inputs: &[TestMessage]) {
    let alone: Vec<Option<String>> = inputs.chunks(1).flat_map(|one| reject_reasons(reader, one)).collect();
    assert_eq!(reject_reasons(reader, inputs), alone);
}
