//! The operator of a `match` stage: it finds a pattern among each key's rows, and aggregates the rows of each match.
//!
//! | Module | Does |
//! | --- | --- |
//! | `automaton` | Compiles the pattern, and moves the *paths* of one attempt over a row |
//! | `attempts` | Keeps a key's attempts, one for each row that may start a match, and decides which of them match |
//! | `conditions` | Tests the conditions that look back at earlier rows, for many keys at once |
//! | `search` | Takes a shard's rows and timers through those |
//! | `measures` | Goes through a match again to learn which step took each row, and aggregates the rows |
//!
//! A condition on the row alone is evaluated here, once. A *searched row* is then a bit for each step that may take it,
//! followed by its encoded stored columns.

mod attempts;
mod automaton;
mod conditions;
mod measures;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, UInt32Array};
use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_planner::logical::{PatternMatch, RowTime};
use weir_planner::{Column, Expr, Lifetime, Type};

use super::failing_rows::FailingRows;
use super::keyed::{Combining, Exchange, KeyedChunk, KeyedDriver, Routed, RoutedRange, WorkerRange};
use super::ordered_buffer::OrderedBuffer;
use super::{
    AFTER_ALL_ROWS, Checkpointed, Environment, Inspected, Operator, OperatorSetup, OutputCollector, Progress,
    column_types, column_types_at,
};
use crate::data::chunk::{Batch, BatchKind, Chunk, Tag};
use crate::data::codec::{Records, ValueReader, decode_rows, encode_row};
use crate::data::column::{Builder, timestamps};
use crate::expressions::{Evaluator, true_rows};
use crate::nodes::{PerPort, Port};
use crate::state::{PerKey, Shard};
use crate::{NodeReadings, Result, StageStats};
use attempts::KeyAttempts;
use search::{PatternSearch, SearchedRows};

/// The numbers of the node's tables: each key's attempts, the pages of their rows, and the rows that wait for their turn.
const ATTEMPTS_TABLE: u32 = 0;
const PAGES_TABLE: u32 = 2;
const WAITING_TABLE: u32 = 3;
/// A waiting row's sort key is its time and its sequence number.
const WAITING_KEY_COLUMNS: usize = 2;

/// The operator state.
#[derive(Default, Serialize, Deserialize)]
struct PatternState {
    /// The sequence number of the next row that is searched, and of the next that waits.
    sequence_number: i64,
    waiting_sequence_number: i64,
    latest_time: Option<i64>,
}

pub(crate) struct PatternOperator<'a> {
    plan: &'a PatternMatch,
    env: &'a Environment<'a>,
    driver: KeyedDriver<'a, PatternSearch<'a>>,
    exchange: Exchange,
    failures: FailingRows<'a>,
    /// The condition of each step that has one on the row alone.
    row_conditions: Vec<(usize, &'a Expr)>,
    /// The input columns that a *prepared* row starts with: the key's, and then the stored ones. A bool column for each
    /// of `row_conditions` follows.
    prepared_columns: Vec<usize>,
    key_columns: Vec<Column>,
    output_types: Vec<Type>,
    /// With `within`, this puts the prepared rows in time order.
    waiting: Option<OrderedBuffer<'a>>,
    /// The ordinals of the rows that have begun to wait in this round, if they have any.
    waiting_ordinals: Vec<u32>,
    state: PatternState,
    /// Whether this round's rows have had ordinals.
    has_ordinals: bool,
    has_ended: bool,
}

