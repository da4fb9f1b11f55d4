//! Runs a state machine over each key's rows in arrival order, and appends the state after each.

mod rounds;

use std::collections::BTreeMap;

use arrow::buffer::ScalarBuffer;
use serde_json::Value as Json;
use weir_planner::Lifetime;

use super::failures::Failures;
use super::keyed::scatter::{Address, Computed, scatter};
use super::keyed::{
    Combining, Exchange, Keyed, KeyedDriver, KeyedLogic, Range, Routed, RoutedRange, ShardRows, lifetime,
};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::{NULL, encode_row};
use crate::data::column::Cells;
use crate::nodes::{PerPort, Port};
use crate::state::{PerKey, Shard};
use crate::{Result, StageStats};
use rounds::{Key, Machine, Turn};

/// The state's columns, or nothing before a key's first row that did not fail.
type States = PerKey<Vec<u8>>;

pub struct Fold<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, GatherKeys>,
    machine: Machine<'a>,
    failures: Failures<'a>,
}

/// Takes the states of the keys that have rows out of their shards. The keys of one shard are too few to be stepped as
/// columns, so a task gathers those of all its shards first.
struct GatherKeys {
    lifetime: Lifetime,
    /// How many columns a state has.
    state_width: usize,
}

struct FoldInput {
    chunk: Chunk,
    ttl: Option<(i64, ScalarBuffer<i64>)>,
}

/// The keys that have rows, and those rows key by key.
#[derive(Default)]
struct GatheredKeys {
    keys: Vec<Key>,
    turns: Vec<Turn>,
}

impl KeyedLogic for GatherKeys {
    type State = States;
    type Input = FoldInput;
    type Output = GatheredKeys;

    fn on_rows(
        &self,
        shard: &mut Shard<States>,
        rows: ShardRows<FoldInput>,
        gathered: &mut GatheredKeys,
    ) -> Result<()> {
        let mut by_slot = Vec::new();
        for group in rows.groups() {
            for (row, slot) in group.iter() {
                let restarts = group.input.ttl.as_ref().is_some_and(|(ttl, times)| shard.renew(slot, times[row], *ttl));
                by_slot.push((slot, Turn { row: (group.index as u32, row as u32), restarts }));
            }
        }
        rows.set_window_timers(shard, self.lifetime);

        let GatheredKeys { keys, turns } = gathered;
        by_slot.sort_unstable_by_key(|(slot, turn)| (*slot, turn.row));
        for run in by_slot.chunk_by(|a, b| a.0 == b.0) {
            let (slot, first) = (run[0].0, turns.len());
            turns.extend(run.iter().map(|(_, turn)| *turn));
            let stored = shard.values.replace(slot, Vec::new());
            let is_fresh = stored.is_empty();
            let state = if is_fresh { vec![NULL; self.state_width] } else { stored };
            keys.push(Key { shard: rows.shard(), slot, turns: first..turns.len(), state, is_fresh, latest: None });
        }
        Ok(())
    }
}

fn route_range(range: Range, lifetime: Lifetime, now: i64) -> RoutedRange<FoldInput> {
    let route = |Keyed { chunk, keys, .. }| {
        Routed::all(&keys).with_input(FoldInput { ttl: lifetime::ttl_times(lifetime, &chunk, now), chunk })
    };
    let rows = range.chunks.into_iter().map(route).collect();
    RoutedRange { rows, partials: None, combined_rows: 0, combined_results: 0 }
}

impl<'a> Fold<'a> {
    pub fn new(setup: &Setup<'a>, plan: &'a weir_planner::Fold) -> Result<Self> {
        let machine = Machine::new(plan, setup.columns(Port::FIRST).len(), &setup.env.settings.timezone);
        let logic = GatherKeys { lifetime: plan.keyed.lifetime, state_width: machine.width() };
        Ok(Fold {
            exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), plan.keyed.lifetime)?,
            driver: setup.keyed(0, &States::default(), logic),
            machine,
            failures: Failures::new(setup, Port::FIRST),
        })
    }

    /// Steps the gathered keys through their rows, and puts their states back. Also returns the rows that failed.
    fn step(&self, gathered: GatheredKeys, chunks: &[Chunk], now: i64) -> Result<(Computed, Vec<(Address, String)>)> {
        let GatheredKeys { mut keys, turns } = gathered;
        let (computed, failed) = self.machine.run(&mut keys, &turns, chunks, now)?;
        let cells = Cells::all(&computed.columns);
        keys.sort_unstable_by_key(|key| key.shard);
        for keys in keys.chunk_by_mut(|a, b| a.shard == b.shard) {
            self.driver.revisit(keys[0].shard, |shard| {
                for key in keys.iter_mut().filter(|key| !key.is_fresh) {
                    if let Some(latest) = key.latest {
                        key.state.clear();
                        encode_row(&cells, latest, &mut key.state);
                    }
                    shard.values.replace(key.slot, std::mem::take(&mut key.state));
                }
            })?;
        }
        Ok((computed, failed))
    }
}

impl Operator for Fold<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        let kind = batch.kind;
        let lifetime = self.driver.logic.lifetime;
        let routed = self.exchange.route(batch, Combining::Never, |range| Ok(route_range(range, lifetime, now)))?;
        let chunks: Vec<Chunk> = routed.iter().map(|routed| routed.input.chunk.clone()).collect();
        let tasks =
            self.driver.process(&routed, GatheredKeys::default, |gathered| self.step(gathered, &chunks, now))?;
        drop(routed);
        let (computed, failed): (Vec<_>, Vec<_>) = tasks.into_iter().unzip();
        for ((chunk, row), message) in failed.into_iter().flatten() {
            self.failures.record(&chunks[chunk as usize], BTreeMap::from([(row as usize, message)]), kind)?;
        }
        out(Batch::new(scatter(chunks, &computed)?, kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        self.driver.fire_timers(lifetime::due_until(self.driver.logic.lifetime, progress, now, false))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for Fold<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.position.into()
    }
}

impl Inspected for Fold<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
