//! The sliding frame of `running … with (over: …)`, which SQL writes as `OVER (RANGE BETWEEN … PRECEDING …)`.
//! With `rows:` it is the same, but a row's number within its key stands for its time.
//!
//! Each key keeps the rows that are in its frame, so that they can be retracted from its accumulators as they leave.
//! Only the columns that the aggregates read are kept. A key's entry has the two ends of its frame, and an ordered
//! table has the rest in segments.

use std::cell::RefCell;
use std::sync::Arc;

use weir_planner::physical::{Aggregate, Running};
use weir_planner::{Column, Type};

use crate::aggregates::{KernelInputs, SequenceNumbers};
use crate::data::chunk::{ChangeKinds, Chunk};
use crate::data::codec::{Records, ValueReader, decode_rows, encode_row, put_bytes, put_int};
use crate::data::column::Cells;
use crate::operators::column_types_at;
use crate::state::{OrderedRows, OrderedTable, StateValue};

/// A segment of a frame is complete once its rows take this many bytes.
const SEGMENT_BYTES: usize = 1 << 10;
/// Marks a stored frame that has more than one segment. Any other starts with a length, which is never negative.
const IS_LONG: i64 = -1;
/// Marks a stored frame of a number of rows. The number of its last row follows, and then the frame as any other.
const IS_NUMBERED: i64 = -2;
/// Rows that have left their frames are retracted whenever they take this many bytes.
const MAX_EXPIRED_BYTES: usize = 1 << 20;

/// The length of the frame, and which columns of its rows are kept.
pub(crate) struct OverWindow {
    /// A row leaves the frame when its key gets a row that is this much later, in microseconds or in rows.
    pub length: i64,
    pub counts_rows: bool,
    /// The indexes of the input's columns that the aggregates read.
    kept_columns: Vec<usize>,
    kept_types: Vec<Type>,
    input_column_count: usize,
    /// Holds the middle segments of long frames.
    pub segments: Arc<OrderedTable>,
}

impl OverWindow {
    /// Gives `None` if the stage has no frame.
    pub(crate) fn of(plan: &Running, input: &[Column], segments: Arc<OrderedTable>) -> Option<Self> {
        let length = plan.over.or(plan.rows.map(|rows| rows as i64))?;
        let kept_columns: Vec<usize> = plan.aggregates.iter().flat_map(Aggregate::reads).collect();
        Some(OverWindow {
            length,
            counts_rows: plan.rows.is_some(),
            kept_types: column_types_at(input, &kept_columns),
            kept_columns,
            input_column_count: input.len(),
            segments,
        })
    }

    /// The columns of `chunk` that are kept.
    pub(crate) fn kept_cells(&self, chunk: &Chunk) -> Vec<Cells> {
        chunk.cells(&self.kept_columns)
    }

    /// Turns rows that have left their frames into retractions for the accumulators.
    pub(crate) fn retractions(&self, aggregates: &[Aggregate], expired: ExpiredRows) -> KernelInputs {
        let ExpiredRows { rows, sequence_numbers } = expired;
        let columns = decode_rows(rows.iter(), &self.kept_types);
        let chunk = Chunk::sparse(self.input_column_count, &self.kept_columns, columns, rows.len())
            .with_change_kinds(ChangeKinds::retractions(rows.len()));
        KernelInputs::new(aggregates, &chunk, SequenceNumbers::Listed(sequence_numbers.into()))
    }
}

/// Encoded rows that have left their frames, in the order in which they did.
#[derive(Default)]
pub(crate) struct ExpiredRows {
    rows: Records,
    sequence_numbers: Vec<i64>,
}

impl ExpiredRows {
    pub(crate) fn count(&self) -> u32 {
        self.sequence_numbers.len() as u32
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows.bytes() + size_of_val(self.sequence_numbers.as_slice()) >= MAX_EXPIRED_BYTES
    }
}

/// A queue of the rows in one key's frame, oldest first.
///
/// Each row is its time, its sequence number, the length of its encoded columns, and those columns.
#[derive(Default)]
pub(crate) struct FrameRows {
    /// The oldest segment.
    head: Vec<u8>,
    /// The bytes of `head` before this offset belong to rows that have left the frame.
    start: usize,
    rest: Option<Box<LaterSegments>>,
    /// In a frame of a number of rows, how many the key has had. In any other it is 0.
    pub last_number: i64,
}

/// The segments after the first of a long frame.
struct LaterSegments {
    /// The complete ones, under consecutive numbers. There are none until the first is complete.
    complete: Option<OrderedRows>,
    first_number: u64,
    /// The newest segment, which takes the new rows.
    tail: Vec<u8>,
}

