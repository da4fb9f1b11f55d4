//! Checks the store against a plain map, while its shards spill to RocksDB, come back, and are restored.
//!
//! A random script is applied both to a store with a tiny memory budget and to a `BTreeMap`. There are only a few
//! keys, in a few shards, so that the steps keep meeting the same entries. The tests also count how often entries
//! really went to disk and back, and fail if any of those paths was never taken.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, TestRunner};

use super::any_table::AnyTable;
use super::test_store::TestCheckpoints;
use super::{DistinctSlots, FoundSlots, JournalKind, NEVER, PerKey, Shard, StateStore, StateTable, TableOptions};
use crate::data::keys::Keys;
use crate::parallel::lock;
use crate::testing::seeded;

const SCRIPTS: u32 = 32;
const USED_SHARDS: usize = 3;
const KEYS_PER_SHARD: usize = 4;
/// The id of the table that is part of checkpoints, which is also its index in the arrays of tables.
const DURABLE: usize = 0;
/// The id of the table that starts empty after a restart.
const TRANSIENT: usize = 1;

type Key = Vec<u8>;
type ByteValues = PerKey<Vec<u8>>;
type ModelTable = BTreeMap<Key, ModelEntry>;

#[derive(Clone, Debug, PartialEq)]
struct ModelEntry {
    value: Vec<u8>,
    due: i64,
}

impl Default for ModelEntry {
    fn default() -> Self {
        ModelEntry { value: Vec::new(), due: NEVER }
    }
}

/// One step of a script. A list of keys is one batch, and may have repeats.
#[derive(Clone, Debug)]
enum ScriptStep {
    /// Appends a byte to each key's value, so that a stale or lost value shows in every later one.
    Upsert {
        table: usize,
        keys: Vec<Key>,
        byte: u8,
    },
    /// Reads the keys without marking them as changed.
    Read {
        table: usize,
        keys: Vec<Key>,
    },
    Remove {
        table: usize,
        keys: Vec<Key>,
    },
    SetTimers {
        table: usize,
        keys: Vec<Key>,
        due: i64,
    },
    Fire {
        table: usize,
        until: i64,
        reaction: TimerReaction,
    },
    Scan,
    MakeRoom,
    Checkpoint {
        kind: JournalKind,
    },
    /// Drops the store as a crash would, and restores the last checkpoint into one with this memory limit.
    Restart {
        limit: usize,
    },
}

/// What is done to an entry whose timer fires.
#[derive(Clone, Copy, Debug)]
enum TimerReaction {
    Keep,
    Remove,
    Reschedule,
}

/// How often the scripts took each of the paths that these tests exist for.
#[derive(Debug, Default)]
struct PathCounts {
    shards_spilled: usize,
    shards_made_resident_again: usize,
    keys_loaded_from_disk: usize,
    timers_fired_from_disk: usize,
    keys_restored_from_journal: usize,
    keys_restored_from_rocksdb: usize,
}

fn shard_of(key: &[u8]) -> usize {
    Keys::from_bytes([key]).shard(0)
}

/// The keys of one shard. Every other one is too long to be stored inline.
fn keys_of_shard(shard: usize) -> Vec<Key> {
    let key = |index: usize| {
        let padding = "-".repeat(index % 2 * 20);
        let mut candidates = (0..u32::MAX).map(|number| format!("{index}{padding}{number}").into_bytes());
        candidates.find(|key| shard_of(key) == shard).unwrap()
    };
    (0..KEYS_PER_SHARD).map(key).collect()
}

/// With no memory every shard spills, and with a little only some do.
fn memory_limits() -> impl Strategy<Value = usize> {
    select(vec![0, 0, 600, 1500, 3000])
}

