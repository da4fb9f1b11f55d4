//! The single best row of a key, where rows are never retracted.
//!
//! It serves every aggregate that picks one row, such as `first`, `last` and `lag`, and also `min` and `max` of text,
//! lists and records. A row that has lost can never win again, so only the best row is kept.

use super::input::KernelInput;
use super::kernel::AggregateKernel;
use super::{RankedRow, StatePart};
use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::data::column::Builder;
use crate::data::prefetch::prefetch;
use crate::state::StateValue;

/// Outputs the payload of the row with the smallest sort key.
#[derive(Clone)]
pub(crate) struct BestRow;

/// The best row that a key has had so far.
pub(crate) struct BestRowState {
    /// The row's [score](KernelInput::score).
    score: i64,
    sort_key_length: u32,
    /// The row's sort key, followed by its payload. It is empty until the key has had a row.
    bytes: Vec<u8>,
}

impl Default for BestRowState {
    fn default() -> Self {
        BestRowState { score: i64::MIN, sort_key_length: 0, bytes: Vec::new() }
    }
}

impl BestRowState {
    fn sort_key(&self) -> &[u8] {
        &self.bytes[..self.sort_key_length as usize]
    }

    fn payload(&self) -> &[u8] {
        &self.bytes[self.sort_key_length as usize..]
    }

    /// Whether a row with this score and sort key should replace the one that is held.
    #[inline]
    fn loses_to(&self, score: i64, sort_key: &[u8]) -> bool {
        score > self.score || (score == self.score && (self.bytes.is_empty() || sort_key < self.sort_key()))
    }

    /// Replaces the row. `bytes` is the new row's sort key, followed by its payload.
    fn set(&mut self, score: i64, bytes: &[u8], sort_key_length: usize) {
        self.bytes.clear();
        // Rounding up lets a slightly longer row reuse the allocation.
        self.bytes.reserve_exact(bytes.len().next_multiple_of(16));
        self.bytes.extend_from_slice(bytes);
        self.score = score;
        self.sort_key_length = sort_key_length as u32;
    }
}

impl StateValue for BestRowState {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.score, out);
        put_int(self.sort_key_length.into(), out);
        put_bytes(&self.bytes, out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let score = bytes.int();
        let sort_key_length = bytes.size();
        let mut best = BestRowState::default();
        best.set(score, bytes.bytes(), sort_key_length);
        best
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(self.bytes.as_ptr());
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }
}

impl AggregateKernel for BestRow {
    type State = BestRowState;

    #[inline]
    fn update(&self, best: &mut BestRowState, input: &KernelInput, row: usize, scratch: &mut Vec<u8>) {
        let score = input.score(row);
        if score < best.score {
            return;
        }

        input.write_sort_key(row, scratch);
        if best.loses_to(score, scratch) {
            let sort_key_length = scratch.len();
            input.write_payload(row, scratch);
            best.set(score, scratch, sort_key_length);
        }
    }

    fn merge(&self, best: &mut BestRowState, other: &BestRowState) {
        if !other.bytes.is_empty() && best.loses_to(other.score, other.sort_key()) {
            best.set(other.score, &other.bytes, other.sort_key_length as usize);
        }
    }

    fn export(&self, best: &BestRowState, visit: &mut dyn FnMut(StatePart)) {
        if !best.bytes.is_empty() {
            let (sort_key, payload) = (best.sort_key(), best.payload());
            visit(StatePart::Row(RankedRow { score: best.score, sort_key, order_by_end: 0, payload }));
        }
    }

    fn import(&self, best: &mut BestRowState, part: StatePart) {
        if let StatePart::Row(row) = part {
            best.set(row.score, &[row.sort_key, row.payload].concat(), row.sort_key.len());
        }
    }

    fn write(&self, best: &BestRowState, out: &mut [Builder]) {
        if best.bytes.is_empty() {
            for column in out {
                column.push_null();
            }
        } else {
            ValueReader::new(best.payload()).row(out);
        }
    }

    #[inline]
    fn likes_best_first(&self) -> bool {
        true
    }

    #[inline]
    fn min_score(&self, best: &BestRowState) -> Option<i64> {
        Some(best.score)
    }
}
