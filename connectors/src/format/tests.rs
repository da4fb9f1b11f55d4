//! Checks the CSV and JSON decoders against the `csv` and `serde_json` crates, and on the forms that people save files
//! in.

use std::sync::Arc;

use proptest::prelude::*;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use weir_exec::column::Cells;
use weir_planner::{Column, Field, Type};
use weir_values::TimeFormat;

use super::{
    DecodedLines, Dialect, Format, HeaderContext, InputWarningKind, MalformedRow, RowWriter, SourceSchema, TextFormat,
    TextStart, infer_fields, starts_an_array, whole_lines,
};
use crate::fuzz::seeded;

fn text_format(format: Format, columns: &[(&str, Type)]) -> TextFormat {
    let fields = columns.iter().map(|(name, ty)| Field::plain(*name, ty.clone(), &TimeFormat::default())).collect();
    let schema = Arc::new(SourceSchema { fields, used: vec![true; columns.len()], inferred: false });
    TextFormat { schema, dialect: Dialect::plain(format) }
}

/// Decodes a whole text. Returns its rows as JSON, and the messages for the malformed ones.
fn read(format: Format, columns: &[(&str, Type)], text: &[u8]) -> (Vec<Value>, Vec<String>) {
    let Some(TextStart { decoder, first_row: start }) =
        text_format(format, columns).begin(text, true, &HeaderContext::default()).unwrap()
    else {
        return (Vec::new(), Vec::new());
    };
    let decoded = decoder.decode(&text[start..], true).rows;
    let writer = RowWriter::new(Format::Json, &columns.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    let cells = Cells::all(&decoded.columns);
    let rows = (0..decoded.locators.len()).map(|row| {
        let mut out = Vec::new();
        writer.write(&cells, row, &mut out);
        serde_json::from_slice::<Value>(&out).unwrap()
    });
    (rows.collect(), decoded.malformed.into_iter().map(|row| row.reason).collect())
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(|number| Value::from(f64::from(number) / 8.0)),
        any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::Array),
            prop::collection::vec((any_text(), inner), 0..3)
                .prop_map(|pairs| Value::Object(pairs.into_iter().collect())),
        ]
    })
}

fn any_text() -> impl Strategy<Value = String> {
    let characters = vec!['a', 'b', ' ', ',', '"', '\\', '\n', '\u{1}', '}', 'é', '品', '😀'];
    prop::collection::vec(prop::sample::select(characters), 0..24).prop_map(String::from_iter)
}

/// An object whose members come in any order, may repeat or be missing, and are spaced or not.
fn any_line() -> impl Strategy<Value = String> {
    let member = prop_oneof![
        any_text().prop_map(|text| ("k", Value::from(text))),
        any_text().prop_map(|text| ("\\u006b", Value::from(text))),
        any::<i64>().prop_map(|number| ("x", Value::from(number >> (number & 63)))),
        any_json().prop_map(|value| ("other", value)),
    ];
    (prop::collection::vec(member, 0..5), prop::sample::select(vec!["", "", " "])).prop_map(|(members, gap)| {
        let members: Vec<_> =
            members.iter().map(|(key, value)| format!("{gap}\"{key}\"{gap}:{gap}{value}{gap}")).collect();
        format!("{{{}}}{gap}", members.join(","))
    })
}

const EVERY_TYPE_JSON: &[u8] = concat!(
    r#"{"s":"a\u00e9\ud83d\ude00","i":-12,"d":19.99,"f":1e3,"#,
    r#""t":"2026-01-02T03:04:05.678+08:00","l":[1,"2"],"o":{"b":true}}"#,
)
.as_bytes();
const EVERY_TYPE_CSV: &[u8] = b"a;-12;1.234,50;1e3;2 Jan 2026 10:30";

fn every_type() -> Vec<(&'static str, Type)> {
    vec![
        ("s", Type::String),
        ("i", Type::Int),
        ("d", Type::Decimal(12, 2)),
        ("f", Type::Float),
        ("t", Type::Timestamp),
        ("l", Type::List(Box::new(Type::Int))),
        ("o", Type::Record(vec![Column::new("b", Type::Bool)])),
    ]
}

