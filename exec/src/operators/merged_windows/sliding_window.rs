//! The panes that count in one key's next window, arranged so that no window has to merge them all again.
//!
//! This is the *two stacks* algorithm. The *back* has the newer panes as they are, and a *total* has their merge. The
//! *front* has the older panes, each merged with all the front's later ones. So a window is the first of the front
//! merged with the total. When the front runs out, the back becomes the front. Each pane is thus merged twice, however
//! many windows it counts in.
//!
//! A set of distinct values would be copied into every pane of the front. Such an aggregate leaves the panes as they
//! are. Its total has all of them, the front too, and a pane that leaves is subtracted.
//!
//! A long list of best rows would be copied too, and cannot be subtracted. Its panes stay as they are, and each window
//! merges them.
//!
//! Cumulating windows only grow until their period ends, so there the total is all that is kept.

use std::collections::VecDeque;

use weir_planner::Windows;

use super::partial_windows::{AccumulatorPool, PartialWindow, Role};
use crate::aggregates::Sliding;

/// Both stacks are in the order of their panes, and every pane of the back leaves later than all those of the front.
pub(super) struct SlidingWindow<'a> {
    windows: &'a Windows,
    front: VecDeque<PartialWindow>,
    back: VecDeque<PartialWindow>,
    total: Option<PartialWindow>,
}

/// Merges one state into another, in the aggregates that slide by two stacks.
fn merge_stacked(pool: &mut AccumulatorPool, from: u32, into: u32) {
    for accumulator in pool.accumulators.sliding(Sliding::TwoStacks) {
        accumulator.merge_within(from, into);
    }
}

fn subtracts(pool: &mut AccumulatorPool) -> bool {
    pool.accumulators.sliding(Sliding::Subtraction).next().is_some()
}

impl<'a> SlidingWindow<'a> {
    pub(super) fn new(windows: &'a Windows) -> Self {
        SlidingWindow { windows, front: VecDeque::new(), back: VecDeque::new(), total: None }
    }

    /// Fills an empty window with what [`SlidingWindow::take`] gave.
    pub(super) fn restore(&mut self, parts: &[PartialWindow]) {
        for part in parts {
            match part.role {
                Role::Front => self.front.push_back(*part),
                Role::Back | Role::Waiting => self.back.push_back(*part),
                Role::Total => self.total = Some(*part),
            }
        }
    }

    /// Empties the window, and returns its parts. Each records its role, and the `next_window` that it counts in.
    pub(super) fn take(&mut self, next_window: i64) -> impl Iterator<Item = PartialWindow> {
        let total = self.total.take().map(|total| total.placed(Role::Total, next_window));
        let front = self.front.drain(..).map(move |pane| pane.placed(Role::Front, next_window));
        let back = self.back.drain(..).map(move |pane| pane.placed(Role::Back, next_window));
        total.into_iter().chain(front).chain(back)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.front.is_empty() && self.back.is_empty() && self.total.is_none()
    }

    fn last_window(&self, pane: &PartialWindow) -> i64 {
        *self.windows.covering(pane.pane()).end()
    }

    /// The index of the total's state, which is made for the entering `pane` if there is none.
    fn total_state(&mut self, pane: PartialWindow, pool: &mut AccumulatorPool) -> u32 {
        self.total.get_or_insert_with(|| PartialWindow::new_pane(pane.pane(), 0, pool.allocate())).state_index
    }

