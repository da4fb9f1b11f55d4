//! The best `n` rows of a key, in order: for a top-N, for `last_n`, and for any one best row that may be retracted.
//!
//! A key's buffer holds *every* row that ranks before its cutoff, and no other row. At first it has no cutoff. When it
//! outgrows its capacity by half, its worst rows are evicted, and the best of those becomes the cutoff.
//!
//! Retractions may leave too few rows before the cutoff to tell the result. The buffer then needs a refill: it is
//! cleared, its spare capacity is doubled, and the operator feeds it all of the key's rows again.
//!
//! Three things are computed from each row:
//!
//! - Its *sort key* is bytes that are *smaller* for a better row: the order-by columns, and then a tie-breaker. That is
//!   the row's key in a table, so that a retraction finds the row that was inserted, or its sequence number in a log.
//! - Its *score* is a number that is never smaller for a better row, so it runs the *other* way. It is a cheap summary
//!   of the first order-by column, which rules out most rows before their sort keys are encoded.
//! - Its *payload* is the values that are output.

use std::collections::BTreeSet;

use super::RetractionMode;
use super::input::KernelInput;
use super::kernel::AggregateKernel;
use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::data::column::Builder;
use crate::state::StateValue;

/// How many rows beyond the best `n` a buffer keeps in case of retractions, until its first refill.
const MIN_SPARE_ROWS: usize = 16;
/// How many refills double the number of spare rows. Later ones leave it as it is.
const MAX_DOUBLINGS: i64 = 12;
/// The memory that a row takes beyond its bytes: its share of the B-tree, and the overhead of its allocation.
const ROW_OVERHEAD_BYTES: usize = 40;
/// The memory of the B-tree's first node, which is allocated whole for even one row.
const FIRST_NODE_BYTES: usize = 192;

/// The form in which the best rows are output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TopNOutput {
    /// One row, with the payload of the best row.
    BestRow,
    /// One list of the rows' values, with the best last.
    List,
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

    /// Appends the payload's values, one to each builder.
    fn decode_payload(self, out: &mut [Builder]) {
        ValueReader::new(&self.0[self.trailer_index(Self::SORT_KEY_END)..]).row(out);
    }
}

/// The best rows of one key.
#[derive(Default)]
pub(crate) struct TopNBuffer {
    /// The bytes of each [`BufferedRow`], best first.
    rows: BTreeSet<Box<[u8]>>,
    /// The sort key of the best row that was evicted, or `None` if the buffer holds all of the key's rows.
    cutoff: Option<Vec<u8>>,
    /// The score of the row that `cutoff` came from.
    cutoff_score: i64,
    /// How many times refills have doubled the number of spare rows.
    doublings: i64,
    /// How many rows the last eviction left. Ties can make this more than the capacity, and the next eviction then
    /// waits for this number to grow by half. It is not stored.
    rows_after_eviction: usize,
    /// The memory that `rows` takes, apart from its first node.
    rows_heap: usize,
}

impl TopNBuffer {
    /// The rows, best first.
    fn iter(&self) -> impl Iterator<Item = BufferedRow<'_>> {
        self.rows.iter().map(|row| BufferedRow(row))
    }

    /// Whether a row with this sort key ranks before the cutoff. The bytes of a whole row serve as its sort key.
    #[inline]
    fn admits(&self, sort_key: &[u8]) -> bool {
        self.cutoff.as_ref().is_none_or(|cutoff| sort_key < cutoff.as_slice())
    }

    fn insert(&mut self, row: &[u8]) {
        self.rows_heap += row.len() + ROW_OVERHEAD_BYTES;
        self.rows.insert(row.into());
    }

    #[inline]
    fn remove(&mut self, row: &[u8]) {
        if self.rows.remove(row) {
            self.rows_heap -= row.len() + ROW_OVERHEAD_BYTES;
        }
    }

    /// Moves the cutoff to a better row, and evicts every row that does not rank before it.
    fn tighten_cutoff(&mut self, sort_key: Vec<u8>, score: i64) {
        let evicted = self.rows.split_off(sort_key.as_slice());
        self.rows_heap -= evicted.iter().map(|row| row.len() + ROW_OVERHEAD_BYTES).sum::<usize>();
        self.cutoff = Some(sort_key);
        self.cutoff_score = score;
    }
}

impl StateValue for TopNBuffer {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.doublings, out);
        self.cutoff.save(out);
        put_int(self.cutoff_score, out);
        put_int(self.rows.len() as i64, out);
        for row in &self.rows {
            put_bytes(row, out);
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let doublings = bytes.int();
        let cutoff = StateValue::load(bytes);
        let cutoff_score = bytes.int();
        let mut buffer = TopNBuffer { doublings, cutoff, cutoff_score, ..TopNBuffer::default() };
        for _ in 0..bytes.size() {
            buffer.insert(bytes.bytes());
        }
        buffer
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        let first_node = if self.rows.is_empty() { 0 } else { FIRST_NODE_BYTES };
        self.rows_heap + self.cutoff.heap_bytes() + first_node
    }
}

