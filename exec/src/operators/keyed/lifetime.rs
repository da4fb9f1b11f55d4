//! When a keyed operator drops the state of a key: never, after a time to live (TTL), or when the key's window closes.
//!
//! A key has at most one timer, which is set to the time at which its state is to go.

use arrow::buffer::ScalarBuffer;
use weir_planner::Lifetime;

use crate::data::chunk::Chunk;
use crate::data::codec::ValueReader;
use crate::operators::Progress;
use crate::state::{Shard, SlotValues};

/// How many columns the window takes at the front of a windowed key: its end, and then its start.
pub(crate) const WINDOW_KEY_COLUMNS: usize = 2;

/// Reads the end of the window from an encoded windowed key.
pub(crate) fn window_end(key: &[u8]) -> i64 {
    ValueReader::new(key).int()
}

/// What the rows of one chunk need in order to renew the TTLs of their keys.
pub(crate) struct ChunkTtl {
    ttl: i64,
    /// The time of each row: its event time, or else the wall clock's.
    pub times: ScalarBuffer<i64>,
}

impl ChunkTtl {
    /// Returns `None` unless `lifetime` is a TTL.
    pub(crate) fn new(lifetime: Lifetime, chunk: &Chunk, now: i64) -> Option<Self> {
        let Lifetime::Ttl { ttl, by_event_time } = lifetime else { return None };
        let processing_time = (!by_event_time).then_some(now);
        Some(ChunkTtl { ttl, times: chunk.times(processing_time) })
    }

    /// Renews the TTL of the key of `row`, which is at `slot`. Returns true if the key had expired before that row.
    #[inline]
    pub(crate) fn renew<V: SlotValues>(&self, shard: &mut Shard<V>, slot: u32, row: usize) -> bool {
        shard.renew_ttl(slot, self.times[row], self.ttl)
    }
}

/// What an operator's output is, which decides what the end of the input does to its open windows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LogOrTable {
    /// The end of the input closes every window.
    Log,
    /// Windows stay open, since a later run may still update them.
    Table,
}

impl LogOrTable {
    pub(crate) fn of(node: &weir_planner::physical::Node) -> Self {
        if node.is_table { LogOrTable::Table } else { LogOrTable::Log }
    }
}

/// The time up to which, inclusive, the timers of an operator with this `lifetime` are due.
pub(crate) fn due_until(lifetime: Lifetime, progress: &Progress, now: i64, output: LogOrTable) -> i64 {
    match lifetime {
        Lifetime::Forever => i64::MIN,
        Lifetime::Ttl { by_event_time: false, .. } => now,
        Lifetime::Window { .. } if progress.ended && output == LogOrTable::Log => i64::MAX,
        Lifetime::Ttl { .. } | Lifetime::Window { .. } => progress.watermark,
    }
}
