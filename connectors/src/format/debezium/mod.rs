//! Reads Debezium's change events, in JSON, as upserts and deletes of a table's rows.
//!
//! An event has an operation, `op`, and the row as it was `before` and `after` the change. A create (`c`), a snapshot
//! read (`r`) or an update (`u`) upserts the `after` row. A delete (`d`) needs only the key columns of `before`.
//!
//! The row is [rewritten](crate::format::connect) as plain JSON and given to the JSON decoder. A column that holds the
//! [placeholder] for an unavailable value is taken from the event's `before`, or else inherited from the row that the
//! table already has.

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
use crate::format::connect::{
    ConnectRewriter, ConnectSchema, ConnectSchemaCache, DecimalStrings, Envelope, JsonMembers, member, parse,
};
use crate::format::message::{KeyReader, MessageBatch, MessageReader, MessageRows, PayloadColumns, RewrittenRows};
use crate::format::{DecodeResult, MalformedRow, MessageDecoder};
pub(crate) use expiry::expiry_warnings;
pub(crate) use lines::{ChangeLineDecoder, DecodedChanges, is_whole_line};
use placeholder::{is_placeholder, is_real_old_value};
pub(crate) use write::EventWriter;

/// A change event with its rows left unparsed, or Kafka Connect's envelope around one. An envelope has only `schema`
/// and `payload`, and an event has only the other members.
#[derive(Deserialize)]
struct RawEvent<'a> {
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

impl<'a> RawEvent<'a> {
    /// Parses an event. If it is in an envelope, this returns the payload with the envelope's schema.
    fn read(value: &'a [u8]) -> DecodeResult<RawEvent<'a>> {
        let outer: RawEvent<'a> = parse(value, "a change event")?;
        match outer.payload {
            Some(payload) => {
                Ok(RawEvent { schema: outer.schema, ..parse(payload.get().as_bytes(), "a change event")? })
            }
            None => Ok(outer),
        }
    }

    /// A delete may come without `before`. All its key columns are then left to the message's key.
    fn deleted_row(&self) -> &'a [u8] {
        self.before.map_or("{}", RawValue::get).as_bytes()
    }
}

/// What one event does to the table. The rows have been rewritten as plain JSON.
enum RowChange {
    Upsert {
        row: Vec<u8>,
        /// The indexes of the fields that `row` lacks because they held the placeholder. They keep their old values.
        unchanged: Vec<usize>,
    },
    /// Holds the key columns of the deleted row.
    Delete(Vec<u8>),
}

/// The options of a source with `format: debezium`.
#[derive(Clone, Copy)]
pub(crate) struct DebeziumOptions {
    /// The value of `decimal_strings:`, if it is given.
    decimal_strings: Option<DecimalStrings>,
}

impl DebeziumOptions {
    pub(crate) const OPTIONS: &[OptionSpec] = &[OptionSpec::encoding("decimal_strings")];

    pub(crate) fn parse(options: &Options) -> Checked<DebeziumOptions> {
        if options.get("key").is_none() {
            let message = "`format: debezium` gives a table, which needs a key";
            return Err(options.span.error(message, "add the primary key of the captured table, such as `key: [id]`"));
        }
        let choices = [("base64", DecimalStrings::Base64), ("text", DecimalStrings::Text)];
        let decimal_strings = options.read("decimal_strings", |value| value.one_of("`decimal_strings`", &choices))?;
        Ok(DebeziumOptions { decimal_strings })
    }
}

/// What holds each event. A reject's reason speaks of it in the user's own terms.
#[derive(Clone, Copy)]
enum EventCarrier {
    /// A message of a topic.
    Message,
    /// A line of a file or of standard input.
    Line,
}

impl EventCarrier {
    fn noun(self) -> &'static str {
        match self {
            EventCarrier::Message => "message",
            EventCarrier::Line => "line",
        }
    }

    /// How to read the history from its start.
    fn snapshot_advice(self) -> &'static str {
        match self {
            EventCarrier::Message => "read the topic from its snapshot",
            EventCarrier::Line => "start the input with the table's snapshot",
        }
    }
}

/// Reads messages whose values are change events, for one source.
pub(crate) struct DebeziumReader {
    payload_columns: PayloadColumns,
    rewriter: ConnectRewriter,
    keys: KeyReader,
    carrier: EventCarrier,
}

impl DebeziumReader {
    pub(crate) fn new(options: DebeziumOptions, payload_columns: &PayloadColumns) -> DebeziumReader {
        let rewriter = ConnectRewriter { decimal_strings: options.decimal_strings, is_debezium: true };
        DebeziumReader {
            payload_columns: payload_columns.clone(),
            rewriter,
            keys: KeyReader::new(payload_columns, rewriter),
            carrier: EventCarrier::Message,
        }
    }