impl<'a> PatternOperator<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a PatternMatch) -> Result<Self> {
        let state: PatternState = setup.operator_state()?.unwrap_or_default();
        let input = setup.columns(Port::FIRST);
        let search = PatternSearch::new(setup, plan, setup.ordered(PAGES_TABLE));
        let conditions =
            plan.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.condition.as_ref()?)));
        let row_conditions: Vec<_> = conditions.filter(|(step, _)| !search.conditions.looks_back(*step)).collect();

        let prepared_columns = [plan.keys.clone(), plan.stored_columns(input.len())].concat();
        let prepared_types =
            [column_types_at(input, &prepared_columns), vec![Type::Bool; row_conditions.len()]].concat();
        let key_columns: Vec<Column> = plan.keys.iter().map(|key| input[*key].clone()).collect();
        let (name, key) = (setup.node.name(), (0..plan.keys.len()).collect());
        Ok(PatternOperator {
            plan,
            env: setup.env,
            driver: setup.keyed(ATTEMPTS_TABLE, &PerKey::default(), search),
            exchange: Exchange::new(
                name,
                key,
                &key_columns,
                Lifetime::Forever,
                setup.env.settings,
                state.sequence_number,
            ),
            failures: FailingRows::rejecting_at_once(setup, Port::FIRST),
            row_conditions,
            prepared_columns,
            key_columns,
            output_types: column_types(&setup.node.columns),
            waiting: plan
                .within
                .map(|_| OrderedBuffer::new(setup, WAITING_TABLE, WAITING_KEY_COLUMNS, &prepared_types)),
            waiting_ordinals: Vec::new(),
            state,
            has_ordinals: false,
            has_ended: false,
        })
    }

    /// Makes prepared rows. With `within`, each has its time as its [`Tag::Time`].
    fn prepare(&self, batch: Batch, now: i64) -> Result<Batch> {
        let (prepared_columns, conditions, failures) = (&self.prepared_columns, &self.row_conditions, &self.failures);
        let (plan, zone) = (self.plan, &self.env.settings.timezone);
        batch.map(|mut chunk| {
            let mut columns: Vec<ArrayRef> =
                prepared_columns.iter().map(|column| chunk.columns[*column].clone()).collect();
            let mut failed = BTreeMap::new();
            for (step, condition) in conditions {
                let mut evaluator = Evaluator::new(&chunk.columns, chunk.rows, now, zone);
                let is_true = true_rows(&evaluator.evaluate_column(condition, &plan.steps[*step].name)?);
                columns.push(Arc::new(BooleanArray::new(&is_true & &evaluator.succeeded_rows(), None)));
                // A row is rejected once, for the first condition that fails on it.
                evaluator.failures.append(&mut failed);
                failed = evaluator.failures;
            }
            failures.reject_inserts(&chunk, failed);
            if let RowTime::WindowEnd { end, .. } = plan.time {
                chunk.tags[Tag::Time as usize] = Some(chunk.columns[end].clone());
            }
            Ok(Chunk { columns, ..chunk })
        })
    }

    /// Takes prepared rows, in their final order, through the search.
    fn search(&mut self, batch: Batch) -> Result<()> {
        if batch.chunks.is_empty() {
            return Ok(());
        }
        self.has_ordinals |= batch.chunks.iter().any(|chunk| chunk.tag(Tag::Ordinal).is_some());
        let (plan, conditions) = (self.plan, &self.row_conditions);
        let stored: Vec<usize> = (plan.keys.len()..self.prepared_columns.len()).collect();
        let first_outcome = self.prepared_columns.len();
        let route = |KeyedChunk { chunk, keys, first_sequence_number }| {
            let outcomes: Vec<BooleanBuffer> = chunk.columns[first_outcome..].iter().map(|it| true_rows(it)).collect();
            let cells = chunk.cells(&stored);
            let mut rows = Records::default();
            for row in 0..chunk.rows {
                rows.push(|out| {
                    let start = out.len();
                    out.resize(start + plan.steps.len().div_ceil(8), u8::MAX);
                    for ((step, _), outcome) in conditions.iter().zip(&outcomes) {
                        out[start + step / 8] &= !(u8::from(!outcome.value(row)) << (step % 8));
                    }
                    encode_row(&cells, row, out);
                });
            }
            let times = plan.within.map(|_| chunk.times(None));
            Routed::all(&keys).with_input(SearchedRows {
                rows,
                times,
                ordinals: chunk.ordinals().to_vec(),
                first_sequence_number,
            })
        };
        let routed = self.exchange.route(batch, Combining::Never, |range: WorkerRange| {
            let rows = range.chunks.map(route).collect();
            Ok(RoutedRange { rows, partials: None, combined_rows: 0, combined_results: 0 })
        })?;
        self.driver.apply(&routed)
    }

    /// Searches the waiting rows whose turn has come with `progress`.
    fn search_due_rows(&mut self, progress: &Progress) -> Result<()> {
        let Some(mut waiting) = self.waiting.take() else { return Ok(()) };
        let ordinals = std::mem::take(&mut self.waiting_ordinals);
        let first_of_round = self.state.waiting_sequence_number - ordinals.len() as i64;
        // A row takes the ordinal of the source row that brought about the later of its arrival and its release.
        let ordinal_of = |(time, number): (&i64, &i64)| {
            let arrival = usize::try_from(number - first_of_round).map_or(0, |index| ordinals[index]);
            progress.ordinal_at(*time).max(arrival)
        };
        let as_prepared = |mut chunk: Chunk| {
            let (times, numbers) = (chunk.ints(0), chunk.ints(1));
            chunk.columns.drain(..WAITING_KEY_COLUMNS);
            if !progress.steps.is_empty() {
                chunk = chunk.with_tag(
                    Tag::Ordinal,
                    UInt32Array::from_iter_values(times.iter().zip(numbers.iter()).map(ordinal_of)),
                );
            }
            chunk.tags[Tag::Time as usize] = Some(timestamps(times));
            Ok(chunk)
        };
        let until = if progress.ended { i64::MAX } else { progress.watermark };
        let outcome =
            waiting.release(until, true, |chunks| self.search(Batch::new(chunks, BatchKind::Rows).map(as_prepared)?));
        self.waiting = Some(waiting);
        outcome
    }
}

