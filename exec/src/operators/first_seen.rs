//! Marks the first row of each key, for `dedup first` and for counting distinct values.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use serde_json::Value as Json;
use weir_planner::Lifetime;

use super::keyed::{
    Combining, Exchange, Keyed, KeyedDriver, KeyedLogic, Range, Routed, RoutedRange, ShardRows, lifetime,
};
use super::{Checkpointed, Inspected, Operator, Out, Progress, Setup};
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::nodes::{PerPort, Port};
use crate::state::{KeyIndex, PerKey, Shard};
use crate::{Result, StageStats, parallel};

enum Seen<'a> {
    Keys(KeyedDriver<'a, MarkNewKeys>),
    Counts(KeyedDriver<'a, MarkFirstAndLast>),
}

pub struct FirstSeen<'a> {
    exchange: Exchange,
    seen: Seen<'a>,
    value: Option<usize>,
    lifetime: Lifetime,
    is_table: bool,
}

/// A chunk of the rows that may get the mark.
struct Candidates {
    chunk: Chunk,
    ttl: Option<(i64, ScalarBuffer<i64>)>,
}

/// For each chunk of candidates, the rows that get the mark.
type MarkedRows = Vec<Vec<u32>>;

/// Over a log: marks the row that creates its key, or that comes after the key's TTL has run out.
struct MarkNewKeys {
    lifetime: Lifetime,
}

impl KeyedLogic for MarkNewKeys {
    type State = PerKey<()>;
    type Input = Candidates;
    type Output = MarkedRows;

    fn on_rows(
        &self,
        shard: &mut Shard<Self::State>,
        rows: ShardRows<Candidates>,
        marked: &mut MarkedRows,
    ) -> Result<()> {
        for group in rows.groups() {
            let marked = &mut marked[group.index];
            if let Some((ttl, times)) = &group.input.ttl {
                let restarts = group.iter().filter(|(row, slot)| shard.renew(*slot, times[*row], *ttl));
                marked.extend(restarts.map(|(row, _)| row as u32));
            }
            marked.extend(group.rows_with_new_keys());
        }
        rows.set_window_timers(shard, self.lifetime);
        Ok(())
    }

    /// A later row of a key changes nothing but its TTL.
    fn changes_every_key(&self) -> bool {
        matches!(self.lifetime, Lifetime::Ttl { .. })
    }
}

/// Over a table's changes: counts the rows of each key, and marks the insert of the first and the retraction of the
/// last.
struct MarkFirstAndLast {
    lifetime: Lifetime,
}

impl KeyedLogic for MarkFirstAndLast {
    type State = PerKey<i64>;
    type Input = Candidates;
    type Output = MarkedRows;

    fn on_rows(
        &self,
        shard: &mut Shard<Self::State>,
        rows: ShardRows<Candidates>,
        marked: &mut MarkedRows,
    ) -> Result<()> {
        for group in rows.groups() {
            let marked = &mut marked[group.index];
            let kinds = group.input.chunk.change_kinds();
            for (row, slot) in group.iter() {
                let after = shard.values.get(slot) + kinds.sign(row);
                let before = shard.values.replace(slot, after);
                if before == 0 || after == 0 {
                    marked.push(row as u32);
                }
            }
        }
        rows.set_window_timers(shard, self.lifetime);
        rows.remove_keys(shard, |counts, slot| *counts.get(slot) == 0);
        Ok(())
    }
}

/// Routes a range's rows, but for those that its route combines and that repeat an earlier row of the range.
fn route_without_repeats(range: Range, lifetime: Lifetime, now: i64) -> RoutedRange<Candidates> {
    let mut routed = Vec::new();
    let mut local = KeyIndex::default();
    let mut combined_rows = 0;
    for Keyed { chunk, keys, .. } in range.chunks {
        let (combined, mut rows) = range.route.divide(&keys);
        let (mut slots, mut created) = (Vec::new(), Vec::new());
        local.intern_all(&keys, combined.iter().copied(), &mut slots, &mut created);
        rows.extend(created.iter().map(|index| combined[*index as usize]));
        combined_rows += combined.len();
        let ttl = lifetime::ttl_times(lifetime, &chunk, now);
        routed.push(Routed::new(&keys, rows.iter().copied()).with_input(Candidates { chunk, ttl }));
    }
    RoutedRange { rows: routed, partials: None, combined_rows, combined_results: local.len() }
}

