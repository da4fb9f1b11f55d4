//! The best `n` rows of a key, in order: for a top-N, for `last_n`, and for any one best row that may be retracted.
//!
//! A key's buffer holds *every* row that ranks before its cutoff, and no other row. At first it has no cutoff. When it
//! outgrows its capacity by half, its worst rows are evicted, and the best of those becomes the cutoff.
//!
//! Retractions may leave too few rows before the cutoff to tell the result. The buffer then needs a refill: it
//! reads the rows from its cutoff on, which the operator keeps in order.
//!
//! Three things are computed from each row:
//!
//! - Its *sort key* is bytes that are *smaller* for a better row: the order-by columns, and then a tie-breaker. That is
//!   the row's key in a table, so that a retraction finds the row that was inserted, or its sequence number in a log.
//! - Its *score* is a number that is never smaller for a better row, so it runs the *other* way. It is a cheap summary
//!   of the first order-by column, which rules out most rows before their sort keys are encoded.
//! - Its *payload* is the values that are output.

mod sorted_rows;

use sorted_rows::SortedRows;

use super::input::KernelInput;
use super::kernel::{AggregateKernel, RankedRowReader, Sliding};
use super::{Overflow, RankedRow, RetractionMode, StatePart};
use crate::data::codec::{ValueReader, put_int};
use crate::data::column::Builder;
use crate::state::{OrderedTable, StateValue};

/// How many rows beyond the best `n` a buffer keeps in case of retractions.
const SPARE_ROWS: usize = 16;
/// A top-N is read whole for each result, so it keeps this many times as many rows inline as other states do.
const INLINE_FACTOR_OF_RANKED_ROWS: usize = 32;
/// A sliding window copies up to this many rows into each of its panes, to spare merging all of them for each window.
const MAX_STACKED_ROWS: usize = 16;

/// The form in which the best rows are output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TopNOutput {
    /// One row, with the payload of the best row.
    BestRow,
    /// One list of the rows' values, with the best last.
    List,
    /// One row, with the payload of the `n`th of a list's rows. It is null while there are fewer.
    NthRow,
    /// A row for each of the best rows, with its payload and then its row number, counted from 1.
    RankedRows {
        /// Whether the rows that tie with the `n`th are output too.
        with_ties: bool,
    },
}

/// The kernel that keeps a [`TopNBuffer`] for each key.
#[derive(Clone)]
pub(crate) struct TopN {
    pub n: usize,
    pub output: TopNOutput,
    /// Decides how many rows beyond the best `n` are kept.
    pub retraction: RetractionMode,
    pub overflow: Overflow,
}

/// One row of a buffer, as it is both held and stored.
///
/// The bytes are the sort key, the payload and a trailer. The sort key comes first, so that rows compare by it. The
/// trailer is little-endian, and has the score in eight bytes, the index at which the sort key's tie-breaker starts in
/// four, and the length of the sort key in four.
#[derive(Clone, Copy)]
struct BufferedRow<'a>(&'a [u8]);

impl<'a> BufferedRow<'a> {
    // How far from the end of the row each field of the trailer starts.
    const SCORE: usize = 16;
    const ORDER_BY_END: usize = 8;
    const SORT_KEY_END: usize = 4;

    /// Completes a row whose sort key and payload are in `out`.
    #[inline]
    fn write_trailer(score: i64, order_by_end: usize, sort_key_end: usize, out: &mut Vec<u8>) {
        out.extend(score.to_le_bytes());
        out.extend((order_by_end as u32).to_le_bytes());
        out.extend((sort_key_end as u32).to_le_bytes());
    }

    fn trailer_field<const BYTES: usize>(self, from_end: usize) -> [u8; BYTES] {
        self.0[self.0.len() - from_end..].first_chunk().copied().unwrap_or([0; BYTES])
    }

    fn trailer_index(self, from_end: usize) -> usize {
        u32::from_le_bytes(self.trailer_field(from_end)) as usize
    }

    fn score(self) -> i64 {
        i64::from_le_bytes(self.trailer_field(Self::SCORE))
    }

    /// The sort key without its tie-breaker. Two rows tie if these bytes are equal.
    fn order_by(self) -> &'a [u8] {
        &self.0[..self.trailer_index(Self::ORDER_BY_END)]
    }

    fn sort_key(self) -> &'a [u8] {
        &self.0[..self.trailer_index(Self::SORT_KEY_END)]
    }

    fn payload(self) -> &'a [u8] {
        &self.0[self.trailer_index(Self::SORT_KEY_END)..self.0.len() - Self::SCORE]
    }

    /// Appends the payload's values, one to each builder.
    fn decode_payload(self, out: &mut [Builder]) {
        ValueReader::new(&self.0[self.trailer_index(Self::SORT_KEY_END)..]).row(out);
    }
}

