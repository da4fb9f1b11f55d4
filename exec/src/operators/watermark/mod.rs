//! Keeps each partition's watermark, tags every row with its own, and says how far all of them have come.

mod steps;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, Int64Array};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_planner::{Column, Node};
use weir_values::duration_text;

use super::assign::time_text;
use super::progress::Silence;
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::nodes::{PerPort, Port};
use crate::rejects::Origin;
use crate::{Host, NodeReadings, Partition, Result, Stats, parallel};
use steps::Rise;

/// How long a silent partition may hold the others back before that is said.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Marks {
    partitions: BTreeMap<u32, i64>,
    /// The largest that any partition has had.
    reached: i64,
    /// What later stages were last told.
    told: i64,
}

#[derive(Default)]
struct PartitionSilence {
    length: Duration,
    broken: bool,
    warned: bool,
}

pub struct Watermark<'a> {
    plan: &'a weir_planner::Watermark,
    host: &'a dyn Host,
    node: &'a Node,
    input: &'a [Column],
    marks: Marks,
    silences: BTreeMap<u32, PartitionSilence>,
    /// How long the source has been listened to without having any partition, as a glob that matches no file yet.
    without_partitions: Duration,
    /// Of this batch, if its rows are numbered.
    rises: Vec<Rise>,
    /// The partition whose silence has held the watermark back the longest, once that is worth saying.
    holder: Option<(Arc<str>, Duration)>,
    ahead_rows: u64,
}

/// A chunk's times, of which those that must not move the watermark are the smallest possible.
struct Times {
    counted: arrow::buffer::ScalarBuffer<i64>,
    largest: i64,
    ahead: Vec<usize>,
}

impl Times {
    fn of(chunk: &Chunk, column: usize, latest: i64) -> Times {
        let (times, nulls) = (chunk.ints(column), chunk.columns[column].nulls());
        let largest = |times: &[i64]| times.iter().copied().max().unwrap_or(i64::MIN);
        let plain = Times { largest: largest(&times), counted: times.clone(), ahead: Vec::new() };
        if nulls.is_none() && plain.largest <= latest {
            return plain;
        }
        let is_valid = |row: usize| nulls.is_none_or(|nulls| nulls.is_valid(row));
        let counted = |row: usize| if is_valid(row) && times[row] <= latest { times[row] } else { i64::MIN };
        let counted: Vec<i64> = (0..chunk.rows).map(counted).collect();
        let ahead = (0..chunk.rows).filter(|row| is_valid(*row) && times[*row] > latest).collect();
        Times { largest: largest(&counted), counted: counted.into(), ahead }
    }
}

impl<'a> Watermark<'a> {
    pub fn new(setup: &Setup<'a>, plan: &'a weir_planner::Watermark) -> Result<Self> {
        let marks =
            setup.operator_state()?.unwrap_or(Marks { partitions: BTreeMap::new(), reached: i64::MIN, told: i64::MIN });
        Ok(Watermark {
            plan,
            host: &**setup.env.host,
            node: setup.node,
            input: setup.columns(Port::FIRST),
            marks,
            silences: BTreeMap::new(),
            without_partitions: Duration::ZERO,
            rises: Vec::new(),
            holder: None,
            ahead_rows: 0,
        })
    }

    fn mark(&self, partition: &Partition) -> i64 {
        self.marks.partitions.get(&partition.id).copied().unwrap_or(i64::MIN)
    }

    fn count_ahead(&mut self, chunk: &Chunk, ahead: &[usize]) {
        let before = self.ahead_rows;
        self.ahead_rows += ahead.len() as u64;
        if let Some(row) = ahead.first().filter(|_| before.checked_ilog10() != self.ahead_rows.checked_ilog10()) {
            let origin = Origin::of(chunk, *row, self.node, self.input).describe().0;
            self.host.warn(&format!(
                "{origin}: its time {} is more than {} ahead of the clock, so it is kept but does not move the watermark \
                 (`max_ahead`; {} such rows so far)",
                time_text(chunk.ints(self.plan.column)[*row]),
                duration_text(self.plan.max_ahead.unwrap_or(0)),
                self.ahead_rows,
            ));
        }
    }

    /// `mark` is where the chunk's partition stood before it.
    fn note_rises(&mut self, chunk: &Chunk, times: &[i64], mut mark: i64) {
        for (ordinal, time) in chunk.ordinals().iter().zip(times) {
            let to = time.saturating_sub(self.plan.delay);
            if to > mark {
                self.rises.push(Rise { ordinal: *ordinal, partition: chunk.partition, from: mark, to });
                mark = to;
            }
        }
    }

    /// Only time that the source spent listening to a partition with nothing to give counts as its silence.
    fn listen(&mut self, progress: &Progress) {
        self.holder = None;
        for partition in progress.partitions.iter() {
            let lags = self.mark(partition) < self.marks.reached;
            let silence = self.silences.entry(partition.id).or_default();
            let is_silent = !std::mem::take(&mut silence.broken) && partition.caught_up;
            silence.length = if is_silent { silence.length + progress.waited } else { Duration::ZERO };
            if self.plan.idle.is_some() || !lags || silence.length < PATIENCE {
                continue;
            }
            if self.holder.as_ref().is_none_or(|(_, longest)| *longest < silence.length) {
                self.holder = Some((partition.name.clone(), silence.length));
            }
            if !std::mem::replace(&mut silence.warned, true) {
                say_who_holds_back(self.host, &partition.name);
            }
        }
    }

