//! Appends to each row the aggregates of its key so far.

mod hot;
mod recent;

use arrow::buffer::ScalarBuffer;
use serde_json::Value as Json;
use weir_planner::{Aggregate, Lifetime, Type};

use super::keyed::scatter::{Address, Computed, scatter};
use super::keyed::{
    Combining, Exchange, Keyed, KeyedDriver, KeyedLogic, Range, Routed, RoutedRange, RowGroup, ShardRows, lifetime,
};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::aggregates::{Accumulators, Inputs, Positions, Retraction, Step, output_types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::column::Builder;
use crate::nodes::{PerPort, Port};
use crate::state::{PerKey, Shard, Values};
use crate::{Result, StageStats, parallel};
use hot::{HotRows, Starts};
use recent::{Expired, Over, Recent};

type State = (Accumulators, PerKey<Recent>);

pub struct Running<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, Runner<'a>>,
}

struct Runner<'a> {
    aggregates: &'a [Aggregate],
    like: Accumulators,
    types: Vec<Type>,
    lifetime: Lifetime,
    over: Option<Over>,
}

/// Each range of a batch gives its chunks, and then its hot rows.
enum RunningInput {
    /// The chunk's rows that go straight to their shards.
    Chunk(InputChunk),
    /// The totals of the range's hot keys, one for each key.
    Hot(HotRows),
}

struct InputChunk {
    /// The index of the chunk within the batch.
    index: u32,
    chunk: Chunk,
    position: i64,
    inputs: Inputs,
    ttl: Option<(i64, ScalarBuffer<i64>)>,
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
    results: Results,
    /// For each range, the states that its hot keys start from.
    starts: Vec<Starts>,
}

struct Results {
    builders: Vec<Builder>,
    rows: Vec<Option<Address>>,
}

impl Results {
    fn new(types: &[Type]) -> Self {
        Results { builders: Builder::all(types, 0), rows: Vec::new() }
    }

    fn finish(self) -> Computed {
        Computed { columns: Builder::finish_all(self.builders), rows: self.rows }
    }
}

impl<'a> Running<'a> {
    pub fn new(setup: &Setup<'a>, plan: &'a weir_planner::Running) -> Result<Self> {
        let retraction = if plan.over.is_some() { Retraction::KeepsAll } else { Retraction::Never };
        let like = Accumulators::new(&plan.aggregates, setup.columns(Port::FIRST), retraction);
        // A key whose rows have all left its `over` is as good as new.
        let lifetime = match (plan.over, plan.keyed.lifetime) {
            (Some(over), Lifetime::Ttl { ttl, .. }) => Lifetime::Ttl { ttl: ttl.min(over - 1), by_event_time: true },
            (Some(over), _) => Lifetime::Ttl { ttl: over - 1, by_event_time: true },
            (None, lifetime) => lifetime,
        };
        let runner = Runner {
            aggregates: &plan.aggregates,
            like,
            types: output_types(&plan.aggregates, setup.columns(Port::FIRST)),
            lifetime,
            over: plan.over.map(|length| Over::new(length, &plan.aggregates, setup.columns(Port::FIRST))),
        };
        let driver = setup.keyed(0, &(runner.like.fresh(), PerKey::default()), runner);
        Ok(Running { exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), lifetime)?, driver })
    }
}

