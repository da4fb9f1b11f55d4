//! Appends to each row the aggregates over the rows of its key so far, like SQL's `OVER`.
//!
//! "So far" means in arrival order, and includes the row itself. The output has the input's rows in the input's order.
//! `over_window` limits the aggregates to a sliding frame, and `prefix_sum` spreads a hot key over all workers.

mod over_window;
mod prefix_sum;

use arrow::array::BinaryArray;
use serde_json::Value as Json;
use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{Lifetime, Type};

use super::keyed::lifetime::{ChunkTtl, LogOrTable, due_until};
use super::keyed::scatter::{ComputedColumns, RowAddress, scatter};
use super::keyed::{
    Combining, Exchange, InputRun, KeyedChunk, KeyedDriver, KeyedLogic, Routed, RoutedRange, ShardRows, SplitRows,
    TimerFiring, WorkerRange,
};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::aggregates::{
    Accumulators, KernelInputs, Overflow, RetractionMode, RunningStep, SequenceNumbers, output_types,
};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::column::{Builder, Cells};
use crate::nodes::{PerPort, Port};
use crate::state::{PerKey, Shard};
use crate::{Result, StageStats, parallel};
pub(crate) use over_window::FrameRows;
use over_window::{ExpiredRows, OverWindow};
use prefix_sum::{HotRows, StartingStates};

/// Each key's accumulators, and the rows in its frame. Without an [`OverWindow`], it has no such rows.
pub(crate) type RunningState = (Accumulators, PerKey<FrameRows>);

/// The operator of a `running` stage.
pub(crate) struct RunningAggregate<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, AccumulateRows<'a>>,
    /// About how much memory the lists may take that are built at once.
    batch_bytes: usize,
    /// The most memory that one row's lists would take, going by the values of any batch so far.
    max_list_bytes: usize,
}

/// Adds rows to the accumulators of their keys one at a time, and writes the result after each.
struct AccumulateRows<'a> {
    aggregates: &'a [Aggregate],
    /// Accumulators without slots, from which those of hot keys are made.
    prototype: Accumulators,
    /// The types of the columns that are appended.
    result_types: Vec<Type>,
    lifetime: Lifetime,
    over: Option<OverWindow>,
}

/// Each range of a batch gives its chunks, and then its hot rows.
enum RunningInput {
    /// The chunk's rows that go straight to their shards.
    Chunk(InputChunk),
    /// The totals of the range's hot keys, one for each key.
    Hot(HotRows),
}

/// A chunk, with what is needed to add its rows to accumulators.
struct InputChunk {
    /// The index of the chunk within the batch.
    index: u32,
    chunk: Chunk,
    first_sequence_number: i64,
    inputs: KernelInputs,
    ttl: Option<ChunkTtl>,
}

impl RunningInput {
    fn as_chunk(&self) -> Option<&InputChunk> {
        if let RunningInput::Chunk(chunk) = self { Some(chunk) } else { None }
    }

    fn as_hot(&self) -> Option<&HotRows> {
        if let RunningInput::Hot(hot) = self { Some(hot) } else { None }
    }
}

/// What one task gathers from its shards.
struct RunningOutput {
    results: RunningResults,
    /// For each range, the states that its hot keys start from.
    starts: Vec<StartingStates>,
}

/// Builds the appended columns for some of a batch's rows.
struct RunningResults {
    builders: Vec<Builder>,
    /// The input row that each result belongs to.
    input_rows: Vec<Option<RowAddress>>,
}

impl RunningResults {
    fn new(types: &[Type]) -> Self {
        RunningResults { builders: Builder::all(types, 0), input_rows: Vec::new() }
    }

    /// Notes that the results which have just been written belong to these `rows` of `chunk`.
    fn add_input_rows(&mut self, chunk: &InputChunk, rows: &[u32]) {
        self.input_rows.extend(rows.iter().map(|row| Some(RowAddress { chunk: chunk.index, row: *row })));
    }

    fn finish(self) -> ComputedColumns {
        ComputedColumns { columns: Builder::finish_all(self.builders), input_rows: self.input_rows }
    }
}

/// A key whose rows have all left its frame is the same as a new key, so a frame of the length `over` also acts as a TTL.
pub(crate) fn lifetime_with_frame(lifetime: Lifetime, over: Option<i64>) -> Lifetime {
    match (over, lifetime) {
        (Some(over), Lifetime::Ttl { ttl, .. }) => Lifetime::Ttl { ttl: ttl.min(over - 1), by_event_time: true },
        (Some(over), _) => Lifetime::Ttl { ttl: over - 1, by_event_time: true },
        (None, lifetime) => lifetime,
    }
}