    /// The stream is silent while all its partitions are. A `union` goes by that.
    fn silence(&self, partitions: &[Partition]) -> Option<Silence> {
        let lengths = partitions.iter().map(|partition| self.silences[&partition.id].length);
        let length = lengths.min().unwrap_or(self.without_partitions);
        let slowest = partitions.iter().min_by_key(|partition| self.mark(partition));
        let unnamed = || format!("the source of the {}", self.node.name()).into();
        (!length.is_zero()).then(|| Silence {
            length,
            partition: slowest.map_or_else(unnamed, |partition| partition.name.clone()),
            is_idle: self.plan.idle.is_some_and(|idle| length.as_micros() as i64 >= idle),
            advances_from: self.plan.advance.then_some(self.marks.reached),
        })
    }

    fn lowest(&self, partitions: &[Partition]) -> i64 {
        let silence = |partition: &Partition| self.silences[&partition.id].length.as_micros() as i64;
        let active = partitions.iter().filter(|partition| self.plan.idle.is_none_or(|idle| silence(partition) < idle));
        active.map(|partition| self.mark(partition)).min().unwrap_or_else(|| {
            let goes_on = self.plan.advance && self.marks.reached > i64::MIN;
            self.marks.reached + partitions.iter().map(silence).min().filter(|_| goes_on).unwrap_or(0)
        })
    }
}

pub fn say_who_holds_back(host: &dyn Host, partition: &str) {
    let message = format!(
        "{partition} is silent and holds the watermark back, so no window closes; \
         `watermark … with (idle: 1m)` stops waiting for it"
    );
    host.diagnose("silent_partition", &message);
}

impl Operator for Watermark<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        let (plan, rows) = (self.plan, batch.rows());
        let latest = plan.max_ahead.map_or(i64::MAX, |ahead| now.saturating_add(ahead));
        let timed = parallel::map(batch.chunks, rows, |chunk| Ok((Times::of(&chunk, plan.column, latest), chunk)))?;
        let mut started = Vec::new();
        for (times, chunk) in timed {
            self.count_ahead(&chunk, &times.ahead);
            self.silences.entry(chunk.partition).or_default().broken = true;
            let mark = self.marks.partitions.entry(chunk.partition).or_insert(i64::MIN);
            let before = std::mem::replace(mark, times.largest.saturating_sub(plan.delay).max(*mark));
            self.marks.reached = self.marks.reached.max(*mark);
            self.note_rises(&chunk, &times.counted, before);
            started.push((chunk, times.counted, before));
        }
        let chunks = parallel::map(started, rows, |(mut chunk, times, mut mark)| {
            let before = |time: &i64| {
                let next = mark.max(time.saturating_sub(plan.delay));
                std::mem::replace(&mut mark, next)
            };
            let marks: Vec<i64> = times.iter().map(before).collect();
            chunk.tags[Tag::Time as usize] = Some(chunk.columns[plan.column].clone());
            Ok(chunk.with(Tag::Watermark, Int64Array::from(marks)))
        })?;
        out(Batch::new(chunks, batch.kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let rises = std::mem::take(&mut self.rises);
        let steps = match progress.steps.is_empty() {
            true => Arc::default(),
            false => steps::steps(&rises, &self.marks.partitions, self.marks.told, progress).into(),
        };
        self.without_partitions =
            if progress.partitions.is_empty() { self.without_partitions + progress.waited } else { Duration::ZERO };
        if progress.ended {
            self.marks.told = self.marks.told.max(self.marks.reached);
            self.marks.partitions.clear();
            self.holder = None;
        } else if !progress.partitions.is_empty() {
            self.listen(progress);
            self.marks.told = self.marks.told.max(self.lowest(&progress.partitions));
            let unfinished: std::collections::BTreeSet<u32> =
                progress.partitions.iter().map(|partition| partition.id).collect();
            self.marks.partitions.retain(|id, _| unfinished.contains(id));
            self.silences.retain(|id, _| unfinished.contains(id));
        }
        let silence = if progress.ended { None } else { self.silence(&progress.partitions) };
        Ok(Progress { watermark: self.marks.told, silence, steps, ..progress.clone() })
    }
}

impl Checkpointed for Watermark<'_> {
    fn operator_state(&self) -> Json {
        json!(self.marks)
    }
}

impl Inspected for Watermark<'_> {
    fn raise_watermark(&mut self, time: i64) {
        let Marks { partitions, reached, told } = &mut self.marks;
        for mark in [partitions.entry(0).or_insert(time), reached, told] {
            *mark = time.max(*mark);
        }
    }

    fn measure(&self, readings: &mut NodeReadings) {
        readings.watermark = Some(self.marks.told).filter(|watermark| *watermark > i64::MIN);
        readings.silent = self.holder.as_ref().map(|(name, length)| (name.to_string(), *length));
    }

    fn add_totals(&self, stats: &mut Stats) {
        stats.ahead_rows += self.ahead_rows;
    }
}
