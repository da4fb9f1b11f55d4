//! Overlapping windows. A row is added to one pane, and each window is merged from its panes as it closes.
//!
//! A row that is too late for some of its pane's windows goes to a span of its own, which starts at a later window.

use weir_planner::Windows;

use super::list::{List, Pool, Span, SpanLists};
use super::window_key;
use crate::Result;
use crate::operators::keyed::AggregateInput;
use crate::operators::keyed::results::{NOTHING, ResultRows};
use crate::state::Shard;
use crate::state::sorter::Sorter;

/// One key can close very many windows at once.
const MOST_HELD_ROWS: usize = 1 << 14;

fn pane(span: &Span) -> i64 {
    span.marks[0]
}

fn next_window(span: &Span) -> i64 {
    span.marks[1]
}

pub fn add(windows: &Windows, shard: &mut Shard<SpanLists>, input: &AggregateInput, rows: &[u32], slots: &[u32]) {
    let cell = |(row, slot): (&u32, &u32)| {
        let marks = [0, 1].map(|mark| input.marks[mark][*row as usize]);
        let (cell, is_new) =
            shard.values.update(*slot, |list, pool| match list.binary_search_by_key(&marks, |span| span.marks) {
                Ok(place) => (list[place].cell, false),
                Err(place) => {
                    list.insert(place, Span { marks, cell: pool.take() });
                    (list[place].cell, true)
                }
            });
        if is_new {
            shard.set_due(*slot, windows.end(marks[1]).min(shard.due(*slot)));
        }
        cell
    };
    let cells: Vec<u32> = rows.iter().zip(slots).map(cell).collect();
    input.add_to(&mut shard.values.pool.states, rows, &cells);
}

/// Gives `emit` each of a key's windows that ends by `until`, with the cell of its result. Returns the next one's end.
fn close_key(
    windows: &Windows,
    list: &mut List,
    pool: &mut Pool,
    until: i64,
    mut emit: impl FnMut(i64, &Pool, u32) -> Result<()>,
) -> Result<Option<i64>> {
    let mut waiting = std::mem::take(list).into_iter().peekable();
    loop {
        let mut next = list.iter().map(next_window).min();
        while let Some(span) =
            waiting.next_if(|span| next.is_none_or(|next| *windows.covering(pane(span)).start() <= next))
        {
            next = Some(next.map_or(next_window(&span), |next| next.min(next_window(&span))));
            list.push(span);
        }
        let Some(window) = next.filter(|window| windows.end(*window) <= until) else {
            list.extend(waiting);
            return Ok(next.map(|window| windows.end(window)));
        };
        let mut whole = pool.take();
        list.iter()
            .filter(|span| next_window(span) == window)
            .for_each(|span| pool.states.merge_within(span.cell, whole));
        if !windows.is_repeat(window) {
            emit(window, pool, whole)?;
        }
        // Each cumulating window holds all of the one before, so one span can stand for that.
        let mut carrier_wanted = windows.is_cumulative();
        list.retain(|span| {
            if next_window(span) != window {
                return true;
            }
            let carries = std::mem::take(&mut carrier_wanted);
            if carries {
                std::mem::swap(&mut span.cell, &mut whole);
            }
            span.marks[1] += 1;
            let stays = window < *windows.covering(pane(span)).end() && (carries || !windows.is_cumulative());
            if !stays {
                pool.give_back(span.cell);
            }
            stays
        });
        pool.give_back(whole);
    }
}

pub fn close(
    windows: &Windows,
    shard: &mut Shard<SpanLists>,
    slots: &[u32],
    until: i64,
    closed: &mut ResultRows,
    sorter: &Sorter,
) -> Result<()> {
    for slot in slots {
        let key = shard.key(*slot).to_vec();
        let emit = |window: i64, pool: &Pool, cell: u32| {
            let rows = closed.write(&pool.states, &[cell]).pop().unwrap_or(NOTHING);
            closed.pair(window_key(windows.start(window), windows.end(window), &key), NOTHING, rows);
            if closed.written() > MOST_HELD_ROWS { sorter.add(closed.take().into_records()) } else { Ok(()) }
        };
        match shard.values.update(*slot, |list, pool| close_key(windows, list, pool, until, emit))? {
            Some(due) => shard.set_due(*slot, due),
            None => shard.remove(*slot),
        }
    }
    Ok(())
}