fn steps() -> impl Strategy<Value = ScriptStep> {
    use ScriptStep::*;

    let keys_by_shard: Vec<Vec<Key>> = (0..USED_SHARDS).map(keys_of_shard).collect();
    let table = || select(vec![DURABLE, DURABLE, DURABLE, TRANSIENT]);
    let batch = || vec(select(keys_by_shard.concat()), 1..6);
    let whole_shard = select(keys_by_shard.clone());
    let due = prop_oneof![9 => -5..15i64, 1 => Just(NEVER)];
    let until = prop_oneof![9 => -5..15i64, 1 => Just(i64::MAX)];
    let reaction = select(vec![TimerReaction::Keep, TimerReaction::Remove, TimerReaction::Reschedule]);

    prop_oneof![
        6 => (table(), batch(), any::<u8>()).prop_map(|(table, keys, byte)| Upsert { table, keys, byte }),
        3 => (table(), batch()).prop_map(|(table, keys)| Read { table, keys }),
        2 => (table(), batch()).prop_map(|(table, keys)| Remove { table, keys }),
        2 => (table(), whole_shard).prop_map(|(table, keys)| Remove { table, keys }),
        4 => (table(), batch(), due).prop_map(|(table, keys, due)| SetTimers { table, keys, due }),
        3 => (table(), until, reaction).prop_map(|(table, until, reaction)| Fire { table, until, reaction }),
        1 => Just(Scan),
        4 => Just(MakeRoom),
        3 => prop::bool::weighted(0.25).prop_map(|is_full| Checkpoint {
            kind: if is_full { JournalKind::Full } else { JournalKind::Incremental },
        }),
        1 => memory_limits().prop_map(|limit| Restart { limit }),
    ]
}

fn entry_at(shard: &Shard<ByteValues>, slot: u32) -> ModelEntry {
    ModelEntry { value: shard.values.get(slot).clone(), due: shard.due(slot) }
}

/// Reads a whole table, and checks that no key comes twice.
fn scan(table: &StateTable<ByteValues>) -> ModelTable {
    let mut entries = ModelTable::new();
    let scanned = table.scan(
        |shard, slots| {
            Ok(slots.iter().map(|slot| (shard.key(*slot).to_vec(), entry_at(shard, *slot))).collect::<Vec<_>>())
        },
        |pages| {
            for (key, entry) in pages.into_iter().flatten() {
                assert_eq!(entries.insert(key, entry), None, "a key was scanned twice");
            }
            Ok(())
        },
    );
    scanned.unwrap();
    entries
}

/// Fires a table's timers. Returns the keys that fired, sorted, with any repeats.
fn fire(table: &StateTable<ByteValues>, until: i64, reaction: TimerReaction) -> Vec<Key> {
    let fired = Mutex::new(Vec::new());
    let outcome = table.fire_timers(until, |shard, slots| {
        for slot in slots {
            lock(&fired).push(shard.key(*slot).to_vec());
            match reaction {
                TimerReaction::Keep => {}
                TimerReaction::Remove => shard.remove(*slot),
                TimerReaction::Reschedule => shard.set_timer(*slot, rescheduled(until)),
            }
        }
        Ok(())
    });
    outcome.unwrap();

    let mut fired = fired.into_inner().unwrap();
    fired.sort();
    fired
}

fn rescheduled(until: i64) -> i64 {
    until.saturating_add(3)
}

/// Whether the shard is spilled and caches nothing, so that any entry it gives must come from RocksDB.
fn is_only_on_disk(table: &StateTable<ByteValues>, shard: usize) -> bool {
    table.spilled(shard).is_some() && table.shard_bytes(shard) == 0
}

/// A store with its two tables.
struct OpenStore {
    store: StateStore,
    tables: [Arc<StateTable<ByteValues>>; 2],
}

impl OpenStore {
    fn new(limit: usize, checkpoints: &mut TestCheckpoints) -> Self {
        let (store, tables) = checkpoints.open(limit, |store| {
            [DURABLE, TRANSIENT].map(|id| {
                let options = TableOptions { is_durable: id == DURABLE, defers_reads: false };
                store.add_table(id as u32, &ByteValues::default(), options)
            })
        });
        OpenStore { store, tables }
    }
}

