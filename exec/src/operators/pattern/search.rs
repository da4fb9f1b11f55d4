//! Takes the rows and timers of one shard through its keys' attempts.
//!
//! If conditions look back at earlier rows, the keys advance together in *waves* of one row each, so that those conditions
//! are evaluated on columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use weir_planner::Type;
use weir_planner::logical::PatternMatch;

use super::attempts::{FoundMatch, KeyAttempts, Rules, Scratch, SearchedRow};
use super::automaton::{Automaton, Memory};
use super::conditions::{Conditions, Failures, Questions, RowAggregator, StepRow};
use super::measures::MatchRows;
use crate::aggregates::Overflow;
use crate::data::codec::{Records, decode_rows};
use crate::data::column::Cells;
use crate::nodes::Port;
use crate::operators::failing_rows::FailingRows;
use crate::operators::keyed::{KeyedLogic, ShardRows};
use crate::operators::{Environment, OperatorSetup, column_types_at};
use crate::state::sorter::Sorter;
use crate::state::{OrderedTable, Pages, PerKey, RowOrder, Shard};
use crate::{Error, Result};

const MAX_PATHS_PER_KEY: usize = 10_000;
const MAX_HELD_ROWS_PER_KEY: i64 = 1_000_000;
/// A wave takes no more keys once it has this many questions.
const MAX_WAVE_QUESTIONS: usize = 1 << 14;

/// The searched rows of one chunk.
pub(super) struct SearchedRows {
    pub rows: Records,
    /// Present with `within`.
    pub times: Option<ScalarBuffer<i64>>,
    /// It is empty if the rows have none.
    pub ordinals: Vec<u32>,
    pub first_sequence_number: i64,
}

impl SearchedRows {
    fn get(&self, row: usize) -> SearchedRow<'_> {
        SearchedRow {
            bytes: self.rows.get(row),
            time: self.times.as_ref().map_or(0, |times| times[row]),
            sequence_number: self.first_sequence_number + row as i64,
            ordinal: self.ordinals.get(row).copied(),
        }
    }
}

/// A key while its attempts are worked on. They are out of their shard for that time.
pub(super) struct ActiveKey<'r> {
    pub slot: u32,
    pub attempts: KeyAttempts,
    /// Its rows that are yet to be taken, each after its slot.
    rows: &'r [(u32, SearchedRow<'r>)],
    pub found: Vec<FoundMatch>,
}

pub(super) struct PatternSearch<'a> {
    pub rules: Rules,
    pub conditions: Conditions<'a>,
    pub measures: RowAggregator<'a>,
    /// Whether a row after a match's last may decide which path has made it.
    pub waits_with_memory: bool,
    pub failures: FailingRows<'a>,
    pub env: &'a Environment<'a>,
    /// The matches of this round, as `measures` writes them.
    pub found: Sorter,
    stage_name: String,
    key_types: Vec<Type>,
}

impl<'a> PatternSearch<'a> {
    pub(super) fn new(setup: &OperatorSetup<'a>, plan: &'a PatternMatch, pages: Arc<OrderedTable>) -> Self {
        let overflow = Overflow::new(pages.clone()).for_partials();
        let conditions = Conditions::new(setup, plan, &overflow);
        let waits_with_memory = plan.forbidden_step.is_some_and(|step| conditions.looks_back(step));
        PatternSearch {
            rules: Rules {
                automaton: Automaton::new(plan, waits_with_memory),
                within: plan.within,
                allows_overlap: plan.allows_overlap,
                has_closing_not: plan.forbidden_step.is_some(),
                pages: Pages { table: pages, order: RowOrder::ByPosition },
            },
            conditions,
            measures: RowAggregator::new(setup, plan, &plan.measures, &overflow),
            waits_with_memory,
            failures: FailingRows::rejecting_at_once(setup, Port::FIRST),
            env: setup.env,
            found: Sorter::new(&setup.env.store),
            stage_name: setup.node.name(),
            key_types: column_types_at(setup.columns(Port::FIRST), &plan.keys),
        }
    }

    /// When the timer of a key is due whose first attempt began at `time`. Without `within`, only the input's end fires it.
    pub(super) fn timer_of_attempt_at(&self, time: i64) -> i64 {
        self.rules.within.map_or(0, |within| time + within)
    }

    /// Ends the attempts of `slots` whose time has run out by `watermark`.
    pub(super) fn time_out(&self, shard: &mut Shard<PerKey<KeyAttempts>>, slots: &[u32], watermark: i64) -> Result<()> {
        let mut keys: Vec<ActiveKey> = slots.iter().map(|slot| activate(shard, *slot, &[])).collect();
        for key in &mut keys {
            key.attempts.time_out(watermark, &self.rules, &mut key.found);
        }
        self.finish(shard, keys, watermark)
    }

    /// Gives out the matches of `slots` that only waited for a better one. The timers have been fired up to `fired_until`.
    pub(super) fn end_input(
        &self,
        shard: &mut Shard<PerKey<KeyAttempts>>,
        slots: &[u32],
        fired_until: i64,
    ) -> Result<()> {
        let mut keys: Vec<ActiveKey> = slots.iter().map(|slot| activate(shard, *slot, &[])).collect();
        for key in &mut keys {
            key.attempts.end_input(&self.rules, &mut key.found);
        }
        self.finish(shard, keys, fired_until)
    }

