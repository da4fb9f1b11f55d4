//! A table: 256 shards, each behind a lock that only one task wants at a time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::shard::Cold;
use super::spill::Place;
use super::store::{Budget, Usage};
use super::{NEVER, Shard, Spill, Values};
use crate::Result;
use crate::data::codec::Reader;
use crate::data::keys::{Keys, SHARDS};
use crate::parallel::{self, lock};

/// How many entries are handled, or brought from disk, at a time.
const PIECE: usize = 8192;
/// How many shards a scan reads before it hands their results on.
const SCAN_WIDTH: usize = 16;

struct Guarded<V> {
    shard: Mutex<Shard<V>>,
    /// Copies, to be read without the lock.
    bytes: AtomicUsize,
    next_due: AtomicI64,
}

pub struct Table<V> {
    id: u32,
    shards: Vec<Guarded<V>>,
    spill: Arc<Spill>,
    budget: Arc<Budget>,
}

impl<V: Values> Table<V> {
    pub(super) fn new(id: u32, values: &V, durable: bool, spill: &Arc<Spill>, budget: &Arc<Budget>) -> Self {
        let shard = |shard| Mutex::new(Shard::new(values.fresh(), Place { table: id, shard }, spill.clone(), durable));
        let shards =
            (0..=u8::MAX).map(|index| Guarded { shard: shard(index), bytes: 0.into(), next_due: NEVER.into() });
        Table { id, shards: shards.collect(), spill: spill.clone(), budget: budget.clone() }
    }

    /// Slots stay valid from one call to the next, until the store is next asked to make room.
    pub fn with<T>(&self, index: usize, work: impl FnOnce(&mut Shard<V>) -> Result<T>) -> Result<T> {
        let guarded = &self.shards[index];
        let mut shard = lock(&guarded.shard);
        let result = work(&mut shard)?;
        shard.tidy()?;
        let bytes = shard.bytes();
        self.budget.change(guarded.bytes.swap(bytes, Relaxed), bytes);
        guarded.next_due.store(shard.next_due(), Relaxed);
        Ok(result)
    }

    pub fn entries(&self) -> u64 {
        self.shards.iter().map(|guarded| lock(&guarded.shard).entries()).sum()
    }

    /// A measure of work, for deciding whether to use more than one thread.
    fn weight(&self, shards: &[usize]) -> usize {
        let of = |guarded: &Guarded<V>| {
            guarded.bytes.load(Relaxed) / 64 + lock(&guarded.shard).cold.map_or(0, |cold| cold.entries as usize)
        };
        shards.iter().map(|index| of(&self.shards[*index])).sum()
    }

    /// Gives `fire` every entry that is due by `until`, in no order. Their timers are cleared; new ones must be later.
    pub fn fire(&self, until: i64, fire: impl Fn(&mut Shard<V>, &[u32]) -> Result<()> + Sync + Send) -> Result<()> {
        let until = until.min(NEVER - 1);
        let shards: Vec<usize> =
            (0..SHARDS).filter(|index| self.shards[*index].next_due.load(Relaxed) <= until).collect();
        let weight = self.weight(&shards);
        let each = |index| {
            self.with(index, |shard| {
                loop {
                    shard.take_due(until).chunks(PIECE).try_for_each(|slots| fire(shard, slots))?;
                    if shard.cold.is_some() && self.budget.is_exceeded_with(shard.bytes()) {
                        shard.tidy()?;
                        shard.evict()?;
                    }
                    if !shard.fetch_due(until, PIECE)? {
                        return Ok(());
                    }
                }
            })
        };
        parallel::map(shards, weight, each).map(drop)
    }

