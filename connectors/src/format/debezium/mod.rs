//! Debezium's change events, as JSON.
//!
//! An event's row is [spelt again](crate::format::connect) as plain JSON and given to the JSON decoder. A column that
//! holds the [placeholder] for an unchanged value is taken from the event's `before`, or else inherited from the
//! table's row.

mod expiry;
mod lines;
mod placeholder;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_exec::Inheritance;
use weir_planner::{OptionSpec, Options};
use weir_values::excerpt;

use crate::descriptor::Checked;
use crate::format::connect::{DecimalStrings, Envelope, LatestSchema, Members, Node, Spelling, member, parse};
use crate::format::message::{KeyReader, MessageBatch, Reader, Rewritten, Run, Wanted};
use crate::format::{MessageDecoder, Outcome};
pub use expiry::unsent_expiries;
pub use lines::{ChangeLines, DecodedChanges};
use placeholder::{is_old_value, is_placeholder};
pub use write::EventWriter;

/// A change, or Kafka Connect's envelope around one.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    op: Option<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
}

impl<'a> Event<'a> {
    /// The change itself, with the schema of its envelope.
    fn read(value: &'a [u8]) -> Outcome<Event<'a>> {
        let outer: Event<'a> = parse(value, "a change event")?;
        match outer.payload {
            Some(payload) => Ok(Event { schema: outer.schema, ..parse(payload.get().as_bytes(), "a change event")? }),
            None => Ok(outer),
        }
    }

    /// A delete may come without `before`. All its key columns are then left to the message's key.
    fn deleted_row(&self) -> &'a [u8] {
        self.before.map_or("{}", RawValue::get).as_bytes()
    }
}

/// A row as plain JSON.
enum Change {
    /// With the places of the fields that it lacks, and that keep their values.
    Upsert {
        row: Vec<u8>,
        unchanged: Vec<usize>,
    },
    Delete(Vec<u8>),
}

/// The options of a source with `format: debezium`.
#[derive(Clone, Copy)]
pub struct DebeziumOptions {
    decimal_strings: Option<DecimalStrings>,
}

impl DebeziumOptions {
    pub const OPTIONS: &[OptionSpec] = &[OptionSpec::encoding("decimal_strings")];

    pub fn parse(options: &Options) -> Checked<DebeziumOptions> {
        if options.get("key").is_none() {
            let message = "`format: debezium` gives a table, which needs a key";
            return Err(options.span.error(message, "add the primary key of the captured table, such as `key: [id]`"));
        }
        let choices = [("base64", DecimalStrings::Base64), ("text", DecimalStrings::Text)];
        let decimal_strings = options.read("decimal_strings", |value| value.one_of("`decimal_strings`", &choices))?;
        Ok(DebeziumOptions { decimal_strings })
    }
}

pub struct DebeziumReader {
    wanted: Wanted,
    spelling: Spelling,
    keys: KeyReader,
}

impl DebeziumReader {
    pub fn new(options: DebeziumOptions, wanted: &Wanted) -> DebeziumReader {
        let spelling = Spelling { decimal_strings: options.decimal_strings, is_debezium: true };
        DebeziumReader { wanted: wanted.clone(), spelling, keys: KeyReader::new(wanted, spelling) }
    }

