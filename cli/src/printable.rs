//! Keeps a terminal from obeying control characters that came from data.

/// Escapes each control character but the line break. The escapes are JSON's, so that a line of JSON keeps its meaning.
///
/// Redact secrets first, since a secret would no longer be recognised once a part of it has been escaped.
pub(crate) fn printable(text: &str) -> String {
    weir_dsl::respell(text, |character| match character {
        '\t' | '\r' => Some(character.escape_default().to_string()),
        '\n' => None,
        _ if character.is_control() => Some(format!("\\u{:04x}", u32::from(character))),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(printable("é\0\t\r\u{1b}\u{7f}\u{9b}\\\n"), "é\\u0000\\t\\r\\u001b\\u007f\\u009b\\\n");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let text: String = ('\0'..='\u{a0}').flat_map(|character| ['\\', character]).collect();
        let shown = printable(&serde_json::to_string(&text).unwrap());
        assert!(!shown.contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }
}
