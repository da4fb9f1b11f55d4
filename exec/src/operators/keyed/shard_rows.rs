//! The rows of a batch that belong to one shard, each with the slot of its key.
//!
//! The rows come in runs, one for each [`Routed`] of the batch, since the rows of a run are read from the same
//! input. Going through the runs in order gives each key its rows in arrival order.

use std::ops::Range;

use smallvec::SmallVec;

use crate::data::codec::Records;
use crate::data::prefetch::prefetch;
use crate::state::PerKey;
use weir_planner::Lifetime;

use super::Routed;
use super::lifetime::window_end;
use crate::state::{DistinctSlots, FoundSlots, Shard, SlotValues};

/// What [`KeyedLogic::on_rows`](super::KeyedLogic::on_rows) is given. Every row's key has a slot by then, and the
/// slot of a new key holds an empty value.
pub(crate) struct ShardRows<'a, T> {
    shard: usize,
    routed: &'a [Routed<T>],
    /// The slots of all the rows, run after run.
    found: FoundSlots,
    /// Set once [`ShardRows::retain`] has left some rows out.
    retained: Option<RetainedRows>,
}

/// The numbers of the rows that [`ShardRows::retain`] has kept, run after run.
struct RetainedRows {
    rows: Vec<u32>,
    /// Where in `rows` each routed input's rows start, and lastly where they all end.
    starts: Vec<usize>,
}

/// The shard's rows from one [`Routed`], in arrival order.
pub(crate) struct InputRun<'a, T> {
    /// The index of that [`Routed`] among those of the batch.
    pub index: usize,
    pub input: &'a T,
    /// The numbers by which `input` knows the rows.
    pub rows: &'a [u32],
    /// The slot of each of `rows`.
    pub slots: &'a [u32],
    /// How many of the shard's rows are in earlier runs.
    offset: usize,
    /// The indexes, among all the shard's rows, of those that created their keys.
    created: &'a [u32],
}

impl<T> InputRun<'_, T> {
    /// Each row's number, with its slot.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, u32)> {
        self.rows.iter().zip(self.slots).map(|(row, slot)| (*row as usize, *slot))
    }

    /// The rows as a range, which they are after [`Routed::renumber`] and until [`ShardRows::retain`].
    #[inline]
    pub(crate) fn renumbered_rows(&self) -> Range<usize> {
        self.rows[0] as usize..self.rows[0] as usize + self.rows.len()
    }

    /// The rows that were the first of a new key.
    pub(crate) fn rows_with_new_keys(&self) -> impl Iterator<Item = u32> {
        let created_before = |end: usize| self.created.partition_point(|index| (*index as usize) < end);
        let in_run = &self.created[created_before(self.offset)..created_before(self.offset + self.rows.len())];
        in_run.iter().map(|index| self.rows[*index as usize - self.offset])
    }
}

impl ShardRows<'_, Records> {
    /// Makes each row's record, which [`Routed::with_records`] has attached, the value of its key.
    pub(crate) fn store_records(&self, values: &mut PerKey<SmallVec<[u8; 32]>>) {
        for run in self.runs() {
            run.input.prefetch(run.renumbered_rows());
        }
        for run in self.runs() {
            run.slots.iter().for_each(|slot| prefetch(values.get(*slot)));
            for (row, slot) in run.iter() {
                values.replace(slot, SmallVec::from_slice(run.input.get(row)));
            }
        }
    }
}

impl<'a, T> ShardRows<'a, T> {
    pub(super) fn new(shard: usize, routed: &'a [Routed<T>], found: FoundSlots) -> Self {
        ShardRows { shard, routed, found, retained: None }
    }

    /// The index of the shard.
    pub(crate) fn shard(&self) -> usize {
        self.shard
    }

    /// The runs that have rows, in the order in which they were given to the driver.
    #[inline]
    pub(crate) fn runs(&self) -> impl Iterator<Item = InputRun<'_, T>> {
        let mut end = 0;
        self.routed.iter().enumerate().filter_map(move |(index, routed)| {
            let rows = match &self.retained {
                Some(RetainedRows { rows, starts }) => &rows[starts[index]..starts[index + 1]],
                None => routed.rows(self.shard),
            };
            let offset = end;
            end += rows.len();
            let slots = &self.found.slots[offset..end];
            let run = InputRun { index, input: &routed.input, rows, slots, offset, created: &self.found.created };
            (!rows.is_empty()).then_some(run)
        })
    }

    /// The slot of every row. A slot comes as often as its key does.
    pub(crate) fn slots(&self) -> &[u32] {
        &self.found.slots
    }

    /// The slots of the keys that the rows created.
    pub(crate) fn new_slots(&self) -> impl Iterator<Item = u32> {
        self.found.created.iter().map(|index| self.found.slots[*index as usize])
    }

    /// Each slot once: first those of the keys that were there before, and then the new ones.
    pub(crate) fn distinct_slots<V: SlotValues>(&self, shard: &mut Shard<V>) -> DistinctSlots {
        shard.distinct(&self.found)
    }

    /// Removes those of the rows' keys whose state `is_empty`. No slot may be used after this.
    pub(crate) fn remove_keys<V: SlotValues>(self, shard: &mut Shard<V>, is_empty: impl Fn(&V, u32) -> bool) {
        for slot in self.distinct_slots(shard).slots {
            if is_empty(&shard.values, slot) {
                shard.remove(slot);
            }
        }
    }

    /// If the keys are windows, sets the timer of each new one to the time at which it can no longer change.
    pub(crate) fn set_window_timers<V: SlotValues>(&self, shard: &mut Shard<V>, lifetime: Lifetime) {
        if let Lifetime::Window { lateness } = lifetime {
            for slot in self.new_slots() {
                shard.set_timer(slot, window_end(shard.key(slot)) + lateness);
            }
        }
    }

    /// Leaves out some rows. `set_flags` is given each run with a flag for each of its rows, and sets the flags of
    /// those that stay. A row that created its key always stays. This may be called only once.
    pub(crate) fn retain(&mut self, mut set_flags: impl FnMut(&InputRun<T>, &mut [bool])) {
        let mut flags = vec![false; self.found.slots.len()];
        for index in &self.found.created {
            flags[*index as usize] = true;
        }
        for run in self.runs() {
            set_flags(&run, &mut flags[run.offset..run.offset + run.rows.len()]);
        }

        // The kept rows move to the front, and the indexes in `created` follow them.
        let FoundSlots { slots, created } = &mut self.found;
        let mut created = created.iter_mut().peekable();
        let mut rows = vec![0; slots.len()];
        let mut starts = vec![0];
        let mut offset = 0;
        let mut kept = 0;
        for routed in self.routed {
            let run_rows = routed.rows(self.shard);
            for (index, row) in (offset..offset + run_rows.len()).zip(run_rows) {
                if let Some(created) = created.next_if(|created| **created as usize == index) {
                    *created = kept as u32;
                }
                // A row that goes is written too, and then overwritten, since a branch could not be predicted.
                rows[kept] = *row;
                slots[kept] = slots[index];
                kept += usize::from(flags[index]);
            }
            offset += run_rows.len();
            starts.push(kept);
        }
        slots.truncate(kept);
        self.retained = Some(RetainedRows { rows, starts });
    }
}
