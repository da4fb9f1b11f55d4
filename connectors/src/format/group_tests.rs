//! Checks that decoding a group of rows at a time gives just what reading each row alone does, with every instruction
//! set that this processor has.

use std::sync::Arc;

use arrow::array::ArrayRef;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use weir_planner::{Column, Field, Type};
use weir_values::TimeFormat;

use super::csv::CsvDecoder;
use super::json::JsonDecoder;
use super::simd::InstructionSet;
use super::{DecodedLines, DecodedRows, Dialect, Format, MalformedRow, SourceSchema, TextFormat};
use crate::fuzz::{damaged, seeded};

/// Each field's name, its values as JSON and as CSV with the usual one first, and its type.
fn fields() -> Vec<(&'static str, &'static [&'static str], &'static [&'static str], Type)> {
    const LONG: &str =
        "\"a string that is longer than one block, and than two or three blocks too, as many a real one is\"";
    const NUMBERS: &[&str] = &[
        "12",
        "0",
        "-7",
        "007",
        "-",
        "1.5",
        "1.",
        "-0.25",
        "1.234",
        "1e2",
        "2E0",
        "123456789",
        "9999999999999",
        "99999999999999999999999999999999999",
        "\"12\"",
        "\"\"",
        "null",
        "NaN",
        "-Infinity",
        "true",
        " 5",
        "+5",
        ".5",
    ];
    const TIMES: &[&str] = &[
        "\"2026-01-02T03:04:05.678\"",
        "\"2026-01-02T03:04:59Z\"",
        "\"2026-01-02 03:04:60\"",
        "\"2026-02-30T00:00:00\"",
        "\"2026-01-02T03:05:00.123456+08:00\"",
        "\" 2026-01-02T03:04:05\"",
        "\"2 Jan 2026 10:30\"",
        "null",
        "5",
    ];
    const JSON_TEXTS: &[&str] =
        &["\"a\"", "\"\"", "\"é\\n\\u0041\\\"\"", LONG, "\"\\x\"", "\"a\tb\"", "null", "-1.50", "[1, {\"s\": \"]\"}]"];
    const CSV_TEXTS: &[&str] =
        &["a", "", " b ", "\"\"", "\"c\"", "\" c \"", "\"d,e\"", "\"f\"\"g\"", "h\"", "\"i\nj\"", LONG, "NA", "!"];
    const RECORDS: &[&str] = &["{\"b\":true}", "{}", "null", "{\"b\":7}", "{\"c\":[[]],\"b\":false}", "{\"b\":}", "[]"];
    vec![
        ("s", JSON_TEXTS, CSV_TEXTS, Type::String),
        ("i", NUMBERS, NUMBERS, Type::Int),
        ("an_amount_whose_name_is_longer_than_a_block", NUMBERS, NUMBERS, Type::Decimal(12, 2)),
        ("sixteen_bytes_ab", NUMBERS, NUMBERS, Type::Float),
        ("sixteen_bytes_ab_", TIMES, TIMES, Type::Timestamp),
        ("r", RECORDS, &[""], Type::Record(vec![Column::new("b", Type::Bool)])),
    ]
}

/// Which fields are used, whether the first forbids a null, and whether they count as inferred.
type SchemaChoice = (Vec<bool>, bool, bool);

fn schemas() -> impl Strategy<Value = SchemaChoice> {
    (vec(prop::bool::weighted(0.7), fields().len()), any::<bool>(), any::<bool>())
}

fn text_format(format: Format, (used, is_strict, inferred): SchemaChoice) -> TextFormat {
    let plain = |(name, _, _, ty)| Field::plain(name, ty, &TimeFormat::default());
    let mut fields: Vec<Field> = fields().into_iter().map(plain).collect();
    fields[0].not_null = is_strict && used[0];
    TextFormat { schema: Arc::new(SourceSchema { fields, used, inferred }), dialect: Dialect::plain(format) }
}

/// Mostly the first of some choices, so that most rows are alike.
fn choices(count: usize) -> impl Strategy<Value = Vec<Option<Index>>> {
    vec(prop::option::weighted(0.12, any::<Index>()), count)
}

fn pick<'a>(options: &[&'a str], choice: Option<Index>) -> &'a str {
    choice.map_or(options[0], |index| *index.get(options))
}