    fn read_change<'a>(&self, value: &'a [u8], schema_cache: &mut ConnectSchemaCache<'a>) -> DecodeResult<RowChange> {
        let event = RawEvent::read(value)?;
        let schema = schema_cache.read(event.schema)?;
        let row_schema = |name: &str| schema.and_then(|schema| schema.member(name));
        match event.op.as_deref() {
            Some("c" | "r" | "u") => self.read_upsert(&event, row_schema("after")),
            Some("d") => {
                let PayloadColumns { fields, in_key, .. } = &self.payload_columns;
                let before: JsonMembers = parse(event.deleted_row(), "a row")?;
                let key = self.rewriter.rewrite_row(&before, row_schema("before"), fields, in_key);
                key.map(RowChange::Delete).map_err(|why| format!("the deleted row cannot be read: {why}"))
            }
            Some("t") => Err("the captured table was truncated, and the event does not say which rows went".into()),
            Some(other) => Err(format!("`op` is {}, which is not a change to a row", excerpt(other))),
            None => Err(format!(
                "the {} has no `op`; for rows that have been unwrapped, use `format: json`",
                self.carrier.noun()
            )),
        }
    }

    /// Reads the event's `after` row, whose schema is `schema`. Each placeholder in a used column is replaced by the
    /// value in `before` if that is the real one, and is otherwise removed.
    fn read_upsert(&self, event: &RawEvent, schema: Option<&ConnectSchema>) -> DecodeResult<RowChange> {
        let PayloadColumns { fields, used, in_key, .. } = &self.payload_columns;
        let mut after = parse_row("after", event.after)?;
        let mut unchanged = Vec::new();
        if after.values().any(|value| is_placeholder(value)) {
            let before = parse_row("before", event.before).unwrap_or_default();
            for (index, field) in fields.iter().enumerate().filter(|(index, _)| used[*index]) {
                let Some((name, _)) = member(&after, field).filter(|(_, value)| is_placeholder(value)) else {
                    continue;
                };
                let name = name.to_string();
                match before.get(&name).filter(|old| is_real_old_value(old)) {
                    Some(old) => {
                        after.insert(name, *old);
                    }
                    None if in_key[index] => {
                        return Err(format!("the key column `{}` holds the placeholder for a large value", field.name));
                    }
                    None => {
                        after.remove(&name);
                        unchanged.push(index);
                    }
                }
            }
        }
        Ok(RowChange::Upsert { row: self.rewriter.rewrite_row(&after, schema, fields, used)?, unchanged })
    }

    fn decode(&self, rows: &RewrittenRows, used: &[bool]) -> MessageRows {
        rows.decode(&MessageDecoder::json(&self.payload_columns.fields, used))
    }

    /// Decodes upserts that all lack the same `unchanged` fields, and marks each row to inherit those from the table.
    /// The fields are not read, so they may be missing even if they are declared `not null`.
    fn decode_upserts(&self, rows: &RewrittenRows, unchanged: &[usize]) -> MessageRows {
        let mut used = self.payload_columns.used.clone();
        for index in unchanged {
            used[*index] = false;
        }
        let mut group = self.decode(rows, &used);
        if let Some(first) = unchanged.first() {
            let refusal = format!(
                "column `{}` holds Debezium's placeholder for a large value that did not change, and the table has no \
                 earlier row with this key to take it from; {}, or set `REPLICA IDENTITY FULL` on the captured table",
                self.payload_columns.fields[*first].name,
                self.carrier.snapshot_advice()
            );
            let inheritance = |index: &u32| Inheritance::UnchangedColumns {
                locator: *index,
                columns: unchanged.to_vec(),
                refusal: refusal.clone(),
            };
            group.inheritances = group.rows.locators.iter().map(inheritance).collect();
        }
        group
    }
}

/// Parses an event's `before` or `after`. `name` says which it is, for the error message.
fn parse_row<'a>(name: &str, row: Option<&'a RawValue>) -> DecodeResult<JsonMembers<'a>> {
    parse(row.ok_or_else(|| format!("the change has no `{name}`"))?.get().as_bytes(), "a row")
}

impl MessageReader for DebeziumReader {
    fn read_values(&self, messages: &MessageBatch, indices: &[u32]) -> Vec<MessageRows> {
        let mut schema_cache = ConnectSchemaCache::default();
        // Upserts are grouped by their unchanged fields, since each group needs a decoder of its own.
        let mut upserts: BTreeMap<Vec<usize>, RewrittenRows> = BTreeMap::new();
        let mut deletes = RewrittenRows::default();
        let mut malformed = Vec::new();
        for index in indices {
            match self.read_change(messages.get(*index).value.unwrap_or_default(), &mut schema_cache) {
                Ok(RowChange::Upsert { row, unchanged }) => upserts.entry(unchanged).or_default().push(*index, row),
                Ok(RowChange::Delete(key)) => deletes.push(*index, key),
                Err(why) => malformed.push(MalformedRow { locator: *index, reason: why }),
            }
        }

        let mut groups: Vec<MessageRows> =
            upserts.iter().map(|(unchanged, rows)| self.decode_upserts(rows, unchanged)).collect();
        groups.push(MessageRows { deletes: true, ..self.decode(&deletes, &self.payload_columns.in_key) });
        groups.push(MessageRows::all_malformed(malformed));
        groups
    }

    fn read_keys(&self, messages: &MessageBatch, indices: &[u32], only: Option<usize>) -> Vec<MessageRows> {
        vec![self.keys.read(messages, indices, only)]
    }

    fn is_tombstone(&self, value: &[u8]) -> bool {
        Envelope::has_null_payload(value)
    }

    fn row_json(&self, value: &[u8]) -> Option<Vec<u8>> {
        let event = RawEvent::read(value).ok()?;
        let row = if event.op.as_deref() == Some("d") { event.deleted_row() } else { event.after?.get().as_bytes() };
        Some(row.to_vec())
    }
}
