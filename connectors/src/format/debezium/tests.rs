//! Whatever its bytes are, a JSON or Debezium message gives exactly one row or one reject.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use weir_planner::Type;

use super::{DebeziumOptions, DebeziumReader};
use crate::format::message::testing::{TestMessage, check_batch, reject_reasons, table};
use crate::format::message::{PayloadColumns, TextReader};
use crate::format::{Dialect, Format};
use crate::fuzz::{damaged, seeded};

/// Valid keys, in each encoding. The property tests damage these and [`EVENTS`].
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

fn json(payload_columns: &PayloadColumns) -> TextReader {
    TextReader::new(Dialect::plain(Format::Json), payload_columns)
}

fn debezium() -> DebeziumReader {
    DebeziumReader::new(DebeziumOptions { decimal_strings: None }, &table(1))
}

/// Why a message with this value is malformed, or None if it gives a row.
fn reject_reason(event: &[u8]) -> Option<String> {
    reject_reasons(&debezium(), &[TestMessage::with_value(event.to_vec())]).remove(0)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_key_deletes_a_row_or_is_malformed(keys in vec(damaged(KEYS), 1..12), width in 1..5_usize) {
        let messages: Vec<TestMessage> = keys.into_iter().map(TestMessage::tombstone).collect();
        check_batch(&json(&table(width)), &messages);

        let mut by_string = table(width);
        by_string.fields[0].ty = Type::String;
        check_batch(&json(&by_string), &messages);
    }

    #[test]
    fn any_envelope_is_a_row_or_is_malformed(values in vec(damaged(&[KEYS, EVENTS].concat()), 1..12)) {
        let messages: Vec<TestMessage> = values.into_iter().map(TestMessage::with_value).collect();
        check_batch(&json(&table(1)), &messages);
    }

    #[test]
    fn any_change_event_is_a_row_or_is_malformed(
        parts in vec((option::of(damaged(KEYS)), option::weighted(0.8, damaged(EVENTS))), 1..12),
    ) {
        let messages: Vec<TestMessage> = parts.into_iter().map(|(key, value)| TestMessage { key, value }).collect();
        check_batch(&debezium(), &messages);
    }
}

#[test]
fn the_undamaged_events_are_valid() {
    for event in EVENTS {
        assert_eq!(reject_reason(event), None);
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
        let why = reject_reason(event.as_bytes()).unwrap();
        assert!(why.contains(words), "{why}");
    }
}
