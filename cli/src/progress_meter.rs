//! Shows a run's progress on a terminal: a bar while a long run lasts, and a last line with its rows, time and rate.
//!
//! Nothing is shown if standard error is not a terminal.

use std::io::{IsTerminal, stderr, stdout};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use weir_exec::{Stats, lock};
use weir_planner::physical::{Node, Op, Plan};
use weir_planner::{DataLocation, Emit};

use crate::log::log_message;

/// The bar appears only after this long, so that a short run does not flicker.
const BAR_DELAY: Duration = Duration::from_millis(500);
/// The length of the bar, in indicatif's units.
const BAR_STEPS: f64 = 1000.0;

pub(crate) struct ProgressMeter {
    started: Instant,
    /// False if there is no terminal, or if the flow writes its rows to that terminal while it runs.
    may_draw: bool,
    bar: Mutex<Option<ProgressBar>>,
}

impl ProgressMeter {
    pub(crate) fn new(plan: &Plan) -> ProgressMeter {
        let shares_the_screen = plan.nodes.iter().any(streams_to_stdout) && stdout().is_terminal();
        let may_draw = stderr().is_terminal() && !shares_the_screen;
        ProgressMeter { started: Instant::now(), may_draw, bar: Mutex::new(None) }
    }

    /// `done` is the share of the input that has been read, if that is known.
    pub(crate) fn update(&self, stats: &Stats, done: Option<f64>) {
        if !self.may_draw || self.started.elapsed() < BAR_DELAY {
            return;
        }
        // The final rows come next, and they need the screen.
        if done == Some(1.0) {
            return self.clear();
        }
        let mut bar = lock(&self.bar);
        let bar = bar.get_or_insert_with(|| ProgressBar::new(BAR_STEPS as u64));
        let template = if done.is_some() { "{bar:30} {percent:>3}%  {msg}" } else { "{msg}" };
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        bar.set_position((done.unwrap_or(0.0) * BAR_STEPS) as u64);
        bar.set_message(summary(stats.rows_in, self.started.elapsed()));
    }

    /// Takes the bar off the screen while `log` writes.
    pub(crate) fn suspend_while(&self, log: impl FnOnce()) {
        match &*lock(&self.bar) {
            Some(bar) => bar.suspend(log),
            None => log(),
        }
    }

    fn clear(&self) {
        if let Some(bar) = lock(&self.bar).take() {
            bar.finish_and_clear();
        }
    }

    /// Removes the bar. `stats` is None if the run has failed, and then there is no last line.
    pub(crate) fn finish(&self, stats: Option<&Stats>) {
        self.clear();
        if let Some(stats) = stats
            && stderr().is_terminal()
        {
            log_message(&summary(stats.rows_in, self.started.elapsed()));
        }
    }
}

/// Whether `node` writes rows to standard output before the input has ended.
fn streams_to_stdout(node: &Node) -> bool {
    let Op::Sink(sink) = &node.op else { return false };
    let location = sink.options.as_ref().map(|options| options.connector().location);
    location == Some(DataLocation::StandardStream) && !matches!(sink.emit, Emit::Final { .. })
}

fn summary(rows: u64, time: Duration) -> String {
    let noun = if rows == 1 { "row" } else { "rows" };
    let rate = rows as f64 / time.as_secs_f64();
    format!("{} {noun} in {time:.1?}, {} rows/s", HumanCount(rows), HumanCount(rate as u64))
}
