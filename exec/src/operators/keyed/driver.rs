//! Runs an operator's logic over its state table: for the rows of a batch, and for the timers that are due.
//!
//! One task has a shard to itself, and sees a key's rows in arrival order. The logic is called once for a shard, and
//! not for each row, so it can work on columns. It never learns whether a shard is spilled: the driver has brought
//! every key that it names into memory, unless the logic [can do without that](KeyedLogic::defers_reads).

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::routed::rows_per_shard;
use super::{Routed, ShardRows};
use crate::data::keys::{Keys, SHARDS};
use crate::state::sorter::Sorter;
use crate::state::{FoundSlots, Shard, SlotValues, StateStore, StateTable};
use crate::{Result, parallel};

/// More tasks than threads even out shards of unequal weight.
const TASKS_PER_THREAD: usize = 8;
const MIN_ROWS_PER_TASK: usize = 1024;
/// The time of the timers that [`mark_for_clearing`] sets.
const CLEARING_TIME: i64 = 0;

/// What rows and timers do to an operator's keys. Several shards are worked on at once, hence `&self`.
pub(crate) trait KeyedLogic: Sync {
    /// The state of a shard's keys, by slot.
    type State: SlotValues;
    /// What the logic reads the rows of one [`Routed`] from, such as the columns of a chunk.
    type Input: Sync;
    /// What one task gathers from the shards that it works through.
    type Output;

    /// Applies a batch's rows to the keys of one shard. A key may be removed once all its rows have been applied.
    fn on_rows(
        &self,
        shard: &mut Shard<Self::State>,
        rows: ShardRows<Self::Input>,
        output: &mut Self::Output,
    ) -> Result<()>;

    /// Handles some keys whose timers are due, in no order. Their timers have been cleared, and a new one must be later
    /// than `firing.until`. By default the keys are removed.
    fn on_timer(&self, shard: &mut Shard<Self::State>, slots: &[u32], _firing: &TimerFiring) -> Result<()> {
        shard.remove_all(slots);
        Ok(())
    }

    /// Whether every key that gets a row counts as changed, and so is written by the next checkpoint or spill. If not,
    /// only new keys do, and `on_rows` must call `Shard::mark_changed` for any other that it changes.
    fn changes_every_key(&self) -> bool {
        true
    }

    /// Whether `on_rows` can do without the state that a key has on disk. It is then given an empty value for such a
    /// key, which is merged with the stored one before `on_timer` or a scan sees it. That spares a read for each row.
    fn defers_reads(&self) -> bool {
        false
    }
}

/// One firing of a state table's timers.
pub(crate) struct TimerFiring<'a> {
    /// The timers up to this time, inclusive, are due.
    pub until: i64,
    /// Takes what the timers give out. Sorting it makes the order independent of shards, threads and spilling.
    pub output: &'a Sorter,
}

/// A row whose key [`KeyedDriver::read`] has found.
#[derive(Clone, Copy)]
pub(crate) struct ReadRow {
    /// The index of its [`Routed`], and its index in [`Routed::all_rows`].
    pub routed: u32,
    pub place: u32,
    pub slot: u32,
}

/// An operator's logic, with the state table that it works on.
pub(crate) struct KeyedDriver<'a, L: KeyedLogic> {
    pub logic: L,
    table: Arc<StateTable<L::State>>,
    store: &'a StateStore,
}

/// The copy works on the same state table.
impl<L: KeyedLogic + Clone> Clone for KeyedDriver<'_, L> {
    fn clone(&self) -> Self {
        KeyedDriver { logic: self.logic.clone(), table: self.table.clone(), store: self.store }
    }
}

impl<'a, L: KeyedLogic> KeyedDriver<'a, L> {
    pub(crate) fn new(store: &'a StateStore, table: Arc<StateTable<L::State>>, logic: L) -> Self {
        KeyedDriver { logic, table, store }
    }

    /// Gives `routed` rows to a logic that has no output.
    pub(crate) fn apply(&self, routed: &[Routed<L::Input>]) -> Result<()>
    where
        L: KeyedLogic<Output = ()>,
    {
        self.process(routed, || (), Ok).map(drop)
    }

    /// Gives `routed` rows to the logic. Each task takes an output from `start`, works through a few shards, and hands
    /// that output to `finish` on the same thread. The results come in the order of the shards.
    pub(crate) fn process<T: Send>(
        &self,
        routed: &[Routed<L::Input>],
        start: impl Fn() -> L::Output + Sync,
        finish: impl Fn(L::Output) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.process_shards(routed, 0..SHARDS, start, finish)
    }

