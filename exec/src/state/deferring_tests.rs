//! Checks a table that defers its reads against a plain map, through partial runs, timers, scans and restarts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, TestRunner};

use super::any_table::AnyTable;
use super::test_store::TestCheckpoints;
use super::{FoundSlots, JournalKind, PerKey, Shard, SlotValues, StateStore, StateTable, TableOptions};
use crate::data::codec::{ValueReader, put_int};
use crate::data::keys::Keys;
use crate::parallel::lock;
use crate::testing::seeded;

/// A key's timer is due at the key's remainder by this.
const DUE_TIMES: i64 = 10;

/// A count for each slot, which merges by addition.
#[derive(Default)]
struct Counts(PerKey<i64>);

impl SlotValues for Counts {
    fn empty_like(&self) -> Self {
        Counts::default()
    }

    fn grow(&mut self, slots: usize) {
        self.0.grow(slots);
    }

    fn reset(&mut self, slot: u32) {
        self.0.reset(slot);
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.0.save(slot, out);
    }

    fn load(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.0.load(slot, bytes);
    }

    fn merge_stored(&mut self, slot: u32, bytes: &mut ValueReader) {
        self.0.update(slot, |count| *count += bytes.int());
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

#[derive(Clone, Debug)]
enum ScriptStep {
    /// Counts a row for each of `length` consecutive keys.
    Add {
        first: i64,
        length: i64,
    },
    /// Gives out and removes the keys that are due.
    Fire {
        until: i64,
    },
    Scan,
    MakeRoom,
    Checkpoint,
    /// Comes back from the last checkpoint, perhaps as the table of an edited flow that reads at once.
    Restart {
        defers_reads: bool,
    },
}

fn steps() -> impl Strategy<Value = ScriptStep> {
    use ScriptStep::*;
    // The longest batches are too large to stay partial runs.
    prop_oneof![
        8 => (0..50i64, select(vec![1, 5, 40, 40, 40, 12_000])).prop_map(|(first, length)| Add { first, length }),
        2 => (0..DUE_TIMES).prop_map(|until| Fire { until }),
        1 => Just(Scan),
        6 => Just(MakeRoom),
        2 => Just(Checkpoint),
        1 => prop::bool::weighted(0.8).prop_map(|defers_reads| Restart { defers_reads }),
    ]
}

fn open(checkpoints: &mut TestCheckpoints, defers_reads: bool) -> (StateStore, Arc<StateTable<Counts>>) {
    checkpoints.open(0, |store| store.add_table(0, &Counts::default(), TableOptions { is_durable: true, defers_reads }))
}

/// Every key goes to the first shard, whatever its hash.
fn add(table: &StateTable<Counts>, numbers: std::ops::Range<i64>) {
    let mut keys = Keys::default();
    for number in numbers.clone() {
        keys.push_with(|key| put_int(number, key));
    }
    let outcome = table.with_shard(0, |shard| {
        let mut found = FoundSlots::default();
        shard.find_for_update(&[keys.all()], &mut found)?;
        for (number, slot) in numbers.zip(found.slots) {
            shard.values.0.update(slot, |count| *count += 1);
            shard.set_timer(slot, number % DUE_TIMES);
        }
        Ok(())
    });
    outcome.unwrap();
}

fn counts_at(shard: &Shard<Counts>, slots: &[u32]) -> Vec<(i64, i64)> {
    slots.iter().map(|slot| (ValueReader::new(shard.key(*slot)).int(), *shard.values.0.get(*slot))).collect()
}

fn fire(table: &StateTable<Counts>, until: i64) -> Vec<(i64, i64)> {
    let fired = Mutex::new(Vec::new());
    let outcome = table.fire_timers(until, |shard, slots| {
        lock(&fired).extend(counts_at(shard, slots));
        for slot in slots {
            shard.remove(*slot);
        }
        Ok(())
    });
    outcome.unwrap();
    let mut fired = fired.into_inner().unwrap();
    fired.sort_unstable();
    fired
}

fn scan(table: &StateTable<Counts>) -> Vec<(i64, i64)> {
    let mut all = Vec::new();
    let collect = |pages: Vec<Vec<_>>| {
        all.extend(pages.into_iter().flatten());
        Ok(())
    };
    table.scan(|shard, slots| Ok(counts_at(shard, slots)), collect).unwrap();
    all.sort_unstable();
    all
}

#[test]
fn a_table_that_defers_reads_equals_a_map() {
    let steps_with_only_runs = Cell::new(0);
    let steps_with_runs_and_entries = Cell::new(0);
    let outcome = TestRunner::new(Config { cases: 24, ..seeded() }).run(&vec(steps(), 1..60), |script| {
        let mut checkpoints = TestCheckpoints::new();
        let (mut store, mut table) = open(&mut checkpoints, true);
        let mut model = BTreeMap::<i64, i64>::new();
        let mut saved_model = model.clone();
        for step in script.into_iter().chain([ScriptStep::Scan]) {
            match step {
                ScriptStep::Add { first, length } => {
                    add(&table, first..first + length);
                    for number in first..first + length {
                        *model.entry(number).or_default() += 1;
                    }
                }
                ScriptStep::Fire { until } => {
                    prop_assert!(
                        fire(&table, until).into_iter().eq(model.extract_if(.., |key, _| key % DUE_TIMES <= until))
                    );
                }
                ScriptStep::Scan => {
                    prop_assert!(scan(&table).into_iter().eq(model.clone()));
                    prop_assert_eq!(table.entries(), model.len() as u64);
                }
                ScriptStep::MakeRoom => store.make_room().unwrap(),
                ScriptStep::Checkpoint => {
                    checkpoints.take(&store, JournalKind::Incremental);
                    saved_model = model.clone();
                }
                ScriptStep::Restart { defers_reads } => {
                    (store, table) = open(&mut checkpoints, defers_reads);
                    model = saved_model.clone();
                }
            }
            if let Some(summary) = table.spilled(0).filter(|summary| summary.partial_runs.is_some()) {
                let counter = if summary.entries == 0 { &steps_with_only_runs } else { &steps_with_runs_and_entries };
                counter.update(|count| count + 1);
            }
        }
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    assert!(steps_with_only_runs.get() > 0 && steps_with_runs_and_entries.get() > 0);
}