/// Appends a row of `input` in the form that a [`RankedRowReader`] must give it.
pub(crate) fn write_ranked_row(input: &KernelInput, row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    let order_by_end = input.write_sort_key(row, out) - start;
    let sort_key_end = out.len() - start;
    input.write_payload(row, out);
    BufferedRow::write_trailer(input.score(row), order_by_end, sort_key_end, out);
}

/// The best rows of one key.
#[derive(Default)]
pub(crate) struct TopNBuffer {
    /// The bytes of each [`BufferedRow`].
    rows: SortedRows,
    /// The sort key of the best row that was evicted, or `None` if the buffer holds all of the key's rows.
    cutoff: Option<Vec<u8>>,
    /// The score of the row that `cutoff` came from.
    cutoff_score: i64,
    /// How many rows the last eviction left. Ties can make this more than the capacity, and the next eviction then
    /// waits for this number to grow by half. Earlier versions stored another small number here, which does no harm.
    rows_after_eviction: usize,
}

impl TopNBuffer {
    /// Whether a row with this sort key ranks before the cutoff. The bytes of a whole row serve as its sort key.
    #[inline]
    fn admits(&self, sort_key: &[u8]) -> bool {
        self.cutoff.as_ref().is_none_or(|cutoff| sort_key < cutoff.as_slice())
    }

    /// Moves the cutoff to a better row, and evicts every row that does not rank before it.
    fn tighten_cutoff(&mut self, table: &OrderedTable, sort_key: Vec<u8>, score: i64) {
        self.rows.truncate(table, &sort_key);
        self.cutoff = Some(sort_key);
        self.cutoff_score = score;
    }
}

impl StateValue for TopNBuffer {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.rows_after_eviction as i64, out);
        self.cutoff.save(out);
        put_int(self.cutoff_score, out);
        self.rows.save(out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let rows_after_eviction = bytes.size();
        let cutoff = StateValue::load(bytes);
        let cutoff_score = bytes.int();
        TopNBuffer { rows: SortedRows::load(bytes), cutoff, cutoff_score, rows_after_eviction }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes() + self.cutoff.heap_bytes()
    }
}

impl TopN {
    fn table(&self) -> &OrderedTable {
        &self.overflow.table
    }

    fn has_ties(&self) -> bool {
        self.output == TopNOutput::RankedRows { with_ties: true }
    }

    /// Gives `visit` each row of the result whose sort key is `from` or more, best first and with its rank from 0.
    #[inline]
    fn for_each_result(&self, buffer: &TopNBuffer, from: &[u8], mut visit: impl FnMut(usize, BufferedRow)) {
        // The rows from `from` on are counted, and not those before, since they are about to be read anyway.
        let mut rank = 0;
        if !from.is_empty() {
            rank = buffer.rows.len();
            buffer.rows.for_each(self.table(), from, |_| {
                rank -= 1;
                true
            });
        }

        let tied_order_by = self.tied_order_by(buffer);
        buffer.rows.for_each(self.table(), from, |row| {
            let row = BufferedRow(row);
            let is_in_result = rank < self.n || Some(row.order_by()) == tied_order_by.as_deref();
            if is_in_result {
                visit(rank, row);
                rank += 1;
            }
            is_in_result
        });
    }

    fn result_length(&self, buffer: &TopNBuffer) -> usize {
        if !self.has_ties() {
            return self.n.min(buffer.rows.len());
        }
        let mut length = 0;
        self.for_each_result(buffer, &[], |_, _| length += 1);
        length
    }

    /// The order-by bytes of the `n`th row, if there is one and the rows that tie with it belong to the result.
    #[inline]
    fn tied_order_by(&self, buffer: &TopNBuffer) -> Option<Vec<u8>> {
        if !self.has_ties() {
            return None;
        }
        buffer.rows.nth(self.table(), self.n - 1, |row| BufferedRow(row).order_by().to_vec())
    }

    /// How many rows an eviction leaves in the buffer, unless ties make the result longer than that.
    fn capacity(&self) -> usize {
        match (self.retraction, self.output) {
            // A list has the latest rows, so those that it evicts are retracted before any that it keeps.
            (RetractionMode::Never, _) | (RetractionMode::OldestFirst, TopNOutput::List | TopNOutput::NthRow) => self.n,
            (RetractionMode::Refilled, _) => self.n.saturating_add(SPARE_ROWS),
            (RetractionMode::OldestFirst, _) => usize::MAX,
        }
    }