/// Copies of `line` on lines of their own, in each of which a few bytes are changed, added or taken out.
fn mutants(line: &'static [u8]) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(b"\"\\{}[],;:09-+.e \n".to_vec())];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), byte, 0..3u8), 0..4);
    let mutant = edits.prop_map(move |edits| {
        let mut bytes = line.to_vec();
        for (index, byte, kind) in edits {
            let at = index.index(bytes.len());
            match kind {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => _ = bytes.remove(at),
            }
        }
        bytes
    });
    prop::collection::vec(mutant, 1..12).prop_map(|lines| lines.join(&b'\n'))
}

fn any_bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..300)
}

/// Counts the lines of `text` that have some byte other than the `blanks`.
fn lines_with_more_than(blanks: &[u8], text: &[u8]) -> usize {
    text.split(|byte| *byte == b'\n').filter(|line| line.iter().any(|byte| !blanks.contains(byte))).count()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn json_agrees_with_serde(lines in prop::collection::vec(any_line(), 1..8)) {
        let parsed = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let wanted: Vec<_> = parsed.map(|row| json!({ "k": row["k"], "x": row["x"] })).collect();
        let columns = [("k", Type::String), ("x", Type::Int)];
        let (rows, malformed) = read(Format::Json, &columns, lines.join("\n").as_bytes());
        prop_assert_eq!(malformed.len(), 0);
        prop_assert_eq!(rows, wanted);
    }

    #[test]
    fn damaged_json_is_judged_as_serde_does(
        line in any_line(),
        index in any::<prop::sample::Index>(),
        byte in prop::sample::select(b"\"\\{}[],:0-.e \xFF\x00".to_vec()),
        cut in any::<bool>(),
    ) {
        let mut damaged = line.clone().into_bytes();
        let index = 1 + index.index(damaged.len() - 1);
        damaged[index] = byte;
        damaged.truncate(if cut { index } else { line.len() });
        let text = [line.as_bytes(), damaged.as_slice(), line.as_bytes()].join(&b'\n');
        let (rows, malformed) = read(Format::Json, &[("k", Type::String)], &text);
        prop_assert_eq!(rows.len() + malformed.len(), 3);
        prop_assert_eq!(rows.first(), rows.last());
        prop_assert!(malformed.is_empty() || serde_json::from_slice::<Value>(&damaged).is_err());
        prop_assert!(malformed.len() == 1 || serde_json::from_slice::<IgnoredAny>(&damaged).is_ok());
    }

    #[test]
    fn csv_reads_what_the_csv_crate_writes(
        rows in prop::collection::vec((any_text(), any::<i64>(), any_text()), 0..8),
        always_quoted in any::<bool>(),
        crlf in any::<bool>(),
    ) {
        let mut writer = ::csv::WriterBuilder::new()
            .quote_style(if always_quoted { ::csv::QuoteStyle::Always } else { ::csv::QuoteStyle::Necessary })
            .terminator(if crlf { ::csv::Terminator::CRLF } else { ::csv::Terminator::Any(b'\n') })
            .from_writer(Vec::new());
        writer.write_record(["a", "x", "b"]).unwrap();
        let mut wanted = Vec::new();
        for (a, x, b) in rows {
            let a = a.trim();
            let b = b.trim();
            writer.write_record([a, x.to_string().as_str(), b]).unwrap();
            wanted.push(json!({ "b": (!b.is_empty()).then_some(b), "a": (!a.is_empty()).then_some(a), "x": x }));
        }
        let columns = [("b", Type::String), ("a", Type::String), ("x", Type::Int)];
        prop_assert_eq!(read(Format::Csv, &columns, &writer.into_inner().unwrap()), (wanted, Vec::new()));
    }

    #[test]
    fn each_json_line_is_read_or_rejected(text in prop_oneof![mutants(EVERY_TYPE_JSON), any_bytes()]) {
        let (rows, malformed) = read(Format::Json, &every_type(), &[b"{}\n".as_slice(), text.as_slice()].concat());
        prop_assert_eq!(rows.len() + malformed.len(), 1 + lines_with_more_than(b" \t\r", &text));
        let lines = text.split(|byte| *byte == b'\n');
        prop_assert!(rows.len() <= 1 + lines.filter(|line| serde_json::from_slice::<IgnoredAny>(line).is_ok()).count());
    }

    #[test]
    fn each_unquoted_csv_line_is_read_or_rejected(text in prop_oneof![mutants(EVERY_TYPE_CSV), any_bytes()]) {
        let text: Vec<u8> = text.into_iter().filter(|byte| *byte != b'"').collect();
        let with_header = [b"s;i;d;f;t\n".as_slice(), text.as_slice()].concat();
        let (rows, malformed) = read(Format::Csv, &every_type()[..5], &with_header);
        prop_assert_eq!(rows.len() + malformed.len(), lines_with_more_than(b"; \t\r\x0C", &text));
    }

    #[test]
    fn csv_with_no_malformed_row_or_stray_quote_is_read_as_the_csv_crate_does(
        rows in prop::collection::vec("(a{0,2}|\"[a,\n]{0,3}\"|[a,\"\n]{1,3}),(b|\"b\"\"\")", 0..4),
    ) {
        let text = format!("k,x\n{}", rows.join("\n"));
        let columns = [("k", Type::String), ("x", Type::String)];
        let format = text_format(Format::Csv, &columns);
        let begun = format.begin(text.as_bytes(), true, &HeaderContext::default());
        let TextStart { decoder, first_row: start } = begun.unwrap().unwrap();
        let warnings = decoder.decode(&text.as_bytes()[start..], true).warnings;
        let has_stray_quote = warnings.iter().any(|warning| warning.kind == InputWarningKind::StrayQuote);
        let (found, malformed) = read(Format::Csv, &columns, text.as_bytes());
        let mut wanted = Vec::new();
        for record in ::csv::ReaderBuilder::new().flexible(true).from_reader(text.as_bytes()).records() {
            let record = record.unwrap();
            let cell = |index: usize| record.get(index).filter(|cell| !cell.is_empty());
            if record.iter().any(|cell| !cell.is_empty()) {
                wanted.push(json!({ "k": cell(0), "x": cell(1) }));
            }
        }
        prop_assert!(has_stray_quote || !malformed.is_empty() || found == wanted, "{:?} is not {:?}", found, wanted);
    }

    #[test]
    fn a_csv_row_is_read_the_same_whatever_came_before(
        text in prop::collection::vec(prop::sample::select(b"aa11,,\"\n\n\r \xC3\xA9".to_vec()), 0..400),
    ) {
        let format = text_format(Format::Csv, &[("k", Type::String), ("x", Type::Int)]);
        let TextStart { decoder, .. } = format.begin(b"k,x\n", true, &HeaderContext::default()).unwrap().unwrap();
        let DecodedLines { rows: all, consumed, .. } = decoder.decode(&text, true);
        prop_assert_eq!(consumed, text.len());
        let alone = |start: u32| decoder.decode(&text[start as usize..], true).rows;
        for start in all.locators {
            prop_assert_eq!(alone(start).locators.first().copied(), Some(0));
        }
        for MalformedRow { locator: start, reason } in all.malformed {
            prop_assert_eq!(alone(start).malformed.first().cloned(), Some(MalformedRow { locator: 0, reason }));
        }
    }

    #[test]
    fn csv_is_read_the_same_wherever_it_is_cut(
        text in prop::collection::vec(prop::sample::select(b"a111\t\t\t\"\"\n\n\\".to_vec()), 0..120),
        cut in any::<prop::sample::Index>(),
        escapes in any::<bool>(),
    ) {
        let mut format = text_format(Format::Tsv, &[("k", Type::String), ("x", Type::String)]);
        format.dialect.escape = escapes.then_some(b'\\');
        let TextStart { decoder, .. } = format.begin(b"k\tx\n", true, &HeaderContext::default()).unwrap().unwrap();
        let rows_of = |lines: &DecodedLines, start: usize| -> Vec<(usize, Vec<String>)> {
            let cells = Cells::all(&lines.rows.columns);
            let shown = |row: usize| cells.iter().map(|column| column.shown(row)).collect();
            lines.rows.locators.iter().enumerate().map(|(row, at)| (start + *at as usize, shown(row))).collect()
        };
        let first = decoder.decode(whole_lines(&text[..cut.index(text.len() + 1)], false), false);
        let second = decoder.decode(&text[first.consumed..], true);
        let whole = decoder.decode(&text, true);
        prop_assert_eq!([rows_of(&first, 0), rows_of(&second, first.consumed)].concat(), rows_of(&whole, 0));
        prop_assert_eq!(first.rows.malformed.len() + second.rows.malformed.len(), whole.rows.malformed.len());
    }

    #[test]
    fn inference_gives_columns_or_a_refusal(
        text in prop_oneof![mutants(EVERY_TYPE_JSON), mutants(EVERY_TYPE_CSV), any_bytes()],
        format in prop::sample::select(vec![Format::Csv, Format::Json]),
    ) {
        let inferred = infer_fields(&text, true, &Dialect::plain(format), &TimeFormat::default());
        prop_assert!(!inferred.is_ok_and(|fields| fields.is_empty()));
    }
}