    /// Gives `read` every entry, in no order, and `take` its results, a bounded number at a time.
    pub fn scan<T: Send>(
        &self,
        read: impl Fn(&Shard<V>, &[u32]) -> Result<T> + Sync + Send,
        mut take: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let is_used = |index: &usize| self.weight(&[*index]) > 0 || lock(&self.shards[*index].shard).entries() > 0;
        let mut cursors: VecDeque<(usize, Vec<u8>)> =
            (0..SHARDS).filter(is_used).map(|index| (index, Vec::new())).collect();
        while !cursors.is_empty() {
            let round: Vec<_> = cursors.drain(..cursors.len().min(SCAN_WIDTH)).collect();
            let weight = self.weight(&round.iter().map(|cursor| cursor.0).collect::<Vec<_>>());
            let mut results = Vec::new();
            for (pieces, cursor) in parallel::map(round, weight, |(index, from)| self.scan_from(index, &from, &read))? {
                results.extend(pieces);
                cursor.into_iter().for_each(|cursor| cursors.push_front(cursor));
            }
            take(results)?;
        }
        Ok(())
    }

    /// All of a warm shard, or a piece of a cold one and where to go on.
    #[allow(clippy::type_complexity)]
    fn scan_from<T>(
        &self,
        index: usize,
        from: &[u8],
        read: impl Fn(&Shard<V>, &[u32]) -> Result<T>,
    ) -> Result<(Vec<T>, Option<(usize, Vec<u8>)>)> {
        self.with(index, |shard| {
            let read_all = |shard: &Shard<V>| {
                shard.live_slots().chunks(PIECE).map(|slots| read(shard, slots)).collect::<Result<Vec<T>>>()
            };
            if shard.cold.is_none() {
                return Ok((read_all(shard)?, None));
            }
            shard.write_back()?;
            let (mut piece, mut keys, mut bytes) = (shard.empty_like(), Keys::default(), 0);
            let next = self.spill.scan(Place { table: self.id, shard: index as u8 }, from, |key, stored| {
                keys.push_with(|out| out.extend_from_slice(key));
                piece.insert_stored(&keys, keys.len() - 1, &mut Reader(stored));
                bytes += stored.len();
                keys.len() < PIECE && bytes < PIECE * 32
            })?;
            Ok((read_all(&piece)?, next.map(|next| (index, next))))
        })
    }
}

/// What the store needs of a table, whatever its values.
pub(super) trait Stored: Send + Sync {
    fn add_usage(&self, usage: &mut Usage);
    fn bytes(&self, shard: usize) -> usize;
    fn cold(&self, shard: usize) -> Option<Cold>;
    fn evict(&self, shard: usize) -> Result<()>;
    /// A warm shard's journal block, if it needs one. A cold shard is written back instead.
    fn checkpoint(&self, shard: usize, whole: bool) -> Result<Option<(Vec<u8>, bool)>>;
    fn replay(&self, shard: usize, block: &[u8]) -> Result<()>;
    fn restore_cold(&self, shard: usize, cold: Cold) -> Result<()>;
}

impl<V: Values> Stored for Table<V> {
    fn add_usage(&self, usage: &mut Usage) {
        for guarded in &self.shards {
            let shard = lock(&guarded.shard);
            usage.entries += shard.entries();
            usage.bytes += guarded.bytes.load(Relaxed) as u64;
            usage.lookups += shard.lookups.0;
            usage.misses += shard.lookups.1;
        }
    }

    fn bytes(&self, shard: usize) -> usize {
        self.shards[shard].bytes.load(Relaxed)
    }

    fn cold(&self, shard: usize) -> Option<Cold> {
        lock(&self.shards[shard].shard).cold
    }

    fn evict(&self, shard: usize) -> Result<()> {
        self.with(shard, Shard::evict)
    }

    fn checkpoint(&self, shard: usize, whole: bool) -> Result<Option<(Vec<u8>, bool)>> {
        self.with(shard, |shard| {
            if shard.cold.is_some() { shard.write_back().map(|()| None) } else { Ok(shard.journal_block(whole)) }
        })
    }

    fn replay(&self, shard: usize, block: &[u8]) -> Result<()> {
        self.with(shard, |shard| {
            shard.replay(block);
            Ok(())
        })
    }

    fn restore_cold(&self, shard: usize, cold: Cold) -> Result<()> {
        self.with(shard, |shard| {
            shard.cold = Some(cold);
            Ok(())
        })
    }
}
