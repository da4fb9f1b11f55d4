//! Asks for a batch's keys in groups, on several threads, over blocking connections that are kept between batches.
//!
//! A connection belongs to no thread: each attempt takes an idle one, or else opens another. So a server that allows
//! fewer connections than `concurrency` still answers every group.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use weir_exec::{Error, Result, lock};

use crate::net::{Attempt, Retrier};

/// The default of `concurrency`. It is low, since one call asks for many keys, and connections are dear to a server.
const DEFAULT_CONNECTIONS: usize = 4;
/// Fewer keys than this are not worth a call, and perhaps a connection, of their own.
const MIN_KEYS_IN_CALL: usize = 16;
/// This stays below the 1000 values from which MariaDB plans an `IN` as a join.
const MAX_KEYS_IN_CALL: usize = 500;

/// The connections of one `lookup` stage.
pub(crate) struct ConnectionPool<C> {
    connect: Box<dyn Fn() -> Attempt<C> + Send + Sync>,
    idle: Mutex<Vec<C>>,
    retrier: Retrier,
    concurrency: usize,
}

impl<C: Send> ConnectionPool<C> {
    pub(crate) fn new(
        connect: impl Fn() -> Attempt<C> + Send + Sync + 'static,
        retrier: Retrier,
        concurrency: Option<usize>,
    ) -> ConnectionPool<C> {
        let concurrency = concurrency.unwrap_or(DEFAULT_CONNECTIONS);
        ConnectionPool { connect: Box::new(connect), idle: Mutex::default(), retrier, concurrency }
    }

    /// Makes the first contact, so that a wrong address or login is reported before any row is read.
    pub(crate) fn connect_now<T>(&self, call: impl Fn(&mut C) -> Attempt<T>) -> Result<T> {
        self.retrier.connect(|| self.attempt(&call))
    }

    /// Cuts the indexes of this many `keys` into groups, and makes `call` for each, with retries.
    pub(crate) fn call_in_groups(
        &self,
        keys: usize,
        call: impl Fn(&mut C, Range<usize>) -> Attempt<()> + Sync,
    ) -> Result<()> {
        let group_size = keys.div_ceil(self.concurrency).clamp(MIN_KEYS_IN_CALL, MAX_KEYS_IN_CALL);
        let next_key = AtomicUsize::new(0);
        let first_error: Mutex<Option<Error>> = Mutex::new(None);
        let fail = |error: Error| _ = lock(&first_error).get_or_insert(error);

        let work = || {
            loop {
                let start = next_key.fetch_add(group_size, Ordering::Relaxed);
                if start >= keys {
                    return;
                }
                let outcome = self.retrier.retry(|| {
                    // Once the run is bound to fail, the groups that are left are passed over.
                    if lock(&first_error).is_some() {
                        return Ok(());
                    }
                    self.attempt(|connection| call(connection, start..keys.min(start + group_size)))
                });
                if let Err(error) = outcome {
                    return fail(error);
                }
            }
        };
        thread::scope(|scope| {
            for _ in 1..keys.div_ceil(group_size).min(self.concurrency) {
                if let Err(source) = thread::Builder::new().name("weir-lookup".into()).spawn_scoped(scope, work) {
                    fail(Error::Io { action: "start a thread".into(), source });
                    break;
                }
            }
            work();
        });
        let first_error = lock(&first_error).take();
        first_error.map_or(Ok(()), Err)
    }

    /// Makes `call` once. A connection on which it fails is closed.
    fn attempt<T>(&self, call: impl FnOnce(&mut C) -> Attempt<T>) -> Attempt<T> {
        let kept = lock(&self.idle).pop();
        let mut connection = kept.map_or_else(&self.connect, Ok)?;
        let outcome = call(&mut connection);
        let mut idle = lock(&self.idle);
        if outcome.is_ok() {
            idle.push(connection);
        } else {
            // If the server has restarted, the others are broken too, and each would cost a retry to find out.
            idle.clear();
        }
        outcome
    }
}
