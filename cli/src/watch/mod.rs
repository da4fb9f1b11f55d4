//! Looks at a run once a second, to tell its rates, its history and what ails it.
//!
//! It has a thread of its own, since a stuck engine is one of the things that it must report.

mod diagnoses;
mod stages;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use weir_exec::{Host, Monitor, Readings};
use weir_planner::Plan;

use crate::{FAILED, Failure};
pub use diagnoses::KINDS;
use diagnoses::{Case, Diagnosis, SILENT_PARTITION};
pub use stages::{Keyed, Role, Stage, stages};

const EVERY: Duration = Duration::from_secs(1);
/// Rates are taken over this many looks.
const RECENT: usize = 5;
const HISTORY: usize = 300;
/// A diagnosis that comes and goes is logged no more often than this.
const REPEAT_AFTER: Duration = Duration::from_secs(300);

/// The time between two readings.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub from: &'a Readings,
    pub to: &'a Readings,
}

impl Span<'_> {
    fn length(self) -> Duration {
        self.to.at - self.from.at
    }

    fn per_second(self, amount: f64) -> f64 {
        amount / self.length().as_secs_f64().max(0.001)
    }

    pub fn rate(self, count: impl Fn(&Readings) -> u64) -> f64 {
        self.per_second(count(self.to).saturating_sub(count(self.from)) as f64)
    }

    pub fn share(self, time: impl Fn(&Readings) -> Duration) -> f64 {
        self.per_second(time(self.to).saturating_sub(time(self.from)).as_secs_f64()).min(1.0)
    }
}

/// The whole flow at one moment.
#[derive(Clone, Serialize)]
pub struct Point {
    /// Seconds since 1970.
    pub time: f64,
    pub rows_in_per_second: f64,
    pub rows_out_per_second: f64,
    pub lag_rows: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub watermark_delay_seconds: Option<f64>,
}

#[derive(Clone, Default)]
pub struct Past {
    /// Oldest first.
    pub recent: VecDeque<Arc<Readings>>,
    pub history: VecDeque<Point>,
    pub diagnoses: Vec<Diagnosis>,
}

pub struct Watch {
    pub monitor: Arc<Monitor>,
    pub stages: Vec<Stage>,
    pub started: Instant,
    past: Mutex<Past>,
}

impl Watch {
    pub fn new(plan: &Plan, is_served: bool) -> Arc<Watch> {
        let monitor = Monitor::new(plan, is_served);
        let past = Mutex::new(Past { recent: VecDeque::from([Arc::new(monitor.read())]), ..Past::default() });
        Arc::new(Watch { monitor, stages: stages(plan), started: Instant::now(), past })
    }

    fn lock(&self) -> MutexGuard<'_, Past> {
        self.past.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn past(&self) -> Past {
        self.lock().clone()
    }

    /// `now` is the wall clock, in microseconds.
    pub fn point(&self, span: Span, now: i64) -> Point {
        let stages = || self.stages.iter();
        Point {
            time: (now / 1000) as f64 / 1e3,
            rows_in_per_second: span.rate(|readings| readings.totals.rows_in),
            rows_out_per_second: span.rate(|readings| readings.totals.rows_out),
            lag_rows: stages().filter_map(|stage| stage.first(span.to).lag_rows).reduce(u64::saturating_add),
            lag_seconds: stages().filter_map(|stage| stage.lag_seconds(span.to)).reduce(f64::max),
            watermark_delay_seconds: stages().filter_map(|stage| stage.watermark_delay(span.to, now)).reduce(f64::max),
        }
    }

    /// Watches while `work` runs, and takes a last look after it.
    pub fn during<T>(&self, host: &dyn Host, work: impl FnOnce() -> T) -> Result<T, Failure> {
        let (running, ended) = channel::<()>();
        let watch = move || {
            let (mut cases, mut logged) = (vec![Case::default(); self.stages.len()], BTreeMap::new());
            let mut is_over = false;
            while !is_over {
                is_over = ended.recv_timeout(EVERY) != Err(RecvTimeoutError::Timeout);
                // The engine has logged a silent partition already.
                for new in self.look(&mut cases, host.now(), is_over).iter().filter(|new| new.kind != SILENT_PARTITION)
                {
                    let key = (new.kind, new.stage);
                    if logged.get(&key).is_none_or(|at: &Instant| at.elapsed() >= REPEAT_AFTER) {
                        logged.insert(key, Instant::now());
                        host.diagnose(new.kind, &new.message);
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("watch".into()).spawn_scoped(scope, watch);
            let outcome = thread.map(|_| work());
            drop(running);
            outcome.map_err(|error| Failure::new(FAILED, format!("cannot start a thread: {error}")))
        })
    }

    /// Gives the diagnoses that did not stand before.
    fn look(&self, cases: &mut [Case], now: i64, is_over: bool) -> Vec<Diagnosis> {
        let (readings, mut past) = (Arc::new(self.monitor.read()), self.lock());
        let span = Span { from: past.recent.front().unwrap_or(&readings), to: &readings };
        let point = self.point(Span { from: past.recent.back().unwrap_or(&readings), ..span }, now);
        let standing: Vec<Diagnosis> =
            cases.iter_mut().zip(&self.stages).flat_map(|(case, stage)| case.examine(stage, span, is_over)).collect();
        let stood = |new: &Diagnosis| past.diagnoses.iter().any(|old| (old.kind, old.stage) == (new.kind, new.stage));
        let new = standing.iter().filter(|new| !stood(new)).cloned().collect();
        past.diagnoses = standing;
        push_within(&mut past.history, point, HISTORY);
        push_within(&mut past.recent, readings, RECENT);
        new
    }
}

fn push_within<T>(items: &mut VecDeque<T>, item: T, most: usize) {
    if items.len() == most {
        items.pop_front();
    }
    items.push_back(item);
}
