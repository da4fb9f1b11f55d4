//! Quoting and upsert syntax, which differ between MySQL and PostgreSQL.
//!
//! Statements are built as text, so names and values must be quoted here. No name or value can end its own quotes.

use std::io::Write;

/// The kind of server that a statement is written for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SqlDialect {
    /// MySQL or MariaDB.
    MySql,
    Postgres,
}

impl SqlDialect {
    /// The connector's name in a flow.
    pub(crate) fn connector_name(self) -> &'static str {
        match self {
            SqlDialect::MySql => "mysql",
            SqlDialect::Postgres => "postgres",
        }
    }

    /// Quotes the name of a table, a column or a collation.
    pub(crate) fn quote_name(self, name: &str) -> String {
        match self {
            SqlDialect::MySql => format!("`{}`", name.replace('`', "``")),
            SqlDialect::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// Quotes each of the names, and joins them with commas.
    pub(crate) fn quote_names(self, names: &[String]) -> String {
        names.iter().map(|name| self.quote_name(name)).collect::<Vec<_>>().join(", ")
    }

    /// Appends `text` as a string literal.
    ///
    /// What a backslash means between plain quotes depends on a session setting, which a proxy may lose. So text with a
    /// backslash is written in a form that means the same under every setting: in hexadecimal for MySQL, and as an
    /// escape string (`E'…'`) for PostgreSQL.
    pub(crate) fn write_literal(self, text: &[u8], out: &mut Vec<u8>) {
        if !text.iter().any(|byte| matches!(byte, b'\'' | b'\\' | 0)) {
            out.push(b'\'');
            out.extend_from_slice(text);
        } else if self == SqlDialect::MySql && text.iter().any(|byte| matches!(byte, b'\\' | 0)) {
            out.extend_from_slice(b"_utf8mb4 X'");
            for byte in text {
                _ = write!(out, "{byte:02x}");
            }
        } else {
            if self == SqlDialect::Postgres && text.contains(&b'\\') {
                out.push(b'E');
            }
            out.push(b'\'');
            for byte in text {
                // A quote or a backslash is escaped by doubling it.
                if matches!(byte, b'\'' | b'\\') {
                    out.push(*byte);
                }
                out.push(*byte);
            }
        }
        out.push(b'\'');
    }

    /// Appends a binary literal for the bytes whose hexadecimal `digits` are given.
    pub(crate) fn write_bytes_literal(self, digits: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(if self == SqlDialect::MySql { b"X'" } else { br"E'\\x" });
        // Leaving out anything else makes sure that the literal cannot end early.
        out.extend(digits.bytes().filter(u8::is_ascii_hexdigit));
        out.push(b'\'');
    }

    pub(crate) fn literal(self, text: &str) -> String {
        let mut out = Vec::new();
        self.write_literal(text.as_bytes(), &mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    /// The clause that turns an `INSERT` into an upsert: if a row with the same `key` exists, its `updated` columns are
    /// replaced. If `updated` is empty, that row stays as it is. `key` must not be empty.
    pub(crate) fn on_conflict(self, key: &[String], updated: &[String]) -> String {
        let assign = |names: &[String]| {
            let assignments = names.iter().map(|name| self.quote_name(name)).map(|name| match self {
                // MySQL's newer syntax, with a row alias, is unknown to MariaDB.
                SqlDialect::MySql => format!("{name} = VALUES({name})"),
                SqlDialect::Postgres => format!("{name} = excluded.{name}"),
            });
            assignments.collect::<Vec<_>>().join(", ")
        };
        match (self, updated.is_empty()) {
            (SqlDialect::MySql, true) => format!(" ON DUPLICATE KEY UPDATE {}", assign(key)),
            (SqlDialect::MySql, false) => format!(" ON DUPLICATE KEY UPDATE {}", assign(updated)),
            (SqlDialect::Postgres, true) => format!(" ON CONFLICT ({}) DO NOTHING", self.quote_names(key)),
            (SqlDialect::Postgres, false) => {
                format!(" ON CONFLICT ({}) DO UPDATE SET {}", self.quote_names(key), assign(updated))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_literal() {
        let both = |text| [SqlDialect::MySql.literal(text), SqlDialect::Postgres.literal(text)];
        assert_eq!(both("it's"), ["'it''s'", "'it''s'"]);
        assert_eq!(both(r"\'"), ["_utf8mb4 X'5c27'", r"E'\\'''"]);
    }

    #[test]
    fn no_name_can_end_its_quotes() {
        assert_eq!(SqlDialect::MySql.quote_name("a`b"), "`a``b`");
        assert_eq!(SqlDialect::Postgres.quote_name("a\"b"), "\"a\"\"b\"");
    }
}
