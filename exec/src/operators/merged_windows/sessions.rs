//! Session windows: each row starts a session, extends one, or merges several into one.
//!
//! A session runs from its first row until `gap` after its last. A key's sessions are in time order and never touch,
//! and the key's timer is at the end of the first.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};

use super::partial_windows::{PartialWindow, PartialWindows};
use super::window_key;
use crate::operators::keyed::results::{NO_ROWS, ResultRows, WrittenRows};
use crate::operators::keyed::{AggregateInput, InputRun, ShardRows};
use crate::state::Shard;

/// All of a key's sessions count as touched by its rows if it has no more than this many.
const MAX_SESSIONS_ALL_TOUCHED: usize = 4;
const ALL_TIMES: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The times of a batch's rows, for each slot that has many sessions. The other slots are left out.
#[derive(Default)]
pub(crate) struct TouchedTimes(HashMap<u32, RangeInclusive<i64>>);

impl TouchedTimes {
    pub(crate) fn of(shard: &Shard<PartialWindows>, rows: &ShardRows<AggregateInput>) -> Self {
        let mut touched = TouchedTimes::default();
        for run in rows.runs() {
            let times = &run.input.times;
            for (row, slot) in run.iter().filter(|(_, slot)| shard.values.get(*slot).len() > MAX_SESSIONS_ALL_TOUCHED) {
                let (first, last) = (times.first_time[row], times.last_time[row]);
                let range = touched.0.entry(slot).or_insert(first..=last);
                *range = first.min(*range.start())..=last.max(*range.end());
            }
        }
        touched
    }
}

/// The operations on sessions that have this gap.
#[derive(Clone, Copy)]
pub(crate) struct Sessions {
    pub gap: i64,
}

/// Identifies a session within a shard. Once its start or end has moved, it counts as another session.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SessionId {
    slot: u32,
    first_time: i64,
    last_time: i64,
}

/// A session whose result has been written to a [`ResultRows`].
pub(crate) struct WrittenSession {
    id: SessionId,
    rows: WrittenRows,
}

/// Says that the aggregate state at the index `from` is to be merged into that at `into`.
struct PendingMerge {
    from: u32,
    into: u32,
}

impl Sessions {
    fn end(self, session: &PartialWindow) -> i64 {
        session.last_time() + self.gap
    }

    /// Adds each row, or partial result, to its session.
    pub(crate) fn add_rows(self, shard: &mut Shard<PartialWindows>, run: &InputRun<AggregateInput>) {
        let times = &run.input.times;
        let mut state_indexes = Vec::with_capacity(run.rows.len());
        let mut merges = Vec::new();
        for (row, slot) in run.iter() {
            let first_time = times.first_time[row];
            let last_time = times.last_time[row];
            let first_end = shard.values.update(slot, |list, pool| {
                // The row touches the sessions in `from..to`.
                let from = list.partition_point(|session| self.end(session) < first_time);
                let starts_in_reach = |session: &&PartialWindow| session.first_time() - self.gap <= last_time;
                let to = from + list[from..].iter().take_while(starts_in_reach).count();

                if from == to {
                    list.insert(from, PartialWindow::new_session(first_time, last_time, pool.allocate()));
                } else {
                    let into = list[from].state_index;
                    let first_time = first_time.min(list[from].first_time());
                    let last_time = last_time.max(list[to - 1].last_time());
                    list[from] = PartialWindow::new_session(first_time, last_time, into);
                    if to > from + 1 {
                        let absorbed = list.drain(from + 1..to);
                        merges.extend(absorbed.map(|session| PendingMerge { from: session.state_index, into }));
                    }
                }
                state_indexes.push(list[from].state_index);
                self.end(&list[0])
            });
            shard.set_timer(slot, first_end);
        }

        let pool = &mut shard.values.pool;
        run.input.add_to(&mut pool.accumulators, run.rows, &state_indexes);
        // States are merged only now, because earlier rows may have been assigned to a session that was then absorbed.
        for PendingMerge { from, into } in merges {
            pool.accumulators.absorb_within(from, into);
            pool.release(from);
        }
    }

