//! Runs a state machine over each key's rows in arrival order, and appends the state after each.

mod rounds;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use serde_json::Value as Json;
use weir_planner::Lifetime;

use super::failures::Failures;
use super::scatter::{Address, Computed, scatter};
use super::{Operator, Out, Progress, Setup, lifetime};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::{NULL, encode_row};
use crate::data::column::Cells;
use crate::skew::{Exchange, Keyed, Routed, in_tasks};
use crate::state::{Found, PerKey, Table};
use crate::{Result, StageStats, parallel};
use rounds::{Key, Machine, Turn};

/// The state's columns, or nothing before a key's first row that did not fail.
type States = PerKey<Vec<u8>>;

pub struct Fold<'a> {
    exchange: Exchange,
    folder: Folder<'a>,
    failures: Failures<'a>,
}

struct Folder<'a> {
    machine: Machine<'a>,
    lifetime: Lifetime,
    table: Arc<Table<States>>,
}

struct Part {
    routed: Routed,
    ttl: Option<(i64, ScalarBuffer<i64>)>,
}

impl<'a> Fold<'a> {
    pub fn new(setup: &Setup<'a>, plan: &'a weir_planner::Fold) -> Result<Self> {
        let machine = Machine::new(plan, setup.input().len(), &setup.env.settings.timezone);
        Ok(Fold {
            exchange: setup.exchange(plan.keyed.keys.clone(), plan.keyed.lifetime)?,
            folder: Folder { machine, lifetime: plan.keyed.lifetime, table: setup.table(0, &States::default()) },
            failures: Failures::new(setup),
        })
    }
}

impl Folder<'_> {
    /// The shards' keys that have rows, and those rows key by key.
    fn gather(&self, shards: &[usize], parts: &[Part]) -> Result<(Vec<Key>, Vec<Turn>)> {
        let (mut keys, mut turns) = (Vec::new(), Vec::new());
        for index in shards.iter().copied() {
            self.table.with(index, |shard| {
                let (mut found, mut rows) = (Found::default(), Vec::new());
                for (place, Part { routed, ttl }) in parts.iter().enumerate() {
                    shard.find(routed.keys(index), &mut found)?;
                    for (row, slot) in routed.rows(index).iter().zip(&found.slots[rows.len()..]) {
                        let restarts =
                            ttl.as_ref().is_some_and(|(ttl, times)| shard.renew(*slot, times[*row as usize], *ttl));
                        rows.push((*slot, Turn { row: (place as u32, *row), restarts }));
                    }
                }
                lifetime::time_windows(self.lifetime, shard, &found);
                rows.sort_unstable_by_key(|(slot, turn)| (*slot, turn.row));
                for run in rows.chunk_by(|a, b| a.0 == b.0) {
                    let (slot, first) = (run[0].0, turns.len());
                    turns.extend(run.iter().map(|(_, turn)| *turn));
                    let stored = shard.values.replace(slot, Vec::new());
                    let is_fresh = stored.is_empty();
                    let state = if is_fresh { vec![NULL; self.machine.width()] } else { stored };
                    keys.push(Key { shard: index, slot, turns: first..turns.len(), state, is_fresh, latest: None });
                }
                Ok(())
            })?;
        }
        Ok((keys, turns))
    }

    fn run(
        &self,
        shards: &[usize],
        parts: &[Part],
        chunks: &[Chunk],
        now: i64,
    ) -> Result<(Computed, Vec<(Address, String)>)> {
        let (mut keys, turns) = self.gather(shards, parts)?;
        let (computed, failed) = self.machine.run(&mut keys, &turns, chunks, now)?;
        let cells = Cells::all(&computed.columns);
        keys.sort_unstable_by_key(|key| key.shard);
        for keys in keys.chunk_by_mut(|a, b| a.shard == b.shard) {
            self.table.with(keys[0].shard, |shard| {
                for key in keys.iter_mut().filter(|key| !key.is_fresh) {
                    if let Some(latest) = key.latest {
                        key.state.clear();
                        encode_row(&cells, latest, &mut key.state);
                    }
                    shard.values.replace(key.slot, std::mem::take(&mut key.state));
                }
                Ok(())
            })?;
        }
        Ok((computed, failed))
    }
}

impl Operator for Fold<'_> {
    fn push(&mut self, batch: Batch, now: i64, out: Out) -> Result<()> {
        let (folder, kind, rows) = (&self.folder, batch.kind, batch.rows());
        let keyed = self.exchange.ranges(batch, false)?.into_iter().flat_map(|range| range.chunks).collect();
        let route = |Keyed { chunk, keys, .. }| {
            Ok((Part { routed: Routed::all(keys), ttl: lifetime::ttl_times(folder.lifetime, &chunk, now) }, chunk))
        };
        let (parts, chunks): (Vec<Part>, Vec<Chunk>) = parallel::map(keyed, rows, route)?.into_iter().unzip();
        self.exchange.sent(parts.iter().map(|part| &part.routed));
        let tasks = in_tasks(parts.iter().map(|part| &part.routed), |shards| folder.run(shards, &parts, &chunks, now))?;
        let (computed, failed): (Vec<_>, Vec<_>) = tasks.into_iter().unzip();
        for ((chunk, row), message) in failed.into_iter().flatten() {
            self.failures.record(&chunks[chunk as usize], BTreeMap::from([(row as usize, message)]), kind)?;
        }
        out(Batch::new(scatter(chunks, &computed)?, kind))
    }

    fn advance(&mut self, progress: Progress, now: i64, _: Out) -> Result<Progress> {
        lifetime::forget(&self.folder.table, lifetime::due_until(self.folder.lifetime, &progress, now, false))?;
        Ok(progress)
    }

    fn stage(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.folder.table.entries()))
    }

    fn memo(&self) -> Json {
        self.exchange.position.into()
    }
}