/// A store and its model, to which the same steps are applied.
struct StoreAndModel<'a> {
    open: OpenStore,
    models: [ModelTable; 2],
    checkpoints: TestCheckpoints,
    /// What the durable table held at the last checkpoint.
    checkpointed_model: ModelTable,
    counts: &'a mut PathCounts,
}

impl<'a> StoreAndModel<'a> {
    fn new(limit: usize, counts: &'a mut PathCounts) -> Self {
        let mut checkpoints = TestCheckpoints::new();
        StoreAndModel {
            open: OpenStore::new(limit, &mut checkpoints),
            models: Default::default(),
            checkpoints,
            checkpointed_model: ModelTable::new(),
            counts,
        }
    }

    fn apply(&mut self, step: &ScriptStep) {
        let spilled_before = self.spilled_shards();
        match *step {
            ScriptStep::Upsert { table, ref keys, byte } => self.upsert(table, keys, byte),
            ScriptStep::Read { table, ref keys } => self.read(table, keys),
            ScriptStep::Remove { table, ref keys } => self.remove(table, keys),
            ScriptStep::SetTimers { table, ref keys, due } => self.set_timers(table, keys, due),
            ScriptStep::Fire { table, until, reaction } => self.fire(table, until, reaction),
            ScriptStep::Scan => self.compare_all(),
            ScriptStep::MakeRoom => self.open.store.make_room().unwrap(),
            ScriptStep::Checkpoint { kind } => self.checkpoint(kind),
            // The shards of the new store are not those of the old one, so their modes are not compared.
            ScriptStep::Restart { limit } => return self.restart(limit),
        }
        let spilled_after = self.spilled_shards();
        self.counts.shards_spilled += spilled_after.difference(&spilled_before).count();
        self.counts.shards_made_resident_again += spilled_before.difference(&spilled_after).count();

        let store = &self.open.store;
        assert_eq!(store.bytes() as u64, store.usage(0..u32::MAX).bytes, "the memory account has drifted");
    }

    /// The table and the number of each shard that is spilled.
    fn spilled_shards(&self) -> BTreeSet<(usize, usize)> {
        let all = [DURABLE, TRANSIENT].into_iter().flat_map(|table| (0..USED_SHARDS).map(move |shard| (table, shard)));
        all.filter(|(table, shard)| self.open.tables[*table].spilled(*shard).is_some()).collect()
    }

    /// Looks a batch of keys up, shard by shard, and compares what is found with the model.
    ///
    /// The lookup creates the missing keys, in the model too. `work` is then given each shard with its slots.
    fn look_up(&mut self, table: usize, keys: &[Key], work: impl Fn(&mut Shard<ByteValues>, &FoundSlots)) {
        let model = &mut self.models[table];
        let table = &self.open.tables[table];
        for index in 0..USED_SHARDS {
            let keys: Vec<&Key> = keys.iter().filter(|key| shard_of(key) == index).collect();
            if keys.is_empty() {
                continue;
            }
            if is_only_on_disk(table, index) {
                self.counts.keys_loaded_from_disk += keys.iter().filter(|key| model.contains_key(**key)).count();
            }

            let encoded = Keys::from_bytes(keys.iter().map(|key| key.as_slice()));
            let outcome = table.with_shard(index, |shard| {
                let mut found = FoundSlots::default();
                shard.find_or_create(&[encoded.all()], &mut found)?;
                assert_eq!(found.slots.len(), keys.len());
                for (row, (key, slot)) in keys.iter().zip(&found.slots).enumerate() {
                    assert_eq!(shard.key(*slot), key.as_slice());
                    assert_eq!(found.created.contains(&(row as u32)), !model.contains_key(*key));
                    assert_eq!(entry_at(shard, *slot), *model.entry(key.to_vec()).or_default());
                }
                work(shard, &found);
                Ok(())
            });
            outcome.unwrap();
        }
    }

