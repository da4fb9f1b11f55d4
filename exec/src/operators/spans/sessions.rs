//! Sessions: each row starts one, extends one, or joins several into one.

use super::list::{Span, SpanLists};
use super::window_key;
use crate::operators::keyed::AggregateInput;
use crate::operators::keyed::results::{NOTHING, ResultRows, Written};
use crate::state::Shard;

#[derive(Clone, Copy)]
pub struct Sessions {
    pub gap: i64,
}

/// A session's key and marks, and its rows.
pub type Shown = ((u32, [i64; 2]), Written);

impl Sessions {
    fn end(self, span: &Span) -> i64 {
        span.marks[1] + self.gap
    }

    pub fn add(self, shard: &mut Shard<SpanLists>, input: &AggregateInput, rows: &[u32], slots: &[u32]) {
        let (mut cells, mut merges) = (Vec::with_capacity(rows.len()), Vec::new());
        for (row, slot) in rows.iter().zip(slots) {
            let [first, last] = [0, 1].map(|mark| input.marks[mark][*row as usize]);
            let due = shard.values.update(*slot, |list, pool| {
                let from = list.partition_point(|span| self.end(span) < first);
                let to = from + list[from..].iter().take_while(|span| span.marks[0] - self.gap <= last).count();
                if from == to {
                    list.insert(from, Span { marks: [first, last], cell: pool.take() });
                } else {
                    list[from].marks = [first.min(list[from].marks[0]), last.max(list[to - 1].marks[1])];
                    let cell = list[from].cell;
                    if to > from + 1 {
                        merges.extend(list.drain(from + 1..to).map(|span| (span.cell, cell)));
                    }
                }
                cells.push(list[from].cell);
                self.end(&list[0])
            });
            shard.set_due(*slot, due);
        }
        let pool = &mut shard.values.pool;
        input.add_to(&mut pool.states, rows, &cells);
        // Only now, since earlier rows went to the sessions that were swallowed.
        for (from, into) in merges {
            pool.states.merge_within(from, into);
            pool.give_back(from);
        }
    }

    fn write_until(self, shard: &Shard<SpanLists>, slots: &[u32], until: i64, changes: &mut ResultRows) -> Vec<Shown> {
        let ended = |slot: &u32| {
            let slot = *slot;
            shard
                .values
                .get(slot)
                .iter()
                .take_while(move |span| self.end(span) <= until)
                .map(move |span| ((slot, span.marks), span.cell))
        };
        let (sessions, cells): (Vec<_>, Vec<u32>) = slots.iter().flat_map(ended).unzip();
        sessions.into_iter().zip(changes.write(&shard.values.pool.states, &cells)).collect()
    }

    pub fn write(self, shard: &Shard<SpanLists>, slots: &[u32], changes: &mut ResultRows) -> Vec<Shown> {
        self.write_until(shard, slots, i64::MAX, changes)
    }

    /// A session whose start or end has moved is another row of the table.
    pub fn pair(self, shard: &Shard<SpanLists>, before: Vec<Shown>, after: Vec<Shown>, changes: &mut ResultRows) {
        let mut before: std::collections::BTreeMap<_, _> = before.into_iter().collect();
        let mut pair = |(slot, [first, last]): (u32, [i64; 2]), old, new| {
            changes.pair(window_key(first, last + self.gap, shard.key(slot)), old, new)
        };
        after.into_iter().for_each(|(session, new)| pair(session, before.remove(&session).unwrap_or(NOTHING), new));
        before.into_iter().for_each(|(session, old)| pair(session, old, NOTHING));
    }

    pub fn close(self, shard: &mut Shard<SpanLists>, slots: &[u32], until: i64, closed: &mut ResultRows) {
        self.pair(shard, Vec::new(), self.write_until(shard, slots, until, closed), closed);
        for slot in slots {
            let open = shard.values.get(*slot).iter().position(|span| self.end(span) > until);
            let Some(open) = open else {
                shard.remove(*slot);
                continue;
            };
            shard.values.update(*slot, |list, pool| list.drain(..open).for_each(|span| pool.give_back(span.cell)));
            shard.set_due(*slot, self.end(&shard.values.get(*slot)[0]));
        }
    }

    pub fn oldest_open(self, shard: &Shard<SpanLists>, slots: &[u32], watermark: i64) -> Option<i64> {
        let first_open = |slot: &u32| shard.values.get(*slot).iter().find(|span| self.end(span) > watermark);
        slots.iter().filter_map(first_open).map(|span| span.marks[0]).min()
    }
}
