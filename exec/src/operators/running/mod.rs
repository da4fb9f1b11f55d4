//! Appends to each row the aggregates of its key so far.

mod hot;
mod recent;

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use serde_json::Value as Json;
use weir_planner::{Aggregate, Lifetime, Type};

use super::scatter::{Address, Computed, scatter};
use super::{Operator, Out, Progress, Setup, lifetime};
use crate::aggregates::{Accumulators, Inputs, Positions, Retraction, Step, output_types};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::column::Builder;
use crate::skew::{Exchange, Keyed, Range, Routed, in_tasks};
use crate::state::{Found, PerKey, Shard, Table};
use crate::{Result, StageStats, parallel};
use hot::{HotRows, Starts};
use recent::{Expired, Over, Recent};

type State = (Accumulators, PerKey<Recent>);

pub struct Running<'a> {
    exchange: Exchange,
    runner: Runner<'a>,
}

struct Runner<'a> {
    aggregates: &'a [Aggregate],
    like: Accumulators,
    types: Vec<Type>,
    lifetime: Lifetime,
    over: Option<Over>,
    table: Arc<Table<State>>,
}

/// A chunk, and those of its rows that go straight to their shards.
struct Part {
    place: u32,
    chunk: Chunk,
    position: i64,
    inputs: Inputs,
    routed: Routed,
    ttl: Option<(i64, ScalarBuffer<i64>)>,
}

/// A range of the batch.
struct Stretch {
    parts: Vec<Part>,
    hot: HotRows,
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
        let like = Accumulators::new(&plan.aggregates, setup.input(), retraction);
        // A key whose rows have all left its `over` is as good as new.
        let lifetime = match (plan.over, plan.keyed.lifetime) {
            (Some(over), Lifetime::Ttl { ttl, .. }) => Lifetime::Ttl { ttl: ttl.min(over - 1), by_event_time: true },
            (Some(over), _) => Lifetime::Ttl { ttl: over - 1, by_event_time: true },
            (None, lifetime) => lifetime,
        };
        let runner = Runner {
            aggregates: &plan.aggregates,
            table: setup.table(0, &(Accumulators::new(&plan.aggregates, setup.input(), retraction), PerKey::default())),
            like,
            types: output_types(&plan.aggregates, setup.input()),
            lifetime,
            over: plan.over.map(|length| Over::new(length, &plan.aggregates, setup.input())),
        };
        Ok(Running { exchange: setup.exchange(plan.keyed.keys.clone(), lifetime)?, runner })
    }
}

impl Runner<'_> {
    fn prepare(&self, first_place: u32, Range { chunks, route }: Range, now: i64) -> Stretch {
        let (mut parts, mut hot) = (Vec::new(), HotRows::new(&self.like));
        for (place, Keyed { chunk, keys, position }) in (first_place..).zip(chunks) {
            let inputs = Inputs::new(self.aggregates, &chunk, Positions::From(position));
            let (combined, direct) = route.divide(&keys);
            hot.add(&keys, &inputs, combined);
            let ttl = lifetime::ttl_times(self.lifetime, &chunk, now);
            parts.push(Part {
                place,
                chunk,
                position,
                inputs,
                routed: Routed::new(&keys, direct.iter().copied()),
                ttl,
            });
        }
        hot.route();
        Stretch { parts, hot }
    }

    fn run(&self, shard: &mut Shard<State>, index: usize, part: &Part, results: &mut Results) -> Result<()> {
        let rows = part.routed.rows(index);
        let (mut found, mut steps, mut expired) =
            (Found::default(), Vec::with_capacity(rows.len()), Expired::default());
        shard.find(part.routed.keys(index), &mut found)?;
        let over = self.over.as_ref().map(|over| (over, over.cells(&part.chunk)));
        for (row, slot) in rows.iter().copied().zip(found.slots) {
            if let Some((ttl, times)) = &part.ttl {
                let time = times[row as usize];
                if shard.renew(slot, time, *ttl) {
                    steps.push(Step::Reset { slot });
                    shard.values.1.replace(slot, Recent::default());
                }
                if let Some((over, cells)) = &over {
                    let first = expired.count();
                    shard.values.1.update(slot, |recent| {
                        recent.expire(time.saturating_sub(over.length), &mut expired);
                        recent.push(time, part.position + i64::from(row), cells, row as usize);
                    });
                    steps.extend((first..expired.count()).map(|row| Step::Retract { row, slot }));
                }
            }
            steps.push(Step::Add { row, slot });
        }
        let expired = over.filter(|_| expired.count() > 0).map(|(over, _)| over.inputs(self.aggregates, expired));
        shard.values.0.run(&part.inputs, expired.as_ref().unwrap_or(&part.inputs), &steps, &mut results.builders);
        results.rows.extend(rows.iter().map(|row| Some((part.place, *row))));
        Ok(())
    }

    /// The results of the rows that go to these shards, and for each stretch the states that its hot keys start from.
    fn run_shards(&self, shards: &[usize], stretches: &[Stretch]) -> Result<(Computed, Vec<Starts>)> {
        let mut results = Results::new(&self.types);
        let mut starts: Vec<Starts> = stretches.iter().map(|_| Starts::new(&self.like)).collect();
        for index in shards.iter().copied() {
            self.table.with(index, |shard| {
                for (stretch, starts) in stretches.iter().zip(&mut starts) {
                    for part in stretch.parts.iter().filter(|part| !part.routed.rows(index).is_empty()) {
                        self.run(shard, index, part, &mut results)?;
                    }
                    stretch.hot.pass_over(shard, index, starts)?;
                }
                Ok(())
            })?;
        }
        Ok((results.finish(), starts))
    }
}

