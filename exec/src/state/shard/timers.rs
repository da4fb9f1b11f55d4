//! The timers of one shard's slots, arranged so that finding those that are due does not visit the others.
//!
//! The due times are the leaves of a shallow tree, in which each node has a time before which nothing below it is due.
//! Moving a timer to a later time, as every row does under a TTL, touches only its leaf. The nodes above it are then
//! too early, and are corrected when they are next visited.

use super::NEVER;
use crate::data::growth;
use crate::data::prefetch::prefetch;

/// How many children a node has.
const FAN_OUT: usize = 64;

pub(super) struct Timers {
    /// When each slot's timer is due. The vector grows only when a timer is set, and slots past its end have none.
    due_times: Vec<i64>,
    /// A lower bound for each block of [`FAN_OUT`] due times.
    block_bounds: Vec<i64>,
    /// A lower bound for each group of [`FAN_OUT`] blocks.
    group_bounds: Vec<i64>,
    earliest: i64,
}

impl Timers {
    pub(super) fn new() -> Self {
        Timers { due_times: Vec::new(), block_bounds: Vec::new(), group_bounds: Vec::new(), earliest: NEVER }
    }

    /// A time before which no timer is due.
    pub(super) fn earliest(&self) -> i64 {
        self.earliest
    }

    #[inline]
    pub(super) fn due(&self, slot: u32) -> i64 {
        self.due_times.get(slot as usize).copied().unwrap_or(NEVER)
    }

    #[inline]
    pub(super) fn prefetch(&self, slot: u32) {
        prefetch(self.due_times.as_ptr().wrapping_add(slot as usize));
    }

    /// Sets or replaces the timer of `slot`, which is one of `slot_count` slots.
    #[inline]
    pub(super) fn set(&mut self, slot: u32, due: i64, slot_count: usize) {
        let slot = slot as usize;
        if self.due_times.len() <= slot {
            self.grow(slot_count);
        }
        self.due_times[slot] = due;

        let block = slot / FAN_OUT;
        if due < self.block_bounds[block] {
            self.block_bounds[block] = due;
            let group_bound = &mut self.group_bounds[block / FAN_OUT];
            *group_bound = due.min(*group_bound);
            self.earliest = due.min(self.earliest);
        }
    }

    fn grow(&mut self, slot_count: usize) {
        growth::reserve(&mut self.due_times, slot_count);
        self.due_times.resize(slot_count, NEVER);
        self.block_bounds.resize(slot_count.div_ceil(FAN_OUT), NEVER);
        self.group_bounds.resize(self.block_bounds.len().div_ceil(FAN_OUT), NEVER);
    }

    pub(super) fn cancel(&mut self, slot: u32) {
        if let Some(due) = self.due_times.get_mut(slot as usize) {
            *due = NEVER;
        }
    }

    /// Cancels the timers that are due by `until`, and returns their slots in ascending order.
    pub(super) fn take_due(&mut self, until: i64) -> Vec<u32> {
        let mut due_slots = Vec::new();
        if self.earliest > until {
            return due_slots;
        }
        self.earliest = visit_due(&mut self.group_bounds, 0, until, |group| {
            let first_block = group * FAN_OUT;
            visit_due(children(&mut self.block_bounds, first_block), first_block, until, |block| {
                let first_slot = block * FAN_OUT;
                visit_due(children(&mut self.due_times, first_slot), first_slot, until, |slot| {
                    due_slots.push(slot as u32);
                    NEVER
                })
            })
        });
        due_slots
    }

    pub(super) fn bytes(&self) -> usize {
        (self.due_times.capacity() + self.block_bounds.capacity() + self.group_bounds.capacity()) * size_of::<i64>()
    }
}

/// The children of one node, of which the first has the index `first` in `level`.
fn children(level: &mut [i64], first: usize) -> &mut [i64] {
    let end = level.len().min(first + FAN_OUT);
    &mut level[first..end]
}

/// Replaces each of `times` that is due by `until` with what `visit` returns for its index, counted from `first`.
/// Returns the earliest of the times afterwards.
fn visit_due(times: &mut [i64], first: usize, until: i64, mut visit: impl FnMut(usize) -> i64) -> i64 {
    let mut earliest = NEVER;
    for (index, time) in (first..).zip(times) {
        if *time <= until {
            *time = visit(index);
        }
        earliest = earliest.min(*time);
    }
    earliest
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        // The slots span several groups, and are few enough to be set again.
        #[test]
        fn gives_the_due_slots_that_a_map_does(
            steps in prop::collection::vec((0..4u8, (0..60u32).prop_map(|n| n * n * 3), 0..40i64), 0..200),
        ) {
            let mut timers = Timers::new();
            let mut model = BTreeMap::new();
            for (action, slot, time) in steps {
                match action {
                    0 => {
                        let due: Vec<u32> = model.extract_if(.., |_, due| *due <= time).map(|(slot, _)| slot).collect();
                        prop_assert_eq!(timers.take_due(time), due);
                        prop_assert!(timers.earliest() > time);
                    }
                    1 => {
                        timers.cancel(slot);
                        model.remove(&slot);
                    }
                    _ => {
                        timers.set(slot, time, slot as usize + 1);
                        model.insert(slot, time);
                    }
                }
                prop_assert!(model.iter().all(|(slot, due)| timers.due(*slot) == *due && timers.earliest() <= *due));
            }
        }
    }
}
