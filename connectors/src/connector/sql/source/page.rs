//! Some rows of a table, each as a JSON object of the server's spellings. So values are read, and found malformed,
//! by the same rules as in any other source.

use std::io::Write;
use std::sync::Arc;

use serde::de::IgnoredAny;
use weir_exec::column::write_json_string;
use weir_exec::{Provenance, Slice};

use super::query::{Member, Query};
use super::times;
use crate::connector::sql::connection::Cell;
use crate::format::{Decoded, MessageDecoder};

#[derive(Default)]
pub struct Page {
    text: Vec<u8>,
    /// For each row: where its object starts, where the words that name it start, and where they end.
    bounds: Vec<[usize; 3]>,
}

impl Page {
    pub fn rows(&self) -> usize {
        self.bounds.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(self.bounds.as_slice())
    }

    /// `number` names the row if the table has no primary key.
    pub fn push(&mut self, query: &Query, row: &[Cell], number: u64) {
        let (start, out) = (self.text.len(), &mut self.text);
        out.push(b'{');
        for (place, member) in query.members.iter().enumerate() {
            out.extend((place > 0).then_some(b','));
            out.extend_from_slice(&member.label);
            write_value(member, row.get(member.place).copied().flatten(), out);
        }
        out.push(b'}');
        let (name, key) = (out.len(), query.key(row));
        for part in key {
            out.push(b'/');
            out.extend_from_slice(part.unwrap_or_default());
        }
        if key.is_empty() {
            _ = write!(out, ":{number}");
        }
        self.bounds.push([start, name, out.len()]);
    }

    pub fn decode(self, decoder: &MessageDecoder, table: &Arc<str>) -> Option<Slice> {
        if self.bounds.is_empty() {
            return None;
        }
        let Decoded { columns, locators, malformed } =
            decoder.decode(self.bounds.iter().map(|[start, end, _]| &self.text[*start..*end]));
        let provenance = Arc::new(Origin { table: Arc::clone(table), page: self });
        Some(Slice { columns, partition: 0, locators, malformed, provenance })
    }
}

fn write_value(member: &Member, cell: Cell, out: &mut Vec<u8>) {
    let Some(bytes) = cell else { return out.extend_from_slice(b"null") };
    // The decoder will say that this is not UTF-8.
    let Ok(text) = std::str::from_utf8(bytes) else { return out.extend_from_slice(b"\"\xFF\"") };
    let respelt = member.postgres_times.as_ref().and_then(|ty| times::respelt(text, ty));
    let text = respelt.as_deref().unwrap_or(text);
    if member.is_nested && serde_json::from_str::<IgnoredAny>(text).is_ok() {
        // A line break can only stand between the parts of valid JSON.
        out.extend(text.bytes().map(|byte| if byte == b'\n' { b' ' } else { byte }));
    } else if member.is_instant && respelt.is_none() && is_ordinary_time(text) {
        // The connection is in UTC, whatever the flow's zone for times that name none.
        write_json_string(text.strip_suffix("+00").unwrap_or(text), out);
        out.insert(out.len() - 1, b'Z');
    } else {
        write_json_string(text, out);
    }
}

/// False for PostgreSQL's `infinity` and times BC, and for MySQL's zero date, to which no zone can be added.
fn is_ordinary_time(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit()) && !text.starts_with("0000-00")
}

struct Origin {
    table: Arc<str>,
    page: Page,
}

impl Provenance for Origin {
    fn describe(&self, locator: u32) -> (String, String) {
        let [start, name, end] = self.page.bounds[locator as usize];
        let text = |from: usize, to: usize| String::from_utf8_lossy(&self.page.text[from..to]).into_owned();
        (format!("{}{}", self.table, text(name, end)), text(start, name))
    }
}