    pub(super) fn enter(&mut self, pane: PartialWindow, pool: &mut AccumulatorPool) {
        if self.windows.is_cumulative() {
            let total = self.total_state(pane, pool);
            pool.accumulators.absorb_within(pane.state_index, total);
            return pool.release(pane.state_index);
        }

        if subtracts(pool) {
            let total = self.total_state(pane, pool);
            for accumulator in pool.accumulators.sliding(Sliding::Subtraction) {
                accumulator.merge_within(pane.state_index, total);
            }
        }

        let is_earlier = |other: &PartialWindow| other.pane() <= pane.pane();
        if self.front.back().is_some_and(|newest| self.last_window(&pane) <= self.last_window(newest)) {
            // Only late rows make a pane that belongs in the front.
            let index = self.front.partition_point(is_earlier);
            for earlier in self.front.range(..index) {
                merge_stacked(pool, pane.state_index, earlier.state_index);
            }
            if let Some(later) = self.front.get(index) {
                merge_stacked(pool, later.state_index, pane.state_index);
            }
            return self.front.insert(index, pane);
        }

        // Without a front, the back is about to become one, and needs no total.
        if !self.front.is_empty() {
            let total = self.total_state(pane, pool);
            merge_stacked(pool, pane.state_index, total);
        }
        self.back.insert(self.back.partition_point(is_earlier), pane);
    }

    /// Makes the back the front, if there is no front.
    fn refill_front(&mut self, pool: &mut AccumulatorPool) {
        if !self.front.is_empty() || self.back.is_empty() {
            return;
        }
        std::mem::swap(&mut self.front, &mut self.back);
        for later in (1..self.front.len()).rev() {
            merge_stacked(pool, self.front[later].state_index, self.front[later - 1].state_index);
        }

        if let Some(total) = self.total.take_if(|_| !subtracts(pool)) {
            pool.release(total.state_index);
        } else if let Some(total) = self.total {
            for accumulator in pool.accumulators.sliding(Sliding::TwoStacks) {
                accumulator.discard(total.state_index);
            }
        }
    }

    /// Gives `read` the index of a state that holds all the panes. The window must not be empty.
    pub(super) fn read<T>(&mut self, pool: &mut AccumulatorPool, read: impl FnOnce(&AccumulatorPool, u32) -> T) -> T {
        self.refill_front(pool);
        let total = self.total.map(|total| total.state_index);
        let merges_all = pool.accumulators.sliding(Sliding::MergingAll).next().is_some();
        let front = match self.front.front() {
            Some(front) if merges_all || total.is_some() => front.state_index,
            front => return read(pool, front.map(|front| front.state_index).or(total).unwrap_or_default()),
        };

        let merged = pool.allocate();
        for part in [front].into_iter().chain(total) {
            merge_stacked(pool, part, merged);
        }
        for accumulator in pool.accumulators.sliding(Sliding::MergingAll) {
            for pane in self.front.iter().chain(&self.back) {
                accumulator.merge_within(pane.state_index, merged);
            }
        }

        // The aggregates that subtract have their result in the total, which is lent out for the moment.
        let swap_subtracting = |pool: &mut AccumulatorPool| {
            let Some(total) = total else { return };
            for accumulator in pool.accumulators.sliding(Sliding::Subtraction) {
                accumulator.swap(total, merged);
            }
        };
        swap_subtracting(pool);
        let result = read(pool, merged);
        swap_subtracting(pool);
        pool.release(merged);
        result
    }

    /// Drops the panes that count in no window after `window`. A sliding window must have been
    /// [read](SlidingWindow::read) first, which fills its front.
    pub(super) fn move_past(&mut self, window: i64, pool: &mut AccumulatorPool) {
        while let Some(oldest) = self.front.front().copied().filter(|oldest| self.last_window(oldest) <= window) {
            self.front.pop_front();
            if let Some(total) = self.total {
                for accumulator in pool.accumulators.sliding(Sliding::Subtraction) {
                    accumulator.subtract_within(oldest.state_index, total.state_index);
                }
            }
            pool.release(oldest.state_index);
        }

        let Some(total) = self.total else { return };
        let has_ended = if self.windows.is_cumulative() {
            self.last_window(&total) <= window
        } else {
            self.front.is_empty() && self.back.is_empty()
        };
        if has_ended {
            self.total = None;
            pool.release(total.state_index);
        }
    }
}
