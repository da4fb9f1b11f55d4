//! Each key's list of spans, and the aggregate states behind them.

use smallvec::SmallVec;

use crate::aggregates::Accumulators;
use crate::data::codec::{Reader, put_int};
use crate::state::Values;

/// A session's first and last time, or a pane and the next window that it counts in.
#[derive(Clone, Copy)]
pub struct Span {
    pub marks: [i64; 2],
    /// The slot of its aggregates.
    pub cell: u32,
}

/// In the order of their marks.
pub type List = SmallVec<[Span; 1]>;

pub struct Pool {
    pub states: Accumulators,
    free: Vec<u32>,
    made: u32,
    room: u32,
}

impl Pool {
    #[inline]
    pub fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            if self.made == self.room {
                self.room += self.room / 8 + 4;
                self.states.grow(self.room as usize);
            }
            self.made += 1;
            self.made - 1
        })
    }

    pub fn give_back(&mut self, cell: u32) {
        self.states.reset(cell);
        self.free.push(cell);
    }
}

pub struct SpanLists {
    lists: Vec<List>,
    pub pool: Pool,
    heap: usize,
}

#[inline]
fn heap(list: &List) -> usize {
    if list.spilled() { list.capacity() * size_of::<Span>() } else { 0 }
}

impl SpanLists {
    pub fn new(like: &Accumulators) -> Self {
        SpanLists {
            lists: Vec::new(),
            pool: Pool { states: like.fresh(), free: Vec::new(), made: 0, room: 0 },
            heap: 0,
        }
    }

    pub fn get(&self, slot: u32) -> &[Span] {
        &self.lists[slot as usize]
    }

    #[inline]
    pub fn update<T>(&mut self, slot: u32, change: impl FnOnce(&mut List, &mut Pool) -> T) -> T {
        let list = &mut self.lists[slot as usize];
        let before = heap(list);
        let result = change(list, &mut self.pool);
        self.heap = self.heap + heap(list) - before;
        result
    }
}

impl Values for SpanLists {
    fn fresh(&self) -> Self {
        SpanLists::new(&self.pool.states)
    }

    fn grow(&mut self, slots: usize) {
        self.lists.resize_with(slots.max(self.lists.len()), List::new);
    }

    fn reset(&mut self, slot: u32) {
        self.update(slot, |list, pool| std::mem::take(list).iter().for_each(|span| pool.give_back(span.cell)));
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        put_int(self.get(slot).len() as i64, out);
        for Span { marks: [first, second], cell } in self.get(slot) {
            put_int(*first, out);
            put_int(second - first, out);
            self.pool.states.save(*cell, out);
        }
    }

    fn load(&mut self, slot: u32, bytes: &mut Reader) {
        self.update(slot, |list, pool| {
            for _ in 0..bytes.size() {
                let (first, cell) = (bytes.int(), pool.take());
                list.push(Span { marks: [first, first + bytes.int()], cell });
                pool.states.load(cell, bytes);
            }
        });
    }

    fn bytes(&self) -> usize {
        self.lists.capacity() * size_of::<List>() + self.heap + self.pool.states.bytes() + self.pool.free.capacity() * 4
    }
}
