//! Translates strftime patterns to the patterns of Java's `DateTimeFormatter`.
//!
//! A pattern is translated only if Java would treat it as weir does. Any other gives `None`, and the caller refuses it.

/// Whether a pattern is used to parse times or to format them. Parsing accepts more forms than formatting produces.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Reading,
    Writing,
}

/// Each strftime specifier without its `%`, and Java's pattern letters for it.
const SPECIFIERS: [(&str, &str); 20] = [
    ("Y", "uuuu"),
    ("m", "MM"),
    ("d", "dd"),
    ("H", "HH"),
    ("I", "hh"),
    ("M", "mm"),
    ("S", "ss"),
    ("j", "DDD"),
    ("p", "a"),
    ("b", "MMM"),
    ("B", "MMMM"),
    ("a", "EEE"),
    ("A", "EEEE"),
    ("z", "xx"),
    (":z", "xxx"),
    (".3f", ".SSS"),
    (".6f", ".SSSSSS"),
    ("3f", "SSS"),
    ("6f", "SSSSSS"),
    ("%", "%"),
];

/// Returns Java's form of `pattern`, or `None` if Java has no equivalent.
pub(super) fn for_java(pattern: &str, direction: Direction) -> Option<String> {
    let expand = |part: &str| part.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%R", "%H:%M");
    let pattern = pattern.split("%%").map(expand).collect::<Vec<_>>().join("%%");
    // An hour from 1 to 12 and AM or PM give a time only together.
    if direction == Direction::Reading && pattern.contains("%I") != pattern.contains("%p") {
        return None;
    }

    let mut java = String::new();
    let mut rest = pattern.as_str();
    loop {
        let Some((literal, field)) = rest.split_once('%') else {
            return Some(java + &quote_literal(rest));
        };
        java += &quote_literal(literal);

        // `%.f` reads a fraction of any length or none, which Java can only do by trying optional sections.
        if let Some(after) = field.strip_prefix(".f").filter(|_| direction == Direction::Reading) {
            java += "[.SSSSSSSSS][.SSSSSS][.SSS][.SS][.S]";
            rest = after;
            continue;
        }

        let (specifier, letters) = SPECIFIERS.iter().find(|(specifier, _)| field.starts_with(specifier))?;
        rest = &field[specifier.len()..];
        // Java would read two adjacent fields with the same letter as one longer field.
        if java.ends_with(&letters[..1]) && *letters != "%" && !letters.starts_with('.') {
            return None;
        }

        // When parsing, a number that touches no other field may lack its leading zero. One letter allows that.
        let touches_field = java.ends_with(char::is_alphabetic) || rest.starts_with('%');
        let may_be_unpadded = direction == Direction::Reading && "mdHIMS".contains(specifier) && !touches_field;
        java += if may_be_unpadded { &letters[..1] } else { letters };
    }
}

/// Writes the literal text between two specifiers, in quotes if Java would otherwise give any of it a meaning.
fn quote_literal(literal: &str) -> String {
    let escaped = literal.replace('\'', "''");
    let needs_quotes = literal.contains(|c: char| c.is_ascii_alphabetic() || "[]{}#".contains(c));
    if needs_quotes { format!("'{escaped}'") } else { escaped }
}

#[cfg(test)]
mod tests {
    use super::Direction::*;
    use super::*;

    #[test]
    fn fields_are_translated_and_other_letters_quoted() {
        assert_eq!(for_java("%FT%R o'clock", Writing).as_deref(), Some("uuuu-MM-dd'T'HH:mm' o''clock'"));
        assert_eq!(for_java("%d/%m/%Y", Reading).as_deref(), Some("d/M/uuuu"));
        assert_eq!(for_java("%Y%m%d", Reading).as_deref(), Some("uuuuMMdd"));
        assert_eq!(for_java("100%%F", Writing).as_deref(), Some("100%'F'"));
    }

    #[test]
    fn what_java_would_read_otherwise_is_refused() {
        assert_eq!(for_java("%F %I:%M", Reading), None);
        assert_eq!(for_java("%y", Reading), None);
        assert_eq!(for_java("%m%b", Writing), None);
        assert_eq!(for_java("%", Writing), None);
    }
}