    fn upsert(&mut self, table: usize, keys: &[Key], byte: u8) {
        self.look_up(table, keys, |shard, found| {
            shard.mark_changed(&found.slots);
            for slot in &found.slots {
                shard.values.update(*slot, |value| value.push(byte));
            }
        });
        for key in keys {
            self.models[table].get_mut(key).unwrap().value.push(byte);
        }
    }

    /// A shard has no lookup that creates nothing, so the keys that were missing are removed again.
    fn read(&mut self, table: usize, keys: &[Key]) {
        let model_before = self.models[table].clone();
        self.look_up(table, keys, |shard, found| {
            let DistinctSlots { slots, existing } = shard.distinct(found);
            for slot in &slots[existing..] {
                shard.remove(*slot);
            }
        });
        self.models[table] = model_before;
    }

    fn remove(&mut self, table: usize, keys: &[Key]) {
        self.look_up(table, keys, |shard, found| {
            for slot in shard.distinct(found).slots {
                shard.remove(slot);
            }
        });
        for key in keys {
            self.models[table].remove(key);
        }
    }

    fn set_timers(&mut self, table: usize, keys: &[Key], due: i64) {
        self.look_up(table, keys, |shard, found| {
            shard.mark_changed(&found.slots);
            for slot in &found.slots {
                shard.set_timer(*slot, due);
            }
        });
        for key in keys {
            self.models[table].get_mut(key).unwrap().due = due;
        }
    }

    fn fire(&mut self, table: usize, until: i64, reaction: TimerReaction) {
        let model = &mut self.models[table];
        let table = &self.open.tables[table];
        let due_entries = model.iter().filter(|(_, entry)| entry.due != NEVER && entry.due <= until);
        let due_keys: Vec<Key> = due_entries.map(|(key, _)| key.clone()).collect();
        self.counts.timers_fired_from_disk +=
            due_keys.iter().filter(|key| is_only_on_disk(table, shard_of(key))).count();

        assert_eq!(fire(table, until, reaction), due_keys);

        for key in &due_keys {
            match reaction {
                TimerReaction::Keep => model.get_mut(key).unwrap().due = NEVER,
                TimerReaction::Remove => _ = model.remove(key),
                TimerReaction::Reschedule => model.get_mut(key).unwrap().due = rescheduled(until),
            }
        }
    }

    fn compare_all(&self) {
        for (table, model) in self.open.tables.iter().zip(&self.models) {
            assert_eq!(scan(table), *model);
            // The scan has written every new entry back, so the count is exact.
            assert_eq!(table.entries(), model.len() as u64);
        }
    }

    fn checkpoint(&mut self, kind: JournalKind) {
        self.checkpoints.take(&self.open.store, kind);
        self.checkpointed_model = self.models[DURABLE].clone();
    }

    fn restart(&mut self, limit: usize) {
        self.open = OpenStore::new(limit, &mut self.checkpoints);
        self.models[DURABLE] = self.checkpointed_model.clone();
        self.models[TRANSIENT].clear();
        for key in self.checkpointed_model.keys() {
            if self.checkpoints.spilled.iter().any(|spilled| spilled.shard == shard_of(key)) {
                self.counts.keys_restored_from_rocksdb += 1;
            } else {
                self.counts.keys_restored_from_journal += 1;
            }
        }
        // Nothing has changed yet, so this scan has nothing to write back.
        self.compare_all();
    }
}

