//! Measures how much of a run's work could be done at once, so that its speed on many cores can be projected from few.
//!
//! This is on only if the variable `WEIR_TASK_TIMES` names a file. Times are each thread's own processor time, so they do
//! not count the waits of threads that outnumber the cores. A *strand* is a thread that is no worker, or one task, with all the tasks that
//! it starts.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use rayon::prelude::*;
use serde::Serialize;

use crate::{Error, Result, lock};

static FILE: LazyLock<Option<OsString>> = LazyLock::new(|| std::env::var_os("WEIR_TASK_TIMES"));
/// The threads that have ended, by their names.
static THREADS: Mutex<Vec<(String, StrandTimes)>> = Mutex::new(Vec::new());

/// All are in seconds.
#[derive(Clone, Copy, Default, Serialize)]
struct StrandTimes {
    /// The time of the strand's own thread, and of any task that it runs alone.
    serial: f64,
    /// That, and the work of all its tasks.
    work: f64,
    /// How long it would take if each worker had a core, and did only this strand's tasks.
    critical_path: f64,
}

thread_local! {
    /// The strand that this thread is running, and the reading of the thread's clock up to which it has been counted.
    static STRAND: Cell<(StrandTimes, f64)> = Cell::default();
}

pub(crate) fn is_on() -> bool {
    FILE.is_some()
}

fn thread_clock() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local of the right type.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The times of this thread's strand up to now.
fn times_so_far() -> StrandTimes {
    let (StrandTimes { serial, work, critical_path }, counted_until) = STRAND.get();
    let own = thread_clock() - counted_until;
    StrandTimes { serial: serial + own, work: work + own, critical_path: critical_path + own }
}

/// Applies `each` to every item as a task of its own, and adds the tasks to this thread's strand.
pub(crate) fn timed_map<T: Send, U: Send>(items: Vec<T>, each: impl Fn(T) -> U + Sync + Send) -> Vec<U> {
    // A worker runs other tasks while it waits for these, so its own strand is put aside meanwhile.
    let mut times = times_so_far();
    let run_task = |item: T| {
        STRAND.set((StrandTimes::default(), thread_clock()));
        (each(item), times_so_far())
    };
    let (results, tasks): (Vec<U>, Vec<StrandTimes>) = items.into_par_iter().map(run_task).unzip();

    // Each task goes to the worker that is free first. One with tasks of its own is bounded by its critical path alone.
    let mut free_at = vec![0.0; rayon::current_num_threads()];
    for task in &tasks {
        if let Some(first_free) = free_at.iter_mut().min_by(|a, b| f64::total_cmp(a, b)) {
            *first_free += task.critical_path;
        }
    }
    let work: f64 = tasks.iter().map(|task| task.work).sum();
    times.work += work;
    if let [only] = tasks[..] {
        times.serial += only.serial;
    }
    times.critical_path += free_at.iter().copied().fold(work / free_at.len() as f64, f64::max);
    STRAND.set((times, thread_clock()));
    results
}

/// Records the strand of this thread, which is about to end.
pub(crate) fn record_thread(name: &str) {
    if is_on() {
        lock(&THREADS).push((name.to_string(), times_so_far()));
    }
}

/// Writes the times of the engine's thread, which must be this one, and of the threads that have ended, as JSON.
pub(crate) fn write() -> Result<()> {
    let Some(file) = FILE.as_ref() else { return Ok(()) };
    record_thread("engine");
    let text = serde_json::json!(*lock(&THREADS)).to_string();
    std::fs::write(file, text).map_err(Error::io("write", Path::new(file)))
}
