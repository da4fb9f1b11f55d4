//! The window assigner: it rejects the rows that are late, and appends to the others the window, pane or time that
//! later nodes group them by.
//!
//! The plan's [`Placement`] says what is appended. A pane is a span of time that overlapping windows share, and
//! [`Placement::InTime`] means "not late": it has no windows, and appends nothing.
//!
//! The plan's [`Basis`] says what closes windows: the input's watermark, the wall clock, the windows of an earlier
//! stage, or only the end of the input. "The watermark" in this file is how far that basis has come.
//!
//! With [`Basis::Watermark`], a row is judged by its own [`Tag::Watermark`], which is its partition's watermark just
//! before it, so lateness does not depend on where batches end. With any basis, a row of a log is never let into a
//! window that later nodes have been told to close, whether in this run or in an earlier one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_planner::{Basis, Placement, Windows};

use super::failing_rows::FailingRows;
use super::progress::{AFTER_ALL_ROWS, ProgressStep, Silence};
use super::{Checkpointed, Environment, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag, ints};
use crate::data::column::{time_text, timestamps};
use crate::nodes::{PerPort, Port};
use crate::parallel::lock;
use crate::rejects::RejectReason;
use crate::{NodeReadings, Result};

/// Overlapping windows make many rows of one, so a batch is cut to give about this many rows at a time.
const MAX_OUTPUT_ROWS: usize = 1 << 18;

pub(crate) struct WindowAssigner<'a> {
    plan: &'a weir_planner::Assign,
    env: &'a Environment<'a>,
    /// Takes the rows whose time is null, and describes the late ones as rejects.
    failures: FailingRows<'a>,
    /// This is false over a table, whose changes come only for windows that are still open.
    checks_lateness: bool,
    /// The furthest that the plan's [`Basis`] has come.
    watermark: i64,
    /// When the input last ended, in this run or an earlier one, that closed every window up to this time.
    closed_by_end_of_input: i64,
    /// The windows that end by this time had closed under a shorter `lateness`. Their state is gone, so they stay closed.
    dropped_until: i64,
    /// The watermark that would close the windows of all rows so far. For sessions, the gap has yet to be added.
    watermark_to_close_all: AtomicI64,
    /// How messages name the column that gives a row's time.
    time_name: &'a str,
    late: Mutex<LateTotals>,
}

/// The operator state. Its fields are described on [`WindowAssigner`].
#[derive(Serialize, Deserialize)]
struct AssignerState {
    watermark: i64,
    #[serde(rename = "sealed")]
    closed_by_end_of_input: i64,
    #[serde(rename = "needed")]
    watermark_to_close_all: i64,
    /// Versions 1 to 3 lack these two. Their state is used only with the `lateness` that it had.
    #[serde(default)]
    lateness: Option<i64>,
    #[serde(rename = "dropped", default, skip_serializing_if = "Option::is_none")]
    dropped_until: Option<i64>,
}

impl AssignerState {
    /// The latest end of a window that stays closed, when the state goes on with this `lateness`.
    fn dropped_until(&self, lateness: i64) -> i64 {
        let closed = self.watermark.max(self.closed_by_end_of_input);
        let by_shorter_lateness =
            self.lateness.filter(|earlier| *earlier < lateness).map(|it| closed.saturating_sub(it));
        self.dropped_until.max(by_shorter_lateness).unwrap_or(i64::MIN)
    }
}

/// The late rows of this run, for metrics.
#[derive(Default)]
struct LateTotals {
    rows: u64,
    /// An estimate of how far those rows were behind the watermark, summed over all of them.
    seconds: f64,
}

/// A row that is about to be assigned.
struct TimedRow {
    /// The row's index in its chunk.
    row: u32,
    time: i64,
    /// The watermark that decides whether this row is late.
    watermark: i64,
}

/// What becomes of one chunk's rows.
struct Assignments {
    /// The input row of each output row. A row that is in several open windows is listed once for each.
    rows: Vec<u32>,
    /// The values of the first appended column: the window's start, the pane's number, or the row's time.
    first_column: Vec<i64>,
    /// The values of the second appended column, if there is one: the window's end, or the number of the first open
    /// window that has the pane.
    second_column: Vec<i64>,
    late_rows: Vec<u32>,
}

