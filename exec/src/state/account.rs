//! The account of the memory that one store's tables, and the lookups of joins, hold together.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use crate::parallel::lock;
use crate::{Error, Result};

/// A shard that is smaller than this frees too little to be worth a write of its own.
const MIN_EVICTED_AT_ONCE_BYTES: usize = 64 << 10;

/// The running total of the bytes in memory, and the limit on it.
pub(super) struct StateAccount {
    limit: usize,
    /// By how much the limit may be exceeded until the end of a batch, when many shards can be evicted together.
    headroom: usize,
    used: AtomicUsize,
    /// The part of `used` that is held by [`Reservation`]s, and so cannot be evicted.
    reserved: AtomicUsize,
    /// What `used` was when a shard first had to be evicted, or the limit if that is more.
    used_at_first_spill: OnceLock<usize>,
    has_failed: AtomicBool,
    /// The first error after which the state cannot be trusted.
    failure: Mutex<Option<Error>>,
}

impl StateAccount {
    pub(super) fn new(limit: usize, headroom: usize) -> Self {
        StateAccount {
            limit,
            headroom,
            used: AtomicUsize::new(0),
            reserved: AtomicUsize::new(0),
            used_at_first_spill: OnceLock::new(),
            has_failed: AtomicBool::new(false),
            failure: Mutex::new(None),
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(super) fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    /// Records that a shard which held `before` bytes now holds `after`.
    pub(super) fn record_resize(&self, before: usize, after: usize) {
        if before != after {
            // The addition wraps too, so a shard that shrank is subtracted.
            self.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    /// Whether the total would be over the limit with `extra_bytes` added to it.
    pub(super) fn is_exceeded_with(&self, extra_bytes: usize) -> bool {
        self.used() + extra_bytes > self.limit
    }

    /// Whether a shard of `shard_bytes`, of which the account does not know `extra_bytes` yet, must be evicted without
    /// waiting for the end of the batch.
    pub(super) fn must_evict_at_once(&self, shard_bytes: usize, extra_bytes: usize) -> bool {
        shard_bytes >= MIN_EVICTED_AT_ONCE_BYTES && self.used() + extra_bytes > self.limit.saturating_add(self.headroom)
    }

    /// Notes that shards are about to be evicted.
    pub(super) fn record_spill(&self) {
        self.used_at_first_spill.get_or_init(|| self.used().max(self.limit));
    }

    pub(super) fn used_at_first_spill(&self) -> Option<usize> {
        self.used_at_first_spill.get().copied()
    }

    /// The most memory that merging one shard's partial results may take. Every worker may do that at the same time.
    pub(super) fn max_merging_bytes(&self) -> usize {
        self.limit.max(self.headroom) / (2 * rayon::current_num_threads()).max(4)
    }

    pub(super) fn record_failure(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
        self.has_failed.store(true, Relaxed);
    }

    /// Fails if an error has ever been recorded.
    pub(super) fn check(&self) -> Result<()> {
        if !self.has_failed.load(Relaxed) {
            return Ok(());
        }
        Err(lock(&self.failure)
            .take()
            .unwrap_or_else(|| Error::Internal("the state was used after it had failed".into())))
    }
}

/// Memory that counts as state, but that the store cannot evict. It is given back when this is dropped.
pub(crate) struct Reservation {
    account: Arc<StateAccount>,
    bytes: usize,
}

impl Reservation {
    pub(super) fn new(account: &Arc<StateAccount>, bytes: usize) -> Self {
        account.used.fetch_add(bytes, Relaxed);
        account.reserved.fetch_add(bytes, Relaxed);
        Reservation { account: account.clone(), bytes }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.bytes, Relaxed);
        self.account.reserved.fetch_sub(self.bytes, Relaxed);
    }
}
