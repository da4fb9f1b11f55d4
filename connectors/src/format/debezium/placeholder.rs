//! Debezium's placeholder for a large value that an update left unchanged, and that the database did not send.
//!
//! It takes the type of its column, so it has many spellings.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

const TEXT: &str = "__debezium_unavailable_value";
/// What Java's `UUID.nameUUIDFromBytes` makes of that text.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
/// How each spelling starts, after its brackets, quotes and underscores: text, base64, hex, a UUID and bytes.
const STARTS: [&str; 5] = ["debezium_un", "X19kZWJl", "5f5f6465", "b68a35a7", "95"];
/// In bytes. No spelling is longer, even with a line for each of its numbers.
const LONGEST: usize = 2000;

static SPELLINGS: LazyLock<Vec<Json>> = LazyLock::new(|| {
    let base64 = BASE64_STANDARD.encode(TEXT);
    let hex: String = TEXT.bytes().map(|byte| format!("{byte:02x}")).collect();
    let hstore = json!({ TEXT: TEXT });
    let mut spellings = vec![json!([UUID]), json!(TEXT.as_bytes()), json!(hstore.to_string()), hstore];
    for text in [TEXT, base64.as_str(), hex.as_str()] {
        spellings.extend([json!(text), json!([text])]);
    }
    spellings
});

pub fn is_placeholder(value: &RawValue) -> bool {
    let json = value.get();
    if !(TEXT.len()..=LONGEST).contains(&json.len()) {
        return false;
    }
    let start = json.trim_start_matches(|letter: char| letter.is_ascii_punctuation() || letter.is_ascii_whitespace());
    STARTS.iter().any(|known| start.starts_with(known))
        && serde_json::from_str::<Json>(json).is_ok_and(|parsed| SPELLINGS.contains(&parsed))
}

/// Whether a value in `before` can be the large one. Where the database did not send it, Debezium puts the placeholder
/// there too, or null, or an empty value for a column that cannot be null.
pub fn is_old_value(value: &RawValue) -> bool {
    !matches!(value.get(), "null" | "\"\"" | "[]" | "{}" | "\"{}\"") && !is_placeholder(value)
}
