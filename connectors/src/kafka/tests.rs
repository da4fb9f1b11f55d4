//! Whatever its bytes are, a message gives one row or one complaint.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use weir_planner::{Column, Field, Type};
use weir_values::TimeFormat;

use super::debezium::DebeziumReader;
use super::messages::{Message, Messages};
use super::reader::{Reader, Run, Wanted};
use super::text::TextReader;
use crate::format::{Dialect, Format, MessageDecoder};
use crate::fuzz::{damaged, seeded};

/// A key and a value.
pub type Pair = (Option<Vec<u8>>, Option<Vec<u8>>);

const KEYS: &[&[u8]] = &[
    b"7",
    br"\N",
    br#""7""#,
    b"Struct{id=7,price=1.5}",
    br#"{"schema":{"type":"int32"},"payload":7}"#,
    br#"{"id":7,"lines":[{"n":1},null],"price":"1.5","day":"2026-01-02"}"#,
    br#"{"schema":{"fields":[{"field":"id"}]},"payload":{"id":7}}"#,
];
const EVENTS: &[&[u8]] = &[
    br#"{"op":"c","after":{"id":7,"lines":[{"n":1}],"price":"BNI=","day":20455,"at":"2026-01-02T12:00:00Z"}}"#,
    br#"{"op":"u","after":{"id":7,"price":{"scale":-2,"value":"BNI="},"note":{"a":[1]}}}"#,
    br#"{"op":"u","before":{"note":""},"after":{"id":7,"at":"-infinity","note":"__debezium_unavailable_value"}}"#,
    br#"{"op":"d","before":{"id":7}}"#,
    br#"{"schema":{"fields":[{"field":"after","fields":[
        {"field":"price","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},
        {"field":"day","name":"io.debezium.time.Date"},{"field":"at","name":"io.debezium.time.Timestamp"}]}]},
        "payload":{"op":"r","after":{"id":7,"price":"+y4=","day":20455,"at":1767355200123}}}"#,
];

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
    let fields = Vec::from(columns.map(|(name, ty)| Field::plain(name, ty, &TimeFormat::default())));
    let in_key = (0..fields.len()).map(|place| place < key_width).collect();
    Wanted { used: vec![true; fields.len()], fields, in_key, key_width: Some(key_width), has_text_keys: false }
}

fn messages(pairs: &[Pair]) -> Messages {
    let mut messages = Messages::new(0, &Arc::from("sales/0"));
    for (key, value) in pairs {
        messages.push(Message { offset: 0, timestamp: None, key: key.as_deref(), value: value.as_deref() });
    }
    messages
}

/// Why each message is malformed; None for one that gave a row. Of a message without a value, the key is read.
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

/// Each message must also fare as it would alone.
pub fn check_batch(reader: &dyn Reader, pairs: &[Pair]) {
    let alone: Vec<Option<String>> = pairs.chunks(1).flat_map(|one| complaints(reader, one)).collect();
    assert_eq!(complaints(reader, pairs), alone);
}

fn json(wanted: &Wanted) -> TextReader {
    let decoder = MessageDecoder::with_dialect(Dialect::plain(Format::Json), &wanted.fields, &wanted.used);
    TextReader::with_decoder(decoder, wanted)
}

fn debezium() -> DebeziumReader {
    DebeziumReader::with_decimal_strings(None, &table(1))
}

fn complaint_of_event(event: &[u8]) -> Option<String> {
    complaints(&debezium(), &[(None, Some(event.to_vec()))]).remove(0)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_key_deletes_a_row_or_is_malformed(keys in vec(damaged(KEYS), 1..12), width in 1..5_usize) {
        let pairs: Vec<Pair> = keys.into_iter().map(|key| (Some(key), None)).collect();
        check_batch(&json(&table(width)), &pairs);

        let mut by_string = table(width);
        by_string.fields[0].ty = Type::String;
        check_batch(&json(&by_string), &pairs);
    }

    #[test]
    fn any_envelope_is_a_row_or_is_malformed(values in vec(damaged(&[KEYS, EVENTS].concat()), 1..12)) {
        let pairs: Vec<Pair> = values.into_iter().map(|value| (None, Some(value))).collect();
        check_batch(&json(&table(1)), &pairs);
    }

    #[test]
    fn any_change_event_is_a_row_or_is_malformed(
        pairs in vec((option::of(damaged(KEYS)), option::weighted(0.8, damaged(EVENTS))), 1..12),
    ) {
        check_batch(&debezium(), &pairs);
    }
}

#[test]
fn the_events_that_get_damaged_are_sound() {
    for event in EVENTS {
        assert_eq!(complaint_of_event(event), None);
    }
}

#[test]
fn an_envelope_past_a_limit_is_malformed() {
    let deep = |open: &str, close: &str| format!("{}null{}", open.repeat(100_000), close.repeat(100_000));
    let wide = format!(r#"{{"fields":[{}{{}}]}}"#, "{},".repeat(3 << 20));
    let cases = [
        (deep(r#"{"items":"#, "}"), "null".to_string(), "recursion limit"),
        (wide, "null".to_string(), "larger than 8MiB"),
        ("null".to_string(), deep("[", "]"), "nested more than"),
    ];
    for (schema, note, words) in cases {
        let event = format!(r#"{{"schema":{schema},"payload":{{"op":"c","after":{{"id":1,"note":{note}}}}}}}"#);
        let why = complaint_of_event(event.as_bytes()).unwrap();
        assert!(why.contains(words), "{why}");
    }
}
