//! When a keyed stage lets go of a key.

use arrow::buffer::ScalarBuffer;
use weir_planner::Lifetime;

use super::Progress;
use crate::Result;
use crate::data::chunk::Chunk;
use crate::data::codec::Reader;
use crate::state::{Found, Shard, Table, Values};

/// A key's window is the first thing in it, and starts with the window's end.
pub fn window_end(key: &[u8]) -> i64 {
    Reader(key).int()
}

/// Sets the timers of the windows that were just opened.
pub fn time_windows<V: Values>(lifetime: Lifetime, shard: &mut Shard<V>, found: &Found) {
    if let Lifetime::Window { lateness } = lifetime {
        for slot in found.created.iter().map(|place| found.slots[*place as usize]) {
            shard.set_due(slot, window_end(shard.key(slot)) + lateness);
        }
    }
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

/// Removes the keys that are due.
pub fn forget<V: Values>(table: &Table<V>, until: i64) -> Result<()> {
    table.fire(until, |shard, slots| {
        slots.iter().for_each(|slot| shard.remove(*slot));
        Ok(())
    })
}

/// Marks a key of a table that has no other use for timers, so that [`clear`] finds it, on disk too.
pub fn mark_for_clearing<V: Values>(shard: &mut Shard<V>, slot: u32) {
    shard.set_due(slot, 0);
}

/// Removes every key that was given to [`mark_for_clearing`].
pub fn clear<V: Values>(table: &Table<V>) -> Result<()> {
    forget(table, 0)
}
