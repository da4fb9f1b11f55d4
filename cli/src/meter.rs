//! On a terminal: a progress bar for long runs, and a last line of rows, time and rate.

use std::io::{IsTerminal, stderr, stdout};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use weir_exec::Stats;
use weir_planner::{DataLocation, Emit, Op, Plan};

use crate::say;

/// A shorter run needs no bar.
const LONG: Duration = Duration::from_millis(500);
const STEPS: f64 = 1000.0;

pub struct Meter {
    started: Instant,
    /// Not while rows are being written to the same screen.
    may_draw: bool,
    bar: Mutex<Option<ProgressBar>>,
}

impl Meter {
    pub fn new(plan: &Plan) -> Meter {
        let streams_to_stdout = plan.nodes.iter().any(|node| match &node.op {
            Op::Sink(sink) => {
                sink.options
                    .as_ref()
                    .is_some_and(|options| options.connector().location == DataLocation::StandardStream)
                    && !matches!(sink.emit, Emit::Final { .. })
            }
            _ => false,
        });
        let may_draw = stderr().is_terminal() && !(streams_to_stdout && stdout().is_terminal());
        Meter { started: Instant::now(), may_draw, bar: Mutex::new(None) }
    }

    pub fn update(&self, stats: &Stats, done: Option<f64>) {
        if !self.may_draw || self.started.elapsed() < LONG {
            return;
        }
        // The final rows come next, and need the screen.
        if done == Some(1.0) {
            return self.clear();
        }
        let Ok(mut bar) = self.bar.lock() else { return };
        let bar = bar.get_or_insert_with(|| ProgressBar::new(STEPS as u64));
        let template = if done.is_some() { "{bar:30} {percent:>3}%  {msg}" } else { "{msg}" };
        ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
        bar.set_position((done.unwrap_or(0.0) * STEPS) as u64);
        bar.set_message(summary(stats.rows_in, self.started.elapsed()));
    }

    /// Takes the bar off the screen while `log` writes.
    pub fn aside(&self, log: impl FnOnce()) {
        match self.bar.lock().as_deref() {
            Ok(Some(bar)) => bar.suspend(log),
            _ => log(),
        }
    }

    fn clear(&self) {
        self.bar.lock().ok().and_then(|mut bar| bar.take()).iter().for_each(ProgressBar::finish_and_clear);
    }

    /// `stats` are those of a run that has not failed.
    pub fn finish(&self, stats: Option<&Stats>) {
        self.clear();
        if let Some(stats) = stats.filter(|_| stderr().is_terminal()) {
            say(&summary(stats.rows_in, self.started.elapsed()));
        }
    }
}

fn summary(rows: u64, time: Duration) -> String {
    let (noun, rate) = (if rows == 1 { "row" } else { "rows" }, rows as f64 / time.as_secs_f64());
    format!("{} {noun} in {time:.1?}, {} rows/s", HumanCount(rows), HumanCount(rate as u64))
}