    /// Writes the results of those sessions of the keys at `slots` that rows at the `touched` times can change.
    ///
    /// It is called before and after the rows are added. Any session that it leaves out is the same both times.
    pub(crate) fn write_touched(
        self,
        shard: &Shard<PartialWindows>,
        slots: &[u32],
        touched: &TouchedTimes,
        results: &mut ResultRows,
    ) -> Vec<WrittenSession> {
        let choose = |slot: u32, list: &[PartialWindow]| {
            let times = touched.0.get(&slot).unwrap_or(&ALL_TIMES);
            list.partition_point(|session| self.end(session) < *times.start())
                ..list.partition_point(|session| session.first_time() - self.gap <= *times.end())
        };
        self.write_chosen(shard, slots, choose, results)
    }

    /// Writes the results of the sessions that `choose` picks from the list of each of `slots`.
    fn write_chosen(
        self,
        shard: &Shard<PartialWindows>,
        slots: &[u32],
        choose: impl Fn(u32, &[PartialWindow]) -> Range<usize>,
        results: &mut ResultRows,
    ) -> Vec<WrittenSession> {
        let mut ids = Vec::new();
        let mut state_indexes = Vec::new();
        for slot in slots.iter().copied() {
            let list = shard.values.get(slot);
            for session in &list[choose(slot, list)] {
                ids.push(SessionId { slot, first_time: session.first_time(), last_time: session.last_time() });
                state_indexes.push(session.state_index);
            }
        }
        let rows = results.write(&shard.values.pool.accumulators, &state_indexes);
        ids.into_iter().zip(rows).map(|(id, rows)| WrittenSession { id, rows }).collect()
    }

    /// Records the changes that turn the sessions `before` into the sessions `after`. A session whose start or end has
    /// moved is another row of the table, so its old row is deleted.
    pub(crate) fn add_changes(
        self,
        shard: &Shard<PartialWindows>,
        before: Vec<WrittenSession>,
        after: Vec<WrittenSession>,
        results: &mut ResultRows,
    ) {
        let key_of = |id: SessionId| window_key(id.first_time, id.last_time + self.gap, shard.key(id.slot));
        let mut old_rows: BTreeMap<_, _> = before.into_iter().map(|session| (session.id, session.rows)).collect();
        for WrittenSession { id, rows } in after {
            results.add_change(key_of(id), old_rows.remove(&id).unwrap_or(NO_ROWS), rows);
        }
        for (id, rows) in old_rows {
            results.add_change(key_of(id), rows, NO_ROWS);
        }
    }

    /// Removes those sessions of the keys at `slots` that end by `until`, and adds their rows to `closed`.
    pub(crate) fn close(self, shard: &mut Shard<PartialWindows>, slots: &[u32], until: i64, closed: &mut ResultRows) {
        let choose = |_, list: &[PartialWindow]| 0..list.partition_point(|session| self.end(session) <= until);
        let ended = self.write_chosen(shard, slots, choose, closed);
        self.add_changes(shard, Vec::new(), ended, closed);

        let mut emptied = Vec::new();
        for slot in slots.iter().copied() {
            let Some(first_open) = shard.values.get(slot).iter().position(|session| self.end(session) > until) else {
                emptied.push(slot);
                continue;
            };
            shard.values.update(slot, |list, pool| {
                for session in list.drain(..first_open) {
                    pool.release(session.state_index);
                }
            });
            shard.set_timer(slot, self.end(&shard.values.get(slot)[0]));
        }
        shard.remove_all(&emptied);
    }

    /// The earliest start among the sessions of the keys at `slots` that end after `watermark`.
    pub(crate) fn oldest_open_start(self, shard: &Shard<PartialWindows>, slots: &[u32], watermark: i64) -> Option<i64> {
        let first_open = |slot: &u32| {
            let list = shard.values.get(*slot);
            list.get(list.partition_point(|session| self.end(session) <= watermark))
        };
        slots.iter().filter_map(first_open).map(PartialWindow::first_time).min()
    }
}