#[test]
fn the_start_of_an_array_may_come_in_parts() {
    for undecided in [b"".as_slice(), b"\xEF\xBB".as_slice(), b"\xEF\xBB\xBF [\n".as_slice()] {
        assert_eq!(starts_an_array(undecided), None);
    }
    assert_eq!(starts_an_array(b"[\n {"), Some(true));
    assert_eq!(starts_an_array(b"{"), Some(false));
}

#[test]
fn saved_forms_of_csv_read_alike() {
    for text in [
        "shop,amount\nCafé,1234.50\n",
        "\u{feff}shop,amount\r\nCafé,1234.5\r\n",
        "Report\n\n Amount ;SHOP\n;\n1.234,50; \"Café\" ",
        "shop\tnote\tamount\nCafé\t\"two\nlines\"\t 1234.50 \n",
    ] {
        let found = read(Format::Csv, &[("shop", Type::String), ("amount", Type::Decimal(12, 2))], text.as_bytes());
        assert_eq!(found, (vec![json!({ "shop": "Café", "amount": 1234.5 })], Vec::new()), "{text}");
    }
}

#[test]
fn a_stray_quote_is_text_or_rejects_only_its_line() {
    let (rows, malformed) =
        read(Format::Csv, &[("k", Type::String), ("x", Type::Int)], b"k,x\n\"a,1\nb,2\n\"c\",3\n\"d\ne,5");
    let row = |k: &str, x: i64| json!({ "k": k, "x": x });
    assert_eq!(rows, [row("\"a", 1), row("b", 2), row("c", 3), row("e", 5)]);
    assert_eq!(malformed.len(), 1);
}