    /// Gives out the matches of `keys`, and puts their attempts back. No timer is set for `fired_until` or earlier.
    fn finish(&self, shard: &mut Shard<PerKey<KeyAttempts>>, keys: Vec<ActiveKey>, fired_until: i64) -> Result<()> {
        let mut matches = MatchRows::new(self);
        for key in &keys {
            for found in &key.found {
                matches.add(shard.key(key.slot), found, &key.attempts.rows)?;
            }
        }
        matches.give_out()?;

        for ActiveKey { slot, mut attempts, .. } in keys {
            attempts.drop_unneeded_rows(&self.rules.pages);
            match attempts.first_time() {
                Some(time) => {
                    shard.set_timer(slot, self.timer_of_attempt_at(time).max(fired_until.saturating_add(1)));
                    shard.values.replace(slot, attempts);
                }
                None => shard.remove(slot),
            }
        }
        Ok(())
    }

    /// Takes the next row of each of the first of `keys`, and returns how many keys that is.
    fn take_wave(
        &self,
        shard: &Shard<PerKey<KeyAttempts>>,
        keys: &mut [&mut ActiveKey],
        scratch: &mut Scratch,
    ) -> Result<usize> {
        for key in keys.iter_mut() {
            key.attempts.time_out(key.rows[0].1.time, &self.rules, &mut key.found);
        }

        let start = [Automaton::start(0)];
        let mut questions = Questions::default();
        // For each question, the index of its key.
        let mut askers = Vec::new();
        let mut key_count = 0;
        for key in keys.iter() {
            if askers.len() >= MAX_WAVE_QUESTIONS {
                break;
            }
            let (bytes, number) = (key.rows[0].1.bytes, key.attempts.next_row());
            for paths in key.attempts.paths().chain([&start[..]]) {
                self.rules.automaton.for_each_question(paths, bytes, |memory, step| {
                    questions.rows.push(StepRow { bytes, number, step });
                    questions.memories.push(memory);
                });
            }
            askers.resize(questions.rows.len(), key_count);
            key_count += 1;
        }

        let answers = self.conditions.answer(&questions)?;
        let mut rejected_keys = BTreeSet::new();
        let once_for_each_row: Failures =
            answers.failures.into_iter().filter(|(it, _)| rejected_keys.insert(askers[*it])).collect();
        self.failures.reject_inserts(&answers.decoded, once_for_each_row);

        let mut memories = answers.memories.into_iter();
        for key in &mut keys[..key_count] {
            self.take_row(shard, key, &mut || memories.next().flatten(), scratch)?;
        }
        Ok(key_count)
    }

    #[inline]
    fn take_row(
        &self,
        shard: &Shard<PerKey<KeyAttempts>>,
        key: &mut ActiveKey,
        answer: &mut impl FnMut() -> Option<Memory>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Some((_, row)) = key.rows.split_off_first() else { return Ok(()) };
        key.attempts.take_row(*row, &self.rules, answer, scratch, &mut key.found);
        if key.attempts.path_count() > MAX_PATHS_PER_KEY {
            let hint = "make the steps' conditions exclude each other, or end partial matches sooner with `within`";
            return Err(self.limit_error(
                shard.key(key.slot),
                &format!("{MAX_PATHS_PER_KEY} different partial matches"),
                hint,
            ));
        }
        if key.attempts.held_rows() > MAX_HELD_ROWS_PER_KEY {
            let hint = "end partial matches sooner with `within`, or bound a repetition, as in `a{1,100}`";
            return Err(self.limit_error(
                shard.key(key.slot),
                &format!("{MAX_HELD_ROWS_PER_KEY} rows in partial matches"),
                hint,
            ));
        }
        Ok(())
    }

    fn limit_error(&self, key: &[u8], limit: &str, hint: &str) -> Error {
        let values = Cells::all(&decode_rows([key].into_iter(), &self.key_types));
        let values: Vec<String> = values.iter().map(|cells| cells.shown(0)).collect();
        let owner = if values.is_empty() { "the pattern".into() } else { format!("the key {}", values.join(", ")) };
        Error::outside(format!("{}: {owner} has more than {limit}", self.stage_name), hint)
    }
}

fn activate<'r>(
    shard: &mut Shard<PerKey<KeyAttempts>>,
    slot: u32,
    rows: &'r [(u32, SearchedRow<'r>)],
) -> ActiveKey<'r> {
    ActiveKey { slot, attempts: shard.values.replace(slot, KeyAttempts::default()), rows, found: Vec::new() }
}

impl KeyedLogic for PatternSearch<'_> {
    type State = PerKey<KeyAttempts>;
    type Input = SearchedRows;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<Self::State>, rows: ShardRows<SearchedRows>, _: &mut ()) -> Result<()> {
        let mut by_key = Vec::with_capacity(rows.slots().len());
        for run in rows.runs() {
            by_key.extend(run.iter().map(|(row, slot)| (slot, run.input.get(row))));
        }
        by_key.sort_by_key(|(slot, _)| *slot);
        let mut keys: Vec<ActiveKey> =
            by_key.chunk_by(|a, b| a.0 == b.0).map(|rows| activate(shard, rows[0].0, rows)).collect();

        let mut scratch = Scratch::default();
        if self.conditions.remembers() {
            let mut unfinished: Vec<&mut ActiveKey> = keys.iter_mut().collect();
            while !unfinished.is_empty() {
                let mut taken = 0;
                while taken < unfinished.len() {
                    taken += self.take_wave(shard, &mut unfinished[taken..], &mut scratch)?;
                }
                unfinished.retain(|key| !key.rows.is_empty());
            }
        } else {
            for key in &mut keys {
                while let Some((_, row)) = key.rows.first() {
                    key.attempts.time_out(row.time, &self.rules, &mut key.found);
                    self.take_row(shard, key, &mut || Some(Memory::new()), &mut scratch)?;
                }
            }
        }
        self.finish(shard, keys, i64::MIN)
    }
}