impl TopN {
    /// The rows of the result, best first.
    fn result_rows<'a>(&self, buffer: &'a TopNBuffer) -> impl Iterator<Item = BufferedRow<'a>> {
        let n = self.n;
        let tied_order_by = self.tied_order_by(buffer);
        buffer
            .iter()
            .enumerate()
            .take_while(move |(index, row)| *index < n || Some(row.order_by()) == tied_order_by)
            .map(|(_, row)| row)
    }

    /// The order-by bytes of the `n`th row, if there is one and the rows that tie with it belong to the result.
    fn tied_order_by<'a>(&self, buffer: &'a TopNBuffer) -> Option<&'a [u8]> {
        match self.output {
            TopNOutput::RankedRows { with_ties: true } => buffer.iter().nth(self.n - 1).map(BufferedRow::order_by),
            _ => None,
        }
    }

    /// How many rows an eviction leaves in the buffer, unless ties make the result longer than that.
    fn capacity(&self, buffer: &TopNBuffer) -> usize {
        match self.retraction {
            RetractionMode::Never => self.n,
            RetractionMode::Refilled => self.n.saturating_add(MIN_SPARE_ROWS << buffer.doublings),
            RetractionMode::KeepsAll => usize::MAX,
        }
    }

    /// Evicts the worst rows once the buffer has outgrown its capacity by half, so that many rows share the cost.
    fn evict_if_full(&self, buffer: &mut TopNBuffer) {
        let capacity = self.capacity(buffer);
        let baseline = capacity.max(buffer.rows_after_eviction);
        if buffer.rows.len() <= baseline.saturating_add(baseline / 2) {
            return;
        }

        let rows_to_keep = capacity.max(self.result_rows(buffer).count());
        let first_evicted = buffer.iter().nth(rows_to_keep);
        if let Some(row) = first_evicted {
            let score = row.score();
            let sort_key = row.sort_key().to_vec();
            buffer.tighten_cutoff(sort_key, score);
        }
        buffer.rows_after_eviction = buffer.rows.len();
    }
}

impl AggregateKernel for TopN {
    type State = TopNBuffer;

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
        if input.change_kinds.is_insert(row) {
            buffer.insert(scratch);
            self.evict_if_full(buffer);
        } else {
            buffer.remove(scratch);
        }
    }

    fn merge(&self, buffer: &mut TopNBuffer, other: &TopNBuffer) {
        // The two buffers together have every row only up to the tighter of their cutoffs.
        if let Some(cutoff) = &other.cutoff
            && buffer.admits(cutoff)
        {
            buffer.tighten_cutoff(cutoff.clone(), other.cutoff_score);
        }
        for row in &other.rows {
            if !buffer.admits(row) {
                break;
            }
            buffer.insert(row);
        }
        self.evict_if_full(buffer);
    }

    fn write(&self, buffer: &TopNBuffer, out: &mut [Builder]) {
        match (self.output, buffer.rows.first()) {
            (TopNOutput::RankedRows { .. }, _) => {
                let Some((row_number, columns)) = out.split_last_mut() else { return };
                for (index, row) in self.result_rows(buffer).enumerate() {
                    row.decode_payload(columns);
                    row_number.push_int(index as i64 + 1);
                }
            }
            (TopNOutput::BestRow | TopNOutput::List, None) => {
                for column in out {
                    column.push_null();
                }
            }
            (TopNOutput::BestRow, Some(best)) => BufferedRow(best).decode_payload(out),
            (TopNOutput::List, Some(_)) => {
                let best_first: Vec<BufferedRow> = self.result_rows(buffer).collect();
                for row in best_first.iter().rev() {
                    row.decode_payload(out[0].children());
                }
                out[0].close();
            }
        }
    }

    fn output_rows(&self, buffer: &TopNBuffer) -> usize {
        match self.output {
            TopNOutput::RankedRows { .. } => self.result_rows(buffer).count(),
            TopNOutput::BestRow | TopNOutput::List => 1,
        }
    }

    #[inline]
    fn min_score(&self, buffer: &TopNBuffer) -> Option<i64> {
        Some(if buffer.cutoff.is_some() { buffer.cutoff_score } else { i64::MIN })
    }

    fn needs_refill(&self, buffer: &TopNBuffer) -> bool {
        let Some(cutoff) = &buffer.cutoff else { return false };
        // If the cutoff ties with the `n`th row, then evicted rows may belong to the result.
        buffer.rows.len() < self.n || self.tied_order_by(buffer).is_some_and(|order_by| cutoff.starts_with(order_by))
    }

    fn clear_for_refill(&self, buffer: &mut TopNBuffer) {
        let doublings = (buffer.doublings + 1).min(MAX_DOUBLINGS);
        *buffer = TopNBuffer { doublings, ..TopNBuffer::default() };
    }
}