    #[inline]
    fn insert(&self, buffer: &mut TopNBuffer, row: &[u8]) {
        buffer.rows.insert(self.table(), row);
        let max_inline_rows = match self.output {
            TopNOutput::BestRow => self.overflow.max_inline_rows,
            TopNOutput::RankedRows { .. } => self.overflow.max_inline_rows.saturating_mul(INLINE_FACTOR_OF_RANKED_ROWS),
            // A list is one value, which has to fit in memory anyway.
            TopNOutput::List | TopNOutput::NthRow => usize::MAX,
        };
        if buffer.rows.len() > max_inline_rows {
            buffer.rows.overflow(self.table());
        }
    }

    /// Drops the rows that can never be the best one, because the latest `row` is better and will outlast them.
    ///
    /// In an ordered table, looking for them costs too much for every row. There they go only if all do.
    fn drop_outlasted_rows(&self, buffer: &mut TopNBuffer, row: &[u8]) {
        if buffer.rows.is_inline() || buffer.rows.first().is_some_and(|first| row < first) {
            buffer.rows.truncate(self.table(), row);
        }
    }

    /// Evicts the worst rows once the buffer has outgrown its capacity by half, so that many rows share the cost.
    #[inline]
    fn evict_if_full(&self, buffer: &mut TopNBuffer) {
        let baseline = self.capacity().max(buffer.rows_after_eviction);
        if buffer.rows.len() <= baseline.saturating_add(baseline / 2) {
            return;
        }

        let rows_to_keep = self.capacity().max(self.result_length(buffer));
        let read_cutoff = |row: &[u8]| (BufferedRow(row).sort_key().to_vec(), BufferedRow(row).score());
        if let Some((sort_key, score)) = buffer.rows.nth(self.table(), rows_to_keep, read_cutoff) {
            buffer.tighten_cutoff(self.table(), sort_key, score);
        }
        buffer.rows_after_eviction = buffer.rows.len();
    }

    /// Takes back evicted rows for as long as `is_wanted` says so of the buffer and the next row.
    fn take_back(
        &self,
        buffer: &mut TopNBuffer,
        rows: RankedRowReader,
        is_wanted: impl Fn(&TopNBuffer, BufferedRow) -> bool,
    ) {
        let Some(cutoff) = buffer.cutoff.take() else { return };
        rows(&cutoff, &mut |bytes| {
            let row = BufferedRow(bytes);
            if is_wanted(buffer, row) {
                self.insert(buffer, bytes);
            } else {
                buffer.cutoff = Some(row.sort_key().to_vec());
                buffer.cutoff_score = row.score();
            }
            buffer.cutoff.is_none()
        });
    }
}

impl AggregateKernel for TopN {
    type State = TopNBuffer;

    fn sliding(&self) -> Sliding {
        if self.n > MAX_STACKED_ROWS || self.has_ties() { Sliding::MergingAll } else { Sliding::TwoStacks }
    }

    #[inline]
    fn update(&self, buffer: &mut TopNBuffer, input: &KernelInput, row: usize, scratch: &mut Vec<u8>) {
        // A row that does not rank before the cutoff is not held, so neither its insert nor its retraction matters.
        let score = input.score(row);
        // `min_score` is always `Some` here. A row whose score equals it is judged by its sort key.
        if Some(score) < self.min_score(buffer) {
            return;
        }
        let order_by_end = input.write_sort_key(row, scratch);
        if !buffer.admits(scratch) {
            return;
        }

        let sort_key_end = scratch.len();
        input.write_payload(row, scratch);
        BufferedRow::write_trailer(score, order_by_end, sort_key_end, scratch);
        if !input.change_kinds.is_insert(row) {
            return buffer.rows.remove(self.table(), scratch);
        }
        if self.retraction == RetractionMode::OldestFirst && self.output == TopNOutput::BestRow {
            self.drop_outlasted_rows(buffer, scratch);
        }
        self.insert(buffer, scratch);
        self.evict_if_full(buffer);
    }