impl FrameRows {
    /// Appends `row` of the columns `cells`.
    pub(crate) fn push(&mut self, table: &OrderedTable, time: i64, sequence_number: i64, cells: &[Cells], row: usize) {
        // A row's length is written before the row, which is therefore encoded in this buffer first.
        thread_local!(static ENCODED_ROW: RefCell<Vec<u8>> = RefCell::default());

        ENCODED_ROW.with_borrow_mut(|encoded| {
            encoded.clear();
            encode_row(cells, row, encoded);
            self.push_encoded(table, time, sequence_number, encoded);
        });
    }

    /// Appends a row whose columns are `encoded`.
    #[inline]
    pub(crate) fn push_encoded(&mut self, table: &OrderedTable, time: i64, sequence_number: i64, encoded: &[u8]) {
        if self.rest.is_none() && self.head.len() - self.start >= SEGMENT_BYTES {
            self.rest = Some(Box::new(LaterSegments { complete: None, first_number: 0, tail: Vec::new() }));
        }
        let segment = self.rest.as_mut().map_or(&mut self.head, |rest| &mut rest.tail);
        put_int(time, segment);
        put_int(sequence_number, segment);
        put_bytes(encoded, segment);

        if let Some(rest) = self.rest.as_mut().filter(|rest| rest.tail.len() >= SEGMENT_BYTES) {
            let complete = rest.complete.get_or_insert_with(|| OrderedRows::create(table));
            let number = rest.first_number + complete.len() as u64;
            complete.insert(table, &number.to_be_bytes(), &rest.tail);
            rest.tail.clear();
        }
    }

    /// Moves rows from the front of the queue to `expired`, until it meets one whose time is later than `until`.
    ///
    /// Returns false if it stopped before that because `expired` is full.
    pub(crate) fn expire(&mut self, table: &OrderedTable, until: i64, expired: &mut ExpiredRows) -> bool {
        loop {
            let mut reader = ValueReader::new(&self.head[self.start..]);
            while !reader.is_empty() && reader.int() <= until {
                if expired.is_full() {
                    return false;
                }
                expired.sequence_numbers.push(reader.int());
                expired.rows.push(|row| row.extend_from_slice(reader.bytes()));
                self.start = self.head.len() - reader.remaining().len();
            }
            if self.start < self.head.len() || !self.move_to_next_segment(table) {
                break;
            }
        }

        // The head is compacted only when over half of it is unused, so the cost for each row is constant.
        if self.start > self.head.len() / 2 {
            self.head.drain(..self.start);
            self.start = 0;
        }
        true
    }

    /// Empties the first segment, and gives `visit` the time, the sequence number and the encoded columns of each of
    /// its rows. Returns whether there is another segment.
    pub(crate) fn drain_segment(&mut self, table: &OrderedTable, mut visit: impl FnMut(i64, i64, &[u8])) -> bool {
        let mut reader = ValueReader::new(&self.head[self.start..]);
        while !reader.is_empty() {
            visit(reader.int(), reader.int(), reader.bytes());
        }
        self.start = self.head.len();
        self.move_to_next_segment(table)
    }

    /// Makes the second segment the head, and returns whether there was one.
    fn move_to_next_segment(&mut self, table: &OrderedTable) -> bool {
        let Some(rest) = &mut self.rest else { return false };
        let complete = rest.complete.as_mut().filter(|complete| complete.len() > 0);
        match complete.and_then(|complete| complete.remove(table, &rest.first_number.to_be_bytes())) {
            Some(segment) => {
                self.head = segment.into_vec();
                rest.first_number += 1;
            }
            None => {
                self.head = std::mem::take(&mut rest.tail);
                self.rest = None;
            }
        }
        self.start = 0;
        true
    }

    /// Drops the frame for good, with the segments that it has in `table`.
    pub(crate) fn discard(self, table: &OrderedTable) {
        if let Some(rest) = self.rest
            && let Some(mut complete) = rest.complete
        {
            complete.truncate(table, &rest.first_number.to_be_bytes());
        }
    }
}

impl StateValue for FrameRows {
    fn save(&self, out: &mut Vec<u8>) {
        if self.last_number != 0 {
            put_int(IS_NUMBERED, out);
            put_int(self.last_number, out);
        }
        if let Some(rest) = &self.rest {
            put_int(IS_LONG, out);
            put_int(rest.complete.is_some().into(), out);
            if let Some(complete) = &rest.complete {
                complete.save(out);
            }
            put_int(rest.first_number as i64, out);
            put_bytes(&rest.tail, out);
        }
        put_bytes(&self.head[self.start..], out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let last_number = if bytes.skip_if(IS_NUMBERED) { bytes.int() } else { 0 };
        let rest = bytes.skip_if(IS_LONG).then(|| {
            let complete = (bytes.int() != 0).then(|| OrderedRows::load(bytes));
            Box::new(LaterSegments { complete, first_number: bytes.int() as u64, tail: bytes.bytes().to_vec() })
        });
        FrameRows { head: bytes.bytes().to_vec(), start: 0, rest, last_number }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.head.capacity() + self.rest.as_ref().map_or(0, |rest| size_of::<LaterSegments>() + rest.tail.capacity())
    }
}