impl<'a> RunningAggregate<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a weir_planner::physical::Running) -> Result<Self> {
        let input = setup.columns(Port::FIRST);
        let retraction = if plan.has_frame() { RetractionMode::OldestFirst } else { RetractionMode::Never };
        let lifetime = lifetime_with_frame(plan.keyed.lifetime, plan.over);
        let overflow = Overflow::new(setup.ordered(Overflow::TABLE));
        let logic = AccumulateRows {
            aggregates: &plan.aggregates,
            prototype: Accumulators::for_log(&plan.aggregates, input, retraction, &overflow.for_partials()),
            result_types: output_types(&plan.aggregates, input),
            lifetime,
            over: OverWindow::of(plan, input, overflow.table.clone()),
        };
        let stored_prototype = Accumulators::for_log(&plan.aggregates, input, retraction, &overflow);
        Ok(RunningAggregate {
            exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), lifetime)?,
            driver: setup.keyed(0, &(stored_prototype, PerKey::default()), logic),
            batch_bytes: setup.env.memory.batch,
            max_list_bytes: 0,
        })
    }

    /// How many of the batch's rows may get their results at once. Each gets whole lists, so the results of a batch may
    /// be many times as large as the batch.
    fn max_rows_per_output(&mut self, batch: &Batch) -> usize {
        let list_bytes = |aggregate: &Aggregate| {
            let (AggregateFunction::LastN(n), Some(column)) = (&aggregate.function, aggregate.input) else { return 0 };
            let value_bytes = |chunk: &Chunk| Cells::new(&chunk.columns[column]).bytes(0..chunk.rows) / chunk.rows;
            n * batch.chunks.iter().map(value_bytes).max().unwrap_or(0)
        };
        self.max_list_bytes = self.max_list_bytes.max(self.driver.logic.aggregates.iter().map(list_bytes).sum());
        self.batch_bytes.checked_div(self.max_list_bytes).map_or(usize::MAX, |rows| rows.max(1))
    }

    fn append_results(&mut self, batch: Batch, now: i64) -> Result<Batch> {
        let logic = &self.driver.logic;
        let kind = batch.kind;
        let rows = batch.rows();
        let routed = self.exchange.route(batch, logic.combining(), |range| Ok(logic.route_range(range, now)))?;
        let inputs: Vec<&InputChunk> = routed.iter().filter_map(|routed| routed.input.as_chunk()).collect();
        let hot_rows: Vec<&HotRows> = routed.iter().filter_map(|routed| routed.input.as_hot()).collect();

        // The shards compute the results of the rows that are not hot, and the starting states of those that are.
        let start = || RunningOutput {
            results: RunningResults::new(&logic.result_types),
            starts: hot_rows.iter().map(|_| StartingStates::new(&logic.prototype)).collect(),
        };
        let tasks = self.driver.process(&routed, start, |output| Ok((output.results.finish(), output.starts)))?;
        let (mut computed, starts_by_task): (Vec<_>, Vec<_>) = tasks.into_iter().unzip();

        computed.extend(parallel::map(hot_rows, rows, |hot| {
            let mut results = RunningResults::new(&logic.result_types);
            hot.compute_results(starts_by_task.iter().map(|starts| &starts[hot.range]), &inputs, &mut results);
            Ok(results.finish())
        })?);

        let chunks = inputs.iter().map(|input| input.chunk.clone()).collect();
        // The keys and the accumulators' inputs are freed before the results are copied.
        drop(routed);
        Ok(Batch::new(scatter(chunks, &computed)?, kind))
    }
}

