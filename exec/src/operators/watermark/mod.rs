//! Generates watermarks: one for each partition of the source, and from those one for the stream.
//!
//! A partition's watermark is the latest time that it has brought, less the plan's delay. Every row is tagged with its
//! partition's watermark as that stood just before the row, so whether it is late does not depend on other partitions.
//! The stream's watermark is the lowest among the partitions that have neither ended nor gone idle. It never goes back.

mod row_by_row;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_planner::Column;
use weir_planner::physical::Node;
use weir_values::duration_text;

use super::progress::Silence;
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::data::column::time_text;
use crate::nodes::{PerPort, Port};
use crate::rejects::RejectOrigin;
use crate::{Host, NodeReadings, Partition, Result, Stats, parallel};
use row_by_row::{WatermarkRise, watermark_steps};

/// How long a silent partition may hold the watermark back before the user is warned.
pub(crate) const SILENCE_BEFORE_WARNING: Duration = Duration::from_secs(10);

pub(crate) struct WatermarkGenerator<'a> {
    plan: &'a weir_planner::Watermark,
    host: &'a dyn Host,
    node: &'a Node,
    input_columns: &'a [Column],
    state: WatermarkState,
    /// Whether this run has had a round. Until then, metrics show no watermark, even if one was restored.
    has_advanced: bool,
    /// The silence of each partition, by its id.
    silences: BTreeMap<u32, PartitionSilence>,
    /// How long the source has been waiting without having any partition, as a glob that matches no file yet does.
    time_without_partitions: Duration,
    /// The rows of this batch that raised their partition's watermark. It stays empty unless the rows have ordinals.
    rises: Vec<WatermarkRise>,
    blocking_partition: Option<BlockingPartition>,
    /// How many rows have been further ahead of the wall clock than the plan's `max_ahead`.
    ahead_rows: u64,
}

/// The operator state.
#[derive(Serialize, Deserialize)]
struct WatermarkState {
    /// The watermark of each partition that has brought rows and has not ended, by its id.
    partitions: BTreeMap<u32, i64>,
    /// The highest watermark that any partition has had.
    #[serde(rename = "reached")]
    highest: i64,
    /// The stream's watermark, as later nodes were last told it.
    #[serde(rename = "told")]
    emitted: i64,
}

#[derive(Default)]
struct PartitionSilence {
    /// How long the partition has had nothing to give.
    length: Duration,
    /// Whether the partition has brought rows since the silences were last updated.
    has_new_rows: bool,
    has_warned: bool,
}

/// The partition whose silence has held the watermark back the longest, once that is long enough for a warning.
struct BlockingPartition {
    name: Arc<str>,
    silence: Duration,
}

/// The times in one chunk, as they count towards the watermark.
struct ChunkTimes {
    /// Each row's time, or `i64::MIN` for a time that must not move the watermark: one that is null or too far ahead.
    counted: ScalarBuffer<i64>,
    /// The largest of `counted`.
    max: i64,
    /// The rows whose time is too far ahead of the wall clock.
    ahead_rows: Vec<usize>,
}

impl ChunkTimes {
    /// Reads the times in `column`. Those after `latest_allowed` are too far ahead.
    fn of(chunk: &Chunk, column: usize, latest_allowed: i64) -> ChunkTimes {
        let times = chunk.ints(column);
        let nulls = chunk.columns[column].nulls();
        let max_of = |times: &[i64]| times.iter().copied().max().unwrap_or(i64::MIN);

        let max = max_of(&times);
        if nulls.is_none() && max <= latest_allowed {
            return ChunkTimes { counted: times, max, ahead_rows: Vec::new() };
        }

        let is_valid = |row: usize| nulls.is_none_or(|nulls| nulls.is_valid(row));
        let counted_time =
            |row: usize| if is_valid(row) && times[row] <= latest_allowed { times[row] } else { i64::MIN };
        let counted: Vec<i64> = (0..chunk.rows).map(counted_time).collect();
        let ahead_rows = (0..chunk.rows).filter(|row| is_valid(*row) && times[*row] > latest_allowed).collect();
        ChunkTimes { max: max_of(&counted), counted: counted.into(), ahead_rows }
    }
}

/// A chunk with all that is needed to tag its rows, apart from the other chunks and so in parallel with them.
struct UntaggedChunk {
    chunk: Chunk,
    counted_times: ScalarBuffer<i64>,
    /// The watermark of the chunk's partition before its first row.
    watermark_before: i64,
}