    /// As [`KeyedDriver::process`], for only the rows of some `shards`.
    pub(crate) fn process_shards<T: Send>(
        &self,
        routed: &[Routed<L::Input>],
        shards: Range<usize>,
        start: impl Fn() -> L::Output + Sync,
        finish: impl Fn(L::Output) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        run_in_tasks(routed, shards, |shards| {
            let mut output = start();
            for index in shards.iter().copied() {
                self.table.with_shard(index, |shard| {
                    let rows = self.find_slots(shard, index, routed)?;
                    self.logic.on_rows(shard, rows, &mut output)
                })?;
            }
            finish(output)
        })
    }

    /// Looks up the keys of the rows that belong to `shard`, whose index is `index`, and creates those that are new.
    fn find_slots<'r>(
        &self,
        shard: &mut Shard<L::State>,
        index: usize,
        routed: &'r [Routed<L::Input>],
    ) -> Result<ShardRows<'r, L::Input>> {
        let mut found = FoundSlots::default();
        let keys: SmallVec<[_; 32]> =
            routed.iter().map(|routed| routed.keys(index)).filter(|keys| !keys.rows.is_empty()).collect();
        if self.logic.changes_every_key() {
            shard.find_for_update(&keys, &mut found)?;
        } else {
            shard.find_or_create(&keys, &mut found)?;
        }
        Ok(ShardRows::new(index, routed, found))
    }

    /// Whether any timer may be due by `until`.
    pub(crate) fn has_timers_due(&self, until: i64) -> bool {
        self.table.due_shards(until).next().is_some()
    }

    /// Fires the timers that are due by `until`, and returns what they gave out.
    pub(crate) fn fire_timers(&self, until: i64) -> Result<Sorter> {
        let output = self.new_sorter();
        let firing = TimerFiring { until, output: &output };
        self.table.fire_timers(until, |shard, slots| self.logic.on_timer(shard, slots, &firing))?;
        Ok(output)
    }

    /// As [`KeyedDriver::fire_timers`], with `on_timer` in place of the logic's, for work that needs more than a time.
    pub(crate) fn fire_timers_with(
        &self,
        until: i64,
        on_timer: impl Fn(&mut Shard<L::State>, &[u32]) -> Result<()> + Sync + Send,
    ) -> Result<()> {
        self.table.fire_timers(until, on_timer)
    }

    /// Makes a sorter that draws on the same memory budget as the state table.
    pub(crate) fn new_sorter(&self) -> Sorter {
        Sorter::new(self.store)
    }

    /// Removes every key that was given to [`mark_for_clearing`]. The logic must have the default `on_timer`.
    pub(crate) fn clear(&self) -> Result<()> {
        self.fire_timers(CLEARING_TIME).map(drop)
    }

    /// Reads the state of `keys` and leaves it as it was. `read` is given one shard at a time, with the rows of `keys`
    /// that belong to it and their slots. The slot of a key that the table lacks is empty.
    pub(crate) fn look_up<T: Send>(
        &self,
        keys: &Routed<()>,
        read: impl Fn(&Shard<L::State>, &[u32], &FoundSlots) -> T + Sync,
    ) -> Result<Vec<T>> {
        let read_shard = |index: &usize| {
            self.table.with_shard(*index, |shard| {
                let mut found = FoundSlots::default();
                shard.find_whole(&[keys.keys(*index)], &mut found)?;
                let result = read(shard, keys.rows(*index), &found);
                for created in &found.created {
                    shard.remove(found.slots[*created as usize]);
                }
                Ok(result)
            })
        };
        let tasks = run_in_tasks(std::slice::from_ref(keys), 0..SHARDS, |shards| {
            shards.iter().map(read_shard).collect::<Result<Vec<T>>>()
        })?;
        Ok(tasks.into_iter().flatten().collect())
    }

    /// Reads the state of those `routed` rows whose keys the table has, and creates no key. Each task takes an output from
    /// `start`, and gives `read` one shard at a time with its rows.
    pub(crate) fn read<T: Send>(
        &self,
        routed: &[Routed<()>],
        start: impl Fn() -> T + Sync,
        read: impl Fn(&Shard<L::State>, &[ReadRow], &mut T) + Sync,
    ) -> Result<Vec<T>> {
        run_in_tasks(routed, 0..SHARDS, |shards| {
            let mut output = start();
            let mut rows = Vec::new();
            for index in shards.iter().copied() {
                self.table.with_shard(index, |shard| {
                    let keys: SmallVec<[_; 32]> = routed.iter().map(|routed| routed.keys(index)).collect();
                    rows.clear();
                    shard.find_existing(&keys, |routed, place, slot| {
                        rows.push(ReadRow { routed: routed as u32, place: place as u32, slot });
                    })?;
                    read(shard, &rows, &mut output);
                    Ok(())
                })?;
            }
            Ok(output)
        })
    }

    /// Comes back to some `keys` of one shard after `on_rows`, for work that needs the results of several shards.
    /// `work` is given their slots, which count as changed.
    pub(crate) fn revisit<T>(
        &self,
        shard: usize,
        keys: &Keys,
        work: impl FnOnce(&mut Shard<L::State>, &[u32]) -> Result<T>,
    ) -> Result<T> {
        self.table.with_shard(shard, |shard| {
            let mut found = FoundSlots::default();
            shard.find_for_update(&[keys.all()], &mut found)?;
            work(shard, &found.slots)
        })
    }

    /// Gives `read` the slot of every key, in no order, and gives `emit` what `read` returns, a part at a time.
    pub(crate) fn scan<T: Send>(
        &self,
        read: impl Fn(&Shard<L::State>, &[u32]) -> Result<T> + Sync + Send,
        emit: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        self.table.scan(read, emit)
    }

    pub(crate) fn key_count(&self) -> u64 {
        self.table.entries()
    }
}

