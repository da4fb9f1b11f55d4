//! Marks the first row of each key, for `dedup first` and for counting distinct values.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use serde_json::Value as Json;
use weir_planner::Lifetime;

use super::{Operator, Out, Progress, Setup, lifetime};
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::skew::{Exchange, Keyed, Range, Routed, in_tasks};
use crate::state::{Found, KeyIndex, PerKey, Shard, Table};
use crate::{Result, StageStats, parallel};

enum Seen {
    Keys(Arc<Table<PerKey<()>>>),
    /// Over a table: how many rows have each key.
    Counts(Arc<Table<PerKey<i64>>>),
}

pub struct FirstSeen {
    exchange: Exchange,
    seen: Seen,
    value: Option<usize>,
    lifetime: Lifetime,
    is_table: bool,
}

struct Part {
    chunk: Chunk,
    routed: Routed,
    ttl: Option<(i64, ScalarBuffer<i64>)>,
}

impl FirstSeen {
    pub fn new(setup: &Setup, plan: &weir_planner::FirstSeen) -> Result<Self> {
        let seen = match setup.reads_changes() {
            true => Seen::Counts(setup.table(0, &PerKey::default())),
            false => Seen::Keys(setup.table(0, &PerKey::default())),
        };
        let exchange =
            setup.exchange(plan.keyed.keys.iter().copied().chain(plan.value).collect(), plan.keyed.lifetime)?;
        Ok(FirstSeen {
            exchange,
            seen,
            value: plan.value,
            lifetime: plan.keyed.lifetime,
            is_table: setup.node.is_table,
        })
    }

    /// Leaves out the rows that repeat an earlier one of the range. Also says how many were looked at, and were left.
    fn thin(&self, Range { chunks, route }: Range, now: i64) -> (Vec<Part>, (usize, usize)) {
        let (mut parts, mut local, mut combined_rows) = (Vec::new(), KeyIndex::default(), 0);
        for Keyed { chunk, keys, .. } in chunks {
            let (combined, mut rows) = route.divide(&keys);
            let (mut slots, mut created) = (Vec::new(), Vec::new());
            local.intern_all(&keys, combined.iter().copied(), &mut slots, &mut created);
            rows.extend(created.iter().map(|place| combined[*place as usize]));
            combined_rows += combined.len();
            let ttl = lifetime::ttl_times(self.lifetime, &chunk, now);
            parts.push(Part { chunk, routed: Routed::new(&keys, rows.iter().copied()), ttl });
        }
        (parts, (combined_rows, local.len()))
    }

    fn mark_new(
        &self,
        shard: &mut Shard<PerKey<()>>,
        index: usize,
        parts: &[Part],
        marked: &mut [Vec<u32>],
    ) -> Result<()> {
        let mut found = Found::default();
        for (Part { routed, ttl, .. }, marked) in parts.iter().zip(marked) {
            let rows = routed.rows(index);
            found.slots.clear();
            found.created.clear();
            if let Some((ttl, times)) = ttl {
                shard.find(routed.keys(index), &mut found)?;
                let restarts = rows
                    .iter()
                    .zip(&found.slots)
                    .filter(|(row, slot)| shard.renew(**slot, times[**row as usize], *ttl));
                marked.extend(restarts.map(|(row, _)| *row));
            } else {
                shard.find_or_create(routed.keys(index), &mut found)?;
                lifetime::time_windows(self.lifetime, shard, &found);
            }
            marked.extend(found.created.iter().map(|place| rows[*place as usize]));
        }
        Ok(())
    }

    fn mark_first_and_last(
        &self,
        shard: &mut Shard<PerKey<i64>>,
        index: usize,
        parts: &[Part],
        marked: &mut [Vec<u32>],
    ) -> Result<()> {
        let mut found = Found::default();
        for (Part { chunk, routed, .. }, marked) in parts.iter().zip(marked) {
            let (rows, first, added) = (routed.rows(index), found.slots.len(), chunk.added());
            shard.find(routed.keys(index), &mut found)?;
            for (row, slot) in rows.iter().zip(&found.slots[first..]) {
                let after = shard.values.get(*slot) + added.sign(*row as usize);
                let before = shard.values.replace(*slot, after);
                marked.extend((before == 0 || after == 0).then_some(*row));
            }
        }
        lifetime::time_windows(self.lifetime, shard, &found);
        for slot in shard.distinct(&found).0 {
            if *shard.values.get(slot) == 0 {
                shard.remove(slot);
            }
        }
        Ok(())
    }

    /// For each part, its rows that get the mark.
    fn mark(&self, parts: &[Part]) -> Result<Vec<Vec<u32>>> {
        let tasks = in_tasks(parts.iter().map(|part| &part.routed), |shards| {
            let mut marked = vec![Vec::new(); parts.len()];
            for index in shards.iter().copied() {
                match &self.seen {
                    Seen::Keys(table) => table.with(index, |shard| self.mark_new(shard, index, parts, &mut marked))?,
                    Seen::Counts(table) => {
                        table.with(index, |shard| self.mark_first_and_last(shard, index, parts, &mut marked))?
                    }
                }
            }
            Ok(marked)
        })?;
        Ok((0..parts.len()).map(|place| tasks.iter().flat_map(|marked| &marked[place]).copied().collect()).collect())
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

impl Operator for FirstSeen {
    fn push(&mut self, batch: Batch, now: i64, out: Out) -> Result<()> {
        let (kind, rows) = (batch.kind, batch.rows());
        let combines = matches!(self.seen, Seen::Keys(_)) && !matches!(self.lifetime, Lifetime::Ttl { .. });
        let candidates = parallel::map(batch.chunks.iter().collect(), rows, |chunk| self.candidates(chunk))?;
        let counts: Vec<usize> = candidates.iter().map(|chunk| chunk.rows).collect();
        let (ranges, mut parts) = (self.exchange.ranges(Batch::new(candidates, kind), combines)?, Vec::new());
        for (worker, (thinned, (combined, left))) in
            parallel::map(ranges, rows, |range| Ok(self.thin(range, now)))?.into_iter().enumerate()
        {
            self.exchange.combined(worker, combined, left);
            parts.extend(thinned);
        }
        self.exchange.sent(parts.iter().map(|part| &part.routed));
        let (mut marks, mut first) = (unset(counts.iter().sum()), 0);
        for (part, marked) in parts.iter().zip(self.mark(&parts)?) {
            marked.into_iter().for_each(|row| marks.set_bit(first + row as usize, true));
            first += part.chunk.rows;
        }
        drop(parts);
        let (marks, mut first) = (marks.finish(), 0);
        let own = counts.into_iter().map(|count| {
            first += count;
            marks.slice(first - count, count)
        });
        let chunks = batch.chunks.into_iter().zip(own).collect();
        out(Batch::new(parallel::map(chunks, rows, |(chunk, marks)| Ok(self.append(chunk, marks)))?, kind))
    }

    fn advance(&mut self, progress: Progress, now: i64, _: Out) -> Result<Progress> {
        let until = lifetime::due_until(self.lifetime, &progress, now, self.is_table);
        match &self.seen {
            Seen::Keys(table) => lifetime::forget(table, until)?,
            Seen::Counts(table) => lifetime::forget(table, until)?,
        }
        Ok(progress)
    }

    fn memo(&self) -> Json {
        self.exchange.position.into()
    }

    fn stage(&self) -> Option<StageStats> {
        Some(self.exchange.stats(match &self.seen {
            Seen::Keys(table) => table.entries(),
            Seen::Counts(table) => table.entries(),
        }))
    }
}