impl Operator for PatternOperator<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, _: OutputCollector) -> Result<()> {
        let batch = self.prepare(batch, now)?;
        let Some(waiting) = &mut self.waiting else { return self.search(batch) };
        let mut chunks = Vec::new();
        for chunk in batch.chunks {
            let times = chunk.times(None);
            self.state.latest_time = self.state.latest_time.max(times.iter().copied().max());
            let first = self.state.waiting_sequence_number;
            self.state.waiting_sequence_number += chunk.rows as i64;
            self.waiting_ordinals.extend(chunk.ordinals());
            let numbers = Int64Array::from_iter_values(first..self.state.waiting_sequence_number);
            let key: [ArrayRef; WAITING_KEY_COLUMNS] = [Arc::new(Int64Array::new(times, None)), Arc::new(numbers)];
            chunks.push(Chunk::new([&key[..], &chunk.columns].concat(), chunk.rows));
        }
        waiting.add(chunks)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        self.search_due_rows(progress)?;
        let search = &self.driver.logic;
        if self.plan.within.is_some() {
            // At the end of the input, rows beyond the watermark have been searched too.
            let until = progress.watermark.max(self.state.latest_time.filter(|_| progress.ended).unwrap_or(i64::MIN));
            self.driver.fire_timers_with(until, |shard, slots| search.time_out(shard, slots, until))?;
        }
        if progress.ended && !std::mem::replace(&mut self.has_ended, true) {
            let last_timer = search.timer_of_attempt_at(self.state.latest_time.unwrap_or(0));
            self.driver.fire_timers_with(last_timer, |shard, slots| search.end_input(shard, slots, last_timer))?;
        }

        let tags_ordinals = std::mem::take(&mut self.has_ordinals) || !progress.steps.is_empty();
        let types = &self.output_types;
        let decode = |records: &[&[u8]]| {
            let mut builders = Builder::all(types, records.len());
            let mut ordinals = Vec::with_capacity(records.len());
            for record in records {
                let mut reader = ValueReader::new(record);
                let decision = measures::read_decision(&mut reader);
                ordinals.push(decision.ordinal.unwrap_or_else(|| match decision.time {
                    i64::MAX => AFTER_ALL_ROWS,
                    time => progress.ordinal_at(time),
                }));
                reader.row(&mut builders);
            }
            let chunk = Chunk::new(Builder::finish_all(builders), records.len());
            if tags_ordinals { chunk.with_tag(Tag::Ordinal, UInt32Array::from(ordinals)) } else { chunk }
        };
        search.found.take().drain_chunks(decode, |chunks| out(Batch::new(chunks, BatchKind::Rows)))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for PatternOperator<'_> {
    fn before_checkpoint(&mut self) -> Result<()> {
        self.waiting.as_mut().map_or(Ok(()), OrderedBuffer::store_held)
    }

    fn operator_state(&self) -> Json {
        json!(PatternState { sequence_number: self.exchange.next_sequence_number(), ..self.state })
    }
}

impl Inspected for PatternOperator<'_> {
    fn measure(&self, readings: &mut NodeReadings) {
        readings.state_bytes = self.waiting.as_ref().map_or(0, OrderedBuffer::held_bytes);
    }

    fn stage_stats(&self) -> Option<StageStats> {
        Some(self.exchange.stats(self.driver.key_count()))
    }

    /// Lists each key, with how many attempts it has and how many rows those hold.
    fn list_state(&mut self, visit: &mut dyn FnMut(String)) -> Result<()> {
        let key_types = column_types(&self.key_columns);
        let counts = ["partial_matches", "held_rows"].map(|name| Column::new(name, Type::Int));
        let columns = [&self.key_columns[..], &counts].concat();
        let read = |shard: &Shard<PerKey<KeyAttempts>>, slots: &[u32]| {
            let mut values = decode_rows(slots.iter().map(|slot| shard.key(*slot)), &key_types);
            for count in [KeyAttempts::attempt_count, KeyAttempts::held_rows] {
                values.push(Arc::new(Int64Array::from_iter_values(
                    slots.iter().map(|slot| count(shard.values.get(*slot))),
                )));
            }
            Ok(Chunk::new(values, slots.len()))
        };
        self.driver.scan(read, |chunks| {
            for chunk in chunks {
                for row in 0..chunk.rows {
                    visit(chunk.row_as_json(row, &columns));
                }
            }
            Ok(())
        })
    }
}