impl<'a> FirstSeen<'a> {
    pub fn new(setup: &Setup<'a>, plan: &weir_planner::FirstSeen) -> Result<Self> {
        let lifetime = plan.keyed.lifetime;
        let seen = if setup.inputs[Port::FIRST].brings_changes() {
            Seen::Counts(setup.keyed(0, &PerKey::default(), MarkFirstAndLast { lifetime }))
        } else {
            Seen::Keys(setup.keyed(0, &PerKey::default(), MarkNewKeys { lifetime }))
        };
        let key = plan.keyed.keys.iter().copied().chain(plan.value).collect();
        let exchange = setup.exchange(Port::FIRST, key, lifetime)?;
        Ok(FirstSeen { exchange, seen, value: plan.value, lifetime, is_table: setup.node.is_table })
    }

    /// A flag for each row of `candidates`, which is set if the row gets the mark.
    fn mark(&mut self, candidates: Batch, now: i64) -> Result<BooleanBuffer> {
        let mut marks = unset(candidates.rows());
        let combining = match (&self.seen, self.lifetime) {
            (Seen::Counts(_), _) | (_, Lifetime::Ttl { .. }) => Combining::Never,
            (Seen::Keys(_), Lifetime::Forever | Lifetime::Window { .. }) => Combining::Preaggregate,
        };
        let routed =
            self.exchange.route(candidates, combining, |range| Ok(route_without_repeats(range, self.lifetime, now)))?;
        let start = || vec![Vec::new(); routed.len()];
        let tasks = match &self.seen {
            Seen::Keys(driver) => driver.process(&routed, start, Ok)?,
            Seen::Counts(driver) => driver.process(&routed, start, Ok)?,
        };

        let mut first = 0;
        for (index, routed) in routed.iter().enumerate() {
            for row in tasks.iter().flat_map(|marked| &marked[index]) {
                marks.set_bit(first + *row as usize, true);
            }
            first += routed.input.chunk.rows;
        }
        Ok(marks.finish())
    }

    /// The rows that have a value, without the columns that are no part of the key.
    fn candidates(&self, chunk: &Chunk) -> Result<Chunk> {
        let mut narrow = chunk.only(self.exchange.columns());
        narrow.tags[Tag::Time as usize] = chunk.tag(Tag::Time).cloned();
        match self.without_value(chunk) {
            Some(nulls) => narrow.filter(nulls.into_inner()),
            None => Ok(narrow),
        }
    }

    fn without_value(&self, chunk: &Chunk) -> Option<NullBuffer> {
        chunk.columns[self.value?].logical_nulls().filter(|nulls| nulls.null_count() > 0)
    }

    /// `marks` has a flag for each of the chunk's candidates.
    fn append(&self, mut chunk: Chunk, marks: BooleanBuffer) -> Chunk {
        let valid = match self.without_value(&chunk) {
            None => marks,
            Some(nulls) => {
                let mut valid = unset(chunk.rows);
                nulls
                    .valid_indices()
                    .zip(&marks)
                    .filter(|(_, mark)| *mark)
                    .for_each(|(row, _)| valid.set_bit(row, true));
                valid.finish()
            }
        };
        chunk.columns.push(Arc::new(BooleanArray::new(BooleanBuffer::new_set(chunk.rows), Some(valid.into()))));
        chunk
    }
}

fn unset(rows: usize) -> BooleanBufferBuilder {
    let mut flags = BooleanBufferBuilder::new(rows);
    flags.append_n(rows, false);
    flags
}

impl Operator for FirstSeen<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        let (kind, rows) = (batch.kind, batch.rows());
        let candidates = parallel::map(batch.chunks.iter().collect(), rows, |chunk| self.candidates(chunk))?;
        let counts: Vec<usize> = candidates.iter().map(|chunk| chunk.rows).collect();
        let marks = self.mark(Batch::new(candidates, kind), now)?;
        let mut first = 0;
        let own = counts.into_iter().map(|count| {
            first += count;
            marks.slice(first - count, count)
        });
        let chunks = batch.chunks.into_iter().zip(own).collect();
        out(Batch::new(parallel::map(chunks, rows, |(chunk, marks)| Ok(self.append(chunk, marks)))?, kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let until = lifetime::due_until(self.lifetime, progress, now, self.is_table);
        match &self.seen {
            Seen::Keys(driver) => driver.fire_timers(until)?,
            Seen::Counts(driver) => driver.fire_timers(until)?,
        };
        Ok(progress.clone())
    }
}

impl Checkpointed for FirstSeen<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.position.into()
    }
}

impl Inspected for FirstSeen<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(match &self.seen {
            Seen::Keys(driver) => driver.key_count(),
            Seen::Counts(driver) => driver.key_count(),
        }))
    }
}
