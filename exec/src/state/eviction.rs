//! Chooses what leaves memory when the tables are over their limit, and writes it to RocksDB.
//!
//! Resident shards spill, the largest first, until they take half of the limit. So the same shards stay resident each
//! time, and small tables never wait for the disk. The caches of spilled shards shrink to a quarter of the limit at
//! most, and keep the keys that have been used again.

use std::cmp::Reverse;

use super::SpillStore;
use super::any_table::AnyTable;
use super::spill::SpillWriter;
use super::table::TYPICAL_ENTRY_BYTES;
use crate::data::keys::SHARDS;
use crate::{Result, parallel};

/// A table with fewer resident shards than this spills those too. They would take memory from the caches, and spare
/// few keys the disk.
const MIN_RESIDENT_SHARDS: usize = SHARDS / 8;

/// A shard that is to be written.
pub(super) struct ShardToWrite<'a> {
    pub table_id: u32,
    pub table: &'a dyn AnyTable,
    pub shard: usize,
    /// The memory that it holds.
    pub bytes: usize,
}

/// Brings the `tables`, each given with its id, well under `limit`.
pub(super) fn evict(tables: &[(u32, &dyn AnyTable)], limit: usize, spill: &SpillStore) -> Result<()> {
    let mut caches = Vec::new();
    let mut resident = Vec::new();
    let mut victims = Vec::new();
    for &(table_id, table) in tables {
        let shards = (0..SHARDS).map(|shard| ShardToWrite { table_id, table, shard, bytes: table.shard_bytes(shard) });
        let (spilled, not_spilled): (Vec<_>, Vec<_>) =
            shards.filter(|shard| shard.bytes > 0).partition(|shard| table.spilled(shard.shard).is_some());

        let is_mostly_spilled = not_spilled.len() < MIN_RESIDENT_SHARDS && spilled.len() > SHARDS / 2;
        if is_mostly_spilled { &mut victims } else { &mut resident }.extend(not_spilled);
        caches.extend(spilled);
    }

    let mut resident_bytes = total_bytes(&resident);
    resident.sort_by_key(|shard| Reverse(shard.bytes));
    for shard in resident {
        if resident_bytes > limit / 2 {
            resident_bytes -= shard.bytes;
            victims.push(shard);
        }
    }

    let kept_share = (limit / 4) as f64 / total_bytes(&caches).max(1) as f64;
    if kept_share < 1.0 {
        victims.extend(caches);
    }
    write_shards(victims, spill, |victim, writer| victim.table.evict(victim.shard, kept_share.min(1.0), writer))
}

fn total_bytes(shards: &[ShardToWrite]) -> usize {
    shards.iter().map(|shard| shard.bytes).sum()
}

/// Calls `write` for each of `shards`. Each worker takes consecutive shards, so that they make a few large files.
pub(super) fn write_shards(
    mut shards: Vec<ShardToWrite>,
    spill: &SpillStore,
    write: impl Fn(&ShardToWrite, &mut SpillWriter) -> Result<()> + Sync,
) -> Result<()> {
    // Writing any other table may use an ordered one, which must not be half written then. So those go last.
    shards.sort_by_key(|shard| (shard.table.is_ordered(), shard.table_id, shard.shard));
    for shards in shards.chunk_by(|a, b| a.table.is_ordered() == b.table.is_ordered()) {
        let parts = shards.chunks(shards.len().div_ceil(rayon::current_num_threads())).collect();
        parallel::map(parts, total_bytes(shards) / TYPICAL_ENTRY_BYTES, |part| {
            let mut writer = SpillWriter::new(spill);
            part.iter().try_for_each(|shard| write(shard, &mut writer))?;
            writer.finish()
        })?;
    }
    spill.fit_cache()
}
