//! Marks the first row of each key, for `dedup first` and for counting distinct values.
//!
//! Every row is passed on, with a column appended that is true where the row is marked, and null elsewhere. A later
//! node filters by that column or counts it. For distinct values, the value's column is part of the key, and a row in
//! which it is null is never marked. Over a table's changes, the retraction of a key's last row is marked too, so that
//! the count goes down again.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use serde_json::Value as Json;
use weir_planner::Lifetime;

use super::keyed::lifetime::{ChunkTtl, LogOrTable, due_until};
use super::keyed::{
    Combining, Exchange, KeyedChunk, KeyedDriver, KeyedLogic, LocalGroups, Routed, RoutedRange, RowsToCombine,
    ShardRows, SplitRows, WorkerRange,
};
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::data::chunk::{Batch, Chunk, Tag};
use crate::nodes::{PerPort, Port};
use crate::state::{KeyIndex, PerKey, Shard};
use crate::{Result, StageStats, parallel};

/// What is remembered of the keys that have been seen.
enum SeenKeys<'a> {
    /// Over a log, it is enough that a key is there.
    Set(KeyedDriver<'a, MarkNewKeys>),
    /// Over a table's changes, each key has the count of its rows.
    Counts(KeyedDriver<'a, MarkFirstAndLast>),
}

/// The operator that marks the first row of each key.
pub(crate) struct FirstSeenOperator<'a> {
    exchange: Exchange,
    seen: SeenKeys<'a>,
    /// The index of the column whose distinct values are wanted, if any.
    value_column: Option<usize>,
    lifetime: Lifetime,
    output: LogOrTable,
}