    fn merge(&self, buffer: &mut TopNBuffer, other: &TopNBuffer) {
        // The two buffers together have every row only up to the tighter of their cutoffs.
        if let Some(cutoff) = &other.cutoff
            && buffer.admits(cutoff)
        {
            buffer.tighten_cutoff(self.table(), cutoff.clone(), other.cutoff_score);
        }
        other.rows.for_each(self.table(), &[], |row| {
            let is_admitted = buffer.admits(row);
            if is_admitted {
                self.insert(buffer, row);
            }
            is_admitted
        });
        self.evict_if_full(buffer);
    }

    /// The smaller buffer is merged into the larger.
    fn absorb(&self, buffer: &mut TopNBuffer, mut other: TopNBuffer) {
        if other.rows.len() > buffer.rows.len() {
            std::mem::swap(buffer, &mut other);
        }
        self.merge(buffer, &other);
        self.discard(other);
    }

    fn discard(&self, mut buffer: TopNBuffer) {
        if !buffer.rows.is_inline() {
            buffer.rows.truncate(self.table(), &[]);
        }
    }

    /// The cutoff is left out. Only a buffer whose rows are never retracted is exported, and that needs none.
    fn export(&self, buffer: &TopNBuffer, visit: &mut dyn FnMut(StatePart)) {
        buffer.rows.for_each(self.table(), &[], |row| {
            let row = BufferedRow(row);
            let (sort_key, order_by_end) = (row.sort_key(), row.order_by().len());
            visit(StatePart::Row(RankedRow { score: row.score(), sort_key, order_by_end, payload: row.payload() }));
            true
        });
    }

    fn import(&self, buffer: &mut TopNBuffer, part: StatePart) {
        if let StatePart::Row(row) = part
            && buffer.admits(row.sort_key)
        {
            let mut bytes = [row.sort_key, row.payload].concat();
            BufferedRow::write_trailer(row.score, row.order_by_end, row.sort_key.len(), &mut bytes);
            self.insert(buffer, &bytes);
            self.evict_if_full(buffer);
        }
    }

    fn write(&self, buffer: &TopNBuffer, out: &mut [Builder]) {
        match (self.output, buffer.rows.first()) {
            (TopNOutput::RankedRows { .. }, _) => {
                let Some((row_number, columns)) = out.split_last_mut() else { return };
                self.for_each_result(buffer, &[], |rank, row| {
                    row.decode_payload(columns);
                    row_number.push_int(rank as i64 + 1);
                });
            }
            (TopNOutput::NthRow, _) => match buffer.rows.inline_rows().nth(self.n - 1) {
                Some(row) => BufferedRow(row).decode_payload(out),
                None => out[0].push_null(),
            },
            (TopNOutput::BestRow | TopNOutput::List, None) => {
                for column in out {
                    column.push_null();
                }
            }
            (TopNOutput::BestRow, Some(best)) => BufferedRow(best).decode_payload(out),
            (TopNOutput::List, Some(_)) => {
                for row in buffer.rows.inline_rows().take(self.n).rev() {
                    BufferedRow(row).decode_payload(out[0].children());
                }
                out[0].close();
            }
        }
    }

    fn output_rows(&self, buffer: &TopNBuffer) -> usize {
        match self.output {
            TopNOutput::RankedRows { .. } => self.result_length(buffer),
            TopNOutput::BestRow | TopNOutput::List | TopNOutput::NthRow => 1,
        }
    }

    #[inline]
    fn likes_best_first(&self) -> bool {
        self.retraction == RetractionMode::Never
    }

    #[inline]
    fn min_score(&self, buffer: &TopNBuffer) -> Option<i64> {
        Some(if buffer.cutoff.is_some() { buffer.cutoff_score } else { i64::MIN })
    }

    fn needs_refill(&self, buffer: &TopNBuffer) -> bool {
        let Some(cutoff) = &buffer.cutoff else { return false };
        // If the cutoff ties with the `n`th row, then evicted rows may belong to the result.
        buffer.rows.len() < self.n || self.tied_order_by(buffer).is_some_and(|order_by| cutoff.starts_with(&order_by))
    }

    fn refill(&self, buffer: &mut TopNBuffer, rows: RankedRowReader) {
        self.take_back(buffer, rows, |buffer, _| buffer.rows.len() < self.capacity());
        if let Some(order_by) = self.tied_order_by(buffer) {
            self.take_back(buffer, rows, |_, row| row.order_by() == order_by);
        }
        buffer.rows_after_eviction = buffer.rows.len();
    }

    fn visit_ranks(&self, buffer: &TopNBuffer, from: &[u8], visit: &mut dyn FnMut(usize, &[u8])) {
        self.for_each_result(buffer, from, |rank, row| visit(rank, row.payload()));
    }
}