    fn change<'a>(&self, value: &'a [u8], latest: &mut LatestSchema<'a>) -> Outcome<Change> {
        let event = Event::read(value)?;
        let schema = latest.read(event.schema)?;
        let node = |name: &str| schema.and_then(|schema| schema.member(name));
        match event.op.as_deref() {
            Some("c" | "r" | "u") => self.upsert(&event, node("after")),
            Some("d") => {
                let Wanted { fields, in_key, .. } = &self.wanted;
                let before: Members = parse(event.deleted_row(), "a row")?;
                let key = self.spelling.row(&before, node("before"), fields, in_key);
                key.map(Change::Delete).map_err(|why| format!("the deleted row cannot be read: {why}"))
            }
            Some("t") => Err("the captured table was truncated, and the event does not say which rows went".into()),
            Some(other) => Err(format!("`op` is {}, which is not a change to a row", excerpt(other))),
            None => Err("the message has no `op`; for rows that have been unwrapped, use `format: json`".into()),
        }
    }

    fn upsert(&self, event: &Event, node: Option<&Node>) -> Outcome<Change> {
        let Wanted { fields, used, in_key, .. } = &self.wanted;
        let mut after = members_of("after", event.after)?;
        let mut unchanged = Vec::new();
        if after.values().any(|value| is_placeholder(value)) {
            let before = members_of("before", event.before).unwrap_or_default();
            for (place, field) in fields.iter().enumerate().filter(|(place, _)| used[*place]) {
                let Some((name, _)) = member(&after, field).filter(|(_, value)| is_placeholder(value)) else {
                    continue;
                };
                let name = name.to_string();
                match before.get(&name).filter(|old| is_old_value(old)) {
                    Some(old) => _ = after.insert(name, *old),
                    None if in_key[place] => {
                        return Err(format!("the key column `{}` holds the placeholder for a large value", field.name));
                    }
                    None => {
                        after.remove(&name);
                        unchanged.push(place);
                    }
                }
            }
        }
        Ok(Change::Upsert { row: self.spelling.row(&after, node, fields, used)?, unchanged })
    }

    fn decode(&self, rows: &Rewritten, used: &[bool]) -> Run {
        rows.decode(&MessageDecoder::json(&self.wanted.fields, used))
    }

    /// The `unchanged` fields are not read, so that they may be missing even if they are declared `not null`.
    fn decode_upserts(&self, rows: &Rewritten, unchanged: &[usize]) -> Run {
        let mut used = self.wanted.used.clone();
        unchanged.iter().for_each(|place| used[*place] = false);
        let mut run = self.decode(rows, &used);
        if let Some(first) = unchanged.first() {
            let refusal = format!(
                "column `{}` holds Debezium's placeholder for a large value that did not change, and the table has no \
                 earlier row with this key to take it from; read the topic from its snapshot, or set `REPLICA IDENTITY \
                 FULL` on the captured table",
                self.wanted.fields[*first].name
            );
            let inheritance = |index: &u32| Inheritance::UnchangedColumns {
                locator: *index,
                columns: unchanged.to_vec(),
                refusal: refusal.clone(),
            };
            run.inheritances = run.rows.locators.iter().map(inheritance).collect();
        }
        run
    }
}

fn members_of<'a>(name: &str, row: Option<&'a RawValue>) -> Outcome<Members<'a>> {
    parse(row.ok_or_else(|| format!("the change has no `{name}`"))?.get().as_bytes(), "a row")
}

impl Reader for DebeziumReader {
    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<Run> {
        let mut latest = LatestSchema::default();
        let mut upserts: BTreeMap<Vec<usize>, Rewritten> = BTreeMap::new();
        let mut deletes = Rewritten::default();
        let mut malformed = Vec::new();
        for index in indices {
            match self.change(messages.get(*index).value.unwrap_or_default(), &mut latest) {
                Ok(Change::Upsert { row, unchanged }) => upserts.entry(unchanged).or_default().push(*index, row),
                Ok(Change::Delete(key)) => deletes.push(*index, key),
                Err(why) => malformed.push((*index, why)),
            }
        }
        let mut runs: Vec<Run> = upserts.iter().map(|(unchanged, rows)| self.decode_upserts(rows, unchanged)).collect();
        runs.push(Run { deletes: true, ..self.decode(&deletes, &self.wanted.in_key) });
        runs.push(Run::refused(malformed));
        runs
    }

    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<Run> {
        vec![self.keys.read(messages, indices, only)]
    }

    fn is_tombstone(&self, value: &[u8]) -> bool {
        Envelope::is_empty(value)
    }

    fn outline(&self, value: &[u8]) -> Option<Vec<u8>> {
        let event = Event::read(value).ok()?;
        let row = if event.op.as_deref() == Some("d") { event.deleted_row() } else { event.after?.get().as_bytes() };
        Some(row.to_vec())
    }
}
