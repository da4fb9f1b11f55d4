//! Checks that a schema or a datum that is damaged, or that claims more than it holds, gives a reject and no crash.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::datum_layout::DatumLayout;
use super::messages::AvroReader;
use super::registry::SchemaText;
use crate::format::message::testing::{TestMessage, check_batch, reject_reasons, table};
use crate::fuzz::{damaged, seeded};

/// The magic byte and the schema id 1.
const FRAME: &[u8] = b"\0\0\0\0\x01";
const SALE: &str = r#"{"type":"record","name":"shop.Sale","fields":[
    {"name":"id","type":"long"},
    {"name":"lines","type":{"type":"array","items":
        ["null",{"type":"record","name":"Line","fields":[{"name":"n","type":"int"}]}]}},
    {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
    {"name":"day","type":{"type":"int","logicalType":"date"}},
    {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"note","type":{"type":"map","values":["string","Line",
        {"type":"array","items":{"type":"record","name":"Empty","fields":[]}},
        {"type":"enum","name":"Kind","symbols":["A","B"]},{"type":"fixed","name":"Two","size":2}]}}]}"#;
/// Valid messages of that schema. The second has an array block that states its size, and a `note` with a value of each
/// branch of the union.
const SALES: &[&[u8]] = &[
    b"\0\0\0\0\x01\x0E\0\x02\x07\x02\x02\0",
    b"\0\0\0\0\x01\x0E\x03\x06\0\x02\x04\0\x04\x04\xD2\x02\x02\
      \x0A\x02a\0\x02x\x02b\x02\x02\x02c\x04\x06\0\x02d\x06\x02\x02e\x08yz\0",
];
/// The encoding of `i32::MAX`.
const LARGEST_INT: &[u8] = b"\xFE\xFF\xFF\xFF\x0F";

fn reader(schema: &str) -> AvroReader {
    let mut reader = AvroReader::offline(&table(1));
    reader.add_schema(1, Ok(SchemaText::without_references(schema)));
    reader
}

fn values(values: &[&[u8]]) -> Vec<TestMessage> {
    values.iter().map(|value| TestMessage::with_value(value.to_vec())).collect()
}

fn record(name: &str, types: &[Json]) -> Json {
    let field = |(index, ty): (usize, &Json)| json!({ "name": format!("f{index}"), "type": ty });
    json!({ "type": "record", "name": name, "fields": types.iter().enumerate().map(field).collect::<Vec<_>>() })
}

/// A schema that defines `length` records, each of which has `times` fields of the record before it.
fn chain(length: usize, times: usize) -> Json {
    let nth_record = |index: usize| {
        let inner = if index == 0 { json!("int") } else { json!(format!("r{}", index - 1)) };
        record(&format!("r{index}"), &vec![inner; times])
    };
    record("Chain", &(0..length).map(nth_record).collect::<Vec<_>>())
}

/// Why `datum` is malformed under `schema`, or None if it gives a row.
fn reject_reason(schema: &Json, datum: &[u8]) -> Option<String> {
    let messages = [TestMessage::with_value([FRAME, datum].concat())];
    reject_reasons(&reader(&schema.to_string()), &messages).remove(0)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_message_is_a_row_or_is_malformed(
        parts in vec((option::of(damaged(SALES)), option::weighted(0.8, damaged(SALES))), 1..8),
    ) {
        let messages: Vec<TestMessage> = parts.into_iter().map(|(key, value)| TestMessage { key, value }).collect();
        check_batch(&reader(SALE), &messages);
    }

    #[test]
    fn any_schema_is_used_or_refused(schema in damaged(&[SALE.as_bytes()])) {
        check_batch(&reader(&String::from_utf8_lossy(&schema)), &values(SALES));
    }

    #[test]
    fn any_branch_of_a_union_is_a_row_or_is_malformed(data in vec(damaged(&[b"\0", b"\x02\x0E", b"\x04\x02a"]), 1..8)) {
        let union = json!(["null", record("Sale", &[json!("long")]), "string"]);
        let framed = |datum: &Vec<u8>| TestMessage::with_value([FRAME, datum.as_slice()].concat());
        let messages: Vec<TestMessage> = data.iter().map(framed).collect();
        check_batch(&reader(&union.to_string()), &messages);
    }
}

#[test]
fn the_undamaged_messages_are_valid() {
    assert_eq!(reject_reasons(&reader(SALE), &values(SALES)), [None, None]);
}

#[test]
fn a_datum_cannot_ask_for_more_than_it_holds() {
    let array = |items: Json| json!({ "type": "array", "items": items });
    let fixed = |size: u32| json!(["null", { "type": "fixed", "name": "Wide", "size": size }]);
    let endless = [LARGEST_INT, b"\0".as_slice()].concat();
    let thousand_nulls = [b"\xD0\x0F".as_slice(), [0_u8; 1001].as_slice()].concat();
    let cases: [(Json, &[u8], &str); 6] = [
        (array(json!("null")), &endless, "more than the message holds"),
        (array(record("Empty", &[])), &endless, "more than the message holds"),
        (array(json!("long")), &endless, "do not fit"),
        (json!("string"), &endless, "do not fit"),
        (fixed(2_000_000_000), b"\0", "more than 256MiB"),
        (array(fixed(1_000_000)), &thousand_nulls, "more than 256MiB"),
    ];
    for (ty, datum, words) in cases {
        let why = reject_reason(&record("Sale", &[ty]), datum).unwrap();
        assert!(why.contains(words), "{why}");
    }
    assert_eq!(reject_reason(&record("Sale", &[array(record("Empty", &[]))]), b"\xD0\x0F\0"), None);
}

#[test]
fn the_type_null_may_stand_at_any_depth() {
    let items = json!({ "type": "array", "items": "null" });
    let values = json!({ "type": "map", "values": "null" });
    let schema = record("Sale", &[record("Inner", &[json!("null")]), items, values]);
    assert_eq!(reject_reason(&schema, b"\x04\0\x02\x02a\0"), None);
}

#[test]
fn datums_that_are_too_large_together_pass_in_halves() {
    let layout = DatumLayout::of(&json!(["null", { "type": "fixed", "name": "Wide", "size": 1 << 20 }])).unwrap();
    let nulls = |count: usize| std::iter::repeat_n(b"\0".as_slice(), count);
    assert!(layout.check_decoded_size(nulls(300)).is_err());
    assert_eq!(layout.check_decoded_size(nulls(150)), Ok(()));
}

#[test]
fn a_schema_cannot_grow_without_limit_by_naming_its_types() {
    for (schema, words) in [(chain(40, 2), "more than 20000 types"), (chain(150, 1), "more than 100 levels")] {
        let why = reject_reason(&schema, b"\0").unwrap();
        assert!(why.contains(words), "{why}");
    }
    assert_eq!(reject_reason(&chain(3, 2), &[0; 14]), None);
}
