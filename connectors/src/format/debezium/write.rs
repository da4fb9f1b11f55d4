//! Writes changes as Debezium's change events, without Kafka Connect's schema envelope.
//!
//! A reader such as Flink retracts `before` and inserts `after`, whatever their key. So an update must be one `u` event
//! with the row that it replaces: as a second `c` event, it would be counted twice.

use weir_exec::Rows;
use weir_exec::column::Cells;
use weir_planner::Column;

use crate::format::message::key::TextKey;
use crate::format::{Format, RowWriter, is_upsert};

/// The indexes of an event's old and new row among the sink's rows. At least one is present.
#[derive(Clone, Copy)]
struct EventRows {
    before: Option<usize>,
    after: Option<usize>,
}

impl EventRows {
    /// Debezium's code for the event: create, update or delete.
    fn op(self) -> u8 {
        match (self.before, self.after) {
            (None, _) => b'c',
            (Some(_), Some(_)) => b'u',
            (Some(_), None) => b'd',
        }
    }
}

/// One event, as [`EventWriter::for_each_event`] hands it to a transport.
pub(crate) struct ChangeEvent<'a> {
    /// The row's key as a JSON object. It is None if the stream has no key.
    pub key: Option<&'a [u8]>,
    rows: EventRows,
    /// All columns of the sink's rows, into which `rows` points.
    cells: &'a [Cells],
    writer: &'a RowWriter,
}

impl ChangeEvent<'_> {
    pub(crate) fn is_delete(&self) -> bool {
        self.rows.after.is_none()
    }

    /// Appends the event as one JSON object, with no line end.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        for (name, row) in [(r#"{"before":"#, self.rows.before), (r#","after":"#, self.rows.after)] {
            out.extend_from_slice(name.as_bytes());
            match row {
                Some(row) => self.writer.write(self.cells, row, out),
                None => out.extend_from_slice(b"null"),
            }
        }
        out.extend_from_slice(br#","op":""#);
        out.extend_from_slice(&[self.rows.op(), b'"', b'}']);
    }
}

/// Turns a sink's rows into events. The sink must ask for old rows, so that an update comes with the row it replaces.
pub(crate) struct EventWriter {
    row_writer: RowWriter,
    key: Option<TextKey>,
}

impl EventWriter {
    /// `key` has the indexes of the key's columns, if the stream has a key.
    pub(crate) fn new(columns: &[Column], key: Option<&[usize]>) -> EventWriter {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        EventWriter { row_writer: RowWriter::new(Format::Json, &names), key: key.map(|key| TextKey::new(columns, key)) }
    }

    /// Replaces `out` with the key of `row`, as a JSON object. It is left empty if the stream has no key.
    fn write_key(&self, key_cells: &[Cells], row: usize, out: &mut Vec<u8>) {
        out.clear();
        if let Some(key) = &self.key {
            key.object.write(key_cells, row, out);
        }
    }

    /// Calls `send` with the events that `rows` stand for, in order.
    pub(crate) fn for_each_event(&self, rows: &Rows, mut send: impl FnMut(ChangeEvent)) {
        let cells = Cells::all(&rows.columns);
        let key_cells = self.key.as_ref().map(|key| key.cells(rows)).unwrap_or_default();
        let mut key = Vec::new();
        let mut next_key = Vec::new();
        let mut row = 0;
        while row < rows.count {
            self.write_key(&key_cells, row, &mut key);
            let next = row + 1;
            let event = if is_upsert(rows, row) {
                EventRows { before: None, after: Some(row) }
            } else if next < rows.count && is_upsert(rows, next) {
                // An update comes as the old row, and then the new one with the same key.
                self.write_key(&key_cells, next, &mut next_key);
                EventRows { before: Some(row), after: (next_key == key).then_some(next) }
            } else {
                EventRows { before: Some(row), after: None }
            };
            send(ChangeEvent {
                key: self.key.is_some().then_some(&key),
                rows: event,
                cells: &cells,
                writer: &self.row_writer,
            });
            row = event.after.unwrap_or(row) + 1;
        }
    }
}