/// Marks a key of a state table that has no other use for timers, so that [`KeyedDriver::clear`] finds it, on disk too.
pub(crate) fn mark_for_clearing<V: SlotValues>(shard: &mut Shard<V>, slot: u32) {
    shard.set_timer(slot, CLEARING_TIME);
}

/// Gives `work` those of the `shards` that have rows, a few at a time and in parallel.
fn run_in_tasks<I, T: Send>(
    routed: &[Routed<I>],
    shards: Range<usize>,
    work: impl Fn(&[usize]) -> Result<T> + Sync + Send,
) -> Result<Vec<T>> {
    let counts = rows_per_shard(routed);
    let rows: usize = counts[shards.clone()].iter().sum();
    let shards: Vec<usize> = shards.filter(|shard| counts[*shard] > 0).collect();
    let task_count = (rows / MIN_ROWS_PER_TASK).clamp(1, rayon::current_num_threads() * TASKS_PER_THREAD);
    let shards_per_task = shards.len().div_ceil(task_count).max(1);
    parallel::map(shards.chunks(shards_per_task).collect(), rows, work)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;
    use crate::data::chunk::Chunk;
    use crate::data::codec::{Records, ValueReader, put_int};
    use crate::state::{PerKey, SpillStore};

    /// With the first limit all state stays in memory. With the second, `StateStore::make_room` spills every shard.
    const MEMORY_LIMITS: [usize; 2] = [1 << 30, 0];

    /// Counts each key's rows. A key is a number, which is also the time at which it is given out and removed.
    #[derive(Default)]
    struct CountRows {
        /// Whether a key's later rows are left out if their numbers are odd.
        skips_odd_rows: bool,
    }

    /// A row as the logic saw it.
    #[derive(Debug, PartialEq, PartialOrd, Eq, Ord)]
    struct CountedRow {
        run: usize,
        row: usize,
        count: i64,
        is_new: bool,
    }

    impl KeyedLogic for CountRows {
        type State = PerKey<i64>;
        type Input = ();
        type Output = Vec<CountedRow>;

        fn on_rows(
            &self,
            shard: &mut Shard<Self::State>,
            mut rows: ShardRows<()>,
            seen: &mut Self::Output,
        ) -> Result<()> {
            if self.skips_odd_rows {
                rows.retain(|run, flags| {
                    for (flag, row) in flags.iter_mut().zip(run.rows) {
                        *flag |= row % 2 == 0;
                    }
                });
            }
            for run in rows.runs() {
                let new_rows: Vec<u32> = run.rows_with_new_keys().collect();
                for (row, slot) in run.iter() {
                    let count = shard.values.get(slot) + 1;
                    shard.values.replace(slot, count);
                    seen.push(CountedRow { run: run.index, row, count, is_new: new_rows.contains(&(row as u32)) });
                }
            }
            for slot in rows.new_slots() {
                shard.set_timer(slot, ValueReader::new(shard.key(slot)).int());
            }
            Ok(())
        }

        fn on_timer(&self, shard: &mut Shard<Self::State>, slots: &[u32], firing: &TimerFiring) -> Result<()> {
            let mut records = Records::default();
            for slot in slots {
                records.push(|out| {
                    shard.write_key(*slot, out);
                    put_int(*shard.values.get(*slot), out);
                });
                shard.remove(*slot);
            }
            firing.output.add(records)
        }
    }

    fn new_store(limit: usize) -> StateStore {
        StateStore::new(limit, SpillStore::new(None, 16 << 20))
    }

    fn new_driver(store: &StateStore, logic: CountRows) -> KeyedDriver<'_, CountRows> {
        KeyedDriver::new(store, store.add_table(0, &PerKey::default(), Default::default()), logic)
    }

    fn route(keys: &[i64]) -> Routed<()> {
        let mut encoded = Keys::default();
        for key in keys {
            encoded.push_with(|out| put_int(*key, out));
        }
        Routed::all(&encoded)
    }

    /// Gives the driver a batch, and then lets the store spill, as the engine would. Returns the rows in their order.
    fn push(driver: &KeyedDriver<CountRows>, runs: &[Vec<i64>]) -> Vec<CountedRow> {
        let routed: Vec<_> = runs.iter().map(|keys| route(keys)).collect();
        let mut seen: Vec<CountedRow> = driver.process(&routed, Vec::new, Ok).unwrap().into_iter().flatten().collect();
        driver.store.make_room().unwrap();
        seen.sort();
        seen
    }

    /// The keys that are due, each with its count.
    fn fire(driver: &KeyedDriver<CountRows>, until: i64) -> Vec<[i64; 2]> {
        let decode = |records: &[&[u8]]| {
            let numbers = records.iter().flat_map(|record| {
                let mut reader = ValueReader::new(record);
                [reader.int(), reader.int()]
            });
            Chunk::new(vec![Arc::new(Int64Array::from_iter_values(numbers))], records.len() * 2)
        };
        let mut fired = Vec::new();
        let take = |chunks: Vec<Chunk>| {
            for chunk in chunks {
                fired.extend(chunk.ints(0).chunks(2).map(|pair| [pair[0], pair[1]]));
            }
            Ok(())
        };
        driver.fire_timers(until).unwrap().drain_chunks(decode, take).unwrap();
        fired
    }

    #[test]
    fn each_key_sees_its_rows_in_arrival_order_in_memory_and_spilled() {
        for limit in MEMORY_LIMITS {
            for skips_odd_rows in [false, true] {
                let store = new_store(limit);
                let driver = new_driver(&store, CountRows { skips_odd_rows });
                let mut counts = BTreeMap::<i64, i64>::new();
                for batch in 1..=3 {
                    // There are enough rows for several tasks, and each batch brings some new keys.
                    let keys = |rows: i64, step: i64| (0..rows).map(|row| row * step % (500 * batch + 1)).collect();
                    let runs: [Vec<i64>; 3] = [keys(300, 7), Vec::new(), keys(4000, 11)];
                    let mut expected = Vec::new();
                    for (run, keys) in runs.iter().enumerate() {
                        for (row, key) in keys.iter().enumerate() {
                            let count = counts.entry(*key).or_default();
                            if *count == 0 || !skips_odd_rows || row % 2 == 0 {
                                *count += 1;
                                expected.push(CountedRow { run, row, count: *count, is_new: *count == 1 });
                            }
                        }
                    }
                    assert_eq!(push(&driver, &runs), expected);
                }
                assert_eq!(driver.key_count(), counts.len() as u64);
                assert_eq!(store.spill.is_open(), limit == 0);
            }
        }
    }

    #[test]
    fn timers_fire_once_and_in_key_order_in_memory_and_spilled() {
        for limit in MEMORY_LIMITS {
            let store = new_store(limit);
            let driver = new_driver(&store, CountRows::default());
            push(&driver, &[(1..=600).rev().collect()]);
            push(&driver, &[(1..=300).collect()]);

            assert!(fire(&driver, 0).is_empty());
            assert_eq!(fire(&driver, 300), (1..=300).map(|key| [key, 2]).collect::<Vec<_>>());
            assert!(fire(&driver, 300).is_empty());

            // A key that has been removed starts afresh.
            push(&driver, &[vec![300]]);
            assert_eq!(fire(&driver, i64::MAX), (300..=600).map(|key| [key, 1]).collect::<Vec<_>>());
            assert_eq!(driver.key_count(), 0);
        }
    }

    #[test]
    fn a_look_up_leaves_no_key_behind() {
        for limit in MEMORY_LIMITS {
            let store = new_store(limit);
            let driver = new_driver(&store, CountRows::default());
            push(&driver, &[vec![1, 2, 2]]);

            let read = |shard: &Shard<PerKey<i64>>, rows: &[u32], found: &FoundSlots| -> Vec<(u32, i64)> {
                rows.iter().zip(&found.slots).map(|(row, slot)| (*row, *shard.values.get(*slot))).collect()
            };
            let mut counts = driver.look_up(&route(&[2, 3, 1]), read).unwrap().concat();
            counts.sort_unstable();
            assert_eq!(counts, [(0, 2), (1, 0), (2, 1)]);

            store.make_room().unwrap();
            assert_eq!(driver.key_count(), 2);
        }
    }
}