impl UntaggedChunk {
    /// Gives each row its [`Tag::Time`] and its [`Tag::Watermark`].
    fn tag_rows(self, plan: &weir_planner::Watermark) -> Chunk {
        let UntaggedChunk { mut chunk, counted_times, watermark_before: mut watermark } = self;
        let watermark_before_row = |time: &i64| {
            let before = watermark;
            watermark = watermark.max(time.saturating_sub(plan.delay));
            before
        };
        let watermarks: Vec<i64> = counted_times.iter().map(watermark_before_row).collect();
        chunk.tags[Tag::Time as usize] = Some(chunk.columns[plan.column].clone());
        chunk.with_tag(Tag::Watermark, Int64Array::from(watermarks))
    }
}

impl<'a> WatermarkGenerator<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a weir_planner::Watermark) -> Result<Self> {
        let state = setup.operator_state()?.unwrap_or(WatermarkState {
            partitions: BTreeMap::new(),
            highest: i64::MIN,
            emitted: i64::MIN,
        });
        Ok(WatermarkGenerator {
            plan,
            host: &**setup.env.host,
            node: setup.node,
            input_columns: setup.columns(Port::FIRST),
            state,
            has_advanced: false,
            silences: BTreeMap::new(),
            time_without_partitions: Duration::ZERO,
            rises: Vec::new(),
            blocking_partition: None,
            ahead_rows: 0,
        })
    }

    fn watermark_of(&self, partition: &Partition) -> i64 {
        self.state.partitions.get(&partition.id).copied().unwrap_or(i64::MIN)
    }

    /// Moves the watermark of the chunk's partition past the chunk. Chunks must come here in their order.
    fn observe_chunk(&mut self, chunk: Chunk, times: ChunkTimes) -> UntaggedChunk {
        self.count_ahead_rows(&chunk, &times.ahead_rows);
        self.silences.entry(chunk.partition).or_default().has_new_rows = true;

        let watermark = self.state.partitions.entry(chunk.partition).or_insert(i64::MIN);
        let watermark_before = *watermark;
        *watermark = watermark_before.max(times.max.saturating_sub(self.plan.delay));
        self.state.highest = self.state.highest.max(*watermark);

        self.record_rises(&chunk, &times.counted, watermark_before);
        UntaggedChunk { chunk, counted_times: times.counted, watermark_before }
    }

    /// Counts rows that are too far ahead of the wall clock, and warns each time that their number gains a digit.
    fn count_ahead_rows(&mut self, chunk: &Chunk, rows: &[usize]) {
        let count_before = self.ahead_rows;
        self.ahead_rows += rows.len() as u64;
        if let Some(row) = rows.first()
            && count_before.checked_ilog10() != self.ahead_rows.checked_ilog10()
        {
            let origin = RejectOrigin::of(chunk, *row, self.node, self.input_columns).describe().location;
            self.host.warn(&format!(
                "{origin}: its time {} is more than {} ahead of the clock, so it is kept but does not move the \
                 watermark (`max_ahead`; {} such rows so far)",
                time_text(chunk.ints(self.plan.column)[*row]),
                duration_text(self.plan.max_ahead.unwrap_or(0)),
                self.ahead_rows,
            ));
        }
    }

    /// Records the rows that raise their partition's watermark, which stood at `watermark` before the chunk.
    fn record_rises(&mut self, chunk: &Chunk, times: &[i64], mut watermark: i64) {
        for (ordinal, time) in chunk.ordinals().iter().zip(times) {
            let to = time.saturating_sub(self.plan.delay);
            if to > watermark {
                self.rises.push(WatermarkRise { ordinal: *ordinal, partition: chunk.partition, from: watermark, to });
                watermark = to;
            }
        }
    }

    /// Updates each partition's silence, and warns once of each that holds the watermark back for long.
    ///
    /// Only the time that the source spent waiting for a partition with nothing to give counts as its silence.
    fn update_silences(&mut self, input: &Progress) {
        self.blocking_partition = None;
        for partition in input.partitions.iter() {
            let is_behind = self.watermark_of(partition) < self.state.highest;
            let silence = self.silences.entry(partition.id).or_default();
            let is_silent = !silence.has_new_rows && partition.caught_up;
            silence.has_new_rows = false;
            silence.length = if is_silent { silence.length + input.waited } else { Duration::ZERO };

            let is_blocking = self.plan.idle.is_none() && is_behind && silence.length >= SILENCE_BEFORE_WARNING;
            if !is_blocking {
                continue;
            }
            if self.blocking_partition.as_ref().is_none_or(|longest| longest.silence < silence.length) {
                self.blocking_partition =
                    Some(BlockingPartition { name: partition.name.clone(), silence: silence.length });
            }
            if !silence.has_warned {
                silence.has_warned = true;
                warn_of_silent_partition(self.host, &partition.name);
            }
        }
    }

    /// The stream is silent while all its partitions are. A later `union` uses that to stop waiting for it.
    fn stream_silence(&self, partitions: &[Partition]) -> Option<Silence> {
        let lengths = partitions.iter().map(|partition| self.silences[&partition.id].length);
        let length = lengths.min().unwrap_or(self.time_without_partitions);
        if length.is_zero() {
            return None;
        }

        let partition = match partitions.iter().min_by_key(|partition| self.watermark_of(partition)) {
            Some(slowest) => slowest.name.clone(),
            None => format!("the source of the {}", self.node.name()).into(),
        };
        Some(Silence {
            length,
            partition,
            is_idle: self.plan.idle.is_some_and(|idle| length.as_micros() as i64 >= idle),
            advances_from: self.plan.advance.then_some(self.state.highest),
        })
    }

    /// Returns the lowest watermark among the partitions that are not idle. If all are idle, it returns the highest so
    /// far, to which the plan's `advance` adds the length of the silence.
    fn stream_watermark(&self, partitions: &[Partition]) -> i64 {
        let silence_of = |partition: &Partition| self.silences[&partition.id].length.as_micros() as i64;
        let is_active = |partition: &&Partition| self.plan.idle.is_none_or(|idle| silence_of(partition) < idle);
        if let Some(lowest) = partitions.iter().filter(is_active).map(|partition| self.watermark_of(partition)).min() {
            return lowest;
        }

        let highest = self.state.highest;
        if self.plan.advance && highest > i64::MIN {
            highest + partitions.iter().map(silence_of).min().unwrap_or(0)
        } else {
            highest
        }
    }

    fn forget_ended_partitions(&mut self, unfinished: &[Partition]) {
        let ids: BTreeSet<u32> = unfinished.iter().map(|partition| partition.id).collect();
        self.state.partitions.retain(|id, _| ids.contains(id));
        self.silences.retain(|id, _| ids.contains(id));
    }
}

