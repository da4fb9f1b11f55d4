//! Runs a state machine over each key's rows in arrival order, and appends to each row the state after it.
//!
//! A task takes the states of its keys out of their shards, has `state_machine` take them through their rows, and puts
//! them back. A row whose expressions fail is left out of the output, and does not change the state.

mod state_machine;

use std::collections::BTreeMap;

use serde_json::Value as Json;
use weir_planner::Lifetime;

use super::failing_rows::FailingRows;
use super::keyed::lifetime::{ChunkTtl, LogOrTable, due_until};
use super::keyed::scatter::{RowAddress, scatter};
use super::keyed::{
    Combining, Exchange, KeyedChunk, KeyedDriver, KeyedLogic, Routed, RoutedRange, ShardRows, WorkerRange,
};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::{NULL, encode_row};
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::state::{PerKey, Shard};
use crate::{Result, StageStats};
use state_machine::{FailedRow, FoldEvaluator, FoldResults, PendingKey, PendingRow};

/// Each key's state as an encoded row. It is empty until the key has had a row that did not fail.
type FoldStates = PerKey<Vec<u8>>;

/// The operator of a fold.
pub(crate) struct FoldOperator<'a> {
    exchange: Exchange,
    driver: KeyedDriver<'a, GatherKeys>,
    evaluator: FoldEvaluator<'a>,
    failures: FailingRows<'a>,
}

/// Takes the states of the keys that have rows out of their shards. The keys of one shard are too few to be evaluated
/// as columns, so a task gathers those of all its shards first.
struct GatherKeys {
    lifetime: Lifetime,
    state_column_count: usize,
}

/// One chunk of the batch. Its index among the routed inputs is also its index among the batch's chunks.
struct FoldInput {
    chunk: Chunk,
    ttl: Option<ChunkTtl>,
}

/// The keys that have rows, and those rows key by key.
#[derive(Default)]
struct GatheredKeys {
    keys: Vec<PendingKey>,
    /// The bytes of each key, by its number.
    encoded_keys: Keys,
    rows: Vec<PendingRow>,
}

impl KeyedLogic for GatherKeys {
    type State = FoldStates;
    type Input = FoldInput;
    type Output = GatheredKeys;

    fn on_rows(
        &self,
        shard: &mut Shard<FoldStates>,
        rows: ShardRows<FoldInput>,
        gathered: &mut GatheredKeys,
    ) -> Result<()> {
        let mut rows_by_slot = Vec::new();
        for run in rows.runs() {
            for (row, slot) in run.iter() {
                let address = RowAddress { chunk: run.index as u32, row: row as u32 };
                let key_has_expired = run.input.ttl.as_ref().is_some_and(|ttl| ttl.renew(shard, slot, row));
                rows_by_slot.push((slot, PendingRow { address, key_has_expired }));
            }
        }
        rows.set_window_timers(shard, self.lifetime);

        rows_by_slot.sort_unstable_by_key(|(slot, row)| (*slot, row.address));
        for rows_of_key in rows_by_slot.chunk_by(|(slot, _), (next_slot, _)| slot == next_slot) {
            let (slot, _) = rows_of_key[0];
            let first_row = gathered.rows.len();
            gathered.rows.extend(rows_of_key.iter().map(|(_, row)| *row));

            let stored = shard.values.replace(slot, Vec::new());
            let needs_start = stored.is_empty();
            gathered.keys.push(PendingKey {
                shard: rows.shard(),
                number: gathered.encoded_keys.len() as u32,
                rows: first_row..gathered.rows.len(),
                state: if needs_start { vec![NULL; self.state_column_count] } else { stored },
                needs_start,
                latest_result: None,
            });
            gathered.encoded_keys.push_with(|key| shard.write_key(slot, key));
        }
        Ok(())
    }
}

/// Routes every row of a range. A fold cannot combine any.
fn route_range(range: WorkerRange, lifetime: Lifetime, now: i64) -> RoutedRange<FoldInput> {
    let route = |KeyedChunk { chunk, keys, .. }| {
        let ttl = ChunkTtl::new(lifetime, &chunk, now);
        Routed::all(&keys).with_input(FoldInput { chunk, ttl })
    };
    let rows = range.chunks.map(route).collect();
    RoutedRange { rows, partials: None, combined_rows: 0, combined_results: 0 }
}

impl<'a> FoldOperator<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a weir_planner::Fold) -> Result<Self> {
        let evaluator = FoldEvaluator::new(plan, setup.columns(Port::FIRST).len(), &setup.env.settings.timezone);
        let logic = GatherKeys { lifetime: plan.keyed.lifetime, state_column_count: evaluator.state_column_count() };
        Ok(FoldOperator {
            exchange: setup.exchange(Port::FIRST, plan.keyed.keys.clone(), plan.keyed.lifetime)?,
            driver: setup.keyed(0, &FoldStates::default(), logic),
            evaluator,
            failures: FailingRows::new(setup, Port::FIRST),
        })
    }

    /// Takes the gathered keys through their rows, and puts their states back in their shards.
    fn fold_keys(&self, gathered: GatheredKeys, chunks: &[Chunk], now: i64) -> Result<FoldResults> {
        let GatheredKeys { mut keys, encoded_keys, rows } = gathered;
        let results = self.evaluator.run(&mut keys, &rows, chunks, now)?;

        let states = Cells::all(&results.states.columns);
        keys.sort_unstable_by_key(|key| key.shard);
        for keys in keys.chunk_by_mut(|a, b| a.shard == b.shard) {
            let numbers: Vec<u32> = keys.iter().map(|key| key.number).collect();
            self.driver.revisit(keys[0].shard, &encoded_keys.take(&numbers), |shard, slots| {
                // A key that still needs to start keeps the empty state that gathering left in its slot.
                for (key, slot) in keys.iter_mut().zip(slots).filter(|(key, _)| !key.needs_start) {
                    if let Some(result) = key.latest_result {
                        key.state.clear();
                        encode_row(&states, result, &mut key.state);
                    }
                    shard.values.replace(*slot, std::mem::take(&mut key.state));
                }
                Ok(())
            })?;
        }
        Ok(results)
    }
}

impl Operator for FoldOperator<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let kind = batch.kind;
        let lifetime = self.driver.logic.lifetime;
        let routed = self.exchange.route(batch, Combining::Never, |range| Ok(route_range(range, lifetime, now)))?;
        let chunks: Vec<Chunk> = routed.iter().map(|routed| routed.input.chunk.clone()).collect();
        let tasks =
            self.driver.process(&routed, GatheredKeys::default, |gathered| self.fold_keys(gathered, &chunks, now))?;
        // The keys are freed before the later operators run.
        drop(routed);

        let mut computed = Vec::new();
        for FoldResults { states, failed_rows } in tasks {
            for FailedRow { address, message } in failed_rows {
                let failure = BTreeMap::from([(address.row as usize, message)]);
                self.failures.record(&chunks[address.chunk as usize], failure, kind)?;
            }
            computed.push(states);
        }
        out(Batch::new(scatter(chunks, &computed)?, kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        self.driver.fire_timers(due_until(self.driver.logic.lifetime, progress, now, LogOrTable::Log))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for FoldOperator<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for FoldOperator<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }
}