impl Operator for Running<'_> {
    fn push(&mut self, batch: Batch, now: i64, out: Out) -> Result<()> {
        let (runner, kind, rows) = (&self.runner, batch.kind, batch.rows());
        let splits = runner.lifetime == Lifetime::Forever && !runner.aggregates.iter().any(Aggregate::is_large);
        let mut places = 0;
        let mut ranges = Vec::new();
        for range in self.exchange.ranges_with(batch, splits && self.exchange.workers() > 1, false)? {
            let count = range.chunks.len() as u32;
            ranges.push((places, range));
            places += count;
        }
        let stretches = parallel::map(ranges, rows, |(place, range)| Ok(runner.prepare(place, range, now)))?;
        let direct = || stretches.iter().flat_map(|stretch| &stretch.parts).map(|part| &part.routed);
        stretches.iter().enumerate().for_each(|(worker, stretch)| self.exchange.salted(worker, stretch.hot.rows()));
        self.exchange.sent(direct());

        let routed = direct().chain(stretches.iter().map(|stretch| &stretch.hot.routed));
        let (mut computed, starts): (Vec<_>, Vec<_>) =
            in_tasks(routed, |shards| runner.run_shards(shards, &stretches))?.into_iter().unzip();
        computed.extend(parallel::map(stretches.iter().enumerate().collect(), rows, |(index, stretch)| {
            let mut results = Results::new(&runner.types);
            stretch.hot.run(starts.iter().map(|starts| &starts[index]), &stretch.parts, &mut results);
            Ok(results.finish())
        })?);
        let chunks = stretches.into_iter().flat_map(|stretch| stretch.parts).map(|part| part.chunk).collect();
        out(Batch::new(scatter(chunks, &computed)?, kind))
    }

    fn advance(&mut self, progress: Progress, now: i64, _: Out) -> Result<Progress> {
        lifetime::forget(&self.runner.table, lifetime::due_until(self.runner.lifetime, &progress, now, false))?;
        Ok(progress)
    }

    /// Only the aggregates: each row's key is in its tag.
    fn replay(&mut self, out: Out) -> Result<()> {
        let types = &self.runner.types;
        let read = |shard: &Shard<State>, slots: &[u32]| {
            let mut builders = Builder::all(types, slots.len());
            shard.values.0.write(slots, &mut builders);
            let keys = arrow::array::BinaryArray::from_iter_values(slots.iter().map(|slot| shard.key(*slot)));
            Ok(Chunk::new(Builder::finish_all(builders), slots.len()).with(Tag::RowKey, keys))
        };
        self.runner.table.scan(read, |chunks| out(Batch::new(chunks, BatchKind::Replay)))
    }

    fn memo(&self) -> Json {
        self.exchange.position.into()
    }

    fn stage(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.runner.table.entries()))
    }
}
