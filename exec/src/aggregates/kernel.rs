//! A [`Kernel`] says what one state does with one row. The loops over rows are written once, here.

use std::any::Any;

use super::input::Input;
use crate::data::codec::Reader;
use crate::data::column::Builder;
use crate::data::prefetch::prefetch;
use crate::state::{Entry, PerKey, Values};

pub trait Kernel: Clone + Send + Sync + 'static {
    type State: Entry;

    /// Adds the row, or takes it back. `scratch` is empty.
    fn add(&self, state: &mut Self::State, input: &Input, row: usize, scratch: &mut Vec<u8>);
    fn merge(&self, state: &mut Self::State, other: &Self::State);
    fn write(&self, state: &Self::State, out: &mut [Builder]);

    /// For a kernel that ranks rows: one with a smaller [`Input::lead`] changes nothing.
    #[inline]
    fn least_lead(&self, _: &Self::State) -> Option<i64> {
        None
    }

    fn rows(&self, _: &Self::State) -> usize {
        1
    }

    fn is_empty(&self, _: &Self::State) -> bool {
        false
    }

    fn is_starving(&self, _: &Self::State) -> bool {
        false
    }

    fn reopen(&self, _: &mut Self::State) {}
}

#[derive(Clone, Copy)]
pub enum Step {
    Add {
        row: u32,
        slot: u32,
    },
    /// The row is one of the expired ones.
    Retract {
        row: u32,
        slot: u32,
    },
    Reset {
        slot: u32,
    },
}

pub trait Accumulator: Any + Send + Sync {
    fn fresh(&self) -> Box<dyn Accumulator>;
    fn grow(&mut self, slots: usize);
    fn reset(&mut self, slot: u32);
    fn save(&self, slot: u32, out: &mut Vec<u8>);
    fn load(&mut self, slot: u32, bytes: &mut Reader);
    fn bytes(&self) -> usize;
    fn update(&mut self, input: &Input, rows: &[u32], slots: &[u32]);
    fn merge(&mut self, other: &dyn Accumulator, from: &[u32], slots: &[u32]);
    /// Sets the flags of the rows that may change their slots.
    fn flag_contenders(&self, input: &Input, rows: &[u32], slots: &[u32], flags: &mut [bool]);
    fn is_selective(&self) -> bool;
    fn merge_within(&mut self, from: u32, into: u32);
    fn write(&self, slots: &[u32], out: &mut [Builder]);
    fn run(&mut self, input: &Input, expired: &Input, steps: &[Step], out: &mut [Builder]);
    fn rows(&self, slot: u32) -> usize;
    fn is_empty(&self, slot: u32) -> bool;
    fn is_starving(&self, slot: u32) -> bool;
    fn reopen(&mut self, slot: u32);
}

struct States<K: Kernel> {
    kernel: K,
    states: PerKey<K::State>,
    /// Whether a running value is the one from before its row.
    lags: bool,
    scratch: Vec<u8>,
}

pub fn boxed<K: Kernel>(kernel: K, lags: bool) -> Box<dyn Accumulator> {
    Box::new(States { kernel, states: PerKey::default(), lags, scratch: Vec::new() })
}

impl<K: Kernel> States<K> {
    #[inline(always)]
    fn add(&mut self, input: &Input, row: u32, slot: u32) {
        if !input.skips(row as usize) {
            self.scratch.clear();
            self.states.update(
                slot,
                #[inline(always)]
                |state| self.kernel.add(state, input, row as usize, &mut self.scratch),
            );
        }
    }
}

impl<K: Kernel> Accumulator for States<K> {
    fn fresh(&self) -> Box<dyn Accumulator> {
        boxed(self.kernel.clone(), self.lags)
    }

    fn grow(&mut self, slots: usize) {
        self.states.grow(slots);
    }

    fn reset(&mut self, slot: u32) {
        self.states.reset(slot);
    }

    fn save(&self, slot: u32, out: &mut Vec<u8>) {
        self.states.save(slot, out);
    }

    fn load(&mut self, slot: u32, bytes: &mut Reader) {
        self.states.load(slot, bytes);
    }

    fn bytes(&self) -> usize {
        self.states.bytes()
    }

    fn update(&mut self, input: &Input, rows: &[u32], slots: &[u32]) {
        slots.iter().for_each(|slot| prefetch(self.states.get(*slot)));
        slots.iter().for_each(|slot| self.states.get(*slot).prefetch());
        for (row, slot) in rows.iter().zip(slots) {
            self.add(input, *row, *slot);
        }
    }

    fn merge(&mut self, other: &dyn Accumulator, from: &[u32], slots: &[u32]) {
        let other: &Self = (other as &dyn Any).downcast_ref().expect("both come from one aggregate");
        for (from, slot) in from.iter().zip(slots) {
            self.states.update(*slot, |state| self.kernel.merge(state, other.states.get(*from)));
        }
    }

    fn flag_contenders(&self, input: &Input, rows: &[u32], slots: &[u32], flags: &mut [bool]) {
        for ((row, slot), flag) in rows.iter().zip(slots).zip(flags) {
            *flag |= Some(input.lead(*row as usize)) >= self.kernel.least_lead(self.states.get(*slot));
        }
    }

    fn is_selective(&self) -> bool {
        self.kernel.least_lead(&K::State::default()).is_some()
    }

    fn merge_within(&mut self, from: u32, into: u32) {
        let other = self.states.replace(from, K::State::default());
        self.states.update(into, |state| self.kernel.merge(state, &other));
        self.states.replace(from, other);
    }

    fn write(&self, slots: &[u32], out: &mut [Builder]) {
        for (place, slot) in slots.iter().enumerate() {
            slots.get(place + 8).into_iter().for_each(|later| self.states.get(*later).prefetch());
            self.kernel.write(self.states.get(*slot), out);
        }
    }

    fn run(&mut self, input: &Input, expired: &Input, steps: &[Step], out: &mut [Builder]) {
        for step in steps {
            match *step {
                Step::Add { row, slot } if self.lags => {
                    self.kernel.write(self.states.get(slot), out);
                    self.add(input, row, slot);
                }
                Step::Add { row, slot } => {
                    self.add(input, row, slot);
                    self.kernel.write(self.states.get(slot), out);
                }
                Step::Retract { row, slot } => self.add(expired, row, slot),
                Step::Reset { slot } => self.states.reset(slot),
            }
        }
    }

    fn rows(&self, slot: u32) -> usize {
        self.kernel.rows(self.states.get(slot))
    }

    fn is_empty(&self, slot: u32) -> bool {
        self.kernel.is_empty(self.states.get(slot))
    }

    fn is_starving(&self, slot: u32) -> bool {
        self.kernel.is_starving(self.states.get(slot))
    }

    fn reopen(&mut self, slot: u32) {
        self.states.update(slot, |state| self.kernel.reopen(state));
    }
}
