//! Threads: starts them, and spreads work over rayon's unless handing it over would cost more than doing it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use rayon::prelude::*;

use crate::{Error, Result};

const LEAST_ROWS: usize = 2048;
/// Expressions are evaluated by recursion. Only what is used of it takes memory.
const WORKER_STACK: usize = 64 << 20;

/// How many threads a flow with these settings works with.
pub fn threads(settings: &weir_planner::Settings) -> usize {
    settings.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Only the first call in a process has an effect.
pub fn start_workers(threads: usize) {
    _ = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(WORKER_STACK).build_global();
}

/// Starts a thread of its own for `work`.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|source| Error::Io { action: "start a thread".into(), source })
}

/// Keeps the order of `items`, which together stand for about `rows` rows of work.
pub fn map<T: Send, U: Send>(
    items: Vec<T>,
    rows: usize,
    each: impl Fn(T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    match rows < LEAST_ROWS || items.len() < 2 {
        true => items.into_iter().map(each).collect(),
        false => items.into_par_iter().map(each).collect(),
    }
}

/// A panic ends the process, so a poisoned lock needs no handling of its own.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
