//! When a keyed stage lets go of a key.

use arrow::buffer::ScalarBuffer;
use weir_planner::Lifetime;

use crate::data::chunk::Chunk;
use crate::data::codec::Reader;
use crate::operators::Progress;

/// A key's window is the first thing in it, and starts with the window's end.
pub fn window_end(key: &[u8]) -> i64 {
    Reader(key).int()
}

/// With a TTL: its length, and the time of each of the chunk's rows.
pub fn ttl_times(lifetime: Lifetime, chunk: &Chunk, now: i64) -> Option<(i64, ScalarBuffer<i64>)> {
    let Lifetime::Ttl { ttl, by_event_time } = lifetime else { return None };
    Some((ttl, chunk.times((!by_event_time).then_some(now))))
}

/// The time up to which timers are due.
pub fn due_until(lifetime: Lifetime, progress: &Progress, now: i64, is_table: bool) -> i64 {
    match lifetime {
        Lifetime::Forever => i64::MIN,
        Lifetime::Ttl { by_event_time: false, .. } => now,
        Lifetime::Window { .. } if progress.ended && !is_table => i64::MAX,
        Lifetime::Ttl { .. } | Lifetime::Window { .. } => progress.watermark,
    }
}