#[test]
fn a_nested_type_error_names_its_column_and_leaves_no_values() {
    let record = Type::Record(vec![Column::new("xs", Type::List(Box::new(Type::Int)))]);
    let (rows, malformed) = read(Format::Json, &[("r", record)], b"{\"r\":{\"xs\":[1,1.9]}}\n{\"r\":{\"xs\":[\"2\"]}}");
    assert_eq!(rows, [json!({ "r": { "xs": [2] } })]);
    assert!(malformed[0].starts_with("column `r.xs`"), "{malformed:?}");
}

#[test]
fn deep_nesting_is_refused() {
    let text = format!("{{\"other\":{}", "[".repeat(100_000));
    assert!(read(Format::Json, &[("x", Type::Int)], text.as_bytes()).1[0].contains("nested"));
}

#[test]
fn inference_never_damages_data() {
    let text = b"Title\ncode,price,n,day,at\n007,19.99,1,2026-01-02,2026-01-02 10:00\n12,5,NA,,2026-01-03\n";
    let fields = infer_fields(text, true, &Dialect::plain(Format::Csv), &TimeFormat::default()).unwrap();
    let columns: Vec<_> = fields.iter().map(|field| field.column().to_string()).collect();
    assert_eq!(columns, ["code: string", "price: decimal(18, 2)", "n: int", "day: date", "at: timestamp"]);
}