pub(crate) fn warn_of_silent_partition(host: &dyn Host, partition: &str) {
    let message = format!(
        "{partition} is silent and holds the watermark back, so no window closes; \
         `watermark … with (idle: 1m)` stops waiting for it"
    );
    host.diagnose("silent_partition", &message);
}

impl Operator for WatermarkGenerator<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let plan = self.plan;
        let rows = batch.rows();
        let latest_allowed = plan.max_ahead.map_or(i64::MAX, |ahead| now.saturating_add(ahead));

        // A chunk's watermarks depend on the chunks before it. Only the step between these two passes is serial.
        let timed_chunks = parallel::map(batch.chunks, rows, |chunk| {
            Ok((ChunkTimes::of(&chunk, plan.column, latest_allowed), chunk))
        })?;
        let mut untagged = Vec::new();
        for (times, chunk) in timed_chunks {
            untagged.push(self.observe_chunk(chunk, times));
        }
        let tagged = parallel::map(untagged, rows, |untagged| Ok(untagged.tag_rows(plan)))?;
        out(Batch::new(tagged, batch.kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: OutputCollector) -> Result<Progress> {
        let input = inputs[Port::FIRST];
        self.has_advanced = true;

        let rises = std::mem::take(&mut self.rises);
        let steps = if input.steps.is_empty() {
            Arc::default()
        } else {
            watermark_steps(&rises, &self.state.partitions, self.state.emitted, input).into()
        };

        if input.partitions.is_empty() {
            self.time_without_partitions += input.waited;
        } else {
            self.time_without_partitions = Duration::ZERO;
        }

        if input.ended {
            self.state.emitted = self.state.emitted.max(self.state.highest);
            self.state.partitions.clear();
            self.blocking_partition = None;
        } else if !input.partitions.is_empty() {
            self.update_silences(input);
            self.state.emitted = self.state.emitted.max(self.stream_watermark(&input.partitions));
            self.forget_ended_partitions(&input.partitions);
        }

        let silence = if input.ended { None } else { self.stream_silence(&input.partitions) };
        Ok(Progress { watermark: self.state.emitted, silence, steps, ..input.clone() })
    }
}

impl Checkpointed for WatermarkGenerator<'_> {
    fn operator_state(&self) -> Json {
        json!(self.state)
    }
}

impl Inspected for WatermarkGenerator<'_> {
    fn raise_watermark(&mut self, time: i64) {
        let WatermarkState { partitions, highest, emitted } = &mut self.state;
        for watermark in [partitions.entry(0).or_insert(time), highest, emitted] {
            *watermark = time.max(*watermark);
        }
    }

    fn measure(&self, readings: &mut NodeReadings) {
        readings.watermark = Some(self.state.emitted).filter(|watermark| self.has_advanced && *watermark > i64::MIN);
        readings.silent =
            self.blocking_partition.as_ref().map(|blocking| (blocking.name.to_string(), blocking.silence));
    }

    fn add_totals(&self, stats: &mut Stats) {
        stats.ahead_rows += self.ahead_rows;
    }
}
