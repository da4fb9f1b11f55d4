//! Sends Debezium's events as messages. A tombstone follows each delete, so that compaction can remove the key.

use weir_exec::{Encoder, Rows};
use weir_planner::Column;

use super::frames::{begin_frame, write_key, write_value};
use crate::format::debezium::EventWriter;

pub struct DebeziumEncoder {
    events: EventWriter,
}

impl DebeziumEncoder {
    pub fn new(columns: &[Column], key: Option<&[usize]>) -> DebeziumEncoder {
        DebeziumEncoder { events: EventWriter::new(columns, key) }
    }
}

/// Starts a message with no value, and gives the offset of its frame in `out`.
fn begin_message(key: Option<&[u8]>, out: &mut Vec<u8>) -> usize {
    let head = begin_frame(out);
    if let Some(key) = key {
        write_key(out, head, |out| out.extend_from_slice(key));
    }
    head
}

impl Encoder for DebeziumEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        self.events.for_each_event(rows, |event| {
            let head = begin_message(event.key, out);
            write_value(out, head, |out| event.write(out));
            if event.is_delete() {
                begin_message(event.key, out);
            }
        });
    }

    fn wants_old_rows(&self) -> bool {
        true
    }
}