impl Assignments {
    fn with_capacity(rows: usize) -> Self {
        Assignments {
            rows: Vec::with_capacity(rows),
            first_column: Vec::with_capacity(rows),
            second_column: Vec::with_capacity(rows),
            late_rows: Vec::new(),
        }
    }

    #[inline]
    fn push(&mut self, row: u32, first: i64, second: i64) {
        self.rows.push(row);
        self.first_column.push(first);
        self.second_column.push(second);
    }
}

/// The pane of the previous row. The next row is most often in the same one, which saves working out its windows.
#[derive(Default)]
struct CurrentPane {
    number: i64,
    times: Range<i64>,
}

impl CurrentPane {
    /// Moves to the pane that contains `time`, and returns whether that is a different pane.
    #[inline]
    fn move_to(&mut self, time: i64, windows: &Windows) -> bool {
        let moves = !self.times.contains(&time);
        if moves {
            self.number = windows.pane_at(time);
            self.times = windows.pane_start(self.number)..windows.pane_start(self.number + 1);
        }
        moves
    }
}

impl<'a> WindowAssigner<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a weir_planner::Assign) -> Result<Self> {
        let state = setup.operator_state()?.unwrap_or(AssignerState {
            watermark: i64::MIN,
            closed_by_end_of_input: i64::MIN,
            watermark_to_close_all: i64::MIN,
            lateness: None,
            dropped_until: None,
        });
        Ok(WindowAssigner {
            plan,
            env: setup.env,
            failures: FailingRows::new(setup, Port::FIRST),
            checks_lateness: !setup.inputs[Port::FIRST].is_table,
            watermark: state.watermark,
            closed_by_end_of_input: state.closed_by_end_of_input,
            dropped_until: state.dropped_until(plan.lateness),
            watermark_to_close_all: state.watermark_to_close_all.into(),
            late: Mutex::default(),
            time_name: plan.column.map_or("the watermark's column", |column| &setup.columns(Port::FIRST)[column].name),
        })
    }

    /// The lowest watermark that a row can be judged by, because later nodes have already acted on it.
    fn min_watermark(&self) -> i64 {
        if self.checks_lateness { self.watermark.max(self.closed_by_end_of_input) } else { i64::MIN }
    }

    /// How far the plan's basis has come once the input has reached `input`, and the wall clock shows `now`.
    fn watermark_after(&self, input: ProgressStep, now: i64) -> i64 {
        self.watermark.max(match self.plan.basis {
            Basis::Watermark => input.watermark,
            Basis::End => i64::MIN,
            Basis::Arrival => now,
            Basis::WindowStart => input.oldest_open_start,
            Basis::WindowEnd(lateness) => input.watermark.saturating_sub(lateness),
        })
    }

    /// What later nodes are told when the input has reached `input`, and the basis has thereby reached `reached`.
    fn output_step(&self, input: ProgressStep, reached: i64) -> ProgressStep {
        let closed = reached.max(self.closed_by_end_of_input);
        match &self.plan.placement {
            Placement::InTime { .. } => ProgressStep { watermark: reached, ..input },
            // A row right at the watermark can still join a session that ends there.
            Placement::Session { .. } => {
                ProgressStep { watermark: closed.saturating_sub(1), oldest_open_start: closed, ..input }
            }
            Placement::Windows(windows) | Placement::Panes(windows) => {
                let oldest_open_start = if closed == i64::MIN {
                    i64::MIN
                } else {
                    windows.start(windows.first_ending_after(closed.saturating_sub(self.plan.lateness)))
                };
                ProgressStep { watermark: closed, oldest_open_start, ..input }
            }
        }
    }

    fn assign_rows(&self, rows: impl Iterator<Item = TimedRow>, capacity: usize) -> Assignments {
        match &self.plan.placement {
            Placement::Windows(windows) => self.assign_to_windows(rows, capacity, windows),
            Placement::Panes(windows) => self.assign_to_panes(rows, capacity, windows),
            Placement::Session { .. } | Placement::InTime { .. } => self.keep_rows_not_late(rows, capacity),
        }
    }

    /// Gives a row one copy for each of its windows that is open. A row is late if there is none.
    fn assign_to_windows(
        &self,
        rows: impl Iterator<Item = TimedRow>,
        capacity: usize,
        windows: &Windows,
    ) -> Assignments {
        let lateness = self.plan.lateness;
        let mut assigned = Assignments::with_capacity(capacity);
        let mut closes_all = i64::MIN;
        let mut pane = CurrentPane::default();
        let mut windows_of_pane: Vec<Range<i64>> = Vec::new();

        for TimedRow { row, time, watermark } in rows {
            if pane.move_to(time, windows) {
                // A cumulating window repeats the one before it if a change of the clocks skipped its last pane.
                let covering = windows.covering(pane.number).filter(|window| !windows.is_repeat(*window));
                windows_of_pane.clear();
                windows_of_pane.extend(covering.map(|window| windows.start(window)..windows.end(window)));
                windows_of_pane.retain(|window| window.end > self.dropped_until);
                for window in &windows_of_pane {
                    closes_all = closes_all.max(window.end + lateness);
                }
            }

            let rows_before = assigned.rows.len();
            for window in &windows_of_pane {
                if window.end + lateness > watermark {
                    assigned.push(row, window.start, window.end);
                }
            }
            if assigned.rows.len() == rows_before {
                assigned.late_rows.push(row);
            }
        }
        self.watermark_to_close_all.fetch_max(closes_all, Relaxed);
        assigned
    }

    /// Gives a row its pane, and the first of the pane's windows that is open. A row is late if there is none.
    fn assign_to_panes(&self, rows: impl Iterator<Item = TimedRow>, capacity: usize, windows: &Windows) -> Assignments {
        let mut assigned = Assignments::with_capacity(capacity);
        let mut closes_all = i64::MIN;
        let mut pane = CurrentPane::default();
        let mut first_window = 0;
        let mut first_window_end = 0;
        let mut last_window_end = 0;

        for TimedRow { row, time, watermark } in rows {
            if pane.move_to(time, windows) {
                let covering = windows.covering(pane.number);
                first_window = *covering.start();
                first_window_end = windows.end(first_window);
                last_window_end = windows.end(*covering.end());
                closes_all = closes_all.max(last_window_end);
            }

            if first_window_end > watermark {
                assigned.push(row, pane.number, first_window);
            } else if last_window_end > watermark {
                assigned.push(row, pane.number, windows.first_ending_after(watermark));
            } else {
                assigned.late_rows.push(row);
            }
        }
        self.watermark_to_close_all.fetch_max(closes_all, Relaxed);
        assigned
    }

    /// Keeps each row whose time is not before the watermark, and lists that time. Only sessions go on to append it.
    fn keep_rows_not_late(&self, rows: impl Iterator<Item = TimedRow>, capacity: usize) -> Assignments {
        let mut assigned = Assignments::with_capacity(capacity);
        let mut closes_all = i64::MIN;
        for TimedRow { row, time, watermark } in rows {
            if time < watermark {
                assigned.late_rows.push(row);
            } else {
                assigned.rows.push(row);
                assigned.first_column.push(time);
                closes_all = closes_all.max(time);
            }
        }
        self.watermark_to_close_all.fetch_max(closes_all, Relaxed);
        assigned
    }

    /// Each row's time: that of the plan's column, or else that of the watermark's column, or else the wall clock's.
    fn time_column(&self, chunk: &Chunk, now: i64) -> ArrayRef {
        if let Some(column) = self.plan.column {
            return chunk.columns[column].clone();
        }
        match chunk.tag(Tag::Time) {
            Some(times) if self.plan.basis != Basis::Arrival => times.clone(),
            _ => timestamps(vec![now.max(self.min_watermark()); chunk.rows]),
        }
    }

    fn assign_chunk(&self, mut chunk: Chunk, kind: BatchKind, now: i64) -> Result<Chunk> {
        let time_column = self.time_column(&chunk, now);
        let times = ints(&time_column);
        let min_watermark = self.min_watermark();
        let watermarks = chunk.tag(Tag::Watermark).filter(|_| self.plan.basis == Basis::Watermark).map(ints);
        let watermark_of = |row: usize| watermarks.as_ref().map_or(min_watermark, |own| own[row].max(min_watermark));
        // A table's rows get new keys, so they take the long way.
        let is_plain = chunk.row_keys().is_none() && time_column.null_count() == 0;
        if is_plain && let Some(appended) = self.assign_all_alike(&times, watermark_of) {
            chunk.columns.extend(appended);
            return Ok(chunk);
        }
        let timed_row = |row: usize| TimedRow { row: row as u32, time: times[row], watermark: watermark_of(row) };

        let Assignments { rows, first_column, second_column, late_rows } =
            match time_column.nulls().filter(|nulls| nulls.null_count() > 0) {
                None => self.assign_rows((0..chunk.rows).map(timed_row), chunk.rows),
                Some(nulls) => {
                    let message = format!("the row has no time: `{}` is null", self.time_name);
                    let failed: BTreeMap<_, _> =
                        (0..chunk.rows).filter(|row| nulls.is_null(*row)).map(|row| (row, message.clone())).collect();
                    self.failures.record(&chunk, failed, kind)?;
                    self.assign_rows(nulls.valid_indices().map(timed_row), chunk.rows)
                }
            };

        // The metric takes all of a chunk's late rows to be as late as the one in the middle.
        if let Some(row) = late_rows.get(late_rows.len() / 2).map(|row| *row as usize) {
            let seconds_behind = watermark_of(row).saturating_sub(times[row]) as f64 / 1e6;
            let mut totals = lock(&self.late);
            totals.rows += late_rows.len() as u64;
            totals.seconds += seconds_behind * late_rows.len() as f64;
        }
        self.env.rejects.add_late(&late_rows, &**self.env.host, |row| {
            let time = time_text(times[row]);
            let watermark = time_text(watermark_of(row));
            let message = format!("its time is {time}, and the watermark was at {watermark}");
            self.failures.reject(RejectReason::Late, &chunk, row, message)
        });

        chunk.expand(rows, 0, self.appended_columns(first_column.into(), second_column.into()))
    }

    fn appended_columns(&self, first: ScalarBuffer<i64>, second: ScalarBuffer<i64>) -> Vec<ArrayRef> {
        match self.plan.placement {
            Placement::Windows(_) => vec![timestamps(first), timestamps(second)],
            Placement::Panes(_) => {
                vec![Arc::new(Int64Array::new(first, None)), Arc::new(Int64Array::new(second, None))]
            }
            Placement::Session { .. } => vec![timestamps(first)],
            Placement::InTime { .. } => Vec::new(),
        }
    }

    /// The fast path, for a chunk in which no row is behind its watermark, and all have the same one window or pane.
    /// Returns the columns to append.
    fn assign_all_alike(
        &self,
        times: &ScalarBuffer<i64>,
        watermark_of: impl Fn(usize) -> i64,
    ) -> Option<Vec<ArrayRef>> {
        let (mut earliest, mut latest, mut is_any_behind) = (*times.first()?, i64::MIN, false);
        for (row, time) in times.iter().copied().enumerate() {
            (earliest, latest) = (earliest.min(time), latest.max(time));
            is_any_behind |= time < watermark_of(row);
        }
        let by_time_alone = matches!(self.plan.placement, Placement::Session { .. } | Placement::InTime { .. });
        let is_one_pane = match &self.plan.placement {
            Placement::Windows(windows) if windows.overlap() => false,
            Placement::Windows(windows) | Placement::Panes(windows) => {
                windows.pane_at(earliest) == windows.pane_at(latest)
            }
            _ => true,
        };
        if is_any_behind || !is_one_pane {
            return None;
        }

        // No window of a row ends by the row's own time, so the latest row stands for all.
        let assigned = self.assign_rows(std::iter::once(TimedRow { row: 0, time: latest, watermark: latest }), 1);
        let repeated = |column: Vec<i64>| column.repeat(times.len()).into();
        let first = if by_time_alone { times.clone() } else { repeated(assigned.first_column) };
        (assigned.rows.len() == 1).then(|| self.appended_columns(first, repeated(assigned.second_column)))
    }
}

