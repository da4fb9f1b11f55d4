//! The one best value or row, where rows are never taken back.

use super::input::Input;
use super::kernel::Kernel;
use crate::codec::{Reader, put_bytes, put_int, put_wide};
use crate::column::Builder;
use crate::state::Entry;

/// `min` or `max` of values of fixed width.
#[derive(Clone)]
pub struct Extreme {
    pub is_min: bool,
}

/// The largest value so far; for `min`, of the values' negations.
pub struct Largest(i128);

impl Default for Largest {
    fn default() -> Self {
        Largest(i128::MIN)
    }
}

impl Entry for Largest {
    fn save(&self, out: &mut Vec<u8>) {
        put_wide(self.0, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        Largest(bytes.wide())
    }
}

impl Extreme {
    #[inline]
    fn signed(&self, value: i128) -> i128 {
        if self.is_min { -value } else { value }
    }
}

impl Kernel for Extreme {
    type State = Largest;

    #[inline]
    fn add(&self, largest: &mut Largest, input: &Input, row: usize, _: &mut Vec<u8>) {
        largest.0 = largest.0.max(self.signed(input.value.ordinal(row)));
    }

    fn merge(&self, largest: &mut Largest, other: &Largest) {
        largest.0 = largest.0.max(other.0);
    }

    fn write(&self, largest: &Largest, out: &mut [Builder]) {
        if largest.0 == i128::MIN { out[0].push_null() } else { out[0].push_ordinal(self.signed(largest.0)) }
    }
}

#[derive(Clone)]
pub struct Best;

#[derive(Default)]
pub struct Winner {
    /// The start of its rank, inverted, which settles most contests without following the pointer. Zero if empty.
    strength: u64,
    rank_length: u32,
    is_set: bool,
    /// Its rank, then its payload.
    bytes: Vec<u8>,
}

#[inline]
fn strength(rank: &[u8]) -> u64 {
    !u64::from_be_bytes(
        rank.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| rank.get(at).copied().unwrap_or(0))),
    )
}

impl Winner {
    fn rank(&self) -> &[u8] {
        &self.bytes[..self.rank_length as usize]
    }

    #[inline]
    fn loses_to(&self, rank: &[u8]) -> bool {
        let other = strength(rank);
        other > self.strength || (other == self.strength && (!self.is_set || rank < self.rank()))
    }

    fn set(&mut self, bytes: &[u8], rank_length: usize) {
        self.bytes.clear();
        self.bytes.reserve_exact(bytes.len().next_multiple_of(16));
        self.bytes.extend_from_slice(bytes);
        (self.strength, self.rank_length, self.is_set) = (strength(&bytes[..rank_length]), rank_length as u32, true);
    }
}

impl Entry for Winner {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(if self.is_set { self.rank_length.into() } else { -1 }, out);
        put_bytes(&self.bytes, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        let (mut winner, rank_length, stored) = (Winner::default(), usize::try_from(bytes.int()), bytes.bytes());
        rank_length.into_iter().for_each(|rank_length| winner.set(stored, rank_length));
        winner
    }

    #[inline]
    fn heap(&self) -> usize {
        self.bytes.capacity()
    }
}

impl Kernel for Best {
    type State = Winner;

    #[inline]
    fn add(&self, winner: &mut Winner, input: &Input, row: usize, scratch: &mut Vec<u8>) {
        input.rank(row, scratch);
        if winner.loses_to(scratch) {
            let rank_length = scratch.len();
            input.payload(row, scratch);
            winner.set(scratch, rank_length);
        }
    }

    fn merge(&self, winner: &mut Winner, other: &Winner) {
        if other.is_set && winner.loses_to(other.rank()) {
            winner.set(&other.bytes, other.rank_length as usize);
        }
    }

    fn write(&self, winner: &Winner, out: &mut [Builder]) {
        match winner.is_set {
            true => Reader(&winner.bytes[winner.rank_length as usize..]).row(out),
            false => out.iter_mut().for_each(Builder::push_null),
        }
    }
}
