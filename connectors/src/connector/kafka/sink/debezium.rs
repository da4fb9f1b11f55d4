//! Encodes rows as Debezium's change events. A tombstone follows each delete, so that compaction can remove the key.

use weir_exec::{Encoder, Rows};
use weir_planner::Column;

use super::frames::{begin_frame, write_key, write_value};
use crate::format::debezium::EventWriter;

/// Puts each change event in a message of its own.
pub(crate) struct DebeziumEncoder {
    events: EventWriter,
}

impl DebeziumEncoder {
    pub(crate) fn new(columns: &[Column], key: Option<&[usize]>) -> DebeziumEncoder {
        DebeziumEncoder { events: EventWriter::new(columns, key) }
    }
}

/// Starts a message with no value, and gives the offset of its frame in `out`.
fn begin_message(key: Option<&[u8]>, out: &mut Vec<u8>) -> usize {
    let frame_start = begin_frame(out);
    if let Some(key) = key {
        write_key(out, frame_start, |out| out.extend_from_slice(key));
    }
    frame_start
}

impl Encoder for DebeziumEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        self.events.for_each_event(rows, |event| {
            let frame_start = begin_message(event.key, out);
            write_value(out, frame_start, |out| event.write(out));
            if event.is_delete() {
                begin_message(event.key, out);
            }
        });
    }

    fn wants_old_rows(&self) -> bool {
        true
    }
}
