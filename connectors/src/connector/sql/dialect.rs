//! How each server spells names, values and the statements that are not standard.

use std::io::Write;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// And MariaDB.
    MySql,
    Postgres,
}

impl Dialect {
    pub fn kind(self) -> &'static str {
        match self {
            Dialect::MySql => "mysql",
            Dialect::Postgres => "postgres",
        }
    }

    pub fn name(self, name: &str) -> String {
        match self {
            Dialect::MySql => format!("`{}`", name.replace('`', "``")),
            Dialect::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    pub fn names(self, names: &[String]) -> String {
        names.iter().map(|name| self.name(name)).collect::<Vec<_>>().join(", ")
    }

    /// What a backslash means between plain quotes depends on a setting, which a proxy may lose. These spellings
    /// mean the same under every setting.
    pub fn write_literal(self, text: &[u8], out: &mut Vec<u8>) {
        if !text.iter().any(|byte| matches!(byte, b'\'' | b'\\' | 0)) {
            out.push(b'\'');
            out.extend_from_slice(text);
        } else if self == Dialect::MySql && text.iter().any(|byte| matches!(byte, b'\\' | 0)) {
            out.extend_from_slice(b"_utf8mb4 X'");
            text.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
        } else {
            out.extend((self == Dialect::Postgres && text.contains(&b'\\')).then_some(b'E'));
            out.push(b'\'');
            for byte in text {
                out.extend(matches!(byte, b'\'' | b'\\').then_some(*byte));
                out.push(*byte);
            }
        }
        out.push(b'\'');
    }

    pub fn literal(self, text: &str) -> String {
        let mut out = Vec::new();
        self.write_literal(text.as_bytes(), &mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    /// Makes an insert replace the `others` of a row whose `key` is there already. `key` is not empty.
    pub fn on_conflict(self, key: &[String], others: &[String]) -> String {
        let assign = |names: &[String]| {
            let assignments = names.iter().map(|name| self.name(name)).map(|name| match self {
                // MySQL's newer spelling is unknown to MariaDB.
                Dialect::MySql => format!("{name} = VALUES({name})"),
                Dialect::Postgres => format!("{name} = excluded.{name}"),
            });
            assignments.collect::<Vec<_>>().join(", ")
        };
        match (self, others.is_empty()) {
            (Dialect::MySql, true) => format!(" ON DUPLICATE KEY UPDATE {}", assign(key)),
            (Dialect::MySql, false) => format!(" ON DUPLICATE KEY UPDATE {}", assign(others)),
            (Dialect::Postgres, true) => format!(" ON CONFLICT ({}) DO NOTHING", self.names(key)),
            (Dialect::Postgres, false) => {
                format!(" ON CONFLICT ({}) DO UPDATE SET {}", self.names(key), assign(others))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_literal() {
        let both = |text| [Dialect::MySql.literal(text), Dialect::Postgres.literal(text)];
        assert_eq!(both("it's"), ["'it''s'", "'it''s'"]);
        assert_eq!(both(r"\'"), ["_utf8mb4 X'5c27'", r"E'\\'''"]);
    }

    #[test]
    fn no_name_can_end_its_quotes() {
        assert_eq!(Dialect::MySql.name("a`b"), "`a``b`");
        assert_eq!(Dialect::Postgres.name("a\"b"), "\"a\"\"b\"");
    }
}
