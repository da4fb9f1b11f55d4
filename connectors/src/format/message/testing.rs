//! Test helpers for any message format. They check that each message gives exactly one row or one reject.

use weir_planner::{Column, Field, Type};
use weir_values::TimeFormat;

use super::{KeyValue, MessageBatch, Reader, Run, Wanted};

/// A message's key and its value.
pub type Pair = (Option<Vec<u8>>, Option<Vec<u8>>);

/// A table whose key is its first `key_width` columns.
pub fn table(key_width: usize) -> Wanted {
    let columns = [
        ("id", Type::Int),
        ("lines", Type::List(Box::new(Type::Record(vec![Column::new("n", Type::Int)])))),
        ("price", Type::Decimal(12, 2)),
        ("day", Type::Date),
        ("at", Type::Timestamp),
        ("note", Type::String),
    ];
    let mut wanted = Wanted { key_width: Some(key_width), ..Wanted::default() };
    for (index, (name, ty)) in columns.into_iter().enumerate() {
        wanted.push(&Field::plain(name, ty, &TimeFormat::default()), true, index < key_width);
    }
    wanted
}

fn messages(pairs: &[Pair]) -> MessageBatch {
    let mut messages = MessageBatch::default();
    for (key, value) in pairs {
        messages.push(KeyValue { key: key.as_deref(), value: value.as_deref() });
    }
    messages
}

/// Reads the messages, and returns for each why it is malformed, or None if it gave a row. If a message has no value,
/// its key is read.
pub fn complaints(reader: &dyn Reader, pairs: &[Pair]) -> Vec<Option<String>> {
    let messages = messages(pairs);
    let (valued, tombstones): (Vec<u32>, Vec<u32>) =
        (0..messages.count()).partition(|index| messages.get(*index).value.is_some());
    let mut runs = reader.read_values(&messages, &valued);
    runs.extend(reader.read_keys(&messages, &tombstones, None));
    let mut outcomes: Vec<(u32, Option<String>)> = Vec::new();
    for Run { rows, .. } in runs {
        for column in &rows.columns {
            assert_eq!(column.len(), rows.locators.len());
            column.to_data().validate_full().unwrap();
        }
        outcomes.extend(rows.locators.iter().map(|index| (*index, None)));
        outcomes.extend(rows.malformed.iter().map(|(index, why)| (*index, Some(why.clone()))));
    }
    outcomes.sort();
    assert!(outcomes.iter().map(|(index, _)| *index as usize).eq(0..pairs.len()), "{outcomes:?}");
    outcomes.into_iter().map(|(_, why)| why).collect()
}

/// Checks that each message has the same outcome in a batch as it has alone.
pub fn check_batch(reader: &dyn Reader, pairs: &[Pair]) {
    let alone: Vec<Option<String>> = pairs.chunks(1).flat_map(|one| complaints(reader, one)).collect();
    assert_eq!(complaints(reader, pairs), alone);
}
