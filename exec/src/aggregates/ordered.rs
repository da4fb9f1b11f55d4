//! The one best value or row, where rows are never taken back.

use super::input::Input;
use super::kernel::Kernel;
use crate::data::codec::{Reader, put_bytes, put_int, put_wide};
use crate::data::column::Builder;
use crate::data::prefetch::prefetch;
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

pub struct Winner {
    /// See [`Input::lead`].
    lead: i64,
    rank_length: u32,
    /// Its rank, then its payload. Empty until there is a winner.
    bytes: Vec<u8>,
}

impl Default for Winner {
    fn default() -> Self {
        Winner { lead: i64::MIN, rank_length: 0, bytes: Vec::new() }
    }
}

impl Winner {
    fn rank(&self) -> &[u8] {
        &self.bytes[..self.rank_length as usize]
    }

    #[inline]
    fn loses_to(&self, lead: i64, rank: &[u8]) -> bool {
        lead > self.lead || (lead == self.lead && (self.bytes.is_empty() || rank < self.rank()))
    }

    fn set(&mut self, lead: i64, bytes: &[u8], rank_length: usize) {
        self.bytes.clear();
        self.bytes.reserve_exact(bytes.len().next_multiple_of(16));
        self.bytes.extend_from_slice(bytes);
        (self.lead, self.rank_length) = (lead, rank_length as u32);
    }
}

impl Entry for Winner {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.lead, out);
        put_int(self.rank_length.into(), out);
        put_bytes(&self.bytes, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        let (mut winner, lead, rank_length) = (Winner::default(), bytes.int(), bytes.size());
        winner.set(lead, bytes.bytes(), rank_length);
        winner
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(self.bytes.as_ptr());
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
        let lead = input.lead(row);
        if lead < winner.lead {
            return;
        }
        input.rank(row, scratch);
        if winner.loses_to(lead, scratch) {
            let rank_length = scratch.len();
            input.payload(row, scratch);
            winner.set(lead, scratch, rank_length);
        }
    }

    #[inline]
    fn least_lead(&self, winner: &Winner) -> Option<i64> {
        Some(winner.lead)
    }

    fn merge(&self, winner: &mut Winner, other: &Winner) {
        if !other.bytes.is_empty() && winner.loses_to(other.lead, other.rank()) {
            winner.set(other.lead, &other.bytes, other.rank_length as usize);
        }
    }

    fn write(&self, winner: &Winner, out: &mut [Builder]) {
        match !winner.bytes.is_empty() {
            true => Reader(&winner.bytes[winner.rank_length as usize..]).row(out),
            false => out.iter_mut().for_each(Builder::push_null),
        }
    }
}