fn json_rows() -> impl Strategy<Value = Vec<u8>> {
    let usual = (choices(fields().len()), choices(fields().len()), choices(2)).prop_map(|(values, keys, spaces)| {
        let gap = pick(&["", " ", "  ", "\t", "                                 "], spaces[0]);
        let members = fields().into_iter().zip(values).zip(keys).map(|(((name, options, ..), value), key)| {
            let key = pick(&[name, "s", "i", "S", "\\u0069", "other", "", "sixteen_bytes_ac"], key);
            format!("{gap}\"{key}\"{gap}:{gap}{}", pick(options, value))
        });
        format!("{{{}}}{}", members.collect::<Vec<_>>().join(","), pick(&["", "\r", " ", "x", "{}"], spaces[1]))
    });
    prop_oneof![
        30 => usual.prop_map(String::into_bytes),
        1 => select(vec!["", " ", "{}", "{ }", " {\"i\":1}", "{\"i\":1,}", "{\"i\":  1}", "{\"i\":"]).prop_map(Vec::from),
        1 => damaged(&[br#"{"s":"a","i":12,"other":[1,{"x":"y"}]}"#]).prop_filter("is text", |it| str::from_utf8(it).is_ok()),
    ]
}

fn csv_rows() -> impl Strategy<Value = Vec<u8>> {
    let usual =
        (vec(prop::option::weighted(0.01, any::<Index>()), fields().len()), choices(1)).prop_map(|(values, end)| {
            let cells: Vec<_> =
                fields().into_iter().zip(values).map(|((_, _, options, _), it)| pick(options, it)).collect();
            format!("{}{}", cells.join(","), pick(&["", "\r", "\r", " ", "\"\"", "\"\"\r", ","], end[0]))
        });
    prop_oneof![200 => usual, 1 => select(vec!["", ",,,,,", "\"\",,,,,", " , ,,,,\r", "a,1"]).prop_map(String::from)]
        .prop_map(String::into_bytes)
}

type Outcome = (Vec<ArrayRef>, Vec<u32>, Vec<MalformedRow>);

fn outcome(rows: DecodedRows) -> Outcome {
    (rows.columns, rows.locators, rows.malformed)
}

fn outcome_of_lines(lines: DecodedLines) -> (Outcome, usize, Vec<(String, Option<usize>)>) {
    let warnings = lines.warnings.into_iter().map(|warning| (warning.text, warning.at)).collect();
    (outcome(lines.rows), lines.consumed, warnings)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, max_shrink_iters: 200, ..seeded() })]

    #[test]
    fn json_is_read_as_each_row_alone_is(schema in schemas(), rows in vec(json_rows(), 0..600)) {
        let format = text_format(Format::Json, schema);
        let text = rows.join(&b'\n');
        let decode = |instructions| {
            let mut decoder = JsonDecoder::new(&format);
            decoder.instructions = instructions;
            let messages = decoder.decode_messages(rows.iter().map(Vec::as_slice));
            (outcome_of_lines(decoder.decode_lines(&text)), outcome(messages))
        };
        let alone = decode(None);
        for (name, set) in InstructionSet::available() {
            prop_assert!(decode(Some(set)) == alone, "{} differs", name);
        }
    }

    #[test]
    fn csv_is_read_as_each_row_alone_is(schema in schemas(), rows in vec(csv_rows(), 0..600), at_eof: bool) {
        let format = text_format(Format::Csv, schema);
        let text = [rows.join(&b'\n'), vec![b'\n']].concat();
        let decode = |instructions| {
            let mut decoder = CsvDecoder::in_field_order(&format);
            decoder.instructions = instructions;
            outcome_of_lines(decoder.decode_lines(&text, at_eof))
        };
        let alone = decode(None);
        for (name, set) in InstructionSet::available() {
            prop_assert!(decode(Some(set)) == alone, "{} differs", name);
        }
    }
}
