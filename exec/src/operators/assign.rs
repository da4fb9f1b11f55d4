//! Judges each row's time, rejects the late rows, and tells the others where they belong.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, Int64Array, TimestampMicrosecondArray};
use arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_planner::{Basis, Placement, UTC, Windows};
use weir_values::write_timestamp;

use super::failures::Failures;
use super::progress::{AFTER_ALL_ROWS, Silence, Step};
use super::{Checkpointed, Environment, Inspected, Operator, Out, Progress, Setup};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag, ints};
use crate::nodes::{PerPort, Port};
use crate::parallel::lock;
use crate::rejects::Reason;
use crate::{NodeReadings, Result};

/// Overlapping windows make many rows of one, so a batch is cut to give about this many at a time.
const MOST_PLACED: usize = 1 << 18;

#[derive(Serialize, Deserialize)]
struct Marks {
    /// The furthest that the basis has come.
    watermark: i64,
    /// The end of an input closed everything up to here.
    sealed: i64,
    /// What would close everything so far.
    needed: i64,
}

pub struct Assign<'a> {
    plan: &'a weir_planner::Assign,
    env: &'a Environment<'a>,
    failures: Failures<'a>,
    /// A table's changes come only for windows that are open.
    judges: bool,
    watermark: i64,
    sealed: i64,
    needed: AtomicI64,
    time_name: &'a str,
    /// How many rows were late, and by about how many seconds in all.
    late: Mutex<(u64, f64)>,
}

