//! A source's progress in one partition, and the checks that find a corrupt log by its offsets.
//!
//! The checksum of a record batch does not cover its base offset or its length. Damage to those shows as impossible
//! offsets, or as a stall: the partition has messages, and the broker gives none.

use std::sync::Arc;
use std::time::Duration;

use weir_exec::Result;

use crate::connector::kafka::client::connection::TopicConnection;
use crate::connector::kafka::client::error::DAMAGE_HINT;
use crate::connector::kafka::position::PartitionPosition;

const WARN_OF_STALL_AFTER: Duration = Duration::from_secs(5);
/// A bounded run fails after a stall of this length, since something waits for the run to end.
const MAX_STALL: Duration = Duration::from_secs(30);

/// Where a source is in one partition, and where it stops.
pub(crate) struct PartitionCursor {
    /// The partition's name, as `topic/partition`.
    pub name: Arc<str>,
    /// The offset at which reading began.
    pub start: i64,
    /// The first offset not to read.
    pub stop: i64,
    pub position: PartitionPosition,
    /// The next offset as it was at the latest check for a stall.
    checked_offset: i64,
    /// How long the source has waited at `checked_offset` for messages that the partition has.
    stalled_for: Duration,
}

impl PartitionCursor {
    pub(crate) fn new(topic: &str, partition: usize, position: PartitionPosition, stop: i64) -> PartitionCursor {
        let name = format!("{topic}/{partition}").into();
        PartitionCursor {
            name,
            start: position.next,
            stop,
            position,
            checked_offset: position.next,
            stalled_for: Duration::ZERO,
        }
    }

    /// The next offset to read.
    pub(crate) fn next(&self) -> i64 {
        self.position.next
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.next() >= self.stop
    }

    /// Says why a message cannot have `offset`, if it cannot. `end` is where the partition was last seen to end.
    pub(crate) fn impossible_offset(&self, partition: usize, offset: i64, end: Option<i64>) -> Option<String> {
        let next = self.next();
        let why = match end {
            _ if offset < next => "which has been passed".to_string(),
            Some(end) if offset >= end => format!("though the partition ends at {end}"),
            _ => return None,
        };
        Some(format!("partition {partition} seems damaged near offset {next}: a message has offset {offset}, {why}"))
    }

    /// Warns of a partition that has unread messages and gives none, and fails a bounded run if that lasts.
    ///
    /// The source has just polled for `waited`, with room for more rows. `end` is the end offset that the broker gives.
    pub(crate) fn check_stall(
        &mut self,
        connection: &TopicConnection,
        partition: usize,
        end: i64,
        waited: Duration,
        is_bounded: bool,
    ) -> Result<()> {
        let next = self.next();
        let is_stalled = self.checked_offset == next && next < end.min(self.stop);
        self.checked_offset = next;
        self.stalled_for = if is_stalled { self.stalled_for + waited } else { Duration::ZERO };
        if self.stalled_for < WARN_OF_STALL_AFTER {
            return Ok(());
        }

        let message = format!(
            "partition {partition} ends at offset {end}, but the broker gives nothing from offset {next}, as if that \
             were damaged"
        );
        if is_bounded && self.stalled_for >= MAX_STALL {
            return Err(connection.failed(&message, DAMAGE_HINT));
        }
        connection.warn_of_retry(&message);
        Ok(())
    }
}