impl Operator for WindowAssigner<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let kind = batch.kind;
        let smaller_batches = match &self.plan.placement {
            Placement::Windows(windows) if windows.overlap() => {
                batch.split(MAX_OUTPUT_ROWS.div_ceil(windows.covering(0).count() + 1))
            }
            _ => vec![batch.chunks],
        };
        for chunks in smaller_batches {
            out(Batch::new(chunks, kind).map(|chunk| self.assign_chunk(chunk, kind, now))?)?;
        }
        Ok(())
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: OutputCollector) -> Result<Progress> {
        let input = inputs[Port::FIRST];
        // A step is the progress just after one row of the batch. The wall clock moves only after the whole batch, so
        // it has no part in the steps.
        let steps =
            input.steps.iter().map(|step| self.output_step(*step, self.watermark_after(*step, i64::MIN))).collect();
        let after_batch = ProgressStep {
            ordinal: AFTER_ALL_ROWS,
            watermark: input.watermark,
            oldest_open_start: input.oldest_open_start,
        };
        self.watermark = self.watermark_after(after_batch, now);

        let closes_all = self.watermark_to_close_all.load(Relaxed);
        if input.ended && self.checks_lateness && closes_all > i64::MIN {
            self.closed_by_end_of_input = match self.plan.placement {
                // A row exactly `gap` after the last would still join its session, hence the 1.
                Placement::Session { gap } => closes_all + gap + 1,
                // No later node releases rows at the end of the input, so the end closes nothing.
                Placement::InTime { flushes: false } => i64::MIN,
                Placement::InTime { flushes: true } | Placement::Windows(_) | Placement::Panes(_) => closes_all,
            };
        }
        let ProgressStep { watermark, oldest_open_start, .. } = self.output_step(after_batch, self.watermark);

        // A stream is silent while none of its partitions has anything to read. Windows that go by the wall clock wait
        // for no row, so theirs never is. Other windows drop `advances_from`, which lets an idle stream's watermark
        // follow the wall clock, since a later `union` that ran ahead of them would find their rows late.
        let silence = if self.plan.basis == Basis::Arrival {
            None
        } else {
            input.silence.clone().map(|silence| Silence { advances_from: None, ..silence })
        };
        let present =
            if matches!(self.plan.basis, Basis::Watermark | Basis::Arrival) { self.watermark } else { i64::MIN };
        Ok(Progress { watermark, oldest_open_start, present, steps, silence, ..input.clone() })
    }

    fn conclude(&mut self, _: OutputCollector) -> Result<()> {
        self.failures.conclude()
    }
}

impl Checkpointed for WindowAssigner<'_> {
    fn backfill_finished(&mut self) {
        self.failures.backfill_finished();
    }

    fn operator_state(&self) -> Json {
        json!(AssignerState {
            watermark: self.watermark,
            closed_by_end_of_input: self.closed_by_end_of_input,
            watermark_to_close_all: self.watermark_to_close_all.load(Relaxed),
            lateness: Some(self.plan.lateness),
            dropped_until: Some(self.dropped_until).filter(|until| *until > i64::MIN),
        })
    }

    fn catch_up_with(&mut self, earlier: &Json) {
        let Ok(earlier) = AssignerState::deserialize(earlier) else { return };
        self.dropped_until = self.dropped_until.max(earlier.dropped_until(self.plan.lateness));
        self.watermark = self.watermark.max(earlier.watermark).max(earlier.closed_by_end_of_input);
    }
}

impl Inspected for WindowAssigner<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        let late = lock(&self.late);
        readings.judged_rows = readings.rows_in;
        readings.late_rows = late.rows;
        readings.late_seconds = late.seconds;
    }
}