pub fn time_text(time: i64) -> String {
    let mut text = Vec::new();
    write_timestamp(time, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

pub fn timestamps(times: impl Into<ScalarBuffer<i64>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::new(times.into(), None).with_timezone(UTC))
}

/// The rows that stay, one for each place that they go to, with the columns that say where.
#[derive(Default)]
struct Placed {
    rows: Vec<u32>,
    columns: [Vec<i64>; 2],
    late: Vec<u32>,
}

impl Placed {
    #[inline]
    fn push(&mut self, row: u32, first: i64, second: i64) {
        self.rows.push(row);
        self.columns[0].push(first);
        self.columns[1].push(second);
    }
}

/// The pane of the last row, which is most often the next one's too.
#[derive(Default)]
struct Pane {
    number: i64,
    times: Range<i64>,
}

impl Pane {
    /// Whether it had to move.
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

impl<'a> Assign<'a> {
    pub fn new(setup: &Setup<'a>, plan: &'a weir_planner::Assign) -> Result<Self> {
        let marks =
            setup.operator_state()?.unwrap_or(Marks { watermark: i64::MIN, sealed: i64::MIN, needed: i64::MIN });
        Ok(Assign {
            plan,
            env: setup.env,
            failures: Failures::new(setup, Port::FIRST),
            judges: !setup.inputs[Port::FIRST].is_table,
            watermark: marks.watermark,
            sealed: marks.sealed,
            needed: marks.needed.into(),
            late: Mutex::default(),
            time_name: plan.column.map_or("the watermark's column", |column| &setup.columns(Port::FIRST)[column].name),
        })
    }

    fn floor(&self) -> i64 {
        if self.judges { self.watermark.max(self.sealed) } else { i64::MIN }
    }

    /// How far the basis has come once the input has taken `step`, and the clock shows `now`.
    fn reached(&self, step: Step, now: i64) -> i64 {
        self.watermark.max(match self.plan.basis {
            Basis::Watermark => step.watermark,
            Basis::End => i64::MIN,
            Basis::Arrival => now,
            Basis::WindowStart => step.open_start,
            Basis::WindowEnd(lateness) => step.watermark.saturating_sub(lateness),
        })
    }

    /// What later stages are told of the input's `step`, with which the basis has `reached` this time.
    fn passed_on(&self, step: Step, reached: i64) -> Step {
        let floor = reached.max(self.sealed);
        let (watermark, open_start) = match &self.plan.placement {
            Placement::InTime { .. } => (reached, step.open_start),
            // A row right at the watermark can still join a session that ends there.
            Placement::Session { .. } => (floor.saturating_sub(1), floor),
            _ if floor == i64::MIN => (floor, floor),
            Placement::Windows(windows) | Placement::Panes(windows) => {
                (floor, windows.start(windows.first_ending_after(floor.saturating_sub(self.plan.lateness))))
            }
        };
        Step { watermark, open_start, ..step }
    }

    /// `rows` gives each row's number, its time, and the watermark that it is judged by.
    fn place(&self, rows: impl Iterator<Item = (u32, i64, i64)>, capacity: usize) -> Placed {
        let columns = [(); 2].map(|()| Vec::with_capacity(capacity));
        let mut placed = Placed { rows: Vec::with_capacity(capacity), columns, late: Vec::new() };
        let (mut pane, mut needed, lateness) = (Pane::default(), i64::MIN, self.plan.lateness);
        match &self.plan.placement {
            Placement::Windows(windows) => {
                let mut bounds = Vec::new();
                for (row, time, mark) in rows {
                    if pane.move_to(time, windows) {
                        let covering = windows.covering(pane.number).filter(|window| !windows.is_repeat(*window));
                        bounds.clear();
                        bounds.extend(covering.map(|window| (windows.start(window), windows.end(window))));
                        needed = bounds.iter().fold(needed, |needed, (_, end)| needed.max(end + lateness));
                    }
                    let before = placed.rows.len();
                    for (start, end) in &bounds {
                        if end + lateness > mark {
                            placed.push(row, *start, *end);
                        }
                    }
                    if placed.rows.len() == before {
                        placed.late.push(row);
                    }
                }
            }
            Placement::Panes(windows) => {
                let (mut first, mut first_end, mut last_end) = (0, 0, 0);
                for (row, time, mark) in rows {
                    if pane.move_to(time, windows) {
                        let covering = windows.covering(pane.number);
                        first = *covering.start();
                        (first_end, last_end) = (windows.end(first), windows.end(*covering.end()));
                        needed = needed.max(last_end);
                    }
                    match () {
                        _ if first_end > mark => placed.push(row, pane.number, first),
                        _ if last_end > mark => placed.push(row, pane.number, windows.first_ending_after(mark)),
                        _ => placed.late.push(row),
                    }
                }
            }
            Placement::Session { .. } | Placement::InTime { .. } => {
                for (row, time, mark) in rows {
                    if time < mark {
                        placed.late.push(row);
                    } else {
                        placed.rows.push(row);
                        placed.columns[0].push(time);
                        needed = needed.max(time);
                    }
                }
            }
        }
        self.needed.fetch_max(needed, Relaxed);
        placed
    }

    fn apply(&self, chunk: Chunk, kind: BatchKind, now: i64) -> Result<Chunk> {
        let floor = self.floor();
        let column = match self.plan.column {
            Some(column) => chunk.columns[column].clone(),
            None => match chunk.tag(Tag::Time).filter(|_| self.plan.basis != Basis::Arrival) {
                Some(times) => times.clone(),
                None => timestamps(vec![now.max(floor); chunk.rows]),
            },
        };
        let times = ints(&column);
        let marks = chunk.tag(Tag::Watermark).filter(|_| self.plan.basis == Basis::Watermark).map(ints);
        let mark = |row: usize| marks.as_ref().map_or(floor, |marks| marks[row].max(floor));
        let judged = |row: usize| (row as u32, times[row], mark(row));
        let Placed { rows, columns: [first, second], late } =
            match column.nulls().filter(|nulls| nulls.null_count() > 0) {
                None => self.place((0..chunk.rows).map(judged), chunk.rows),
                Some(nulls) => {
                    let message = format!("the row has no time: `{}` is null", self.time_name);
                    let failed: BTreeMap<_, _> =
                        (0..chunk.rows).filter(|row| nulls.is_null(*row)).map(|row| (row, message.clone())).collect();
                    self.failures.record(&chunk, failed, kind)?;
                    self.place(nulls.valid_indices().map(judged), chunk.rows)
                }
            };
        // One row in the middle speaks for the chunk.
        if let Some(row) = late.get(late.len() / 2).map(|row| *row as usize) {
            let (behind, mut all) = (mark(row).saturating_sub(times[row]) as f64 / 1e6, lock(&self.late));
            *all = (all.0 + late.len() as u64, all.1 + behind * late.len() as f64);
        }
        self.env.rejects.add_late(&late, &**self.env.host, |row| {
            let message =
                format!("its time is {}, and the watermark was at {}", time_text(times[row]), time_text(mark(row)));
            self.failures.reject(Reason::Late, &chunk, row, message)
        });
        let appended = match self.plan.placement {
            Placement::Windows(_) => vec![timestamps(first), timestamps(second)],
            Placement::Panes(_) => {
                [first, second].map(|numbers| Arc::new(Int64Array::from(numbers)) as ArrayRef).into()
            }
            Placement::Session { .. } => vec![timestamps(first)],
            Placement::InTime { .. } => Vec::new(),
        };
        chunk.expand(rows, 0, appended)
    }
}

impl Operator for Assign<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        let kind = batch.kind;
        let pieces = match &self.plan.placement {
            Placement::Windows(windows) if windows.overlap() => {
                batch.split(MOST_PLACED.div_ceil(windows.covering(0).count() + 1))
            }
            _ => vec![batch.chunks],
        };
        pieces
            .into_iter()
            .try_for_each(|chunks| out(Batch::new(chunks, kind).map(|chunk| self.apply(chunk, kind, now))?))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let steps = progress.steps.iter().map(|step| self.passed_on(*step, self.reached(*step, i64::MIN))).collect();
        let last = Step { ordinal: AFTER_ALL_ROWS, watermark: progress.watermark, open_start: progress.open_start };
        self.watermark = self.reached(last, now);
        let needed = self.needed.load(Relaxed);
        if progress.ended && self.judges && needed > i64::MIN {
            self.sealed = match self.plan.placement {
                Placement::Session { gap } => needed + gap + 1,
                Placement::InTime { flushes: false } => i64::MIN,
                _ => needed,
            };
        }
        let Step { watermark, open_start, .. } = self.passed_on(last, self.watermark);
        // Windows that go by the clock wait for no row. Others are moved on by their own watermark alone, since a later
        // `union` that ran ahead of them would find their rows late.
        let silence = progress.silence.clone().filter(|_| self.plan.basis != Basis::Arrival);
        let silence = silence.map(|silence| Silence { advances_from: None, ..silence });
        Ok(Progress { watermark, open_start, steps, silence, ..progress.clone() })
    }

    fn conclude(&mut self, _: Out) -> Result<()> {
        self.failures.conclude()
    }
}

impl Checkpointed for Assign<'_> {
    fn caught_up(&mut self) {
        self.failures.caught_up();
    }

    fn operator_state(&self) -> Json {
        json!(Marks { watermark: self.watermark, sealed: self.sealed, needed: self.needed.load(Relaxed) })
    }
}

impl Inspected for Assign<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        readings.judged_rows = readings.rows_in;
        (readings.late_rows, readings.late_seconds) = *lock(&self.late);
    }
}
