//! Rewrites JSON that holds `NaN` or `Infinity`, so that a parser that keeps to the standard accepts it.

use super::syntax::JsonText;

/// Puts `NaN`, `Infinity` and `-Infinity` in quotes, where they still parse as the same floats. Returns None if a
/// string in `text` is not valid.
pub(crate) fn quote_non_finite(text: &[u8]) -> Option<Vec<u8>> {
    let json = JsonText::document(text);
    let mut quoted = Vec::with_capacity(text.len());
    let mut at = 0;
    while at < text.len() {
        if let Some(end) = json.skip_non_finite(at + usize::from(text[at] == b'-')) {
            quoted.push(b'"');
            quoted.extend_from_slice(&text[at..end]);
            quoted.push(b'"');
            at = end;
        } else {
            let end = if text[at] == b'"' { json.scan_string(at).ok()?.close + 1 } else { at + 1 };
            quoted.extend_from_slice(&text[at..end]);
            at = end;
        }
    }
    Some(quoted)
}