/// A chunk of the rows that may get the mark, which are those whose value is not null.
struct Candidates {
    chunk: Chunk,
    ttl: Option<ChunkTtl>,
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
        for run in rows.runs() {
            let marked = &mut marked[run.index];
            if let Some(ttl) = &run.input.ttl {
                for (row, slot) in run.iter() {
                    let key_has_expired = ttl.renew(shard, slot, row);
                    if key_has_expired {
                        marked.push(row as u32);
                    }
                }
            }
            marked.extend(run.rows_with_new_keys());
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
        for run in rows.runs() {
            let marked = &mut marked[run.index];
            let kinds = run.input.chunk.change_kinds();
            for (row, slot) in run.iter() {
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

/// Routes a range's rows. Of those that are to be combined, only the first of each key is routed, since no later one
/// can get the mark.
fn route_without_repeats(range: WorkerRange, lifetime: Lifetime, now: i64) -> RoutedRange<Candidates> {
    if matches!(range.to_combine, RowsToCombine::All) {
        return route_first_rows(range);
    }
    let mut routed = Vec::new();
    let mut seen_in_range = KeyIndex::default();
    let mut combined_rows = 0;
    for KeyedChunk { chunk, keys, .. } in range.chunks {
        let SplitRows { combined, direct: mut rows } = range.to_combine.split(&keys);
        let mut created = Vec::new();
        seen_in_range.intern_all(&keys, combined.iter().copied(), &mut Vec::new(), &mut created);
        rows.extend(created.iter().map(|index| combined[*index as usize]));
        combined_rows += combined.len();

        let ttl = ChunkTtl::new(lifetime, &chunk, now);
        routed.push(Routed::new(&keys, rows.iter().copied()).with_input(Candidates { chunk, ttl }));
    }
    RoutedRange { rows: routed, partials: None, combined_rows, combined_results: seen_in_range.len() }
}

/// As [`route_without_repeats`], where all rows are combined. That is never so under a TTL.
fn route_first_rows(mut range: WorkerRange) -> RoutedRange<Candidates> {
    let mut routed = Vec::new();
    let mut groups = LocalGroups::default();
    let mut combined_rows = 0;
    while let Some((chunk, key, _)) = range.chunks.next_unencoded() {
        combined_rows += chunk.rows;
        let grouped = groups.group(&key, chunk.rows);
        let first_rows = Routed::all(&grouped.first_keys(&key)).numbered_as(&grouped.first_rows);
        routed.push(first_rows.with_input(Candidates { chunk, ttl: None }));
    }
    RoutedRange { rows: routed, partials: None, combined_rows, combined_results: groups.count() }
}

impl<'a> FirstSeenOperator<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &weir_planner::FirstSeen) -> Result<Self> {
        let lifetime = plan.keyed.lifetime;
        let seen = if setup.inputs[Port::FIRST].brings_changes() {
            SeenKeys::Counts(setup.keyed(0, &PerKey::default(), MarkFirstAndLast { lifetime }))
        } else {
            SeenKeys::Set(setup.keyed(0, &PerKey::default(), MarkNewKeys { lifetime }))
        };
        let key = plan.keyed.keys.iter().copied().chain(plan.value).collect();
        let exchange = setup.exchange(Port::FIRST, key, lifetime)?;
        Ok(FirstSeenOperator { exchange, seen, value_column: plan.value, lifetime, output: LogOrTable::of(setup.node) })
    }

    /// Returns a flag for each row of `candidates`, which is set if the row gets the mark.
    fn mark(&mut self, candidates: Batch, now: i64) -> Result<BooleanBuffer> {
        let rows = candidates.rows();
        // A repeated row can be left out only if it changes neither a count nor a TTL.
        let combining = match (&self.seen, self.lifetime) {
            (SeenKeys::Counts(_), _) | (_, Lifetime::Ttl { .. }) => Combining::Never,
            (SeenKeys::Set(_), Lifetime::Forever | Lifetime::Window { .. }) => Combining::Preaggregate { held_rows: 0 },
        };
        let routed =
            self.exchange.route(candidates, combining, |range| Ok(route_without_repeats(range, self.lifetime, now)))?;
        let start = || vec![Vec::new(); routed.len()];
        let tasks = match &self.seen {
            SeenKeys::Set(driver) => driver.process(&routed, start, Ok)?,
            SeenKeys::Counts(driver) => driver.process(&routed, start, Ok)?,
        };

        let marks_of_chunks = parallel::map(routed.into_iter().enumerate().collect(), rows, |(index, routed)| {
            let mut marks = cleared_flags(routed.input.chunk.rows);
            for row in tasks.iter().flat_map(|marked| &marked[index]) {
                marks.set_bit(*row as usize, true);
            }
            Ok(marks.finish())
        })?;
        let mut marks = BooleanBufferBuilder::new(rows);
        marks_of_chunks.iter().for_each(|of_chunk| marks.append_buffer(of_chunk));
        Ok(marks.finish())
    }

    /// The chunk's rows that have a value, with only the key's columns and the event time.
    fn candidates(&self, chunk: &Chunk) -> Result<Chunk> {
        let mut candidates = chunk.keep_columns(self.exchange.key_columns());
        candidates.tags[Tag::Time as usize] = chunk.tag(Tag::Time).cloned();
        match self.value_nulls(chunk) {
            Some(nulls) => candidates.filter(nulls.into_inner()),
            None => Ok(candidates),
        }
    }

    /// The validity bitmap of the value's column, or `None` if every row is a candidate.
    fn value_nulls(&self, chunk: &Chunk) -> Option<NullBuffer> {
        chunk.columns[self.value_column?].logical_nulls().filter(|nulls| nulls.null_count() > 0)
    }

    /// Appends the column of marks. `marks` has a flag for each of the chunk's candidates.
    fn append_marks(&self, mut chunk: Chunk, marks: BooleanBuffer) -> Chunk {
        let is_marked = match self.value_nulls(&chunk) {
            None => marks,
            Some(nulls) => {
                let mut is_marked = cleared_flags(chunk.rows);
                for (row, mark) in nulls.valid_indices().zip(&marks) {
                    if mark {
                        is_marked.set_bit(row, true);
                    }
                }
                is_marked.finish()
            }
        };
        // Every value is true, and the marks serve as the column's validity.
        chunk.columns.push(Arc::new(BooleanArray::new(BooleanBuffer::new_set(chunk.rows), Some(is_marked.into()))));
        chunk
    }
}

fn cleared_flags(rows: usize) -> BooleanBufferBuilder {
    let mut flags = BooleanBufferBuilder::new(rows);
    flags.append_n(rows, false);
    flags
}

impl Operator for FirstSeenOperator<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let kind = batch.kind;
        let rows = batch.rows();
        let candidates = parallel::map(batch.chunks.iter().collect(), rows, |chunk| self.candidates(chunk))?;
        let candidate_counts: Vec<usize> = candidates.iter().map(|chunk| chunk.rows).collect();
        let marks = self.mark(Batch::new(candidates, kind), now)?;

        let mut chunks_with_marks = Vec::new();
        let mut chunk_start = 0;
        for (chunk, count) in batch.chunks.into_iter().zip(candidate_counts) {
            chunks_with_marks.push((chunk, marks.slice(chunk_start, count)));
            chunk_start += count;
        }
        let chunks = parallel::map(chunks_with_marks, rows, |(chunk, marks)| Ok(self.append_marks(chunk, marks)))?;
        out(Batch::new(chunks, kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let until = due_until(self.lifetime, progress, now, self.output);
        match &self.seen {
            SeenKeys::Set(driver) => driver.fire_timers(until)?,
            SeenKeys::Counts(driver) => driver.fire_timers(until)?,
        };
        Ok(progress.clone())
    }
}

impl Checkpointed for FirstSeenOperator<'_> {
    fn operator_state(&self) -> Json {
        self.exchange.operator_state()
    }
}

impl Inspected for FirstSeenOperator<'_> {
    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(match &self.seen {
            SeenKeys::Set(driver) => driver.key_count(),
            SeenKeys::Counts(driver) => driver.key_count(),
        }))
    }
}
