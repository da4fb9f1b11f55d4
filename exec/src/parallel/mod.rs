//! Starts threads, and spreads work over the worker threads, which are rayon's global pool.
//!
//! Results come back in the order of the input, so the number of threads never changes them.

pub(crate) mod task_times;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use rayon::prelude::*;

use crate::{Error, Result};

/// With fewer rows than this, handing work to other threads costs more than doing it.
const MIN_PARALLEL_ROWS: usize = 2048;
/// Workers need a large stack because expressions are evaluated by recursion. Only the part that is used takes memory.
const WORKER_STACK_BYTES: usize = 64 << 20;

/// How many worker threads a flow with these settings asks for: its `threads` setting, or else the number of available
/// cores.
pub fn threads(settings: &weir_planner::Settings) -> usize {
    settings.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Starts the pool of worker threads. Only the first call in a process has an effect.
pub(crate) fn start_workers(threads: usize) {
    _ = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(WORKER_STACK_BYTES).build_global();
}

/// Runs `work` on a new thread called `name`, outside the pool of workers. Fails if the system cannot start one.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|source| Error::Io { action: "start a thread".into(), source })
}

/// Applies `each` to every item, in parallel if that is worth it, and returns the results in the order of `items`.
/// `rows` is about how many rows of work the items stand for together.
pub(crate) fn map<T: Send, U: Send>(
    items: Vec<T>,
    rows: usize,
    each: impl Fn(T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    if rows < MIN_PARALLEL_ROWS || items.len() < 2 {
        items.into_iter().map(each).collect()
    } else {
        run_tasks(items, each).into_iter().collect()
    }
}

/// Applies `each` to every item on the workers, and returns the results in the order of `items`.
pub fn run_tasks<T: Send, U: Send>(items: Vec<T>, each: impl Fn(T) -> U + Sync + Send) -> Vec<U> {
    if task_times::is_on() {
        return task_times::timed_map(items, each);
    }
    // Items differ in cost, so any of them may be taken by a worker that is idle.
    items.into_par_iter().with_max_len(1).map(each).collect()
}

/// Locks `mutex`, whether or not it is poisoned. In the `weir` command a panic ends the process, so poisoning needs no
/// handling of its own.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