impl Runner<'_> {
    fn route_range(&self, range: Range, now: i64) -> RoutedRange<RunningInput> {
        let mut rows = Vec::new();
        let mut hot = HotRows::new(&self.like, range.worker, range.first_chunk);
        for (index, Keyed { chunk, keys, position }) in (range.first_chunk as u32..).zip(range.chunks) {
            let inputs = Inputs::new(self.aggregates, &chunk, Positions::From(position));
            let (combined, direct) = range.route.divide(&keys);
            hot.add(&keys, &inputs, combined);
            let ttl = lifetime::ttl_times(self.lifetime, &chunk, now);
            let input = RunningInput::Chunk(InputChunk { index, chunk, position, inputs, ttl });
            rows.push(Routed::new(&keys, direct.iter().copied()).with_input(input));
        }
        let combined_rows = hot.rows();
        let combined_results = hot.keys().len();
        let totals = Routed::all(hot.keys()).with_input(RunningInput::Hot(hot));
        RoutedRange { rows, partials: Some(totals), combined_rows, combined_results }
    }

    fn run(&self, shard: &mut Shard<State>, input: &InputChunk, group: &RowGroup<RunningInput>, results: &mut Results) {
        let mut steps = Vec::with_capacity(group.rows.len());
        let mut expired = Expired::default();
        let over = self.over.as_ref().map(|over| (over, over.cells(&input.chunk)));
        for (row, slot) in group.iter() {
            if let Some((ttl, times)) = &input.ttl {
                let time = times[row];
                if shard.renew(slot, time, *ttl) {
                    steps.push(Step::Reset { slot });
                    shard.values.1.replace(slot, Recent::default());
                }
                if let Some((over, cells)) = &over {
                    let first = expired.count();
                    shard.values.1.update(slot, |recent| {
                        recent.expire(time.saturating_sub(over.length), &mut expired);
                        recent.push(time, input.position + row as i64, cells, row);
                    });
                    steps.extend((first..expired.count()).map(|row| Step::Retract { row, slot }));
                }
            }
            steps.push(Step::Add { row: row as u32, slot });
        }
        let expired = over.filter(|_| expired.count() > 0).map(|(over, _)| over.inputs(self.aggregates, expired));
        shard.values.0.run(&input.inputs, expired.as_ref().unwrap_or(&input.inputs), &steps, &mut results.builders);
        results.rows.extend(group.rows.iter().map(|row| Some((input.index, *row))));
    }
}

impl KeyedLogic for Runner<'_> {
    type State = State;
    type Input = RunningInput;
    type Output = RunningOutput;

    fn on_rows(
        &self,
        shard: &mut Shard<State>,
        rows: ShardRows<RunningInput>,
        output: &mut RunningOutput,
    ) -> Result<()> {
        for group in rows.groups() {
            match group.input {
                RunningInput::Chunk(input) => self.run(shard, input, &group, &mut output.results),
                RunningInput::Hot(hot) => {
                    hot.pass_over(&mut shard.values.0, group.rows, group.slots, &mut output.starts[hot.range]);
                }
            }
        }
        Ok(())
    }
}

impl Operator for Running<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        let (runner, kind, rows) = (&self.driver.logic, batch.kind, batch.rows());
        let splits = runner.lifetime == Lifetime::Forever && !runner.aggregates.iter().any(Aggregate::is_large);
        let combining = if splits { Combining::SaltHotKeys } else { Combining::Never };
        let routed = self.exchange.route(batch, combining, |range| Ok(runner.route_range(range, now)))?;
        let inputs: Vec<&InputChunk> = routed.iter().filter_map(|routed| routed.input.as_chunk()).collect();
        let hot_rows: Vec<&HotRows> = routed.iter().filter_map(|routed| routed.input.as_hot()).collect();

        let start = || RunningOutput {
            results: Results::new(&runner.types),
            starts: hot_rows.iter().map(|_| Starts::new(&runner.like)).collect(),
        };
        let tasks = self.driver.process(&routed, start, |output| Ok((output.results.finish(), output.starts)))?;
        let (mut computed, starts): (Vec<_>, Vec<_>) = tasks.into_iter().unzip();
        computed.extend(parallel::map(hot_rows, rows, |hot| {
            let mut results = Results::new(&runner.types);
            hot.run(starts.iter().map(|starts| &starts[hot.range]), &inputs, &mut results);
            Ok(results.finish())
        })?);

        let chunks = inputs.iter().map(|input| input.chunk.clone()).collect();
        drop(routed);
        out(Batch::new(scatter(chunks, &computed)?, kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        self.driver.fire_timers(lifetime::due_until(self.driver.logic.lifetime, progress, now, false))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for Running<'_> {
    /// Only the aggregates: each row's key is in its tag.
    fn replay(&mut self, out: Out) -> Result<()> {
        let types = &self.driver.logic.types;
        let read = |shard: &Shard<State>, slots: &[u32]| {
            let mut builders = Builder::all(types, slots.len());
            shard.values.0.write(slots, &mut builders);
            let keys = arrow::array::BinaryArray::from_iter_values(slots.iter().map(|slot| shard.key(*slot)));
            Ok(Chunk::new(Builder::finish_all(builders), slots.len()).with(Tag::RowKey, keys))
        };
        self.driver.scan(read, |chunks| out(Batch::new(chunks, BatchKind::Replay)))
    }

    fn operator_state(&self) -> Json {
        self.exchange.position.into()
    }
}

impl Inspected for Running<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