/// Runs the random scripts, and calls `after_step` after each of their steps.
fn run_scripts(after_step: impl Fn(&StoreAndModel)) {
    let counts = RefCell::new(PathCounts::default());
    let mut runner = TestRunner::new(Config { cases: SCRIPTS, ..seeded() });
    let outcome = runner.run(&(memory_limits(), vec(steps(), 1..100)), |(limit, script)| {
        let mut counts = counts.borrow_mut();
        let mut both = StoreAndModel::new(limit, &mut counts);
        for step in &script {
            both.apply(step);
            after_step(&both);
        }
        // Whatever the script has left must also survive a checkpoint.
        both.checkpoint(JournalKind::Incremental);
        both.compare_all();
        both.restart(limit);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }

    let counts = counts.into_inner();
    assert!(counts.shards_spilled > 0, "{counts:?}");
    assert!(counts.shards_made_resident_again > 0, "{counts:?}");
    assert!(counts.keys_loaded_from_disk > 0, "{counts:?}");
    assert!(counts.timers_fired_from_disk > 0, "{counts:?}");
    assert!(counts.keys_restored_from_journal > 0, "{counts:?}");
    assert!(counts.keys_restored_from_rocksdb > 0, "{counts:?}");
}

#[test]
fn the_store_equals_a_map_after_every_step() {
    run_scripts(|both| both.compare_all());
}

/// A scan writes the caches back, so scanning after every step would hide faults that need a change to stay unwritten.
#[test]
fn the_store_equals_a_map_when_changes_stay_in_the_cache() {
    run_scripts(|_| {});
}

/// The scripts' shards are too small to need a second page, so this puts many keys in one shard, whatever their hash.
#[test]
fn a_large_spilled_shard_is_scanned_and_fired_in_pages() {
    let mut checkpoints = TestCheckpoints::new();
    let open = OpenStore::new(0, &mut checkpoints);
    let table = &open.tables[DURABLE];

    let entry = |number: u32| ModelEntry { value: number.to_le_bytes().to_vec(), due: (number % 7).into() };
    let mut model: ModelTable = (0..20_000u32).map(|number| (number.to_be_bytes().to_vec(), entry(number))).collect();
    let keys = Keys::from_bytes(model.keys().map(Vec::as_slice));
    let filled = table.with_shard(0, |shard| {
        let mut found = FoundSlots::default();
        shard.find_for_update(&[keys.all()], &mut found)?;
        for (slot, entry) in found.slots.iter().zip(model.values()) {
            shard.values.replace(*slot, entry.value.clone());
            shard.set_timer(*slot, entry.due);
        }
        Ok(())
    });
    filled.unwrap();
    open.store.make_room().unwrap();
    assert!(is_only_on_disk(table, 0));
    assert!(scan(table) == model);

    let due_keys: Vec<Key> = model.iter().filter(|(_, entry)| entry.due <= 5).map(|(key, _)| key.clone()).collect();
    assert!(fire(table, 5, TimerReaction::Remove) == due_keys);
    model.retain(|_, entry| entry.due > 5);
    assert!(scan(table) == model);

    assert_eq!(fire(table, i64::MAX, TimerReaction::Remove).len(), model.len());
    assert!(table.spilled(0).is_none());
    assert_eq!(open.store.bytes(), 0);
}

#[test]
fn an_eviction_keeps_the_keys_that_were_used_again() {
    let mut checkpoints = TestCheckpoints::new();
    let open = OpenStore::new(100_000, &mut checkpoints);
    let table = &open.tables[DURABLE];
    let append_to = |numbers: std::ops::Range<u32>| {
        let encoded: Vec<[u8; 4]> = numbers.map(u32::to_be_bytes).collect();
        let keys = Keys::from_bytes(encoded.iter().map(|key| key.as_slice()));
        let outcome = table.with_shard(0, |shard| {
            let mut found = FoundSlots::default();
            shard.find_for_update(&[keys.all()], &mut found)?;
            for slot in found.slots {
                shard.values.update(slot, |value| value.push(1));
            }
            Ok(())
        });
        outcome.unwrap();
        open.store.make_room().unwrap();
    };
    let misses = || open.store.usage(0..u32::MAX).misses;

    append_to(0..5000);
    append_to(0..10);
    for round in 1..=5 {
        let misses_before = misses();
        append_to(0..10);
        assert_eq!(misses(), misses_before);
        append_to(round * 5000..(round + 1) * 5000);
        assert!(open.store.bytes() < 100_000);
    }

    let entries = scan(table);
    assert_eq!(entries.len(), 30_000);
    assert_eq!(entries[&9u32.to_be_bytes()[..]].value.len(), 7);
    assert_eq!(table.entries(), 30_000);
}
