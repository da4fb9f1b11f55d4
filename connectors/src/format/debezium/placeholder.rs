//! Recognises Debezium's unavailable value placeholder. It stands for a large value that an update left unchanged, and
//! that the database did not send (a TOASTed value in PostgreSQL).
//!
//! The placeholder takes the type of its column, so it has many encodings.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

/// The default of Debezium's `unavailable.value.placeholder`.
const TEXT: &str = "__debezium_unavailable_value";
/// What Java's `UUID.nameUUIDFromBytes` makes of that text.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
/// How each encoding starts, after its brackets, quotes and underscores: text, base64, hex, a UUID and bytes. This
/// rules out most values without parsing them.
const PREFIXES: [&str; 5] = ["debezium_un", "X19kZWJl", "5f5f6465", "b68a35a7", "95"];
/// No encoding has more bytes than this, even with a line for each of its numbers.
const MAX_BYTES: usize = 2000;

/// Every JSON value that stands for the placeholder: in a text, binary or hstore column, or in an array.
static ENCODINGS: LazyLock<Vec<Json>> = LazyLock::new(|| {
    let base64 = BASE64_STANDARD.encode(TEXT);
    let hex: String = TEXT.bytes().map(|byte| format!("{byte:02x}")).collect();
    let hstore = json!({ TEXT: TEXT });
    let mut encodings = vec![json!([UUID]), json!(TEXT.as_bytes()), json!(hstore.to_string()), hstore];
    for text in [TEXT, base64.as_str(), hex.as_str()] {
        encodings.extend([json!(text), json!([text])]);
    }
    encodings
});

pub(crate) fn is_placeholder(value: &RawValue) -> bool {
    let json = value.get();
    if !(TEXT.len()..=MAX_BYTES).contains(&json.len()) {
        return false;
    }
    let start = json.trim_start_matches(|letter: char| letter.is_ascii_punctuation() || letter.is_ascii_whitespace());
    PREFIXES.iter().any(|known| start.starts_with(known))
        && serde_json::from_str::<Json>(json).is_ok_and(|parsed| ENCODINGS.contains(&parsed))
}

/// Whether a value in an event's `before` can be the real large value. If the database did not send it, Debezium puts
/// the placeholder there too, or null, or an empty value for a column that cannot be null.
pub(crate) fn is_real_old_value(value: &RawValue) -> bool {
    !matches!(value.get(), "null" | "\"\"" | "[]" | "{}" | "\"{}\"") && !is_placeholder(value)
}