impl AccumulateRows<'_> {
    /// A prefix sum copies states between workers, and has no way to reset a key in the middle of a batch.
    fn combining(&self) -> Combining {
        let only_grows = self.lifetime == Lifetime::Forever && self.over.is_none();
        if only_grows && !self.aggregates.iter().any(Aggregate::is_large) {
            Combining::SaltHotKeys
        } else {
            Combining::Never
        }
    }

    /// Totals the range's rows of hot keys, and routes those totals and the other rows.
    fn route_range(&self, range: WorkerRange, now: i64) -> RoutedRange<RunningInput> {
        let mut rows = Vec::new();
        let mut hot = HotRows::new(&self.prototype, range.worker, range.first_chunk);
        for (index, keyed) in (range.first_chunk as u32..).zip(range.chunks) {
            let KeyedChunk { chunk, keys, first_sequence_number } = keyed;
            let inputs = KernelInputs::new(self.aggregates, &chunk, SequenceNumbers::StartingAt(first_sequence_number));
            let SplitRows { combined, direct } = range.to_combine.split(&keys);
            hot.add_chunk(&keys, &inputs, combined);

            let ttl = ChunkTtl::new(self.lifetime, &chunk, now);
            let input = RunningInput::Chunk(InputChunk { index, chunk, first_sequence_number, inputs, ttl });
            rows.push(Routed::new(&keys, direct.iter().copied()).with_input(input));
        }

        let combined_rows = hot.row_count();
        let combined_results = hot.keys().len();
        let totals = Routed::all(hot.keys()).with_input(RunningInput::Hot(hot));
        RoutedRange { rows, partials: Some(totals), combined_rows, combined_results }
    }

    /// Computes the results of a shard's rows from one chunk. It first lists every reset, retraction and insert in
    /// order, so that each accumulator can then follow that list in one loop.
    fn accumulate(
        &self,
        shard: &mut Shard<RunningState>,
        input: &InputChunk,
        run: &InputRun<RunningInput>,
        results: &mut RunningResults,
    ) {
        let mut steps = Vec::with_capacity(run.rows.len());
        let mut expired = ExpiredRows::default();
        let kept_cells = self.over.as_ref().map_or_else(Vec::new, |over| over.kept_cells(&input.chunk));
        for (row, slot) in run.iter() {
            let key_has_expired = input.ttl.as_ref().is_some_and(|ttl| ttl.renew(shard, slot, row));
            let (accumulators, frames) = &mut shard.values;
            if key_has_expired {
                steps.push(RunningStep::Reset { slot });
                self.discard_frame(frames, slot);
            }
            if let Some(over) = &self.over {
                let sequence_number = input.first_sequence_number + row as i64;
                frames.update(slot, |frame| {
                    // A frame of time always comes with a TTL.
                    let time = match &input.ttl {
                        Some(ttl) if !over.counts_rows => ttl.times[row],
                        _ => {
                            frame.last_number += 1;
                            frame.last_number
                        }
                    };
                    loop {
                        let first_expired = expired.count();
                        let is_done = frame.expire(&over.segments, time.saturating_sub(over.length), &mut expired);
                        steps.extend((first_expired..expired.count()).map(|row| RunningStep::Retract { row, slot }));
                        if is_done {
                            break;
                        }
                        self.follow_steps(accumulators, input, &mut steps, &mut expired, results);
                    }
                    frame.push(&over.segments, time, sequence_number, &kept_cells, row);
                });
            }
            steps.push(RunningStep::Add { row: row as u32, slot });
        }

        let (accumulators, _) = &mut shard.values;
        self.follow_steps(accumulators, input, &mut steps, &mut expired, results);
        results.add_input_rows(input, run.rows);
    }

    /// Has the accumulators follow `steps`, which retract the `expired` rows, and empties both.
    fn follow_steps(
        &self,
        accumulators: &mut Accumulators,
        input: &InputChunk,
        steps: &mut Vec<RunningStep>,
        expired: &mut ExpiredRows,
        results: &mut RunningResults,
    ) {
        let retractions = match &self.over {
            Some(over) if expired.count() > 0 => Some(over.retractions(self.aggregates, std::mem::take(expired))),
            _ => None,
        };
        // If no step retracts, the second argument is not read, and any inputs will do.
        let retractions = retractions.as_ref().unwrap_or(&input.inputs);
        accumulators.write_running(&input.inputs, retractions, steps, &mut results.builders);
        steps.clear();
    }

    fn discard_frame(&self, frames: &mut PerKey<FrameRows>, slot: u32) {
        if let Some(over) = &self.over {
            frames.replace(slot, FrameRows::default()).discard(&over.segments);
        }
    }
}

impl KeyedLogic for AccumulateRows<'_> {
    type State = RunningState;
    type Input = RunningInput;
    type Output = RunningOutput;

    fn on_rows(
        &self,
        shard: &mut Shard<RunningState>,
        rows: ShardRows<RunningInput>,
        output: &mut RunningOutput,
    ) -> Result<()> {
        for run in rows.runs() {
            match run.input {
                RunningInput::Chunk(input) => self.accumulate(shard, input, &run, &mut output.results),
                RunningInput::Hot(hot) => {
                    let (accumulators, _) = &mut shard.values;
                    hot.add_totals_to(accumulators, run.rows, run.slots, &mut output.starts[hot.range]);
                }
            }
        }
        Ok(())
    }

    fn on_timer(&self, shard: &mut Shard<RunningState>, slots: &[u32], _: &TimerFiring) -> Result<()> {
        for slot in slots {
            let (_, frames) = &mut shard.values;
            self.discard_frame(frames, *slot);
            shard.remove(*slot);
        }
        Ok(())
    }
}

impl Operator for RunningAggregate<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let kind = batch.kind;
        let max_rows = self.max_rows_per_output(&batch);
        for chunks in batch.split(max_rows) {
            out(self.append_results(Batch::new(chunks, kind), now)?)?;
        }
        Ok(())
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        self.driver.fire_timers(due_until(self.driver.logic.lifetime, progress, now, LogOrTable::Log))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for RunningAggregate<'_> {
    /// Gives a row for each key. Its columns are only the aggregates, and the key is in its [`Tag::RowKey`].
    fn dump(&mut self, out: OutputCollector) -> Result<()> {
        let types = &self.driver.logic.result_types;
        let read = |shard: &Shard<RunningState>, slots: &[u32]| {
            let (accumulators, _) = &shard.values;
            let mut builders = Builder::all(types, slots.len());
            accumulators.write(slots, &mut builders);
            let keys = BinaryArray::from_iter_values(slots.iter().map(|slot| shard.key(*slot)));
            Ok(Chunk::new(Builder::finish_all(builders), slots.len()).with_tag(Tag::RowKey, keys))
        };
        self.driver.scan(read, |chunks| out(Batch::new(chunks, BatchKind::Dump)))
    }

    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for RunningAggregate<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
