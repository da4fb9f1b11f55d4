//! Overlapping windows, both sliding and cumulating, by way of panes, which Flink calls slices.
//!
//! A row is added to just one pane, and each window is merged from its panes as it closes. Each pane knows the next
//! window that it counts in, and is dropped after its last. A row that is too late for some of its pane's windows goes
//! to a separate state for that pane, which starts at a later window.
//!
//! A key's timer is at the end of the first window that it has rows for.

use weir_planner::Windows;

use super::partial_windows::{AccumulatorPool, PartialWindow, PartialWindowList, PartialWindows};
use super::window_key;
use crate::Result;
use crate::operators::keyed::results::{NO_ROWS, ResultRows};
use crate::operators::keyed::{AggregateInput, InputRun, TimerFiring};
use crate::state::Shard;

/// One key can close very many windows at once, so their rows go to the sorter whenever there are more than this.
const MAX_BUFFERED_ROWS: usize = 1 << 14;

/// Adds each row to its pane, which is created if need be.
pub(crate) fn add_rows(windows: &Windows, shard: &mut Shard<PartialWindows>, run: &InputRun<AggregateInput>) {
    let times = &run.input.times;
    let find_state = |(row, slot): (usize, u32)| {
        let pane = times.pane[row];
        let first_window = times.first_open_window[row];
        let mut is_new = false;
        let state_index = shard.values.update(slot, |list, pool| {
            let found =
                list.binary_search_by_key(&(pane, first_window), |partial| (partial.pane(), partial.next_window()));
            match found {
                Ok(index) => list[index].state_index,
                Err(index) => {
                    is_new = true;
                    let state_index = pool.allocate();
                    list.insert(index, PartialWindow::new_pane(pane, first_window, state_index));
                    state_index
                }
            }
        });
        if is_new {
            shard.set_timer(slot, windows.end(first_window).min(shard.due(slot)));
        }
        state_index
    };
    let state_indexes: Vec<u32> = run.iter().map(find_state).collect();
    run.input.add_to(&mut shard.values.pool.accumulators, run.rows, &state_indexes);
}

/// Closes those windows of the keys at `slots` that end by `firing.until`. Their rows go to `closed`, or on to
/// `firing.output` if there are many.
pub(crate) fn close_windows(
    windows: &Windows,
    shard: &mut Shard<PartialWindows>,
    slots: &[u32],
    firing: &TimerFiring,
    closed: &mut ResultRows,
) -> Result<()> {
    for slot in slots {
        let key = shard.key(*slot).to_vec();
        let emit = |window: i64, pool: &AccumulatorPool, state_index: u32| {
            let rows = closed.write(&pool.accumulators, &[state_index]).pop().unwrap_or(NO_ROWS);
            closed.add_change(window_key(windows.start(window), windows.end(window), &key), NO_ROWS, rows);
            if closed.row_count() > MAX_BUFFERED_ROWS {
                firing.output.add(closed.take().into_records())?;
            }
            Ok(())
        };
        let next_end =
            shard.values.update(*slot, |list, pool| close_windows_of_key(windows, list, pool, firing.until, emit))?;
        match next_end {
            Some(end) => shard.set_timer(*slot, end),
            None => shard.remove(*slot),
        }
    }
    Ok(())
}

/// Gives `emit` the number of each of a key's windows that ends by `until`, in order, with the index of its merged
/// state. Returns the end of the key's next window, if it has any left.
fn close_windows_of_key(
    windows: &Windows,
    list: &mut PartialWindowList,
    pool: &mut AccumulatorPool,
    until: i64,
    mut emit: impl FnMut(i64, &AccumulatorPool, u32) -> Result<()>,
) -> Result<Option<i64>> {
    // A pane goes back into `list` only once it may count in the next window, so no window looks at all the panes.
    let mut later_panes = std::mem::take(list).into_iter().peekable();
    let first_window_of = |partial: &PartialWindow| *windows.covering(partial.pane()).start();
    loop {
        let mut next = list.iter().map(PartialWindow::next_window).min();
        while let Some(partial) = later_panes.next_if(|later| next.is_none_or(|next| first_window_of(later) <= next)) {
            next = Some(next.map_or(partial.next_window(), |next| next.min(partial.next_window())));
            list.push(partial);
        }
        let Some(window) = next.filter(|window| windows.end(*window) <= until) else {
            list.extend(later_panes);
            return Ok(next.map(|window| windows.end(window)));
        };

        let mut merged = pool.allocate();
        for partial in list.iter().filter(|partial| partial.next_window() == window) {
            pool.accumulators.merge_within(partial.state_index, merged);
        }
        if !windows.is_repeat(window) {
            emit(window, pool, merged)?;
        }

        // Each cumulating window holds all of the one before. So the first pane takes over the merged state, and the
        // window's other panes are dropped.
        let mut keeps_merged_state = windows.is_cumulative();
        list.retain(|partial| {
            if partial.next_window() != window {
                return true;
            }
            let takes_merged_state = std::mem::take(&mut keeps_merged_state);
            if takes_merged_state {
                std::mem::swap(&mut partial.state_index, &mut merged);
            }
            partial.move_to_following_window();

            let has_more_windows = window < *windows.covering(partial.pane()).end();
            let stays = has_more_windows && (takes_merged_state || !windows.is_cumulative());
            if !stays {
                pool.release(partial.state_index);
            }
            stays
        });
        pool.release(merged);
    }
}
